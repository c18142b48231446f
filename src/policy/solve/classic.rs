//! Shares for wanted factors under the classic and depth-oblivious formulas.
//!
//! A factor is 2^(-load), where load = usage / shares / dampening. Under the root, load is inversely
//! proportional to shares, so one correction is exact. Deeper, siblings can only divide what their parent has:
//! the parent follows their mean error and they trade the rest, round after round.

use super::total_for;
use crate::model::association::{ROOT, Shares};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::levels::{Levels, inherited};

const ROUNDS: usize = 300;
/// A factor of 1 beside any usage would take infinitely many shares.
const HIGHEST_FACTOR: f64 = 0.9999;

/// The tree with new shares, and the dampening that they need.
pub fn solve(tree: &Tree, norm_usage: &[f64], blend: Blend, dampening: f64, wanted: &[Option<f64>]) -> (Tree, f64) {
    let present = classic::results(tree, norm_usage, blend, dampening);
    let mut solver = Solver::new(tree, norm_usage, dampening, &present, wanted);
    let (mut best, mut least_error) = ((tree.clone(), dampening), solver.error(&present));
    let mut trial = tree.clone();
    for _ in 0..ROUNDS {
        if least_error < 1e-10 {
            break;
        }
        let needed = solver.share_out(&mut trial);
        let results = classic::results(&trial, norm_usage, blend, needed);
        let error = solver.error(&results);
        if error < 0.999 * least_error {
            (best, least_error) = ((trial.clone(), needed), error);
        }
        solver.correct(&results, needed);
    }
    best
}

struct Solver<'a> {
    levels: Levels,
    /// Parents first.
    order: Vec<AssocIndex>,
    norm_usage: &'a [f64],
    least_dampening: f64,
    /// The factors to reach. No goal lies below another.
    goals: Vec<Option<f64>>,
    /// Whether a goal lies below the association.
    leads: Vec<bool>,
    /// Each association's part of its level; under the root, times the dampening.
    weights: Vec<f64>,
    /// The user root, who takes the shares that no one else may have.
    spare: Option<AssocIndex>,
}

impl<'a> Solver<'a> {
    fn new(
        tree: &Tree,
        norm_usage: &'a [f64],
        dampening: f64,
        present: &[FairshareResult],
        wanted: &[Option<f64>],
    ) -> Self {
        let (levels, order) = (Levels::new(tree), tree.walk().skip(1).collect::<Vec<_>>());
        let is_root = |assoc: &AssocIndex| tree.association(*assoc).user == ROOT && levels.part[*assoc].is_some();
        let spare = tree[Tree::ROOT].children.iter().copied().find(is_root);
        let (mut goals, mut leads) = (vec![None; tree.size()], vec![false; tree.size()]);
        for &assoc in order.iter().rev().filter(|&&assoc| Some(assoc) != spare) {
            let is_transparent = levels.part[assoc].is_none() && !tree.association(assoc).is_user();
            // The users of an account on `parent` compete in its place.
            let stands_for =
                tree[assoc].parent.filter(|&up| Some(up) != levels.parent[assoc]).and_then(|up| wanted[up]);
            goals[assoc] = wanted[assoc].or(stands_for).filter(|_| !leads[assoc] && !is_transparent);
            leads[levels.parent[assoc].unwrap_or(Tree::ROOT)] |= leads[assoc] || goals[assoc].is_some();
        }
        let mut weights = vec![0.0; tree.size()];
        for &assoc in &order {
            let (parent, part) = (levels.parent[assoc].unwrap_or(Tree::ROOT), levels.part[assoc]);
            // Siblings that were not named would be dragged along; under the root, an unchanged weight holds them.
            if parent != Tree::ROOT && leads[parent] && !leads[assoc] && goals[assoc].is_none() && part.is_some() {
                goals[assoc] = inherited(tree, wanted, assoc).or(present[assoc].fairshare);
            }
            let part = match (goals[assoc], part.unwrap_or(0.0)) {
                (Some(0.0), _) => 0.0,
                (goal, 0.0) if goal.is_some() || leads[assoc] => 1e-3,
                (_, part) => part,
            };
            weights[assoc] = if parent == Tree::ROOT { part * dampening } else { part };
        }
        Self { levels, order, norm_usage, least_dampening: dampening, goals, leads, weights, spare }
    }

    fn error(&self, results: &[FairshareResult]) -> f64 {
        self.goals
            .iter()
            .zip(results)
            .filter_map(|(goal, standing)| Some(((*goal)? - standing.fairshare?).powi(2)))
            .sum()
    }

    fn sharing(&self, account: AssocIndex) -> impl Iterator<Item = AssocIndex> + Clone {
        let members = self.levels.members[account].iter().copied();
        members.filter(|&assoc| self.levels.part[assoc].is_some() && Some(assoc) != self.spare)
    }

    /// Turns the weights into whole shares, and gives the dampening that goes with them.
    fn share_out(&self, tree: &mut Tree) -> f64 {
        let (active, idle): (Vec<_>, Vec<_>) =
            self.sharing(Tree::ROOT).partition(|&assoc| self.norm_usage[assoc] > 0.0);
        let [needed, unused] =
            [&active, &idle].map(|assocs| assocs.iter().map(|&assoc| self.weights[assoc]).sum::<f64>());
        let dampening = (needed - 1e-6).ceil().clamp(self.least_dampening, u16::MAX.into());
        let whole = dampening.max(needed);
        // Any shares give an idle account a factor of 1, but with too few its first job would take that to 0.
        let for_idle = if self.spare.is_some() { unused.min(whole - needed) } else { whole - needed };
        let mut parts: Vec<_> = active.iter().map(|&assoc| (assoc, self.weights[assoc] / whole)).collect();
        parts.extend(idle.iter().map(|&assoc| (assoc, self.weights[assoc] / unused.max(1e-12) * for_idle / whole)));
        parts.extend(self.spare.map(|assoc| (assoc, (whole - needed - for_idle) / whole)));
        self.set_shares(tree, &parts);
        for &account in self.order.iter().filter(|&&assoc| self.leads[assoc]) {
            let sum: f64 = self.sharing(account).map(|assoc| self.weights[assoc]).sum();
            if self.sharing(account).count() > 1 || self.levels.shares_below[account] == 0.0 {
                let parts: Vec<_> =
                    self.sharing(account).map(|assoc| (assoc, self.weights[assoc] / sum.max(1e-12))).collect();
                self.set_shares(tree, &parts);
            }
        }
        dampening
    }

    fn set_shares(&self, tree: &mut Tree, parts: &[(AssocIndex, f64)]) {
        let active = parts.iter().filter(|&&(assoc, part)| part > 0.0 && self.norm_usage[assoc] > 0.0);
        let total = total_for(active.map(|&(_, part)| part).fold(1.0, f64::min));
        for &(assoc, part) in parts {
            let least = u32::from(self.weights[assoc] > 0.0);
            tree.association_mut(assoc).shares = Shares::Count(((part * total).round() as u32).max(least));
        }
    }

    fn correct(&mut self, results: &[FairshareResult], dampening: f64) {
        // For each association, the sum and the count of the logarithms of load / wanted load at or below it.
        let mut errors = vec![(0.0, 0.0); results.len()];
        for &assoc in self.order.iter().rev() {
            let FairshareResult { effective_usage, norm_shares, .. } = results[assoc];
            if let (Some(goal), Some(usage), Some(shares)) = (self.goals[assoc], effective_usage, norm_shares)
                && [goal, usage, shares, self.norm_usage[assoc]].iter().all(|&number| number > 0.0)
            {
                errors[assoc] = ((usage / shares / dampening / -goal.min(HIGHEST_FACTOR).log2()).ln(), 1.0);
            }
            let parent = self.levels.parent[assoc].unwrap_or(Tree::ROOT);
            errors[parent] = (errors[parent].0 + errors[assoc].0, errors[parent].1 + errors[assoc].1);
        }
        let mean = |assoc: AssocIndex| errors[assoc].0 / errors[assoc].1;
        for &assoc in self.order.iter().filter(|&&assoc| errors[assoc].1 > 0.0) {
            let step = match self.levels.parent[assoc] {
                Some(Tree::ROOT) | None => mean(assoc),
                Some(parent) => (mean(assoc) - mean(parent)) / 2.0,
            };
            self.weights[assoc] = (self.weights[assoc] * step.exp()).clamp(1e-9, u16::MAX.into());
        }
    }
}
