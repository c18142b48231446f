//! What one job was charged, and how much of that still counts.

use super::charged::ChargedRun;
use super::data::ClusterData;
use super::scheduler::Scheduler;
use crate::model::error::{Error, Result};
use crate::model::run::{Run, may_list};
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::Tres;
use crate::policy::billing::BillingRate;
use crate::policy::charge::DecayClock;

/// The runs of a job, in order of time; never empty. `id` is as `sacct` takes it: `123`, `123_4` or `123+0`.
/// The id of an array or a heterogeneous job stands for all of its parts.
pub fn find(data: &ClusterData, id: &str) -> Result<Vec<Run>> {
    let id = id.trim();
    let digits = id.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    let number = digits.parse().map_err(|_| {
        Error::new(format!("'{id}' is not a job id"))
            .hint("write it as sacct shows it: 123, or 123_4 for an array's task")
    })?;
    let mut runs = data.store.runs_of_job(&data.cluster.name, number)?;
    if digits != id {
        // PBS's labels end in the server's name, which people leave out.
        let is_named =
            |run: &Run| run.job_label.strip_prefix(id).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        // Until it starts, a task shares one row with the rest of its array.
        let task = id.split_once('_').and_then(|(_, task)| task.parse().ok()).filter(|_| !runs.iter().any(is_named));
        let has_task =
            |run: &Run| task.is_some_and(|task| run.job_label.contains("_[") && may_list(&run.job_label, task));
        runs.retain(|run| is_named(run) || has_task(run));
    }
    if runs.is_empty() {
        let (name, until) = (&data.cluster.name, data.cluster.as_of.spoken(data.cluster.zone));
        return Err(Error::new(format!("the store has no job {id} on {name}"))
            .hint(format!("its data ends on {until}; a newer job needs another pull or import")));
    }
    runs.sort_by_key(|run| (run.filed_at(), run.start.unwrap_or(Time::NEVER), run.job_id));
    Ok(runs)
}

/// What one run was charged up to an instant. Amounts are in billing-seconds.
#[derive(Debug, Clone)]
pub struct Bill<'a> {
    pub run: &'a Run,
    pub assoc: Option<AssocIndex>,
    /// The time that is charged, suspension included.
    pub span: Window,
    pub suspended_seconds: f64,
    pub tres: Tres,
    pub rate: BillingRate,
    /// The mean over the run, since an admin can change it meanwhile.
    pub usage_factor: f64,
    pub charged: f64,
    /// Its part of the association's raw usage, after decay and resets.
    pub left: f64,
}

/// A bill for each of `runs` that had held resources by `at`, in order of start.
pub fn bills<'a>(data: &ClusterData, runs: &'a [Run], at: Time) -> Result<Vec<Bill<'a>>> {
    let Some(first) = runs.iter().filter_map(|run| run.start).min() else { return Ok(Vec::new()) };
    let last = runs.iter().map(|run| run.end.unwrap_or(at)).max().unwrap_or(at).min(at);
    let (scheduler, exact) = (Scheduler::at(&data.cluster, at), DecayClock::exact());
    let wanted: foldhash::HashMap<_, _> = runs.iter().map(|run| ((run.job_id, run.submit, run.start), run)).collect();
    let bill = |held: &ChargedRun| {
        let ChargedRun { fields, priced, .. } = *held;
        let run = *wanted.get(&(fields.job_id(), fields.submit(), fields.start()))?;
        let span = Some(Window::new(held.span.from, held.span.to.min(at))).filter(|span| span.seconds() > 0)?;
        let weighted_seconds = exact.charge_with(priced.usage_factors, span, at).total();
        Some(Bill {
            run,
            assoc: held.assoc,
            span,
            suspended_seconds: span.seconds() as f64 - held.active_seconds(span),
            tres: priced.tres.clone(),
            rate: BillingRate { per_second: scheduler.rate(held), ..priced.rate },
            usage_factor: weighted_seconds / span.seconds() as f64,
            charged: weighted_seconds * scheduler.rate(held),
            left: held.assoc.map_or(0.0, |assoc| scheduler.left_of(held, assoc)),
        })
    };
    let parts = data.fold(Window::new(first, last), Vec::new, |bills, held| bills.extend(bill(held)))?;
    let mut bills: Vec<Bill> = parts.into_iter().flatten().collect();
    bills.sort_by_key(|bill| (bill.span.from, bill.run.job_id));
    Ok(bills)
}
