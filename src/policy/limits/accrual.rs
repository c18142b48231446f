//! Which waiting jobs gain age, under limits such as `MaxJobsAccruePerUser`.
//!
//! Each task takes one of its scopes' places until it leaves the queue. A place that comes free goes to the job that
//! was submitted first, which gains age from that moment.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::model::time::Time;

#[derive(Debug, Clone, Copy)]
pub struct AccrualLimit {
    /// A place in `Counters`.
    pub scope: usize,
    pub most: i64,
}

#[derive(Default)]
struct Places {
    taken: i64,
    /// The jobs with a task that has no place yet.
    waiting: BTreeSet<usize>,
}

struct AccruingJob {
    limits: Vec<AccrualLimit>,
    /// For each task that has a place: from when it gains age.
    since: VecDeque<Time>,
    unplaced: usize,
}

/// Jobs are numbered in order of submission.
#[derive(Default)]
pub struct Accrual {
    scopes: HashMap<usize, Places>,
    jobs: HashMap<usize, AccruingJob>,
}

impl Accrual {
    /// More of a job's `tasks` become eligible. Those that find a place gain age from `since`.
    pub fn join(&mut self, job: usize, limits: &[AccrualLimit], tasks: usize, since: Time) {
        let new = || AccruingJob { limits: limits.to_vec(), since: VecDeque::new(), unplaced: 0 };
        self.jobs.entry(job).or_insert_with(new).unplaced += tasks;
        for limit in limits {
            self.scopes.entry(limit.scope).or_default().waiting.insert(job);
        }
        self.place(job, since);
    }

    /// From when the job's next task gains age. It is `Time::NEVER` while the task has no place, and `None` for a job
    /// that has not joined.
    pub fn since(&self, job: usize) -> Option<Time> {
        self.jobs.get(&job).map(|own| own.since.front().copied().unwrap_or(Time::NEVER))
    }

    /// The job's next task starts or is cancelled.
    pub fn leave(&mut self, job: usize, now: Time) {
        let Some(own) = self.jobs.get_mut(&job) else { return };
        let (had_place, limits) = (own.since.pop_front().is_some(), own.limits.clone());
        own.unplaced = own.unplaced.saturating_sub(usize::from(!had_place));
        let is_placed = own.unplaced == 0;
        if is_placed && own.since.is_empty() {
            self.jobs.remove(&job);
        }
        for limit in &limits {
            let places = self.scopes.entry(limit.scope).or_default();
            places.taken -= i64::from(had_place);
            if is_placed {
                places.waiting.remove(&job);
            }
        }
        for limit in limits.iter().filter(|_| had_place) {
            let mut first = 0;
            while self.scopes[&limit.scope].taken < limit.most
                && let Some(&next) = self.scopes[&limit.scope].waiting.range(first..).next()
            {
                self.place(next, now);
                first = next + 1;
            }
        }
    }

    /// Gives the job's tasks all the places that its limits leave.
    fn place(&mut self, job: usize, since: Time) {
        let Some(own) = self.jobs.get_mut(&job) else { return };
        let room = own.limits.iter().map(|limit| limit.most - self.scopes[&limit.scope].taken);
        let count = room.fold(own.unplaced as i64, i64::min).max(0);
        own.unplaced -= count as usize;
        own.since.extend(std::iter::repeat_n(since, count as usize));
        for limit in &own.limits {
            let places = self.scopes.entry(limit.scope).or_default();
            places.taken += count;
            if own.unplaced == 0 {
                places.waiting.remove(&job);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_place_goes_to_the_job_that_was_submitted_first_and_each_task_takes_one() {
        let (mut accrual, limits) = (Accrual::default(), [AccrualLimit { scope: 0, most: 2 }]);
        for (job, tasks, at) in [(0, 2, 10), (2, 1, 20), (1, 1, 30)] {
            accrual.join(job, &limits, tasks, Time(at));
        }
        let since = |accrual: &Accrual| [0, 1, 2].map(|job| accrual.since(job));
        assert_eq!(since(&accrual), [Time(10), Time::NEVER, Time::NEVER].map(Some));
        accrual.leave(0, Time(40));
        assert_eq!(since(&accrual), [Time(10), Time(40), Time::NEVER].map(Some));
        accrual.leave(0, Time(50));
        assert_eq!(since(&accrual), [None, Some(Time(40)), Some(Time(50))]);
    }
}
