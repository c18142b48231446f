//! Each account's true use of some TRES, exact to the second at many instants.
//!
//! Every date in a budget sheet is an instant, so this keeps a number for each account, not for each association.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::charged::ChargedRun;
use super::refunds::Refunds;
use super::tally::{Tally, add_each};
use super::unit_charges::each_with_units;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::budget_scope::BudgetScope;
use crate::model::charge_unit::ChargeUnit;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Roster, Tree};
use crate::model::units::{Hours, Seconds};
use crate::policy::charge::weighted_seconds;

/// A TRES, and whether it is counted physically: without usage factors and suspension, unlike Slurm's limits.
pub type Metric = (Text, bool);

/// The seconds of `window` that a run is charged for: each times its usage factor, suspended or not.
#[inline]
pub fn charged_seconds(run: &ChargedRun, window: Window) -> f64 {
    weighted_seconds(run.priced.usage_factors, run.span.clip(window))
}

/// For each association, that of its account.
pub fn accounts_of(roster: &Roster) -> Vec<AssocIndex> {
    roster.all().map(|(_, row)| roster.find(&AssocKey::of_account(&row.account)).unwrap_or(Tree::ROOT)).collect()
}

/// TRES-seconds.
#[derive(Default)]
pub struct UndecayedSums {
    /// For each account, instant and metric: the use since the instant before, or after `finish` since the first.
    used: Vec<f64>,
    /// The same for the runs that narrowed budgets count, by scope and account. Few of those pairs have any.
    narrowed: HashMap<(usize, usize), Vec<f64>>,
    /// What dated refunds give back of earlier use, by date, scope, account and metric.
    refunded: BTreeMap<(Time, Option<usize>, usize, usize), f64>,
}

impl UndecayedSums {
    /// Each account's sums, and each narrowed part of them. One such row has `length` numbers.
    fn rows(&mut self, length: usize) -> impl Iterator<Item = &mut [f64]> {
        self.used.chunks_mut(length.max(1)).chain(self.narrowed.values_mut().map(Vec::as_mut_slice))
    }

    #[inline]
    fn row(&mut self, scope: Option<usize>, slot: usize, length: usize) -> &mut [f64] {
        match scope {
            None => &mut self.used[slot * length..][..length],
            Some(scope) => self.narrowed.entry((scope, slot)).or_insert_with(|| vec![0.0; length]),
        }
    }

    fn absorb_use(&mut self, used: Vec<f64>, narrowed: HashMap<(usize, usize), Vec<f64>>) {
        add_each(&mut self.used, used);
        for ((scope, slot), row) in narrowed {
            add_each(self.row(Some(scope), slot, row.len()), row);
        }
    }
}

pub struct UndecayedUsage<'a> {
    metrics: Vec<Metric>,
    instants: Vec<Time>,
    accounts: Vec<AssocIndex>,
    /// For each association, its account's place in `accounts`.
    slots: Vec<usize>,
    /// Those of the narrowed budgets, in order and without their names.
    scopes: Vec<BudgetScope>,
    /// The places in `scopes`, by their user in lower case. Those for any user are under the empty name.
    scopes_by_user: HashMap<Text, Vec<usize>>,
    refunds: Refunds<'a>,
    sums: UndecayedSums,
}

impl<'a> UndecayedUsage<'a> {
    pub fn new(
        roster: &Roster,
        metrics: &BTreeSet<Metric>,
        instants: impl IntoIterator<Item = Time>,
        refunds: Refunds<'a>,
    ) -> Self {
        let mut instants: Vec<Time> = instants.into_iter().collect();
        instants.sort();
        let accounts: Vec<AssocIndex> = roster.accounts().collect();
        let slot = |account| accounts.partition_point(|&other| other < account);
        let slots = accounts_of(roster).into_iter().map(slot).collect();
        let metrics = metrics.iter().cloned().collect();
        let (scopes, scopes_by_user, sums) = Default::default();
        Self { metrics, instants, accounts, slots, scopes, scopes_by_user, refunds, sums }
    }

    /// Also keeps apart the use within each of `scopes`, which are narrowed and unnamed.
    pub fn with_scopes(mut self, scopes: &BTreeSet<BudgetScope>) -> Self {
        self.scopes = scopes.iter().cloned().collect();
        for (place, scope) in scopes.iter().enumerate() {
            self.scopes_by_user.entry(scope.user.to_lowercase()).or_default().push(place);
        }
        self
    }

    /// Takes the use between each instant and the next, and keeps the running totals.
    pub fn finish(self, sums: UndecayedSums) -> Self {
        Self { sums: self.running_totals(sums), ..self }
    }

    /// Drops all use after `time`, which is one of the instants, so that a replay can add its own.
    pub fn forget_after(&mut self, time: Time) {
        let (metrics, later) = (self.metrics.len(), self.instants.partition_point(|&instant| instant <= time).max(1));
        for account in self.sums.rows(self.instants.len() * metrics) {
            for index in later * metrics..account.len() {
                account[index] = account[index - metrics];
            }
        }
    }

    /// Adds what `runs` used within `window`, after `finish`.
    pub fn add_more(&mut self, units: &[ChargeUnit], runs: &[ChargedRun], window: Window) -> Result<()> {
        let mut sums = self.begin();
        each_with_units(units, &self.tres(), runs, |_, run| {
            let part = ChargedRun { span: run.span.clip(window), ..*run };
            if part.span.seconds() > 0 {
                self.add(&mut sums, &part);
            }
        })?;
        let totals = self.running_totals(sums);
        self.sums.absorb_use(totals.used, totals.narrowed);
        Ok(())
    }

    fn running_totals(&self, mut sums: UndecayedSums) -> UndecayedSums {
        let metrics = self.metrics.len();
        for account in sums.rows(self.row_length()) {
            for index in metrics..account.len() {
                account[index] += account[index - metrics];
            }
        }
        sums
    }

    fn row_length(&self) -> usize {
        self.instants.len() * self.metrics.len()
    }

    /// For each association of `tree`, the accounts that it covers, to hand to `hours`.
    pub fn covered(&self, tree: &Tree) -> Vec<Vec<usize>> {
        let mut covered = vec![Vec::new(); tree.size()];
        for (slot, &account) in self.accounts.iter().enumerate() {
            tree.path_up(account).for_each(|up| covered[up].push(slot));
        }
        covered
    }

    /// The use, and the refunds for earlier use. The metric, the scope and both ends of `window` must have been asked for.
    pub fn hours(&self, metric: &Metric, scope: &BudgetScope, covered: &[usize], window: Window) -> [Hours; 2] {
        let metric = self.metrics.binary_search(metric).expect("a metric that was wanted");
        let scope =
            scope.is_narrowed().then(|| self.scopes.binary_search(&scope.unnamed()).expect("a scope that was wanted"));
        let [from, to] = [window.from, window.to].map(|time| {
            self.instants.binary_search(&time).expect("an instant that was wanted") * self.metrics.len() + metric
        });
        let row = |&slot: &usize| match scope {
            None => Some(&self.sums.used[slot * self.row_length()..]),
            Some(scope) => self.sums.narrowed.get(&(scope, slot)).map(Vec::as_slice),
        };
        let used = covered.iter().filter_map(row).fold(0.0, |sum, row| sum + (row[to] - row[from]));
        let mut refunded = 0.0;
        let dates = (window.from, None, 0, 0)..(window.to.max(window.from), None, 0, 0);
        for (&(_, its_scope, slot, its_metric), seconds) in self.sums.refunded.range(dates) {
            if (its_scope, its_metric) == (scope, metric) && covered.binary_search(&slot).is_ok() {
                refunded += seconds;
            }
        }
        [used, refunded].map(|seconds| Seconds(seconds).hours())
    }

    /// The places in `instants` of the ends of the intervals that `span` meets, each with its interval.
    #[inline]
    fn intervals(&self, span: Window) -> impl Iterator<Item = (usize, Window)> {
        let first = self.instants.partition_point(|&instant| instant <= span.from).max(1);
        let intervals =
            (first..self.instants.len()).map(|end| (end, Window::new(self.instants[end - 1], self.instants[end])));
        intervals.take_while(move |(_, interval)| interval.from < span.to)
    }

    #[inline]
    fn add_within(&self, sums: &mut UndecayedSums, run: &ChargedRun, scope: Option<usize>, slot: usize) {
        let row = sums.row(scope, slot, self.row_length());
        for (end, between) in self.intervals(run.span) {
            let charged = charged_seconds(run, between);
            for ((tres, is_physical), sum) in self.metrics.iter().zip(&mut row[end * self.metrics.len()..]) {
                let seconds = if *is_physical { run.active_seconds(between) } else { charged };
                *sum += run.tres_seconds(tres, between, seconds);
            }
        }
        if self.refunds.has(run) {
            self.refund(sums, run, scope, slot);
        }
    }

    #[cold]
    fn refund(&self, sums: &mut UndecayedSums, run: &ChargedRun, scope: Option<usize>, slot: usize) {
        for (metric, (tres, is_physical)) in self.metrics.iter().enumerate() {
            let Some(refund) = self.refunds.of(run, tres) else { continue };
            let given_back = |window| {
                let seconds = if *is_physical { run.active_seconds(window) } else { charged_seconds(run, window) };
                refund.part * run.tres_seconds(tres, window, seconds)
            };
            let (earlier, later) = refund.split(run.span);
            if earlier.seconds() > 0 {
                *sums.refunded.entry((refund.from, scope, slot, metric)).or_default() += given_back(earlier);
            }
            let row = sums.row(scope, slot, self.row_length());
            for (end, interval) in self.intervals(later) {
                row[end * self.metrics.len() + metric] -= given_back(interval.clip(later));
            }
        }
    }
}

impl Tally for UndecayedUsage<'_> {
    type Sum = UndecayedSums;

    fn window(&self) -> Option<Window> {
        Some(self.refunds.widened(Window::new(*self.instants.first()?, *self.instants.last()?)))
    }

    fn tres(&self) -> Vec<&str> {
        self.metrics.iter().map(|(tres, _)| tres.as_str()).collect()
    }

    fn begin(&self) -> Self::Sum {
        UndecayedSums {
            used: vec![0.0; self.metrics.len() * self.accounts.len() * self.instants.len()],
            ..UndecayedSums::default()
        }
    }

    #[inline]
    fn add(&self, sums: &mut Self::Sum, run: &ChargedRun) {
        let Some(assoc) = run.assoc else { return };
        self.add_within(sums, run, None, self.slots[assoc]);
        if self.scopes.is_empty() {
            return;
        }
        let (user, partition, qos) = (run.fields.user(), run.fields.partition(), run.fields.qos());
        let own = self.scopes_by_user.get(&Text::from(user).to_lowercase()).filter(|_| !user.is_empty());
        for &scope in own.into_iter().chain(self.scopes_by_user.get("")).flatten() {
            if self.scopes[scope].counts(user, partition, qos) {
                self.add_within(sums, run, Some(scope), self.slots[assoc]);
            }
        }
    }

    fn merge(&self, sums: &mut Self::Sum, others: Self::Sum) {
        sums.absorb_use(others.used, others.narrowed);
        for (key, seconds) in others.refunded {
            *sums.refunded.entry(key).or_default() += seconds;
        }
    }
}
