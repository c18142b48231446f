//! What runs used of what they held, by the keys of `usage`.

pub mod advice;
mod granularity;
pub mod job;
mod run;
pub mod used;
pub mod words;

use self::used::Used;
use super::Question;
use super::groups::{Group, GroupSums, group_by};
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::tres::MEM;

/// A figure of memory that rests on less of a group's CPU-hours than this would say nothing of the group.
const LEAST_MEASURED: f64 = 0.01;

/// The groups with any run, in order of their names. They are those of `usage`, with the same runs and CPU time.
pub fn efficiency(data: &ClusterData, question: &Question) -> Result<Vec<Group<EfficiencySums>>> {
    group_by(data, question, question.window.to, |sums: &mut EfficiencySums, run, stretch| {
        sums.add(run, &Used::of(run, &data.cluster), run.active_seconds(stretch));
    })
}

/// The places in `EfficiencySums`. Amounts are multiplied by seconds, so a run weighs by its size and its length.
#[derive(Clone, Copy)]
enum Sum {
    Runs,
    MeasuredRuns,
    ImplausibleRuns,
    Cpu,
    MeasuredCpu,
    UsedCpu,
    IdleCpu,
    DoubtfulCpu,
    UnavoidableCpu,
    CpuWithMemory,
    CpuWithEnergy,
    MeasuredMemory,
    PeakMemory,
    UnusedMemory,
    Gpu,
    MeasuredGpu,
    PeakGpu,
    Joules,
}

const WIDTH: usize = Sum::Joules as usize + 1;

/// Over any number of runs. Each figure is of those runs that have it, and `None` if none has.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct EfficiencySums([f64; WIDTH]);

impl GroupSums for EfficiencySums {
    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, other)| *sum += other);
    }
}

impl EfficiencySums {
    /// `seconds` are the run's active ones in the time that the sums are for. Slurm has only a total for each run, so
    /// what it used is spread evenly over its time.
    pub fn add(&mut self, run: &ChargedRun, used: &Used, seconds: f64) {
        let mut add = |sum: Sum, amount: f64| self.0[sum as usize] += amount;
        let [cpu, gpu, memory] =
            [run.priced.cpus as f64, run.priced.gpus as f64, run.priced.count(MEM)].map(|held| held * seconds);
        add(Sum::Runs, 1.0);
        add(Sum::MeasuredRuns, used.cpu.or(used.memory).is_some().into());
        add(Sum::ImplausibleRuns, used.is_implausible.into());
        add(Sum::Cpu, cpu);
        add(Sum::Gpu, gpu);
        if let Some(part) = used.cpu {
            let idle = used.spare_cpus as f64 * seconds;
            add(Sum::MeasuredCpu, cpu);
            add(Sum::UsedCpu, part * cpu);
            add(Sum::IdleCpu, idle);
            add(Sum::DoubtfulCpu, if used.doubt.is_some() { idle } else { 0.0 });
            add(Sum::UnavoidableCpu, ((1.0 - part) * cpu - idle).max(0.0));
        }
        if let Some(part) = used.memory {
            add(Sum::CpuWithMemory, cpu);
            add(Sum::MeasuredMemory, memory);
            add(Sum::PeakMemory, part * memory);
            add(Sum::UnusedMemory, used.spare_mib * seconds);
        }
        if let Some(part) = used.gpu_peak {
            add(Sum::MeasuredGpu, gpu);
            add(Sum::PeakGpu, part * gpu);
        }
        if let Some(joules) = used.joules.filter(|_| seconds > 0.0) {
            add(Sum::CpuWithEnergy, cpu);
            add(Sum::Joules, joules * seconds / run.active_seconds(Window::ALWAYS));
        }
    }

    /// For sums over several windows, so that a run which began before this one counts once.
    pub fn forget_runs(&mut self) {
        [Sum::Runs, Sum::MeasuredRuns, Sum::ImplausibleRuns].into_iter().for_each(|sum| self.0[sum as usize] = 0.0);
    }

    fn get(&self, sum: Sum) -> f64 {
        self.0[sum as usize]
    }

    fn if_any(&self, sum: Sum, measured: Sum) -> Option<f64> {
        (self.get(measured) > 0.0).then(|| self.get(sum))
    }

    fn ratio(&self, part: Sum, whole: Sum) -> Option<f64> {
        self.if_any(part, whole).map(|part| part / self.get(whole))
    }

    pub fn runs(&self) -> usize {
        self.get(Sum::Runs) as usize
    }

    /// Those with a figure for CPU time or for memory.
    pub fn measured_runs(&self) -> usize {
        self.get(Sum::MeasuredRuns) as usize
    }

    /// Those with a figure that was left out, since it cannot be right.
    pub fn implausible_runs(&self) -> usize {
        self.get(Sum::ImplausibleRuns) as usize
    }

    /// Allocated to all the runs, measured or not.
    pub fn cpu_seconds(&self) -> f64 {
        self.get(Sum::Cpu)
    }

    pub fn measured_cpu_seconds(&self) -> f64 {
        self.get(Sum::MeasuredCpu)
    }

    /// The part of `cpu_seconds` that is of measured runs.
    pub fn measured_part(&self) -> Option<f64> {
        self.ratio(Sum::MeasuredCpu, Sum::Cpu)
    }

    pub fn used_cpu_seconds(&self) -> Option<f64> {
        self.if_any(Sum::UsedCpu, Sum::MeasuredCpu)
    }

    /// What the runs could have left free. One that used more than it was given does not make up for another.
    pub fn idle_cpu_seconds(&self) -> Option<f64> {
        self.if_any(Sum::IdleCpu, Sum::MeasuredCpu)
    }

    /// The idle time of the runs in which Slurm may have missed some work.
    pub fn doubtful_cpu_seconds(&self) -> Option<f64> {
        self.if_any(Sum::DoubtfulCpu, Sum::MeasuredCpu)
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        self.ratio(Sum::UsedCpu, Sum::MeasuredCpu)
    }

    /// Unused, but in parts of a CPU, core or node that the runs needed.
    pub fn unavoidable_cpu_seconds(&self) -> Option<f64> {
        self.if_any(Sum::UnavoidableCpu, Sum::MeasuredCpu)
    }

    /// The part of `cpu_seconds` that is of runs with a figure for memory.
    pub fn memory_measured_part(&self) -> Option<f64> {
        self.ratio(Sum::CpuWithMemory, Sum::Cpu)
    }

    pub fn energy_measured_part(&self) -> Option<f64> {
        self.ratio(Sum::CpuWithEnergy, Sum::Cpu)
    }

    pub fn gpu_measured_part(&self) -> Option<f64> {
        self.ratio(Sum::MeasuredGpu, Sum::Gpu)
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        self.ratio(Sum::PeakMemory, Sum::MeasuredMemory).filter(|_| self.memory_measured_part() >= Some(LEAST_MEASURED))
    }

    /// The memory that each run could have left free, times the run's time.
    pub fn unused_mib_seconds(&self) -> Option<f64> {
        self.if_any(Sum::UnusedMemory, Sum::MeasuredMemory)
    }

    pub fn gpu_seconds(&self) -> f64 {
        self.get(Sum::Gpu)
    }

    pub fn measured_gpu_seconds(&self) -> f64 {
        self.get(Sum::MeasuredGpu)
    }

    /// The mean of the runs' busiest samples. The GPUs' real utilisation is lower, by an unknown amount.
    pub fn gpu_peak(&self) -> Option<f64> {
        self.ratio(Sum::PeakGpu, Sum::MeasuredGpu)
    }

    pub fn joules(&self) -> Option<f64> {
        self.if_any(Sum::Joules, Sum::Joules)
    }
}
