//! Any job's priority at one instant, and at many.

use rayon::prelude::*;

use super::jobs::{Ask, Job};
use super::walk;
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::error::Result;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tres::{CPU, NODE, Tres};
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::multifactor::{Ageing, JobInPartition, Multifactor, Points, Term};

/// Each instant takes a tree's worth of time and memory. This many associations in all take a few hundredths of a second.
const MOST_ASSOCIATION_STATES: usize = 100_000;

pub struct Pricer<'a> {
    pub at: Time,
    pub settings: &'a Settings,
    multifactor: Multifactor<'a>,
    /// By association.
    fairshare: Vec<f64>,
}

impl<'a> Pricer<'a> {
    pub fn new(snapshot: &Snapshot<'a>) -> Result<Self> {
        let fairshare =
            Formula::Slurm.results(snapshot)?.iter().map(|result| result.fairshare.unwrap_or(0.0)).collect();
        let multifactor = Multifactor::new(snapshot.cluster, &snapshot.tree, snapshot.at);
        Ok(Self { at: snapshot.at, settings: snapshot.settings, multifactor, fairshare })
    }

    /// As `new`, for the waiting ones among `jobs`, which has the running ones too.
    pub fn of_queue(snapshot: &Snapshot<'a>, jobs: &[Job]) -> Result<Self> {
        let mut pricer = Self::new(snapshot)?;
        if pricer.is_classic() {
            walk::factors(snapshot, jobs).into_iter().for_each(|(assoc, factor)| pricer.fairshare[assoc] = factor);
        }
        Ok(pricer)
    }

    /// One for each of `instants`, in their order, from one scan.
    pub fn each(data: &'a ClusterData, instants: &[Time]) -> Result<Vec<Self>> {
        if instants.is_empty() {
            return Ok(Vec::new());
        }
        let timeline = Timeline::new(data, instants, &[])?;
        instants.par_iter().map(|&at| Self::new(&timeline.snapshot(at))).collect()
    }

    /// How many instants a question can ask for and still be quick.
    pub fn most_instants(data: &ClusterData) -> usize {
        (MOST_ASSOCIATION_STATES / data.cluster.roster.histories().len()).clamp(4, 2500)
    }

    /// Whether slurm.conf is known, and has Slurm work priorities out from weights.
    pub fn is_multifactor(&self) -> bool {
        !self.settings.assumed && !self.settings.basic_priority
    }

    /// Whether fairshare has weight, and its factors depend on the moment at which slurmctld last worked each one out.
    pub fn is_classic(&self) -> bool {
        self.settings.has_flag("NO_FAIR_TREE") && self.settings.weight("fairshare") > 0.0
    }

    pub fn tier(&self, partition: &str) -> i64 {
        self.settings.partitions.get(partition).and_then(|partition| partition.rules.tier).unwrap_or(1)
    }

    /// The terms that stay the same while the job waits, once the scheduler has tried to place it.
    pub fn fixed_points(&self, ask: &Ask, partition: &str, nice: i64) -> Points {
        self.fixed_points_if(ask, partition, nice, true)
    }

    /// A job that takes whole nodes counts all their CPUs only once it `is_tried`.
    fn fixed_points_if(&self, ask: &Ask, partition: &str, nice: i64, is_tried: bool) -> Points {
        let tres = Tres::from_stored(&ask.tres);
        let own = self.settings.partitions.get(partition);
        let is_whole =
            ask.option("exclusive") == Some("") || own.is_some_and(|own| self.settings.gives_whole_nodes(own));
        let node_cpus = own
            .filter(|_| is_whole && is_tried)
            .and_then(|own| own.nodes.iter().map(|kind| kind.tres.count(CPU)).min());
        let cpus = tres.count(CPU).max(node_cpus.unwrap_or(0) * tres.count(NODE).max(1));
        let (assoc, qos, time_limit) = (ask.assoc, ask.qos.as_str(), ask.time_limit);
        self.multifactor.fixed_points(&JobInPartition { assoc, partition, qos, tres: &tres, cpus, time_limit, nice })
    }

    pub fn aged_from(&self, job: &Job) -> Option<Time> {
        if self.settings.has_flag("ACCRUE_ALWAYS") { Some(job.submit) } else { job.ready }
    }

    /// As `points`, and as they are before the scheduler has first tried to place the job.
    pub fn possible_points(&self, job: &Job, partition: &str) -> [Points; 2] {
        let tried = self.points(job, partition);
        let mut untried = tried;
        untried[Term::Size] = self.fixed_points_if(&job.ask, partition, 0, false)[Term::Size];
        [tried, untried]
    }

    pub fn points(&self, job: &Job, partition: &str) -> Points {
        let mut points = self.fixed_points(&job.ask, partition, job.nice);
        points[Term::Age] = Ageing::of(self.settings).points(self.aged_from(job).map_or(0, |from| self.at - from));
        points[Term::Fairshare] =
            self.settings.weight("fairshare") * job.ask.assoc.map_or(0.0, |assoc| self.fairshare[assoc]);
        points
    }
}

/// The end of the last calculation period at or before `time`, given that one ends at the as-of time.
pub fn last_calculation(data: &ClusterData, time: Time) -> Time {
    time - (time - data.cluster.as_of).rem_euclid(data.cluster.settings.at(time).calc_period.max(1))
}
