//! The classic formula, 2^(-usage / shares), and its depth-oblivious variant.

use super::definition::{Basis, Definition, FairshareResult, Needs};
use super::levels::{Levels, ratio};
use super::snapshot::Snapshot;
use crate::model::settings::Settings;
use crate::model::tree::{AssocIndex, Tree};

pub const CLASSIC: Definition = Definition {
    name: "classic",
    description: "The factor halves for each multiple of its share that an account has used.",
    needs: Needs::NOTHING,
    basis: Basis::Delivered,
    results: |snapshot| of_delivered(snapshot, Blend::Classic),
};

pub const DEPTH_OBLIVIOUS: Definition = Definition {
    name: "depth-oblivious",
    description: "As classic, but a deep place in the tree neither helps nor harms.",
    needs: Needs::NOTHING,
    basis: Basis::Delivered,
    results: |snapshot| of_delivered(snapshot, Blend::DepthOblivious),
};

/// How a parent's usage bears on its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blend {
    Classic,
    DepthOblivious,
}

impl Blend {
    /// The one that slurmctld uses when Fair Tree is off.
    pub fn of(settings: &Settings) -> Self {
        if settings.has_flag("DEPTH_OBLIVIOUS") { Self::DepthOblivious } else { Self::Classic }
    }
}

/// Takes usage as a part of what the cluster delivered. slurmctld evaluates accounts before it charges the current
/// period, so they see the settled usage, and users see all of it.
fn of_delivered(snapshot: &Snapshot, blend: Blend) -> Vec<FairshareResult> {
    let Snapshot { tree, raw_usage, settled_usage, settings, .. } = snapshot;
    let counters = |assoc| if tree.association(assoc).is_user() { raw_usage } else { settled_usage };
    let parts = tree.indexes().map(|assoc| ratio(counters(assoc)[assoc], counters(assoc)[Tree::ROOT]));
    results(tree, &parts.collect::<Vec<_>>(), blend, settings.dampening)
}

pub fn results(tree: &Tree, norm_usage: &[f64], blend: Blend, dampening: f64) -> Vec<FairshareResult> {
    let levels = Levels::new(tree);
    let competing = |members: &Vec<AssocIndex>| {
        let counted =
            members.iter().filter(|&&assoc| levels.part[assoc].is_some() || tree.association(assoc).is_user());
        counted.map(|&assoc| norm_usage[assoc]).sum()
    };
    let usage_below: Vec<f64> = levels.members.iter().map(competing).collect();
    // Each association's normalised shares and effective usage.
    let mut working = vec![(1.0, 1.0); tree.size()];
    let mut results = vec![FairshareResult::default(); tree.size()];
    for assoc in tree.walk() {
        if let Some(parent) = levels.parent[assoc] {
            let (own, (parent_shares, parent_usage)) = (norm_usage[assoc], working[parent]);
            let shares = parent_shares * levels.part[assoc].unwrap_or(1.0);
            let effective = match (levels.part[assoc], blend) {
                _ if parent == Tree::ROOT => own,
                (None, _) => parent_usage,
                (Some(_), Blend::Classic) if levels.shares_below[parent] == 0.0 => parent_usage,
                (Some(part), Blend::Classic) => own + (parent_usage - own) * part,
                (Some(_), Blend::DepthOblivious) if [shares, parent_usage, own].contains(&0.0) => own,
                (Some(part), Blend::DepthOblivious) => {
                    shares * depth_oblivious(parent_usage / parent_shares, own / usage_below[parent] / part)
                }
            };
            working[assoc] = (shares, effective);
        }
        let (shares, effective) = working[assoc];
        results[assoc] = FairshareResult {
            norm_shares: Some(shares),
            norm_usage: (assoc != Tree::ROOT).then_some(norm_usage[assoc]),
            effective_usage: Some(effective),
            level_fs: None,
            fairshare: Some(if shares > 0.0 { (-effective / shares / dampening).exp2() } else { 0.0 }),
        };
    }
    results
}

/// Usage over shares, from the parent's such ratio and the association's own among its siblings.
/// The local ratio counts for less where it would pull against the parent's.
fn depth_oblivious(parent: f64, local: f64) -> f64 {
    let pulls_against = parent.ln() * local.ln() < 0.0;
    let weight = if pulls_against { 1.0 / (1.0 + (5.0 * parent.ln()).powi(2)) } else { 1.0 };
    parent * local.powf(weight)
}
