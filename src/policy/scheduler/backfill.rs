//! Backfill's plan, which it builds from nothing in each cycle. It promises whole nodes to waiting jobs, and a job
//! further back may use such a node only if its time limit ends before the promise begins.

use super::input::Choice;
use super::nodes::{NodeAllocation, NodeSet};
use super::state::SchedulerState;
use crate::model::time::{Time, Window};

/// When backfill runs. While it has jobs to plan for, one cycle follows another at its interval. Otherwise it waits
/// for a change, and then runs at once. A replay plays only the cycles that follow a change.
pub struct Cycles {
    interval: Option<i64>,
    /// The time of one cycle of those that follow each other, or else of the last one.
    last: Time,
    is_steady: bool,
    /// The next cycle that is to be played.
    pub due: Time,
}

impl Cycles {
    /// `interval` is `None` without backfill.
    pub fn new(interval: Option<i64>) -> Self {
        Self { interval, last: Time::DAWN, is_steady: false, due: Time::NEVER }
    }

    pub fn ran(&mut self, now: Time, had_jobs: bool) {
        (self.last, self.is_steady, self.due) = (now, had_jobs, Time::NEVER);
    }

    /// Something has changed.
    pub fn ask(&mut self, now: Time) {
        let Some(interval) = self.interval else { return };
        self.due = self.due.min((self.last_before(now) + interval).max(now + 1));
    }

    /// Nothing waits.
    pub fn pause(&mut self, now: Time) {
        (self.last, self.is_steady, self.due) = (self.last_before(now), false, Time::NEVER);
    }

    fn last_before(&self, now: Time) -> Time {
        self.interval.filter(|_| self.is_steady).map_or(self.last, |interval| now - (now - self.last) % interval)
    }
}

/// Whole nodes that are kept for a waiting job.
#[derive(Clone)]
pub struct Promise {
    window: Window,
    nodes: Vec<usize>,
}

pub struct BackfillPlan {
    promises: Vec<Promise>,
    /// For each shape, the shortest time limit that failed to fit in this cycle. Longer ones need no second try.
    too_long: Vec<i64>,
}

pub enum BackfillResult {
    StartsNow(NodeAllocation),
    Promised(Promise),
    /// It fits nowhere within the window.
    Unplanned,
}

impl BackfillPlan {
    pub fn new(state: &SchedulerState) -> Self {
        Self { promises: Vec::new(), too_long: vec![i64::MAX; state.site.shapes.len()] }
    }

    /// A preemption can leave more room than there was.
    pub fn forget_misfits(&mut self) {
        self.too_long.fill(i64::MAX);
    }

    pub fn keep(&mut self, promise: Promise) {
        self.promises.push(promise);
    }

    /// The nodes that are neither closed nor promised from `start` to the job's time limit.
    pub fn usable(&self, state: &SchedulerState, choice: &Choice, start: Time) -> NodeSet {
        let mut usable = state.open_nodes(choice, start);
        for Promise { window, nodes } in &self.promises {
            if start < window.to && window.from <= start + choice.time_limit {
                nodes.iter().for_each(|&node| usable.set(node, false));
                state.spend(nodes.len());
            }
        }
        state.spend(self.promises.len() + 20);
        usable
    }

    /// The nodes on which the job may start now, if they are enough.
    pub fn room_now(&mut self, state: &SchedulerState, choice: &Choice) -> Option<NodeSet> {
        let too_long = self.too_long[choice.shape];
        if choice.time_limit >= too_long && choice.reservation.is_none() {
            return None;
        }
        if too_long == i64::MAX && !state.fits_now(choice, &state.shape(choice).allowed) {
            self.too_long[choice.shape] = 0;
            return None;
        }
        let usable = Some(self.usable(state, choice, state.now)).filter(|usable| state.fits_now(choice, usable));
        if usable.is_none() && choice.reservation.is_none() {
            self.too_long[choice.shape] = choice.time_limit;
        }
        usable
    }

    /// The first time after `start` at which a promise or a reservation ends on a node that the job may use.
    fn next_opening(&self, state: &SchedulerState, choice: &Choice, start: Time) -> Time {
        let (allowed, mut first) = (&state.shape(choice).allowed, Time::NEVER);
        for Promise { window, nodes } in &self.promises {
            if start < window.to && window.to < first && nodes.iter().any(|&node| allowed.contains(node)) {
                first = window.to;
            }
        }
        let ahead = Window::new(start, first.min(state.now + state.site.parameters.window + choice.time_limit));
        let reserved = state.calendar.reservations(ahead, choice.reservation, choice.time_limit);
        let reserved = reserved.inspect(|_| state.spend(4)).filter(|(one, _)| one.nodes.meets(allowed));
        reserved.map(|(_, opening)| opening).fold(first, Time::min)
    }

    /// The job's earliest start, and its nodes.
    pub fn find(&self, state: &SchedulerState, choice: &Choice) -> BackfillResult {
        let (parameters, mut from) = (&state.site.parameters, state.now);
        let (rounded, last) = (|time: Time| time - time.0 % parameters.resolution, state.now + parameters.window);
        while from <= last {
            let opening = self.next_opening(state, choice, from);
            let usable = self.usable(state, choice, from);
            let Some((start, allocation)) = state.earliest(choice, &usable, opening.min(last)) else {
                from = opening;
                continue;
            };
            let start = start.max(from);
            if start == state.now {
                let allocation = state.within_node_limits(choice, &usable, allocation);
                return allocation.map_or(BackfillResult::Unplanned, BackfillResult::StartsNow);
            }
            // The job's time limit may reach into promises that an earlier start would have missed.
            let usable = self.usable(state, choice, start);
            if allocation.iter().all(|&(node, _)| usable.contains(node)) {
                let window = Window::new(rounded(start), rounded(start + choice.time_limit));
                return BackfillResult::Promised(Promise {
                    window,
                    nodes: allocation.into_iter().map(|(node, _)| node).collect(),
                });
            }
            from = start;
        }
        BackfillResult::Unplanned
    }
}
