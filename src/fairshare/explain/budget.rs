//! The budget that a factor is set against.

use foldhash::HashMap;

use crate::engine::budgets::{BudgetUsage, Gap, own_limit};
use crate::engine::data::ClusterData;
use crate::engine::spending::{BudgetSpending, most_used};
use crate::model::Text;
use crate::model::budget::Spending;
use crate::model::budget_scope::BudgetScope;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::formula::budget;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::stages::StageStatus;

/// An account's most used budget.
#[derive(Debug, Clone)]
pub struct TightestBudget {
    pub holder: AssocIndex,
    pub tres: Text,
    pub scope: BudgetScope,
    pub spending: Spending,
    /// Why its balance is not known, if it is not.
    pub doubt: Option<BudgetDoubt>,
    /// The end of its period, if it has periods.
    pub renews: Option<Time>,
    /// What the `budget` formula gives. It gives nothing for a percentage of an unknown size.
    pub fairshare: Option<f64>,
    /// An account further up whose own budget is used up.
    pub spent_above: Option<AssocIndex>,
    /// Every budget of the holder or above it that has stages, the nearest first.
    pub staged: Vec<StagedBudget>,
}

#[derive(Debug, Clone)]
pub struct StagedBudget {
    pub account: AssocIndex,
    pub tres: Text,
    pub scope: BudgetScope,
    pub stage: StageStatus,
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
    let all = usage.each_budget(tree, snapshot.at);
    let mut staged = vec![Vec::new(); tree.size()];
    for it in all.iter().filter(|it| it.stage.has_stages() && usage.budgets.gap(&it.state).is_none()) {
        let (account, tres, scope) = (it.state.assoc, it.state.budget.tres.clone(), it.state.budget.scope.clone());
        let budget = StagedBudget { account, tres, scope, stage: it.stage.clone() };
        it.holders.iter().for_each(|&holder| staged[holder].push(budget.clone()));
    }
    let is_spent = |&assoc: &AssocIndex| snapshot.spending[assoc].is_some_and(|spending| spending.fraction() >= 1.0);
    let registered = usage.budgets.data.cluster.first_event();
    let doubt = |gap| match gap {
        Gap::History(start) if registered.is_some_and(|first| start <= first) => BudgetDoubt::BeforeCluster(start),
        Gap::History(start) => BudgetDoubt::BeforeStore(start),
        Gap::Hole(hole) => BudgetDoubt::Hole(hole),
        Gap::Size => BudgetDoubt::Size,
    };
    let mut budgets = HashMap::default();
    for (assoc, place) in tree.indexes().zip(most_used(&all, tree)) {
        let Some(BudgetSpending { state, spending, .. }) = place.map(|place| &all[place]) else { continue };
        let holder = if state.budget.scope.is_narrowed() { assoc } else { state.assoc };
        let budget = TightestBudget {
            holder,
            tres: state.budget.tres.clone(),
            scope: state.budget.scope.clone(),
            spending: *spending,
            doubt: usage.budgets.gap(state).map(doubt),
            renews: Some(state.current.window.to).filter(|&end| end < Time::NEVER),
            fairshare: snapshot.spending[assoc].map(|it| it.restrictions.capped(budget::linear(it.fraction()))),
            spent_above: tree.path_up(holder).skip(1).find(is_spent),
            staged: tree.path_up(assoc).flat_map(|up| staged[up].clone()).collect(),
        };
        budgets.insert(assoc, budget);
    }
    budgets
}
