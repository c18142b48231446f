//! The Parquet store.
//!
//! These hold at every moment, and the order of writes in `transaction` follows from them:
//!
//! 1. `current` names one complete generation: its manifest, and exactly the files that it lists.
//! 2. A published file never changes, and its name is never used again.
//! 3. A generation holds each run once.
//! 4. A cluster's sync position moves only in the commit that holds its rows.
//! 5. Only the holder of the lock writes. Readers need no lock.
//! 6. All files of a table in one generation have the same columns.

mod builder;
mod cell;
pub mod check;
mod checksummed_json;
mod column;
mod column_batch;
mod continuity;
mod external_readers;
mod facts;
mod file;
mod flat_tree;
pub mod intake;
pub mod journal;
pub mod lock;
pub mod manifest;
pub mod merge;
mod mixed;
mod newcomers;
pub mod nights;
mod past;
pub mod readers;
pub mod readings;
mod record;
mod rollups;
mod run_index;
mod runs;
pub mod safe_write;
pub mod scan;
mod settings;
pub mod statements;
mod states;
#[cfg(test)]
mod tests;
mod transaction;
mod upgrade;
pub mod user_summaries;
pub mod version;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::manifest::{ClusterState, FileEntry, Manifest, StoredTable};
pub use self::record::Stored;
pub use self::settings::{SettingsFrom, SettingsUpdate};
use crate::model::association::Association;
use crate::model::cluster::Cluster;
use crate::model::delivery::Resume;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::history::{Dated, History};
use crate::model::journal::Journal;
use crate::model::qos::Qos;
use crate::model::records::Event;
use crate::model::run::Run;
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::Roster;

const CURRENT: &str = "current";
const GENERATIONS: &str = "generations";
const JOURNAL: &str = "journal";
const STATEMENTS: &str = "statements";
const NIGHTS: &str = "nightly.json";
const READINGS: &str = "readings.json";

/// One generation of a store, fixed when it was opened.
#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    folder: PathBuf,
    manifest: Manifest,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        Self::open_if_present(root)?.ok_or_else(|| {
            Error::new(format!("there is no store at {}", root.display()))
                .hint("name one with --store, fill one with `sfair pull` or `sfair import`, or try `sfair demo`")
        })
    }

    pub fn open_if_present(root: &Path) -> Result<Option<Self>> {
        let Some(folder) = current_folder(root)? else { return Ok(None) };
        let manifest = Manifest::read(&folder)?;
        Ok(Some(Self { root: root.to_owned(), folder, manifest }))
    }

    /// The folder that holds `current`, and beside it the files that outlive generations.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether an earlier sfair wrote it, so that its files lack some columns.
    pub fn needs_upgrade(&self) -> bool {
        self.manifest.format_version < manifest::FORMAT_VERSION
    }

    /// Whether Slurm is known to show everyone all that the store holds.
    pub fn is_public(&self) -> bool {
        !self.manifest.clusters.is_empty() && self.manifest.clusters.values().all(ClusterState::is_public)
    }

    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.clusters.keys().map(String::as_str)
    }

    /// The stored name of the cluster that is meant; with only one, it need not be named.
    pub fn choose_cluster(&self, wanted: Option<&str>) -> Result<&str> {
        let names: Vec<&str> = self.cluster_names().collect();
        match (wanted, names.as_slice()) {
            (Some(wanted), _) => {
                let found = names.iter().find(|name| name.eq_ignore_ascii_case(wanted));
                found.copied().ok_or_else(|| Error::unknown("cluster", wanted, &names))
            }
            (None, [only]) => Ok(only),
            (None, []) => {
                Err(Error::new("the store has no jobs yet").hint("fill it with `sfair pull` or `sfair import`"))
            }
            (None, _) => Err(Error::new(format!("the store holds {} clusters: {}", names.len(), names.join(", ")))
                .hint("choose one with --cluster")),
        }
    }

    pub fn state(&self, cluster: &str) -> Result<&ClusterState> {
        self.manifest.clusters.get(cluster).ok_or_else(|| Error::unknown("cluster", cluster, self.cluster_names()))
    }

    pub fn cluster(&self, name: &str) -> Result<Cluster> {
        let state = self.state(name)?;
        let mut sizes: Vec<Event> = self.rows_of(name, |entry| entry.kind == record::SIZES)?;
        sizes.sort_by_key(|event| event.start);
        let roster = Roster::new(self.rows_of::<Dated<Association>>(name, |entry| entry.kind != past::PAST)?)
            .with_past(Arc::new(past::PastFiles::open(self, name)?));
        let journal = self.short_journal(name)?;
        Ok(Cluster {
            is_behind_export: journal
                .entries()
                .last()
                .is_some_and(|entry| entry.generation >= self.manifest.generation),
            unexported: (!journal.entries().is_empty()).then(|| without_exports(&roster, &journal).into()),
            journal: journal.into(),
            first_job: self.times(name).map_or(state.as_of, |times| times.from),
            holes: state.covered.holes(state.as_of),
            has_flat_tree: state.imported.has_flat_tree,
            name: name.to_owned(),
            zone: state.zone,
            as_of: state.as_of,
            readings: readings::load(&self.root, name, &roster)?,
            roster,
            qos: History::group(self.rows::<Dated<Qos>>(name)?, |qos| qos.name.clone()),
            settings: state.settings.clone(),
            sizes,
            usage_resets: Vec::new(),
            outages: Vec::new(),
            stages: Default::default(),
            units: Vec::new(),
        })
    }

    /// A whole small table. Runs are too many for this: see `scan`.
    pub fn rows<T: Stored>(&self, cluster: &str) -> Result<Vec<T>> {
        self.rows_of(cluster, |_| true)
    }

    /// The rows of those files of a table that `wanted` picks.
    pub fn rows_of<T: Stored>(&self, cluster: &str, wanted: impl Fn(&FileEntry) -> bool) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        for entry in self.files(T::TABLE, cluster).filter(|entry| wanted(entry)) {
            rows.append(&mut self.load(entry)?.rows()?);
        }
        Ok(rows)
    }

    /// The runs that had not ended when the data was taken: waiting, running or suspended.
    pub fn open_runs(&self, cluster: &str) -> Result<Vec<Run>> {
        self.rows_of(cluster, |entry| entry.kind == record::OPEN)
    }

    /// Where the next pull of `cluster` can begin, if the present format version has read it whole from slurmdbd.
    pub fn resume(&self, cluster: &str) -> Result<Option<Resume>> {
        let state = self.state(cluster)?;
        let is_filled = state.last_full_read.is_some() && !self.needs_upgrade();
        let Some(position) = state.position.clone().filter(|_| is_filled) else { return Ok(None) };
        let open_runs = self.open_keys(cluster, |_| true)?;
        Ok(Some(Resume { position, open_runs }))
    }

    /// From a cluster's earliest submit or start to its latest end, or its as-of time if that is later.
    pub fn times(&self, cluster: &str) -> Option<Window> {
        let as_of = self.state(cluster).ok()?.as_of;
        let times = self.files(StoredTable::Jobs, cluster).filter_map(|entry| entry.ranges.times);
        let bounded = times
            .map(|times| Window::new(times.from, if times.to == Time::NEVER { as_of } else { times.to.max(as_of) }));
        bounded.reduce(|a, b| Window::new(a.from.min(b.from), a.to.max(b.to)))
    }

    pub fn files<'a>(&'a self, table: StoredTable, cluster: &'a str) -> impl Iterator<Item = &'a FileEntry> {
        self.manifest.files_of(table, cluster)
    }

    fn load(&self, entry: &FileEntry) -> Result<file::Loaded> {
        file::Loaded::read(&self.folder, entry)
    }
}

/// `roster` as its administrators set it. An export bears on no state from before it, so those stay on disk.
fn without_exports(roster: &Roster, journal: &Journal) -> Roster {
    let (mut roster, mut recalled) = (roster.clone(), foldhash::HashSet::default());
    for entry in journal.entries() {
        for change in &entry.plan.changes {
            if let Some(assoc) = roster.find(&change.key()).filter(|&assoc| recalled.insert(assoc)) {
                // The day allows for the clocks of two machines.
                roster.recall(assoc, entry.at - DAY);
            }
        }
    }
    journal.without_exports(&roster)
}

/// The real folder behind `current`, so that a commit meanwhile cannot change what is read.
fn current_folder(root: &Path) -> Result<Option<PathBuf>> {
    match fs::canonicalize(root.join(CURRENT)) {
        Ok(folder) => Ok(Some(folder)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => match generations(root).last() {
            None => Ok(None),
            Some(newest) => Err(Error::new(format!("{} is missing or leads nowhere", root.join(CURRENT).display()))
                .hint(format!("in {}, run: ln -sfn {GENERATIONS}/{newest} {CURRENT}", root.display()))),
        },
        Err(error) => Err(error).context(|| format!("cannot open the store {}", root.display())),
    }
}

/// The numbers of the generations on disk, rising.
fn generations(root: &Path) -> Vec<u64> {
    let entries = fs::read_dir(root.join(GENERATIONS)).into_iter().flatten().flatten();
    let mut numbers: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}
