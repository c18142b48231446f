//! Each account's true use of some TRES, exact to the second at many instants.
//!
//! Every date in a budget sheet is an instant, so this keeps a number for each account, not for each association.

use std::collections::{BTreeMap, BTreeSet};

use super::charged::ChargedRun;
use super::refunds::Refunds;
use super::tally::{Tally, add_each};
use crate::model::Text;
use crate::model::association::AssocKey;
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
    /// What dated refunds give back of earlier use, by date, account and metric.
    refunded: BTreeMap<(Time, usize, usize), f64>,
}

pub struct UndecayedUsage<'a> {
    metrics: Vec<Metric>,
    instants: Vec<Time>,
    accounts: Vec<AssocIndex>,
    /// For each association, its account's place in `accounts`.
    slots: Vec<usize>,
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
        Self { metrics, instants, accounts, slots, refunds, sums: UndecayedSums::default() }
    }

    /// Takes the use between each instant and the next, and keeps the running totals.
    pub fn finish(self, sums: UndecayedSums) -> Self {
        Self { sums: self.running_totals(sums), ..self }
    }

    /// Drops all use after `time`, which is one of the instants, so that a replay can add its own.
    pub fn forget_after(&mut self, time: Time) {
        let (metrics, later) = (self.metrics.len(), self.instants.partition_point(|&instant| instant <= time).max(1));
        for account in self.sums.used.chunks_mut((self.instants.len() * metrics).max(1)) {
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
        add_each(&mut self.sums.used, totals.used);
    }

    fn running_totals(&self, mut sums: UndecayedSums) -> UndecayedSums {
        let metrics = self.metrics.len();
        for account in sums.used.chunks_mut((self.instants.len() * metrics).max(1)) {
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

    /// The use, and the refunds for earlier use. The metric and both ends of `window` must have been given to `new`.
    pub fn hours(&self, metric: &Metric, covered: &[usize], window: Window) -> [Hours; 2] {
        let metric = self.metrics.binary_search(metric).expect("a metric that was wanted");
        let [from, to] = [window.from, window.to]
            .map(|time| self.instants.binary_search(&time).expect("an instant that was wanted"));
        let read = |slot, instant| self.sums.used[self.place(slot, instant) + metric];
        let used = covered.iter().fold(0.0, |sum, &slot| sum + (read(slot, to) - read(slot, from)));
        let mut refunded = 0.0;
        let dates = (window.from, 0, 0)..(window.to.max(window.from), 0, 0);
        for ((_, slot, own), seconds) in self.sums.refunded.range(dates) {
            if *own == metric && covered.binary_search(slot).is_ok() {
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

    #[cold]
    fn refund(&self, sums: &mut UndecayedSums, run: &ChargedRun, slot: usize) {
        for (metric, (tres, is_physical)) in self.metrics.iter().enumerate() {
            let Some(refund) = self.refunds.of(run, tres) else { continue };
            let given_back = |window| {
                let seconds = if *is_physical { run.active_seconds(window) } else { charged_seconds(run, window) };
                refund.part * run.priced.count(tres) * seconds
            };
            let (earlier, later) = refund.split(run.span);
            if earlier.seconds() > 0 {
                *sums.refunded.entry((refund.from, slot, metric)).or_default() += given_back(earlier);
            }
            for (end, interval) in self.intervals(later) {
                sums.used[self.place(slot, end) + metric] -= given_back(interval.clip(later));
            }
        }
    }
}

impl Tally for UndecayedUsage<'_> {
    type Sum = UndecayedSums;

    fn window(&self) -> Option<Window> {
        Some(self.refunds.widened(Window::new(*self.instants.first()?, *self.instants.last()?)))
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
        for (end, between) in self.intervals(run.span) {
            let charged = charged_seconds(run, between);
            let sums = &mut sums.used[self.place(self.slots[assoc], end)..];
            for ((tres, is_physical), sum) in self.metrics.iter().zip(sums) {
                *sum += run.priced.count(tres) * if *is_physical { run.active_seconds(between) } else { charged };
            }
        }
        if self.refunds.has(run) {
            self.refund(sums, run, self.slots[assoc]);
        }
    }

    fn merge(&self, sums: &mut Self::Sum, others: Self::Sum) {
        add_each(&mut sums.used, others.used);
        for (key, seconds) in others.refunded {
            *sums.refunded.entry(key).or_default() += seconds;
        }
    }
}
