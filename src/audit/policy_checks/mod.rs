//! Settings, limits and shares that do not do what they seem to.

pub mod words;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use crate::engine::budgets::BudgetScan;
use crate::engine::data::ClusterData;
use crate::fairshare::exported;
use crate::model::Text;
use crate::model::association::Shares;
use crate::model::budget::{Grant, GrantAmount};
use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, Limits};
use crate::model::names::natural_order;
use crate::model::plan::PlanKind;
use crate::model::request::is_gpu;
use crate::model::settings::Settings;
use crate::model::time::{DAY, HOUR, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{GPU, Tres};
use crate::model::units::{Hours, Seconds};
use crate::policy::budget::BudgetState;
use crate::policy::formula::levels::Levels;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority;

/// A slow epilog or a busy slurmdbd keeps a healthy job open for a while after its end.
const GRACE: i64 = 2 * HOUR;
/// How far back to look for jobs that held GPUs.
pub const GPU_DAYS: i64 = 30;
/// By what factor a part of the shares may differ from the part of the budgets.
const IN_LINE: f64 = 2.0;
/// Fairshare's part of all priority weights, below which it hardly orders jobs.
const SLIGHT_WEIGHT: f64 = 0.01;
/// The limits on time used, which end running jobs when they are reached.
const LETHAL: [Limit; 3] = [Limit::GrpTRESMins, Limit::GrpWall, Limit::MaxTRESMinsPerJob];

/// What a limit is set on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    /// The account itself, or its users.
    Account(Text),
    Qos(Text),
}

/// Accounts before QOS, and each by name.
impl Ord for Holder {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Account(a), Self::Account(b)) | (Self::Qos(a), Self::Qos(b)) => natural_order(a, b),
            (Self::Account(_), Self::Qos(_)) => Ordering::Less,
            (Self::Qos(_), Self::Account(_)) => Ordering::Greater,
        }
    }
}

impl PartialOrd for Holder {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A kind of limit that a holder has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldLimit {
    /// Set on the account's users, rather than on the account.
    pub is_on_users: bool,
    pub limit: Limit,
}

/// Each holder that a setting affects, with its limits. Never empty.
pub type Holdings = Vec<(Holder, BTreeSet<HeldLimit>)>;

#[derive(Debug, Clone, PartialEq)]
pub struct DecayingLimit {
    pub holder: Holder,
    /// Empty where `minutes` is the holder's own.
    pub user: Text,
    pub minutes: Tres,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Flaw {
    /// The `GrpTRESMins` whose counters decay: those of all accounts together, or that of one QOS. Never empty.
    DecayingLimits {
        limits: Vec<DecayingLimit>,
        half_life: i64,
    },
    UnenforcedLimits(Holdings),
    /// Limits that end running jobs, for want of `safe`.
    LethalLimits(Holdings),
    /// `weight` is `None` under `priority/basic`.
    WeightlessFairshare {
        weight: Option<f64>,
        all_weights: f64,
    },
    /// Both parts are among those of the account's siblings that have a budget like its own.
    SharesOutOfLine {
        account: Text,
        tres: Text,
        of_shares: f64,
        of_budgets: f64,
    },
    /// The config file's budget sheet has a fault, so shares cannot be checked against it.
    UnreadableBudgets(Error),
    UnbilledGpus {
        partition: Text,
        gpu_seconds: f64,
    },
    UsageWithoutShares {
        account: Text,
        of_usage: f64,
    },
    Runaways {
        account: Text,
        runs: Vec<Overdue>,
    },
}

impl Flaw {
    /// Empty unless it is about one account.
    fn account(&self) -> &str {
        match self {
            Self::SharesOutOfLine { account, .. }
            | Self::UsageWithoutShares { account, .. }
            | Self::Runaways { account, .. } => account,
            _ => "",
        }
    }
}

/// A run that is open past its time limit.
#[derive(Debug, Clone, PartialEq)]
pub struct Overdue {
    pub job_id: i64,
    pub cpus: i64,
    pub seconds: i64,
}

/// Kind by kind. Those that rest on slurm.conf are left out where it was not given.
pub fn flaws(data: &ClusterData, snapshot: &Snapshot) -> Result<Vec<Flaw>> {
    let mut flaws = runaways(data, snapshot.at)?;
    if !snapshot.settings.assumed {
        flaws.extend(limits(snapshot));
        flaws.extend(weightless_fairshare(snapshot));
    }
    flaws.extend(unbilled_gpus(data, snapshot)?);
    flaws.extend(usage_without_shares(snapshot));
    match &data.budgets.sheet {
        Some(Err(error)) => flaws.push(Flaw::UnreadableBudgets(error.clone())),
        // Shares order no job where priorities have taken the place of fairshare.
        _ if priority::replaces_fairshare(snapshot.settings) => {}
        _ => flaws.extend(shares_out_of_line(
            &data.cluster.own_roster().tree_at(snapshot.at),
            allowances(data, snapshot.at)?,
        )),
    }
    for alike in flaws.chunk_by_mut(|a, b| discriminant(a) == discriminant(b)) {
        alike.sort_by(|a, b| natural_order(a.account(), b.account()));
    }
    Ok(flaws)
}

fn runaways(data: &ClusterData, at: Time) -> Result<Vec<Flaw>> {
    let mut by_account = BTreeMap::<Text, Vec<Overdue>>::new();
    for run in data.runaways()? {
        let seconds = at.min(data.cluster.as_of) - run.span.to;
        if seconds > GRACE {
            by_account.entry(run.account).or_default().push(Overdue { job_id: run.job_id, cpus: run.cpus, seconds });
        }
    }
    Ok(by_account.into_iter().map(|(account, runs)| Flaw::Runaways { account, runs }).collect())
}

fn limits(snapshot: &Snapshot) -> Vec<Flaw> {
    let Snapshot { cluster, tree, settings, at, .. } = snapshot;
    let mut held = BTreeMap::<Holder, BTreeSet<HeldLimit>>::new();
    let mut decaying = BTreeMap::<Holder, DecayingLimit>::new();
    let mut note = |holder: Holder, user: &Text, limits: &Limits, decays: bool| {
        // A limit of 0 holds however the counter falls.
        let minutes = limits.per_tres(Limit::GrpTRESMins).filter(|minutes| minutes.iter().any(|(_, count)| count > 0));
        if let Some(minutes) = minutes.filter(|_| decays && settings.half_life > 0).cloned() {
            decaying.entry(holder.clone()).or_insert(DecayingLimit {
                holder: holder.clone(),
                user: user.clone(),
                minutes,
            });
        }
        held.entry(holder)
            .or_default()
            .extend(limits.0.keys().map(|&limit| HeldLimit { is_on_users: !user.is_empty(), limit }));
    };
    for assoc in tree.walk().filter(|&assoc| !tree.association(assoc).limits.0.is_empty()) {
        let (association, decays) = (tree.association(assoc), !exported::has_exported_limits(cluster, tree, assoc));
        note(Holder::Account(association.account.clone()), &association.user, &association.limits, decays);
    }
    for qos in
        cluster.qos.values().map(|history| history.at(*at)).filter(|qos| !qos.deleted && !qos.limits.0.is_empty())
    {
        note(Holder::Qos(qos.name.clone()), &Text::default(), &qos.limits, !qos.has_flag("NoDecay"));
    }
    // A QOS has a flag of its own against decay. For accounts there is only the cluster's half-life.
    let (of_qos, of_accounts): (Vec<_>, Vec<_>) =
        decaying.into_values().partition(|limit| matches!(limit.holder, Holder::Qos(_)));
    let groups =
        [of_accounts].into_iter().chain(of_qos.into_iter().map(|limit| vec![limit])).filter(|group| !group.is_empty());
    let decaying = groups.map(|limits| Flaw::DecayingLimits { limits, half_life: settings.half_life });
    enforcement(settings, held.into_iter().collect()).into_iter().chain(decaying).collect()
}

fn enforcement(settings: &Settings, mut holdings: Holdings) -> Option<Flaw> {
    if !settings.enforces("limits") {
        return (!holdings.is_empty()).then_some(Flaw::UnenforcedLimits(holdings));
    }
    holdings.iter_mut().for_each(|(_, limits)| limits.retain(|held| LETHAL.contains(&held.limit)));
    holdings.retain(|(_, limits)| !limits.is_empty());
    (!holdings.is_empty() && !settings.enforces("safe")).then_some(Flaw::LethalLimits(holdings))
}

fn weightless_fairshare(snapshot: &Snapshot) -> Option<Flaw> {
    let settings = snapshot.settings;
    let (weight, all_weights) =
        (settings.weight("fairshare"), settings.priority_weights.values().map(|weight| weight.abs()).sum::<f64>());
    if settings.basic_priority {
        return Some(Flaw::WeightlessFairshare { weight: None, all_weights });
    }
    // Exported priorities take fairshare's place on purpose.
    let exported = snapshot.cluster.journal.in_force(PlanKind::Priority).map_or(0.0, |_| settings.weight("assoc"));
    (weight + exported <= SLIGHT_WEIGHT * all_weights)
        .then_some(Flaw::WeightlessFairshare { weight: Some(weight), all_weights })
}

fn unbilled_gpus(data: &ClusterData, snapshot: &Snapshot) -> Result<Vec<Flaw>> {
    let (partitions, window) = (&snapshot.settings.partitions, Window::new(snapshot.at - GPU_DAYS * DAY, snapshot.at));
    let has_no_gpus = data.cluster.sizes.last().is_some_and(|size| size.tres.count(GPU) == 0);
    if partitions.is_empty() || has_no_gpus {
        return Ok(Vec::new());
    }
    let parts = data.fold(window, BTreeMap::<Text, f64>::new, |free, run| {
        let (tres, name) = (&run.priced.tres, run.fields.partition());
        let mut gpus = tres.iter().map(|(tres, _)| tres).filter(|tres| is_gpu(tres)).peekable();
        let Some(partition) = gpus.peek().and_then(|_| partitions.get(name)) else { return };
        if gpus.all(|gpu| partition.billing_weights.0.get(gpu).is_none_or(|&weight| weight == 0.0)) {
            *free.entry(name.into()).or_default() += tres.count(GPU) as f64 * run.active_seconds(window);
        }
    })?;
    let mut free = BTreeMap::<Text, f64>::new();
    parts.into_iter().flatten().for_each(|(partition, seconds)| *free.entry(partition).or_default() += seconds);
    let used = free.into_iter().filter(|(_, seconds)| *seconds > 0.0);
    Ok(used.map(|(partition, gpu_seconds)| Flaw::UnbilledGpus { partition, gpu_seconds }).collect())
}

fn usage_without_shares(snapshot: &Snapshot) -> Vec<Flaw> {
    let (tree, usage) = (&snapshot.tree, &snapshot.raw_usage);
    let is_flawed = |&assoc: &AssocIndex| {
        assoc != Tree::ROOT && tree.association(assoc).shares == Shares::Count(0) && usage[assoc] >= 1.0
    };
    let flaw = |assoc| Flaw::UsageWithoutShares {
        account: tree.association(assoc).account.clone(),
        of_usage: usage[assoc] / usage[Tree::ROOT],
    };
    tree.accounts().filter(is_flawed).map(flaw).collect()
}

/// An account's budget, in a form that can be set beside others of the same TRES and kind.
struct Allowance {
    assoc: AssocIndex,
    tres: Text,
    is_recurring: bool,
    /// For each second if it recurs, or else in all.
    hours: Hours,
}

/// Recurring hours where an account has them, or else those granted once.
fn allowances(data: &ClusterData, at: Time) -> Result<Vec<Allowance>> {
    let allowance = |BudgetState { assoc, budget, current, .. }: BudgetState| {
        let period = current.window;
        let hours = |grant: &Grant| match grant.amount {
            GrantAmount::Hours(hours) => hours,
            GrantAmount::OfCapacity(fraction) => {
                Seconds(data.cluster.capacity_seconds(&budget.tres, period)).hours() * fraction
            }
        };
        let once = budget
            .grants
            .iter()
            .filter(|grant| grant.renewal.cycle().is_none() && (grant.start()..grant.end()).contains(&at));
        let recurring = current.allowance.map(|grant| hours(&grant) / period.seconds() as f64);
        let hours = recurring.unwrap_or_else(|| once.map(hours).sum());
        Allowance { assoc, tres: budget.tres.clone(), is_recurring: recurring.is_some(), hours }
    };
    Ok(BudgetScan::new(data)?
        .states(at)
        .into_iter()
        .filter(|state| !state.budget.scope.is_narrowed())
        .map(allowance)
        .collect())
}

/// An account's part of the shares and of the budgets, among the siblings whose budget is like its own.
struct Parts {
    tres: Text,
    of_shares: f64,
    of_budgets: f64,
}

impl Parts {
    /// The larger over the smaller.
    fn imbalance(&self) -> f64 {
        (self.of_shares / self.of_budgets).max(self.of_budgets / self.of_shares)
    }
}

fn shares_out_of_line(tree: &Tree, mut allowances: Vec<Allowance>) -> Vec<Flaw> {
    let levels = Levels::new(tree);
    let share = |allowance: &Allowance| levels.part[allowance.assoc].unwrap_or(0.0);
    let group =
        |allowance: &Allowance| (levels.parent[allowance.assoc], allowance.tres.clone(), allowance.is_recurring);
    allowances.retain(|allowance| allowance.hours > Hours::ZERO && levels.part[allowance.assoc].is_some());
    allowances.sort_by_key(group);
    // With budgets on several TRES, shares can follow only one of them.
    let mut closest = BTreeMap::<AssocIndex, Parts>::new();
    for siblings in allowances.chunk_by(|a, b| group(a) == group(b)).filter(|siblings| siblings.len() > 1) {
        let shares: f64 = siblings.iter().map(share).sum();
        let hours: Hours = siblings.iter().map(|sibling| sibling.hours).sum();
        for own in siblings.iter().filter(|_| shares > 0.0) {
            let parts = Parts { tres: own.tres.clone(), of_shares: share(own) / shares, of_budgets: own.hours / hours };
            if closest.get(&own.assoc).is_none_or(|other| parts.imbalance() < other.imbalance()) {
                closest.insert(own.assoc, parts);
            }
        }
    }
    let flaw = |(assoc, Parts { tres, of_shares, of_budgets })| {
        let account = tree.association(assoc).account.clone();
        Flaw::SharesOutOfLine { account, tres, of_shares, of_budgets }
    };
    closest.into_iter().filter(|(_, parts)| parts.imbalance() > IN_LINE).map(flaw).collect()
}
