//! The journal's files: `journal/CLUSTER/000012-priority.json`, one for each apply or rollback.
//! They lie beside the generations, since they are no copy of anything in Slurm.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::JOURNAL;
use super::lock::Lock;
use super::{Store, checksummed_json, safe_write};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::journal::{Journal, JournalEntry};
use crate::model::plan::PlanKind;

/// Version 2 added `GrpJobs`, `GrpTRES` and the accepted budgets.
const FORMAT_VERSION: u32 = 2;
const RESTORE: &str = "restore it from a backup: without it, exported values cannot be told from budgets and shares";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Versioned<T> {
    format_version: u32,
    entry: T,
}

impl Store {
    /// Every entry.
    pub fn journal(&self, cluster: &str) -> Result<Journal> {
        let entries = files(self.root(), cluster)?.iter().map(|path| read(path)).collect::<Result<_>>()?;
        Ok(Journal::new(entries, self.state(cluster)?.restores.clone()))
    }

    /// Without the priorities before those that the last pull saw: a site adds to them each night, and no
    /// calculation reads them.
    pub(super) fn short_journal(&self, cluster: &str) -> Result<Journal> {
        let (mut entries, mut undone, mut has_priorities) = (Vec::new(), Vec::new(), false);
        let priority = format!("-{}.json", PlanKind::Priority.name());
        for path in files(self.root(), cluster)?.iter().rev() {
            let is_priority = path.to_string_lossy().ends_with(&priority);
            if !(is_priority && has_priorities) {
                let entry = read(path)?;
                undone.extend_from_slice(&entry.undoes);
                let is_standing = entry.undoes.is_empty() && !undone.contains(&entry.number);
                let is_pulled = entry.generation < self.manifest.generation;
                has_priorities |= is_priority && is_standing && is_pulled && !entry.plan.changes.is_empty();
                entries.push(entry);
            }
        }
        Ok(Journal::new(entries, self.state(cluster)?.restores.clone()))
    }

    /// Fails if an entry is damaged, or is missing before a later one.
    pub(super) fn verify_journal(&self, cluster: &str) -> Result<()> {
        let numbers: BTreeSet<_> = self.journal(cluster)?.entries().iter().map(|entry| entry.number).collect();
        let marker = |number| folder(self.root(), cluster).join(format!("{number:06}.lost"));
        let is_missing = |number: &_| !numbers.contains(number) && !marker(*number).exists();
        let Some(number) = (1..numbers.last().copied().unwrap_or(0)).find(is_missing) else { return Ok(()) };
        Err(Error::new(format!("entry {number} of the journal is missing"))
            .hint(format!("{RESTORE}. If it is gone for good, say so by creating {}", marker(number).display())))
    }

    pub fn generation(&self) -> u64 {
        self.manifest.generation
    }
}

/// Adds an entry, or replaces the one with its number.
pub fn write(lock: &Lock, entry: &JournalEntry) -> Result<()> {
    let folder = folder(lock.root(), &entry.plan.cluster);
    fs::create_dir_all(&folder).context(|| format!("cannot make {}", folder.display()))?;
    safe_write::sync_folder(&lock.root().join(JOURNAL))?;
    safe_write::sync_folder(lock.root())?;
    checksummed_json::write(&path(lock, entry), &Versioned { format_version: FORMAT_VERSION, entry })
}

/// Takes back an entry of which nothing reached Slurm.
pub fn remove(lock: &Lock, entry: &JournalEntry) -> Result<()> {
    let path = path(lock, entry);
    fs::remove_file(&path).context(|| format!("cannot remove {}", path.display()))
}

fn folder(root: &Path, cluster: &str) -> PathBuf {
    root.join(JOURNAL).join(cluster)
}

fn path(lock: &Lock, entry: &JournalEntry) -> PathBuf {
    folder(lock.root(), &entry.plan.cluster).join(format!("{:06}-{}.json", entry.number, entry.plan.kind.name()))
}

/// Oldest first.
fn files(root: &Path, cluster: &str) -> Result<Vec<PathBuf>> {
    let folder = folder(root, cluster);
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let listed = fs::read_dir(&folder).and_then(|files| files.map(|file| Ok(file?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.context(|| format!("cannot read {}", folder.display()))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<JournalEntry> {
    checksummed_json::read::<Versioned<JournalEntry>>(path, FORMAT_VERSION, RESTORE).map(|file| file.entry)
}
