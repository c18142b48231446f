//! The jobs that weigh most in each association's raw usage, kept in bounded memory.

use foldhash::HashMap;

use crate::analysis::data::Held;
use crate::model::Text;
use crate::model::time::{Time, Window};
use crate::model::tree::{NodeId, Tree};

const LISTED: usize = 10;
/// The runs kept for each association. They are many more than are listed so that the runs of a requeued job
/// are found together; one that is lighter than all of these goes missing from its job's sum.
const KEPT: usize = 64;
/// One billing-second, the least that `sshare` shows. Under decay, most of a long history is lighter.
const LIGHTEST: f64 = 1.0;

/// A job, or all the tasks of an array. Its size and QOS are those of its heaviest run.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: i64,
    pub is_array: bool,
    /// The association that pays.
    pub node: NodeId,
    pub runs: usize,
    pub first_start: Time,
    /// Summed over its runs, suspension included.
    pub seconds: i64,
    pub cpus: i64,
    pub gpus: i64,
    pub qos: Text,
    pub usage_factor: f64,
    /// Its part of the raw usage, in billing-seconds.
    pub left: f64,
    heaviest_run: f64,
}

impl Job {
    fn absorb(&mut self, mut other: Self) {
        if other.heaviest_run > self.heaviest_run {
            std::mem::swap(self, &mut other);
        }
        self.runs += other.runs;
        self.first_start = self.first_start.min(other.first_start);
        self.seconds += other.seconds;
        self.left += other.left;
    }
}

fn heavier_first(a: &Job, b: &Job) -> std::cmp::Ordering {
    b.left.total_cmp(&a.left).then(a.id.cmp(&b.id))
}

/// What one thread has seen.
pub(super) struct Candidates {
    /// By node: what a run must outweigh, and the runs that did.
    runs: Vec<(f64, Vec<Job>)>,
    arrays: HashMap<(NodeId, i64), Job>,
}

impl Candidates {
    pub fn new(nodes: usize) -> Self {
        Self { runs: vec![(LIGHTEST, Vec::new()); nodes], arrays: HashMap::default() }
    }

    pub fn add(&mut self, run: &Held, node: NodeId, left: f64, at: Time) {
        let array = run.block.array_job_id.get(run.row).filter(|&id| id != 0);
        let (least, runs) = &mut self.runs[node];
        if left <= if array.is_some() { 0.0 } else { *least } {
            return;
        }
        let factors = run.kind.usage_factors;
        let factor = factors.iter().rfind(|(from, _)| *from <= run.span.from).or(factors.first());
        let job = Job {
            id: array.or(run.block.job_id.get(run.row)).unwrap_or_default(),
            is_array: array.is_some(),
            node,
            runs: 1,
            first_start: run.span.from,
            seconds: run.span.clip(Window::new(Time::DAWN, at)).seconds(),
            cpus: run.kind.cpus,
            gpus: run.kind.gpus,
            qos: run.block.qos.get(run.row).into(),
            usage_factor: factor.map_or(1.0, |(_, factor)| *factor),
            left,
            heaviest_run: left,
        };
        if job.is_array {
            return merge(&mut self.arrays, job);
        }
        runs.push(job);
        if runs.len() == 2 * KEPT {
            *least = runs.select_nth_unstable_by(KEPT, heavier_first).1.left;
            runs.truncate(KEPT);
        }
    }
}

fn merge(jobs: &mut HashMap<(NodeId, i64), Job>, job: Job) {
    match jobs.get_mut(&(job.node, job.id)) {
        Some(known) => known.absorb(job),
        None => drop(jobs.insert((job.node, job.id), job)),
    }
}

/// The heaviest jobs of each node and its descendants, heaviest first.
pub(super) fn by_node(parts: Vec<Candidates>, tree: &Tree) -> Vec<Vec<Job>> {
    let mut own = vec![Vec::new(); tree.size()];
    for Candidates { runs, arrays } in parts {
        own.iter_mut().zip(runs).for_each(|(own, (_, mut runs))| own.append(&mut runs));
        arrays.into_values().for_each(|job| own[job.node].push(job));
    }
    let cut = |jobs: &mut Vec<Job>| {
        if jobs.len() > LISTED {
            jobs.select_nth_unstable_by(LISTED, heavier_first);
            jobs.truncate(LISTED);
        }
        jobs.sort_unstable_by(heavier_first);
    };
    let mut heaviest = vec![Vec::new(); tree.size()];
    for (node, runs) in own.into_iter().enumerate().filter(|(_, runs)| !runs.is_empty()) {
        let mut jobs = HashMap::with_capacity_and_hasher(runs.len(), Default::default());
        runs.into_iter().for_each(|run| merge(&mut jobs, run));
        let mut jobs = jobs.into_values().collect();
        cut(&mut jobs);
        tree.path_up(node).for_each(|up| heaviest[up].extend_from_slice(&jobs));
    }
    heaviest.iter_mut().for_each(cut);
    heaviest
}
