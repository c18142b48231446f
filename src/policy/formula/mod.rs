//! Fairshare formulas: from a tree and its usage to a factor for each association.

pub mod budget;
pub mod classic;
pub mod fair_tree;
pub mod pbs;

use crate::model::settings::Settings;
use crate::model::tree::{NodeId, Tree};

#[derive(Debug, Clone, PartialEq)]
pub enum Formula {
    /// Whichever of the next three the cluster is configured to use, or `Pbs`.
    Slurm,
    FairTree,
    Classic,
    DepthOblivious,
    Capacity,
    CapacityToDate,
    Budget,
    BudgetExp,
    Pbs,
    Site(Site),
}

/// A formula from the config file. `analysis::site_formula` checks it and works it out.
#[derive(Debug, Clone, PartialEq)]
pub struct Site {
    pub name: String,
    /// In SQL.
    pub expression: String,
    /// The columns that it reads.
    pub columns: Vec<String>,
    pub needs_budgets: bool,
    pub needs_capacity: bool,
}

impl Formula {
    pub const BUILT_IN: [Self; 9] = [
        Self::Slurm,
        Self::FairTree,
        Self::Classic,
        Self::DepthOblivious,
        Self::Capacity,
        Self::CapacityToDate,
        Self::Budget,
        Self::BudgetExp,
        Self::Pbs,
    ];

    pub fn name(&self) -> &str {
        match self {
            Self::Slurm => "slurm",
            Self::FairTree => "fair-tree",
            Self::Classic => "classic",
            Self::DepthOblivious => "depth-oblivious",
            Self::Capacity => "capacity",
            Self::CapacityToDate => "capacity-to-date",
            Self::Budget => "budget",
            Self::BudgetExp => "budget-exp",
            Self::Pbs => "pbs",
            Self::Site(site) => &site.name,
        }
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Self::BUILT_IN.into_iter().find(|formula| formula.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The formula that the scheduler uses under `settings`.
    pub fn configured(settings: &Settings) -> Self {
        if settings.pbs.is_some() {
            Self::Pbs
        } else if settings.has_flag("DEPTH_OBLIVIOUS") {
            Self::DepthOblivious
        } else if settings.has_flag("NO_FAIR_TREE") {
            Self::Classic
        } else {
            Self::FairTree
        }
    }

    /// The formula itself, or for `Slurm` the one that it stands for under `settings`.
    pub fn resolved(&self, settings: &Settings) -> Self {
        if *self == Self::Slurm { Self::configured(settings) } else { self.clone() }
    }

    pub fn needs_budgets(&self) -> bool {
        matches!(self, Self::Budget | Self::BudgetExp | Self::Site(Site { needs_budgets: true, .. }))
    }

    pub fn needs_capacity(&self) -> bool {
        matches!(self, Self::Capacity | Self::CapacityToDate | Self::Site(Site { needs_capacity: true, .. }))
    }
}

/// One association's factor and the working behind it, under `sshare`'s names.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub norm_shares: Option<f64>,
    pub norm_usage: Option<f64>,
    pub effective_usage: Option<f64>,
    pub level_fs: Option<f64>,
    pub fairshare: Option<f64>,
}

/// `part / whole`, or 0 where there is no whole: Slurm's rule throughout.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// The value of the node itself, or else of the nearest account above it that has one.
pub fn inherited<T: Copy>(tree: &Tree, values: &[Option<T>], node: NodeId) -> Option<T> {
    tree.path_up(node).find_map(|up| values[up])
}

/// By node: the sum of `value` over the live users at or below it.
pub fn user_sums(tree: &Tree, value: impl Fn(NodeId) -> f64) -> Vec<f64> {
    let own = |node: NodeId| if tree[node].live && tree.association(node).is_user() { value(node) } else { 0.0 };
    tree.totals(&(0..tree.size()).map(own).collect::<Vec<_>>())
}

/// By node: the mean of `value` over the live users at or below it, if there are any.
pub fn user_means(tree: &Tree, value: impl Fn(NodeId) -> f64) -> Vec<Option<f64>> {
    let sums = user_sums(tree, value).into_iter().zip(user_sums(tree, |_| 1.0));
    sums.map(|(sum, users)| (users > 0.0).then(|| sum / users)).collect()
}

/// Who competes with whom, once the accounts on `parent` are looked through.
pub struct Levels {
    /// Each live node's fairshare parent.
    pub parent: Vec<Option<NodeId>>,
    /// The nodes whose fairshare parent this is, in the tree's order.
    pub members: Vec<Vec<NodeId>>,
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
            members: (0..size).map(|node| Vec::with_capacity(tree[node].children.len())).collect(),
            shares_below: vec![0.0; size],
            part: vec![None; size],
        };
        for node in tree.walk() {
            if let Some(parent) = tree.fairshare_parent(node) {
                levels.parent[node] = Some(parent);
                levels.members[parent].push(node);
                levels.part[node] = tree.association(node).shares.count().map(f64::from);
                levels.shares_below[parent] += levels.part[node].unwrap_or(0.0);
            }
        }
        for (part, parent) in levels.part.iter_mut().zip(&levels.parent) {
            *part = part.zip(*parent).map(|(shares, parent)| ratio(shares, levels.shares_below[parent]));
        }
        levels
    }
}
