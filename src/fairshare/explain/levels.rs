//! Share against usage at each level of the tree, and the level that matters most.

use super::budget::TightestBudget;
use super::{Basis, Explainer, account_of};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::levels::ratio;

/// One association among the siblings that it competes with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TreeLevel {
    pub assoc: AssocIndex,
    /// The account whose share they divide: the nearest above with shares of its own.
    pub within: AssocIndex,
    /// Its part of their shares; `None` on `parent`.
    pub share: Option<f64>,
    /// Its part of their usage or, at the top under a capacity formula, of the cluster's capacity.
    pub usage: f64,
    /// The users under its siblings who have a higher factor than the association that is explained.
    pub ahead: usize,
    /// Fair Tree finds it equal to another account that has usage too, so Slurm's order of the two is arbitrary.
    pub is_tied: bool,
}

impl TreeLevel {
    /// Usage over share: 1 is exactly the share, and with no shares it is infinite.
    pub fn multiple(&self) -> Option<f64> {
        self.share.map(|share| if share > 0.0 { self.usage / share } else { f64::INFINITY })
    }
}

impl Explainer<'_> {
    /// From a child of the root down to `subject`.
    pub(super) fn levels_of(&self, subject: AssocIndex) -> Vec<TreeLevel> {
        let best = self.users_spread(&self.results, subject).map(|spread| spread.highest);
        let ahead = |assoc| best.map_or(0, |best| self.ranking(assoc).ahead_of(best));
        let level = |assoc: AssocIndex| {
            let (within, usage) = (self.levels.parent[assoc]?, &self.snapshot.raw_usage);
            let of_capacity =
                self.results[assoc].norm_usage.filter(|_| self.basis.is_capacity() && within == Tree::ROOT);
            Some(TreeLevel {
                assoc,
                within,
                share: self.levels.part[assoc],
                usage: of_capacity.unwrap_or(ratio(usage[assoc], usage[within])),
                ahead: ahead(within) - ahead(assoc),
                is_tied: self.ranking(within).is_tied(assoc),
            })
        };
        let mut levels: Vec<TreeLevel> = std::iter::successors(level(subject), |below| level(below.within)).collect();
        levels.reverse();
        levels
    }

    /// Effective usage over shares: the number of times that a classic factor is halved, before dampening.
    pub fn multiple(&self, assoc: AssocIndex) -> f64 {
        let result = self.results[assoc];
        ratio(result.effective_usage.unwrap_or_default(), result.norm_shares.unwrap_or_default())
    }
}

/// The index of the level that bears most on `subject`'s factor; among equals, the highest.
pub(super) fn deciding(
    explainer: &Explainer,
    subject: AssocIndex,
    levels: &[TreeLevel],
    budget: Option<&TightestBudget>,
) -> Option<usize> {
    let highest = |score: &dyn Fn(&TreeLevel) -> Option<f64>| {
        let scores = levels.iter().enumerate().rev().filter_map(|(index, level)| Some((index, score(level)?)));
        scores.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    };
    let of = |assoc| levels.iter().position(|level| level.assoc == assoc);
    let top = (!levels.is_empty()).then_some(0);
    match explainer.basis {
        Basis::Rank => highest(&|level| Some(level.ahead as f64)),
        Basis::Delivered | Basis::Capacity { .. } => {
            if levels.iter().any(|level| level.share == Some(0.0)) || explainer.multiple(subject) > 1.0 {
                highest(&|level| level.multiple().filter(|&multiple| multiple > 1.0)).or(top)
            } else if explainer.formula == Formula::DEPTH_OBLIVIOUS {
                highest(&|level| level.multiple().map(|multiple| -multiple)).or(top)
            } else {
                // Under classic, a lower level can only lower the factor that the top one gave.
                top
            }
        }
        Basis::Budget { .. } => of(budget?.holder),
        Basis::Other => of(account_of(explainer.tree(), subject)),
    }
}
