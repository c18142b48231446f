//! Users' places in the order of their factors. Each formula has a scale of its own, so only places can be compared.

/// Where one user stands among all who have a factor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    /// From 0 for the last to 1 for the first. Users who are tied share the middle of their places.
    pub place: f64,
    /// How many others have the same factor.
    pub tied: usize,
}

/// One for each of `factors`.
pub fn places(factors: &[Option<f64>]) -> Vec<Option<Place>> {
    let mut order: Vec<(f64, usize)> =
        factors.iter().zip(0..).filter_map(|(&factor, user)| Some((factor?, user))).collect();
    order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut places, mut below) = (vec![None; factors.len()], 0);
    for equals in order.chunk_by(|a, b| a.0 == b.0) {
        let tied = equals.len() - 1;
        let place = if order.len() > 1 { (below as f64 + tied as f64 / 2.0) / (order.len() - 1) as f64 } else { 0.5 };
        equals.iter().for_each(|&(_, user)| places[user] = Some(Place { place, tied }));
        below += equals.len();
    }
    places
}

/// Each user's places in two cases, among the users who have a factor in both.
pub fn paired_places(before: &[Option<f64>], after: &[Option<f64>]) -> Vec<Option<[f64; 2]>> {
    let common = |own: &[Option<f64>], other: &[Option<f64>]| {
        places(&own.iter().zip(other).map(|(own, other)| other.and(*own)).collect::<Vec<_>>())
    };
    let pairs = common(before, after).into_iter().zip(common(after, before));
    pairs.map(|(before, after)| Some([before?.place, after?.place])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tied_users_share_the_middle_of_their_places() {
        let found = places(&[Some(0.9), None, Some(0.2), Some(0.2), Some(0.0), Some(0.3)]);
        let found: Vec<_> = found.iter().map(|found| found.map(|found| (found.place, found.tied))).collect();
        assert_eq!(found, [Some((1.0, 0)), None, Some((0.375, 1)), Some((0.375, 1)), Some((0.0, 0)), Some((0.75, 0))]);
    }

    #[test]
    fn another_scale_or_a_user_without_a_factor_moves_no_one() {
        let pairs = paired_places(&[Some(0.01), Some(0.02), Some(0.03)], &[Some(0.9), Some(0.99), None]);
        assert_eq!(pairs, [Some([0.0, 0.0]), Some([1.0, 1.0]), None]);
    }
}
