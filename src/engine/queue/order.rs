//! The waiting jobs in the scheduler's order.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::jobs::{Job, by_submission};
use super::priorities::PriorityCalculator;
use crate::model::Text;
use crate::policy::multifactor::Points;

/// A waiting job, or an array's waiting tasks, in one partition.
#[derive(Debug, Clone)]
pub struct QueueEntry<'j> {
    /// Never empty.
    pub tasks: Vec<&'j Job>,
    pub partition: &'j str,
    /// As `PriorityCalculator::tier` gives it.
    pub tier: (i64, i64),
    /// `None` for a held job, and where the weights are not known or not used.
    pub points: Option<Points>,
    /// No hold, dependency, begin time or throttle stands in its way.
    pub is_eligible: bool,
    /// From 1, among the partition's entries. `None` while the job is not eligible.
    pub place: Option<usize>,
}

impl<'j> QueueEntry<'j> {
    pub fn job(&self) -> &'j Job {
        self.tasks[0]
    }

    /// As squeue writes it: `12`, or `12_[3-5,8]`.
    pub fn label(&self) -> Text {
        let index = |task: &&Job| task.label().split_once('_')?.1.parse::<i64>().ok();
        let mut indexes: Vec<i64> = self.tasks.iter().filter_map(index).collect();
        indexes.sort_unstable();
        let range = |run: &[i64]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let listed = self
            .tasks
            .iter()
            .filter_map(|task| task.label().split_once('[')?.1.split([']', '%']).next().map(String::from));
        let parts: Vec<String> = indexes.chunk_by(|a, b| a + 1 == *b).map(range).chain(listed).collect();
        if self.tasks.len() == 1 {
            self.job().label()
        } else {
            format!("{}_[{}]", self.job().queue_id(), parts.join(",")).into()
        }
    }
}

/// Those of `jobs` that wait at the calculator's instant. The ones that are not eligible come last.
pub fn order<'j>(jobs: &'j [Job], calculator: &PriorityCalculator) -> Vec<QueueEntry<'j>> {
    let mut entries = Vec::new();
    for tasks in by_submission(jobs.iter().filter(|job| job.is_waiting(calculator.at))) {
        let (job, is_eligible) = (tasks[0], tasks.iter().any(|task| task.is_eligible(calculator.at)));
        let is_held = !is_eligible && job.is_held();
        for partition in job.ask.waits_in() {
            let points = (calculator.is_multifactor() && !is_held).then(|| calculator.points(job, partition));
            entries.push(QueueEntry {
                tasks: tasks.clone(),
                partition,
                tier: calculator.tier(job, partition),
                points,
                is_eligible,
                place: None,
            });
        }
    }
    // The sort is stable, so equals stay in order of submission.
    entries.sort_by_cached_key(|entry| (!entry.is_eligible, precedence(entry.job(), entry.tier, entry.points)));
    let mut places = HashMap::<&str, usize>::default();
    for entry in entries.iter_mut().filter(|entry| entry.is_eligible) {
        let place = places.entry(entry.partition).or_default();
        *place += 1;
        entry.place = Some(*place).filter(|_| !calculator.settings.assumed);
    }
    entries
}

/// The lower goes first: a job that may preempt the other, one with a reservation, the higher tier, the higher priority.
pub fn precedence(job: &Job, (level, tier): (i64, i64), points: Option<Points>) -> impl Ord + use<> {
    (Reverse(level), job.ask.reservation.is_none(), Reverse(tier), Reverse(points.map(|points| points.priority())))
}
