//! Which limits bind a job, and whether it can start under them.

pub mod access;
pub mod accrual;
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

use self::counters::{Counters, LimitUse, Scope};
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
    /// The label of each running job, and what it adds to `counters`.
    pub running: Vec<(Text, LimitUse)>,
    /// By association: what a `UsageThreshold` is compared with. It is empty unless a QOS enforces one.
    pub fairshare_points: Vec<f64>,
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
    /// The limits at `at`, with nothing counted against them.
    pub fn new(cluster: &'a Cluster, at: Time) -> Self {
        let (tree, settings) = (cluster.roster.tree_at(at), cluster.settings.at(at));
        Self {
            cluster,
            at,
            tree,
            settings,
            counters: Counters::new(at, Vec::new()),
            running: Vec::new(),
            fairshare_points: Vec::new(),
        }
    }

    /// The labels of the running jobs that count in `scope`.
    pub fn running_in(&self, scope: &Scope) -> Vec<&str> {
        let Some(place) = self.counters.find(scope) else { return Vec::new() };
        self.running.iter().filter(|(_, job)| job.scopes.contains(&place)).map(|(label, _)| label.as_str()).collect()
    }

    /// The `UsageThreshold` of the route's QOS and the association's points, if those are below it.
    pub fn below_threshold(&self, route: &Route) -> Option<(f64, f64)> {
        let threshold = self.qos(&route.qos)?.enforced_threshold()?;
        Some((threshold, *self.fairshare_points.get(route.assoc.number())?)).filter(|(_, points)| *points < threshold)
    }

    pub fn usage_factor(&self, qos: &str) -> f64 {
        self.qos(qos).map_or(1.0, |qos| qos.usage_factor)
    }

    /// The half-life of what has been spent in `scope`, in seconds; 0 if that does not decay.
    pub fn half_life(&self, scope: &Scope) -> i64 {
        let is_spared = matches!(scope, Scope::Qos(name) if self.qos(name).is_some_and(|qos| qos.has_flag("NoDecay")));
        if is_spared { 0 } else { self.settings.half_life }
    }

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
