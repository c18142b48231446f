//! The pictures of `compare` and `backtest`.

use std::collections::BTreeMap;

use super::backtest::{Backtest, Contrast, GroupLevel, table};
use super::shares::title;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::output::chart::picture::{MOST_ROWS, Panel, Picture};
use crate::output::chart::{self, Axis, NameRows, PALETTE, Series, SeriesShape};
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;

/// Each account's factors or, if some formula gives accounts none, each user's.
pub fn comparison(snapshot: &Snapshot, formulas: &[Formula], heading: &str) -> Result<Picture> {
    let tree = &snapshot.tree;
    let results = formulas.iter().map(|formula| formula.results(snapshot)).collect::<Result<Vec<_>>>()?;
    let factors = |assoc: AssocIndex| results.iter().filter_map(move |results| results[assoc].fairshare);
    let (users, accounts): (Vec<_>, Vec<_>) = tree.walk().skip(1).partition(|&assoc| tree.association(assoc).is_user());
    let has_accounts = accounts.iter().any(|&account| factors(account).count() == formulas.len());
    let (mut rows, who) = if has_accounts { (accounts, "account") } else { (users, "user") };
    let mut text = format!("Each {who}'s factor under each formula. Without a bar, it has none.");
    if rows.len() > MOST_ROWS {
        let spread = |assoc| factors(assoc).fold(0.0, f64::max) - factors(assoc).fold(1.0, f64::min);
        rows.sort_by(|&a, &b| spread(b).total_cmp(&spread(a)));
        text += " Those whose factors differ most come first.";
    }
    let mut series = Vec::new();
    for (index, formula) in formulas.iter().enumerate() {
        let bars = rows.iter().enumerate().filter_map(|(row, &assoc)| Some((row, results[index][assoc].fairshare?)));
        series.push(Series::new(formula.name(), PALETTE[index % PALETTE.len()], SeriesShape::Bar, bars));
    }
    let names: Vec<String> = rows.iter().map(|&assoc| title(tree.association(assoc))).collect();
    let chart = chart::by_name(NameRows::first(MOST_ROWS, &names), Axis::FACTOR, &series);
    Ok(Picture { heading: heading.into(), panels: vec![Panel { text, chart }] })
}

/// A chart for each formula and half-life. All follow the same groups: those that any of `contrasts` moves most.
pub fn backtest(backtests: &[Backtest], level: GroupLevel, contrasts: &[Contrast], heading: &str) -> Picture {
    let first = &backtests[0];
    let mut members = BTreeMap::<AssocIndex, Vec<AssocIndex>>::new();
    for (user, group) in first.groups(level) {
        members.entry(group).or_default().push(user);
    }
    let mut moves = BTreeMap::<AssocIndex, f64>::new();
    for shift in contrasts.iter().flat_map(|contrast| &contrast.shifts) {
        let most = moves.entry(shift.group).or_default();
        *most = most.max(shift.rise().abs());
    }
    let mut groups: Vec<AssocIndex> = members.keys().copied().collect();
    groups.sort_by(|a, b| moves.get(b).unwrap_or(&-1.0).total_cmp(moves.get(a).unwrap_or(&-1.0)));
    let (noun, axis) = match level {
        GroupLevel::User => ("users", Axis::FACTOR),
        _ => ("accounts", Axis { title: "Mean fairshare factor of the account's users", ..Axis::FACTOR }),
    };
    let chosen = match groups.len() > PALETTE.len() {
        true => format!(", for the {} of {} {noun} whose place moves most", PALETTE.len(), groups.len()),
        false => String::new(),
    };
    let window = Window::new(first.days[0].at, first.days[first.days.len() - 1].at);
    let mut panels = Vec::new();
    for backtest in backtests {
        for formula in 0..backtest.formulas.len() {
            let line = |(&group, colour)| {
                let name = title(backtest.cluster.roster.latest(group));
                Series::new(name, colour, SeriesShape::Line, mean_factors(backtest, formula, &members[&group]))
            };
            let series: Vec<_> = groups.iter().zip(PALETTE).map(line).collect();
            let text = format!("Under {}{chosen}", table::label(backtests, backtest, formula));
            panels.push(Panel { text, chart: chart::over_time(window, backtest.cluster.zone, axis, &series) });
        }
    }
    Picture { heading: heading.into(), panels }
}

/// For each day on which any of `users` has a factor.
fn mean_factors(backtest: &Backtest, formula: usize, users: &[AssocIndex]) -> Vec<(Time, f64)> {
    let mut means = Vec::new();
    for day in &backtest.days {
        let factors: Vec<f64> = users.iter().filter_map(|&user| day.factor(formula, user)).collect();
        if !factors.is_empty() {
            means.push((day.at, factors.iter().sum::<f64>() / factors.len() as f64));
        }
    }
    means
}
