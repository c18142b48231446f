//! The journal's files: `journal/CLUSTER/000012-priority.json`, one for each apply or rollback.
//! They lie beside the generations, since they are no copy of anything in Slurm.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::version::refuse_newer;
use super::{Store, safe_write};
use crate::model::error::{Context, Error, Result};
use crate::model::journal::{Entry, Journal};
use crate::model::plan::Kind;

const FORMAT_VERSION: u32 = 1;
pub(super) const JOURNAL: &str = "journal";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format_version: u32,
    entry: T,
}

impl Store {
    /// Every entry.
    pub fn journal(&self, cluster: &str) -> Result<Journal> {
        files(self.root(), cluster)?.iter().map(|path| read(path)).collect::<Result<_>>().map(Journal::new)
    }

    /// Without the priorities before those that the last pull saw: a site adds to them each night, and no
    /// calculation reads them.
    pub(super) fn short_journal(&self, cluster: &str) -> Result<Journal> {
        let (mut entries, mut undone, mut has_priorities) = (Vec::new(), Vec::new(), false);
        let priority = format!("-{}.json", Kind::Priority.name());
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
        Ok(Journal::new(entries))
    }

    pub fn generation(&self) -> u64 {
        self.manifest.generation
    }
}

/// Adds an entry, or replaces the one with its number.
pub fn write(lock: &Lock, entry: &Entry) -> Result<()> {
    let folder = folder(lock.root(), &entry.plan.cluster);
    fs::create_dir_all(&folder).context(|| format!("cannot make {}", folder.display()))?;
    safe_write::sync_folder(&lock.root().join(JOURNAL))?;
    safe_write::sync_folder(lock.root())?;
    let json = serde_json::to_vec(&Versioned { format_version: FORMAT_VERSION, entry });
    safe_write::replace(&path(lock, entry), &json.context(|| "cannot write the journal")?)
}

/// Takes back an entry of which nothing reached Slurm.
pub fn remove(lock: &Lock, entry: &Entry) -> Result<()> {
    let path = path(lock, entry);
    fs::remove_file(&path).context(|| format!("cannot remove {}", path.display()))
}

fn folder(root: &Path, cluster: &str) -> PathBuf {
    root.join(JOURNAL).join(cluster)
}

fn path(lock: &Lock, entry: &Entry) -> PathBuf {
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

fn read(path: &Path) -> Result<Entry> {
    let bytes = fs::read(path).context(|| format!("cannot read {}", path.display()))?;
    let damaged = |error| {
        Error::new(format!("the journal entry {} is damaged: {error}", path.display()))
            .hint("restore it from a backup: without it, exported values cannot be told from budgets and shares")
    };
    refuse_newer(path, &bytes, FORMAT_VERSION)?;
    serde_json::from_slice::<Versioned<Entry>>(&bytes).map(|file| file.entry).map_err(damaged)
}
