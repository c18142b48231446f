//! What budgets and their units are called.

use crate::model::budget_scope::BudgetScope;
pub use crate::output::prose::hours_of as unit;

/// `lab`, or `lab (month, user ann)` for one of its several budgets.
pub fn title(account: &str, scope: &BudgetScope) -> String {
    if scope.is_plain() { account.into() } else { format!("{account} ({})", scope_words(scope)) }
}

/// `month, user ann`
pub fn scope_words(scope: &BudgetScope) -> String {
    let parts = [("", &scope.name), ("user ", &scope.user), ("partition ", &scope.partition), ("QOS ", &scope.qos)];
    let given = parts.iter().filter(|(_, part)| !part.is_empty());
    given.map(|(label, part)| format!("{label}{part}")).collect::<Vec<_>>().join(", ")
}
