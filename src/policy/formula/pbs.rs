//! PBS's fairshare: `fairshare_factor`, and the decay in steps of the usage behind it.

use super::classic::{self, Blend};
use super::definition::{Basis, Definition, FairshareResult, Needs};
use super::levels::Levels;
use crate::model::pbs::LEAST_USAGE;
use crate::model::time::Time;
use crate::model::tree::Tree;

pub const PBS: Definition = Definition {
    name: "pbs",
    description: "PBS's fairshare_factor: it halves for each multiple of its share that a group has used.",
    needs: Needs::NOTHING,
    basis: Basis::Delivered,
    results: |snapshot| results(&snapshot.tree, &snapshot.raw_usage),
};

/// `usage` includes descendants, and is 0 for an association that has only the least.
///
/// `fairshare_perc` is `norm_shares` here, and `fairshare_tree_usage` is `effective_usage`.
pub fn results(tree: &Tree, usage: &[f64]) -> Vec<FairshareResult> {
    let usage = as_loaded(tree, usage);
    let parts: Vec<f64> = usage.iter().map(|own| own / usage[Tree::ROOT]).collect();
    let (mut results, levels) = (classic::results(tree, &parts, Blend::Classic, 1.0), Levels::new(tree));
    // Slurm's formula differs only where no sibling has shares.
    for assoc in tree.walk().filter(|&assoc| levels.part[assoc] == Some(0.0)) {
        results[assoc].effective_usage = Some(parts[assoc]);
    }
    results
}

/// Each association's usage as the scheduler has it after reading its usage file: a group has 1 more than its leaves.
pub fn as_loaded(tree: &Tree, usage: &[f64]) -> Vec<f64> {
    let is_leaf = |assoc| assoc != Tree::ROOT && tree[assoc].children.is_empty();
    tree.indexes()
        .map(|assoc| if is_leaf(assoc) { usage[assoc].max(LEAST_USAGE) } else { usage[assoc] + LEAST_USAGE })
        .collect()
}

/// The times at which usage is multiplied by `factor`.
#[derive(Debug, Clone, Copy)]
pub struct Staircase {
    pub some_step: Time,
    pub interval: i64,
    pub factor: f64,
}

impl Staircase {
    /// The first step that has not been taken at `time`. One is taken only once its time has passed.
    pub fn next_step(self, time: Time) -> Time {
        time + (self.some_step - time).rem_euclid(self.interval)
    }

    /// What the steps leave at `to` of 1 at `from`.
    pub fn kept(self, from: Time, to: Time) -> f64 {
        self.factor.powf(((self.next_step(to) - self.next_step(from)) / self.interval) as f64)
    }

    /// The time before which nothing can still be seen at `time`.
    pub fn horizon(self, time: Time) -> Time {
        let steps = (1e-20_f64.ln() / self.factor.ln()).abs().ceil() + 1.0;
        Time((time.0 as f64 - steps * self.interval as f64).max(0.0) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_taken_only_after_its_time() {
        let stairs = Staircase { some_step: Time(1000), interval: 100, factor: 0.5 };
        assert_eq!([250, 300, 301, 400, 401].map(|to| stairs.kept(Time(250), Time(to))), [1.0, 1.0, 0.5, 0.5, 0.25]);
    }
}
