//! What bears on the real queue and is not in the model, with the number of jobs that each thing touches.

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::dependencies::{self, Ends};
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::model::Model;

use crate::model::settings::{PreemptMode, PreemptType, Release};
use crate::model::time::{MINUTE, Window};
use crate::model::tres::{CPU, GPU, NODE, Tres};

use crate::policy::scheduler::input::{Parameters, Reserved};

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
/// Of the keys that sfair does not apply, these only decide what is submitted, or are told of in other words.
const AT_SUBMISSION: [&str; 9] = [
    "AllocNodes",
    "AllowGroups",
    "CR_ONE_TASK_PER_CORE",
    "CliFilterPlugins",
    "DisableRootJobs",
    "JobSubmitPlugins",
    "PreemptType",
    "PrioritySiteFactorPlugin",
    "TopologyPlugin",
];
/// From this release on, slurmdbd keeps each job's licences.
const LICENSES_RECORDED: Release = Release(2302);
const OPTIONS: [&str; 6] = ["contiguous", "deadline", "oversubscribe", "spread-job", "switches", "time-min"];

pub struct NotModelled {
    /// A noun phrase, and what the replay does in its place.
    pub what: String,
    pub jobs: usize,
}

/// The largest first.
pub fn find(data: &ClusterData, model: &mut Model, jobs: &[&Job], window: Window) -> Vec<NotModelled> {
    let (mut counts, mut asks) = (HashMap::<String, usize>::default(), HashMap::<&Ask, usize>::default());
    let ends = Ends::new(jobs.iter().copied());
    for job in jobs {
        *asks.entry(&job.ask).or_default() += 1;
        for what in of_job(
            job,
            job.ask.option("dependency").is_some_and(|text| dependencies::named(text).1)
                || ends.just_before(job).is_some(),
        ) {
            *counts.entry(what.into()).or_default() += 1;
        }
    }
    for (ask, count) in asks {
        for what in of_ask(data, model, ask, window) {
            *counts.entry(what).or_default() += count;
        }
    }
    counts.extend(of_site(data, model, jobs, window).into_iter().map(|what| (what, jobs.len())));
    let mut gaps: Vec<NotModelled> = counts.into_iter().map(|(what, jobs)| NotModelled { what, jobs }).collect();
    gaps.sort_by(|a, b| b.jobs.cmp(&a.jobs).then_with(|| a.what.cmp(&b.what)));
    gaps
}

fn of_job(job: &Job, follows_others: bool) -> impl Iterator<Item = &'static str> {
    let is_late = job.ready.known().is_some_and(|ready| ready > job.submit + MINUTE) && !follows_others;
    let late = is_late
        .then_some("holds, begin times and dependencies that the records do not show: they end when they really did");
    let open = (!job.has_ended).then_some("run times of jobs that have not ended: they are guessed");
    let odd = job.irregularity.map(|irregularity| match irregularity {
        Irregularity::Resized => "resizes: each part is a job of its own",
        Irregularity::Heterogeneous => "heterogeneous jobs: each part starts on its own",
        Irregularity::CutShort => {
            "runs that were preempted, requeued or lost with a node: they last as long as they did"
        }
        Irregularity::Suspended => "suspensions: a job keeps its resources throughout",
    });
    [late, open, odd].into_iter().flatten()
}

fn of_ask(data: &ClusterData, model: &mut Model, ask: &Ask, window: Window) -> Vec<String> {
    let (tres, settings) = (Tres::from_stored(&ask.tres), data.cluster.settings.at(window.from));
    let mut found: Vec<String> =
        OPTIONS.iter().filter(|name| ask.option(name).is_some()).map(|name| format!("--{name}")).collect();
    for partition in ask.waits_in() {
        for rule in model.limits.rules(ask, partition).to_vec() {
            if model.limits.is_outdated(ask, partition, &rule) {
                found.push(format!(
                    "the limit {}, where it or its counter was changed: it holds no job back",
                    rule.bound.name()
                ));
            }
        }
        let keys = settings.partitions.get(partition).into_iter().flat_map(|own| &own.rules.not_applied);
        found.extend(
            keys.filter(|key| !AT_SUBMISSION.contains(&key.as_str())).map(|key| format!("a partition's {key}")),
        );
    }
    let is_in_reserved_cores = |own: &Reserved| Some(own.id) == ask.reservation && own.cpus_on_each.is_some();
    let is_in_reserved_cores = model.site.unavailable.iter().flat_map(|one| &one.reservation).any(is_in_reserved_cores);
    let has_layout = ["ntasks", "nodes", "cpus-per-task"].iter().any(|name| ask.option(name).is_some());
    let others = [
        (
            !has_layout && tres.count(CPU) > 1,
            "the layout of tasks, where the command line lacks it: it is taken from like jobs",
        ),
        (is_in_reserved_cores, "the size of a reservation of cores: its own jobs start at once"),
        (
            model.limits.controller.qos(&ask.qos).is_some_and(|qos| qos.enforced_threshold().is_some()),
            "UsageThreshold: it holds back no job that really ran",
        ),
        (!ask.qos_list.is_empty(), "lists of QOS: a job waits only under the one that it got"),
        (
            ask.option("exclusive").is_some_and(|kind| !kind.is_empty()),
            "--exclusive for a user or a label: nodes are shared",
        ),
        (ask.constraints.contains(['[', '*']), "constraints with brackets or counts: any node will do"),
        (settings.rules.has_topology && tres.count(NODE) > 1, "the network's topology"),
        (
            tres.iter().any(|(name, _)| name.starts_with("gres/") && !name.starts_with(GPU)),
            "GRES other than GPUs: they never run out",
        ),
        (
            data.cluster.qos.get(ask.qos.as_str()).is_some_and(|qos| qos.at(window.from).has_flag("NoReserve")),
            "the QOS flag NoReserve",
        ),
    ];
    found.extend(others.into_iter().filter(|(is_so, _)| *is_so).map(|(_, what)| what.into()));
    found.sort();
    found.dedup();
    found
}

fn of_site(data: &ClusterData, model: &Model, jobs: &[&Job], window: Window) -> Vec<String> {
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
    found.extend(settings.rules.not_applied.iter().filter(|key| !AT_SUBMISSION.contains(&key.as_str())).cloned());
    let is_untracked = |name: &str| !jobs.iter().any(|job| job.ask.tres.contains(name));
    let has_gpus = model.site.nodes.iter().any(|node| node.capacity.gpus > 0);
    let others = [
        (
            !settings.rules.licenses.is_empty() && settings.release < Some(LICENSES_RECORDED),
            "licences that only a script asks for, unless AccountingStorageTRES has them: they never run out",
        ),
        (
            settings.rules.preempt_type == Some(PreemptType::Qos),
            "any GraceTime, PreemptExemptTime or WITHIN of a QOS: preemption is at once, and only of another QOS",
        ),
        (has_gpus && is_untracked(GPU), "GPUs, unless AccountingStorageTRES has them: they never run out"),
        (
            settings.rules.scheduler_parameters.get("sched_interval").is_some_and(|value| value == "-1"),
            "sched_interval=-1: the main scheduler runs all the same",
        ),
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
