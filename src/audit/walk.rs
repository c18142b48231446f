//! The range of factors that a user with a waiting job can have under the classic formula.
//!
//! The order of slurmctld's walk over its jobs is not stored, so any of the period's charges may be missing from one.

use std::ops::RangeInclusive;

use crate::engine::data::ClusterData;
use crate::engine::queue::walk;
use crate::engine::view::Phase;
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::snapshot::Snapshot;

/// By association. `None` for those whose factor is not fixed during the walk.
pub fn factors(data: &ClusterData, snapshot: &Snapshot) -> Result<Vec<Option<RangeInclusive<f64>>>> {
    let Snapshot { tree, raw_usage, settled_usage, settings, at, .. } = snapshot;
    let (view, prices_running_jobs) = (data.view()?, settings.has_flag("CALCULATE_RUNNING"));
    let parts = data.fold_rows(
        Window::new(*at, *at),
        || vec![false; tree.size()],
        |is_priced, run| {
            // A job that starts in this very second was still waiting during the walk.
            let phases = [*at - 1, *at].map(|time| view.phase_at(run, time));
            if phases.into_iter().flatten().any(|phase| phase == Phase::Pending || prices_running_jobs)
                && let Some(assoc) = view.payer(run)
            {
                is_priced[assoc] = true;
            }
        },
    )?;
    let fresh = |assoc: AssocIndex| raw_usage[assoc] - settled_usage[assoc];
    let lowest = walk::results(snapshot, |assoc| (fresh(assoc), fresh(assoc)));
    let highest = walk::results(snapshot, |assoc| (0.0, fresh(Tree::ROOT) - fresh(assoc)));
    let range = |assoc: AssocIndex| {
        let is_priced = parts.iter().any(|is_priced| is_priced[assoc]);
        Some(lowest[assoc].fairshare.filter(|_| is_priced)?..=highest[assoc].fairshare?)
    };
    Ok(tree.indexes().map(range).collect())
}
