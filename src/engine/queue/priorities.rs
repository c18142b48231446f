//! Any job's priority at one instant, and at many.

use rayon::prelude::*;

use super::jobs::Job;
use super::{preemption, walk};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tres::{CPU, NODE, Tres};
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::multifactor::{Ageing, JobInPartition, Multifactor, Points, Term};

/// Each instant takes a tree's worth of time and memory. This many associations in all take a few hundredths of a second.
const MOST_ASSOCIATION_STATES: usize = 100_000;

pub struct PriorityCalculator<'a> {
    pub at: Time,
    pub settings: &'a Settings,
    multifactor: Multifactor<'a>,
    /// By association.
    fairshare: Vec<f64>,
    /// Under `preempt/qos`: the level of each QOS whose jobs go before others.
    levels: Vec<(Text, i64)>,
}

impl<'a> PriorityCalculator<'a> {
    pub fn new(snapshot: &Snapshot<'a>) -> Result<Self> {
        let fairshare =
            Formula::Slurm.results(snapshot)?.iter().map(|result| result.fairshare.unwrap_or(0.0)).collect();
        let multifactor = Multifactor::new(snapshot.cluster, &snapshot.tree, snapshot.at);
        let classes = preemption::classes(snapshot.cluster, snapshot.settings).into_iter();
        let levels =
            classes.filter(|(_, class)| class.level > 0).map(|(name, class)| (name.into(), class.level)).collect();
        Ok(Self { at: snapshot.at, settings: snapshot.settings, multifactor, fairshare, levels })
    }

    /// As `new`, for the waiting ones among `jobs`, which has the running ones too.
    pub fn of_queue(snapshot: &Snapshot<'a>, jobs: &[Job]) -> Result<Self> {
        let mut calculator = Self::new(snapshot)?;
        if calculator.is_classic() {
            walk::factors(snapshot, jobs).into_iter().for_each(|(assoc, factor)| calculator.fairshare[assoc] = factor);
        }
        Ok(calculator)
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

    /// What goes before priority: the level that preemption gives the job's QOS, and then the partition's tier.
    pub fn tier(&self, job: &Job, partition: &str) -> (i64, i64) {
        let level = self.levels.iter().find(|(name, _)| *name == job.ask.qos).map_or(0, |(_, level)| *level);
        (level, self.settings.partitions.get(partition).and_then(|partition| partition.rules.tier).unwrap_or(1))
    }

    /// The terms that stay the same while the job waits, once the scheduler has tried to place it.
    pub fn fixed_points(&self, job: &Job, partition: &str) -> Points {
        self.fixed_points_if(job, partition, true)
    }

    /// A job's size counts the CPUs that it would be given only once it `is_tried`.
    fn fixed_points_if(&self, job: &Job, partition: &str, is_tried: bool) -> Points {
        let (ask, tres) = (&job.ask, &Tres::from_stored(&job.ask.tres));
        let cpus = if is_tried { self.cpus_on_trial(job, tres, partition) } else { tres.count(CPU) };
        let (assoc, qos, time_limit, nice) = (ask.assoc, ask.qos.as_str(), ask.time_limit, ask.nice());
        let mut points =
            self.multifactor.fixed_points(&JobInPartition { assoc, partition, qos, tres, cpus, time_limit, nice });
        points[Term::Unexplained] = job.unexplained as f64;
        points
    }

    fn cpus_on_trial(&self, job: &Job, asked: &Tres, partition: &str) -> i64 {
        let cpus = asked.count(CPU).max(job.layout.cpus.into());
        let own = self.settings.partitions.get(partition);
        let whole = own.filter(|own| job.ask.option("exclusive") == Some("") || self.settings.gives_whole_nodes(own));
        match whole.and_then(|own| own.nodes.iter().map(|kind| kind.tres.count(CPU).max(1)).min()) {
            Some(each) if job.layout.nodes == 0 => each * asked.count(NODE).max((cpus + each - 1) / each),
            Some(each) => cpus.max(each * asked.count(NODE)),
            None => cpus,
        }
    }

    /// `Time::NEVER` for a job that has not begun to gain age.
    pub fn aged_from(&self, job: &Job) -> Time {
        job.age_counts_from(self.settings.has_flag("ACCRUE_ALWAYS"))
    }

    /// As `points`, and as they are before the scheduler has first tried to place the job.
    pub fn possible_points(&self, job: &Job, partition: &str) -> [Points; 2] {
        let tried = self.points(job, partition);
        let mut untried = tried;
        untried[Term::Size] = self.fixed_points_if(job, partition, false)[Term::Size];
        [tried, untried]
    }

    pub fn points(&self, job: &Job, partition: &str) -> Points {
        let mut points = self.fixed_points(job, partition);
        points[Term::Age] = Ageing::of(self.settings).points(self.at - self.aged_from(job));
        points[Term::Fairshare] =
            self.settings.weight("fairshare") * job.ask.assoc.map_or(0.0, |assoc| self.fairshare[assoc]);
        points
    }
}

/// The end of the last calculation period at or before `time`, given that one ends at the as-of time.
pub fn last_calculation(data: &ClusterData, time: Time) -> Time {
    time - (time - data.cluster.as_of).rem_euclid(data.cluster.settings.at(time).calc_period.max(1))
}
