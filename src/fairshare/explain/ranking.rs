//! The order within one account. It is kept, so that explaining everyone does not take the square of their number.

use super::Explainer;
use crate::model::tree::AssocIndex;
use crate::policy::formula::fair_tree;

pub(super) struct Ranking {
    /// Those of the users at or below it, the highest first.
    factors: Vec<f64>,
    /// The accounts among its members that Fair Tree finds equal to another, in order.
    tied: Vec<AssocIndex>,
}

impl Explainer<'_> {
    pub(super) fn ranking(&self, assoc: AssocIndex) -> &Ranking {
        self.rankings[assoc].get_or_init(|| {
            let mut factors: Vec<f64> =
                self.users_of(assoc).iter().filter_map(|&user| self.results[user].fairshare).collect();
            factors.sort_by(|a, b| b.total_cmp(a));
            Ranking { factors, tied: self.tied_within(assoc) }
        })
    }

    fn tied_within(&self, account: AssocIndex) -> Vec<AssocIndex> {
        let accounts =
            self.levels.members[account].iter().filter(|&&member| !self.tree().association(member).is_user());
        let mut ranked: Vec<(f64, AssocIndex)> = accounts
            .filter_map(|&member| Some((self.results[member].level_fs.filter(|value| value.is_finite())?, member)))
            .collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let pairs = ranked.windows(2).filter(|pair| fair_tree::is_tie(pair[0].0, pair[1].0));
        let mut tied: Vec<AssocIndex> = pairs.flat_map(|pair| [pair[0].1, pair[1].1]).collect();
        tied.sort();
        tied
    }
}

impl Ranking {
    /// How many users have a higher factor.
    pub fn ahead_of(&self, factor: f64) -> usize {
        self.factors.partition_point(|&other| other > factor)
    }

    /// How many have just that factor.
    pub fn level_with(&self, factor: f64) -> usize {
        self.factors.partition_point(|&other| other >= factor) - self.ahead_of(factor)
    }

    pub fn is_tied(&self, member: AssocIndex) -> bool {
        self.tied.binary_search(&member).is_ok()
    }
}
