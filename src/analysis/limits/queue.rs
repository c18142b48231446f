//! The jobs that were pending or running at an instant, and what they add to slurmctld's counters.

use foldhash::HashMap;

use super::coverage::Kept;
use crate::analysis::data::Data;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::hostlist;
use crate::model::request::{Per, Request, UNLIMITED_MINUTES};
use crate::model::run::Run;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::NodeId;
use crate::model::tres::{CPU, MEM, NODE, Tres};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Counters, Scope};

#[rustfmt::skip]
const COLUMNS: [&str; 16] = [
    "job_id", "job_label", "account", "user", "partition", "qos", "submit", "start", "end", "assoc_id",
    "tres_alloc", "tres_req", "cpus_req", "time_limit_seconds", "array_pending", "node_list",
];

/// What jobs that Slurm treats alike have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ask {
    pub account: Text,
    pub user: Text,
    pub partition: Text,
    pub qos: Text,
    tres: Text,
    cpus: Option<i64>,
    seconds: Option<i64>,
    assoc_id: Option<i64>,
}

impl Ask {
    pub fn of(run: &Run) -> Self {
        let tres = if run.tres_req.is_empty() { &run.tres_alloc } else { &run.tres_req }.clone();
        Self { tres, cpus: run.cpus_req, seconds: run.time_limit_seconds, ..Self::of_any_size(run) }
    }

    /// Enough to count a job, but not to judge it.
    fn of_any_size(run: &Run) -> Self {
        Self {
            account: run.account.clone(),
            user: run.user.clone(),
            partition: run.partition.clone(),
            qos: run.qos.clone(),
            tres: Text::default(),
            cpus: None,
            seconds: None,
            assoc_id: run.assoc_id,
        }
    }

    /// The request as its owner most likely wrote it, so that a change to one size moves the others as it would.
    pub fn request(&self, controller: &Controller) -> Request {
        let mut tres = Tres::from_stored(&self.tres);
        let mut request = Request {
            user: self.user.clone(),
            account: self.account.clone(),
            partition: self.partition.clone(),
            qos: self.qos.clone(),
            minutes: self.seconds.map(|seconds| (seconds + MINUTE - 1) / MINUTE),
            // Older releases record one node for a job that names no number of them.
            nodes: tres.0.remove(NODE).filter(|&nodes| nodes > 1),
            is_submitted: true,
            ..Request::default()
        };
        request.set(CPU, self.cpus.unwrap_or(1), Per::Job);
        let partition = controller.partition(self.partition.split(',').next().unwrap_or_default());
        let default =
            partition.map(|partition| controller.default_memory(partition)).filter(|amount| amount.per == Per::Cpu);
        if default.is_some_and(|each| each.count.saturating_mul(tres.count(CPU)) == tres.count(MEM)) {
            tres.0.remove(MEM);
        }
        // Typed GRES repeat the untyped entry, which `shape` sums from them again.
        let has_types =
            |name: &str| tres.iter().any(|(other, _)| other.split_once(':').is_some_and(|(kind, _)| kind == name));
        tres.iter().filter(|(name, _)| !has_types(name)).for_each(|(name, count)| request.set(name, count, Per::Job));
        request
    }
}

/// The pending jobs that share an `Ask`.
#[derive(Debug, Clone, Default)]
pub struct Waiting {
    /// Each task of an array counts.
    pub jobs: i64,
    /// The id and label of the oldest.
    pub first: Option<(i64, Text)>,
}

impl Waiting {
    pub fn add(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.first = self.first.take().into_iter().chain(other.first).min();
    }
}

#[derive(Default)]
pub struct Queue {
    pub pending: HashMap<Ask, Waiting>,
    running: Vec<Run>,
}

impl Queue {
    /// Past the end of the data, the queue stays as it was, less the jobs whose time has run out.
    pub fn read(data: &Data, at: Time, kept: &Kept) -> Result<Self> {
        let known = at.min(data.cluster.as_of);
        let step = |queue: &mut Self, run: &Run| {
            let is_queued =
                run.submit.or(run.start).is_some_and(|since| since <= known) && run.end.is_none_or(|end| end > known);
            if !is_queued || !kept.has_job(&run.user, &run.account) {
                return;
            }
            match run.start.filter(|&start| start <= known) {
                Some(start) if at > known && run.time_limit_seconds.is_some_and(|limit| start + limit <= at) => {}
                Some(_) => queue.running.push(run.clone()),
                None => {
                    let first = Some((run.job_id, run.job_label.clone()));
                    let waiting = Waiting { jobs: run.array_pending.unwrap_or(1), first };
                    let ask = if kept.has_user(&run.user) { Ask::of(run) } else { Ask::of_any_size(run) };
                    queue.pending.entry(ask).or_default().add(waiting);
                }
            }
        };
        let mut whole = Self::default();
        for part in
            data.store.fold_runs(&data.cluster.name, Window::new(known, known), &COLUMNS, Self::default, step)?
        {
            whole.running.extend(part.running);
            part.pending.into_iter().for_each(|(ask, waiting)| whole.pending.entry(ask).or_default().add(waiting));
        }
        whole.running.sort_by_key(|run| run.job_id);
        Ok(whole)
    }

    /// Adds the queue to `counters`.
    pub fn count(&self, controller: &Controller, kept: &Kept, counters: &mut Counters) {
        for (ask, waiting) in &self.pending {
            for scope in scopes(controller, kept, ask) {
                counters.tallies.entry(scope).or_default().submitted += waiting.jobs;
            }
        }
        let counts_nodes = counters.tres.iter().any(|name| name == NODE);
        let mut node_numbers = HashMap::<String, usize>::default();
        for run in &self.running {
            let names = Some(&run.node_list).filter(|_| counts_nodes).and_then(|list| hostlist::expand(list));
            let number = |name| {
                let next = node_numbers.len();
                *node_numbers.entry(name).or_insert(next)
            };
            let nodes: Vec<usize> = names.into_iter().flatten().map(number).collect();
            let scopes = scopes(controller, kept, &Ask::of_any_size(run));
            let tres = Tres::from_stored(&run.tres_alloc);
            counters.add_running(&scopes, &run.job_label, &tres, &nodes, seconds_left(controller, run));
        }
    }
}

/// The seconds up to a running job's time limit, times its usage factor.
fn seconds_left(controller: &Controller, run: &Run) -> f64 {
    let of_partition = || controller.partition(&run.partition)?.max_time;
    let limit = run.time_limit_seconds.or_else(of_partition).unwrap_or(UNLIMITED_MINUTES * MINUTE);
    let left = (run.start.unwrap_or(controller.at) + limit - controller.at).max(0);
    left as f64 * controller.qos(&run.qos).map_or(1.0, |qos| qos.usage_factor)
}

/// Those of the kept counters that a job counts on.
fn scopes(controller: &Controller, kept: &Kept, ask: &Ask) -> Vec<Scope> {
    let roster = &controller.cluster.roster;
    let payer: Option<NodeId> = match ask.assoc_id {
        Some(0) => None,
        id => id.and_then(|id| roster.find_id(id)).or_else(|| roster.payer(&ask.account, &ask.user, &ask.partition)),
    };
    let Some(payer) = payer else { return Vec::new() };
    let of_partitions = ask.partition.split(',').filter_map(|name| controller.partition(name)?.qos.as_ref());
    let mut all_qos: Vec<&Text> = of_partitions.chain([&ask.qos]).collect();
    all_qos.sort();
    all_qos.dedup();
    let of_qos = all_qos.into_iter().flat_map(|qos| {
        let [account, user] = [&ask.account, &ask.user].map(Text::clone);
        [Scope::Qos(qos.clone()), Scope::QosAccount(qos.clone(), account), Scope::QosUser(qos.clone(), user)]
    });
    controller.tree.path_up(payer).map(Scope::Association).chain(of_qos).filter(|scope| kept.has(scope)).collect()
}
