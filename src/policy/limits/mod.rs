//! Which limits bind a job, and whether it can start under them.

pub mod access;
pub mod counters;
pub mod nodes;
mod placement;
mod reason;
pub mod remedy;
pub mod rules;
pub mod shape;
#[cfg(test)]
mod tests;
pub mod verdict;

use self::counters::Counters;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::qos::Qos;
use crate::model::settings::{Partition, Settings};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};

/// What slurmctld knows at one instant, as far as limits go.
pub struct Controller<'a> {
    pub cluster: &'a Cluster,
    pub at: Time,
    pub tree: Tree,
    pub settings: &'a Settings,
    pub counters: Counters,
}

/// A way to run jobs: an association, a partition and a QOS.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub assoc: AssocIndex,
    /// Empty for what holds whatever the partition.
    pub partition: Text,
    pub qos: Text,
}

impl<'a> Controller<'a> {
    pub fn qos(&self, name: &str) -> Option<&'a Qos> {
        self.cluster.qos.get(name).map(|history| history.at(self.at)).filter(|qos| !qos.deleted)
    }

    pub fn partition(&self, name: &str) -> Option<&'a Partition> {
        self.settings.partitions.get(name)
    }

    /// The QOS that bind a job, in order of precedence: its partition's, then its own, unless that has `OverPartQOS`.
    pub fn binding_qos(&self, route: &Route) -> Vec<&'a Qos> {
        let own = self.qos(&route.qos);
        let of_partition = self.partition(&route.partition).and_then(|partition| self.qos(partition.qos.as_ref()?));
        let mut both: Vec<&Qos> = of_partition.filter(|qos| qos.name != route.qos).into_iter().chain(own).collect();
        if own.is_some_and(|qos| qos.has_flag("OverPartQOS")) {
            both.reverse();
        }
        both
    }

    /// The partition whose QOS `name` is.
    fn partition_under(&self, name: &str) -> Option<&'a Partition> {
        self.settings.partitions.values().find(|partition| partition.qos.as_deref() == Some(name))
    }

    pub fn has_qos_flag(&self, route: &Route, flag: &str) -> bool {
        self.qos(&route.qos).is_some_and(|qos| qos.has_flag(flag))
    }
}
