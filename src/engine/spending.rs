//! What the formulas read of the budgets: for each association, its most used one, and what the stages allow.

use super::budgets::BudgetUsage;
use crate::model::budget::Spending;
use crate::model::stage::Restrictions;
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Hours;
use crate::policy::budget::BudgetState;
use crate::policy::formula::levels::inherited;
use crate::policy::stages::StageStatus;

/// One budget at one instant, as far as the stored jobs tell.
pub struct BudgetSpending<'a> {
    pub state: BudgetState<'a>,
    pub spending: Spending,
    pub stage: StageStatus,
    /// The highest associations of which it counts every job.
    pub holders: Vec<AssocIndex>,
    pub has_bought_hours: bool,
}

impl<'a> BudgetUsage<'a> {
    /// By association, at one of the instants of `for_formulas`.
    pub fn spending(&self, tree: &Tree, at: Time) -> Vec<Option<Spending>> {
        let budgets = self.each_budget(tree, at);
        let mut own = vec![Restrictions::default(); tree.size()];
        for budget in &budgets {
            budget.holders.iter().for_each(|&holder| own[holder] = own[holder].and(budget.stage.restrictions));
        }
        let mut spending = vec![None; tree.size()];
        for (assoc, place) in tree.indexes().zip(most_used(&budgets, tree)) {
            let Some(place) = place else { continue };
            let restrictions = tree.path_up(assoc).map(|up| own[up]).fold(Restrictions::default(), Restrictions::and);
            spending[assoc] = Some(Spending { restrictions, ..budgets[place].spending });
        }
        for state in self.budgets.unsized_states(at) {
            // Those above go too, or the account would inherit a factor from them.
            let holders = state.budget.scope.holders(tree, state.assoc);
            holders.into_iter().flat_map(|holder| tree.path_up(holder)).for_each(|up| spending[up] = None);
        }
        spending
    }

    pub fn each_budget(&self, tree: &Tree, at: Time) -> Vec<BudgetSpending<'a>> {
        let (usage_at, stages) = (self.at(tree, at), &self.budgets.data.cluster.stages);
        let mut budgets = Vec::new();
        for state in self.budgets.states(at) {
            let (funds, scope) = (state.funds(at, &usage_at), &state.budget.scope);
            let stage = StageStatus::of(stages, &scope.name, funds.own_hours(), funds.remaining());
            let spending = Spending {
                budget_hours: funds.granted,
                used_hours: funds.used,
                own_hours: funds.own_hours(),
                stage: stage.current.as_ref().map(|stage| stage.index),
                restrictions: stage.restrictions,
            };
            let (holders, has_bought_hours) =
                (scope.holders(tree, state.assoc), funds.bought_hours().min(funds.remaining()) > Hours::ZERO);
            budgets.push(BudgetSpending { state, spending, stage, holders, has_bought_hours });
        }
        budgets
    }
}

/// For each association that holds any of `budgets`, the place of the most used. A user's own budget is set against that
/// of the user's account, so that it cannot lift the user above an account that is spent.
pub fn most_used(budgets: &[BudgetSpending], tree: &Tree) -> Vec<Option<usize>> {
    let mut found = vec![None; tree.size()];
    for of_users in [false, true] {
        let alike = budgets.iter().enumerate().filter(|(_, it)| it.state.budget.scope.is_narrowed() == of_users);
        for (place, budget) in alike {
            for &holder in &budget.holders {
                let rival = if of_users { inherited(tree, &found, holder) } else { found[holder] };
                let is_ahead = |&rival: &usize| budgets[rival].spending.fraction() >= budget.spending.fraction();
                found[holder] = rival.filter(is_ahead).or(Some(place));
            }
        }
    }
    found
}
