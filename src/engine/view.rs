//! What a run's row means: who pays, when it held resources, and when it waited. Every reader of runs asks here.

use foldhash::HashMap;

use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::pbs::Entity;
use crate::model::run::{Resizes, Source, suspensions};
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};

/// The seconds for which Slurm keeps a requeued job back, by default.
const REQUEUE_DELAY: std::ops::RangeInclusive<i64> = 120..=122;
/// A pull asks squeue within this many seconds of its as-of time.
const SAME_PULL: i64 = 120;

pub struct RunView<'a> {
    pub cluster: &'a Cluster,
    resizes: Resizes,
    /// In a PBS tree from `resource_group`: what its leaves stand for, and each association by name.
    pbs_leaves: Option<(Entity, HashMap<Text, AssocIndex>)>,
}

/// What a job that is in the queue is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Pending,
    /// Or suspended.
    Running,
}

impl<'a> RunView<'a> {
    pub fn new(cluster: &'a Cluster, resizes: Resizes) -> Self {
        Self { cluster, resizes, pbs_leaves: pbs_leaves(cluster) }
    }

    /// The association that the run is charged to, or will be.
    #[inline]
    pub fn payer(&self, run: &impl RunFields) -> Option<AssocIndex> {
        self.payer_with(run, || self.payer_by_names(run))
    }

    /// As `payer`, for a caller that remembers the answers of `payer_by_names`.
    #[inline]
    pub(super) fn payer_with(
        &self,
        run: &impl RunFields,
        by_names: impl FnOnce() -> Option<AssocIndex>,
    ) -> Option<AssocIndex> {
        match run.assoc_id() {
            // Where associations are not enforced, a job can run without one, and no one is charged.
            Some(0) => None,
            id => id.and_then(|id| self.cluster.roster.find_id(id)).or_else(by_names),
        }
    }

    pub(super) fn payer_by_names(&self, run: &impl RunFields) -> Option<AssocIndex> {
        let Some((entity, leaves)) = &self.pbs_leaves else {
            return self.cluster.roster.payer(run.account(), run.user(), run.partition());
        };
        leaves.get(&entity.of(&run.owner(), |name| leaves.contains_key(name))).copied()
    }

    /// As `payer`, but sreport never falls back on names where slurmdbd gave an id.
    pub fn payer_in_sreport(&self, run: &impl RunFields) -> Option<AssocIndex> {
        let is_reused = || run.assoc_id().is_some_and(|id| self.cluster.roster.is_reused(id));
        self.payer_with(run, || {
            if run.is_from(Source::Slurmdbd) && !is_reused() { None } else { self.payer_by_names(run) }
        })
    }

    /// The account that the run is under in the tree. PBS places a job by its user, group or queue.
    pub fn account<'r>(&'r self, run: &'r impl RunFields) -> &'r str {
        let payer = self.pbs_leaves.as_ref().and_then(|_| self.payer(run));
        payer.map_or_else(|| run.account(), |payer| &self.cluster.roster.latest(payer).account)
    }

    /// The time of the resize from which the run carries on, if it does.
    #[inline]
    pub fn resumed_at(&self, run: &(impl RunFields + ?Sized)) -> Option<Time> {
        // Reading the id and the submit time decodes their columns, which a store without resizes can skip.
        if self.resizes.is_empty() {
            return None;
        }
        run.submit().filter(|&submit| self.resizes.contains(&(run.job_id(), submit)))
    }

    /// After a resize, the new row's start can revert to the job's first start.
    #[inline]
    fn true_start(&self, run: &impl RunFields) -> Option<Time> {
        run.start().map(|start| self.resumed_at(run).map_or(start, |resized| resized.max(start)))
    }

    /// From the run's true start to its end, or to the as-of time while it runs. `None` if it has not started.
    #[inline]
    pub fn span(&self, run: &impl RunFields) -> Option<Window> {
        Some(Window::new(self.true_start(run)?, self.end(run).unwrap_or(self.cluster.as_of)))
    }

    /// `None` while the job waits or runs.
    #[inline]
    pub fn end(&self, run: &impl RunFields) -> Option<Time> {
        run.end().or_else(|| self.lost_end(run))
    }

    /// For a runaway: the latest time at which Slurm can have ended it. Its row is open, but that time is past.
    pub fn lost_end(&self, run: &impl RunFields) -> Option<Time> {
        if run.end().is_some() { None } else { self.latest_end(run).filter(|&end| end < self.cluster.as_of) }
    }

    /// The time by which Slurm has killed a run that is over its time limit. `None` if it never does.
    pub fn latest_end(&self, run: &impl RunFields) -> Option<Time> {
        let (cluster, start) = (self.cluster, self.true_start(run)?);
        let grace = cluster.settings.at(cluster.as_of).grace(run.partition())?;
        let mut end = start + self.time_limit(run)?.min(Time::NEVER.0) + grace;
        // A job's time does not run while it is suspended.
        if run.suspensions().is_empty() {
            end = end + run.suspended_seconds().unwrap_or(0).clamp(0, Time::NEVER.0);
        }
        for suspension in suspensions(run.suspensions()) {
            if suspension.from < end {
                end = end + suspension.seconds();
            }
        }
        // While slurmctld is down, no job is killed.
        Some(cluster.outage_at(end).map_or(end, |outage| outage.to + grace))
    }

    /// The run's times as sacct and sreport take them: as they are stored, and up to now while it is open.
    pub fn span_in_sreport(&self, run: &impl RunFields) -> Option<Window> {
        Some(Window::new(run.start()?, run.end().unwrap_or(self.cluster.as_of)))
    }

    /// In seconds: the run's own time limit, or else its partition's.
    pub fn time_limit(&self, run: &impl RunFields) -> Option<i64> {
        let settings = self.cluster.settings.at(self.cluster.as_of);
        run.time_limit_seconds().or_else(|| settings.partitions.get(run.partition())?.max_time)
    }

    /// Whether the job was given nodes, if only for no time. One that is cancelled as it waits gets a start too.
    pub fn has_run(&self, run: &(impl RunFields + ?Sized)) -> bool {
        let was_placed = || !run.node_list().is_empty() || !run.state().starts_with("CANCELLED");
        run.start().is_some() && (run.start() != run.end() || (!run.tres_alloc().is_empty() && was_placed()))
    }

    /// Whether the run still waits, and its `seen_` fields are from the last pull.
    pub fn is_seen_now(&self, run: &(impl RunFields + ?Sized)) -> bool {
        run.start().or(run.end()).is_none() && run.seen_waiting() >= Some(self.cluster.as_of - SAME_PULL)
    }

    /// Whether a job that has not run is held or dependent, although its row may have an eligible time.
    fn is_kept_out(&self, run: &(impl RunFields + ?Sized)) -> bool {
        if self.is_seen_now(run) {
            return run.seen_priority() == Some(0) || run.seen_reason().starts_with("Dependency");
        }
        // sacct's text may lack the field of the eligible time, so an empty one needs a second sign.
        if run.eligible().is_none() {
            let mut options = run.submit_options().split([' ', '=']);
            return options.any(|name| ["begin", "dependency", "hold"].contains(&name))
                || ["Dependency", "JobHeld"].iter().any(|word| run.reason().starts_with(word));
        }
        // A job that is requeued and held gets the eligible time of any requeued job, and keeps it until it is released.
        let delay = || Some(run.eligible()? - run.submit()?);
        let is_ahead = run.eligible() > Some(self.cluster.as_of);
        run.priority() == Some(0) && (is_ahead || delay().is_some_and(|delay| REQUEUE_DELAY.contains(&delay)))
    }

    /// The time in which only the queue kept the run from starting: not a hold, a dependency or a begin time.
    /// It ends at `Time::NEVER` while the run still waits. A run that carries on from a resize did not wait.
    pub fn wait(&self, run: &(impl RunFields + ?Sized)) -> Option<Window> {
        let has_run = self.has_run(run);
        if !has_run && self.is_kept_out(run) {
            return None;
        }
        // In slurmdbd's own rows and PBS's, a job without an eligible time was held. A requeue also wipes that time.
        let tells_holds = run.is_from(Source::Slurmdbd) || (run.is_from(Source::Pbs) && run.start().is_none());
        let since = run.eligible().or_else(|| run.submit().filter(|_| has_run || !tells_holds))?;
        let until = run.start().or(run.end()).unwrap_or(Time::NEVER);
        self.resumed_at(run).is_none().then(|| Window::new(since, until))
    }

    /// `None` before the run was submitted and from its end on. `at` is no later than the as-of time.
    pub fn phase_at(&self, run: &impl RunFields, at: Time) -> Option<Phase> {
        if run.submit().or(run.start())? > at || self.end(run).is_some_and(|end| end <= at) {
            return None;
        }
        Some(if run.start().is_some_and(|start| start <= at) { Phase::Running } else { Phase::Pending })
    }
}

fn pbs_leaves(cluster: &Cluster) -> Option<(Entity, HashMap<Text, AssocIndex>)> {
    let entity = cluster.settings.last().value.pbs.as_ref().filter(|_| cluster.has_pbs_tree())?.entity;
    let mut rows: Vec<_> = cluster.roster.all().collect();
    // Where two have one name, the later entry wins. So live ones and those of the right kind go last.
    rows.sort_by_key(|(assoc, row)| (*assoc != Tree::ROOT, !row.deleted, row.is_user() == entity.is_personal()));
    Some((entity, rows.into_iter().map(|(assoc, row)| (row.name().clone(), assoc)).collect()))
}
