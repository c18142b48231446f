//! Budget arithmetic: which periods bear on a balance, and when the hours run out.

mod funds;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use self::funds::FundsEvent;
pub use self::funds::{BudgetPeriod, Funds, Movement, MovementCause};
use crate::model::budget::{Budget, Cycle, Grant, GrantAmount, Renewal};
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::units::Hours;

/// What the arithmetic needs to know of the clusters, in hours of the budget's TRES.
pub trait UsageSource {
    /// Less what was refunded in `window`. `is_physical` leaves out usage factors and suspension.
    fn used(&self, budget: &Budget, window: Window, is_physical: bool) -> Hours;
    fn capacity(&self, budget: &Budget, window: Window) -> Hours;
}

/// A period as it is kept, since a daily budget has thousands: its window, and its allowance's place among the grants.
type PeriodRef = (Window, Option<u32>);

fn period_of(budget: &Budget, (window, grant): PeriodRef) -> BudgetPeriod {
    BudgetPeriod { window, allowance: grant.map(|place| budget.grants[place as usize]) }
}

/// The funds as some of a budget's earlier periods left them, so that a later state need not go through those again.
/// It serves one `UsageSource`.
#[derive(Default)]
pub struct FundsSoFar {
    earlier: Arc<[PeriodRef]>,
    /// How many of them are done.
    count: usize,
    funds: Funds,
}

/// All that bears on a budget's balance at one instant.
#[derive(Debug, Clone)]
pub struct BudgetState<'a> {
    /// The budget's account.
    pub assoc: AssocIndex,
    pub budget: Cow<'a, Budget>,
    now: Time,
    /// Earlier periods, which matter only if they can have spent `once` hours, or can pass hours on.
    /// States of one budget share the list, of which each has the first `earlier_count`.
    earlier: Arc<[PeriodRef]>,
    earlier_count: usize,
    pub current: BudgetPeriod,
    /// In order of time, the future included.
    events: Vec<(Time, FundsEvent)>,
    /// The date of the opening balance, before which no use is counted.
    opening: Option<Time>,
    /// Its `once` hours have no date, and so count over all stored history.
    pub is_undated: bool,
}

impl<'a> BudgetState<'a> {
    /// `None` before the budget's first date. `dawn` is where stored history starts.
    pub fn new(assoc: AssocIndex, budget: Cow<'a, Budget>, now: Time, dawn: Time) -> Option<Self> {
        let begun = || budget.grants.iter().filter(|grant| grant.start() <= now);
        let first_once = begun().find(|grant| grant.renewal.cycle().is_none());
        let once_since = first_once.map(|grant| grant.from.unwrap_or(dawn.min(now)));
        let recurring = recurring_grants(&budget, now);
        let open = |to| once_since.map(|from| (Window::new(from, to), None));
        let current = recurring_period(&budget, &recurring, now).or_else(|| open(Time::NEVER))?;
        let period = period_of(&budget, current);
        let carries = has_once_hours(&budget, now, period.window);
        let opening = begun().rfind(|grant| grant.renewal == Renewal::Opening).map(Grant::start);
        let carries_over = recurring.iter().any(|(_, grant, _)| grant.carry.is_set());
        // An opening balance has in it whatever was carried over, and a row without a date begins with stored history.
        let passes_on = |period: &PeriodRef| {
            let period = period_of(&budget, *period);
            let floor = opening.or(period.allowance.and_then(|grant| grant.from)).unwrap_or(dawn);
            period.carries() && floor < period.window.to
        };
        let before = |(later, _): &PeriodRef| {
            let start = later.from;
            let previous = || recurring_period(&budget, &recurring, start - 1);
            if carries && once_since.is_some_and(|since| since < start) {
                return previous().or_else(|| open(start));
            }
            carries_over.then(previous).flatten().filter(passes_on)
        };
        let mut earlier: Vec<PeriodRef> = std::iter::successors(before(&current), before).collect();
        earlier.reverse();
        let start = earlier.first().unwrap_or(&current).0.from;
        let opening = opening.filter(|&opening| opening >= start);
        let is_undated = carries && opening.is_none() && first_once.is_some_and(|grant| grant.from.is_none());
        let events = events(&budget, start, opening);
        let (earlier_count, earlier) = (earlier.len(), earlier.into());
        Some(Self { assoc, budget, now, earlier, earlier_count, current: period, events, opening, is_undated })
    }

    /// What `new` gives for the same budget at an earlier instant, if that has this state's earlier periods before it.
    /// That saves listing them again.
    pub fn rewound(&self, now: Time) -> Option<Self> {
        let earlier_count = self.earlier().partition_point(|(window, _)| window.to <= now);
        let kept = self.earlier().get(earlier_count).map_or(self.current, |&kept| period_of(&self.budget, kept));
        let has_new_grant = self.budget.grants.iter().any(|grant| now < grant.start() && grant.start() <= self.now);
        let [then, today] = [kept, self.current].map(|period| has_once_hours(&self.budget, now, period.window));
        let is_alike = (kept.window.from..=self.now).contains(&now) && kept.allowance.is_some() && !has_new_grant;
        (is_alike && then == today).then(|| Self { now, earlier_count, current: kept, ..self.clone() })
    }

    /// Whether one was rewound from the other.
    pub fn shares_periods_with(&self, other: &Self) -> bool {
        self.earlier_count > 0 && Arc::ptr_eq(&self.earlier, &other.earlier)
    }

    fn earlier(&self) -> &[PeriodRef] {
        &self.earlier[..self.earlier_count]
    }

    fn periods(&self) -> impl Iterator<Item = BudgetPeriod> {
        self.earlier().iter().map(|&period| period_of(&self.budget, period)).chain([self.current])
    }

    /// The time from which all use must be known.
    pub fn counted_from(&self) -> Time {
        self.opening.unwrap_or(self.earlier().first().map_or(self.current.window, |first| first.0).from)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn opening(&self) -> Option<Time> {
        self.opening
    }

    /// For a budget that carries hours over: the period with which that begins.
    pub fn first_carrying(&self) -> Option<Window> {
        self.periods().next().filter(|first| first.carries() && self.opening.is_none()).map(|first| first.window)
    }

    /// The earliest time at which the clusters' size must be known, if any.
    pub fn sized_from(&self) -> Option<Time> {
        let has_percentage = self.budget.grants.iter().any(|grant| matches!(grant.amount, GrantAmount::OfCapacity(_)));
        has_percentage.then(|| self.periods().find(BudgetPeriod::is_physical))?.map(|period| period.window.from)
    }

    /// Whether earlier use decides how many hours the period has in all, and not only how many are left.
    pub fn depends_on_use(&self) -> bool {
        let is_settled =
            |(time, event): &(Time, FundsEvent)| *time > self.now || matches!(event, FundsEvent::Granted(..));
        self.earlier_count > 0 || !self.events.iter().all(is_settled)
    }

    /// For each period, whether `funds` counts its use physically.
    pub fn physicalities(&self) -> impl Iterator<Item = bool> {
        self.periods().map(|period| period.is_physical())
    }

    /// The instants at which `funds` reads the use, apart from its `end`.
    pub fn instants(&self) -> impl Iterator<Item = Time> {
        let events = self.events.iter().map(|(time, _)| *time).filter(|&time| time <= self.now);
        self.periods().map(|period| period.window.from).chain(events)
    }

    /// The current period's hours, with the use up to `end`: now, or the next second to close a period.
    pub fn funds(&self, end: Time, usage: &impl UsageSource) -> Funds {
        self.funds_from(&mut FundsSoFar::default(), end, usage)
    }

    /// As `funds`. It starts from `so_far` where that is of this state's earlier periods, and brings it up to their end.
    pub fn funds_from(&self, so_far: &mut FundsSoFar, end: Time, usage: &impl UsageSource) -> Funds {
        if !Arc::ptr_eq(&so_far.earlier, &self.earlier) || so_far.count > self.earlier_count {
            *so_far = FundsSoFar { earlier: Arc::clone(&self.earlier), ..FundsSoFar::default() };
        }
        for &period in &self.earlier()[so_far.count..] {
            self.pass(&mut so_far.funds, period_of(&self.budget, period), end, usage);
        }
        so_far.count = self.earlier_count;
        let mut funds = so_far.funds.clone();
        self.pass(&mut funds, self.current, end, usage);
        funds
    }

    /// Takes `funds` through one period, up to `end` at most.
    fn pass(&self, funds: &mut Funds, period: BudgetPeriod, end: Time, usage: &impl UsageSource) {
        funds.begin(&period, |window| usage.capacity(&self.budget, window));
        let used = |from: Time, to: Time| {
            let window = Window::new(from.max(self.counted_from()), to);
            if window.seconds() > 0 { usage.used(&self.budget, window, period.is_physical()) } else { Hours::ZERO }
        };
        let mut from = period.window.from;
        let events = &self.events[self.events.partition_point(|(time, _)| *time < from)..];
        for &(time, event) in events.iter().take_while(|(time, _)| *time <= self.now && *time < period.window.to) {
            funds.spend(used(from, time));
            funds.apply(time, event);
            from = time;
        }
        funds.spend(used(from, period.window.to.min(end)));
    }

    /// When a steady use of `per_second` hours empties `funds`, if that is before the period ends.
    /// Top-ups and expiries that are still to come are counted.
    pub fn runs_out(&self, mut funds: Funds, per_second: Hours) -> Option<Time> {
        let ahead = self.events.iter().filter(|(time, _)| self.now < *time && *time < self.current.window.to);
        let mut from = self.now;
        for (time, event) in ahead.map(|&(time, event)| (time, Some(event))).chain([(self.current.window.to, None)]) {
            let needed = per_second * (time - from) as f64;
            if time > from && funds.remaining() <= Hours::ZERO {
                return Some(from);
            } else if time > from && needed > funds.remaining() {
                return Some(from + (funds.remaining() / per_second).round() as i64);
            }
            funds.spend(needed);
            funds.apply(time, event?);
            from = time;
        }
        None
    }
}

/// Those that have begun, each with its place among all grants.
fn recurring_grants(budget: &Budget, now: Time) -> Vec<(u32, &Grant, Cycle)> {
    let begun = (0..).zip(&budget.grants).filter(|(_, grant)| grant.start() <= now);
    begun.filter_map(|(place, grant)| Some((place, grant, grant.renewal.cycle()?))).collect()
}

/// Whether hours that were granted once, by `now`, can last into `period`.
fn has_once_hours(budget: &Budget, now: Time, period: Window) -> bool {
    let mut once = budget.grants.iter().filter(|grant| grant.renewal.cycle().is_none());
    once.any(|grant| grant.start() <= now && grant.end() > period.from)
}

/// The first grant holds for the whole period of its date; a later one from the first period on or after its date.
fn recurring_period(budget: &Budget, recurring: &[(u32, &Grant, Cycle)], time: Time) -> Option<PeriodRef> {
    let (&(mut place, first, mut cycle), later) = recurring.split_first()?;
    let mut anchor = first.start();
    // The calendar is slow, and the first period's start matters only before the first date.
    let mut since = if time < anchor { cycle.around(anchor, anchor, budget.zone).from } else { Time::DAWN };
    for &(next_place, next, next_cycle) in later {
        let date = next.start().max(since);
        let period = cycle.around(date, anchor, budget.zone);
        let switch = if period.from.max(since) == date { date } else { period.to };
        if switch > time {
            break;
        }
        (place, cycle, anchor, since) =
            (next_place, next_cycle, if next_cycle == cycle { anchor } else { switch }, switch);
    }
    let period = cycle.around(time, anchor, budget.zone).clip(Window::new(since, Time::NEVER));
    (time >= since).then_some((period, Some(place)))
}

/// What happens from `start` on. At one instant, hours expire before others are granted, and an opening balance is last.
fn events(budget: &Budget, start: Time, opening: Option<Time>) -> Vec<(Time, FundsEvent)> {
    let grants = || budget.grants.iter().filter(|grant| grant.end() > start);
    let of = |renewal| {
        grants().filter_map(move |grant| match grant.amount {
            GrantAmount::Hours(hours) if grant.renewal == renewal => Some((grant.start().max(start), hours, *grant)),
            _ => None,
        })
    };
    let expiries = grants().filter_map(|grant| Some((grant.until?, FundsEvent::Expiry)));
    let granted = of(Renewal::Once).map(|(time, hours, grant)| (time, FundsEvent::Granted(hours, grant)));
    let opened = of(Renewal::Opening).rfind(|(time, ..)| Some(*time) == opening);
    let mut events: Vec<_> = expiries
        .chain(granted)
        .chain(opened.map(|(time, hours, grant)| (time, FundsEvent::Opening(hours, grant))))
        .collect();
    events.sort_by_key(|(time, _)| *time);
    events
}
