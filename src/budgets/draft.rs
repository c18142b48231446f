//! A first budget sheet, from the limits that Slurm has.

use chrono_tz::Tz;

use crate::engine::budgets::{BudgetScan, own_limit};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::budget::Renewal;
use crate::model::error::Result;
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::CPU;
use crate::model::units::{Hours, Minutes};

/// A row for a new budget sheet.
#[derive(Debug, Clone)]
pub struct DraftBudget {
    pub cluster: String,
    pub zone: Tz,
    pub account: Text,
    pub tres: Text,
    /// `None` for an account without a `GrpTRESMins`.
    pub hours: Option<Hours>,
    pub renewal: Renewal,
    pub from: Option<Time>,
}

/// Rows that give the same budgets as the accounts' limits at `at`.
pub fn drafts(data: &ClusterData, at: Time) -> Result<Vec<DraftBudget>> {
    let (budgets, tree) = (BudgetScan::new(data)?, data.cluster.roster.tree_at(at));
    let renewal = budgets.limit_renewal(at);
    let rows = |assoc: AssocIndex| {
        let draft = |tres: Text, hours| DraftBudget {
            cluster: data.cluster.name.clone(),
            zone: data.cluster.zone,
            account: tree.association(assoc).account.clone(),
            tres,
            hours,
            renewal,
            from: (renewal == Renewal::Once).then_some(budgets.history().start),
        };
        match own_limit(data, assoc, at) {
            Some(limit) => {
                limit.0.into_iter().map(|(tres, minutes)| draft(tres, Some(Minutes(minutes).hours()))).collect()
            }
            None if assoc == Tree::ROOT => Vec::new(),
            None => vec![draft(CPU.into(), None)],
        }
    };
    Ok(tree.accounts().flat_map(rows).collect())
}
