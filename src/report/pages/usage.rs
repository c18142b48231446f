//! Usage against shares, utilisation, and waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::datasets::Datasets;
use super::page::{Block, Section};
use super::{formulas, known_time, members, queue, since};
use crate::budgets::words::unit;
use crate::model::association::ROOT;
use crate::model::cluster::Cluster;
use crate::model::time::{Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Seconds;
use crate::output::chart::{self, Axis, GREY, INK, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::{amount, percent};
use crate::output::prose::{duration, period_name};
use crate::output::table::{Cell, Style, Table};
use crate::queue::guarantees::{self, Shortfalls};
use crate::report::trend::IN_FORCE;
use crate::report::{Report, waiting};
use crate::usage::ALWAYS_SUMMED;

pub const BY_DAY: &str = "usage_by_day";
pub const WAIT: &str = "A wait runs from when a job became eligible to its start, so jobs that never started are left out. \
     Job size, limits and partitions decide it too.";
const MOST_BARS: usize = 10;
/// Fewer accounts than this say nothing about a trend.
const FEWEST_FOR_A_TREND: usize = 5;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let mut sections: Vec<Section> =
        against_shares(report, datasets).into_iter().chain(utilisation(report, datasets)).collect();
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
    sections.extend(queue::sections(report, datasets));
    sections.extend(waiting(report, datasets).into_iter().chain(guarantees(report, datasets)));
    sections
}

pub fn against_shares(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let top = report.top_accounts();
    let excess = |assoc: AssocIndex| report.usage_part(assoc) - report.targets[assoc];
    let most = top.iter().copied().max_by(|&a, &b| excess(a).total_cmp(&excess(b)));
    let most = most.filter(|_| report.snapshot.raw_usage[Tree::ROOT] > 0.0)?;
    let names: Vec<String> = top.iter().map(|&assoc| report.name(assoc).to_string()).collect();
    let parts: Vec<(f64, f64)> = top.iter().map(|&assoc| (report.targets[assoc], report.usage_part(assoc))).collect();
    let answer = format!(
        "{} has {} of the usage on {} of the shares",
        report.name(most),
        percent(report.usage_part(most)),
        percent(report.targets[most])
    );
    let blocks = [
        paired_bars(NameRows::first(MOST_BARS, &names), &parts, "Percent of the cluster"),
        datasets.keep("shares_and_usage", tree_table(report)),
    ];
    Some(Section::new("Who gets more or less than their share?", answer).half().with(blocks))
}

/// Each name's part of the shares beside its part of the usage.
pub fn paired_bars(names: NameRows, parts: &[(f64, f64)], title: &str) -> Block {
    let bars = |label, colour, part: fn(&(f64, f64)) -> f64| {
        Series::new(label, colour, SeriesShape::Bar, parts.iter().map(|parts| 100.0 * part(parts)).enumerate())
    };
    let series =
        [bars("shares", GREY, |parts| parts.0), bars("usage, as the scheduler counts it", PALETTE[0], |parts| parts.1)];
    chart::by_name(names, Axis::of(title), &series).into()
}

fn tree_table<'a>(report: &'a Report) -> Table<'a> {
    formulas::accounts(report)
        .number("raw_shares", "Shares", Style::Amount, |&assoc| members::shares(report, assoc))
        .number("shares_percent", "Of all shares", Style::Percent, |&assoc| 100.0 * report.targets[assoc])
        .number("usage_percent", "Of all usage", Style::Percent, |&assoc| 100.0 * report.usage_part(assoc))
        .number("times_share", "Times its share", Style::Amount, |&assoc| {
            (report.targets[assoc] > 0.0).then(|| report.usage_part(assoc) / report.targets[assoc])
        })
        .number("raw_usage", "Billing-hours counted", Style::SecondsAsHours, |&assoc| report.snapshot.raw_usage[assoc])
        .build()
}

/// One account's seconds of a TRES, by the start of each stretch of time.
pub struct Stack {
    pub name: String,
    pub seconds: Vec<(Time, f64)>,
}

impl Stack {
    pub fn total(&self) -> f64 {
        self.seconds.iter().map(|(_, seconds)| seconds).sum()
    }
}

/// The heaviest of `stacks` as bars, with the rest as one, under a line for the capacity. `tres` is 0 for CPUs and 1
/// for GPUs. A stack without a name goes with the rest. Their order decides their colours.
pub fn stacked(cluster: &Cluster, window: Window, grain: Period, tres: usize, stacks: Vec<Stack>) -> Block {
    let in_hours = |(time, seconds): (Time, f64)| (time, Seconds(seconds).hours().0);
    let bars = |Stack { name, seconds }| {
        let held = seconds.into_iter().filter(|(_, seconds)| *seconds > 0.0);
        Series::new(name, GREY, SeriesShape::Bar, held.map(in_hours))
    };
    let mut series = chart::largest_in_colour(stacks.into_iter().map(bars).collect());
    // The capacity for half a day would look as if half the cluster had gone.
    let mut stretches: Vec<Window> = grain.covering(window, cluster.zone).collect();
    if stretches.iter().any(|stretch| stretch.clip(window) == *stretch) {
        stretches.retain(|stretch| stretch.clip(window) == *stretch);
    }
    let known = |stretch: Window| cluster.known_capacity_seconds(ALWAYS_SUMMED[tres], stretch.clip(window));
    let capacity = stretches.into_iter().filter_map(|stretch| Some((stretch.from, known(stretch)?)));
    series.push(Series::new("capacity", INK, SeriesShape::Step, capacity.map(in_hours)));
    let title = format!("{} a {}", unit(ALWAYS_SUMMED[tres]), period_name(grain));
    chart::by_period(grain, window, cluster.zone, Axis::of(&title), &series).into()
}

/// A section on the CPUs and, if any was held, one on the GPUs.
pub fn utilisation(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let (cluster, mut sections) = (report.snapshot.cluster, Vec::new());
    let grain = if report.has_period { report.review.grain } else { Period::Day };
    let mut top = report.top_accounts();
    top.sort_by_cached_key(|&assoc| Reverse(report.cpu_seconds(assoc) as u64));
    for (tres, question) in ["Was the cluster busy?", "Were the GPUs busy?"].into_iter().enumerate() {
        let seconds = |account: &str| {
            let mut sums = BTreeMap::<Time, f64>::new();
            for day in report.daily.get(account).into_iter().flatten() {
                *sums.entry(grain.around(day.start, cluster.zone).from).or_default() += day.seconds[tres];
            }
            sums
        };
        let (mut rest, mut stacks) = (seconds(ROOT), Vec::new());
        let used: f64 = rest.values().sum();
        if used == 0.0 {
            continue;
        }
        for name in top.iter().map(|&assoc| report.name(assoc)) {
            let own = seconds(name);
            own.iter().for_each(|(time, seconds)| *rest.entry(*time).or_default() -= seconds);
            stacks.push(Stack { name: name.to_string(), seconds: own.into_iter().collect() });
        }
        stacks.push(Stack {
            name: String::new(),
            seconds: rest.into_iter().filter(|(_, seconds)| *seconds > 1e-3).collect(),
        });
        let known = report.window.clip(Window::new(Time::DAWN, cluster.as_of));
        let part = report.review.utilisation(cluster, None, tres, [used; 3], known);
        let in_known_part = report.known_of_window.as_ref().and_then(|known| {
            let part = percent(known.utilisation(cluster, None, tres)?);
            Some(format!("; {part} of capacity {}", known_time(known, cluster.zone)))
        });
        let of_capacity =
            part.map(|part| format!(", {} of capacity", percent(part))).or(in_known_part).unwrap_or_default();
        let answer =
            format!("{} {} {}{of_capacity}", amount(Seconds(used).hours()), unit(ALWAYS_SUMMED[tres]), since(report));
        sections.push(
            Section::new(question, answer)
                .half()
                .with([stacked(cluster, known, grain, tres, stacks)])
                .with(report.review.why_unknown(cluster, known).map(Block::note))
                .with([datasets.link_long(BY_DAY)]),
        );
    }
    sections
}

pub fn by_day<'a>(report: &'a Report) -> Table<'a> {
    let cluster = report.snapshot.cluster;
    Table::of(report.daily.iter().flat_map(|(account, days)| days.iter().map(move |day| (account, day))))
        .data("account", |&(account, _)| account)
        .data("day", |(_, day)| day.start.date(cluster.zone).to_string())
        .data("runs", |(_, day)| day.runs)
        .data("cpu_seconds", |(_, day)| Cell::sum(day.seconds[0]))
        .data("gpu_seconds", |(_, day)| Cell::sum(day.seconds[1]))
        .data("billing_seconds", |(_, day)| Cell::sum(day.seconds[2]))
        .data("cluster", |_| &cluster.name)
        .build()
}

pub fn guarantees(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let found = [(report.snapshot.cluster, report.shortfalls.clone()?)];
    let Shortfalls { rows, notes, window, .. } = &found[0].1;
    let when = super::during(*window, report.snapshot.cluster.zone);
    let answer = match rows.iter().max_by_key(|row| row.seconds()).filter(|row| row.seconds() > 0) {
        Some(row) => format!(
            "No: {} waited below its guarantee for {} {when}",
            row.guarantee.account,
            duration(row.seconds().into())
        ),
        None => format!("Yes: no guarantee was missed {when}"),
    };
    datasets.keep("guarantee_episodes", guarantees::words::episodes(&found));
    let notes = notes.iter().map(Block::note);
    Some(
        Section::new("Were guarantees kept?", answer)
            .with(datasets.show("guarantees", guarantees::words::totals(&found)))
            .with([Block::Aside(guarantees::words::delay(&found[0].1))])
            .with(notes),
    )
}

fn waiting(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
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
        return Vec::new();
    }
    let points: Vec<(f64, f64)> =
        accounts.iter().map(|(_, factor, waits)| (*factor, waits.median as f64 / 60.0)).collect();
    let answer = match waiting::rank_correlation(&points) {
        _ if points.iter().all(|(_, minutes)| *minutes < 1.0) => {
            "In every account, half of the jobs started within a minute".into()
        }
        _ if points.len() < FEWEST_FOR_A_TREND => "Too few accounts ran jobs to tell".into(),
        Some(rho) if rho < -0.3 => format!("Accounts with a higher factor waited less (rank correlation {rho:.2})"),
        Some(rho) if rho > 0.3 => format!("Accounts with a higher factor waited longer (rank correlation {rho:.2})"),
        _ => "Waiting shows no clear link to the factor".to_owned(),
    };
    let (x, y) = (
        Axis { title: "Mean fairshare factor", at_least: 1.0 },
        Axis { title: "Median wait (minutes)", at_least: 1.0 },
    );
    let names: Vec<String> = accounts.iter().map(|&(assoc, ..)| report.name(assoc).to_string()).collect();
    let chart = chart::scatter(&names, x, y, &Series::new("one account", PALETTE[0], SeriesShape::Dot, points));
    let table = Table::of(accounts)
        .text("account", "Account", |&(assoc, ..)| report.name(assoc))
        .number("mean_fairshare", "Mean factor", Style::ShortFactor, |&(_, factor, _)| factor)
        .number("runs", "Runs", Style::Amount, |(.., waits)| waits.runs)
        .number("median_wait_seconds", "Median wait (hours)", Style::SecondsAsHours, |(.., waits)| waits.median)
        .number("p90_wait_seconds", "90% within (hours)", Style::SecondsAsHours, |(.., waits)| waits.ninetieth);
    vec![
        Section::new("Does fairshare work here?", answer).half().with([chart.into(), Block::Aside(WAIT.into())]),
        Section::new("Who waited?", format!("Each account's own jobs that started {}", since(report)))
            .half()
            .with(datasets.show("waiting", table.build())),
    ]
}
