//! What bears on the real queue and is not in the model, with the number of jobs that each thing touches.

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Ask, Job, Oddity};
use crate::engine::queue::model::Model;
use crate::model::limits::Limit;
use crate::model::settings::PreemptMode;
use crate::model::time::{MINUTE, Window};
use crate::model::tres::{CPU, GPU, NODE, Tres};
use crate::policy::limits::counters::Quantity;
use crate::policy::limits::rules::Bound;
use crate::policy::scheduler::input::Parameters;

/// These decide only how soon the scheduler reacts, what sbatch accepts, or how long a cycle may take.
const HARMLESS: [&str; 14] = [
    "batch_sched_delay",
    "sched_min_interval",
    "sched_interval",
    "max_sched_time",
    "max_rpc_cnt",
    "defer",
    "bf_continue",
    "bf_max_time",
    "bf_yield_interval",
    "bf_yield_sleep",
    "max_array_tasks",
    "kill_invalid_depend",
    "nohold_on_prolog_fail",
    "max_script_size",
];
const OPTIONS: [&str; 6] = ["contiguous", "deadline", "oversubscribe", "spread-job", "switches", "time-min"];

pub struct NotModelled {
    /// A noun phrase, and what the replay does in its place.
    pub what: String,
    pub jobs: usize,
}

/// The largest first.
pub fn find(data: &ClusterData, model: &mut Model, jobs: &[&Job], window: Window) -> Vec<NotModelled> {
    let (mut counts, mut asks) = (HashMap::<String, usize>::default(), HashMap::<&Ask, usize>::default());
    for job in jobs {
        *asks.entry(&job.ask).or_default() += 1;
        for what in of_job(job) {
            *counts.entry(what.into()).or_default() += 1;
        }
    }
    for (ask, count) in asks {
        for what in of_ask(data, model, ask, window) {
            *counts.entry(what).or_default() += count;
        }
    }
    counts.extend(of_site(data, model, window).into_iter().map(|what| (what, jobs.len())));
    let mut gaps: Vec<NotModelled> = counts.into_iter().map(|(what, jobs)| NotModelled { what, jobs }).collect();
    gaps.sort_by(|a, b| b.jobs.cmp(&a.jobs).then_with(|| a.what.cmp(&b.what)));
    gaps
}

fn of_job(job: &Job) -> impl Iterator<Item = &'static str> {
    let is_late = job.ready.is_some_and(|ready| ready > job.submit + MINUTE);
    let late = is_late.then_some("dependencies, holds and begin times: they end when they really did");
    let open = (!job.has_ended).then_some("run times of jobs that have not ended: they are guessed");
    let odd = job.oddity.map(|oddity| match oddity {
        Oddity::Resized => "resizes: each part is a job of its own",
        Oddity::Heterogeneous => "heterogeneous jobs: each part starts on its own",
        Oddity::CutShort => "runs that were preempted, requeued or lost with a node: they last as long as they did",
        Oddity::Suspended => "suspensions: a job keeps its resources throughout",
    });
    [late, open, odd].into_iter().flatten()
}

fn of_ask(data: &ClusterData, model: &mut Model, ask: &Ask, window: Window) -> Vec<String> {
    let (tres, settings) = (Tres::from_stored(&ask.tres), data.cluster.settings.at(window.from));
    let mut found: Vec<String> =
        OPTIONS.iter().filter(|name| ask.option(name).is_some()).map(|name| format!("--{name}")).collect();
    for rule in model.draws.rules(ask, &ask.partitions) {
        let is_accrual = matches!(rule.bound, Bound::Accounting(Limit::GrpJobsAccrue | Limit::MaxJobsAccrue));
        if is_accrual || matches!(rule.bound.quantity(), Quantity::Spent | Quantity::Wall) {
            found.push(format!("the limit {}: it holds no job back", rule.bound.name()));
        }
    }
    let has_layout = ["ntasks", "nodes", "cpus-per-task"].iter().any(|name| ask.option(name).is_some());
    let others = [
        (
            !has_layout && tres.count(CPU) > 1,
            "the layout of tasks, where the command line lacks it: it is taken from like jobs",
        ),
        (ask.constraints.contains(['[', '*']), "constraints with brackets or counts: any node will do"),
        (settings.rules.has_topology && tres.count(NODE) > 1, "the network's topology"),
        (
            tres.iter().any(|(name, _)| name.starts_with("gres/") && !name.starts_with(GPU)),
            "GRES other than GPUs: they never run out",
        ),
        (
            data.cluster.qos.get(&ask.qos).is_some_and(|qos| qos.at(window.from).has_flag("NoReserve")),
            "the QOS flag NoReserve",
        ),
    ];
    found.extend(others.into_iter().filter(|(is_so, _)| *is_so).map(|(_, what)| what.into()));
    found.sort();
    found.dedup();
    found
}

fn of_site(data: &ClusterData, model: &Model, window: Window) -> Vec<String> {
    let (eras, settings) = (&data.cluster.settings, data.cluster.settings.at(window.from));
    let is_ignored =
        |key: &&String| Parameters::KEYS.iter().all(|(read, _)| read != key) && !HARMLESS.contains(&key.as_str());
    let mut found: Vec<String> = settings
        .rules
        .scheduler_parameters
        .keys()
        .filter(is_ignored)
        .map(|key| format!("SchedulerParameters={key}"))
        .collect();
    let others = [
        (settings.has_flag("INCR_ONLY"), "PriorityFlags=INCR_ONLY"),
        (
            settings.rules.not_applied.contains("PrioritySiteFactorPlugin"),
            "site points: they stay as they were at submission",
        ),
        (
            eras.index_at(window.from) != eras.index_at(window.to - 1),
            "changes to slurm.conf within the window: its first settings hold",
        ),
        (
            model.site.classes.iter().any(|class| class.mode == PreemptMode::Suspend),
            "PreemptMode=SUSPEND: the rest of a job goes back in the queue",
        ),
    ];
    found.extend(others.into_iter().filter(|(is_so, _)| *is_so).map(|(_, what)| what.into()));
    found
}
