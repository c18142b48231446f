//! A cluster together with its stored runs, and the scan over them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::charged::{ChargedRun, Charger, Overrides};
use super::tally::{ScanWarnings, Tally};
use super::unit_charges::UnitCharger;
use super::view::RunView;
use crate::model::Text;
use crate::model::budget::{Budget, Renewal};
use crate::model::charge_unit::ChargeInputs;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::refund::Refund;
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::model::units::Hours;
use crate::store::Store;
use crate::store::scan::{ScanBatch, StoredRun};

/// What every question is asked of. A what-if edits `cluster` and `overrides`.
#[derive(Debug, Clone)]
pub struct ClusterData {
    pub store: Store,
    pub cluster: Cluster,
    pub overrides: Overrides,
    pub budgets: BudgetSource,
    /// The age at which exported values are stale.
    pub max_export_hours: Hours,
}

/// Where a cluster's budgets come from: a sheet, or else each account's `GrpTRESMins`.
#[derive(Debug, Clone, Default)]
pub struct BudgetSource {
    /// A fault in it stops only the commands that need budgets.
    pub sheet: Option<Result<Arc<BudgetSheet>>>,
    /// How often a `GrpTRESMins` is granted, where not by `PriorityUsageResetPeriod`.
    pub renewal: Option<Renewal>,
    /// Every run that a node failure ended is refunded.
    pub refunds_node_failures: bool,
}

#[derive(Debug, Default)]
pub struct BudgetSheet {
    pub name: String,
    pub budgets: Vec<Budget>,
    pub refunds: Vec<Refund>,
    /// Each row's own note, by line.
    pub row_notes: BTreeMap<usize, Text>,
    /// The other clusters that draw on any of them.
    pub peers: Vec<ClusterData>,
    pub notes: Vec<String>,
}

/// A run that is open in the database, although Slurm must have ended it.
#[derive(Debug, Clone, PartialEq)]
pub struct Runaway {
    pub job_id: i64,
    pub account: Text,
    pub cpus: i64,
    /// The time that is counted.
    pub span: Window,
}

impl ClusterData {
    pub fn new(store: Store, cluster: Cluster) -> Self {
        let (overrides, budgets) = Default::default();
        Self { store, cluster, overrides, budgets, max_export_hours: Hours(f64::INFINITY) }
    }

    pub fn view(&self) -> Result<RunView<'_>> {
        Ok(RunView::new(&self.cluster, self.store.resizes(&self.cluster.name)?))
    }

    /// Folds the rows of every file that can touch `window`, waiting jobs too, into one value for each thread.
    pub fn fold_rows<A: Send>(
        &self,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &StoredRun) + Sync,
    ) -> Result<Vec<A>> {
        self.store.fold_runs(&self.cluster.name, window, begin, step)
    }

    /// Folds every run that held resources within `window` into one value for each thread.
    pub fn fold<A: Send>(
        &self,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &ChargedRun) + Sync,
    ) -> Result<Vec<A>> {
        let charger = Charger::new(self.view()?, &self.overrides);
        self.store.fold_batches(&self.cluster.name, window, begin, |total, batch| {
            charger.each::<StoredRun>(batch.runs(), window, |run| step(total, run));
        })
    }

    /// As `fold`, with each run's charge in those of `tres` that are the site's own units.
    pub fn fold_with_units<A: Send>(
        &self,
        window: Window,
        tres: &[&str],
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &ChargedRun) + Sync,
    ) -> Result<Vec<A>> {
        let Some(units) = UnitCharger::new(&self.cluster.units, tres, window)? else {
            return self.fold(window, begin, step);
        };
        let mut charger = Charger::new(self.view()?, &self.overrides);
        charger.keeps_empty_runs = true;
        let add = |total: &mut A, batch: &ScanBatch| {
            let mut inputs = ChargeInputs::default();
            charger.each::<StoredRun>(batch.runs(), window, |run| units.add_input(&mut inputs, run));
            let (values, mut place, mut outcome) = (units.evaluate(&inputs)?, 0, Ok(()));
            charger.each::<StoredRun>(batch.runs(), window, |run| {
                if outcome.is_ok() {
                    outcome = units.charge(&values, place, run, |run| step(total, run));
                }
                place += 1;
            });
            outcome
        };
        let add_unless_failed = |part: &mut Result<A>, batch: &ScanBatch| {
            if let Ok(Err(fault)) = part.as_mut().map(|total| add(total, batch)) {
                *part = Err(fault);
            }
        };
        self.store.fold_batches(&self.cluster.name, window, || Ok(begin()), add_unless_failed)?.into_iter().collect()
    }

    pub fn tally<T: Tally>(&self, tally: &T) -> Result<(T::Sum, ScanWarnings)> {
        let both = (tally, &ScanWarnings::default());
        let Some(window) = both.window() else { return Ok(both.begin()) };
        let mut parts = self.fold_with_units(window, &both.tres(), || both.begin(), |sum, run| both.add(sum, run))?;
        let mut sum = parts.pop().unwrap_or_else(|| both.begin());
        parts.into_iter().for_each(|part| both.merge(&mut sum, part));
        Ok(sum)
    }

    /// The runs whose end was lost, the longest overdue first.
    pub fn runaways(&self) -> Result<Vec<Runaway>> {
        let view = self.view()?;
        // Only the files of open runs reach that far.
        let parts = self.fold_rows(Window::new(Time::NEVER - 1, Time::NEVER), Vec::new, |found, run| {
            if let Some(span) = view.lost_end(run).and_then(|_| view.span(run)) {
                let (account, cpus) = (run.account().into(), run.cpus().unwrap_or(0));
                found.push(Runaway { job_id: run.job_id(), account, cpus, span });
            }
        })?;
        let mut runaways = parts.concat();
        runaways.sort_by_key(|run| (run.span.to, run.job_id));
        Ok(runaways)
    }

    /// Says so if any run is counted only up to its time limit, and that is before `until`.
    pub fn runaway_note(&self, until: Time) -> Result<Option<String>> {
        let mut runaways = self.runaways()?;
        runaways.retain(|run| run.span.to < until);
        let Some(first) = runaways.first() else { return Ok(None) };
        let (who, whose) = match runaways.len() {
            1 => (format!("job {} is", first.job_id), "it is counted only up to that limit"),
            count => {
                (format!("{count} jobs, such as job {}, are", first.job_id), "each is counted only up to its limit")
            }
        };
        let is_pbs = self.cluster.settings.last().value.pbs.is_some();
        let remedy = if is_pbs { "" } else { "; `sacctmgr show runawayjobs` can close such jobs" };
        Ok(Some(format!(
            "{}: {who} still open past the time limit, so the end was lost and {whose}{remedy}",
            self.cluster.name
        )))
    }

    /// Says so where the store has nothing on `window`, since an answer of zero would then mislead.
    pub fn outside_note(&self, window: Window) -> Option<String> {
        let (stored, name) = (self.extent(), &self.cluster.name);
        let [from, to] = [stored.from, stored.to].map(|time| time.spoken(self.cluster.zone));
        (window.clip(stored).seconds() == 0)
            .then(|| format!("the window lies outside the stored jobs of {name}, from {from} to {to}"))
    }

    /// The time that the stored runs cover.
    pub fn extent(&self) -> Window {
        let as_of = self.cluster.as_of;
        self.store
            .times(&self.cluster.name)
            .map_or(Window::new(as_of, as_of), |times| Window::new(times.from.min(times.to), times.to))
    }
}
