//! Waits by group, and how far to trust them.

use std::collections::BTreeMap;

use super::{Outcome, Played, Simulation};
use crate::engine::queue::jobs::{Job, percentile};
use crate::model::Text;
use crate::model::tres::{CPU, Tres};
use crate::usage::{self, Key};

/// A smaller difference in a mean wait would be shown as 0.0 hours.
const LEAST_SECONDS: f64 = 180.0;
/// A group that waits less than this on average can be far off in percent, and yet hardly off.
const LEAST_TELLING_WAIT: f64 = 600.0;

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

/// In seconds from eligibility, over the jobs that start. They are `None` if none does.
#[derive(Debug, Clone, Copy)]
pub struct SimulatedWaits {
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    /// The jobs that wait longer than `PriorityMaxAge`, or never start.
    pub starved: usize,
    pub unstarted: usize,
}

/// What a change does to a group's mean wait, in seconds. Both means are over the jobs that start with it and without.
#[derive(Debug, Clone, Copy)]
pub struct Difference {
    pub without: f64,
    pub with: f64,
    /// It covers the noise between replays and the model's own error for the group. `None` without repeats.
    pub range: Option<(f64, f64)>,
    /// How far the replay with no change is from what happened to the group.
    error: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Longer,
    Shorter,
    Unclear,
    /// Some of the group's jobs would never start, whatever the others gain.
    ShutOut,
}

impl Effect {
    pub fn name(self) -> &'static str {
        ["longer", "shorter", "no clear change", "some never start"][self as usize]
    }
}

impl Difference {
    pub fn seconds(&self) -> f64 {
        self.with - self.without
    }

    fn effect(&self) -> Effect {
        match self.range.unwrap_or((self.seconds() - self.error, self.seconds() + self.error)) {
            (low, _) if low >= LEAST_SECONDS => Effect::Longer,
            (_, high) if high <= -LEAST_SECONDS => Effect::Shorter,
            _ => Effect::Unclear,
        }
    }
}

/// How far the groups' mean waits are from what happened, when replayed with no change.
pub struct ReplayError {
    /// Weighted by the groups' jobs, as a part of all real waiting.
    pub mean: f64,
    /// The group that is furthest off, and by what part of its real wait.
    pub worst: Option<(Vec<Text>, f64)>,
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
        jobs.iter().filter_map(|&index| outcome.starts[index].map(|start| (start.at - start.eligible).max(0))).collect()
    }

    pub fn waits(&self, outcome: &Outcome, jobs: &[usize]) -> SimulatedWaits {
        let mut waits = self.each_wait(outcome, jobs);
        let starved = jobs.len() - waits.iter().filter(|&&wait| wait <= self.longest_age).count();
        SimulatedWaits {
            mean: mean(&waits),
            median: percentile(&mut waits, 50).map(|wait| wait as f64),
            p95: percentile(&mut waits, 95).map(|wait| wait as f64),
            starved,
            unstarted: jobs.len() - waits.len(),
        }
    }

    /// The mean waits in two outcomes, over those of `jobs` that start in both.
    fn means(&self, outcomes: [&Outcome; 2], jobs: &[usize]) -> Option<[f64; 2]> {
        let is_in_both = |index: &usize| outcomes.iter().all(|outcome| outcome.starts[*index].is_some());
        let jobs: Vec<usize> = jobs.iter().copied().filter(is_in_both).collect();
        Some([mean(&self.each_wait(outcomes[0], &jobs))?, mean(&self.each_wait(outcomes[1], &jobs))?])
    }

    /// Each replay under the change is set against the one with no change that was perturbed in the same way.
    pub fn difference(&self, changed: &Played, jobs: &[usize]) -> Option<Difference> {
        let [without, with] = self.means([&self.baseline.outcomes[0], &changed.outcomes[0]], jobs)?;
        let pairs = self.baseline.outcomes.iter().zip(&changed.outcomes);
        let means = pairs.filter_map(|(without, with)| self.means([without, with], jobs));
        let all: Vec<f64> = means.map(|[without, with]| with - without).collect();
        let middle = all.iter().sum::<f64>() / all.len() as f64;
        let spread =
            2.0 * (all.iter().map(|one| (one - middle).powi(2)).sum::<f64>() / (all.len() as f64 - 1.0)).sqrt();
        // A change that moves no start has no effect, however wrong the model is.
        let has_effect = all.iter().any(|&one| one != 0.0);
        let real = self.means([&self.actual, &self.baseline.outcomes[0]], jobs).filter(|_| has_effect);
        let error = real.map_or(0.0, |[real, replayed]| (replayed - real).abs());
        let range = (all.len() > 1).then(|| (all[0].min(middle - spread) - error, all[0].max(middle + spread) + error));
        Some(Difference { without, with, range, error })
    }

    /// Those of `jobs` that start with no change, and never with this one.
    pub fn shut_out(&self, changed: &Played, jobs: &[usize]) -> usize {
        let [without, with] = [&self.baseline, changed].map(|played| &played.outcomes[0].starts);
        jobs.iter().filter(|&&index| without[index].is_some() && with[index].is_none()).count()
    }

    pub fn effect(&self, changed: &Played, jobs: &[usize]) -> Effect {
        match self.shut_out(changed, jobs) {
            0 => self.difference(changed, jobs).map_or(Effect::Unclear, |difference| difference.effect()),
            _ => Effect::ShutOut,
        }
    }

    /// `None` if jobs hardly waited, since a few seconds would then be a large part.
    pub fn error(&self, by: &[GroupBy]) -> Option<ReplayError> {
        let (mut wrong, mut total, mut parts) = (0.0, 0.0, Vec::new());
        for JobGroup { names, jobs } in self.groups(by) {
            let [real, replayed] = [&self.actual, &self.baseline.outcomes[0]]
                .map(|outcome| mean(&self.each_wait(outcome, &jobs)).unwrap_or(0.0));
            wrong += (replayed - real).abs() * jobs.len() as f64;
            total += real * jobs.len() as f64;
            parts.extend(
                (real.max(replayed) >= LEAST_TELLING_WAIT)
                    .then(|| (names, (replayed - real).abs() / real.max(LEAST_TELLING_WAIT))),
            );
        }
        let least = 60.0 * self.counted.len() as f64;
        let worst = parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        (total >= least || wrong >= least).then(|| ReplayError { mean: wrong / total.max(1.0), worst })
    }
}

fn mean(waits: &[i64]) -> Option<f64> {
    (!waits.is_empty()).then(|| waits.iter().sum::<i64>() as f64 / waits.len() as f64)
}
