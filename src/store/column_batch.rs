//! Rows on their way into a file, as columns.

use std::marker::PhantomData;

use arrow_array::RecordBatch;

use super::builder::Builders;
use super::cell::StoredValue;
use super::manifest::Ranges;
use super::record::{Record, Stored};
use crate::model::Text;
use crate::model::delivery::SOURCE_BATCH_ROWS;
use crate::model::error::{Error, ErrorContext, Result};

/// Enough rows that the Parquet writer's cost for each call does not matter.
pub const COLUMN_BATCH_ROWS: usize = 2048;

pub struct ColumnBatch {
    pub columns: RecordBatch,
    pub ranges: Ranges,
}

/// A batch in the making.
pub struct ColumnBatcher<T> {
    cluster: Text,
    builders: Builders,
    ranges: Ranges,
    table: PhantomData<T>,
}

impl<T: Stored> ColumnBatcher<T> {
    pub fn new(cluster: &str, capacity: usize) -> Self {
        let builders = Builders::with_capacity(capacity);
        Self { cluster: cluster.into(), builders, ranges: Ranges::default(), table: PhantomData }
    }

    pub fn add(&mut self, rows: &[&T]) {
        rows.iter().for_each(|row| row.widen(&mut self.ranges));
        let mut columns = self.builders.turns();
        Text::add(std::iter::repeat_n(&self.cluster, rows.len()), columns.column("cluster"));
        T::add(rows, &mut columns);
    }

    pub fn finish(mut self) -> Result<ColumnBatch> {
        // `add` makes the columns, which even a batch without rows must have.
        self.add(&[]);
        let columns = self.builders.finish().map(|(name, column)| (name, column, true));
        let columns = RecordBatch::try_from_iter_with_nullable(columns).context(|| "cannot put rows into columns")?;
        Ok(ColumnBatch { columns, ranges: self.ranges })
    }
}

impl ColumnBatch {
    pub fn of<T: Stored>(cluster: &str, rows: &[&T]) -> Result<Self> {
        let mut batcher = ColumnBatcher::new(cluster, rows.len());
        rows.chunks(SOURCE_BATCH_ROWS).for_each(|rows| batcher.add(rows));
        batcher.finish()
    }

    pub fn rows(&self) -> usize {
        self.columns.num_rows()
    }
}

/// The rows that were put into `columns`.
pub fn rows_of<T: Record>(columns: &RecordBatch) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    T::refill(&mut rows, columns).map_err(|column| Error::new(format!("cannot read back the column {column}")))?;
    Ok(rows)
}
