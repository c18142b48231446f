//! One Parquet file: a single row group of one cluster's rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::column_batch::{COLUMN_BATCH_ROWS, ColumnBatch};
use super::manifest::{FileEntry, Ranges, StoredTable};
use super::record::{FileGroup, Record, Stored};
use crate::model::error::{Error, ErrorContext, Result};

/// Small enough to hold as structs while merging, large enough to compress and scan well.
pub const MAX_ROWS: usize = 65_536;
/// A page waits uncompressed until it is full. Smaller ones make the files larger.
const PAGE_ROWS: usize = MAX_ROWS / 2;
/// Columns are turned into rows this many at a time, so that they stay in the processor's cache.
const READ_BATCH_ROWS: usize = 1024;

/// Text that is different in every row, but begins as the row before does.
const COUNTING: &str = "job_label";
/// Columns by which outside readers skip files; statistics on all would slow every write.
const SKIPPED_BY: [&str; 4] = ["job_id", "submit", "start", "end"];

/// A file being made. It holds its rows encoded, at a small part of their size as structs.
pub struct Encoder {
    writer: ArrowWriter<Vec<u8>>,
    pub table: StoredTable,
    pub place: FileGroup,
    pub rows: usize,
    pub ranges: Ranges,
}

impl Encoder {
    pub fn new<T: Stored>(place: FileGroup) -> Result<Self> {
        // Text is handed over as dictionaries, but declared as strings, or Polars would read it as categories.
        let declared = |field: &Arc<Field>| match field.data_type() {
            DataType::Dictionary(..) => Field::new(field.name(), DataType::Utf8, true),
            _ => field.as_ref().clone(),
        };
        let schema = Schema::new(
            ColumnBatch::of::<T>("", &[])?.columns.schema().fields().iter().map(declared).collect::<Vec<_>>(),
        );
        let properties = properties(T::TABLE, &schema);
        let writer = ArrowWriter::try_new(Vec::new(), Arc::new(schema), Some(properties));
        Ok(Self { writer: writer.context(|| ENCODING)?, table: T::TABLE, place, rows: 0, ranges: Ranges::default() })
    }

    pub fn write(&mut self, batch: &ColumnBatch) -> Result<()> {
        self.rows += batch.rows();
        self.ranges.join(&batch.ranges);
        self.writer.write(&batch.columns).context(|| ENCODING)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.writer.into_inner().context(|| ENCODING)
    }
}

/// A file with a table's columns and no rows.
pub fn empty<T: Stored>() -> Result<Vec<u8>> {
    Encoder::new::<T>(FileGroup::default())?.finish()
}

const ENCODING: &str = "cannot encode Parquet";

fn properties(table: StoredTable, schema: &Schema) -> WriterProperties {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(COLUMN_BATCH_ROWS)
        .set_column_dictionary_enabled(COUNTING.into(), false)
        .set_column_encoding(COUNTING.into(), Encoding::DELTA_BYTE_ARRAY)
        .set_statistics_enabled(EnabledStatistics::None);
    for field in schema.fields() {
        let path = || ColumnPath::from(field.name().as_str());
        // Ids and times are far smaller as differences, and a run's other numbers are quicker to write so.
        if field.data_type().is_temporal() || (table == StoredTable::Jobs && field.data_type().is_integer()) {
            builder = builder
                .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED)
                .set_column_dictionary_enabled(path(), false);
        }
    }
    for name in SKIPPED_BY {
        builder = builder.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
    }
    builder.build()
}

/// A file's content. Parquet has no checksums of its own here, and a flipped bit would become a wrong number.
pub fn checked_bytes(folder: &Path, entry: &FileEntry) -> Result<Vec<u8>> {
    let path = folder.join(&entry.path);
    let bytes = std::fs::read(&path).map_err(|error| damaged(&path, error))?;
    if bytes.len() as u64 != entry.bytes || crc32fast::hash(&bytes) != entry.crc32 {
        return Err(damaged(&path, "its content does not match its checksum"));
    }
    Ok(bytes)
}

/// A file in memory, known to be the one that the manifest lists.
#[derive(Clone)]
pub struct Loaded {
    path: PathBuf,
    bytes: Bytes,
    metadata: ArrowReaderMetadata,
}

impl Loaded {
    pub fn read(folder: &Path, entry: &FileEntry) -> Result<Self> {
        let (path, bytes) = (folder.join(&entry.path), Bytes::from(checked_bytes(folder, entry)?));
        let metadata =
            ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new()).map_err(|error| damaged(&path, error))?;
        Ok(Self { path, bytes, metadata })
    }

    pub fn rows<T: Record>(&self) -> Result<Vec<T>> {
        self.decode(None, self.row_count())
    }

    /// The rows that `chosen` marks.
    pub fn chosen_rows<T: Record>(&self, chosen: Vec<bool>) -> Result<Vec<T>> {
        let count = chosen.iter().filter(|&&chosen| chosen).count();
        if count == 0 { Ok(Vec::new()) } else { self.decode(Some(chosen), count) }
    }

    fn decode<T: Record>(&self, chosen: Option<Vec<bool>>, count: usize) -> Result<Vec<T>> {
        let mut rows = Vec::with_capacity(count);
        self.each_batch(None, chosen, |batch| rows.append(batch))?;
        Ok(rows)
    }

    /// Hands out the `chosen` rows a few at a time, with only the fields in `columns` filled.
    pub fn each_batch<T: Record>(
        &self,
        columns: Option<&[&str]>,
        chosen: Option<Vec<bool>>,
        mut each: impl FnMut(&mut Vec<T>),
    ) -> Result<()> {
        let mut rows = Vec::new();
        for batch in self.batches(columns, chosen)? {
            T::refill(&mut rows, &batch?)
                .map_err(|column| self.damaged(format!("the column {column} holds something unexpected")))?;
            each(&mut rows);
        }
        Ok(())
    }

    /// The `columns` of the `chosen` rows, a few rows at a time.
    pub fn batches(
        &self,
        columns: Option<&[&str]>,
        chosen: Option<Vec<bool>>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let mut builder = self.reader(columns).with_batch_size(READ_BATCH_ROWS);
        if let Some(chosen) = chosen {
            builder = builder.with_row_selection(RowSelection::from_filters(&[BooleanArray::from(chosen)]));
        }
        let reader = builder.build().map_err(|error| self.damaged(error))?;
        Ok(reader.map(|batch| batch.map_err(|error| self.damaged(error))))
    }

    /// The same file, with its text read as dictionaries, so that work can be done once for each distinct value.
    pub fn coded(&self) -> Result<Self> {
        let coded = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, true),
            _ => field.as_ref().clone(),
        };
        let schema = Schema::new(self.metadata.schema().fields().iter().map(coded).collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options);
        Ok(Self { metadata: metadata.map_err(|error| self.damaged(error))?, ..self.clone() })
    }

    /// The whole of one column.
    pub fn column(&self, name: &str) -> Result<ArrayRef> {
        let read = || -> std::result::Result<RecordBatch, ParquetError> {
            let mut reader = self.reader(Some(&[name])).with_batch_size(self.row_count().max(1)).build()?;
            Ok(reader.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(self.metadata.schema().clone())))
        };
        let batch = read().map_err(|error| self.damaged(error))?;
        batch.column_by_name(name).cloned().ok_or_else(|| self.damaged(format!("it has no column {name}")))
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.metadata.schema().column_with_name(name).is_some()
    }

    pub fn row_count(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    fn reader(&self, columns: Option<&[&str]>) -> ParquetRecordBatchReaderBuilder<Bytes> {
        let metadata = self.metadata.clone();
        let mask = columns.map_or(ProjectionMask::all(), |columns| {
            ProjectionMask::columns(metadata.parquet_schema(), columns.iter().copied())
        });
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), metadata).with_projection(mask)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.path, cause)
    }
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot read {}: {cause}", path.display())).hint("run `sfair check`")
}
