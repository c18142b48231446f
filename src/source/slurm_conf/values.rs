//! The values that slurm.conf's keys take, and `scontrol`'s ways of printing them.

use std::collections::BTreeSet;

use super::syntax::Pair;
use crate::model::amounts;
use crate::model::error::{Error, Result};
use crate::model::request::{Per, TresAmount};
use crate::model::settings::{Overtime, PerGpu};
use crate::model::time::MINUTE;

pub fn is_unset(value: &str) -> bool {
    ["", "(null)", "none", "n/a", "unlimited", "infinite"].contains(&value.to_lowercase().as_str())
}

pub fn words(value: &str) -> BTreeSet<String> {
    value.split(',').map(str::trim).filter(|word| !is_unset(word)).map(str::to_lowercase).collect()
}

pub fn number(value: &str) -> Result<f64> {
    let number = value.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| Error::new(format!("'{value}' is not a number")))
}

/// slurmctld keeps durations in whole minutes, rounded up.
pub fn duration_seconds(value: &str) -> Result<i64> {
    Ok(amounts::parse_minutes(value)?.0 * MINUTE)
}

/// `scontrol` prints `5 min`, and `NONE` for a partition that takes the cluster's.
pub fn overtime(value: &str) -> Result<Option<Overtime>> {
    Ok(match value.to_uppercase().split_whitespace().next().unwrap_or("NONE") {
        "NONE" => None,
        "UNLIMITED" | "INFINITE" | "-1" => Some(Overtime::Unlimited),
        count => Some(Overtime::Seconds(duration_seconds(count)?)),
    })
}

/// A count, where 0 and the words for "none" mean that it is not set.
pub fn count(value: &str) -> Result<Option<i64>> {
    let count = Some(value)
        .filter(|&value| !is_unset(value) && value != "-1")
        .map(|value| amounts::count(value).ok_or_else(|| Error::new(format!("'{value}' is not a number"))));
    Ok(count.transpose()?.filter(|&count| count > 0))
}

pub fn boolean(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "yes" | "up" | "true" | "1" => Ok(true),
        "no" | "down" | "false" | "0" => Ok(false),
        _ => Err(Error::new(format!("'{value}' is neither YES nor NO"))),
    }
}

/// Where both forms of a key are given, Slurm takes that for a node, whichever comes first.
pub fn set_memory(memory: &mut Option<TresAmount>, pair: &Pair) -> Result<()> {
    let per = if pair.key.ends_with("cpu") { Per::Cpu } else { Per::Node };
    let amount = count(&pair.value)?.map(|count| TresAmount { count, per });
    if memory.is_none_or(|known| known.per == per) || (per == Per::Node && amount.is_some()) {
        *memory = amount;
    }
    Ok(())
}

/// `scontrol` prints both keys as `JobDefaults=DefCpuPerGPU=8,DefMemPerGPU=32000`.
pub fn set_per_gpu(per_gpu: &mut PerGpu, key: &str, value: &str) -> Result<()> {
    match key {
        "defcpupergpu" => per_gpu.cpus = count(value)?,
        "defmempergpu" => per_gpu.memory = count(value)?,
        _ => {
            for (key, value) in words(value).iter().filter_map(|entry| entry.split_once('=')) {
                set_per_gpu(per_gpu, key, value)?;
            }
        }
    }
    Ok(())
}

/// Keys that sfair does not apply, each with the values that are as good as leaving it out.
pub type NotApplied = [(&'static str, &'static str)];

/// Keeps `set` up to date with `pair`, if `known` has its key.
pub fn note_not_applied(set: &mut BTreeSet<String>, known: &NotApplied, pair: &Pair) {
    let Some((key, defaults)) = known.iter().find(|(key, _)| key.eq_ignore_ascii_case(&pair.key)) else { return };
    if is_unset(&pair.value) || defaults.split(' ').any(|default| default.eq_ignore_ascii_case(&pair.value)) {
        set.remove(*key);
    } else {
        set.insert((*key).into());
    }
}
