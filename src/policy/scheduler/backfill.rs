//! Backfill's plan, which it builds from nothing in each cycle. It promises whole nodes to waiting jobs, and a job
//! further back may use such a node only if its time limit ends before the promise begins.

use super::input::Choice;
use super::nodes::{Allocation, NodeSet};
use super::state::State;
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

#[derive(Default)]
pub struct Plan {
    promises: Vec<(Window, NodeSet)>,
}

pub enum Outcome {
    StartsNow(Allocation),
    Promised,
    /// It fits nowhere within the window.
    Unplanned,
}

impl Plan {
    /// The nodes that are neither closed nor promised from `start` to the job's time limit.
    pub fn usable(&self, state: &State, choice: &Choice, start: Time) -> NodeSet {
        let mut nodes = state.open_nodes(choice, start);
        for (window, promised) in &self.promises {
            if start < window.to && window.from <= start + choice.time_limit {
                nodes.remove_all(promised);
            }
        }
        nodes
    }

    /// The first time after `start` at which a promise or a reservation ends on a node that the job may use.
    fn next_opening(&self, state: &State, choice: &Choice, start: Time) -> Option<Time> {
        let reservations = state.site.closures.iter().filter(|closure| closure.reservation.is_some());
        let all = self
            .promises
            .iter()
            .map(|(window, nodes)| (window, nodes))
            .chain(reservations.map(|closure| (&closure.window, &closure.nodes)));
        let allowed = &state.shape(choice).allowed;
        all.filter(|(window, nodes)| window.to > start && nodes.meets(allowed)).map(|(window, _)| window.to).min()
    }

    /// Finds the job its earliest start, and promises it the nodes if that is not now.
    pub fn add(&mut self, state: &State, choice: &Choice) -> Outcome {
        let (parameters, mut from) = (&state.site.parameters, state.now);
        let rounded = |time: Time| time - time.0 % parameters.resolution;
        while from <= state.now + parameters.window {
            let opening = self.next_opening(state, choice, from).unwrap_or(Time::NEVER);
            let found = state.earliest(choice, &self.usable(state, choice, from));
            let Some((start, allocation)) =
                found.map(|(start, allocation)| (start.max(from), allocation)).filter(|(start, _)| *start <= opening)
            else {
                from = opening;
                continue;
            };
            if start == state.now {
                return Outcome::StartsNow(allocation);
            }
            // The job's time limit may reach into promises that an earlier start would have missed.
            let usable = self.usable(state, choice, start);
            if !allocation.iter().all(|&(node, _)| usable.contains(node)) {
                from = start;
            } else if start <= state.now + parameters.window {
                let window = Window::new(rounded(start), rounded(start + choice.time_limit));
                self.promises.push((window, allocation.into_iter().map(|(node, _)| node).collect()));
                return Outcome::Promised;
            } else {
                break;
            }
        }
        Outcome::Unplanned
    }
}
