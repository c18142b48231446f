//! Each account's true use of some TRES, exact to the second at many instants.
//!
//! Every date in a budget sheet is an instant, so this keeps a number for each account, not for each association.

use std::collections::BTreeSet;

use super::charged::ChargedRun;
use super::tally::{Tally, add_each};
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Roster, Tree};
use crate::model::units::{Hours, Seconds};
use crate::policy::charge::Clock;

/// A TRES, and whether it is counted physically: without usage factors and suspension, unlike Slurm's limits.
pub type Metric = (Text, bool);

pub struct UndecayedUsage {
    metrics: Vec<Metric>,
    instants: Vec<Time>,
    accounts: Vec<AssocIndex>,
    /// For each association, its account's place in `accounts`.
    slots: Vec<usize>,
    clock: Clock,
    /// TRES-seconds since the first instant, once `finish` has been called.
    sums: Vec<f64>,
}

impl UndecayedUsage {
    pub fn new(roster: &Roster, metrics: &BTreeSet<Metric>, instants: impl IntoIterator<Item = Time>) -> Self {
        let mut instants: Vec<Time> = instants.into_iter().collect();
        instants.sort();
        let accounts: Vec<AssocIndex> = roster.accounts().collect();
        let slot = |account: &str| {
            let assoc = roster.find(&AssocKey::of_account(account)).unwrap_or(Tree::ROOT);
            accounts.partition_point(|&other| other < assoc)
        };
        let slots = roster.all().map(|(_, row)| slot(&row.account)).collect();
        let metrics = metrics.iter().cloned().collect();
        Self { metrics, instants, accounts, slots, clock: Clock::exact(), sums: Vec::new() }
    }

    /// Takes the use between each instant and the next, and keeps the running totals.
    pub fn finish(self, sums: Vec<f64>) -> Self {
        Self { sums: self.running_totals(sums), ..self }
    }

    /// Drops all use after `time`, which is one of the instants, so that a replay can add its own.
    pub fn forget_after(&mut self, time: Time) {
        let (metrics, later) = (self.metrics.len(), self.instants.partition_point(|&instant| instant <= time).max(1));
        for account in self.sums.chunks_mut((self.instants.len() * metrics).max(1)) {
            for index in later * metrics..account.len() {
                account[index] = account[index - metrics];
            }
        }
    }

    /// Adds runs after `finish`.
    pub fn add_more<'r>(&mut self, runs: impl Iterator<Item = ChargedRun<'r>>) {
        let mut sums = self.begin();
        runs.for_each(|run| self.add(&mut sums, &run));
        let totals = self.running_totals(sums);
        add_each(&mut self.sums, totals);
    }

    fn running_totals(&self, mut sums: Vec<f64>) -> Vec<f64> {
        let metrics = self.metrics.len();
        for account in sums.chunks_mut((self.instants.len() * metrics).max(1)) {
            for index in metrics..account.len() {
                account[index] += account[index - metrics];
            }
        }
        sums
    }

    /// Where the metrics of one account at one instant begin in `sums`.
    fn place(&self, slot: usize, instant: usize) -> usize {
        (slot * self.instants.len() + instant) * self.metrics.len()
    }

    /// For each association of `tree`, the accounts that it covers, to hand to `hours`.
    pub fn covered(&self, tree: &Tree) -> Vec<Vec<usize>> {
        let mut covered = vec![Vec::new(); tree.size()];
        for (slot, &account) in self.accounts.iter().enumerate() {
            tree.path_up(account).for_each(|up| covered[up].push(slot));
        }
        covered
    }

    /// The metric and both ends of `window` must have been given to `new`.
    pub fn hours(&self, metric: &Metric, covered: &[usize], window: Window) -> Hours {
        let metric = self.metrics.binary_search(metric).expect("a metric that was wanted");
        let [from, to] = [window.from, window.to]
            .map(|time| self.instants.binary_search(&time).expect("an instant that was wanted"));
        let read = |slot, instant| self.sums[self.place(slot, instant) + metric];
        Seconds(covered.iter().fold(0.0, |sum, &slot| sum + (read(slot, to) - read(slot, from)))).hours()
    }
}

impl Tally for UndecayedUsage {
    type Sum = Vec<f64>;

    fn window(&self) -> Option<Window> {
        Some(Window::new(*self.instants.first()?, *self.instants.last()?))
    }

    fn begin(&self) -> Self::Sum {
        vec![0.0; self.metrics.len() * self.accounts.len() * self.instants.len()]
    }

    #[inline]
    fn add(&self, sums: &mut Self::Sum, run: &ChargedRun) {
        let Some(assoc) = run.assoc else { return };
        let first = self.instants.partition_point(|&instant| instant <= run.span.from).max(1);
        for index in (first..self.instants.len()).take_while(|&index| self.instants[index - 1] < run.span.to) {
            let between = Window::new(self.instants[index - 1], self.instants[index]);
            let span = run.span.clip(between);
            // Few usage factors ever change, and the others need no clock.
            let charged = match run.priced.usage_factors {
                [] => span.seconds() as f64,
                [(_, factor)] => span.seconds() as f64 * factor,
                factors => self.clock.charge_with(factors, span, between.to).total(),
            };
            let sums = &mut sums[self.place(self.slots[assoc], index)..];
            for ((tres, is_physical), sum) in self.metrics.iter().zip(sums) {
                *sum += run.priced.count(tres) * if *is_physical { run.active_seconds(between) } else { charged };
            }
        }
    }

    fn merge(&self, sums: &mut Self::Sum, others: Self::Sum) {
        add_each(sums, others);
    }
}
