//! The association factor of a job's priority, which can stand in for fairshare.

use super::formula::levels::{inherited, ratio};
use crate::model::settings::Settings;
use crate::model::tree::Tree;

/// The weight to suggest where slurm.conf has none to take over.
pub const DEFAULT_WEIGHT: f64 = 100_000.0;

/// From each association's own priority: its inherited one, over the largest on the cluster.
pub fn factors(tree: &Tree, own: &[Option<i64>]) -> Vec<f64> {
    let largest = tree.walk().filter_map(|assoc| own[assoc]).max().unwrap_or(0);
    tree.indexes().map(|assoc| ratio(inherited(tree, own, assoc).unwrap_or(0) as f64, largest as f64)).collect()
}

/// The `PriorityWeightAssoc` under which exported factors are in force.
pub fn exported_weight(settings: &Settings) -> f64 {
    ["assoc", "fairshare"]
        .map(|term| settings.weight(term))
        .into_iter()
        .find(|&weight| weight > 0.0)
        .unwrap_or(DEFAULT_WEIGHT)
}

/// A `PriorityWeightAssoc` under which a job with a factor of up to a half goes behind every job with a factor of 1.
pub fn outweighing(settings: &Settings) -> f64 {
    let terms = ["age", "fairshare", "jobsize", "partition", "qos"].map(|term| settings.weight(term));
    (2.0 * terms.iter().sum::<f64>()).clamp(DEFAULT_WEIGHT, f64::from(i32::MAX))
}

/// Whether association priorities have weight, and fairshare has none.
pub fn replaces_fairshare(settings: &Settings) -> bool {
    settings.weight("assoc") > 0.0 && settings.weight("fairshare") == 0.0
}

/// Lifts those with bought hours by `boost`, and brings all back to between 0 and 1. Above 1, they always go first.
pub fn boosted(factor: f64, has_bought: bool, boost: f64) -> f64 {
    (factor + if has_bought { boost } else { 0.0 }) / (1.0 + boost)
}
