//! Limits on past use during a replay: when each first holds a job back, and which running jobs it ends.

use super::input::Choice;
use super::state::{RunKey, SchedulerState};
use crate::model::time::Time;
use crate::policy::limits::counters::{Counter, LimitGate, Quantity};

#[derive(Default)]
pub struct SpentLimits<'a> {
    /// A gate for each `GrpTRESMins` that a job has met, and that Slurm enforces without `safe`.
    fatal: Vec<&'a LimitGate>,
    /// When the last look was taken. Slurm's counters move once in each calculation period.
    checked: Option<Time>,
    /// Each limit that has held back or ended a job, with the first time that it did.
    pub reached: Vec<(Counter, Time)>,
}

fn spent_gates(choice: &Choice) -> impl Iterator<Item = &LimitGate> {
    choice.gates.iter().filter(|gate| gate.counter.quantity == Quantity::Spent)
}

impl<'a> SpentLimits<'a> {
    pub fn meet(&mut self, choice: &'a Choice) {
        for gate in spent_gates(choice).filter(|gate| !gate.sets_aside) {
            if self.fatal.iter().all(|known| known.counter != gate.counter) {
                self.fatal.push(gate);
            }
        }
    }

    pub fn can_end_runs(&self) -> bool {
        !self.fatal.is_empty()
    }

    /// Gives the runs that are to be ended now.
    pub fn check(&mut self, state: &SchedulerState, waiting: impl Iterator<Item = &'a Choice>) -> Vec<RunKey> {
        if self.checked.is_some_and(|checked| state.now < checked + state.site.period) {
            return Vec::new();
        }
        self.checked = Some(state.now);
        let (is_full, mut doomed) = (|gate: &&LimitGate| !state.counters.has_room(gate, state.now), Vec::new());
        let mut note = |gate: &LimitGate| {
            if self.reached.iter().all(|(counter, _)| *counter != gate.counter) {
                self.reached.push((gate.counter, state.now));
            }
        };
        waiting.flat_map(spent_gates).filter(is_full).for_each(&mut note);
        for gate in self.fatal.iter().copied().filter(is_full) {
            // A job that was running when the replay began has no gates.
            let runs = state.runs_where(|choice| match choice.gates.is_empty() {
                true => choice.limit_use.counts_against(gate.counter),
                false => choice.gates.iter().any(|own| own.counter == gate.counter),
            });
            if !runs.is_empty() {
                note(gate);
            }
            doomed.extend(runs);
        }
        doomed
    }
}
