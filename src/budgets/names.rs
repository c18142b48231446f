//! What budgets and their units are called.

use crate::model::budget_scope::BudgetScope;
use crate::model::charge_unit::is_unit_name;
use crate::model::tres;

/// `CPU-hours`
pub fn unit(name: &str) -> String {
    match name {
        tres::CPU => "CPU-hours".into(),
        tres::GPU => "GPU-hours".into(),
        tres::MEM => "MiB-hours".into(),
        own if is_unit_name(own) => own.into(),
        other => format!("{other}-hours"),
    }
}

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
