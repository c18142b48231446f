//! What a formula says of itself, and what it gives.

use super::snapshot::Snapshot;

#[derive(Debug)]
pub struct Definition {
    /// As `--formula` takes it.
    pub name: &'static str,
    /// Whole sentences, for the report.
    pub description: &'static str,
    pub needs: Needs,
    pub basis: Basis,
    /// One for each association of the snapshot's tree.
    pub results: fn(&Snapshot) -> Vec<FairshareResult>,
}

/// What a formula reads beside the tree and raw usage.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub budgets: bool,
    /// The cluster's size.
    pub capacity: bool,
}

impl Needs {
    pub const NOTHING: Self = Self { budgets: false, capacity: false };
    pub const BUDGETS: Self = Self { budgets: true, capacity: false };
    pub const CAPACITY: Self = Self { budgets: false, capacity: true };
}

/// The kinds of formula. `explain` has its own words for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// A place in a ranking of users.
    Rank,
    /// Halves with each multiple of a share of what the cluster delivered.
    Delivered,
    /// The same, of what the cluster could have delivered: in the whole reset period, or so far.
    Capacity { whole_period: bool },
    /// Falls with the part of the budget that is used. `curve` is a sentence that says how.
    Budget { curve: &'static str },
    /// None of these, so it is explained by its description.
    Other,
}

impl Basis {
    /// Whether the factor comes from shares against raw usage.
    pub fn weighs_shares(self) -> bool {
        matches!(self, Self::Rank | Self::Delivered | Self::Capacity { .. })
    }

    pub fn is_capacity(self) -> bool {
        matches!(self, Self::Capacity { .. })
    }

    pub fn is_budget(self) -> bool {
        matches!(self, Self::Budget { .. })
    }
}

/// One association's factor and the working behind it, under `sshare`'s names.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FairshareResult {
    pub norm_shares: Option<f64>,
    pub norm_usage: Option<f64>,
    pub effective_usage: Option<f64>,
    pub level_fs: Option<f64>,
    pub fairshare: Option<f64>,
}
