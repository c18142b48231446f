//! The jobs that were pending or running at an instant, and what they add to slurmctld's counters.

use foldhash::HashMap;

use super::kept::Kept;
use crate::engine::data::ClusterData;
use crate::engine::view::{Phase, RunView};
use crate::model::error::Result;
use crate::model::request::{Per, Request, UNLIMITED_MINUTES};
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, MEM, NODE, Tres};
use crate::model::{Text, hostlist};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Counters, Scope};
use crate::store::scan::StoredRun;

/// What jobs that Slurm treats alike have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LimitAsk {
    pub account: Text,
    pub user: Text,
    pub partition: Text,
    pub qos: Text,
    tres: Text,
    cpus: Option<i64>,
    seconds: Option<i64>,
    payer: Option<AssocIndex>,
}

impl LimitAsk {
    pub fn of(view: &RunView, run: &impl RunFields) -> Self {
        let tres = if run.tres_req().is_empty() { run.tres_alloc() } else { run.tres_req() }.into();
        Self { tres, cpus: run.cpus_req(), seconds: run.time_limit_seconds(), ..Self::waiting_of_any_size(view, run) }
    }

    /// While it waits, a job counts under every QOS that it names.
    fn waiting_of_any_size(view: &RunView, run: &impl RunFields) -> Self {
        let qos = if run.qos_req().contains(',') { run.qos_req() } else { run.qos() };
        Self { qos: qos.into(), ..Self::of_any_size(view, run) }
    }

    /// Enough to count a job, but not to judge it.
    fn of_any_size(view: &RunView, run: &impl RunFields) -> Self {
        Self {
            account: run.account().into(),
            user: run.user().into(),
            partition: run.partition().into(),
            qos: run.qos().into(),
            tres: Text::default(),
            cpus: None,
            seconds: None,
            payer: view.payer(run),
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

/// The pending jobs that share an `LimitAsk`.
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

/// What a running job adds to the counters.
struct Running {
    job_id: i64,
    label: Text,
    ask: LimitAsk,
    tres: Text,
    node_list: Text,
    /// When it reaches its time limit.
    deadline: Time,
}

#[derive(Default)]
pub struct JobsUnderLimits {
    pub pending: HashMap<LimitAsk, Waiting>,
    running: Vec<Running>,
}

impl JobsUnderLimits {
    /// Past the end of the data, the queue stays as it was, less the jobs whose time has run out.
    pub fn read(data: &ClusterData, view: &RunView, at: Time, kept: &Kept) -> Result<Self> {
        let known = at.min(data.cluster.as_of);
        let step = |queue: &mut Self, run: &StoredRun| match view
            .phase_at(run, known)
            .filter(|_| kept.has_job(run.user(), run.account()))
        {
            Some(Phase::Running) => {
                let deadline = run.start().unwrap_or(at) + view.time_limit(run).unwrap_or(UNLIMITED_MINUTES * MINUTE);
                let [label, tres, node_list] = [run.job_label(), run.tres_alloc(), run.node_list()].map(Text::from);
                let running = Running {
                    job_id: run.job_id(),
                    label,
                    ask: LimitAsk::of_any_size(view, run),
                    tres,
                    node_list,
                    deadline,
                };
                queue.running.extend((at <= known || deadline > at).then_some(running));
            }
            Some(Phase::Pending) => {
                let first = Some((run.job_id(), run.job_label().into()));
                let waiting = Waiting { jobs: run.array_pending().unwrap_or(1), first };
                let ask = if kept.has_user(run.user()) {
                    LimitAsk::of(view, run)
                } else {
                    LimitAsk::waiting_of_any_size(view, run)
                };
                queue.pending.entry(ask).or_default().add(waiting);
            }
            None => {}
        };
        let mut whole = Self::default();
        for part in data.fold_rows(Window::new(known, known), Self::default, step)? {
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
            let usage_factor = controller.qos(&run.ask.qos).map_or(1.0, |qos| qos.usage_factor);
            let seconds_left = (run.deadline - controller.at).max(0) as f64 * usage_factor;
            let (scopes, tres) = (scopes(controller, kept, &run.ask), Tres::from_stored(&run.tres));
            counters.add_running(&scopes, &run.label, &tres, &nodes, seconds_left);
        }
    }
}

/// Those of the kept counters that a job counts on.
fn scopes(controller: &Controller, kept: &Kept, ask: &LimitAsk) -> Vec<Scope> {
    let Some(payer) = ask.payer else { return Vec::new() };
    let of_partitions = ask.partition.split(',').filter_map(|name| controller.partition(name)?.qos.as_ref());
    let mut all_qos: Vec<Text> = of_partitions.cloned().chain(ask.qos.split(',').map(Text::from)).collect();
    all_qos.sort();
    all_qos.dedup();
    let of_qos = all_qos.into_iter().flat_map(|qos| {
        let [account, user] = [&ask.account, &ask.user].map(Text::clone);
        [Scope::Qos(qos.clone()), Scope::QosAccount(qos.clone(), account), Scope::QosUser(qos.clone(), user)]
    });
    controller.tree.path_up(payer).map(Scope::Association).chain(of_qos).filter(|scope| kept.has(scope)).collect()
}
