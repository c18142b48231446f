//! What a run adds to a counter.
//!
//! slurmctld wakes once every calculation period (a *tick*), decays every counter, and charges each
//! running job for the seconds since the last tick. One job's slices form a geometric series, so
//! nothing here steps through periods.

use std::ops::{AddAssign, Mul};
use std::sync::LazyLock;

use crate::model::time::{Time, Window};

/// An amount at a tick, split by whether it was on the counter before that tick's own charges.
/// Classic fairshare evaluates accounts on `settled` alone.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Charge {
    pub settled: f64,
    pub fresh: f64,
}

impl Charge {
    pub fn total(self) -> f64 {
        self.settled + self.fresh
    }
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        self.settled += other.settled;
        self.fresh += other.fresh;
    }
}

impl Mul<f64> for Charge {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self { settled: self.settled * factor, fresh: self.fresh * factor }
    }
}

/// A QOS's usage factor from each time on, in order; the first also holds before its time.
pub type UsageFactors = [(Time, f64)];

/// How a counter ticks and decays.
#[derive(Debug, Clone)]
pub struct DecayClock {
    period: i64,
    /// The logarithm of the decay in one second.
    log_decay: f64,
    period_decay: f64,
    /// What a slice of each length is charged, since most runs need two of them.
    slices: Vec<f64>,
    /// The decay over each number of periods below `STRIDE`, and over each multiple of that: an `exp` for every run
    /// would take a tenth of a scan.
    short_decays: Vec<f64>,
    long_decays: Vec<f64>,
}

/// Two tables of this length cover ten years of five-minute periods.
const STRIDE: i64 = 1024;

impl DecayClock {
    pub fn new(half_life: i64, period: i64) -> Self {
        // slurmctld uses 0.693 here, not ln 2.
        let log_decay = if half_life > 0 { (1.0 - 0.693 / half_life as f64).ln() } else { 0.0 };
        Self::with_decay(log_decay, period)
    }

    /// The same decay, with other ticks.
    pub fn with_period(&self, period: i64) -> Self {
        Self::with_decay(self.log_decay, period)
    }

    fn with_decay(log_decay: f64, period: i64) -> Self {
        let period = period.max(1);
        let mut clock = Self {
            period,
            log_decay,
            period_decay: (log_decay * period as f64).exp(),
            slices: Vec::new(),
            short_decays: Vec::new(),
            long_decays: Vec::new(),
        };
        clock.short_decays = (0..STRIDE).map(|periods| clock.decay(periods * period)).collect();
        clock.long_decays = (0..STRIDE).map(|strides| clock.decay(strides * STRIDE * period)).collect();
        clock.slices = (0..=period.min(3600)).map(|seconds| clock.slice(seconds)).collect();
        clock
    }

    /// A counter that neither decays nor waits for a tick.
    pub fn exact() -> Self {
        Self::new(0, 1)
    }

    pub fn period(&self) -> i64 {
        self.period
    }

    /// What is left of 1 after `seconds`.
    pub fn decay(&self, seconds: i64) -> f64 {
        if self.log_decay == 0.0 { 1.0 } else { (self.log_decay * seconds as f64).exp() }
    }

    #[inline]
    fn decay_over(&self, periods: i64) -> f64 {
        match self.long_decays.get((periods / STRIDE) as usize) {
            Some(long) => long * self.short_decays[(periods % STRIDE) as usize],
            None => self.decay(periods * self.period),
        }
    }

    /// The last tick at or before `time`, given that one falls on `tick`.
    pub fn last_tick(&self, time: Time, tick: Time) -> Time {
        time - (time - tick).rem_euclid(self.period)
    }

    #[inline]
    fn slice(&self, seconds: i64) -> f64 {
        self.slices.get(seconds as usize).copied().unwrap_or_else(|| seconds as f64 * self.decay(seconds))
    }

    /// What a rate of 1 over `span` has left on the counter at the tick `at`.
    #[inline]
    pub fn charge(&self, span: Window, at: Time) -> Charge {
        // Seconds before `at`.
        let (began, ended) = (at - span.from, (at - span.to).max(0));
        if began <= ended {
            return Charge::default();
        }
        if self.log_decay == 0.0 {
            let fresh = if ended == 0 { began.min(self.period) } else { 0 };
            return Charge { settled: (began - ended - fresh) as f64, fresh: fresh as f64 };
        }
        // The ticks that close the first and the last slice, counted back from `at`.
        let (first, last) = ((began - 1) / self.period, ended / self.period);
        let last_decay = self.decay_over(last);
        // A job that ends between ticks is charged at once, and then takes the next tick's whole decay.
        let early = if ended == last * self.period { 1.0 } else { self.period_decay };
        let final_slice = self.slice(began.min((last + 1) * self.period) - ended) * last_decay * early;
        let mut settled = 0.0;
        if first > last {
            let first_decay = last_decay * self.decay_over(first - last);
            let between = if first == last + 1 {
                0.0
            } else {
                (last_decay * self.period_decay - first_decay) / (1.0 - self.period_decay)
            };
            settled = self.slice(began - first * self.period) * first_decay + self.slice(self.period) * between;
        }
        if ended == 0 {
            Charge { settled, fresh: final_slice }
        } else {
            Charge { settled: settled + final_slice, fresh: 0.0 }
        }
    }

    /// As `charge`, with each slice multiplied by the usage factor that held when it was charged.
    #[inline]
    pub fn charge_with(&self, factors: &UsageFactors, span: Window, at: Time) -> Charge {
        let mut rest = Window::new(span.from, span.to.min(at));
        let mut sum = Charge::default();
        let mut factor = factors.first().map_or(1.0, |first| first.1);
        for &(changed, next) in factors.iter().skip(1).take_while(|(changed, _)| *changed < span.to.min(at)) {
            let boundary = self.last_tick(changed, at).max(rest.from);
            sum += self.charge(Window::new(rest.from, boundary), at) * factor;
            (rest.from, factor) = (boundary, next);
        }
        sum += self.charge(rest, at) * factor;
        sum
    }
}

/// The seconds of `span`, each times the usage factor that held then.
#[inline]
pub fn weighted_seconds(factors: &UsageFactors, span: Window) -> f64 {
    static EXACT: LazyLock<DecayClock> = LazyLock::new(DecayClock::exact);
    // Few usage factors ever change, and the others need no clock.
    match factors {
        [] => span.seconds() as f64,
        [(_, factor)] => span.seconds() as f64 * factor,
        _ if span.seconds() == 0 => 0.0,
        factors => EXACT.charge_with(factors, span, span.to).total(),
    }
}

/// A counter set to zero: runs that had ended are gone, and the others count from the tick before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reset {
    first_surviving_end: Time,
    counted_from: Time,
}

impl Reset {
    /// `PriorityUsageResetPeriod`, which takes effect at the first tick from `due` on, before its charges.
    pub fn periodic(due: Time, clock: &DecayClock, tick: Time) -> Self {
        let before = clock.last_tick(due - 1, tick);
        Self { first_surviving_end: before + clock.period, counted_from: before }
    }

    /// `RawUsage=0`, which takes effect at once.
    pub fn manual(at: Time, clock: &DecayClock, tick: Time) -> Self {
        Self { first_surviving_end: at + 1, counted_from: clock.last_tick(at, tick) }
    }

    pub fn counted_from(self) -> Time {
        self.counted_from
    }

    /// The part of a run that still counts.
    pub fn apply(self, span: Window) -> Window {
        let from = if span.to < self.first_surviving_end { span.to } else { span.from.max(self.counted_from) };
        Window::new(from, span.to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule as it is stated, one tick at a time.
    fn stepped(half_life: i64, period: i64, start: i64, end: i64, at: i64, change: i64) -> f64 {
        let d = if half_life == 0 { 1.0 } else { 1.0 - 0.693 / half_life as f64 };
        let slice =
            |from: i64, to: i64| (to - from) as f64 * d.powi((to - from) as i32) * if to > change { 3.0 } else { 2.0 };
        let mut counter = 0.0;
        for tick in (0..=at).rev().step_by(period as usize).collect::<Vec<_>>().into_iter().rev() {
            let from = start.max(tick - period);
            if from < end && end < tick {
                counter += slice(from, end);
            }
            counter *= d.powi(period as i32);
            if from < tick && tick <= end {
                counter += slice(from, tick);
            }
        }
        counter
    }

    #[test]
    fn closed_form_equals_stepping_through_every_period() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (half_life, period) = ([0, 500, 86_400][random.usize(..3)], [1, 7, 60, 300][random.usize(..4)]);
            let [start, length, at, change] = [(); 4].map(|()| random.i64(0..60) * [50, 49][random.usize(..2)]);
            let factors = [(Time(0), 2.0), (Time(change), 3.0)];
            let span = Window::new(Time(start), Time(start + length));
            let ours = DecayClock::new(half_life, period).charge_with(&factors, span, Time(at)).total();
            let expected = stepped(half_life, period, start, start + length, at, change);
            assert!((ours - expected).abs() < 1e-6, "{ours} != {expected}: {span:?} at {at}, period {period}");
        }
    }
}
