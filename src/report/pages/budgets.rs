//! Who will run out, and each budget's burn-down.

use super::datasets::Datasets;
use super::page::{Block, Link, Section};
use crate::budgets;
use crate::budgets::balances::{Balance, Balances, Status};
use crate::budgets::charts::{self, FEWEST_SPENT};
use crate::budgets::words::{title, unit};
use crate::model::units::Hours;
use crate::output::number::{amount, counted, percent};
use crate::output::prose::Voice;
use crate::report::Report;
use crate::report::origin::Origin;

const MOST_BARS: usize = 10;
const MOST_BURN_DOWNS: usize = 8;

fn name(row: &Balance) -> String {
    title(&row.account, &row.scope)
}

/// `capped by students, which has nothing left`, where an account above has less left than this one.
pub fn cap(row: &Balance) -> Option<String> {
    let above = title(row.limited_by.as_deref()?, &row.limiting_scope);
    let left = match row.available_hours? {
        hours if hours > Hours::ZERO => format!("{} {}", amount(hours), unit(&row.tres)),
        _ => "nothing".into(),
    };
    Some(format!("capped by {above}, which has {left} left"))
}

/// `At the recent pace 2 budgets run out, team-c first, on 6 March 2026; 3 budgets have run out already`. `rows` is
/// not empty, and has the most pressing first.
fn outlook(balances: &Balances, rows: &[&Balance]) -> String {
    let (spent, rest): (Vec<&Balance>, Vec<_>) = rows.iter().partition(|row| row.status == Status::Exhausted);
    let coming: Vec<_> = rest.iter().filter_map(|row| Some((name(row), row.runs_out?))).collect();
    let will = coming.first().map(|(account, time)| {
        let day = budgets::words::day(*time, balances.zone);
        match coming.len() {
            1 => format!("At the recent pace, {account} runs out on {day}"),
            count => format!("At the recent pace {} run out, {account} first, on {day}", counted(count, "budget")),
        }
    });
    let have = spent.first().map(|row| match spent.len() {
        1 => format!("{} has run out already", name(row)),
        count => format!("{} have run out already", counted(count, "budget")),
    });
    let known = match (will, have, rows[0].used_fraction().filter(|&most| most > 0.0)) {
        (Some(will), Some(have), _) => format!("{will}; {have}"),
        (None, Some(have), _) => format!("{have}; at the recent pace no other will"),
        (Some(will), None, _) => will,
        (.., Some(most)) => format!("No one, at the recent pace; {} has used most, {}", name(rows[0]), percent(most)),
        (.., None) => "No one, since nothing has been used".into(),
    };
    match balances.balances.iter().filter(|row| row.status == Status::Unknown).count() {
        0 => known,
        count => format!("{known}. That leaves out {} with an unknown balance", counted(count, "budget")),
    }
}

pub fn who_runs_out(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let balances = &report.balances;
    let rows = Some(charts::most_pressing(balances, MOST_BARS)).filter(|rows| !rows.is_empty())?;
    let (chart, mut meanings) = charts::used(balances, &rows, MOST_BARS, report.origin == Origin::Slurm);
    for row in rows.iter().take(MOST_BARS).filter(|row| row.status > row.own_status).take(FEWEST_SPENT) {
        meanings.extend(cap(row).map(|cap| format!("{} is {cap}.", name(row))));
    }
    let meanings = (!meanings.is_empty()).then(|| Block::Aside(meanings.join(" ")));
    let links = datasets.keep("budgets", budgets::words::table(std::slice::from_ref(balances)));
    let section = Section::new("Who will run out?", outlook(balances, &rows)).half();
    Some(section.with([chart.into()]).with(meanings).with([links]))
}

pub fn sections(balances: &Balances, datasets: &mut Datasets) -> Vec<Section> {
    if balances.balances.is_empty() {
        return Vec::new();
    }
    let unknown = balances.balances.iter().filter_map(|row| budgets::words::why_unknown(balances, row)).take(MOST_BARS);
    let notes = balances.notes.iter().cloned().chain(unknown).map(Block::note);
    let table = datasets.show("budgets", budgets::words::table(std::slice::from_ref(balances)));
    let answer = format!("{}, in hours that never decay", counted(balances.balances.len(), "budget"));
    let mut sections = vec![Section::new("What is left?", answer).with(table).with(notes)];
    for row in charts::most_pressing(balances, MOST_BURN_DOWNS).into_iter().take(MOST_BURN_DOWNS) {
        let page = datasets.page_of(&row.account).map(|page| Block::Links(vec![Link::new("The account's page", page)]));
        sections.extend(burn_down(balances, row, Voice::Open).map(|section| section.with(page)));
    }
    sections
}

pub fn burn_down(balances: &Balances, row: &Balance, voice: Voice) -> Option<Section> {
    let panel = charts::burn_down(balances, row)?;
    let forecast = Some(budgets::words::forecast(row, balances.zone, voice)).filter(|text| !text.is_empty());
    let section = Section::new("Will the budget last?", panel.text).half();
    Some(section.with([panel.chart.into()]).with(forecast.map(Block::Paragraph)))
}
