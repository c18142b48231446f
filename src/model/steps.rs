//! What a run's steps used. The store keeps these sums with the run, and not the steps themselves.

use super::run::StepSums;
use super::time::{Time, Window};

/// The names under which Slurm gathers figures on GPUs.
pub const GPU_UTIL: &str = "gres/gpuutil";
pub const GPU_MEM: &str = "gres/gpumem";

/// The states of a step that never reported. sacct gives such a step its job's state and end.
pub const UNFINISHED: [&str; 4] = ["RUNNING", "SUSPENDED", "RESIZING", "NODE_FAIL"];

/// Slurm samples every 30 seconds by default. A step that is over this soon may well have no figures, and has used little.
const BRIEF_SECONDS: i64 = 60;
/// Some 30,000 years.
const MOST_CPU_MS: i64 = 1_000_000_000_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StepKind {
    /// The batch script, or the shell of an interactive job: one task on the first node.
    Script,
    /// It spans the job, and holds the ssh sessions that the job has adopted.
    Extern,
    /// Started by srun.
    #[default]
    Launched,
}

impl StepKind {
    /// By what follows the dot in `123.batch`.
    pub fn named(name: &str) -> Self {
        match name {
            "batch" | "interactive" => Self::Script,
            "extern" => Self::Extern,
            _ => Self::Launched,
        }
    }
}

/// One step, with its figures as Slurm gives them. Memory is in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Step {
    pub kind: StepKind,
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// Its figures are still to come, or cannot be read.
    pub is_incomplete: bool,
    pub is_out_of_memory: bool,
    pub nodes: Option<i64>,
    pub tasks: Option<i64>,
    /// User and system time.
    pub cpu_micros: Option<i64>,
    pub totals: TaskTotals,
    /// MaxRSS
    pub largest_task: Option<i64>,
}

/// `TRESUsageInTot`: CPU time at the last sample, and each task's peaks, added up over the tasks.
#[derive(Debug, Clone, Copy, Default)]
pub struct TaskTotals {
    pub cpu_ms: Option<i64>,
    pub mem: Option<i64>,
    pub gpu_percent: Option<i64>,
    pub gpu_mem: Option<i64>,
}

impl Step {
    /// Where Slurm gathers nothing it stores zeros, so a zero counts only beside a figure that is not one.
    fn used_micros(&self) -> Option<i64> {
        // A sample that has wrapped around would hide a sound figure.
        let sampled = self.totals.cpu_ms.filter(|&ms| ms < MOST_CPU_MS || self.cpu_micros <= Some(0));
        // The last sample is higher only where user and system time were lost: in some killed steps, and in early
        // releases of 25.05 and 25.11.
        let used = self.cpu_micros.max(sampled.map(|ms| ms.saturating_mul(1000)));
        used.filter(|&micros| micros > 0 || self.memory().is_some())
    }

    fn tasks(&self) -> Option<i64> {
        self.tasks.filter(|&tasks| tasks > 0).or((self.kind == StepKind::Script).then_some(1))
    }

    /// As seff has it from 24.11. Without the total, it is the largest task times the tasks, as in earlier releases.
    fn memory(&self) -> Option<i64> {
        let estimate = || Some(self.largest_task?.saturating_mul(self.tasks()?));
        self.totals.mem.or_else(estimate).filter(|&bytes| bytes > 0)
    }

    /// The most that it can have held on one node. Slurm fills one node before the next, so each of the others may have
    /// had a single task.
    fn memory_on_a_node(&self) -> Option<i64> {
        let all = self.memory()?;
        let (Some(largest @ 1..), Some(tasks), Some(nodes @ 2..)) = (self.largest_task, self.tasks(), self.nodes)
        else {
            return Some(all);
        };
        Some(all.min(largest.saturating_mul((tasks - nodes).max(0) + 1)))
    }

    /// The memory of its largest task, or else of all its tasks.
    fn memory_of_a_task(&self) -> Option<i64> {
        self.largest_task.filter(|&bytes| bytes > 0).or(self.memory())
    }

    fn is_launched(&self) -> bool {
        self.kind == StepKind::Launched
    }

    fn span(&self) -> Option<Window> {
        Some(Window::new(self.start?, self.end?))
    }
}

/// The sums for a run that has ended. A figure that would leave out a part of the work is unknown.
pub fn sum_up(steps: &[Step]) -> StepSums {
    let own = || steps.iter().filter(|step| step.kind != StepKind::Extern);
    let is_known = |figure: fn(&Step) -> Option<i64>| {
        let is_brief = |step: &Step| step.span().is_some_and(|span| span.seconds() <= BRIEF_SECONDS);
        let is_gap = |step: &Step| {
            step.is_incomplete || (step.kind == StepKind::Launched && figure(step).is_none() && !is_brief(step))
        };
        // The extern step alone tells only of a job that had no other.
        !own().any(is_gap) && (own().any(|step| figure(step).is_some()) || own().next().is_none())
    };
    let (has_cpu, has_memory) = (is_known(Step::used_micros), is_known(Step::memory));
    let largest = |figure: fn(&Step) -> Option<i64>| steps.iter().filter_map(figure).max();
    let kib = |bytes: Option<i64>| bytes.map(|bytes| bytes.saturating_add(1023) / 1024);
    let micros = steps.iter().filter_map(Step::used_micros).reduce(i64::saturating_add);
    let launched = || steps.iter().filter(|step| step.is_launched());
    // A step that ends as it starts has run before the next, or after the last.
    let one_if_it_lasts =
        |step: &Step| step.is_launched().then(|| step.span().is_none_or(|span| span.seconds() > 0).into());
    let parallel = most_at_once(steps, one_if_it_lasts).map_or(0, |count| count.max(1));
    StepSums {
        steps: Some(steps.len() as i64),
        step_nodes: own()
            .filter_map(|step| if step.kind == StepKind::Script { Some(0) } else { step.nodes.or(Some(1)) })
            .max(),
        used_cpu_ms: micros.filter(|_| has_cpu).map(|micros| micros.saturating_add(500) / 1000),
        peak_mem_kib: kib(largest(Step::memory).filter(|_| has_memory)),
        node_mem_kib: kib(most_at_once(steps, Step::memory_on_a_node).filter(|_| has_memory)),
        peak_gpu_percent: most_at_once(steps, |step| step.totals.gpu_percent).filter(|_| has_cpu),
        peak_gpu_mem_kib: kib(most_at_once(steps, |step| step.totals.gpu_mem).filter(|_| has_cpu)),
        step_tasks: launched().try_fold(0, |most, step| Some(step.tasks()?.max(most))),
        parallel_steps: Some(parallel),
        task_mem_kib: kib(most_at_once(steps, Step::memory_of_a_task).filter(|_| has_memory)),
        oom_steps: Some(steps.iter().filter(|step| step.is_out_of_memory).count() as i64),
    }
}

/// The highest sum of `figure` over steps that ran at the same time, as if they had reached their peaks together.
fn most_at_once(steps: &[Step], figure: impl Fn(&Step) -> Option<i64>) -> Option<i64> {
    let mut figures = steps.iter().filter_map(&figure);
    let first = figures.next()?;
    if figures.next().is_none() {
        return Some(first);
    }
    // Times are in half seconds, so that a step that ends as it starts lasts a little.
    let mut changes = Vec::with_capacity(2 * steps.len());
    for step in steps {
        let Some(amount) = figure(step) else { continue };
        let Window { from, to } = step.span().unwrap_or(Window::ALWAYS);
        changes.extend([(2 * from.0, i128::from(amount)), ((2 * to.0).max(2 * from.0 + 1), -i128::from(amount))]);
    }
    changes.sort_unstable();
    let (mut held, mut most) = (0, None);
    for (_, change) in changes {
        held += change;
        most = most.max(Some(held));
    }
    most.map(|most| i64::try_from(most).unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests {
    use super::StepKind::*;
    use super::*;

    fn step(kind: StepKind, [start, end]: [i64; 2], cpu_seconds: i64, mem_kib: i64) -> Step {
        let totals = TaskTotals { mem: Some(mem_kib * 1024), ..TaskTotals::default() };
        let (start, end, cpu_micros) = (Some(Time(start)), Some(Time(end)), Some(cpu_seconds * 1_000_000));
        Step { kind, start, end, cpu_micros, totals, ..Step::default() }
    }

    /// CPU time, the largest step's memory, and the most on a node.
    fn used(steps: &[Step]) -> [Option<i64>; 3] {
        let sums = sum_up(steps);
        [sums.used_cpu_ms, sums.peak_mem_kib, sums.node_mem_kib]
    }

    #[test]
    fn only_steps_that_overlap_add_up_in_memory() {
        let (script, first) = (step(Script, [0, 900], 1, 5), step(Launched, [0, 400], 10, 100));
        assert_eq!(used(&[script, first, step(Launched, [400, 900], 20, 70)]), [Some(31_000), Some(100), Some(105)]);
        assert_eq!(used(&[script, first, step(Launched, [399, 900], 20, 70)]), [Some(31_000), Some(100), Some(175)]);
        assert_eq!(used(&[script, step(Launched, [7, 7], 0, 70)]), [Some(1000), Some(70), Some(75)]);
    }

    #[test]
    fn a_node_can_hold_all_the_tasks_but_one_for_each_other_node() {
        let uneven =
            Step { nodes: Some(2), tasks: Some(5), largest_task: Some(22 << 10), ..step(Launched, [0, 9], 1, 100) };
        assert_eq!(used(&[uneven]), [Some(1000), Some(100), Some(88)]);
    }

    #[test]
    fn a_run_is_unknown_if_a_part_of_its_work_is() {
        let (script, idle) = (step(Script, [0, 900], 1, 5), step(Extern, [0, 900], 1, 1));
        assert_eq!(used(&[step(Script, [0, 900], 0, 0)]), [None; 3]);
        assert_eq!(used(&[step(Script, [0, 900], 0, 0), idle]), [None; 3]);
        assert_eq!(used(&[script, step(Launched, [0, 900], 0, 0)]), [None; 3]);
        assert_eq!(used(&[script, Step { is_incomplete: true, ..Step::default() }]), [None; 3]);
        assert_eq!(used(&[script, step(Launched, [0, 2], 0, 0)]), [Some(1000), Some(5), Some(5)]);
        assert_eq!(used(&[idle]), [Some(1000), Some(1), Some(1)]);
    }
}
