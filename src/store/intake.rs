//! Sorts a source's batches by their way into the store, on the source's own thread.
//!
//! In a first pull, the ids show that every run is new. Such runs need no comparison, and are put into columns at once,
//! while they are still in the processor's cache.

use std::collections::BTreeMap;
use std::mem::take;

use foldhash::HashSet;

use super::Store;
use super::column_batch::{COLUMN_BATCH_ROWS, ColumnBatch, ColumnBatcher};
use super::continuity::DeliveryExtent;
use super::manifest::StoredTable;
use super::record::{FileGroup, Stored};
use crate::model::Text;
use crate::model::delivery::{Facts, SourceBatch};
use crate::model::error::Result;
use crate::model::records::Rollup;
use crate::model::run::{Run, Source};
use crate::model::time::Time;

/// A part of one cluster's data, as the merge takes it.
pub enum IntakeBatch {
    TakenAt(Time),
    /// Runs that are neither in the store nor earlier in the input.
    New(Vec<(FileGroup, ColumnBatch)>),
    /// Runs that the store may hold already.
    Runs(Vec<Run>),
    Rollups(Vec<Rollup>),
    Facts(Box<Facts>),
    /// The last batch of each cluster.
    Totals(Box<IntakeTotals>),
}

impl IntakeBatch {
    pub fn rows(&self) -> usize {
        match self {
            Self::New(batches) => batches.iter().map(|(_, batch)| batch.rows()).sum(),
            Self::Runs(runs) => runs.len(),
            Self::Rollups(rows) => rows.len(),
            _ => 0,
        }
    }
}

/// What is known of all the runs of one cluster.
#[derive(Default)]
pub struct IntakeTotals {
    pub rows_read: usize,
    /// The latest time in the input.
    pub latest: Option<Time>,
    /// slurmdbd's whole job table was read, not only what may have changed.
    pub is_whole_table: bool,
    /// The accounts and users on runs whose source brings no tree.
    pub members: HashSet<(Text, Text)>,
    pub extent: DeliveryExtent,
}

pub struct Intake<'a, F> {
    base: Option<&'a Store>,
    send: F,
    lanes: BTreeMap<String, Lane>,
    /// The rows that wait in all lanes together.
    waiting: usize,
}

/// One cluster's rows, gathered until they are worth sending.
#[derive(Default)]
struct Lane {
    /// The highest id in the store, and the highest there or in the input so far.
    stored: Option<i64>,
    seen: Option<i64>,
    new: BTreeMap<FileGroup, ColumnBatcher<Run>>,
    others: Vec<Run>,
    rollups: Vec<Rollup>,
    totals: IntakeTotals,
}

impl<'a, F: FnMut(&str, IntakeBatch) -> Result<()>> Intake<'a, F> {
    /// `base` is the store that the batches are to be merged into.
    pub fn new(base: Option<&'a Store>, send: F) -> Self {
        Self { base, send, lanes: BTreeMap::new(), waiting: 0 }
    }

    pub fn take(&mut self, cluster: &str, batch: SourceBatch) -> Result<()> {
        let cluster = cluster.to_lowercase();
        let lane = self.lanes.entry(cluster.clone()).or_insert_with(|| Lane::new(self.base, &cluster));
        match batch {
            SourceBatch::TakenAt(time) => {
                lane.totals.latest = lane.totals.latest.max(Some(time));
                (self.send)(&cluster, IntakeBatch::TakenAt(time))?;
            }
            SourceBatch::WholeTable => lane.totals.is_whole_table = true,
            SourceBatch::EndOfFile => lane.totals.extent.end_file(),
            SourceBatch::Runs(runs) => {
                self.waiting += runs.len();
                lane.sort(&cluster, runs);
            }
            SourceBatch::Rollups(mut rows) => {
                self.waiting += rows.len();
                lane.rollups.append(&mut rows);
            }
            SourceBatch::Facts(facts) => {
                self.flush()?;
                (self.send)(&cluster, IntakeBatch::Facts(facts))?;
            }
        }
        if self.waiting < COLUMN_BATCH_ROWS { Ok(()) } else { self.flush() }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.lanes
            .into_iter()
            .try_for_each(|(cluster, lane)| (self.send)(&cluster, IntakeBatch::Totals(Box::new(lane.totals))))
    }

    fn flush(&mut self) -> Result<()> {
        self.waiting = 0;
        for (cluster, lane) in &mut self.lanes {
            let new = take(&mut lane.new).into_iter().map(|(place, batcher)| Ok((place, batcher.finish()?)));
            // The new runs go first, since the others may repeat them.
            let batches = [
                IntakeBatch::New(new.collect::<Result<_>>()?),
                IntakeBatch::Runs(take(&mut lane.others)),
                IntakeBatch::Rollups(take(&mut lane.rollups)),
            ];
            batches.into_iter().filter(|batch| batch.rows() > 0).try_for_each(|batch| (self.send)(cluster, batch))?;
        }
        Ok(())
    }
}

impl Lane {
    fn new(base: Option<&Store>, cluster: &str) -> Self {
        let files = base.into_iter().flat_map(|store| store.files(StoredTable::Jobs, cluster));
        let stored = files.filter_map(|entry| Some(entry.ranges.job_ids?.1)).max();
        let extent = DeliveryExtent::after(base.and_then(|store| store.state(cluster).ok()));
        Self { stored, seen: stored, totals: IntakeTotals { extent, ..IntakeTotals::default() }, ..Self::default() }
    }

    fn sort(&mut self, cluster: &str, runs: Vec<Run>) {
        runs.iter().for_each(|run| self.totals.count(run));
        let places: Vec<Option<FileGroup>> = runs.iter().map(|run| self.is_new(run).then(|| run.place())).collect();
        let mut new: Vec<(FileGroup, &Run)> =
            places.iter().zip(&runs).filter_map(|(place, run)| Some(((*place)?, run))).collect();
        new.sort_by_key(|(place, _)| *place);
        for together in new.chunk_by(|a, b| a.0 == b.0) {
            // Only the first place gets room for a whole batch, since scattered runs can have hundreds of places.
            let capacity = if self.new.is_empty() { COLUMN_BATCH_ROWS } else { 0 };
            let batcher = self.new.entry(together[0].0).or_insert_with(|| ColumnBatcher::new(cluster, capacity));
            batcher.add(&together.iter().map(|(_, run)| *run).collect::<Vec<_>>());
        }
        if places.contains(&None) {
            self.others.extend(runs.into_iter().zip(places).filter(|(_, place)| place.is_none()).map(|(run, _)| run));
        }
    }

    fn is_new(&mut self, run: &Run) -> bool {
        let array = run.array_job_id.unwrap_or(run.job_id);
        // slurmdbd's rows come once each, where a file can repeat one.
        let known = if run.source == Source::Slurmdbd { self.stored } else { self.seen };
        self.seen = self.seen.max(Some(run.job_id.max(array)));
        known < Some(run.job_id.min(array))
    }
}

impl IntakeTotals {
    fn count(&mut self, run: &Run) {
        self.rows_read += 1;
        self.extent.add(run);
        self.latest = self.latest.max(run.submit).max(run.start).max(run.end);
        if run.source != Source::Slurmdbd {
            self.members.insert((run.account.clone(), run.user.clone()));
        }
    }
}
