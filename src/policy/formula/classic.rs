//! The classic formula, 2^(-usage / shares), and its depth-oblivious and capacity-relative variants.

use super::{Formula, Levels, Standing, ratio};
use crate::model::tree::{NodeId, Tree};

/// How a parent's usage bears on its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blend {
    Classic,
    DepthOblivious,
}

impl Blend {
    pub fn of(formula: &Formula) -> Self {
        if *formula == Formula::DepthOblivious { Self::DepthOblivious } else { Self::Classic }
    }
}

/// Usage as a part of what the cluster delivered. slurmctld evaluates accounts before it charges
/// the current period, so they see `settled`, and users `usage`.
pub fn of_delivered(tree: &Tree, usage: &[f64], settled: &[f64]) -> Vec<f64> {
    let counters = |node| if tree.association(node).is_user() { usage } else { settled };
    (0..tree.size()).map(|node| ratio(counters(node)[node], counters(node)[Tree::ROOT])).collect()
}

/// Usage as a part of what the cluster could have delivered.
pub fn of_capacity(usage: &[f64], capacity: f64) -> Vec<f64> {
    usage.iter().map(|&usage| ratio(usage, capacity)).collect()
}

pub fn standings(tree: &Tree, norm_usage: &[f64], blend: Blend, dampening: f64) -> Vec<Standing> {
    let levels = Levels::new(tree);
    let competing = |members: &Vec<NodeId>| {
        let counted = members.iter().filter(|&&node| levels.part[node].is_some() || tree.association(node).is_user());
        counted.map(|&node| norm_usage[node]).sum()
    };
    let usage_below: Vec<f64> = levels.members.iter().map(competing).collect();
    // Each node's normalised shares and effective usage.
    let mut working = vec![(1.0, 1.0); tree.size()];
    let mut standings = vec![Standing::default(); tree.size()];
    for node in tree.walk() {
        if let Some(parent) = levels.parent[node] {
            let (own, (parent_shares, parent_usage)) = (norm_usage[node], working[parent]);
            let shares = parent_shares * levels.part[node].unwrap_or(1.0);
            let effective = match (levels.part[node], blend) {
                _ if parent == Tree::ROOT => own,
                (None, _) => parent_usage,
                (Some(_), Blend::Classic) if levels.shares_below[parent] == 0.0 => parent_usage,
                (Some(part), Blend::Classic) => own + (parent_usage - own) * part,
                (Some(_), Blend::DepthOblivious) if [shares, parent_usage, own].contains(&0.0) => own,
                (Some(part), Blend::DepthOblivious) => {
                    shares * depth_oblivious(parent_usage / parent_shares, own / usage_below[parent] / part)
                }
            };
            working[node] = (shares, effective);
        }
        let (shares, effective) = working[node];
        standings[node] = Standing {
            norm_shares: Some(shares),
            norm_usage: (node != Tree::ROOT).then_some(norm_usage[node]),
            effective_usage: Some(effective),
            level_fs: None,
            fairshare: Some(if shares > 0.0 { (-effective / shares / dampening).exp2() } else { 0.0 }),
        };
    }
    standings
}

/// Usage over shares, from the parent's such ratio and the node's own among its siblings.
/// The local ratio counts for less where it would pull against the parent's.
fn depth_oblivious(parent: f64, local: f64) -> f64 {
    let pulls_against = parent.ln() * local.ln() < 0.0;
    let weight = if pulls_against { 1.0 / (1.0 + (5.0 * parent.ln()).powi(2)) } else { 1.0 };
    parent * local.powf(weight)
}
