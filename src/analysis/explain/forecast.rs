//! What would make a factor recover.
//!
//! Decay alone moves no one, since everyone's usage decays alike. So a date needs an assumption: that one
//! association runs nothing more, while the others keep their recent pace.

use super::levels::Level;
use super::{Basis, Survey};
use crate::analysis::data::{Data, Held};
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::{NodeId, Tree};
use crate::policy::charge::Clock;

const RECENT: i64 = 7 * DAY;
const HORIZONS: [i64; 2] = [7 * DAY, 30 * DAY];
/// A week's pace says nothing of a later date than this.
const FURTHEST: i64 = 365 * DAY;
const MILESTONES: [f64; 2] = [0.1, 0.5];

/// What each association was charged lately, undecayed.
#[derive(Clone)]
pub(super) struct Pace {
    window: Window,
    clock: Clock,
    /// By node, without descendants.
    charged: Vec<f64>,
}

impl Pace {
    pub fn new(data: &Data, at: Time) -> Self {
        let (extent, nodes) = (data.extent(), data.cluster.roster.histories().len());
        let until = at.min(extent.to);
        Self {
            window: Window::new(until - RECENT, until).clip(extent),
            clock: Clock::exact(),
            charged: vec![0.0; nodes],
        }
    }

    pub fn add(&mut self, run: &Held, node: NodeId, rate: f64) {
        let span = run.span.clip(self.window);
        if span.seconds() > 0 {
            let seconds = self.clock.charge_with(run.kind.usage_factors, span, self.window.to).total();
            self.charged[node] += seconds * rate;
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.charged.iter_mut().zip(other.charged).for_each(|(sum, more)| *sum += more);
        self
    }

    /// By node, descendants included, the billing-seconds added each second once `idle` has stopped.
    fn without(&self, tree: &Tree, idle: NodeId) -> Vec<f64> {
        let mut own = vec![0.0; tree.size()];
        for node in tree.walk().filter(|&node| self.charged[node] > 0.0 && !tree.path_up(node).any(|up| up == idle)) {
            own[node] = self.charged[node] / self.window.seconds() as f64;
        }
        tree.totals(&own)
    }
}

#[derive(Debug, Clone)]
pub struct Forecast {
    /// The next periodic reset of usage.
    pub reset: Option<Time>,
    /// Who is taken to run nothing more.
    pub idle: NodeId,
    /// The time from which the others' pace is taken.
    pub recent: Window,
    pub others_run: bool,
    /// Only those before the reset.
    pub steps: Vec<Step>,
    /// When the deciding level is back within its share, if all of that level runs nothing more.
    pub within_share: Option<Time>,
    /// Only where nothing but the cluster's total bears on the factor.
    pub milestones: Vec<Milestone>,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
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
    pub(super) fn new(
        survey: &Survey,
        node: NodeId,
        idle: NodeId,
        levels: &[Level],
        deciding: Option<usize>,
    ) -> Result<Self> {
        let snapshot = &survey.snapshot;
        let reset = snapshot.settings.reset_period.map(|period| period.around(snapshot.at, snapshot.cluster.zone).to);
        let pace = survey.pace.without(survey.tree(), idle);
        let mut forecast = Self {
            reset,
            idle,
            recent: survey.pace.window,
            others_run: pace[Tree::ROOT] > 0.0,
            steps: Vec::new(),
            within_share: None,
            milestones: Vec::new(),
        };
        let Some(level) = deciding.map(|index| &levels[index]).filter(|_| survey.basis.weighs_shares()) else {
            return Ok(forecast);
        };
        let is_in_sight = |time: &Time| *time < reset.unwrap_or(Time::NEVER).min(snapshot.at + FURTHEST);
        let times = HORIZONS.map(|seconds| snapshot.at + seconds).into_iter().filter(is_in_sight);
        forecast.steps = steps(survey, node, &pace, times)?;
        if survey.basis != Basis::Capacity {
            forecast.within_share = within_share(survey, level).filter(is_in_sight);
        }
        let is_alone = level.node == idle && level.within == Tree::ROOT;
        if survey.basis == Basis::Delivered && snapshot.settings.half_life == 0 && is_alone {
            forecast.milestones = milestones(survey, level);
        }
        Ok(forecast)
    }
}

/// The part of usage that decays each second.
fn decay_rate(survey: &Survey) -> f64 {
    -Clock::new(survey.snapshot.settings.half_life, 1).decay(1).ln()
}

/// Runs the formula itself on the usage that each time would have.
fn steps(survey: &Survey, node: NodeId, pace: &[f64], times: impl Iterator<Item = Time>) -> Result<Vec<Step>> {
    let (now, rate) = (&survey.snapshot, decay_rate(survey));
    let (mut future, mut steps) = (now.clone(), Vec::new());
    for at in times {
        let seconds = (at - now.at) as f64;
        let kept = (-rate * seconds).exp();
        let added = if rate > 0.0 { (1.0 - kept) / rate } else { seconds };
        future.suppose(at, now.raw_usage.iter().zip(pace).map(|(usage, pace)| usage * kept + pace * added).collect());
        let standings = future.standings(&survey.formula)?;
        steps.extend(survey.spread(&standings, node).map(|factors| Step { at, factors }));
    }
    Ok(steps)
}

fn within_share(survey: &Survey, level: &Level) -> Option<Time> {
    let (usage, rate) = (&survey.snapshot.raw_usage, decay_rate(survey));
    let lacking = usage[level.node] / level.share? - usage[level.within];
    // Later usage outweighs today's by the decay between them, so the others catch up ever faster.
    let undecayed = lacking / survey.pace.without(survey.tree(), level.node)[level.within];
    let seconds = if rate > 0.0 { (rate * undecayed).ln_1p() / rate } else { undecayed };
    (lacking > 0.0 && seconds < FURTHEST as f64).then(|| survey.snapshot.at + seconds.ceil() as i64)
}

/// Solves factor = 2^(-usage / total / share / dampening) for the total.
fn milestones(survey: &Survey, level: &Level) -> Vec<Milestone> {
    let (usage, dampening) = (&survey.snapshot.raw_usage, survey.snapshot.settings.dampening);
    let milestone = |factor: f64| {
        let total = usage[level.node] / level.share? / dampening / -factor.log2();
        (total.is_finite() && total > usage[Tree::ROOT]).then_some(Milestone { factor, total })
    };
    MILESTONES.into_iter().filter_map(milestone).collect()
}
