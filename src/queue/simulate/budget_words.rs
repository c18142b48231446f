//! What becomes of the budgets in a simulation, as tables and sentences.

use std::collections::BTreeMap;

use super::budgets::{BudgetOutcome, StageEntry};
use super::{Played, Simulation};
use crate::budgets::words::{day, title, unit};
use crate::model::time::Time;
use crate::model::units::Hours;
use crate::output::columns::TableBuilder;
use crate::output::number::{amount, counted};
use crate::output::prose::{self, first_few};
use crate::output::table::{Cell, Style, Table};

/// The answer by account lists no more budgets than this.
const MOST_LISTED: usize = 20;

/// A budget's period under one policy, and whatever else the row is about.
type Row<'a, More> = (&'a Played, &'a BudgetOutcome, More);

fn name(budget: &BudgetOutcome) -> String {
    title(&budget.period.account, &budget.period.scope)
}

fn short_day(simulation: &Simulation, time: Time) -> String {
    time.local(simulation.data.cluster.zone).format("%-d %b").to_string()
}

fn rows<'a>(simulation: &'a Simulation) -> Vec<Row<'a, ()>> {
    let each = simulation.variants().iter().flat_map(|played| played.budgets.iter().map(move |it| (played, it, ())));
    let mut rows: Vec<_> = each.collect();
    rows.sort_by_key(|(_, budget, ())| &budget.period);
    rows
}

/// The columns that say which budget a row is of.
fn naming<'a, More: 'a>(simulation: &'a Simulation, rows: Vec<Row<'a, More>>) -> TableBuilder<'a, Row<'a, More>> {
    let zone = simulation.data.cluster.zone;
    let differ = |part: fn(&BudgetOutcome) -> String| rows.iter().any(|row| part(row.1) != part(rows[0].1));
    let (has_tres, has_periods) = (differ(|it| it.period.tres.to_string()), differ(|it| it.period.start.0.to_string()));
    Table::of(rows)
        .for_people("Budget", |row| name(row.1))
        .data("account", |row| &row.1.period.account)
        .data("budget", |row| &row.1.period.scope.name)
        .data("user", |row| &row.1.period.scope.user)
        .data("partition", |row| &row.1.period.scope.partition)
        .data("qos", |row| &row.1.period.scope.qos)
        .text("tres", "TRES", |row| &row.1.period.tres)
        .shown_if(has_tres)
        .data("period_start", move |row| Cell::time(row.1.period.start, zone))
        .for_people("From", move |row| day(row.1.period.start, zone))
        .shown_if(has_periods)
        .text("change", "Change", |row| row.0.label.as_str())
        .shown_if(simulation.changed.len() > 1)
}

fn table_of<'a>(simulation: &'a Simulation, rows: Vec<Row<'a, ()>>) -> Table<'a> {
    let stages = |(played, budget, ()): &Row<()>| {
        let entry = |StageEntry { name, at, replays }: &StageEntry| {
            let doubt = (*replays < played.replays).then(|| format!(" (in {replays} of {} replays)", played.replays));
            format!("{name} {}{}", short_day(simulation, *at), doubt.unwrap_or_default())
        };
        budget.stages.iter().map(entry).collect::<Vec<_>>().join(", ")
    };
    naming(simulation, rows)
        .number("budget_hours", "Hours", Style::Amount, |row| row.1.hours)
        .number("actual_used_hours", "Really used", Style::Amount, |row| row.1.really_used)
        .number("used_hours", "Would use", Style::Amount, |row| row.1.used)
        .number("unused_hours", "Unused", Style::Amount, |row| row.1.unused())
        .for_people("Would reach", stages)
        .data("stage", |row| row.1.stages.last().map(|entry| &entry.name))
        .data("stage_since", |row| row.1.stages.last().map(|entry| Cell::time(entry.at, simulation.data.cluster.zone)))
        .build()
        .of_cluster(&simulation.data.cluster.name)
}

/// A row for each period of each budget, under each change.
pub fn table<'a>(simulation: &'a Simulation) -> Table<'a> {
    table_of(simulation, rows(simulation))
}

/// A row for each time that a budget enters a stage.
pub fn stages_table<'a>(simulation: &'a Simulation) -> Table<'a> {
    let each = |(played, budget, ()): Row<'a, ()>| budget.stages.iter().map(move |entry| (played, budget, entry));
    naming(simulation, rows(simulation).into_iter().flat_map(each).collect())
        .text("stage", "Stage", |row| &row.2.name)
        .text("stage_since", "From the night of", |row| Cell::time(row.2.at, simulation.data.cluster.zone))
        .data("part_of_replays", |row| row.2.replays as f64 / row.0.replays as f64)
        .for_people("In replays", |row| format!("{} of {}", row.2.replays, row.0.replays))
        .build()
        .of_cluster(&simulation.data.cluster.name)
}

/// The budgets that go furthest, with a sentence if there are others. `None` without budgets.
pub fn excerpt<'a>(simulation: &'a Simulation) -> Option<(Table<'a>, Option<String>)> {
    let mut rows = Some(rows(simulation)).filter(|rows| !rows.is_empty())?;
    let more = (rows.len() > MOST_LISTED).then(|| format!("--by budget has the other {}.", rows.len() - MOST_LISTED));
    if more.is_some() {
        rows.sort_by_key(|(_, budget, ())| std::cmp::Reverse(budget.stages.len()));
        rows.truncate(MOST_LISTED);
    }
    Some((table_of(simulation, rows), more))
}

/// `None` if neither budgets nor a `GrpTRESMins` play a part.
pub fn verdict(simulation: &Simulation, played: &Played) -> Option<String> {
    let sentences = [of_stages(simulation, played), stops(simulation, played)];
    Some(Vec::from_iter(sentences.into_iter().flatten()).join(" ")).filter(|text| !text.is_empty())
}

/// Who reaches each stage, and the hours that are left.
fn of_stages(simulation: &Simulation, played: &Played) -> Option<String> {
    let mut entries: Vec<_> = played.budgets.iter().flat_map(|it| it.stages.iter().map(move |one| (it, one))).collect();
    entries.sort_by_key(|(_, entry)| entry.at);
    let mut reached = Vec::<(&str, Vec<(String, Time)>)>::new();
    for (budget, entry) in entries {
        let first = (name(budget), entry.at);
        match reached.iter_mut().find(|(stage, _)| *stage == entry.name) {
            Some((_, budgets)) if budgets.iter().any(|(known, _)| *known == first.0) => {}
            Some((_, budgets)) => budgets.push(first),
            None => reached.push((&entry.name, vec![first])),
        }
    }
    let stages = &simulation.data.cluster.stages;
    reached.sort_by_key(|(name, _)| stages.iter().position(|stage| stage.name == *name));
    let sentence = |(stage, budgets): (&str, Vec<(String, Time)>)| {
        let each = budgets.into_iter().map(|(name, at)| format!("{name} ({})", short_day(simulation, at)));
        match stages.iter().any(|known| known.name == stage) {
            true => format!("The stage '{stage}' would be reached by {}.", first_few(each.collect())),
            false => format!("The hours would run out for {}.", first_few(each.collect())),
        }
    };
    let mut sentences: Vec<String> = reached.into_iter().map(sentence).collect();
    if sentences.is_empty() {
        sentences
            .push(format!("No night would find a budget {}.", if stages.is_empty() { "spent" } else { "in a stage" }));
    }
    // Where budgets overlap, their hours cannot be added up.
    let mut totals = BTreeMap::<_, (Hours, Hours)>::new();
    for budget in played.budgets.iter().filter(|it| !it.period.scope.is_narrowed() && !is_above(played, it)) {
        let total = totals.entry((&budget.period.tres, &budget.period.scope.name)).or_default();
        *total = (total.0 + budget.unused(), total.1 + budget.hours);
    }
    let left = totals.into_iter().map(|((tres, name), (unused, hours))| {
        let of = if name.is_empty() { String::new() } else { format!(" in '{name}'") };
        format!("{} of {} {}{of}", amount(unused), amount(hours), unit(tres))
    });
    let left: Vec<String> = left.collect();
    sentences.extend(
        (!left.is_empty()).then(|| format!("Of the budgets, {} would be unused at the end.", prose::listed(&left))),
    );
    (!played.budgets.is_empty()).then(|| sentences.join(" "))
}

/// Whether an account below has a budget of the same kind.
fn is_above(played: &Played, budget: &BudgetOutcome) -> bool {
    let own = &budget.period;
    let is_alike = |other: &&BudgetOutcome| (&other.period.tres, &other.period.scope) == (&own.tres, &own.scope);
    played.budgets.iter().filter(is_alike).any(|other| other.above.contains(&own.account))
}

/// What `GrpTRESMins` does to jobs, if anything.
fn stops(simulation: &Simulation, played: &Played) -> Option<String> {
    let each = played.limits_reached.iter().map(|(name, at)| format!("{name} ({})", short_day(simulation, *at)));
    let kills = (played.kills > 0).then(|| {
        let jobs = counted(played.kills, "running job");
        format!(" It would kill {jobs}, which safe in AccountingStorageEnforce prevents.")
    });
    let holds = format!("Slurm's GrpTRESMins would hold back jobs of {}.", first_few(each.collect()));
    (!played.limits_reached.is_empty()).then(|| holds + &kills.unwrap_or_default())
}
