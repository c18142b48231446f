//! One changed key of slurm.conf. Only the keys that the queue's model reads are taken, since any other would seem
//! to have no effect.

use std::fmt::{self, Display};

use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::settings::Settings;
use crate::policy::scheduler::input::Parameters;
use crate::source::slurm_conf;

/// Those of which several values can be given with commas between them.
const SINGLE_KEYS: [&str; 16] = [
    "PriorityWeightAge",
    "PriorityWeightAssoc",
    "PriorityWeightFairshare",
    "PriorityWeightJobSize",
    "PriorityWeightPartition",
    "PriorityWeightQOS",
    "PriorityDecayHalfLife",
    "PriorityCalcPeriod",
    "PriorityUsageResetPeriod",
    "PriorityMaxAge",
    "PriorityFavorSmall",
    "PriorityType",
    "FairShareDampeningFactor",
    "SchedulerType",
    "SelectType",
    "PreemptType",
];
/// Those whose one value is a list.
const LIST_KEYS: [&str; 6] = [
    "PriorityWeightTRES",
    "PriorityFlags",
    "SchedulerParameters",
    "AccountingStorageEnforce",
    "Licenses",
    "PreemptMode",
];
const PARTITION_KEYS: [&str; 5] = ["Nodes", "PriorityTier", "PriorityJobFactor", "PreemptMode", "LLN"];
const FLAGS: [&str; 13] = [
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

#[derive(Debug, Clone)]
pub struct ConfChange {
    partition: Option<String>,
    key: &'static str,
    value: String,
}

/// Refuses a name that the model does not read, whether or not Slurm knows it.
fn among(kind: &str, name: &str, known: impl Iterator<Item = &'static str> + Clone) -> Result<&'static str> {
    known.clone().find(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let Error { cause, hint } = Error::unknown(kind, name, known);
        Error { cause: format!("{cause}, or one that the model of the queue ignores"), hint }
    })
}

fn split(pair: &str) -> Result<(&str, &str)> {
    let (key, value) = pair.split_once('=').ok_or_else(|| Error::new(format!("'{pair}' is not KEY=VALUE")))?;
    Ok((key.trim(), value.trim().trim_matches('"')))
}

impl ConfChange {
    /// One for each key of the line, and for each of a key's values.
    pub fn parse(line: &str) -> Result<Vec<Self>> {
        let (key, value) = split(line)?;
        if key.eq_ignore_ascii_case("PartitionName") {
            let (name, pairs) = value.split_once(' ').ok_or_else(|| {
                Error::new(format!("'{line}' changes nothing"))
                    .hint("quote the line: \"PartitionName=gpu PriorityTier=2\"")
            })?;
            let change = |pair| {
                let (key, value) = split(pair)?;
                let key = among("key of a partition", key, PARTITION_KEYS.into_iter())?;
                Ok(Self { partition: Some(name.into()), key, value: value.into() })
            };
            return pairs.split_whitespace().map(change).collect();
        }
        let key = among("key", key, SINGLE_KEYS.into_iter().chain(LIST_KEYS).chain(Parameters::KEYS))?;
        let values = if LIST_KEYS.contains(&key) { vec![value] } else { value.split(',').collect() };
        Ok(values.into_iter().map(|value| Self { partition: None, key, value: value.trim().into() }).collect())
    }

    /// Two changes of one setting exclude each other.
    pub fn setting(&self) -> String {
        self.partition.iter().map(|name| format!("PartitionName={name} ")).collect::<String>() + self.key
    }

    pub fn apply(&self, data: &mut ClusterData) -> Result<()> {
        let last = &data.cluster.settings.last().value;
        if let Some(name) = self.partition.as_deref().filter(|name| !last.partitions.contains_key(*name)) {
            return Err(Error::unknown("partition", name, last.partitions.keys()));
        }
        self.check(last).map_err(|error| error.at(self.key))?;
        let billing_flags = |settings: &Settings| ["MAX_TRES", "MAX_TRES_GRES"].map(|flag| settings.has_flag(flag));
        let billed_by = billing_flags(last);
        for settings in data.cluster.settings.values_mut() {
            self.set(settings).map_err(|error| error.at(self.key))?;
        }
        data.overrides.has_half_life |= self.key == "PriorityDecayHalfLife";
        if billing_flags(&data.cluster.settings.last().value) != billed_by {
            let eras = data.cluster.settings.rows().iter();
            data.overrides.repriced.extend(eras.flat_map(|era| era.value.partitions.keys().cloned()));
        }
        Ok(())
    }

    /// The words of a list must each be one that the model reads, or one that the site has already.
    fn check(&self, own: &Settings) -> Result<()> {
        let parameters = &own.rules.scheduler_parameters;
        for word in self.value.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let is_kept = parameters.get(&name.to_lowercase()).is_some_and(|own| own.eq_ignore_ascii_case(value));
            match self.key {
                "PriorityFlags" if !own.has_flag(&word.to_uppercase()) => {
                    among("flag", word, FLAGS.into_iter()).map(drop)?
                }
                "SchedulerParameters" if !is_kept => {
                    among("parameter", name, Parameters::KEYS.into_iter()).and(whole(value))?
                }
                "SchedulerType" => among("plugin", word, ["sched/backfill", "sched/builtin"].into_iter()).map(drop)?,
                "PriorityType" => {
                    among("plugin", word, ["priority/multifactor", "priority/basic"].into_iter()).map(drop)?
                }
                "SelectType" => {
                    among("plugin", word, ["select/cons_tres", "select/cons_res", "select/linear"].into_iter())
                        .map(drop)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn set(&self, settings: &mut Settings) -> Result<()> {
        if let Some(partition) = &self.partition {
            return slurm_conf::set_in_partition(settings, partition, self.key, &self.value);
        }
        if Parameters::KEYS.contains(&self.key) {
            whole(&self.value)?;
            settings.rules.scheduler_parameters.insert(self.key.into(), self.value.clone());
            return Ok(());
        }
        slurm_conf::set(settings, self.key, &self.value)
    }
}

fn whole(value: &str) -> Result<()> {
    value.parse::<i32>().map(drop).map_err(|_| Error::new(format!("'{value}' is not a whole number")))
}

impl Display for ConfChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.setting(), self.value)
    }
}
