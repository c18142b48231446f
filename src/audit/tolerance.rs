//! How far Slurm's figures may be from ours with neither at fault.
//!
//! We calculate as if a calculation period ended at the listing's time, and the database does not say
//! where they really end. Jobs that run near one of a few *edges* can so be charged for up to a period more or less.

use std::ops::RangeInclusive;

use super::pairing::Pairing;
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::charge::DecayClock;
use crate::policy::formula::Formula;
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::levels::{Levels, ratio, user_sums};
use crate::policy::formula::snapshot::Snapshot;

/// An edge that has decayed to less than this no longer matters.
const FORGOTTEN: f64 = 1e-3;

/// In billing-seconds, by association, descendants included.
pub struct Tolerance {
    /// How far below ours Slurm's `RawUsage` can be.
    pub below: Vec<f64>,
    pub above: Vec<f64>,
    /// How much less the usage can be from which Slurm last worked out the factor.
    pub lag: Vec<f64>,
}

/// What one association's runs add up to, in billing-seconds a second.
#[derive(Clone, Copy, Default)]
struct Rates {
    running: f64,
    /// Those of the last two periods.
    recent: f64,
    /// Those at each earlier edge, decayed since.
    edges: f64,
}

impl Tolerance {
    pub fn none(tree: &Tree) -> Self {
        let zeros = vec![0.0; tree.size()];
        Self { below: zeros.clone(), above: zeros.clone(), lag: zeros }
    }

    /// For a listing taken `late` seconds after the snapshot. Most of the tolerance goes if the listing shows that a
    /// period did end at the snapshot's time.
    pub fn of_phase(
        data: &ClusterData,
        snapshot: &Snapshot,
        pairing: &Pairing,
        rounding: f64,
        late: i64,
    ) -> Result<Self> {
        let (tree, usage) = (&snapshot.tree, &snapshot.raw_usage);
        let clock = DecayClock::new(snapshot.settings.half_life, snapshot.settings.calc_period);
        let own = rates(data, snapshot, &clock)?;
        let total = |part: fn(&Rates) -> f64| tree.totals(&own.iter().map(part).collect::<Vec<_>>());
        let (running, recent, edges) =
            (total(|rates| rates.running), total(|rates| rates.recent), total(|rates| rates.edges));

        // Some rows change by more than their rounding each second. If they agree, a period did end at this time.
        let moves = |assoc: AssocIndex| (running[assoc] - usage[assoc] * (1.0 - clock.decay(1))).abs() > 2.0 * rounding;
        let telling = tree.walk().filter(|&assoc| moves(assoc) && pairing.rows[assoc].is_some());
        let agrees = |&assoc: &AssocIndex| {
            pairing.rows[assoc].is_some_and(|row| (row.raw_usage - usage[assoc]).abs() <= rounding)
        };
        let (agreeing, differing): (Vec<_>, Vec<_>) = telling.partition(agrees);
        let agreeing_users = agreeing.iter().filter(|&&assoc| tree.association(assoc).is_user()).count();
        let is_pinned = agreeing_users >= 2 || (!agreeing.is_empty() && agreeing.len() >= differing.len());

        let (period, decay) = (clock.period() as f64, 1.0 / clock.decay(2 * clock.period() + late) - 1.0);
        let each = |amount: &dyn Fn(AssocIndex) -> f64| tree.indexes().map(amount).collect();
        if is_pinned {
            // An adopted reading has a phase of its own.
            let read = if data.cluster.reading_at(snapshot.at).is_some() { period } else { 0.0 };
            // So has the time before an outage, whose length is known only to within a period.
            let is_felt =
                |outage: &Window| outage.to <= snapshot.at && clock.decay(snapshot.at - outage.to) > FORGOTTEN;
            let shifted =
                if data.cluster.outages.iter().any(is_felt) { 1.0 - clock.decay(clock.period()) } else { 0.0 };
            let either_way: Vec<f64> = each(&|assoc| edges[assoc] * read + usage[assoc] * shifted);
            return Ok(Self { below: either_way.clone(), above: either_way, ..Self::none(tree) });
        }
        Ok(Self {
            below: each(&|assoc| usage[assoc] * decay + (edges[assoc] + running[assoc]) * period),
            above: each(&|assoc| usage[assoc] * decay + edges[assoc] * period + running[assoc] * late as f64),
            lag: each(&|assoc| recent[assoc] * 2.0 * period),
        })
    }

    /// The factors that each association can have. Ties alone leave a range under Fair Tree.
    /// `doubt` is added to each usage, either way.
    pub fn factors(&self, snapshot: &Snapshot, formula: &Formula, doubt: f64) -> Vec<RangeInclusive<f64>> {
        let (tree, usage) = (&snapshot.tree, &snapshot.raw_usage);
        let assocs = || tree.indexes();
        let least: Vec<f64> =
            assocs().map(|assoc| (usage[assoc] - self.below[assoc] - self.lag[assoc] - doubt).max(0.0)).collect();
        let most: Vec<f64> = assocs().map(|assoc| usage[assoc] + self.above[assoc] + doubt).collect();
        if *formula == Formula::FAIR_TREE {
            return ranks(tree, &least, &most);
        }
        let blend = Blend::of(snapshot.settings);
        let [low, high] = [(&most, &least), (&least, &most)].map(|(own, all)| {
            let part = |&own: &f64| ratio(own, all[Tree::ROOT].max(own));
            classic::results(tree, &own.iter().map(part).collect::<Vec<_>>(), blend, snapshot.settings.dampening)
        });
        assocs().map(|assoc| low[assoc].fairshare.unwrap_or(0.0)..=high[assoc].fairshare.unwrap_or(0.0)).collect()
    }
}

fn rates(data: &ClusterData, snapshot: &Snapshot, clock: &DecayClock) -> Result<Vec<Rates>> {
    let (at, period, size) = (snapshot.at, clock.period(), snapshot.tree.size());
    let edges = edges(data, snapshot, clock)?;
    let from = edges.iter().map(|edge| edge.time - period).fold(at - 2 * period, Time::min);
    let parts = data.fold(
        Window::new(from, at),
        || vec![Rates::default(); size],
        |rates, run| {
            let Some(rates) = run.assoc.map(|assoc| &mut rates[assoc]).filter(|_| run.span.from < at) else { return };
            // The greater of the usage factors on either side of `time`.
            let rate = |time: Time| {
                run.priced.rate.per_second
                    * run.priced.usage_factor_at(time - period).max(run.priced.usage_factor_at(time))
            };
            rates.running += if run.span.to >= at { rate(at) } else { 0.0 };
            rates.recent += if run.span.to > at - 2 * period { rate(at) } else { 0.0 };
            let near = |time: Time| run.span.from <= time + period && run.span.to >= time - period;
            let changes = run.priced.usage_factors.iter().skip(1).map(|step| step.0);
            let own_edges: Vec<Time> = changes.chain(run.is_resumed.then_some(run.span.from)).collect();
            for edge in
                edges.iter().filter(|&&edge| near(edge.time) && (edge.is_general || own_edges.contains(&edge.time)))
            {
                rates.edges += rate(edge.time) * clock.decay(at - edge.time);
            }
        },
    )?;
    let sum = |assoc: AssocIndex| {
        parts.iter().map(|part| part[assoc]).fold(Rates::default(), |a, b| Rates {
            running: a.running + b.running,
            recent: a.recent + b.recent,
            edges: a.edges + b.edges,
        })
    };
    Ok(snapshot.tree.indexes().map(sum).collect())
}

/// An instant at which slurmctld began to count differently, from the end of some period.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    time: Time,
    /// False where only the runs of one QOS, or one resized run, are touched.
    is_general: bool,
}

/// The edges that still bear on the snapshot.
fn edges(data: &ClusterData, snapshot: &Snapshot, clock: &DecayClock) -> Result<Vec<Edge>> {
    let (cluster, at) = (&data.cluster, snapshot.at);
    let start = crate::audit::counted_since(snapshot);
    let resets = cluster.usage_resets.iter().map(|reset| reset.at);
    let general =
        start.into_iter().chain(resets).chain(cluster.settings.rows().iter().skip(1).map(|row| row.valid_from));
    let pairs = cluster.qos.values().flat_map(|history| history.rows().windows(2));
    let factors =
        pairs.filter(|pair| pair[0].value.usage_factor != pair[1].value.usage_factor).map(|pair| pair[1].valid_from);
    let particular = factors.chain(data.store.resizes(&cluster.name)?.into_iter().map(|(_, end)| end));
    let mut edges: Vec<Edge> = (general.map(|time| Edge { time, is_general: true }))
        .chain(particular.map(|time| Edge { time, is_general: false }))
        .filter(|edge| start <= Some(edge.time) && edge.time <= at && clock.decay(at - edge.time) > FORGOTTEN)
        .collect();
    edges.sort();
    edges.dedup();
    Ok(edges)
}

/// Each user's worst and best Fair Tree factor, if each association's usage lies between `least` and `most`.
fn ranks(tree: &Tree, least: &[f64], most: &[f64]) -> Vec<RangeInclusive<f64>> {
    /// Sums of the same charges can differ in their last digits.
    const TIE: f64 = 1e-9;
    let levels = Levels::new(tree);
    let is_user = |assoc| tree.association(assoc).is_user();
    let users = user_sums(tree, |_| 1.0);
    // Usage for each share: the smaller goes first.
    let load = |assoc: AssocIndex, usage: &[f64]| match levels.part[assoc] {
        Some(0.0) => f64::INFINITY,
        Some(part) => usage[assoc] / part,
        None => 0.0,
    };
    // The fewest and the most users that can be ranked ahead of each association's.
    let mut ahead = vec![(0.0, 0.0); tree.size()];
    for account in tree.accounts() {
        let members =
            || levels.members[account].iter().copied().filter(|&assoc| is_user(assoc) || levels.part[assoc].is_some());
        let [by_least, by_most] =
            [least, most].map(|usage| Queue::new(members().map(|assoc| (load(assoc, usage), users[assoc]))));
        for assoc in members() {
            let (own_least, own_most) = (load(assoc, least), load(assoc, most));
            let surely = by_most.users_while(|load| load < own_least * (1.0 - TIE));
            let possibly = if is_user(assoc) && own_least == own_most {
                // Users that tie share the rank of the first of them.
                by_least.users_while(|load| load < own_most * (1.0 - TIE))
            } else {
                by_least.users_while(|load| load <= own_most * (1.0 + TIE)) - users[assoc]
            };
            ahead[assoc] = (ahead[account].0 + surely, ahead[account].1 + possibly);
        }
    }
    let all = users[Tree::ROOT];
    ahead.into_iter().map(|(fewest, most)| ratio(all - most, all)..=ratio(all - fewest, all)).collect()
}

/// Siblings by rising load, each with the number of users up to and including its own.
struct Queue(Vec<(f64, f64)>);

impl Queue {
    fn new(members: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut members: Vec<(f64, f64)> = members.collect();
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
        for index in 1..members.len() {
            members[index].1 += members[index - 1].1;
        }
        Self(members)
    }

    fn users_while(&self, is_ahead: impl Fn(f64) -> bool) -> f64 {
        self.0[..self.0.partition_point(|member| is_ahead(member.0))].last().map_or(0.0, |member| member.1)
    }
}
