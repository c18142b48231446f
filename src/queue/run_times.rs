//! How much of their time limits people's jobs have used, and guesses for the jobs that have not ended.

use fastrand::Rng;
use foldhash::HashMap;

use crate::engine::queue::jobs::{Job, by_submission};

use crate::model::time::Time;

/// With fewer past submissions than this, a user is taken to be like everyone.
const ENOUGH: usize = 5;

/// Only the latest jobs are learned from.
const MOST_JOBS: usize = 30_000;

/// For one submission, the part of its time limit that each task used. The largest is last.
type Parts = Vec<f64>;

#[derive(Default)]
pub struct RunTimes<'j> {
    /// By user, or for everyone, and by whether the jobs had a limit. They are in order of their largest part.
    submissions: HashMap<(Option<&'j str>, bool), Vec<Parts>>,
    arrays: HashMap<i64, Parts>,
}

fn limit(job: &Job) -> i64 {
    job.ask.planned_seconds()
}

fn largest(parts: &Parts) -> f64 {
    parts.last().copied().unwrap_or(0.0)
}

/// The job's run time, if it had ended by `at`.
pub fn known(job: &Job, at: Time) -> Option<i64> {
    job.span().filter(|span| job.has_ended && span.to <= at).map(|span| span.seconds())
}

impl<'j> RunTimes<'j> {
    /// From those of `jobs` that had ended by `at`.
    pub fn new(jobs: &'j [Job], at: Time) -> Self {
        let (mut times, submitted) = (Self::default(), jobs.partition_point(|job| job.submit <= at));
        let jobs = &jobs[submitted.saturating_sub(MOST_JOBS)..submitted];
        for tasks in by_submission(jobs.iter().filter(|job| known(job, at).is_some())) {
            let mut parts: Parts =
                tasks.iter().filter_map(|task| Some(known(task, at)? as f64 / limit(task) as f64)).collect();
            parts.sort_by(f64::total_cmp);
            for user in [Some(tasks[0].ask.user.as_str()), None] {
                times.submissions.entry((user, tasks[0].ask.time_limit.is_some())).or_default().push(parts.clone());
            }
            times.arrays.extend(tasks[0].array().map(|array| (array, parts)));
        }
        times.submissions.values_mut().for_each(|all| all.sort_by(|a, b| largest(a).total_cmp(&largest(b))));
        times
    }

    /// A run time of more than `elapsed` seconds. Tasks that are given the same `luck` take after one past submission.
    pub fn draw(&self, job: &'j Job, elapsed: i64, luck: f64, rng: &mut Rng) -> i64 {
        let used = elapsed as f64 / limit(job) as f64;
        let longer = |user: Option<&'j str>, least: usize| {
            let all = self.submissions.get(&(user, job.ask.time_limit.is_some())).filter(|all| all.len() >= least)?;
            let longer = &all[all.partition_point(|parts| largest(parts) <= used)..];
            longer.get((luck * longer.len() as f64) as usize)
        };
        let own = job.array().and_then(|array| self.arrays.get(&array)).filter(|parts| largest(parts) > used);
        let model = own.or_else(|| longer(Some(&job.ask.user), ENOUGH)).or_else(|| longer(None, 1));
        let part =
            model.map_or(1.0, |parts| parts[rng.usize(parts.partition_point(|&part| part <= used)..parts.len())]);
        ((part.min(1.0) * limit(job) as f64) as i64).max(elapsed + 1)
    }
}
