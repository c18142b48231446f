//! Where two users part in the tree, and which of them goes first.

use std::cmp::Ordering;

use super::levels::TreeLevel;
use super::overtaking::Overtaking;
use super::{Explanation, Place};
use crate::model::error::{Error, Result};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::fair_tree;

#[derive(Debug, Clone)]
pub struct UserVersus {
    pub other: AssocIndex,
    pub place: Option<Place>,
    /// `Greater` where the asker has the higher factor; `None` where one of the two has none.
    pub order: Option<Ordering>,
    /// The nearest account above both.
    pub ancestor: AssocIndex,
    /// The siblings through which they compete: the asker's, then the other's.
    pub fork: [TreeLevel; 2],
    /// The one of the two that has used less for its share; `None` in a tie.
    pub leader: Option<usize>,
    /// The billing-seconds that the leader can add before it is level with the other.
    pub lead: Option<f64>,
    pub overtaking: Option<Overtaking>,
}

impl Explanation<'_> {
    /// Both must be users.
    pub fn versus(&self, other: AssocIndex, overtaking: Option<Overtaking>) -> Result<UserVersus> {
        let (explainer, tree) = (self.explainer, self.explainer.tree());
        let fork = self.levels.iter().zip(explainer.levels_of(other)).find(|(own, theirs)| own.assoc != theirs.assoc);
        let fork = fork.map(|(own, theirs)| [*own, theirs]).ok_or_else(|| {
            Error::new("--vs names the asker's own association").hint("name another user, or USER@ACCOUNT")
        })?;
        // A user on `parent` goes first, as one without usage does.
        let [own, theirs] = fork.map(|level| level.multiple().unwrap_or(0.0));
        let leader = (!fair_tree::is_tie(own, theirs)).then_some(usize::from(theirs < own));
        let lead = |leader: usize| {
            let (first, second, usage) = (fork[leader], fork[1 - leader], &explainer.snapshot.raw_usage);
            Some(usage[second.assoc] * first.share? / second.share? - usage[first.assoc])
                .filter(|lead| lead.is_finite())
        };
        let factor = explainer.results[other].fairshare;
        Ok(UserVersus {
            other,
            place: factor.map(|factor| explainer.place(factor)),
            order: self.fairshare.zip(factor).map(|(own, theirs)| own.total_cmp(&theirs)),
            ancestor: tree
                .path_up(self.assoc)
                .find(|&up| tree.path_up(other).any(|above| above == up))
                .unwrap_or(Tree::ROOT),
            fork,
            leader,
            lead: leader.and_then(lead),
            overtaking,
        })
    }
}
