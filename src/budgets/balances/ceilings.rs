//! How a budget limits the others that count some of its runs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Balance, Status};
use crate::model::Text;
use crate::model::budget_scope::BudgetScope;
use crate::model::time::Time;
use crate::model::tree::Tree;
use crate::model::units::Hours;

/// What one budget means for the others that count some of its runs.
struct Ceiling {
    scope: BudgetScope,
    is_known: bool,
    /// What can be used before it stops the jobs, if it ever does.
    hours: Option<Hours>,
    runs_out: Option<Time>,
    status: Status,
}

impl Ceiling {
    fn of(row: &Balance) -> Self {
        let hours = row.stage.as_ref().and_then(|stage| stage.hours_to_stop);
        // Where stages let the jobs run on, the end of its hours is nothing to the others.
        let (runs_out, status) = match hours {
            _ if hours == row.remaining_hours => (row.runs_out, row.status),
            Some(hours) if hours <= Hours::ZERO => (None, Status::Exhausted),
            _ => (None, Status::Ok),
        };
        Self { scope: row.scope.clone(), is_known: row.remaining_hours.is_some(), hours, runs_out, status }
    }
}

/// What can still be spent is the least that any budget over the same runs allows, and it ends when the first does.
pub fn cap_by_ancestors(balances: &mut [Balance], tree: &Tree) {
    let mut ceilings = BTreeMap::<_, Vec<Ceiling>>::new();
    for row in balances.iter() {
        ceilings.entry((row.assoc, row.tres.clone(), row.scope.user.clone())).or_default().push(Ceiling::of(row));
    }
    for row in balances.iter_mut() {
        let Some(mut least) = row.remaining_hours else { continue };
        let (mut is_known, users) = (true, BTreeSet::from([Text::default(), row.scope.user.clone()]));
        for up in tree.path_up(row.assoc) {
            let account = || Some(tree.association(up).account.clone());
            for ceiling in users.iter().filter_map(|user| ceilings.get(&(up, row.tres.clone(), user.clone()))).flatten()
            {
                if !ceiling.scope.includes(&row.scope) {
                    continue;
                }
                is_known &= ceiling.is_known;
                if let Some(hours) = ceiling.hours.filter(|&hours| hours < least) {
                    (least, row.limited_by, row.limiting_scope) = (hours, account(), ceiling.scope.clone());
                }
                if ceiling.runs_out.is_some_and(|time| row.runs_out.is_none_or(|own| time < own)) {
                    (row.runs_out, row.runs_out_with) = (ceiling.runs_out, account());
                }
                if ceiling.status != Status::Unknown {
                    row.status = row.status.max(ceiling.status);
                }
            }
        }
        row.available_hours = is_known.then_some(least);
        if least <= Hours::ZERO {
            (row.runs_out, row.runs_out_with) = (None, None);
        }
    }
}
