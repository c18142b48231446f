//! Why a job waits or once waited, why one went before another, and what orders the queue.

pub mod contest;
pub mod job;
mod obstructions;
pub mod outlook;
pub mod own_jobs;
pub mod queued;
pub mod versus;
pub mod weights;
pub mod words;

use self::contest::is_limit;
use crate::engine::queue::jobs::{Job, THROTTLED};
use crate::engine::view::RunView;
use crate::model::run::{Run, Source};
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time};

/// A shorter wait is only the time that the scheduler takes to come round.
pub const NOTICEABLE: i64 = MINUTE;

/// What keeps a job from being eligible.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Hold,
    Dependency,
    BeginTime,
    Requeue,
    Throttle,
    Reservation,
}

impl Obstacle {
    pub fn name(self) -> &'static str {
        ["hold", "dependency", "begin time", "requeue", "throttle", "reservation"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitState {
    Waiting,
    Started,
    /// It ended without having started.
    Cancelled,
}

/// One run's wait up to an instant, as far as its own row tells it.
#[derive(Debug, Clone)]
pub struct Wait<'r> {
    pub run: &'r Run,
    pub submit: Time,
    /// `None` if it had not become eligible by `until`.
    pub eligible: Option<Time>,
    /// When it started or was cancelled, or else the instant.
    pub until: Time,
    pub state: WaitState,
    /// What the row shows to have kept it from being eligible. There can have been more.
    pub obstacles: Vec<Obstacle>,
}

impl<'r> Wait<'r> {
    /// Of those of a job's `runs` that had been submitted by `at`. The rows that carry on from a resize have none.
    pub fn of_each(view: &RunView, runs: &'r [Run], at: Time) -> Vec<Self> {
        let ends: foldhash::HashSet<_> = runs.iter().map(|run| (run.job_id, run.end)).collect();
        let mut waits = Vec::new();
        for run in runs.iter().filter(|&run| view.resumed_at(run).is_none()) {
            let Some(submit) = run.submit.filter(|&submit| submit <= at) else { continue };

            let (until, state) = match run.start.or(run.end).filter(|&end| end <= at) {
                Some(start) if view.has_run(run) => (start.max(submit), WaitState::Started),
                Some(end) => (end.max(submit), WaitState::Cancelled),
                None => (at, WaitState::Waiting),
            };
            let eligible = view.wait(run).map(|wait| wait.from.max(submit));
            let eligible = match state {
                WaitState::Started => eligible.map(|eligible| eligible.min(until)),
                _ => eligible.filter(|&eligible| eligible <= until),
            };
            let is_requeued = run.end != run.submit && ends.contains(&(run.job_id, run.submit));
            waits.push(Self { run, submit, eligible, until, state, obstacles: obstacles(run, is_requeued) });
        }
        waits
    }

    pub fn seconds(&self) -> i64 {
        self.until - self.submit
    }

    /// `None` where the row has no eligible time, so that the whole wait is taken to have been in the queue.
    pub fn ineligible_seconds(&self) -> Option<i64> {
        match self.eligible {
            Some(eligible) => self.run.eligible.map(|_| eligible - self.submit),
            None => Some(self.seconds()),
        }
    }

    /// The seconds since it became eligible.
    pub fn queued_seconds(&self) -> i64 {
        self.eligible.map_or(0, |eligible| self.until - eligible)
    }

    /// The reason that slurmdbd keeps, unless it is about the queue or about being eligible.
    pub fn other_reason(&self) -> Option<&'r str> {
        let reason = self.run.reason.as_str();
        let is_usual = ["", "None", "Priority", "Resources"].contains(&reason) || obstacle_of(reason).is_some();
        (is_limit(reason) || !is_usual).then_some(reason)
    }

    /// Whether the reason that slurmdbd keeps is one that made it ineligible.
    pub fn has_recorded_obstacle(&self) -> bool {
        obstacle_of(&self.run.reason).is_some()
    }

    fn is_of(&self, job: &Job) -> bool {
        (job.id, &job.label(), job.submit) == (self.run.job_id, &self.run.job_label, self.submit)
    }
}

fn obstacle_of(reason: &str) -> Option<Obstacle> {
    let words = [
        ("JobHeld", Obstacle::Hold),
        ("JobHold", Obstacle::Hold),
        ("Dependency", Obstacle::Dependency),
        ("BeginTime", Obstacle::BeginTime),
        (THROTTLED, Obstacle::Throttle),
        ("Reservation", Obstacle::Reservation),
    ];
    words.into_iter().find(|(word, _)| reason.starts_with(word)).map(|(_, obstacle)| obstacle)
}

fn obstacles(run: &Run, is_requeued: bool) -> Vec<Obstacle> {
    // The command line's options have had their effect by the time that a job is requeued.
    let options = run.scheduling_options();
    let has_option = |name| !is_requeued && options.split(' ').any(|option| option.split('=').next() == Some(name));
    let recorded = match obstacle_of(&run.reason) {
        Some(Obstacle::BeginTime) if is_requeued => None,
        recorded => recorded,
    };
    let signs = [
        (Obstacle::Hold, has_option("hold") || run.priority == Some(0) && run.source == Source::Slurmdbd),
        (Obstacle::Dependency, has_option("dependency")),
        (Obstacle::BeginTime, has_option("begin")),
        (Obstacle::Requeue, is_requeued),
        (Obstacle::Throttle, run.array_throttle.is_some()),
        (Obstacle::Reservation, false),
    ];
    let shown = signs.into_iter().filter(|&(obstacle, has_sign)| has_sign || recorded == Some(obstacle));
    shown.map(|(obstacle, _)| obstacle).collect()
}
