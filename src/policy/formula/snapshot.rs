//! Everything that a formula reads.

use std::sync::Arc;

use crate::model::budget::Spending;
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};
use crate::model::tree::Tree;
use crate::model::tres::BILLING;
use crate::policy::charge::Clock;

/// The cluster at one instant. Vectors are indexed by `AssocIndex`.
#[derive(Clone)]
pub struct Snapshot<'a> {
    pub cluster: &'a Cluster,
    pub at: Time,
    /// Shared, since each forecast starts from a copy of the snapshot.
    pub tree: Arc<Tree>,
    pub settings: &'a Settings,
    /// In billing-seconds, descendants included.
    pub raw_usage: Vec<f64>,
    /// The same before the running jobs' last calculation period.
    pub settled_usage: Vec<f64>,
    /// For the accounts that have a budget of their own.
    pub spending: Vec<Option<Spending>>,
}

impl Snapshot<'_> {
    /// Moves to a time to come at which the same tree has `raw_usage`. Spending is left as it was.
    pub fn suppose(&mut self, at: Time, raw_usage: Vec<f64>) {
        (self.at, self.settled_usage, self.raw_usage) = (at, raw_usage.clone(), raw_usage);
    }

    /// The billing-seconds that the cluster could have delivered since the last reset, decayed as usage is.
    /// Without decay, `whole_period` adds the rest of the reset period, at today's size.
    pub fn capacity(&self, whole_period: bool) -> f64 {
        let period = self.settings.reset_period.map(|period| period.around(self.at, self.cluster.zone));
        let past = Window::new(period.map_or(Time::DAWN, |period| period.from), self.at);
        let clock = Clock::new(self.settings.half_life, self.settings.calc_period);
        let so_far: f64 = self
            .cluster
            .capacity(BILLING)
            .map(|(held, size)| size * clock.charge(held.clip(past), self.at).total())
            .sum();
        let to_come =
            period.filter(|_| whole_period && self.settings.half_life == 0).map_or(0, |period| period.to - self.at);
        let size_now = self
            .cluster
            .capacity(BILLING)
            .take_while(|(held, _)| held.from <= self.at)
            .last()
            .map_or(0.0, |(_, size)| size);
        so_far + size_now * to_come as f64
    }
}
