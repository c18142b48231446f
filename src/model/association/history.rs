//! One association through time. Only its milestones are in memory, since a script can change its shares every hour.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Association, Shares};
use crate::model::history::{Dated, History};
use crate::model::time::{Time, Window};

pub type AssocState = Dated<Arc<Association>>;

/// Holds the states between milestones, and reads them when a question first needs them.
pub trait PastStates: Debug + Send + Sync {
    /// The states that began after `milestone` and hold at some time in `window`, its end included. Oldest first.
    fn after(&self, milestone: &AssocState, window: Window) -> Vec<Dated<Association>>;
}

/// Whether `later` gives the association another place in the tree: it is added, moved or removed.
pub fn is_milestone(earlier: &Association, later: &Association) -> bool {
    (earlier.id, &earlier.parent, earlier.created, earlier.deleted)
        != (later.id, &later.parent, later.created, later.deleted)
}

#[derive(Debug, Clone)]
pub struct AssocHistory {
    /// At least the first state, each milestone and the latest state.
    pub(in crate::model) in_memory: History<Arc<Association>>,
    pub(in crate::model) past: Option<Arc<dyn PastStates>>,
    /// A what-if's shares, which the past states have too.
    fixed_shares: Option<Shares>,
}

impl AssocHistory {
    pub fn new(in_memory: History<Arc<Association>>) -> Self {
        Self { in_memory, past: None, fixed_shares: None }
    }

    pub fn last(&self) -> &AssocState {
        self.in_memory.last()
    }

    /// Enough states to tell where the association stood in the tree at any time, but not its shares or limits.
    pub fn rows(&self) -> &[AssocState] {
        self.in_memory.rows()
    }

    pub fn at(&self, time: Time) -> Arc<Association> {
        let index = self.in_memory.index_at(time);
        let past = self.past_after(index, Window::new(time, time)).pop();
        past.map_or_else(|| Arc::clone(&self.rows()[index].value), |state| state.value)
    }

    /// As `rows`, with every state that holds at some time in `window`, its end included.
    pub fn rows_with(&self, window: Window) -> Vec<AssocState> {
        let mut states = Vec::new();
        for (index, milestone) in self.rows().iter().enumerate() {
            states.push(milestone.clone());
            states.append(&mut self.past_after(index, window));
        }
        states
    }

    /// The states between the row at `index` and the next that hold within `window`.
    fn past_after(&self, index: usize, window: Window) -> Vec<AssocState> {
        let (Some(past), Some([milestone, next])) = (&self.past, self.rows().get(index..index + 2)) else {
            return Vec::new();
        };
        let (from, to) = (window.from.max(milestone.valid_from + 1), window.to.min(next.valid_from - 1));
        let states = if from <= to { past.after(milestone, Window::new(from, to)) } else { Vec::new() };
        let share =
            |value: Association| Arc::new(Association { shares: self.fixed_shares.unwrap_or(value.shares), ..value });
        states.into_iter().map(|state| state.map(share)).collect()
    }

    /// Every state, to change it for a what-if.
    pub(in crate::model) fn states_mut(&mut self) -> impl Iterator<Item = &mut Association> {
        (self.in_memory, self.past) = (History::of_rows(self.rows_with(Window::ALWAYS)), None);
        self.in_memory.values_mut().map(Arc::make_mut)
    }

    pub(in crate::model) fn fix_shares(&mut self, shares: Shares) {
        self.in_memory.values_mut().for_each(|association| Arc::make_mut(association).shares = shares);
        self.fixed_shares = Some(shares);
    }
}
