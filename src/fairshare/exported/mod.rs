//! What exported values do on a cluster: the factor that jobs really get, and whether the values are still good.

pub mod words;

use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::journal::JournalEntry;
use crate::model::limits::Limit;
use crate::model::plan::{Plan, PlanKind, Setting};
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::{Hours, Seconds};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority;

/// The factors that priorities or exported shares give jobs, which `sshare` may not show.
pub struct InForce<'a> {
    pub way: Way,
    /// The apply behind it; none for priorities that were set by hand.
    pub export: Option<&'a JournalEntry>,
    /// By `AssocIndex`.
    pub factors: Vec<Option<f64>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    /// Association priorities, with no weight on fairshare.
    Instead,
    /// Association priorities, and fairshare too.
    Beside,
    /// Exported priorities that have no weight.
    Unweighted,
    /// Exported shares, with the controller's dampening if that is not slurm.conf's.
    Shares(Option<f64>),
}

impl InForce<'_> {
    /// The factor by which the association's jobs are ordered, where that may not be `sshare`'s.
    pub fn factor(&self, assoc: AssocIndex) -> Option<f64> {
        self.factors[assoc].filter(|_| self.way != Way::Unweighted)
    }
}

/// The apply of this kind that held at `at`. One made since the last pull counts from the data's end.
fn export_at(cluster: &Cluster, kind: PlanKind, at: Time) -> Option<&JournalEntry> {
    cluster.journal.in_force(kind).filter(|entry| entry.at <= at || at >= cluster.as_of)
}

/// `None` where Slurm's own fairshare, from the administrators' shares, is all there is to tell.
pub fn in_force<'a>(snapshot: &Snapshot<'a>) -> Result<Option<InForce<'a>>> {
    let (cluster, settings) = (snapshot.cluster, snapshot.settings);
    let [priorities, shares] = [PlanKind::Priority, PlanKind::Shares].map(|kind| export_at(cluster, kind, snapshot.at));
    let is_weighted = settings.weight("assoc") > 0.0;
    if settings.basic_priority || !(is_weighted || priorities.is_some() || shares.is_some()) {
        return Ok(None);
    }
    let tree = cluster.with_unseen_writes(Tree::clone(&snapshot.tree), snapshot.at);
    let own: Vec<_> = tree.indexes().map(|assoc| tree.association(assoc).priority).collect();
    let way = match (is_weighted && tree.walk().any(|assoc| own[assoc].is_some()), shares, priorities) {
        (true, ..) if priority::replaces_fairshare(settings) => Way::Instead,
        (true, ..) => Way::Beside,
        (_, Some(_), _) => Way::Shares(cluster.journal.dampening().filter(|&factor| factor != settings.dampening)),
        (_, _, Some(_)) => Way::Unweighted,
        _ => return Ok(None),
    };
    Ok(Some(if let Way::Shares(dampening) = way {
        let results = slurm_with(snapshot, tree, dampening.unwrap_or(settings.dampening))?;
        InForce { way, export: shares, factors: results.iter().map(|result| result.fairshare).collect() }
    } else {
        InForce { way, export: priorities, factors: priority::factors(&tree, &own).into_iter().map(Some).collect() }
    }))
}

/// The factors that Slurm would give the snapshot's usage with other shares and dampening.
pub fn slurm_with(snapshot: &Snapshot, tree: Tree, dampening: f64) -> Result<Vec<FairshareResult>> {
    let settings = Settings { dampening, ..snapshot.settings.clone() };
    let mut changed = snapshot.clone();
    (changed.tree, changed.settings) = (tree.into(), &settings);
    Formula::Slurm.results(&changed)
}

/// Whether the association's `GrpTRESMins` are all sfair's, which make up for decay.
pub fn has_exported_limits(cluster: &Cluster, tree: &Tree, assoc: AssocIndex) -> bool {
    let association = tree.association(assoc);
    let mut minutes = association.limits.per_tres(Limit::GrpTRESMins).into_iter().flat_map(|all| all.iter());
    minutes.all(|(tres, count)| {
        let slot = (association.key(), Setting::Minutes(tres.into()));
        cluster.journal.original(&slot, Some(count).into()).is_some_and(|original| original.number() != Some(count))
    })
}

/// Exported values that no longer say what they were meant to.
#[derive(Debug, Clone, PartialEq)]
pub struct Stale {
    pub kind: PlanKind,
    pub source: String,
    pub why: Staleness,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Staleness {
    /// The apply was cut short.
    Unfinished,
    /// Their usage is this many seconds old.
    Old(i64),
    /// Their period ended this many seconds ago.
    PeriodEnded(i64),
}

/// Hand-set values never go stale.
pub fn stale(cluster: &Cluster, at: Time, max_age: Hours) -> Vec<Stale> {
    let why = |entry: &JournalEntry| {
        let ended = entry.plan.period_end_time().filter(|&end| end <= at);
        let age = entry.plan.usage_time().map(|usage| at - usage).filter(|&age| Seconds::from(age) > max_age.seconds());
        let unfinished = (!entry.finished).then_some(Staleness::Unfinished);
        unfinished.or(ended.map(|end| Staleness::PeriodEnded(at - end))).or(age.map(Staleness::Old))
    };
    let stale = |entry: &JournalEntry| {
        let Plan { kind, source, .. } = &entry.plan;
        Some(Stale { kind: *kind, source: source.clone(), why: why(entry)? })
    };
    PlanKind::ALL.into_iter().filter_map(|kind| export_at(cluster, kind, at)).filter_map(stale).collect()
}
