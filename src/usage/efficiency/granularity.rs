//! The pieces in which the scheduler gave out a run's CPUs. Its owner could have left only whole pieces free.

use crate::engine::charged::ChargedRun;
use crate::model::request::Per;
use crate::model::run_fields::RunFields;
use crate::model::settings::{NodeKind, Settings};
use crate::model::tres::{CPU, MEM, NODE};

/// So that a job which kept 1.02 CPUs busy is not taken to need two.
const CPU_SLACK: f64 = 0.05;
/// The threads of a core where slurm.conf does not tell, and a job was given more than it asked for.
const USUAL_THREADS: i64 = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Granularity {
    /// The CPUs of a core.
    pub threads: i64,
    /// The CPUs that come together: those of a core, a socket or a node.
    pub unit: i64,
    /// Every job of the partition gets whole nodes.
    pub has_whole_nodes: bool,
    /// `MaxMemPerCPU`, above which memory brings more CPUs with it.
    pub most_mib_per_cpu: Option<i64>,
}

impl Granularity {
    pub fn of(run: &ChargedRun, settings: &Settings) -> Self {
        let (held, nodes) = (run.priced.cpus.max(1), nodes(run));
        let partition = settings.partitions.get(run.fields.partition());
        let kinds = partition.iter().flat_map(|partition| &partition.nodes);
        let is_possible = |kind: &&NodeKind| kind.cpus_per_unit > 0 && held % kind.cpus_per_unit == 0;
        // Of nodes that differ, those with the largest pieces blame the user least.
        let known = kinds.filter(is_possible).map(|kind| (kind.cpus_per_unit, kind.cpus_per_core.max(1))).max();
        let mut has_whole_nodes = settings.gives_whole_nodes(partition.unwrap_or(&Default::default()));
        let (unit, threads) = known.unwrap_or_else(|| {
            // Only the request tells: whole cores add a CPU on a node, or double the CPUs.
            let asked = asked_cpus(run.fields).unwrap_or(held).min(held);
            has_whole_nodes |= held - asked > nodes && held != asked.saturating_mul(USUAL_THREADS);
            if asked < held { (USUAL_THREADS, USUAL_THREADS) } else { (1, 1) }
        });
        let most_memory = partition.and_then(|partition| partition.max_memory).or(settings.max_memory);
        Self {
            threads,
            unit: if has_whole_nodes { (held / nodes).max(1) } else { unit },
            has_whole_nodes,
            most_mib_per_cpu: most_memory.filter(|most| most.per == Per::Cpu && most.count > 0).map(|most| most.count),
        }
    }

    /// The CPUs that `run` did not need for its `busy` threads, each on a core of its own, or for `needed_mib`.
    pub fn spare_cpus(&self, run: &ChargedRun, busy: f64, needed_mib: f64) -> i64 {
        let held = run.priced.cpus;
        let mut needed = busy_threads(busy, 1).saturating_mul(self.threads);
        if !self.has_whole_nodes {
            needed = needed.max(nodes(run).saturating_mul(self.unit));
        } else if run.priced.gpus > 0 {
            return 0;
        } else if needed_mib > 0.0 {
            needed = needed.max((held as f64 * needed_mib / run.priced.count(MEM)).ceil() as i64);
        }
        needed = needed.max(self.most_mib_per_cpu.map_or(0, |most| (needed_mib / most as f64).ceil() as i64));
        (held - self.rounded(needed.min(held))).max(0)
    }

    /// What a job is given that asks for `cpus`.
    pub fn rounded(&self, cpus: i64) -> i64 {
        divided_up(cpus, self.unit).saturating_mul(self.unit)
    }
}

/// The threads that each of `tasks` needs, if they kept `busy` CPUs busy between them.
pub fn busy_threads(busy: f64, tasks: i64) -> i64 {
    ((busy / tasks as f64 - CPU_SLACK).ceil() as i64).max(1)
}

pub fn asked_cpus(run: &dyn RunFields) -> Option<i64> {
    entry(run.tres_req(), CPU).map(|cpus| cpus as i64).or_else(|| run.cpus_req()).filter(|&cpus| cpus > 0)
}

pub fn divided_up(count: i64, by: i64) -> i64 {
    (count - 1) / by.max(1) + 1
}

pub fn nodes(run: &ChargedRun) -> i64 {
    (run.priced.count(NODE) as i64).max(1)
}

/// One count of a stored list of TRES, without the cost of reading them all.
pub fn entry(tres: &str, name: &str) -> Option<f64> {
    tres.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}
