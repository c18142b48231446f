//! The part of slurm.conf that bears on usage, fairshare and limits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Text;
use super::error::{Error, Result};
use super::pbs::PbsSettings;
use super::request::Amount;
use super::time::{DAY, MINUTE, Period};
use super::tres::{self, Tres};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// No slurm.conf was given: everything but `partitions` is Slurm's default.
    pub assumed: bool,
    /// Seconds; 0 turns decay off.
    pub half_life: i64,
    /// Seconds.
    pub calc_period: i64,
    pub reset_period: Option<Period>,
    /// `PriorityFlags`, in upper case.
    pub flags: BTreeSet<String>,
    pub dampening: f64,
    /// `PriorityType` is `priority/basic`: jobs run first come, first served.
    pub basic_priority: bool,
    /// `PriorityWeight*` by lower-case suffix (`fairshare`, `age`, `tres/cpu`), without the zeros.
    pub priority_weights: BTreeMap<String, f64>,
    /// `AccountingStorageEnforce`, in lower case, with the words that others imply.
    pub enforce: BTreeSet<String>,
    /// `PrivateData`, in lower case.
    pub private_data: BTreeSet<String>,
    /// `DefMemPerCPU` or `DefMemPerNode`, and their `Max` forms, for partitions without their own.
    pub default_memory: Option<Amount>,
    pub max_memory: Option<Amount>,
    pub over_time_limit: Overtime,
    /// `KillWait`, in seconds.
    pub kill_wait: i64,
    pub partitions: BTreeMap<Text, Partition>,
    /// The cluster runs PBS. Of the other settings, only the half-life then means anything.
    pub pbs: Option<PbsSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            assumed: true,
            half_life: 7 * DAY,
            calc_period: 5 * MINUTE,
            reset_period: None,
            flags: BTreeSet::new(),
            dampening: 1.0,
            basic_priority: false,
            priority_weights: BTreeMap::new(),
            enforce: BTreeSet::new(),
            private_data: BTreeSet::new(),
            default_memory: None,
            max_memory: None,
            over_time_limit: Overtime::Seconds(0),
            kill_wait: 30,
            partitions: BTreeMap::new(),
            pbs: None,
        }
    }
}

/// `OverTimeLimit`: how long a job may run past its time limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overtime {
    Seconds(i64),
    Unlimited,
}

/// What to tell the user about a cluster whose settings are assumed.
pub fn assumption(cluster: &str) -> String {
    format!(
        "{cluster}: assuming Slurm's defaults (Fair Tree, a half-life of 7 days, no reset, no billing weights); \
         give the real settings to pull or import with --slurm-conf"
    )
}

impl Settings {
    /// One of the `PriorityWeight*`, such as `fairshare`.
    pub fn weight(&self, factor: &str) -> f64 {
        self.priority_weights.get(factor).copied().unwrap_or(0.0)
    }

    /// The seconds past its time limit by which a job in `partition` has been killed. `None` if it never is.
    pub fn grace(&self, partition: &str) -> Option<i64> {
        match self.partitions.get(partition).and_then(|own| own.over_time_limit).unwrap_or(self.over_time_limit) {
            Overtime::Seconds(seconds) => Some(seconds + self.kill_wait),
            Overtime::Unlimited => None,
        }
    }

    /// Whether slurmctld adds to the counters behind `GrpTRESMins`.
    pub fn counts_tres(&self) -> bool {
        self.enforces("limits") && !self.basic_priority
    }

    pub fn scheduler(&self) -> &'static str {
        if self.pbs.is_some() { "PBS" } else { "Slurm" }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    /// Whether `AccountingStorageEnforce` has `word`. Without a slurm.conf, limits that are set are taken to be meant.
    pub fn enforces(&self, word: &str) -> bool {
        self.enforce.contains(word) || (self.assumed && word != "safe")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Partition {
    pub is_default: bool,
    pub qos: Option<Text>,
    pub billing_weights: Weights,
    /// Seconds.
    pub max_time: Option<i64>,
    pub default_time: Option<i64>,
    pub over_time_limit: Option<Overtime>,
    pub default_memory: Option<Amount>,
    pub max_memory: Option<Amount>,
    pub min_nodes: Option<i64>,
    pub max_nodes: Option<i64>,
    /// Every job gets whole nodes.
    pub whole_nodes: bool,
    pub accounts: Admission,
    pub job_qos: Admission,
    /// The CPUs, memory, nodes and tracked GRES of all its nodes together; empty if they are not known.
    pub size: Tres,
    /// Empty if only `size` is known, as from `scontrol`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeKind>,
}

/// Nodes that are alike.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeKind {
    pub count: i64,
    /// What jobs can have of each: CPUs, every GRES, and memory where that is managed.
    pub tres: Tres,
}

/// Gives each partition whose nodes are not known those of its namesake in `others`, if that is of the same size.
/// Knowing more or less of the same nodes is then no change of settings.
pub fn fill_nodes(partitions: &mut BTreeMap<Text, Partition>, others: &BTreeMap<Text, Partition>) {
    for (name, partition) in partitions.iter_mut().filter(|(_, partition)| partition.nodes.is_empty()) {
        if let Some(other) = others.get(name).filter(|other| other.size == partition.size) {
            partition.nodes.clone_from(&other.nodes);
        }
    }
}

/// A partition's `Allow` and `Deny` lists of accounts, or of QOS.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Admission {
    pub allow: BTreeSet<String>,
    /// Empty if `allow` is not, since Slurm then ignores it.
    pub deny: BTreeSet<String>,
}

impl Admission {
    /// Whether it admits something that goes by any of `names`, as an account does by its ancestors'.
    pub fn admits<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        if self.allow.is_empty() {
            !names.any(|name| self.deny.contains(name))
        } else {
            names.any(|name| self.allow.contains(name))
        }
    }
}

/// `TRESBillingWeights`: the price of one unit of each TRES, memory by the MiB.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Weights(pub BTreeMap<Text, f64>);

impl Weights {
    /// Reads `CPU=1.0,Mem=0.25G,GRES/gpu=8`.
    pub fn parse(text: &str) -> Result<Self> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let read = |entry: &str| {
            Self::parse_entry(entry).ok_or_else(|| {
                Error::new(format!("'{entry}' is not a weight")).hint("write weights as CPU=1,Mem=0.25G,GRES/gpu=8")
            })
        };
        entries.map(read).collect::<Result<_>>().map(Self)
    }

    fn parse_entry(entry: &str) -> Option<(Text, f64)> {
        let (name, weight) = entry.split_once('=')?;
        let name = tres::canonical_name(name);
        let number = weight.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = weight.trim()[number.len()..].to_ascii_uppercase();
        let power = ["", "K", "M", "G", "T", "P"].iter().position(|known| unit.trim_end_matches('B') == *known)?;
        let counted_in_mib = name == tres::MEM || name.starts_with("bb/");
        let power = power.saturating_sub(if counted_in_mib { 2 } else { 0 });
        let weight = number.parse::<f64>().ok().filter(|weight| weight.is_finite() && *weight >= 0.0)?;
        Some((name, weight / 1024_f64.powi(power as i32)))
    }
}
