//! Budget arithmetic: which period holds, which hours are spent first, and when they run out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::budget::{Budget, Cap, Cycle, Grant, GrantAmount, Renewal};
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::units::Hours;

/// What the arithmetic needs to know of the clusters, in hours of the budget's TRES.
pub trait UsageSource {
    /// Less what was refunded in `window`. `is_physical` leaves out usage factors and suspension.
    fn used(&self, budget: &Budget, window: Window, is_physical: bool) -> Hours;
    fn capacity(&self, budget: &Budget, window: Window) -> Hours;
}

/// One period of a budget. Without recurring hours, it never ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct BudgetPeriod {
    pub window: Window,
    pub allowance: Option<Grant>,
}

impl BudgetPeriod {
    /// The fraction of capacity that the allowance is, if it is given so.
    pub fn capacity_share(&self) -> Option<f64> {
        if let GrantAmount::OfCapacity(fraction) = self.allowance?.amount { Some(fraction) } else { None }
    }

    pub fn is_physical(&self) -> bool {
        self.capacity_share().is_some()
    }

    fn carries(&self) -> bool {
        self.allowance.is_some_and(|grant| grant.carry.is_set())
    }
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

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Expiry,
    Granted(Hours, Grant),
    Opening(Hours, Grant),
}

/// A change to a balance that is not use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Movement {
    pub time: Time,
    pub cause: MovementCause,
    pub hours: Hours,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MovementCause {
    Granted(Grant),
    /// From the period before; below zero for an overspend.
    Carried,
    /// The hours had reached their `until`.
    Expired,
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
    events: Vec<(Time, Event)>,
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
        let is_settled = |(time, event): &(Time, Event)| *time > self.now || matches!(event, Event::Granted(..));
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
fn events(budget: &Budget, start: Time, opening: Option<Time>) -> Vec<(Time, Event)> {
    let grants = || budget.grants.iter().filter(|grant| grant.end() > start);
    let of = |renewal| {
        grants().filter_map(move |grant| match grant.amount {
            GrantAmount::Hours(hours) if grant.renewal == renewal => Some((grant.start().max(start), hours, *grant)),
            _ => None,
        })
    };
    let expiries = grants().filter_map(|grant| Some((grant.until?, Event::Expiry)));
    let granted = of(Renewal::Once).map(|(time, hours, grant)| (time, Event::Granted(hours, grant)));
    let opened = of(Renewal::Opening).rfind(|(time, ..)| Some(*time) == opening);
    let mut events: Vec<_> = expiries
        .chain(granted)
        .chain(opened.map(|(time, hours, grant)| (time, Event::Opening(hours, grant))))
        .collect();
    events.sort_by_key(|(time, _)| *time);
    events
}

/// `once` hours that are alike: when they expire, and whether they were bought. They are spent in this order.
type Pool = (Time, bool);

/// A budget's hours within one period.
#[derive(Debug, Clone, Default)]
pub struct Funds {
    /// All that the period has had to spend, less what expired unspent.
    pub granted: Hours,
    /// Less what was refunded.
    pub used: Hours,
    /// What has changed `granted` in this period, apart from an opening balance.
    pub movements: Vec<Movement>,
    /// The period's grant, and its hours.
    allowance: Option<(Grant, Hours)>,
    /// That grant reached its `until` within the period.
    has_expired: bool,
    recurring: Hours,
    /// The `once` hours that are left. A correction can leave a pool below zero.
    once: BTreeMap<Pool, Hours>,
    /// What this period's use has taken from those, in order, so that a refund can put it back.
    taken: Vec<(Pool, Hours)>,
    /// Use that no hours have paid for. A top-up pays for it; a new period forgives what it does not carry.
    overdraft: Hours,
}

impl Funds {
    pub fn remaining(&self) -> Hours {
        self.granted - self.used
    }

    /// What stages are measured by: the period's grant while that holds, and otherwise all hours but those carried.
    pub fn own_hours(&self) -> Hours {
        let carried = self.movements.iter().filter(|movement| movement.cause == MovementCause::Carried);
        match self.allowance {
            Some((_, hours)) if hours > Hours::ZERO && !self.has_expired => hours,
            Some(_) if self.has_expired => {
                self.once.values().copied().sum::<Hours>().max(Hours::ZERO) + self.taken_hours()
            }
            _ => (self.granted - carried.map(|movement| movement.hours).sum()).max(Hours::ZERO),
        }
    }

    fn taken_hours(&self) -> Hours {
        self.taken.iter().map(|(_, hours)| *hours).sum()
    }

    /// How many of the remaining hours were granted `once`.
    pub fn once_hours(&self) -> Hours {
        self.once.values().copied().sum::<Hours>().min(self.remaining()).max(Hours::ZERO)
    }

    /// How many of those were bought.
    pub fn bought_hours(&self) -> Hours {
        let bought = self.once.iter().filter(|((_, is_bought), _)| *is_bought).map(|(_, hours)| *hours);
        bought.sum::<Hours>().min(self.once_hours()).max(Hours::ZERO)
    }

    fn begin(&mut self, period: &BudgetPeriod, capacity: impl Fn(Window) -> Hours) {
        let start = period.window.from;
        // Recurring hours that went unspent settle a correction before they lapse.
        for hours in self.once.values_mut().filter(|hours| **hours < Hours::ZERO) {
            *hours += take(&mut self.recurring, -*hours);
        }
        let carried = self.carried(start);
        self.allowance = period.allowance.map(|grant| match grant.amount {
            _ if grant.end() <= start => (grant, Hours::ZERO),
            GrantAmount::Hours(hours) => (grant, hours),
            GrantAmount::OfCapacity(fraction) => (grant, capacity(period.window) * fraction),
        });
        self.movements.clear();
        self.taken.clear();
        self.has_expired = false;
        (self.granted, self.used) = (self.once.values().copied().sum(), Hours::ZERO);
        (self.recurring, self.overdraft) = (Hours::ZERO, Hours::ZERO);
        if let Some((grant, hours)) = self.allowance.filter(|(grant, _)| grant.end() > start) {
            self.record(start, MovementCause::Granted(grant), hours);
            self.recurring = hours;
        }
        if let Some(hours) = carried {
            self.record(start, MovementCause::Carried, hours);
            self.recurring += hours.max(Hours::ZERO);
            self.overdraft = (-hours).max(Hours::ZERO);
            self.spend(Hours::ZERO);
        }
    }

    /// What the period that is over passes to the one from `next`, if it passes anything on.
    fn carried(&self, next: Time) -> Option<Hours> {
        let (grant, allowance) = self.allowance.filter(|(grant, _)| grant.carry.is_set())?;
        let part = |cap: Option<Cap>, hours| cap.map_or(Hours::ZERO, |cap| cap.of(hours, allowance));
        let unspent = part(grant.carry.unspent.filter(|_| grant.end() > next), self.recurring);
        Some(unspent - part(grant.carry.overspent, self.overdraft))
    }

    fn record(&mut self, time: Time, cause: MovementCause, hours: Hours) {
        self.granted += hours;
        self.movements.push(Movement { time, cause, hours });
    }

    /// Below zero, it is a refund, which undoes the latest use first.
    fn spend(&mut self, hours: Hours) {
        self.used += hours;
        self.overdraft += hours;
        if self.overdraft < Hours::ZERO {
            let mut refund = -std::mem::take(&mut self.overdraft);
            for (pool, taken) in self.taken.iter_mut().rev() {
                if let Some(pool) = self.once.get_mut(pool) {
                    let back = take(taken, refund);
                    *pool += back;
                    refund -= back;
                }
            }
            self.recurring += refund;
        }
        self.overdraft -= take(&mut self.recurring, self.overdraft);
        for (&pool, hours) in &mut self.once {
            let taken = take(hours, self.overdraft);
            if taken > Hours::ZERO {
                self.overdraft -= taken;
                self.taken.push((pool, taken));
            }
        }
    }

    fn apply(&mut self, time: Time, event: Event) {
        match event {
            Event::Expiry => {
                let mut expired: Hours =
                    [false, true].iter().filter_map(|&is_bought| self.once.remove(&(time, is_bought))).sum();
                if self.allowance.is_some_and(|(grant, hours)| grant.until == Some(time) && hours > Hours::ZERO) {
                    expired += std::mem::take(&mut self.recurring);
                    self.has_expired = true;
                }
                self.record(time, MovementCause::Expired, -expired);
            }
            Event::Granted(hours, grant) => {
                self.record(time, MovementCause::Granted(grant), hours);
                self.fill((grant.end(), grant.is_bought), hours);
            }
            Event::Opening(left, grant) if left > self.remaining() => {
                let lacking = left - self.remaining();
                self.granted += lacking;
                self.fill((Time::NEVER, grant.is_bought), lacking);
            }
            Event::Opening(left, _) => self.spend(self.remaining() - left),
        }
    }

    fn fill(&mut self, pool: Pool, hours: Hours) {
        *self.once.entry(pool).or_default() += hours;
        // A correction comes out of the other `once` hours, those that expire soonest first.
        let debts: Vec<(Pool, Hours)> =
            self.once.iter().filter(|(_, hours)| **hours < Hours::ZERO).map(|(pool, hours)| (*pool, -*hours)).collect();
        for (pool, debt) in debts {
            let unpaid = self.once.values_mut().fold(debt, |debt, pool| debt - take(pool, debt));
            self.once.insert(pool, -unpaid);
        }
        self.spend(Hours::ZERO);
    }
}

/// Takes up to `wanted` out of `pool`, and gives what was taken.
fn take(pool: &mut Hours, wanted: Hours) -> Hours {
    let taken = wanted.min(*pool).max(Hours::ZERO);
    *pool -= taken;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::budget::Carry;
    use crate::model::time::{DAY, Period};
    use crate::model::tree::Tree;

    /// Uses this many hours a day, on a cluster that delivers 1,000.
    struct Steady(f64);

    impl UsageSource for Steady {
        fn used(&self, _: &Budget, window: Window, _: bool) -> Hours {
            Hours(self.0 * window.seconds() as f64 / DAY as f64)
        }

        fn capacity(&self, budget: &Budget, window: Window) -> Hours {
            Steady(1000.0).used(budget, window, true)
        }
    }

    /// Counted from 1 January 1970.
    fn day(number: i64) -> Time {
        Time(number * DAY)
    }

    fn grant(hours: f64, renewal: Renewal, from: i64) -> Grant {
        Grant { from: Some(day(from)), ..Grant::new(GrantAmount::Hours(Hours(hours)), renewal) }
    }

    fn state(grants: &[Grant], today: i64) -> BudgetState<'static> {
        let (account, tres, grants) = ("a".into(), "cpu".into(), grants.to_vec());
        let (scope, shared_with) = Default::default();
        let budget = Budget { account, tres, scope, shared_with, zone: chrono_tz::UTC, grants };
        BudgetState::new(Tree::ROOT, Cow::Owned(budget), day(today), Time::DAWN).unwrap()
    }

    /// The hours that are granted, used, and left of those granted once.
    fn funds(grants: &[Grant], today: i64, daily_use: f64) -> [f64; 3] {
        let funds = state(grants, today).funds(day(today), &Steady(daily_use));
        [funds.granted.0, funds.used.0, funds.once_hours().0]
    }

    const TEN_DAYS: Renewal = Renewal::Every(Cycle::Days(10));

    #[test]
    fn recurring_hours_lapse_and_an_overspend_is_forgiven() {
        assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0)], 12, 1.0), [100.0, 2.0, 0.0]);
        assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0)], 12, 30.0), [100.0, 60.0, 0.0]);
    }

    #[test]
    fn bought_hours_are_spent_last_and_carry_on() {
        // The first period uses 120 hours, so 20 of the 50 are gone.
        assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0), grant(50.0, Renewal::Once, 0)], 12, 12.0), [130.0, 24.0, 30.0]);
    }

    #[test]
    fn unspent_hours_and_an_overspend_pass_on_up_to_their_caps() {
        let carry = Carry { unspent: Some(Cap::Part(0.5)), overspent: Some(Cap::Hours(Hours(30.0))) };
        let grants = [Grant { carry, ..grant(100.0, TEN_DAYS, 0) }];
        // At 8 hours a day, each period leaves 20 more than the last.
        assert_eq!([10, 20, 30, 40].map(|today| funds(&grants, today, 8.0)[0]), [120.0, 140.0, 150.0, 150.0]);
        assert_eq!([10, 20, 30].map(|today| funds(&grants, today, 12.0)[0]), [80.0, 70.0, 70.0]);
    }

    #[test]
    fn a_refund_goes_back_where_the_hours_came_from_and_is_never_bought() {
        let bought = Grant { is_bought: true, ..grant(50.0, Renewal::Once, 0) };
        let mut funds = state(&[grant(100.0, TEN_DAYS, 0), bought], 8).funds(day(8), &Steady(20.0));
        let left = [-5.0, -25.0, -200.0].map(|refund| {
            funds.spend(Hours(refund));
            [funds.remaining().0, funds.bought_hours().0]
        });
        assert_eq!(left, [[-5.0, 0.0], [20.0, 20.0], [220.0, 50.0]]);
    }

    #[test]
    fn hours_that_expire_unspent_were_never_granted() {
        let expiring = Grant { until: Some(day(4)), ..grant(100.0, Renewal::Once, 0) };
        assert_eq!(funds(&[expiring, grant(50.0, Renewal::Once, 0)], 6, 10.0), [90.0, 60.0, 30.0]);
    }

    #[test]
    fn an_opening_balance_stands_for_all_use_before_it() {
        assert_eq!(
            funds(&[grant(500.0, Renewal::Once, 0), grant(80.0, Renewal::Opening, 5)], 7, 10.0),
            [500.0, 440.0, 60.0]
        );
    }

    #[test]
    fn a_rewound_state_with_carried_funds_gives_what_a_new_one_does() {
        let (mut random, mut rewound) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..300 {
            let row = |_| {
                let renewal =
                    [TEN_DAYS, Renewal::Every(Cycle::Days(3)), Renewal::Once, Renewal::Opening][random.usize(..4)];
                let (from, cap) = (random.i64(0..40), (renewal.cycle().is_some() && random.bool()).then_some(Cap::All));
                let until = random.bool().then(|| day(from + random.i64(1..60)));
                Grant { until, carry: Carry { unspent: cap, overspent: cap }, ..grant(50.0, renewal, from) }
            };
            let mut grants: Vec<Grant> = (0..3).map(row).collect();
            grants.sort_by_key(Grant::start);
            let (last, mut so_far) = (state(&grants, 80), FundsSoFar::default());
            for (today, quick) in (0..80).filter_map(|today| Some((today, last.rewound(day(today))?))) {
                let new = state(&grants, today);
                let funds =
                    [quick.funds_from(&mut so_far, day(today), &Steady(7.0)), new.funds(day(today), &Steady(7.0))];
                let [ours, theirs] = funds.map(|funds| (funds.granted, funds.used, funds.movements));
                assert_eq!(ours, theirs, "day {today} of {grants:?}");
                let facts = |state: &BudgetState| (state.current, state.counted_from(), state.is_undated);
                assert_eq!(facts(&quick), facts(&new), "day {today} of {grants:?}");
                rewound += 1;
            }
        }
        assert!(rewound > 3000, "{rewound}");
    }

    #[test]
    fn a_new_amount_holds_from_the_next_period() {
        let grants = [grant(100.0, TEN_DAYS, 0), grant(200.0, TEN_DAYS, 4)];
        assert_eq!([9, 10].map(|today| funds(&grants, today, 0.0)[0]), [100.0, 200.0]);
    }

    #[test]
    fn a_percentage_is_of_the_whole_period() {
        let monthly = grant(0.0, Renewal::Every(Cycle::Calendar(Period::Month)), 0);
        assert_eq!(funds(&[Grant { amount: GrantAmount::OfCapacity(0.5), ..monthly }], 3, 0.0)[0], 15_500.0);
    }

    #[test]
    fn the_run_out_date_counts_a_top_up_that_is_still_to_come() {
        let runs_out = |grants: &[Grant]| {
            let state = state(grants, 2);
            state.runs_out(state.funds(day(2), &Steady(20.0)), Hours(20.0 / DAY as f64))
        };
        assert_eq!(runs_out(&[grant(100.0, TEN_DAYS, 0)]), Some(day(5)));
        assert_eq!(runs_out(&[grant(100.0, TEN_DAYS, 0), grant(40.0, Renewal::Once, 4)]), Some(day(7)));
        assert_eq!(runs_out(&[grant(300.0, TEN_DAYS, 0)]), None);
    }
}
