//! The running jobs that new limits would kill.

use std::collections::BTreeMap;

use super::draft::{Base, Kill};
use crate::engine::view::Phase;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::limits::Limit;
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::Tres;
use crate::model::units::{Hours, Seconds};
use crate::store::scan::StoredRun;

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
    let mut below = BTreeMap::<AssocIndex, Vec<&Running>>::new();
    for run in &runs {
        for account in run.payer.into_iter().flat_map(|payer| tree.path_up(payer)) {
            below.entry(account).or_default().push(run);
        }
    }
    let mut kills = Vec::new();
    for Headroom { assoc, tres, hours } in headrooms {
        let Some(runs) = below.get(assoc) else { continue };
        let count = |run: &Running| run.tres.count(tres) as f64;
        let factor = |run: &Running| cluster.qos.get(&run.qos).map_or(1.0, |qos| qos.at(base.at).usage_factor);
        let draws = runs.iter().map(|run| (run.deadline, count(run) * factor(run))).collect();
        let Some(spent) = spent_at(base.at, hours.seconds(), draws) else { continue };
        let is_killed = |run: &&&Running| {
            let partition_qos = settings.partitions.get(&run.partition).and_then(|partition| partition.qos.as_ref());
            let escapes = partition_qos.into_iter().chain([&run.qos]).any(|qos| qos_limit(base, qos, tres).is_some());
            count(run) > 0.0 && (spent == base.at || run.deadline > spent) && !escapes
        };
        let jobs: Vec<String> = runs.iter().filter(is_killed).map(|run| run.name.clone()).collect();
        if !jobs.is_empty() {
            let account = tree.association(*assoc).account.clone();
            kills.push(Kill { account, jobs, at: Some(spent).filter(|&spent| spent > base.at) });
        }
    }
    Ok(kills)
}

/// What a running job draws on its budgets.
struct Running {
    job_id: i64,
    /// `78 (u01)`
    name: String,
    payer: Option<AssocIndex>,
    partition: Text,
    qos: Text,
    tres: Tres,
    deadline: Time,
}

fn running(base: &Base) -> Result<Vec<Running>> {
    let (at, view) = (base.at.min(base.own.cluster.as_of), base.own.view()?);
    let keep = |runs: &mut Vec<Running>, run: &StoredRun| {
        if view.phase_at(run, at) == Some(Phase::Running) {
            runs.push(Running {
                job_id: run.job_id(),
                name: format!("{} ({})", run.job_label(), run.user()),
                payer: view.payer(run),
                partition: run.partition().into(),
                qos: run.qos().into(),
                tres: Tres::from_stored(run.tres_alloc()),
                deadline: run.start().zip(view.time_limit(run)).map_or(Time::NEVER, |(start, limit)| start + limit),
            });
        }
    };
    let mut runs: Vec<Running> =
        base.own.fold_rows(Window::new(at, at), Vec::new, keep)?.into_iter().flatten().collect();
    runs.sort_by_key(|run| run.job_id);
    Ok(runs)
}

/// When `left` TRES-seconds are gone, if jobs that each draw at a rate up to a deadline use them up.
fn spent_at(mut now: Time, Seconds(mut left): Seconds, mut draws: Vec<(Time, f64)>) -> Option<Time> {
    if left < MINUTE as f64 {
        return Some(now);
    }
    draws.sort_by_key(|draw| draw.0);
    let mut rate: f64 = draws.iter().map(|draw| draw.1).sum();
    for (end, own) in draws {
        let drawn = rate * (end - now).max(0) as f64;
        if drawn > left {
            return Some(now + (left / rate).ceil() as i64);
        }
        (now, left, rate) = (now.max(end), left - drawn, rate - own);
    }
    None
}
