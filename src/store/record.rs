//! The tables' columns, and the file in which each row belongs.

use arrow_array::RecordBatch;
use chrono::Datelike;

use super::builder::Turns;
use super::cell::StoredValue;
use super::manifest::{Ranges, StoredTable};
use crate::model::association::Association;
use crate::model::history::Dated;
use crate::model::qos::Qos;
use crate::model::records::{Event, LogEntry, Reservation, Rollup};
use crate::model::run::{RESIZING, Run, with_run_fields};
use crate::model::time::{Time, Window};

pub const OPEN: &str = "open";
const CLOSED: &str = "closed";
pub const SIZES: &str = "sizes";

/// A struct whose fields are columns of the same names.
pub trait Record: Default + Sized {
    fn add(rows: &[&Self], columns: &mut Turns);
    /// Fills `rows` from `batch`, or names the column that it cannot read.
    fn fill(rows: &mut [&mut Self], batch: &RecordBatch) -> Result<(), &'static str>;

    /// Makes `rows` the rows of `batch`, in the memory that they have.
    fn refill(rows: &mut Vec<Self>, batch: &RecordBatch) -> Result<(), &'static str> {
        rows.resize_with(batch.num_rows(), Self::default);
        Self::fill(&mut rows.iter_mut().collect::<Vec<_>>(), batch)
    }
}

fn fill_column<'a, C: StoredValue>(
    cells: impl Iterator<Item = &'a mut C>,
    batch: &RecordBatch,
    name: &'static str,
) -> Result<(), &'static str> {
    // A column that was not asked for, or that an earlier format version lacks, keeps its default.
    batch.column_by_name(name).map_or(Some(()), |column| C::fill(cells, column)).ok_or(name)
}

macro_rules! record {
    ($type:ident: $($field:ident)*) => {
        impl Record for $type {
            fn add(rows: &[&Self], columns: &mut Turns) {
                $(StoredValue::add(rows.iter().map(|row| &row.$field), columns.column(stringify!($field)));)*
            }

            fn fill(rows: &mut [&mut Self], batch: &RecordBatch) -> Result<(), &'static str> {
                $(fill_column(rows.iter_mut().map(|row| &mut row.$field), batch, stringify!($field))?;)*
                Ok(())
            }
        }
    };
}

with_run_fields!(record);
record!(Association: id account user partition parent shares created deleted is_default priority default_qos qos delta_qos limits);
record!(Qos: id name deleted flags priority usage_factor usage_threshold limit_factor limits preempt preempt_mode);
record!(Event: node start end state reason cluster_nodes tres);
record!(Reservation: id name start end forced_start deleted flags assoc_ids node_list tres);
record!(LogEntry: id time action actor subject info);
record!(Rollup: grain start assoc_id tres alloc_seconds count down_seconds planned_down_seconds idle_seconds planned_seconds over_seconds);

impl<T: Record + 'static> Record for Dated<T> {
    fn add(rows: &[&Self], columns: &mut Turns) {
        T::add(&rows.iter().map(|row| &row.value).collect::<Vec<_>>(), columns);
        StoredValue::add(rows.iter().map(|row| &row.valid_from), columns.column("valid_from"));
        StoredValue::add(rows.iter().map(|row| &row.exact), columns.column("exact"));
        StoredValue::add(rows.iter().map(|row| &row.actor), columns.column("actor"));
    }

    fn fill(rows: &mut [&mut Self], batch: &RecordBatch) -> Result<(), &'static str> {
        fill_column(rows.iter_mut().map(|row| &mut row.valid_from), batch, "valid_from")?;
        fill_column(rows.iter_mut().map(|row| &mut row.exact), batch, "exact")?;
        fill_column(rows.iter_mut().map(|row| &mut row.actor), batch, "actor")?;
        T::fill(&mut rows.iter_mut().map(|row| &mut row.value).collect::<Vec<_>>(), batch)
    }
}

/// Rows with the same place share files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileGroup {
    /// The Hive key, and the year and month in UTC.
    month: Option<(&'static str, i32, u32)>,
    pub kind: &'static str,
}

impl FileGroup {
    pub fn of_kind(kind: &'static str) -> Self {
        Self { month: None, kind }
    }

    fn monthly(key: &'static str, time: Time, kind: &'static str) -> Self {
        let time = chrono::DateTime::from_timestamp(time.0, 0).unwrap_or_default().naive_utc();
        Self { month: Some((key, time.year(), time.month())), kind }
    }

    pub fn folder(self, table: StoredTable) -> String {
        match self.month {
            Some((key, year, month)) => format!("{}/{key}={year:04}-{month:02}", table.name()),
            None => table.name().to_owned(),
        }
    }
}

/// A row of one of the store's tables.
pub trait Stored: Record {
    const TABLE: StoredTable;

    fn place(&self) -> FileGroup {
        FileGroup::default()
    }

    /// Makes `ranges` cover this row.
    fn widen(&self, _ranges: &mut Ranges) {}

    fn ranges(rows: &[&Self]) -> Ranges {
        let mut ranges = Ranges::default();
        rows.iter().for_each(|row| row.widen(&mut ranges));
        ranges
    }
}

fn cover<T: Ord + Copy>(range: &mut Option<(T, T)>, value: T) {
    *range = Some(range.map_or((value, value), |(low, high)| (low.min(value), high.max(value))));
}

pub fn cover_time(times: &mut Option<Window>, time: Time) {
    *times = Some(times.map_or(Window::new(time, time), |known| Window::new(known.from.min(time), known.to.max(time))));
}

impl Stored for Run {
    const TABLE: StoredTable = StoredTable::Jobs;

    fn place(&self) -> FileGroup {
        FileGroup::monthly("submit_month", self.filed_at(), if self.end.is_some() { CLOSED } else { OPEN })
    }

    fn widen(&self, ranges: &mut Ranges) {
        [self.submit, self.start, self.end.or(Some(Time::NEVER))]
            .into_iter()
            .flatten()
            .for_each(|time| cover_time(&mut ranges.times, time));
        // A task can also be known by its array's id alone.
        [self.job_id].into_iter().chain(self.array_job_id).for_each(|id| cover(&mut ranges.job_ids, id));
        self.submit.into_iter().for_each(|submit| cover(&mut ranges.submits, submit));
        ranges.unsubmitted |= self.submit.is_none();
        ranges.resized |= self.state == RESIZING;
    }
}

impl Stored for Rollup {
    const TABLE: StoredTable = StoredTable::Rollups;

    fn place(&self) -> FileGroup {
        FileGroup::monthly("month", self.start, self.grain.name())
    }

    fn widen(&self, ranges: &mut Ranges) {
        cover_time(&mut ranges.times, self.start);
    }
}

impl Stored for Event {
    const TABLE: StoredTable = StoredTable::Events;

    /// Every command needs the cluster's sizes, and few the nodes' events, which can be millions.
    fn place(&self) -> FileGroup {
        FileGroup::of_kind(if self.is_cluster_size() { SIZES } else { "outages" })
    }

    fn widen(&self, ranges: &mut Ranges) {
        [self.start, self.window().to].into_iter().for_each(|time| cover_time(&mut ranges.times, time));
    }
}

impl Stored for Dated<Association> {
    const TABLE: StoredTable = StoredTable::Associations;
}

impl Stored for Dated<Qos> {
    const TABLE: StoredTable = StoredTable::Qos;
}

impl Stored for Reservation {
    const TABLE: StoredTable = StoredTable::Reservations;
}

impl Stored for LogEntry {
    const TABLE: StoredTable = StoredTable::Changes;

    fn widen(&self, ranges: &mut Ranges) {
        cover_time(&mut ranges.times, self.time);
    }
}
