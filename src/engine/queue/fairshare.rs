//! The fairshare term during a replay: the one calculation, stepped over the runs that the replay starts.

use crate::engine::charged::{ChargedRun, Charger, PricedAllocation};
use crate::engine::data::ClusterData;
use crate::engine::decayed::DecayedTally;
use crate::engine::schedule::Measure;
use crate::engine::stepper::Stepper;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::charge::Charge;
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::multifactor::association_factors;
use crate::policy::scheduler::input::{Choice, Fairshare};

/// On a larger tree, factors are worked out once in several periods, so that a replay's time does not grow with it.
const ASSOCIATIONS_A_PERIOD: usize = 1000;

/// For each of `instants`, which are in order: each association's own raw usage.
pub fn counts_at(data: &ClusterData, instants: &[Time]) -> Result<Vec<Vec<Charge>>> {
    let tally = DecayedTally::of_raw_usage(&data.cluster, instants);
    let counts = tally.finish(data.tally(&tally)?.0).remove(0).counts;
    let of = |at: &Time| counts.iter().rfind(|(instant, _)| instant <= at).map(|(_, counts)| counts.clone());
    Ok(instants.iter().map(|at| of(at).unwrap_or_default()).collect())
}

/// What all replays from one instant under one policy share.
pub struct ReplayStart<'a> {
    cluster: &'a Cluster,
    at: Time,
    counts: Vec<Charge>,
    /// By kind of run.
    prices: Vec<(&'a Run, PricedAllocation<'a>)>,
    /// The seconds from one calculation of the factors to the next.
    stride: i64,
    /// When any association changed after `at`, in order.
    tree_changes: Vec<Time>,
}

impl<'a> ReplayStart<'a> {
    /// `runs` are the model's, one of each kind.
    pub fn new(cluster: &'a Cluster, charger: &'a Charger, at: Time, counts: Vec<Charge>, runs: &'a [Run]) -> Self {
        let stride = cluster.settings.at(at).calc_period * counts.len().div_ceil(ASSOCIATIONS_A_PERIOD) as i64;
        Self {
            cluster,
            at,
            counts,
            prices: runs.iter().map(|run| (run, charger.price(run, at))).collect(),
            stride,
            tree_changes: Vec::new(),
        }
    }

    /// Lets the replays see how associations really changed up to `until`.
    pub fn knowing(mut self, until: Time) -> Self {
        let window = Window::new(self.at, until);
        let states = self.cluster.roster.histories().iter().flat_map(|history| history.rows_with(window));
        self.tree_changes =
            states.map(|state| state.valid_from).filter(|&time| self.at < time && time <= until).collect();
        self.tree_changes.sort_unstable();
        self
    }

    pub fn run(&self, kind: usize) -> &Run {
        self.prices[kind].0
    }

    pub fn charged(&self, kind: usize, assoc: Option<AssocIndex>, span: Window) -> ChargedRun<'_> {
        let (fields, priced) = &self.prices[kind];
        ChargedRun { assoc, span, is_resumed: false, priced, fields: *fields, units: &[] }
    }

    /// With the factors of the scheduler's own formula.
    pub fn begin(&self) -> Stepped<'_> {
        let (cluster, at, settings) = (self.cluster, self.at, self.cluster.settings.at(self.at));
        let (tree, zeros) = (cluster.roster.tree_at(at), vec![0.0; self.counts.len()]);
        let spending = vec![None; zeros.len()];
        let mut stepped = Stepped {
            origin: self,
            stepper: Stepper::new(cluster, Measure::Rate, at, self.counts.clone()),
            snapshot: Snapshot {
                cluster,
                at,
                tree: tree.into(),
                settings,
                raw_usage: Vec::new(),
                settled_usage: Vec::new(),
                spending,
            },
            tree_changes: &self.tree_changes,
            uncharged: Vec::new(),
            points: zeros,
        };
        stepped.advance(at);
        stepped.take_points();
        stepped
    }
}

pub struct Stepped<'a> {
    origin: &'a ReplayStart<'a>,
    stepper: Stepper<'a>,
    pub snapshot: Snapshot<'a>,
    /// Those that are yet to come.
    tree_changes: &'a [Time],
    /// The runs that have time left to be charged for.
    uncharged: Vec<ChargedRun<'a>>,
    /// By association.
    points: Vec<f64>,
}

impl Stepped<'_> {
    /// Charges the runs up to `now`, and moves the snapshot there.
    pub fn advance(&mut self, now: Time) {
        self.stepper.step(now, &self.uncharged);
        self.uncharged.retain(|run| run.span.to > now);
        let (past, to_come) = self.tree_changes.split_at(self.tree_changes.partition_point(|&time| time <= now));
        if let Some(&last) = past.last() {
            (self.snapshot.tree, self.tree_changes) = (self.origin.cluster.roster.tree_at(last).into(), to_come);
        }
        let totals = |part: fn(&Charge) -> f64| {
            self.snapshot.tree.totals(&self.stepper.counts.iter().map(part).collect::<Vec<_>>())
        };
        let (raw_usage, settled_usage) = (totals(|charge| charge.total()), totals(|charge| charge.settled));
        (self.snapshot.at, self.snapshot.raw_usage, self.snapshot.settled_usage) = (now, raw_usage, settled_usage);
    }

    fn take_points(&mut self) {
        let Snapshot { settings, tree, .. } = &self.snapshot;
        let weight = |term| if settings.basic_priority { 0.0 } else { settings.weight(term) };
        let (fairshare, association) = (weight("fairshare"), weight("assoc"));
        self.points.fill(0.0);
        if fairshare > 0.0 {
            for (points, result) in
                self.points.iter_mut().zip(Formula::Slurm.results(&self.snapshot).into_iter().flatten())
            {
                *points += fairshare * result.fairshare.unwrap_or(0.0);
            }
        }
        if association > 0.0 {
            for (points, factor) in self.points.iter_mut().zip(association_factors(settings, tree)) {
                *points += association * factor;
            }
        }
    }
}

impl Fairshare for Stepped<'_> {
    fn charge(&mut self, choice: &Choice, span: Window) {
        self.uncharged.push(self.origin.charged(choice.run, choice.assoc, span));
    }

    fn cut_short(&mut self, choice: &Choice, span: Window, at: Time) {
        let priced = &self.origin.prices[choice.run].1;
        if let Some(run) = self
            .uncharged
            .iter_mut()
            .find(|run| (run.span, run.assoc) == (span, choice.assoc) && std::ptr::eq(run.priced, priced))
        {
            run.span.to = at;
        }
    }

    fn recalculate(&mut self, now: Time) {
        if now - self.snapshot.at >= self.origin.stride {
            self.advance(now);
            self.take_points();
        }
    }

    fn points(&self, assoc: AssocIndex) -> f64 {
        self.points[assoc]
    }
}
