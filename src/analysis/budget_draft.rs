//! A first budget sheet, from the limits that Slurm has.

use chrono_tz::Tz;

use super::data::Data;
use super::spending::{Survey, hours, own_limit};
use crate::model::Text;
use crate::model::budget::Renewal;
use crate::model::error::Result;
use crate::model::time::Time;
use crate::model::tree::{NodeId, Tree};
use crate::model::tres::CPU;

/// A row for a new budget sheet.
#[derive(Debug, Clone)]
pub struct Draft {
    pub cluster: String,
    pub zone: Tz,
    pub account: Text,
    pub tres: Text,
    /// `None` for an account without a `GrpTRESMins`.
    pub hours: Option<f64>,
    pub renewal: Renewal,
    pub from: Option<Time>,
}

/// Rows that give the same budgets as the accounts' limits at `at`.
pub fn drafts(data: &Data, at: Time) -> Result<Vec<Draft>> {
    let (survey, tree) = (Survey::new(data)?, data.cluster.roster.tree_at(at));
    let renewal = survey.limit_renewal(at);
    let rows = |node: NodeId| {
        let draft = |tres: Text, hours| Draft {
            cluster: data.cluster.name.clone(),
            zone: data.cluster.zone,
            account: tree.association(node).account.clone(),
            tres,
            hours,
            renewal,
            from: (renewal == Renewal::Once).then_some(survey.coverage().start),
        };
        match own_limit(data, node, at) {
            Some(limit) => limit.0.into_iter().map(|(tres, minutes)| draft(tres, Some(hours(minutes)))).collect(),
            None if node == Tree::ROOT => Vec::new(),
            None => vec![draft(CPU.into(), None)],
        }
    };
    Ok(tree.accounts().flat_map(rows).collect())
}
