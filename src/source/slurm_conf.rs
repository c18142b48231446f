//! Reads slurm.conf, and what `scontrol show config` and `scontrol show partition` print.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::amounts;
use super::input::Input;
use super::slurm_nodes::Nodes;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::request::{Amount, Per};
use crate::model::settings::{Admission, Overtime, Partition, Settings, Weights};
use crate::model::time::{MINUTE, Period};
use crate::model::tres::{BILLING, Tres};

const MOST_INCLUDE_DEPTH: usize = 16;

/// What one file says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conf {
    pub cluster: Option<String>,
    /// Absent if the file only lists partitions.
    pub general: Option<Settings>,
    pub partitions: Option<BTreeMap<Text, Partition>>,
    /// The fairshare settings that the file leaves to Slurm's defaults, as `Key=default`.
    pub defaulted: Vec<&'static str>,
}

/// One `Key=value`, with the key in lower case.
#[derive(Debug, Clone)]
pub struct Pair {
    pub key: String,
    pub value: String,
    pub place: String,
}

/// The pairs of one line; a partition's or node's line has many.
pub type Line = Vec<Pair>;

/// The last value that `line` gives any of `keys`.
pub fn value<'a>(line: &'a Line, keys: &[&str]) -> Option<&'a str> {
    line.iter().rfind(|pair| keys.contains(&pair.key.as_str())).map(|pair| pair.value.as_str())
}

/// The name that each line gives `key`, and its pairs behind those of the `DEFAULT` lines before it.
pub fn with_defaults<'a>(lines: &'a [Line], key: &str) -> Vec<(&'a str, Line)> {
    let (mut found, mut defaults) = (Vec::new(), Line::new());
    for line in lines.iter().filter(|line| line[0].key == key) {
        let whole = [defaults.as_slice(), line].concat();
        if line[0].value.eq_ignore_ascii_case("default") {
            defaults = whole;
        } else {
            found.push((line[0].value.as_str(), whole));
        }
    }
    found
}

pub fn read(path: &Path) -> Result<Conf> {
    let lines = read_lines(path).map_err(|error| match error.hint {
        Some(_) => error,
        None => error.hint("give --slurm-conf the cluster's slurm.conf, or saved `scontrol show config` output"),
    })?;
    interpret(&lines)
        .map_err(|error| if lines.is_empty() || error == not_a_conf() { error.at(path.display()) } else { error })
}

pub fn parse(name: &str, text: &str) -> Result<Conf> {
    let mut lines = Vec::new();
    split(name, text, Path::new(""), 0, &mut lines)?;
    interpret(&lines)
}

/// Any file in slurm.conf's syntax, with its `Include`s.
pub fn read_lines(path: &Path) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    include(path, 0, &mut lines)?;
    Ok(lines)
}

fn include(path: &Path, depth: usize, lines: &mut Vec<Line>) -> Result<()> {
    if depth > MOST_INCLUDE_DEPTH {
        return Err(Error::new(format!("{} includes itself", path.display())));
    }
    let input = Input::open(path)?;
    let name = input.name.clone();
    split(&name, &input.into_text()?, path.parent().unwrap_or(Path::new("")), depth, lines)
}

fn split(name: &str, text: &str, folder: &Path, depth: usize, lines: &mut Vec<Line>) -> Result<()> {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)([A-Za-z_][\w\[\]]*)[ \t]*=[ \t]*(?:"((?u:[^"])*)"|((?u:\S)*))"#).expect("a valid pattern")
    });
    let mut joined = String::new();
    for (number, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let line = line.replace("\\#", "\0");
        let line = line.split('#').next().unwrap_or_default().replace('\0', "#");
        if let Some(continued) = line.trim_end().strip_suffix('\\') {
            joined.push_str(continued);
            continue;
        }
        let line = std::mem::take(&mut joined) + &line;
        let place = format!("{name}:{}", number + 1);
        if let Some((word, file)) = line.trim().split_once(char::is_whitespace)
            && word.eq_ignore_ascii_case("include")
        {
            let cluster = lines.iter().flatten().rfind(|pair| pair.key == "clustername").map_or("", |pair| &pair.value);
            let file = folder.join(file.trim().trim_matches('"').replace("%c", &cluster.to_lowercase()));
            include(&file, depth + 1, lines).map_err(|error| if depth == 0 { error.at(&place) } else { error })?;
            continue;
        }
        let pairs = PAIR.captures_iter(&line).map(|found| Pair {
            key: found[1].to_lowercase(),
            value: found.get(2).or(found.get(3)).map_or("", |value| value.as_str()).to_owned(),
            place: place.clone(),
        });
        let pairs: Line = pairs.collect();
        if let Some(pair) = pairs.first().filter(|pair| pair.key.ends_with("name") && pair.value.contains('=')) {
            return Err(Error::new(format!("'{}' is not a name", pair.value))
                .at(place)
                .hint("is a name missing, or a quote misplaced?"));
        }
        // scontrol spreads a partition over indented lines, where slurm.conf has one.
        let continues =
            |last: &Line| last[0].key == "partitionname" && last.get(1).is_none_or(|pair| pair.key == "allowgroups");
        match (pairs.first(), lines.last_mut()) {
            (None, _) => {}
            (Some(first), Some(last))
                if line.starts_with([' ', '\t']) && first.key != "partitionname" && continues(last) =>
            {
                last.extend(pairs)
            }
            _ => lines.push(pairs),
        }
    }
    Ok(())
}

fn not_a_conf() -> Error {
    Error::new("this is not a Slurm configuration: it has no ClusterName, Priority setting or PartitionName")
        .hint("give slurm.conf, or saved output of `scontrol show config` or `scontrol show partition`")
}

fn interpret(lines: &[Line]) -> Result<Conf> {
    let mut conf = Conf::default();
    let mut settings = Settings { assumed: false, ..Settings::default() };
    let mut given = BTreeSet::new();
    let is_general =
        |line: &&Line| !["partitionname", "nodename", "nodeset", "downnodes"].contains(&line[0].key.as_str());
    for pair in lines.iter().filter(is_general).flatten() {
        if pair.key == "clustername" {
            conf.cluster = Some(pair.value.to_lowercase());
        }
        set_general(&mut settings, pair).map_err(|error| error.at(&pair.place))?;
        given.insert(pair.key.as_str());
    }
    let nodes = Nodes::new(lines);
    let mut partitions = BTreeMap::new();
    for (name, line) in with_defaults(lines, "partitionname") {
        partitions.insert(Text::from(name), partition(&line, &nodes)?);
    }
    if conf.cluster.is_some() || given.iter().any(|key| key.starts_with("priority")) {
        let defaults = ["PriorityDecayHalfLife=7-0", "PriorityCalcPeriod=5", "PriorityUsageResetPeriod=NONE"];
        let is_given =
            |default: &str| default.split_once('=').is_some_and(|(key, _)| given.contains(key.to_lowercase().as_str()));
        conf.defaulted = defaults.into_iter().filter(|default| !is_given(default)).collect();
        conf.general = Some(settings);
    }
    conf.partitions = Some(partitions).filter(|partitions| !partitions.is_empty());
    if conf.general.is_none() && conf.partitions.is_none() { Err(not_a_conf()) } else { Ok(conf) }
}

fn is_unset(value: &str) -> bool {
    ["", "(null)", "none", "n/a", "unlimited", "infinite"].contains(&value.to_lowercase().as_str())
}

fn words(value: &str) -> BTreeSet<String> {
    value.split(',').map(str::trim).filter(|word| !is_unset(word)).map(str::to_lowercase).collect()
}

fn number(value: &str) -> Result<f64> {
    let number = value.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| Error::new(format!("'{value}' is not a number")))
}

/// slurmctld keeps these in whole minutes, rounded up.
fn minutes(value: &str) -> Result<i64> {
    Ok(amounts::parse_minutes(value)? * MINUTE)
}

/// `scontrol` prints `5 min`, and `NONE` for a partition that takes the cluster's.
fn overtime(value: &str) -> Result<Option<Overtime>> {
    Ok(match value.to_uppercase().split_whitespace().next().unwrap_or("NONE") {
        "NONE" => None,
        "UNLIMITED" | "INFINITE" | "-1" => Some(Overtime::Unlimited),
        count => Some(Overtime::Seconds(minutes(count)?)),
    })
}

fn set_general(settings: &mut Settings, pair: &Pair) -> Result<()> {
    let value = pair.value.as_str();
    match pair.key.as_str() {
        "prioritydecayhalflife" => settings.half_life = minutes(value)?,
        "prioritycalcperiod" => settings.calc_period = minutes(value)?.max(MINUTE),
        "priorityusageresetperiod" => settings.reset_period = reset_period(value)?,
        "priorityflags" => settings.flags = priority_flags(value),
        "fairsharedampeningfactor" => settings.dampening = number(value)?.max(1.0),
        "prioritytype" => settings.basic_priority = value.to_lowercase().ends_with("basic"),
        "overtimelimit" => settings.over_time_limit = overtime(value)?.unwrap_or(Overtime::Seconds(0)),
        "killwait" => settings.kill_wait = number(value.split_whitespace().next().unwrap_or_default())? as i64,
        "privatedata" => settings.private_data = words(value),
        "accountingstorageenforce" => settings.enforce = enforcement(value),
        "defmempercpu" | "defmempernode" => settings.default_memory = memory(pair)?,
        "maxmempercpu" | "maxmempernode" => settings.max_memory = memory(pair)?,
        "priorityweighttres" if !is_unset(value) => {
            let weights = Weights::parse(value)?.0.into_iter();
            settings.priority_weights.extend(weights.map(|(tres, weight)| (format!("tres/{tres}"), weight)));
        }
        key => {
            if let Some(factor) = key.strip_prefix("priorityweight").filter(|_| !is_unset(value)) {
                settings.priority_weights.insert(factor.to_owned(), number(value)?);
            }
        }
    }
    settings.priority_weights.retain(|_, weight| *weight > 0.0);
    Ok(())
}

/// With the flag that `scontrol` adds to what slurm.conf says.
fn priority_flags(value: &str) -> BTreeSet<String> {
    let mut flags: BTreeSet<String> = words(value).iter().map(|flag| flag.to_uppercase()).collect();
    if flags.contains("DEPTH_OBLIVIOUS") {
        flags.insert("NO_FAIR_TREE".into());
    }
    flags
}

fn reset_period(value: &str) -> Result<Option<Period>> {
    // NOW clears usage at the next restart only, which leaves no date to count from.
    let periods = [
        ("NONE", None),
        ("NOW", None),
        ("DAILY", Some(Period::Day)),
        ("WEEKLY", Some(Period::Week)),
        ("MONTHLY", Some(Period::Month)),
        ("QUARTERLY", Some(Period::Quarter)),
        ("YEARLY", Some(Period::Year)),
    ];
    let found = periods.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|(_, period)| *period).ok_or_else(|| Error::unknown("reset period", value, periods.map(|(name, _)| name)))
}

fn enforcement(value: &str) -> BTreeSet<String> {
    let mut words = words(value);
    let implications = [
        ("all", &["safe", "qos", "wckeys"][..]),
        ("1", &["associations"]),
        ("2", &["limits"]),
        ("safe", &["limits"]),
        ("limits", &["associations"]),
        ("qos", &["associations"]),
        ("wckeys", &["associations"]),
    ];
    for (word, implied) in implications {
        if words.contains(word) {
            words.extend(implied.iter().map(|word| (*word).to_owned()));
        }
    }
    words.retain(|word| !["all", "0", "1", "2"].contains(&word.as_str()));
    words
}

/// A count, where 0 and the words for "none" mean that it is not set.
fn count(value: &str) -> Result<Option<i64>> {
    let count = Some(value)
        .filter(|&value| !is_unset(value) && value != "-1")
        .map(|value| amounts::count(value).ok_or_else(|| Error::new(format!("'{value}' is not a number"))));
    Ok(count.transpose()?.filter(|&count| count > 0))
}

fn memory(pair: &Pair) -> Result<Option<Amount>> {
    let per = if pair.key.ends_with("cpu") { Per::Cpu } else { Per::Node };
    Ok(count(&pair.value)?.map(|count| Amount { count, per }))
}

fn set_admission(admission: &mut Admission, pair: &Pair) {
    let list = if pair.key.starts_with("allow") { &mut admission.allow } else { &mut admission.deny };
    *list = words(&pair.value);
    list.remove("all");
    if !admission.allow.is_empty() {
        admission.deny.clear();
    }
}

/// A partition's `TRES` as slurm.conf's node lines give it, which is without billing.
fn size(shown: &str) -> Tres {
    let mut size = amounts::tres(shown).unwrap_or_default();
    size.0.retain(|name, count| name != BILLING && *count > 0);
    size
}

fn partition(line: &Line, nodes: &Nodes) -> Result<Partition> {
    let mut partition = Partition::default();
    for pair in line {
        set_partition(&mut partition, pair).map_err(|error| error.at(&pair.place))?;
    }
    if let Some(shown) = value(line, &["tres"]) {
        partition.size = size(shown);
    } else if let Some(list) = value(line, &["nodes"]) {
        let most_cpus = value(line, &["maxcpuspernode"]).and_then(|text| count(text).ok()?);
        (partition.size, partition.nodes) = (nodes.size(list), nodes.kinds(list, most_cpus));
    }
    Ok(partition)
}

fn set_partition(partition: &mut Partition, pair: &Pair) -> Result<()> {
    let value = Some(pair.value.as_str()).filter(|value| !is_unset(value));
    let is = |word: &str| pair.value.eq_ignore_ascii_case(word);
    match pair.key.as_str() {
        "default" => partition.is_default = is("yes"),
        "qos" => partition.qos = value.map(|qos| qos.to_lowercase().into()),
        "tresbillingweights" => partition.billing_weights = Weights::parse(value.unwrap_or_default())?,
        "maxtime" => partition.max_time = value.filter(|&value| value != "-1").map(minutes).transpose()?,
        "defaulttime" => partition.default_time = value.filter(|&value| value != "-1").map(minutes).transpose()?,
        "defmempercpu" | "defmempernode" => partition.default_memory = memory(pair)?,
        "maxmempercpu" | "maxmempernode" => partition.max_memory = memory(pair)?,
        "overtimelimit" => partition.over_time_limit = overtime(&pair.value)?,
        "minnodes" => partition.min_nodes = count(&pair.value)?.filter(|&nodes| nodes > 1),
        "maxnodes" => partition.max_nodes = count(&pair.value)?,
        "oversubscribe" | "shared" if is("exclusive") => partition.whole_nodes = true,
        "exclusive" if is("node") => partition.whole_nodes = true,
        "allowaccounts" | "denyaccounts" => set_admission(&mut partition.accounts, pair),
        "allowqos" | "denyqos" => set_admission(&mut partition.job_qos, pair),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::fill_nodes;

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
            assert_eq!(conf.partitions.as_ref().unwrap()["gpu"].size.count("gres/gpu"), 4);
            // scontrol gives only the sum of the nodes.
            fill_nodes(partitions.partitions.as_mut().unwrap(), conf.partitions.as_ref().unwrap());
            assert_eq!((conf.general, conf.partitions), (config.general, partitions.partitions), "{folder:?}");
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
    fn a_bad_value_is_reported_with_its_line() {
        let error = parse("slurm.conf", "ClusterName=c\nPriorityDecayHalfLife=a-week\n").unwrap_err();
        assert_eq!(error.cause, "slurm.conf:2: 'a-week' is not a duration");
    }
}
