//! How much of its allocation one run used, and how far that figure can be trusted.

use crate::engine::charged::ChargedRun;
use crate::model::run::{RESIZING, Source};
use crate::model::time::Window;
use crate::model::tres::{MEM, NODE};

/// A job that is not confined can use more than it was given. Beyond this many times, the figure is taken for a fault.
pub const MOST_PLAUSIBLE: f64 = 3.0;
/// Times are whole seconds, so the briefest runs can seem to use far more than they had.
const SHORTEST_JUDGED: f64 = 60.0;
/// The states of a run whose processes were killed.
const KILLED: [&str; 7] = ["CANCELLED", "TIMEOUT", "PREEMPTED", "REQUEUED", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"];

/// Parts of the allocation, for the whole run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Used {
    /// CPU time over CPUs times elapsed time, as seff has it.
    pub cpu: Option<f64>,
    /// The largest step's peak over the memory allocated, as seff has it.
    pub memory: Option<f64>,
    /// The busiest sample, and not a mean.
    pub gpu_peak: Option<f64>,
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
    #[inline]
    pub fn of(run: &ChargedRun) -> Self {
        let (cpu_seconds, peak_kib) = figures(run);
        if (cpu_seconds.is_none() && peak_kib.is_none()) || is_resized(run) {
            return Self::default();
        }
        let (fields, elapsed) = (run.fields, run.active_seconds(Window::ALWAYS));
        let part = |used: Option<f64>, held: f64| used.filter(|_| held > 0.0).map(|used| used / held);
        let cpu = part(cpu_seconds, run.priced.cpus as f64 * elapsed);
        let memory = part(peak_kib, run.priced.count(MEM) * 1024.0);
        let is_odd_cpu = cpu.is_some_and(|cpu| cpu * elapsed > MOST_PLAUSIBLE * elapsed.max(SHORTEST_JUDGED));
        let is_odd_memory = memory.is_some_and(|memory| memory > MOST_PLAUSIBLE);
        let gpu_percent = if run.priced.gpus > 0 { fields.peak_gpu_percent() } else { None };
        Self {
            cpu: cpu.filter(|_| !is_odd_cpu),
            memory: memory.filter(|_| !is_odd_memory),
            gpu_peak: part(gpu_percent.map(|percent| percent as f64), 100.0 * run.priced.gpus as f64),
            is_implausible: is_odd_cpu || is_odd_memory,
            doubt: if run.priced.count(NODE) > 1.0 && fields.step_nodes() == Some(0) {
                Some(Undercount::FirstNodeOnly)
            } else {
                KILLED.contains(&fields.state()).then_some(Undercount::Killed)
            },
        }
    }

    /// The part of the run's charge that surely bought nothing. Where more than CPUs is charged for, that is only
    /// the part in which every resource was idle.
    pub fn idle_part(&self, run: &ChargedRun) -> Option<f64> {
        let mut busiest = self.cpu.filter(|_| self.doubt.is_none())?;
        if run.priced.rate.per_second != run.priced.cpus as f64 {
            busiest = busiest.max(self.memory.unwrap_or(0.0));
            busiest = busiest.max(if run.priced.gpus > 0 { self.gpu_peak? } else { 0.0 });
        }
        Some((1.0 - busiest).max(0.0))
    }
}

/// CPU time in seconds and peak memory in KiB, as they were recorded. PBS has them in the job's own record.
#[inline]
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

/// The joules of the run's whole nodes. It is the job's own figure, since steps that overlap count the same joules.
#[inline]
pub fn joules(run: &ChargedRun) -> Option<f64> {
    entry(run.fields.tres_used(), "energy").filter(|&joules| joules > 0.0)
}

#[inline]
fn entry(tres: &str, name: &str) -> Option<f64> {
    if tres.is_empty() {
        return None;
    }
    tres.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}
