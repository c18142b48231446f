//! The factor that a waiting job gets under the classic formulas.
//!
//! slurmctld charges the running jobs and prices the waiting ones in a single walk over its list of jobs. A user's
//! factor is fixed when the walk meets the user's first waiting job, by which time only some jobs have been charged.

use foldhash::HashMap;

use super::jobs::Job;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{BILLING, CPU, Tres};
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::levels::ratio;
use crate::policy::formula::snapshot::Snapshot;

/// `charged` gives, for a user, how much of the period's charges the walk has made by then: the user's own, and all.
pub fn results(snapshot: &Snapshot, charged: impl Fn(AssocIndex) -> (f64, f64)) -> Vec<FairshareResult> {
    let Snapshot { tree, settled_usage, settings, .. } = snapshot;
    let part = |assoc: AssocIndex| {
        let (own, all) = if tree.association(assoc).is_user() { charged(assoc) } else { (0.0, 0.0) };
        ratio(settled_usage[assoc] + own, settled_usage[Tree::ROOT] + all)
    };
    classic::results(tree, &tree.indexes().map(part).collect::<Vec<_>>(), Blend::of(settings), settings.dampening)
}

/// For each user with a waiting job among `jobs`, which are in order of submission.
pub fn factors(snapshot: &Snapshot, jobs: &[Job]) -> Vec<(AssocIndex, f64)> {
    let (at, fresh) = (snapshot.at, |assoc: AssocIndex| snapshot.raw_usage[assoc] - snapshot.settled_usage[assoc]);
    // A task takes over its array's place in the list as it starts, and the rest of the array goes to the end.
    let (mut list, mut last_splits) = (Vec::new(), HashMap::<i64, Time>::default());
    for job in jobs.iter().filter(|job| job.submit <= at) {
        let listed = job.array().and_then(|array| last_splits.get(&array).copied()).unwrap_or(job.submit);
        last_splits.extend(job.array().zip(Some(job.waited_until).filter(|&start| start <= at)));
        let span = job
            .span()
            .filter(|span| span.to >= at)
            .map(|span| span.clip(Window::new(at - snapshot.settings.calc_period, at)));
        let held = Tres::from_stored(&job.held);
        let weight = span.map_or(0, |span| span.seconds() * held.get(BILLING).unwrap_or(held.count(CPU))) as f64;
        // A held job gets no priority, and so fixes no factor.
        let is_priced = job.is_waiting(at) && (job.is_eligible(at) || !job.is_held());
        list.extend(
            job.ask.assoc.map(|assoc| (listed, assoc, weight, is_priced)).filter(|_| weight > 0.0 || is_priced),
        );
    }
    list.sort_by_key(|(listed, ..)| *listed);
    let mut weights = vec![0.0; snapshot.tree.size()];
    list.iter().for_each(|&(_, assoc, weight, _)| weights[assoc] += weight);
    let (mut own, mut all, mut fixed) = (vec![0.0; weights.len()], 0.0, HashMap::default());
    for (_, assoc, weight, is_priced) in list {
        let charge = fresh(assoc) * ratio(weight, weights[assoc]);
        (own[assoc], all) = (own[assoc] + charge, all + charge);
        if is_priced {
            fixed.entry(assoc).or_insert((own[assoc], all));
        }
    }
    let results = results(snapshot, |assoc| fixed.get(&assoc).copied().unwrap_or_default());
    fixed.keys().filter_map(|&assoc| Some((assoc, results[assoc].fairshare?))).collect()
}
