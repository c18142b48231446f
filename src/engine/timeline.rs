//! Usage and budgets at any instants, as the snapshots that formulas read.

use super::budgets::{BudgetScan, BudgetUsage};
use super::data::ClusterData;
use super::decayed::{DecayedTally, DecayedUsage};
use super::pbs;
use super::tally::{ScanWarnings, Tally};
use crate::model::cluster::Cluster;
use crate::model::coverage;
use crate::model::error::{Error, Result};
use crate::model::settings::{Need, assumption};
use crate::model::time::Time;
use crate::policy::charge::Charge;
use crate::policy::formula::snapshot::{Snapshot, capacity_at};
use crate::policy::formula::{Formula, SiteFormula};

/// The counters of one scan, from which a snapshot at each of its instants can be made.
pub struct Timeline<'a> {
    cluster: &'a Cluster,
    raw_usage: DecayedUsage,
    pub budgets: Option<BudgetUsage<'a>>,
    pub warnings: ScanWarnings,
    /// What the reader should know before trusting the numbers.
    pub notes: Vec<String>,
    /// Why some of the factors are unknown, if they are. This is among `notes` too.
    unknown: Option<String>,
}

impl<'a> Timeline<'a> {
    /// Scans for what `formulas` need at `instants`.
    pub fn new(data: &'a ClusterData, instants: &[Time], formulas: &[Formula]) -> Result<Self> {
        Self::with_tally(data, instants, formulas, &()).map(|(timeline, ())| timeline)
    }

    /// As `new`, and adds up `extra` in the same scan.
    pub fn with_tally<T: Tally>(
        data: &'a ClusterData,
        instants: &[Time],
        formulas: &[Formula],
        extra: &T,
    ) -> Result<(Self, T::Sum)> {
        let cluster = &data.cluster;
        for &at in instants {
            cluster.settings.at(at).require(Need::Fairshare)?;
        }
        if formulas.iter().any(|formula| formula.needs().capacity) && cluster.sizes.is_empty() {
            return Err(Error::new(format!(
                "the size of {} is not known, so no capacity formula can be used",
                cluster.name
            ))
            .hint("it comes from slurmdbd's events: use `sfair pull` or `sfair import dump`"));
        }
        let usage = DecayedTally::of_raw_usage(cluster, instants);
        let (budgets, (sum, extra), warnings) = if formulas.iter().any(|formula| formula.needs().budgets) {
            let (budgets, sums, warnings) = BudgetScan::for_formulas(data, instants)?.scan(&(&usage, extra))?;
            (Some(budgets), sums, warnings)
        } else {
            let (sums, warnings) = data.tally(&(&usage, extra))?;
            (None, sums, warnings)
        };
        let raw_usage = pbs::usage(data, instants)?.unwrap_or_else(|| usage.finish(sum).remove(0));
        let last = instants.iter().copied().max().unwrap_or(cluster.as_of);
        let mut notes = notes(cluster, last, warnings);
        notes.extend(data.runaway_note(last)?);
        notes.extend(pbs::notes(data, instants)?);
        notes.extend(budgets.iter().flat_map(|usage| usage.formula_notes(last)));
        notes.extend(data.what_if_notes(last, formulas));
        let unknown = unknown_capacity(cluster, instants, formulas)
            .or_else(|| instants.iter().rev().find_map(|&at| budgets.as_ref()?.budgets.unsized_note(at)));
        notes.extend(unknown.clone());
        let timeline = Self { cluster, raw_usage, budgets, warnings, notes, unknown };
        timeline.check_site_formulas(formulas, last).map(|()| (timeline, extra))
    }

    /// From raw usage that another question's scan has summed. It has no budgets.
    pub fn of_raw_usage(cluster: &'a Cluster, raw_usage: DecayedUsage) -> Self {
        Self { cluster, raw_usage, budgets: None, warnings: ScanWarnings::default(), notes: Vec::new(), unknown: None }
    }

    /// With each association's own raw usage summed elsewhere. Runs are read only if the formula needs more than that.
    pub fn given(data: &'a ClusterData, at: Time, formula: &Formula, own: &[(f64, f64)]) -> Result<Self> {
        let charges = own.iter().map(|&(total, settled)| Charge { settled, fresh: total - settled });
        let raw_usage = DecayedUsage { counts: vec![(at, charges.collect())] };
        let (cluster, formulas) = (&data.cluster, std::slice::from_ref(formula));
        if formula.needs().budgets || unknown_capacity(cluster, &[at], formulas).is_some() {
            return Ok(Self { raw_usage, ..Self::new(data, &[at], formulas)? });
        }
        cluster.settings.at(at).require(Need::Fairshare)?;
        let notes = notes(cluster, at, ScanWarnings::default());
        let timeline = Self { notes, ..Self::of_raw_usage(cluster, raw_usage) };
        timeline.check_site_formulas(formulas, at).map(|()| timeline)
    }

    /// A reader is shown an unknown factor as none. Whoever would act on the factors must stop instead.
    pub fn require_known(&self) -> Result<()> {
        let hint = "choose a formula that does not need the cluster's size";
        self.unknown.as_ref().map_or(Ok(()), |why| Err(Error::new(why).hint(hint)))
    }

    /// `at` must be one of the instants that were scanned for.
    pub fn snapshot(&self, at: Time) -> Snapshot<'a> {
        let tree = self.cluster.roster.tree_at(at);
        let spending = match &self.budgets {
            Some(usage) => usage.spending(&tree, at),
            None => vec![None; tree.size()],
        };
        Snapshot {
            cluster: self.cluster,
            at,
            settings: self.cluster.settings.at(at),
            raw_usage: tree.totals(&self.raw_usage.own(at, Charge::total)),
            settled_usage: tree.totals(&self.raw_usage.own(at, |charge| charge.settled)),
            spending,
            tree: tree.into(),
        }
    }

    /// Refuses a site's formula that gives no account a factor.
    fn check_site_formulas(&self, formulas: &[Formula], at: Time) -> Result<()> {
        for formula in formulas {
            let Formula::Site(site) = formula else { continue };
            if self.unknown.is_some() && (site.needs.capacity || site.needs.budgets) {
                continue;
            }
            let snapshot = self.snapshot(at);
            if formula.results(&snapshot)?.iter().all(|result| result.fairshare.is_none()) {
                let hint = if site.needs.budgets && snapshot.spending.iter().all(Option::is_none) {
                    "no account has a budget, so used_hours and budget_hours are NULL"
                } else {
                    "COALESCE(..., 0.5) gives a factor where the value is NULL"
                };
                let error = Error::new(format!("it yields no number for any account of {}", self.cluster.name));
                return Err(SiteFormula::blame(&site.name, error.hint(hint)));
            }
        }
        Ok(())
    }
}

/// Says so if a formula needs the cluster's capacity, and that is not known at some of `instants`.
fn unknown_capacity(cluster: &Cluster, instants: &[Time], formulas: &[Formula]) -> Option<String> {
    let needing: Vec<&str> = formulas.iter().filter(|formula| formula.needs().capacity).map(Formula::name).collect();
    if needing.is_empty() {
        return None;
    }
    let unknown: Vec<Time> = instants.iter().copied().filter(|&at| capacity_at(cluster, at, true).is_none()).collect();
    let why = cluster.why_unsized(*unknown.last()?);
    let days = match unknown.len() {
        count if count < instants.len() => format!(" on {count} of the {} days", instants.len()),
        _ => String::new(),
    };
    Some(format!("the factors under {} are unknown{days}, since {why}", needing.join(" and ")))
}

pub fn notes(cluster: &Cluster, at: Time, warnings: ScanWarnings) -> Vec<String> {
    let settings = cluster.settings.at(at);
    let mut notes = Vec::new();
    if settings.assumed {
        notes.push(assumption(&cluster.name));
    }
    if cluster.has_flat_tree {
        notes.push(format!("{}: no tree is known, so a flat one with equal shares is used", cluster.name));
    }
    if let Some(&hole) = cluster.holes.iter().rfind(|hole| hole.from < at) {
        notes.push(format!("{}: {}, so its jobs are not counted", cluster.name, coverage::spoken(hole, cluster.zone)));
    }
    if at > cluster.as_of {
        notes.push(format!("the data ends on {}; no job is counted after that", cluster.as_of.spoken(cluster.zone)));
    }
    if warnings.stored_rate > 0 {
        let why = if settings.partitions.is_empty() {
            "no partition's TRESBillingWeights are known"
        } else {
            "the TRESBillingWeights have changed since they ran"
        };
        notes.push(format!(
            "{} runs are charged at their stored billing, which lacks its fraction: {why}",
            warnings.stored_rate
        ));
    }
    if warnings.unattributed > 0 {
        notes.push(format!(
            "{} runs belong to no association in the tree, and are charged to no one",
            warnings.unattributed
        ));
    }
    notes
}
