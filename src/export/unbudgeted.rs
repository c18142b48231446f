//! The accounts that can run jobs and have no budget, at a site that exports its budgets.

use foldhash::HashSet;

use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::finding::{Finding, Severity};
use crate::model::time::Time;

pub fn findings(data: &ClusterData, at: Time) -> Result<Vec<Finding>> {
    let Some(Ok(sheet)) = &data.budgets.sheet else { return Ok(Vec::new()) };
    // The night keeps an accepted budget in force until someone agrees that it is gone.
    let journal = data.store.journal(&data.cluster.name)?;
    let accepted = journal.accepted_rows().into_values().flat_map(|rows| &rows.budgets);
    let begun =
        sheet.budgets.iter().chain(accepted).filter(|budget| budget.grants.iter().any(|grant| grant.start() <= at));
    let budgeted: HashSet<&str> = begun.map(|budget| budget.account.as_str()).collect();
    let (tree, mut findings) = (data.cluster.roster.tree_at(at), Vec::new());
    for assoc in tree.accounts().skip(1) {
        let has_users = tree[assoc].children.iter().any(|&child| tree.association(child).is_user());
        if has_users && !tree.path_up(assoc).any(|up| budgeted.contains(tree.association(up).account.as_str())) {
            let account = &tree.association(assoc).account;
            findings.push(Finding {
                key: format!("no-budget/{account}"),
                severity: Severity::Warning,
                account: Some(account.clone()),
                summary: format!("{account} has no budget, so nothing limits it."),
                evidence: "A budget formula gives it the default factor, or no priority if there is no default.".into(),
                remedy: format!("Add a row for it to {}.", sheet.name),
                command: None,
            });
        }
    }
    Ok(findings)
}
