//! Arithmetic on the tree that several formulas share.

use crate::model::tree::{AssocIndex, Tree};

/// `part / whole`, or 0 where there is no whole: Slurm's rule throughout.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// The value of the association itself, or else of the nearest account above it that has one.
pub fn inherited<T: Copy>(tree: &Tree, values: &[Option<T>], assoc: AssocIndex) -> Option<T> {
    tree.path_up(assoc).find_map(|up| values[up])
}

/// By association: the sum of `value` over the live users at or below it.
pub fn user_sums(tree: &Tree, value: impl Fn(AssocIndex) -> f64) -> Vec<f64> {
    let own =
        |assoc: AssocIndex| if tree[assoc].live && tree.association(assoc).is_user() { value(assoc) } else { 0.0 };
    tree.totals(&tree.indexes().map(own).collect::<Vec<_>>())
}

/// By association: the mean of `value` over the live users at or below it, if there are any.
pub fn user_means(tree: &Tree, value: impl Fn(AssocIndex) -> f64) -> Vec<Option<f64>> {
    let sums = user_sums(tree, value).into_iter().zip(user_sums(tree, |_| 1.0));
    sums.map(|(sum, users)| (users > 0.0).then(|| sum / users)).collect()
}

/// Who competes with whom, once the accounts on `parent` are looked through.
pub struct Levels {
    /// Each live association's fairshare parent.
    pub parent: Vec<Option<AssocIndex>>,
    /// The associations whose fairshare parent this is, in the tree's order.
    pub members: Vec<Vec<AssocIndex>>,
    /// The sum of those members' shares.
    pub shares_below: Vec<f64>,
    /// Own shares over the siblings' sum; `None` on `parent` and for the root.
    pub part: Vec<Option<f64>>,
}

impl Levels {
    pub fn new(tree: &Tree) -> Self {
        let size = tree.size();
        let mut levels = Self {
            parent: vec![None; size],
            members: tree.indexes().map(|assoc| Vec::with_capacity(tree[assoc].children.len())).collect(),
            shares_below: vec![0.0; size],
            part: vec![None; size],
        };
        for assoc in tree.walk() {
            if let Some(parent) = tree.fairshare_parent(assoc) {
                levels.parent[assoc] = Some(parent);
                levels.members[parent].push(assoc);
                levels.part[assoc] = tree.association(assoc).shares.count().map(f64::from);
                levels.shares_below[parent] += levels.part[assoc].unwrap_or(0.0);
            }
        }
        for (part, parent) in levels.part.iter_mut().zip(&levels.parent) {
            *part = part.zip(*parent).map(|(shares, parent)| ratio(shares, levels.shares_below[parent]));
        }
        levels
    }
}
