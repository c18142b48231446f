//! An account's own page. It is sent to the account's leader, so it names no other account.

use super::chart::{self, Axis, GREY, INK, PALETTE, Series, Shape};
use super::page::{Block, Section};
use super::{factor_text, formulas, hours, since};
use crate::analysis::report::Report;
use crate::model::error::Result;
use crate::model::tree::NodeId;
use crate::render::number::{amount, percent};

const MOST_USERS: usize = 10;

pub fn sections(report: &Report, node: NodeId) -> Result<Vec<Section>> {
    Ok([factor(report, node)?, users(report, node)?].into_iter().flatten().collect())
}

fn factor(report: &Report, node: NodeId) -> Result<Option<Section>> {
    let Some(now) = report.trend.now(0, node) else { return Ok(None) };
    let (zone, name) = (report.snapshot.cluster.zone, report.name(node));
    let days: Vec<_> = report.trend.series(0, node).collect();
    let fall = |pair: &[(_, crate::analysis::report::trend::Factor)]| pair[0].1.middle() - pair[1].1.middle();
    let answer = match days.windows(2).max_by(|a, b| fall(a).total_cmp(&fall(b))).filter(|pair| fall(pair) >= 0.02) {
        Some(pair) => format!(
            "It fell most by {}, by {:.2}, and is now {}",
            pair[1].0.local(zone).format("%-d %B"),
            fall(pair),
            factor_text(now)
        ),
        None => format!("It has not fallen much {}, and is now {}", since(report), factor_text(now)),
    };
    let periods =
        report.snapshot.settings.reset_period.into_iter().flat_map(|period| period.covering(report.window, zone));
    let resets = periods.map(|period| (period.from, 0.0)).filter(|(reset, _)| *reset > report.window.from);
    let changes = report.changes.iter().filter(|change| change.field == "Shares" && change.association.account == name);
    let mut series = vec![
        Series::new("usage reset", GREY, Shape::Mark, resets),
        Series::new("shares changed", INK, Shape::Mark, changes.map(|change| (change.time, 0.0))),
    ];
    series.splice(0..0, formulas::trend_lines(report, node));
    let chart = chart::over_time(report.window, zone, Axis::FACTOR, &series)?;
    let which = (report.trend.formulas.len() > 1)
        .then(|| Block::Aside("Only the line called slurm orders the queue; the others are for comparison.".into()));
    Ok(Some(Section::new("When did our factor fall?", answer).half().with([Block::Chart(chart)]).with(which)))
}

fn users(report: &Report, node: NodeId) -> Result<Option<Section>> {
    let total = report.cpu_seconds(node);
    let Some(users) = report.users.get(report.name(node)).filter(|_| total > 0.0) else { return Ok(None) };
    let (named, rest) = users.split_at(users.len().min(MOST_USERS));
    let mut bars: Vec<(String, f64)> =
        named.iter().map(|user| (user.names[1].to_string(), hours(user.seconds[0]))).collect();
    bars.extend(
        (!rest.is_empty())
            .then(|| (format!("{} others", rest.len()), rest.iter().map(|user| hours(user.seconds[0])).sum())),
    );
    let answer = format!(
        "{} used {} of {} CPU-hours {}",
        bars[0].0,
        percent(bars[0].1 / hours(total)),
        amount(hours(total)),
        since(report)
    );
    let (names, used): (Vec<String>, Vec<f64>) = bars.into_iter().unzip();
    let chart = chart::by_name(
        &names,
        Axis::of("CPU-hours"),
        &[Series::new("", PALETTE[0], Shape::Bar, used.into_iter().enumerate())],
    )?;
    Ok(Some(Section::new("Who used it?", answer).half().with([Block::Chart(chart)])))
}
