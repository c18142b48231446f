//! Fills slurmctld's counters from the store: what has been spent, and the jobs that wait or run.

pub mod kept;
pub mod shared;
pub mod spent;

use std::collections::BTreeSet;

use foldhash::HashMap;

use self::kept::{CountersFor, Kept};
use self::shared::scopes;
use self::spent::SpentTally;
use super::ask::Ask;
use super::jobs::{self, Job};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::limits::LimitValue;
use crate::model::run_fields::RunFields;
use crate::model::time::{DAY, Time, Window};
use crate::model::tres::{BILLING, CPU, MEM, NODE, Tres};
use crate::model::{Text, hostlist};
use crate::policy::formula::Formula;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Counters;

/// No replay goes further.
const RESETS_AHEAD: i64 = 800 * DAY;

/// The limits at `at`, with empty counters for the TRES that they name or, for everything, that the cluster has.
pub fn controller<'a>(cluster: &'a Cluster, at: Time, wanted: CountersFor) -> Controller<'a> {
    let mut controller = Controller::new(cluster, at);
    // A night exports after its pull, and its pages and users' files must show what Slurm then enforces.
    controller.tree = cluster.with_unseen_writes(controller.tree, at);
    let (tree, settings) = (&controller.tree, controller.settings);
    let of_qos = cluster.qos.values().map(|history| &history.at(at).limits);
    let all_limits = tree.indexes().map(|assoc| &tree.association(assoc).limits).chain(of_qos);
    let mut names = BTreeSet::<&str>::new();
    for value in all_limits.flat_map(|limits| limits.0.values()) {
        if let LimitValue::PerTres(tres) = value {
            names.extend(tres.iter().map(|(name, _)| name));
        }
    }
    if wanted == CountersFor::Everything {
        let partitions = settings.partitions.values().map(|partition| &partition.size);
        let sizes = cluster.sizes.iter().map(|event| &event.tres).chain(partitions);
        names.extend(sizes.flat_map(|tres| tres.iter()).filter(|(_, count)| *count > 0).map(|(name, _)| name));
        names.extend([CPU, MEM, NODE, BILLING]);
    } else {
        names.extend(settings.rules.licenses.keys().map(Text::as_str));
    }
    Controller { counters: Counters::new(at, names.into_iter().map(Text::from).collect()), ..controller }
}

/// The limits at `at` and what has been spent under them, without any job. A replay adds the jobs itself.
pub fn before_replay(data: &ClusterData, at: Time) -> Result<Controller<'_>> {
    let mut controller = controller(&data.cluster, at, CountersFor::Limited);
    let spent = SpentTally::new(&controller, &Kept::new(&controller, CountersFor::Limited));
    spent.finish(data.tally(&spent)?.0, &mut controller);
    find_fairshare_points(data, &mut controller)?;
    if let Some(period) = controller.settings.reset_period {
        let periods = period.covering(Window::new(at, at + RESETS_AHEAD), data.cluster.zone);
        controller.counters.resets = periods.map(|period| period.to).collect();
    }
    Ok(controller)
}

/// Works out what a `UsageThreshold` is compared with, if any QOS enforces one. Despite its manual, Slurm takes the
/// weighted term of the job's priority. Only where that is 0 does it take a factor, by the classic formula.
pub fn find_fairshare_points(data: &ClusterData, controller: &mut Controller) -> Result<()> {
    let (at, settings) = (controller.at, controller.settings);
    if settings.assumed
        || !data
            .cluster
            .qos
            .keys()
            .any(|name| controller.qos(name).is_some_and(|qos| qos.enforced_threshold().is_some()))
    {
        return Ok(());
    }
    for result in Formula::Slurm.results(&Timeline::new(data, &[at], &[])?.snapshot(at))? {
        let points = settings.weight("fairshare") * result.fairshare.unwrap_or(0.0);
        let multiple = result
            .effective_usage
            .zip(result.norm_shares)
            .map_or(0.0, |(usage, shares)| usage / shares.max(f64::MIN_POSITIVE));
        controller.fairshare_points.push(if points > 0.0 { points } else { (-multiple / settings.dampening).exp2() });
    }
    Ok(())
}

/// Gives each node a number, where slurm.conf need not be known.
#[derive(Default)]
pub struct NodeNumbers(HashMap<String, usize>);

impl NodeNumbers {
    /// Those of the job's nodes. None are needed unless nodes are counted.
    pub fn of(&mut self, job: &Job, counters: &Counters) -> Vec<usize> {
        let names = counters.tres.iter().find(|name| *name == NODE).and_then(|_| hostlist::expand(&job.node_list));
        let mut numbers = Vec::new();
        for name in names.unwrap_or_default() {
            let next = self.0.len();
            numbers.push(*self.0.entry(name).or_insert(next));
        }
        numbers
    }
}

/// Adds the jobs of the controller's instant to its counters, and gives those that wait. Past the end of the data, the
/// queue stays as it was, less the jobs whose time has run out.
pub fn count_jobs(data: &ClusterData, controller: &mut Controller, kept: &Kept) -> Result<Vec<Job>> {
    let (at, as_of) = (controller.at, data.cluster.as_of);
    let known = at.min(as_of);
    let mut jobs = jobs::load(data, Window::new(known, known), |run| kept.has_job(run.user(), run.account()))?;
    jobs.sort_by_key(|job| job.id);
    let (mut pending, mut numbers) = (HashMap::<&Ask, i64>::default(), NodeNumbers::default());
    for job in &jobs {
        if job.is_waiting(known) {
            *pending.entry(&job.ask).or_default() += job.tasks();
        } else if job.is_running(known, as_of) && (at == known || job.deadline() > at) {
            let mut scopes = scopes(controller, &job.ask, &job.ask.partitions, &job.ask.qos);
            scopes.retain(|scope| kept.has(scope));
            let usage_factor = controller.usage_factor(&job.ask.qos);
            let counters = &mut controller.counters;
            let limit_use = counters.limit_use(scopes, &Tres::from_stored(&job.held), usage_factor);
            let nodes = numbers.of(job, counters);
            counters.add(&limit_use, at, job.deadline().max(at), &nodes);
            controller.running.push((job.label(), limit_use));
        }
    }
    for (ask, count) in pending {
        // While it waits, a job counts under every QOS that it names.
        for scope in scopes(controller, ask, &ask.partitions, ask.waits_under()) {
            if kept.has(&scope) {
                controller.counters.add_pending(scope, count);
            }
        }
    }
    jobs.retain(|job| job.is_waiting(known) && kept.has_user(&job.ask.user));
    Ok(jobs)
}
