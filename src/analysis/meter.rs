//! Each account's true use of some TRES, exact to the second at many instants.
//!
//! Unlike a ledger it keeps one number for each account, not two for each association, since every date in a budget
//! sheet is an instant.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::data::{Data, Held};
use super::ledger::{self, Counter, Tallied};
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::Result;
use crate::model::time::{HOUR, Time, Window};
use crate::model::tree::{NodeId, Roster, Tree};
use crate::policy::charge::Clock;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gauge {
    pub tres: Text,
    /// Without usage factors and suspension. Otherwise it counts as Slurm's limits do.
    pub is_physical: bool,
}

/// What is to be read.
#[derive(Default)]
pub struct Wanted {
    pub gauges: BTreeSet<Gauge>,
    pub instants: HashSet<Time>,
}

pub struct Meter {
    gauges: Vec<Gauge>,
    instants: Vec<Time>,
    /// The accounts, and for each association its account's place among them.
    accounts: Vec<NodeId>,
    slots: Vec<usize>,
    /// TRES-seconds since the first instant: by account, then instant, then gauge, so that a run touches few.
    sums: Vec<f64>,
}

impl Meter {
    /// In the same scan, does what `ledger::tally_beside` does.
    pub fn read<A: Send>(
        data: &Data,
        wanted: &Wanted,
        counters: &[Counter],
        begin_beside: impl Fn() -> A + Sync,
        step_beside: impl Fn(&mut A, &Held, NodeId) + Sync,
    ) -> Result<(Self, Tallied<A>)> {
        let mut instants: Vec<Time> = wanted.instants.iter().copied().collect();
        instants.sort();
        let (accounts, slots) = slots(&data.cluster.roster);
        let gauges = wanted.gauges.iter().cloned().collect();
        let mut meter = Self { gauges, instants, accounts, slots, sums: Vec::new() };
        let (width, clock) = (meter.instants.len(), Clock::exact());
        let window = meter.instants.first().zip(meter.instants.last()).map(|(from, to)| Window::new(*from, *to));
        let begin = || vec![0.0; meter.gauges.len() * meter.accounts.len() * width];
        let step = |(sums, beside): &mut (Vec<f64>, A), run: &Held, node| {
            meter.add(sums, run, node, &clock);
            step_beside(beside, run, node);
        };
        let (ledgers, doubts, parts) =
            ledger::tally_widened(data, counters, window, || (begin(), begin_beside()), step)?;
        let (mut parts, beside): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let mut sums = parts.pop().unwrap_or_else(begin);
        parts.iter().for_each(|part| sums.iter_mut().zip(part).for_each(|(sum, more)| *sum += more));
        let gauges = meter.gauges.len();
        for account in sums.chunks_mut((width * gauges).max(1)) {
            (gauges..account.len()).for_each(|index| account[index] += account[index - gauges]);
        }
        meter.sums = sums;
        Ok((meter, (ledgers, doubts, beside)))
    }

    /// Where the gauges of one account at one instant begin in `sums`.
    fn place(&self, slot: usize, instant: usize) -> usize {
        (slot * self.instants.len() + instant) * self.gauges.len()
    }

    #[inline]
    fn add(&self, sums: &mut [f64], run: &Held, node: NodeId, clock: &Clock) {
        let first = self.instants.partition_point(|&instant| instant <= run.span.from).max(1);
        for index in (first..self.instants.len()).take_while(|&index| self.instants[index - 1] < run.span.to) {
            let bin = Window::new(self.instants[index - 1], self.instants[index]);
            let span = run.span.clip(bin);
            // Few usage factors ever change, and the others need no clock.
            let charged = match run.kind.usage_factors {
                [] => span.seconds() as f64,
                [(_, factor)] => span.seconds() as f64 * factor,
                factors => clock.charge_with(factors, span, bin.to).total(),
            };
            for (gauge, sum) in self.gauges.iter().zip(&mut sums[self.place(self.slots[node], index)..]) {
                let seconds = if gauge.is_physical { run.active_seconds(bin) } else { charged };
                *sum += run.kind.count(&gauge.tres) * seconds;
            }
        }
    }

    /// For each node of `tree`, the accounts that it covers, to hand to `hours`.
    pub fn covered(&self, tree: &Tree) -> Vec<Vec<usize>> {
        let mut covered = vec![Vec::new(); tree.size()];
        for (slot, &account) in self.accounts.iter().enumerate() {
            tree.path_up(account).for_each(|up| covered[up].push(slot));
        }
        covered
    }

    /// The gauge and both ends of `window` must have been wanted.
    pub fn hours(&self, gauge: &Gauge, covered: &[usize], window: Window) -> f64 {
        let gauge = self.gauges.binary_search(gauge).expect("a gauge that was wanted");
        let [from, to] = [window.from, window.to]
            .map(|time| self.instants.binary_search(&time).expect("an instant that was wanted"));
        let read = |slot, instant| self.sums[self.place(slot, instant) + gauge];
        covered.iter().fold(0.0, |sum, &slot| sum + (read(slot, to) - read(slot, from))) / HOUR as f64
    }
}

fn slots(roster: &Roster) -> (Vec<NodeId>, Vec<usize>) {
    let rows = || roster.histories().iter().map(|history| &history.last().value);
    let accounts: Vec<NodeId> = rows().enumerate().filter(|(_, row)| !row.is_user()).map(|(node, _)| node).collect();
    let slot = |account: &str| {
        let node = roster.find(&AssocKey::of_account(account)).unwrap_or(Tree::ROOT);
        accounts.partition_point(|&other| other < node)
    };
    let slots = rows().map(|row| slot(&row.account)).collect();
    (accounts, slots)
}
