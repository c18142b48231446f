//! A partition: its limits, its prices and its nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Overtime, PartitionRules, UnreadKey, learn_memory};
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::hostlist;
use crate::model::request::TresAmount;
use crate::model::tres::{self, Tres};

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
    pub default_memory: Option<TresAmount>,
    pub max_memory: Option<TresAmount>,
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
    pub rules: PartitionRules,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<UnreadKey>,
}

impl Partition {
    /// Takes from `newer` all that sfair 0.1 did not read, or could misread.
    pub(super) fn learn(&mut self, newer: &Self) {
        (self.rules, self.over_time_limit) = (newer.rules.clone(), newer.over_time_limit);
        self.is_default = newer.is_default;
        learn_memory(&mut self.default_memory, newer.default_memory);
        learn_memory(&mut self.max_memory, newer.max_memory);
        // With another number of nodes, it is the partition that has changed.
        if self.size.is_empty() || self.size.get(tres::NODE) == newer.size.get(tres::NODE) {
            (self.size, self.nodes) = (newer.size.clone(), newer.nodes.clone());
        }
    }
}

/// Nodes that are alike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeKind {
    pub count: i64,
    /// What jobs can have of each: CPUs, every GRES, and memory where that is managed.
    pub tres: Tres,
    /// As a host list. Empty if sfair 0.1 read the nodes, and the fields below are then not known either.
    pub names: String,
    /// Joined by commas.
    pub features: String,
    /// `TmpDisk`, in MiB.
    pub tmp_disk: i64,
    /// Slurm fills the nodes of the lowest weight first.
    pub weight: i64,
    pub sockets: i64,
    pub cores_per_socket: i64,
    pub threads_per_core: i64,
    /// 1 on a node that counts its cores as its CPUs, whatever their threads.
    pub cpus_per_core: i64,
    /// The CPUs that Slurm gives out together: those of a core, or of a socket.
    pub cpus_per_unit: i64,
    /// Those that `CoreSpecCount` or `CpuSpecList` keeps from jobs.
    pub specialised_cpus: i64,
    /// `SelectTypeParameters` leaves memory out, as `CR_Core` does. Jobs then take none from each other.
    pub shares_memory: bool,
}

/// Every node that some partition names, in Slurm's order: `n2` before `n10`.
pub fn named_nodes(partitions: &BTreeMap<Text, Partition>) -> Vec<(String, &NodeKind)> {
    let mut nodes = BTreeMap::new();
    for kind in partitions.values().flat_map(|partition| &partition.nodes) {
        for name in hostlist::expand(&kind.names).unwrap_or_default() {
            let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
            nodes.insert((prefix, name.len(), name), kind);
        }
    }
    nodes.into_iter().map(|((_, _, name), kind)| (name, kind)).collect()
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
        Self::parse_from(0.0, text)
    }

    /// As `parse`, with the negative weights that slurm.conf allows.
    pub fn parse_signed(text: &str) -> Result<Self> {
        Self::parse_from(f64::MIN, text)
    }

    fn parse_from(least: f64, text: &str) -> Result<Self> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let read = |entry: &str| {
            Self::parse_entry(entry).filter(|(_, weight)| *weight >= least).ok_or_else(|| {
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
        let weight = number.parse::<f64>().ok().filter(|weight| weight.is_finite())?;
        Some((name, weight / 1024_f64.powi(power as i32)))
    }
}
