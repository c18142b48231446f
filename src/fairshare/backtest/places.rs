//! Users' places in the order of their factors. Each formula has a scale of its own, so only places can be compared.

/// Where one user stands among all who have a factor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TiedPlace {
    /// From 0 for the last to 1 for the first. Users who are tied share the middle of their places.
    pub place: f64,
    /// How many others have the same factor.
    pub tied: usize,
}

/// One for each of `factors`.
pub fn places(factors: &[Option<f64>]) -> Vec<Option<TiedPlace>> {
    let mut order: Vec<(f64, usize)> =
        factors.iter().zip(0..).filter_map(|(&factor, user)| Some((factor?, user))).collect();
    order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut places, mut below) = (vec![None; factors.len()], 0);
    for equals in order.chunk_by(|a, b| a.0 == b.0) {
        let tied = equals.len() - 1;
        let place = if order.len() > 1 { (below as f64 + tied as f64 / 2.0) / (order.len() - 1) as f64 } else { 0.5 };
        equals.iter().for_each(|&(_, user)| places[user] = Some(TiedPlace { place, tied }));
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

/// Each user's place under `before`, and the place that they would have if the users with a factor in `after` traded
/// their places in its order. The other users keep their places, so several formulas can share one axis.
pub fn traded_places(before: &[Option<f64>], after: &[Option<f64>]) -> Vec<Option<[f64; 2]>> {
    let mut users = Vec::new();
    for (user, (place, factor)) in places(before).into_iter().zip(after).enumerate() {
        users.extend(place.zip(*factor).map(|(place, factor)| (factor, user, place.place)));
    }
    let mut held: Vec<f64> = users.iter().map(|&(.., place)| place).collect();
    held.sort_unstable_by(f64::total_cmp);
    users.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut pairs, mut below) = (vec![None; before.len()], 0);
    for equals in users.chunk_by(|a, b| a.0 == b.0) {
        let traded = held[below..below + equals.len()].iter().sum::<f64>() / equals.len() as f64;
        equals.iter().for_each(|&(_, user, place)| pairs[user] = Some([place, traded]));
        below += equals.len();
    }
    pairs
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
    fn users_trade_places_around_those_without_a_factor() {
        let pairs = traded_places(&[Some(0.1), Some(0.2), Some(0.3)], &[Some(0.9), None, Some(0.8)]);
        assert_eq!(pairs, [Some([0.0, 1.0]), None, Some([1.0, 0.0])]);
    }

    #[test]
    fn another_scale_or_a_user_without_a_factor_moves_no_one() {
        let pairs = paired_places(&[Some(0.01), Some(0.02), Some(0.03)], &[Some(0.9), Some(0.99), None]);
        assert_eq!(pairs, [Some([0.0, 0.0]), Some([1.0, 1.0]), None]);
    }
}
