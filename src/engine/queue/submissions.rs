//! The submissions that a replay meets. Little is kept for each, and it is put together when the replay comes to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::dependencies::{self, Ends, LONGEST_LAG};
use super::jobs::Job;
use crate::model::time::{Time, Window};
use crate::policy::scheduler::input::{Begun, Choice, Submission, Task};
use crate::policy::scheduler::nodes::NodeAllocation;

/// A run that is under way when the replay begins.
pub struct PlacedRun<'j> {
    pub job: &'j Job,
    pub choice: Arc<Choice>,
    pub allocation: NodeAllocation,
}

/// A submission, with the rows that it was made from.
pub struct Submitted<'s, 'j> {
    pub submission: Submission<'s>,
    /// One for each of its tasks, and one for each of those that are running.
    pub tasks: &'s [&'j Job],
    pub running: &'s [PlacedRun<'j>],
}

/// In order of submission.
pub struct Submissions<'j> {
    /// From the replay's start to the time by which the records are read.
    known: Window,
    as_of: Time,
    accrues_always: bool,
    /// A row for each task that waits.
    tasks: Vec<&'j Job>,
    /// For each submission: where its tasks end, and its choices.
    heads: Vec<(usize, Arc<[Choice]>)>,
    /// For those that follow others: the places of these.
    after: HashMap<usize, Vec<usize>>,
    pub(super) running: BTreeMap<usize, Vec<PlacedRun<'j>>>,
    /// For each list of nodes, its place in `Site::recorded_nodes`.
    pub(super) recorded_nodes: HashMap<&'j str, usize>,
}

impl<'j> Submissions<'j> {
    /// With room for so many `jobs`.
    pub(super) fn new(known: Window, as_of: Time, accrues_always: bool, jobs: usize) -> Self {
        let (tasks, heads) = (Vec::with_capacity(jobs), Vec::with_capacity(jobs));
        let (after, running, recorded_nodes) = Default::default();
        Self { known, as_of, accrues_always, tasks, heads, after, running, recorded_nodes }
    }

    /// Gives its place.
    pub(super) fn push(&mut self, tasks: Vec<&'j Job>, choices: Arc<[Choice]>) -> usize {
        self.tasks.extend(tasks);
        self.heads.push((self.tasks.len(), choices));
        self.heads.len() - 1
    }

    pub fn places(&self) -> std::ops::Range<usize> {
        0..self.heads.len()
    }

    pub fn tasks(&self, place: usize) -> &[&'j Job] {
        &self.tasks[place.checked_sub(1).map_or(0, |before| self.heads[before].0)..self.heads[place].0]
    }

    /// How many are.
    pub fn submitted_before(&self, time: Time) -> usize {
        self.places().rfind(|&place| self.first(place).submit < time).map_or(0, |last| last + 1)
    }

    pub fn choices(&self, place: usize) -> &[Choice] {
        &self.heads[place].1
    }

    fn running(&self, place: usize) -> &[PlacedRun<'j>] {
        self.running.get(&place).map_or(&[], Vec::as_slice)
    }

    /// Its waiting tasks, and then its running ones. There is always one.
    fn jobs(&self, place: usize) -> impl Iterator<Item = &'j Job> {
        self.tasks(place).iter().copied().chain(self.running(place).iter().map(|run| run.job))
    }

    fn first(&self, place: usize) -> &'j Job {
        self.tasks(place).first().unwrap_or_else(|| &self.running(place)[0].job)
    }

    /// From when it may start, as far as the records tell.
    fn ready(&self, place: usize) -> Time {
        let Some(first) = self.tasks(place).first() else { return self.known.from };
        // Only a begin time is known before it has come.
        let is_known = first.ready <= self.known.to || first.ready > self.as_of || first.ask.option("begin").is_some();
        if is_known { first.ready.max(first.submit) } else { Time::NEVER }
    }

    /// Each task runs for as long as it did, or else to its limit.
    pub fn get(&self, place: usize) -> Submitted<'_, 'j> {
        let (tasks, running, first) = (self.tasks(place), self.running(place), self.first(place));
        let after = self.after.get(&place).cloned().unwrap_or_default();
        let ready = if after.is_empty() { self.ready(place) } else { first.submit };
        let has_aged = after.is_empty() && (ready <= self.known.from || self.accrues_always);
        let task = |job: &&Job| Task {
            run_time: job.span().map_or(job.ask.planned_seconds(), Window::seconds),
            cancelled: if job.span().is_some() { Time::NEVER } else { job.waited_until },
            recorded: job.span().map(|span| span.from).zip(self.recorded_nodes.get(job.node_list.as_str()).copied()),
        };
        let begun = running.iter().map(|PlacedRun { job, choice, allocation }| Begun {
            choice,
            span: job.span().unwrap_or(Window::ALWAYS),
            allocation: allocation.clone(),
        });
        let submission = Submission {
            submit: first.submit,
            ready,
            aged_from: if has_aged { first.age_counts_from(self.accrues_always) } else { ready },
            after,
            choices: self.choices(place),
            tasks: tasks.iter().map(task).collect(),
            throttle: first.throttle().unwrap_or(i64::MAX),
            running: begun.collect(),
        };
        Submitted { submission, tasks, running }
    }

    pub fn iter(&self) -> impl Iterator<Item = Submitted<'_, 'j>> {
        self.places().map(|place| self.get(place))
    }

    /// Lets each dependent job follow the jobs that it awaited, in place of becoming eligible when it really did. A job
    /// that is never eligible even so loses its choices.
    pub(super) fn link_dependencies(&mut self) {
        let is_late = |&place: &usize| {
            let (ready, job) = (self.ready(place), self.first(place));
            ready > self.known.from && (ready > job.submit || job.ask.option("dependency").is_some())
        };
        let late: Vec<usize> = self.places().filter(is_late).collect();
        if late.is_empty() {
            return;
        }
        let mut by_id = Vec::from_iter(self.places());
        by_id.sort_unstable_by_key(|&place| (self.first(place).queue_id(), place));
        let (ended, mut ends) = (Ends::new(self.places().flat_map(|place| self.jobs(place))), HashMap::default());
        for place in late {
            let (job, ready) = (self.first(place), self.ready(place));
            let is_held = job.is_held() || job.reason == "DependencyNeverSatisfied";
            let ids = match job.ask.option("dependency").map(dependencies::named) {
                Some((ids, true)) if ready < Time::NEVER || !is_held => ids,
                _ if ready <= self.known.to => ended.just_before(job).map(Job::queue_id).into_iter().collect(),
                _ => Vec::new(),
            };
            let with_id = |id: i64| {
                let [first, last] = [id, id + 1].map(|id| by_id.partition_point(|&it| self.first(it).queue_id() < id));
                &by_id[first..last]
            };
            let after: Vec<usize> = ids.into_iter().flat_map(with_id).copied().filter(|&other| other < place).collect();
            let can_end = |&other: &usize| self.tasks(other).is_empty() || !self.choices(other).is_empty();
            let end = |&other: &usize| *ends.entry(other).or_insert_with(|| self.jobs(other).map(Job::end).max());
            match after.iter().filter_map(end).max().filter(|_| after.iter().all(can_end)) {
                Some(end) if ready == Time::NEVER || ready <= end.max(job.submit) + LONGEST_LAG => {
                    self.after.insert(place, after);
                }
                _ if ready == Time::NEVER => self.heads[place].1 = Arc::default(),
                _ => {}
            }
        }
    }
}
