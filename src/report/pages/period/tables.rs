//! The tables of a period. All have the same columns for what was run.

use crate::model::time::Window;
use crate::output::columns::TableBuilder;
use crate::output::number::counted;
use crate::output::table::{Cell, Style, Table};
use crate::report::Report;
use crate::report::review::{Review, ReviewRow, SIZES, Totals};

/// How much more `now` is than `before`, as a part of `before`.
pub fn change(now: f64, before: f64) -> Option<f64> {
    (before > 0.0).then(|| now / before - 1.0)
}

pub fn name(part: &ReviewRow) -> &str {
    if part.name.is_empty() { "(none)" } else { &part.name }
}

fn percentage(fraction: Option<f64>) -> Option<f64> {
    fraction.map(|fraction| 100.0 * fraction)
}

/// A table in the making, whose rows are each some `Of` with its totals.
type TotalsTable<'a, Of> = TableBuilder<'a, (Of, &'a Totals)>;

fn with_totals<'a, Of: 'a>(table: TotalsTable<'a, Of>, review: &Review) -> TotalsTable<'a, Of> {
    let hours = Style::SecondsAsHours;
    table
        .number("cpu_seconds", "CPU-hours", hours, |(_, totals)| Cell::sum(totals.seconds[0]))
        .number("gpu_seconds", "GPU-hours", hours, |(_, totals)| Cell::sum(totals.seconds[1]))
        .shown_if(review.whole.seconds[1] > 0.0)
        .data("billing_seconds", |(_, totals)| Cell::sum(totals.seconds[2]))
        .number("runs", "Runs", Style::Amount, |(_, totals)| totals.runs)
        .number("users", "Active users", Style::Amount, |(_, totals)| totals.users)
        .number("median_wait_seconds", "Median wait (hours)", hours, |(_, totals)| {
            totals.waits.as_ref().map(|waits| waits.median)
        })
        .number("p90_wait_seconds", "90% within (hours)", hours, |(_, totals)| {
            totals.waits.as_ref().map(|waits| waits.ninetieth)
        })
}

fn with_efficiency<'a, Of: 'a>(table: TotalsTable<'a, Of>, review: &Review) -> TotalsTable<'a, Of> {
    table
        .number("cpu_efficiency_percent", "CPU efficiency", Style::Percent, |(_, totals)| {
            percentage(totals.used.cpu_efficiency())
        })
        .number("memory_efficiency_percent", "Memory efficiency", Style::Percent, |(_, totals)| {
            percentage(totals.used.memory_efficiency())
        })
        .number("measured_percent", "CPU-hours measured", Style::Percent, |(_, totals)| {
            percentage(totals.used.measured_part())
        })
        .shown_if(review.whole.used.measured_runs() > 0)
}

/// `busy` gives the part of a row's capacity that was held, for an index in `Held`.
fn with_utilisation<'a, Of: 'a>(
    table: TotalsTable<'a, Of>,
    busy: impl Fn(&Of, &Totals, usize) -> Option<f64> + Copy + 'a,
) -> TotalsTable<'a, Of> {
    table
        .number("cpu_utilisation_percent", "CPUs in use", Style::Percent, move |(of, totals)| {
            percentage(busy(of, totals, 0))
        })
        .number("gpu_utilisation_percent", "GPUs in use", Style::Percent, move |(of, totals)| {
            percentage(busy(of, totals, 1))
        })
}

/// Empty unless the review's utilisation is known for only a part of its time. `partition` says what a row is of: some
/// partition, the whole cluster, or another time.
fn with_known_part<'a, Of: 'a>(
    mut table: TotalsTable<'a, Of>,
    report: &'a Report,
    partition: impl Fn(&Of) -> Option<Option<&'a str>> + Copy + 'a,
) -> TotalsTable<'a, Of> {
    for (tres, name) in ["CPU", "GPU"].into_iter().enumerate() {
        let (key, heading) =
            (format!("known_part_{}_percent", name.to_lowercase()), format!("{name}s in use, known part"));
        table = table.number(&key, &heading, Style::Percent, move |(of, _)| {
            percentage(report.known_of_review.as_ref()?.utilisation(report.snapshot.cluster, partition(of)?, tres))
        });
    }
    table
}

fn with_change<'a>(table: TotalsTable<'a, &'a ReviewRow>) -> TotalsTable<'a, &'a ReviewRow> {
    let before = |part: &ReviewRow, tres: usize| part.before.map(|held| Cell::sum(held[tres]));
    let grown = |part: &ReviewRow, tres: usize| percentage(change(part.totals.seconds[tres], part.before?[tres]));
    table
        .number("cpu_seconds_before", "CPU-hours before", Style::SecondsAsHours, move |(part, _)| before(part, 0))
        .number("cpu_change_percent", "Change in CPU-hours", Style::PercentChange, move |(part, _)| grown(part, 0))
        .data("gpu_seconds_before", move |(part, _)| before(part, 1))
        .number("gpu_change_percent", "Change in GPU-hours", Style::PercentChange, move |(part, _)| grown(part, 1))
}

fn by_window<'a>(report: &'a Report, rows: impl Iterator<Item = (Window, &'a Totals)> + 'a) -> TotalsTable<'a, Window> {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let table = Table::of(rows).text("from", "From", |(window, _)| Cell::time(window.from, cluster.zone)).text(
        "to",
        "Until",
        |(window, _)| Cell::time(window.to, cluster.zone),
    );
    let busy =
        move |&window: &Window, totals: &Totals, tres| review.utilisation(cluster, None, tres, totals.seconds, window);
    with_efficiency(with_utilisation(with_totals(table, review), busy), review).data("cluster", |_| &cluster.name)
}

/// The period and, where it is known, the one before.
pub fn summary<'a>(report: &'a Report) -> Table<'a> {
    let review = &report.review;
    let before = review.before.as_ref().map(|totals| (review.window_before, totals));
    let table = by_window(report, [(review.window, &review.whole)].into_iter().chain(before));
    with_known_part(table, report, |&window| (window == review.window).then_some(None)).build()
}

pub fn over_time<'a>(report: &'a Report) -> Table<'a> {
    by_window(report, report.review.stretches.iter().copied().zip(&report.review.by_stretch)).build()
}

pub fn accounts<'a>(report: &'a Report) -> Table<'a> {
    let review = &report.review;
    let table = Table::of(review.accounts.iter().map(|part| (part, &part.totals)))
        .text("account", "Account", |(part, _)| Cell::Nested(part.level - 1, name(part).into()))
        .data("depth", |(part, _)| part.level)
        .number("cpu_percent", "Of all CPU-hours", Style::Percent, |(_, totals)| {
            percentage(Some(totals.seconds[0] / review.whole.seconds[0]).filter(|part| part.is_finite()))
        });
    with_efficiency(with_change(with_totals(table, review)), review).build()
}

pub fn partitions<'a>(report: &'a Report) -> Table<'a> {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let table = Table::of(review.partitions.iter().map(|part| (part, &part.totals))).text(
        "partition",
        "Partition",
        |&(part, _)| name(part),
    );
    let busy = move |part: &&ReviewRow, totals: &Totals, tres| {
        review.utilisation(cluster, Some(&part.name), tres, totals.seconds, review.window)
    };
    let table = with_efficiency(with_change(with_utilisation(with_totals(table, review), busy)), review);
    with_known_part(table.data("cluster", |_| &cluster.name), report, |&part| Some(Some(&part.name))).build()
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

pub fn sizes(review: &Review) -> Table<'_> {
    let table = Table::of(size_classes(review)).text("size", "Size", |(name, _)| name.clone());
    with_efficiency(with_totals(table, review), review).build()
}
