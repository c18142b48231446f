//! Everything that a report shows about one cluster, from a handful of scans.

pub mod changes;
pub mod news;
pub mod origin;
pub mod trend;
pub mod waiting;

use std::collections::BTreeMap;

use foldhash::HashMap;

use self::changes::Change;
use self::news::Summary;
use self::origin::Origin;
use self::trend::{IN_FORCE, Trend};
use self::waiting::Waits;
use super::audit::Audit;
use super::budgets::{self, Detail, Statement};
use super::explain::Explainer;
use super::guarantees::{Shortfalls, shortfalls};
use super::limits::{CountersFor, LimitState};
use super::reconcile::{self, Reconciliation, rollups};
use super::statement::{self, document::Statements};
use super::usage::{self, Group, Key, Question};
use crate::engine::data::{ClusterData, Runaway};
use crate::engine::timeline::Timeline;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::guarantee::Guarantee;
use crate::model::time::{DAY, HOUR, Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::levels::{Levels, ratio};
use crate::policy::formula::snapshot::Snapshot;

/// Charts go back this far, which covers the whole of any month.
const DAYS_SHOWN: i64 = 31;
/// How the keys of the findings that rest on budgets begin.
const ON_BUDGETS: [&str; 2] = ["budget/", "shares-out-of-line/"];

pub struct Report<'a> {
    pub snapshot: Snapshot<'a>,
    pub origin: Origin,
    /// Each association's part of the whole cluster's shares.
    pub targets: Vec<f64>,
    /// What the charts cover; it ends at the report's instant.
    pub window: Window,
    pub trend: Trend,
    /// Each account's usage by day, descendants included.
    pub daily: BTreeMap<Text, Vec<DayOfUsage>>,
    /// The CPU-seconds of each account's users, descendants included, the largest first.
    pub users: BTreeMap<Text, Vec<(Text, f64)>>,
    pub waits: HashMap<Text, Waits>,
    pub changes: Vec<Change>,
    pub explainer: Explainer<'a>,
    pub statement: Statement,
    pub ledgers: Statements,
    /// Why the config file's budget sheet cannot be used. `statement` then has no balances.
    pub sheet_fault: Option<&'a Error>,
    /// Those whose time limit had passed by the report's instant.
    pub runaways: Vec<Runaway>,
    /// Only where guarantees are set.
    pub shortfalls: Option<Shortfalls>,
    pub limits: LimitState<'a>,
    /// Only where the store has slurmdbd's rollups for the window.
    pub reconciliation: Option<Reconciliation>,
    pub notes: Vec<String>,
}

pub struct DayOfUsage {
    pub start: Time,
    pub runs: u64,
    /// CPU, GPU and billing seconds.
    pub seconds: [f64; 3],
}

/// A report with what was found in it, and what the last one said.
pub struct Dossier<'a> {
    pub report: Report<'a>,
    pub audit: Option<Audit>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub summary: Summary,
    pub before: Option<Summary>,
}

impl<'a> Dossier<'a> {
    pub fn new(report: Report<'a>, audit: Option<Audit>, findings: Vec<Finding>, before: Option<Summary>) -> Self {
        let factors = report
            .accounts()
            .filter_map(|assoc| Some((report.name(assoc).clone(), report.trend.now(IN_FORCE, assoc)?.middle())));
        let mut summary = Summary::new(
            &report.snapshot.cluster.name,
            report.snapshot.at,
            &findings,
            factors.collect(),
            before.as_ref(),
        );
        if let Some(before) = before.as_ref().filter(|_| report.sheet_fault.is_some()) {
            // Nothing has shown these to be cleared.
            let on_budgets =
                before.findings.iter().filter(|(key, _)| ON_BUDGETS.iter().any(|kind| key.starts_with(kind)));
            summary.findings.extend(on_budgets.map(|(key, open)| (key.clone(), open.clone())));
        }
        Self { report, audit, findings, summary, before }
    }
}

impl<'a> Report<'a> {
    /// Compares the formula in force with `wanted` or, if that is empty, with those that suit the cluster.
    pub fn new(
        data: &'a ClusterData,
        at: Time,
        wanted: &[Formula],
        site: &[Formula],
        guarantees: &[Guarantee],
    ) -> Result<Self> {
        let cluster = &data.cluster;
        let first = (at - DAYS_SHOWN * DAY).max(data.extent().from).min(at - 1);
        let window = Window::new(Period::Day.around(first, cluster.zone).from, at);
        let instants = Trend::instants(window, cluster.zone);
        let mut formulas = formulas(cluster, wanted, site);
        formulas.retain(|formula| data.sheet_fault().is_none() || !formula.needs().budgets);
        let timeline = Timeline::new(data, &instants, &formulas)?;
        let snapshot = timeline.snapshot(at);
        let has_budgets = snapshot.spending.iter().any(Option::is_some);
        formulas.retain(|formula| has_budgets || !formula.needs().budgets);
        let mut notes = timeline.notes.clone();
        notes.extend(data.sheet_fault_note());
        if let Some(usage) = timeline.budgets.as_ref().filter(|_| !has_budgets && wanted.is_empty()) {
            // These are about formulas that no one asked for, and that are not shown.
            let on_budgets = usage.formula_notes(at);
            notes.retain(|note| !on_budgets.contains(note));
        }
        Ok(Self {
            origin: Origin::of(&data.store, &cluster.name)?,
            targets: targets(&snapshot.tree),
            window,
            trend: Trend::new(&timeline, &cluster.roster, instants, formulas)?,
            daily: daily(data, window)?,
            users: users(data, window)?,
            waits: waiting::waits(data, window)?,
            changes: changes::changes(cluster, window),
            explainer: Explainer::new(data, at, &Formula::Slurm)?,
            statement: budgets::statement(&data.without_faulty_sheet(), at, Detail::BurnDown)?,
            ledgers: statement::month_so_far(&data.without_faulty_sheet(), at)?,
            sheet_fault: data.sheet_fault(),
            runaways: data.runaways()?.into_iter().filter(|run| run.span.to < at).collect(),
            limits: LimitState::new(data, at, CountersFor::Limited)?,
            shortfalls: (!guarantees.is_empty()).then(|| shortfalls(data, guarantees, window)).transpose()?,
            reconciliation: reconciliation(data, window)?,
            notes,
            snapshot,
        })
    }

    pub fn name(&self, assoc: AssocIndex) -> &Text {
        &self.snapshot.tree.association(assoc).account
    }

    /// The live accounts below the root, in the tree's order.
    pub fn accounts(&self) -> impl Iterator<Item = AssocIndex> {
        self.snapshot.tree.accounts().skip(1)
    }

    /// The accounts among which the cluster is first divided, the heaviest first.
    pub fn top_accounts(&self) -> Vec<AssocIndex> {
        let tree = &self.snapshot.tree;
        let below = |assoc: AssocIndex| -> Vec<AssocIndex> {
            tree[assoc].children.iter().copied().filter(|&child| !tree.association(child).is_user()).collect()
        };
        let mut level = below(Tree::ROOT);
        while level.len() == 1 && !below(level[0]).is_empty() {
            level = below(level[0]);
        }
        level.sort_by(|&a, &b| self.snapshot.raw_usage[b].total_cmp(&self.snapshot.raw_usage[a]));
        level
    }

    /// An association's part of the usage that the scheduler counts.
    pub fn usage_part(&self, assoc: AssocIndex) -> f64 {
        ratio(self.snapshot.raw_usage[assoc], self.snapshot.raw_usage[Tree::ROOT])
    }

    /// CPU-seconds within the window, descendants included.
    pub fn cpu_seconds(&self, assoc: AssocIndex) -> f64 {
        self.daily.get(self.name(assoc)).into_iter().flatten().fold(0.0, |sum, day| sum + day.seconds[0])
    }
}

/// The formula in force, then the others.
fn formulas(cluster: &Cluster, wanted: &[Formula], site: &[Formula]) -> Vec<Formula> {
    let usual = Formula::usual().chain(site.iter().cloned());
    let possible = usual.filter(|formula| !formula.needs().capacity || !cluster.sizes.is_empty());
    let others: Vec<Formula> = if wanted.is_empty() { possible.collect() } else { wanted.to_vec() };
    [Formula::Slurm].into_iter().chain(others.into_iter().filter(|formula| *formula != Formula::Slurm)).collect()
}

fn by_account_and(key: Key, data: &ClusterData, window: Window) -> Result<Vec<Group>> {
    let by = vec![Key::Account, key];
    usage::usage(data, &Question { window, by, only: Vec::new(), tree: true, depth: None, extra_tres: Vec::new() })
}

fn daily(data: &ClusterData, window: Window) -> Result<BTreeMap<Text, Vec<DayOfUsage>>> {
    let mut daily = BTreeMap::<Text, Vec<_>>::new();
    for group in by_account_and(Key::Day, data, window)? {
        let day = DayOfUsage {
            start: group.window.from,
            runs: group.runs,
            seconds: std::array::from_fn(|tres| group.seconds[tres]),
        };
        daily.entry(group.names[0].clone()).or_default().push(day);
    }
    Ok(daily)
}

fn users(data: &ClusterData, window: Window) -> Result<BTreeMap<Text, Vec<(Text, f64)>>> {
    let mut users = BTreeMap::<Text, Vec<_>>::new();
    for group in by_account_and(Key::User, data, window)? {
        users.entry(group.names[0].clone()).or_default().push((group.names[1].clone(), group.seconds[0]));
    }
    users.values_mut().for_each(|users| users.sort_by(|a, b| b.1.total_cmp(&a.1)));
    Ok(users)
}

fn reconciliation(data: &ClusterData, window: Window) -> Result<Option<Reconciliation>> {
    let finished =
        Window::new(window.from, window.to - (window.to - window.from) % HOUR).clip(rollups::default_window(data));
    let reconciled = (finished.seconds() > 0)
        .then(|| reconcile::reconcile(data, rollups::whole_hours(finished, data.cluster.zone), None));
    Ok(reconciled.transpose()?.filter(|reconciliation| reconciliation.grain.is_some()))
}

/// An account on `parent` has no shares of its own, and is given what its members have.
fn targets(tree: &Tree) -> Vec<f64> {
    let levels = Levels::new(tree);
    let mut targets = vec![0.0; tree.size()];
    targets[Tree::ROOT] = 1.0;
    for assoc in tree.walk() {
        if let Some((parent, part)) = levels.parent[assoc].zip(levels.part[assoc]) {
            let target = targets[parent] * part;
            tree.path_up(assoc).take_while(|&up| up != parent).for_each(|up| targets[up] += target);
        }
    }
    targets
}
