//! The one budget calculation: which budgets hold, and how much of each is truly used.
//! The budget formulas, `budgets`, `plan` and the report all read it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use super::data::{BudgetSheet, ClusterData};
use super::refunds::{self, Refunds};
use super::stored_history::StoredHistory;
use super::tally::{ScanWarnings, Tally};
use super::undecayed::{Metric, UndecayedUsage};
use crate::model::association::AssocKey;
use crate::model::budget::{Budget, Cycle, Grant, GrantAmount, Renewal};
use crate::model::budget_scope::BudgetScope;
use crate::model::error::{Error, Result};
use crate::model::limits::Limit;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::Tres;
use crate::model::units::{Hours, Minutes, Seconds};
use crate::policy::budget::{BudgetState, UsageSource};

/// The `GrpTRESMins` that stands for an account's budget at `at`. Budgets read the limit nowhere else.
pub fn own_limit(data: &ClusterData, assoc: AssocIndex, at: Time) -> Option<Tres> {
    data.cluster.own_roster().histories()[assoc].at(at).limits.per_tres(Limit::GrpTRESMins).cloned()
}

impl ClusterData {
    /// Why the config file's budget sheet cannot be used, if it cannot.
    pub fn sheet_fault(&self) -> Option<&Error> {
        self.budgets.sheet.as_ref()?.as_ref().err()
    }

    /// Names the first fault, where the error lists several.
    pub fn sheet_fault_note(&self) -> Option<String> {
        let lines: Vec<&str> = self.sheet_fault()?.cause.lines().map(str::trim).collect();
        let more = if lines.len() > 2 { "; `sfair budgets` lists the others" } else { "" };
        let first = lines[..lines.len().min(2)].join(" ");
        Some(format!("budgets are left out, since their sheet cannot be used: {first}{more}"))
    }

    /// For a command that carries on without a faulty sheet: the cluster with no budgets at all.
    /// `GrpTRESMins` must not stand in for them, since the site has said that its budgets are others.
    pub fn without_faulty_sheet(&self) -> Cow<'_, Self> {
        let mut data = Cow::Borrowed(self);
        if self.sheet_fault().is_some() {
            data.to_mut().budgets.sheet = Some(Ok(Arc::default()));
        }
        data
    }
}

/// A cluster's budgets before any run is read: call `want` for each, then `scan`.
pub struct BudgetScan<'a> {
    pub data: &'a ClusterData,
    pub sheet: Option<&'a BudgetSheet>,
    /// The cluster itself, then its peers.
    clusters: Vec<SharingCluster<'a>>,
    accounts: Vec<AssocIndex>,
    /// What the scan must measure, and when.
    metrics: BTreeSet<Metric>,
    scopes: BTreeSet<BudgetScope>,
    instants: HashSet<Time>,
}

/// A cluster that draws on budgets.
struct SharingCluster<'a> {
    data: &'a ClusterData,
    history: StoredHistory,
    /// From when its size is known.
    sized_from: Time,
    refunds: Refunds<'a>,
}

impl<'a> SharingCluster<'a> {
    fn new(data: &'a ClusterData, refunds: Refunds<'a>) -> Result<Self> {
        // A size that is not from slurmdbd is from a trace's header. That has no date, though it is stored with one.
        let is_dated = data.store.state(&data.cluster.name)?.position.is_some();
        let first = data.cluster.sizes.first();
        let sized_from = first.map_or(Time::NEVER, |first| if is_dated { first.start } else { Time::DAWN });
        Ok(Self { data, history: StoredHistory::of(data)?, sized_from, refunds })
    }

    /// Whether slurmdbd first heard of the cluster within `period`, and every run since is stored.
    fn began_in(&self, period: Window) -> bool {
        !self.history.is_purged && (period.from..period.to).contains(&self.sized_from)
    }

    fn capacity_seconds(&self, tres: &str, window: Window) -> f64 {
        let cluster = &self.data.cluster;
        let undated = cluster.capacity(tres).next().map_or(0.0, |(first, count)| {
            count * window.clip(Window::new(self.sized_from, first.from)).seconds() as f64
        });
        undated + cluster.capacity_seconds(tres, window)
    }
}

/// Why a balance is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// It needs runs from before this time, when stored history starts.
    History(Time),
    /// It needs runs from this time, which no pull or import has covered.
    Hole(Window),
    /// It is a percentage, and how much of its TRES the cluster has is not known throughout.
    Size,
}

impl<'a> BudgetScan<'a> {
    pub fn new(data: &'a ClusterData) -> Result<Self> {
        let sheet = data.budgets.sheet.as_ref().map(|sheet| sheet.as_deref().map_err(Error::clone)).transpose()?;
        let clusters = [data].into_iter().chain(sheet.iter().flat_map(|sheet| &sheet.peers));
        let sharer = |sharer| SharingCluster::new(sharer, Refunds::new(data, &sharer.cluster.name));
        let clusters = clusters.map(sharer).collect::<Result<_>>()?;
        let accounts = data.cluster.roster.accounts().collect();
        let (metrics, scopes, instants) = Default::default();
        Ok(Self { data, sheet, clusters, accounts, metrics, scopes, instants })
    }

    pub fn history(&self) -> StoredHistory {
        self.clusters[0].history
    }

    /// How often a `GrpTRESMins` is granted at `at`.
    pub fn limit_renewal(&self, at: Time) -> Renewal {
        let reset = self.data.cluster.settings.at(at).reset_period;
        self.data
            .budgets
            .renewal
            .or(reset.map(|period| Renewal::Every(Cycle::Calendar(period))))
            .unwrap_or(Renewal::Once)
    }

    /// The budgets that have begun by `at`, those of deleted accounts included.
    pub fn states(&self, at: Time) -> Vec<BudgetState<'a>> {
        self.all(at).into_iter().filter_map(|budget| self.state(budget, at)).collect()
    }

    /// The budgets as they are known at `at`, begun or not.
    pub fn all(&self, at: Time) -> Vec<Cow<'a, Budget>> {
        match self.sheet {
            Some(sheet) => sheet.budgets.iter().map(Cow::Borrowed).collect(),
            None => self.limits(at).into_iter().map(Cow::Owned).collect(),
        }
    }

    /// `None` before the budget's first date.
    pub fn state(&self, budget: Cow<'a, Budget>, at: Time) -> Option<BudgetState<'a>> {
        let assoc = self.data.cluster.roster.find(&AssocKey::of_account(&budget.account))?;
        let dawn = self.dawn(&budget);
        BudgetState::new(assoc, budget, at, dawn)
    }

    /// Where the stored history of the first cluster that draws on `budget` starts.
    pub fn dawn(&self, budget: &Budget) -> Time {
        self.sharers(budget).map(|sharer| self.clusters[sharer].history.start).fold(Time::NEVER, Time::min)
    }

    /// Each account's `GrpTRESMins`, as budgets.
    fn limits(&self, at: Time) -> Vec<Budget> {
        let (cluster, renewal) = (&self.data.cluster, self.limit_renewal(at));
        let budgets = |&assoc: &AssocIndex| {
            own_limit(self.data, assoc, at).unwrap_or_default().0.into_iter().map(move |(tres, minutes)| {
                let amount = GrantAmount::Hours(Minutes(minutes).hours());
                Budget {
                    account: cluster.roster.latest(assoc).account.clone(),
                    tres,
                    scope: BudgetScope::default(),
                    shared_with: Vec::new(),
                    zone: cluster.zone,
                    grants: vec![Grant::new(amount, renewal)],
                }
            })
        };
        self.accounts.iter().flat_map(budgets).collect()
    }

    /// The places in `clusters` of the clusters that draw on `budget`.
    fn sharers(&self, budget: &Budget) -> impl Iterator<Item = usize> {
        let shares =
            |&sharer: &usize| sharer == 0 || budget.shared_with.contains(&self.clusters[sharer].data.cluster.name);
        (0..self.clusters.len()).filter(shares)
    }

    pub fn gap(&self, state: &BudgetState) -> Option<Gap> {
        let budget = &state.budget;
        let clusters = || self.sharers(budget).map(|sharer| &self.clusters[sharer]);
        let has_tres =
            |sharer: &SharingCluster| sharer.data.cluster.capacity(&budget.tres).any(|(_, count)| count > 0.0);
        let is_unsized = |from: Time| clusters().any(|sharer| sharer.sized_from > from) || !clusters().any(has_tres);
        let is_short = |history: &StoredHistory| match state.is_undated {
            // A limit counts over all stored history by definition, but a sheet's `always` means what it says.
            true if history.is_purged && self.sheet.is_some() => true,
            true => state.current.allowance.is_some() && state.current.window.from < history.start,
            false => state.counted_from() < history.start,
        };
        // Otherwise a cluster's first month would leave every later carry-over unknown.
        let is_new = |sharer: &SharingCluster| state.first_carrying().is_some_and(|first| sharer.began_in(first));
        let histories = clusters().filter(|sharer| !is_new(sharer)).map(|sharer| sharer.history);
        let short = histories.filter(is_short).map(|history| history.start).max();
        let hole =
            clusters().find_map(|sharer| sharer.data.cluster.hole_in(Window::new(state.counted_from(), state.now())));
        let size = state.sized_from().filter(|&from| is_unsized(from)).map(|_| Gap::Size);
        size.or(hole.map(Gap::Hole)).or(short.map(Gap::History))
    }

    /// The budgets at `at` that are a percentage of a size that is unknown, so that no factor can follow from them.
    pub(super) fn unsized_states(&self, at: Time) -> Vec<BudgetState<'a>> {
        let is_unsized = |state: &BudgetState| {
            let Some(from) = state.sized_from().filter(|_| self.gap(state) == Some(Gap::Size)) else { return false };
            let sharers = || self.sharers(&state.budget).map(|sharer| &self.clusters[sharer]);
            let lacks_size = |sharer: &SharingCluster| {
                sharer.sized_from > at || sharer.data.cluster.unsized_within(Window::new(from, at)).next().is_some()
            };
            sharers().any(lacks_size)
                || sharers().all(|sharer| sharer.capacity_seconds(&state.budget.tres, Window::ALWAYS) == 0.0)
        };
        // Only a sheet can give a percentage.
        self.sheet.iter().flat_map(|_| self.states(at)).filter(is_unsized).collect()
    }

    /// Says so if that leaves any factor unknown at `at`.
    pub fn unsized_note(&self, at: Time) -> Option<String> {
        let account = self.unsized_states(at).first()?.budget.account.clone();
        Some(format!(
            "the factors that rest on the budget of {account} are unknown, since that is a percentage of a size \
             that is not known for all of its period"
        ))
    }

    /// Asks for what a budget's balance needs, and for its use at `instants`.
    pub fn want(&mut self, state: &BudgetState, instants: impl IntoIterator<Item = Time>) {
        let Budget { tres, scope, .. } = &*state.budget;
        self.metrics.extend(BTreeSet::from_iter(state.physicalities()).into_iter().map(|it| (tres.clone(), it)));
        self.scopes.extend(scope.is_narrowed().then(|| scope.unnamed()));
        self.want_instants(state.instants().chain(instants));
    }

    /// Asks for the use at `instants`, of the budgets that are wanted anyway.
    pub fn want_instants(&mut self, instants: impl IntoIterator<Item = Time>) {
        self.instants.extend(instants);
    }

    /// Asks for what the budget formulas need at `instants`.
    pub fn for_formulas(data: &'a ClusterData, instants: &[Time]) -> Result<Self> {
        let mut budgets = Self::new(data)?;
        for &at in instants {
            for state in budgets.states(at) {
                if data.cluster.sizes.is_empty() && budgets.gap(&state) == Some(Gap::Size) {
                    let (account, cluster) = (&state.budget.account, &data.cluster.name);
                    let cause = format!("{account}'s budget is a percentage, and the size of {cluster} is not known");
                    return Err(Error::new(cause).hint("give it in hours, or fill the store from slurmdbd"));
                }
                budgets.want(&state, [at]);
            }
        }
        Ok(budgets)
    }

    /// Reads each cluster once. It adds up `extra` in the scan of its own.
    pub fn scan<T: Tally>(self, extra: &T) -> Result<(BudgetUsage<'a>, T::Sum, ScanWarnings)> {
        let tally_of = |sharer: &SharingCluster<'a>| {
            let instants = self.instants.iter().copied();
            UndecayedUsage::new(&sharer.data.cluster.roster, &self.metrics, instants, sharer.refunds.clone())
                .with_scopes(&self.scopes)
        };
        let own = tally_of(&self.clusters[0]);
        let ((sums, extra), warnings) = self.data.tally(&(&own, extra))?;
        let mut usages = vec![own.finish(sums)];
        for peer in &self.clusters[1..] {
            let tally = tally_of(peer);
            let (sums, _) = peer.data.tally(&tally)?;
            usages.push(tally.finish(sums));
        }
        Ok((BudgetUsage { budgets: self, usages }, extra, warnings))
    }

    /// What the reader should know about where the budgets at `at` come from.
    pub fn notes(&self, at: Time) -> Vec<String> {
        let (states, cluster) = (self.states(at), &self.data.cluster);
        let mut notes = self.sheet.map(|sheet| sheet.notes.clone()).unwrap_or_default();
        let history = format!("over all stored history, from {}", self.history().start.spoken(cluster.zone));
        let history = history + if self.history().is_purged { " (earlier jobs were purged)" } else { "" };
        let is_undated = states.iter().any(|state| state.is_undated);
        notes.extend(match self.sheet {
            Some(sheet) if sheet.name.is_empty() => None,
            Some(sheet) if states.is_empty() => {
                Some(format!("{} has no budget for {} at this time", sheet.name, cluster.name))
            }
            Some(_) => is_undated.then(|| format!("`once` hours without a date count {history}")),
            None if states.is_empty() => Some(format!(
                "no account on {} has a GrpTRESMins, so none has a budget; name a sheet with --budgets",
                cluster.name
            )),
            None if self.data.budgets.renewal.is_some() => is_undated.then(|| format!("each limit counts {history}")),
            None => is_undated.then(|| {
                format!(
                    "PriorityUsageResetPeriod is NONE, so each GrpTRESMins counts once, {history}; \
                     --budget-period month says otherwise"
                )
            }),
        });
        let is_new = |state: &BudgetState| {
            state
                .first_carrying()
                .is_some_and(|first| first.from < self.history().start && self.clusters[0].began_in(first))
        };
        notes.extend(states.iter().any(is_new).then(|| {
            let start = self.history().start.spoken(cluster.zone);
            format!(
                "hours are carried over as if nothing had run before {start}, when slurmdbd first heard of {}",
                cluster.name
            )
        }));
        notes.extend(refunds::lapse_note(self.data, &states));
        notes.extend(self.stranger_note(&states, at));
        let behind = self.clusters[1..].iter().map(|peer| &peer.data.cluster).filter(|peer| peer.as_of < at);
        notes.extend(behind.map(|peer| {
            format!(
                "shared budgets count {} only up to {}, where its data ends",
                peer.name,
                peer.as_of.spoken(peer.zone)
            )
        }));
        notes
    }

    /// Says so if a budget is for a user who has never had an association in its account, or in one below.
    fn stranger_note(&self, states: &[BudgetState], at: Time) -> Option<String> {
        let is_for_a_user = |state: &&BudgetState| !state.budget.scope.user.is_empty();
        let tree = states.iter().find(is_for_a_user).map(|_| self.data.cluster.roster.tree_at(at))?;
        let mut members = HashSet::default();
        for assoc in tree.indexes() {
            members.extend(tree.path_up(assoc).map(|up| (up, &tree.association(assoc).user)));
        }
        let mut own = states.iter().filter(is_for_a_user).filter(|state| state.budget.shared_with.is_empty());
        let Budget { account, scope, .. } =
            &*own.find(|it| !members.contains(&(it.assoc, &it.budget.scope.user)))?.budget;
        Some(format!("{account} has a budget for {}, who has no association in it", scope.user))
    }
}

/// The budgets with their use, at the instants that were wanted.
pub struct BudgetUsage<'a> {
    pub budgets: BudgetScan<'a>,
    /// One for each of its clusters.
    usages: Vec<UndecayedUsage<'a>>,
}

/// The budgets' use under the trees of one instant.
pub struct UsageAt<'a> {
    usage: &'a BudgetUsage<'a>,
    /// For each cluster and association, the accounts that it covers.
    covered: Vec<Vec<Vec<usize>>>,
}

impl<'a> BudgetUsage<'a> {
    /// The use on the cluster itself, without its peers'.
    pub fn own_use(&mut self) -> &mut UndecayedUsage<'a> {
        &mut self.usages[0]
    }

    /// `tree` is the cluster's own at `at`.
    pub fn at(&'a self, tree: &Tree, at: Time) -> UsageAt<'a> {
        let peers = self.budgets.clusters.iter().zip(&self.usages).skip(1);
        let peers = peers.map(|(peer, usage)| usage.covered(&peer.data.cluster.roster.tree_at(at)));
        UsageAt { usage: self, covered: [self.usages[0].covered(tree)].into_iter().chain(peers).collect() }
    }

    /// What a reader of the factors at `at` should know.
    pub fn formula_notes(&self, at: Time) -> Vec<String> {
        let budgets = &self.budgets;
        let states = budgets.states(at);
        let mut unknown = states.iter().filter(|state| budgets.gap(state).is_some());
        let doubt = unknown.next().map(|first| {
            let others = match unknown.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let why = match budgets.gap(first) {
                Some(Gap::Size) => "the cluster's size is not known",
                Some(Gap::Hole(_)) => "stored history has a hole",
                _ => "stored history is too short",
            };
            format!(
                "the balance of {}{others} is unknown, since {why}; \
                 the factors count only the stored jobs. See `sfair budgets`",
                first.budget.account
            )
        });
        budgets.notes(at).into_iter().chain(doubt).collect()
    }
}

impl UsageAt<'_> {
    /// The use without the refunds for earlier use, which say nothing about the pace.
    pub fn new_use(&self, budget: &Budget, window: Window, is_physical: bool) -> Hours {
        self.by_cluster(budget, window, is_physical).map(|(_, [used, _])| used).sum()
    }

    /// The part of `used` that is on the other clusters that share the budget.
    pub fn used_elsewhere(&self, budget: &Budget, window: Window, is_physical: bool) -> Hours {
        let peers = self.by_cluster(budget, window, is_physical).filter(|(sharer, _)| *sharer > 0);
        peers.map(|(_, [used, refunded])| used - refunded).sum()
    }

    fn by_cluster(
        &self,
        budget: &Budget,
        window: Window,
        is_physical: bool,
    ) -> impl Iterator<Item = (usize, [Hours; 2])> {
        let BudgetUsage { budgets, usages } = self.usage;
        let (metric, account) = ((budget.tres.clone(), is_physical), AssocKey::of_account(&budget.account));
        let hours = move |sharer: usize| {
            let assoc = budgets.clusters[sharer].data.cluster.roster.find(&account)?;
            Some((sharer, usages[sharer].hours(&metric, &budget.scope, &self.covered[sharer][assoc], window)))
        };
        budgets.sharers(budget).filter_map(hours)
    }
}

impl UsageSource for UsageAt<'_> {
    fn used(&self, budget: &Budget, window: Window, is_physical: bool) -> Hours {
        self.by_cluster(budget, window, is_physical).map(|(_, [used, refunded])| used - refunded).sum()
    }

    fn capacity(&self, budget: &Budget, window: Window) -> Hours {
        let budgets = &self.usage.budgets;
        let clusters = budgets.sharers(budget).map(|sharer| &budgets.clusters[sharer]);
        Seconds(clusters.map(|sharer| sharer.capacity_seconds(&budget.tres, window)).sum()).hours()
    }
}
