//! One changed key of slurm.conf. Only the keys that the queue's model reads are taken, since any other would seem
//! to have no effect.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::conf_words;
use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::hostlist;
use crate::model::settings::{NodeKind, Partition, PreemptMode, Settings, named_nodes};
use crate::model::tres::{BUILT_IN, CPU, MEM, NODE};
use crate::policy::scheduler::input::Parameters;
use crate::source::slurm_conf;
use crate::source::slurm_conf::keys::{CLUSTER_KEYS, ConfKey, FLAGS, PARTITION_KEYS, Takes, entries, whole_within};

const NODE_NAME: &str = "NodeName";
/// Those of a node's line that the model reads.
const NODE_KEYS: [&str; 15] = [
    "CPUs",
    "Boards",
    "Sockets",
    "SocketsPerBoard",
    "CoresPerSocket",
    "ThreadsPerCore",
    "RealMemory",
    "Gres",
    "Feature",
    "Features",
    "Weight",
    "CoreSpecCount",
    "CpuSpecList",
    "MemSpecLimit",
    "State",
];

#[derive(Debug, Clone)]
pub struct ConfChange {
    partition: Option<String>,
    key: &'static str,
    /// `None` for one of the `SchedulerParameters`, given by itself.
    takes: Option<&'static Takes>,
    value: String,
    /// For a `NodeName` line: its nodes. For a partition's `Nodes`: those of all such lines.
    nodes: Vec<NodeKind>,
}

/// The error for a name that the model does not read, whether or not Slurm knows it.
fn not_read(kind: &str, name: &str, known: impl IntoIterator<Item = &'static str>) -> Error {
    let Error { cause, hint } = Error::unknown(kind, name, known);
    Error { cause: format!("{cause}, or one that the model of the queue ignores"), hint }
}

fn parameter_names() -> [&'static str; Parameters::KEYS.len()] {
    Parameters::KEYS.map(|(name, _)| name)
}

fn split(pair: &str) -> Result<(&str, &str)> {
    let (key, value) = pair.split_once('=').ok_or_else(|| Error::new(format!("'{pair}' is not KEY=VALUE")))?;
    Ok((key.trim(), value.trim().trim_matches('"')))
}

impl ConfChange {
    /// One for each key of the line, and for each of a key's values.
    pub fn parse(line: &str) -> Result<Vec<Self>> {
        let (key, value) = split(line)?;
        if key.eq_ignore_ascii_case(NODE_NAME) {
            return Ok(vec![Self {
                partition: None,
                key: NODE_NAME,
                takes: None,
                value: value.into(),
                nodes: Vec::new(),
            }]);
        }
        if key.eq_ignore_ascii_case("PartitionName") {
            let (name, pairs) = value.split_once(' ').ok_or_else(|| {
                Error::new(format!("'{line}' changes nothing"))
                    .hint("quote the line: \"PartitionName=gpu PriorityTier=2\"")
            })?;
            let change = |pair| {
                let (key, value) = split(pair)?;
                let key = ConfKey::find(PARTITION_KEYS, key)
                    .ok_or_else(|| not_read("key of a partition", key, PARTITION_KEYS.iter().map(|key| key.name)))?;
                let each = |value: &str| Self {
                    partition: Some(name.into()),
                    key: key.name,
                    takes: Some(&key.takes),
                    value: value.into(),
                    nodes: Vec::new(),
                };
                Ok(if key.takes.is_list() { vec![each(value)] } else { value.split(',').map(each).collect() })
            };
            let mut changes = pairs.split_whitespace().map(change).collect::<Result<Vec<Vec<Self>>>>()?.concat();
            // It is a partition's nodes that make a new one.
            changes.sort_by_key(|change| change.key != "Nodes");
            return Ok(changes);
        }
        let parameter = parameter_names().into_iter().find(|name| name.eq_ignore_ascii_case(key));
        let (key, takes) = match (ConfKey::find(CLUSTER_KEYS, key), parameter) {
            (Some(key), _) => (key.name, Some(&key.takes)),
            (None, Some(name)) => (name, None),
            _ => return Err(not_read("key", key, CLUSTER_KEYS.iter().map(|key| key.name).chain(parameter_names()))),
        };
        let values = if takes.is_some_and(Takes::is_list) { vec![value] } else { value.split(',').collect() };
        Ok(values
            .into_iter()
            .map(|value| Self { partition: None, key, takes, value: value.trim().into(), nodes: Vec::new() })
            .collect())
    }

    /// Two changes of one setting exclude each other.
    pub fn setting(&self) -> String {
        if self.key == NODE_NAME {
            return format!("{NODE_NAME}={}", self.node_names());
        }
        self.partition.iter().map(|name| format!("PartitionName={name} ")).collect::<String>() + self.key
    }

    fn node_names(&self) -> &str {
        self.value.split_whitespace().next().unwrap_or_default()
    }

    /// The partition that it adds to `own`, if it adds one.
    pub fn new_partition(&self, own: &Settings) -> Option<&str> {
        self.partition.as_deref().filter(|name| self.key == "Nodes" && !own.partitions.contains_key(*name))
    }

    /// The change in plain words, with the value that it replaces.
    pub fn in_words(&self, own: &Settings) -> String {
        match &self.partition {
            Some(name) => conf_words::of_partition(own, name, self.key, &self.value),
            None if self.key == NODE_NAME => conf_words::of_nodes(own, &self.nodes),
            None => conf_words::of_cluster(own, self.key, &self.value),
        }
    }

    pub fn apply(&self, data: &mut ClusterData) -> Result<()> {
        if let Some(name) = self.new_partition(&data.cluster.settings.last().value) {
            let mut new = Partition::default();
            new.rules.is_known = true;
            data.cluster.settings.values_mut().for_each(|era| drop(era.partitions.insert(name.into(), new.clone())));
        }
        let last = &data.cluster.settings.last().value;
        if let Some(name) = self.partition.as_deref().filter(|name| !last.partitions.contains_key(*name)) {
            return Err(Error::unknown("partition", name, last.partitions.keys()));
        }
        self.check(&data.cluster).map_err(|error| error.at(self.key))?;
        let billing_flags = |settings: &Settings| ["MAX_TRES", "MAX_TRES_GRES"].map(|flag| settings.has_flag(flag));
        let (billed_by, size_before) = (billing_flags(last), size(last));
        for settings in data.cluster.settings.values_mut() {
            self.set(settings).map_err(|error| error.at(self.key))?;
        }
        // The cluster's size is the measure of a job's.
        let size_after = size(&data.cluster.settings.last().value);
        for event in &mut data.cluster.sizes {
            event.tres.add(NODE, size_after.0 - size_before.0);
            event.tres.add(CPU, size_after.1 - size_before.1);
        }
        data.overrides.has_half_life |= self.key == "PriorityDecayHalfLife";
        if billing_flags(&data.cluster.settings.last().value) != billed_by {
            let eras = data.cluster.settings.rows().iter();
            data.overrides.repriced.extend(eras.flat_map(|era| era.value.partitions.keys().cloned()));
        }
        Ok(())
    }

    /// Refuses a value that Slurm would refuse. A list's words must be ones that the model reads, or that the site has.
    fn check(&self, cluster: &Cluster) -> Result<()> {
        let (own, value) = (&cluster.settings.last().value, self.value.as_str());
        let Some(takes) = self.takes else {
            return if self.key == NODE_NAME { Ok(()) } else { check_parameter(self.key, value) };
        };
        takes.check(value)?;
        match takes {
            Takes::Flags => {
                let is_read = |flag: &str| FLAGS.contains(&flag) || own.has_flag(flag);
                let unread = entries(value).find(|flag| !is_read(&flag.to_uppercase()));
                unread.map_or(Ok(()), |flag| Err(not_read("flag", flag, FLAGS)))
            }
            Takes::SchedulerParameters => entries(value).try_for_each(|entry| {
                let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
                let kept = own.rules.scheduler_parameters.get(&name.to_lowercase());
                if kept.is_some_and(|kept| kept.eq_ignore_ascii_case(value)) {
                    return Ok(());
                }
                check_parameter(name, value).map_err(|error| error.at(name))
            }),
            _ if self.key.ends_with("Accounts") => {
                let names = cluster.roster.accounts().map(|assoc| cluster.roster.latest(assoc).account.as_str());
                check_names("account", value, names.collect())
            }
            _ if self.key.to_lowercase().ends_with("qos") && self.partition.is_some() => {
                check_names("QOS", value, cluster.qos.keys().map(|name| name.as_str()).collect())
            }
            Takes::TresWeights => check_tres(value, cluster),
            Takes::PreemptMode if self.partition.is_none() && PreemptMode::parse(value)? == PreemptMode::Suspend => {
                let has_gang = entries(value).any(|word| word.eq_ignore_ascii_case("gang"));
                has_gang.then_some(()).ok_or_else(|| Error::new("Slurm takes SUSPEND only as SUSPEND,GANG"))
            }
            _ => Ok(()),
        }
    }

    fn set(&self, settings: &mut Settings) -> Result<()> {
        match (&self.partition, self.takes) {
            (Some(partition), _) => {
                slurm_conf::set_in_partition(settings, partition, self.key, &self.value, &self.nodes)
            }
            (None, _) if self.key == NODE_NAME => {
                self.nodes.iter().try_for_each(|kind| slurm_conf::replace_nodes(settings, kind))
            }
            (None, Some(_)) => slurm_conf::set(settings, self.key, &self.value),
            (None, None) => {
                settings.rules.scheduler_parameters.insert(self.key.into(), self.value.clone());
                Ok(())
            }
        }
    }
}

/// The nodes and the CPUs that the partitions have.
fn size(settings: &Settings) -> (i64, i64) {
    let nodes = named_nodes(&settings.partitions);
    (nodes.len() as i64, nodes.iter().map(|(_, kind)| kind.tres.count(CPU)).sum())
}

fn check_names(kind: &str, list: &str, known: BTreeSet<&str>) -> Result<()> {
    let is_known = |name: &str| name.eq_ignore_ascii_case("all") || known.contains(name.to_lowercase().as_str());
    entries(list).find(|name| !is_known(name)).map_or(Ok(()), |name| Err(Error::unknown(kind, name, &known)))
}

/// The pairs of what follows `NodeName=`.
fn node_pairs(line: &str) -> Result<Vec<(&'static str, &str)>> {
    let known = |pair| {
        let (key, value) = split(pair)?;
        let known = NODE_KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key));
        Ok((known.ok_or_else(|| not_read("key of a node", key, NODE_KEYS))?, value))
    };
    line.split_whitespace().skip(1).map(known).collect()
}

/// From what follows `NodeName=`. A node of `own` keeps what the line does not give. One that is set down has no CPUs.
fn nodes_of(line: &str, own: &Settings) -> Result<Vec<NodeKind>> {
    let (pairs, given) = (node_pairs(line)?, slurm_conf::read_nodes(&format!("{NODE_NAME}={line}"))?);
    let has = |keys: &[&str]| pairs.iter().any(|(key, _)| keys.contains(key));
    let is_out = |state: &str| ["DOWN", "DRAIN", "FUTURE"].contains(&state.to_uppercase().as_str());
    if pairs.iter().any(|&(key, value)| key == "State" && is_out(value)) {
        return Ok(vec![NodeKind { tres: Default::default(), ..given }]);
    }
    let (known, has_size) = (BTreeMap::from_iter(named_nodes(&own.partitions)), has(&NODE_KEYS[..6]));
    let mut kinds = Vec::<(NodeKind, Vec<String>)>::new();
    for name in hostlist::expand(&given.names).unwrap_or_default() {
        let mut kind = given.clone();
        if let Some(&old) = known.get(&name) {
            if !has_size {
                kind = NodeKind { tres: kind.tres, features: kind.features, weight: kind.weight, ..old.clone() };
            }
            let is_given = |tres: &str| match tres {
                CPU => has_size,
                MEM => has(&["RealMemory"]),
                _ => has(&["Gres"]),
            };
            kind.tres.0.extend(old.tres.0.clone().into_iter().filter(|(tres, _)| !is_given(tres)));
            kind.features = if has(&["Feature", "Features"]) { kind.features } else { old.features.clone() };
            kind.weight = if has(&["Weight"]) { kind.weight } else { old.weight };
        } else if !has_size {
            return Err(Error::new(format!("{name} is a new node, and '{NODE_NAME}={line}' gives it no CPUs")).hint(
                "quote the whole line, as slurm.conf would have it: \"NodeName=w[7-8] CPUs=32 RealMemory=128000\"",
            ));
        }
        match kinds.iter_mut().find(|(other, _)| *other == kind) {
            Some((_, names)) => names.push(name),
            None => kinds.push((kind, vec![name])),
        }
    }
    let named = |(kind, names): (NodeKind, Vec<String>)| NodeKind {
        count: names.len() as i64,
        names: hostlist::compress(names.iter().map(String::as_str)),
        ..kind
    };
    Ok(kinds.into_iter().map(named).collect())
}

/// Lets the partitions' changes name the nodes of the `NodeName` lines. New nodes that none names would do nothing.
pub fn share_new_nodes(changes: &mut [ConfChange], own: &Settings) -> Result<()> {
    for change in changes.iter_mut().filter(|change| change.key == NODE_NAME) {
        change.nodes = nodes_of(&change.value, own)?;
    }
    let new: Vec<NodeKind> =
        changes.iter().filter(|change| change.key == NODE_NAME).flat_map(|change| change.nodes.clone()).collect();
    let (mut used, mut uses_all): (BTreeSet<String>, _) =
        (named_nodes(&own.partitions).into_iter().map(|(name, _)| name).collect(), false);
    for change in changes.iter_mut().filter(|change| change.key == "Nodes") {
        change.nodes.clone_from(&new);
        used.extend(hostlist::expand(&change.value).unwrap_or_default());
        uses_all |= change.value.eq_ignore_ascii_case("all");
    }
    // A node's line goes last, so that each value of a sweep has its effect on the partitions that name the node.
    changes.sort_by_key(|change| change.key == NODE_NAME);
    match new
        .iter()
        .filter_map(|kind| hostlist::expand(&kind.names))
        .flatten()
        .find(|name| !uses_all && !used.contains(name))
    {
        Some(name) => Err(Error::new(format!("no partition has the node {name}"))
            .hint("add it with --set \"PartitionName=NAME Nodes=LIST\"")),
        None => Ok(()),
    }
}

/// Slurm takes a `PreemptType` only together with a `PreemptMode`, and the other way round. Asking for
/// `preempt/none` needs no second line, since it can only mean that the mode goes too.
pub fn check_preemption(changes: &[ConfChange], own: &Settings) -> Result<()> {
    let given = |key: &str| -> Vec<&str> {
        let of_key = changes.iter().filter(|change| change.partition.is_none() && change.key == key);
        of_key.map(|change| change.value.as_str()).collect()
    };
    let (types, modes) = (given("PreemptType"), given("PreemptMode"));
    let is_off = |mode: &&str| PreemptMode::parse(mode) == Ok(PreemptMode::Off);
    let has_type = match types.as_slice() {
        [] => own.rules.preempt_type.is_some(),
        types => types.iter().any(|name| ["preempt/qos", "preempt/partition_prio"].contains(name)),
    };
    let lacks_mode = match modes.as_slice() {
        [] => !types.is_empty() && own.rules.preempt_mode == PreemptMode::Off,
        modes => modes.iter().any(is_off),
    };
    if has_type && lacks_mode {
        return Err(Error::new("Slurm takes no PreemptType while PreemptMode is OFF")
            .hint("set PreemptMode to CANCEL, REQUEUE or SUSPEND,GANG, or set PreemptType=preempt/none"));
    }
    let has_mode = modes.iter().any(|mode| PreemptMode::parse(mode).is_ok_and(|mode| mode != PreemptMode::Off));
    if has_mode && !has_type && types.is_empty() {
        return Err(Error::new("Slurm takes no PreemptMode without a PreemptType")
            .hint("add --set PreemptType=preempt/partition_prio or preempt/qos"));
    }
    Ok(())
}

fn check_parameter(name: &str, value: &str) -> Result<()> {
    match Parameters::KEYS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some((name, _)) if (name, value) == Parameters::NO_BACKFILL => Ok(()),
        Some((_, range)) => whole_within(value, &range).map(drop),
        None => Err(not_read("parameter", name, parameter_names())),
    }
}

/// slurmctld does not start with a weight for a TRES that the cluster does not have.
fn check_tres(weights: &str, cluster: &Cluster) -> Result<()> {
    let own = &cluster.settings.last().value;
    let sizes = cluster.sizes.iter().map(|size| &size.tres).chain(own.partitions.values().map(|own| &own.size));
    let mut known: BTreeSet<&str> = sizes.flat_map(|size| size.0.keys()).map(|name| name.as_str()).collect();
    // Only slurmdbd lists all of a site's own TRES.
    let is_complete = !cluster.sizes.is_empty();
    known.extend(BUILT_IN);
    known.extend(own.rules.licenses.keys().map(|name| name.as_str()));
    known.extend(own.priority_weights.keys().filter_map(|factor| factor.strip_prefix("tres/")));
    let mut names = entries(weights).filter_map(|entry| Some(entry.split_once('=')?.0.trim().to_lowercase()));
    match names.find(|name| !known.contains(name.as_str()) && (is_complete || !name.contains('/'))) {
        Some(name) => Err(Error::unknown("TRES", &name, known)),
        None => Ok(()),
    }
}

impl Display for ConfChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", if self.key == NODE_NAME { NODE_NAME.into() } else { self.setting() }, self.value)
    }
}
