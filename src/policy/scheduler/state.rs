//! What runs at one moment of a replay: the nodes' free resources and the counters behind limits.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;

use super::calendar::Calendar;
use super::input::{Choice, Site};
use super::nodes::{NodeAllocation, NodeSet, Resources, Shape};
use crate::model::time::{Time, Window};
use crate::policy::limits::counters::{Counters, LimitGate};

/// Slurm looks for a job's earliest start in steps that begin with this many seconds, and double.
const FIRST_STEP: i64 = 30;

pub struct Running<'a> {
    pub submission: usize,
    pub choice: &'a Choice,
    pub span: Window,
    allocation: NodeAllocation,
}

/// A running job's time limit, and how many runs started before it.
pub type RunKey = (Time, usize);

/// What one job gives back on one node at its time limit.
struct Release {
    deadline: Time,
    node: usize,
    held: Resources,
    /// On the job's last node: the time limit of the next job to end, which is `Time::NEVER` if there is none.
    next: Option<Time>,
}

pub struct SchedulerState<'a> {
    pub site: &'a Site,
    pub now: Time,
    free: Vec<Resources>,
    /// The nodes with a free CPU.
    with_room: NodeSet,
    running: BTreeMap<RunKey, Running<'a>>,
    /// `running` laid out flat, since backfill goes through it many times between two changes.
    releases: OnceCell<Vec<Release>>,
    /// How many runs have started.
    pub started: usize,
    pub counters: Counters,
    pub calendar: Calendar<'a>,
    /// The replay's cost so far, in steps of a few nanoseconds. Unlike a clock, it is the same every time.
    pub work: Cell<u64>,
}

impl<'a> SchedulerState<'a> {
    pub fn new(site: &'a Site, now: Time) -> Self {
        let mut state = Self {
            site,
            now,
            free: site.nodes.iter().map(|node| node.capacity).collect(),
            with_room: (0..site.nodes.len()).collect(),
            releases: OnceCell::new(),
            running: BTreeMap::new(),
            started: 0,
            counters: site.counters.clone(),
            calendar: Calendar::new(&site.unavailable),
            work: Cell::new(0),
        };
        state.follow_unavailability();
        state
    }

    /// Takes in the outages and reservations that have begun or ended by now. Says whether any has.
    pub fn follow_unavailability(&mut self) -> bool {
        let (begun, ended) = self.calendar.advance(self.now);
        for (one, sign) in begun.iter().map(|one| (one, -1)).chain(ended.iter().map(|&one| (one, 1))) {
            let Some(cpus) = one.reservation.as_ref().and_then(|own| own.cpus_on_each) else { continue };
            for node in one.nodes.iter() {
                self.free[node].cpus += sign * cpus;
                self.with_room.set(node, self.free[node].cpus > 0);
            }
        }
        !begun.is_empty() || !ended.is_empty()
    }

    pub fn start(&mut self, submission: usize, choice: &'a Choice, span: Window, allocation: NodeAllocation) -> RunKey {
        let (key, run) =
            ((span.from + choice.time_limit, self.started), Running { submission, choice, span, allocation });
        self.count(&run, key.0, 1);
        self.running.insert(key, run);
        self.started += 1;
        key
    }

    pub fn runs_where(&self, is_wanted: impl Fn(&Choice) -> bool) -> Vec<RunKey> {
        self.running.iter().filter(|(_, run)| is_wanted(run.choice)).map(|(key, _)| *key).collect()
    }

    pub fn end(&mut self, key: RunKey) -> Option<Running<'a>> {
        self.running.remove(&key).inspect(|run| self.count(run, key.0, -1))
    }

    /// Puts a job in if `sign` is 1, and takes it out again if `sign` is -1.
    fn count(&mut self, run: &Running, deadline: Time, sign: i64) {
        self.releases.take();
        for &(node, held) in &run.allocation {
            self.free[node].add(held, -sign);
            self.with_room.set(node, self.free[node].cpus > 0);
        }
        let nodes: Vec<usize> = run.allocation.iter().map(|&(node, _)| node).collect();
        match sign {
            1 => self.counters.add(&run.choice.limit_use, self.now, deadline, &nodes),
            _ => self.counters.remove(&run.choice.limit_use, self.now, deadline, &nodes),
        }
    }

    /// Whether the limits let the job start now. Under a full limit on nodes, it can still share those that count already.
    pub fn is_within_limits(&self, choice: &Choice) -> bool {
        let can_share = |gate: &LimitGate| {
            let mut nodes = self.counted_nodes(choice, &self.shape(choice).allowed);
            let others = self.with_room.and(&self.shape(choice).allowed);
            let mut others: Vec<usize> = others.iter().filter(|&node| !nodes.contains(node)).collect();
            others.sort_by_key(|&node| -self.free[node].cpus);
            others.truncate((gate.limit - self.counters.value(gate.counter, self.now)).max(0) as usize);
            nodes.add_all(&others.into_iter().collect());
            self.fits_now(choice, &nodes)
        };
        choice
            .gates
            .iter()
            .all(|gate| self.counters.has_room(gate, self.now) || (gate.counter.is_of_nodes && can_share(gate)))
    }

    /// Those of the `usable` nodes that count against one of the job's limits on nodes already.
    fn counted_nodes(&self, choice: &Choice, usable: &NodeSet) -> NodeSet {
        let gates = || choice.gates.iter().filter(|gate| gate.counter.is_of_nodes);
        let with_room = usable.and(&self.with_room);
        self.spend(4 * with_room.count() as usize);
        with_room.iter().filter(|&node| gates().any(|gate| self.counters.holds_node(gate.counter, node))).collect()
    }

    /// Whether the job stays within its limits on nodes, if it gets these.
    pub fn keeps_node_limits(&self, choice: &Choice, allocation: &NodeAllocation) -> bool {
        choice.gates.iter().filter(|gate| gate.counter.is_of_nodes).all(|gate| {
            let new = allocation.iter().filter(|&&(node, _)| !self.counters.holds_node(gate.counter, node));
            self.counters.value(gate.counter, self.now) + new.count() as i64 <= gate.limit
        })
    }

    /// Under a limit on nodes, Slurm first tries those that count already. If they are not enough it chooses as usual,
    /// which gave `allocation`, and holds the job if that is beyond the limit.
    pub fn within_node_limits(
        &self,
        choice: &Choice,
        usable: &NodeSet,
        allocation: NodeAllocation,
    ) -> Option<NodeAllocation> {
        if !choice.gates.iter().any(|gate| gate.counter.is_of_nodes) {
            return Some(allocation);
        }
        let shared = self.place_now(choice, &self.counted_nodes(choice, usable));
        shared.into_iter().chain([allocation]).find(|nodes| self.keeps_node_limits(choice, nodes))
    }

    pub fn spend(&self, work: usize) {
        self.work.set(self.work.get() + work as u64);
    }

    pub fn shape(&self, choice: &Choice) -> &'a Shape {
        &self.site.shapes[choice.shape]
    }

    /// The nodes that the job may use from `start` on, as far as outages and reservations go.
    pub fn open_nodes(&self, choice: &Choice, start: Time) -> NodeSet {
        let (mut nodes, run) = (self.shape(choice).allowed.clone(), Window::new(start, start + choice.time_limit));
        let own = choice.reservation.and_then(|id| {
            let mut at_start = self.calendar.reservations(Window::new(start, start + 1), None, 0);
            at_start.find_map(|(one, _)| Some((&one.nodes, one.reservation.as_ref().filter(|own| own.id == id)?)))
        });
        if let Some((reserved, _)) = own.filter(|(_, own)| !own.is_flexible) {
            nodes = nodes.and(reserved);
        }
        for outage in self.calendar.current.iter().filter(|one| one.reservation.is_none()) {
            nodes.remove_all(&outage.nodes);
            self.spend(2);
        }
        if own.is_some_and(|(_, own)| own.may_overlap) {
            return nodes;
        }
        for (one, _) in self.calendar.reservations(run, choice.reservation, choice.time_limit) {
            self.spend(4);
            match one.reservation.as_ref().and_then(|other| other.cpus_on_each) {
                Some(cpus) => {
                    let is_short = |&node: &usize| !self.leaves_room(choice, node, cpus, one.window.from, start);
                    one.nodes.iter().filter(is_short).for_each(|node| nodes.set(node, false));
                }
                None => nodes.remove_all(&one.nodes),
            }
        }
        nodes
    }

    /// Whether a reservation of some `cpus` of the node, which begins `from` that time, leaves the job enough of it.
    fn leaves_room(&self, choice: &Choice, node: usize, cpus: i64, from: Time, start: Time) -> bool {
        let (shape, mut left) = (self.shape(choice), self.site.nodes[node].capacity.cpus - cpus);
        if start == self.now && from > self.now {
            let staying = self.releases().iter().filter(|one| one.node == node && one.deadline > from);
            left -= staying.map(|one| one.held.cpus).sum::<i64>();
            self.spend(self.running.len());
        }
        !shape.takes_whole_nodes && left >= shape.each_node.cpus
    }

    /// Whether outages and reservations leave the job enough nodes, busy or not. One that they do not blocks no other.
    pub fn has_open_nodes_for(&self, choice: &Choice) -> bool {
        let (shape, open) = (self.shape(choice), self.open_nodes(choice, self.now));
        open == shape.allowed || shape.fits_when_idle(&self.site.nodes, &open)
    }

    pub fn fits_now(&self, choice: &Choice, usable: &NodeSet) -> bool {
        self.fits(self.shape(choice), &self.free, &usable.and(&self.with_room))
    }

    fn fits(&self, shape: &Shape, free: &[Resources], usable: &NodeSet) -> bool {
        self.spend(usable.count() as usize + 20);
        shape.fits(&self.site.nodes, free, usable)
    }

    pub fn place_now(&self, choice: &Choice, usable: &NodeSet) -> Option<NodeAllocation> {
        self.place_shape(self.shape(choice), usable)
    }

    pub fn place_shape(&self, shape: &Shape, usable: &NodeSet) -> Option<NodeAllocation> {
        let usable = usable.and(&self.with_room);
        self.fits(shape, &self.free, &usable).then(|| shape.place(&self.site.nodes, &self.free, &usable))?
    }

    pub fn may_preempt(&self, choice: &Choice) -> bool {
        choice.class.is_some_and(|class| !self.site.classes[class].victims.is_empty())
    }

    /// Where the job fits on the `usable` nodes once some others are preempted, and which those are.
    pub fn place_over_victims(&self, choice: &Choice, usable: &NodeSet) -> Option<(NodeAllocation, Vec<RunKey>)> {
        let (classes, shape) = (&self.site.classes, self.shape(choice));
        let preempted = &classes.get(choice.class?).filter(|class| !class.victims.is_empty())?.victims;
        let is_victim = |(_, run): &(_, &Running)| {
            run.choice.class.is_some_and(|class| preempted.contains(&class))
                && run.allocation.iter().any(|&(node, _)| usable.contains(node))
        };
        let mut victims: Vec<_> = self.running.iter().filter(is_victim).collect();
        self.spend(self.running.len());
        let mut free = if victims.is_empty() { return None } else { self.free.clone() };
        victims
            .sort_by_key(|(key, run)| (run.choice.class.map(|class| classes[class].rank), run.allocation.len(), key.1));
        let last = victims.iter().position(|(_, run)| {
            run.allocation.iter().for_each(|&(node, held)| free[node].add(held, 1));
            self.fits(shape, &free, usable)
        })?;
        let allocation =
            shape.place(&self.site.nodes, &free, usable).filter(|nodes| self.keeps_node_limits(choice, nodes))?;
        // Those that turn out not to be in the way are spared.
        let is_in_the_way =
            |run: &Running| run.allocation.iter().any(|(node, _)| allocation.iter().any(|(own, _)| own == node));
        let keys = victims[..=last].iter().filter(|(_, run)| is_in_the_way(run)).map(|(key, _)| **key).collect();
        Some((allocation, keys))
    }

    fn releases(&self) -> &[Release] {
        self.releases.get_or_init(|| {
            let mut releases = Vec::with_capacity(self.running.len() + self.site.nodes.len());
            let mut running = self.running.iter().peekable();
            while let Some((&(deadline, _), run)) = running.next() {
                releases.extend(run.allocation.iter().map(|&(node, held)| Release {
                    deadline,
                    node,
                    held,
                    next: None,
                }));
                if let Some(last) = releases.last_mut().filter(|last| last.next.is_none()) {
                    last.next = Some(running.peek().map_or(Time::NEVER, |((next, _), _)| *next));
                }
            }
            self.spend(4 * releases.len());
            releases
        })
    }

    /// When and where the job fits on the `usable` nodes if every running job goes on to its time limit, unless that is
    /// after `until`. Slurm takes the running jobs away in ever larger steps, so this can be later than the true earliest time.
    pub fn earliest(&self, choice: &Choice, usable: &NodeSet, until: Time) -> Option<(Time, NodeAllocation)> {
        let (shape, nodes) = (self.shape(choice), &self.site.nodes);
        if usable.count() < shape.min_nodes {
            return None;
        }
        let (mut offering, mut count, mut cpus) = (usable.and(&self.with_room), 0, 0);
        let mut offers = vec![0; nodes.len()];
        for node in offering.iter() {
            offers[node] = shape.offer(&nodes[node], self.free[node]);
            (count, cpus) = (count + i64::from(offers[node] > 0), cpus + offers[node]);
        }
        self.spend(offering.count() as usize + nodes.len() / 4);
        if shape.is_met_by(count, cpus) {
            return Some((self.now, shape.place(nodes, &self.free, &offering)?));
        }
        let (mut free, mut origin, mut step) = (self.free.clone(), None, FIRST_STEP);
        let (mut latest, mut is_in_the_way) = (self.now, false);
        for &Release { deadline, node, held, next } in self.releases() {
            self.spend(1);
            if usable.contains(node) {
                if deadline > until {
                    return None;
                }
                free[node].add(held, 1);
                let after = shape.offer(&nodes[node], free[node]);
                let before = std::mem::replace(&mut offers[node], after);
                (count, cpus) = (count + i64::from(after > 0) - i64::from(before > 0), cpus + after - before);
                offering.set(node, after > 0);
                (latest, is_in_the_way) = (deadline, true);
                self.spend(2);
            }
            // The next job to end sets the size of the step even if it runs on other nodes.
            let Some(next) = next.filter(|_| std::mem::take(&mut is_in_the_way)) else { continue };
            let origin = *origin.get_or_insert(deadline + (FIRST_STEP - deadline.0 % FIRST_STEP));
            if next > origin + step && shape.is_met_by(count, cpus) {
                break;
            }
            while next > origin + step {
                step *= 2;
            }
        }
        let allocation = shape.is_met_by(count, cpus).then(|| shape.place(nodes, &free, &offering))??;
        self.spend(3 * count as usize);
        Some((latest.max(self.now + 1), allocation))
    }

    /// Works out anew what the running jobs leave, and panics if the state differs or anything is overbooked.
    #[cfg(test)]
    pub fn check(&self) {
        let mut free: Vec<Resources> = self.site.nodes.iter().map(|node| node.capacity).collect();
        let mut counters = self.site.counters.clone();
        for (&(deadline, _), run) in &self.running {
            assert!(run.span.from <= self.now && self.now <= run.span.to, "a run is outside its span");
            run.allocation.iter().for_each(|&(node, held)| free[node].add(held, -1));
            let nodes: Vec<usize> = run.allocation.iter().map(|&(node, _)| node).collect();
            assert!(
                nodes.iter().all(|&node| self.shape(run.choice).allowed.contains(node)),
                "a run is on a wrong node"
            );
            counters.add(&run.choice.limit_use, self.now, deadline, &nodes);
        }
        assert!(free.iter().all(|left| left.cpus >= 0 && left.memory >= 0 && left.gpus >= 0), "{free:?}");
        for one in &self.calendar.current {
            let reserved = one.reservation.as_ref().and_then(|own| own.cpus_on_each).unwrap_or(0);
            one.nodes.iter().for_each(|node| free[node].cpus -= reserved);
        }
        assert_eq!(free, self.free);
        assert!(free.iter().enumerate().all(|(node, left)| self.with_room.contains(node) == (left.cpus > 0)));
        for gate in self.running.values().flat_map(|run| &run.choice.gates) {
            let value = self.counters.value(gate.counter, self.now);
            assert!(value == counters.value(gate.counter, self.now) && value <= gate.limit, "{value} under {gate:?}");
        }
    }
}
