//! The keys that hold for the whole cluster.

use std::collections::BTreeSet;

use super::syntax::Pair;
use super::values::*;
use crate::model::error::{Error, Result};
use crate::model::settings::{
    ClusterRules, Enforcement, Need, Overtime, PreemptMode, PreemptType, Release, Settings, UnreadKey, Weights,
};
use crate::model::time::{DAY, MINUTE, Period};
use crate::source::amounts;

const DEFAULT_MAX_ARRAY_SIZE: i64 = 1001;
const DEFAULT_MAX_JOB_COUNT: i64 = 10_000;

const NOT_APPLIED: &NotApplied = &[
    ("BurstBufferType", "burst_buffer/none"),
    ("CliFilterPlugins", "cli_filter/none"),
    ("DisableRootJobs", "no false 0"),
    ("JobSubmitPlugins", ""),
    ("MCSPlugin", "mcs/none"),
    ("NodeFeaturesPlugins", ""),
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
        "prioritydecayhalflife" => settings.half_life = duration_seconds(value)?,
        "prioritycalcperiod" => settings.calc_period = duration_seconds(value)?.max(MINUTE),
        "priorityusageresetperiod" => settings.reset_period = reset_period(value)?,
        "priorityflags" => settings.flags = priority_flags(value),
        "fairsharedampeningfactor" => settings.dampening = number(value)?.max(1.0),
        "prioritytype" => {
            (settings.basic_priority, settings.has_default_priority_type) =
                (value.to_lowercase().ends_with("basic"), false);
        }
        "overtimelimit" => settings.over_time_limit = overtime(value)?.unwrap_or(Overtime::Seconds(0)),
        "killwait" => settings.kill_wait = number(value)? as i64,
        "privatedata" => settings.private_data = words(value),
        "accountingstorageenforce" => settings.enforce = enforcement(value),
        "defmempercpu" | "defmempernode" => set_memory(&mut settings.default_memory, pair)?,
        "maxmempercpu" | "maxmempernode" => set_memory(&mut settings.max_memory, pair)?,
        key @ ("defcpupergpu" | "defmempergpu" | "jobdefaults") => set_per_gpu(&mut rules.per_gpu, key, value)?,
        "enforcepartlimits" => rules.enforce_part_limits = part_limits(value)?,
        "maxarraysize" => rules.max_array_size = Some(number(value)? as i64),
        "prioritymaxage" => rules.max_age = Some(duration_seconds(value)?).filter(|&age| age != 7 * DAY),
        "priorityfavorsmall" => rules.favors_small = boolean(value)?,
        "schedulertype" => rules.is_builtin = value.to_lowercase().ends_with("builtin"),
        "preempttype" => rules.preempt_type = preempt_type(value)?,
        "preemptmode" => rules.preempt_mode = PreemptMode::parse(value)?,
        "topologyplugin" => {
            rules.has_topology = ["tree", "block"].iter().any(|kind| value.to_lowercase().ends_with(kind))
        }
        "schedulerparameters" => {
            let split = |word: &String| {
                word.split_once('=').map_or((word.clone(), String::new()), |(key, value)| (key.into(), value.into()))
            };
            rules.scheduler_parameters = words(value).iter().map(split).collect();
            let most = rules.scheduler_parameters.get("max_array_tasks").map(|most| count(most));
            rules.max_array_tasks = most.transpose()?.flatten().or(rules.max_array_tasks);
        }
        "selecttype" => rules.is_linear = Some(value.to_lowercase().ends_with("linear")),
        "selecttypeparameters" => {
            let words = words(value);
            rules.is_lln = words.contains("cr_lln");
            let not_applied = SELECTION_NOT_APPLIED.into_iter().filter(|word| words.contains(&word.to_lowercase()));
            rules.not_applied.extend(not_applied.map(String::from));
        }
        "licenses" => {
            for entry in value.split([',', ';']).filter(|entry| !is_unset(entry)) {
                let (name, count) = amounts::counted("license", &entry.replace('*', ":"))?;
                *rules.licenses.entry(name.into()).or_default() += count;
            }
        }
        "priorityweighttres" => {
            let weights = Weights::parse_signed(if is_unset(value) { "" } else { value })?.0.into_iter();
            settings.priority_weights.retain(|factor, _| !factor.starts_with("tres/"));
            settings.priority_weights.extend(weights.map(|(tres, weight)| (format!("tres/{tres}"), weight)));
        }
        key => match key.strip_prefix("priorityweight") {
            Some(factor @ ("age" | "assoc" | "fairshare" | "jobsize" | "partition" | "qos")) => {
                settings.priority_weights.insert(factor.to_owned(), if is_unset(value) { 0.0 } else { number(value)? });
            }
            _ => return Ok(false),
        },
    }
    settings.priority_weights.retain(|_, weight| *weight != 0.0);
    Ok(true)
}

fn preempt_type(value: &str) -> Result<Option<PreemptType>> {
    match value.to_lowercase().trim_start_matches("preempt/") {
        "qos" => Ok(Some(PreemptType::Qos)),
        "partition_prio" => Ok(Some(PreemptType::Tier)),
        word if is_unset(word) || word == "none" => Ok(None),
        _ => Err(Error::new(format!("'{value}' is not preempt/qos, preempt/partition_prio or preempt/none"))),
    }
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
