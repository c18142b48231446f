//! What Slurm gives each job beyond what it asks for.
//!
//! The database has neither the layout of tasks nor the options in a script. So a job that has started is taken to
//! need what it got, and one that waits what its user's last like job got. The site's defaults come last.

use std::sync::Arc;

use arcstr::ArcStr;
use foldhash::HashMap;

use super::ask::Ask;
use super::jobs::{Job, JobLayout};
use super::nodes::NodeMap;
use crate::model::request::Per;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tres::{CPU, GPU, MEM, NODE, Tres};

/// These say when a job may start, and nothing of its nodes.
const OF_TIMING: [&str; 6] = ["array", "begin", "deadline", "dependency", "hold", "nice"];

/// Like jobs have the same user, TRES, constraints and options, whatever their time limits and QOS.
pub fn likeness(ask: &Ask) -> [ArcStr; 4] {
    let options =
        ask.options.split(' ').filter(|option| !OF_TIMING.contains(&option.split('=').next().unwrap_or_default()));
    [ask.user.clone(), ask.tres.clone(), ask.constraints.clone(), options.collect::<String>().into()]
}

/// What the runs of like jobs in one partition show.
#[derive(Default)]
struct LikeRuns {
    last: Option<JobLayout>,
    /// Some got more nodes than they asked for.
    spread: bool,
    /// Some left room on their nodes.
    shared: bool,
    /// Some filled their nodes with over twice the CPUs that they asked for, which no count of threads explains.
    exclusive: bool,
}

/// Sets each job's `layout`, from the runs that had started by `known_until`.
pub fn learn(settings: &Settings, jobs: &mut [Job], known_until: Time) {
    let map = NodeMap::new(settings);
    let (mut like_runs, mut places) = (Vec::<LikeRuns>::new(), HashMap::default());
    let (mut of_ask, mut group_of) = (HashMap::<*const Ask, usize>::default(), Vec::with_capacity(jobs.len()));
    for job in jobs.iter_mut() {
        let group = *of_ask.entry(Arc::as_ptr(&job.ask)).or_insert_with(|| {
            let first_partition: ArcStr = job.ask.partitions.split(',').next().unwrap_or_default().into();
            let next = places.len();
            *places.entry((first_partition, likeness(&job.ask))).or_insert(next)
        });
        like_runs.resize_with(places.len(), LikeRuns::default);
        group_of.push(group);
        if job.has_started(known_until) {
            job.layout = as_given(&map, job, &mut like_runs[group]);
            like_runs[group].last = Some(job.layout);
        }
    }
    for (job, group) in jobs.iter_mut().zip(group_of) {
        let like = &like_runs[group];
        if !job.has_started(known_until) {
            job.layout = like.last.unwrap_or_else(|| by_defaults(settings, &job.ask));
        }
        job.layout.spreads = like.spread;
        job.layout.takes_whole_nodes &= like.exclusive || !like.shared;
    }
}

fn small(count: i64) -> u32 {
    count.clamp(0, u32::MAX.into()) as u32
}

/// It has whole nodes if it filled them with more than it asked for. Whether that was chance shows only in `like`.
fn as_given(map: &NodeMap, job: &Job, like: &mut LikeRuns) -> JobLayout {
    if job.held == job.ask.tres || job.held.is_empty() {
        like.shared = true;
        return JobLayout::default();
    }
    let [asked, held] = [&job.ask.tres, &job.held].map(|tres| Tres::from_stored(tres));
    let (asked_cpus, cpus, nodes) = (asked.count(CPU), held.count(CPU), held.count(NODE));
    let is_filled = cpus > asked_cpus
        && cpus == map.set(&job.node_list).iter().map(|node| map.nodes[node].capacity.cpus).sum::<i64>();
    let has_more_nodes = nodes > asked.count(NODE).max(1);
    like.spread |= has_more_nodes;
    like.shared |= !is_filled;
    like.exclusive |= is_filled && cpus > 2 * asked_cpus;
    JobLayout {
        cpus: small(cpus),
        // Memory for each node grows with nodes that the job need not get again.
        memory: if has_more_nodes && held.count(GPU) == 0 { 0 } else { small(held.count(MEM)) },
        gpus: small(held.count(GPU)),
        nodes: small(nodes),
        spreads: false,
        takes_whole_nodes: is_filled,
    }
}

/// With the CPUs that come with each GPU, or with both threads of each core.
pub fn by_defaults(settings: &Settings, ask: &Ask) -> JobLayout {
    let Some(partition) = ask.waits_in().find_map(|name| settings.partitions.get(name)) else {
        return JobLayout::default();
    };
    let asked = Tres::from_stored(&ask.tres);
    let (asked_cpus, names_cpus) = (asked.count(CPU).max(1), ask.option("cpus-per-task").is_some());
    let usual = partition.rules.per_gpu.cpus.or(settings.rules.per_gpu.cpus);
    let for_each_gpu = ask.number("cpus-per-gpu").or(usual.filter(|_| !names_cpus && asked_cpus <= asked.count(GPU)));
    let most_gpus = partition.nodes.iter().map(|kind| kind.tres.count(GPU)).max().filter(|&most| most > 0);
    let nodes_for_gpus = most_gpus.map_or(0, |most| (asked.count(GPU) + most - 1) / most);
    let used = asked_cpus.max(nodes_for_gpus).max(for_each_gpu.unwrap_or(0).saturating_mul(asked.count(GPU)));
    let uses_one_thread = ask.option("hint") == Some("nomultithread")
        || ask.number("threads-per-core") == Some(1)
        || (settings.rules.not_applied.contains("CR_ONE_TASK_PER_CORE") && !names_cpus && used == asked_cpus);
    let threads = partition.nodes.iter().map(|kind| kind.cpus_per_core).min().filter(|_| uses_one_thread).unwrap_or(1);
    let memory = partition.default_memory.or(settings.default_memory);
    let for_each_cpu =
        memory.filter(|each| each.per == Per::Cpu && each.count.saturating_mul(asked_cpus) == asked.count(MEM));
    JobLayout {
        cpus: small(used.saturating_mul(threads)),
        memory: small(for_each_cpu.map_or(0, |each| each.count.saturating_mul(used))),
        ..JobLayout::default()
    }
}
