//! Fair Tree: users are ranked by walking the tree, the better-served sibling last.

use super::{Levels, Standing, ratio};
use crate::model::tree::{NodeId, Tree};

/// `usage` holds each node's total, descendants included.
pub fn standings(tree: &Tree, usage: &[f64]) -> Vec<Standing> {
    let levels = Levels::new(tree);
    let mut standings = vec![Standing::default(); tree.size()];
    standings[Tree::ROOT] = Standing { norm_shares: Some(0.0), effective_usage: Some(1.0), ..Standing::default() };
    for node in tree.walk() {
        let Some(parent) = levels.parent[node] else { continue };
        let effective = ratio(usage[node], usage[parent]);
        let level_fs = match levels.part[node] {
            Some(0.0) => Some(0.0),
            Some(part) => Some(part / effective),
            None => tree.association(node).is_user().then_some(f64::INFINITY),
        };
        standings[node] = Standing {
            norm_shares: levels.part[node].or(standings[parent].norm_shares),
            norm_usage: Some(ratio(usage[node], usage[Tree::ROOT])),
            effective_usage: Some(effective),
            level_fs,
            fairshare: None,
        };
    }
    rank(tree, &levels, &mut standings);
    standings
}

/// Whether two level FS values are equal, but for the order in which their usage was summed.
pub fn is_tie(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() < 1e-12 * a.min(b)
}

/// The members of `account`'s level in the order of the walk, each with whether it ties with the one before.
fn level_order(tree: &Tree, levels: &Levels, standings: &[Standing], account: NodeId) -> Vec<(NodeId, bool)> {
    let mut members = Vec::with_capacity(levels.members[account].len());
    members.extend(levels.members[account].iter().filter_map(|&node| Some((node, standings[node].level_fs?))));
    members.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut order = Vec::with_capacity(members.len());
    for equals in members.chunk_by_mut(|a, b| is_tie(a.1, b.1)) {
        equals.sort_by_key(|&(node, _)| (!tree.association(node).is_user(), node));
        order.extend(equals.iter().enumerate().map(|(index, &(node, _))| (node, index > 0)));
    }
    order
}

fn rank(tree: &Tree, levels: &Levels, standings: &mut [Standing]) {
    let users = tree.walk().filter(|&node| tree.association(node).is_user()).count();
    let (mut rank, mut next_free) = (users, users);
    let mut stack = vec![(Tree::ROOT, false)];
    while let Some((node, tied)) = stack.pop() {
        if tree.association(node).is_user() {
            if !tied {
                rank = next_free;
            }
            next_free -= 1;
            standings[node].fairshare = Some(rank as f64 / users as f64);
        } else {
            // The manual merges the children of tied accounts; slurmctld only hands the tie to the first child.
            let mut order = level_order(tree, levels, standings, node);
            if let Some(first) = order.first_mut() {
                first.1 = tied;
            }
            stack.extend(order.into_iter().rev());
        }
    }
}
