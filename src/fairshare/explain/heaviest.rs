//! The jobs that weigh most in each association's raw usage, kept in bounded memory.

use foldhash::HashMap;

use crate::engine::charged::ChargedRun;
use crate::engine::scheduler::Scheduler;
use crate::engine::tally::Tally;
use crate::model::Text;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};

const LISTED: usize = 10;
/// The runs kept for each association. They are many more than are listed so that the runs of a requeued job
/// are found together; one that is lighter than all of these goes missing from its job's sum.
const KEPT: usize = 64;
/// One billing-second, the least that `sshare` shows. Under decay, most of a long history is lighter.
const LIGHTEST: f64 = 1.0;

/// A job, or all the tasks of an array. Its size and QOS are those of its heaviest run.
#[derive(Debug, Clone, PartialEq)]
pub struct HeavyJob {
    pub id: i64,
    pub is_array: bool,
    /// The association that pays.
    pub assoc: AssocIndex,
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

impl HeavyJob {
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

fn heavier_first(a: &HeavyJob, b: &HeavyJob) -> std::cmp::Ordering {
    b.left.total_cmp(&a.left).then(a.id.cmp(&b.id))
}

/// What one thread has seen.
pub(super) struct Candidates {
    /// By association: what a run must outweigh, and the runs that did.
    runs: Vec<(f64, Vec<HeavyJob>)>,
    arrays: HashMap<(AssocIndex, i64), HeavyJob>,
}

pub(super) struct HeaviestTally<'a> {
    pub scheduler: &'a Scheduler<'a>,
    /// By association.
    pub wanted: &'a [bool],
    pub at: Time,
}

/// It needs the same runs as raw usage, whose scan it shares.
impl Tally for HeaviestTally<'_> {
    type Sum = Candidates;

    fn window(&self) -> Option<Window> {
        None
    }

    fn begin(&self) -> Candidates {
        Candidates { runs: vec![(LIGHTEST, Vec::new()); self.wanted.len()], arrays: HashMap::default() }
    }

    fn add(&self, candidates: &mut Candidates, run: &ChargedRun) {
        if let Some(assoc) = run.assoc.filter(|&assoc| self.wanted[assoc]) {
            candidates.add(run, assoc, self.scheduler.left_of(run, assoc), self.at);
        }
    }

    fn merge(&self, candidates: &mut Candidates, other: Candidates) {
        candidates.runs.iter_mut().zip(other.runs).for_each(|((_, own), (_, mut more))| own.append(&mut more));
        other.arrays.into_values().for_each(|job| merge(&mut candidates.arrays, job));
    }
}

impl Candidates {
    fn add(&mut self, run: &ChargedRun, assoc: AssocIndex, left: f64, at: Time) {
        let array = run.fields.array_job_id().filter(|&id| id != 0);
        let (least, runs) = &mut self.runs[assoc];
        if left <= if array.is_some() { 0.0 } else { *least } {
            return;
        }
        let factors = run.priced.usage_factors;
        let factor = factors.iter().rfind(|(from, _)| *from <= run.span.from).or(factors.first());
        let job = HeavyJob {
            id: array.unwrap_or_else(|| run.fields.job_id()),
            is_array: array.is_some(),
            assoc,
            runs: 1,
            first_start: run.span.from,
            seconds: run.span.clip(Window::new(Time::DAWN, at)).seconds(),
            cpus: run.priced.cpus,
            gpus: run.priced.gpus,
            qos: run.fields.qos().into(),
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

fn merge(jobs: &mut HashMap<(AssocIndex, i64), HeavyJob>, job: HeavyJob) {
    match jobs.get_mut(&(job.assoc, job.id)) {
        Some(known) => known.absorb(job),
        None => drop(jobs.insert((job.assoc, job.id), job)),
    }
}

/// The heaviest jobs of each association and its descendants, heaviest first.
pub(super) fn by_assoc(candidates: Candidates, tree: &Tree) -> Vec<Vec<HeavyJob>> {
    let mut own: Vec<Vec<HeavyJob>> = candidates.runs.into_iter().map(|(_, runs)| runs).collect();
    candidates.arrays.into_values().for_each(|job| own[job.assoc].push(job));
    let cut = |jobs: &mut Vec<HeavyJob>| {
        if jobs.len() > LISTED {
            jobs.select_nth_unstable_by(LISTED, heavier_first);
            jobs.truncate(LISTED);
        }
        jobs.sort_unstable_by(heavier_first);
    };
    let mut heaviest = vec![Vec::new(); tree.size()];
    for (assoc, runs) in tree.indexes().zip(own).filter(|(_, runs)| !runs.is_empty()) {
        let mut jobs = HashMap::with_capacity_and_hasher(runs.len(), Default::default());
        runs.into_iter().for_each(|run| merge(&mut jobs, run));
        let mut jobs = jobs.into_values().collect();
        cut(&mut jobs);
        tree.path_up(assoc).for_each(|up| heaviest[up].extend_from_slice(&jobs));
    }
    heaviest.iter_mut().for_each(cut);
    heaviest
}
