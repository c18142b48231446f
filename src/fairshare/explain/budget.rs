//! The budget that a factor is set against.

use foldhash::HashMap;

use crate::engine::budgets::{BudgetUsage, Gap, own_limit};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::budget::Spending;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::formula::budget;
use crate::policy::formula::snapshot::Snapshot;

/// An account's most used budget.
#[derive(Debug, Clone)]
pub struct TightestBudget {
    pub holder: AssocIndex,
    pub tres: Text,
    pub spending: Spending,
    /// Why its balance is not known, if it is not.
    pub doubt: Option<BudgetDoubt>,
    /// The end of its period, if it has periods.
    pub renews: Option<Time>,
    /// What the `budget` formula gives. It gives nothing for a percentage of an unknown size.
    pub fairshare: Option<f64>,
    /// An account further up whose own budget is used up.
    pub spent_above: Option<AssocIndex>,
}

#[derive(Debug, Clone, Copy)]
pub enum BudgetDoubt {
    /// The store has all of the cluster's jobs, but the budget is older than its first event, at this time.
    BeforeCluster(Time),
    /// The store lacks the jobs before this time.
    BeforeStore(Time),
    /// The store lacks the jobs of this time.
    Hole(Window),
    /// The budget is a percentage, and the cluster's size is not known throughout.
    Size,
}

pub(super) fn are_known(data: &ClusterData, at: Time) -> bool {
    let has_limit = |assoc| own_limit(data, assoc, at).is_some();
    data.budgets.sheet.as_ref().map_or_else(|| data.cluster.roster.accounts().any(has_limit), Result::is_ok)
}

pub(super) fn by_assoc(usage: &BudgetUsage, snapshot: &Snapshot) -> HashMap<AssocIndex, TightestBudget> {
    let tree = &snapshot.tree;
    let found = usage.most_used(tree, snapshot.at);
    let is_spent = |&assoc: &AssocIndex| snapshot.spending[assoc].is_some_and(|spending| spending.fraction() >= 1.0);
    let registered = usage.budgets.data.cluster.sizes.first().map(|event| event.start);
    let doubt = |gap| match gap {
        Gap::History(start) if registered.is_some_and(|first| start <= first) => BudgetDoubt::BeforeCluster(start),
        Gap::History(start) => BudgetDoubt::BeforeStore(start),
        Gap::Hole(hole) => BudgetDoubt::Hole(hole),
        Gap::Size => BudgetDoubt::Size,
    };
    let budgets = found.iter().flatten().map(|(spending, state)| TightestBudget {
        holder: state.assoc,
        tres: state.budget.tres.clone(),
        spending: *spending,
        doubt: usage.budgets.gap(state).map(doubt),
        renews: Some(state.current.window.to).filter(|&end| end < Time::NEVER),
        fairshare: snapshot.spending[state.assoc].map(|spending| budget::linear(spending.fraction())),
        spent_above: tree.path_up(state.assoc).skip(1).find(is_spent),
    });
    budgets.map(|budget| (budget.holder, budget)).collect()
}
