//! Finds the half-life under which Slurm's usage is ours.

use super::judge::{self, Judge};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::error::Result;
use crate::model::listing::Sshare;
use crate::model::time::HOUR;
use crate::model::tree::{AssocIndex, Tree};

/// The half-lives that sites choose, in hours, by the rising usage that they leave. Few enough for five scans.
#[rustfmt::skip]
const CUSTOMARY: [i64; 31] = [
    1, 2, 4, 6, 8, 12, 24, 2 * 24, 3 * 24, 4 * 24, 5 * 24, 6 * 24, 7 * 24, 8 * 24, 10 * 24, 14 * 24, 15 * 24, 20 * 24,
    21 * 24, 28 * 24, 30 * 24, 31 * 24, 42 * 24, 45 * 24, 56 * 24, 60 * 24, 90 * 24, 120 * 24, 180 * 24, 365 * 24, 0,
];

/// In seconds: a customary half-life that leaves no row's usage beyond the tolerance. `late` is as for `Judge::new`.
pub fn fitting(data: &ClusterData, judge: &Judge, listing: &Sshare, late: i64) -> Result<Option<i64>> {
    let Some(root) = judge.pairing.rows[Tree::ROOT].filter(|_| moves_most_users(judge)) else { return Ok(None) };
    let (at, mut trial) = (judge.snapshot.at, data.clone());
    let (mut untried, mut nearest, mut least_error) = (&CUSTOMARY[..], 0, f64::INFINITY);
    while let Some(hours) = untried.get(untried.len() / 2) {
        trial.set_half_life(hours * HOUR);
        let error = Timeline::new(&trial, &[at], &[])?.snapshot(at).raw_usage[Tree::ROOT] - root.raw_usage;
        if error.abs() < least_error {
            (nearest, least_error) = (hours * HOUR, error.abs());
        }
        let middle = untried.len() / 2;
        untried = if error > 0.0 { &untried[..middle] } else { &untried[middle + 1..] };
    }
    trial.set_half_life(nearest);
    Ok(judge::all_usage_agrees(&trial, listing, at, late)?.then_some(nearest))
}

/// Another half-life moves everyone's usage the same way. One user alone would prove too little.
fn moves_most_users(judge: &Judge) -> bool {
    let users: Vec<AssocIndex> = judge.users_with_usage().collect();
    let differing = users.iter().copied().filter(|&assoc| judge.usage_differs(assoc));
    let (lower, higher): (Vec<_>, Vec<_>) = differing.partition(|&assoc| judge.usage_difference(assoc) < 0.0);
    let count = lower.len() + higher.len();
    (lower.is_empty() || higher.is_empty()) && count > 1 && 2 * count > users.len()
}
