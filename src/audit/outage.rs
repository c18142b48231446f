//! Finds the outage of slurmctld under which Slurm's usage is ours.
//!
//! After an outage, slurmctld charges the jobs that ran through it for the whole gap at once, and decays that charge by
//! the gap's whole length. So Slurm has less for just those jobs, in proportion to their rates. No job is submitted,
//! starts or ends during an outage.

use super::judge::{self, Judge};
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::listing::Sshare;
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::charge::DecayClock;

/// After this many half-lives, what an outage took is too little to see.
const HALF_LIVES: i64 = 15;
/// Each trial of an outage takes a scan.
const MOST_TRIALS: usize = 3;
/// The part by which a user's loss may be out of proportion to its rate.
const IN_PROPORTION: f64 = 0.01;
/// A job that ends this long after Slurm should have killed it shows that slurmctld was not there to do so.
const OVERRUN: i64 = 5 * MINUTE;

/// A user for whom Slurm has less than we do.
struct Loser {
    /// In billing-seconds, with how far that can be out.
    loss: f64,
    slack: f64,
    /// The span and the rate of each of its runs.
    runs: Vec<(Window, f64)>,
}

/// A time without any job event.
struct Gap {
    window: Window,
    ends_with_overrun: bool,
}

/// An outage that leaves no row's usage beyond the tolerance. `late` is as for `Judge::new`.
pub fn fitting(data: &ClusterData, judge: &Judge, listing: &Sshare, late: i64) -> Result<Option<Window>> {
    let (tree, at, settings) = (&judge.snapshot.tree, judge.snapshot.at, judge.snapshot.settings);
    let users: Vec<AssocIndex> =
        tree.walk().filter(|&assoc| tree.association(assoc).is_user() && judge.usage_differs(assoc)).collect();
    if settings.half_life == 0 || users.is_empty() || users.iter().any(|&user| judge.usage_difference(user) > 0.0) {
        return Ok(None);
    }
    let since = crate::audit::counted_since(judge.snapshot).unwrap_or(Time::DAWN).max(data.extent().from);
    let window = Window::new(since.max(at - HALF_LIVES * settings.half_life), at);
    let (clock, losers) =
        (DecayClock::new(settings.half_life, settings.calc_period), losers(data, judge, &users, window)?);
    let mut gaps = gaps(data, window, clock.period())?;
    // Some outage fits almost any one user's loss, so one user alone proves nothing.
    gaps.retain(|gap| gap.ends_with_overrun || losers.len() > 1);
    gaps.sort_by_key(|gap| (!gap.ends_with_overrun, -gap.window.seconds()));
    for outage in gaps.iter().filter_map(|gap| within(gap.window, &losers, &clock, at)).take(MOST_TRIALS) {
        let mut trial = data.clone();
        trial.cluster.outages = Window::union([&data.cluster.outages[..], &[outage]].concat());
        if judge::all_usage_agrees(&trial, listing, at, late)? {
            return Ok(Some(outage));
        }
    }
    Ok(None)
}

/// One for each of `users`.
fn losers(data: &ClusterData, judge: &Judge, users: &[AssocIndex], window: Window) -> Result<Vec<Loser>> {
    let (mut losers, mut places) = (Vec::new(), vec![None; judge.snapshot.tree.size()]);
    for &user in users {
        places[user] = Some(losers.len());
        let slack = judge.rounding + judge.tolerance.below[user].max(judge.tolerance.above[user]);
        losers.push(Loser { loss: -judge.usage_difference(user), slack, runs: Vec::new() });
    }
    let found = data.fold(window, Vec::new, |found, run| {
        if let Some(place) = run.assoc.and_then(|assoc| places[assoc]) {
            found.push((place, run.span, run.priced.rate.per_second * run.priced.usage_factor_at(run.span.to)));
        }
    })?;
    found.into_iter().flatten().for_each(|(place, span, rate)| losers[place].runs.push((span, rate)));
    Ok(losers)
}

/// The gaps within `window` of two calculation periods or more.
fn gaps(data: &ClusterData, window: Window, period: i64) -> Result<Vec<Gap>> {
    let view = data.view()?;
    // Only the first and the last event of each period are kept, so that memory does not grow with the jobs.
    let begin = || (vec![None::<Window>; (window.seconds() / period + 1) as usize], Vec::new());
    let parts = data.fold_rows(window, begin, |(events, overruns), run| {
        for time in [run.submit(), run.start(), run.end()].into_iter().flatten() {
            if (window.from..=window.to).contains(&time) {
                let (known, instant) = (&mut events[((time - window.from) / period) as usize], Window::new(time, time));
                *known = Some(known.unwrap_or(instant).joined(instant));
            }
        }
        overruns.extend(run.end().filter(|&end| view.latest_end(run).is_some_and(|latest| end > latest + OVERRUN)));
    })?;
    let (events, overruns): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let (mut busy, overruns): (Vec<Window>, _) = (events.into_iter().flatten().flatten().collect(), overruns.concat());
    busy.push(Window::new(window.to, window.to));
    let busy = Window::union(busy);
    let between = busy.windows(2).map(|pair| Window::new(pair[0].to, pair[1].from));
    let gap = |window: Window| {
        let ends_with_overrun = overruns.iter().any(|end| (window.to..window.to + period).contains(end));
        Gap { window, ends_with_overrun }
    };
    Ok(between.filter(|window| window.seconds() >= 2 * period).map(gap).collect())
}

/// The outage at the end of `gap` that gives each loser its loss by `at`, if there is one.
fn within(gap: Window, losers: &[Loser], clock: &DecayClock, at: Time) -> Option<Window> {
    let rate = |loser: &Loser| {
        let through = loser.runs.iter().filter(|(span, _)| span.from <= gap.from && gap.to <= span.to);
        Some(through.map(|(_, rate)| rate).sum::<f64>()).filter(|&rate| rate > 0.0)
    };
    let rates: Vec<f64> = losers.iter().map(rate).collect::<Option<_>>()?;
    let wanted = losers.iter().map(|loser| loser.loss).sum::<f64>() / rates.iter().sum::<f64>();
    let fits =
        |(loser, rate): (&Loser, &f64)| (loser.loss - rate * wanted).abs() <= loser.slack + IN_PROPORTION * loser.loss;
    if !losers.iter().zip(&rates).all(fits) {
        return None;
    }
    let to = clock.last_tick(gap.to, at);
    // How far the loss of a job with a rate of 1 is from the wanted one.
    let error = |outage: &Window| {
        let charged = outage.seconds() as f64 * clock.decay(outage.seconds() + (at - to));
        (clock.charge(*outage, at).total() - charged - wanted).abs()
    };
    let lengths = 1..=(to - clock.last_tick(gap.from, at)) / clock.period();
    let outages = lengths.map(|periods| Window::new(to - periods * clock.period(), to));
    outages.min_by(|a, b| error(a).total_cmp(&error(b))).filter(|nearest| error(nearest) < wanted / 2.0)
}
