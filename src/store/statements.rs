//! Closed months: `statements/CLUSTER/000003-2026-03.json.gz` for each closing, and `log.json`, which says which of them
//! stand. They lie beside the generations. A closing's file is written before the log names it, and what it says
//! never changes. In format 1 it was not compressed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use chrono_tz::Tz;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::STATEMENTS;
use super::lock::Lock;
use super::version::refuse_newer;
use super::{Store, checksummed_json, safe_write};
use crate::model::Text;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::time::{Period, Time, Window};

const FORMAT_VERSION: u32 = 2;
const COMPRESSED: &str = "json.gz";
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
    /// The site's units of charge at a closing, each with its expression.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub charges: BTreeMap<String, String>,
}

impl StatementEvent {
    pub fn window(&self, zone: Tz) -> Result<Window> {
        Ok(Period::Month.around(Time::parse(&format!("{}-15", self.month), zone)?, zone))
    }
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
        let is_json = |file: fs::DirEntry| {
            file.path().extension().is_some_and(|extension| extension == "json" || extension == "gz")
        };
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
        let path = self.path(closing, COMPRESSED);
        if !path.exists() {
            return read(&if self.is_uncompressed(closing) { self.path(closing, "json") } else { path });
        }
        let packed = fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
        let damaged = |cause: String| Error::new(format!("{} is damaged: {cause}", path.display())).hint(RESTORE);
        let mut json = Vec::new();
        // gzip has a checksum of its own.
        GzDecoder::new(&packed[..]).read_to_end(&mut json).map_err(|error| damaged(error.to_string()))?;
        match serde_json::from_slice::<Versioned<T>>(&json) {
            Ok(file) if file.format_version <= FORMAT_VERSION => Ok(file.content),
            file => refuse_newer(&path, &json, FORMAT_VERSION)
                .and(file.map(|file| file.content).map_err(|error| damaged(error.to_string()))),
        }
    }

    pub fn is_uncompressed(&self, closing: &StatementEvent) -> bool {
        self.path(closing, "json").exists()
    }

    /// Writes a closing's file, in place of an uncompressed one if there is one.
    pub fn write_month(&self, lock: &Lock, closing: &StatementEvent, month: &impl Serialize) -> Result<()> {
        let (path, plain) = (self.path(closing, COMPRESSED), self.path(closing, "json"));
        let pack = || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&serde_json::to_vec(&Versioned { format_version: FORMAT_VERSION, content: month })?)?;
            encoder.finish()
        };
        safe_write::replace(
            &path,
            &pack().context(|| format!("cannot encode {}", path.display()))?,
            lock.private_readers(),
        )?;
        if plain.exists() {
            fs::remove_file(&plain).context(|| format!("cannot remove {}", plain.display()))
        } else {
            Ok(())
        }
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
        self.write_month(lock, &event, month)?;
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
