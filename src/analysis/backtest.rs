//! Each formula's factor on each day of a window, from one scan.

use chrono::{Days, TimeZone};
use chrono_tz::Tz;

use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::AssocIndex;
use crate::parallel;
use crate::policy::formula::Formula;
use crate::policy::formula::levels::ratio;

/// Ten years. The counters take memory for each day, and a longer window is a slip of the finger.
const MOST_DAYS: i64 = 3660;
/// A factor below this has all but stopped counting in a job's priority.
pub const NEAR_ZERO: f64 = 0.01;

pub struct Backtest<'a> {
    pub cluster: &'a Cluster,
    pub formulas: &'a [Formula],
    pub days: Vec<Day>,
    pub notes: Vec<String>,
}

pub struct Day {
    pub at: Time,
    /// The associations that existed, in `sshare`'s order.
    pub assocs: Vec<AssocIndex>,
    /// By formula, then by association. NaN stands for none, since an `Option` would double millions of them.
    factors: Vec<Vec<f64>>,
}

impl Day {
    pub fn factor(&self, formula: usize, assoc: AssocIndex) -> Option<f64> {
        Some(self.factors[formula][assoc]).filter(|factor| !factor.is_nan())
    }
}

/// How one formula treated the users. Accounts are left out, since Fair Tree gives them no factor.
#[derive(Debug, Clone, Default)]
pub struct Steadiness {
    pub mean: f64,
    /// The part of all users' days on which the factor was below `NEAR_ZERO`.
    pub near_zero: f64,
    /// The mean size of the change from one day to the next.
    pub mean_jump: f64,
    pub largest_jump: Option<Jump>,
}

#[derive(Debug, Clone, Copy)]
pub struct Jump {
    pub assoc: AssocIndex,
    pub at: Time,
    pub change: f64,
}

/// The start of `window`, and the same time of day on each later day within it.
pub fn days(window: Window, zone: Tz) -> Result<Vec<Time>> {
    if window.seconds() > MOST_DAYS * DAY {
        return Err(Error::new("the window is longer than ten years").hint("shorten it with --from and --to"));
    }
    let first = window.from.local(zone).naive_local();
    let starts_a_day = window.from == Time::midnight(first.date(), zone);
    let later = (1..).map(|days| {
        let local = first + Days::new(days);
        let midnight = Time::midnight(local.date(), zone);
        let skipped = || midnight + (local.time() - chrono::NaiveTime::MIN).num_seconds();
        if starts_a_day {
            midnight
        } else {
            zone.from_local_datetime(&local).earliest().map_or_else(skipped, |time| Time(time.timestamp()))
        }
    });
    Ok([window.from].into_iter().chain(later).take_while(|&day| day < window.to).collect())
}

impl<'a> Backtest<'a> {
    pub fn new(data: &'a ClusterData, instants: &[Time], formulas: &'a [Formula]) -> Result<Self> {
        let timeline = Timeline::new(data, instants, formulas)?;
        let day = |&at: &Time| {
            let snapshot = timeline.snapshot(at);
            let factors = |formula: &Formula| {
                let results = formula.results(&snapshot)?;
                let factor = |assoc: AssocIndex| results[assoc].fairshare.filter(|_| snapshot.tree[assoc].live);
                Ok(snapshot.tree.indexes().map(|assoc| factor(assoc).unwrap_or(f64::NAN)).collect())
            };
            let factors = formulas.iter().map(factors).collect::<Result<_>>()?;
            Ok(Day { at, assocs: snapshot.tree.walk().collect(), factors })
        };
        Ok(Self { cluster: &data.cluster, formulas, days: parallel::map(instants, day)?, notes: timeline.notes })
    }

    /// Each user association, with its account's.
    fn users(&self) -> Vec<(AssocIndex, AssocIndex)> {
        let roster = &self.cluster.roster;
        let users = roster.all().filter(|(_, association)| association.is_user());
        users.filter_map(|(assoc, user)| Some((assoc, roster.payer(&user.account, "", "")?))).collect()
    }

    /// `None` if the formula gave no user a factor.
    pub fn steadiness(&self, formula: usize) -> Option<Steadiness> {
        let users = self.users();
        let (mut sums, mut factors, mut jumps) = (Steadiness::default(), 0.0, 0.0);
        for (index, day) in self.days.iter().enumerate() {
            for &(assoc, _) in &users {
                let Some(factor) = day.factor(formula, assoc) else { continue };
                factors += 1.0;
                sums.mean += factor;
                sums.near_zero += f64::from(factor < NEAR_ZERO);
                let Some(before) = index.checked_sub(1).and_then(|last| self.days[last].factor(formula, assoc)) else {
                    continue;
                };
                let change = factor - before;
                jumps += 1.0;
                sums.mean_jump += change.abs();
                if change.abs() > sums.largest_jump.map_or(0.0, |largest| largest.change.abs()) {
                    sums.largest_jump = Some(Jump { assoc, at: day.at, change });
                }
            }
        }
        (factors > 0.0).then(|| Steadiness {
            mean: sums.mean / factors,
            near_zero: sums.near_zero / factors,
            mean_jump: ratio(sums.mean_jump, jumps),
            ..sums
        })
    }

    /// By account, the mean factor of its own users over `days`.
    pub fn account_means(&self, formula: usize, days: &[Day]) -> Vec<Option<f64>> {
        let (users, mut sums) = (self.users(), vec![(0.0, 0.0); self.cluster.roster.histories().len()]);
        for day in days {
            for &(assoc, account) in &users {
                if let Some(factor) = day.factor(formula, assoc) {
                    sums[account] = (sums[account].0 + factor, sums[account].1 + 1.0);
                }
            }
        }
        sums.into_iter().map(|(sum, count)| (count > 0.0).then(|| sum / count)).collect()
    }
}

/// An account's mean factor in two cases.
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    pub account: AssocIndex,
    pub before: f64,
    pub after: f64,
}

impl Shift {
    pub fn gain(&self) -> f64 {
        self.after - self.before
    }
}

/// The accounts whose factor differs by enough to show in three decimals, from the largest gain to the largest loss.
pub fn shifts(before: &[Option<f64>], after: &[Option<f64>]) -> Vec<Shift> {
    let shift = |account: AssocIndex| Some(Shift { account, before: before[account]?, after: after[account]? });
    let mut shifts: Vec<Shift> =
        AssocIndex::all(before.len()).filter_map(shift).filter(|shift| shift.gain().abs() >= 5e-4).collect();
    shifts.sort_by(|a, b| b.gain().total_cmp(&a.gain()));
    shifts
}
