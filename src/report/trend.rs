//! Each account's factor and place, day by day, under each formula.

use chrono::Days;
use rayon::prelude::*;

use crate::engine::timeline::Timeline;
use crate::fairshare::backtest::places::traded_places;
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::{DAY, HOUR, Time, Window};
use crate::model::tree::{AssocIndex, Roster, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;

const SHORTEST_DAY: i64 = 23 * HOUR;
/// A window of more days than this has a point for each week, and one of more weeks than that for every few weeks.
const MOST_DAYS: u64 = 62;
const MOST_WEEKS: u64 = 32;

/// By `AssocIndex`: each one's factor or, where a formula gives accounts none, the spread of its users'.
fn spreads(tree: &Tree, results: &[FairshareResult]) -> Vec<Option<Spread>> {
    let mut factors: Vec<Option<Spread>> = results.iter().map(|row| row.fairshare.map(Spread::of)).collect();
    if tree.accounts().any(|account| factors[account].is_some()) {
        return factors;
    }
    for assoc in tree.walk().collect::<Vec<_>>().into_iter().rev() {
        if let Some((parent, own)) = tree[assoc].parent.zip(factors[assoc]) {
            factors[parent] = Some(factors[parent].unwrap_or(own).joined(own));
        }
    }
    factors
}

/// By `AssocIndex`: the mean places of the users at or below it, under the formula in force and under another.
fn mean_places(tree: &Tree, in_force: &[FairshareResult], other: &[FairshareResult]) -> Vec<Option<[f64; 2]>> {
    let user_factors = |results: &[FairshareResult]| -> Vec<Option<f64>> {
        let is_user = |assoc: AssocIndex| tree[assoc].live && tree.association(assoc).is_user();
        tree.indexes().map(|assoc| results[assoc].fairshare.filter(|_| is_user(assoc))).collect()
    };
    let pairs = traded_places(&user_factors(in_force), &user_factors(other));
    let sums =
        |part: fn([f64; 2]) -> f64| tree.totals(&pairs.iter().map(|pair| pair.map_or(0.0, part)).collect::<Vec<_>>());
    let (users, first, second) = (sums(|_| 1.0), sums(|pair| pair[0]), sums(|pair| pair[1]));
    let means = |assoc: AssocIndex| [first[assoc] / users[assoc], second[assoc] / users[assoc]];
    tree.indexes().map(|assoc| (users[assoc] > 0.0).then(|| means(assoc))).collect()
}

/// One account on one day under one formula. NaN stands for none, since there can be a million of them.
#[derive(Clone, Copy)]
struct Point {
    factor: Spread,
    places: [f64; 2],
}

/// The index among a trend's formulas of the one that the cluster uses.
pub const IN_FORCE: usize = 0;

pub struct Trend {
    /// One for each day or week, at the report's time of day; the last is the report's instant.
    pub instants: Vec<Time>,
    pub formulas: Vec<Formula>,
    /// Every account, in order. Users are many more, and no page shows their factors.
    accounts: Vec<AssocIndex>,
    /// By instant, formula and index in `accounts`.
    points: Vec<Vec<Vec<Point>>>,
}

impl Trend {
    pub fn instants(window: Window, zone: chrono_tz::Tz) -> Vec<Time> {
        let end = window.to.local(zone);
        let most_days = (window.seconds() / SHORTEST_DAY) as u64;
        let step = if window.seconds() / DAY <= MOST_DAYS as i64 { 1 } else { 7 * most_days.div_ceil(7 * MOST_WEEKS) };
        let backs = (0..=most_days).rev().filter(|back| back.is_multiple_of(step) || *back == 7);
        // A day on which the clocks skip that time is left out.
        let days = backs.filter_map(|back| end.checked_sub_days(Days::new(back)));
        days.map(|time| Time(time.timestamp()))
            .filter(|&time| window.from < time && time < window.to)
            .chain([window.to])
            .collect()
    }

    pub fn new(timeline: &Timeline, roster: &Roster, instants: Vec<Time>, formulas: Vec<Formula>) -> Result<Self> {
        let accounts: Vec<AssocIndex> = roster.accounts().collect();
        let points_at = |&instant: &Time| {
            let snapshot = timeline.snapshot(instant);
            let results = formulas.iter().map(|formula| formula.results(&snapshot)).collect::<Result<Vec<_>>>()?;
            let points = |own: &Vec<FairshareResult>| {
                let (factors, places) =
                    (spreads(&snapshot.tree, own), mean_places(&snapshot.tree, &results[IN_FORCE], own));
                let point = |&account: &AssocIndex| Point {
                    factor: factors[account].unwrap_or(Spread::of(f64::NAN)),
                    places: places[account].unwrap_or([f64::NAN; 2]),
                };
                accounts.iter().map(point).collect()
            };
            Ok(results.iter().map(points).collect())
        };
        let points = instants.par_iter().map(points_at).collect::<Result<_>>()?;
        Ok(Self { instants, formulas, accounts, points })
    }

    fn point(&self, day: usize, formula: usize, account: AssocIndex) -> Option<Point> {
        Some(self.points[day][formula][self.accounts.binary_search(&account).ok()?])
    }

    pub fn factor(&self, day: usize, formula: usize, account: AssocIndex) -> Option<Spread> {
        self.point(day, formula, account).map(|point| point.factor).filter(|factor| !factor.lowest.is_nan())
    }

    /// The mean place of the account's users under the formula in force, and under `formula`. Both are over those of
    /// its users who have a factor under the two.
    pub fn places(&self, day: usize, formula: usize, account: AssocIndex) -> Option<[f64; 2]> {
        self.point(day, formula, account).map(|point| point.places).filter(|places| !places[0].is_nan())
    }

    /// The index in `instants` of the report's own.
    pub fn today(&self) -> usize {
        self.instants.len() - 1
    }

    /// The days on which `account` had a factor under the formula with that index in `formulas`.
    pub fn series(&self, formula: usize, account: AssocIndex) -> impl Iterator<Item = (Time, Spread)> + Clone {
        self.instants.iter().zip(0..).filter_map(move |(&time, day)| Some((time, self.factor(day, formula, account)?)))
    }

    pub fn now(&self, formula: usize, account: AssocIndex) -> Option<Spread> {
        self.factor(self.today(), formula, account)
    }

    /// How far the factor in force has moved in seven days.
    pub fn change_in_a_week(&self, account: AssocIndex) -> Option<f64> {
        // The week may have a change of the clocks in it.
        let is_a_week_ago = |&time: &Time| (self.instants[self.today()] - time - 7 * DAY).abs() <= HOUR;
        let before = self.factor(self.instants.iter().position(is_a_week_ago)?, IN_FORCE, account)?;
        Some(self.now(IN_FORCE, account)?.middle() - before.middle())
    }
}
