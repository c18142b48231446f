//! Budgets as charts: how much of each is used, and whether one will last.

use super::balances::{Balance, Balances, Status};
use super::words::{forecast, title, unit};
use crate::model::time::{DAY, Window};
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::output::chart::picture::{MOST_ROWS, Panel, Picture};
use crate::output::chart::{self, Axis, Chart, GREY, INK, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::{amount, grouped};
use crate::output::prose::Voice;

/// Room is kept for this many budgets that have run out.
pub const FEWEST_SPENT: usize = 3;
/// A longer burn-down leaves out days.
const MOST_POINTS: usize = 62;
/// A bar is cut at this percentage, so that one account far over does not flatten the rest.
const LONGEST_BAR: f64 = 300.0;
const BURN_DOWNS_IN_A_PICTURE: usize = 2;

/// The budgets with a known balance. The first `room` have those that will run out, the soonest first; some that
/// have; and the most used of the rest.
pub fn most_pressing(balances: &Balances, room: usize) -> Vec<&Balance> {
    let mut known: Vec<&Balance> = balances.balances.iter().filter(|row| row.used_fraction().is_some()).collect();
    known.sort_by(|a, b| b.used_fraction().unwrap_or(0.0).total_cmp(&a.used_fraction().unwrap_or(0.0)));
    let (mut spent, rest): (Vec<_>, Vec<_>) = known.into_iter().partition(|row| row.status == Status::Exhausted);
    let (mut rows, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|row| row.runs_out.is_some());
    rows.sort_by_key(|row| row.runs_out);
    let later = rows.split_off(rows.len().min(room - spent.len().min(FEWEST_SPENT)));
    rows.append(&mut spent);
    rows.extend(later.into_iter().chain(rest));
    rows
}

/// A bar for each of the first `most` of `rows`, and what its marks mean. `with_counter` adds Slurm's own counter.
pub fn used(balances: &Balances, rows: &[&Balance], most: usize, with_counter: bool) -> (Chart, Vec<String>) {
    let percent_used = |row: &Balance| 100.0 * row.used_fraction().unwrap_or(0.0);
    let remark = |row: &&Balance| match row.runs_out {
        Some(time) => time.local(balances.zone).format("%-d %b %Y").to_string(),
        None if row.status == Status::Exhausted && percent_used(row) < 100.0 => "capped".into(),
        None if row.status == Status::Exhausted => format!("{}% used", grouped(percent_used(row), 0)),
        None => String::new(),
    };
    let name = |row: &&Balance| {
        let tres = if row.tres == CPU { String::new() } else { format!(", {}", unit(&row.tres)) };
        let period = if row.is_past { format!(" {}", row.period_start.date(balances.zone)) } else { String::new() };
        format!("{}{tres}{period}", title(&row.account, &row.scope))
    };
    let series = |label: &str, colour, shape, part: &dyn Fn(&Balance) -> Option<f64>| {
        let points = rows.iter().enumerate().filter_map(|(place, row)| Some((place, 100.0 * part(row)?)));
        Series::new(label, colour, shape, points)
    };
    let series = [
        series("used", PALETTE[0], SeriesShape::Bar, &Balance::used_fraction),
        series("part of the period gone", INK, SeriesShape::Mark, &|row| {
            let end = row.period_end.filter(|_| !row.is_past)?;
            Some((balances.at - row.period_start) as f64 / (end - row.period_start) as f64)
        }),
        series("Slurm's own counter", PALETTE[1], SeriesShape::Dot, &|row| {
            let counter = row.slurm_counter_hours.filter(|_| with_counter)?;
            Some(counter / row.budget_hours.filter(|&hours| hours > Hours::ZERO)?)
        }),
    ];
    let (names, remarks): (Vec<String>, Vec<String>) = rows.iter().map(|row| (name(row), remark(row))).unzip();
    let bars = NameRows { names: &names, most, remarks: &remarks, longest: LONGEST_BAR };
    let mut meanings = Vec::new();
    if rows.iter().take(most).any(|row| row.runs_out.is_some()) {
        meanings.push("A date is when nothing will be left.".to_owned());
    }
    if rows.iter().take(most).any(|row| percent_used(row) > LONGEST_BAR) {
        meanings.push(format!("A broken bar is cut off at {LONGEST_BAR}%."));
    }
    (chart::by_name(bars, Axis::percent("Percent of the budget"), &series), meanings)
}

/// Cumulative use against the budget, an even pace and the forecast, under a sentence that gives the use.
pub fn burn_down(balances: &Balances, row: &Balance) -> Option<Panel> {
    let (Hours(budget), Hours(used)) = (row.budget_hours?, row.used_hours?);
    let (at, start) = (balances.at, row.burn_down.first().map_or(row.period_start, |(start, _)| *start));
    // Without an end, look as far ahead as back, and a week at least.
    let horizon = at + (at - start).max(7 * DAY);
    let end = row.period_end.unwrap_or_else(|| row.runs_out.map_or(at, |time| time.min(horizon))).max(at);
    let ahead = row.pace.filter(|_| end > at).map(|pace| {
        let until = row.runs_out.unwrap_or(end).min(end);
        [(at, used), (until, used + pace.hours_per_day.0 * (until - at) as f64 / DAY as f64)]
    });
    let (last, step) = (row.burn_down.len().saturating_sub(1), row.burn_down.len().div_ceil(MOST_POINTS).max(1));
    let days = row.burn_down.iter().enumerate().filter(|(index, _)| index.is_multiple_of(step) || *index == last);
    let even_pace = row.period_end.into_iter().flat_map(|end| [(start, 0.0), (end, budget)]);
    let series = [
        Series::new("used", PALETTE[0], SeriesShape::Line, days.map(|(_, &(day, used))| (day, used.0))),
        Series::new("forecast", PALETTE[0], SeriesShape::Dashed, ahead.into_iter().flatten()),
        Series::new("budget", PALETTE[5], SeriesShape::Line, [(start, budget), (end, budget)]),
        Series::new("even pace", GREY, SeriesShape::Dashed, even_pace),
    ];
    let unit = unit(&row.tres);
    Some(Panel {
        text: format!("{} has used {} of {} {unit}", title(&row.account, &row.scope), amount(used), amount(budget)),
        chart: chart::over_time(Window::new(start, end), balances.zone, Axis::of(&unit), &series),
    })
}

/// Each cluster's budgets as bars, and the burn-downs of the most pressing.
pub fn picture(clusters: &[Balances], heading: &str) -> Picture {
    let mut panels = Vec::new();
    for balances in clusters {
        let rows = most_pressing(balances, MOST_ROWS);
        let (chart, mut text) = used(balances, &rows, MOST_ROWS, false);
        match balances.balances.len() - rows.len() {
            _ if balances.balances.is_empty() => text.push("There is no budget.".into()),
            0 => {}
            unknown => text.push(format!("Left out, for a balance that is unknown or a budget of 0: {unknown}.")),
        }
        text.splice(..0, (clusters.len() > 1).then(|| format!("{}.", balances.cluster)));
        panels.push(Panel { text: text.join(" "), chart });
        for row in rows.into_iter().filter(|row| !row.burn_down.is_empty()).take(BURN_DOWNS_IN_A_PICTURE) {
            let Some(Panel { text, chart }) = burn_down(balances, row) else { continue };
            panels.push(Panel { text: format!("{text}. {}", forecast(row, balances.zone, Voice::Open)), chart });
        }
    }
    Picture { heading: heading.into(), panels }
}
