//! Tells what kind of file something is from its first lines, so that a wrong one is pointed the right way.

use std::path::Path;
use std::sync::LazyLock;

use regex::RegexSet;

use super::input::Input;
use crate::model::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Dump,
    Sacct,
    Sacctmgr,
    Pbs,
    Swf,
    SlurmConf,
    ResourceGroup,
    SchedConfig,
    Pbsfs,
    Sshare,
    Sreport,
    Archive,
}

/// What a line of each kind looks like. The first line that looks like any decides.
const SIGNS: [(FileKind, &str); 16] = [
    (FileKind::Archive, r"^(PK\x03\x04|BZh\d1AY|\u{fffd}7zXZ|\(\u{fffd}/\u{fffd})|^.{257}ustar"),
    (FileKind::Dump, r"^(-- (MySQL|MariaDB) dump|/\*M?!\d|(CREATE|DROP) TABLE |INSERT INTO )"),
    (FileKind::Pbs, r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];"),
    (FileKind::Pbsfs, r"^(Fairshare usage units are in:|fairshare entity: |TREEROOT *: Grp:)"),
    (FileKind::Swf, r"^; *(Version|Computer|UnixStartTime|MaxJobs):|^ *\d+([ \t]+-?[\d.]+){17}[ \t]*$"),
    (FileKind::Sacctmgr, r"^(Cluster|Parent|Account|User|QOS) - "),
    (FileKind::Sshare, r"(^|[| ])(RawShares|NormShares|RawUsage|EffectvUsage)([| ]|$)"),
    (FileKind::Sreport, r"^Cluster(/Account/User)? Utilization |\|Login\|Proper Name\||\|Allocated\|Down\|"),
    (FileKind::Sacct, r#"^([^ =#]*[^A-Za-z0-9 =#])?JobID(Raw)?([^A-Za-z0-9]|$)|^JobID +[A-Z]"#),
    (FileKind::Sacct, r#"^ *\{ *("(jobs|meta)"|$)"#),
    (FileKind::Sacctmgr, r"(^|\|)(Share|UsageFactor|Par Name|ParentName|GrpTRES|GraceTime)(\||$)"),
    (FileKind::Sacct, r"^\d[^| ]*\|.*\|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\|"),
    (FileKind::SlurmConf, r"^((?i-u)ClusterName|SlurmctldHost|ControlMachine|PartitionName|Priority[a-z]+) *="),
    (FileKind::SlurmConf, r"^Configuration data as of "),
    (
        FileKind::SchedConfig,
        r"^(round_robin|by_queue|strict_ordering|fair_share|fairshare_[a-z_]+|unknown_shares)[ \t]*:",
    ),
    (FileKind::ResourceGroup, r"^[^#* \t]+[ \t]+\d+[ \t]+root[ \t]+\d+[ \t]*$"),
];

impl FileKind {
    pub fn of(head: &str) -> Option<Self> {
        // `\d` is short to read, but would compile to every digit of Unicode.
        static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(SIGNS.map(|(_, sign)| sign.replace(r"[\d.]", "[0-9.]").replace(r"\d", "[0-9]")))
                .expect("valid patterns")
        });
        head.lines().find_map(|line| Some(SIGNS[PATTERNS.matches(line).iter().next()?].0))
    }

    /// What it is called, and how it is read, with `{}` for the file.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Dump => ("an SQL dump", "run: sfair import dump {}"),
            Self::Sacct => ("sacct output", "run: sfair import sacct {}"),
            Self::Sacctmgr => ("sacctmgr output", "run: sfair import sacctmgr {}"),
            Self::Pbs => ("a PBS accounting log", "run: sfair import pbs {}"),
            Self::Swf => ("an SWF trace", "run: sfair import swf {}"),
            Self::SlurmConf => ("Slurm's configuration", "give it to `sfair pull` or any import as --slurm-conf {}"),
            Self::ResourceGroup => ("a PBS resource_group", "run: sfair import pbs --resource-group {}"),
            Self::SchedConfig => ("a PBS sched_config", "run: sfair import pbs --sched-config {}"),
            Self::Pbsfs => ("pbsfs output", "run: sfair import pbs --pbsfs {} --as-of TIME"),
            Self::Sshare => ("sshare output", "no import reads it; run: sfair audit --sshare {}"),
            Self::Sreport => ("sreport output", "no import reads it; run: sfair reconcile --sreport {}"),
            Self::Archive => ("an archive or a workbook", "unpack it, or save it as text; only gzip is read as it is"),
        }
    }

    /// Opens a file that should be of this kind, unless it is plainly of another.
    pub fn open(self, path: &Path) -> Result<Input> {
        let mut input = Input::open(path)?;
        match Self::of(&input.head()?) {
            Some(found) if found != self => {
                let (name, advice) = found.words();
                let file = shlex::try_quote(&path.to_string_lossy()).map(String::from).unwrap_or_default();
                Err(Error::new(format!("{} is {name}, not {}", input.name, self.words().0))
                    .hint(advice.replace("{}", &file)))
            }
            _ => Ok(input),
        }
    }
}
