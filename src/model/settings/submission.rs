//! What slurm.conf says of the jobs that sbatch accepts, and of the order in which they start.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::Text;
use crate::model::error::{Error, Result};

/// For the whole cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRules {
    /// False if no slurm.conf was given, or if sfair 0.1 read it.
    pub is_known: bool,
    pub enforce_part_limits: Enforcement,
    /// `MaxArraySize`: every task id is below it.
    pub max_array_size: Option<i64>,
    /// The lower of `max_array_tasks` and `MaxJobCount`.
    pub max_array_tasks: Option<i64>,
    pub per_gpu: PerGpu,
    /// The nodes that slurm.conf defines and no partition has, as a host list.
    pub spare_nodes: String,
    /// `Licenses`, by TRES name.
    pub licenses: BTreeMap<Text, i64>,
    /// `SelectType` is `select/linear`. `None` where it is left to the release's default.
    pub is_linear: Option<bool>,
    /// `PriorityMaxAge`, in seconds. `None` for the default of 7 days.
    pub max_age: Option<i64>,
    pub favors_small: bool,
    /// `SchedulerType` is `sched/builtin`, which does not backfill.
    pub is_builtin: bool,
    /// In lower case. A bare word has an empty value.
    pub scheduler_parameters: BTreeMap<String, String>,
    /// `CR_LLN`: jobs go to the least loaded nodes.
    pub is_lln: bool,
    pub preempt_type: Option<PreemptType>,
    pub preempt_mode: PreemptMode,
    /// `TopologyPlugin` is `topology/tree` or `topology/block`.
    pub has_topology: bool,
    /// The keys that the site sets and sfair does not apply, as slurm.conf's manual spells them.
    pub not_applied: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionRules {
    /// False if sfair 0.1 read the partition.
    pub is_known: bool,
    pub state: PartitionState,
    /// Where jobs go while the partition takes none.
    pub alternate: Option<Text>,
    pub needs_reservation: bool,
    pub is_root_only: bool,
    /// `PriorityTier` and `PriorityJobFactor`. `None` for the default of 1.
    pub tier: Option<i64>,
    pub job_factor: Option<i64>,
    /// `None` where it is left to the cluster's, and that is not known.
    pub preempt_mode: Option<PreemptMode>,
    pub is_lln: bool,
    pub per_gpu: PerGpu,
    /// Why its nodes and its size are not known, such as `no NodeName line defines n7`.
    pub unknown_size: Option<String>,
    pub not_applied: BTreeSet<String>,
}

/// `EnforcePartLimits`: whose limits a job must be within for sbatch to accept it, of the partitions that it names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    #[default]
    No,
    Any,
    All,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    #[default]
    Up,
    /// It takes jobs, and starts none.
    Down,
    /// It takes no jobs, and starts those that it has.
    Drain,
    Inactive,
}

impl PartitionState {
    pub fn takes_jobs(self) -> bool {
        matches!(self, Self::Up | Self::Down)
    }
}

/// What decides whether one job may preempt another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PreemptType {
    /// The higher `PriorityTier`.
    Tier,
    /// The `Preempt` list of its QOS.
    Qos,
}

/// What happens to a job that is preempted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PreemptMode {
    #[default]
    Off,
    Cancel,
    Requeue,
    Suspend,
}

impl PreemptMode {
    pub fn parse(text: &str) -> Result<Self> {
        let mut mode = Self::Off;
        for word in text.to_lowercase().split(',').map(str::trim) {
            match word {
                "cancel" => mode = Self::Cancel,
                "requeue" => mode = Self::Requeue,
                "suspend" | "on" => mode = Self::Suspend,
                "" | "off" | "cluster" | "gang" | "within" | "priority" => {}
                _ => return Err(Error::new(format!("'{text}' is not OFF, CANCEL, REQUEUE or SUSPEND"))),
            }
        }
        Ok(mode)
    }
}

/// `DefCpuPerGPU`, and `DefMemPerGPU` in MiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PerGpu {
    pub cpus: Option<i64>,
    pub memory: Option<i64>,
}

/// A key of slurm.conf that sfair cannot read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnreadKey {
    /// With the file and line.
    pub cause: String,
    pub stops: Vec<Need>,
}

/// What an answer needs of slurm.conf.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    /// How usage is priced, decays and becomes a factor.
    Fairshare,
    /// The weights of a job's priority.
    Priority,
    /// What a request comes to, and whether it is accepted.
    Requests,
}
