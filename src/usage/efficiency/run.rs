//! One run of a job, with all that is known of its request and its use.

use super::granularity::{Granularity, asked_cpus};
use super::used::{self, Used};
use crate::engine::charged::ChargedRun;
use crate::model::cluster::Cluster;
use crate::model::run::{OUT_OF_MEMORY, Run, Source};
use crate::model::run_fields::RunFields;
use crate::model::time::Window;

pub struct MeasuredRun {
    pub run: Run,
    pub used: Used,
    pub granularity: Granularity,
    /// Without suspensions.
    pub seconds: f64,
    pub is_resized: bool,
    /// As recorded, even where they cannot be right.
    pub cpu_seconds: Option<f64>,
    pub peak_kib: Option<f64>,
}

impl MeasuredRun {
    pub fn new(run: &Run, charged: &ChargedRun, cluster: &Cluster) -> Self {
        let (cpu_seconds, peak_kib) = used::figures(charged);
        Self {
            run: run.clone(),
            used: Used::of(charged, cluster),
            granularity: Granularity::of(charged, cluster.settings.at(charged.span.from)),
            seconds: charged.active_seconds(Window::ALWAYS),
            is_resized: used::is_resized(charged),
            cpu_seconds,
            peak_kib,
        }
    }

    /// Only a run that did all its work shows what that work needs. sacct's text need not have a state.
    pub fn is_whole(&self) -> bool {
        let is_complete = self.run.end.is_some() && ["COMPLETED", ""].contains(&self.run.state.as_str());
        is_complete && !self.is_resized && !self.ran_out_of_memory()
    }

    /// A script can carry on after one of its steps is killed, and the job's own state then does not tell.
    pub fn ran_out_of_memory(&self) -> bool {
        self.run.state == OUT_OF_MEMORY || self.run.oom_steps > Some(0)
    }

    pub fn ran_out_of_time(&self) -> bool {
        self.run.state == "TIMEOUT"
    }

    pub fn nodes(&self) -> i64 {
        self.run.nodes.unwrap_or(1).max(1)
    }

    pub fn held_cpus(&self) -> i64 {
        self.run.cpus.unwrap_or(1).max(1)
    }

    /// Slurm can give more: whole cores, or whole nodes.
    pub fn asked_cpus(&self) -> i64 {
        asked_cpus(&self.run).unwrap_or(i64::MAX).min(self.held_cpus())
    }

    /// On average.
    pub fn busy_cpus(&self) -> Option<f64> {
        Some(self.used.cpu? * self.held_cpus() as f64)
    }

    /// The job's tasks, if it ran one step of srun at a time. A script without srun is one task, unless the command
    /// line shows more.
    pub fn tasks(&self) -> Option<i64> {
        let of_steps = match self.run.step_nodes {
            _ if self.run.source == Source::Pbs => 1,
            Some(0) => 1,
            _ => self.run.step_tasks.filter(|_| self.run.parallel_steps <= Some(1))?,
        };
        let on_nodes = self.option("ntasks-per-node").map(|each| each.saturating_mul(self.nodes()));
        Some(of_steps.max(self.option("ntasks").or(on_nodes).unwrap_or(1))).filter(|&tasks| tasks >= self.nodes())
    }

    fn option(&self, name: &str) -> Option<i64> {
        self.run
            .scheduling_options()
            .split(' ')
            .find_map(|option| option.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    /// The most that one node can have held. PBS has only the total.
    pub fn node_kib(&self) -> Option<f64> {
        let kib =
            if self.run.source == Source::Pbs { self.peak_kib } else { self.run.node_mem_kib.map(|kib| kib as f64) };
        kib.filter(|_| self.used.memory.is_some())
    }
}
