//! Waits by group, and how far the replay is from the real ones.

use std::collections::BTreeMap;

use super::difference::Effect;
use super::{Outcome, Played, Simulation};
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Job, percentile};
use crate::model::Text;
use crate::model::tres::{CPU, Tres};
use crate::model::units::Seconds;
use crate::usage::{self, Key};

/// A group that waits less than this on average can be far off in percent, and yet hardly off.
const LEAST_TELLING_WAIT: f64 = 600.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    Usage(Key),
    /// The CPUs asked for: 1, 2 to 4, 5 to 16 and so on.
    Size,
}

impl GroupBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Usage(key) => key.name(),
            Self::Size => "size",
        }
    }

    /// With a number to sort by.
    fn of(self, data: &ClusterData, job: &Job) -> (i64, Text) {
        match self {
            Self::Usage(Key::Account) => (0, job.ask.account.as_str().into()),
            Self::Usage(Key::User) => (0, job.ask.user.as_str().into()),
            Self::Usage(Key::Partition) => (0, job.ask.partitions.as_str().into()),
            Self::Usage(Key::Qos) => (0, job.ask.qos.as_str().into()),
            Self::Usage(key) => (0, usage::label(data, key, job.submit)),
            Self::Size => match Tres::from_stored(&job.ask.tres).count(CPU).min(1 << 40) {
                ..=1 => (1, "1".into()),
                cpus => {
                    let below = 4_i64.pow((cpus - 1).ilog(4));
                    (below + 1, format!("{}-{}", below + 1, 4 * below).into())
                }
            },
        }
    }
}

pub struct JobGroup {
    /// In the order of the keys.
    pub names: Vec<Text>,
    pub jobs: Vec<usize>,
}

/// The `counted` jobs, in order of their groups' names.
pub fn of(data: &ClusterData, jobs: &[Job], counted: &[usize], by: &[GroupBy]) -> Vec<JobGroup> {
    let mut groups = BTreeMap::<Vec<(i64, Text)>, Vec<usize>>::new();
    for &index in counted {
        groups.entry(by.iter().map(|key| key.of(data, &jobs[index])).collect()).or_default().push(index);
    }
    let named = |(names, jobs): (Vec<(i64, Text)>, _)| JobGroup {
        names: names.into_iter().map(|(_, name)| name).collect(),
        jobs,
    };
    groups.into_iter().map(named).collect()
}

fn start_in_all(outcomes: &[&Outcome], jobs: &[usize]) -> impl Iterator<Item = usize> {
    jobs.iter().copied().filter(|&index| outcomes.iter().all(|outcome| outcome.wait(index).is_some()))
}

/// The mean wait in each outcome, over those of `jobs` that start in all. `None` if there are none.
pub fn mean_waits<const N: usize>(outcomes: [&Outcome; N], jobs: &[usize]) -> Option<[f64; N]> {
    let (mut sums, mut count) = ([0; N], 0);
    for index in start_in_all(&outcomes, jobs) {
        sums.iter_mut().zip(outcomes).for_each(|(sum, outcome)| *sum += outcome.wait(index).unwrap_or(0));
        count += 1;
    }
    (count > 0).then(|| sums.map(|sum| sum as f64 / f64::from(count)))
}

/// In seconds from eligibility. They are `None` if no job is compared.
#[derive(Debug, Clone, Copy)]
pub struct SimulatedWaits {
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    /// Of all the jobs: those that wait longer than `PriorityMaxAge`, or never start.
    pub starved: usize,
    pub unstarted: usize,
}

/// How far the groups' mean waits are from what happened, when replayed with no change.
pub struct ReplayError {
    /// Weighted by the groups' jobs, as a part of all real waiting.
    pub mean: f64,
    /// The same in seconds a job, where jobs really waited too little for a part of that to mean much.
    pub in_seconds: Option<Seconds>,
    /// The group that is furthest off, and by what part of its real wait.
    pub worst: Option<(Vec<Text>, f64)>,
}

impl Simulation<'_> {
    /// For each outcome. Their waits are those of the same jobs: the ones that start in all.
    pub fn waits(&self, outcomes: &[&Outcome], jobs: &[usize]) -> Vec<SimulatedWaits> {
        let compared: Vec<usize> = start_in_all(outcomes, jobs).collect();
        let of = |outcome: &&Outcome| {
            let mut waits: Vec<i64> = compared.iter().filter_map(|&index| outcome.wait(index)).collect();
            let each = || jobs.iter().map(|&index| outcome.wait(index));
            SimulatedWaits {
                mean: mean_waits([outcome], &compared).map(|[mean]| mean),
                median: percentile(&mut waits, 50).map(|wait| wait as f64),
                p95: percentile(&mut waits, 95).map(|wait| wait as f64),
                starved: each().filter(|wait| wait.is_none_or(|wait| wait > self.longest_age)).count(),
                unstarted: each().filter(Option::is_none).count(),
            }
        };
        outcomes.iter().map(of).collect()
    }

    /// Those of `jobs` that start with no change, and never with this one.
    pub fn shut_out(&self, changed: &Played, jobs: &[usize]) -> usize {
        let [without, with] = [&self.baseline.outcome, &changed.outcome];
        jobs.iter().filter(|&&index| without.wait(index).is_some() && with.wait(index).is_none()).count()
    }

    /// For the group at `place`.
    pub fn effect(&self, changed: &Played, place: usize) -> Effect {
        match self.shut_out(changed, &self.groups[place].jobs) {
            0 => changed.difference(place).map_or(Effect::Unclear, |difference| difference.effect()),
            _ => Effect::ShutOut,
        }
    }

    /// `None` if jobs hardly waited, since a few seconds would then be a large part.
    pub fn error(&self) -> Option<ReplayError> {
        let (mut wrong, mut total, mut parts) = (0.0, 0.0, Vec::new());
        for JobGroup { names, jobs } in &self.groups {
            // A group whose jobs the replay cannot start is wholly wrong.
            let unplayed = || mean_waits([&self.actual], jobs).map_or([0.0; 2], |[real]| [real, 0.0]);
            let [real, replayed] = mean_waits([&self.actual, &self.baseline.outcome], jobs).unwrap_or_else(unplayed);
            wrong += (replayed - real).abs() * jobs.len() as f64;
            total += real * jobs.len() as f64;
            let part = (replayed - real).abs() / real.max(LEAST_TELLING_WAIT);
            parts.extend((real.max(replayed) >= LEAST_TELLING_WAIT).then(|| (names.clone(), part)));
        }
        let least = 60.0 * self.counted.len() as f64;
        let in_seconds = (total < least).then(|| Seconds(wrong / self.counted.len() as f64));
        let worst = parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        (total >= least || wrong >= least).then(|| ReplayError { mean: wrong / total.max(1.0), in_seconds, worst })
    }
}
