//! What every source hands to the store's one merge.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::association::{AssocKey, Association};
use super::edit::ChangeLog;
use super::error::Result;
use super::qos::Qos;
use super::records::{Event, Grain, Reservation, Rollup};
use super::run::Run;
use super::settings::Release;
use super::time::Time;

/// The rows in a `SourceBatch`. They are few, so that they are still in the processor's cache when they become columns.
pub const SOURCE_BATCH_ROWS: usize = 32;

/// A part of one cluster's data.
pub enum SourceBatch {
    /// The latest time in the whole input. Sent before the runs, where a source knows it by then,
    /// it keeps an old input from overwriting newer rows.
    TakenAt(Time),
    /// The runs that follow are slurmdbd's whole job table, not only what may have changed.
    WholeTable,
    Runs(Vec<Run>),
    /// A file of jobs has ended. The time between two files is not covered by either.
    EndOfFile,
    /// Rows that replace the stored ones of their grain from the earliest among them onwards.
    Rollups(Vec<Rollup>),
    Facts(Box<Facts>),
}

/// Receives a source's batches, each with its cluster's name.
pub type Sink<'a> = dyn FnMut(&str, SourceBatch) -> Result<()> + 'a;

/// Gathers one cluster's rows into batches.
pub struct Batcher<'a, 's, T> {
    cluster: &'a str,
    wrap: fn(Vec<T>) -> SourceBatch,
    sink: &'a mut Sink<'s>,
    rows: Vec<T>,
}

impl<'a, 's, T> Batcher<'a, 's, T> {
    pub fn new(cluster: &'a str, wrap: fn(Vec<T>) -> SourceBatch, sink: &'a mut Sink<'s>) -> Self {
        Self { cluster, wrap, sink, rows: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, row: T) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() < SOURCE_BATCH_ROWS { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<()> {
        (self.sink)(self.cluster, (self.wrap)(std::mem::replace(&mut self.rows, Vec::with_capacity(SOURCE_BATCH_ROWS))))
    }

    pub fn finish(self) -> Result<()> {
        (self.sink)(self.cluster, (self.wrap)(self.rows))
    }
}

/// A row as a source saw it, with its own dates where it has any.
#[derive(Debug, Clone, PartialEq)]
pub struct Sighting<T> {
    pub value: T,
    pub created: Option<Time>,
    pub modified: Option<Time>,
}

impl<T> Sighting<T> {
    pub fn undated(value: T) -> Self {
        Self { value, created: None, modified: None }
    }
}

/// Everything but runs and rollups. A list that is given is complete: what it lacks was removed.
#[derive(Default)]
pub struct Facts {
    pub associations: Option<Vec<Sighting<Association>>>,
    /// Stored associations that were never right, and go with all their history.
    pub forgotten: Vec<AssocKey>,
    pub qos: Option<Vec<Sighting<Qos>>>,
    pub log: Option<ChangeLog>,
    pub events: Vec<Event>,
    pub reservations: Vec<Reservation>,
    pub position: Option<Position>,
    pub release: Option<Release>,
    /// What the source would say again at each reading.
    pub reminders: Vec<String>,
}

/// How far slurmdbd's tables have been read. Every mark comes from the data, none from a clock.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// When the cluster was added to the database; another value means another database.
    pub cluster_created: Time,
    /// The highest `job_db_inx` of each series: auto-increment, and SLUIDs by cluster id.
    pub highest_keys: Vec<u64>,
    pub latest_end: Time,
    /// The job that ended then. While the database has it, no later job can have been purged or lost in a restore.
    #[serde(default)]
    pub latest_job: Option<i64>,
    /// The earliest end in the job table when that was last read whole.
    #[serde(default)]
    pub first_end: Option<Time>,
    pub latest_event: Time,
    pub last_change: i64,
    /// For each grain, when a rollup row was last written, and the latest row's start.
    pub rollups: BTreeMap<Grain, (Time, Time)>,
    /// The keys of the latest jobs that have ended while a step of theirs has not.
    #[serde(default)]
    pub awaiting_steps: Vec<u64>,
    /// Some jobs were read without their steps.
    #[serde(default)]
    pub lacks_steps: bool,
}

impl Position {
    /// Whether this is the run that had ended last.
    pub fn is_latest(&self, job_id: i64, end: Option<Time>) -> bool {
        end == Some(self.latest_end) && self.latest_job.is_none_or(|latest| latest == job_id)
    }

    pub fn has_ended_job(&self) -> bool {
        self.latest_end > Time::DAWN
    }
}

/// Where a pull can resume for one cluster.
#[derive(Debug, Clone)]
pub struct Resume {
    pub position: Position,
    /// The job id and submit time of each run that was open.
    pub open_runs: Vec<(i64, Option<Time>)>,
}
