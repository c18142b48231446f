//! slurmctld's counters, one calculation period at a time, for a caller whose next runs depend on the last result.
//!
//! It shares its intervals with `DecayedTally`, and so its rules for resets, eras, handovers and outages.

use super::charged::ChargedRun;
use super::schedule::{Holders, Interval, Measure, Rules};
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::policy::charge::Charge;

pub struct Stepper<'a> {
    rules: Rules<'a>,
    measure: Measure,
    /// The period that runs are being added to.
    period: Interval<'a>,
    charges: Vec<Charge>,
    /// Each association's own count at the end of the period before.
    pub counts: Vec<Charge>,
}

impl<'a> Stepper<'a> {
    /// The first period begins at `from`, with nothing on the counters.
    pub fn new(cluster: &'a Cluster, measure: Measure, from: Time) -> Self {
        let rules = Rules::new(cluster, Holders::Associations);
        let zeros = vec![Charge::default(); rules.holder_count()];
        Self { period: rules.period_from(from), rules, measure, charges: zeros.clone(), counts: zeros }
    }

    pub fn period(&self) -> Window {
        self.period.span
    }

    /// Charges the part of `run` that lies within the current period.
    pub fn add(&mut self, run: &ChargedRun) {
        if let Some(assoc) = run.assoc.filter(|_| run.span.clip(self.period()).seconds() > 0) {
            let (payer, charge) = self.period.charge(run, assoc);
            self.charges[payer] += charge * self.measure.of(run);
        }
    }

    /// Ends the current period, and begins the next.
    pub fn step(&mut self) {
        let charges = std::mem::replace(&mut self.charges, vec![Charge::default(); self.counts.len()]);
        self.counts = self.period.close(&self.measure, &self.counts, charges);
        self.period = self.rules.period_from(self.period().to);
    }
}

impl<'a> Rules<'a> {
    /// The calculation period that begins at `from`. A whole outage is one period.
    fn period_from(&self, from: Time) -> Interval<'a> {
        let usual = Window::new(from, from + self.cluster.settings.at(from).calc_period);
        self.interval(match self.cluster.outages.iter().find(|outage| (from..usual.to).contains(&outage.from)) {
            Some(outage) if outage.from == from => *outage,
            Some(outage) => Window::new(from, outage.from),
            None => usual,
        })
    }
}
