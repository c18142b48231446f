//! Verifies the store's invariants, and mends what can be mended.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::lock::Lock;
use super::manifest::{self, FileEntry, Manifest, Ranges, StoredTable};
use super::past::PAST;
use super::record::Stored;
use super::transaction::Transaction;
use super::version::refuse_newer;
use super::{GENERATIONS, Store, current_folder, generations, mixed, readings, upgrade};
use crate::model::association::Association;
use crate::model::error::{Error, Result};
use crate::model::history::Dated;
use crate::model::qos::Qos;
use crate::model::records::{Event, LogEntry, Reservation, Rollup};
use crate::model::run::Run;
use crate::model::time::Window;

const MISDESCRIBED: &str = "its rows are not those that the manifest describes";
const REPAIR: &str = "restore it from a backup; or run `sfair check --repair`, which drops it, then `sfair pull --full` or the \
                      imports again (rows that Slurm has purged are only in a backup)";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreFault {
    /// Empty if the fault is the whole store's.
    pub cluster: String,
    /// Relative to `current`.
    pub path: String,
    pub problem: String,
    pub remedy: String,
}

impl StoreFault {
    /// From an error whose hint is the remedy.
    fn of(cluster: &str, path: String, error: Error) -> Self {
        Self { cluster: cluster.into(), path, problem: error.cause, remedy: error.hint.unwrap_or_default() }
    }
}

#[derive(Debug, Default)]
pub struct StoreCheck {
    pub files: usize,
    pub runs: usize,
    pub faults: Vec<StoreFault>,
}

pub fn check(root: &Path) -> Result<StoreCheck> {
    let store = match Store::open_if_present(root) {
        Ok(Some(store)) => store,
        Ok(None) => Store::open(root)?,
        Err(error) => return unreadable(root, error),
    };
    let mut faults: Vec<StoreFault> =
        store.manifest.files.iter().filter_map(|entry| file_fault(&store, entry)).collect();
    if faults.is_empty() {
        faults = repeated_runs(&store)?;
        for cluster in store.cluster_names() {
            faults.extend(mixed::first_mixed_folder(&store, cluster)?.map(|folder| StoreFault {
                cluster: cluster.into(),
                path: folder.into(),
                problem: format!("the runs of two different databases are mixed in {cluster}, so its usage and bills are too high"),
                remedy: "restore the store from a backup from before that; or pull or import the right database into a \
                         new store, and copy journal/ and statements/ there".into(),
            }));
        }
    }
    faults.extend(strays(&store).into_iter().map(|path| StoreFault {
        cluster: String::new(),
        path,
        problem: "the manifest does not list it, yet a glob would read it".into(),
        remedy: "remove it, or run `sfair check --repair`".into(),
    }));
    faults
        .extend(readings::verify(root).err().map(|error| StoreFault::of("", format!("../{}", super::READINGS), error)));
    faults.extend(store.cluster_names().filter_map(|cluster| {
        let error = store.verify_journal(cluster).err()?;
        Some(StoreFault::of(cluster, format!("../{}/{cluster}", super::JOURNAL), error))
    }));
    for cluster in store.cluster_names() {
        let fault = |error| StoreFault::of(cluster, format!("../{}/{cluster}", super::STATEMENTS), error);
        faults.extend(store.verify_statements(cluster).into_iter().map(fault));
    }
    let runs =
        store.manifest.files.iter().filter(|entry| entry.table == StoredTable::Jobs).map(|entry| entry.rows).sum();
    Ok(StoreCheck { files: store.manifest.files.len(), runs, faults })
}

/// Commits a generation without the damaged and stray files. The next pull of their clusters is a full one.
pub fn repair(lock: &Lock) -> Result<Vec<FileEntry>> {
    let store = Store::open(lock.root())?;
    let damaged: Vec<FileEntry> =
        store.manifest.files.iter().filter(|entry| file_fault(&store, entry).is_some()).cloned().collect();
    let mut transaction = Transaction::begin(lock, Some(&store))?;
    for entry in &damaged {
        transaction.remove(entry)?;
        if let Some(state) = transaction.manifest.clusters.get_mut(&entry.cluster) {
            state.position = None;
        }
    }
    upgrade::commit(transaction)?;
    Ok(damaged)
}

/// A store that does not open is a finding, unless it is merely too new, or not ours to read.
fn unreadable(root: &Path, error: Error) -> Result<StoreCheck> {
    let fault = match current_folder(root) {
        Err(_) if generations(root).is_empty() => return Err(error),
        Err(_) => StoreFault::of("", super::CURRENT.into(), error),
        Ok(folder) => {
            let path = folder.unwrap_or_default().join(manifest::MANIFEST);
            match fs::read(&path) {
                Ok(bytes) => refuse_newer(&path, &bytes, manifest::FORMAT_VERSION)?,
                Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => {}
            }
            let is_whole = |number: &u64| Manifest::read(&root.join(GENERATIONS).join(number.to_string())).is_ok();
            let remedy = match generations(root).into_iter().rfind(is_whole) {
                Some(number) => format!(
                    "in {}, run `ln -sfn {GENERATIONS}/{number} current`, then pull or import again",
                    root.display()
                ),
                None => "restore the store from a backup, or pull into a new one".into(),
            };
            StoreFault { cluster: String::new(), path: manifest::MANIFEST.into(), problem: error.cause, remedy }
        }
    };
    Ok(StoreCheck { faults: vec![fault], ..StoreCheck::default() })
}

fn file_fault(store: &Store, entry: &FileEntry) -> Option<StoreFault> {
    let verify = match entry.table {
        StoredTable::Jobs => verify::<Run>,
        StoredTable::Associations if entry.kind == PAST => verify_past,
        StoredTable::Associations => verify::<Dated<Association>>,
        StoredTable::Qos => verify::<Dated<Qos>>,
        StoredTable::Events => verify::<Event>,
        StoredTable::Reservations => verify::<Reservation>,
        StoredTable::Changes => verify::<LogEntry>,
        StoredTable::Rollups => verify::<Rollup>,
    };
    verify(store, entry).err().map(|error| StoreFault {
        cluster: entry.cluster.clone(),
        path: entry.path.clone(),
        problem: error.cause,
        remedy: REPAIR.into(),
    })
}

fn verify<T: Stored>(store: &Store, entry: &FileEntry) -> Result<()> {
    let rows: Vec<T> = store.load(entry)?.rows()?;
    let in_place = |row: &T| row.place().kind == entry.kind && row.place() == rows[0].place();
    // Format version 1 kept no ranges for events and changes.
    let has_ranges = !store.needs_upgrade() || entry.ranges != Ranges::default();
    let described = rows.len() == entry.rows
        && (!has_ranges || T::ranges(&rows.iter().collect::<Vec<_>>()) == entry.ranges)
        && rows.iter().all(in_place)
        && rows.first().is_none_or(|row| row.place().folder(T::TABLE) == entry.folder());
    if described { Ok(()) } else { Err(Error::new(MISDESCRIBED)) }
}

fn verify_past(store: &Store, entry: &FileEntry) -> Result<()> {
    let rows: Vec<Dated<Association>> = store.load(entry)?.rows()?;
    let is_covered = |row: &Dated<Association>| entry.meets(Window::new(row.valid_from, row.valid_from));
    if rows.len() == entry.rows && rows.iter().all(is_covered) { Ok(()) } else { Err(Error::new(MISDESCRIBED)) }
}

fn repeated_runs(store: &Store) -> Result<Vec<StoreFault>> {
    let jobs = || store.manifest.files.iter().filter(|entry| entry.table == StoredTable::Jobs);
    let mut faults = Vec::new();
    // A run's key decides its folder, so one month at a time is enough.
    for month in jobs().map(|entry| (&entry.cluster, entry.folder())).collect::<BTreeSet<_>>() {
        let mut keys = foldhash::HashSet::default();
        for entry in jobs().filter(|entry| (&entry.cluster, entry.folder()) == month) {
            let mut repeated = None;
            let columns = ["job_id", "job_label", "array_task_id", "submit", "start", "source"];
            store.load(entry)?.each_batch(Some(&columns), None, |runs: &mut Vec<Run>| {
                for run in runs {
                    let by_start = run.is_keyed_by_start();
                    let label = if by_start { crc32fast::hash(run.job_label.as_bytes()) } else { 0 };
                    if !keys.insert((
                        (run.job_id, run.array_task_id),
                        label,
                        run.submit.filter(|_| !by_start).or(run.start).or(run.submit).unwrap_or_default(),
                    )) {
                        repeated = Some(run.job_label.clone());
                    }
                }
            })?;
            faults.extend(repeated.map(|job| StoreFault {
                cluster: entry.cluster.clone(),
                path: entry.path.clone(),
                problem: format!("job {job} is stored twice"),
                remedy: "delete the file, run `sfair check --repair`, then `sfair pull --full`; and report this as a bug".into(),
            }));
        }
    }
    Ok(faults)
}

/// The Parquet files in the generation that its manifest does not list.
fn strays(store: &Store) -> Vec<String> {
    let listed: BTreeSet<&str> = store.manifest.files.iter().map(|entry| entry.path.as_str()).collect();
    let (mut strays, mut folders) = (Vec::new(), vec![store.folder.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let relative = path.strip_prefix(&store.folder).unwrap_or(&path).to_string_lossy().into_owned();
            if path.is_dir() && !path.is_symlink() {
                folders.push(path);
            } else if relative.ends_with(".parquet") && !listed.contains(relative.as_str()) {
                strays.push(relative);
            }
        }
    }
    strays.sort();
    strays
}
