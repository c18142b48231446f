//! Who will run out, and each budget's burn-down.

use super::datasets::Datasets;
use super::page::{Block, Link, Section};
use crate::budgets;
use crate::budgets::balances::{Balance, Balances, Status};
use crate::budgets::words::unit;
use crate::model::error::Result;
use crate::model::time::{DAY, Window};
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::output::chart::{self, Axis, GREY, INK, PALETTE, Series, SeriesShape};
use crate::output::number::{amount, counted, grouped, percent};
use crate::output::prose::Voice;
use crate::report::Report;
use crate::report::origin::Origin;

const MOST_BARS: usize = 10;
/// Room is kept for this many budgets that have run out.
const FEWEST_SPENT: usize = 3;
const MOST_BURN_DOWNS: usize = 8;
/// A longer burn-down leaves out days.
const MOST_POINTS: usize = 62;
/// A bar is cut here, so that one account far over does not flatten the rest.
const LONGEST_BAR: f64 = 300.0;

/// The budgets with a known balance, the most used first.
fn worst_first(statement: &Balances) -> Vec<(&Balance, f64)> {
    let mut rows: Vec<_> = statement.balances.iter().filter_map(|row| Some((row, row.used_fraction()?))).collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    rows
}

/// `capped by students, which has nothing left`, where an account above has less left than this one.
pub fn cap(row: &Balance, voice: Voice) -> Option<String> {
    let above = row.limited_by.as_deref()?;
    let left = match row.available_hours? {
        hours if hours > Hours::ZERO => format!("{} {}", amount(hours), unit(&row.tres)),
        _ => "nothing".into(),
    };
    Some(format!("capped by {}, which has {left} left", if voice == Voice::Open { above } else { "an account above" }))
}

/// `2 will run out, team-c first, on 6 March 2026; 3 have already, and team-a is furthest over`
fn outlook(statement: &Balances, coming: &[(&Balance, f64)], spent: &[(&Balance, f64)]) -> Option<String> {
    let will = coming.first().and_then(|(row, _)| {
        let day = budgets::words::day(row.runs_out?, statement.zone);
        Some(match coming.len() {
            1 => format!("At the recent pace, {} runs out on {day}", row.account),
            count => {
                format!("At the recent pace {} run out, {} first, on {day}", counted(count, "budget"), row.account)
            }
        })
    });
    let have = spent.first().map(|(row, _)| match spent.len() {
        1 => format!("{} has run out already", row.account),
        count => format!("{} have run out already", counted(count, "budget")),
    });
    match (will, have) {
        (Some(will), Some(have)) => Some(format!("{will}; {have}")),
        (None, Some(have)) => Some(format!("{have}; at the recent pace no other will")),
        (will, None) => will,
    }
}

/// The budgets that will run out, the soonest first; some that have; and the most used of the rest.
fn most_pressing(statement: &Balances) -> (Vec<(&Balance, f64)>, Option<String>) {
    let (spent, rest): (Vec<_>, Vec<_>) =
        worst_first(statement).into_iter().partition(|(row, _)| row.status == Status::Exhausted);
    let (mut rows, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|(row, _)| row.runs_out.is_some());
    rows.sort_by_key(|(row, _)| row.runs_out);
    let answer = outlook(statement, &rows, &spent);
    rows.truncate(MOST_BARS - spent.len().min(FEWEST_SPENT));
    rows.extend(spent.into_iter().chain(rest));
    rows.truncate(MOST_BARS);
    (rows, answer)
}

pub fn who_runs_out(report: &Report, datasets: &mut Datasets) -> Result<Option<Section>> {
    let statement = &report.statement;
    let (rows, answer) = most_pressing(statement);
    let Some(&(first, most)) = rows.first() else { return Ok(None) };
    let answer = answer.unwrap_or_else(|| match most {
        0.0 => "No one: no budget has been touched".into(),
        _ => format!("No one, at the recent pace; {} has used most, {}", first.account, percent(most)),
    });
    let remark = |&(row, used): &(&Balance, f64)| match row.runs_out {
        Some(time) => time.local(statement.zone).format("%-d %b %Y").to_string(),
        None if row.status == Status::Exhausted && used < 1.0 => "capped".into(),
        None if row.status == Status::Exhausted => format!("{}% used", grouped(100.0 * used, 0)),
        None => String::new(),
    };
    let name = |(row, _): &(&Balance, f64)| {
        if row.tres == CPU { row.account.to_string() } else { format!("{} ({})", row.account, row.tres) }
    };
    let series = |label: &str, colour, shape, part: &dyn Fn(&Balance) -> Option<f64>| {
        Series::new(
            label,
            colour,
            shape,
            rows.iter().enumerate().filter_map(|(place, (row, _))| Some((place, 100.0 * part(row)?))),
        )
    };
    let gone =
        |row: &Balance| Some((statement.at - row.period_start) as f64 / (row.period_end? - row.period_start) as f64);
    let series = [
        series("used", PALETTE[0], SeriesShape::Bar, &Balance::used_fraction),
        series("part of the period gone", INK, SeriesShape::Mark, &gone),
        series("Slurm's own counter", PALETTE[1], SeriesShape::Dot, &|row| {
            let counter = row.slurm_counter_hours.filter(|_| report.origin == Origin::Slurm)?;
            Some(counter / row.budget_hours.filter(|&hours| hours > Hours::ZERO)?)
        }),
    ];
    let (names, remarks): (Vec<String>, Vec<String>) = rows.iter().map(|row| (name(row), remark(row))).unzip();
    let chart =
        chart::by_name_with_remarks(&names, &remarks, Axis::percent("Percent of the budget"), LONGEST_BAR, &series)?;
    let mut legend = Vec::new();
    if rows.iter().any(|(row, _)| row.runs_out.is_some()) {
        legend.push("A date is when nothing will be left.".to_owned());
    }
    if rows.iter().any(|(_, used)| 100.0 * used > LONGEST_BAR) {
        legend.push(format!("A broken bar is cut off at {LONGEST_BAR}%."));
    }
    for (row, _) in rows.iter().filter(|(row, _)| row.status > row.own_status).take(FEWEST_SPENT) {
        legend.extend(cap(row, Voice::Open).map(|cap| format!("{} is {cap}.", row.account)));
    }
    let legend = (!legend.is_empty()).then(|| Block::Aside(legend.join(" ")));
    let links = datasets.keep("budgets", budgets::words::table(std::slice::from_ref(statement)));
    Ok(Some(Section::new("Who will run out?", answer).half().with([Block::Chart(chart)]).with(legend).with([links])))
}

pub fn sections(statement: &Balances, datasets: &mut Datasets) -> Result<Vec<Section>> {
    if statement.balances.is_empty() {
        return Ok(Vec::new());
    }
    let unknown =
        statement.balances.iter().filter_map(|row| budgets::words::why_unknown(statement, row)).take(MOST_BARS);
    let notes = statement.notes.iter().cloned().chain(unknown).map(Block::note);
    let table = datasets.show("budgets", budgets::words::table(std::slice::from_ref(statement)));
    let answer = format!("{}, in hours that never decay", counted(statement.balances.len(), "budget"));
    let mut sections = vec![Section::new("What is left?", answer).with(table).with(notes)];
    for (row, _) in most_pressing(statement).0.into_iter().take(MOST_BURN_DOWNS) {
        let page = datasets.page_of(&row.account).map(|page| Block::Links(vec![Link::new("The account's page", page)]));
        sections.extend(burn_down(statement, row, Voice::Open)?.map(|section| section.with(page)));
    }
    Ok(sections)
}

/// Cumulative use against the budget, an even pace and the forecast.
pub fn burn_down(statement: &Balances, row: &Balance, voice: Voice) -> Result<Option<Section>> {
    let (Some(Hours(budget)), Some(Hours(used))) = (row.budget_hours, row.used_hours) else { return Ok(None) };
    let (at, start) = (statement.at, row.burn_down.first().map_or(row.period_start, |(start, _)| *start));
    // Without an end, look as far ahead as back, and a week at least.
    let horizon = at + (at - start).max(7 * DAY);
    let end = row.period_end.unwrap_or_else(|| row.runs_out.map_or(at, |time| time.min(horizon))).max(at);
    let ahead = row.pace.filter(|_| end > at).map(|pace| {
        let until = row.runs_out.unwrap_or(end).min(end);
        [(at, used), (until, used + pace.hours_per_day.0 * (until - at) as f64 / DAY as f64)]
    });
    let (last, step) = (row.burn_down.len().saturating_sub(1), row.burn_down.len().div_ceil(MOST_POINTS).max(1));
    let days = row.burn_down.iter().enumerate().filter(|(index, _)| index.is_multiple_of(step) || *index == last);
    let series = [
        Series::new("used", PALETTE[0], SeriesShape::Line, days.map(|(_, &(day, used))| (day, used.0))),
        Series::new("forecast", PALETTE[0], SeriesShape::Dashed, ahead.into_iter().flatten()),
        Series::new("budget", PALETTE[5], SeriesShape::Line, [(start, budget), (end, budget)]),
        Series::new(
            "even pace",
            GREY,
            SeriesShape::Dashed,
            row.period_end.into_iter().flat_map(|end| [(start, 0.0), (end, budget)]),
        ),
    ];
    let unit = unit(&row.tres);
    let chart = chart::over_time(Window::new(start, end), statement.zone, Axis::of(&unit), &series)?;
    let answer = format!("{} has used {} of {} {unit}", row.account, amount(used), amount(budget));
    let forecast = Some(budgets::words::forecast(row, statement.zone, voice)).filter(|text| !text.is_empty());
    Ok(Some(
        Section::new("Will the budget last?", answer)
            .half()
            .with([Block::Chart(chart)])
            .with(forecast.map(Block::Paragraph)),
    ))
}
