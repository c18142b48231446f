//! A cluster together with its stored runs, and the scan over them.

use std::sync::Arc;

use super::charged::{ChargedRun, Charger, Overrides};
use super::tally::{ScanWarnings, Tally};
use super::view::RunView;
use crate::model::budget::{Budget, Renewal};
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::units::Hours;
use crate::store::Store;
use crate::store::scan::StoredRun;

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
}

#[derive(Debug)]
pub struct BudgetSheet {
    pub name: String,
    pub budgets: Vec<Budget>,
    /// The other clusters that draw on any of them.
    pub peers: Vec<ClusterData>,
    pub notes: Vec<String>,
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

    pub fn tally<T: Tally>(&self, tally: &T) -> Result<(T::Sum, ScanWarnings)> {
        let both = (tally, &ScanWarnings::default());
        let Some(window) = both.window() else { return Ok(both.begin()) };
        let mut parts = self.fold(window, || both.begin(), |sum, run| both.add(sum, run))?;
        let mut sum = parts.pop().unwrap_or_else(|| both.begin());
        parts.into_iter().for_each(|part| both.merge(&mut sum, part));
        Ok(sum)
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
