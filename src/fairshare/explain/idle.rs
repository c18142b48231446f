//! The part of each association's raw usage that its jobs held, and could have left free.

use crate::engine::charged::ChargedRun;
use crate::engine::scheduler::Scheduler;
use crate::engine::tally::Tally;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::time::Window;
use crate::model::tree::Tree;
use crate::usage::efficiency::used::Used;

/// In billing-seconds of raw usage, over the runs whose measurements leave no doubt.
#[derive(Debug, Clone, Default)]
pub struct Idle {
    measured: f64,
    idle: f64,
    /// The idle usage of the run that has most.
    most: f64,
    /// That run's label.
    pub job: Text,
}

impl Idle {
    /// The least part of `raw_usage` that was idle. `None` if none of it was measured.
    pub fn part_of(&self, raw_usage: f64) -> Option<f64> {
        // The jobs outweigh the total where that is Slurm's own figure from after a reset.
        (self.measured > 0.0 && raw_usage > 0.0).then(|| self.idle / raw_usage.max(self.measured))
    }

    fn absorb(&mut self, other: &Self) {
        self.measured += other.measured;
        self.idle += other.idle;
        self.consider(other.most, || other.job.clone());
    }

    fn consider(&mut self, idle: f64, job: impl FnOnce() -> Text) {
        if idle > self.most {
            (self.most, self.job) = (idle, job());
        }
    }
}

pub(super) struct IdleTally<'a> {
    pub cluster: &'a Cluster,
    pub scheduler: &'a Scheduler<'a>,
    /// By association.
    pub wanted: &'a [bool],
}

/// It needs the same runs as raw usage, whose scan it shares.
impl Tally for IdleTally<'_> {
    type Sum = Vec<Idle>;

    fn window(&self) -> Option<Window> {
        None
    }

    fn begin(&self) -> Vec<Idle> {
        vec![Idle::default(); self.wanted.len()]
    }

    fn add(&self, sums: &mut Vec<Idle>, run: &ChargedRun) {
        let Some(assoc) = run.assoc.filter(|&assoc| self.wanted[assoc]) else { return };
        let cluster = self.cluster;
        let Some(part) = Used::of(run, cluster).idle_part(run, cluster) else { return };
        let (sum, left) = (&mut sums[assoc], self.scheduler.left_of(run, assoc));
        sum.measured += left;
        sum.idle += part * left;
        sum.consider(part * left, || run.fields.job_label().into());
    }

    fn merge(&self, sums: &mut Vec<Idle>, others: Vec<Idle>) {
        sums.iter_mut().zip(&others).for_each(|(sum, other)| sum.absorb(other));
    }
}

/// Each association's own, with its descendants'.
pub(super) fn by_assoc(own: Vec<Idle>, tree: &Tree) -> Vec<Idle> {
    let mut all = vec![Idle::default(); tree.size()];
    for (assoc, own) in tree.indexes().zip(own).filter(|(_, own)| own.measured > 0.0) {
        tree.path_up(assoc).for_each(|up| all[up].absorb(&own));
    }
    all
}
