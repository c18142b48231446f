//! Accounts for every CPU-second between what `sacct` adds up to and what `sreport` shows.
//!
//! sreport's figure is worked out again from the runs and reservations, by the rules of slurmdbd's rollup.
//! Whatever still separates it from the saved report, or from the stored rollups, is unexplained.

mod reservations;
pub mod rollups;
pub mod words;

use self::rollups::Rolled;
use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::listing::Sreport;
use crate::model::records::Grain;
use crate::model::run::Source;
use crate::model::run_fields::RunFields;
use crate::model::time::{HOUR, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::store::scan::StoredRun;

const REQUEUED: &str = "REQUEUED";

/// Why sreport's figure is not sacct's, in the order in which they are applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SreportCause {
    /// The parts of runs that lie outside the window.
    Clipping,
    /// Suspended time outside the window, which Elapsed had left out already.
    Suspension,
    /// The hours for which the table that sreport reads has no rows.
    NotRolledUp,
    /// Requeued runs that the rollup skips, for want of an eligible time.
    Requeue,
    /// The hours before a resize that sacct counts again in the run after it.
    Resize,
    /// Other runs that the rollup skips: never eligible, or of no association.
    Skipped,
    /// Reserved CPUs that stood idle, which sreport charges to those who could have used them.
    IdleReservation,
}

impl SreportCause {
    pub const ALL: [Self; 7] = [
        Self::Clipping,
        Self::Suspension,
        Self::NotRolledUp,
        Self::Requeue,
        Self::Resize,
        Self::Skipped,
        Self::IdleReservation,
    ];
}

/// In CPU-seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReconciledSums {
    /// Elapsed x CPUs of the runs that overlap the window, unclipped.
    pub sacct: i64,
    /// What each of `SreportCause::ALL` adds to it.
    pub causes: [i64; SreportCause::ALL.len()],
    /// The part of `sacct` from requeued runs, which sacct shows only with `--duplicates`.
    pub requeued: i64,
    /// The part of the window for which runs were suspended, which neither counts.
    pub suspended: i64,
}

impl ReconciledSums {
    pub fn sreport(&self) -> i64 {
        self.sacct + self.causes.iter().sum::<i64>()
    }

    fn add(&mut self, other: &Self) {
        self.sacct += other.sacct;
        self.requeued += other.requeued;
        self.suspended += other.suspended;
        self.causes.iter_mut().zip(other.causes).for_each(|(sum, seconds)| *sum += seconds);
    }
}

/// An account, descendants included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReconciledRow {
    pub account: Text,
    pub depth: usize,
    pub sums: ReconciledSums,
    /// Slurm's figure less ours; `None` where there is no figure of Slurm's.
    pub unexplained: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Reconciliation {
    pub window: Window,
    /// How much of the window was compared with a figure of Slurm's.
    pub compared_seconds: i64,
    /// The table that sreport reads for this window; `None` if the store has no rollups.
    pub grain: Option<Grain>,
    /// The saved report that was compared with, if it was not the stored rollups.
    pub origin: Option<String>,
    /// The root first.
    pub rows: Vec<ReconciledRow>,
}

impl Reconciliation {
    pub fn unexplained_rows(&self) -> usize {
        self.rows.iter().filter(|row| row.unexplained.is_some_and(|seconds| seconds != 0)).count()
    }
}

/// `window` must begin and end on whole hours, and be that of `report` if there is one.
pub fn reconcile(data: &ClusterData, window: Window, report: Option<&Sreport>) -> Result<Reconciliation> {
    // sreport sums over today's tree, whatever the window.
    let tree = data.cluster.roster.tree_at(Time::NEVER);
    let rolled = Rolled::read(data, window)?;
    let mut sums = own_sums(data, window, &rolled)?;
    let mut accounts = accounts(&tree);
    for assoc in tree.indexes().filter(|&assoc| tree.association(assoc).is_user()).chain(accounts.iter().rev().copied())
    {
        if let Some(parent) = tree[assoc].parent {
            let own = sums[assoc];
            sums[parent].add(&own);
        }
    }
    let stored = rolled.grain.map(|_| tree.totals(&rolled.own_seconds));
    let reported = match report {
        Some(report) => listed(data, &tree, &accounts, &sums, report)?,
        None => tree.indexes().map(|assoc| stored.as_ref().map(|stored| stored[assoc] as i64)).collect(),
    };
    accounts.retain(|&assoc| {
        tree[assoc].live
            || sums[assoc] != ReconciledSums::default()
            || reported[assoc].is_some_and(|seconds| seconds != 0)
    });
    let rounding = report.map_or(0, |report| report.unit / 2);
    let row = |assoc: AssocIndex| {
        let difference = reported[assoc].map(|seconds| seconds - sums[assoc].sreport());
        let unexplained = difference.map(|seconds| if seconds.abs() <= rounding { 0 } else { seconds });
        ReconciledRow {
            account: tree.association(assoc).account.clone(),
            depth: tree[assoc].depth,
            sums: sums[assoc],
            unexplained,
        }
    };
    let origin = report.map(|report| report.origin.clone());
    // In the hours that have no rollup, both sides count nothing, which is no agreement.
    let has_figures = report.is_some() || rolled.grain.is_some();
    let compared_seconds = rolled.stretches.iter().filter(|_| has_figures).map(|stretch| stretch.seconds()).sum();
    let rows = accounts.into_iter().map(row).collect();
    Ok(Reconciliation { window, compared_seconds, grain: rolled.grain, origin, rows })
}

/// Depth first, deleted ones included.
fn accounts(tree: &Tree) -> Vec<AssocIndex> {
    let mut accounts: Vec<AssocIndex> = tree.indexes().filter(|&assoc| !tree.association(assoc).is_user()).collect();
    accounts.sort_by_cached_key(|&assoc| tree.path_up(assoc).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>());
    accounts
}

/// By association: the report's figure.
fn listed(
    data: &ClusterData,
    tree: &Tree,
    accounts: &[AssocIndex],
    sums: &[ReconciledSums],
    report: &Sreport,
) -> Result<Vec<Option<i64>>> {
    let mut listed: Vec<Option<i64>> = vec![None; tree.size()];
    let name = |assoc: AssocIndex| &tree.association(assoc).account;
    for (label, seconds) in &report.accounts {
        let by_figure = || {
            let free = accounts.iter().copied().filter(|&assoc| listed[assoc].is_none() && label.fits(name(assoc)));
            free.min_by_key(|&assoc| (sums[assoc].sreport() - seconds).abs())
        };
        let assoc =
            data.cluster.roster.find(&AssocKey::of_account(&label.text)).or_else(by_figure).ok_or_else(|| {
                Error::new(format!(
                    "{} has the account '{}', which {} does not",
                    report.origin, label.text, data.cluster.name
                ))
                .hint("is it from another cluster? If not, pull first")
            })?;
        if listed[assoc].replace(*seconds).is_some() {
            return Err(Error::new(format!("{} lists the account '{}' twice", report.origin, label.text))
                .hint("keep the columns Cluster and TRES Name, and give one report at a time"));
        }
    }
    // A whole report leaves out only the accounts that used nothing. One for chosen accounts lacks the root.
    if listed[Tree::ROOT].is_some() || report.accounts.is_empty() {
        listed.iter_mut().for_each(|seconds| *seconds = seconds.or(Some(0)));
    }
    Ok(listed)
}

/// By association, without descendants.
fn own_sums(data: &ClusterData, window: Window, rolled: &Rolled) -> Result<Vec<ReconciledSums>> {
    let (cluster, size) = (&data.cluster, data.cluster.roster.histories().len());
    let rules = Rules { window, rolled, view: data.view()? };
    let step = |(sums, uses): &mut (Vec<ReconciledSums>, Vec<(i64, Window)>), run: &StoredRun| {
        let Some(span) = rules.span(run) else { return };
        let payer = rules.view.payer_in_sreport(run);
        let assoc = payer.or_else(|| cluster.roster.find(&AssocKey::of_account(run.account()))).unwrap_or(Tree::ROOT);
        sums[assoc].add(&rules.sums(run, span, payer.is_some()));
        uses.extend(run.reservation_id().map(|id| (id, rules.selected(run, span))));
    };
    let (mut sums, mut uses) = (vec![ReconciledSums::default(); size], Vec::new());
    let begin = || (vec![ReconciledSums::default(); size], Vec::new());
    for (part, more) in data.fold_rows(window, begin, step)? {
        sums.iter_mut().zip(&part).for_each(|(sum, part)| sum.add(part));
        uses.extend(more);
    }
    for (assoc, seconds) in reservations::idle_charges(data, rolled, &uses)? {
        sums[assoc].causes[SreportCause::IdleReservation as usize] += seconds;
    }
    Ok(sums)
}

/// How sacct and the rollup each count one run.
struct Rules<'a> {
    window: Window,
    rolled: &'a Rolled,
    view: RunView<'a>,
}

impl Rules<'_> {
    /// The run's times as they are stored, if it held CPUs within the window.
    fn span(&self, run: &StoredRun) -> Option<Window> {
        let span = self.view.span_in_sreport(run)?;
        (run.cpus()? > 0 && span.clip(self.window).seconds() > 0).then_some(span)
    }

    /// The part that the rollup picks up: from the hour in which the run became eligible.
    fn selected(&self, run: &StoredRun, span: Window) -> Window {
        // Only in slurmdbd's own rows does a missing eligible time mean that there is none.
        let assumed =
            || if run.is_from(Source::Slurmdbd) { Time::NEVER } else { self.view.resumed_at(run).unwrap_or(span.from) };
        let eligible = run.eligible().unwrap_or_else(assumed);
        span.clip(Window::new(eligible - (eligible - self.window.from).rem_euclid(HOUR), Time::NEVER))
    }

    fn sums(&self, run: &StoredRun, span: Window, has_payer: bool) -> ReconciledSums {
        let cpus = run.cpus().unwrap_or(0);
        let active = |part: Window| cpus * run.active_seconds(span, part).round() as i64;
        let rolled = |part: Window| self.rolled.parts_of(part).map(active).sum::<i64>();
        let (elapsed, inside, counted) = (active(span), active(self.window), rolled(span));
        let clipping = cpus * (span.clip(self.window).seconds() - span.seconds());
        let is_requeued = run.state() == REQUEUED;
        let (skipper, selected) = match has_payer {
            false => (SreportCause::Skipped, 0),
            true if self.view.resumed_at(run).is_some() => (SreportCause::Resize, rolled(self.selected(run, span))),
            true => (
                if is_requeued { SreportCause::Requeue } else { SreportCause::Skipped },
                rolled(self.selected(run, span)),
            ),
        };
        let mut causes = [0; SreportCause::ALL.len()];
        causes[SreportCause::Clipping as usize] = clipping;
        causes[SreportCause::Suspension as usize] = inside - elapsed - clipping;
        causes[SreportCause::NotRolledUp as usize] = counted - inside;
        causes[skipper as usize] = selected - counted;
        let suspended = cpus * span.clip(self.window).seconds() - inside;
        ReconciledSums { sacct: elapsed, causes, requeued: if is_requeued { elapsed } else { 0 }, suspended }
    }
}
