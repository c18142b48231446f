//! How much of its allocation one run used, what it could have left free, and how far those figures can be trusted.

use super::granularity::{Granularity, entry, nodes};
use crate::engine::charged::ChargedRun;
use crate::model::cluster::Cluster;
use crate::model::request::is_gpu;
use crate::model::run::{OUT_OF_MEMORY, RESIZING, Source};
use crate::model::settings::Settings;
use crate::model::time::Window;
use crate::model::tres::{BILLING, CPU, GPU, MEM, Tres};
use crate::policy::billing;

/// A job that is not confined can use more than it was given. Beyond this many times, the figure is taken for a fault.
pub const MOST_PLAUSIBLE: f64 = 3.0;
const MOST_KIB_A_GPU: i64 = 1 << 30;
const MOST_WATTS_A_NODE: f64 = 1e5;
/// Times are whole seconds, so the briefest runs can seem to use far more than they had.
const SHORTEST_JUDGED: f64 = 60.0;
/// The states of a run whose processes were killed.
const KILLED: [&str; 7] = ["CANCELLED", "TIMEOUT", "PREEMPTED", "REQUEUED", "NODE_FAIL", OUT_OF_MEMORY, "DEADLINE"];

/// For the whole run. The efficiencies are parts of the allocation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Used {
    /// CPU time over CPUs times elapsed time, as seff has it.
    pub cpu: Option<f64>,
    /// The largest step's peak over the memory allocated, as seff has it.
    pub memory: Option<f64>,
    /// The busiest samples, and not a mean.
    pub gpu_peak: Option<f64>,
    pub gpu_kib: Option<i64>,
    /// Those of the run's whole nodes. It is the job's own figure, since steps that overlap count the same joules.
    pub joules: Option<f64>,
    /// What its owner could have left free. Each is 0 without the efficiency that it rests on.
    pub spare_cpus: i64,
    pub spare_mib: f64,
    /// Slurm has a figure that cannot be right, and it is not among the above.
    pub is_implausible: bool,
    pub doubt: Option<Undercount>,
}

/// Why Slurm may have missed some of what a run used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undercount {
    /// The CPU time of a killed step's children can be lost.
    Killed,
    /// Either the other nodes were idle, or the work on them was started without srun.
    FirstNodeOnly,
}

impl Used {
    pub fn of(run: &ChargedRun, cluster: &Cluster) -> Self {
        let (fields, priced, mut used) = (run.fields, run.priced, Self::default());
        let (cpu_seconds, peak_kib) = figures(run);
        let joules = entry(fields.tres_used(), "energy").filter(|&joules| joules > 0.0);
        let most_joules = MOST_WATTS_A_NODE * nodes(run) as f64 * (run.span.seconds() as f64).max(SHORTEST_JUDGED);
        used.joules = used.up_to(joules, most_joules);
        if (cpu_seconds.is_none() && peak_kib.is_none()) || is_resized(run) {
            return used;
        }
        let (settings, elapsed) = (cluster.settings.at(run.span.from), run.active_seconds(Window::ALWAYS));
        let (cpus, mib) = (priced.cpus as f64, priced.count(MEM));
        let part = |used: Option<f64>, held: f64| used.filter(|_| held > 0.0).map(|used| used / held);
        used.cpu = used.up_to(part(cpu_seconds, cpus * elapsed), MOST_PLAUSIBLE * (SHORTEST_JUDGED / elapsed).max(1.0));
        used.memory = used.up_to(part(peak_kib, mib * 1024.0), MOST_PLAUSIBLE);
        if priced.gpus > 0 {
            used.read_gpus(run, settings);
        }
        let ran_out = fields.oom_steps() > Some(0) || fields.state() == OUT_OF_MEMORY;
        used.doubt = if nodes(run) > 1 && fields.step_nodes() == Some(0) {
            Some(Undercount::FirstNodeOnly)
        } else {
            (ran_out || KILLED.contains(&fields.state())).then_some(Undercount::Killed)
        };
        let needed_mib = used.memory.filter(|_| !ran_out).map_or(mib, |part| needed_mib(run, part * mib).min(mib));
        let granularity = Granularity::of(run, settings);
        used.spare_cpus = used.cpu.map_or(0, |part| granularity.spare_cpus(run, part * cpus, needed_mib));
        used.spare_mib = if granularity.has_whole_nodes { 0.0 } else { mib - needed_mib };
        used
    }

    /// `figure`, unless it is above what can be right.
    fn up_to(&mut self, figure: Option<f64>, most: f64) -> Option<f64> {
        self.is_implausible |= figure > Some(most);
        figure.filter(|&figure| figure <= most)
    }

    fn read_gpus(&mut self, run: &ChargedRun, settings: &Settings) {
        let (gpus, kib) = (run.priced.gpus, run.fields.peak_gpu_mem_kib());
        let part = run.fields.peak_gpu_percent().map(|percent| percent as f64 / (100.0 * gpus as f64));
        // Tasks that share a GPU each have their own peak, so the sum can be a little too high.
        self.gpu_peak = self.up_to(part, MOST_PLAUSIBLE).map(|part| part.min(1.0));
        if self.gpu_peak == Some(0.0) && may_be_slices(run, settings, kib > Some(0)) {
            self.gpu_peak = None;
        }
        let most_kib = MOST_KIB_A_GPU.saturating_mul(gpus) as f64;
        self.gpu_kib = self.up_to(kib.map(|kib| kib as f64), most_kib).and(kib);
        self.gpu_kib = self.gpu_kib.filter(|&kib| kib > 0 || self.gpu_peak.is_some());
    }

    /// The part of the run's charge that its owner could surely have saved.
    pub fn idle_part(&self, run: &ChargedRun, cluster: &Cluster) -> Option<f64> {
        self.cpu.filter(|_| self.doubt.is_none())?;
        let (priced, settings) = (run.priced, cluster.settings.at(run.span.from));
        // A low peak does not show that fewer GPUs would have done.
        let needs_gpus = priced.gpus > 0 && self.gpu_peak != Some(0.0);
        let weights = settings.partitions.get(run.fields.partition()).map(|partition| &partition.billing_weights);
        if let Some(weights) = weights.filter(|weights| !weights.0.is_empty() && !priced.rate.is_stored) {
            let mut needed = priced.tres.clone();
            needed.add(CPU, -self.spare_cpus);
            needed.add(MEM, -(self.spare_mib as i64));
            needed.0.retain(|name, _| needs_gpus || !is_gpu(name));
            let saved = 1.0 - billing::weighted(&needed, weights, settings) / priced.rate.per_second;
            return (priced.rate.per_second > 0.0).then(|| saved.clamp(0.0, 1.0));
        }
        let of_cpus = self.spare_cpus as f64 / priced.cpus as f64;
        let of_memory = if priced.count(MEM) > 0.0 { self.spare_mib / priced.count(MEM) } else { 1.0 };
        Some(match priced.rate.is_stored {
            // The weights are not known, so only the part in which every resource was spare is sure.
            true if needs_gpus => 0.0,
            true => of_cpus.min(of_memory),
            // Under MAX_TRES, memory that comes with the CPUs can cost just as much as they do.
            false if settings.assumed && priced.tres.get(BILLING).is_some() && self.memory.is_some() => {
                of_cpus.min(of_memory)
            }
            false => of_cpus,
        })
    }
}

/// The least memory that the run could have asked for: steps side by side add up, and each node or task gets as much
/// as the fullest.
fn needed_mib(run: &ChargedRun, peak_mib: f64) -> f64 {
    let fields = run.fields;
    let times = |kib: Option<i64>, count: Option<i64>| Some(kib? as f64 / 1024.0 * count? as f64);
    let by_node = times(fields.node_mem_kib(), Some(nodes(run)));
    let tasks = fields.step_tasks().filter(|&tasks| tasks > 0 && fields.parallel_steps() == Some(1));
    let by_task = times(fields.task_mem_kib(), tasks);
    by_node.into_iter().chain(by_task).reduce(f64::min).unwrap_or(0.0).max(peak_mib)
}

/// Whether the run's GPUs can have been MIG slices, for which Slurm stores a utilisation of 0.
fn may_be_slices(run: &ChargedRun, settings: &Settings, holds_memory: bool) -> bool {
    // NVIDIA names a slice by its engines and its memory: `3g.20gb`.
    let is_slice = |name: &str| {
        name.as_bytes().windows(4).any(|four| matches!(four, [b'0'..=b'9', b'g', b'.' | b'_', b'0'..=b'9']))
    };
    let by_type = |tres: &Tres| {
        let types = tres.iter().map(|(name, _)| name).filter(|name| is_gpu(name) && *name != GPU);
        types.map(is_slice).max()
    };
    let kinds = settings.partitions.get(run.fields.partition()).into_iter().flat_map(|partition| &partition.nodes);
    by_type(&run.priced.tres).or_else(|| kinds.filter_map(|kind| by_type(&kind.tres)).max()).unwrap_or(holds_memory)
}

/// CPU time in seconds and peak memory in KiB, as they were recorded. PBS has them in the job's own record.
pub fn figures(run: &ChargedRun) -> (Option<f64>, Option<f64>) {
    let fields = run.fields;
    match (fields.used_cpu_ms(), fields.peak_mem_kib()) {
        (None, None) if !fields.tres_used().is_empty() && fields.is_from(Source::Pbs) => {
            let memory = entry(fields.tres_used(), MEM).filter(|&kib| kib > 0.0);
            (entry(fields.tres_used(), "cput").filter(|&seconds| seconds > 0.0 || memory.is_some()), memory)
        }
        (ms, kib) => (ms.map(|ms| ms as f64 / 1000.0), kib.map(|kib| kib as f64)),
    }
}

/// A resize ends the job's row, and Slurm then loses the figures of every step that was running.
pub fn is_resized(run: &ChargedRun) -> bool {
    run.is_resumed || run.fields.state() == RESIZING
}
