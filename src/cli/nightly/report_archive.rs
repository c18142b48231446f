//! The folder of dated reports, and the link to the latest.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use chrono::NaiveDateTime;
use chrono_tz::Tz;

use crate::cli::args::create_folder;
use crate::config::NightlyConfig;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::time::{DAY, Time};
use crate::report::pages::INDEX;
use crate::store::readers::Readers;

const NAME_FORMAT: &str = "%Y-%m-%dT%H%M%SZ";
const LATEST: &str = "latest";
/// Lies in the staging folder until the report is published. If it is gone, so is part of the report.
const BEGUN: &str = ".begun";

pub struct ReportArchive {
    root: PathBuf,
}

impl ReportArchive {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn latest(&self) -> PathBuf {
        self.root.join(LATEST)
    }

    /// The front page of the latest report.
    pub fn index(&self) -> PathBuf {
        self.latest().join(INDEX)
    }

    pub fn vanished(&self) -> Error {
        Error::new(format!("tonight's report was removed from {} while the job ran", self.root.display()))
            .hint("see whether something cleans or unmounts that folder at night")
    }

    pub fn metrics(&self) -> PathBuf {
        self.root.join("sfair.prom")
    }

    pub fn create(&self, readers: Readers) -> Result<()> {
        create_folder(&self.root, readers)
    }

    /// The place for tonight's report, out of sight until it is published.
    pub fn stage(&self, readers: Readers) -> Result<PathBuf> {
        let staging = self.root.join(".staging");
        let _ = fs::remove_dir_all(&staging);
        self.create(readers)?;
        create_folder(&staging, readers)?;
        fs::write(staging.join(BEGUN), "").context(|| format!("cannot write to {}", staging.display()))?;
        Ok(staging)
    }

    /// Gives the staged report its date, and makes it `latest` in one rename.
    pub fn publish(&self, staging: &Path, now: Time) -> Result<()> {
        fs::remove_file(staging.join(BEGUN)).map_err(|_| self.vanished())?;
        let free = (0..)
            .map(|later| (now + later).local(Tz::UTC).format(NAME_FORMAT).to_string())
            .find(|name| !self.root.join(name).exists());
        let (name, link) = (free.unwrap_or_default(), self.root.join(".latest"));
        let swap = || {
            fs::rename(staging, self.root.join(&name))?;
            let _ = fs::remove_file(&link);
            symlink(&name, &link)?;
            if self.latest().is_dir() && !self.latest().is_symlink() {
                // A copy has turned the link into a real folder, which a rename cannot replace.
                fs::rename(self.latest(), self.root.join(format!("{LATEST}-before-{name}")))?;
            }
            fs::rename(&link, self.latest())
        };
        swap().context(|| format!("cannot publish the report in {}", self.root.display()))
    }

    /// Removes the dated reports that are too old, and the oldest of the rest until they fit their space.
    /// The latest always stays, and anything else in the folder is not ours. Those that stay are closed as tonight's is.
    pub fn prune(&self, config: &NightlyConfig, now: Time, readers: Readers) {
        let latest = self.root.join(fs::read_link(self.latest()).unwrap_or_default());
        let mut reports = Vec::new();
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if let Ok(made) = NaiveDateTime::parse_from_str(&entry.file_name().to_string_lossy(), NAME_FORMAT) {
                reports.push((Time(made.and_utc().timestamp()), entry.path()));
            }
        }
        reports.sort();
        let mut bytes = 0;
        for (made, path) in reports.iter().rev() {
            bytes += size(path);
            let is_old = now - *made > i64::from(config.keep_days) * DAY;
            if *path != latest && (is_old || bytes > u64::from(config.keep_megabytes) * 1_000_000) {
                // A failure costs only space, and the next night tries again.
                let _ = fs::remove_dir_all(path);
            } else {
                let _ = readers.restrict(path);
            }
        }
    }
}

/// The bytes in a folder and below it.
fn size(folder: &Path) -> u64 {
    let mut bytes = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        bytes += entry.metadata().map_or(0, |file| if file.is_dir() { size(&entry.path()) } else { file.len() });
    }
    bytes
}
