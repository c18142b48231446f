//! One period's hours: which are spent first, and what passes to the next period.

use std::collections::BTreeMap;

use crate::model::budget::{Cap, Grant, GrantAmount};
use crate::model::time::{Time, Window};
use crate::model::units::Hours;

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

    pub(super) fn carries(&self) -> bool {
        self.allowance.is_some_and(|grant| grant.carry.is_set())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FundsEvent {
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

    pub(super) fn begin(&mut self, period: &BudgetPeriod, capacity: impl Fn(Window) -> Hours) {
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
    pub(super) fn spend(&mut self, hours: Hours) {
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

    pub(super) fn apply(&mut self, time: Time, event: FundsEvent) {
        match event {
            FundsEvent::Expiry => {
                let mut expired: Hours =
                    [false, true].iter().filter_map(|&is_bought| self.once.remove(&(time, is_bought))).sum();
                if self.allowance.is_some_and(|(grant, hours)| grant.until == Some(time) && hours > Hours::ZERO) {
                    expired += std::mem::take(&mut self.recurring);
                    self.has_expired = true;
                }
                self.record(time, MovementCause::Expired, -expired);
            }
            FundsEvent::Granted(hours, grant) => {
                self.record(time, MovementCause::Granted(grant), hours);
                self.fill((grant.end(), grant.is_bought), hours);
            }
            FundsEvent::Opening(left, grant) if left > self.remaining() => {
                let lacking = left - self.remaining();
                self.granted += lacking;
                self.fill((Time::NEVER, grant.is_bought), lacking);
            }
            FundsEvent::Opening(left, _) => self.spend(self.remaining() - left),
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
