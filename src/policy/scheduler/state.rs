//! What runs at one moment of a replay: the nodes' free resources and the counters behind limits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::input::{Choice, Site};
use super::nodes::{Allocation, NodeSet, Resources, Shape};
use crate::model::time::{Time, Window};

/// Slurm looks for a job's earliest start in steps that begin with this many seconds, and double.
const FIRST_STEP: i64 = 30;

pub struct Running {
    pub submission: usize,
    pub choice: Arc<Choice>,
    pub span: Window,
    allocation: Allocation,
}

/// A running job's time limit, and how many runs started before it.
pub type RunKey = (Time, usize);

pub struct State<'a> {
    pub site: &'a Site,
    pub now: Time,
    free: Vec<Resources>,
    running: BTreeMap<RunKey, Running>,
    started: usize,
    /// For each counter: the sum of the amounts, and of each amount times its job's time limit.
    counters: Vec<(f64, f64)>,
    /// How many nodes have been looked at. It measures the replay's cost without a clock.
    pub work: Cell<u64>,
}

impl<'a> State<'a> {
    pub fn new(site: &'a Site, now: Time) -> Self {
        let (free, counters) = (site.nodes.iter().map(|node| node.capacity).collect(), vec![(0.0, 0.0); site.counters]);
        Self { site, now, free, running: BTreeMap::new(), started: 0, counters, work: Cell::new(0) }
    }

    pub fn start(&mut self, submission: usize, choice: &Arc<Choice>, span: Window, allocation: Allocation) -> RunKey {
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
        run.allocation.iter().for_each(|&(node, held)| self.free[node].add(held, -sign));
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
        self.fits(self.shape(choice), &self.free, usable)
    }

    fn fits(&self, shape: &Shape, free: &[Resources], usable: &NodeSet) -> bool {
        self.work.set(self.work.get() + usable.count() as u64 + 1);
        shape.fits(&self.site.nodes, free, usable)
    }

    pub fn place_now(&self, choice: &Choice, usable: &NodeSet) -> Option<Allocation> {
        self.fits_now(choice, usable).then(|| self.shape(choice).place(&self.site.nodes, &self.free, usable))?
    }

    /// Where the job fits on the `usable` nodes once some others are preempted, and which those are.
    pub fn place_over_victims(&self, choice: &Choice, usable: &NodeSet) -> Option<(Allocation, Vec<RunKey>)> {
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

    /// When and where the job fits on the `usable` nodes, if every running job goes on to its time limit.
    /// Slurm takes the running jobs away in ever larger steps, so this can be later than the true earliest time.
    pub fn earliest(&self, choice: &Choice, usable: &NodeSet) -> Option<(Time, Allocation)> {
        let shape = self.shape(choice);
        if usable.count() < shape.min_nodes {
            return None;
        }
        if let Some(allocation) = self.place_now(choice, usable) {
            return Some((self.now, allocation));
        }
        let is_in_the_way = |run: &Running| run.allocation.iter().any(|&(node, _)| usable.contains(node));
        let last = *self.running.iter().rfind(|(_, run)| is_in_the_way(run))?.0;
        let (mut ending, mut free) = (self.running.range(..=last).peekable(), self.free.clone());
        let (mut origin, mut step) = (None, FIRST_STEP);
        while let Some((&(deadline, _), run)) = ending.next() {
            self.work.set(self.work.get() + 2);
            if !is_in_the_way(run) {
                continue;
            }
            run.allocation.iter().for_each(|&(node, held)| free[node].add(held, 1));
            let origin = *origin.get_or_insert(deadline + (FIRST_STEP - deadline.0 % FIRST_STEP));
            // The next job to end sets the size of the step even if it runs on other nodes.
            let next = ending.peek().map(|((deadline, _), _)| *deadline);
            if next.is_some_and(|next| next <= origin + step) {
                continue;
            }
            if self.fits(shape, &free, usable) {
                return Some((deadline.max(self.now + 1), shape.place(&self.site.nodes, &free, usable)?));
            }
            while next.is_some_and(|next| next > origin + step) {
                step *= 2;
            }
        }
        None
    }
}
