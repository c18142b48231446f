//! The jobs that were in the queue during some time, with what the scheduler knew of them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::settings::Need;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;

/// squeue's word for a task that waits because its array runs as many as it may.
pub const THROTTLED: &str = "JobArrayTaskLimit";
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
    pub qos: Text,
    pub tres: Text,
    /// In seconds.
    pub time_limit: Option<i64>,
    pub options: Text,
    pub constraints: Text,
    pub reservation: Option<i64>,
}

impl Ask {
    /// The value of an option on the command line, which is empty for a flag.
    pub fn option(&self, name: &str) -> Option<&str> {
        let mut options = self.options.split(' ').map(|option| option.split_once('=').unwrap_or((option, "")));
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

/// What sets a run apart from those that wait once, and then run to their end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Oddity {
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
    /// The same without the throttle. It gains age from then on.
    pub ready: Option<Time>,
    /// When it started or was cancelled; `Time::NEVER` while it waits.
    pub waited_until: Time,
    pub span: Option<Window>,
    /// Its run is over, and its end was recorded.
    pub has_ended: bool,
    pub oddity: Option<Oddity>,
    /// Whether backfill started it, if that is known.
    pub is_backfilled: Option<bool>,
    pub held: Text,
    pub node_list: Text,
    /// The last reason for which it waited, other than Priority and Resources.
    pub reason: Text,
    /// Its priority when it was submitted.
    pub stored_priority: Option<i64>,
    pub nice: i64,
    pub is_nice_inferred: bool,
}

impl Job {
    fn new(view: &RunView, run: &impl RunFields, asks: &mut HashSet<Arc<Ask>>) -> Option<Self> {
        let ask = Ask {
            assoc: view.payer(run),
            user: run.user().into(),
            account: run.account().into(),
            partitions: run.partition().into(),
            qos: run.qos().into(),
            tres: if run.tres_req().is_empty() { run.tres_alloc() } else { run.tres_req() }.into(),
            time_limit: view.time_limit(run),
            options: run.submit_options().into(),
            constraints: run.constraints().into(),
            reservation: run.reservation_id(),
        };
        let ask = asks.get(&ask).cloned().unwrap_or_else(|| Arc::new(ask));
        asks.insert(Arc::clone(&ask));
        let (span, eligible) = (view.span(run), view.wait(run).map(|wait| wait.from));
        let oddities = [
            (view.resumed_at(run).is_some(), Oddity::Resized),
            (run.het_job_id().is_some(), Oddity::Heterogeneous),
            (["PREEMPTED", "REQUEUED", "NODE_FAIL"].contains(&run.state()), Oddity::CutShort),
            (run.suspended_seconds() > Some(0) || !run.suspensions().is_empty(), Oddity::Suspended),
        ];
        Some(Self {
            index: 0,
            id: run.job_id(),
            label: run.job_label().into(),
            array: run.array_job_id(),
            tasks: if run.start().is_some() { 1 } else { run.array_pending().unwrap_or(1) },
            throttle: run.array_throttle(),
            submit: run.submit().or(run.start())?,
            eligible,
            ready: eligible,
            waited_until: span.map(|span| span.from).or(run.end()).unwrap_or(Time::NEVER),
            span: span.filter(|span| span.seconds() > 0 && !run.tres_alloc().is_empty()),
            has_ended: run.end().is_some(),
            oddity: oddities.into_iter().find_map(|(is_so, name)| is_so.then_some(name)),
            is_backfilled: run.backfilled(),
            held: run.tres_alloc().into(),
            node_list: run.node_list().into(),
            reason: run.reason().into(),
            stored_priority: run.priority(),
            nice: ask.option("nice").map_or(0, |nice| nice.parse().unwrap_or(DEFAULT_NICE)),
            is_nice_inferred: false,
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

    pub fn is_eligible(&self, at: Time) -> bool {
        self.eligible.is_some_and(|eligible| eligible <= at)
    }

    /// A run that is still open at the as-of time ends then, and yet runs.
    pub fn is_running(&self, at: Time, as_of: Time) -> bool {
        self.span.is_some_and(|span| span.from <= at && (at < span.to || (span.to == as_of && !self.has_ended)))
    }
}

/// The jobs that waited or ran within `window`, both ends included, in order of submission.
pub fn load(data: &ClusterData, window: Window) -> Result<Vec<Job>> {
    let cluster = &data.cluster;
    if cluster.settings.last().value.pbs.is_some() {
        return Err(Error::new(format!(
            "{} runs PBS, and sfair knows only Slurm's priorities and scheduler",
            cluster.name
        ))
        .hint("`sfair explain USER` tells a user's fairshare under PBS"));
    }
    cluster.settings.at(window.to).require(Need::Priority)?;
    let (view, dropped) = (data.view()?, &data.overrides.dropped_runs);
    let parts = data.fold_rows(window, <(Vec<Job>, HashSet<Arc<Ask>>)>::default, |(jobs, asks), run| {
        let is_there =
            view.end(run).is_none_or(|end| end >= window.from) && run.submit().or(run.start()) <= Some(window.to);
        if is_there && !run.start().is_some_and(|start| dropped.contains(&(run.job_id(), start))) {
            jobs.extend(Job::new(&view, run, asks));
        }
    })?;
    let mut jobs: Vec<Job> = parts.into_iter().flat_map(|(jobs, _)| jobs).collect();
    // An array's last task takes the array's own id, which is the lowest.
    jobs.sort_unstable_by_key(|job| (job.submit, job.queue_id(), job.waited_until, job.id));
    for tasks in jobs.chunk_by_mut(|a, b| a.array.is_some() && a.array == b.array) {
        see_through_throttle(tasks);
    }
    jobs.iter_mut().enumerate().for_each(|(index, job)| job.index = index);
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
