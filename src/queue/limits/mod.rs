//! Limits and their use at one instant, for any number of users, accounts and jobs, from one scan.

pub mod listing;
pub mod pending;

pub mod words;

use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::Job;
use crate::engine::queue::limits;
pub use crate::engine::queue::limits::kept::CountersFor;
use crate::engine::queue::limits::kept::Kept;
use crate::engine::queue::limits::spent::{SpentSums, SpentTally};
use crate::engine::view::RunView;
use crate::model::error::Result;
use crate::model::qos::Qos;
use crate::model::time::Time;
use crate::model::tres::CPU;
use crate::policy::limits::Controller;

/// The limits of a cluster, what has been used of them, and the jobs that wait.
pub struct LimitState<'a> {
    pub controller: Controller<'a>,
    view: RunView<'a>,
    /// In order of id.
    pending: Vec<Job>,
    runaway_note: Option<String>,
}

/// A `LimitState` that still needs its scan of the runs.
pub struct Unscanned<'a> {
    data: &'a ClusterData,
    controller: Controller<'a>,
    kept: Kept,
    pub spent: SpentTally<'a>,
}

impl<'a> Unscanned<'a> {
    pub fn new(data: &'a ClusterData, at: Time, wanted: CountersFor) -> Self {
        let controller = limits::controller(&data.cluster, at, wanted);
        let kept = Kept::new(&controller, wanted);
        Self { data, spent: SpentTally::new(&controller, &kept), controller, kept }
    }

    /// `sums` are what `spent` has added up.
    pub fn finish(self, sums: SpentSums) -> Result<LimitState<'a>> {
        let Self { data, mut controller, kept, spent } = self;
        spent.finish(sums, &mut controller);
        limits::find_fairshare_points(data, &mut controller)?;
        let pending = limits::count_jobs(data, &mut controller, &kept)?;
        Ok(LimitState { runaway_note: data.runaway_note(controller.at)?, controller, view: data.view()?, pending })
    }
}

impl<'a> LimitState<'a> {
    pub fn new(data: &'a ClusterData, at: Time, wanted: CountersFor) -> Result<Self> {
        let unscanned = Unscanned::new(data, at, wanted);
        let (sums, _) = data.tally(&unscanned.spent)?;
        unscanned.finish(sums)
    }

    /// What the reader should know before trusting a verdict.
    pub fn notes(&self) -> Vec<String> {
        self.runaway_note.iter().cloned().chain(self.notes_for_users()).collect()
    }

    /// Those of the notes that name no one's job.
    pub fn notes_for_users(&self) -> Vec<String> {
        let Controller { cluster, at, settings, .. } = self.controller;
        let name = &cluster.name;
        let notes = [
            cluster.export_note(),
            settings.pbs.as_ref().map(|_| format!("{name} is a PBS cluster, whose limits sfair does not read")),
            settings.assumed.then(|| {
                format!(
                    "{name}: assuming that limits are enforced, without `safe`, and that usage has a half-life of 7 days; \
                     give the real settings to pull or import with --slurm-conf"
                )
            }),
            settings.partitions.is_empty().then(|| format!("{name}: no partition is known, so neither are their limits or QOS")),
            (!settings.enforces("limits")).then(|| {
                format!("{name}: AccountingStorageEnforce lacks `limits`, so Slurm applies only the partitions' own limits")
            }),
            cluster.qos.is_empty().then(|| {
                format!("{name}: no QOS is known, so neither are their limits; `sfair pull` or `sfair import sacctmgr` gets them")
            }),
            (at > cluster.as_of).then(|| {
                format!("the data ends on {}; no job is counted after that", cluster.as_of.spoken(cluster.zone))
            }),
        ];
        let is_unsized = |qos: &&Qos| qos.has_flag("Relative") && self.controller.percent_of(qos, CPU, 100).is_none();
        let relative = cluster.qos.keys().filter_map(|qos| self.controller.qos(qos)).filter(is_unsized).map(|qos| {
            format!(
                "{name}: the TRES limits of QOS {} are left out: they are relative to a size that is not known",
                qos.name
            )
        });
        notes.into_iter().flatten().chain(relative).chain(settings.faults(name)).collect()
    }
}
