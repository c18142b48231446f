//! Why one job went before another, as things stood when the first of them started.

use super::contest::{Contender, OrderCause, PriorityHistory, is_limit, share_nodes, why_first};
use super::obstructions::Obstructions;
use super::{Wait, WaitState};
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::Job;
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::last_calculation;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::settings::Settings;
use crate::model::time::{DAY, Time, Window};
use crate::queue::Queue;

/// The jobs of this long before show what the two would be given, and from when they gained age.
const LOOK_BACK: i64 = 7 * DAY;

/// Why two jobs did not compete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Apart {
    /// These three are said of the second job, at the deciding instant.
    NotSubmitted,
    NotEligible,
    Cancelled,
    OtherNodes,
    Reservation,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WaitVerdict {
    Apart(Apart),
    Competed(OrderCause),
    /// They are in different partitions, whose nodes are not known.
    UnknownNodes,
}

impl WaitVerdict {
    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::Apart(_) => Some("not competing"),
            Self::Competed(cause) => cause.name(),
            Self::UnknownNodes => None,
        }
    }
}

pub struct JobVersus<'r> {
    /// The one that went first, or that is ahead while both wait, and then the other.
    pub waits: [Wait<'r>; 2],
    /// Otherwise neither has started, and neither is known to be ahead.
    pub has_first: bool,
    /// When the first started, or else the instant that was asked about.
    pub at: Time,
    pub verdict: WaitVerdict,
    /// In the order of `waits`, if they competed.
    pub contenders: Option<[Contender; 2]>,
}

impl<'r> JobVersus<'r> {
    /// Between the `runs` of the jobs with these `ids`, up to `at`.
    pub fn new(data: &ClusterData, ids: [&str; 2], runs: &'r [Vec<Run>; 2], at: Time) -> Result<Self> {
        let (view, at) = (data.view()?, at.min(data.cluster.as_of));
        let waits = runs.each_ref().map(|runs| Wait::of_each(&view, runs, at));
        if let Some(side) = waits.iter().position(Vec::is_empty) {
            return Err(match runs[side].iter().find_map(|run| run.submit) {
                Some(submit) => Error::new(format!(
                    "job {} was not submitted until {}",
                    ids[side],
                    submit.spoken(data.cluster.zone)
                ))
                .hint("leave out --at, or give a later time"),
                None => Error::new(format!("the records do not say when job {} was submitted", ids[side]))
                    .hint("import sacct's output with the fields Submit and Eligible"),
            });
        }
        Self::between(data, &waits[0], if ids[0] == ids[1] { &[] } else { &waits[1] }, at)
    }

    fn between(data: &ClusterData, one: &[Wait<'r>], other: &[Wait<'r>], at: Time) -> Result<Self> {
        let waits = deciding_pair(one, other)
            .ok_or_else(|| Error::new("--job and --vs-job name the same job").hint("give --vs-job another job's id"))?;
        let (has_first, at) = match waits[0].state {
            WaitState::Started => (true, waits[0].until),
            _ => (false, at),
        };
        let settings = data.cluster.settings.at(at);
        let mut versus = Self { waits, has_first, at, verdict: WaitVerdict::UnknownNodes, contenders: None };
        // This also refuses a cluster whose scheduler is not Slurm.
        let jobs = prepared::load(data, Window::new(at - LOOK_BACK, at))?;
        match (absence(&versus.waits[1], at), common_partitions(settings, &versus.waits)) {
            (_, Err(verdict @ WaitVerdict::Apart(_))) | (None, Err(verdict)) => versus.verdict = verdict,
            (Some(apart), _) => {
                versus.has_first |= absence(&versus.waits[0], at).is_none();
                versus.verdict = WaitVerdict::Apart(apart);
            }
            (None, Ok(partitions)) if has_first => versus.at_the_start(data, jobs, partitions)?,
            (None, Ok(partitions)) => versus.in_the_queue(data, partitions)?,
        }
        Ok(versus)
    }

    fn at_the_start(&mut self, data: &ClusterData, mut jobs: Vec<Job>, partitions: [&str; 2]) -> Result<()> {
        let (at, settings, places) = (self.at, data.cluster.settings.at(self.at), self.places_in(&jobs)?);
        // Slurm does not record when it last worked priorities out, so there are other times to try.
        let instants = [last_calculation(data, at), at - settings.calc_period, at];
        let history = PriorityHistory::new(data, instants.into(), &mut jobs, &places)?;
        let obstructions = Obstructions::new(data, &jobs[places[1]], partitions[1], &jobs, Window::new(at, at + 1))?;
        let is_together = self.waits[1].state == WaitState::Started && self.waits[1].until == at;
        let contenders =
            |at| [0, 1].map(|side| Contender::new(history.nearest(at), &jobs[places[side]], partitions[side], at));
        if is_together {
            self.by_order(settings, contenders(instants[0]));
            return Ok(());
        }
        let judged =
            instants.map(contenders).map(|both| (why_first(settings, &both[0], &both[1], obstructions.at(at)), both));
        let (cause, both) =
            judged.iter().find(|(cause, _)| *cause != OrderCause::Unknown).unwrap_or(&judged[0]).clone();
        (self.verdict, self.contenders) = (WaitVerdict::Competed(cause), Some(both));
        Ok(())
    }

    fn in_the_queue(&mut self, data: &ClusterData, partitions: [&str; 2]) -> Result<()> {
        let queue = Queue::new(data, self.at)?;
        let (calculator, places, entries) = (&queue.calculator, self.places_in(&queue.jobs)?, queue.entries());
        let reasons = queue.reasons(&entries)?;
        let limit = |side: usize| {
            let is_own = |task: &&Job| task.index == places[side];
            let own =
                entries.iter().position(|entry| entry.partition == partitions[side] && entry.tasks.iter().any(is_own));
            reasons[own?].as_deref().filter(|reason| is_limit(reason)).map(Text::from)
        };
        let both = [0, 1].map(|side| Contender::new(calculator, &queue.jobs[places[side]], partitions[side], self.at));
        match [limit(0), limit(1)] {
            [None, Some(limit)] => self.settle(OrderCause::Limit(limit), both, false),
            [Some(limit), None] => self.settle(OrderCause::Limit(limit), both, true),
            _ => self.by_order(calculator.settings, both),
        }
        Ok(())
    }

    fn by_order(&mut self, settings: &Settings, both: [Contender; 2]) {
        match (both[0].lead_over(&both[1]), both[1].lead_over(&both[0])) {
            (Some(cause), _) if !settings.assumed => self.settle(cause, both, false),
            (_, Some(cause)) if !settings.assumed => self.settle(cause, both, true),
            _ => self.verdict = WaitVerdict::Competed(OrderCause::Unknown),
        }
    }

    fn settle(&mut self, cause: OrderCause, mut both: [Contender; 2], is_reversed: bool) {
        if is_reversed {
            self.waits.reverse();
            both.reverse();
        }
        (self.has_first, self.verdict, self.contenders) = (true, WaitVerdict::Competed(cause), Some(both));
    }

    fn places_in(&self, jobs: &[Job]) -> Result<[usize; 2]> {
        let place = |wait: &Wait| {
            let missing = || Error::new(format!("the times of job {} contradict each other", wait.run.job_label));
            jobs.iter().position(|job| wait.is_of(job)).ok_or_else(missing)
        };
        Ok([place(&self.waits[0])?, place(&self.waits[1])?])
    }
}

/// Why the scheduler could not have started the run `at` that time, if it was not in the queue.
fn absence(wait: &Wait, at: Time) -> Option<Apart> {
    if wait.submit > at {
        Some(Apart::NotSubmitted)
    } else if wait.state == WaitState::Cancelled && wait.until <= at {
        Some(Apart::Cancelled)
    } else {
        wait.eligible.is_none_or(|eligible| eligible > at).then_some(Apart::NotEligible)
    }
}

/// An array or a requeued job has several waits. The earliest start of one job while the other was eligible decides;
/// without one, each job's earliest start does. The one that started first comes first.
fn deciding_pair<'r>(one: &[Wait<'r>], other: &[Wait<'r>]) -> Option<[Wait<'r>; 2]> {
    let rank = |wait: &Wait| match wait.state {
        WaitState::Started => (0, wait.until),
        WaitState::Waiting => (1, wait.eligible.unwrap_or(Time::NEVER)),
        WaitState::Cancelled => (2, wait.until),
    };
    let mut all: Vec<(&Wait, &[Wait])> =
        one.iter().map(|wait| (wait, other)).chain(other.iter().map(|wait| (wait, one))).collect();
    all.sort_by_key(|(wait, _)| rank(wait));
    let is_other_job = |first: &Wait, second: &Wait| first.run.job_label != second.run.job_label;
    for (first, rivals) in all.iter().take_while(|(wait, _)| wait.state == WaitState::Started) {
        let was_passed = |second: &&Wait| second.until >= first.until && absence(second, first.until).is_none();
        let passed = rivals.iter().filter(was_passed).filter(|second| is_other_job(first, second));
        if let Some(second) = passed.min_by_key(|second| rank(second)) {
            return Some([Wait::clone(first), second.clone()]);
        }
    }
    all.into_iter().find_map(|(first, rivals)| {
        let second = rivals.iter().filter(|second| is_other_job(first, second)).min_by_key(|second| rank(second))?;
        Some([first.clone(), second.clone()])
    })
}

/// A partition of each job, such that the two share nodes. The same one is preferred.
fn common_partitions<'r>(settings: &Settings, waits: &[Wait<'r>; 2]) -> std::result::Result<[&'r str; 2], WaitVerdict> {
    let [one, other] = [waits[0].run, waits[1].run];
    if one.reservation_id != other.reservation_id {
        return Err(WaitVerdict::Apart(Apart::Reservation));
    }
    let mut pairs = Vec::new();
    for own in one.partition.split(',') {
        pairs.extend(other.partition.split(',').map(|other| ([own, other], share_nodes(settings, own, other))));
    }
    match pairs.iter().filter(|(_, shares)| *shares == Some(true)).min_by_key(|([own, other], _)| own != other) {
        Some(&(pair, _)) => Ok(pair),
        None if pairs.iter().any(|(_, shares)| shares.is_none()) => Err(WaitVerdict::UnknownNodes),
        None => Err(WaitVerdict::Apart(Apart::OtherNodes)),
    }
}
