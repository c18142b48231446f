//! Budget-relative factors, which depend neither on the day nor on anyone else's usage.

use super::definition::{Basis, Definition, FairshareResult, Needs};
use super::levels::inherited;
use super::snapshot::Snapshot;
use crate::model::budget::Spending;

pub const BUDGET: Definition = Definition {
    name: "budget",
    description: "Only the account's own budget: 1 when untouched, 0.75 at half, 0.5 when spent and 0 at twice. The \
                  day and the other accounts play no part.",
    needs: Needs::BUDGETS,
    basis: Basis::Budget {
        curve: "The factor falls evenly from 1 for an untouched budget to 0.5 for a spent one, and 0 at twice that.",
    },
    results: |snapshot| results(snapshot, linear),
};

pub const BUDGET_EXP: Definition = Definition {
    name: "budget-exp",
    description: "As budget, but halving with each whole budget used: 0.707 at half.",
    needs: Needs::BUDGETS,
    basis: Basis::Budget { curve: "The factor is 1 for an untouched budget, and halves with each whole budget used." },
    results: |snapshot| results(snapshot, exponential),
};

/// 1 when untouched, 0.75 at half the budget, 0.5 at all of it, and 0 at twice.
pub fn linear(fraction: f64) -> f64 {
    (1.0 - fraction / 2.0).clamp(0.0, 1.0)
}

/// Halves with each whole budget used.
fn exponential(fraction: f64) -> f64 {
    (-fraction).exp2().min(1.0)
}

/// Gives each association the factor of the nearest account with a budget, going up; none if there is none.
/// A stage can cap it.
fn results(Snapshot { tree, spending, .. }: &Snapshot, curve: fn(f64) -> f64) -> Vec<FairshareResult> {
    let result = |assoc| {
        let spending = inherited(tree, spending, assoc);
        let fairshare = spending.map(|spending| spending.restrictions.capped(curve(spending.fraction())));
        FairshareResult { effective_usage: spending.map(Spending::fraction), fairshare, ..FairshareResult::default() }
    };
    tree.indexes().map(result).collect()
}
