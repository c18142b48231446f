//! Reads slurm.conf, and what `scontrol show config` and `scontrol show partition` print.
//!
//! A value that cannot be read is no error here. It becomes a `UnreadKey`, which stops the answers that need it.

mod general;
pub mod keys;
mod nodes;
mod partition;
mod syntax;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::nodes::Nodes;
pub use self::syntax::ConfPairs;
use self::syntax::{ConfText, Pair, with_defaults};
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::hostlist;
use crate::model::settings::{Need, NodeKind, Partition, Settings, UnreadKey};
use crate::model::tres::CPU;

/// What one file says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conf {
    pub cluster: Option<String>,
    /// Absent if the file only lists partitions.
    pub general: Option<Settings>,
    pub partitions: Option<BTreeMap<Text, Partition>>,
}

pub fn read(path: &Path) -> Result<Conf> {
    let source = ConfText::read(path).map_err(|error| match error.hint {
        Some(_) => error,
        None => error.hint("give --slurm-conf the cluster's slurm.conf, or saved `scontrol show config` output"),
    })?;
    interpret(&path.display().to_string(), source)
}

pub fn parse(name: &str, text: &str) -> Result<Conf> {
    let mut source = ConfText::default();
    source.split(name, text, Path::new(""), 0);
    interpret(name, source)
}

/// Applies one cluster-wide line of slurm.conf. A key that sfair does not apply is an error.
pub fn set(settings: &mut Settings, key: &str, value: &str) -> Result<()> {
    let (pair, mode) = (pair(key, value), settings.rules.preempt_mode);
    let unknown = || Error::new(format!("'{key}' is not among the cluster-wide keys of slurm.conf that sfair applies"));
    general::set(settings, &pair)?.then_some(()).ok_or_else(unknown)?;
    for partition in settings.partitions.values_mut().filter(|partition| partition.rules.preempt_mode == Some(mode)) {
        partition.rules.preempt_mode = Some(settings.rules.preempt_mode);
    }
    Ok(())
}

/// Applies one key of a partition's line, if `settings` have that partition. `Nodes` must be among those of some
/// partition, or among the `new` ones.
pub fn set_in_partition(settings: &mut Settings, name: &str, key: &str, value: &str, new: &[NodeKind]) -> Result<()> {
    let kinds = with_new(settings, new);
    match settings.partitions.get_mut(name) {
        Some(own) if key.eq_ignore_ascii_case("Nodes") => partition::set_nodes(own, &kinds, value),
        Some(own) if key.eq_ignore_ascii_case("OverSubscribe") => {
            own.whole_nodes = value.eq_ignore_ascii_case("exclusive");
            Ok(())
        }
        Some(own) => partition::set(own, &pair(key, value)),
        None => Ok(()),
    }
}

/// The nodes of one `NodeName` line.
pub fn read_nodes(line: &str) -> Result<NodeKind> {
    let names = line.split_whitespace().next().and_then(|first| first.split_once('=')).map_or("", |(_, names)| names);
    let own = parse("the line", &format!("{line}\nPartitionName=new Nodes={names}"))?
        .partitions
        .unwrap_or_default()
        .remove("new");
    let Partition { mut nodes, rules, .. } = own.unwrap_or_default();
    nodes.pop().ok_or_else(|| Error::new(rules.unknown_size.unwrap_or_else(|| format!("'{line}' names no node"))))
}

/// Puts the `new` nodes in the place of those of the same names, in every partition. Without CPUs, they are taken out.
pub fn replace_nodes(settings: &mut Settings, new: &NodeKind) -> Result<()> {
    let (kinds, changed) =
        (with_new(settings, std::slice::from_ref(new)), hostlist::expand(&new.names).unwrap_or_default());
    for own in settings.partitions.values_mut() {
        let mut names: Vec<String> =
            own.nodes.iter().filter_map(|kind| hostlist::expand(&kind.names)).flatten().collect();
        if names.iter().any(|name| changed.contains(name)) {
            names.retain(|name| new.tres.count(CPU) > 0 || !changed.contains(name));
            partition::set_nodes(own, &kinds, &names.join(","))?;
        }
    }
    Ok(())
}

/// The `new` kinds of node, which count memory as the others do, and then those others.
fn with_new(settings: &Settings, new: &[NodeKind]) -> Vec<NodeKind> {
    let known = || settings.partitions.values().flat_map(|partition| &partition.nodes);
    let shares_memory = known().all(|kind| kind.shares_memory);
    new.iter().map(|kind| NodeKind { shares_memory, ..kind.clone() }).chain(known().cloned()).collect()
}

fn pair(key: &str, value: &str) -> Pair {
    Pair { key: key.trim().to_lowercase(), value: value.trim().trim_matches('"').into(), place: String::new() }
}

/// Any file in slurm.conf's syntax, with its `Include`s.
pub fn read_lines(path: &Path) -> Result<Vec<ConfPairs>> {
    let ConfText { lines, faults } = ConfText::read(path)?;
    faults.into_iter().next().map_or(Ok(lines), Err)
}

/// `PrivateData` in a slurmdbd.conf. `None` if the file cannot be read, as is usual for anyone but root and SlurmUser.
pub fn private_data(path: &Path) -> Option<BTreeSet<String>> {
    let lines = read_lines(path).ok()?;
    Some(
        lines
            .iter()
            .flatten()
            .filter(|pair| pair.key == "privatedata")
            .flat_map(|pair| values::words(&pair.value))
            .collect(),
    )
}

fn interpret(name: &str, ConfText { lines, faults }: ConfText) -> Result<Conf> {
    let is_general =
        |line: &&ConfPairs| !["partitionname", "nodename", "nodeset", "downnodes"].contains(&line[0].key.as_str());
    let pairs: Vec<&Pair> = lines.iter().filter(is_general).flatten().collect();
    let given = |key: &str| pairs.iter().rfind(|pair| pair.key.eq_ignore_ascii_case(key));
    let mut conf = Conf { cluster: given("ClusterName").map(|pair| pair.value.to_lowercase()), ..Conf::default() };
    let nodes = Nodes::new(&lines);
    conf.partitions = Some(partitions(&lines, &nodes)).filter(|partitions| !partitions.is_empty());
    if conf.cluster.is_some() || pairs.iter().any(|pair| pair.key.starts_with("priority")) {
        let mut settings = general::read(&pairs);
        settings.rules.spare_nodes =
            conf.partitions.as_ref().map(|partitions| nodes.outside(partitions)).unwrap_or_default();
        // What was left out could have set any key.
        let stops = vec![Need::Fairshare, Need::Priority, Need::Requests];
        settings.faults.extend(faults.into_iter().map(|error| UnreadKey { cause: error.cause, stops: stops.clone() }));
        // scontrol prints the cluster's mode for a partition that has none of its own.
        for partition in conf.partitions.iter_mut().flat_map(BTreeMap::values_mut) {
            partition.rules.preempt_mode.get_or_insert(settings.rules.preempt_mode);
        }
        conf.general = Some(settings);
    } else if let Some(error) = faults.into_iter().next() {
        return Err(error);
    } else if conf.partitions.is_none() {
        let cause = "this is not a Slurm configuration: it has no ClusterName, Priority setting or PartitionName";
        let hint = "give slurm.conf, or saved output of `scontrol show config` or `scontrol show partition`";
        return Err(Error::new(cause).at(name).hint(hint));
    }
    Ok(conf)
}

fn partitions(lines: &[ConfPairs], nodes: &Nodes) -> BTreeMap<Text, Partition> {
    let mut partitions = BTreeMap::<Text, Partition>::new();
    for (name, line) in with_defaults(lines, "partitionname") {
        let partition = partition::read(&line, nodes);
        // Of several default partitions, Slurm takes the last.
        if partition.is_default {
            partitions.values_mut().for_each(|earlier| earlier.is_default = false);
        }
        partitions.insert(name.into(), partition);
    }
    partitions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::{Release, fill_nodes};

    #[test]
    fn comments_continuations_and_default_partitions_are_followed() {
        let text = "clustername=C1 # a comment\r\nPriorityDecayHalfLife= 14-0\n#PriorityCalcPeriod=1\n\
                    PartitionName=DEFAULT MaxTime=60 \\\n  TRESBillingWeights=\"CPU=2, Mem=1G\"\nPartitionName=a\nPartitionName=b MaxTime=INFINITE\n";
        let conf = parse("slurm.conf", text).unwrap();
        let (general, partitions) = (conf.general.unwrap(), conf.partitions.unwrap());
        assert_eq!((conf.cluster.as_deref(), general.half_life, general.calc_period), (Some("c1"), 14 * 86_400, 300));
        assert_eq!((partitions["a"].max_time, partitions["b"].max_time), (Some(3600), None));
        assert_eq!(partitions["b"].billing_weights.0["mem"], 1.0 / 1024.0);
    }

    #[test]
    fn slurm_conf_and_scontrol_give_equal_settings() {
        let recordings = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/recordings");
        for folder in recordings.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let [conf, config, mut partitions] = ["slurm.conf", "scontrol-config.txt", "scontrol-partitions.txt"]
                .map(|name| read(&folder.join(name)).unwrap());
            assert!(conf.partitions.as_ref().unwrap().values().all(|partition| partition.size.count("cpu") > 0));
            // scontrol gives only the sum of the nodes.
            fill_nodes(partitions.partitions.as_mut().unwrap(), conf.partitions.as_ref().unwrap());
            let release = config.general.as_ref().unwrap().release.unwrap();
            assert!(folder.to_string_lossy().ends_with(&release.to_string()), "{folder:?}");
            let general = conf.general.map(|general| general.in_release(Some(release)));
            assert_eq!((general, conf.partitions), (config.general, partitions.partitions), "{folder:?}");
        }
    }

    #[test]
    fn a_partitions_size_follows_node_defaults_and_sets() {
        let text = "AccountingStorageTRES=gres/gpu\nNodeName=DEFAULT Sockets=2 CoresPerSocket=8 RealMemory=1000\n\
                    NodeName=c[01-10]\nNodeName=g[1-2] CPUs=4 Gres=gpu:v100:2,gpu:t4,nic:1 Feature=fast,big\n\
                    NodeSet=big Feature=big\nPartitionName=a Nodes=c[01-02],big,g1\nPartitionName=b Nodes=ALL\n\
                    PartitionName=c Nodes=c01,elsewhere\n";
        let partitions = parse("slurm.conf", text).unwrap().partitions.unwrap();
        let sizes = ["a", "b", "c"].map(|name| partitions[name].size.to_string());
        assert_eq!(sizes, ["cpu=40,gres/gpu=6,mem=4000,node=4", "cpu=168,gres/gpu=6,mem=12000,node=12", ""]);
    }

    #[test]
    fn a_bad_value_stops_only_what_needs_it() {
        let text = "ClusterName=c\nPriorityDecayHalfLife=a-week\nPartitionName=a MaxTime=long\nPartitionName=b\n";
        let settings = whole(text);
        assert!(
            settings.require(Need::Fairshare).unwrap_err().cause.ends_with("slurm.conf:2: 'a-week' is not a duration")
        );
        assert!(settings.require(Need::Priority).is_ok());
        let stopped =
            ["a", "b"].map(|partition| settings.require_in(Need::Requests, |name| name == partition).is_err());
        assert_eq!(stopped, [true, false]);
    }

    #[test]
    fn one_line_can_be_set_over_the_others() {
        let mut settings = whole("ClusterName=c\nPriorityWeightAge=5\nPriorityWeightTRES=CPU=1");
        set(&mut settings, "priorityweightage", "0").unwrap();
        set(&mut settings, "PriorityWeightTRES", "GRES/gpu=-2").unwrap();
        assert_eq!(settings.priority_weights, [("tres/gres/gpu".into(), -2.0)].into());
        assert!(set(&mut settings, "PriorityWeightAeg", "1").is_err());
    }

    fn whole(text: &str) -> Settings {
        let conf = parse("slurm.conf", text).unwrap();
        Settings { partitions: conf.partitions.unwrap_or_default(), ..conf.general.unwrap() }
    }

    #[test]
    fn the_last_default_partition_counts_however_true_is_spelt() {
        for word in ["YES", "True", "1", "up"] {
            let settings =
                whole(&format!("ClusterName=c\nPartitionName=a Default=YES\nPartitionName=b Default={word}"));
            assert_eq!(["a", "b"].map(|name| settings.partitions[name].is_default), [false, true]);
        }
    }

    #[test]
    fn scontrol_and_slurm_conf_give_the_same_defaults_for_a_gpu() {
        let [conf, shown] = ["DefCpuPerGPU=8 DefMemPerGPU=32000", "JobDefaults=DefCpuPerGPU=8,DefMemPerGPU=32000"]
            .map(|keys| whole(&format!("ClusterName=c\n{keys}\nPartitionName=a {keys}")));
        assert_eq!((conf.rules.per_gpu.cpus, conf.partitions["a"].rules.per_gpu.memory), (Some(8), Some(32_000)));
        assert_eq!(conf, shown);
    }

    #[test]
    fn the_default_plugins_are_those_of_the_release() {
        let is_old = |protocol: i64| {
            let settings = whole("ClusterName=c").in_release(Release::of_protocol(protocol << 8));
            [settings.basic_priority, settings.gives_whole_nodes(&Partition::default())]
        };
        assert_eq!([is_old(39), is_old(40)], [[true; 2], [false; 2]]);
    }

    #[test]
    fn settings_that_sfair_knew_less_of_become_equal_unless_the_site_changed_them() {
        // As sfair 0.1 stored this slurm.conf.
        let text = "ClusterName=c\nKillWait=90\nEnforcePartLimits=ALL\nNodeName=n CPUs=8 Procs=4\nPartitionName=a Nodes=n Default=1";
        let stored = r#"{"assumed":false,"partitions":{"a":{"size":{"cpu":4,"mem":1,"node":1},"nodes":[{"count":1,"tres":{"cpu":4}}]}}}"#;
        for (more, is_same) in [("", true), (" MaxTime=60", false), ("\nPriorityDecayHalfLife=1-0", false)] {
            let newer = whole(&format!("{text}{more}")).in_release(Some(Release(2205)));
            let mut known: Settings = serde_json::from_str(stored).unwrap();
            known.learn(&newer);
            assert_eq!(known == newer, is_same, "{more}");
        }
    }
}
