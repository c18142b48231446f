//! The factors that a user with a waiting job can have under the classic formula.
//!
//! slurmctld charges the running jobs and prices the waiting ones in a single walk over its list of jobs. A user's
//! factor is fixed when the walk meets the user's first waiting job, by which time only some jobs have been charged.
//! The database does not give the list's order, so any of the period's charges may be missing.

use std::ops::RangeInclusive;

use crate::engine::data::ClusterData;
use crate::engine::view::Phase;
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::levels::ratio;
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
    let results = |is_charged_first: bool| {
        let part = |assoc: AssocIndex| {
            let own_charges = raw_usage[assoc] - settled_usage[assoc];
            match (tree.association(assoc).is_user(), is_charged_first) {
                (false, _) => ratio(settled_usage[assoc], settled_usage[Tree::ROOT]),
                (true, true) => ratio(raw_usage[assoc], settled_usage[Tree::ROOT] + own_charges),
                (true, false) => ratio(settled_usage[assoc], raw_usage[Tree::ROOT] - own_charges),
            }
        };
        classic::results(tree, &tree.indexes().map(part).collect::<Vec<_>>(), Blend::of(settings), settings.dampening)
    };
    let (lowest, highest) = (results(true), results(false));
    let range = |assoc: AssocIndex| {
        let is_priced = parts.iter().any(|is_priced| is_priced[assoc]);
        Some(lowest[assoc].fairshare.filter(|_| is_priced)?..=highest[assoc].fairshare?)
    };
    Ok(tree.indexes().map(range).collect())
}
