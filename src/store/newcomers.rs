//! The short way in, for runs whose ids show that they are new.
//!
//! Most rows of a first import, and of a night, are such runs. They need no comparison, so they are encoded as they
//! arrive, while they are still in the processor's cache.

use super::file::{Encoder, MAX_ROWS};
use super::manifest::Table;
use super::record::Stored;
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::run::{Run, Source};

/// Input in order of submission has only a month or two in progress. Any other gives small files, which are then joined.
const MOST_IN_PROGRESS: usize = 4;

#[derive(Default)]
pub struct Newcomers {
    /// The highest id in the store, and the highest there or in the input so far.
    stored: Option<i64>,
    seen: Option<i64>,
    /// The most recently used last.
    files: Vec<Encoder>,
}

impl Newcomers {
    pub fn new(transaction: &Transaction, cluster: &str) -> Self {
        let stored =
            transaction.manifest.files_of(Table::Jobs, cluster).filter_map(|entry| Some(entry.ranges.job_ids?.1)).max();
        Self { stored, seen: stored, files: Vec::new() }
    }

    /// Takes the new ones among `runs`, and hands the others to `compare`.
    pub fn take(
        &mut self,
        transaction: &mut Transaction,
        cluster: &str,
        runs: Vec<Run>,
        mut compare: impl FnMut(Run),
    ) -> Result<()> {
        let are_new: Vec<bool> = runs.iter().map(|run| self.admit(run)).collect();
        let mut new: Vec<_> =
            runs.iter().zip(&are_new).filter(|(_, is_new)| **is_new).map(|(run, _)| (run.place(), run)).collect();
        new.sort_by_key(|(place, _)| *place);
        for together in new.chunk_by(|a, b| a.0 == b.0) {
            let (place, rows) = (together[0].0, together.iter().map(|(_, run)| *run).collect::<Vec<_>>());
            let fitting = self.files.iter().position(|file| file.place == place && file.rows + rows.len() <= MAX_ROWS);
            let mut file =
                fitting.map_or_else(|| Encoder::new::<Run>(cluster, place), |index| Ok(self.files.remove(index)))?;
            file.write(&rows)?;
            // A file of this place that is still listed is full.
            let is_crowded = self.files.len() >= MOST_IN_PROGRESS;
            if let Some(index) = self.files.iter().position(|other| other.place == place).or(is_crowded.then_some(0)) {
                transaction.add_file(cluster, self.files.remove(index))?;
            }
            self.files.push(file);
        }
        if are_new.contains(&false) {
            runs.into_iter().zip(are_new).filter(|(_, is_new)| !is_new).for_each(|(run, _)| compare(run));
        }
        Ok(())
    }

    fn admit(&mut self, run: &Run) -> bool {
        let array = run.array_job_id.unwrap_or(run.job_id);
        // slurmdbd's rows come once each, where a file can repeat one.
        let known = if run.source == Source::Slurmdbd { self.stored } else { self.seen };
        self.seen = self.seen.max(Some(run.job_id.max(array)));
        known < Some(run.job_id.min(array))
    }

    /// Ends the files in progress, so that later rows can be compared with theirs.
    pub fn flush(&mut self, transaction: &mut Transaction, cluster: &str) -> Result<()> {
        self.files.drain(..).try_for_each(|file| transaction.add_file(cluster, file))
    }
}
