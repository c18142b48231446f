//! What a job asks for, in sbatch's terms.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Text;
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
pub struct TresAmount {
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
    /// One or, from Slurm 24.11, several joined by commas.
    pub qos: Text,
    pub reservation: Text,
    pub minutes: Option<i64>,
    /// `--time-min`
    pub least_minutes: Option<i64>,
    /// The least, where a range is given.
    pub nodes: Option<i64>,
    pub most_nodes: Option<i64>,
    pub tasks: Option<i64>,
    pub tasks_per_node: Option<i64>,
    /// By TRES name.
    pub amounts: BTreeMap<Text, TresAmount>,
    pub whole_nodes: bool,
    pub node_needs: NodeNeeds,
    pub array_tasks: Option<i64>,
    /// The highest task id.
    pub last_array_task: Option<i64>,
    /// It is in the queue already, so limits on submissions have let it pass.
    pub is_submitted: bool,
}

/// What a job asks of each of its nodes, beside TRES.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeNeeds {
    /// `--nodelist`
    pub required: BTreeSet<String>,
    pub excluded: BTreeSet<String>,
    pub constraint: String,
    /// In MiB.
    pub tmp_disk: Option<i64>,
    /// `--mincpus`
    pub cpus: Option<i64>,
    pub sockets: Option<i64>,
    pub cores_per_socket: Option<i64>,
    /// A node must have as many, and the job uses no more.
    pub threads_per_core: Option<i64>,
    pub tasks_per_core: Option<i64>,
    pub tasks_per_socket: Option<i64>,
}

impl Request {
    pub fn set(&mut self, tres: &str, count: i64, per: Per) {
        self.amounts.insert(tres.into(), TresAmount { count, per });
    }

    /// The tasks that are to be spread over the nodes. CPUs that are given for the whole job take their place.
    pub fn spread_tasks(&self) -> Option<i64> {
        self.tasks.filter(|_| self.amounts.get(tres::CPU).is_none_or(|cpus| cpus.per != Per::Job))
    }
}

/// Whether `name` is the TRES of GPUs, with or without a type.
pub fn is_gpu(name: &str) -> bool {
    name.strip_prefix(tres::GPU).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}
