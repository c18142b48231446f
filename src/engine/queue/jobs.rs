//! The one record of a waiting or running job, and the one loader of such jobs.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::amounts;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, Tres};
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
/// Slurm plans a job without a time limit as if it had this one.
pub const UNLIMITED: i64 = 365 * DAY;
/// What `--nice` means without a value.
const DEFAULT_NICE: i64 = 100;

/// What like jobs have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Ask {
    pub assoc: Option<AssocIndex>,
    pub user: Text,
    pub account: Text,
    /// Joined by commas. Once a job has started, only the one that it got is known.
    pub partitions: Text,
    /// All that it named, where those are known to be more than `partitions`.
    pub partition_list: Text,
    pub qos: Text,
    /// All that it named, if it named several.
    pub qos_list: Text,
    pub tres: Text,
    /// In seconds: its own, or else its partition's.
    pub time_limit: Option<i64>,
    pub has_own_time_limit: bool,
    /// Those of its command line.
    pub options: Text,
    /// All its options, where slurmctld or slurmdbd showed more than the command line.
    pub known_options: Text,
    pub constraints: Text,
    pub reservation: Option<i64>,
}

impl Ask {
    pub fn of(view: &RunView, run: &impl RunFields) -> Self {
        let tres = match [run.tres_req(), run.tres_alloc()].into_iter().find(|tres| !tres.is_empty()) {
            Some(tres) => with_licenses(tres, run),
            None => run.cpus_req().map(|cpus| format!("{CPU}={cpus}").into()).unwrap_or_default(),
        };
        let knows_more = !run.seen_options().is_empty() || !["", "no"].contains(&run.exclusive());
        let named = || run.submit_options().split(' ').find_map(|option| option.strip_prefix("partition="));
        let list = Some(run.seen_partitions()).filter(|list| !list.is_empty()).or_else(named);
        let list = list.filter(|list| list.contains(',') && list.split(',').any(|name| name == run.partition()));
        Self {
            assoc: view.payer(run),
            user: run.user().into(),
            account: run.account().into(),
            partitions: run.partition().into(),
            partition_list: list.filter(|_| view.has_run(run)).unwrap_or_default().into(),
            qos: run.qos().into(),
            qos_list: if run.qos_req().contains(',') { run.qos_req() } else { "" }.into(),
            tres,
            time_limit: view.time_limit(run),
            has_own_time_limit: run.time_limit_seconds().is_some(),
            options: run.submit_options().into(),
            known_options: if knows_more { run.scheduling_options() } else { Text::default() },
            constraints: run.constraints().into(),
            reservation: run.reservation_id(),
        }
    }

    /// The partitions in which the job waits.
    pub fn waits_in(&self) -> impl Iterator<Item = &str> + Clone {
        if self.partition_list.is_empty() { &self.partitions } else { &self.partition_list }.split(',')
    }

    /// The QOS under which the job waits, joined by commas.
    pub fn waits_under(&self) -> &Text {
        if self.qos_list.is_empty() { &self.qos } else { &self.qos_list }
    }

    /// The time limit with which Slurm plans, in seconds.
    pub fn planned_seconds(&self) -> i64 {
        self.time_limit.unwrap_or(UNLIMITED).clamp(1, UNLIMITED)
    }

    /// The value of an option, which is empty for a flag.
    pub fn option(&self, name: &str) -> Option<&str> {
        let all = if self.known_options.is_empty() { &self.options } else { &self.known_options };
        let mut options = all.split(' ').map(|option| option.split_once('=').unwrap_or((option, "")));
        options.find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.option(name)?.parse().ok()
    }

    /// As a run that holds `tres` in `partition`.
    pub fn as_run(&self, partition: &str, tres: &str) -> Run {
        Run {
            user: self.user.clone(),
            account: self.account.clone(),
            partition: partition.into(),
            qos: self.qos.clone(),
            tres_req: self.tres.clone(),
            tres_alloc: tres.into(),
            time_limit_seconds: self.time_limit,
            ..Run::default()
        }
    }
}

/// A run's TRES have only the licences that `AccountingStorageTRES` names. This adds its others, unless it has a choice.
fn with_licenses(tres: &str, run: &impl RunFields) -> Text {
    let on_command_line = || run.submit_options().split(' ').find_map(|option| option.strip_prefix("licenses="));
    let list = Some(run.licenses()).filter(|list| !list.is_empty()).or_else(on_command_line);
    let Some(list) = list.filter(|list| !tres.is_empty() && !list.contains('|')) else { return tres.into() };
    let mut all = Tres::from_stored(tres);
    for (name, count) in list.split([',', ';']).filter_map(|entry| amounts::counted("license", entry).ok()) {
        all.0.entry(name.into()).or_insert(count);
    }
    all.to_string().into()
}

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

/// One row of `jobs`: a job, a task of an array, or the tasks of an array that have not started.
#[derive(Debug, Clone)]
pub struct Job {
    /// Its place among the jobs that were loaded with it.
    pub index: usize,
    pub ask: Arc<Ask>,
    pub id: i64,
    pub label: Text,
    pub array: Option<i64>,
    pub tasks: i64,
    pub throttle: Option<i64>,
    pub submit: Time,
    /// From when no hold, dependency, begin time or throttle stood in its way.
    pub eligible: Option<Time>,
    /// The same without the throttle.
    pub ready: Option<Time>,
    /// From when it gains age, which a limit on accrual can put off. `Time::NEVER` if it has not begun to.
    pub aged_from: Time,
    /// When it started or was cancelled; `Time::NEVER` while it waits.
    pub waited_until: Time,
    /// `None` for a job that has not run. A run can last no time.
    pub span: Option<Window>,
    /// When its run reaches its time limit.
    pub deadline: Time,
    /// Its run is over, and its end was recorded.
    pub has_ended: bool,
    pub irregularity: Option<Irregularity>,
    /// Whether backfill started it, if that is known.
    pub is_backfilled: Option<bool>,
    pub held: Text,
    pub node_list: Text,
    /// The last reason for which it waited, other than Priority and Resources.
    pub reason: Text,
    /// Its priority when it was submitted.
    pub stored_priority: Option<i64>,
    pub seen: Option<Box<SeenInQueue>>,
    /// As squeue or its command line gives it.
    pub nice: i64,
    /// The points that Slurm's own figure for its priority has beyond what is known to make it up.
    pub unexplained: i64,
    pub layout: JobLayout,
}

impl Job {
    fn new(view: &RunView, run: &impl RunFields, asks: &mut HashSet<Arc<Ask>>) -> Option<Self> {
        let ask = Ask::of(view, run);
        let ask = asks.get(&ask).cloned().unwrap_or_else(|| {
            let new = Arc::new(ask);
            asks.insert(Arc::clone(&new));
            new
        });
        let (span, eligible) = (view.span(run), view.wait(run).map(|wait| wait.from));
        let irregularities = [
            (view.resumed_at(run).is_some(), Irregularity::Resized),
            (run.het_job_id().is_some(), Irregularity::Heterogeneous),
            (["PREEMPTED", "REQUEUED", "NODE_FAIL"].contains(&run.state()), Irregularity::CutShort),
            (run.suspended_seconds() > Some(0) || !run.suspensions().is_empty(), Irregularity::Suspended),
        ];
        let seen = view
            .is_seen_now(run)
            .then(|| Box::new(SeenInQueue { reason: run.seen_reason().into(), priority: run.seen_priority() }));
        let seen_reason = seen.as_ref().map(|seen| seen.reason.as_str());
        let reason = seen_reason.filter(|reason| !["", "Priority", "Resources"].contains(reason));
        Some(Self {
            index: 0,
            id: run.job_id(),
            label: run.job_label().into(),
            array: run.array_job_id(),
            tasks: if view.has_run(run) { 1 } else { run.array_pending().unwrap_or(1) },
            throttle: run.array_throttle(),
            submit: run.submit().or(run.start())?,
            eligible,
            ready: eligible,
            aged_from: Time::NEVER,
            waited_until: span.map(|span| span.from).or(run.end()).unwrap_or(Time::NEVER),
            span: span.filter(|_| view.has_run(run)),
            deadline: run.start().map_or(Time::NEVER, |start| start + ask.planned_seconds()),
            has_ended: run.end().is_some(),
            irregularity: irregularities.into_iter().find_map(|(is_so, name)| is_so.then_some(name)),
            is_backfilled: run.backfilled(),
            held: with_licenses(run.tres_alloc(), run),
            node_list: run.node_list().into(),
            reason: reason.unwrap_or(run.reason()).into(),
            stored_priority: run.priority(),
            seen,
            nice: ask.option("nice").map_or(0, |nice| nice.parse().unwrap_or(DEFAULT_NICE)),
            unexplained: 0,
            layout: JobLayout::default(),
            ask,
        })
    }

    /// The id that squeue and sprio show while it waits.
    pub fn queue_id(&self) -> i64 {
        self.array.unwrap_or(self.id)
    }

    pub fn is_waiting(&self, at: Time) -> bool {
        self.submit <= at && at < self.waited_until
    }

    /// For a job that is not eligible: whether a hold is the cause.
    pub fn is_held(&self) -> bool {
        match &self.seen {
            Some(seen) => seen.priority == Some(0),
            None => self.reason.starts_with("JobHeld") || self.stored_priority == Some(0),
        }
    }

    /// Whether squeue showed that it cannot start as things are. With several partitions, its reason is of only one.
    pub fn is_barred(&self) -> bool {
        !self.ask.partitions.contains(',')
            && self.seen.as_ref().is_some_and(|seen| BARRED.contains(&seen.reason.as_str()))
    }

    pub fn is_eligible(&self, at: Time) -> bool {
        self.eligible.is_some_and(|eligible| eligible <= at)
    }

    /// The time in which only the queue kept it from starting, as `RunView::wait` has it.
    pub fn wait(&self) -> Option<Window> {
        self.eligible.map(|eligible| Window::new(eligible.max(self.submit).min(self.waited_until), self.waited_until))
    }

    pub fn has_started(&self, by: Time) -> bool {
        self.span.is_some_and(|span| span.from <= by)
    }

    /// A run that is still open at the as-of time ends then, and yet runs.
    pub fn is_running(&self, at: Time, as_of: Time) -> bool {
        self.span.is_some_and(|span| span.from <= at && (at < span.to || (span.to == as_of && !self.has_ended)))
    }
}

/// The `wanted` jobs that waited or ran within `window`, both ends included, in order of submission.
pub fn load(data: &ClusterData, window: Window, wanted: impl Fn(&StoredRun) -> bool + Sync) -> Result<Vec<Job>> {
    let (view, dropped) = (data.view()?, &data.overrides.dropped_runs);
    let parts = data.fold_rows(window, <(Vec<Job>, HashSet<Arc<Ask>>)>::default, |(jobs, asks), run| {
        let is_there =
            view.end(run).is_none_or(|end| end >= window.from) && run.submit().or(run.start()) <= Some(window.to);
        if is_there && wanted(run) && !run.start().is_some_and(|start| dropped.contains(&(run.job_id(), start))) {
            jobs.extend(Job::new(&view, run, asks));
        }
    })?;
    let mut parts = parts.into_iter().map(|(jobs, _)| jobs);
    let mut jobs = parts.next().unwrap_or_default();
    parts.for_each(|part| jobs.extend(part));
    // An array's last task takes the array's own id, which is the lowest.
    jobs.sort_unstable_by_key(|job| (job.submit, job.queue_id(), job.waited_until, job.id));
    for tasks in jobs.chunk_by_mut(|a, b| a.array.is_some() && a.array == b.array) {
        see_through_throttle(tasks);
    }
    for (index, job) in jobs.iter_mut().enumerate() {
        (job.index, job.aged_from) = (index, job.ready.unwrap_or(Time::NEVER));
    }
    Ok(jobs)
}

/// A task's eligible time is when its array's throttle let it go, but it has been gaining age with the first tasks.
fn see_through_throttle(tasks: &mut [Job]) {
    let given = tasks.iter().find_map(|task| task.throttle);
    let unthrottled = tasks.iter().filter(|task| task.reason != THROTTLED).filter_map(|task| task.eligible).min();
    // sacct's text can lack the reason. A throttle then shows as tasks that became eligible after the first ones.
    let is_later =
        |task: &Job| task.reason.is_empty() && unthrottled.is_some_and(|first| task.eligible > Some(first + MINUTE));
    let was_throttled = tasks.iter().any(|task| task.reason == THROTTLED || is_later(task));
    if given.is_none() && !was_throttled {
        return;
    }
    let ready = unthrottled.or(was_throttled.then_some(tasks[0].submit));
    let throttle = given.unwrap_or_else(|| most_at_once(tasks));
    tasks.iter_mut().for_each(|task| (task.ready, task.throttle) = (ready, Some(throttle)));
}

fn most_at_once(tasks: &[Job]) -> i64 {
    let mut changes: Vec<(Time, i64)> =
        tasks.iter().filter_map(|task| task.span).flat_map(|span| [(span.from, 1), (span.to, -1)]).collect();
    changes.sort_unstable();
    let (mut running, mut most) = (0, 1);
    for (_, change) in changes {
        running += change;
        most = most.max(running);
    }
    most
}

/// `jobs`, with the tasks of each array together, in order of submission.
pub fn by_submission<'j>(jobs: impl IntoIterator<Item = &'j Job>) -> Vec<Vec<&'j Job>> {
    let (mut groups, mut arrays) = (Vec::<Vec<&Job>>::new(), HashMap::default());
    for job in jobs {
        let place = match job.array {
            Some(array) => *arrays.entry((array, job.submit, &job.ask)).or_insert(groups.len()),
            None => groups.len(),
        };
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(job);
    }
    groups
}

/// The wait that `percent` of `waits` do not exceed. It reorders them.
pub fn percentile<T: Ord + Copy>(waits: &mut [T], percent: usize) -> Option<T> {
    let rank = (waits.len() * percent).div_ceil(100).max(1);
    (!waits.is_empty()).then(|| *waits.select_nth_unstable(rank - 1).1)
}
