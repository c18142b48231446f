//! What one job was charged, and how much of that still counts.

use super::data;
use super::data::{Data, Held};
use super::ledger::Schedule;
use super::pbs::Entities;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::time::{Time, Window};
use crate::model::tree::NodeId;
use crate::model::tres::Tres;
use crate::policy::billing::Rate;
use crate::policy::charge::Clock;

/// The runs of a job, in order of time; never empty. `id` is as `sacct` takes it: `123`, `123_4` or `123+0`.
/// The id of an array or a heterogeneous job stands for all of its parts.
pub fn find(data: &Data, id: &str) -> Result<Vec<Run>> {
    let id = id.trim();
    let digits = id.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    let number = digits.parse().map_err(|_| {
        Error::new(format!("'{id}' is not a job id"))
            .hint("write it as sacct shows it: 123, or 123_4 for an array's task")
    })?;
    let mut runs = data.store.runs_of_job(&data.cluster.name, number)?;
    if digits != id {
        // PBS's labels end in the server's name, which people leave out.
        runs.retain(|run| run.job_label.strip_prefix(id).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')));
    }
    if runs.is_empty() {
        let (name, until) = (&data.cluster.name, data.cluster.as_of.spoken(data.cluster.zone));
        return Err(Error::new(format!("the store has no job {id} on {name}"))
            .hint(format!("its data ends on {until}; a newer job needs another pull or import")));
    }
    runs.sort_by_key(|run| (run.filed_at(), run.start.unwrap_or(Time::NEVER), run.job_id));
    Ok(runs)
}

/// The association that a run is charged to, or will be.
pub fn payer(cluster: &Cluster, entities: Option<&Entities>, run: &Run) -> Option<NodeId> {
    match run.assoc_id {
        // Where associations are not enforced, a job can run without one.
        Some(0) => None,
        id => id.and_then(|id| cluster.roster.find_id(id)).or_else(|| data::payer(cluster, entities, &run.owner())),
    }
}

/// What one run was charged up to an instant. Amounts are in billing-seconds.
#[derive(Debug, Clone)]
pub struct Bill<'a> {
    pub run: &'a Run,
    pub node: Option<NodeId>,
    /// The time that is charged, suspension included.
    pub span: Window,
    pub suspended_seconds: f64,
    pub tres: Tres,
    pub rate: Rate,
    /// The mean over the run, since an admin can change it meanwhile.
    pub usage_factor: f64,
    pub charged: f64,
    /// Its part of the association's raw usage, after decay and resets.
    pub left: f64,
}

/// A bill for each of `runs` that had held resources by `at`, in order of start.
pub fn bills<'a>(data: &Data, runs: &'a [Run], at: Time) -> Result<Vec<Bill<'a>>> {
    let Some(first) = runs.iter().filter_map(|run| run.start).min() else { return Ok(Vec::new()) };
    let last = runs.iter().map(|run| run.end.unwrap_or(at)).max().unwrap_or(at).min(at);
    let (schedule, exact) = (Schedule::of_raw_usage(&data.cluster, at), Clock::exact());
    let wanted: foldhash::HashMap<_, _> = runs.iter().map(|run| ((run.job_id, run.submit, run.start), run)).collect();
    let bill = |held: &Held| {
        let Held { block, row, kind, .. } = *held;
        let run = *wanted.get(&(block.job_id.get(row)?, block.submit.get(row), block.start.get(row)))?;
        let span = Some(Window::new(held.span.from, held.span.to.min(at))).filter(|span| span.seconds() > 0)?;
        let weighted_seconds = exact.charge_with(kind.usage_factors, span, at).total();
        Some(Bill {
            run,
            node: held.node,
            span,
            suspended_seconds: span.seconds() as f64 - held.active_seconds(span),
            tres: kind.tres.clone(),
            rate: Rate { per_second: schedule.rate(held), ..kind.rate },
            usage_factor: weighted_seconds / span.seconds() as f64,
            charged: weighted_seconds * schedule.rate(held),
            left: held.node.map_or(0.0, |node| schedule.left_of(held, node)),
        })
    };
    let parts = data.fold(Window::new(first, last), Vec::new, |bills, held| bills.extend(bill(held)))?;
    let mut bills: Vec<Bill> = parts.into_iter().flatten().collect();
    bills.sort_by_key(|bill| (bill.span.from, bill.run.job_id));
    Ok(bills)
}
