//! The waiting jobs at one instant: their order, why each waits, and when each may start.

pub mod capacity;
pub mod conf_change;
pub mod estimate;
pub mod guarantees;
pub mod limits;
pub mod priority_audit;
pub mod run_times;
pub mod simulate;
pub mod waits;
pub mod words;

use foldhash::{HashMap, HashSet};

use self::limits::{CountersFor, LimitState};
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{self, Ask, Job, THROTTLED};
use crate::engine::queue::order::{QueueEntry, order};
use crate::engine::queue::pricer::Pricer;
use crate::engine::queue::stored_priority::infer_nice;
use crate::engine::timeline::Timeline;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::time::{Time, Window};

/// How squeue's words begin for a job that is not eligible.
const HOLDS: [&str; 5] = ["Dependency", "BeginTime", "JobHeld", "Reservation", "JobHold"];

pub struct Queue<'a> {
    data: &'a ClusterData,
    pub pricer: Pricer<'a>,
    /// Those that wait or run, and those of the time before that was asked for.
    pub jobs: Vec<Job>,
    /// What the reader should know before trusting a figure.
    pub notes: Vec<String>,
}

impl<'a> Queue<'a> {
    /// It also keeps the jobs of the `past_seconds` before `at`.
    pub fn new(data: &'a ClusterData, at: Time, past_seconds: i64) -> Result<Self> {
        Self::under(data, data, at, past_seconds)
    }

    /// The jobs of `data` under the settings of `changed`. Their stored priorities are from the real ones.
    pub fn under(data: &ClusterData, changed: &'a ClusterData, at: Time, past_seconds: i64) -> Result<Self> {
        let cluster = &data.cluster;
        if at > cluster.as_of {
            return Err(Error::new(format!(
                "the queue of {} is not known after {}",
                cluster.name,
                cluster.as_of.spoken(cluster.zone)
            ))
            .hint("pull again, or leave out --at"));
        }
        let mut jobs = jobs::load(data, Window::new(at - past_seconds, at))?;
        let unchecked = infer_nice(data, &mut jobs, |job| job.is_waiting(at))?;
        let timeline = Timeline::new(changed, &[at], &[])?;
        let (pricer, mut notes) = (Pricer::of_queue(&timeline.snapshot(at), &jobs)?, timeline.notes);
        notes.extend(gaps(changed, &pricer));
        if unchecked > 0 {
            notes.push(format!(
                "for {unchecked} of the waiting jobs, sfair cannot tell whether the script sets a nice value, and assumes that it does not"
            ));
        }
        Ok(Self { data: changed, pricer, jobs, notes })
    }

    /// What is missing from the priorities, which `notes` say too.
    pub fn gap(&self) -> Option<String> {
        gaps(self.data, &self.pricer)
    }

    pub fn entries(&self) -> Vec<QueueEntry<'_>> {
        order(&self.jobs, &self.pricer)
    }

    /// squeue's word for each of `entries`, which are in the scheduler's order. `None` where it is not known.
    pub fn reasons(&self, entries: &[QueueEntry]) -> Result<Vec<Option<String>>> {
        let (at, mut running_tasks) = (self.pricer.at, HashMap::<i64, i64>::default());
        for job in self.jobs.iter().filter(|job| job.is_running(at, self.data.cluster.as_of)) {
            *running_tasks.entry(job.queue_id()).or_default() += 1;
        }
        let limits = LimitState::new(self.data, at, CountersFor::Limited)?;
        let (mut limited, mut blocked) = (HashMap::<(&Ask, &str), Option<String>>::default(), HashSet::default());
        let mut reasons = Vec::new();
        for entry in entries {
            let job = entry.job();
            let running = running_tasks.get(&job.queue_id()).copied().unwrap_or(0);
            reasons.push(if job.throttle.is_some_and(|throttle| running >= throttle) {
                Some(THROTTLED.into())
            } else if !entry.is_eligible {
                HOLDS.iter().any(|hold| job.reason.starts_with(hold)).then(|| job.reason.to_string())
            } else {
                let run = || Run { submit: Some(job.submit), ..job.ask.as_run(entry.partition, &job.ask.tres) };
                let limit =
                    limited.entry((&job.ask, entry.partition)).or_insert_with(|| limits.holding(&run())).clone();
                limit.or_else(|| {
                    entry.place.map(|_| if blocked.insert(entry.partition) { "Resources" } else { "Priority" }.into())
                })
            });
        }
        Ok(reasons)
    }
}

/// What is missing from the priorities, and what stands in for them.
fn gaps(data: &ClusterData, pricer: &Pricer) -> Option<String> {
    let (name, settings) = (&data.cluster.name, pricer.settings);
    let remedy = "give slurm.conf to pull or import with --slurm-conf";
    if settings.assumed {
        Some(format!("the priority weights of {name} are not known, so neither are priorities or places; {remedy}"))
    } else if settings.basic_priority {
        Some(format!("{name} has priority/basic, so jobs go in order of submission"))
    } else if settings.priority_weights.is_empty() {
        Some(format!("{name} has no PriorityWeight set, so jobs go in order of submission"))
    } else {
        let has_no_nodes = settings.partitions.values().all(|partition| partition.nodes.is_empty());
        has_no_nodes.then(|| {
            format!("the nodes of {name} are not known, so the partition and TRES terms may be wrong; {remedy}")
        })
    }
}
