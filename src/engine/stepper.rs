//! slurmctld's counters, one step at a time, for a caller whose next runs depend on the last result.
//!
//! It shares its intervals with `DecayedTally`, and so its rules for resets, eras, handovers and outages.

use super::charged::ChargedRun;
use super::schedule::{Holders, Measure, Rules};
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::policy::charge::Charge;

pub struct Stepper<'a> {
    rules: Rules<'a>,
    measure: Measure,
    pub now: Time,
    /// Each association's own count at `now`.
    pub counts: Vec<Charge>,
}

impl<'a> Stepper<'a> {
    pub fn new(cluster: &'a Cluster, measure: Measure, now: Time, counts: Vec<Charge>) -> Self {
        Self { rules: Rules::new(cluster, Holders::Associations), measure, now, counts }
    }

    /// Moves on to the end of a later calculation period, and charges the parts of `runs` that lie on the way.
    pub fn step(&mut self, to: Time, runs: &[ChargedRun]) {
        if to <= self.now {
            return;
        }
        let (interval, mut charges) =
            (self.rules.interval(Window::new(self.now, to)), vec![Charge::default(); self.counts.len()]);
        for run in runs {
            if let Some(assoc) = run.assoc.filter(|_| run.span.clip(interval.span).seconds() > 0) {
                let (payer, charge) = interval.charge(run, assoc);
                charges[payer] += charge * self.measure.of(run);
            }
        }
        (self.now, self.counts) = (to, interval.close(&self.measure, &self.counts, charges));
    }
}
