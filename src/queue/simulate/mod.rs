//! The stored submissions, played through the model of the scheduler under the real policy and under others.

pub mod diagnosis;
pub mod gaps;
pub mod groups;
mod play;
pub mod words;

use rayon::prelude::*;

use self::gaps::NotModelled;
use self::play::Replays;
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::nightly::ExportedFormula;
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::last_calculation;
use crate::engine::queue::stored_priority;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Time, Window};
use crate::policy::multifactor::Ageing;
use crate::policy::scheduler::Start;

/// The jobs of this long after the window still compete with those that wait at its end.
const AFTERMATH: i64 = 14 * DAY;
/// All perturbed replays of one policy together play about this many jobs.
const JOBS_IN_REPEATS: usize = 300_000;

/// The cluster as it is, or with changes.
#[derive(Clone)]
pub struct Policy {
    /// The changes, in words.
    pub label: String,
    /// The same, each with the value that it replaces where that is known.
    pub proposal: String,
    pub data: ClusterData,
    /// It takes the place of Slurm's fairshare.
    pub export: Option<ExportedFormula>,
}

/// What really happened, or what happened in one replay.
pub struct Outcome {
    /// By job.
    pub starts: Vec<Option<Start>>,
    /// The part of the cluster's CPU time in the window that jobs held.
    pub utilisation: f64,
}

/// All replays under one policy.
pub struct Played {
    pub label: String,
    pub proposal: String,
    /// The first has the jobs as they were, and the others have them slightly perturbed.
    pub outcomes: Vec<Outcome>,
    /// The counted jobs that fit nowhere, or that are beyond a limit.
    pub impossible: Vec<usize>,
    pub preemptions: usize,
    /// The part of backfill's cycles that had no time for a whole new plan.
    hurried: f64,
}

pub struct Simulation<'a> {
    pub data: &'a ClusterData,
    pub window: Window,
    pub jobs: Vec<Job>,
    /// The jobs that were submitted within the window, and really started.
    pub counted: Vec<usize>,
    pub actual: Outcome,
    pub baseline: Played,
    pub changed: Vec<Played>,
    /// `PriorityMaxAge`. A job that waits longer gains nothing more by it, and is said to starve.
    pub longest_age: i64,
    pub gaps: Vec<NotModelled>,
    pub notes: Vec<String>,
}

/// How many replays are to be played in all, and a call for each that is done.
pub trait Progress: Sync {
    fn expect(&self, replays: usize);
    fn advance(&self);
}

/// The jobs that a replay of `window` meets, and the time from its start to its last submission.
fn load(data: &ClusterData, window: Window) -> Result<(Vec<Job>, Window)> {
    let cluster = &data.cluster;
    let loaded = Window::new(last_calculation(data, window.from), (window.to + AFTERMATH).min(cluster.as_of));
    let mut jobs = prepared::load(data, loaded)?;
    if cluster.settings.at(loaded.from).assumed {
        return Err(Error::new(format!("the priority weights and nodes of {} are not known", cluster.name))
            .hint("give slurm.conf, with its NodeName and PartitionName lines, to pull or import with --slurm-conf"));
    }
    stored_priority::learn_from(data, &mut jobs, |job| job.waited_until > loaded.from)?;
    // What carries on from a resize must hold its resources too.
    for job in jobs.iter_mut().filter(|job| job.irregularity == Some(Irregularity::Resized)) {
        job.ready = Some(job.submit);
    }
    Ok((jobs, loaded))
}

impl<'a> Simulation<'a> {
    /// `repeats` is the number of perturbed replays under each policy, if the size of the window is not to decide it.
    pub fn new(
        data: &'a ClusterData,
        window: Window,
        changes: &[Policy],
        repeats: Option<usize>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let cluster = &data.cluster;
        let (jobs, loaded) = load(data, window)?;
        let is_dropped = |job: &Job| {
            let key = job.span.map(|span| (job.id, span.from));
            changes.iter().any(|policy| key.is_some_and(|key| policy.data.overrides.dropped_runs.contains(&key)))
        };
        let is_submitted = |job: &&Job| {
            (window.from..window.to).contains(&job.submit) && job.irregularity != Some(Irregularity::Resized)
        };
        let counted: Vec<usize> = jobs
            .iter()
            .filter(is_submitted)
            .filter(|job| job.span.is_some() && !is_dropped(job))
            .map(|job| job.index)
            .collect();
        if counted.is_empty() {
            let [from, to] = [window.from, window.to].map(|time| time.spoken(cluster.zone));
            return Err(Error::new(format!(
                "no job that was submitted to {} from {from} to {to} has run",
                cluster.name
            ))
            .hint("give another window with --from and --to"));
        }
        let waiting = jobs.iter().filter(is_submitted).filter(|job| job.waited_until == Time::NEVER).count();

        let repeats =
            repeats.unwrap_or(if changes.is_empty() { 0 } else { (JOBS_IN_REPEATS / jobs.len()).clamp(3, 12) });
        let real = Policy { label: String::new(), proposal: String::new(), data: data.clone(), export: None };
        let policies: Vec<&Policy> = [&real].into_iter().chain(changes).collect();
        progress.expect(policies.len() * (1 + repeats));
        let replays =
            Replays { jobs: &jobs, counted: &counted, window, loaded, as_of: cluster.as_of, repeats, progress };
        let (actual, gaps, mut notes) = replays.survey(data)?;
        changes.iter().try_for_each(|policy| replays.check(policy).map(|more| notes.extend(more)))?;
        let mut changed = policies.par_iter().map(|policy| replays.play(policy, data)).collect::<Result<Vec<_>>>()?;
        if waiting > 0 {
            notes.push(format!(
                "the jobs that still wait when the data ends ({waiting} here) are replayed, but no mean counts them"
            ));
        }
        if changed[0].hurried >= 0.005 {
            notes.push(format!(
                "the queue is so long that in {:.0}% of backfill's cycles the replay keeps an earlier plan, or plans for the first jobs only",
                100.0 * changed[0].hurried
            ));
        }
        let longest_age = Ageing::of(cluster.settings.at(loaded.from)).longest;
        Ok(Self { data, window, baseline: changed.remove(0), changed, jobs, counted, actual, longest_age, gaps, notes })
    }

    /// Each policy with changes, or else the real one.
    pub fn variants(&self) -> &[Played] {
        if self.changed.is_empty() { std::slice::from_ref(&self.baseline) } else { &self.changed }
    }
}
