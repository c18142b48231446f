//! Waits by group, and how far to trust them.

use std::collections::BTreeMap;

use super::{Outcome, Played, Simulation};
use crate::engine::queue::jobs::Job;
use crate::model::Text;
use crate::model::tres::{CPU, Tres};
use crate::usage::{self, Key};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    Usage(Key),
    /// The CPUs asked for: 1, 2 to 4, 5 to 16 and so on.
    Size,
    Job,
}

impl GroupBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Usage(key) => key.name(),
            Self::Size => "size",
            Self::Job => "job",
        }
    }
}

pub struct JobGroup {
    /// In the order of the keys.
    pub names: Vec<Text>,
    pub jobs: Vec<usize>,
}

/// In seconds from submission, over the jobs that start. They are `None` if none does.
#[derive(Debug, Clone, Copy)]
pub struct SimulatedWaits {
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    /// The jobs that wait longer than `PriorityMaxAge`, or never start.
    pub starved: usize,
    pub unstarted: usize,
}

/// By how many seconds a change lengthens a group's mean wait.
#[derive(Debug, Clone, Copy)]
pub struct Difference {
    pub seconds: f64,
    /// Two standard deviations about its mean over all replays, and at least as far as `seconds`. `None` without repeats.
    pub range: Option<(f64, f64)>,
}

impl Difference {
    /// Whether it stands out from the noise.
    pub fn is_clear(&self) -> bool {
        self.range.map_or(self.seconds != 0.0, |(low, high)| low > 0.0 || high < 0.0)
    }
}

impl Simulation<'_> {
    /// In order of their names.
    pub fn groups(&self, by: &[GroupBy]) -> Vec<JobGroup> {
        let mut groups = BTreeMap::<Vec<(i64, Text)>, Vec<usize>>::new();
        for &index in &self.counted {
            groups.entry(by.iter().map(|&key| self.name(key, &self.jobs[index])).collect()).or_default().push(index);
        }
        groups
            .into_iter()
            .map(|(names, jobs)| JobGroup { names: names.into_iter().map(|(_, name)| name).collect(), jobs })
            .collect()
    }

    /// With a number to sort by.
    fn name(&self, key: GroupBy, job: &Job) -> (i64, Text) {
        match key {
            GroupBy::Usage(Key::Account) => (0, job.ask.account.clone()),
            GroupBy::Usage(Key::User) => (0, job.ask.user.clone()),
            GroupBy::Usage(Key::Partition) => (0, job.ask.partitions.clone()),
            GroupBy::Usage(Key::Qos) => (0, job.ask.qos.clone()),
            GroupBy::Usage(key) => (0, usage::label(self.data, key, job.submit)),
            GroupBy::Job => (job.id, job.label.clone()),
            GroupBy::Size => match Tres::from_stored(&job.ask.tres).count(CPU).min(1 << 40) {
                ..=1 => (1, "1".into()),
                cpus => {
                    let below = 4_i64.pow((cpus - 1).ilog(4));
                    (below + 1, format!("{}-{}", below + 1, 4 * below).into())
                }
            },
        }
    }

    fn each_wait(&self, outcome: &Outcome, jobs: &[usize]) -> Vec<i64> {
        jobs.iter().filter_map(|&index| Some((outcome.starts[index]? - self.jobs[index].submit).max(0))).collect()
    }

    pub fn waits(&self, outcome: &Outcome, jobs: &[usize]) -> SimulatedWaits {
        let mut waits = self.each_wait(outcome, jobs);
        waits.sort_unstable();
        let quantile =
            |part: f64| waits.get(((waits.len() as f64 * part).ceil() as usize).max(1) - 1).map(|&wait| wait as f64);
        let starved = jobs.len() - waits.partition_point(|&wait| wait <= self.longest_age);
        SimulatedWaits {
            mean: mean(&waits),
            median: quantile(0.5),
            p95: quantile(0.95),
            starved,
            unstarted: jobs.len() - waits.len(),
        }
    }

    /// Each replay under the change is set against the one with no change that was perturbed in the same way.
    pub fn difference(&self, changed: &Played, jobs: &[usize]) -> Option<Difference> {
        let mean_wait = |outcome| mean(&self.each_wait(outcome, jobs));
        let pairs = changed.outcomes.iter().zip(&self.baseline.outcomes);
        let all: Vec<f64> =
            pairs.map(|(with, without)| Some(mean_wait(with)? - mean_wait(without)?)).collect::<Option<_>>()?;
        let (seconds, count) = (all[0], all.len() as f64);
        let middle = all.iter().sum::<f64>() / count;
        let spread = 2.0 * (all.iter().map(|one| (one - middle).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
        Some(Difference {
            seconds,
            range: (all.len() > 1).then(|| (seconds.min(middle - spread), seconds.max(middle + spread))),
        })
    }

    /// Each account's error in mean wait with no change, weighted by its jobs, as a part of all real waiting.
    /// `None` if jobs hardly waited, since a few seconds would then be a large part.
    pub fn error(&self) -> Option<f64> {
        let (mut wrong, mut real) = (0.0, 0.0);
        for JobGroup { jobs, .. } in self.groups(&[GroupBy::Usage(Key::Account)]) {
            let total = |outcome| mean(&self.each_wait(outcome, &jobs)).unwrap_or(0.0) * jobs.len() as f64;
            wrong += (total(&self.baseline.outcomes[0]) - total(&self.actual)).abs();
            real += total(&self.actual);
        }
        let least = 60.0 * self.counted.len() as f64;
        (real >= least || wrong >= least).then(|| wrong / real.max(1.0))
    }
}

fn mean(waits: &[i64]) -> Option<f64> {
    (!waits.is_empty()).then(|| waits.iter().sum::<i64>() as f64 / waits.len() as f64)
}
