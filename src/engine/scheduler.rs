//! The rules by which the cluster's scheduler, Slurm or PBS, charges one run.

use super::charged::ChargedRun;
use super::pbs::PbsRules;
use super::schedule::{Holders, Rules, Schedule};
use crate::model::cluster::Cluster;
use crate::model::time::Time;
use crate::model::tree::AssocIndex;

/// As things stand at one instant.
pub enum Scheduler<'a> {
    Slurm(Schedule<'a>),
    Pbs(PbsRules, Time),
}

impl<'a> Scheduler<'a> {
    pub fn at(cluster: &'a Cluster, at: Time) -> Self {
        match PbsRules::at(cluster, at) {
            Some(rules) => Self::Pbs(rules, at),
            None => Self::Slurm(Schedule::new(&Rules::new(cluster, Holders::Associations), &[at])),
        }
    }

    /// What one second of `run` adds, before its usage factor.
    pub fn rate(&self, run: &ChargedRun) -> f64 {
        match self {
            Self::Slurm(_) => run.priced.rate.per_second,
            Self::Pbs(rules, _) => rules.rate(run),
        }
    }

    /// The part of the raw usage of `assoc` that is from `run`.
    pub fn left_of(&self, run: &ChargedRun, assoc: AssocIndex) -> f64 {
        match self {
            Self::Slurm(schedule) => schedule.left_of(run, assoc),
            Self::Pbs(rules, at) => rules.left_of(run, *at),
        }
    }
}
