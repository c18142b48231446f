//! Each budget's balance: what is used and left, when it runs out, and what Slurm makes of it.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;

use super::data::{Data, Held};
use super::ledger::{Counter, Doubts, Ledger, Measure, Tallied};
use super::spending::{Books, Gap, Page, Standing, Survey, hours};
use crate::model::Text;
use crate::model::budget::Renewal;
use crate::model::error::Result;
use crate::model::limits::Limit;
use crate::model::time::{DAY, HOUR, MINUTE, Period, Time, Window};
use crate::model::tree::{NodeId, Tree};
use crate::model::tres::CPU;
use crate::policy::budget::Usage;
use crate::policy::charge::Charge;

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
pub struct Statement {
    pub cluster: String,
    pub zone: Tz,
    pub at: Time,
    /// The sheet that the budgets come from; without one, they come from `GrpTRESMins`.
    pub sheet: Option<String>,
    /// `AccountingStorageEnforce` has `limits`, as far as is known.
    pub is_enforced: bool,
    /// No slurm.conf was given, so what Slurm does about a budget is not known.
    pub is_assumed: bool,
    pub counter_decays: bool,
    /// In the order of the tree, then by TRES and period.
    pub balances: Vec<Balance>,
    /// What the reader should know before trusting the numbers.
    pub notes: Vec<String>,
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
    pub hours_per_day: f64,
    /// When it was measured.
    pub window: Window,
}

/// One budget in one period. A number that would have to be guessed is `None`.
#[derive(Debug, Clone, PartialEq)]
pub struct Balance {
    pub node: NodeId,
    pub account: Text,
    pub tres: Text,
    /// The other clusters that draw on it.
    pub shared_with: Vec<String>,
    pub renewal: Renewal,
    pub period_start: Time,
    /// When it is renewed, or when the last of its `once` hours expire.
    pub period_end: Option<Time>,
    /// The period is over, and this is how it closed.
    pub is_past: bool,
    pub budget_hours: Option<f64>,
    pub used_hours: Option<f64>,
    pub remaining_hours: Option<f64>,
    /// How many of `remaining_hours` were granted `once`.
    pub once_hours: f64,
    /// The least `remaining_hours` of this TRES along the path to the root.
    pub available_hours: Option<f64>,
    /// The account above that has less left, if there is one.
    pub limited_by: Option<Text>,
    /// The use that stored jobs account for: a floor, where `used_hours` is not known.
    pub counted_hours: f64,
    pub gap: Option<Gap>,
    /// For a percentage: the cap, and the use, as fractions of the period's capacity.
    pub of_capacity: Option<(f64, f64)>,
    /// `GrpTRESRaw`, which decays. Past periods and PBS clusters have none.
    pub slurm_counter_hours: Option<f64>,
    /// The account's `GrpTRESMins` as Slurm has it, whoever set it.
    pub slurm_limit_hours: Option<f64>,
    /// Slurm enforces limits, and its counter has reached one on this account or above.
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
    pub burn_down: Vec<(Time, f64)>,
}

impl Balance {
    pub fn is_overspent(&self) -> bool {
        self.remaining_hours.is_some_and(|hours| hours < 0.0)
    }

    pub fn used_fraction(&self) -> Option<f64> {
        Some(self.used_hours? / self.budget_hours.filter(|&hours| hours > 0.0)?)
    }
}

/// Every budget of a cluster at `at`.
pub fn statement(data: &Data, at: Time, detail: Detail) -> Result<Statement> {
    statement_beside(data, at, detail, &[], || (), |(), _, _| {}).map(|(statement, _)| statement)
}

/// As `statement`, and in the same scan does what `ledger::tally_beside` does for `more`.
pub fn statement_beside<A: Send>(
    data: &Data,
    at: Time,
    detail: Detail,
    more: &[Counter],
    begin: impl Fn() -> A + Sync,
    step: impl Fn(&mut A, &Held, NodeId) + Sync,
) -> Result<(Statement, Tallied<A>)> {
    let (cluster, mut survey) = (&data.cluster, Survey::new(data)?);
    let (settings, standings) = (cluster.settings.at(at), survey.standings(at));
    for standing in &standings {
        let pace = pace_window(standing, at.min(cluster.as_of));
        let days = if detail == Detail::BurnDown { days(standing, at) } else { Vec::new() };
        survey.want(standing, [at, pace.from, pace.to].into_iter().chain(days));
    }
    let past = if detail == Detail::PastPeriods { want_past_periods(&mut survey, at) } else { Vec::new() };
    let has_counters = settings.pbs.is_none();
    let names: BTreeSet<Text> =
        standings.iter().filter(|_| has_counters).map(|standing| standing.budget.tres.clone()).collect();
    let counter = |tres: &Text| Counter { measure: Measure::Tres(tres.clone()), instants: vec![at] };
    let counters: Vec<Counter> = names.iter().map(counter).chain(more.iter().cloned()).collect();
    let (books, (mut ledgers, doubts, beside)) = survey.scan(&counters, begin, step)?;
    let tallied = (ledgers.split_off(names.len()), doubts, beside);

    let tree = cluster.roster.tree_at(at);
    let mut balances: Vec<Balance> = past.into_iter().flat_map(|closing| closed(&books, closing)).collect();
    let mut current = current(&books, &tree, standings, at, detail);
    names.iter().zip(&ledgers).for_each(|(tres, ledger)| add_slurms_view(&mut current, data, &tree, at, tres, ledger));
    balances.extend(current);
    let places: BTreeMap<NodeId, usize> = tree.accounts().zip(0..).collect();
    balances.sort_by_cached_key(|row| {
        (places.get(&row.node).copied().unwrap_or(usize::MAX), row.node, row.tres.clone(), row.shared_with.clone())
    });

    let mut notes = super::shares::notes(cluster, at, Doubts { stored_rate: 0, ..doubts });
    notes.extend(books.survey.notes(at).into_iter().chain(cluster.export_note()));
    let sheet = books.survey.sheet.map(|sheet| sheet.name.clone());
    let statement = Statement {
        cluster: cluster.name.clone(),
        zone: cluster.zone,
        at,
        sheet,
        is_enforced: settings.enforces("limits"),
        is_assumed: settings.assumed,
        counter_decays: settings.half_life > 0,
        balances,
        notes,
    };
    Ok((statement, tallied))
}

/// The start of the time in which this period's use is counted.
fn counted_from(standing: &Standing) -> Time {
    standing.course.term.period.from.max(standing.course.counted_from())
}

fn pace_window(standing: &Standing, end: Time) -> Window {
    Window::new(counted_from(standing).max(end - PACE_DAYS * DAY).min(end), end)
}

fn days(standing: &Standing, at: Time) -> Vec<Time> {
    let from = counted_from(standing);
    let days = Period::Day.covering(Window::new(from, at), standing.budget.zone);
    days.map(|day| day.from.max(from)).chain([at]).collect()
}

/// The end of some budget's period, and every budget as it stood in the second before.
struct Closing<'a> {
    end: Time,
    standings: Vec<Standing<'a>>,
}

/// One for each end of a period within stored history that is over by `at`, in order.
fn want_past_periods<'a>(survey: &mut Survey<'a>, at: Time) -> Vec<Closing<'a>> {
    let dawn = survey.coverage().start;
    let starts = |standings: &[Standing]| -> BTreeSet<Time> {
        let recurring = standings.iter().map(|standing| standing.course.term).filter(|term| term.allowance.is_some());
        recurring.map(|term| term.period.from).filter(|&start| start > dawn).collect()
    };
    let (mut ends, mut closings) = (starts(&survey.standings(at.min(survey.data.cluster.as_of))), Vec::new());
    while let Some(end) = ends.pop_last() {
        let standings = survey.standings(end - 1);
        standings.iter().for_each(|standing| survey.want(standing, [end]));
        ends.extend(starts(&standings));
        closings.push(Closing { end, standings });
    }
    closings.reverse();
    closings
}

/// The balances of the periods that end at a closing.
fn closed(books: &Books, Closing { end, standings }: Closing) -> Vec<Balance> {
    let tree = books.survey.data.cluster.roster.tree_at(end - 1);
    let page = books.page(&tree, end - 1);
    let live = standings.into_iter().filter(|standing| tree[standing.node].live);
    let mut balances: Vec<Balance> = live.map(|standing| balance(books, &page, &standing, end)).collect();
    cap_by_ancestors(&mut balances, &tree);
    balances.retain(|balance| balance.renewal != Renewal::Once && balance.period_end == Some(end));
    for balance in &mut balances {
        balance.is_past = true;
        // Each period is judged by its own cap, and nothing is left to warn of.
        balance.status = balance.remaining_hours.map_or(Status::Unknown, |hours| match hours > 0.0 {
            true => Status::Ok,
            false => Status::Exhausted,
        });
        balance.own_status = balance.status;
    }
    balances
}

fn current(books: &Books, tree: &Tree, standings: Vec<Standing>, at: Time, detail: Detail) -> Vec<Balance> {
    let page = books.page(tree, at);
    let read = |standing: &Standing| {
        let mut balance = balance(books, &page, standing, at);
        let (usage, course) = (page.usage(&standing.budget), &standing.course);
        let used = |window| usage.used(window, course.term.is_physical());
        let Some(used_hours) = balance.used_hours else { return balance };
        let window = pace_window(standing, at.min(books.survey.data.cluster.as_of));
        let per_second = (window.seconds() > 0).then(|| used(window) / window.seconds() as f64);
        balance.pace = per_second.map(|per_second| Pace { hours_per_day: per_second * DAY as f64, window });
        balance.runs_out =
            course.runs_out(course.purse(at, &usage), per_second.unwrap_or(0.0)).filter(|&time| time > at);
        if detail == Detail::BurnDown {
            // Counted back from now, so that an opening balance is part of it.
            let point = |day| (day, (used_hours - used(Window::new(day, at))).max(0.0));
            balance.burn_down = days(standing, at).into_iter().map(point).collect();
        }
        balance
    };
    let mut balances: Vec<Balance> = standings.iter().filter(|standing| tree[standing.node].live).map(read).collect();
    for balance in &mut balances {
        balance.own_status = own_status(balance, at);
        balance.status = balance.own_status;
    }
    cap_by_ancestors(&mut balances, tree);
    balances
}

/// The balance on its own, with the use up to `end`.
fn balance(books: &Books, page: &Page, standing: &Standing, end: Time) -> Balance {
    let Standing { node, budget, course } = standing;
    let (usage, term, gap) = (page.usage(budget), course.term, books.survey.gap(standing));
    let purse = course.purse(end, &usage);
    let known = |hours: f64| gap.is_none().then_some(hours);
    let expiry = budget.grants.iter().filter(|grant| grant.renewal == Renewal::Once).map(|grant| grant.end()).max();
    let of_capacity = term.capacity_share().zip(known(usage.capacity(term.period)).filter(|&hours| hours > 0.0));
    Balance {
        node: *node,
        account: budget.account.clone(),
        tres: budget.tres.clone(),
        shared_with: budget.shared_with.clone(),
        renewal: term.allowance.map_or(Renewal::Once, |grant| grant.renewal),
        period_start: term.period.from,
        period_end: term.allowance.map(|_| term.period.to).or(expiry).filter(|&end| end < Time::NEVER),
        is_past: false,
        budget_hours: (gap.is_none() || (gap != Some(Gap::Size) && !course.depends_on_use())).then_some(purse.granted),
        used_hours: known(purse.used),
        remaining_hours: known(purse.remaining()),
        once_hours: known(purse.once_hours()).unwrap_or(0.0),
        available_hours: known(purse.remaining()),
        limited_by: None,
        counted_hours: purse.used,
        gap,
        of_capacity: of_capacity.map(|(cap, capacity)| (cap, purse.used / capacity)),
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
    // The first hours of a period say something only about as many more.
    let measured = balance.pace.map_or(0, |pace| pace.window.seconds());
    let is_foreseen = |time: Time| measured >= DAY || time - at <= measured;
    let is_near = |time: Time| balance.renewal != Renewal::Once || time - at <= WARNING_DAYS * DAY;
    match balance.remaining_hours {
        None => Status::Unknown,
        Some(hours) if hours <= 0.0 => Status::Exhausted,
        _ if balance.used_fraction().is_some_and(|used| used >= WARNING_USED) => Status::Warning,
        _ if balance.runs_out.is_some_and(|time| is_foreseen(time) && is_near(time)) => Status::Warning,
        _ => Status::Ok,
    }
}

/// What an account can still spend is the least along its path, and it ends when the first budget on that path does.
fn cap_by_ancestors(balances: &mut [Balance], tree: &Tree) {
    let mut caps = BTreeMap::<_, Vec<_>>::new();
    for row in balances.iter() {
        caps.entry((row.node, row.tres.clone())).or_default().push((row.remaining_hours, row.runs_out, row.status));
    }
    for row in balances.iter_mut() {
        let Some(mut least) = row.remaining_hours else { continue };
        let mut is_known = true;
        for up in tree.path_up(row.node) {
            for &(remaining, runs_out, status) in caps.get(&(up, row.tres.clone())).into_iter().flatten() {
                is_known &= remaining.is_some();
                if let Some(remaining) = remaining.filter(|&remaining| remaining < least) {
                    (least, row.limited_by) = (remaining, Some(tree.association(up).account.clone()));
                }
                if runs_out.is_some_and(|time| row.runs_out.is_none_or(|own| time < own)) {
                    (row.runs_out, row.runs_out_with) = (runs_out, Some(tree.association(up).account.clone()));
                }
                row.status = if status == Status::Unknown { row.status } else { row.status.max(status) };
            }
        }
        row.available_hours = is_known.then_some(least);
        if least <= 0.0 {
            (row.runs_out, row.runs_out_with) = (None, None);
        }
    }
}

fn add_slurms_view(balances: &mut [Balance], data: &Data, tree: &Tree, at: Time, tres: &Text, ledger: &Ledger) {
    let counters = tree.totals(&ledger.own(at, Charge::total));
    let limits = |node| tree.association(node).limits.per_tres(Limit::GrpTRESMins);
    let minutes = |node| limits(node).and_then(|limits| limits.get(tres));
    let is_reached = |node: NodeId| {
        minutes(node).is_some_and(|minutes| counters[node] >= minutes as f64 * MINUTE as f64)
            || limits(node).is_some_and(|limits| limits.get(CPU) == Some(0))
    };
    let is_enforced = data.cluster.settings.at(at).enforces("limits");
    for balance in balances.iter_mut().filter(|balance| balance.tres == *tres) {
        balance.slurm_counter_hours = Some(counters[balance.node] / HOUR as f64);
        balance.slurm_limit_hours = minutes(balance.node).map(hours);
        balance.is_stopped = is_enforced && tree.path_up(balance.node).any(is_reached);
    }
}
