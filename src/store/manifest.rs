//! A generation's list of files, and what is known about each cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::safe_write::write_synced;
use super::version::refuse_newer;
use crate::model::coverage::Coverage;
use crate::model::delivery::Position;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::history::History;
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};

pub const FORMAT_VERSION: u32 = 3;
pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const CHECKSUM: &str = "manifest.crc32";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub generation: u64,
    pub clusters: BTreeMap<String, ClusterState>,
    pub files: Vec<FileEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterState {
    pub zone: Tz,
    /// The time up to which the data is complete.
    pub as_of: Time,
    /// The latest time in any input so far, which tells an older input from a newer one.
    pub latest_seen: Time,
    pub settings: History<Settings>,
    pub position: Option<Position>,
    /// The as-of time of the last reading of slurmdbd's whole job table. An upgrade clears it, so that the next
    /// pull fills the new columns.
    pub last_full_read: Option<Time>,
    #[serde(default)]
    pub imported: Imported,
    /// The times whose jobs some pull or import has brought.
    #[serde(default)]
    pub covered: Coverage,
    /// The generations that found the database restored or rebuilt, so that it may have older exported values.
    #[serde(default)]
    pub restores: Vec<u64>,
    /// When the last of those was noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_restore: Option<Time>,
    /// `PrivateData` in slurmdbd.conf, if that file was ever read.
    #[serde(default)]
    pub slurmdbd_private_data: Option<BTreeSet<String>>,
}

impl ClusterState {
    pub fn is_public(&self) -> bool {
        /// The words of `PrivateData` for things that the store holds.
        const STORED: [&str; 6] = ["accounts", "events", "jobs", "reservations", "usage", "users"];
        let hides_nothing = |words: &BTreeSet<String>| STORED.iter().all(|word| !words.contains(*word));
        let settings = &self.settings.last().value;
        let is_seen = !settings.assumed && settings.pbs.is_none() && settings.faults.is_empty();
        is_seen
            && hides_nothing(&settings.private_data)
            && self.slurmdbd_private_data.as_ref().is_some_and(hides_nothing)
    }
}

/// What the files that were imported left unsaid.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imported {
    /// The associations were made up from the names on the runs.
    pub has_flat_tree: bool,
    /// No input has had a time in it, so `as_of` is only when the first was read.
    pub is_undated: bool,
    /// When the latest list of associations or QOS was taken.
    pub listed_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoredTable {
    Jobs,
    Associations,
    Qos,
    Events,
    Reservations,
    Changes,
    Rollups,
}

impl StoredTable {
    /// The table's folder in a generation.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Associations => "associations",
            Self::Qos => "qos",
            Self::Events => "events",
            Self::Reservations => "reservations",
            Self::Changes => "changes",
            Self::Rollups => "rollups",
        }
    }
}

/// One Parquet file, which holds one kind of row of one cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// Relative to the generation.
    pub path: String,
    pub table: StoredTable,
    pub cluster: String,
    /// Rows that are read or replaced together: open runs, one grain of rollups.
    pub kind: String,
    pub rows: usize,
    pub bytes: u64,
    pub crc32: u32,
    #[serde(flatten)]
    pub ranges: Ranges,
}

/// What lets a reader skip a file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranges {
    /// From the rows' earliest time to their latest, inclusive. An open run never ends.
    pub times: Option<Window>,
    pub job_ids: Option<(i64, i64)>,
    pub submits: Option<(Time, Time)>,
    /// Some run has no submit time, so it can match a row of any month.
    pub unsubmitted: bool,
    /// Some run was ended by a resize.
    pub resized: bool,
}

impl Ranges {
    /// Makes these ranges cover `other` too.
    pub fn join(&mut self, other: &Self) {
        fn hull<T: Ord + Copy>(a: Option<(T, T)>, b: Option<(T, T)>) -> Option<(T, T)> {
            a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(a).or(b)
        }
        let ends = |times: Option<Window>| times.map(|times| (times.from, times.to));
        self.times = hull(ends(self.times), ends(other.times)).map(|(from, to)| Window::new(from, to));
        self.job_ids = hull(self.job_ids, other.job_ids);
        self.submits = hull(self.submits, other.submits);
        self.unsubmitted |= other.unsubmitted;
        self.resized |= other.resized;
    }

    pub fn shares_ids(&self, other: &Self) -> bool {
        overlap(self.job_ids, other.job_ids)
    }
}

fn overlap<T: Ord>(a: Option<(T, T)>, b: Option<(T, T)>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
}

impl FileEntry {
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// Whether any row can touch `window`.
    pub fn meets(&self, window: Window) -> bool {
        self.ranges.times.is_none_or(|times| times.from <= window.to && times.to >= window.from)
    }
}

impl Manifest {
    pub fn files_of<'a>(&'a self, table: StoredTable, cluster: &'a str) -> impl Iterator<Item = &'a FileEntry> {
        self.files.iter().filter(move |entry| entry.table == table && entry.cluster == cluster)
    }

    pub(super) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let damaged = |error: Error| error.hint("run `sfair check`");
        let bytes = fs::read(&path).context(|| format!("cannot read {}", path.display())).map_err(damaged)?;
        refuse_newer(&path, &bytes, FORMAT_VERSION)?;
        let recorded = fs::read_to_string(folder.join(CHECKSUM)).unwrap_or_default();
        if recorded != checksum(&bytes) {
            return Err(damaged(Error::new(format!("{} is damaged: it does not match {CHECKSUM}", path.display()))));
        }
        serde_json::from_slice(&bytes).context(|| format!("{} is damaged", path.display())).map_err(damaged)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(self).context(|| "cannot encode the manifest")?;
        write_synced(&folder.join(MANIFEST), &bytes)?;
        write_synced(&folder.join(CHECKSUM), checksum(&bytes).as_bytes())
    }
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:08x}\n", crc32fast::hash(bytes))
}
