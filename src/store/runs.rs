//! Merges a batch of runs into the `jobs` table, so that each run is there once.

use chrono_tz::Tz;

use super::manifest::{FileEntry, Ranges, StoredTable};
use super::record::{OPEN, Stored};
use super::run_index::RunIndex;
use super::scan::{ScanBatch, StoredRun};
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::run::{Run, Source};
use crate::model::run_fields::RunFields;
use crate::model::time::{HOUR, Time};

/// The most by which the two passes of a repeated local time lie apart.
const REPEATED: i64 = 2 * HOUR;

/// Runs on their way into the store, each once.
#[derive(Default)]
pub struct MergeBatch {
    /// A run is taken out once the store is known to hold it.
    runs: Vec<Option<Run>>,
    index: RunIndex,
    /// These tell which files can hold them.
    submits: Vec<Time>,
    ranges: Ranges,
    /// Some run can match a row of any submit time.
    by_start: bool,
}

impl MergeBatch {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn push(&mut self, run: Run) {
        run.widen(&mut self.ranges);
        self.by_start |= run.submit.is_none() || run.is_keyed_by_start();
        match self.position(&run, |other| other.is_same(&run)) {
            Some(index) => {
                let Some(earlier) = self.runs[index].take() else { return };
                let merged = run.merged_with(&earlier);
                self.index.update(&earlier, &merged, index);
                self.runs[index] = Some(merged);
            }
            None => {
                self.index.add(&run, self.runs.len());
                self.runs.push(Some(run));
            }
        }
    }

    /// The place of a run that could be the same as `like`, and that `is_meant` takes.
    fn position(&self, like: &impl RunFields, is_meant: impl Fn(&Run) -> bool) -> Option<usize> {
        self.index.find(like, |place| self.runs[place].as_ref().is_some_and(&is_meant))
    }

    /// Each submit time is looked at, since one job that has been open for a year must not make every pull read that year.
    fn may_meet(&self, file: &Ranges) -> bool {
        let holds_a_submit = |(first, last): (Time, Time)| {
            let next = self.submits.partition_point(|&submit| submit < first - REPEATED);
            self.submits.get(next).is_some_and(|&submit| submit <= last + REPEATED)
        };
        file.shares_ids(&self.ranges) && (self.by_start || file.unsubmitted || file.submits.is_some_and(holds_a_submit))
    }

    fn may_hold(&self, stored: &StoredRun) -> bool {
        let is_near = |run: &Run| stored.submit().zip(run.submit).is_none_or(|(a, b)| (a - b).abs() <= REPEATED);
        self.position(stored, |run| is_near(run) || run.is_keyed_by_start()).is_some()
    }

    /// Stores the batch and empties it. With `is_old`, stored rows win where neither got further.
    pub fn flush(&mut self, transaction: &mut Transaction, cluster: &str, is_old: bool) -> Result<()> {
        let files = transaction.files(StoredTable::Jobs, cluster);
        let (open, closed): (Vec<_>, Vec<_>) = files.into_iter().partition(|entry| entry.kind == OPEN);
        // Every pull reads the open runs again, and they can be of any age. Once they are found among the open files,
        // the closed files beside them need not be read.
        for entries in [open, closed] {
            self.submits = self.runs.iter().flatten().filter_map(|run| run.submit).collect();
            self.submits.sort_unstable();
            for entry in entries {
                if self.may_meet(&entry.ranges) {
                    self.reconcile(transaction, &entry, is_old)?;
                }
            }
        }
        transaction.add(cluster, self.runs.iter().flatten())?;
        self.runs.clear();
        (self.index, self.ranges, self.by_start) = Default::default();
        Ok(())
    }

    /// Drops from the batch what the file holds already, and from the file what the batch changes.
    fn reconcile(&mut self, transaction: &mut Transaction, entry: &FileEntry, is_old: bool) -> Result<()> {
        let file = transaction.load(entry)?;
        let candidates: Vec<bool> =
            ScanBatch::with(&file, |batch| batch.runs().map(|run| self.may_hold(&run)).collect())?;
        if !candidates.contains(&true) {
            return Ok(());
        }
        let zone = transaction.manifest.clusters.get(&entry.cluster).map_or(Tz::UTC, |state| state.zone);
        let (mut places, mut kept) =
            ((0..candidates.len()).filter(|&place| candidates[place]), vec![true; candidates.len()]);
        file.each_batch(None, Some(candidates.clone()), |rows: &mut Vec<Run>| {
            for (stored, place) in rows.iter().zip(&mut places) {
                kept[place] = !self.replaces(stored, zone, is_old);
            }
        })?;
        if kept.contains(&false) {
            transaction.replace(&entry.cluster, std::slice::from_ref(entry), &file.chosen_rows::<Run>(kept)?)?;
        }
        Ok(())
    }

    /// Whether the batch has the run in another form than the `stored` one. If it has the same, that is taken out.
    fn replaces(&mut self, stored: &Run, zone: Tz, is_old: bool) -> bool {
        let same = self.position(stored, |run| run.is_same(stored));
        let Some(index) = same.or_else(|| self.position(stored, |run| reads_the_same(run, stored, zone))) else {
            return false;
        };
        let Some(mut incoming) = self.runs[index].take() else { return false };
        if incoming.assoc_id.is_some() && incoming.assoc_id == stored.assoc_id && !stored.user.is_empty() {
            // slurmdbd names a run's user through this id, which is someone else's once the database is rebuilt.
            // A real rename reaches the runs with the associations.
            incoming.user.clone_from(&stored.user);
        }
        let merged = if is_old { stored.clone().merged_with(&incoming) } else { incoming.merged_with(stored) };
        self.runs[index] = Some(merged).filter(|merged| merged != stored);
        self.runs[index].is_some()
    }
}

/// sacct's text cannot tell in which pass of autumn's repeated hour a job was submitted, where other sources can.
fn reads_the_same(a: &Run, b: &Run, zone: Tz) -> bool {
    let wall_clock = |run: &Run| run.submit.map(|submit| submit.local(zone).naive_local());
    (a.source == Source::Sacct || b.source == Source::Sacct)
        && a.is_same_job(b)
        && a.submit.is_some()
        && wall_clock(a) == wall_clock(b)
}

/// Rewrites the files in which `edit` changes a run.
pub fn rewrite(transaction: &mut Transaction, cluster: &str, edit: impl Fn(&mut Run) -> bool) -> Result<()> {
    for entry in transaction.files(StoredTable::Jobs, cluster) {
        let mut runs: Vec<Run> = transaction.load(&entry)?.rows()?;
        if runs.iter_mut().map(&edit).filter(|&changed| changed).count() > 0 {
            transaction.replace(cluster, &[entry], &runs)?;
        }
    }
    Ok(())
}
