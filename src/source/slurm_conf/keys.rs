//! The keys of slurm.conf that a what-if may change: each with the values that Slurm takes for it, and its effect.
//!
//! A site's own file is read leniently, since Slurm has accepted it and `scontrol` has spellings of its own.
//! A value that someone proposes is checked first, so that no answer is about a file that slurmctld would refuse.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::values::{boolean, count, duration_seconds, is_unset, number, words};
use crate::model::amounts;
use crate::model::error::{Error, Result};
use crate::model::settings::{Partition, PreemptMode, PreemptType, Settings, Weights};
use crate::model::time::{DAY, MINUTE, Period};

/// A key of the whole cluster's `Settings`, or of one `Partition`.
pub struct ConfKey<T> {
    pub name: &'static str,
    pub takes: Takes,
    pub set: fn(&mut T, &str) -> Result<()>,
}

/// The values that Slurm takes for a key.
#[derive(Debug, Clone)]
pub enum Takes {
    Whole(RangeInclusive<i64>),
    /// A duration of at least so many minutes.
    Minutes(i64),
    Plugin(&'static [&'static str]),
    /// One value, which the key's `set` checks.
    Word,
    /// A list, which the key's `set` checks.
    List,
    /// A list of some of these.
    Words(&'static [&'static str]),
    Flags,
    SchedulerParameters,
    TresWeights,
    PreemptMode,
}

const WEIGHT: Takes = Takes::Whole(0..=u32::MAX as i64);
/// The two numbers above it mean "not set" and "unlimited".
const PARTITION_PRIORITY: Takes = Takes::Whole(0..=65_533);
const ENFORCED: [&str; 10] = ["associations", "limits", "nojobs", "nosteps", "qos", "safe", "wckeys", "all", "1", "2"];
/// The `PriorityFlags` that sfair applies.
pub const FLAGS: [&str; 13] = [
    "ACCRUE_ALWAYS",
    "CALCULATE_RUNNING",
    "DEPTH_OBLIVIOUS",
    "FAIR_TREE",
    "NO_FAIR_TREE",
    "MAX_TRES",
    "MAX_TRES_GRES",
    "NO_NORMAL_ALL",
    "NO_NORMAL_ASSOC",
    "NO_NORMAL_PART",
    "NO_NORMAL_QOS",
    "NO_NORMAL_TRES",
    "SMALL_RELATIVE_TO_TIME",
];

pub static CLUSTER_KEYS: &[ConfKey<Settings>] = &[
    ConfKey::new("PriorityWeightAge", WEIGHT, |settings, value| set_weight(settings, "age", value)),
    ConfKey::new("PriorityWeightAssoc", WEIGHT, |settings, value| set_weight(settings, "assoc", value)),
    ConfKey::new("PriorityWeightFairshare", WEIGHT, |settings, value| set_weight(settings, "fairshare", value)),
    ConfKey::new("PriorityWeightJobSize", WEIGHT, |settings, value| set_weight(settings, "jobsize", value)),
    ConfKey::new("PriorityWeightPartition", WEIGHT, |settings, value| set_weight(settings, "partition", value)),
    ConfKey::new("PriorityWeightQOS", WEIGHT, |settings, value| set_weight(settings, "qos", value)),
    ConfKey::new("PriorityWeightTRES", Takes::TresWeights, set_tres_weights),
    ConfKey::new("PriorityFlags", Takes::Flags, set_flags),
    ConfKey::new("PriorityDecayHalfLife", Takes::Minutes(0), |settings, value| {
        duration_seconds(value).map(|seconds| settings.half_life = seconds)
    }),
    ConfKey::new("PriorityCalcPeriod", Takes::Minutes(1), |settings, value| {
        duration_seconds(value).map(|seconds| settings.calc_period = seconds.max(MINUTE))
    }),
    ConfKey::new("PriorityUsageResetPeriod", Takes::Word, set_reset_period),
    ConfKey::new("PriorityMaxAge", Takes::Minutes(0), |settings, value| {
        duration_seconds(value).map(|age| settings.rules.max_age = (age != 7 * DAY).then_some(age))
    }),
    ConfKey::new("PriorityFavorSmall", Takes::Word, |settings, value| {
        boolean(value).map(|is_on| settings.rules.favors_small = is_on)
    }),
    ConfKey::new("PriorityType", Takes::Plugin(&["priority/multifactor", "priority/basic"]), |settings, value| {
        settings.basic_priority = value.to_lowercase().ends_with("basic");
        settings.has_default_priority_type = false;
        Ok(())
    }),
    ConfKey::new("FairShareDampeningFactor", Takes::Whole(1..=u16::MAX as i64), |settings, value| {
        number(value).map(|factor| settings.dampening = factor.max(1.0))
    }),
    ConfKey::new("SchedulerType", Takes::Plugin(&["sched/backfill", "sched/builtin"]), |settings, value| {
        settings.rules.is_builtin = value.to_lowercase().ends_with("builtin");
        Ok(())
    }),
    ConfKey::new("SchedulerParameters", Takes::SchedulerParameters, set_scheduler_parameters),
    ConfKey::new(
        "SelectType",
        Takes::Plugin(&["select/cons_tres", "select/cons_res", "select/linear"]),
        set_select_type,
    ),
    ConfKey::new(
        "PreemptType",
        Takes::Plugin(&["preempt/none", "preempt/qos", "preempt/partition_prio"]),
        set_preempt_type,
    ),
    ConfKey::new("PreemptMode", Takes::PreemptMode, |settings, value| {
        settings.rules.not_applied.retain(|key| !key.starts_with("PreemptMode="));
        let others =
            entries(value).map(str::to_uppercase).filter(|word| ["GANG", "PRIORITY", "WITHIN"].contains(&&**word));
        settings.rules.not_applied.extend(others.map(|word| format!("PreemptMode={word}")));
        PreemptMode::parse(value).map(|mode| settings.rules.preempt_mode = mode)
    }),
    ConfKey::new("AccountingStorageEnforce", Takes::Words(&ENFORCED), set_enforcement),
    ConfKey::new("Licenses", Takes::List, set_licenses),
];

pub static PARTITION_KEYS: &[ConfKey<Partition>] = &[
    // A partition's nodes are looked up among the others' by `set_in_partition`, or among a file's node lines.
    ConfKey::new("Nodes", Takes::List, |_, _| Ok(())),
    ConfKey::new("PriorityTier", PARTITION_PRIORITY, |partition, value| {
        unless_one(value).map(|tier| partition.rules.tier = tier)
    }),
    ConfKey::new("PriorityJobFactor", PARTITION_PRIORITY, |partition, value| {
        unless_one(value).map(|factor| partition.rules.job_factor = factor)
    }),
    ConfKey::new("PreemptMode", Takes::PreemptMode, |partition, value| {
        PreemptMode::parse(value).map(|mode| partition.rules.preempt_mode = Some(mode))
    }),
    ConfKey::new("LLN", Takes::Word, |partition, value| boolean(value).map(|is_on| partition.rules.is_lln = is_on)),
    // These are read as in a site's own file.
    ConfKey::new("State", Takes::Word, |_, _| Ok(())),
    ConfKey::new("MaxTime", Takes::Word, |_, _| Ok(())),
    ConfKey::new("MinNodes", Takes::Word, |_, _| Ok(())),
    ConfKey::new("MaxNodes", Takes::Word, |_, _| Ok(())),
    ConfKey::new("QOS", Takes::Word, |_, _| Ok(())),
    ConfKey::new("AllowAccounts", Takes::List, |_, _| Ok(())),
    ConfKey::new("DenyAccounts", Takes::List, |_, _| Ok(())),
    ConfKey::new("AllowQos", Takes::List, |_, _| Ok(())),
    ConfKey::new("DenyQos", Takes::List, |_, _| Ok(())),
    ConfKey::new("OverSubscribe", Takes::Words(&["no", "exclusive"]), |_, _| Ok(())),
];

impl<T> ConfKey<T> {
    const fn new(name: &'static str, takes: Takes, set: fn(&mut T, &str) -> Result<()>) -> Self {
        Self { name, takes, set }
    }

    pub fn find<'a>(keys: &'a [Self], name: &str) -> Option<&'a Self> {
        keys.iter().find(|key| key.name.eq_ignore_ascii_case(name))
    }
}

impl Takes {
    /// Whether commas belong to the one value. Otherwise they separate several values to compare.
    pub fn is_list(&self) -> bool {
        !matches!(self, Self::Whole(_) | Self::Minutes(_) | Self::Plugin(_) | Self::Word)
    }

    /// Refuses what Slurm would refuse on any cluster. An empty list stands for leaving the line out.
    pub fn check(&self, value: &str) -> Result<()> {
        match self {
            Self::Whole(range) => whole_within(value, range).map(drop),
            Self::Minutes(least) => {
                // slurmctld keeps the seconds in 32 bits.
                let most = i64::from(u32::MAX) / MINUTE;
                let is_taken = (*least..=most).contains(&(duration_seconds(value)? / MINUTE));
                let error = || Error::new(format!("Slurm takes from {least} to {most} minutes here, not '{value}'"));
                is_taken.then_some(()).ok_or_else(error)
            }
            Self::Plugin(known) if !known.contains(&value) => Err(Error::unknown("plugin", value, *known)),
            Self::Words(known) => match entries(value).find(|word| !known.contains(&word.to_lowercase().as_str())) {
                Some(word) => Err(Error::unknown("word", word, *known)),
                None => Ok(()),
            },
            Self::PreemptMode => check_preempt_mode(value),
            _ => Ok(()),
        }
    }
}

pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// Slurm reads a number with a leading zero as octal, so only the plain spelling is taken.
pub fn whole_within(value: &str, range: &RangeInclusive<i64>) -> Result<i64> {
    let number = value.parse::<i64>().ok().filter(|number| number.to_string() == value && range.contains(number));
    number.ok_or_else(|| {
        Error::new(format!("Slurm takes a whole number from {} to {} here, not '{value}'", range.start(), range.end()))
    })
}

fn check_preempt_mode(value: &str) -> Result<()> {
    PreemptMode::parse(value)?;
    let given: Vec<String> = entries(value).map(str::to_lowercase).collect();
    let among = |words: &[&str]| given.iter().filter(|word| words.contains(&word.as_str())).count();
    if among(&["off", "cluster", "cancel", "requeue", "suspend", "on"]) > 1 {
        return Err(Error::new(format!("Slurm takes only one of OFF, CANCEL, REQUEUE and SUSPEND, not '{value}'"))
            .hint("to compare several, give --set once for each"));
    }
    if among(&["gang"]) > 0 && among(&["within", "priority"]) > 0 {
        return Err(Error::new("Slurm does not take GANG together with WITHIN or PRIORITY"));
    }
    Ok(())
}

/// `None` for the default of 1.
pub fn unless_one(value: &str) -> Result<Option<i64>> {
    number(value).map(|number| Some(number as i64).filter(|&number| number != 1))
}

fn set_weight(settings: &mut Settings, factor: &str, value: &str) -> Result<()> {
    settings.priority_weights.insert(factor.to_owned(), if is_unset(value) { 0.0 } else { number(value)? });
    settings.priority_weights.retain(|_, weight| *weight != 0.0);
    Ok(())
}

fn set_tres_weights(settings: &mut Settings, value: &str) -> Result<()> {
    let weights = Weights::parse_signed(if is_unset(value) { "" } else { value })?.0.into_iter();
    settings.priority_weights.retain(|factor, _| !factor.starts_with("tres/"));
    let weights = weights.filter(|(_, weight)| *weight != 0.0);
    settings.priority_weights.extend(weights.map(|(tres, weight)| (format!("tres/{tres}"), weight)));
    Ok(())
}

/// With the flag that `scontrol` adds to what slurm.conf says.
fn set_flags(settings: &mut Settings, value: &str) -> Result<()> {
    settings.flags = words(value).iter().map(|flag| flag.to_uppercase()).collect();
    if settings.has_flag("DEPTH_OBLIVIOUS") {
        settings.flags.insert("NO_FAIR_TREE".into());
    }
    Ok(())
}

fn set_reset_period(settings: &mut Settings, value: &str) -> Result<()> {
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
    settings.reset_period =
        found.ok_or_else(|| Error::unknown("reset period", value, periods.map(|(name, _)| name)))?.1;
    Ok(())
}

fn set_scheduler_parameters(settings: &mut Settings, value: &str) -> Result<()> {
    let rules = &mut settings.rules;
    rules.scheduler_parameters.clear();
    for word in words(value) {
        let (name, value) = word.split_once('=').unwrap_or((&word, ""));
        rules.scheduler_parameters.insert(name.into(), value.into());
    }
    let most = rules.scheduler_parameters.get("max_array_tasks").map(|most| count(most));
    rules.max_array_tasks = most.transpose()?.flatten().or(rules.max_array_tasks);
    Ok(())
}

fn set_select_type(settings: &mut Settings, value: &str) -> Result<()> {
    settings.rules.is_linear = Some(value.to_lowercase().ends_with("linear"));
    Ok(())
}

fn set_preempt_type(settings: &mut Settings, value: &str) -> Result<()> {
    settings.rules.preempt_type = match value.to_lowercase().trim_start_matches("preempt/") {
        "qos" => Some(PreemptType::Qos),
        "partition_prio" => Some(PreemptType::Tier),
        word if is_unset(word) => None,
        _ => return Err(Error::new(format!("'{value}' is not preempt/qos, preempt/partition_prio or preempt/none"))),
    };
    Ok(())
}

fn set_enforcement(settings: &mut Settings, value: &str) -> Result<()> {
    let mut words: BTreeSet<String> = words(value);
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
    settings.enforce = words;
    Ok(())
}

/// The line replaces any earlier one. A licence that it names twice is counted twice.
fn set_licenses(settings: &mut Settings, value: &str) -> Result<()> {
    settings.rules.licenses.clear();
    for entry in value.split([',', ';']).filter(|entry| !is_unset(entry)) {
        let (name, count) = amounts::counted("license", &entry.replace('*', ":"))?;
        *settings.rules.licenses.entry(name.into()).or_default() += count;
    }
    Ok(())
}
