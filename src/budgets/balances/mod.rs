//! Each budget's balance: what is used and left, when it runs out, and what Slurm makes of it.

mod ceilings;

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;

use self::ceilings::cap_by_ancestors;
use crate::engine::budgets::{BudgetScan, BudgetUsage, Gap, UsageAt};
use crate::engine::data::ClusterData;
use crate::engine::decayed::{DecayedTally, DecayedUsage};
use crate::engine::schedule::{Holders, Measure};
use crate::engine::tally::{ScanWarnings, Tally};
use crate::model::Text;
use crate::model::budget::Renewal;
use crate::model::budget_scope::BudgetScope;
use crate::model::charge_unit::is_unit_name;
use crate::model::error::Result;
use crate::model::limits::Limit;
use crate::model::plan::{Setting, Value};
use crate::model::time::{DAY, Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::CPU;
use crate::model::units::{Hours, Minutes, Seconds};
use crate::policy::budget::{BudgetState, UsageSource};
use crate::policy::charge::Charge;
use crate::policy::stages::StageStatus;

/// The pace is the average over this many days, or over the period so far if that is shorter.
pub const PACE_DAYS: i64 = 14;
/// A budget is in warning once this much of it is used,
const WARNING_USED: f64 = 0.9;
/// or if it runs out within this many days, or within its period if it recurs.
const WARNING_DAYS: i64 = 30;

/// How much a statement holds. Each takes one scan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Balances,
    /// With each balance's `burn_down`.
    BurnDown,
    /// With a balance for each period that has ended, before the current one.
    PastPeriods,
}

#[derive(Debug, Clone)]
pub struct Balances {
    pub cluster: String,
    pub zone: Tz,
    pub at: Time,
    /// The sheet that the budgets come from; without one, they come from `GrpTRESMins`.
    pub sheet: Option<String>,
    /// `AccountingStorageEnforce` has `limits`, as far as is known.
    pub is_enforced: bool,
    /// No slurm.conf was given, so what Slurm does about a budget is not known.
    pub is_assumed: bool,
    pub is_pbs: bool,
    pub counter_decays: bool,
    /// In the order of the tree, then by TRES and period.
    pub balances: Vec<Balance>,
    /// What the reader should know before trusting the numbers.
    pub notes: Vec<String>,
}

impl Balances {
    /// Keeps the budgets that bear on any of `users` within any of `accounts`. An empty list stands for all.
    pub fn narrow(&mut self, tree: &Tree, accounts: &[String], users: &[String]) {
        let is_among = |names: &[String], name: &str| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        let mut is_kept = vec![false; tree.size()];
        for assoc in tree.walk() {
            let is_within = tree.path_up(assoc).any(|up| is_among(accounts, &tree.association(up).account));
            if (accounts.is_empty() || is_within)
                && (users.is_empty() || is_among(users, &tree.association(assoc).user))
            {
                tree.path_up(assoc).for_each(|up| is_kept[up] = true);
            }
        }
        let is_theirs = |user: &str| users.is_empty() || user.is_empty() || is_among(users, user);
        self.balances.retain(|balance| is_kept[balance.assoc] && is_theirs(&balance.scope.user));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Ok,
    Unknown,
    Warning,
    /// Nothing is available, whether its own hours are gone or those of an account above.
    Exhausted,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Exhausted => "exhausted",
        }
    }
}

/// The use that a forecast assumes will go on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pace {
    pub hours_per_day: Hours,
    /// When it was measured.
    pub window: Window,
}

/// One budget in one period. A number that would have to be guessed is `None`.
#[derive(Debug, Clone, PartialEq)]
pub struct Balance {
    pub assoc: AssocIndex,
    pub account: Text,
    pub tres: Text,
    pub scope: BudgetScope,
    /// The other clusters that draw on it.
    pub shared_with: Vec<String>,
    pub renewal: Renewal,
    pub period_start: Time,
    /// When it is renewed, or when the last of its `once` hours expire.
    pub period_end: Option<Time>,
    /// The period is over, and this is how it closed.
    pub is_past: bool,
    pub budget_hours: Option<Hours>,
    pub used_hours: Option<Hours>,
    pub remaining_hours: Option<Hours>,
    /// What its stages are measured by.
    pub own_hours: Option<Hours>,
    /// `None` where the balance is unknown.
    pub stage: Option<StageStatus>,
    /// How many of `remaining_hours` were granted `once`.
    pub once_hours: Hours,
    /// How many of those were bought.
    pub bought_hours: Hours,
    /// `remaining_hours`, or less if another budget that counts the same runs would stop them sooner.
    pub available_hours: Option<Hours>,
    /// That budget's account, which is this one or one above.
    pub limited_by: Option<Text>,
    pub limiting_scope: BudgetScope,
    /// The use that stored jobs account for: a floor, where `used_hours` is not known.
    pub counted_hours: Hours,
    pub gap: Option<Gap>,
    /// For a percentage: the cap, and the use, as fractions of the period's capacity.
    pub of_capacity: Option<(f64, f64)>,
    /// `GrpTRESRaw`, which decays. Only a present budget of a whole account, in one of Slurm's TRES, has it.
    pub slurm_counter_hours: Option<Hours>,
    /// The account's `GrpTRESMins` as Slurm has it, whoever set it.
    pub slurm_limit_hours: Option<Hours>,
    /// Slurm enforces limits, and has reached one that holds back all the jobs that the budget counts.
    pub is_stopped: bool,
    pub pace: Option<Pace>,
    /// When nothing is available any more at the pace, if that is still to come within the period.
    pub runs_out: Option<Time>,
    /// The account above whose budget runs out first, if `runs_out` is that one's.
    pub runs_out_with: Option<Text>,
    pub status: Status,
    /// The status without regard to the accounts above.
    pub own_status: Status,
    /// The hours used so far, at the period's start, at each midnight, and now.
    pub burn_down: Vec<(Time, Hours)>,
}

impl Balance {
    pub fn is_overspent(&self) -> bool {
        self.remaining_hours.is_some_and(|hours| hours < Hours::ZERO)
    }

    pub fn has_stages(&self) -> bool {
        self.stage.as_ref().is_some_and(StageStatus::has_stages)
    }

    /// What tells it from its cluster's other budgets, for a key: `lab`, `cpu`, `month`, `user=ann`.
    pub fn key_parts(&self) -> Vec<String> {
        [self.account.to_string(), self.tres.to_string()].into_iter().chain(self.scope.key_parts()).collect()
    }

    pub fn used_fraction(&self) -> Option<f64> {
        Some(self.used_hours?.max(Hours::ZERO) / self.budget_hours.filter(|&hours| hours > Hours::ZERO)?)
    }
}

/// Every budget of a cluster at `at`.
pub fn statement(data: &ClusterData, at: Time, detail: Detail) -> Result<Balances> {
    statement_with_tally(data, at, detail, &()).map(|(statement, ())| statement)
}

/// As `statement`, and adds up `extra` in the same scan.
pub fn statement_with_tally<T: Tally>(
    data: &ClusterData,
    at: Time,
    detail: Detail,
    extra: &T,
) -> Result<(Balances, T::Sum)> {
    let (cluster, mut budgets) = (&data.cluster, BudgetScan::new(data)?);
    let (settings, states) = (cluster.settings.at(at), budgets.states(at));
    for state in &states {
        let pace = pace_window(state, at.min(cluster.as_of));
        let days = if detail == Detail::BurnDown { days(state, at) } else { Vec::new() };
        budgets.want(state, [at, pace.from, pace.to].into_iter().chain(days));
    }
    let past = if detail == Detail::PastPeriods { want_past_periods(&mut budgets, at) } else { Vec::new() };
    let has_counters = settings.pbs.is_none();
    let names = states.iter().map(|state| state.budget.tres.clone());
    let names: BTreeSet<Text> = names.filter(|tres| has_counters && !is_unit_name(tres)).collect();
    let measures = names.iter().cloned().map(Measure::Tres).collect();
    let counters = DecayedTally::new(cluster, Holders::Associations, &[at], measures);
    let (usage, (sum, extra), warnings) = budgets.scan(&(&counters, extra))?;

    let tree = cluster.roster.tree_at(at);
    let mut balances: Vec<Balance> = past.into_iter().flat_map(|closing| closed(&usage, closing)).collect();
    let mut current = current(&usage, &tree, states, at, detail);
    let totals = |counter: DecayedUsage| tree.totals(&counter.own(at, Charge::total));
    let counters = names.into_iter().zip(counters.finish(sum).into_iter().map(totals)).collect();
    add_slurms_view(
        &mut current,
        &cluster.with_unseen_writes(tree.clone(), at),
        &counters,
        settings.enforces("limits"),
    );
    balances.extend(current);
    let places: BTreeMap<AssocIndex, usize> = tree.accounts().zip(0..).collect();
    balances.sort_by_cached_key(|row| {
        let place = places.get(&row.assoc).copied().unwrap_or(usize::MAX);
        (place, row.assoc, row.tres.clone(), row.scope.unnamed(), row.scope.name.clone(), row.shared_with.clone())
    });

    let mut notes = crate::engine::timeline::notes(cluster, at, ScanWarnings { stored_rate: 0, ..warnings });
    notes.extend(data.runaway_note(at)?);
    notes.extend(usage.budgets.notes(at).into_iter().chain(cluster.export_note()));
    let sheet = usage.budgets.sheet.map(|sheet| sheet.name.clone());
    let statement = Balances {
        cluster: cluster.name.clone(),
        zone: cluster.zone,
        at,
        sheet,
        is_enforced: settings.enforces("limits"),
        is_assumed: settings.assumed,
        is_pbs: settings.pbs.is_some(),
        counter_decays: settings.half_life > 0,
        balances,
        notes,
    };
    Ok((statement, extra))
}

/// The start of the time in which this period's use is counted.
fn counted_from(state: &BudgetState) -> Time {
    state.current.window.from.max(state.counted_from())
}

fn pace_window(state: &BudgetState, end: Time) -> Window {
    Window::new(counted_from(state).max(end - PACE_DAYS * DAY).min(end), end)
}

fn days(state: &BudgetState, at: Time) -> Vec<Time> {
    let from = counted_from(state);
    let days = Period::Day.covering(Window::new(from, at), state.budget.zone);
    days.map(|day| day.from.max(from)).chain([at]).collect()
}

/// The end of some budget's period, and every budget as it stood in the second before.
struct Closing<'a> {
    end: Time,
    states: Vec<BudgetState<'a>>,
}

/// One for each end of a period within stored history that is over by `at`, in order.
fn want_past_periods<'a>(budgets: &mut BudgetScan<'a>, at: Time) -> Vec<Closing<'a>> {
    let dawn = budgets.history().start;
    let starts = |states: &[BudgetState]| -> BTreeSet<Time> {
        let recurring = states.iter().map(|state| state.current).filter(|period| period.allowance.is_some());
        recurring.map(|period| period.window.from).filter(|&start| start > dawn).collect()
    };
    let (mut ends, mut closings) = (starts(&budgets.states(at.min(budgets.data.cluster.as_of))), Vec::new());
    while let Some(end) = ends.pop_last() {
        let states = budgets.states(end - 1);
        states.iter().for_each(|state| budgets.want(state, [end]));
        ends.extend(starts(&states));
        closings.push(Closing { end, states });
    }
    closings.reverse();
    closings
}

/// The balances of the periods that end at a closing.
fn closed(usage: &BudgetUsage, Closing { end, states }: Closing) -> Vec<Balance> {
    let tree = usage.budgets.data.cluster.roster.tree_at(end - 1);
    let usage_at = usage.at(&tree, end - 1);
    let live = states.into_iter().filter(|state| tree[state.assoc].live);
    let mut balances: Vec<Balance> = live.map(|state| balance(usage, &usage_at, &state, end)).collect();
    cap_by_ancestors(&mut balances, &tree);
    balances.retain(|balance| balance.renewal != Renewal::Once && balance.period_end == Some(end));
    for balance in &mut balances {
        balance.is_past = true;
        // Each period is judged by its own cap, and nothing is left to warn of.
        balance.status = balance.remaining_hours.map_or(Status::Unknown, |hours| match hours > Hours::ZERO {
            true => Status::Ok,
            false => Status::Exhausted,
        });
        balance.own_status = balance.status;
    }
    balances
}

fn current(usage: &BudgetUsage, tree: &Tree, states: Vec<BudgetState>, at: Time, detail: Detail) -> Vec<Balance> {
    let usage_at = usage.at(tree, at);
    let read = |state: &BudgetState| {
        let mut balance = balance(usage, &usage_at, state, at);
        let used = |window| usage_at.used(&state.budget, window, state.current.is_physical());
        let Some(used_hours) = balance.used_hours else { return balance };
        let window = pace_window(state, at.min(usage.budgets.data.cluster.as_of));
        let recent = || usage_at.new_use(&state.budget, window, state.current.is_physical()).max(Hours::ZERO);
        let per_second = (window.seconds() > 0).then(|| recent() / window.seconds() as f64);
        balance.pace = per_second.map(|per_second| Pace { hours_per_day: per_second * DAY as f64, window });
        balance.runs_out =
            state.runs_out(state.funds(at, &usage_at), per_second.unwrap_or_default()).filter(|&time| time > at);
        if detail == Detail::BurnDown {
            // Counted back from now, so that an opening balance is part of it.
            let point = |day| (day, (used_hours - used(Window::new(day, at))).max(Hours::ZERO));
            balance.burn_down = days(state, at).into_iter().map(point).collect();
        }
        balance
    };
    let mut balances: Vec<Balance> = states.iter().filter(|state| tree[state.assoc].live).map(read).collect();
    for balance in &mut balances {
        balance.own_status = own_status(balance, at);
        balance.status = balance.own_status;
    }
    cap_by_ancestors(&mut balances, tree);
    balances
}

/// The balance on its own, with the use up to `end`.
fn balance(usage: &BudgetUsage, usage_at: &UsageAt, state: &BudgetState, end: Time) -> Balance {
    let BudgetState { assoc, budget, .. } = state;
    let (period, gap) = (state.current, usage.budgets.gap(state));
    let funds = state.funds(end, usage_at);
    let stages = &usage.budgets.data.cluster.stages;
    let known = |hours: Hours| gap.is_none().then_some(hours);
    let expiry = budget.grants.iter().filter(|grant| grant.renewal == Renewal::Once).map(|grant| grant.end()).max();
    let of_capacity = period
        .capacity_share()
        .zip(known(usage_at.capacity(budget, period.window)).filter(|&hours| hours > Hours::ZERO));
    Balance {
        assoc: *assoc,
        account: budget.account.clone(),
        tres: budget.tres.clone(),
        scope: budget.scope.clone(),
        shared_with: budget.shared_with.clone(),
        renewal: period.allowance.map_or(Renewal::Once, |grant| grant.renewal),
        period_start: period.window.from,
        period_end: period.allowance.map(|_| period.window.to).or(expiry).filter(|&end| end < Time::NEVER),
        is_past: false,
        budget_hours: (gap.is_none() || (gap != Some(Gap::Size) && !state.depends_on_use())).then_some(funds.granted),
        used_hours: known(funds.used),
        remaining_hours: known(funds.remaining()),
        own_hours: known(funds.own_hours()),
        stage: known(funds.remaining())
            .map(|left| StageStatus::of(stages, &budget.scope.name, funds.own_hours(), left)),
        once_hours: known(funds.once_hours()).unwrap_or_default(),
        bought_hours: known(funds.bought_hours()).unwrap_or_default(),
        available_hours: known(funds.remaining()),
        limited_by: None,
        limiting_scope: BudgetScope::default(),
        counted_hours: funds.used,
        gap,
        of_capacity: of_capacity.map(|(cap, capacity)| (cap, funds.used / capacity)),
        slurm_counter_hours: None,
        slurm_limit_hours: None,
        is_stopped: false,
        pace: None,
        runs_out: None,
        runs_out_with: None,
        status: Status::Unknown,
        own_status: Status::Unknown,
        burn_down: Vec::new(),
    }
}

fn own_status(balance: &Balance, at: Time) -> Status {
    // With six hours of history, the warning looks only six hours ahead.
    let measured = balance.pace.map_or(0, |pace| pace.window.seconds());
    let is_foreseen = |time: Time| measured >= DAY || time - at <= measured;
    let is_near = |time: Time| balance.renewal != Renewal::Once || time - at <= WARNING_DAYS * DAY;
    match balance.remaining_hours {
        None => Status::Unknown,
        Some(hours) if hours <= Hours::ZERO => Status::Exhausted,
        _ if balance.used_fraction().is_some_and(|used| used >= WARNING_USED) => Status::Warning,
        _ if balance.runs_out.is_some_and(|time| is_foreseen(time) && is_near(time)) => Status::Warning,
        _ => Status::Ok,
    }
}

/// `counters` are Slurm's, in seconds, by TRES and association.
fn add_slurms_view(balances: &mut [Balance], tree: &Tree, counters: &BTreeMap<Text, Vec<f64>>, is_enforced: bool) {
    for balance in balances {
        let counter = |assoc: AssocIndex| counters.get(&balance.tres).map(|counters| Seconds(counters[assoc]));
        let limit =
            |assoc, tres: &str| tree.association(assoc).limits.per_tres(Limit::GrpTRESMins)?.get(tres).map(Minutes);
        let is_reached = |assoc: AssocIndex| {
            limit(assoc, &balance.tres).zip(counter(assoc)).is_some_and(|(limit, counter)| counter >= limit.seconds())
                || limit(assoc, CPU) == Some(Minutes(0))
                || [Setting::Jobs, Setting::Tres(balance.tres.clone())]
                    .iter()
                    .any(|hold| hold.read(tree.association(assoc)) == Value::Number(0))
        };
        let holders = balance.scope.holders(tree, balance.assoc);
        balance.is_stopped = is_enforced
            && (tree.path_up(balance.assoc).any(is_reached)
                || (!holders.is_empty() && holders.into_iter().all(|holder| tree.path_up(holder).any(is_reached))));
        if let Some((holder, counter)) = balance.sole_holder(tree).and_then(|holder| Some((holder, counter(holder)?))) {
            balance.slurm_counter_hours = Some(counter.hours());
            balance.slurm_limit_hours = limit(holder, &balance.tres).map(Minutes::hours);
        }
    }
}
