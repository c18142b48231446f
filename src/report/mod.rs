//! Everything that a report shows about one cluster, from a handful of scans.

pub mod bills;
pub mod changes;
pub mod known_part;
pub mod mail;
pub mod me;
pub mod metrics;
pub mod news;
pub mod origin;
pub mod pages;
pub mod review;
pub mod trend;
pub mod waiting;

use std::collections::BTreeMap;

use chrono_tz::Tz;
use foldhash::HashMap;

use self::bills::Bills;
use self::changes::PolicyChange;
use self::known_part::KnownPart;
use self::news::Summary;
use self::origin::Origin;
use self::review::{Held, Review};
use self::trend::{IN_FORCE, Trend};
use self::waiting::Waits;
use crate::audit::Audit;
use crate::audit::reconcile::{self, Reconciliation, rollups};
use crate::budgets::balances::{self, Balance, Balances, Detail};
use crate::budgets::statement;
use crate::budgets::statement::document::Statements;
use crate::engine::data::{ClusterData, Runaway};
use crate::engine::timeline::Timeline;
use crate::fairshare::explain::Explainer;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::guarantee::Guarantee;
use crate::model::names::natural_order;
use crate::model::time::{DAY, HOUR, Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::levels::{Levels, ratio};
use crate::policy::formula::snapshot::Snapshot;
use crate::queue::guarantees::{Shortfalls, shortfalls};
use crate::queue::limits::{CountersFor, LimitState};
use crate::queue::waits::weights::Influences;
use crate::usage::{self, Key, Question};

/// Charts go back this far, which covers the whole of any month.
const DAYS_SHOWN: i64 = 31;
/// With more QOS than this, their limits would be most of every account's page.
const MOST_QOS_SHOWN: usize = 20;
/// How the keys of the findings that rest on budgets begin.
const ON_BUDGETS: [&str; 2] = ["budget/", "shares-out-of-line/"];

/// What a report is asked to cover.
#[derive(Debug, Clone, Copy)]
pub struct ReportScope {
    /// The instant of the factors, the balances and the findings.
    pub at: Time,
    /// Without one, charts cover the last month, and the review the last twelve.
    pub period: Option<Window>,
    /// Of the review. Each has a default that suits the cluster and the period.
    pub grain: Option<Period>,
    pub depth: Option<usize>,
}

impl ReportScope {
    /// The instant of a report on a period that is over by `latest`. At the end of a month, usage is reset and budgets
    /// are renewed, so the month's report is of the second before, and shows how it closed.
    pub fn closing_instant(period: Window, latest: Time, zone: Tz) -> Time {
        let is_midnight = Period::Day.around(period.to, zone).from == period.to;
        if period.to <= latest { period.to - i64::from(is_midnight) } else { latest }
    }
}

pub struct Report<'a> {
    pub snapshot: Snapshot<'a>,
    pub origin: Origin,
    /// Each association's part of the whole cluster's shares.
    pub targets: Vec<f64>,
    /// What the charts cover: the period, or else the month up to the report's instant.
    pub window: Window,
    pub has_period: bool,
    pub review: Review,
    /// Of the review's window and of the charts', where utilisation is unknown for the rest.
    pub known_of_review: Option<KnownPart>,
    pub known_of_window: Option<KnownPart>,
    pub trend: Trend,
    /// Each account's usage by day, descendants included.
    pub daily: BTreeMap<Text, Vec<DayOfUsage>>,
    /// The CPU-seconds of each account's users, descendants included, the largest first.
    pub users: BTreeMap<Text, Vec<(Text, f64)>>,
    /// Where the cluster has too many QOS for a page: those that each account has used, descendants included.
    pub used_qos: Option<HashMap<Text, Vec<Text>>>,
    pub waits: HashMap<Text, Waits>,
    /// Only where jobs competed under known weights.
    pub influences: Option<Influences>,
    pub changes: Vec<PolicyChange>,
    /// How many more lie in the window, before those.
    pub earlier_changes: usize,
    pub explainer: Explainer<'a>,
    pub balances: Balances,
    pub statements: Statements,
    /// Why the config file's budget sheet cannot be used. `balances` is then empty.
    pub sheet_fault: Option<&'a Error>,
    /// Those whose time limit had passed by the report's instant.
    pub runaways: Vec<Runaway>,
    /// Only where guarantees are set.
    pub shortfalls: Option<Shortfalls>,
    pub limits: LimitState<'a>,
    /// Only where the store has slurmdbd's rollups for the window.
    pub reconciliation: Option<Reconciliation>,
    pub notes: Vec<String>,
    /// The live accounts below the root: parents before children, and siblings by name.
    in_order: Vec<AssocIndex>,
    /// Indexes in `balances.balances`, by account.
    balance_places: HashMap<AssocIndex, Vec<usize>>,
}

pub struct DayOfUsage {
    pub start: Time,
    pub runs: u64,
    pub seconds: Held,
}

/// A report with what was found in it, and what the last one said.
pub struct CheckedReport<'a> {
    pub report: Report<'a>,
    pub audit: Option<Audit>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Those that the config file accepts, which are not among `findings`.
    pub accepted: Vec<Finding>,
    pub summary: Summary,
    pub before: Option<Summary>,
    /// Only in the report on a period, where anything has a price.
    pub bills: Option<Result<Bills>>,
}

impl<'a> CheckedReport<'a> {
    pub fn new(
        report: Report<'a>,
        audit: Option<Audit>,
        findings: Vec<Finding>,
        accepted: Vec<Finding>,
        before: Option<Summary>,
    ) -> Self {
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
        summary.accepted = accepted.iter().map(|finding| finding.key.clone()).collect();
        if let Some(before) = before.as_ref().filter(|_| report.sheet_fault.is_some()) {
            // Nothing has shown these to be cleared.
            let on_budgets =
                before.findings.iter().filter(|(key, _)| ON_BUDGETS.iter().any(|kind| key.starts_with(kind)));
            summary.findings.extend(on_budgets.map(|(key, open)| (key.clone(), open.clone())));
        }
        Self { report, audit, findings, accepted, summary, before, bills: None }
    }
}

impl<'a> Report<'a> {
    /// Compares the formula in force with `wanted` or, if that is empty, with those that suit the cluster.
    pub fn new(
        data: &'a ClusterData,
        scope: ReportScope,
        wanted: &[Formula],
        site: &[Formula],
        guarantees: &[Guarantee],
    ) -> Result<Self> {
        let (cluster, at) = (&data.cluster, scope.at);
        let depth = scope.depth.unwrap_or_else(|| {
            let tree = cluster.roster.tree_at(at);
            first_division(&tree).first().map_or(1, |&assoc| tree[assoc].depth)
        });
        let review = match scope.period {
            Some(period) => Review::new(data, period, period.to, scope.grain, depth)?,
            None => {
                Review::new(data, review::twelve_months(at.min(cluster.as_of), cluster.zone), at, scope.grain, depth)?
            }
        };
        let first = (at - DAYS_SHOWN * DAY).max(data.extent().from).min(at - 1);
        let last_month = Window::new(Period::Day.around(first, cluster.zone).from, at);
        let window = if scope.period.is_some() { review.window } else { last_month };
        let instants = Trend::instants(Window::new(window.from, at), cluster.zone);
        let mut formulas = formulas(cluster, wanted, site);
        let mut balances = balances::statement(&data.without_faulty_sheet(), at, Detail::BurnDown)?;
        // Whoever names a budget formula for a cluster without budgets gets the timeline's note on that.
        let reads_budgets = data.sheet_fault().is_none() && !(balances.balances.is_empty() && wanted.is_empty());
        formulas.retain(|formula| reads_budgets || !formula.needs().budgets);
        let timeline = Timeline::new(data, &instants, &formulas)?;
        let snapshot = timeline.snapshot(at);
        let has_budgets = snapshot.spending.iter().any(Option::is_some);
        formulas.retain(|formula| has_budgets || !formula.needs().budgets);
        let mut notes = timeline.notes.clone();
        notes.extend(data.sheet_fault_note());
        let trend = Trend::new(&timeline, &cluster.roster, instants, formulas)?;
        // It holds every association's usage at every instant, and the scans below need the room.
        drop(timeline);
        let in_order = accounts_in_order(&snapshot.tree);
        let places: HashMap<AssocIndex, usize> = in_order.iter().copied().zip(0..).collect();
        balances.balances.sort_by_key(|balance| places.get(&balance.assoc).copied());
        let mut balance_places = HashMap::<AssocIndex, Vec<usize>>::default();
        for (place, balance) in balances.balances.iter().enumerate() {
            balance_places.entry(balance.assoc).or_default().push(place);
        }
        let (changes, earlier_changes) = changes::changes(cluster, window);
        Ok(Self {
            origin: Origin::of(&data.store, &cluster.name)?,
            targets: targets(&snapshot.tree),
            window,
            has_period: scope.period.is_some(),
            known_of_review: KnownPart::new(data, review.history, review.window)?,
            known_of_window: KnownPart::new(data, review.history, window.clip(Window::new(Time::DAWN, cluster.as_of)))?,
            review,
            trend,
            daily: daily(data, window)?,
            users: users(data, window)?,
            used_qos: (cluster.qos.len() > MOST_QOS_SHOWN).then(|| used_qos(data, window)).transpose()?,
            waits: waiting::waits(data, window)?,
            influences: Influences::new(data, window.to)?,
            changes,
            earlier_changes,
            explainer: Explainer::new(data, at, &Formula::Slurm)?,
            statements: statement::month_so_far(&data.without_faulty_sheet(), at, scope.period)?,
            balances,
            sheet_fault: data.sheet_fault(),
            runaways: data.runaways()?.into_iter().filter(|run| run.span.to < at).collect(),
            limits: LimitState::new(data, at, CountersFor::Limited)?,
            shortfalls: (!guarantees.is_empty()).then(|| shortfalls(data, guarantees, window)).transpose()?,
            reconciliation: reconciliation(data, window)?,
            notes,
            snapshot,
            in_order,
            balance_places,
        })
    }

    pub fn name(&self, assoc: AssocIndex) -> &Text {
        &self.snapshot.tree.association(assoc).account
    }

    /// The live accounts below the root: parents before children, and siblings by name.
    pub fn accounts(&self) -> impl Iterator<Item = AssocIndex> {
        self.in_order.iter().copied()
    }

    /// The live users and accounts directly below an account, by name.
    pub fn children(&self, account: AssocIndex) -> Vec<AssocIndex> {
        children_in_order(&self.snapshot.tree, account)
    }

    /// The account's own budgets.
    pub fn balances_of(&self, account: AssocIndex) -> impl Iterator<Item = &Balance> {
        self.balance_places.get(&account).into_iter().flatten().map(|&place| &self.balances.balances[place])
    }

    /// The accounts among which the cluster is first divided, the heaviest first.
    pub fn top_accounts(&self) -> Vec<AssocIndex> {
        let mut level = first_division(&self.snapshot.tree);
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

fn children_in_order(tree: &Tree, account: AssocIndex) -> Vec<AssocIndex> {
    let mut children = tree[account].children.clone();
    children.sort_by(|&a, &b| natural_order(tree.association(a).name(), tree.association(b).name()));
    children
}

fn accounts_below(tree: &Tree, account: AssocIndex) -> Vec<AssocIndex> {
    children_in_order(tree, account).into_iter().filter(|&child| !tree.association(child).is_user()).collect()
}

fn accounts_in_order(tree: &Tree) -> Vec<AssocIndex> {
    let (mut in_order, mut waiting) = (Vec::new(), vec![Tree::ROOT]);
    while let Some(account) = waiting.pop() {
        in_order.extend(Some(account).filter(|&account| account != Tree::ROOT));
        waiting.extend(accounts_below(tree, account).into_iter().rev());
    }
    in_order
}

/// The highest level of the tree that has more than one account.
fn first_division(tree: &Tree) -> Vec<AssocIndex> {
    let mut level = accounts_below(tree, Tree::ROOT);
    while level.len() == 1 && !accounts_below(tree, level[0]).is_empty() {
        level = accounts_below(tree, level[0]);
    }
    level
}

/// The formula in force, then the others.
fn formulas(cluster: &Cluster, wanted: &[Formula], site: &[Formula]) -> Vec<Formula> {
    let usual = Formula::usual().chain(site.iter().cloned());
    let possible = usual.filter(|formula| !formula.needs().capacity || !cluster.sizes.is_empty());
    let others: Vec<Formula> = if wanted.is_empty() { possible.collect() } else { wanted.to_vec() };
    [Formula::Slurm].into_iter().chain(others.into_iter().filter(|formula| *formula != Formula::Slurm)).collect()
}

fn by_account_and(key: Key, window: Window) -> Question {
    Question { window, by: vec![Key::Account, key], only: Vec::new(), tree: true, depth: None, extra_tres: Vec::new() }
}

fn daily(data: &ClusterData, window: Window) -> Result<BTreeMap<Text, Vec<DayOfUsage>>> {
    let mut daily = BTreeMap::<Text, Vec<_>>::new();
    // A month at a time, since a year's groups would take ten times the room of what is kept.
    for month in Period::Month.covering(window, data.cluster.zone) {
        for group in usage::usage_in_tree_at(data, &by_account_and(Key::Day, month.clip(window)), window.to)? {
            let day = DayOfUsage {
                start: group.window.from,
                runs: group.runs,
                seconds: std::array::from_fn(|tres| group.seconds[tres]),
            };
            daily.entry(group.names[0].clone()).or_default().push(day);
        }
    }
    Ok(daily)
}

fn users(data: &ClusterData, window: Window) -> Result<BTreeMap<Text, Vec<(Text, f64)>>> {
    let mut users = BTreeMap::<Text, Vec<_>>::new();
    for group in usage::usage(data, &by_account_and(Key::User, window))? {
        users.entry(group.names[0].clone()).or_default().push((group.names[1].clone(), group.seconds[0]));
    }
    users.values_mut().for_each(|users| users.sort_by(|a, b| b.1.total_cmp(&a.1)));
    Ok(users)
}

fn used_qos(data: &ClusterData, window: Window) -> Result<HashMap<Text, Vec<Text>>> {
    let mut used = HashMap::<Text, Vec<Text>>::default();
    for group in usage::usage(data, &by_account_and(Key::Qos, window))? {
        used.entry(group.names[0].clone()).or_default().push(group.names[1].clone());
    }
    Ok(used)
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
