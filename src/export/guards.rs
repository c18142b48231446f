//! What is refused when no one is there to look.

use std::collections::BTreeSet;

use crate::config::Export;
use crate::model::plan::{Change, Plan, Setting};
use crate::model::time::{HOUR, Time};

/// Why `plan` should not be applied at `now`, if there is a reason.
pub fn objections(plan: &Plan, config: &Export, now: Time) -> Vec<String> {
    let mut objections = Vec::new();
    let since = Time(plan.ages_from.timestamp());
    let hours = (now - since) as f64 / HOUR as f64;
    if hours > config.max_age_hours {
        objections.push(format!(
            "the plan is stale: its data is {hours:.0} hours old, and export.max_age_hours is {}",
            config.max_age_hours
        ));
    } else if plan.period_end_time().is_some_and(|end| since < end && end <= now) {
        objections.push("the plan is stale: a new period has begun since its data was taken".into());
    }
    let own = plan.changes.iter().filter(|change| change.setting != Setting::Dampening);
    let changed = own.map(Change::key).collect::<BTreeSet<_>>().len();
    let percent = 100.0 * changed as f64 / plan.associations.max(changed).max(1) as f64;
    if percent > config.max_changed_percent {
        objections.push(format!(
            "the plan changes {changed} of {} associations ({percent:.0}%), and export.max_changed_percent is {}",
            plan.associations, config.max_changed_percent
        ));
    }
    objections
}
