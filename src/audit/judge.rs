//! Decides whether a row matches, differs within what Slurm leaves open, or does neither.

use std::ops::RangeInclusive;

use super::pairing::{self, Pairing};
use super::tolerance::Tolerance;
use super::{AuditRow, AuditVerdict, UsageCause, walk};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::error::Result;
use crate::model::listing::{ShareRow, Sshare};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::snapshot::Snapshot;

/// `sshare` prints factors to six decimals.
const LAST_DECIMAL: f64 = 1e-6;
/// The most that stale siblings are taken to move a depth-oblivious factor.
const MOST_STALE: f64 = 0.05;
/// The same where the listing lacks the columns that show the factor to be Slurm's own.
const MOST_STALE_UNCHECKED: f64 = 0.005;

/// Everything that a verdict rests on. Vectors are indexed by `AssocIndex`.
pub struct Judge<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub pairing: &'a Pairing<'a>,
    formula: Formula,
    pub results: Vec<FairshareResult>,
    /// By how much equal usage can differ.
    pub rounding: f64,
    pub tolerance: Tolerance,
    /// The factors that ties allow. Like the next, it is worked out only if some row differs.
    ties: Vec<RangeInclusive<f64>>,
    /// Those that ties and the phase together allow.
    factors: Vec<RangeInclusive<f64>>,
    /// Those that the order of slurmctld's walk allows.
    walk: Vec<Option<RangeInclusive<f64>>>,
}

/// Whether no row's usage is beyond the tolerance under the settings of `data`, which are on trial.
pub fn all_usage_agrees(data: &ClusterData, listing: &Sshare, at: Time, late: i64) -> Result<bool> {
    let snapshot = Timeline::new(data, &[at], &[])?.snapshot(at);
    let pairing = pairing::pair(listing, &data.cluster.name, &snapshot.tree, &snapshot.raw_usage)?;
    let judge = Judge::new(data, &snapshot, &pairing, late)?;
    Ok(snapshot.tree.walk().all(|assoc| !judge.usage_differs(assoc)))
}

impl<'a> Judge<'a> {
    /// For a listing taken `late` seconds after the snapshot.
    pub fn new(data: &ClusterData, snapshot: &'a Snapshot, pairing: &'a Pairing, late: i64) -> Result<Self> {
        let (tree, formula) = (&snapshot.tree, Formula::configured(snapshot.settings));
        // sshare drops the fraction, as it did in any adopted reading. Long sums also drift in their last digits.
        let adopted = f64::from(data.cluster.reading_at(snapshot.at).is_some());
        let rounding = 1.0 + adopted + snapshot.raw_usage[Tree::ROOT] * 1e-11;
        let (results, tolerance) = (formula.results(snapshot)?, Tolerance::none(tree));
        let mut judge = Self {
            snapshot,
            pairing,
            formula,
            results,
            rounding,
            tolerance,
            ties: Vec::new(),
            factors: Vec::new(),
            walk: vec![None; tree.size()],
        };
        if tree
            .walk()
            .any(|assoc| !judge.usage_is_equal(assoc) || !judge.factor_is_equal(assoc, &judge.results, LAST_DECIMAL))
        {
            // Slurm ranks by traces of old usage that print as 0, and that a store without the whole history lacks.
            let doubt = if crate::audit::has_first_job(data) { adopted } else { 1.0 };
            judge.ties = judge.tolerance.factors(snapshot, &judge.formula, doubt);
            judge.tolerance = Tolerance::of_phase(data, snapshot, pairing, rounding, late)?;
            judge.factors = judge.tolerance.factors(snapshot, &judge.formula, doubt);
            if judge.formula != Formula::FAIR_TREE {
                judge.walk = walk::factors(data, snapshot)?;
            }
        }
        Ok(judge)
    }

    /// Slurm's usage less ours.
    pub fn usage_difference(&self, assoc: AssocIndex) -> f64 {
        self.pairing.rows[assoc].map_or(0.0, |row| row.raw_usage - self.snapshot.raw_usage[assoc])
    }

    fn usage_is_equal(&self, assoc: AssocIndex) -> bool {
        self.usage_difference(assoc).abs() <= self.rounding
    }

    /// Whether Slurm's usage is beyond the tolerance.
    pub fn usage_differs(&self, assoc: AssocIndex) -> bool {
        let possible = -self.tolerance.below[assoc] - self.rounding..=self.tolerance.above[assoc] + self.rounding;
        !possible.contains(&self.usage_difference(assoc))
    }

    /// The users who have more than rounding could give, by our figures.
    pub fn users_with_usage(&self) -> impl Iterator<Item = AssocIndex> {
        let Snapshot { tree, raw_usage, .. } = self.snapshot;
        tree.walk().filter(|&assoc| tree.association(assoc).is_user() && raw_usage[assoc] > self.rounding)
    }

    /// Some releases list no factor for an account, so only a user must have one.
    fn factor_is_equal(&self, assoc: AssocIndex, results: &[FairshareResult], within: f64) -> bool {
        self.pairing.rows[assoc].is_none_or(|row| match (row.fairshare, results[assoc].fairshare) {
            (Some(slurm), Some(ours)) => (slurm - ours).abs() <= within,
            (slurm, _) => slurm.is_none() && row.user.text.is_empty(),
        })
    }

    fn other_shares(&self, assoc: AssocIndex) -> Option<UsageCause> {
        let (slurm, ours) = (self.pairing.rows[assoc]?.shares?, self.snapshot.tree.association(assoc).shares);
        (slurm != ours && assoc != Tree::ROOT).then_some(UsageCause::Shares { slurm, ours })
    }

    /// The verdict on an association whose usage is within the tolerance.
    pub fn verdict(&self, assoc: AssocIndex) -> (AuditVerdict, Option<UsageCause>) {
        let Some(row) = self.pairing.rows[assoc] else { return (AuditVerdict::Mismatch, Some(UsageCause::NotListed)) };
        if let Some(cause) = self.other_shares(assoc) {
            return (AuditVerdict::Mismatch, Some(cause));
        }
        let is_within = |range: &RangeInclusive<f64>| {
            let (low, high) = (range.start() - LAST_DECIMAL, range.end() + LAST_DECIMAL);
            self.results[assoc].fairshare.and(row.fairshare).is_some_and(|factor| (low..=high).contains(&factor))
        };
        let phase = UsageCause::Phase { period: self.snapshot.settings.calc_period };
        let cause = if self.factor_is_equal(assoc, &self.results, LAST_DECIMAL) {
            if self.usage_is_equal(assoc) {
                return (AuditVerdict::Match, None);
            }
            phase
        } else if self.formula == Formula::FAIR_TREE && is_within(&self.ties[assoc]) {
            UsageCause::Tie
        } else if self.usage_is_equal(assoc) && self.walk[assoc].as_ref().is_some_and(is_within) {
            UsageCause::Walk
        } else if self.is_stale(assoc, row) {
            UsageCause::Staleness
        } else if is_within(&self.factors[assoc]) {
            phase
        } else {
            return (AuditVerdict::Mismatch, None);
        };
        (AuditVerdict::Explained, Some(cause))
    }

    fn is_stale(&self, assoc: AssocIndex, row: &ShareRow) -> bool {
        let is_deep = self.snapshot.tree.fairshare_parent(assoc).is_some_and(|parent| parent != Tree::ROOT);
        let Some((slurm, ours)) = row.fairshare.zip(self.results[assoc].fairshare) else { return false };
        if self.formula != Formula::DEPTH_OBLIVIOUS || !is_deep {
            return false;
        }
        let Some((usage, shares)) = row.effective_usage.zip(self.results[assoc].norm_shares) else {
            return (slurm - ours).abs() <= MOST_STALE_UNCHECKED;
        };
        let factor = |usage: f64| (-usage / shares / self.snapshot.settings.dampening).exp2();
        let follows = (factor(usage + LAST_DECIMAL) - LAST_DECIMAL..=factor(usage - LAST_DECIMAL) + LAST_DECIMAL)
            .contains(&slurm);
        // Just after slurmctld starts, siblings that it has not yet evaluated give a factor of 1.
        follows && ((slurm - ours).abs() <= MOST_STALE || slurm == 1.0)
    }

    /// Why factors can differ on rows whose own usage and shares agree.
    pub fn cause_of_factors(&self) -> Result<Option<UsageCause>> {
        let tree = &self.snapshot.tree;
        let differing = tree.walk().filter(|&assoc| self.usage_differs(assoc) || self.other_shares(assoc).is_some());
        let weight = |assoc: AssocIndex| (tree.association(assoc).is_user(), self.usage_difference(assoc).abs() as i64);
        let culprit = differing.max_by_key(|&assoc| weight(assoc)).map(|assoc| tree.association(assoc).key());
        let stranger = self.pairing.strangers.first().map(|row| AuditRow::stranger(row).key);
        if let Some(key) = culprit.or(stranger) {
            return Ok(Some(UsageCause::Elsewhere(key)));
        }
        let fits = |results: &[FairshareResult]| {
            tree.walk().all(|assoc| self.factor_is_equal(assoc, results, MOST_STALE_UNCHECKED))
        };
        for formula in [Formula::FAIR_TREE, Formula::CLASSIC, Formula::DEPTH_OBLIVIOUS] {
            if !fits(&self.results) && fits(&formula.results(self.snapshot)?) {
                return Ok(Some(UsageCause::Formula(formula)));
            }
        }
        let unlisted = tree.walk().find(|&assoc| self.pairing.rows[assoc].is_none());
        Ok(unlisted.map(|assoc| UsageCause::Elsewhere(tree.association(assoc).key())))
    }
}
