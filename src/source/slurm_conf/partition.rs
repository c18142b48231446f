//! The keys of a `PartitionName` line.

use std::collections::BTreeSet;

use super::general::fault;
use super::keys::{ConfKey, PARTITION_KEYS, unless_one};
use super::nodes::Nodes;
use super::syntax::{ConfPairs, Pair, value};
use super::values::*;
use crate::model::amounts;
use crate::model::error::{Error, Result};
use crate::model::hostlist;
use crate::model::settings::{Admission, Need, NodeKind, Partition, PartitionState, Weights};
use crate::model::tres::{BILLING, CPU, NODE, Tres};

const NOT_APPLIED: &NotApplied = &[
    ("AllocNodes", "all"),
    ("AllowGroups", "all"),
    ("DisableRootJobs", "no false 0"),
    ("ExclusiveUser", "no false 0"),
    ("Exclusive", "no none node"),
    ("GraceTime", "0"),
    ("MaxCPUsPerSocket", ""),
    ("OverSubscribe", "no exclusive yes yes:4"),
    ("Shared", "no exclusive yes yes:4"),
];

pub fn read(line: &ConfPairs, nodes: &Nodes) -> Partition {
    let mut partition = Partition::default();
    partition.rules.is_known = true;
    for pair in line {
        let need = match pair.key.as_str() {
            "tresbillingweights" => Need::Fairshare,
            key if key.starts_with("priority") || key == "preemptmode" => Need::Priority,
            _ => Need::Requests,
        };
        let read = set(&mut partition, pair);
        partition.faults.extend(read.err().map(|error| fault(pair, &error, need)));
    }
    let is = |keys: &[&str], word: &str| value(line, keys).is_some_and(|value| value.eq_ignore_ascii_case(word));
    partition.whole_nodes = is(&["oversubscribe", "shared"], "exclusive") || is(&["exclusive"], "node");
    if let Some(size) = shown_size(line) {
        partition.size = size;
    } else if let Some(list) = value(line, &["nodes"]).or(nodes.has_any().then_some("")) {
        partition.rules.unknown_size = nodes.fill(&mut partition, if list == "(null)" { "" } else { list }, line).err();
    }
    partition
}

/// The size that `scontrol` prints, as slurm.conf's node lines would give it. Older releases print no `TRES`.
fn shown_size(line: &ConfPairs) -> Option<Tres> {
    let mut size = value(line, &["tres"]).and_then(amounts::tres).unwrap_or_default();
    size.0.retain(|name, count| name != BILLING && !name.starts_with("license/") && *count > 0);
    if size.is_empty() {
        size.add(CPU, amounts::count(value(line, &["totalcpus"])?)?);
        size.add(NODE, amounts::count(value(line, &["totalnodes"])?)?);
    }
    Some(size)
}

/// Gives the partition the nodes of a host list, each of which must be of one of `kinds`.
pub fn set_nodes(partition: &mut Partition, kinds: &[NodeKind], list: &str) -> Result<()> {
    let names = |list: &str| hostlist::expand(list).ok_or_else(|| Error::new(format!("'{list}' is not a host list")));
    let all: Vec<String> = kinds.iter().flat_map(|kind| names(&kind.names).unwrap_or_default()).collect();
    let mut wanted = BTreeSet::from_iter(if list.eq_ignore_ascii_case("all") { all.clone() } else { names(list)? });
    (partition.size, partition.nodes) = Default::default();
    for kind in kinds {
        let mut own = names(&kind.names).unwrap_or_default();
        own.retain(|name| wanted.remove(name));
        let count = own.len() as i64;
        kind.tres
            .iter()
            .filter(|(name, _)| *name != NODE)
            .for_each(|(name, each)| partition.size.add(name, each * count));
        partition.size.add(NODE, count);
        let names = hostlist::compress(own.iter().map(String::as_str));
        partition.nodes.extend((count > 0).then(|| NodeKind { count, names, ..kind.clone() }));
    }
    wanted.first().map_or(Ok(()), |name| Err(Error::unknown("node", name, &all)))
}

pub fn set(partition: &mut Partition, pair: &Pair) -> Result<()> {
    let (value, rules) = (Some(pair.value.as_str()).filter(|value| !is_unset(value)), &mut partition.rules);
    note_not_applied(&mut rules.not_applied, NOT_APPLIED, pair);
    match pair.key.as_str() {
        "default" => partition.is_default = boolean(&pair.value)?,
        "qos" => partition.qos = value.map(|qos| qos.to_lowercase().into()),
        "tresbillingweights" => partition.billing_weights = Weights::parse_signed(value.unwrap_or_default())?,
        "maxtime" => partition.max_time = value.filter(|&value| value != "-1").map(duration_seconds).transpose()?,
        "defaulttime" => {
            partition.default_time = value.filter(|&value| value != "-1").map(duration_seconds).transpose()?
        }
        "defmempercpu" | "defmempernode" => set_memory(&mut partition.default_memory, pair)?,
        "maxmempercpu" | "maxmempernode" => set_memory(&mut partition.max_memory, pair)?,
        key @ ("defcpupergpu" | "defmempergpu" | "jobdefaults") => set_per_gpu(&mut rules.per_gpu, key, &pair.value)?,
        "overtimelimit" => partition.over_time_limit = overtime(&pair.value)?,
        "minnodes" => partition.min_nodes = count(&pair.value)?.filter(|&nodes| nodes > 1),
        "maxnodes" => partition.max_nodes = count(&pair.value)?,
        // The nodes take this one, but a fault in it is noticed here.
        "maxcpuspernode" => drop(count(&pair.value)?),
        "allowaccounts" | "denyaccounts" => set_admission(&mut partition.accounts, pair),
        "allowqos" | "denyqos" => set_admission(&mut partition.job_qos, pair),
        "state" => rules.state = state(&pair.value)?,
        "alternate" => rules.alternate = value.map(Into::into),
        "priority" => (rules.tier, rules.job_factor) = (unless_one(&pair.value)?, unless_one(&pair.value)?),
        "reqresv" => rules.needs_reservation = boolean(&pair.value)?,
        "rootonly" => rules.is_root_only = boolean(&pair.value)?,
        name => ConfKey::find(PARTITION_KEYS, name).map_or(Ok(()), |key| (key.set)(partition, &pair.value))?,
    }
    Ok(())
}

fn state(value: &str) -> Result<PartitionState> {
    match value.to_uppercase().as_str() {
        "UP" => Ok(PartitionState::Up),
        "DOWN" => Ok(PartitionState::Down),
        "DRAIN" => Ok(PartitionState::Drain),
        "INACTIVE" => Ok(PartitionState::Inactive),
        _ => Err(Error::new(format!("'{value}' is not UP, DOWN, DRAIN or INACTIVE"))),
    }
}

fn set_admission(admission: &mut Admission, pair: &Pair) {
    let list = if pair.key.starts_with("allow") { &mut admission.allow } else { &mut admission.deny };
    *list = words(&pair.value);
    list.remove("all");
    if !admission.allow.is_empty() {
        admission.deny.clear();
    }
}
