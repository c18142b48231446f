//! Decides whether a row matches, differs within what Slurm leaves open, or does neither.

use std::ops::RangeInclusive;

use super::leeway::Leeway;
use super::pairing::Pairing;
use super::{Cause, Row, Verdict};
use crate::analysis::data::Data;
use crate::analysis::shares::Snapshot;
use crate::model::error::Result;
use crate::model::listing::ShareRow;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::{Formula, Standing};

/// `sshare` prints factors to six decimals.
const LAST_DECIMAL: f64 = 1e-6;
/// The most that stale siblings are taken to move a depth-oblivious factor.
const MOST_STALE: f64 = 0.05;
/// The same where the listing lacks the columns that show the factor to be Slurm's own.
const MOST_STALE_UNCHECKED: f64 = 0.005;

/// Everything that a verdict rests on. Vectors are indexed by `NodeId`.
pub struct Judge<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub pairing: &'a Pairing<'a>,
    formula: Formula,
    pub standings: Vec<Standing>,
    /// By how much equal usage can differ.
    pub rounding: f64,
    pub leeway: Leeway,
    /// The factors that ties allow. Like the next, it is worked out only if some row differs.
    ties: Vec<RangeInclusive<f64>>,
    /// Those that ties and the phase together allow.
    factors: Vec<RangeInclusive<f64>>,
}

impl<'a> Judge<'a> {
    /// For a listing taken `late` seconds after the snapshot.
    pub fn new(data: &Data, snapshot: &'a Snapshot, pairing: &'a Pairing, late: i64) -> Result<Self> {
        let (tree, formula) = (&snapshot.tree, Formula::configured(snapshot.settings));
        // sshare drops the fraction, as it did in any adopted reading. Long sums also drift in their last digits.
        let adopted = f64::from(data.cluster.reading_at(snapshot.at).is_some());
        let rounding = 1.0 + adopted + snapshot.raw_usage[Tree::ROOT] * 1e-11;
        let (standings, leeway) = (snapshot.standings(&formula)?, Leeway::none(tree));
        let mut judge =
            Self { snapshot, pairing, formula, standings, rounding, leeway, ties: Vec::new(), factors: Vec::new() };
        if tree
            .walk()
            .any(|node| !judge.usage_is_equal(node) || !judge.factor_is_equal(node, &judge.standings, LAST_DECIMAL))
        {
            // Slurm ranks by traces of old usage that print as 0, and that a store without the whole history lacks.
            let doubt = if super::has_first_job(data) { adopted } else { 1.0 };
            judge.ties = judge.leeway.factors(snapshot, &judge.formula, doubt);
            judge.leeway = Leeway::of_phase(data, snapshot, pairing, rounding, late)?;
            judge.factors = judge.leeway.factors(snapshot, &judge.formula, doubt);
        }
        Ok(judge)
    }

    /// Slurm's usage less ours.
    pub fn usage_difference(&self, node: NodeId) -> f64 {
        self.pairing.rows[node].map_or(0.0, |row| row.raw_usage - self.snapshot.raw_usage[node])
    }

    fn usage_is_equal(&self, node: NodeId) -> bool {
        self.usage_difference(node).abs() <= self.rounding
    }

    /// Whether Slurm's usage is beyond the leeway.
    pub fn usage_differs(&self, node: NodeId) -> bool {
        let possible = -self.leeway.below[node] - self.rounding..=self.leeway.above[node] + self.rounding;
        !possible.contains(&self.usage_difference(node))
    }

    /// The users who have more than rounding could give, by our figures.
    pub fn users_with_usage(&self) -> impl Iterator<Item = NodeId> {
        let Snapshot { tree, raw_usage, .. } = self.snapshot;
        tree.walk().filter(|&node| tree.association(node).is_user() && raw_usage[node] > self.rounding)
    }

    /// Whether accounts have a factor in the listing depends on the release; every user has one.
    fn factor_is_equal(&self, node: NodeId, standings: &[Standing], within: f64) -> bool {
        self.pairing.rows[node].is_none_or(|row| match (row.fairshare, standings[node].fairshare) {
            (Some(slurm), Some(ours)) => (slurm - ours).abs() <= within,
            (slurm, _) => slurm.is_none() && row.user.text.is_empty(),
        })
    }

    fn other_shares(&self, node: NodeId) -> Option<Cause> {
        let (slurm, ours) = (self.pairing.rows[node]?.shares?, self.snapshot.tree.association(node).shares);
        (slurm != ours && node != Tree::ROOT).then_some(Cause::Shares { slurm, ours })
    }

    /// The verdict on a node whose usage is within the leeway.
    pub fn verdict(&self, node: NodeId) -> (Verdict, Option<Cause>) {
        let Some(row) = self.pairing.rows[node] else { return (Verdict::Mismatch, Some(Cause::NotListed)) };
        if let Some(cause) = self.other_shares(node) {
            return (Verdict::Mismatch, Some(cause));
        }
        let is_within = |ranges: &[RangeInclusive<f64>]| {
            let (low, high) = (ranges[node].start() - LAST_DECIMAL, ranges[node].end() + LAST_DECIMAL);
            self.standings[node].fairshare.and(row.fairshare).is_some_and(|factor| (low..=high).contains(&factor))
        };
        let phase = Cause::Phase { period: self.snapshot.settings.calc_period };
        let cause = if self.factor_is_equal(node, &self.standings, LAST_DECIMAL) {
            if self.usage_is_equal(node) {
                return (Verdict::Match, None);
            }
            phase
        } else if self.formula == Formula::FairTree && is_within(&self.ties) {
            Cause::Tie
        } else if self.is_stale(node, row) {
            Cause::Staleness
        } else if is_within(&self.factors) {
            phase
        } else {
            return (Verdict::Mismatch, None);
        };
        (Verdict::Explained, Some(cause))
    }

    fn is_stale(&self, node: NodeId, row: &ShareRow) -> bool {
        let is_deep = self.snapshot.tree.fairshare_parent(node).is_some_and(|parent| parent != Tree::ROOT);
        let Some((slurm, ours)) = row.fairshare.zip(self.standings[node].fairshare) else { return false };
        if self.formula != Formula::DepthOblivious || !is_deep {
            return false;
        }
        let Some((usage, shares)) = row.effective_usage.zip(self.standings[node].norm_shares) else {
            return (slurm - ours).abs() <= MOST_STALE_UNCHECKED;
        };
        let factor = |usage: f64| (-usage / shares / self.snapshot.settings.dampening).exp2();
        let follows = (factor(usage + LAST_DECIMAL) - LAST_DECIMAL..=factor(usage - LAST_DECIMAL) + LAST_DECIMAL)
            .contains(&slurm);
        // Just after slurmctld starts, siblings that it has not yet evaluated give a factor of 1.
        follows && ((slurm - ours).abs() <= MOST_STALE || slurm == 1.0)
    }

    /// Why factors can differ on rows whose own usage and shares agree.
    pub fn cause_of_factors(&self) -> Result<Option<Cause>> {
        let tree = &self.snapshot.tree;
        let differing = tree.walk().filter(|&node| self.usage_differs(node) || self.other_shares(node).is_some());
        let weight = |node: NodeId| (tree.association(node).is_user(), self.usage_difference(node).abs() as i64);
        let culprit = differing.max_by_key(|&node| weight(node)).map(|node| tree.association(node).key());
        let stranger = self.pairing.strangers.first().map(|row| Row::stranger(row).key);
        if let Some(key) = culprit.or(stranger) {
            return Ok(Some(Cause::Elsewhere(key)));
        }
        let fits = |standings: &[Standing]| {
            tree.walk().all(|node| self.factor_is_equal(node, standings, MOST_STALE_UNCHECKED))
        };
        for formula in [Formula::FairTree, Formula::Classic, Formula::DepthOblivious] {
            if !fits(&self.standings) && fits(&self.snapshot.standings(&formula)?) {
                return Ok(Some(Cause::Formula(formula)));
            }
        }
        let unlisted = tree.walk().find(|&node| self.pairing.rows[node].is_none());
        Ok(unlisted.map(|node| Cause::Elsewhere(tree.association(node).key())))
    }
}
