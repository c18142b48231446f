//! What a job asks for, in sbatch's terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Text;
use super::error::{Error, Result};
use super::time::{MINUTE, parse_duration};
use super::tres;

/// The time limit of a job that has none, in minutes. slurmctld too plans with a year.
pub const UNLIMITED_MINUTES: i64 = 365 * 24 * 60;

/// What an amount is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Job,
    Node,
    Task,
    Cpu,
    Gpu,
}

/// So much of one TRES. Memory is in MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub count: i64,
    pub per: Per,
}

/// Whatever is empty or absent is left to the cluster's defaults.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    pub user: Text,
    pub account: Text,
    /// One, or several joined by commas.
    pub partition: Text,
    pub qos: Text,
    pub minutes: Option<i64>,
    /// The least, where a range is given.
    pub nodes: Option<i64>,
    pub most_nodes: Option<i64>,
    pub tasks: Option<i64>,
    pub tasks_per_node: Option<i64>,
    /// By TRES name.
    pub amounts: BTreeMap<Text, Amount>,
    pub whole_nodes: bool,
    pub array_tasks: Option<i64>,
    /// It is in the queue already, so limits on submissions have let it pass.
    pub is_submitted: bool,
}

impl Request {
    pub fn set(&mut self, tres: &str, count: i64, per: Per) {
        self.amounts.insert(tres.into(), Amount { count, per });
    }

    /// The tasks that are to be spread over the nodes. CPUs that are given for the whole job take their place.
    pub fn spread_tasks(&self) -> Option<i64> {
        self.tasks.filter(|_| self.amounts.get(tres::CPU).is_none_or(|cpus| cpus.per != Per::Job))
    }

    /// Reads `2` or `a100:2`, or several of these joined by commas, in place of any GPUs asked for so far.
    pub fn set_gpus(&mut self, text: &str, per: Per) -> Result<()> {
        self.amounts.retain(|name, _| !is_gpu(name));
        text.split(',').try_for_each(|entry| self.add_counted("gres", &format!("gpu:{entry}"), per))
    }

    /// Reads `NAME[:TYPE][:COUNT]` as a TRES of the kind `gres` or `license`.
    pub fn add_counted(&mut self, kind: &str, entry: &str, per: Per) -> Result<()> {
        let entry = entry.trim().to_lowercase();
        let is_count = |last: &str| !last.starts_with(char::is_alphabetic);
        let (name, count) = match entry.rsplit_once(':').filter(|(_, last)| is_count(last)) {
            // A type can begin with a digit, as in `gpu:2080ti` and `gpu:1g.5gb`.
            Some((_, last)) if last.len() > 2 && last.ends_with(char::is_alphabetic) && scaled(last, 0).is_none() => {
                (entry.as_str(), 1)
            }
            Some((name, count)) => (name, scaled(count, 0).ok_or_else(|| not_a_count(count))?),
            None => (entry.as_str(), 1),
        };
        self.set(&format!("{kind}/{name}"), count, per);
        Ok(())
    }
}

/// Whether `name` is the TRES of GPUs, with or without a type.
pub fn is_gpu(name: &str) -> bool {
    name.strip_prefix(tres::GPU).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

fn not_a_count(text: &str) -> Error {
    Error::new(format!("'{text}' is not a count")).hint("write a whole number, such as 4")
}

/// A number of tasks, CPUs or nodes.
pub fn parse_count(text: &str) -> Result<i64> {
    text.trim().parse::<u32>().ok().filter(|&count| count > 0).map(i64::from).ok_or_else(|| not_a_count(text))
}

/// MiB in `4000`, `16G` or `1.5TB`.
pub fn parse_memory(text: &str) -> Result<i64> {
    scaled(text, 2).ok_or_else(|| {
        Error::new(format!("'{text}' is not an amount of memory")).hint("write MiB, or add a unit: 4000M, 16G, 1T")
    })
}

/// A number with an optional K, M, G, T or P, in units of 1024 to the power of `base`, rounded up.
pub fn scaled(text: &str, base: i32) -> Option<i64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = text.trim()[number.len()..].to_uppercase();
    let power = match unit.as_str() {
        "" => base,
        unit => ["K", "M", "G", "T", "P"].iter().position(|known| unit.trim_end_matches('B') == *known)? as i32 + 1,
    };
    let count = number.parse::<f64>().ok().filter(|count| !unit.is_empty() || count.fract() == 0.0)?;
    Some(count * 1024_f64.powi(power - base))
        .filter(|count| (0.0..1e15).contains(count))
        .map(|count| count.ceil() as i64)
}

/// A time limit in whole minutes, rounded up as sbatch rounds it. To sbatch, 0 means none.
pub fn parse_time_limit(text: &str) -> Result<i64> {
    if ["unlimited", "infinite", "-1"].contains(&text.trim().to_lowercase().as_str()) {
        return Ok(UNLIMITED_MINUTES);
    }
    let seconds = parse_duration(text)?;
    Ok(if seconds == 0 { UNLIMITED_MINUTES } else { (seconds + MINUTE - 1) / MINUTE })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_mib() {
        let read = ["4000", "16G", "16gb", "1.5T", "1025K", "0"].map(|text| parse_memory(text).unwrap());
        assert_eq!(read, [4000, 16_384, 16_384, 1_572_864, 2, 0]);
        assert!(["", "G", "-1", "4X", "1.5", "nan", "4 000"].iter().all(|text| parse_memory(text).is_err()));
    }

    #[test]
    fn a_gpu_type_is_told_from_a_count() {
        let read = |text| {
            let mut request = Request::default();
            request.set_gpus(text, Per::Job).map(|()| request.amounts.pop_first().map(|(name, at)| (name, at.count)))
        };
        assert_eq!(read("2"), Ok(Some(("gres/gpu".into(), 2))));
        assert_eq!(read("A100:4"), Ok(Some(("gres/gpu:a100".into(), 4))));
        assert_eq!(read("2080ti"), Ok(Some(("gres/gpu:2080ti".into(), 1))));
        assert!(read("a100:-1").is_err());
    }
}
