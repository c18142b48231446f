//! Shares for wanted factors under the classic and depth-oblivious formulas.
//!
//! A factor is 2^(-load), where load = usage / shares / dampening. Under the root, load is inversely
//! proportional to shares, so one correction is exact. Deeper, siblings can only divide what their parent has:
//! the parent follows their mean error and they trade the rest, round after round.

use super::total_for;
use crate::model::association::{ROOT, Shares};
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::{Levels, Standing, inherited};

const ROUNDS: usize = 300;
/// A factor of 1 beside any usage would take infinitely many shares.
const HIGHEST_FACTOR: f64 = 0.9999;

/// The tree with new shares, and the dampening that they need.
pub fn solve(tree: &Tree, norm_usage: &[f64], blend: Blend, dampening: f64, wanted: &[Option<f64>]) -> (Tree, f64) {
    let present = classic::standings(tree, norm_usage, blend, dampening);
    let mut solver = Solver::new(tree, norm_usage, dampening, &present, wanted);
    let (mut best, mut least_error) = ((tree.clone(), dampening), solver.error(&present));
    let mut trial = tree.clone();
    for _ in 0..ROUNDS {
        if least_error < 1e-10 {
            break;
        }
        let needed = solver.share_out(&mut trial);
        let standings = classic::standings(&trial, norm_usage, blend, needed);
        let error = solver.error(&standings);
        if error < 0.999 * least_error {
            (best, least_error) = ((trial.clone(), needed), error);
        }
        solver.correct(&standings, needed);
    }
    best
}

struct Solver<'a> {
    levels: Levels,
    /// Parents first.
    order: Vec<NodeId>,
    norm_usage: &'a [f64],
    least_dampening: f64,
    /// The factors to reach. No goal lies below another.
    goals: Vec<Option<f64>>,
    /// Whether a goal lies below the node.
    leads: Vec<bool>,
    /// Each node's part of its level; under the root, times the dampening.
    weights: Vec<f64>,
    /// The user root, who takes the shares that no one else may have.
    spare: Option<NodeId>,
}

impl<'a> Solver<'a> {
    fn new(tree: &Tree, norm_usage: &'a [f64], dampening: f64, present: &[Standing], wanted: &[Option<f64>]) -> Self {
        let (levels, order) = (Levels::new(tree), tree.walk().skip(1).collect::<Vec<_>>());
        let is_root = |node: &NodeId| tree.association(*node).user == ROOT && levels.part[*node].is_some();
        let spare = tree[Tree::ROOT].children.iter().copied().find(is_root);
        let (mut goals, mut leads) = (vec![None; tree.size()], vec![false; tree.size()]);
        for &node in order.iter().rev().filter(|&&node| Some(node) != spare) {
            let is_transparent = levels.part[node].is_none() && !tree.association(node).is_user();
            // The users of an account on `parent` compete in its place.
            let stands_for = tree[node].parent.filter(|&up| Some(up) != levels.parent[node]).and_then(|up| wanted[up]);
            goals[node] = wanted[node].or(stands_for).filter(|_| !leads[node] && !is_transparent);
            leads[levels.parent[node].unwrap_or(Tree::ROOT)] |= leads[node] || goals[node].is_some();
        }
        let mut weights = vec![0.0; tree.size()];
        for &node in &order {
            let (parent, part) = (levels.parent[node].unwrap_or(Tree::ROOT), levels.part[node]);
            // Siblings that were not named would be dragged along; under the root, an unchanged weight holds them.
            if parent != Tree::ROOT && leads[parent] && !leads[node] && goals[node].is_none() && part.is_some() {
                goals[node] = inherited(tree, wanted, node).or(present[node].fairshare);
            }
            let part = match (goals[node], part.unwrap_or(0.0)) {
                (Some(0.0), _) => 0.0,
                (goal, 0.0) if goal.is_some() || leads[node] => 1e-3,
                (_, part) => part,
            };
            weights[node] = if parent == Tree::ROOT { part * dampening } else { part };
        }
        Self { levels, order, norm_usage, least_dampening: dampening, goals, leads, weights, spare }
    }

    fn error(&self, standings: &[Standing]) -> f64 {
        self.goals
            .iter()
            .zip(standings)
            .filter_map(|(goal, standing)| Some(((*goal)? - standing.fairshare?).powi(2)))
            .sum()
    }

    fn sharing(&self, account: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        let members = self.levels.members[account].iter().copied();
        members.filter(|&node| self.levels.part[node].is_some() && Some(node) != self.spare)
    }

    /// Turns the weights into whole shares, and gives the dampening that goes with them.
    fn share_out(&self, tree: &mut Tree) -> f64 {
        let (active, idle): (Vec<_>, Vec<_>) = self.sharing(Tree::ROOT).partition(|&node| self.norm_usage[node] > 0.0);
        let [needed, unused] = [&active, &idle].map(|nodes| nodes.iter().map(|&node| self.weights[node]).sum::<f64>());
        let dampening = (needed - 1e-6).ceil().clamp(self.least_dampening, u16::MAX.into());
        let whole = dampening.max(needed);
        // Any shares give an idle account a factor of 1, but with too few its first job would take that to 0.
        let for_idle = if self.spare.is_some() { unused.min(whole - needed) } else { whole - needed };
        let mut parts: Vec<_> = active.iter().map(|&node| (node, self.weights[node] / whole)).collect();
        parts.extend(idle.iter().map(|&node| (node, self.weights[node] / unused.max(1e-12) * for_idle / whole)));
        parts.extend(self.spare.map(|node| (node, (whole - needed - for_idle) / whole)));
        self.set_shares(tree, &parts);
        for &account in self.order.iter().filter(|&&node| self.leads[node]) {
            let sum: f64 = self.sharing(account).map(|node| self.weights[node]).sum();
            if self.sharing(account).count() > 1 || self.levels.shares_below[account] == 0.0 {
                let parts: Vec<_> =
                    self.sharing(account).map(|node| (node, self.weights[node] / sum.max(1e-12))).collect();
                self.set_shares(tree, &parts);
            }
        }
        dampening
    }

    fn set_shares(&self, tree: &mut Tree, parts: &[(NodeId, f64)]) {
        let active = parts.iter().filter(|&&(node, part)| part > 0.0 && self.norm_usage[node] > 0.0);
        let total = total_for(active.map(|&(_, part)| part).fold(1.0, f64::min));
        for &(node, part) in parts {
            let least = u32::from(self.weights[node] > 0.0);
            tree.association_mut(node).shares = Shares::Count(((part * total).round() as u32).max(least));
        }
    }

    fn correct(&mut self, standings: &[Standing], dampening: f64) {
        // For each node, the sum and the count of the logarithms of load / wanted load at or below it.
        let mut errors = vec![(0.0, 0.0); standings.len()];
        for &node in self.order.iter().rev() {
            let Standing { effective_usage, norm_shares, .. } = standings[node];
            if let (Some(goal), Some(usage), Some(shares)) = (self.goals[node], effective_usage, norm_shares)
                && [goal, usage, shares, self.norm_usage[node]].iter().all(|&number| number > 0.0)
            {
                errors[node] = ((usage / shares / dampening / -goal.min(HIGHEST_FACTOR).log2()).ln(), 1.0);
            }
            let parent = self.levels.parent[node].unwrap_or(Tree::ROOT);
            errors[parent] = (errors[parent].0 + errors[node].0, errors[parent].1 + errors[node].1);
        }
        let mean = |node: NodeId| errors[node].0 / errors[node].1;
        for &node in self.order.iter().filter(|&&node| errors[node].1 > 0.0) {
            let step = match self.levels.parent[node] {
                Some(Tree::ROOT) | None => mean(node),
                Some(parent) => (mean(node) - mean(parent)) / 2.0,
            };
            self.weights[node] = (self.weights[node] * step.exp()).clamp(1e-9, u16::MAX.into());
        }
    }
}
