//! Usage against shares, utilisation, and waiting.

use std::collections::BTreeMap;

use super::chart::{self, Axis, GREY, INK, PALETTE, Series, Shape};
use super::datasets::Datasets;
use super::formulas::account_cell;
use super::page::{Block, Section};
use super::since;
use crate::analysis::guarantees::Shortfalls;
use crate::analysis::report::trend::IN_FORCE;
use crate::analysis::report::{DayOfUsage, Report, waiting};
use crate::model::Text;
use crate::model::association::ROOT;
use crate::model::error::Result;
use crate::model::time::{DAY, Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::CPU;
use crate::model::units::Seconds;
use crate::render::guarantees;
use crate::render::number::{amount, percent};
use crate::render::prose::duration;
use crate::render::table::{Cell, Column, Style, Table};

pub const BY_DAY: &str = "usage_by_day";
const MOST_BARS: usize = 10;
/// Fewer accounts than this say nothing about a trend.
const FEWEST_FOR_A_TREND: usize = 5;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Result<Vec<Section>> {
    let mut sections: Vec<Section> =
        against_shares(report, datasets)?.into_iter().chain(utilisation(report, datasets)?).collect();
    if !sections.is_empty() {
        let table = datasets.show("shares_and_usage", tree_table(report));
        sections.push(
            Section::new(
                "Across the tree",
                "Each account's part of the shares and of the usage that the scheduler counts",
            )
            .with(table),
        );
    }
    sections.extend(waiting(report, datasets)?.into_iter().chain(guarantees(report, datasets)));
    Ok(sections)
}

pub fn against_shares(report: &Report, datasets: &mut Datasets) -> Result<Option<Section>> {
    let mut top = report.top_accounts();
    let excess = |assoc: AssocIndex| report.usage_part(assoc) - report.targets[assoc];
    let most = top.iter().copied().max_by(|&a, &b| excess(a).total_cmp(&excess(b)));
    let Some(most) = most.filter(|_| report.snapshot.raw_usage[Tree::ROOT] > 0.0) else { return Ok(None) };
    top.truncate(MOST_BARS);
    let names: Vec<String> = top.iter().map(|&assoc| report.name(assoc).to_string()).collect();
    let parts: Vec<(f64, f64)> = top.iter().map(|&assoc| (report.targets[assoc], report.usage_part(assoc))).collect();
    let answer = format!(
        "{} has {} of the usage on {} of the shares",
        report.name(most),
        percent(report.usage_part(most)),
        percent(report.targets[most])
    );
    let blocks =
        [paired_bars(&names, &parts, "Percent of the cluster")?, datasets.keep("shares_and_usage", tree_table(report))];
    Ok(Some(Section::new("Who gets more or less than their share?", answer).half().with(blocks)))
}

/// Each name's part of the shares beside its part of the usage.
pub fn paired_bars(names: &[String], parts: &[(f64, f64)], title: &str) -> Result<Block> {
    let bars = |label, colour, part: fn(&(f64, f64)) -> f64| {
        Series::new(label, colour, Shape::Bar, parts.iter().map(|parts| 100.0 * part(parts)).enumerate())
    };
    let series =
        [bars("shares", GREY, |parts| parts.0), bars("usage, as the scheduler counts it", PALETTE[0], |parts| parts.1)];
    chart::by_name(names, Axis::of(title), &series).map(Block::Chart)
}

fn tree_table<'a>(report: &'a Report) -> Table<'a> {
    let columns = vec![
        Column::text("account", "Account"),
        Column::new("raw_shares", "Shares", Style::Amount),
        Column::new("shares_percent", "Of all shares", Style::Percent),
        Column::new("usage_percent", "Of all usage", Style::Percent),
        Column::new("times_share", "Times its share", Style::Amount),
        Column::new("raw_usage", "Billing-hours counted", Style::SecondsAsHours),
    ];
    let row = |assoc| {
        let (target, part) = (report.targets[assoc], report.usage_part(assoc));
        let shares = report.snapshot.tree.association(assoc).shares.count().map_or("parent".into(), Cell::from);
        let numbers = [
            Some(100.0 * target),
            Some(100.0 * part),
            (target > 0.0).then(|| part / target),
            Some(report.snapshot.raw_usage[assoc]),
        ];
        [account_cell(report, assoc), shares].into_iter().chain(numbers.map(Cell::from)).collect()
    };
    Table::new(columns, report.accounts().map(row))
}

pub fn utilisation(report: &Report, datasets: &mut Datasets) -> Result<Option<Section>> {
    let cluster = report.snapshot.cluster;
    let cpu_hours = |account: &str| {
        report.daily.get(account).into_iter().flatten().map(|day| (day.start, Seconds(day.seconds[0]).hours().0))
    };
    let mut rest: BTreeMap<Time, f64> = cpu_hours(ROOT).collect();
    if rest.is_empty() {
        return Ok(None);
    }
    let mut top = report.top_accounts();
    top.sort_by(|&a, &b| report.cpu_seconds(b).total_cmp(&report.cpu_seconds(a)));
    let mut series = Vec::new();
    for (&assoc, colour) in top.iter().zip(PALETTE) {
        cpu_hours(report.name(assoc)).for_each(|(day, used)| *rest.entry(day).or_default() -= used);
        series.push(Series::new(report.name(assoc).as_str(), colour, Shape::Bar, cpu_hours(report.name(assoc))));
    }
    series.push(Series::new("other", GREY, Shape::Bar, rest.into_iter().filter(|(_, used)| *used > 1e-6)));
    let days: Vec<Window> = Period::Day.covering(report.window, cluster.zone).collect();
    let mut capacity = Vec::new();
    for &day in &days {
        if let Some(seconds) = cluster.known_capacity_seconds(CPU, day) {
            let level = Seconds(seconds).hours().0 * DAY as f64 / day.seconds() as f64;
            capacity.extend([(day.from, level), (day.to, level)]);
        }
    }
    series.push(Series::new("capacity", INK, Shape::Line, capacity));
    let whole_days = Window::new(report.window.from, days.last().map_or(report.window.to, |day| day.to));
    let chart = chart::over_time(whole_days, cluster.zone, Axis::of("CPU-hours a day"), &series)?;

    let used = report.cpu_seconds(Tree::ROOT);
    let possible = cluster.known_capacity_seconds(CPU, report.window.clip(Window::new(Time::DAWN, cluster.as_of)));
    let of_capacity = possible.map(|possible| format!(", {} of capacity", percent(used / possible)));
    let answer =
        format!("{} CPU-hours {}{}", amount(Seconds(used).hours()), since(report), of_capacity.unwrap_or_default());
    let unknown = possible
        .is_none()
        .then(|| Block::note(format!("utilisation is unknown, since {}", cluster.why_unsized(report.window.to))));
    Ok(Some(
        Section::new("Was the cluster busy?", answer)
            .half()
            .with([Block::Chart(chart)])
            .with(unknown)
            .with([datasets.link(BY_DAY)]),
    ))
}

pub fn by_day<'a>(report: &'a Report) -> Table<'a> {
    let row = |account: &Text, day: &DayOfUsage| {
        let date = day.start.date(report.snapshot.cluster.zone).to_string();
        [account.into(), date.into(), Cell::Int(day.runs as i64)]
            .into_iter()
            .chain(day.seconds.map(Cell::sum))
            .collect()
    };
    let rows = report.daily.iter().flat_map(move |(account, days)| days.iter().map(move |day| row(account, day)));
    Table::new(
        ["account", "day", "runs", "cpu_seconds", "gpu_seconds", "billing_seconds"].map(Column::data).into(),
        rows,
    )
}

pub fn guarantees(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let found = [(report.snapshot.cluster, report.shortfalls.clone()?)];
    let Shortfalls { rows, notes, .. } = &found[0].1;
    let answer = match rows.iter().max_by_key(|row| row.seconds()).filter(|row| row.seconds() > 0) {
        Some(row) => format!(
            "No: {} waited below its guarantee for {} {}",
            row.guarantee.account,
            duration(row.seconds().into()),
            since(report)
        ),
        None => format!("Yes, at all times {}", since(report)),
    };
    datasets.keep("guarantee_episodes", guarantees::episodes(&found));
    let notes = notes.iter().map(Block::note);
    Some(
        Section::new("Were guarantees kept?", answer)
            .with(datasets.show("guarantees", guarantees::totals(&found)))
            .with(notes),
    )
}

fn waiting(report: &Report, datasets: &mut Datasets) -> Result<Vec<Section>> {
    let mean_factor = |assoc| {
        let days = report.trend.series(IN_FORCE, assoc);
        Some(days.clone().map(|(_, factor)| factor.middle()).sum::<f64>() / days.count() as f64)
            .filter(|mean| mean.is_finite())
    };
    let accounts: Vec<_> = report
        .accounts()
        .filter_map(|assoc| Some((assoc, mean_factor(assoc)?, report.waits.get(report.name(assoc))?)))
        .collect();
    if accounts.is_empty() {
        return Ok(Vec::new());
    }
    let points: Vec<(f64, f64)> =
        accounts.iter().map(|(_, factor, waits)| (*factor, waits.median as f64 / 60.0)).collect();
    let answer = match waiting::rank_correlation(&points) {
        _ if points.iter().all(|(_, minutes)| *minutes < 1.0) => {
            "Most jobs start at once, so the factor has little to decide".into()
        }
        Some(_) if points.len() < FEWEST_FOR_A_TREND => "Too few accounts ran jobs to tell".into(),
        Some(rho) if rho < -0.3 => format!("Accounts with a higher factor waited less (rank correlation {rho:.2})"),
        Some(rho) if rho > 0.3 => format!("Accounts with a higher factor waited longer (rank correlation {rho:.2})"),
        _ => "Waiting shows no clear link to the factor".to_owned(),
    };
    let (x, y) = (
        Axis { title: "Mean fairshare factor", at_least: 1.0 },
        Axis { title: "Median wait (minutes)", at_least: 1.0 },
    );
    let chart = chart::scatter(x, y, &[Series::new("one account", PALETTE[0], Shape::Dot, points)])?;
    let columns = vec![
        Column::text("account", "Account"),
        Column::new("mean_fairshare", "Mean factor", Style::ShortFactor),
        Column::new("runs", "Runs", Style::Amount),
        Column::new("median_wait_seconds", "Median wait (hours)", Style::SecondsAsHours),
        Column::new("p90_wait_seconds", "90% within (hours)", Style::SecondsAsHours),
    ];
    let rows = accounts.iter().map(|&(assoc, factor, waits)| {
        vec![
            report.name(assoc).into(),
            factor.into(),
            Cell::Int(waits.runs as i64),
            waits.median.into(),
            waits.ninetieth.into(),
        ]
    });
    let caveat =
        "A wait runs from when a job became eligible to its start. Job size, limits and partitions decide it too.";
    Ok(vec![
        Section::new("Does fairshare work here?", answer)
            .half()
            .with([Block::Chart(chart), Block::Aside(caveat.into())]),
        Section::new("Who waited?", format!("Each account's own jobs that started {}", since(report)))
            .half()
            .with(datasets.show("waiting", Table::new(columns, rows))),
    ])
}
