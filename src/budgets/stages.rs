//! What the budgets' stages put in force for each association, and how to say it.

use super::balances::{Balance, Balances};
use super::names::unit;
use crate::model::stage::Restrictions;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::number::{amount, counted};
use crate::output::prose::{listed, short};
use crate::policy::stages::StageStatus;

/// What budgets do to the jobs of one association.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct AssocRestrictions {
    /// From the budgets that it holds itself. A `GrpJobs` that is set from this covers all below.
    pub own: Restrictions,
    /// The strictest of its own and those of the accounts above.
    pub in_force: Restrictions,
    /// The balance of one of those budgets is unknown, so that they could be stricter.
    pub is_unknown: bool,
}

impl Balances {
    /// By association of `tree`. A budget counts where it has `holders`, and one without stages stops once it is spent.
    pub fn restrictions(&self, tree: &Tree) -> Vec<AssocRestrictions> {
        let mut all = vec![AssocRestrictions::default(); tree.size()];
        for balance in self.balances.iter().filter(|balance| !balance.is_past) {
            for holder in balance.scope.holders(tree, balance.assoc) {
                match &balance.stage {
                    Some(stage) => all[holder].own = all[holder].own.and(stage.restrictions),
                    None => all[holder].is_unknown = true,
                }
            }
        }
        for assoc in tree.walk() {
            let above = tree[assoc].parent.map(|parent| all[parent]).unwrap_or_default();
            all[assoc].in_force = all[assoc].own.and(above.in_force);
            all[assoc].is_unknown |= above.is_unknown;
        }
        all
    }
}

impl Balance {
    pub fn sole_holder(&self, tree: &Tree) -> Option<AssocIndex> {
        self.scope.sole_holder(tree, self.assoc)
    }

    /// The name of the stage that it is in; empty if there is none.
    pub fn stage_name(&self) -> &str {
        self.stage.as_ref().and_then(|stage| stage.current.as_ref()).map_or("", |stage| &stage.name)
    }
}

/// `the priority factor is at most 0.01 and at most 3 jobs may run at once`; empty if there are no restrictions.
pub fn effect(restrictions: Restrictions) -> String {
    if restrictions.stop || restrictions.max_jobs == Some(0) {
        return "no job may start".into();
    }
    let factor = restrictions.factor.map(|factor| {
        format!("the priority factor is {}{}", if factor > 0.0 { "at most " } else { "" }, short(factor, 6))
    });
    let jobs = restrictions.max_jobs.map(|jobs| format!("at most {} may run at once", counted(jobs as usize, "job")));
    listed(&Vec::from_iter(factor.into_iter().chain(jobs)))
}

/// The stage of a budget that has just been named, what it does, and how far off the next is. Empty without stages.
pub fn sentences(status: &StageStatus, tres: &str) -> String {
    let current = status.current.as_ref().map(|stage| match effect(status.restrictions) {
        effect if effect.is_empty() => format!("It is in the stage '{}', in which jobs run as usual.", stage.name),
        effect => format!("It is in the stage '{}', in which {effect}.", stage.name),
    });
    let next = status.next.as_ref().map(|next| {
        let then = Some(effect(next.restrictions)).filter(|effect| !effect.is_empty());
        let then = then.map(|effect| format!(", in which {effect}")).unwrap_or_default();
        format!("After {} more {} comes the stage '{}'{then}.", amount(next.hours), unit(tres), next.name)
    });
    Vec::from_iter(current.into_iter().chain(next)).join(" ")
}
