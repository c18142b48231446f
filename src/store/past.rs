//! The states of associations that were replaced by later ones, and were no milestones.
//!
//! A long change log makes millions of them. They are rows of `associations` like any other, but have files of their
//! own, in the order in which they were replaced. So a pull only adds to them, and a question reads only the files
//! that reach the instants that it asks about.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use arrow_array::{Array, BooleanArray, Int64Array, RecordBatch, TimestampMillisecondArray};
use foldhash::HashMap;

use super::Store;
use super::builder::Turns;
use super::column::{Dictionary, Values};
use super::file::{self, Loaded};
use super::manifest::{FileEntry, Ranges, StoredTable};
use super::record::{FileGroup, Record, Stored, cover_time};
use super::transaction::Transaction;
use crate::model::association::history::{AssocState, PastStates, is_milestone};
use crate::model::association::{AssocKey, Association, Shares};
use crate::model::error::Result;
use crate::model::history::{Dated, History};
use crate::model::time::{Time, Window};

pub const PAST: &str = "past";
/// A file with fewer rows is joined with the next states that are set aside. No file has more than twice as many.
pub const ENOUGH_ROWS: usize = 16_384;

/// A state, and a time by which it had been replaced. That time is kept only in the range of its file.
#[derive(Default)]
struct Replaced {
    state: Dated<Association>,
    by: Time,
}

impl Record for Replaced {
    fn add(rows: &[&Self], columns: &mut Turns) {
        Dated::add(&rows.iter().map(|row| &row.state).collect::<Vec<_>>(), columns);
    }

    fn fill(rows: &mut [&mut Self], batch: &RecordBatch) -> std::result::Result<(), &'static str> {
        Dated::fill(&mut rows.iter_mut().map(|row| &mut row.state).collect::<Vec<_>>(), batch)
    }
}

impl Stored for Replaced {
    const TABLE: StoredTable = StoredTable::Associations;

    fn place(&self) -> FileGroup {
        FileGroup::of_kind(PAST)
    }

    fn widen(&self, ranges: &mut Ranges) {
        [self.state.valid_from, self.by].into_iter().for_each(|time| cover_time(&mut ranges.times, time));
    }
}

fn files(transaction: &Transaction, cluster: &str) -> Vec<FileEntry> {
    let mut files = transaction.files(StoredTable::Associations, cluster);
    files.retain(|entry| entry.kind == PAST);
    files
}

fn replaced(states: Vec<Dated<Association>>, entry: &FileEntry) -> impl Iterator<Item = Replaced> + use<> {
    let by = entry.ranges.times.map_or(Time::NEVER, |times| times.to);
    states.into_iter().map(move |state| Replaced { state, by })
}

/// Moves the past states out of `histories` and into files.
pub fn set_aside<'h>(
    transaction: &mut Transaction,
    cluster: &str,
    histories: impl Iterator<Item = &'h mut History<Association>>,
) -> Result<()> {
    let past = histories.flat_map(|history| history.thin(is_milestone));
    let mut rows: Vec<Replaced> = past.map(|(state, by)| Replaced { state, by }).collect();
    if rows.is_empty() {
        return Ok(());
    }
    if let Some(small) = files(transaction, cluster).iter().rfind(|entry| entry.rows < ENOUGH_ROWS) {
        rows.extend(replaced(transaction.load(small)?.rows()?, small));
        transaction.remove(small)?;
    }
    write(transaction, cluster, &rows)
}

/// Rewrites the files whose states `edit` changes, which it tells by giving true.
pub fn edit(
    transaction: &mut Transaction,
    cluster: &str,
    mut edit: impl FnMut(&mut Vec<Dated<Association>>) -> bool,
) -> Result<()> {
    for entry in files(transaction, cluster) {
        let mut states = transaction.load(&entry)?.rows()?;
        if edit(&mut states) {
            transaction.remove(&entry)?;
            write(transaction, cluster, &replaced(states, &entry).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// Within a file, each association's states follow one another in order of time.
fn write(transaction: &mut Transaction, cluster: &str, rows: &[Replaced]) -> Result<()> {
    let mut rows: Vec<&Replaced> = rows.iter().collect();
    if rows.len() > 2 * ENOUGH_ROWS {
        rows.sort_by_key(|row| row.by);
    }
    for rows in rows.chunks_mut(2 * ENOUGH_ROWS) {
        rows.sort_by_key(|&Replaced { state: Dated { value, valid_from, .. }, .. }| {
            (&value.account, &value.user, &value.partition, valid_from)
        });
        transaction.add(cluster, rows.iter().copied())?;
    }
    Ok(())
}

/// One cluster's files of past states.
#[derive(Debug)]
pub struct PastFiles {
    folder: PathBuf,
    files: Vec<(FileEntry, OnceLock<StateColumns>)>,
}

impl PastFiles {
    /// Verifies the files' checksums, so that damage is reported now: to read a state later cannot fail.
    pub fn open(store: &Store, cluster: &str) -> Result<Self> {
        let mut files = Vec::new();
        for entry in store.files(StoredTable::Associations, cluster).filter(|entry| entry.kind == PAST) {
            file::checked_bytes(&store.folder, entry)?;
            files.push((entry.clone(), OnceLock::new()));
        }
        Ok(Self { folder: store.folder.clone(), files })
    }

    fn read(&self, entry: &FileEntry) -> StateColumns {
        let read = Loaded::read(&self.folder, entry).and_then(|file| StateColumns::of(&file));
        read.unwrap_or_else(|error| panic!("a file that was sound a moment ago has changed: {error}"))
    }
}

impl PastStates for PastFiles {
    fn after(&self, milestone: &AssocState, window: Window) -> Vec<Dated<Association>> {
        let key = milestone.value.key();
        let mut found = Vec::new();
        for (entry, columns) in self.files.iter().filter(|(entry, _)| entry.meets(window)) {
            let columns = columns.get_or_init(|| self.read(entry));
            found.extend(columns.rows_in(&key, window).map(|row| (columns.valid_from(row), columns, row)));
        }
        found.retain(|(valid_from, ..)| *valid_from > milestone.valid_from);
        found.sort_by_key(|(valid_from, ..)| *valid_from);
        // Several files can offer a state from before the window, and only the last of those reaches it.
        let first = found.partition_point(|(valid_from, ..)| *valid_from <= window.from).saturating_sub(1);
        found[first..].iter().map(|(_, columns, row)| columns.state(*row, &milestone.value)).collect()
    }
}

/// One file's attributes. As columns, a state takes a twentieth of the memory that it does as a struct.
#[derive(Debug)]
struct StateColumns {
    rows_of: HashMap<AssocKey, Range<usize>>,
    valid_from: TimestampMillisecondArray,
    exact: BooleanArray,
    actor: Dictionary,
    shares: Int64Array,
    is_default: BooleanArray,
    priority: Int64Array,
    default_qos: Dictionary,
    qos: Dictionary,
    delta_qos: Dictionary,
    limits: Dictionary,
}

impl StateColumns {
    fn of(file: &Loaded) -> Result<Self> {
        let file = &file.coded()?;
        let names: [Dictionary; 3] =
            [Values::read(file, "account")?, Values::read(file, "user")?, Values::read(file, "partition")?];
        let codes = |row| names.each_ref().map(|column| column.code(row));
        let (mut rows_of, mut first) = (HashMap::default(), 0);
        for end in 1..=file.row_count() {
            if end == file.row_count() || codes(end) != codes(first) {
                let [account, user, partition] = names.each_ref().map(|column| column.get(first));
                rows_of.entry(AssocKey::new(account, user, partition)).or_insert(first..end).end = end;
                first = end;
            }
        }
        Ok(Self {
            rows_of,
            valid_from: Values::read(file, "valid_from")?,
            exact: Values::read(file, "exact")?,
            actor: Values::read(file, "actor")?,
            shares: Values::read(file, "shares")?,
            is_default: Values::read(file, "is_default")?,
            priority: Values::read(file, "priority")?,
            default_qos: Values::read(file, "default_qos")?,
            qos: Values::read(file, "qos")?,
            delta_qos: Values::read(file, "delta_qos")?,
            limits: Values::read(file, "limits")?,
        })
    }

    fn valid_from(&self, row: usize) -> Time {
        Time(self.valid_from.value(row) / 1000)
    }

    /// The association's rows that begin within `window`, and the last one before them.
    fn rows_in(&self, key: &AssocKey, window: Window) -> Range<usize> {
        let own = self.rows_of.get(key).cloned().unwrap_or_default();
        let begun_by =
            |time: Time| self.valid_from.values()[own.clone()].partition_point(|&millis| millis / 1000 <= time.0);
        own.start + begun_by(window.from).saturating_sub(1)..own.start + begun_by(window.to)
    }

    /// The state in `row`, which has the same place in the tree as the milestone before it.
    fn state(&self, row: usize, milestone: &Association) -> Dated<Association> {
        let number = |column: &Int64Array| column.is_valid(row).then(|| column.value(row));
        let value = Association {
            id: milestone.id,
            account: milestone.account.clone(),
            user: milestone.user.clone(),
            partition: milestone.partition.clone(),
            parent: milestone.parent.clone(),
            created: milestone.created,
            deleted: milestone.deleted,
            shares: number(&self.shares).map_or(Shares::Parent, Shares::from_slurm),
            is_default: self.is_default.value(row),
            priority: number(&self.priority),
            default_qos: self.default_qos.get(row).into(),
            qos: self.qos.get(row).into(),
            delta_qos: self.delta_qos.get(row).into(),
            limits: serde_json::from_str(self.limits.get(row)).expect("limits that sfair wrote, under a checksum"),
        };
        Dated {
            valid_from: self.valid_from(row),
            exact: self.exact.value(row),
            actor: self.actor.get(row).into(),
            value,
        }
    }
}
