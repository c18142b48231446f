//! Merges a chunk of runs into the `jobs` table, so that each run is there once.

use foldhash::HashMap;

use super::manifest::{Entry, Table};
use super::record::Stored;
use super::scan::Keys;
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::time::Time;

/// Runs on their way into the store, each once.
#[derive(Default)]
pub struct Chunk {
    /// A run is taken out once the store is known to hold it.
    runs: Vec<Option<Run>>,
    /// The newest run of each job id, and for each run the one before it with that id.
    newest: HashMap<i64, u32>,
    previous: Vec<Option<u32>>,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn push(&mut self, run: Run) {
        if let Some(index) = self.position(&run) {
            self.runs[index] = self.runs[index].take().map(|earlier| run.merged_with(&earlier));
        } else {
            self.previous.push(self.newest.insert(run.job_id, self.runs.len() as u32));
            self.runs.push(Some(run));
        }
    }

    fn with_id(&self, job_id: i64) -> impl Iterator<Item = (usize, &Run)> {
        std::iter::successors(self.newest.get(&job_id).copied(), |&index| self.previous[index as usize])
            .filter_map(|index| Some((index as usize, self.runs[index as usize].as_ref()?)))
    }

    fn position(&self, run: &Run) -> Option<usize> {
        self.with_id(run.job_id).find(|(_, other)| other.is_same(run)).map(|(index, _)| index)
    }

    fn may_hold(&self, job_id: i64, submit: Option<Time>) -> bool {
        self.with_id(job_id)
            .any(|(_, run)| submit.zip(run.submit).is_none_or(|(a, b)| a == b) || run.is_keyed_by_start())
    }

    /// Stores the chunk and empties it. With `is_old`, stored rows win where neither got further.
    pub fn flush(&mut self, transaction: &mut Transaction, cluster: &str, is_old: bool) -> Result<()> {
        let ranges = Run::ranges(&self.runs.iter().flatten().collect::<Vec<_>>());
        let by_start = ranges.unsubmitted || self.runs.iter().flatten().any(Run::is_keyed_by_start);
        for entry in transaction.files(Table::Jobs, cluster) {
            let submits_meet = by_start || entry.ranges.unsubmitted || overlap(entry.ranges.submits, ranges.submits);
            if submits_meet && overlap(entry.ranges.job_ids, ranges.job_ids) {
                self.reconcile(transaction, &entry, is_old)?;
            }
        }
        transaction.add(cluster, self.runs.iter().flatten())?;
        self.runs.clear();
        self.newest.clear();
        self.previous.clear();
        Ok(())
    }

    /// Drops from the chunk what the file holds already, and from the file what the chunk changes.
    fn reconcile(&mut self, transaction: &mut Transaction, entry: &Entry, is_old: bool) -> Result<()> {
        let file = transaction.load(entry)?;
        let candidates: Vec<bool> =
            Keys::read(&file)?.iter().map(|(job_id, submit)| self.may_hold(job_id, submit)).collect();
        let places = candidates.iter().enumerate().filter(|(_, candidate)| **candidate).map(|(place, _)| place);
        let mut kept = vec![true; candidates.len()];
        for (place, stored) in places.zip(file.chosen_rows::<Run>(candidates.clone())?) {
            let Some(index) = self.position(&stored) else { continue };
            let Some(incoming) = self.runs[index].take() else { continue };
            let merged = if is_old { stored.clone().merged_with(&incoming) } else { incoming.merged_with(&stored) };
            if merged != stored {
                self.runs[index] = Some(merged);
                kept[place] = false;
            }
        }
        if kept.contains(&false) {
            transaction.replace(&entry.cluster, std::slice::from_ref(entry), &file.chosen_rows::<Run>(kept)?)?;
        }
        Ok(())
    }
}

fn overlap<T: Ord>(a: Option<(T, T)>, b: Option<(T, T)>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
}

/// Rewrites the files in which `edit` changes a run.
pub fn rewrite(transaction: &mut Transaction, cluster: &str, edit: impl Fn(&mut Run) -> bool) -> Result<()> {
    for entry in transaction.files(Table::Jobs, cluster) {
        let mut runs: Vec<Run> = transaction.load(&entry)?.rows()?;
        if runs.iter_mut().map(&edit).filter(|&changed| changed).count() > 0 {
            transaction.replace(cluster, &[entry], &runs)?;
        }
    }
    Ok(())
}
