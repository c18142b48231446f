//! Reads runs quickly: a few columns of each file, on every core.

use foldhash::HashSet;

use super::Store;
use super::column::{Coded, Columns, Numbers, Times};
use super::file::Loaded;
use super::manifest::{Entry, Table};
use crate::model::error::Result;
use crate::model::run::{RESIZING, Run};
use crate::model::time::{Time, Window};
use crate::parallel;

/// More threads than this gain little, and each needs its own totals.
const MOST_THREADS: usize = 4;

/// One file's runs, in the columns that usage is calculated from. Each is decoded when it is first used.
pub struct Block {
    pub rows: usize,
    pub job_id: Numbers,
    pub array_job_id: Numbers,
    pub array_task_id: Numbers,
    pub het_job_id: Numbers,
    pub assoc_id: Numbers,
    pub suspended_seconds: Numbers,
    pub submit: Times,
    pub start: Times,
    pub end: Times,
    pub account: Coded,
    pub user: Coded,
    pub group: Coded,
    pub partition: Coded,
    pub qos: Coded,
    pub tres_alloc: Coded,
    pub tres_used: Coded,
    pub suspensions: Coded,
}

impl Block {
    /// What `look` makes of the file's columns, unless one that it used cannot be read.
    pub(super) fn with<T>(file: &Loaded, look: impl FnOnce(&Self) -> T) -> Result<T> {
        let columns = Columns::of(file)?;
        let seen = look(&Self {
            rows: file.row_count(),
            job_id: columns.get("job_id"),
            array_job_id: columns.get("array_job_id"),
            array_task_id: columns.get("array_task_id"),
            het_job_id: columns.get("het_job_id"),
            assoc_id: columns.get("assoc_id"),
            suspended_seconds: columns.get("suspended_seconds"),
            submit: columns.get("submit"),
            start: columns.get("start"),
            end: columns.get("end"),
            account: columns.get("account"),
            user: columns.get("user"),
            group: columns.get("group"),
            partition: columns.get("partition"),
            qos: columns.get("qos"),
            tres_alloc: columns.get("tres_alloc"),
            tres_used: columns.get("tres_used"),
            suspensions: columns.get("suspensions"),
        });
        columns.verify().map(|()| seen)
    }
}

impl Store {
    /// Folds the files that can touch `window` into one value for each thread.
    /// Files are dealt out in a fixed order, so that sums of floats repeat exactly.
    pub fn fold_blocks<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Block) + Sync,
    ) -> Result<Vec<A>> {
        self.fold_files(cluster, window, begin, |total, file| Block::with(file, |block| step(total, block)))
    }

    /// As `fold_blocks`, but slower and for any columns: each run has only the fields in `columns` filled.
    pub fn fold_runs<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        columns: &[&str],
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Run) + Sync,
    ) -> Result<Vec<A>> {
        self.fold_files(cluster, window, begin, |total, file| {
            file.each_batch(Some(columns), None, |runs| runs.iter().for_each(|run| step(total, run)))
        })
    }

    fn fold_files<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Loaded) -> Result<()> + Sync,
    ) -> Result<Vec<A>> {
        let mut files: Vec<&Entry> = self.files(Table::Jobs, cluster).filter(|entry| entry.meets(window)).collect();
        files.sort_by_key(|entry| std::cmp::Reverse(entry.rows));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut hands = vec![(0, Vec::new()); cores.min(MOST_THREADS).min(files.len()).max(1)];
        for entry in files {
            if let Some((rows, hand)) = hands.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += entry.rows;
                hand.push(entry);
            }
        }
        parallel::map(&hands, |(_, hand)| {
            let mut total = begin();
            hand.iter().try_for_each(|entry| step(&mut total, &self.load(entry)?))?;
            Ok(total)
        })
    }

    /// The runs with this id, or of the array or heterogeneous job that has it.
    pub fn runs_of_job(&self, cluster: &str, id: i64) -> Result<Vec<Run>> {
        let parts = self.fold_files(cluster, Window::ALWAYS, Vec::new, |runs, file| {
            let are_meant = Block::with(file, |block| {
                let ids = [&block.job_id, &block.array_job_id, &block.het_job_id];
                (0..block.rows).map(|row| ids.iter().any(|ids| ids.get(row) == Some(id))).collect()
            })?;
            runs.extend(file.chosen_rows::<Run>(are_meant)?);
            Ok(())
        })?;
        Ok(parts.concat())
    }

    /// The job id and end of each run that a resize ended.
    pub fn resizes(&self, cluster: &str) -> Result<HashSet<(i64, Time)>> {
        let mut resizes = HashSet::default();
        for entry in self.files(Table::Jobs, cluster).filter(|entry| entry.ranges.resized) {
            self.load(entry)?.each_batch(Some(&["job_id", "state", "end"]), None, |runs: &mut Vec<Run>| {
                resizes.extend(
                    runs.iter().filter(|run| run.state == RESIZING).filter_map(|run| Some((run.job_id, run.end?))),
                );
            })?;
        }
        Ok(resizes)
    }
}
