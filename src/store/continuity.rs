//! Whether a delivery carries on from what the store holds: the time that it covers, and the database that it is from.

use std::cmp::min;

use super::Store;
use super::manifest::{ClusterState, StoredTable};
use super::scan::{ScanBatch, StoredRun};
use super::transaction::Transaction;
use crate::model::coverage::{Coverage, has_no_missing_id};
use crate::model::delivery::Position;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};

/// The time in which the store has every job of slurmdbd's, and the job that ended it.
struct Pulled {
    position: Position,
    covered: Coverage,
}

impl Pulled {
    /// Whether the run was submitted and ended within that time, so that the same database cannot bring it anew.
    fn must_hold(&self, run: &impl RunFields) -> bool {
        let Some((submit, end)) = run.submit().zip(run.end()) else { return false };
        Some(submit) >= self.position.first_end && end < self.position.latest_end && self.covered.contains(submit)
    }
}

/// What one delivery's runs say about the time that it covers.
#[derive(Default)]
pub struct DeliveryExtent {
    pulled: Option<Pulled>,
    /// Each file covers the time from its first end to its last record. A long job alone shows nothing of the time before its end.
    files: Vec<Window>,
    first_end: Option<Time>,
    last_record: Option<Time>,
    is_of_jobs: bool,
    has_latest_job: bool,
    first_new_end: Option<Time>,
    /// How many of the runs the store must hold already.
    repeated: usize,
}

impl DeliveryExtent {
    pub fn after(state: Option<&ClusterState>) -> Self {
        let pulled = state.and_then(|state| {
            let position = state.position.clone().filter(Position::has_ended_job)?;
            let mut covered = state.covered.clone();
            // A store of an earlier format version has none.
            covered
                .add(Window::new(position.first_end.map_or(Time::DAWN, |_| position.latest_end), position.latest_end));
            Some(Pulled { position, covered })
        });
        Self { pulled, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, run: &Run) {
        self.last_record = self.last_record.max(run.submit).max(run.start).max(run.end);
        let Some(end) = run.end else { return };
        let earliest = |known: Option<Time>| Some(known.map_or(end, |known| min(known, end)));
        self.first_end = earliest(self.first_end);
        if let Some(pulled) = &self.pulled {
            self.has_latest_job |= pulled.position.is_latest(run.job_id, run.end);
            self.repeated += usize::from(pulled.must_hold(run));
            if end > pulled.position.latest_end {
                self.first_new_end = earliest(self.first_new_end);
            }
        }
    }

    pub fn end_file(&mut self) {
        self.is_of_jobs = true;
        let (first_end, last_record) = (self.first_end.take(), self.last_record.take());
        self.files.extend(last_record.map(|last| Window::new(first_end.unwrap_or(last), last)));
    }

    /// Whether a database lacks the job that had ended last at the pull before.
    pub fn lacks_latest_job(&self) -> bool {
        self.pulled.is_some() && !self.has_latest_job
    }

    /// The times that the delivery covers, if it was `taken` at this time and the store was complete up to `known_until`.
    pub fn windows(
        mut self,
        taken: Time,
        known_until: Option<Time>,
        is_database: bool,
        has_lost_jobs: bool,
    ) -> Vec<Window> {
        if has_lost_jobs {
            return vec![Window::new(self.first_new_end.unwrap_or(taken), taken)];
        }
        let is_of_jobs = self.is_of_jobs || is_database;
        self.end_file();
        match self.files.iter_mut().max_by_key(|file| file.to) {
            Some(last) => last.to = last.to.max(taken),
            // An input without a job says that there were none.
            None if is_of_jobs => self.files.extend(known_until.map(|known| Window::new(known, taken))),
            None => {}
        }
        self.files
    }

    /// Refuses a database that lacks the latest job and also has jobs of its own, in a time that the store knows whole.
    /// One that was restored, rebuilt or purged only lacks jobs.
    pub fn refuse_other_database(&self, base: &Store, merged: &Transaction, cluster: &str) -> Result<()> {
        let Some(pulled) = self.pulled.as_ref().filter(|_| !self.has_latest_job && self.repeated > 0) else {
            return Ok(());
        };
        let count = |count: &mut usize, run: &StoredRun| *count += usize::from(pulled.must_hold(run));
        let before: usize = base.fold_runs(cluster, Window::ALWAYS, || 0, count)?.into_iter().sum();
        let mut after = 0;
        each_run(merged, cluster, |run| count(&mut after, run))?;
        let unknown = after.saturating_sub(before);
        if 2 * unknown <= self.repeated {
            return Ok(());
        }
        Err(Error::new(format!(
            "this is a different database from the one that the store's cluster {cluster} came from: {unknown} of its {} \
             jobs of the same time are not that one's. Nothing was stored",
            self.repeated
        ))
        .hint("check which database or dump is named. If it is meant, give it a store of its own with --store"))
    }
}

fn each_run(transaction: &Transaction, cluster: &str, mut each: impl FnMut(&StoredRun)) -> Result<()> {
    for entry in transaction.files(StoredTable::Jobs, cluster) {
        ScanBatch::with(&transaction.load(&entry)?, |batch| batch.runs().for_each(|run| each(&run)))?;
    }
    Ok(())
}

/// Covers the holes from which, as the job ids show, no job is missing.
pub fn cover_idle_times(transaction: &Transaction, cluster: &str, state: &mut ClusterState) -> Result<()> {
    let holes = state.covered.holes(state.as_of);
    if holes.is_empty() {
        return Ok(());
    }
    // The lowest and highest id in the stretch before each hole and after the last, and every id within each hole.
    let (mut between, mut within) = (vec![None; holes.len() + 1], vec![Vec::new(); holes.len()]);
    each_run(transaction, cluster, |run| {
        let (Some(submit), id) = (run.submit().or(run.start()), run.job_id()) else { return };
        let place = holes.partition_point(|hole| hole.to < submit);
        if holes.get(place).is_some_and(|hole| hole.from < submit) {
            within[place].push(id);
        } else {
            between[place] =
                Some(between[place].map_or((id, id), |(low, high): (i64, i64)| (low.min(id), high.max(id))));
        }
    })?;
    let mut highest = None;
    for (place, (hole, ids)) in holes.into_iter().zip(within).enumerate() {
        highest = highest.max(between[place].map(|(_, high)| high));
        let later = ids.iter().copied().chain(between[place + 1].map(|(low, _)| low)).collect();
        if highest.is_some_and(|before| has_no_missing_id(before, later)) {
            state.covered.add(hole);
        }
        highest = highest.max(ids.into_iter().max());
    }
    Ok(())
}
