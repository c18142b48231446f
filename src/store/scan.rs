//! Reads runs quickly: a few columns of each file, on every core.

use rayon::prelude::*;

use super::Store;
use super::column::{Coded, Columns, Flags, Numbers, Times};
use super::file::Loaded;
use super::manifest::{FileEntry, StoredTable};
use super::record::OPEN;
use crate::model::error::Result;
use crate::model::run::{RESIZING, Resizes, Run, Source};
use crate::model::run_fields::{RunFields, with_scanned_fields};
use crate::model::time::{Time, Window};

/// More threads than this gain little, and each needs its own totals.
const MOST_THREADS: usize = 4;

macro_rules! columns {
    (numbers: $($number:ident)*; times: $($time:ident)*; texts: $($text:ident)*;) => {
        /// One file's runs. Each column is decoded when it is first used.
        pub struct ScanBatch {
            rows: usize,
            job_id: Numbers,
            source: Coded,
            backfilled: Flags,
            $($number: Numbers,)*
            $($time: Times,)*
            $($text: Coded,)*
        }

        impl ScanBatch {
            /// What `look` makes of the file's runs, unless a column that it used cannot be read.
            pub(super) fn with<T>(file: &Loaded, look: impl FnOnce(&Self) -> T) -> Result<T> {
                let columns = Columns::of(file)?;
                let seen = look(&Self {
                    rows: file.row_count(),
                    job_id: columns.get("job_id"),
                    source: columns.get("source"),
                    backfilled: columns.get("backfilled"),
                    $($number: columns.get(stringify!($number)),)*
                    $($time: columns.get(stringify!($time)),)*
                    $($text: columns.get(stringify!($text)),)*
                });
                columns.verify().map(|()| seen)
            }
        }
    };
}
with_scanned_fields!(columns);

impl ScanBatch {
    pub fn runs(&self) -> impl Iterator<Item = StoredRun<'_>> {
        (0..self.rows).map(|row| StoredRun { batch: self, row })
    }
}

pub struct StoredRun<'a> {
    batch: &'a ScanBatch,
    row: usize,
}

impl StoredRun<'_> {
    /// The columns' codes as one number, which hashes in one step.
    #[inline]
    fn code<const N: usize>(&self, columns: [&Coded; N]) -> u128 {
        columns.into_iter().fold(0, |key, column| key << 32 | u128::from(column.code(self.row).cast_unsigned()))
    }
}

macro_rules! read_cells {
    (numbers: $($number:ident)*; times: $($time:ident)*; texts: $($text:ident)*;) => {
        $(#[inline] fn $number(&self) -> Option<i64> { self.batch.$number.get(self.row) })*
        $(#[inline] fn $time(&self) -> Option<Time> { self.batch.$time.get(self.row) })*
        $(#[inline] fn $text(&self) -> &str { self.batch.$text.get(self.row) })*
    };
}

impl RunFields for StoredRun<'_> {
    with_scanned_fields!(read_cells);

    #[inline]
    fn job_id(&self) -> i64 {
        self.batch.job_id.get(self.row).unwrap_or_default()
    }

    fn backfilled(&self) -> Option<bool> {
        self.batch.backfilled.get(self.row)
    }

    fn is_from(&self, source: Source) -> bool {
        self.batch.source.get(self.row) == source.name()
    }

    #[inline]
    fn allocation_code(&self) -> Option<u128> {
        Some(self.code([&self.batch.partition, &self.batch.qos, &self.batch.tres_alloc]))
    }

    fn owner_code(&self) -> Option<u128> {
        Some(self.code([&self.batch.account, &self.batch.group, &self.batch.user, &self.batch.partition]))
    }
}

impl Store {
    /// Folds the files that can touch `window` into one value for each thread.
    /// Files are dealt out in a fixed order, so that sums of floats repeat exactly.
    pub fn fold_batches<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &ScanBatch) + Sync,
    ) -> Result<Vec<A>> {
        self.fold_files(cluster, window, begin, |total, file| ScanBatch::with(file, |batch| step(total, batch)))
    }

    /// As `fold_batches`, a row at a time.
    pub fn fold_runs<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &StoredRun) + Sync,
    ) -> Result<Vec<A>> {
        self.fold_batches(cluster, window, begin, |total, batch| batch.runs().for_each(|run| step(total, &run)))
    }

    /// How many rows a fold over `window` meets.
    pub fn most_runs(&self, cluster: &str, window: Window) -> usize {
        self.files(StoredTable::Jobs, cluster).filter(|entry| entry.meets(window)).map(|entry| entry.rows).sum()
    }

    fn fold_files<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Loaded) -> Result<()> + Sync,
    ) -> Result<Vec<A>> {
        let mut files: Vec<&FileEntry> =
            self.files(StoredTable::Jobs, cluster).filter(|entry| entry.meets(window)).collect();
        files.sort_by_key(|entry| std::cmp::Reverse(entry.rows));
        let mut hands = vec![(0, Vec::new()); rayon::current_num_threads().min(MOST_THREADS).min(files.len()).max(1)];
        for entry in files {
            if let Some((rows, hand)) = hands.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += entry.rows;
                hand.push(entry);
            }
        }
        let totals = hands.par_iter().map(|(_, hand)| {
            let mut total = begin();
            hand.iter().try_for_each(|entry| step(&mut total, &self.load(entry)?))?;
            Ok(total)
        });
        totals.collect()
    }

    /// The runs with this id, or of the array or heterogeneous job that has it.
    pub fn runs_of_job(&self, cluster: &str, id: i64) -> Result<Vec<Run>> {
        let parts = self.fold_files(cluster, Window::ALWAYS, Vec::new, |runs, file| {
            let is_meant =
                |run: StoredRun| [Some(run.job_id()), run.array_job_id(), run.het_job_id()].contains(&Some(id));
            let are_meant = ScanBatch::with(file, |batch| batch.runs().map(is_meant).collect())?;
            runs.extend(file.chosen_rows::<Run>(are_meant)?);
            Ok(())
        })?;
        Ok(parts.concat())
    }

    /// The job id and submit time of each open run that `wanted` picks.
    pub(super) fn open_keys(
        &self,
        cluster: &str,
        wanted: impl Fn(&StoredRun) -> bool,
    ) -> Result<Vec<(i64, Option<Time>)>> {
        let mut keys = Vec::new();
        for entry in self.files(StoredTable::Jobs, cluster).filter(|entry| entry.kind == OPEN) {
            ScanBatch::with(&self.load(entry)?, |batch| {
                keys.extend(batch.runs().filter(&wanted).map(|run| (run.job_id(), run.submit())));
            })?;
        }
        Ok(keys)
    }

    /// The job id and end of each run that a resize ended.
    pub fn resizes(&self, cluster: &str) -> Result<Resizes> {
        let mut resizes = Resizes::default();
        for entry in self.files(StoredTable::Jobs, cluster).filter(|entry| entry.ranges.resized) {
            ScanBatch::with(&self.load(entry)?, |batch| {
                let resized = batch.runs().filter(|run| run.state() == RESIZING);
                resizes.extend(resized.filter_map(|run| Some((run.job_id(), run.end()?))));
            })?;
        }
        Ok(resizes)
    }
}
