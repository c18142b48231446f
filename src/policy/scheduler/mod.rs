//! A model of Slurm's two schedulers, as a pure function from submissions to start times.
//!
//! The main scheduler starts jobs in order of priority until one does not fit, which blocks its partition. Backfill
//! starts later jobs that delay no job ahead of them.

mod backfill;
mod calendar;
mod cycle;
pub mod input;
pub mod nodes;
mod progress;
mod recorded;
mod replay;
mod spent;
pub mod state;
#[cfg(test)]
mod tests;

use self::backfill::Cycles;
use self::cycle::Planning;
use self::input::{Choice, Fairshare, Site, Submission};
use self::replay::ReplayedQueue;
use crate::model::time::{Time, Window};
use crate::policy::limits::counters::Counter;

/// How far a replay goes, and how much work it may do.
pub struct Bounds {
    pub window: Window,
    /// It can stop once the tasks of this many submissions, from the first on, have all started.
    pub watched: usize,
    /// It stops after this much work, in steps of a few nanoseconds.
    pub most_work: u64,
    /// The work that backfill may spend on its plans for each job that starts.
    pub allowance: u64,
}

/// A task's first start.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Start {
    pub submission: usize,
    pub task: usize,
    pub at: Time,
    /// From when no dependency or throttle stood in its way.
    pub eligible: Time,
}

/// What a replay reports as it goes.
pub enum Happening<'c> {
    Started(Start),
    /// A run is to hold its resources for this time.
    Holds(&'c Choice, Window),
    /// A run was ended early, and leaves this part of that time.
    Leaves(&'c Choice, Window),
}

pub struct Replayed {
    /// The time up to which it ran.
    pub reached: Time,
    pub work: u64,
    pub preemptions: usize,
    /// The runs that a `GrpTRESMins` ended.
    pub kills: usize,
    /// Each such limit that held back or ended a job, with the first time that it did.
    pub limits_reached: Vec<(Counter, Time)>,
    /// The part of the cycles of backfill with a job that fitted in which the plan was not whole and new.
    pub hurried: f64,
}

/// `submissions` are in order of submission, which decides between equal priorities. Each is taken when its time comes
/// and dropped when it has ended, so a long replay needs no more memory than a short one.
pub fn replay<'a>(
    site: &'a Site,
    submissions: impl IntoIterator<Item = Submission<'a>> + 'a,
    fairshare: impl Fairshare,
    bounds: &Bounds,
    report: impl FnMut(Happening) + 'a,
) -> Replayed {
    let submissions = Box::new(submissions.into_iter());
    let mut replay = ReplayedQueue::new(site, submissions, fairshare, bounds.window.from, Box::new(report));
    let mut planning = Planning::default();
    let reached = play(&mut replay, &mut planning, bounds);
    Replayed {
        reached,
        work: replay.state.work.get(),
        preemptions: replay.preemptions,
        kills: replay.kills,
        limits_reached: replay.spent.reached,
        hurried: planning.hurried as f64 / planning.cycles.max(1) as f64,
    }
}

/// Goes from event to event, and gives the time that it reached.
fn play(replay: &mut ReplayedQueue<impl Fairshare>, planning: &mut Planning, bounds: &Bounds) -> Time {
    let (site, Window { from, to }) = (replay.state.site, bounds.window);
    let mut cycles = Cycles::new(site.parameters.backfill_interval);
    let (mut calculated, mut unfinished) = (from - site.period, 0);
    loop {
        let now = replay.state.now;
        let mut is_changed = replay.end_runs() | replay.cancel_tasks() | replay.state.follow_unavailability();
        // While nothing waits, the periods are skipped. The last of them is made up for when a job arrives.
        let period_end = now - (now - from) % site.period;
        let is_recalculated = calculated < period_end && (!replay.queue.is_empty() || replay.next_arrival() <= now);
        if is_recalculated {
            calculated = period_end;
            is_changed |= replay.recalculate(period_end);
        }
        is_changed |= replay.follow_limits() | replay.admit_arrivals();
        if is_changed || is_recalculated {
            is_changed |= replay.main_pass(if is_recalculated { usize::MAX } else { site.parameters.queue_depth });
        }
        if now >= cycles.due {
            let tested = replay.tested();
            is_changed = replay.backfill_cycle(&tested, planning, bounds.allowance);
            cycles.ran(now, !tested.is_empty());
        }
        #[cfg(test)]
        replay.state.check();
        // Time alone changes a plan only through the window's far end and the limits on run minutes.
        if replay.queue.is_empty() {
            cycles.pause(now);
        } else if is_changed || is_recalculated {
            cycles.ask(now);
        }
        while unfinished < bounds.watched && replay.progress.has_nothing_to_start(unfinished) {
            unfinished += 1;
        }
        let event = match replay.next_event() {
            Time::NEVER if is_changed && cycles.due < Time::NEVER => cycles.due,
            Time::NEVER => return to,
            event => event,
        };
        let next_period = if replay.queue.is_empty() { Time::NEVER } else { period_end + site.period };
        replay.state.now = event.min(next_period).min(cycles.due).max(now);
        if replay.state.now >= to || unfinished == bounds.watched || replay.state.work.get() > bounds.most_work {
            return replay.state.now.min(to);
        }
    }
}
