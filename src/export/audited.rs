//! What a difference from `sshare` means for a plan that no one will look at.

use std::collections::BTreeMap;

use super::draft::{Base, DraftPlan};
use super::suspect::Suspect;
use crate::audit::{self, Audit, UsageCause};
use crate::budgets::balances::{self, Detail};
use crate::model::Text;
use crate::model::error::Result;
use crate::model::plan::{Change, Plan, PlanKind, Value};
use crate::model::time::DAY;

/// Says so if a plan from Slurm's raw usage rests on a figure that is wrong. There, every factor depends on all usage.
pub fn fault(audit: &Audit, draft: &DraftPlan) -> Option<String> {
    let is_wrong = draft.reads_raw_usage && audit.that_matter().any(|row| casts_doubt(row.cause.as_ref(), true));
    (is_wrong && draft.plan.usage_at.is_some()).then(|| {
        format!(
            "it rests on usage that tonight's audit found wrong ({})",
            audit::words::summary(audit).trim_end_matches('.')
        )
    })
}

/// Takes the accounts whose jobs are in doubt out of a plan from budgets, and gives them.
pub fn leave_out_doubted(audit: &Audit, base: &Base, draft: &mut DraftPlan) -> Result<Vec<Suspect>> {
    // For each account, whether Slurm counts more than the store does.
    let mut doubted = BTreeMap::<&Text, bool>::new();
    for row in audit.that_matter().filter(|row| casts_doubt(row.cause.as_ref(), false)) {
        *doubted.entry(&row.key.account).or_insert(true) &= row.slurm.raw_usage >= row.ours.raw_usage;
    }
    if doubted.is_empty() || draft.plan.usage_at.is_none() || is_soon_after_restore(base)? {
        return Ok(Vec::new());
    }
    // A new period's hours never wait, since the jobs in doubt are not yet of that period.
    let last = base.last_plan(draft.plan.kind).and_then(Plan::usage_time);
    for balance in balances::statement(&base.own, base.at, Detail::Balances)?.balances {
        if last.is_some_and(|last| last < balance.period_start) {
            doubted.remove(&balance.account);
        }
    }
    let is_limits = draft.plan.kind == PlanKind::Limits;
    let is_held = |change: &Change| {
        // An account that the stored jobs alone have spent is spent, whichever others are missing.
        let is_stop = is_limits && change.after == Value::Number(0);
        doubted.get(&change.account).is_some_and(|&slurm_has_more| !(is_stop && slurm_has_more))
    };
    let suspect = |account: Text| {
        let why = format!(
            "Tonight's audit found that the usage of {account} differs from sshare's; `sfair audit` shows how."
        );
        Suspect { account, why }
    };
    Ok(draft.leave_out(is_held).into_iter().map(suspect).collect())
}

/// slurmctld keeps its usage by association id, so after a restore it is no witness until that usage has decayed.
fn is_soon_after_restore(base: &Base) -> Result<bool> {
    let (restored, half_life) = (base.own.store.state(&base.own.cluster.name)?.last_restore, base.settings().half_life);
    Ok(restored.is_some_and(|at| base.at - at < if half_life == 0 { 366 * DAY } else { 10 * half_life }))
}

/// Whether a difference from `sshare` with this cause casts doubt on a plan from raw usage, or else from budgets.
fn casts_doubt(cause: Option<&UsageCause>, reads_raw_usage: bool) -> bool {
    match cause {
        // The data is only old, which `max_age_hours` judges. A factor that follows from another row is judged there.
        Some(UsageCause::StaleStore { .. } | UsageCause::Elsewhere(_)) => false,
        // These concern how Slurm counts, and not which jobs ran. Budgets neither decay nor are reset with Slurm's.
        Some(
            UsageCause::Reset { .. }
            | UsageCause::HalfLife { .. }
            | UsageCause::OlderHistory { .. }
            | UsageCause::Outage(_)
            | UsageCause::Shares { .. }
            | UsageCause::Formula(_),
        ) => reads_raw_usage,
        // A run whose end was lost is charged to its budget up to its time limit, and the mail says so.
        Some(UsageCause::Runaway { .. }) => reads_raw_usage,
        _ => true,
    }
}
