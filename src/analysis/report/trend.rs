//! Each account's factor, day by day, under each formula.

use chrono::Days;

use crate::analysis::parallel;
use crate::analysis::shares::Timeline;
use crate::model::error::Result;
use crate::model::time::{HOUR, Time, Window};
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::{Formula, Standing};

const SHORTEST_DAY: i64 = 23 * HOUR;

/// An account's factor or, where a formula gives accounts none, the lowest and highest of its users'.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Factor {
    pub low: f64,
    pub high: f64,
}

impl Factor {
    pub fn middle(self) -> f64 {
        self.low.midpoint(self.high)
    }

    /// By `NodeId`.
    pub fn of_all(tree: &Tree, standings: &[Standing]) -> Vec<Option<Self>> {
        let mut factors: Vec<Option<Self>> =
            standings.iter().map(|row| row.fairshare.map(|factor| Self { low: factor, high: factor })).collect();
        if tree.accounts().any(|account| factors[account].is_some()) {
            return factors;
        }
        for node in tree.walk().collect::<Vec<_>>().into_iter().rev() {
            if let Some((parent, own)) = tree[node].parent.zip(factors[node]) {
                let so_far = factors[parent].unwrap_or(own);
                factors[parent] = Some(Self { low: so_far.low.min(own.low), high: so_far.high.max(own.high) });
            }
        }
        factors
    }
}

/// The place among a trend's formulas of the one that the cluster uses.
pub const IN_FORCE: usize = 0;

pub struct Trend {
    /// One for each day, at the report's time of day; the last is the report's instant.
    pub instants: Vec<Time>,
    pub formulas: Vec<Formula>,
    /// By instant, formula and node.
    factors: Vec<Vec<Vec<Option<Factor>>>>,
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
            formulas.iter().map(|formula| Ok(Factor::of_all(&snapshot.tree, &snapshot.standings(formula)?))).collect()
        })?;
        Ok(Self { instants, formulas, factors })
    }

    /// The days on which `node` had a factor under the formula at that place in `formulas`.
    pub fn series(&self, formula: usize, node: NodeId) -> impl Iterator<Item = (Time, Factor)> + Clone {
        self.instants
            .iter()
            .zip(&self.factors)
            .filter_map(move |(&instant, factors)| Some((instant, factors[formula][node]?)))
    }

    pub fn now(&self, formula: usize, node: NodeId) -> Option<Factor> {
        self.factors.last()?[formula][node]
    }

    /// How far the factor in force has moved in seven days.
    pub fn change_in_a_week(&self, node: NodeId) -> Option<f64> {
        Some(self.now(IN_FORCE, node)?.middle() - self.factors.iter().rev().nth(7)?[IN_FORCE][node]?.middle())
    }
}
