//! Trackable resources, by name: ids differ between databases.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Text;

pub const CPU: &str = "cpu";
pub const MEM: &str = "mem";
pub const NODE: &str = "node";
pub const BILLING: &str = "billing";
pub const GPU: &str = "gres/gpu";
/// The TRES that every cluster has.
pub const BUILT_IN: [&str; 8] = [CPU, MEM, NODE, BILLING, "energy", "fs/disk", "vmem", "pages"];

/// Counts by lower-case TRES name. Memory is in MiB.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tres(pub BTreeMap<Text, i64>);

impl Tres {
    /// Reads the form that `Display` writes and the store holds: `cpu=4,mem=8000`.
    pub fn from_stored(text: &str) -> Self {
        let entry =
            |entry: &str| entry.rsplit_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
        Self(text.split(',').filter_map(entry).collect())
    }

    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    /// How many of `name` there are. Typed GRES describe the same devices as the untyped entry,
    /// so they stand in for it only where it is missing.
    pub fn count(&self, name: &str) -> i64 {
        let typed = |other: &str| other.strip_prefix(name).is_some_and(|rest| rest.starts_with(':'));
        let types = self.iter().filter(|(other, _)| typed(other));
        self.get(name).unwrap_or_else(|| types.fold(0, |sum, (_, count)| sum.saturating_add(count)))
    }

    pub fn add(&mut self, name: &str, count: i64) {
        let sum = self.0.entry(name.into()).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Adds to `name` and, if it is a typed GRES, to the untyped entry too.
    pub fn add_typed(&mut self, name: &str, count: i64) {
        self.add(name, count);
        if let Some((untyped, _)) = name.split_once(':') {
            self.add(untyped, count);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, count)| (name.as_str(), *count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut entries = self.iter().enumerate();
        entries.try_for_each(|(index, (name, count))| write!(f, "{}{name}={count}", if index == 0 { "" } else { "," }))
    }
}

/// Slurm's name for a TRES as people write it: `CPU`, `gpu`, `gpu:a100`, `memory`, `nodes`.
pub fn canonical_name(name: &str) -> Text {
    let name = name.trim().to_lowercase();
    match name.as_str() {
        "cpus" => CPU.into(),
        "memory" => MEM.into(),
        "nodes" => NODE.into(),
        "gpu" | "gpus" => GPU.into(),
        typed if typed.starts_with("gpu:") => format!("gres/{typed}").into(),
        _ => name.into(),
    }
}

/// `gres/gpu` for `gres/gpu:a100`, and any other name as it is.
pub fn untyped(name: &str) -> &str {
    name.split_once(':').map_or(name, |(untyped, _)| untyped)
}
