//! Counters for every association at many instants, from one scan.
//!
//! Time is cut into bins that end at the instants. Each run adds to the bins that it overlaps, valued at
//! each bin's end; then every bin's total is carried into the next, decayed. An adopted reading also ends
//! a bin, and takes the place of that bin's total.

use foldhash::HashMap;

use super::data::{Data, Held};
use super::pbs;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tree::NodeId;
use crate::policy::charge::{Charge, Clock, Reset};

/// What a counter adds up for each second of a run.
#[derive(Debug, Clone, PartialEq)]
pub enum Measure {
    /// The billing rate, with its fraction: raw usage.
    Rate,
    /// The allocated count of one TRES.
    Tres(Text),
}

/// It counts as slurmctld does: in calculation periods, with decay, resets and usage factors.
#[derive(Debug, Clone)]
pub struct Counter {
    pub measure: Measure,
    /// When it is read, in any order. Each counts as falling on a calculation period.
    pub instants: Vec<Time>,
}

/// One counter's readings.
#[derive(Debug, Clone)]
pub struct Ledger {
    ends: Vec<Time>,
    nodes: usize,
    /// By node, then by bin, since one association's runs tend to come together.
    charges: Vec<Charge>,
}

impl Ledger {
    /// From each node's readings at `instants`, which are in order.
    pub fn of_readings(instants: Vec<Time>, by_node: Vec<Vec<f64>>) -> Self {
        let charges = by_node.iter().flatten().map(|&settled| Charge { settled, fresh: 0.0 }).collect();
        Self { ends: instants, nodes: by_node.len(), charges }
    }

    /// Each node's own count at one instant, summed elsewhere.
    pub fn given(at: Time, charges: Vec<Charge>) -> Self {
        Self { ends: vec![at], nodes: charges.len(), charges }
    }

    /// Each node's own count, without its descendants', at one of the counter's instants.
    pub fn own(&self, at: Time, part: fn(Charge) -> f64) -> Vec<f64> {
        let bin = self.ends.partition_point(|&end| end < at);
        (0..self.nodes).map(|node| part(self.charges[node * self.ends.len() + bin])).collect()
    }
}

/// Runs that could not be counted as Slurm counts them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Doubts {
    /// Charged at their stored integer billing, since the known weights do not give it.
    pub stored_rate: usize,
    /// Charged to no one, since the tree has no association for them.
    pub unattributed: usize,
}

/// One ledger for each counter. In the same scan, folds each run and its payer into one more value for each thread.
pub fn tally_beside<A: Send>(
    data: &Data,
    counters: &[Counter],
    begin_beside: impl Fn() -> A + Sync,
    step_beside: impl Fn(&mut A, &Held, NodeId) + Sync,
) -> Result<Tallied<A>> {
    tally_widened(data, counters, None, begin_beside, step_beside)
}

pub type Tallied<A> = (Vec<Ledger>, Doubts, Vec<A>);

/// As `tally_beside`, over the runs of `also` as well as those that the counters need.
pub fn tally_widened<A: Send>(
    data: &Data,
    counters: &[Counter],
    also: Option<Window>,
    begin_beside: impl Fn() -> A + Sync,
    step_beside: impl Fn(&mut A, &Held, NodeId) + Sync,
) -> Result<Tallied<A>> {
    let nodes = data.cluster.roster.histories().len();
    let schedules: Vec<Schedule> = counters.iter().map(|counter| Schedule::new(&data.cluster, counter)).collect();
    let window = schedules
        .iter()
        .map(Schedule::window)
        .chain(also)
        .reduce(|a, b| Window::new(a.from.min(b.from), a.to.max(b.to)));
    let begin = || {
        (
            schedules.iter().map(|schedule| vec![Charge::default(); nodes * schedule.bins.len()]).collect::<Vec<_>>(),
            Doubts::default(),
        )
    };
    // Neighbours that differ only in their measure cut time alike, so a run's decay is worked out once for them.
    let groups: Vec<&[Counter]> = counters.chunk_by(|a, b| a.instants == b.instants).collect();
    let begin_both = || (begin(), begin_beside());
    let parts = data.fold(window.unwrap_or(Window::ALWAYS), begin_both, |((charges, doubts), beside), run| {
        doubts.stored_rate += usize::from(run.kind.rate.is_stored);
        let Some(node) = run.node else { return doubts.unattributed += 1 };
        step_beside(beside, run, node);
        let mut first = 0;
        for group in &groups {
            let schedule = &schedules[first];
            schedule.charge(run, node, |payer, bin, charge| {
                for (counter, charges) in group.iter().zip(&mut charges[first..]) {
                    let amount = match &counter.measure {
                        Measure::Rate => run.kind.rate.per_second,
                        Measure::Tres(name) => run.kind.count(name),
                    };
                    charges[payer * schedule.bins.len() + bin] += charge * amount;
                }
            });
            first += group.len();
        }
    })?;
    let (mut parts, beside): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let (mut charges, mut doubts) = parts.pop().unwrap_or_else(begin);
    for (more, more_doubts) in parts {
        charges.iter_mut().flatten().zip(more.into_iter().flatten()).for_each(|(sum, charge)| *sum += charge);
        doubts.stored_rate += more_doubts.stored_rate;
        doubts.unattributed += more_doubts.unattributed;
    }
    Ok((
        schedules.iter().zip(charges).map(|(schedule, charges)| schedule.carry(charges, nodes)).collect(),
        doubts,
        beside,
    ))
}

/// A stretch of time with one set of settings, valued at its end.
struct Bin {
    span: Window,
    clock: usize,
    /// The last periodic reset within it.
    reset: Option<Reset>,
    own_resets: HashMap<NodeId, Reset>,
    /// Associations deleted within it and added again later: when, and the parent that keeps their usage.
    handovers: HashMap<NodeId, (Time, NodeId)>,
    /// Each node's own count at its end, where Slurm's was adopted.
    adopted: Option<Vec<f64>>,
}

impl Bin {
    #[inline]
    fn reset_of(&self, node: NodeId) -> Option<Reset> {
        if self.own_resets.is_empty() { self.reset } else { self.reset.max(self.own_resets.get(&node).copied()) }
    }
}

/// How one counter cuts up time.
pub struct Schedule {
    bins: Vec<Bin>,
    clocks: Vec<Clock>,
    /// On a PBS cluster, what decides how much of a run is left.
    pbs: Option<pbs::Rules>,
}

impl Schedule {
    pub fn new(cluster: &Cluster, counter: &Counter) -> Self {
        let mut ends = counter.instants.clone();
        let last = ends.iter().copied().max().unwrap_or_default();
        let eras = cluster.settings.rows();
        let clocks: Vec<Clock> =
            eras.iter().map(|era| Clock::new(era.value.half_life, era.value.calc_period)).collect();
        let changes = eras.iter().skip(1).zip(&clocks).map(|(era, before)| before.last_tick(era.valid_from, last));
        ends.extend(changes.chain(cluster.readings.iter().map(|reading| reading.at)).filter(|&end| end < last));
        ends.sort();
        ends.dedup();
        let spans = [Time::DAWN].into_iter().chain(ends.clone()).zip(ends).map(|(from, to)| Window::new(from, to));
        let bin = |span| Bin {
            span,
            clock: 0,
            reset: None,
            own_resets: HashMap::default(),
            handovers: HashMap::default(),
            adopted: None,
        };
        let mut schedule = Self { bins: spans.map(bin).collect(), clocks, pbs: pbs::Rules::at(cluster, last) };
        schedule.add_resets(cluster);
        schedule.add_handovers(cluster);
        schedule.add_readings(cluster, &counter.measure);
        schedule
    }

    /// That of raw usage at one instant.
    pub fn of_raw_usage(cluster: &Cluster, at: Time) -> Self {
        Self::new(cluster, &Counter { measure: Measure::Rate, instants: vec![at] })
    }

    fn add_resets(&mut self, cluster: &Cluster) {
        for bin in &mut self.bins {
            let Window { from, to } = bin.span;
            bin.clock = cluster.settings.index_at(to - 1);
            let clock = &self.clocks[bin.clock];
            let due = cluster.settings.at(to - 1).reset_period.map(|period| period.around(to, cluster.zone).from);
            bin.reset = due.filter(|&due| due > from).map(|due| Reset::periodic(due, clock, to));
            for reset in cluster.usage_resets.iter().filter(|reset| from < reset.at && reset.at <= to) {
                let (tree, cut) = (cluster.roster.tree_at(reset.at), Reset::manual(reset.at, clock, to));
                for node in (0..tree.size()).filter(|&node| tree.path_up(node).any(|up| up == reset.node)) {
                    bin.own_resets.entry(node).and_modify(|earlier| *earlier = cut.max(*earlier)).or_insert(cut);
                }
            }
        }
    }

    /// An association that is added again starts from nothing; what it had stays with its parent.
    fn add_handovers(&mut self, cluster: &Cluster) {
        for (node, history) in cluster.roster.histories().iter().enumerate() {
            for pair in history.rows().windows(2).filter(|pair| pair[0].value.deleted && !pair[1].value.deleted) {
                let deleted = pair[0].valid_from;
                let index = self.bins.partition_point(|bin| bin.span.to < deleted);
                if let Some((bin, parent)) = self.bins.get_mut(index).zip(cluster.roster.tree_at(deleted)[node].parent)
                {
                    bin.handovers.insert(node, (deleted, parent));
                }
            }
        }
    }

    fn add_readings(&mut self, cluster: &Cluster, measure: &Measure) {
        for bin in &mut self.bins {
            let reading = cluster.reading_at(bin.span.to).filter(|reading| reading.at == bin.span.to);
            bin.adopted = reading.and_then(|reading| match measure {
                Measure::Rate => Some(reading.raw_usage.clone()),
                Measure::Tres(name) => reading.tres.get(name).cloned(),
            });
        }
    }

    /// The time in which a run can still count.
    pub fn window(&self) -> Window {
        let Some((first, last)) = self.bins.first().zip(self.bins.last()) else {
            return Window::new(Time::DAWN, Time::DAWN);
        };
        Window::new(first.reset.map_or(first.span.from, Reset::counted_from), last.span.to)
    }

    /// Calls `add` with the payer, the bin and the charge for a rate of 1, for each bin that `run` overlaps.
    #[inline]
    pub fn charge(&self, run: &Held, node: NodeId, mut add: impl FnMut(NodeId, usize, Charge)) {
        let first = self.bins.partition_point(|bin| bin.span.to <= run.span.from);
        for (index, bin) in self.bins.iter().enumerate().skip(first).take_while(|(_, bin)| bin.span.from < run.span.to)
        {
            let clock = &self.clocks[bin.clock];
            let mut span = run.span;
            if run.is_resumed {
                // slurmctld still knows the job by its first start, so it charges the whole period of the resize.
                span.from = clock.last_tick(span.from, bin.span.to);
            }
            span.from = span.from.max(bin.span.from);
            let span = bin.reset_of(node).map_or(span, |reset| reset.apply(span));
            let payer = bin
                .handovers
                .get(&node)
                .filter(|(deleted, _)| run.span.to <= *deleted)
                .map_or(node, |(_, parent)| *parent);
            add(payer, index, clock.charge_with(run.kind.usage_factors, span, bin.span.to));
        }
    }

    /// What one second of `run` adds, before its usage factor.
    pub fn rate(&self, run: &Held) -> f64 {
        self.pbs.as_ref().map_or(run.kind.rate.per_second, |rules| rules.rate(run))
    }

    /// The billing-seconds of `run` that `node` still has at the last instant.
    pub fn left_of(&self, run: &Held, node: NodeId) -> f64 {
        if let Some((rules, last)) = self.pbs.as_ref().zip(self.bins.last()) {
            return rules.left_of(run, last.span.to);
        }
        let kept = |bin: &Bin| match bin.reset_of(node).is_some() || bin.handovers.contains_key(&node) {
            true => 0.0,
            false => self.clocks[bin.clock].decay(bin.span.seconds()),
        };
        let mut left = 0.0;
        self.charge(run, node, |payer, bin, charge| {
            if payer == node {
                left += charge.total() * self.bins[bin + 1..].iter().map(kept).product::<f64>();
            }
        });
        left * run.kind.rate.per_second
    }

    /// The number of bins.
    pub fn width(&self) -> usize {
        self.bins.len()
    }

    /// `charges` are by payer, then by bin.
    pub fn carry(&self, mut charges: Vec<Charge>, nodes: usize) -> Ledger {
        let width = self.bins.len();
        for (index, bin) in self.bins.iter().enumerate() {
            let decay = self.clocks[bin.clock].decay(bin.span.seconds());
            for node in (0..nodes).filter(|&node| index > 0 && bin.reset_of(node).is_none()) {
                let heir = bin.handovers.get(&node).map_or(node, |(_, parent)| *parent);
                charges[heir * width + index].settled += charges[node * width + index - 1].total() * decay;
            }
            for (node, count) in bin.adopted.iter().flatten().enumerate() {
                let charge = &mut charges[node * width + index];
                charge.fresh = charge.fresh.min(count.max(0.0));
                charge.settled = count - charge.fresh;
            }
        }
        Ledger { ends: self.bins.iter().map(|bin| bin.span.to).collect(), nodes, charges }
    }
}
