//! slurmctld's counters for every association at many instants, from one pass over runs in any order.

use super::charged::ChargedRun;
use super::schedule::{Holders, Measure, Rules, Schedule};
use super::tally::{Tally, add_each};
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::charge::Charge;

/// One measure's counters at some instants.
#[derive(Debug, Clone)]
pub struct DecayedUsage {
    /// In order of time, each association's own count.
    pub counts: Vec<(Time, Vec<Charge>)>,
}

impl DecayedUsage {
    /// Each association's own count, without its descendants', at one of the instants that were asked for.
    pub fn own(&self, at: Time, part: fn(Charge) -> f64) -> Vec<f64> {
        let place = self.counts.partition_point(|(instant, _)| *instant <= at).saturating_sub(1);
        self.counts[place].1.iter().copied().map(part).collect()
    }
}

/// Counts as slurmctld does: in calculation periods, with decay, resets and usage factors.
pub struct DecayedTally<'a> {
    schedule: Schedule<'a>,
    pub measures: Vec<Measure>,
    holders: usize,
}

impl<'a> DecayedTally<'a> {
    pub fn new(cluster: &'a Cluster, holders: Holders, instants: &[Time], measures: Vec<Measure>) -> Self {
        let rules = Rules::new(cluster, holders);
        Self { schedule: Schedule::new(&rules, instants), measures, holders: rules.holder_count() }
    }

    pub fn of_raw_usage(cluster: &'a Cluster, instants: &[Time]) -> Self {
        Self::new(cluster, Holders::Associations, instants, vec![Measure::Rate])
    }

    /// Where the measures of one holder and interval begin in a sum. One holder's runs tend to come together.
    #[inline]
    fn place(&self, holder: AssocIndex, interval: usize) -> usize {
        (holder.number() * self.schedule.intervals.len() + interval) * self.measures.len()
    }

    #[inline]
    pub fn add_to(&self, sum: &mut [Charge], run: &ChargedRun, holder: AssocIndex) {
        if self.measures.is_empty() {
            return;
        }
        for (index, interval) in self.schedule.overlapping(run.span) {
            let (payer, charge) = interval.charge(run, holder);
            for (measure, sum) in self.measures.iter().zip(&mut sum[self.place(payer, index)..]) {
                *sum += charge * measure.of(run);
            }
        }
    }

    /// One for each measure.
    pub fn finish(&self, sum: Vec<Charge>) -> Vec<DecayedUsage> {
        let mut all = Vec::new();
        for (offset, measure) in self.measures.iter().enumerate() {
            let mut counts: Vec<(Time, Vec<Charge>)> = Vec::new();
            for (index, interval) in self.schedule.intervals.iter().enumerate() {
                let charges = AssocIndex::all(self.holders).map(|holder| sum[self.place(holder, index) + offset]);
                let before = counts.last().map_or(&[][..], |(_, before)| before);
                counts.push((interval.span.to, interval.close(measure, before, charges.collect())));
            }
            all.push(DecayedUsage { counts });
        }
        all
    }
}

impl Tally for DecayedTally<'_> {
    type Sum = Vec<Charge>;

    fn window(&self) -> Option<Window> {
        self.schedule.window().filter(|_| !self.measures.is_empty())
    }

    fn begin(&self) -> Self::Sum {
        vec![Charge::default(); self.holders * self.schedule.intervals.len() * self.measures.len()]
    }

    #[inline]
    fn add(&self, sum: &mut Self::Sum, run: &ChargedRun) {
        if let Some(assoc) = run.assoc {
            self.add_to(sum, run, assoc);
        }
    }

    fn merge(&self, sum: &mut Self::Sum, other: Self::Sum) {
        add_each(sum, other);
    }
}
