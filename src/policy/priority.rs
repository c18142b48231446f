//! The association factor of a job's priority, which can stand in for fairshare.

use super::formula::levels::{inherited, ratio};
use crate::model::settings::Settings;
use crate::model::tree::{AssocIndex, Tree};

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

/// Lifts those whose nearest budget has bought hours left by `boost`, and brings all back to between 0 and 1. Above 1,
/// they always go first. `budgets` has each one's account, and whether it has such hours. Those of `funds` and of the
/// accounts below them were not bought. Gives the accounts that are lifted.
pub fn boost(
    tree: &Tree,
    factors: &mut [Option<f64>],
    budgets: impl Iterator<Item = (AssocIndex, bool)>,
    funds: &[AssocIndex],
    boost: f64,
) -> Vec<AssocIndex> {
    let (mut has_bought, before) = (vec![None; tree.size()], factors.to_vec());
    for (account, has_hours) in budgets {
        *has_bought[account].get_or_insert(false) |= has_hours && !tree.path_up(account).any(|up| funds.contains(&up));
    }
    let buyers: Vec<AssocIndex> = tree.accounts().filter(|&assoc| has_bought[assoc] == Some(true)).collect();
    let is_lifted = |assoc| inherited(tree, &has_bought, assoc) == Some(true);
    for assoc in tree.walk().filter(|_| !buyers.is_empty()) {
        // One that only inherits its factor needs its own where it is lifted and its parent is not, or the reverse.
        if before[assoc].is_some() || tree[assoc].parent.is_some_and(|parent| is_lifted(parent) != is_lifted(assoc)) {
            let lift = if is_lifted(assoc) { boost } else { 0.0 };
            factors[assoc] = inherited(tree, &before, assoc).map(|factor| (factor + lift) / (1.0 + boost));
        }
    }
    buyers
}
