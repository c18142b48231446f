//! How slurmctld's counters change over a stretch of time: decay, resets, outages, and associations that come back.
//!
//! Time is cut into intervals. Each run adds to the intervals that it overlaps, valued at each interval's end. Then
//! each interval's total is carried into the next.

use std::sync::Arc;

use foldhash::HashMap;

use super::charged::ChargedRun;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::charge::{Charge, DecayClock, Reset};

/// What a counter adds up for each second of a run.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// The billing rate, with its fraction: raw usage.
    Rate,
    /// The allocated count of one TRES.
    Tres(Text),
    /// One for each run, as `GrpWall` counts.
    Wall,
}

impl Measure {
    #[inline]
    pub fn of(&self, run: &ChargedRun) -> f64 {
        match self {
            Self::Rate => run.priced.rate.per_second,
            Self::Tres(name) => run.priced.count(name),
            Self::Wall => 1.0,
        }
    }
}

/// Whose counters are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holders {
    Associations,
    /// One QOS, whose counter stands in the root's place. `NoDecay` spares it the decay, but not the periodic reset.
    Qos {
        decays: bool,
    },
}

/// What bears on a cluster's counters at any time. It makes the intervals.
pub struct Rules<'a> {
    pub cluster: &'a Cluster,
    holders: Holders,
    /// One for each era of the settings.
    clocks: Vec<Arc<DecayClock>>,
    /// In order of time.
    handovers: Vec<(AssocIndex, Handover)>,
}

/// An association that is deleted and added again starts from nothing. Its parent keeps what it had.
#[derive(Clone, Copy)]
struct Handover {
    deleted: Time,
    parent: AssocIndex,
}

impl<'a> Rules<'a> {
    pub fn new(cluster: &'a Cluster, holders: Holders) -> Self {
        let decays = holders != Holders::Qos { decays: false };
        let eras = cluster.settings.rows().iter().map(|era| &era.value);
        let clocks = eras.map(|era| DecayClock::new(if decays { era.half_life } else { 0 }, era.calc_period).into());
        let mut handovers = Vec::new();
        for assoc in cluster.roster.indexes().filter(|_| holders == Holders::Associations) {
            for pair in cluster.roster.histories()[assoc].rows().windows(2) {
                if pair[0].value.deleted && !pair[1].value.deleted {
                    let parent = cluster.roster.parent_of(&pair[0].value);
                    handovers.push((assoc, Handover { deleted: pair[0].valid_from, parent }));
                }
            }
        }
        handovers.sort_by_key(|(_, handover)| handover.deleted);
        Self { cluster, holders, clocks: clocks.collect(), handovers }
    }

    /// How many counters there are.
    pub fn holder_count(&self) -> usize {
        if self.holders == Holders::Associations { self.cluster.roster.histories().len() } else { 1 }
    }

    /// The times before `last` at which an interval must end, given that a calculation period ends at `last`.
    fn breaks(&self, last: Time) -> impl Iterator<Item = Time> {
        let eras = self.cluster.settings.rows().iter().skip(1).zip(&self.clocks);
        let changes = eras.map(move |(era, before)| before.last_tick(era.valid_from, last));
        let outages = self.cluster.outages.iter().flat_map(|outage| [outage.from, outage.to]);
        let readings = self.cluster.readings.iter().map(|reading| reading.at);
        // A `RawUsage=0` must not reach usage that the association had handed over before it.
        let resets = self.cluster.usage_resets.iter().filter(|_| !self.handovers.is_empty());
        let resets = resets
            .map(move |reset| self.clocks[self.cluster.settings.index_at(reset.at)].last_tick(reset.at - 1, last));
        changes.chain(readings).chain(resets).chain(outages).filter(move |&end| end < last)
    }

    /// `span` must not straddle one of the `breaks`.
    pub fn interval(&self, span: Window) -> Interval<'a> {
        let (cluster, Window { from, to }) = (self.cluster, span);
        let mut clock = Arc::clone(&self.clocks[cluster.settings.index_at(to - 1)]);
        if cluster.outages.contains(&span) {
            // When slurmctld comes back, it treats all the time since its last calculation as one period.
            clock = clock.with_period(span.seconds()).into();
        }
        let due = cluster.settings.at(to - 1).reset_period.map(|period| period.around(to, cluster.zone).from);
        let mut own_resets = HashMap::<AssocIndex, Reset>::default();
        let resets = cluster.usage_resets.iter().filter(|_| self.holders == Holders::Associations);
        for reset in resets.filter(|reset| from < reset.at && reset.at <= to) {
            let (tree, cut) = (cluster.roster.tree_at(reset.at), Reset::manual(reset.at, &clock, to));
            for assoc in tree.indexes().filter(|&assoc| tree.path_up(assoc).any(|up| up == reset.assoc)) {
                own_resets.entry(assoc).and_modify(|earlier| *earlier = cut.max(*earlier)).or_insert(cut);
            }
        }
        let up_to = |time: Time| self.handovers.partition_point(|(_, handover)| handover.deleted <= time);
        Interval {
            cluster,
            holders: self.holders,
            span,
            kept: clock.decay(span.seconds()),
            reset: due.filter(|&due| due > from).map(|due| Reset::periodic(due, &clock, to)),
            own_resets,
            handovers: self.handovers[up_to(from)..up_to(to)].iter().copied().collect(),
            clock,
        }
    }
}

/// A stretch of time with one set of settings.
pub struct Interval<'a> {
    cluster: &'a Cluster,
    holders: Holders,
    pub span: Window,
    clock: Arc<DecayClock>,
    /// What its decay leaves of 1.
    kept: f64,
    /// The last periodic reset within it.
    reset: Option<Reset>,
    /// Each association's last `RawUsage=0` within it.
    own_resets: HashMap<AssocIndex, Reset>,
    /// Each association's last handover within it.
    handovers: HashMap<AssocIndex, Handover>,
}

impl Interval<'_> {
    #[inline]
    fn reset_of(&self, assoc: AssocIndex) -> Option<Reset> {
        if self.own_resets.is_empty() { self.reset } else { self.reset.max(self.own_resets.get(&assoc).copied()) }
    }

    /// Who has the charge of `run` at the interval's end, and that charge for a rate of 1.
    #[inline]
    pub fn charge(&self, run: &ChargedRun, assoc: AssocIndex) -> (AssocIndex, Charge) {
        let mut span = run.span;
        if run.is_resumed {
            // slurmctld still knows the job by its first start, so it charges the whole period of the resize.
            span.from = self.clock.last_tick(span.from, self.span.to);
        }
        span.from = span.from.max(self.span.from);
        let span = self.reset_of(assoc).map_or(span, |reset| reset.apply(span));
        let handover = self.handovers.get(&assoc).filter(|handover| run.span.to <= handover.deleted);
        let charge = self.clock.charge_with(run.priced.usage_factors, span, self.span.to);
        (handover.map_or(assoc, |handover| handover.parent), charge)
    }

    /// The counters at the interval's end, from those `before` it and the `charges` that runs added within it.
    pub fn close(&self, measure: &Measure, before: &[Charge], mut charges: Vec<Charge>) -> Vec<Charge> {
        if matches!(measure, Measure::Tres(_)) && !self.cluster.settings.at(self.span.to - 1).counts_tres() {
            charges.fill(Charge::default());
        }
        for (assoc, before) in AssocIndex::all(before.len()).zip(before) {
            if self.reset_of(assoc).is_none() {
                let heir = self.handovers.get(&assoc).map_or(assoc, |handover| handover.parent);
                charges[heir].settled += before.total() * self.kept;
            }
        }
        for (charge, count) in charges.iter_mut().zip(self.adopted(measure).into_iter().flatten()) {
            charge.fresh = charge.fresh.min(count.max(0.0));
            charge.settled = count - charge.fresh;
        }
        charges
    }

    /// Each association's own count at the interval's end, where Slurm's was adopted.
    fn adopted(&self, measure: &Measure) -> Option<&Vec<f64>> {
        let reading = self.cluster.reading_at(self.span.to).filter(|reading| reading.at == self.span.to)?;
        match measure {
            _ if self.holders != Holders::Associations => None,
            Measure::Rate => Some(&reading.raw_usage),
            Measure::Tres(name) => reading.tres.get(name),
            Measure::Wall => None,
        }
    }
}

/// All time up to some instants, in intervals that end at each of them.
pub struct Schedule<'a> {
    pub intervals: Vec<Interval<'a>>,
}

impl<'a> Schedule<'a> {
    /// A calculation period is taken to end at each of `instants`.
    pub fn new(rules: &Rules<'a>, instants: &[Time]) -> Self {
        let last = instants.iter().copied().max().unwrap_or_default();
        let mut ends: Vec<Time> = instants.iter().copied().chain(rules.breaks(last)).collect();
        // The counters stand still in an outage, so an instant within one reads those of its start.
        ends.iter_mut().for_each(|end| *end = rules.cluster.outage_at(*end).map_or(*end, |outage| outage.from));
        ends.sort();
        ends.dedup();
        let starts = [Time::DAWN].into_iter().chain(ends.iter().copied());
        Self { intervals: starts.zip(&ends).map(|(from, &to)| rules.interval(Window::new(from, to))).collect() }
    }

    /// The time in which a run can still count.
    pub fn window(&self) -> Option<Window> {
        let (first, last) = self.intervals.first().zip(self.intervals.last())?;
        Some(Window::new(first.reset.map_or(first.span.from, Reset::counted_from), last.span.to))
    }

    /// The intervals that `span` overlaps, each with its place.
    #[inline]
    pub fn overlapping(&self, span: Window) -> impl Iterator<Item = (usize, &Interval<'a>)> {
        let first = self.intervals.partition_point(|interval| interval.span.to <= span.from);
        (first..).zip(&self.intervals[first..]).take_while(move |(_, interval)| interval.span.from < span.to)
    }

    /// The billing-seconds of `run` that `assoc` still has at the last instant.
    pub fn left_of(&self, run: &ChargedRun, assoc: AssocIndex) -> f64 {
        let kept = |interval: &Interval| {
            let is_wiped = interval.reset_of(assoc).is_some() || interval.handovers.contains_key(&assoc);
            if is_wiped { 0.0 } else { interval.kept }
        };
        let mut left = 0.0;
        for (place, interval) in self.overlapping(run.span) {
            let (payer, charge) = interval.charge(run, assoc);
            if payer == assoc {
                left += charge.total() * self.intervals[place + 1..].iter().map(kept).product::<f64>();
            }
        }
        left * run.priced.rate.per_second
    }
}
