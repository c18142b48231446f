//! Fair Tree: users are ranked by walking the tree, the better-served sibling last.

use super::definition::{Basis, Definition, FairshareResult, Needs};
use super::levels::{Levels, ratio};
use crate::model::tree::{AssocIndex, Tree};

pub const FAIR_TREE: Definition = Definition {
    name: "fair-tree",
    description: "Users are ranked, and all users of an account that has used less for its shares go \
                  before those of its siblings.",
    needs: Needs::NOTHING,
    basis: Basis::Rank,
    results: |snapshot| results(&snapshot.tree, &snapshot.raw_usage),
};

/// `usage` holds each association's total, descendants included.
pub fn results(tree: &Tree, usage: &[f64]) -> Vec<FairshareResult> {
    let levels = Levels::new(tree);
    let mut results = vec![FairshareResult::default(); tree.size()];
    results[Tree::ROOT] =
        FairshareResult { norm_shares: Some(0.0), effective_usage: Some(1.0), ..FairshareResult::default() };
    for assoc in tree.walk() {
        let Some(parent) = levels.parent[assoc] else { continue };
        let effective = ratio(usage[assoc], usage[parent]);
        let level_fs = match levels.part[assoc] {
            Some(0.0) => Some(0.0),
            Some(part) => Some(part / effective),
            None => tree.association(assoc).is_user().then_some(f64::INFINITY),
        };
        results[assoc] = FairshareResult {
            norm_shares: levels.part[assoc].or(results[parent].norm_shares),
            norm_usage: Some(ratio(usage[assoc], usage[Tree::ROOT])),
            effective_usage: Some(effective),
            level_fs,
            fairshare: None,
        };
    }
    rank(tree, &levels, &mut results);
    results
}

/// Whether two level FS values are equal, but for the order in which their usage was summed.
pub fn is_tie(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() < 1e-12 * a.min(b)
}

/// The members of `account`'s level in the order of the walk, each with whether it ties with the one before.
fn level_order(
    tree: &Tree,
    levels: &Levels,
    results: &[FairshareResult],
    account: AssocIndex,
) -> Vec<(AssocIndex, bool)> {
    let mut members = Vec::with_capacity(levels.members[account].len());
    members.extend(levels.members[account].iter().filter_map(|&assoc| Some((assoc, results[assoc].level_fs?))));
    members.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut order = Vec::with_capacity(members.len());
    for equals in members.chunk_by_mut(|a, b| is_tie(a.1, b.1)) {
        equals.sort_by_key(|&(assoc, _)| (!tree.association(assoc).is_user(), assoc));
        order.extend(equals.iter().enumerate().map(|(index, &(assoc, _))| (assoc, index > 0)));
    }
    order
}

fn rank(tree: &Tree, levels: &Levels, results: &mut [FairshareResult]) {
    let users = tree.walk().filter(|&assoc| tree.association(assoc).is_user()).count();
    let (mut rank, mut next_free) = (users, users);
    let mut stack = vec![(Tree::ROOT, false)];
    while let Some((assoc, tied)) = stack.pop() {
        if tree.association(assoc).is_user() {
            if !tied {
                rank = next_free;
            }
            next_free -= 1;
            results[assoc].fairshare = Some(rank as f64 / users as f64);
        } else {
            // The manual merges the children of tied accounts; slurmctld only hands the tie to the first child.
            let mut order = level_order(tree, levels, results, assoc);
            if let Some(first) = order.first_mut() {
                first.1 = tied;
            }
            stack.extend(order.into_iter().rev());
        }
    }
}
