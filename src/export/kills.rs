//! The running jobs that new limits would kill.

use std::collections::BTreeMap;

use super::draft::{Base, Kill};
use crate::engine::queue::jobs::{self, Job};
use crate::model::Text;
use crate::model::error::Result;
use crate::model::limits::Limit;
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::Tres;
use crate::model::units::{Hours, Seconds};

/// How much of a TRES an account can use before it reaches its new limit.
pub struct Headroom {
    pub assoc: AssocIndex,
    pub tres: Text,
    pub hours: Hours,
}

/// The `GrpTRESMins` of a QOS, which replaces every association's for its jobs.
pub fn qos_limit(base: &Base, qos: &str, tres: &str) -> Option<i64> {
    let qos = &base.own.cluster.qos.get(qos)?.last().value;
    qos.limits.per_tres(Limit::GrpTRESMins).filter(|_| !qos.deleted)?.get(tres)
}

/// The running jobs that each limit would kill, at once or before their time is up.
pub fn kills(base: &Base, headrooms: &[Headroom]) -> Result<Vec<Kill>> {
    let (cluster, settings) = (&base.own.cluster, base.settings());
    if settings.enforce.contains("safe") || !(settings.enforce.contains("limits") || settings.assumed) {
        return Ok(Vec::new());
    }
    let (runs, tree) = (running(base)?, cluster.roster.tree_at(base.at));
    let mut below = BTreeMap::<AssocIndex, Vec<&Job>>::new();
    for run in &runs {
        for account in run.ask.assoc.into_iter().flat_map(|payer| tree.path_up(payer)) {
            below.entry(account).or_default().push(run);
        }
    }
    let mut kills = Vec::new();
    for Headroom { assoc, tres, hours } in headrooms {
        let Some(runs) = below.get(assoc) else { continue };
        let count = |run: &Job| Tres::from_stored(&run.held).count(tres) as f64;
        let factor = |run: &Job| cluster.qos.get(run.ask.qos.as_str()).map_or(1.0, |qos| qos.at(base.at).usage_factor);
        let charges = runs.iter().map(|run| (run.deadline(), count(run) * factor(run))).collect();
        let Some(spent) = spent_at(base.at, hours.seconds(), charges) else { continue };
        let is_killed = |run: &&&Job| {
            let partition_qos =
                settings.partitions.get(run.ask.partitions.as_str()).and_then(|partition| partition.qos.as_deref());
            let escapes =
                partition_qos.into_iter().chain([run.ask.qos.as_str()]).any(|qos| qos_limit(base, qos, tres).is_some());
            count(run) > 0.0 && (spent == base.at || run.deadline() > spent) && !escapes
        };
        let jobs: Vec<String> =
            runs.iter().filter(is_killed).map(|run| format!("{} ({})", run.label(), run.ask.user)).collect();
        if !jobs.is_empty() {
            let account = tree.association(*assoc).account.clone();
            kills.push(Kill { account, jobs, at: Some(spent).filter(|&spent| spent > base.at) });
        }
    }
    Ok(kills)
}

/// In order of id.
fn running(base: &Base) -> Result<Vec<Job>> {
    let as_of = base.own.cluster.as_of;
    let at = base.at.min(as_of);
    let mut jobs = jobs::load(&base.own, Window::new(at, at), |run| run.start().is_some())?;
    jobs.retain(|job| job.is_running(at, as_of));
    jobs.sort_by_key(|job| job.id);
    Ok(jobs)
}

/// When `left` TRES-seconds are gone, if jobs that are each charged at a rate up to a deadline use them up.
fn spent_at(mut now: Time, Seconds(mut left): Seconds, mut charges: Vec<(Time, f64)>) -> Option<Time> {
    if left < MINUTE as f64 {
        return Some(now);
    }
    charges.sort_by_key(|charge| charge.0);
    let mut rate: f64 = charges.iter().map(|charge| charge.1).sum();
    for (end, own) in charges {
        let charged = rate * (end - now).max(0) as f64;
        if charged > left {
            return Some(now + (left / rate).ceil() as i64);
        }
        (now, left, rate) = (now.max(end), left - charged, rate - own);
    }
    None
}
