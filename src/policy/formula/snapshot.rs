//! Everything that a formula reads.

use std::sync::Arc;

use crate::model::budget::Spending;
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};
use crate::model::tree::Tree;
use crate::model::tres::BILLING;
use crate::policy::charge::DecayClock;

/// A time of unknown size no longer matters once it weighs this little beside the rest: after ten half-lives.
const NEGLIGIBLE: f64 = 1e-3;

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

    pub fn capacity(&self, whole_period: bool) -> Option<f64> {
        capacity_at(self.cluster, self.at, whole_period)
    }
}

/// The billing-seconds that the cluster could have delivered since the last reset, decayed as usage is.
/// Without decay, `whole_period` adds the rest of the reset period, at the size that the cluster has at `at`.
/// `None` if the size is not known at `at`, or for an earlier time that still counts.
pub fn capacity_at(cluster: &Cluster, at: Time, whole_period: bool) -> Option<f64> {
    let settings = cluster.settings.at(at);
    let period = settings.reset_period.map(|period| period.around(at, cluster.zone));
    let past = Window::new(period.map_or(Time::DAWN, |period| period.from), at);
    let clock = DecayClock::new(settings.half_life, settings.calc_period);
    let decayed_seconds = |window: Window| clock.charge(window.clip(past), at).total();

    let (mut so_far, mut sized_seconds, mut size_now) = (0.0, 0.0, None);
    for (held, size) in cluster.capacity(BILLING).take_while(|(held, _)| held.from <= at) {
        let seconds = decayed_seconds(held);
        so_far += size * seconds;
        sized_seconds += seconds;
        size_now = Some(size);
    }
    let unsized_seconds: f64 = cluster.unsized_within(past).map(decayed_seconds).sum();
    if unsized_seconds > NEGLIGIBLE * sized_seconds {
        return None;
    }
    let to_come = period.filter(|_| whole_period && settings.half_life == 0).map_or(0, |period| period.to - at);
    Some(so_far + size_now.filter(|&size| size > 0.0)? * to_come as f64)
}
