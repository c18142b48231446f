//! What runs at one moment of a replay: the nodes' free resources and the counters behind limits.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use super::input::{Choice, Site};
use super::nodes::{NodeAllocation, NodeSet, Resources, Shape};
use crate::model::time::{Time, Window};

/// Slurm looks for a job's earliest start in steps that begin with this many seconds, and double.
const FIRST_STEP: i64 = 30;

pub struct Running {
    pub submission: usize,
    pub choice: Arc<Choice>,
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
    running: BTreeMap<RunKey, Running>,
    /// `running` laid out flat, since backfill goes through it many times between two changes.
    releases: OnceCell<Vec<Release>>,
    started: usize,
    /// For each counter: the sum of the amounts, and of each amount times its job's time limit.
    counters: Vec<(f64, f64)>,
    /// The replay's cost so far, in steps of a few nanoseconds. Unlike a clock, it is the same every time.
    pub work: Cell<u64>,
}

impl<'a> SchedulerState<'a> {
    pub fn new(site: &'a Site, now: Time) -> Self {
        let (free, counters) = (site.nodes.iter().map(|node| node.capacity).collect(), vec![(0.0, 0.0); site.counters]);
        let (with_room, releases) = ((0..site.nodes.len()).collect(), OnceCell::new());
        Self {
            site,
            now,
            free,
            with_room,
            releases,
            running: BTreeMap::new(),
            started: 0,
            counters,
            work: Cell::new(0),
        }
    }

    pub fn start(
        &mut self,
        submission: usize,
        choice: &Arc<Choice>,
        span: Window,
        allocation: NodeAllocation,
    ) -> RunKey {
        let (key, run) = (
            (span.from + choice.time_limit, self.started),
            Running { submission, choice: Arc::clone(choice), span, allocation },
        );
        self.count(&run, key.0, 1);
        self.running.insert(key, run);
        self.started += 1;
        key
    }

    pub fn end(&mut self, key: RunKey) -> Option<Running> {
        self.running.remove(&key).inspect(|run| self.count(run, key.0, -1))
    }

    /// Puts a job in if `sign` is 1, and takes it out again if `sign` is -1.
    fn count(&mut self, run: &Running, deadline: Time, sign: i64) {
        self.releases.take();
        for &(node, held) in &run.allocation {
            self.free[node].add(held, -sign);
            self.with_room.set(node, self.free[node].cpus > 0);
        }
        for draw in &run.choice.draws {
            let (amount, counter) = (sign as f64 * draw.amount, &mut self.counters[draw.counter]);
            *counter = (counter.0 + amount, counter.1 + amount * deadline.0 as f64);
        }
    }

    pub fn is_within_limits(&self, choice: &Choice) -> bool {
        choice.draws.iter().all(|draw| {
            let (amounts, deadlines) = self.counters[draw.counter];
            match draw.is_timed {
                true => deadlines - amounts * self.now.0 as f64 + draw.amount * choice.time_limit as f64 <= draw.most,
                false => amounts + draw.amount <= draw.most,
            }
        })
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
        for closure in &self.site.closures {
            let is_closed = match closure.reservation {
                Some(_) => closure.reservation != choice.reservation && closure.window.clip(run).seconds() > 0,
                None => (closure.window.from..closure.window.to).contains(&self.now),
            };
            if is_closed {
                nodes.remove_all(&closure.nodes);
            }
        }
        nodes
    }

    pub fn fits_now(&self, choice: &Choice, usable: &NodeSet) -> bool {
        self.fits(self.shape(choice), &self.free, &usable.and(&self.with_room))
    }

    fn fits(&self, shape: &Shape, free: &[Resources], usable: &NodeSet) -> bool {
        self.spend(usable.count() as usize + 20);
        shape.fits(&self.site.nodes, free, usable)
    }

    pub fn place_now(&self, choice: &Choice, usable: &NodeSet) -> Option<NodeAllocation> {
        self.fits_now(choice, usable)
            .then(|| self.shape(choice).place(&self.site.nodes, &self.free, &usable.and(&self.with_room)))?
    }

    /// Where the job fits on the `usable` nodes once some others are preempted, and which those are.
    pub fn place_over_victims(&self, choice: &Choice, usable: &NodeSet) -> Option<(NodeAllocation, Vec<RunKey>)> {
        let (classes, shape) = (&self.site.classes, self.shape(choice));
        let preempted = &classes.get(choice.class?).filter(|class| !class.victims.is_empty())?.victims;
        let is_victim = |(_, run): &(_, &Running)| {
            run.choice.class.is_some_and(|class| preempted.contains(&class))
                && run.allocation.iter().any(|&(node, _)| usable.contains(node))
        };
        let (mut victims, mut free): (Vec<_>, _) = (self.running.iter().filter(is_victim).collect(), self.free.clone());
        victims
            .sort_by_key(|(key, run)| (run.choice.class.map(|class| classes[class].rank), run.allocation.len(), key.1));
        let last = victims.iter().position(|(_, run)| {
            run.allocation.iter().for_each(|&(node, held)| free[node].add(held, 1));
            self.fits(shape, &free, usable)
        })?;
        let allocation = shape.place(&self.site.nodes, &free, usable)?;
        // Those that turn out not to be in the way are spared.
        let is_in_the_way =
            |run: &Running| run.allocation.iter().any(|(node, _)| allocation.iter().any(|(own, _)| own == node));
        let keys = victims[..=last].iter().filter(|(_, run)| is_in_the_way(run)).map(|(key, _)| **key).collect();
        Some((allocation, keys))
    }

    fn releases(&self) -> &[Release] {
        self.releases.get_or_init(|| {
            let (mut releases, mut running) = (Vec::new(), self.running.iter().peekable());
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
        for offer in offering.iter().map(|node| shape.offer(&nodes[node], self.free[node])) {
            (count, cpus) = (count + i64::from(offer > 0), cpus + offer);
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
                let before = shape.offer(&nodes[node], free[node]);
                free[node].add(held, 1);
                let after = shape.offer(&nodes[node], free[node]);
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
}
