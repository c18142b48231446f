//! Rows on their way into a file, as columns.

use std::marker::PhantomData;

use arrow::array::RecordBatch;

use super::builder::Builders;
use super::cell::Cell;
use super::manifest::Ranges;
use super::record::{Record, Stored};
use crate::model::Text;
use crate::model::delivery::BATCH_ROWS;
use crate::model::error::{Context, Error, Result};

/// Enough rows that the Parquet writer's cost for each call does not matter.
pub const PACK_ROWS: usize = 2048;

pub struct Pack {
    pub columns: RecordBatch,
    pub ranges: Ranges,
}

/// A pack in the making.
pub struct Packer<T> {
    cluster: Text,
    builders: Builders,
    ranges: Ranges,
    table: PhantomData<T>,
}

impl<T: Stored> Packer<T> {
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

    pub fn finish(mut self) -> Result<Pack> {
        // Without rows there would be no columns either.
        self.add(&[]);
        let columns = self.builders.finish().map(|(name, column)| (name, column, true));
        let columns = RecordBatch::try_from_iter_with_nullable(columns).context(|| "cannot put rows into columns")?;
        Ok(Pack { columns, ranges: self.ranges })
    }
}

impl Pack {
    pub fn of<T: Stored>(cluster: &str, rows: &[&T]) -> Result<Self> {
        let mut packer = Packer::new(cluster, rows.len());
        rows.chunks(BATCH_ROWS).for_each(|rows| packer.add(rows));
        packer.finish()
    }

    pub fn rows(&self) -> usize {
        self.columns.num_rows()
    }
}

/// The rows that were put into `columns`.
pub fn unpack<T: Record>(columns: &RecordBatch) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    T::refill(&mut rows, columns).map_err(|column| Error::new(format!("cannot read back the column {column}")))?;
    Ok(rows)
}
