//! Shares for a wanted order under Fair Tree, which yields ranks and no chosen factor.
//!
//! Siblings go by falling shares / usage, so each gets its usage times a number that grows with its place.

use super::total_for;
use crate::model::association::Shares;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::fair_tree;
use crate::policy::formula::levels::{Levels, inherited, user_means};

/// The tree with new shares. Levels that are in order already keep theirs.
pub fn solve(tree: &Tree, usage: &[f64], wanted: &[Option<f64>]) -> Tree {
    let (levels, scores) = (Levels::new(tree), scores(tree, usage, wanted));
    let mut solved = tree.clone();
    let count = |assoc| f64::from(tree.association(assoc).shares.count().unwrap_or(0));
    for members in &levels.members {
        let scored = members.iter().filter(|&&assoc| levels.part[assoc].is_some());
        let (mut active, idle): (Vec<_>, Vec<_>) =
            scored.filter_map(|&assoc| Some((assoc, scores[assoc]?))).partition(|&(assoc, _)| usage[assoc] > 0.0);
        // Without usage, any shares put an association first, and none put it last.
        let lowest = active.iter().map(|&(_, score)| score).fold(f64::INFINITY, f64::min);
        for (assoc, score) in idle.into_iter().filter(|_| lowest.is_finite()) {
            if score != lowest {
                let shares = if score < lowest { 0.0 } else { count(assoc).max(1.0) };
                solved.association_mut(assoc).shares = Shares::Count(shares as u32);
            }
        }
        let pairs = active.iter().map(|&(assoc, score)| (score, count(assoc) / usage[assoc])).collect();
        if super::out_of_order(pairs) > 0 {
            active.sort_by(|a, b| a.1.total_cmp(&b.1));
            put_in_order(&mut solved, usage, &active);
        }
    }
    solved
}

/// The mean factor wanted for each association's users. A user for whom none is wanted stays where it is.
fn scores(tree: &Tree, usage: &[f64], wanted: &[Option<f64>]) -> Vec<Option<f64>> {
    let present = fair_tree::results(tree, usage);
    let means = user_means(tree, |assoc| inherited(tree, wanted, assoc).or(present[assoc].fairshare).unwrap_or(0.0));
    // Rounded, so that equal wishes stay equal however many users they were summed over.
    means.into_iter().map(|mean| mean.map(|mean| (mean * 1e9).round() / 1e9)).collect()
}

/// `members` are sorted by rising score.
fn put_in_order(tree: &mut Tree, usage: &[f64], members: &[(AssocIndex, f64)]) {
    let places: Vec<&[(AssocIndex, f64)]> = members.chunk_by(|a, b| a.1 == b.1).collect();
    // As wide a gap between neighbours as whole shares allow, so that the order outlasts some more usage.
    let growth = 1000_f64.powf(1.0 / places.len() as f64).min(2.0);
    let weight = |place: usize, assoc: AssocIndex| usage[assoc] * growth.powi(place as i32);
    let weights =
        || places.iter().enumerate().flat_map(|(place, equals)| equals.iter().map(move |it| weight(place, it.0)));
    let sum: f64 = weights().sum();
    let total = total_for(weights().fold(sum, f64::min) / sum);
    let (mut behind, mut room) = (0.0_f64, 2.0 * super::MOST_TOTAL);
    for (place, equals) in places.iter().enumerate() {
        let to_beat = behind;
        for &(assoc, _) in *equals {
            let shares = (weight(place, assoc) / sum * total).round().max((to_beat * usage[assoc]).floor() + 1.0);
            let shares = shares.min(room).max(1.0);
            tree.association_mut(assoc).shares = Shares::Count(shares as u32);
            (behind, room) = (behind.max(shares / usage[assoc]), room - shares);
        }
    }
}
