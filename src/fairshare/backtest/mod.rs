//! Each formula's factor on each day of a window, from one scan.

pub mod places;
pub mod table;

use std::collections::BTreeMap;

use chrono::{Days, TimeZone};
use chrono_tz::Tz;
use rayon::prelude::*;

use self::places::{TiedPlace, paired_places, places};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::AssocIndex;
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
    /// Every user association, whenever it existed.
    users: Vec<AssocIndex>,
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

/// The factors of some days under one formula of a backtest.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub days: &'a [Day],
    pub formula: usize,
}

/// The groups of users whose places are averaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupLevel {
    User,
    /// Each account's own users.
    Account,
    /// All users below each account that is this many steps from the root. A user above it stays with their account.
    Depth(usize),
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
    /// The part of all users' days on which another user had the same factor.
    pub tied: f64,
    /// The mean size of the change in place from one day to the next.
    pub mean_move: f64,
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
        let users = data.cluster.roster.all().filter(|(_, row)| row.is_user()).map(|(assoc, _)| assoc).collect();
        let days = instants.par_iter().map(day).collect::<Result<_>>()?;
        Ok(Self { cluster: &data.cluster, formulas, days, users, notes: timeline.notes })
    }

    pub fn case(&self, formula: usize) -> Case<'_> {
        Case { days: &self.days, formula }
    }

    /// In the order of `users`.
    fn user_factors(&self, day: &Day, formula: usize) -> Vec<Option<f64>> {
        self.users.iter().map(|&user| day.factor(formula, user)).collect()
    }

    /// By association. Only users have one.
    pub fn places(&self, day: &Day, formula: usize) -> Vec<Option<TiedPlace>> {
        let mut by_assoc = vec![None; day.factors[formula].len()];
        for (&user, place) in self.users.iter().zip(places(&self.user_factors(day, formula))) {
            by_assoc[user] = place;
        }
        by_assoc
    }

    /// `None` if the formula gave no user a factor.
    pub fn steadiness(&self, formula: usize) -> Option<Steadiness> {
        let (mut sums, mut factors, mut jumps) = (Steadiness::default(), 0.0, 0.0);
        let mut yesterday: Option<(&Day, Vec<Option<TiedPlace>>)> = None;
        for day in &self.days {
            let places = self.places(day, formula);
            for &assoc in &self.users {
                let Some((factor, place)) = day.factor(formula, assoc).zip(places[assoc]) else { continue };
                factors += 1.0;
                sums.mean += factor;
                sums.near_zero += f64::from(factor < NEAR_ZERO);
                sums.tied += f64::from(place.tied > 0);
                let before = yesterday.as_ref().and_then(|(day, places)| day.factor(formula, assoc).zip(places[assoc]));
                let Some((factor_before, place_before)) = before else { continue };
                let change = factor - factor_before;
                jumps += 1.0;
                sums.mean_jump += change.abs();
                sums.mean_move += (place.place - place_before.place).abs();
                if change.abs() > sums.largest_jump.map_or(0.0, |largest| largest.change.abs()) {
                    sums.largest_jump = Some(Jump { assoc, at: day.at, change });
                }
            }
            yesterday = Some((day, places));
        }
        (factors > 0.0).then(|| Steadiness {
            mean: sums.mean / factors,
            near_zero: sums.near_zero / factors,
            tied: sums.tied / factors,
            mean_jump: ratio(sums.mean_jump, jumps),
            mean_move: ratio(sums.mean_move, jumps),
            ..sums
        })
    }

    /// Each user with their group, in the tree on the last day.
    pub fn groups(&self, level: GroupLevel) -> Vec<(AssocIndex, AssocIndex)> {
        let tree = self.cluster.roster.tree_at(self.days.last().map_or(self.cluster.as_of, |day| day.at));
        let with_group = |&user: &AssocIndex| {
            let is_group = |&up: &AssocIndex| match level {
                GroupLevel::User => true,
                GroupLevel::Account => up != user,
                GroupLevel::Depth(depth) => up != user && tree[up].depth <= depth,
            };
            (user, tree.path_up(user).find(is_group).unwrap_or(user))
        };
        self.users.iter().map(with_group).collect()
    }

    /// The mean place of each group's users in two cases, from the largest rise to the largest fall.
    /// The cases' days are paired in order.
    pub fn shifts(&self, before: Case, after: Case, level: GroupLevel) -> Vec<Shift> {
        // For each user: the days, and the sums of their places.
        let mut user_sums = vec![[0.0; 3]; self.users.len()];
        for (old, new) in before.days.iter().zip(after.days) {
            let pairs = paired_places(&self.user_factors(old, before.formula), &self.user_factors(new, after.formula));
            for (sums, pair) in user_sums.iter_mut().zip(pairs) {
                if let Some([old, new]) = pair {
                    *sums = [sums[0] + 1.0, sums[1] + old, sums[2] + new];
                }
            }
        }
        let mut groups = BTreeMap::<AssocIndex, [f64; 3]>::new();
        for ((_, group), own) in self.groups(level).into_iter().zip(user_sums).filter(|(_, [days, ..])| *days > 0.0) {
            groups.entry(group).or_default().iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }
        let shift = |(group, [days, old, new]): (_, [f64; 3])| Shift { group, before: old / days, after: new / days };
        let mut shifts: Vec<Shift> = groups.into_iter().map(shift).collect();
        shifts.sort_by(|a, b| b.rise().total_cmp(&a.rise()));
        shifts
    }
}

/// Two cases whose places are set against each other.
pub struct Contrast {
    /// `With budget, against slurm`
    pub what: String,
    /// The names of the two cases.
    pub headings: [String; 2],
    pub shifts: Vec<Shift>,
}

/// Places are compared with those under the first formula, without the what-ifs: `as_is`, if any was asked. With only
/// one formula and no what-if, the last day is compared with the first.
pub fn contrasts(results: &[Backtest], as_is: Option<&Backtest>, level: GroupLevel) -> Vec<Contrast> {
    let first = &results[0];
    if as_is.is_none() && first.formulas.len() == 1 {
        let [before, after] = [0, first.days.len() - 1].map(|day| Case { days: &first.days[day..=day], formula: 0 });
        return vec![Contrast {
            what: "From the first day to the last".into(),
            headings: ["First day", "Last day"].map(String::from),
            shifts: first.shifts(before, after, level),
        }];
    }
    let (as_it_is, as_asked) = if as_is.is_some() { (" as it is", " as asked") } else { ("", "") };
    let (old, mut contrasts) = (format!("{}{as_it_is}", first.formulas[0].name()), Vec::new());
    for result in results {
        for formula in usize::from(as_is.is_none())..result.formulas.len() {
            let new = table::label(results, result, formula) + if results.len() == 1 { as_asked } else { "" };
            contrasts.push(Contrast {
                what: format!("With {new}, against {old}"),
                headings: [old.clone(), new],
                shifts: first.shifts(as_is.unwrap_or(first).case(0), result.case(formula), level),
            });
        }
    }
    contrasts
}

/// The mean place of a user, or of an account's users, in two cases.
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    pub group: AssocIndex,
    pub before: f64,
    pub after: f64,
}

impl Shift {
    /// Exactly 0 where the two differ only by the rounding of their sums.
    pub fn rise(&self) -> f64 {
        if (self.after - self.before).abs() < 1e-10 { 0.0 } else { self.after - self.before }
    }
}
