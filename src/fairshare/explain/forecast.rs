//! What would make a factor recover.
//!
//! Decay alone moves no one, since everyone's usage decays alike. So a date needs an assumption: that one
//! association runs nothing more, while the others keep their recent pace.

use super::levels::TreeLevel;
use super::{Basis, Explainer, Explanation};
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::engine::scheduler::Scheduler;
use crate::engine::tally::{Tally, add_each};
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::charge::DecayClock;

const RECENT: i64 = 7 * DAY;
const HORIZONS: [i64; 2] = [7 * DAY, 30 * DAY];
/// A week's pace says nothing of a later date than this.
const FURTHEST: i64 = 365 * DAY;
const MILESTONES: [f64; 2] = [0.1, 0.5];

/// What each association was charged lately, undecayed.
pub(super) struct RecentCharges {
    window: Window,
    /// By association, without descendants.
    charged: Vec<f64>,
}

pub(super) struct PaceTally<'a> {
    window: Window,
    clock: DecayClock,
    scheduler: &'a Scheduler<'a>,
    associations: usize,
}

impl<'a> PaceTally<'a> {
    pub fn new(data: &ClusterData, at: Time, scheduler: &'a Scheduler) -> Self {
        let (extent, associations) = (data.extent(), data.cluster.roster.histories().len());
        let until = at.min(extent.to);
        Self {
            window: Window::new(until - RECENT, until).clip(extent),
            clock: DecayClock::exact(),
            scheduler,
            associations,
        }
    }
}

impl Tally for PaceTally<'_> {
    type Sum = RecentCharges;

    fn window(&self) -> Option<Window> {
        Some(self.window)
    }

    fn begin(&self) -> RecentCharges {
        RecentCharges { window: self.window, charged: vec![0.0; self.associations] }
    }

    fn add(&self, pace: &mut RecentCharges, run: &ChargedRun) {
        let span = run.span.clip(self.window);
        if let Some(assoc) = run.assoc.filter(|_| span.seconds() > 0) {
            let seconds = self.clock.charge_with(run.priced.usage_factors, span, self.window.to).total();
            pace.charged[assoc] += seconds * self.scheduler.rate(run);
        }
    }

    fn merge(&self, pace: &mut RecentCharges, other: RecentCharges) {
        add_each(&mut pace.charged, other.charged);
    }
}

impl RecentCharges {
    /// By association, descendants included, the billing-seconds added each second once `idle` has stopped.
    fn without(&self, tree: &Tree, idle: AssocIndex) -> Vec<f64> {
        let mut own = vec![0.0; tree.size()];
        for assoc in tree.walk().filter(|&assoc| self.charged[assoc] > 0.0 && !tree.path_up(assoc).any(|up| up == idle))
        {
            own[assoc] = self.charged[assoc] / self.window.seconds() as f64;
        }
        tree.totals(&own)
    }
}

#[derive(Debug, Clone)]
pub struct Forecast {
    /// The next periodic reset of usage.
    pub reset: Option<Time>,
    /// Who is taken to run nothing more.
    pub idle: AssocIndex,
    /// The time from which the others' pace is taken.
    pub recent: Window,
    pub others_run: bool,
    /// Only those before the reset.
    pub steps: Vec<ForecastPoint>,
    /// When the deciding level is back within its share, if all of that level runs nothing more.
    pub within_share: Option<Time>,
    /// Only where nothing but the cluster's total bears on the factor.
    pub milestones: Vec<Milestone>,
}

#[derive(Debug, Clone, Copy)]
pub struct ForecastPoint {
    pub at: Time,
    pub factors: Spread,
}

/// A factor, and the cluster's total usage at which it is reached.
#[derive(Debug, Clone, Copy)]
pub struct Milestone {
    pub factor: f64,
    pub total: f64,
}

impl Forecast {
    /// It foresees nothing but the next reset.
    pub(super) fn blank(explainer: &Explainer, idle: AssocIndex) -> Self {
        let snapshot = &explainer.snapshot;
        Self {
            reset: snapshot.settings.reset_period.map(|period| period.around(snapshot.at, snapshot.cluster.zone).to),
            idle,
            recent: explainer.pace.window,
            others_run: true,
            steps: Vec::new(),
            within_share: None,
            milestones: Vec::new(),
        }
    }

    /// Fills in the explanation's blank forecast.
    pub(super) fn new(explanation: &Explanation) -> Result<Self> {
        let Explanation { explainer, assoc, forecast: Self { idle, reset, .. }, .. } = *explanation;
        let (snapshot, pace) = (&explainer.snapshot, explainer.pace.without(explainer.tree(), idle));
        let mut forecast = Self { others_run: pace[Tree::ROOT] > 0.0, ..explanation.forecast.clone() };
        let Some(level) = explanation.deciding().filter(|_| explainer.basis.weighs_shares()) else {
            return Ok(forecast);
        };
        let is_in_sight = |time: &Time| *time < reset.unwrap_or(Time::NEVER).min(snapshot.at + FURTHEST);
        let times = HORIZONS.map(|seconds| snapshot.at + seconds).into_iter().filter(is_in_sight);
        forecast.steps = steps(explainer, assoc, &pace, times)?;
        if !explainer.basis.is_capacity() {
            forecast.within_share = within_share(explainer, level).filter(is_in_sight);
        }
        let is_alone = level.assoc == idle && level.within == Tree::ROOT;
        if explainer.basis == Basis::Delivered && snapshot.settings.half_life == 0 && is_alone {
            forecast.milestones = milestones(explainer, level);
        }
        Ok(forecast)
    }
}

/// The part of usage that decays each second.
fn decay_rate(explainer: &Explainer) -> f64 {
    -DecayClock::new(explainer.snapshot.settings.half_life, 1).decay(1).ln()
}

/// Runs the formula itself on the usage that each time would have.
fn steps(
    explainer: &Explainer,
    assoc: AssocIndex,
    pace: &[f64],
    times: impl Iterator<Item = Time>,
) -> Result<Vec<ForecastPoint>> {
    let (now, rate) = (&explainer.snapshot, decay_rate(explainer));
    let (mut future, mut steps) = (now.clone(), Vec::new());
    for at in times {
        let seconds = (at - now.at) as f64;
        let kept = (-rate * seconds).exp();
        let added = if rate > 0.0 { (1.0 - kept) / rate } else { seconds };
        future.suppose(at, now.raw_usage.iter().zip(pace).map(|(usage, pace)| usage * kept + pace * added).collect());
        let results = explainer.formula.results(&future)?;
        steps.extend(explainer.spread(&results, assoc).map(|factors| ForecastPoint { at, factors }));
    }
    Ok(steps)
}

fn within_share(explainer: &Explainer, level: &TreeLevel) -> Option<Time> {
    let (usage, rate) = (&explainer.snapshot.raw_usage, decay_rate(explainer));
    let lacking = usage[level.assoc] / level.share? - usage[level.within];
    // Later usage outweighs today's by the decay between them, so the others catch up ever faster.
    let undecayed = lacking / explainer.pace.without(explainer.tree(), level.assoc)[level.within];
    let seconds = if rate > 0.0 { (rate * undecayed).ln_1p() / rate } else { undecayed };
    (lacking > 0.0 && seconds < FURTHEST as f64).then(|| explainer.snapshot.at + seconds.ceil() as i64)
}

/// Solves factor = 2^(-usage / total / share / dampening) for the total.
fn milestones(explainer: &Explainer, level: &TreeLevel) -> Vec<Milestone> {
    let (usage, dampening) = (&explainer.snapshot.raw_usage, explainer.snapshot.settings.dampening);
    let milestone = |factor: f64| {
        let total = usage[level.assoc] / level.share? / dampening / -factor.log2();
        (total.is_finite() && total > usage[Tree::ROOT]).then_some(Milestone { factor, total })
    };
    MILESTONES.into_iter().filter_map(milestone).collect()
}
