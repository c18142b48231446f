//! Each account's factor, day by day, under each formula.

use chrono::Days;

use crate::engine::timeline::Timeline;
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::{HOUR, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::parallel;
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;

const SHORTEST_DAY: i64 = 23 * HOUR;

/// By `AssocIndex`: each one's factor or, where a formula gives accounts none, the spread of its users'.
fn spreads(tree: &Tree, results: &[FairshareResult]) -> Vec<Option<Spread>> {
    let mut factors: Vec<Option<Spread>> = results.iter().map(|row| row.fairshare.map(Spread::of)).collect();
    if tree.accounts().any(|account| factors[account].is_some()) {
        return factors;
    }
    for assoc in tree.walk().collect::<Vec<_>>().into_iter().rev() {
        if let Some((parent, own)) = tree[assoc].parent.zip(factors[assoc]) {
            factors[parent] = Some(factors[parent].unwrap_or(own).joined(own));
        }
    }
    factors
}

/// The place among a trend's formulas of the one that the cluster uses.
pub const IN_FORCE: usize = 0;

pub struct Trend {
    /// One for each day, at the report's time of day; the last is the report's instant.
    pub instants: Vec<Time>,
    pub formulas: Vec<Formula>,
    /// By instant, formula and association.
    factors: Vec<Vec<Vec<Option<Spread>>>>,
}

impl Trend {
    pub fn instants(window: Window, zone: chrono_tz::Tz) -> Vec<Time> {
        let end = window.to.local(zone);
        let most_days = (window.seconds() / SHORTEST_DAY) as u64;
        // A day on which the clocks skip that time is left out.
        let days = (0..=most_days).rev().filter_map(|back| end.checked_sub_days(Days::new(back)));
        days.map(|time| Time(time.timestamp()))
            .filter(|&time| window.from < time && time < window.to)
            .chain([window.to])
            .collect()
    }

    pub fn new(timeline: &Timeline, instants: Vec<Time>, formulas: Vec<Formula>) -> Result<Self> {
        let factors = parallel::map(&instants, |&instant| {
            let snapshot = timeline.snapshot(instant);
            formulas.iter().map(|formula| Ok(spreads(&snapshot.tree, &formula.results(&snapshot)?))).collect()
        })?;
        Ok(Self { instants, formulas, factors })
    }

    /// The days on which `assoc` had a factor under the formula at that place in `formulas`.
    pub fn series(&self, formula: usize, assoc: AssocIndex) -> impl Iterator<Item = (Time, Spread)> + Clone {
        self.instants
            .iter()
            .zip(&self.factors)
            .filter_map(move |(&instant, factors)| Some((instant, factors[formula][assoc]?)))
    }

    pub fn now(&self, formula: usize, assoc: AssocIndex) -> Option<Spread> {
        self.factors.last()?[formula][assoc]
    }

    /// How far the factor in force has moved in seven days.
    pub fn change_in_a_week(&self, assoc: AssocIndex) -> Option<f64> {
        Some(self.now(IN_FORCE, assoc)?.middle() - self.factors.iter().rev().nth(7)?[IN_FORCE][assoc]?.middle())
    }
}
