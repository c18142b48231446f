//! Limits and their use at one instant, for any number of users, accounts and jobs, from one scan.

mod kept;
pub mod listing;
pub mod pending;
mod queue;
mod spent;
pub mod words;

use std::collections::BTreeSet;

pub use self::kept::CountersFor;
use self::kept::Kept;
use self::queue::JobsUnderLimits;
use self::spent::{SpentSums, SpentTally};
use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::limits::LimitValue;
use crate::model::qos::Qos;
use crate::model::time::Time;
use crate::model::tree::Tree;
use crate::model::tres::{BILLING, CPU, MEM, NODE};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Counters;

/// The limits of a cluster, what has been used of them, and the jobs that wait.
pub struct LimitState<'a> {
    pub controller: Controller<'a>,
    view: RunView<'a>,
    queue: JobsUnderLimits,
    runaway_note: Option<String>,
}

/// A `LimitState` that still needs its scan of the runs.
pub struct Unscanned<'a> {
    data: &'a ClusterData,
    controller: Controller<'a>,
    kept: Kept,
    tres: Vec<Text>,
    pub spent: SpentTally<'a>,
}

impl<'a> Unscanned<'a> {
    pub fn new(data: &'a ClusterData, at: Time, wanted: CountersFor) -> Self {
        let cluster = &data.cluster;
        let tree = cluster.roster.tree_at(at);
        let tres = counted_tres(cluster, &tree, at, wanted);
        let controller =
            Controller { cluster, at, tree, settings: cluster.settings.at(at), counters: Counters::default() };
        let kept = Kept::new(&controller, wanted);
        let spent = SpentTally::new(&controller, &kept, &tres);
        Self { data, controller, kept, tres, spent }
    }

    /// `sums` are what `spent` has added up.
    pub fn finish(self, sums: SpentSums) -> Result<LimitState<'a>> {
        let Self { data, controller, kept, tres, spent } = self;
        let mut counters = Counters { tres, ..Counters::default() };
        spent.finish(sums, &controller.tree, &mut counters);
        let view = data.view()?;
        let queue = JobsUnderLimits::read(data, &view, controller.at, &kept)?;
        queue.count(&controller, &kept, &mut counters);
        let runaway_note = data.runaway_note(controller.at)?;
        Ok(LimitState { runaway_note, controller: Controller { counters, ..controller }, view, queue })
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
        let Controller { cluster, at, settings, .. } = self.controller;
        let name = &cluster.name;
        let notes = [
            cluster.export_note(),
            self.runaway_note.clone(),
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

/// The TRES that some limit names or, for everything, that the cluster has.
fn counted_tres(cluster: &Cluster, tree: &Tree, at: Time, wanted: CountersFor) -> Vec<Text> {
    let of_qos = cluster.qos.values().map(|history| &history.at(at).limits);
    let all_limits = tree.indexes().map(|assoc| &tree.association(assoc).limits).chain(of_qos);
    let mut names = BTreeSet::<&str>::new();
    for value in all_limits.flat_map(|limits| limits.0.values()) {
        if let LimitValue::PerTres(tres) = value {
            names.extend(tres.iter().map(|(name, _)| name));
        }
    }
    if wanted == CountersFor::Everything {
        let partitions = cluster.settings.at(at).partitions.values().map(|partition| &partition.size);
        let sizes = cluster.sizes.iter().map(|event| &event.tres).chain(partitions);
        names.extend(sizes.flat_map(|tres| tres.iter()).filter(|(_, count)| *count > 0).map(|(name, _)| name));
        names.extend([CPU, MEM, NODE, BILLING]);
    }
    names.into_iter().map(Text::from).collect()
}
