//! Budget-relative factors, which depend neither on the day nor on anyone else's usage.

use super::{Standing, inherited};
use crate::model::tree::Tree;

/// How much of an account's budget is gone. With several TRES, this is the most used one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spending {
    pub budget_hours: f64,
    pub used_hours: f64,
}

impl Spending {
    /// The part of the budget that is used; infinite for a budget of 0.
    pub fn fraction(self) -> f64 {
        if self.budget_hours > 0.0 { self.used_hours / self.budget_hours } else { f64::INFINITY }
    }
}

/// 1 when untouched, 0.75 at half the budget, 0.5 at all of it, and 0 at twice.
pub fn linear(fraction: f64) -> f64 {
    (1.0 - fraction / 2.0).clamp(0.0, 1.0)
}

/// Halves with each whole budget used.
pub fn exponential(fraction: f64) -> f64 {
    (-fraction).exp2().min(1.0)
}

/// Gives each node the factor of the nearest account with a budget, going up; none if there is none.
pub fn standings(tree: &Tree, spending: &[Option<Spending>], curve: fn(f64) -> f64) -> Vec<Standing> {
    let standing = |node| {
        let fraction = inherited(tree, spending, node).map(Spending::fraction);
        Standing { effective_usage: fraction, fairshare: fraction.map(curve), ..Standing::default() }
    };
    (0..tree.size()).map(standing).collect()
}
