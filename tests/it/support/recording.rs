use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono::{NaiveDateTime, TimeDelta};
use serde::Deserialize;

use super::{Sandbox, project};

/// A real Slurm cluster's database, and what its commands printed; see `tests/lab/README.md`.
#[derive(Debug, Clone, Deserialize)]
pub struct Recording {
    #[serde(skip)]
    pub folder: PathBuf,
    pub cluster: String,
    pub timezone: String,
    pub snapshots: Vec<Snapshot>,
    pub admin_actions: Vec<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Snapshot {
    pub name: String,
    /// Local to the cluster.
    pub time: String,
    pub database: bool,
}

impl Recording {
    /// Such as `monthly-26.05`.
    pub fn named(name: &str) -> Self {
        Self::at(&project("tests/data/recordings").join(name))
    }

    pub fn at(folder: &Path) -> Self {
        let facts = std::fs::read(folder.join("recording.json")).unwrap();
        Self { folder: folder.to_owned(), ..serde_json::from_slice(&facts).unwrap() }
    }

    /// Those in the project, and any in the folder that `SFAIR_RECORDINGS` names.
    pub fn all() -> Vec<Self> {
        let folders = [project("tests/data/recordings")]
            .into_iter()
            .chain(std::env::var_os("SFAIR_RECORDINGS").map(PathBuf::from));
        let mut folders: Vec<PathBuf> =
            folders.flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path()).collect();
        folders.sort();
        folders.iter().map(|folder| Self::at(folder)).collect()
    }

    pub fn last(&self) -> &Snapshot {
        self.snapshots.last().unwrap()
    }

    /// The snapshots that have a dump.
    pub fn dumped(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(|snapshot| snapshot.database)
    }

    pub fn file(&self, snapshot: &Snapshot, name: &str) -> PathBuf {
        self.folder.join(&snapshot.name).join(name)
    }

    pub fn sql(&self, snapshot: &Snapshot) -> String {
        gunzip(&self.file(snapshot, "slurm_acct_db.sql.gz"))
    }

    /// The flags that `pull` and `import` need for a snapshot.
    pub fn flags(&self, snapshot: &Snapshot) -> String {
        format!(
            "--timezone {} --slurm-conf '{}/slurm.conf' --as-of {}",
            self.timezone,
            self.folder.display(),
            snapshot.time
        )
    }

    pub fn import_into(&self, sandbox: &Sandbox, snapshot: &Snapshot) {
        sandbox
            .run(&format!(
                "import dump '{}' {}",
                self.file(snapshot, "slurm_acct_db.sql.gz").display(),
                self.flags(snapshot)
            ))
            .ok();
    }

    /// A sandbox with the last dump imported, and the admins' usage resets and outages recorded in its `sfair.toml`.
    pub fn imported(&self) -> Sandbox {
        self.imported_at(self.last())
    }

    pub fn imported_at(&self, snapshot: &Snapshot) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("sfair.toml", self.config());
        self.import_into(&sandbox, snapshot);
        sandbox
    }

    pub fn config(&self) -> String {
        let reset = |action: &BTreeMap<String, String>| {
            let words = action["command"].strip_suffix(" set RawUsage=0")?.strip_prefix("sacctmgr -i modify ")?;
            let (user, account) = words
                .strip_prefix("user ")
                .map_or(("", &words["account ".len()..]), |rest| rest.split_once(" account=").unwrap());
            Some(format!("{{ at = '{}', account = '{account}', user = '{user}' }}", action["time"]))
        };
        let resets: Vec<String> = self.admin_actions.iter().filter_map(reset).collect();
        let outages: Vec<String> =
            self.outages().map(|(from, to)| format!("{{ from = '{from}', to = '{to}' }}")).collect();
        format!(
            "[cluster.{}]\nusage_resets = [{}]\noutages = [{}]\n",
            self.cluster,
            resets.join(", "),
            outages.join(", ")
        )
    }

    pub fn is_classic(&self) -> bool {
        let conf = std::fs::read_to_string(self.folder.join("slurm.conf")).unwrap();
        conf.contains("NO_FAIR_TREE") || conf.contains("DEPTH_OBLIVIOUS")
    }

    /// A `-P` listing in which each user whom an admin renamed has the new name, if `rows` have it.
    pub fn with_names_of(&self, listing: &str, rows: &[serde_json::Value]) -> String {
        let mut listing = listing.to_owned();
        for action in &self.admin_actions {
            let rename = action["command"]
                .strip_prefix("sacctmgr -i modify user ")
                .and_then(|rest| rest.split_once(" set newname="));
            if let Some((old, new)) = rename.filter(|(_, new)| rows.iter().any(|row| row["user"] == *new)) {
                listing = listing.replace(&format!("|{old}|"), &format!("|{new}|"));
            }
        }
        listing
    }

    /// When slurmctld was stopped and started again, in local time.
    pub fn outages(&self) -> impl Iterator<Item = (NaiveDateTime, NaiveDateTime)> {
        self.admin_actions.iter().filter_map(|action| {
            let seconds = action["command"].strip_prefix("slurmctld is stopped for ")?.strip_suffix(" seconds")?;
            let from: NaiveDateTime = action["time"].parse().unwrap();
            Some((from, from + TimeDelta::seconds(seconds.parse().unwrap())))
        })
    }
}

pub fn gunzip(path: &Path) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())).unwrap()
}

/// The rows of what a Slurm command printed with `-P`, by heading. The last field may hold pipes.
pub fn psv(text: &str) -> Vec<BTreeMap<String, String>> {
    let mut lines = text.lines().filter(|line| line.contains('|'));
    let headings: Vec<&str> = lines.next().unwrap().split('|').collect();
    let row = |line: &str| {
        headings
            .iter()
            .zip(line.splitn(headings.len(), '|'))
            .map(|(heading, field)| (heading.to_string(), field.trim().to_owned()))
            .collect()
    };
    lines.map(row).collect()
}
