//! The one record of a waiting or running job, and the one loader of such jobs.

use std::sync::{Arc, Mutex, PoisonError};

use arcstr::ArcStr;
use compact_str::ToCompactString;

use super::ask::{Ask, SharedCopies, with_licenses};
use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::store::scan::StoredRun;

/// squeue's word for a task that waits because its array runs as many as it may.
pub const THROTTLED: &str = "JobArrayTaskLimit";
/// The same for a job whose licences are in use.
pub const LACKS_LICENSES: &str = "Licenses";
/// squeue's words for a job that waiting does not help. Their causes can be changes that were made with `scontrol`.
const BARRED: [&str; 11] = [
    "AccountNotAllowed",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidAccount",
    "InvalidQOS",
    "PartitionConfig",
    "PartitionDown",
    "PartitionInactive",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "QOSNotAllowed",
];
/// Each thread hands in this many jobs at a time.
const ADDED_AT_ONCE: usize = 1024;

/// What squeue showed of a waiting job at the last pull.
#[derive(Debug, Clone)]
pub struct SeenInQueue {
    /// Empty if the scheduler had not yet looked at the job.
    pub reason: Text,
    /// With several partitions, the highest.
    pub priority: Option<i64>,
}

/// What Slurm gives a job beyond its `tres_req`, which has only the least of each thing. A count of 0 is as asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct JobLayout {
    pub cpus: u32,
    /// In MiB.
    pub memory: u32,
    pub gpus: u32,
    pub nodes: u32,
    /// Its tasks may lie on any number of nodes.
    pub spreads: bool,
    pub takes_whole_nodes: bool,
}

/// What sets a run apart from those that wait once, and then run to their end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Irregularity {
    /// It carries on from a resize.
    Resized,
    Heterogeneous,
    /// It was preempted, requeued or lost with its node.
    CutShort,
    Suspended,
}

/// What only some rows have, such as those of an array.
#[derive(Debug, Clone)]
pub struct Particulars {
    label: Text,
    array: Option<i64>,
    tasks: i64,
    throttle: Option<i64>,
    start_before_resize: Option<Time>,
    seen: Option<SeenInQueue>,
}

/// One row of `jobs`: a job, a task of an array, or the tasks of an array that have not started. A replay of a year
/// holds a million of these, so it is kept small.
#[derive(Debug, Clone)]
pub struct Job {
    /// Its place among the jobs that were loaded with it.
    pub index: usize,
    pub ask: Arc<Ask>,
    pub id: i64,
    pub particulars: Option<Box<Particulars>>,
    pub submit: Time,
    /// From when no hold, dependency, begin time or throttle stood in its way, or `Time::NEVER`.
    pub eligible: Time,
    /// The same without the throttle.
    pub ready: Time,
    /// From when it gains age, which a limit on accrual can put off. `Time::NEVER` if it has not begun to.
    pub aged_from: Time,
    /// When it started or was cancelled; `Time::NEVER` while it waits.
    pub waited_until: Time,
    /// `Time::NEVER` for a job that has not run.
    pub ran_until: Time,
    /// Its run is over, and its end was recorded.
    pub has_ended: bool,
    pub irregularity: Option<Irregularity>,
    /// Whether backfill started it, if that is known.
    pub is_backfilled: Option<bool>,
    pub held: ArcStr,
    pub node_list: ArcStr,
    /// The last reason for which it waited, other than Priority and Resources.
    pub reason: ArcStr,
    /// Its priority when it was submitted.
    pub stored_priority: Option<u32>,
    /// The points that Slurm's own figure for its priority has beyond what is known to make it up.
    pub unexplained: i64,
    pub layout: JobLayout,
}

impl Job {
    fn new(view: &RunView, run: &impl RunFields) -> Option<Self> {
        let (span, eligible) = (view.span(run), view.wait(run).map_or(Time::NEVER, |wait| wait.from));
        let irregularities = [
            (view.resumed_at(run).is_some(), Irregularity::Resized),
            (run.het_job_id().is_some(), Irregularity::Heterogeneous),
            (["PREEMPTED", "REQUEUED", "NODE_FAIL"].contains(&run.state()), Irregularity::CutShort),
            (run.suspended_seconds() > Some(0) || !run.suspensions().is_empty(), Irregularity::Suspended),
        ];
        let seen = view
            .is_seen_now(run)
            .then(|| SeenInQueue { reason: run.seen_reason().into(), priority: run.seen_priority() });
        let seen_reason = seen.is_some().then(|| run.seen_reason());
        let reason = seen_reason.filter(|reason| !["", "Priority", "Resources"].contains(reason));
        let particulars = Particulars {
            label: run.job_label().into(),
            array: run.array_job_id(),
            tasks: if view.has_run(run) { 1 } else { run.array_pending().unwrap_or(1) },
            throttle: run.array_throttle(),
            start_before_resize: view.resumed_at(run).and(run.start()),
            seen,
        };
        let is_plain = particulars.label.parse() == Ok(run.job_id())
            && matches!(particulars, Particulars { array: None, tasks: 1, start_before_resize: None, seen: None, .. });
        Some(Self {
            index: 0,
            id: run.job_id(),
            particulars: (!is_plain).then(|| Box::new(particulars)),
            submit: run.submit().or(run.start())?,
            eligible,
            ready: eligible,
            aged_from: Time::NEVER,
            waited_until: span.map(|span| span.from).or(run.end()).unwrap_or(Time::NEVER),
            ran_until: span.filter(|_| view.has_run(run)).map_or(Time::NEVER, |span| span.to),
            has_ended: run.end().is_some(),
            irregularity: irregularities.into_iter().find_map(|(is_so, name)| is_so.then_some(name)),
            is_backfilled: run.backfilled(),
            held: with_licenses(run.tres_alloc(), run),
            node_list: run.node_list().into(),
            reason: reason.unwrap_or(run.reason()).into(),
            stored_priority: run.priority().and_then(|priority| priority.try_into().ok()),
            unexplained: 0,
            layout: JobLayout::default(),
            ask: Arc::new(Ask::of(view, run)),
        })
    }

    /// As squeue writes it, such as `12` or `12_3`.
    pub fn label(&self) -> Text {
        self.particulars.as_ref().map_or_else(|| self.id.to_compact_string(), |own| own.label.clone())
    }

    pub fn array(&self) -> Option<i64> {
        self.particulars.as_ref()?.array
    }

    /// How many tasks the row stands for.
    pub fn tasks(&self) -> i64 {
        self.particulars.as_ref().map_or(1, |own| own.tasks)
    }

    pub fn throttle(&self) -> Option<i64> {
        self.particulars.as_ref()?.throttle
    }

    pub fn seen(&self) -> Option<&SeenInQueue> {
        self.particulars.as_ref()?.seen.as_ref()
    }

    /// `None` for a job that has not run. A run can last no time.
    pub fn span(&self) -> Option<Window> {
        Some(Window::new(self.waited_until, self.ran_until.known()?))
    }

    /// When its run reaches its time limit.
    pub fn deadline(&self) -> Time {
        let start = self.particulars.as_ref().and_then(|own| own.start_before_resize);
        start.or(self.span().map(|span| span.from)).map_or(Time::NEVER, |start| start + self.ask.planned_seconds())
    }

    /// From when its age counts in its priority.
    pub fn age_counts_from(&self, accrues_always: bool) -> Time {
        if accrues_always { self.submit } else { self.aged_from }
    }

    /// The id that squeue and sprio show while it waits.
    pub fn queue_id(&self) -> i64 {
        self.array().unwrap_or(self.id)
    }

    pub fn is_waiting(&self, at: Time) -> bool {
        self.submit <= at && at < self.waited_until
    }

    /// For a job that is not eligible: whether a hold is the cause.
    pub fn is_held(&self) -> bool {
        match self.seen() {
            Some(seen) => seen.priority == Some(0),
            None => self.reason.starts_with("JobHeld") || self.stored_priority == Some(0),
        }
    }

    /// Whether squeue showed that it cannot start as things are. With several partitions, its reason is of only one.
    pub fn is_barred(&self) -> bool {
        !self.ask.partitions.contains(',') && self.seen().is_some_and(|seen| BARRED.contains(&seen.reason.as_str()))
    }

    pub fn is_eligible(&self, at: Time) -> bool {
        self.eligible <= at
    }

    /// The time in which only the queue kept it from starting, as `RunView::wait` has it.
    pub fn wait(&self) -> Option<Window> {
        let from = self.eligible.known()?.max(self.submit);
        Some(Window::new(from.min(self.waited_until), self.waited_until))
    }

    /// When its run ended, or else its wait.
    pub fn end(&self) -> Time {
        self.ran_until.known().unwrap_or(self.waited_until)
    }

    pub fn has_started(&self, by: Time) -> bool {
        self.span().is_some_and(|span| span.from <= by)
    }

    /// A run that is still open at the as-of time ends then, and yet runs.
    pub fn is_running(&self, at: Time, as_of: Time) -> bool {
        self.span().is_some_and(|span| span.from <= at && (at < span.to || (span.to == as_of && !self.has_ended)))
    }
}

/// The `wanted` jobs that waited or ran within `window`, both ends included, in order of submission.
pub fn load(data: &ClusterData, window: Window, wanted: impl Fn(&StoredRun) -> bool + Sync) -> Result<Vec<Job>> {
    let (view, dropped) = (data.view()?, &data.overrides.dropped_runs);
    // Room that is never filled costs nothing, whereas a list that grows is copied.
    let room = Vec::with_capacity(data.store.most_runs(&data.cluster.name, window));
    let all = Mutex::new((room, SharedCopies::default()));
    let add = |jobs: &mut Vec<Job>| {
        let (all, copies) = &mut *all.lock().unwrap_or_else(PoisonError::into_inner);
        for job in jobs.iter_mut() {
            copies.share(&mut job.ask);
            [&mut job.held, &mut job.node_list, &mut job.reason].into_iter().for_each(|text| copies.share_text(text));
        }
        all.append(jobs);
    };
    let rests = data.fold_rows(window, Vec::new, |jobs, run| {
        let is_there =
            view.end(run).is_none_or(|end| end >= window.from) && run.submit().or(run.start()) <= Some(window.to);
        if is_there && wanted(run) && !run.start().is_some_and(|start| dropped.contains(&(run.job_id(), start))) {
            jobs.extend(Job::new(&view, run));
        }
        if jobs.len() == ADDED_AT_ONCE {
            add(jobs);
        }
    })?;
    rests.into_iter().for_each(|mut jobs| add(&mut jobs));
    let (mut jobs, _) = all.into_inner().unwrap_or_else(PoisonError::into_inner);
    // An array's last task takes the array's own id, which is the lowest.
    jobs.sort_unstable_by_key(|job| (job.submit, job.queue_id(), job.waited_until, job.id, job.end()));
    for tasks in jobs.chunk_by_mut(|a, b| a.array().is_some() && a.array() == b.array()) {
        see_through_throttle(tasks);
    }
    for (index, job) in jobs.iter_mut().enumerate() {
        (job.index, job.aged_from) = (index, job.ready);
    }
    Ok(jobs)
}

/// A task's eligible time is when its array's throttle let it go, but it has been gaining age with the first tasks.
fn see_through_throttle(tasks: &mut [Job]) {
    let given = tasks.iter().find_map(Job::throttle);
    let unthrottled =
        tasks.iter().filter(|task| task.reason != THROTTLED).filter_map(|task| task.eligible.known()).min();
    // sacct's text can lack the reason. A throttle then shows as tasks that became eligible after the first ones.
    let is_later = |task: &Job| {
        task.reason.is_empty() && unthrottled.is_some_and(|first| task.eligible.known() > Some(first + MINUTE))
    };
    let was_throttled = tasks.iter().any(|task| task.reason == THROTTLED || is_later(task));
    if given.is_none() && !was_throttled {
        return;
    }
    let ready = unthrottled.or(was_throttled.then_some(tasks[0].submit)).unwrap_or(Time::NEVER);
    let throttle = given.unwrap_or_else(|| most_at_once(tasks));
    for task in tasks {
        task.ready = ready;
        task.particulars.iter_mut().for_each(|own| own.throttle = Some(throttle));
    }
}

fn most_at_once(tasks: &[Job]) -> i64 {
    let mut changes: Vec<(Time, i64)> =
        tasks.iter().filter_map(|task| task.span()).flat_map(|span| [(span.from, 1), (span.to, -1)]).collect();
    changes.sort_unstable();
    let (mut running, mut most) = (0, 1);
    for (_, change) in changes {
        running += change;
        most = most.max(running);
    }
    most
}

/// `jobs`, which are in the order of `load`, with those tasks of each array together that ask for the same.
pub fn by_submission<'j>(jobs: impl IntoIterator<Item = &'j Job>) -> impl Iterator<Item = Vec<&'j Job>> {
    let mut jobs = jobs.into_iter().peekable();
    let of_next_array = move || {
        let first = jobs.next()?;
        let is_its_task =
            |job: &&Job| job.array().is_some() && (job.array(), job.submit) == (first.array(), first.submit);
        let mut groups = vec![vec![first]];
        while let Some(task) = jobs.next_if(is_its_task) {
            match groups.iter_mut().find(|group| group[0].ask == task.ask) {
                Some(group) => group.push(task),
                None => groups.push(vec![task]),
            }
        }
        Some(groups)
    };
    std::iter::from_fn(of_next_array).flatten()
}

/// The wait that `percent` of `waits` do not exceed. It reorders them.
pub fn percentile<T: Ord + Copy>(waits: &mut [T], percent: usize) -> Option<T> {
    let rank = (waits.len() * percent).div_ceil(100).max(1);
    (!waits.is_empty()).then(|| *waits.select_nth_unstable(rank - 1).1)
}
