//! A model of Slurm's two schedulers, as a pure function from submissions to start times.
//!
//! The main scheduler starts jobs in order of priority until one does not fit, which blocks its partition. Backfill
//! starts later jobs that delay no job ahead of them.

mod backfill;
mod cycle;
pub mod input;
pub mod nodes;
pub mod state;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use self::backfill::Cycles;
use self::cycle::Planning;
use self::input::{Choice, Fairshare, Site, Submission};
use self::nodes::{NodeAllocation, NodeSet};
use self::state::{RunKey, Running, SchedulerState};
use super::multifactor;
use crate::model::settings::PreemptMode;
use crate::model::time::{Time, Window};

/// When a task first started, and by which of its submission's choices.
pub type Start = (Time, usize);

/// How far a replay goes, and how much work it may do.
pub struct Bounds {
    pub window: Window,
    /// It can stop once the tasks of this many submissions, from the first on, have all started.
    pub watched: usize,
    /// It stops after this much work, in steps of a few nanoseconds.
    pub most_work: u64,
    /// The work that backfill may spend on its plans for each job that starts.
    pub allowance: u64,
}

pub struct Replayed {
    /// By submission, then by task.
    pub starts: Vec<Vec<Option<Start>>>,
    /// The time up to which it ran.
    pub reached: Time,
    pub work: u64,
    /// Each run's kind and span, in order of start.
    pub runs: Vec<(usize, Window)>,
    pub preemptions: usize,
    /// The part of the cycles of backfill with a job that fitted in which the plan was not whole and new.
    pub hurried: f64,
}

/// One of a waiting submission's choices.
#[derive(Clone, Copy)]
struct Entry<'a> {
    submission: usize,
    choice: &'a Arc<Choice>,
    /// The choice's place among the submission's.
    place: usize,
    priority: i64,
}

impl Entry<'_> {
    /// The lower goes first.
    fn rank(&self) -> impl Ord + use<> {
        (self.choice.reservation.is_none(), -self.choice.tier, -self.priority, self.submission, self.place)
    }
}

struct Replay<'a, F> {
    state: SchedulerState<'a>,
    submissions: &'a [Submission],
    fairshare: F,
    /// In the scheduler's order.
    queue: Vec<Entry<'a>>,
    /// The submissions in the queue whose last task has left it.
    finished: Vec<usize>,
    planning: Planning,
    ends: BinaryHeap<Reverse<(Time, RunKey)>>,
    /// By submission. A task that was cancelled has `None`, and those that still wait have nothing yet.
    starts: Vec<Vec<Option<Start>>>,
    running_tasks: Vec<i64>,
    /// By submission: from when it gains age.
    aged_from: Vec<Time>,
    /// By submission: the run times of its tasks that were preempted, and wait to run again.
    reruns: Vec<Vec<i64>>,
    /// The submissions that a preemption has sent back to the queue in this pass.
    requeued: Vec<usize>,
    runs: Vec<(usize, Window)>,
    preemptions: usize,
}

/// `submissions` are in order of submission, which decides between equal priorities.
pub fn replay(site: &Site, submissions: &[Submission], fairshare: impl Fairshare, bounds: &Bounds) -> Replayed {
    let mut replay = Replay {
        state: SchedulerState::new(site, bounds.window.from),
        submissions,
        fairshare,
        queue: Vec::new(),
        finished: Vec::new(),
        planning: Planning::default(),
        ends: BinaryHeap::new(),
        starts: vec![Vec::new(); submissions.len()],
        running_tasks: vec![0; submissions.len()],
        aged_from: submissions.iter().map(|submission| submission.aged_from).collect(),
        reruns: vec![Vec::new(); submissions.len()],
        requeued: Vec::new(),
        runs: Vec::new(),
        preemptions: 0,
    };
    for (index, submission) in submissions.iter().enumerate() {
        for begun in &submission.running {
            replay.run(index, &begun.choice, begun.span, begun.allocation.clone());
        }
    }
    let reached = replay.play(bounds);
    replay
        .starts
        .iter_mut()
        .zip(submissions)
        .for_each(|(starts, submission)| starts.resize(submission.tasks.len(), None));
    Replayed {
        starts: replay.starts,
        reached,
        work: replay.state.work.get(),
        runs: replay.runs,
        preemptions: replay.preemptions,
        hurried: replay.planning.hurried as f64 / replay.planning.cycles.max(1) as f64,
    }
}

impl<'a, F: Fairshare> Replay<'a, F> {
    /// Goes from event to event, and gives the time that it reached.
    fn play(&mut self, bounds: &Bounds) -> Time {
        let (site, Window { from, to }) = (self.state.site, bounds.window);
        let mut arrivals: Vec<usize> = (0..self.submissions.len()).collect();
        arrivals.sort_by_key(|&index| Reverse((self.submissions[index].ready, index)));
        let edges = site.closures.iter().flat_map(|closure| [closure.window.from, closure.window.to]);
        let mut edges: Vec<Time> = edges.filter(|&edge| edge > from).collect();
        edges.sort_by_key(|&edge| Reverse(edge));
        let (mut calculated, mut cycles, mut unfinished) =
            (from - site.period, Cycles::new(site.parameters.backfill_interval), 0);
        loop {
            let now = self.state.now;
            let mut is_changed = self.end_runs();
            while edges.pop_if(|edge| *edge <= now).is_some() {
                is_changed = true;
            }
            // While nothing waits, the periods are skipped. The last of them is made up for when a job arrives.
            let period_end = now - (now - from) % site.period;
            let is_due = |index: &usize| self.submissions[*index].ready <= now;
            let is_recalculated =
                calculated < period_end && (!self.queue.is_empty() || arrivals.last().is_some_and(is_due));
            if is_recalculated {
                calculated = period_end;
                is_changed |= self.recalculate(period_end);
            }
            while let Some(index) = arrivals.pop_if(|index| self.submissions[*index].ready <= now) {
                self.enqueue(index);
                is_changed = true;
            }
            if is_changed || is_recalculated {
                is_changed |= self.main_pass(if is_recalculated { usize::MAX } else { site.parameters.queue_depth });
            }
            if now >= cycles.due {
                let tested = self.tested();
                is_changed = self.backfill_cycle(&tested, bounds.allowance);
                cycles.ran(now, !tested.is_empty());
            }
            // Time alone changes a plan only through the window's far end and the limits on run minutes.
            if self.queue.is_empty() {
                cycles.pause(now);
            } else if is_changed || is_recalculated {
                cycles.ask(now);
            }
            while unfinished < bounds.watched
                && (self.waiting_tasks(unfinished) == 0 || self.submissions[unfinished].choices.is_empty())
            {
                unfinished += 1;
            }
            let next_arrival = arrivals.last().map(|&index| self.submissions[index].ready);
            let events = [self.ends.peek().map(|end| end.0.0), next_arrival, edges.last().copied()];
            let Some(event) = events
                .into_iter()
                .flatten()
                .min()
                .or(Some(cycles.due).filter(|_| is_changed && cycles.due < Time::NEVER))
            else {
                return to;
            };
            let next_period = if self.queue.is_empty() { Time::NEVER } else { period_end + site.period };
            self.state.now = event.min(next_period).min(cycles.due);
            if self.state.now >= to || unfinished == bounds.watched || self.state.work.get() > bounds.most_work {
                return self.state.now.min(to);
            }
        }
    }

    fn waiting_tasks(&self, submission: usize) -> usize {
        self.submissions[submission].tasks.len() - self.starts[submission].len() + self.reruns[submission].len()
    }

    fn end_runs(&mut self) -> bool {
        let before = self.ends.len();
        while let Some(&Reverse((end, key))) = self.ends.peek()
            && end <= self.state.now
        {
            self.ends.pop();
            self.state.end(key).into_iter().for_each(|run| self.running_tasks[run.submission] -= 1);
        }
        self.ends.len() < before
    }

    fn priced(&self, submission: usize, place: usize, at: Time) -> Entry<'a> {
        let choice = &self.submissions[submission].choices[place];
        let fairshare = choice.assoc.map_or(0.0, |assoc| self.fairshare.points(assoc));
        let points = choice.fixed_points + self.state.site.ageing.points(at - self.aged_from[submission]) + fairshare;
        Entry { submission, choice, place, priority: multifactor::priority(points) }
    }

    fn enqueue(&mut self, submission: usize) {
        if self.waiting_tasks(submission) == 0 {
            return;
        }
        for place in 0..self.submissions[submission].choices.len() {
            let entry = self.priced(submission, place, self.state.now);
            self.queue.insert(self.queue.partition_point(|other| other.rank() < entry.rank()), entry);
        }
    }

    /// Whether the order has changed.
    fn recalculate(&mut self, at: Time) -> bool {
        self.fairshare.recalculate(at);
        self.queue = self.queue.iter().map(|entry| self.priced(entry.submission, entry.place, at)).collect();
        let is_changed = !self.queue.is_sorted_by_key(Entry::rank);
        self.queue.sort_by_key(Entry::rank);
        self.state.spend(20 * self.queue.len());
        is_changed
    }

    /// Whether another of the entry's tasks may run, as far as their array's throttle and limits go. It drops those that
    /// have been cancelled.
    fn may_start(&mut self, Entry { submission, choice, .. }: Entry) -> bool {
        let Submission { tasks, throttle, .. } = &self.submissions[submission];
        while tasks.get(self.starts[submission].len()).is_some_and(|task| task.cancelled <= self.state.now) {
            self.starts[submission].push(None);
            self.note_if_finished(submission);
        }
        self.state.spend(6);
        self.waiting_tasks(submission) > 0
            && self.running_tasks[submission] < *throttle
            && self.state.is_within_limits(choice)
    }

    fn note_if_finished(&mut self, submission: usize) {
        if self.waiting_tasks(submission) == 0 {
            self.finished.push(submission);
        }
    }

    fn start(&mut self, Entry { submission, choice, place, .. }: Entry, allocation: NodeAllocation) {
        let (now, starts) = (self.state.now, &mut self.starts[submission]);
        let run_time = self.reruns[submission].pop().unwrap_or_else(|| {
            starts.push(Some((now, place)));
            self.submissions[submission].tasks[starts.len() - 1].run_time
        });
        self.note_if_finished(submission);
        self.run(submission, choice, Window::new(now, now + run_time.max(1)), allocation);
    }

    /// Makes room for the job, if it may preempt others.
    fn preempt_for(&mut self, choice: &Choice, usable: &NodeSet) -> Option<NodeAllocation> {
        let ((allocation, victims), now) = (self.state.place_over_victims(choice, usable)?, self.state.now);
        for key in victims {
            let Some(Running { submission, choice, span, .. }) = self.state.end(key) else { continue };
            self.running_tasks[submission] -= 1;
            (self.runs[key.1].1.to, self.preemptions) = (now, self.preemptions + 1);
            self.fairshare.cut_short(&choice, span, now);
            let run_time = match choice.class.map(|class| self.state.site.classes[class].mode) {
                Some(PreemptMode::Requeue) => span.seconds(),
                Some(PreemptMode::Suspend) => span.to - now,
                _ => continue,
            };
            if self.waiting_tasks(submission) == 0 {
                self.aged_from[submission] = now;
                self.requeued.push(submission);
            }
            self.reruns[submission].push(run_time);
        }
        Some(allocation)
    }

    fn run(&mut self, submission: usize, choice: &Arc<Choice>, span: Window, allocation: NodeAllocation) {
        self.ends.push(Reverse((span.to, self.state.start(submission, choice, span, allocation))));
        self.running_tasks[submission] += 1;
        self.runs.push((choice.run, span));
        self.fairshare.charge(choice, span);
    }

    /// Takes the submissions without a waiting task out of the queue, and puts those that were requeued in.
    fn tidy(&mut self) {
        if !self.finished.is_empty() {
            self.queue.retain(|entry| !self.finished.contains(&entry.submission));
            self.state.spend(self.queue.len() / 2);
            self.finished.clear();
        }
        while let Some(submission) = self.requeued.pop() {
            self.enqueue(submission);
        }
    }

    /// Whether it started anything.
    fn main_pass(&mut self, depth: usize) -> bool {
        let (site, running_before) = (self.state.site, self.ends.len());
        let (mut blocked, mut blocked_reservations) = (Vec::<usize>::new(), Vec::new());
        for place in 0..self.queue.len().min(depth) {
            let (entry, choice) = (self.queue[place], self.queue[place].choice);
            let is_blocked =
                choice.reservation.map_or(blocked.contains(&choice.partition), |id| blocked_reservations.contains(&id));
            while !is_blocked && self.may_start(entry) {
                let mut usable = self.state.open_nodes(choice, self.state.now);
                blocked.iter().for_each(|&partition| usable.remove_all(&site.partitions[partition]));
                let Some(allocation) =
                    self.state.place_now(choice, &usable).or_else(|| self.preempt_for(choice, &usable))
                else {
                    match choice.reservation {
                        Some(id) => blocked_reservations.push(id),
                        None => blocked.extend(self.may_reserve(entry).then_some(choice.partition)),
                    }
                    break;
                };
                self.start(entry, allocation);
            }
            if blocked.len() == site.partitions.len() {
                break;
            }
        }
        self.tidy();
        self.ends.len() > running_before
    }

    fn may_reserve(&self, entry: Entry) -> bool {
        let parameters = &self.state.site.parameters;
        let age = self.state.now - self.submissions[entry.submission].ready;
        entry.priority >= parameters.least_priority_to_reserve && age >= parameters.least_age_to_reserve
    }
}
