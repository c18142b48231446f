//! The part of slurm.conf that bears on usage, fairshare and limits.

mod partition;
mod release;
mod submission;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::partition::{Admission, NodeKind, Partition, Weights, fill_nodes, named_nodes};
pub use self::release::Release;
pub use self::submission::{
    ClusterRules, Enforcement, Need, PartitionRules, PartitionState, PerGpu, PreemptMode, PreemptType, UnreadKey,
};
use super::Text;
use super::error::{Error, Result};
use super::pbs::PbsSettings;
use super::request::{Per, TresAmount};
use super::time::{DAY, MINUTE, Period};

/// From this release, the defaults are `priority/multifactor` and `select/cons_tres`, not `basic` and `linear`.
const NEW_DEFAULTS: Release = Release(2311);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// No slurm.conf was given: everything but `partitions` is Slurm's default.
    pub assumed: bool,
    /// Seconds; 0 turns decay off.
    pub half_life: i64,
    /// Seconds.
    pub calc_period: i64,
    pub reset_period: Option<Period>,
    /// `PriorityFlags`, in upper case.
    pub flags: BTreeSet<String>,
    pub dampening: f64,
    /// `PriorityType` is `priority/basic`: jobs run first come, first served.
    pub basic_priority: bool,
    /// slurm.conf has no `PriorityType`, so `basic_priority` follows from the release.
    pub has_default_priority_type: bool,
    /// `PriorityWeight*` by lower-case suffix (`fairshare`, `age`, `tres/cpu`), without the zeros. That of a TRES can
    /// be negative.
    pub priority_weights: BTreeMap<String, f64>,
    /// `AccountingStorageEnforce`, in lower case, with the words that others imply.
    pub enforce: BTreeSet<String>,
    /// `PrivateData`, in lower case.
    pub private_data: BTreeSet<String>,
    /// `DefMemPerCPU` or `DefMemPerNode`, and their `Max` forms, for partitions without their own.
    pub default_memory: Option<TresAmount>,
    pub max_memory: Option<TresAmount>,
    pub over_time_limit: Overtime,
    /// `KillWait`, in seconds.
    pub kill_wait: i64,
    pub rules: ClusterRules,
    /// The latest that the database or `scontrol` has named. Where it is not known, today's rules are applied.
    pub release: Option<Release>,
    /// The settings that these name are at their defaults, and must not be used: see `require`.
    pub faults: Vec<UnreadKey>,
    pub partitions: BTreeMap<Text, Partition>,
    /// The cluster runs PBS. Of the other settings, only the half-life then means anything.
    pub pbs: Option<PbsSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            assumed: true,
            half_life: 7 * DAY,
            calc_period: 5 * MINUTE,
            reset_period: None,
            flags: BTreeSet::new(),
            dampening: 1.0,
            basic_priority: false,
            has_default_priority_type: false,
            priority_weights: BTreeMap::new(),
            enforce: BTreeSet::new(),
            private_data: BTreeSet::new(),
            default_memory: None,
            max_memory: None,
            over_time_limit: Overtime::Seconds(0),
            kill_wait: 30,
            rules: ClusterRules::default(),
            release: None,
            faults: Vec::new(),
            partitions: BTreeMap::new(),
            pbs: None,
        }
    }
}

/// `OverTimeLimit`: how long a job may run past its time limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overtime {
    Seconds(i64),
    Unlimited,
}

/// What to tell the user about a cluster whose settings are assumed.
pub fn assumption(cluster: &str) -> String {
    format!(
        "{cluster}: assuming Slurm's defaults (Fair Tree, a half-life of 7 days, no reset, no billing weights); \
         give the real settings to pull or import with --slurm-conf"
    )
}

/// Where a key for memory is given in both forms, sfair 0.1 could take that for a CPU. Slurm takes that for a node.
fn learn_memory(known: &mut Option<TresAmount>, newer: Option<TresAmount>) {
    if known.zip(newer).is_some_and(|(known, newer)| (known.per, newer.per) == (Per::Cpu, Per::Node)) {
        *known = newer;
    }
}

impl Settings {
    /// For a PBS cluster. None of Slurm's settings is assumed, since none applies.
    pub fn of_pbs(pbs: PbsSettings) -> Self {
        let priority_weights = (pbs.is_on || pbs.assumed).then(|| ("fairshare".to_owned(), 1.0)).into_iter().collect();
        Self { assumed: false, half_life: pbs.half_life(), priority_weights, pbs: Some(pbs), ..Self::default() }
    }

    /// One of the `PriorityWeight*`, such as `fairshare`.
    pub fn weight(&self, factor: &str) -> f64 {
        self.priority_weights.get(factor).copied().unwrap_or(0.0)
    }

    /// The seconds past its time limit by which a job in `partition` has been killed. `None` if it never is.
    pub fn grace(&self, partition: &str) -> Option<i64> {
        match self.partitions.get(partition).and_then(|own| own.over_time_limit).unwrap_or(self.over_time_limit) {
            Overtime::Seconds(seconds) => Some(seconds + self.kill_wait),
            Overtime::Unlimited => None,
        }
    }

    /// Whether slurmctld adds to the counters behind `GrpTRESMins`.
    pub fn counts_tres(&self) -> bool {
        self.enforces("limits") && !self.basic_priority
    }

    pub fn scheduler(&self) -> &'static str {
        if self.pbs.is_some() { "PBS" } else { "Slurm" }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    /// Whether `AccountingStorageEnforce` has `word`. Without a slurm.conf, limits that are set are taken to be meant.
    pub fn enforces(&self, word: &str) -> bool {
        self.enforce.contains(word) || (self.assumed && word != "safe")
    }

    /// Whether the cluster is known to run a Slurm older than `release`.
    pub fn is_before(&self, release: Release) -> bool {
        self.release.is_some_and(|own| own < release)
    }

    /// Whether every job in `partition` gets whole nodes.
    pub fn gives_whole_nodes(&self, partition: &Partition) -> bool {
        partition.whole_nodes || self.rules.is_linear.unwrap_or(self.rules.is_known && self.is_before(NEW_DEFAULTS))
    }

    /// With the defaults of `release`, if that is given.
    pub fn in_release(mut self, release: Option<Release>) -> Self {
        self.release = release.or(self.release);
        if self.has_default_priority_type {
            self.basic_priority = self.is_before(NEW_DEFAULTS);
        }
        self
    }

    /// Takes from `newer` what was not known, or could not be read, when these settings were stored.
    /// Only a change that the site has made is then left as a difference between the two.
    pub fn learn(&mut self, newer: &Self) {
        if !self.faults.is_empty() && newer.faults.is_empty() {
            *self = Self { partitions: std::mem::take(&mut self.partitions), ..newer.clone() };
        }
        if !self.rules.is_known && newer.rules.is_known {
            self.rules = newer.rules.clone();
            (self.over_time_limit, self.kill_wait) = (newer.over_time_limit, newer.kill_wait);
            self.has_default_priority_type = newer.has_default_priority_type && !self.basic_priority;
            learn_memory(&mut self.default_memory, newer.default_memory);
            learn_memory(&mut self.max_memory, newer.max_memory);
        }
        if self.release.is_none() {
            *self = self.clone().in_release(newer.release);
        }
        self.release = newer.release.or(self.release);
        for (name, partition) in &mut self.partitions {
            match newer.partitions.get(name).filter(|newer| newer.rules.is_known) {
                Some(newer) if !partition.faults.is_empty() && newer.faults.is_empty() => partition.clone_from(newer),
                Some(newer) if !partition.rules.is_known => partition.learn(newer),
                _ => {}
            }
        }
    }

    /// Fails if a key that bears on `need` could not be read: one of the cluster's, or of the named `partitions`.
    pub fn require_in(&self, need: Need, is_named: impl Fn(&str) -> bool) -> Result<()> {
        let of_partitions = self.partitions.iter().filter(|(name, _)| is_named(name)).flat_map(|(_, own)| &own.faults);
        match self.faults.iter().chain(of_partitions).find(|fault| fault.stops.contains(&need)) {
            Some(fault) => Err(Error::new(format!("this needs a setting that could not be read: {}", fault.cause))
                .hint("correct slurm.conf, and give it to `sfair pull` or an import again")),
            None => Ok(()),
        }
    }

    pub fn require(&self, need: Need) -> Result<()> {
        self.require_in(need, |_| true)
    }

    /// A note on each key that could not be read.
    pub fn faults(&self, cluster: &str) -> Vec<String> {
        let all = self.faults.iter().chain(self.partitions.values().flat_map(|partition| &partition.faults));
        // A DEFAULT line gives its fault to many partitions.
        let causes: BTreeSet<&String> = all.map(|fault| &fault.cause).collect();
        let note = |cause| format!("{cluster}: {cause}; the answers that need this are refused");
        at_most_a_screen(cluster, causes.into_iter().map(note).collect())
    }

    /// Notes on the keys that the site sets and sfair does not apply, and on partitions of unknown size.
    pub fn not_applied(&self, cluster: &str) -> Vec<String> {
        let of_partitions = self.partitions.values().flat_map(|partition| &partition.rules.not_applied);
        let keys: BTreeSet<&str> = self.rules.not_applied.iter().chain(of_partitions).map(String::as_str).collect();
        let mut notes = Vec::new();
        if !keys.is_empty() {
            let keys = Vec::from_iter(keys).join(", ");
            notes.push(format!("{cluster}: slurm.conf sets {keys}, which sfair does not apply"));
        }
        if self.has_default_priority_type && self.release.is_none() {
            notes.push(format!(
                "{cluster}: slurm.conf has no PriorityType, so priority/multifactor is assumed; before Slurm \
                 {NEW_DEFAULTS} the default is priority/basic, which has no fairshare"
            ));
        }
        for (name, partition) in &self.partitions {
            let note = |why| format!("{cluster}: the size of partition {name} is not known, since {why}");
            notes.extend(partition.rules.unknown_size.as_ref().map(note));
        }
        at_most_a_screen(cluster, notes)
    }
}

/// A generated slurm.conf can repeat one fault on thousands of lines.
fn at_most_a_screen(cluster: &str, mut notes: Vec<String>) -> Vec<String> {
    const MOST_NOTES: usize = 20;
    let more = notes.drain(MOST_NOTES.min(notes.len())..).count();
    notes.extend((more > 0).then(|| format!("{cluster}: and {more} more like these")));
    notes
}
