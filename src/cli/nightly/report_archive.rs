//! The folder of dated reports, and the link to the latest.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use chrono::NaiveDateTime;
use chrono_tz::Tz;

use crate::cli::args::create_folder;
use crate::model::error::{Context, Result};
use crate::model::time::{DAY, Time};

const NAME_FORMAT: &str = "%Y-%m-%dT%H%M%SZ";
const LATEST: &str = "latest";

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

    pub fn metrics(&self) -> PathBuf {
        self.root.join("sfair.prom")
    }

    pub fn create(&self) -> Result<()> {
        create_folder(&self.root)
    }

    /// The place for tonight's report, out of sight until it is published.
    pub fn stage(&self) -> Result<PathBuf> {
        let staging = self.root.join(".staging");
        let _ = fs::remove_dir_all(&staging);
        self.create()?;
        Ok(staging)
    }

    /// Gives the staged report its date, and makes it `latest` in one rename.
    pub fn publish(&self, staging: &Path, now: Time) -> Result<()> {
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

    /// Removes the dated reports that are older than `days`. Anything else in the folder is not ours.
    pub fn prune(&self, days: u32, now: Time) {
        let latest = fs::read_link(self.latest()).unwrap_or_default();
        for entry in
            fs::read_dir(&self.root).into_iter().flatten().flatten().filter(|entry| entry.file_name() != latest)
        {
            let made = NaiveDateTime::parse_from_str(&entry.file_name().to_string_lossy(), NAME_FORMAT);
            if made.is_ok_and(|made| now - Time(made.and_utc().timestamp()) > i64::from(days) * DAY) {
                // A failure costs only space, and the next night tries again.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}
