//! The queue during a replay: jobs arrive, gain priority, start, end and are preempted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;

use foldhash::HashMap;

use super::input::{Choice, Fairshare, Site, Submission};
use super::nodes::{NodeAllocation, NodeSet};
use super::progress::AllProgress;
use super::recorded::RecordedPlacement;
use super::spent::SpentLimits;
use super::state::{RunKey, Running, SchedulerState};
use super::{Happening, Start};
use crate::model::settings::PreemptMode;
use crate::model::time::{Time, Window};
use crate::policy::limits::accrual::Accrual;
use crate::policy::multifactor;

/// More arrivals than this are sorted into the queue together.
const FEW_ARRIVALS: usize = 64;

/// One of a waiting submission's choices.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub submission: usize,
    pub choice: &'a Choice,
    /// The choice's place among the submission's.
    pub place: usize,
    priority: i64,
}

impl Entry<'_> {
    /// The lower goes first.
    fn rank(&self) -> impl Ord + use<> {
        let (level, tier) = self.choice.tier;
        (-level, self.choice.reservation.is_none(), -tier, -self.priority, self.submission, self.place)
    }
}

/// The earliest comes first.
type Agenda<T> = BinaryHeap<Reverse<(Time, T)>>;

fn first_time<T: Ord>(agenda: &Agenda<T>) -> Time {
    agenda.peek().map_or(Time::NEVER, |Reverse((time, _))| *time)
}

fn pop_due<T: Ord>(agenda: &mut Agenda<T>, now: Time) -> Option<T> {
    if first_time(agenda) <= now { agenda.pop().map(|Reverse((_, item))| item) } else { None }
}

type Submissions<'a> = Box<dyn Iterator<Item = Submission<'a>> + 'a>;

pub struct ReplayedQueue<'a, F> {
    pub state: SchedulerState<'a>,
    to_come: Peekable<Submissions<'a>>,
    pub progress: AllProgress<'a>,
    fairshare: F,
    pub spent: SpentLimits<'a>,
    accrual: Accrual,
    history: RecordedPlacement,
    /// In the scheduler's order.
    pub queue: Vec<Entry<'a>>,
    /// The submissions in the queue whose last task has left it.
    finished: Vec<usize>,
    /// The submissions that a preemption has sent back to the queue in this pass.
    requeued: Vec<usize>,
    /// Of those that arrive together, the one that has gained age longest comes first, and so keeps its place in accrual.
    arrivals: Agenda<(Time, usize)>,
    cancellations: Agenda<usize>,
    ends: Agenda<RunKey>,
    /// For each submission that has not ended, those that depend on it.
    followers: HashMap<usize, Vec<usize>>,
    report: Box<dyn FnMut(Happening) + 'a>,
    pub preemptions: usize,
    pub kills: usize,
}

impl<'a, F: Fairshare> ReplayedQueue<'a, F> {
    pub fn new(
        site: &'a Site,
        submissions: Submissions<'a>,
        fairshare: F,
        from: Time,
        report: Box<dyn FnMut(Happening) + 'a>,
    ) -> Self {
        let mut replay = Self {
            state: SchedulerState::new(site, from),
            progress: AllProgress::with_capacity(submissions.size_hint().0),
            to_come: submissions.peekable(),
            fairshare,
            spent: SpentLimits::default(),
            accrual: Accrual::default(),
            history: RecordedPlacement::new(site),
            queue: Vec::new(),
            finished: Vec::new(),
            requeued: Vec::new(),
            arrivals: Agenda::new(),
            cancellations: Agenda::new(),
            ends: Agenda::new(),
            followers: HashMap::default(),
            report,
            preemptions: 0,
            kills: 0,
        };
        replay.take_submissions();
        replay
    }

    /// Takes all that are submitted by the next arrival, which each of them can bring forward.
    fn take_submissions(&mut self) {
        while let Some(mut next) = self.to_come.next_if(|next| next.submit <= first_time(&self.arrivals)) {
            let (after, running) = (std::mem::take(&mut next.after), std::mem::take(&mut next.running));
            let index = self.progress.add(next);
            for awaited in after {
                if self.progress.get(awaited).is_some() {
                    self.followers.entry(awaited).or_default().push(index);
                    self.progress[index].awaited += 1;
                }
            }
            let Submission { ready, aged_from, tasks, .. } = &self.progress[index].submission;
            if self.progress[index].awaited == 0 {
                self.arrivals.push(Reverse((self.state.now.max(*ready), (*aged_from, index))));
            }
            let cancelled = tasks.chunk_by(|a, b| a.cancelled == b.cancelled).map(|tasks| tasks[0].cancelled);
            self.cancellations.extend(cancelled.filter(|&at| at < Time::NEVER).map(|at| Reverse((at, index))));
            for begun in running {
                self.run(index, begun.choice, begun.span, begun.allocation);
            }
        }
    }

    pub fn next_arrival(&self) -> Time {
        first_time(&self.arrivals)
    }

    /// When anything next happens but for the scheduler's own passes.
    pub fn next_event(&self) -> Time {
        let resets = &self.state.site.counters.resets;
        let reset = resets.iter().find(|&&reset| reset > self.state.now && !self.queue.is_empty());
        let times = [first_time(&self.ends), first_time(&self.cancellations), self.state.calendar.next_change()];
        let next = times.into_iter().chain(reset.copied()).fold(self.next_arrival(), Time::min);
        let (now, next) = (self.state.now, next.min(self.fairshare.next_night()));
        let mut gates = self.queue.iter().flat_map(|entry| &entry.choice.gates);
        let is_counting = (self.spent.can_end_runs() && !self.ends.is_empty())
            || (next == Time::NEVER && gates.any(|gate| self.state.counters.opens_by_decay(gate, now)));
        if is_counting { next.min(now + self.state.site.period) } else { next }
    }

    /// Runs a night that is due, and ends the runs that are past a limit on use. Says whether it did either.
    pub fn follow_limits(&mut self) -> bool {
        let (now, kills) = (self.state.now, self.kills);
        let is_night = self.fairshare.next_night() <= now;
        if is_night {
            self.fairshare.run_night(&mut self.state.counters);
        }
        for key in self.spent.check(&self.state, self.queue.iter().map(|entry| entry.choice)) {
            if let Some(Running { submission, .. }) = self.cut_short(key) {
                self.kills += 1;
                self.release_followers(submission);
            }
        }
        is_night || self.kills > kills
    }

    fn cut_short(&mut self, key: RunKey) -> Option<Running<'a>> {
        let (run, now) = (self.end(key)?, self.state.now);
        (self.report)(Happening::Leaves(run.choice, Window::new(now, run.span.to)));
        self.fairshare.cut_short(run.choice, run.span, now);
        Some(run)
    }

    /// Whether any run has ended.
    pub fn end_runs(&mut self) -> bool {
        let before = self.ends.len();
        while let Some(key) = pop_due(&mut self.ends, self.state.now) {
            if let Some(Running { submission, .. }) = self.end(key) {
                self.release_followers(submission);
            }
        }
        self.ends.len() < before
    }

    /// `None` if the run was preempted earlier.
    fn end(&mut self, key: RunKey) -> Option<Running<'a>> {
        let run = self.state.end(key)?;
        let progress = &mut self.progress[run.submission];
        if progress.running == progress.submission.throttle {
            progress.eligible = self.state.now;
        }
        progress.running -= 1;
        Some(run)
    }

    /// Whether any task was due to be cancelled.
    pub fn cancel_tasks(&mut self) -> bool {
        let before = self.cancellations.len();
        while let Some(submission) = pop_due(&mut self.cancellations, self.state.now) {
            self.drop_cancelled(submission);
        }
        self.tidy();
        self.cancellations.len() < before
    }

    /// Drops the submission's next tasks, as far as they have been cancelled.
    fn drop_cancelled(&mut self, submission: usize) {
        while let Some(own) = self.progress.get_mut(submission)
            && own.submission.tasks.get(own.done).is_some_and(|task| task.cancelled <= self.state.now)
        {
            own.done += 1;
            self.leave_queue(submission);
            self.release_followers(submission);
        }
    }

    /// If the submission has ended, those that awaited only it become eligible.
    fn release_followers(&mut self, submission: usize) {
        if !self.progress.drop_if_ended(submission) {
            return;
        }
        for follower in self.followers.remove(&submission).unwrap_or_default() {
            let Some(progress) = self.progress.get_mut(follower) else { continue };
            progress.awaited -= 1;
            if progress.awaited == 0 {
                progress.eligible = progress.eligible.max(self.state.now);
                if !self.state.site.accrues_always {
                    progress.aged_from = progress.eligible;
                }
                self.arrivals.push(Reverse((progress.eligible, (progress.aged_from, follower))));
            }
        }
    }

    /// Whether any submission has arrived.
    pub fn admit_arrivals(&mut self) -> bool {
        let mut arrived = Vec::new();
        while let Some((aged_from, submission)) = pop_due(&mut self.arrivals, self.state.now) {
            if let Some(progress) = self.progress.get_mut(submission) {
                progress.aged_from = aged_from.min(self.state.now);
                self.join_accrual(submission, self.progress.waiting_tasks(submission));
            }
            arrived.push(submission);
            self.take_submissions();
        }
        self.enqueue(&arrived);
        !arrived.is_empty()
    }

    fn join_accrual(&mut self, submission: usize, tasks: usize) {
        let limits = self.progress[submission].submission.choices.first().map(|choice| &choice.accrual);
        if let Some(limits) = limits.filter(|limits| !limits.is_empty()) {
            self.accrual.join(submission, limits, tasks, self.progress[submission].aged_from);
        }
    }

    fn entry(&self, submission: usize, place: usize, at: Time) -> Entry<'a> {
        let choice = &self.progress[submission].submission.choices[place];
        let fairshare = choice.assoc.map_or(0.0, |assoc| self.fairshare.points(assoc));
        let aged_from = self.accrual.since(submission).unwrap_or(self.progress[submission].aged_from);
        let points = choice.fixed_points + self.state.site.ageing.points(at - aged_from) + fairshare;
        Entry { submission, choice, place, priority: multifactor::priority(points) }
    }

    fn enqueue(&mut self, submissions: &[usize]) {
        let is_many = submissions.len() > FEW_ARRIVALS;
        for &submission in submissions {
            let choices = if self.progress.waiting_tasks(submission) > 0 {
                self.progress[submission].submission.choices.len()
            } else {
                0
            };
            for place in 0..choices {
                let entry = self.entry(submission, place, self.state.now);
                self.spent.meet(entry.choice);
                let ahead = || self.queue.partition_point(|other| other.rank() < entry.rank());
                self.queue.insert(if is_many { self.queue.len() } else { ahead() }, entry);
            }
        }
        if is_many {
            self.queue.sort_by_key(Entry::rank);
        }
    }

    /// Whether the order has changed.
    pub fn recalculate(&mut self, at: Time) -> bool {
        self.fairshare.recalculate(at);
        self.queue = self.queue.iter().map(|entry| self.entry(entry.submission, entry.place, at)).collect();
        let is_changed = !self.queue.is_sorted_by_key(Entry::rank);
        self.queue.sort_by_key(Entry::rank);
        self.state.spend(20 * self.queue.len());
        is_changed
    }

    /// Whether another of the entry's tasks may run, as far as their array's throttle and limits go.
    pub fn may_start(&self, Entry { submission, choice, .. }: Entry) -> bool {
        self.state.spend(6);
        self.progress
            .get(submission)
            .is_some_and(|own| own.waiting_tasks() > 0 && own.running < own.submission.throttle)
            && self.state.is_within_limits(choice)
    }

    /// One of the submission's tasks has started or was cancelled.
    fn leave_queue(&mut self, submission: usize) {
        self.accrual.leave(submission, self.state.now);
        if self.progress.waiting_tasks(submission) == 0 {
            self.finished.push(submission);
        }
    }

    pub fn start(&mut self, Entry { submission, choice, .. }: Entry<'a>, allocation: NodeAllocation) {
        let (now, progress) = (self.state.now, &mut self.progress[submission]);
        let (run_time, recorded) = progress.reruns.pop().map(|run_time| (run_time, None)).unwrap_or_else(|| {
            let (task, eligible) = (progress.submission.tasks[progress.done], progress.eligible);
            (self.report)(Happening::Started(Start { submission, task: progress.done, at: now, eligible }));
            progress.done += 1;
            (task.run_time.min(task.cancelled - now), task.recorded)
        });
        let span = Window::new(now, now + run_time.max(1));
        let allocation = self.history.follow(&self.state, choice, span, recorded, allocation);
        self.leave_queue(submission);
        self.run(submission, choice, span, allocation);
        self.drop_cancelled(submission);
    }

    /// Makes room for the job, if it may preempt others.
    pub fn preempt_for(&mut self, choice: &Choice, usable: &NodeSet) -> Option<NodeAllocation> {
        let ((allocation, victims), now) = (self.state.place_over_victims(choice, usable)?, self.state.now);
        for key in victims {
            let Some(Running { submission, choice, span, .. }) = self.cut_short(key) else { continue };
            self.preemptions += 1;
            let run_time = match choice.class.map(|class| self.state.site.classes[class].mode) {
                Some(PreemptMode::Requeue) => span.seconds(),
                Some(PreemptMode::Suspend) => span.to - now,
                _ => {
                    self.release_followers(submission);
                    continue;
                }
            };
            if self.progress.waiting_tasks(submission) == 0 {
                self.progress[submission].aged_from = now;
                self.requeued.push(submission);
            }
            self.progress[submission].reruns.push(run_time);
            self.join_accrual(submission, 1);
        }
        Some(allocation)
    }

    fn run(&mut self, submission: usize, choice: &'a Choice, span: Window, allocation: NodeAllocation) {
        self.ends.push(Reverse((span.to, self.state.start(submission, choice, span, allocation))));
        self.progress[submission].running += 1;
        (self.report)(Happening::Holds(choice, span));
        self.fairshare.charge(choice, span);
    }

    /// Takes the submissions without a waiting task out of the queue, and puts those that were requeued in.
    pub fn tidy(&mut self) {
        if !self.finished.is_empty() {
            self.finished.sort_unstable();
            self.queue.retain(|entry| self.finished.binary_search(&entry.submission).is_err());
            self.state.spend(self.queue.len() / 2);
            self.finished.clear();
        }
        let requeued = std::mem::take(&mut self.requeued);
        self.enqueue(&requeued);
    }

    /// Whether it started anything.
    pub fn main_pass(&mut self, depth: usize) -> bool {
        let (site, runs_before) = (self.state.site, self.state.started);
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
                        None if self.may_reserve(entry) && self.state.has_open_nodes_for(choice) => {
                            blocked.push(choice.partition)
                        }
                        None => {}
                    }
                    break;
                };
                // A job that a limit on nodes holds blocks no one.
                let Some(allocation) = self.state.within_node_limits(choice, &usable, allocation) else { break };
                self.start(entry, allocation);
            }
            if blocked.len() == site.partitions.len() {
                break;
            }
        }
        self.tidy();
        self.state.started > runs_before
    }

    pub fn may_reserve(&self, entry: Entry) -> bool {
        let parameters = &self.state.site.parameters;
        let age = self.progress.get(entry.submission).map_or(0, |own| self.state.now - own.eligible);
        entry.priority >= parameters.least_priority_to_reserve && age >= parameters.least_age_to_reserve
    }
}
