//! What is refused when no one is there to look.

use std::collections::BTreeSet;

use crate::config::Export;
use crate::model::plan::{Change, Effects, MoveCause, NOTABLE_MOVE, Plan, Setting};
use crate::model::time::Time;
use crate::model::units::Seconds;
use crate::output::prose::some_of;

/// Why `plan` should not be applied at `now`, if there is a reason. `is_safe` says that Slurm has `safe` in
/// `AccountingStorageEnforce`.
pub fn objections(plan: &Plan, config: &Export, is_safe: bool, now: Time) -> Vec<String> {
    let own = plan.changes.iter().filter(|change| change.setting != Setting::Dampening);
    let changed = own.map(Change::key).collect::<BTreeSet<_>>().len();
    let Effects { users, moved_users, accounts, defaulted_accounts, killed_jobs, cause } =
        plan.effects.unwrap_or_default();
    let (most_moved, most_defaulted) = match cause {
        MoveCause::First => (config.max_moved_percent.unwrap_or(100.0), config.max_defaulted_percent),
        MoveCause::Edit => (config.max_edited_percent(), 100.0),
        // A month's turn moves everyone. An edit of the budgets, or a value that is lost, is among the suspects.
        MoveCause::Usage => (100.0, 100.0),
    };
    let moves = format!("moves the factor in force by more than {NOTABLE_MOVE} for");
    let bounds = [
        ("changes", changed, plan.associations, "associations", "max_changed_percent", config.max_changed_percent),
        (&moves, moved_users, users, "users", "max_moved_percent", most_moved),
        ("defaults", defaulted_accounts, accounts, "accounts", "max_defaulted_percent", most_defaulted),
    ];
    let mut objections = Vec::from_iter(staleness(plan, config, now));
    objections.extend(
        plan.effects.is_none().then(|| "the plan has format 1, which does not say what it does to people".into()),
    );
    objections
        .extend((!plan.suspects.is_empty()).then(|| some_of(&plan.suspects, " ").trim_end_matches('.').to_owned()));
    for (verb, part, whole, noun, setting, most) in bounds {
        let percent = 100.0 * part as f64 / whole.max(part).max(1) as f64;
        if percent > most {
            objections.push(format!(
                "the plan {verb} {part} of {whole} {noun} ({percent:.0}%), and export.{setting} is {most}"
            ));
        }
    }
    if killed_jobs > 0 && !config.kill_jobs {
        let noun = if killed_jobs == 1 { "job" } else { "jobs" };
        objections.push(format!("the plan would kill {killed_jobs} running {noun}, and export.kill_jobs is false"));
    } else if !is_safe && !config.kill_jobs && plan.changes.iter().any(|change| change.counter.is_some()) {
        objections.push(
            "without safe in AccountingStorageEnforce, Slurm kills the jobs that reach these limits, and export.kill_jobs is false".into(),
        );
    }
    objections
}

fn staleness(plan: &Plan, config: &Export, now: Time) -> Option<String> {
    let since = Time(plan.ages_from.timestamp());
    let (hours, most) = (Seconds::from(now - since).hours().0, config.max_age_hours);
    if hours > most {
        return Some(format!(
            "the plan is stale: its data is {hours:.0} hours old, and export.max_age_hours is {most}"
        ));
    }
    let has_ended = plan.period_end_time().is_some_and(|end| since < end && end <= now);
    has_ended.then(|| "the plan is stale: a new period has begun since its data was taken".into())
}
