//! slurmdbd's smaller tables: events, reservations, rollups and the change log.

use serde::{Deserialize, Serialize};

use super::Text;
use super::time::{Time, Window};
use super::tres::Tres;

/// A node's outage or, without a node, the cluster's size (state 0) or its controller's outage.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Event {
    pub node: Text,
    pub start: Time,
    pub end: Option<Time>,
    pub state: i64,
    pub reason: Text,
    pub cluster_nodes: Text,
    pub tres: Tres,
}

impl Event {
    /// The state of a size that the config file gives. No event of Slurm's has it.
    pub const STATED: i64 = -1;

    pub fn is_cluster_size(&self) -> bool {
        self.node.is_empty() && self.state == 0
    }

    pub fn window(&self) -> Window {
        Window::new(self.start, self.end.unwrap_or(Time::NEVER))
    }
}

/// One period of a reservation; a change after its start begins another.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reservation {
    pub id: i64,
    pub name: Text,
    pub start: Time,
    pub end: Option<Time>,
    /// From 25.05, when a reservation dated back really began.
    pub forced_start: Option<Time>,
    pub deleted: bool,
    pub flags: i64,
    /// Association ids joined by commas, as slurmdbd lists them.
    pub assoc_ids: Text,
    pub node_list: Text,
    /// In slurmdbd's order, on which its idle-time arithmetic depends.
    pub tres: Text,
}

/// A row of the change log as slurmdbd wrote it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LogEntry {
    pub id: i64,
    pub time: Time,
    pub action: i64,
    pub actor: Text,
    pub subject: Text,
    pub info: Text,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    #[default]
    Hour,
    Day,
    Month,
}

impl Grain {
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }
}

/// What `sreport` reads: one TRES over one hour, day or month, for an association or the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rollup {
    pub grain: Grain,
    pub start: Time,
    /// Absent on the cluster's own rows, which alone have the fields after `alloc_seconds`.
    pub assoc_id: Option<i64>,
    pub tres: Text,
    pub alloc_seconds: i64,
    pub count: Option<i64>,
    pub down_seconds: Option<i64>,
    pub planned_down_seconds: Option<i64>,
    pub idle_seconds: Option<i64>,
    pub planned_seconds: Option<i64>,
    pub over_seconds: Option<i64>,
}
