//! Closed months: `statements/CLUSTER/000003-2026-03.json` for each closing, and `log.json`, which says which of them
//! stand. They lie beside the generations. A closing's file is written before the log names it, and never changes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::{Store, checksummed_json, safe_write};
use crate::model::Text;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::time::Time;

const FORMAT_VERSION: u32 = 1;
pub(super) const STATEMENTS: &str = "statements";
const LOG: &str = "log.json";
const RESTORE: &str = "restore it from a backup: no pull can bring back a closed month";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Versioned<T> {
    format_version: u32,
    content: T,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Close,
    Reopen,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StatementEvent {
    /// Counted from 1.
    pub number: usize,
    pub action: Action,
    /// `2026-03`
    pub month: String,
    pub at: Time,
    pub by: String,
    pub reason: String,
}

/// Every closing and reopening of one cluster's months, oldest first.
#[derive(Debug)]
pub struct Log {
    folder: PathBuf,
    pub events: Vec<StatementEvent>,
}

impl Store {
    pub fn statement_log(&self, cluster: &str) -> Result<Log> {
        let folder = self.root().join(STATEMENTS).join(cluster);
        let is_json = |file: fs::DirEntry| file.path().extension().is_some_and(|extension| extension == "json");
        let has_files = match fs::read_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
            files => files.context(|| format!("cannot read {}", folder.display()))?.flatten().any(is_json),
        };
        let events = if has_files { read(&folder.join(LOG))? } else { Vec::new() };
        Ok(Log { folder, events })
    }

    /// A fault for the log, or for each file that is missing or damaged.
    pub(super) fn verify_statements(&self, cluster: &str) -> Vec<Error> {
        match self.statement_log(cluster) {
            Ok(log) => {
                let verify = |event| log.month::<IgnoredAny>(event).and_then(|_| log.sent(event)).err();
                log.closed().into_iter().filter_map(verify).collect()
            }
            Err(error) => vec![error],
        }
    }
}

impl Log {
    /// The closings that stand, in order of month.
    pub fn closed(&self) -> Vec<&StatementEvent> {
        let mut closed = Vec::new();
        for event in &self.events {
            match event.action {
                Action::Close => closed.push(event),
                Action::Reopen => closed.retain(|closing| closing.month != event.month),
            }
        }
        closed
    }

    pub fn closing_of(&self, month: &str) -> Option<&StatementEvent> {
        self.closed().into_iter().find(|closing| closing.month == month)
    }

    /// What was frozen at a closing.
    pub fn month<T: DeserializeOwned>(&self, closing: &StatementEvent) -> Result<T> {
        read(&self.path(closing, "json"))
    }

    pub fn close(&mut self, lock: &Lock, event: StatementEvent, month: &impl Serialize) -> Result<()> {
        if self.events.is_empty() {
            let closed = lock.private_readers().create_folder(&lock.root().join(STATEMENTS));
            closed
                .and_then(|()| fs::create_dir_all(&self.folder))
                .context(|| format!("cannot make {}", self.folder.display()))?;
            safe_write::sync_folder(&lock.root().join(STATEMENTS))?;
            safe_write::sync_folder(lock.root())?;
            // After this, a month without a log is always damage.
            write(&self.folder.join(LOG), &self.events)?;
        }
        write(&self.path(&event, "json"), month)?;
        self.add(lock, event)
    }

    pub fn add(&mut self, _: &Lock, event: StatementEvent) -> Result<()> {
        self.events.push(event);
        write(&self.folder.join(LOG), &self.events)
    }

    /// The accounts that have been sent their statement of a closing.
    pub fn sent(&self, closing: &StatementEvent) -> Result<BTreeSet<Text>> {
        let path = self.path(closing, "sent.json");
        if path.exists() { read(&path) } else { Ok(BTreeSet::new()) }
    }

    pub fn set_sent(&self, _: &Lock, closing: &StatementEvent, accounts: &BTreeSet<Text>) -> Result<()> {
        write(&self.path(closing, "sent.json"), accounts)
    }

    fn path(&self, closing: &StatementEvent, extension: &str) -> PathBuf {
        self.folder.join(format!("{:06}-{}.{extension}", closing.number, closing.month))
    }
}

fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    checksummed_json::write(path, &Versioned { format_version: FORMAT_VERSION, content })
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    if !path.exists() {
        return Err(Error::new(format!("{} is missing", path.display())).hint(RESTORE));
    }
    checksummed_json::read::<Versioned<T>>(path, FORMAT_VERSION, RESTORE).map(|file| file.content)
}
