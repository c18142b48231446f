//! The stored submissions, played through the model of the scheduler under the real policy and under others.

pub mod budget_words;
mod budgets;
pub mod diagnosis;
pub mod difference;
pub mod gaps;
pub mod groups;
pub mod night;
mod play;
pub mod words;

use self::budgets::BudgetOutcome;
use self::difference::Difference;
use self::gaps::NotModelled;
use self::groups::{GroupBy, JobGroup};
use self::night::{ExportedLimits, NightlyPolicy};
use self::play::Replays;
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::last_calculation;
use crate::engine::queue::stored_priority;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Time, Window};
use crate::model::units::Seconds;
use crate::policy::multifactor::Ageing;
use crate::queue::job_move::JobMove;

/// The jobs of this long after the window still compete with those that wait at its end.
const AFTERMATH: i64 = 14 * DAY;
/// All perturbed replays of one policy together play about this many jobs.
const JOBS_IN_REPEATS: usize = 300_000;

/// The cluster as it is, or with changes.
#[derive(Clone)]
pub struct Policy {
    /// The changes, much as they were given.
    pub label: String,
    /// Each in plain words, with what it replaces.
    pub proposal: Vec<String>,
    pub data: ClusterData,
    pub night: NightlyPolicy,
    pub moves: Vec<JobMove>,
}

impl Policy {
    pub fn unchanged(data: ClusterData) -> Self {
        Self { label: String::new(), proposal: Vec::new(), data, night: NightlyPolicy::default(), moves: Vec::new() }
    }
}

/// What is asked of a simulation.
pub struct SimulationRequest {
    pub window: Window,
    pub by: Vec<GroupBy>,
    /// The perturbed replays under each policy, if the size of the window is not to decide their number.
    pub repeats: Option<usize>,
    /// Each job's start is wanted, and not only its wait.
    pub keeps_starts: bool,
    /// Those that the site's nights really export. They follow the runs, and so hold under every policy.
    pub limits_in_force: Option<ExportedLimits>,
}

/// What really happened, or what happened in one replay.
pub struct Outcome {
    /// By job, in seconds from eligibility. A sweep holds many of these, so they are small.
    waits: Vec<u32>,
    /// By job. It is empty unless the starts were asked for.
    pub starts: Vec<Option<Time>>,
    /// The CPU-seconds that jobs held within the window, and their part of what the cluster had.
    held: f64,
    pub utilisation: f64,
}

impl Outcome {
    const UNSTARTED: u32 = u32::MAX;

    fn new(jobs: usize, keeps_starts: bool) -> Self {
        let starts = vec![None; if keeps_starts { jobs } else { 0 }];
        Self { waits: vec![Self::UNSTARTED; jobs], starts, held: 0.0, utilisation: 0.0 }
    }

    /// A job that stands for many tasks has several starts, and the first counts.
    fn add_start(&mut self, job: usize, at: Time, eligible: Time) {
        if self.wait(job).is_none() {
            self.waits[job] = (at - eligible).clamp(0, i32::MAX.into()) as u32;
            self.starts.get_mut(job).into_iter().for_each(|start| *start = Some(at));
        }
    }

    /// `None` for a job that does not start.
    pub fn wait(&self, job: usize) -> Option<i64> {
        Some(self.waits[job]).filter(|&wait| wait != Self::UNSTARTED).map(i64::from)
    }
}

/// All replays under one policy.
pub struct Played {
    pub label: String,
    pub proposal: Vec<String>,
    /// That of the replay with the jobs as they were. In the others they are slightly perturbed.
    pub outcome: Outcome,
    pub replays: usize,
    /// By group. `None` where no job starts both with the change and without.
    pub differences: Vec<Option<Difference>>,
    /// The CPU time that jobs gain within the window, if all replays agree that they gain or lose some.
    pub gain: Option<Seconds>,
    /// How many counted jobs fit nowhere, or are beyond a limit.
    pub impossible: usize,
    /// How many start only after the stored data ends.
    pub late: usize,
    /// The last night, if the nights can hold jobs beyond it.
    pub horizon: Option<Time>,
    pub preemptions: usize,
    pub kills: usize,
    /// Whose `GrpTRESMins` holds back or ends a job, and when it first does.
    pub limits_reached: Vec<(String, Time)>,
    pub budgets: Vec<BudgetOutcome>,
    /// The part of backfill's cycles that had no time for a whole new plan.
    hurried: f64,
}

impl Played {
    /// For the group at `place`.
    pub fn difference(&self, place: usize) -> Option<Difference> {
        *self.differences.get(place)?
    }
}

pub struct Simulation<'a> {
    pub data: &'a ClusterData,
    pub window: Window,
    pub jobs: Vec<Job>,
    /// The jobs that were submitted within the window, and really started.
    pub counted: Vec<usize>,
    pub by: Vec<GroupBy>,
    /// The counted jobs, in order of their groups' names.
    pub groups: Vec<JobGroup>,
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
        job.ready = job.submit;
    }
    Ok((jobs, loaded))
}

impl<'a> Simulation<'a> {
    pub fn new(
        data: &'a ClusterData,
        request: SimulationRequest,
        changes: &[Policy],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (cluster, SimulationRequest { window, by, repeats, keeps_starts, limits_in_force }) =
            (&data.cluster, request);
        let (jobs, loaded) = load(data, window)?;
        let is_dropped = |job: &Job| {
            let key = job.span().map(|span| (job.id, span.from));
            changes.iter().any(|policy| key.is_some_and(|key| policy.data.overrides.dropped_runs.contains(&key)))
        };
        let is_submitted = |job: &&Job| {
            (window.from..window.to).contains(&job.submit) && job.irregularity != Some(Irregularity::Resized)
        };
        let counted: Vec<usize> = jobs
            .iter()
            .filter(is_submitted)
            .filter(|job| job.span().is_some() && !is_dropped(job))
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
        progress.expect((1 + changes.len()) * (1 + repeats));
        let groups = groups::of(data, &jobs, &counted, &by);
        let replays = Replays {
            real: data,
            jobs: &jobs,
            counted: &counted,
            window,
            loaded,
            repeats,
            keeps_starts,
            limits_in_force,
            progress,
        };
        let (actual, gaps, mut notes) = replays.survey()?;
        for policy in changes {
            let more: Vec<String> = replays.check(policy)?.into_iter().filter(|note| !notes.contains(note)).collect();
            notes.extend(more);
        }
        let (baseline, changed) = replays.play_all(changes, &groups, &actual)?;
        if waiting > 0 {
            notes.push(format!(
                "the jobs that still wait when the data ends ({waiting} here) are replayed, but no mean counts them"
            ));
        }
        if baseline.hurried >= 0.005 {
            notes.push(format!(
                "the queue is so long that in {:.0}% of backfill's cycles the replay keeps an earlier plan, or plans for the first jobs only",
                100.0 * baseline.hurried
            ));
        }
        let longest_age = Ageing::of(cluster.settings.at(loaded.from)).longest;
        Ok(Self { data, window, baseline, changed, jobs, counted, by, groups, actual, longest_age, gaps, notes })
    }

    /// Each policy with changes, or else the real one.
    pub fn variants(&self) -> &[Played] {
        if self.changed.is_empty() { std::slice::from_ref(&self.baseline) } else { &self.changed }
    }
}
