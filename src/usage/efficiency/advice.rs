//! What a job should ask for next time: one request that holds what it used, and that the rules of `fits` accept.

use std::collections::BTreeMap;

use super::granularity::{busy_threads, divided_up};
use super::run::MeasuredRun;
use super::used::Undercount;
use crate::model::cluster::Cluster;
use crate::model::request::{Per, Request, TresAmount};
use crate::model::run::Source;
use crate::model::run_fields::RunFields;
use crate::model::settings::NodeKind;
use crate::model::time::{HOUR, MINUTE};
use crate::model::tres::{CPU, GPU, MEM, Tres};
use crate::policy::limits::Controller;
use crate::policy::limits::rules::Bound;
use crate::policy::limits::verdict::{Assessment, LimitVerdict};

/// Samples can miss a peak, and the next input may be larger.
const MEMORY_MARGIN: f64 = 1.2;
const TIME_MARGIN: f64 = 1.5;
/// A smaller request is suggested only if it is at most this part of the old one.
const WORTH_CHANGING: f64 = 0.75;
/// A shorter run has had too few samples to show its peak.
pub const SAMPLED_SECONDS: f64 = 120.0;

/// The part of a request that the advice is about.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobSize {
    pub nodes: i64,
    /// `None` if they are not known, or do not share the CPUs evenly.
    pub tasks: Option<i64>,
    pub cpus: i64,
    /// For each node, or for each CPU.
    pub memory: Option<TresAmount>,
    pub minutes: Option<i64>,
    /// It takes whole nodes, which its partition would let it share.
    pub is_exclusive: bool,
}

impl JobSize {
    fn total_mib(&self, memory: TresAmount) -> i64 {
        memory.count.saturating_mul(if memory.per == Per::Cpu { self.cpus } else { self.nodes })
    }
}

/// For an array, it is enough for the hungriest task.
#[derive(Debug, PartialEq)]
pub struct Advice {
    pub old: JobSize,
    /// The same as `old`, but for what is worth changing.
    pub new: JobSize,
    /// The memory of `new` on the fullest node, if the advice names any.
    pub node_mib: Option<i64>,
    /// The limits that keep a job which ran out of memory, or of time, from asking for twice as much.
    pub memory_cap: Option<Bound>,
    pub time_cap: Option<Bound>,
    /// A limit under which `old` can no longer start, if no advice gets past it.
    pub obstacle: Option<Bound>,
    /// The CPUs that `old` was given.
    pub held_cpus: i64,
}

impl Advice {
    pub fn new(cluster: &Cluster, runs: &[MeasuredRun], is_open: bool) -> Option<Self> {
        let ran_out = runs.iter().rfind(|one| one.ran_out_of_memory() || one.ran_out_of_time());
        let model = ran_out.or(runs.iter().max_by_key(|one| one.nodes()))?;
        let adviser = Adviser { controller: Controller::new(cluster, cluster.as_of), runs, model };
        let old = adviser.old_size();
        let (mut new, mut memory_cap, mut time_cap) = (old, None, None);
        if let Some(memory) = old.memory.filter(|_| runs.iter().any(MeasuredRun::ran_out_of_memory)) {
            let with = |count| JobSize { memory: Some(TresAmount { count, ..memory }), ..old };
            (new, memory_cap) = adviser.doubled(memory.count, with);
        }
        if let Some(minutes) = old.minutes.filter(|_| runs.iter().any(MeasuredRun::ran_out_of_time)) {
            (new, time_cap) = adviser.doubled(minutes, |minutes| JobSize { minutes: Some(minutes), ..new });
        }
        if ran_out.is_none() && !is_open && runs.iter().any(MeasuredRun::is_whole) {
            new = adviser.smaller(old);
        }
        let obstacle = adviser.obstacle(&new);
        let new = if obstacle.is_some() { old } else { new };
        let node_mib = adviser.node_mib(&new).filter(|_| new != JobSize { minutes: new.minutes, ..old });
        Some(Self { old, new, node_mib, memory_cap, time_cap, obstacle, held_cpus: model.held_cpus() })
    }

    pub fn cpus(&self) -> Option<i64> {
        (self.new.cpus != self.old.cpus || self.new.is_exclusive != self.old.is_exclusive).then_some(self.new.cpus)
    }

    /// Other CPUs can bring other memory, so it is always named beside them.
    pub fn memory(&self) -> Option<TresAmount> {
        self.new.memory.filter(|_| self.new.memory != self.old.memory || self.cpus().is_some())
    }

    pub fn seconds(&self) -> Option<i64> {
        self.new.minutes.filter(|_| self.new.minutes != self.old.minutes).map(|minutes| minutes.saturating_mul(MINUTE))
    }
}

struct Adviser<'a> {
    /// Today's limits, with no other job counted against them.
    controller: Controller<'a>,
    runs: &'a [MeasuredRun],
    /// The run whose request is changed.
    model: &'a MeasuredRun,
}

impl Adviser<'_> {
    /// The database has totals, and not the options that gave them.
    fn old_size(&self) -> JobSize {
        let (model, run) = (self.model, &self.model.run);
        let (nodes, held, cpus) = (model.nodes(), model.held_cpus(), model.asked_cpus());
        let is_whole_node = |kind: &NodeKind| kind.tres.count(CPU).saturating_mul(nodes) == held;
        let is_beyond_cores = held > cpus.saturating_mul(model.granularity.unit);
        let is_exclusive = !model.granularity.has_whole_nodes
            && (run.scheduling_options().split(' ').any(|option| option == "exclusive")
                || (is_beyond_cores && self.node_kinds().iter().any(is_whole_node)));
        let tasks = model.tasks().filter(|tasks| cpus % tasks == 0);
        // Tasks can lie unevenly on the nodes, and only memory for each CPU follows them.
        let may_be_uneven = nodes > 1 && tasks != Some(nodes) && !is_exclusive && !model.granularity.has_whole_nodes;
        let memory = run.mem_mib.filter(|&mib| mib > 0).map(|mib| {
            match [cpus, held].into_iter().find(|cpus| may_be_uneven && mib % cpus == 0) {
                Some(cpus) => TresAmount { count: mib / cpus, per: Per::Cpu },
                None => TresAmount { count: divided_up(mib, nodes), per: Per::Node },
            }
        });
        let minutes = run.time_limit_seconds.filter(|&seconds| seconds > 0).map(|seconds| divided_up(seconds, MINUTE));
        JobSize { nodes, tasks, cpus, memory, minutes, is_exclusive }
    }

    fn partition(&self) -> &str {
        let default = || self.controller.settings.partitions.iter().find(|(_, partition)| partition.is_default);
        let own = Some(&self.model.run.partition).filter(|name| !name.is_empty());
        own.or_else(|| Some(default()?.0)).map_or("", |name| name)
    }

    fn node_kinds(&self) -> &[NodeKind] {
        self.controller.partition(self.partition()).map_or(&[], |partition| &partition.nodes)
    }

    /// As with `--hint=nomultithread`, which the advice leaves as it is.
    fn has_a_core_for_each_cpu(&self) -> bool {
        let (asked, threads) = (self.model.asked_cpus(), self.model.granularity.threads);
        threads > 1 && asked > 1 && self.model.held_cpus() == asked.saturating_mul(threads)
    }

    fn assess(&self, size: &JobSize) -> Assessment {
        let run = &self.model.run;
        let mut request = Request {
            user: run.user.clone(),
            account: run.account.clone(),
            partition: self.partition().into(),
            qos: run.qos.clone(),
            minutes: size.minutes,
            nodes: Some(size.nodes),
            most_nodes: Some(size.nodes),
            tasks: size.tasks,
            whole_nodes: size.is_exclusive,
            ..Request::default()
        };
        match size.tasks {
            Some(tasks) => request.set(CPU, size.cpus / tasks, Per::Task),
            None => request.set(CPU, size.cpus, Per::Job),
        }
        request.amounts.extend(size.memory.map(|memory| (MEM.into(), memory)));
        let asked = Tres::from_stored(if run.tres_req.is_empty() { &run.tres_alloc } else { &run.tres_req });
        for (name, count) in asked.iter().filter(|(name, _)| name.starts_with("gres/")) {
            // An entry without a type repeats those with one.
            if !asked.iter().any(|(other, _)| other.split_once(':').is_some_and(|(untyped, _)| untyped == name)) {
                request.set(name, count, Per::Job);
            }
        }
        request.node_needs.constraint = run.constraints.to_string();
        request.node_needs.threads_per_core = self.has_a_core_for_each_cpu().then_some(1);
        self.controller.assess(&request)
    }

    fn obstacle(&self, size: &JobSize) -> Option<Bound> {
        self.assess(size).failed().find(|check| check.verdict == LimitVerdict::Never).map(|check| check.rule.bound)
    }

    fn fits(&self, size: &JobSize) -> bool {
        self.obstacle(size).is_none()
    }

    /// `with` twice as much as `old`, or else with the most that fits, and then the limit that caps it.
    fn doubled(&self, old: i64, with: impl Fn(i64) -> JobSize) -> (JobSize, Option<Bound>) {
        let (mut fits, mut fails) = (old, old.saturating_mul(2));
        if self.fits(&with(fails)) {
            return (with(fails), None);
        }
        while fails - fits > 1 {
            let middle = fits + (fails - fits) / 2;
            *(if self.fits(&with(middle)) { &mut fits } else { &mut fails }) = middle;
        }
        (with(fits), self.obstacle(&with(fails)))
    }

    fn smaller(&self, old: JobSize) -> JobSize {
        let is_worth = |new: i64, old: i64| new as f64 <= WORTH_CHANGING * old as f64;
        let with_time = |size: JobSize, cpus: Option<i64>| {
            let (least, ample) = self.minutes_needed(cpus);
            let minutes = old.minutes.map(|old| if is_worth(ample, old) || least > old { ample } else { old });
            JobSize { minutes, ..size }
        };
        // A job that gets whole nodes frees nothing by asking for less of them.
        if self.model.granularity.has_whole_nodes {
            return with_time(old, None);
        }
        for (size, threads) in self.with_fewer_cpus(old) {
            let given = self.model.granularity.rounded(self.assess(&size).job.tres.count(CPU));
            let size = with_time(size, Some(threads));
            if is_worth(given, self.model.held_cpus()) && self.fits(&size) {
                return size;
            }
        }
        let saves = |memory: &TresAmount| is_worth(old.total_mib(*memory), self.model.run.mem_mib.unwrap_or(0));
        let leaner = self.memory_needed(&old).filter(saves);
        let leaner = leaner.map(|memory| with_time(JobSize { memory: Some(memory), ..old }, None));
        leaner.filter(|size| self.fits(size)).unwrap_or_else(|| with_time(old, None))
    }

    /// The requests with just enough CPUs, the best first, each with the threads that it can keep busy.
    fn with_fewer_cpus(&self, old: JobSize) -> Vec<(JobSize, i64)> {
        let (model, run) = (self.model, &self.model.run);
        // Whole nodes bring all their GPUs, and the job may have used those.
        let has_other_gpus = old.is_exclusive && run.gpus > Some(Tres::from_stored(&run.tres_req).count(GPU));
        let tasks = old.tasks.filter(|_| self.runs.iter().all(|one| one.tasks() == old.tasks) && !has_other_gpus);
        let Some((tasks, busy)) = tasks.zip(self.most(MeasuredRun::busy_cpus)) else { return Vec::new() };
        let threads = busy_threads(busy, tasks);
        let is_given_cores = self.has_a_core_for_each_cpu() || tasks * threads == 1;
        let each = threads * if is_given_cores { 1 } else { model.granularity.threads };
        let size = JobSize { cpus: tasks.saturating_mul(each), is_exclusive: false, ..old };
        let Some(held) = old.memory else { return vec![(size, tasks * threads)] };
        let kept = match held.per {
            Per::Cpu => TresAmount { count: divided_up(run.mem_mib.unwrap_or(0), size.cpus), ..held },
            _ => held,
        };
        let mut choices = Vec::from_iter(self.memory_needed(&size));
        // What it had was enough, unless nothing held it to that.
        if self.runs.iter().all(|one| one.used.memory <= Some(1.0)) {
            choices.push(kept);
        }
        choices.sort_by_key(|&memory| size.total_mib(memory));
        choices.into_iter().map(|memory| (JobSize { memory: Some(memory), ..size }, tasks * threads)).collect()
    }

    /// The highest of a figure, unless a run that did real work lacks it.
    fn most(&self, figure: impl Fn(&MeasuredRun) -> Option<f64>) -> Option<f64> {
        let sure = |one: &MeasuredRun| figure(one).filter(|_| one.used.doubt != Some(Undercount::FirstNodeOnly));
        let whole = || self.runs.iter().filter(|one| one.is_whole());
        let has_gap = whole().any(|one| sure(one).is_none() && one.seconds >= SAMPLED_SECONDS);
        let is_known = !has_gap && whole().any(|one| sure(one).is_some());
        self.runs.iter().filter_map(sure).reduce(f64::max).filter(|_| is_known)
    }

    /// For each node or for each CPU, whichever comes to less. Either is enough however the tasks lie on the nodes.
    fn memory_needed(&self, size: &JobSize) -> Option<TresAmount> {
        let enough = |kib: f64, per: Per| TresAmount { count: mib_for(kib), per };
        let on_node = enough(self.sampled(MeasuredRun::node_kib)?, Per::Node);
        let tasks = size.tasks.filter(|&tasks| size.nodes > 1 && tasks > size.nodes);
        let of_task = self.sampled(|one| one.used.memory.and(one.run.task_mem_kib).map(|kib| kib as f64));
        let on_cpu = tasks.zip(of_task).map(|(tasks, kib)| enough(kib / (size.cpus / tasks) as f64, Per::Cpu));
        [on_node].into_iter().chain(on_cpu).min_by_key(|&memory| size.total_mib(memory))
    }

    /// As `most`, for a figure of memory that a lower request can rest on.
    fn sampled(&self, figure: impl Fn(&MeasuredRun) -> Option<f64>) -> Option<f64> {
        // Steps side by side each name their own share, which the job must still hold. Where `parallel_steps` is not
        // known, neither is whether a step ran out.
        let is_plain = |one: &MeasuredRun| {
            let run = &one.run;
            run.source == Source::Pbs || run.step_nodes == Some(0) || run.parallel_steps == Some(1)
        };
        let is_sampled = self.runs.iter().any(|one| one.is_whole() && one.seconds >= SAMPLED_SECONDS);
        self.most(|one| figure(one).filter(|_| is_plain(one))).filter(|_| is_sampled)
    }

    /// The least time limit that will do, and one with a margin. `threads` are given if there will be fewer CPUs.
    fn minutes_needed(&self, threads: Option<i64>) -> (i64, i64) {
        // A job that is requeued can carry on from a checkpoint, so its runs add up.
        let mut tasks = BTreeMap::<_, (f64, f64)>::new();
        for one in self.runs {
            let (seconds, cpu_seconds) = tasks.entry((one.run.job_id, one.run.array_task_id)).or_default();
            *seconds += one.seconds;
            *cpu_seconds += one.busy_cpus().unwrap_or(0.0) * one.seconds;
        }
        let (mut least, mut ample) = (0.0_f64, 0.0_f64);
        for (seconds, cpu_seconds) in tasks.into_values() {
            // The mean hides whether it used all its CPUs for a part of its time. That part would then take longer.
            let longer = threads.map_or(0.0, |threads| (cpu_seconds - seconds).max(0.0) / threads as f64);
            least = least.max(seconds + longer);
            ample = ample.max(least).max(seconds * TIME_MARGIN);
        }
        (
            round_up(least, MINUTE) / MINUTE,
            round_up(ample, if ample <= HOUR as f64 { 10 * MINUTE } else { HOUR }) / MINUTE,
        )
    }

    /// What `--mem` would have to be, to give the fullest node as much as `size` does.
    fn node_mib(&self, size: &JobSize) -> Option<i64> {
        let memory = size.memory?;
        if memory.per != Per::Cpu {
            return Some(memory.count);
        }
        let largest = |tres| self.node_kinds().iter().filter_map(|kind| kind.tres.get(tres)).max().unwrap_or(i64::MAX);
        let on_others = (size.nodes - 1) * size.tasks.map_or(1, |tasks| size.cpus / tasks);
        Some(memory.count.saturating_mul((size.cpus - on_others).clamp(1, largest(CPU).max(1))).min(largest(MEM)))
    }
}

/// A round request that holds `kib`, with a margin.
fn mib_for(kib: f64) -> i64 {
    let mib = kib / 1024.0 * MEMORY_MARGIN;
    round_up(mib, if mib <= 4000.0 { 100 } else { 1024 })
}

fn round_up(amount: f64, unit: i64) -> i64 {
    ((amount / unit as f64).ceil() as i64).max(1).saturating_mul(unit)
}
