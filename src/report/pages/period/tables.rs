//! The tables of a period. All have the same columns for what was run.

use crate::model::time::Window;
use crate::output::number::counted;
use crate::output::table::{Cell, Column, Style, Table};
use crate::report::Report;
use crate::report::review::{Held, Review, ReviewRow, SIZES, Totals};

/// How much more `now` is than `before`, as a part of `before`.
pub fn change(now: f64, before: f64) -> Option<f64> {
    (before > 0.0).then(|| now / before - 1.0)
}

pub fn name(part: &ReviewRow) -> &str {
    if part.name.is_empty() { "(none)" } else { &part.name }
}

fn percentage(fraction: Option<f64>) -> Cell {
    fraction.map(|fraction| 100.0 * fraction).into()
}

/// Each row's own cells, then its totals, then the cells for `after`.
fn table(
    review: &Review,
    mut columns: Vec<Column>,
    after: Vec<Column>,
    rows: Vec<(Vec<Cell>, &Totals, Vec<Cell>)>,
) -> Table<'static> {
    columns.extend([
        Column::new("cpu_seconds", "CPU-hours", Style::SecondsAsHours),
        Column::new("gpu_seconds", "GPU-hours", Style::SecondsAsHours).shown_if(review.whole.seconds[1] > 0.0),
        Column::data("billing_seconds"),
        Column::new("runs", "Runs", Style::Amount),
        Column::new("users", "Active users", Style::Amount),
        Column::new("median_wait_seconds", "Median wait (hours)", Style::SecondsAsHours),
        Column::new("p90_wait_seconds", "90% within (hours)", Style::SecondsAsHours),
    ]);
    columns.extend(after);
    let is_measured = review.whole.used.measured_runs() > 0;
    columns.extend([
        Column::new("cpu_efficiency_percent", "CPU efficiency", Style::Percent),
        Column::new("memory_efficiency_percent", "Memory efficiency", Style::Percent),
        Column::new("measured_percent", "CPU-hours measured", Style::Percent).shown_if(is_measured),
    ]);
    let row = |(mut cells, totals, after): (Vec<Cell>, &Totals, Vec<Cell>)| {
        let waits = totals.waits.as_ref();
        cells.extend(totals.seconds.map(Cell::sum));
        cells.extend([Cell::Int(totals.runs as i64), Cell::Int(totals.users as i64)]);
        cells.extend([waits.map(|waits| waits.median).into(), waits.map(|waits| waits.ninetieth).into()]);
        cells.extend(after);
        let used = &totals.used;
        cells.extend([used.cpu_efficiency(), used.memory_efficiency(), used.measured_part()].map(percentage));
        cells
    };
    Table::new(columns, rows.into_iter().map(row).collect::<Vec<_>>())
}

fn utilisation_columns() -> Vec<Column> {
    vec![
        Column::new("cpu_utilisation_percent", "CPUs in use", Style::Percent),
        Column::new("gpu_utilisation_percent", "GPUs in use", Style::Percent),
    ]
}

fn utilisation_cells(report: &Report, partition: Option<&str>, held: Held, window: Window) -> Vec<Cell> {
    let cell = |tres| percentage(report.review.utilisation(report.snapshot.cluster, partition, tres, held, window));
    vec![cell(0), cell(1)]
}

fn change_columns() -> Vec<Column> {
    vec![
        Column::new("cpu_seconds_before", "CPU-hours before", Style::SecondsAsHours),
        Column::new("cpu_change_percent", "Change in CPU-hours", Style::PercentChange),
        Column::data("gpu_seconds_before"),
        Column::new("gpu_change_percent", "Change in GPU-hours", Style::PercentChange),
    ]
}

fn change_cells(part: &ReviewRow) -> Vec<Cell> {
    let cells = |tres: usize| {
        let before = part.before.map(|held| held[tres]);
        [before.map(Cell::sum).into(), percentage(before.and_then(|before| change(part.totals.seconds[tres], before)))]
    };
    [cells(0), cells(1)].concat()
}

fn by_window<'a>(report: &Report, rows: impl Iterator<Item = (Window, &'a Totals)>) -> Table<'static> {
    let row = |(window, totals): (Window, &'a Totals)| {
        let ends = [window.from, window.to].map(|end| Cell::time(end, report.snapshot.cluster.zone));
        (ends.into(), totals, utilisation_cells(report, None, totals.seconds, window))
    };
    let columns = vec![Column::text("from", "From"), Column::text("to", "Until")];
    table(&report.review, columns, utilisation_columns(), rows.map(row).collect())
}

/// The period and, where it is known, the one before.
pub fn summary(report: &Report) -> Table<'static> {
    let review = &report.review;
    let before = review.before.as_ref().map(|totals| (review.window_before, totals));
    by_window(report, [(review.window, &review.whole)].into_iter().chain(before))
}

pub fn over_time(report: &Report) -> Table<'static> {
    by_window(report, report.review.stretches.iter().copied().zip(&report.review.by_stretch))
}

pub fn accounts(report: &Report) -> Table<'static> {
    let (review, mut rows) = (&report.review, Vec::new());
    for part in &review.accounts {
        let of_all = Some(part.totals.seconds[0] / review.whole.seconds[0]).filter(|part| part.is_finite());
        let cells =
            vec![Cell::Nested(part.level - 1, name(part).into()), Cell::Int(part.level as i64), percentage(of_all)];
        rows.push((cells, &part.totals, change_cells(part)));
    }
    let columns = vec![
        Column::text("account", "Account"),
        Column::data("depth"),
        Column::new("cpu_percent", "Of all CPU-hours", Style::Percent),
    ];
    table(review, columns, change_columns(), rows)
}

pub fn partitions(report: &Report) -> Table<'static> {
    let (review, mut rows) = (&report.review, Vec::new());
    for part in &review.partitions {
        let busy = utilisation_cells(report, Some(&part.name), part.totals.seconds, review.window);
        rows.push((vec![name(part).into()], &part.totals, [busy, change_cells(part)].concat()));
    }
    table(
        review,
        vec![Column::text("partition", "Partition")],
        [utilisation_columns(), change_columns()].concat(),
        rows,
    )
}

/// Each class of size with its name, up to the largest that has a run.
pub fn size_classes(review: &Review) -> Vec<(String, &Totals)> {
    let name = |class: usize| match (class.checked_sub(1).map(|below| SIZES[below]), SIZES.get(class)) {
        (Some(below), Some(most)) => format!("{} to {}", below + 1, counted(*most as usize, "CPU")),
        (Some(below), None) => format!("over {}", counted(below as usize, "CPU")),
        (None, _) => counted(SIZES[0] as usize, "CPU"),
    };
    let used = review.sizes.iter().rposition(|totals| totals.runs > 0).map_or(0, |last| last + 1);
    (0..used).map(name).zip(&review.sizes).collect()
}

pub fn sizes(review: &Review) -> Table<'static> {
    let rows = size_classes(review).into_iter().map(|(name, totals)| (vec![name.into()], totals, Vec::new()));
    table(review, vec![Column::text("size", "Size")], Vec::new(), rows.collect())
}
