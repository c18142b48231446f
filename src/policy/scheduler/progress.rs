//! What has become of each submission in a replay.

use std::ops::{Index, IndexMut};

use super::input::Submission;
use crate::model::time::Time;

pub struct SubmissionProgress<'c> {
    pub submission: Submission<'c>,
    /// How many of its tasks have started or were cancelled.
    pub done: usize,
    pub running: i64,
    pub aged_from: Time,
    pub eligible: Time,
    /// How many of the submissions that it depends on have not ended.
    pub awaited: usize,
    /// The run times of its tasks that were preempted, and wait to run again.
    pub reruns: Vec<i64>,
}

impl SubmissionProgress<'_> {
    pub fn waiting_tasks(&self) -> usize {
        self.submission.tasks.len() - self.done + self.reruns.len()
    }
}

/// By submission, for those that have been taken. One that has ended has nothing.
pub struct AllProgress<'c>(Vec<Option<Box<SubmissionProgress<'c>>>>);

impl<'c> AllProgress<'c> {
    pub fn with_capacity(submissions: usize) -> Self {
        Self(Vec::with_capacity(submissions))
    }

    /// Gives the submission's number.
    pub fn add(&mut self, submission: Submission<'c>) -> usize {
        let (aged_from, eligible) = (submission.aged_from, submission.ready);
        let progress =
            SubmissionProgress { submission, done: 0, running: 0, aged_from, eligible, awaited: 0, reruns: Vec::new() };
        self.0.push(Some(Box::new(progress)));
        self.0.len() - 1
    }

    pub fn get(&self, submission: usize) -> Option<&SubmissionProgress<'c>> {
        self.0[submission].as_deref()
    }

    pub fn get_mut(&mut self, submission: usize) -> Option<&mut SubmissionProgress<'c>> {
        self.0[submission].as_deref_mut()
    }

    /// Whether it has ended.
    pub fn drop_if_ended(&mut self, submission: usize) -> bool {
        self.0[submission].take_if(|own| own.waiting_tasks() == 0 && own.running == 0).is_some()
    }

    pub fn waiting_tasks(&self, submission: usize) -> usize {
        self.get(submission).map_or(0, SubmissionProgress::waiting_tasks)
    }

    pub fn has_nothing_to_start(&self, submission: usize) -> bool {
        let is_idle = |own: &SubmissionProgress| own.waiting_tasks() == 0 || own.submission.choices.is_empty();
        submission < self.0.len() && self.get(submission).is_none_or(is_idle)
    }
}

impl<'c> Index<usize> for AllProgress<'c> {
    type Output = SubmissionProgress<'c>;

    fn index(&self, submission: usize) -> &Self::Output {
        self.get(submission).expect("a submission with a task that waits or runs is kept")
    }
}

impl IndexMut<usize> for AllProgress<'_> {
    fn index_mut(&mut self, submission: usize) -> &mut Self::Output {
        self.get_mut(submission).expect("a submission with a task that waits or runs is kept")
    }
}
