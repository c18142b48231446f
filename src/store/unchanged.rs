//! Picks out the runs that are read again, in a full pull or because they are open, and that the store holds as they are.
//!
//! They are nearly all of them, and comparing digests of whole columns spares making a struct of each stored row.

use std::hash::BuildHasher;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, TimestampMillisecondType, UInt64Type};
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::column_batch::{ColumnBatch, rows_of};
use super::file::MAX_ROWS;
use super::manifest::{FileEntry, StoredTable};
use super::record::OPEN;
use super::transaction::Transaction;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::run::Run;
use crate::model::steps::STEP_COLUMNS;

/// The input never shows the rows that Slurm has purged, so without a bound their digests would pile up.
const MOST_AWAITED: usize = 12 * MAX_ROWS;

#[derive(Default)]
pub struct Unchanged {
    /// The stored files that no batch has met yet.
    unread: Vec<FileEntry>,
    /// The job id and digest of each row of the other files, until the input shows it, with the digest of its steps' sums.
    awaited: HashMap<(i64, u64), u64>,
    /// Seeded anew in each process, so that no one can craft two rows with one hash, and a chance match is not repeated.
    hasher: RandomState,
}

impl Unchanged {
    pub fn new(transaction: &Transaction, cluster: &str) -> Self {
        Self { unread: transaction.files(StoredTable::Jobs, cluster), ..Self::default() }
    }

    /// The runs of `batch` that are not known to be stored as they are.
    pub fn others(&mut self, transaction: &Transaction, batch: &ColumnBatch) -> Result<Vec<Run>> {
        // Open runs can be of any age, and must not make a night read the closed ones beside them.
        let has_closed = batch.columns["end"].null_count() < batch.rows();
        let meets = |entry: &mut FileEntry| {
            (has_closed || entry.kind == OPEN)
                && entry.ranges.shares_ids(&batch.ranges)
                && entry.ranges.shares_submits(&batch.ranges)
        };
        for entry in self.unread.extract_if(.., meets) {
            if self.awaited.len() > MOST_AWAITED {
                self.awaited.clear();
            }
            // If the merge has rewritten the file meanwhile, it still lies in the old generation.
            for stored in transaction.load(&entry)?.coded()?.batches(None, None)? {
                self.awaited.extend(digests(&stored?, &self.hasher)?);
            }
        }
        // A run whose steps are purged or left out keeps their sums, so it too changes nothing.
        let steps = &batch.columns["steps"];
        let is_other = digests(&batch.columns, &self.hasher)?.enumerate().map(|(row, (digest, of_steps))| {
            !self.awaited.remove(&digest).is_some_and(|stored| stored == of_steps || steps.is_null(row))
        });
        let others = filter_record_batch(&batch.columns, &BooleanArray::from_iter(is_other.map(Some)));
        rows_of(&others.context(|| "cannot compare runs")?)
    }
}

/// Each run's job id with a hash of its own cells, and a hash of its steps' sums.
fn digests<'a>(
    runs: &'a RecordBatch,
    hasher: &RandomState,
) -> Result<impl Iterator<Item = ((i64, u64), u64)> + use<'a>> {
    let (mut own, mut of_steps) = (vec![0; runs.num_rows()], vec![0; runs.num_rows()]);
    for (field, column) in runs.schema_ref().fields().iter().zip(runs.columns()) {
        let hashes = if STEP_COLUMNS.contains(&field.name().as_str()) { &mut of_steps } else { &mut own };
        absorb(hashes, column, hasher).ok_or_else(|| unexpected(field.name()))?;
    }
    let ids = runs.column_by_name("job_id").and_then(|ids| ids.as_primitive_opt::<Int64Type>());
    Ok(ids.ok_or_else(|| unexpected("job_id"))?.values().iter().copied().zip(own).zip(of_steps))
}

fn absorb(hashes: &mut [u64], column: &dyn Array, hasher: &RandomState) -> Option<()> {
    fn mix<T: std::hash::Hash>(hashes: &mut [u64], cells: impl Iterator<Item = Option<T>>, hasher: &RandomState) {
        hashes.iter_mut().zip(cells).for_each(|(hash, cell)| *hash = hasher.hash_one((*hash, cell)));
    }
    if let Some(texts) = column.as_dictionary_opt::<Int32Type>() {
        let entries: Vec<u64> =
            texts.values().as_string_opt::<i32>()?.iter().map(|text| hasher.hash_one(text)).collect();
        mix(hashes, texts.keys_iter().map(|key| entries.get(key?)), hasher);
    } else if let Some(numbers) = column.as_primitive_opt::<Int64Type>() {
        mix(hashes, numbers.iter(), hasher);
    } else if let Some(times) = column.as_primitive_opt::<TimestampMillisecondType>() {
        mix(hashes, times.iter(), hasher);
    } else if let Some(keys) = column.as_primitive_opt::<UInt64Type>() {
        mix(hashes, keys.iter(), hasher);
    } else {
        mix(hashes, column.as_boolean_opt()?.iter(), hasher);
    }
    Some(())
}

fn unexpected(column: &str) -> Error {
    Error::new(format!("cannot compare runs: the column {column} holds something unexpected")).hint("run `sfair check`")
}
