//! The keys that hold for the whole cluster.

use super::keys::{CLUSTER_KEYS, ConfKey};
use super::syntax::Pair;
use super::values::*;
use crate::model::error::{Error, Result};
use crate::model::settings::{ClusterRules, Enforcement, Need, Overtime, Release, Settings, UnreadKey};

const DEFAULT_MAX_ARRAY_SIZE: i64 = 1001;
const DEFAULT_MAX_JOB_COUNT: i64 = 10_000;

const NOT_APPLIED: &NotApplied = &[
    ("BurstBufferType", "burst_buffer/none"),
    ("CliFilterPlugins", "cli_filter/none"),
    ("DisableRootJobs", "no false 0"),
    ("JobSubmitPlugins", ""),
    ("MCSPlugin", "mcs/none"),
    ("NodeFeaturesPlugins", ""),
    ("PreemptExemptTime", "0 -1 00:00:00"),
    ("PreemptParameters", ""),
    ("PreemptType", "preempt/none"),
    ("PriorityParameters", ""),
    ("PrioritySiteFactorPlugin", "site_factor/none"),
    ("TopologyPlugin", "topology/none topology/default topology/flat topology/tree"),
];
/// The same among the words of `SelectTypeParameters`.
const SELECTION_NOT_APPLIED: [&str; 3] = ["CR_ONE_TASK_PER_CORE", "ENFORCE_BINDING_GRES", "ONE_TASK_PER_SHARING_GRES"];

pub fn read(pairs: &[&Pair]) -> Settings {
    let rules =
        ClusterRules { is_known: true, max_array_size: Some(DEFAULT_MAX_ARRAY_SIZE), ..ClusterRules::default() };
    let mut settings = Settings { assumed: false, has_default_priority_type: true, rules, ..Settings::default() };
    let mut most_jobs = DEFAULT_MAX_JOB_COUNT;
    for pair in pairs {
        let read = match pair.key.as_str() {
            "maxjobcount" => count(&pair.value).map(|count| most_jobs = count.unwrap_or(most_jobs)),
            _ => set(&mut settings, pair).map(drop),
        };
        settings.faults.extend(read.err().map(|error| fault(pair, &error, need(&pair.key))));
    }
    settings.rules.max_array_tasks = Some(settings.rules.max_array_tasks.unwrap_or(most_jobs).min(most_jobs));
    settings.in_release(None)
}

pub fn fault(pair: &Pair, error: &Error, stops: Need) -> UnreadKey {
    UnreadKey { cause: format!("{}: {}", pair.place, error.cause), stops: vec![stops] }
}

fn need(key: &str) -> Need {
    match key {
        "prioritymaxage" | "priorityfavorsmall" | "preempttype" | "preemptmode" => Need::Priority,
        _ if key.starts_with("priorityweight") => Need::Priority,
        _ if key.starts_with("priority") || key.starts_with("fairshare") => Need::Fairshare,
        _ => Need::Requests,
    }
}

/// Whether sfair applies the key.
pub fn set(settings: &mut Settings, pair: &Pair) -> Result<bool> {
    let (value, rules) = (pair.value.as_str(), &mut settings.rules);
    note_not_applied(&mut rules.not_applied, NOT_APPLIED, pair);
    match pair.key.as_str() {
        "slurm_version" => settings.release = Release::parse(value),
        "overtimelimit" => settings.over_time_limit = overtime(value)?.unwrap_or(Overtime::Seconds(0)),
        "killwait" => settings.kill_wait = number(value)? as i64,
        "privatedata" => settings.private_data = words(value),
        "defmempercpu" | "defmempernode" => set_memory(&mut settings.default_memory, pair)?,
        "maxmempercpu" | "maxmempernode" => set_memory(&mut settings.max_memory, pair)?,
        key @ ("defcpupergpu" | "defmempergpu" | "jobdefaults") => set_per_gpu(&mut rules.per_gpu, key, value)?,
        "enforcepartlimits" => rules.enforce_part_limits = part_limits(value)?,
        "maxarraysize" => rules.max_array_size = Some(number(value)? as i64),
        "topologyplugin" => {
            rules.has_topology = ["tree", "block"].iter().any(|kind| value.to_lowercase().ends_with(kind))
        }
        "selecttypeparameters" => {
            let words = words(value);
            rules.is_lln = words.contains("cr_lln");
            let not_applied = SELECTION_NOT_APPLIED.into_iter().filter(|word| words.contains(&word.to_lowercase()));
            rules.not_applied.extend(not_applied.map(String::from));
        }
        name => match ConfKey::find(CLUSTER_KEYS, name) {
            Some(key) => (key.set)(settings, value)?,
            None => return Ok(false),
        },
    }
    Ok(true)
}

fn part_limits(value: &str) -> Result<Enforcement> {
    match value.to_lowercase().as_str() {
        "all" | "2" => Ok(Enforcement::All),
        "any" => Ok(Enforcement::Any),
        word => match boolean(word) {
            Ok(is_on) => Ok(if is_on { Enforcement::Any } else { Enforcement::No }),
            Err(_) => Err(Error::new(format!("'{value}' is not ALL, ANY or NO"))),
        },
    }
}
