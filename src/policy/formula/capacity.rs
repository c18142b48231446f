//! The classic formula, with usage as a part of what the cluster could have delivered.

use super::classic::{self, Blend};
use super::definition::{Basis, Definition, FairshareResult, Needs};
use super::snapshot::Snapshot;

pub const CAPACITY: Definition = Definition {
    name: "capacity",
    description: "Usage as a part of what the cluster could deliver in the whole period, against shares. Idle time \
                  counts in everyone's favour.",
    needs: Needs::CAPACITY,
    basis: Basis::Capacity { whole_period: true },
    results: |snapshot| results(snapshot, true),
};

pub const CAPACITY_TO_DATE: Definition = Definition {
    name: "capacity-to-date",
    description: "As capacity, but only over the part of the period that has passed.",
    needs: Needs::CAPACITY,
    basis: Basis::Capacity { whole_period: false },
    results: |snapshot| results(snapshot, false),
};

fn results(snapshot: &Snapshot, whole_period: bool) -> Vec<FairshareResult> {
    let Some(capacity) = snapshot.capacity(whole_period) else {
        return vec![FairshareResult::default(); snapshot.tree.size()];
    };
    let parts: Vec<f64> = snapshot.raw_usage.iter().map(|&usage| super::levels::ratio(usage, capacity)).collect();
    classic::results(&snapshot.tree, &parts, Blend::Classic, snapshot.settings.dampening)
}
