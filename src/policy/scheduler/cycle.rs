//! One cycle of backfill.
//!
//! Planning for a deep queue on a large cluster takes real Slurm seconds in every cycle. So a replay earns an
//! allowance of work with each job that it starts. While that lasts, each cycle plans from nothing, as Slurm does.
//! Otherwise a cycle keeps the promises of the last plan.

use foldhash::HashMap;

use super::backfill::{BackfillPlan, BackfillResult, Promise};
use super::input::Fairshare;
use super::replay::{Entry, ReplayedQueue};

/// A cycle makes no more promises after this much work, as Slurm makes none after `bf_max_time`.
const MOST_WORK: u64 = 1_000_000;

#[derive(Default)]
pub struct Planning {
    /// The promises of the last plan, by submission and choice.
    standing: HashMap<(usize, usize), Vec<Promise>>,
    /// The work that planning has taken.
    spent: u64,
    pub cycles: usize,
    /// The cycles that kept the last plan, or did not finish their own.
    pub hurried: usize,
}

impl<'a, F: Fairshare> ReplayedQueue<'a, F> {
    /// The entries that backfill gets as far as.
    pub(super) fn tested(&mut self) -> Vec<Entry<'a>> {
        let parameters = &self.state.site.parameters;
        let (mut tested, mut by_user) = (Vec::new(), HashMap::default());
        let mut by_partition = vec![0; self.state.site.partitions.len()];
        for place in 0..self.queue.len() {
            let entry = self.queue[place];
            let mut of_user =
                (parameters.most_for_a_user < usize::MAX).then(|| by_user.entry(entry.choice.user).or_insert(0));
            let is_over = of_user.as_ref().is_some_and(|count| **count >= parameters.most_for_a_user);
            if !is_over
                && by_partition[entry.choice.partition] < parameters.most_for_a_partition
                && self.may_start(entry)
            {
                of_user.iter_mut().for_each(|count| **count += 1);
                by_partition[entry.choice.partition] += 1;
                tested.push(entry);
            }
            if tested.len() == parameters.most_tested {
                break;
            }
        }
        tested
    }

    /// Whether it started anything. `allowance` is the work that each start earns.
    pub(super) fn backfill_cycle(&mut self, tested: &[Entry<'a>], planning: &mut Planning, allowance: u64) -> bool {
        let (mut plan, started_before) = (BackfillPlan::new(&self.state), self.state.started);
        // Only starts outlive a cycle, so it ends with the last entry that could still start now.
        let mut rest = self.up_to_last_that_fits(tested, &mut plan);
        planning.cycles += usize::from(!rest.is_empty());
        if !rest.is_empty() && planning.spent <= allowance.saturating_mul(started_before as u64 + 100) {
            let work_before = self.state.work.get();
            planning.standing.clear();
            while let Some((&entry, later)) =
                rest.split_first().filter(|_| self.state.work.get() - work_before < MOST_WORK)
            {
                let promises = self.plan_for(entry, &mut plan);
                planning.standing.insert((entry.submission, entry.place), promises);
                rest = self.up_to_last_that_fits(later, &mut plan);
            }
            planning.spent += self.state.work.get() - work_before;
        }
        planning.hurried += usize::from(!rest.is_empty());
        for &entry in rest {
            self.start_if_room(entry, &mut plan);
            let (standing, waiting) = (
                planning.standing.get(&(entry.submission, entry.place)),
                self.progress.waiting_tasks(entry.submission),
            );
            standing.into_iter().flatten().take(waiting).for_each(|promise| plan.keep(promise.clone()));
        }
        self.tidy();
        self.state.started > started_before
    }

    fn up_to_last_that_fits<'e>(&self, entries: &'e [Entry<'a>], plan: &mut BackfillPlan) -> &'e [Entry<'a>] {
        let last = entries.iter().rposition(|Entry { choice, .. }| {
            plan.room_now(&self.state, choice).is_some()
                || (self.state.may_preempt(choice)
                    && self.state.place_over_victims(choice, &self.state.shape(choice).allowed).is_some())
        });
        &entries[..last.map_or(0, |last| last + 1)]
    }

    fn start_if_room(&mut self, entry: Entry<'a>, plan: &mut BackfillPlan) {
        while let Some(usable) = plan.room_now(&self.state, entry.choice)
            && self.may_start(entry)
            && let Some(allocation) = self.state.place_now(entry.choice, &usable)
            && let Some(allocation) = self.state.within_node_limits(entry.choice, &usable, allocation)
        {
            self.start(entry, allocation);
        }
        while self.state.may_preempt(entry.choice)
            && self.may_start(entry)
            && let Some(allocation) =
                self.preempt_for(entry.choice, &plan.usable(&self.state, entry.choice, self.state.now))
        {
            self.start(entry, allocation);
            plan.forget_misfits();
        }
    }

    /// Starts those of the entry's tasks that can start, and promises nodes to the next ones. It plans for more
    /// tasks than their array's throttle lets run.
    fn plan_for(&mut self, entry: Entry<'a>, plan: &mut BackfillPlan) -> Vec<Promise> {
        if !self.may_reserve(entry) || self.state.may_preempt(entry.choice) {
            self.start_if_room(entry, plan);
        }
        if !self.may_reserve(entry) {
            return Vec::new();
        }
        let (most, mut promises) = (self.state.site.parameters.most_for_an_array as usize, Vec::new());
        while self.may_start(entry) && promises.len() < self.progress.waiting_tasks(entry.submission).min(most) {
            match plan.find(&self.state, entry.choice) {
                BackfillResult::StartsNow(allocation) => self.start(entry, allocation),
                BackfillResult::Promised(promise) => {
                    plan.keep(promise.clone());
                    promises.push(promise);
                }
                BackfillResult::Unplanned => break,
            }
        }
        promises
    }
}
