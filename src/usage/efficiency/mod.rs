//! What runs used of what they held, by the keys of `usage`.

pub mod job;
pub mod used;
pub mod words;

use self::used::Used;
use super::Question;
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::tres::MEM;

#[derive(Debug, Clone, PartialEq)]
pub struct EfficiencyGroup {
    /// In the order of the question's keys.
    pub names: Vec<Text>,
    /// The question's window, or the part of it in the group's period.
    pub window: Window,
    pub sums: EfficiencySums,
}

/// The groups with any run, in order of their names. They are those of `usage`, with the same runs and CPU time.
pub fn efficiency(data: &ClusterData, question: &Question) -> Result<Vec<EfficiencyGroup>> {
    let group = |group: super::UsageGroup| EfficiencyGroup {
        names: group.names,
        window: group.window,
        sums: EfficiencySums(std::array::from_fn(|place| group.seconds[place])),
    };
    Ok(super::sums(data, question, WIDTH, add)?.into_iter().map(group).collect())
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
    MeasuredMemory,
    PeakMemory,
    UnusedMemory,
    Gpu,
    MeasuredGpu,
    PeakGpu,
    Joules,
}

const WIDTH: usize = Sum::Joules as usize + 1;

/// Slurm has only a total for each run, so what it used is spread evenly over its time.
#[inline]
fn add(sums: &mut [f64], run: &ChargedRun, seconds: f64) {
    let mut add = |sum: Sum, amount: f64| sums[sum as usize] += amount;
    let [cpu, gpu, memory] =
        [run.priced.cpus as f64, run.priced.gpus as f64, run.priced.count(MEM)].map(|held| held * seconds);
    let used = Used::of(run);
    add(Sum::Runs, 1.0);
    add(Sum::MeasuredRuns, used.cpu.or(used.memory).is_some().into());
    add(Sum::ImplausibleRuns, used.is_implausible.into());
    add(Sum::Cpu, cpu);
    add(Sum::Gpu, gpu);
    if let Some(part) = used.cpu {
        let idle = (1.0 - part).max(0.0) * cpu;
        add(Sum::MeasuredCpu, cpu);
        add(Sum::UsedCpu, part * cpu);
        add(Sum::IdleCpu, idle);
        add(Sum::DoubtfulCpu, if used.doubt.is_some() { idle } else { 0.0 });
    }
    if let Some(part) = used.memory {
        add(Sum::MeasuredMemory, memory);
        add(Sum::PeakMemory, part * memory);
        add(Sum::UnusedMemory, (1.0 - part).max(0.0) * memory);
    }
    if let Some(part) = used.gpu_peak {
        add(Sum::MeasuredGpu, gpu);
        add(Sum::PeakGpu, part * gpu);
    }
    if let Some(joules) = used::joules(run).filter(|_| seconds > 0.0) {
        add(Sum::Joules, joules * seconds / run.active_seconds(Window::ALWAYS));
    }
}

/// Over any number of runs. Each figure is of those runs that have it, and `None` if none has.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct EfficiencySums([f64; WIDTH]);

impl EfficiencySums {
    /// `seconds` are the run's active ones in the time that the sums are for.
    #[inline]
    pub fn add(&mut self, run: &ChargedRun, seconds: f64) {
        add(&mut self.0, run, seconds);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, other)| *sum += other);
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

    /// A run that used more than it was given does not make up for another.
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

    pub fn memory_efficiency(&self) -> Option<f64> {
        self.ratio(Sum::PeakMemory, Sum::MeasuredMemory)
    }

    /// The memory above each run's peak, times the run's time.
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
