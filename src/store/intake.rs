//! Sorts a source's batches by their way into the store, on the source's own thread.
//!
//! Most runs need no comparison field by field: their ids show that they are new, or they are read again unchanged.
//! They are put into columns at once, while they are still in the processor's cache.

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
    /// slurmdbd's open runs, or runs of its whole job table, most of which the store holds as they are.
    Reread(ColumnBatch),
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
            Self::Reread(batch) => batch.rows(),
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

/// A run's way into the store: see `IntakeBatch`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    New(FileGroup),
    Reread,
    Compared,
}

/// One cluster's rows, gathered until they are worth sending.
#[derive(Default)]
struct Lane {
    /// The highest id in the store, and the highest there or in the input so far.
    stored: Option<i64>,
    seen: Option<i64>,
    new: BTreeMap<FileGroup, ColumnBatcher<Run>>,
    reread: Option<ColumnBatcher<Run>>,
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
                Some(IntakeBatch::New(new.collect::<Result<_>>()?)),
                lane.reread.take().map(ColumnBatcher::finish).transpose()?.map(IntakeBatch::Reread),
                Some(IntakeBatch::Runs(take(&mut lane.others))),
                Some(IntakeBatch::Rollups(take(&mut lane.rollups))),
            ];
            batches
                .into_iter()
                .flatten()
                .filter(|batch| batch.rows() > 0)
                .try_for_each(|batch| (self.send)(cluster, batch))?;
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
        let ways: Vec<Way> = runs.iter().map(|run| self.way_of(run)).collect();
        let mut sorted: Vec<(Way, &Run)> = ways.iter().copied().zip(&runs).collect();
        sorted.sort_by_key(|(way, _)| *way);
        for together in sorted.chunk_by(|a, b| a.0 == b.0) {
            // Only the first place gets room for a whole batch, since scattered runs can have hundreds of places.
            let capacity = if self.new.is_empty() { COLUMN_BATCH_ROWS } else { 0 };
            let batcher = match together[0].0 {
                Way::New(place) => self.new.entry(place).or_insert_with(|| ColumnBatcher::new(cluster, capacity)),
                Way::Reread => self.reread.get_or_insert_with(|| ColumnBatcher::new(cluster, COLUMN_BATCH_ROWS)),
                Way::Compared => continue,
            };
            batcher.add(&together.iter().map(|(_, run)| *run).collect::<Vec<_>>());
        }
        if ways.contains(&Way::Compared) {
            self.others.extend(runs.into_iter().zip(ways).filter(|(_, way)| *way == Way::Compared).map(|(run, _)| run));
        }
    }

    fn way_of(&mut self, run: &Run) -> Way {
        if self.is_new(run) {
            Way::New(run.place())
        } else if self.totals.is_whole_table || (run.end.is_none() && run.source == Source::Slurmdbd) {
            Way::Reread
        } else {
            Way::Compared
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
