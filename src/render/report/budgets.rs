//! Who will run out, and each budget's burn-down.

use super::chart::{self, Axis, GREY, INK, PALETTE, Series, Shape};
use super::datasets::Datasets;
use super::page::{Block, Link, Section};
use crate::analysis::budgets::{Balance, Statement};
use crate::analysis::report::Report;
use crate::analysis::report::origin::Origin;
use crate::model::error::Result;
use crate::model::time::{DAY, Window};
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::render::budgets::{self, unit};
use crate::render::number::{amount, counted, percent};
use crate::render::prose::Voice;

const MOST_BARS: usize = 10;
const MOST_BURN_DOWNS: usize = 8;
/// A bar is cut here, so that one account far over does not flatten the rest.
const LONGEST_BAR: f64 = 300.0;

/// The budgets with a known balance, the most used first.
fn worst_first(statement: &Statement) -> Vec<(&Balance, f64)> {
    let mut rows: Vec<_> = statement.balances.iter().filter_map(|row| Some((row, row.used_fraction()?))).collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    rows
}

pub fn who_runs_out(report: &Report, datasets: &mut Datasets) -> Result<Option<Section>> {
    let statement = &report.statement;
    let mut rows = worst_first(statement);
    let Some(&(first, most)) = rows.first() else { return Ok(None) };
    let overspent = rows.iter().filter(|(row, _)| row.is_overspent()).count();
    let soonest = rows.iter().filter_map(|(row, _)| Some((row.runs_out?, *row))).min_by_key(|(time, _)| *time);
    let answer = match soonest {
        _ if overspent > 0 => format!("{} overspent; {} is furthest over", counted(overspent, "budget"), first.account),
        Some((time, row)) => {
            format!("At its recent pace, {} runs out on {}", row.account, time.local(statement.zone).format("%-d %B"))
        }
        None if most == 0.0 => "No one: no budget has been touched".into(),
        None => format!("No one, at the recent pace; {} has used most, {}", first.account, percent(most)),
    };
    rows.truncate(MOST_BARS);
    let name = |(row, _): &(&Balance, f64)| {
        if row.tres == CPU { row.account.to_string() } else { format!("{} ({})", row.account, row.tres) }
    };
    let series = |label: &str, colour, shape, part: &dyn Fn(&Balance) -> Option<f64>| {
        Series::new(
            label,
            colour,
            shape,
            rows.iter()
                .enumerate()
                .filter_map(|(place, (row, _))| Some((place, (100.0 * part(row)?).min(LONGEST_BAR)))),
        )
    };
    let gone =
        |row: &Balance| Some((statement.at - row.period_start) as f64 / (row.period_end? - row.period_start) as f64);
    let series = [
        series("used", PALETTE[0], Shape::Bar, &Balance::used_fraction),
        series("part of the period gone", INK, Shape::Mark, &gone),
        series("Slurm's own counter", PALETTE[1], Shape::Dot, &|row| {
            let counter = row.slurm_counter_hours.filter(|_| report.origin == Origin::Slurm)?;
            Some(counter / row.budget_hours.filter(|&hours| hours > Hours::ZERO)?)
        }),
    ];
    let chart = chart::by_name(
        &rows.iter().map(name).collect::<Vec<_>>(),
        Axis { title: "Percent of the budget", at_least: 100.0 },
        &series,
    )?;
    let links = datasets.keep("budgets", budgets::table(std::slice::from_ref(statement)));
    Ok(Some(Section::new("Who will run out?", answer).half().with([Block::Chart(chart), links])))
}

pub fn sections(statement: &Statement, datasets: &mut Datasets) -> Result<Vec<Section>> {
    if statement.balances.is_empty() {
        return Ok(Vec::new());
    }
    let unknown = statement.balances.iter().filter_map(|row| budgets::why_unknown(statement, row)).take(MOST_BARS);
    let notes = statement.notes.iter().cloned().chain(unknown).map(Block::note);
    let table = datasets.show("budgets", budgets::table(std::slice::from_ref(statement)));
    let answer = format!("{}, in hours that never decay", counted(statement.balances.len(), "budget"));
    let mut sections = vec![Section::new("What is left?", answer).with(table).with(notes)];
    for (row, _) in worst_first(statement).into_iter().take(MOST_BURN_DOWNS) {
        let page = datasets.page_of(&row.account).map(|page| Block::Links(vec![Link::new("The account's page", page)]));
        sections.extend(burn_down(statement, row, Voice::Open)?.map(|section| section.with(page)));
    }
    Ok(sections)
}

/// Cumulative use against the budget, an even pace and the forecast.
pub fn burn_down(statement: &Statement, row: &Balance, voice: Voice) -> Result<Option<Section>> {
    let (Some(Hours(budget)), Some(Hours(used))) = (row.budget_hours, row.used_hours) else { return Ok(None) };
    let (at, start) = (statement.at, row.burn_down.first().map_or(row.period_start, |(start, _)| *start));
    // Without an end, look as far ahead as back, and a week at least.
    let horizon = at + (at - start).max(7 * DAY);
    let end = row.period_end.unwrap_or_else(|| row.runs_out.map_or(at, |time| time.min(horizon))).max(at);
    let ahead = row.pace.filter(|_| end > at).map(|pace| {
        let until = row.runs_out.unwrap_or(end).min(end);
        [(at, used), (until, used + pace.hours_per_day.0 * (until - at) as f64 / DAY as f64)]
    });
    let series = [
        Series::new("used", PALETTE[0], Shape::Line, row.burn_down.iter().map(|&(day, used)| (day, used.0))),
        Series::new("forecast", PALETTE[0], Shape::Dashed, ahead.into_iter().flatten()),
        Series::new("budget", PALETTE[5], Shape::Line, [(start, budget), (end, budget)]),
        Series::new(
            "even pace",
            GREY,
            Shape::Dashed,
            row.period_end.into_iter().flat_map(|end| [(start, 0.0), (end, budget)]),
        ),
    ];
    let unit = unit(&row.tres);
    let chart = chart::over_time(Window::new(start, end), statement.zone, Axis::of(&unit), &series)?;
    let answer = format!("{} has used {} of {} {unit}", row.account, amount(used), amount(budget));
    let forecast = Some(budgets::forecast(row, statement.zone, voice)).filter(|text| !text.is_empty());
    Ok(Some(
        Section::new("Will the budget last?", answer)
            .half()
            .with([Block::Chart(chart)])
            .with(forecast.map(Block::Paragraph)),
    ))
}
