//! What one job used, and what it should ask for next time.

use super::EfficiencySums;
use super::used::{self, Used};
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::model::error::Result;
use crate::model::run::{Run, Source};
use crate::model::time::{HOUR, MINUTE, Window};
use crate::model::tres::{CPU, MEM, Tres};

/// Samples can miss a peak, and the next input may be larger.
const MEMORY_MARGIN: f64 = 1.2;
const TIME_MARGIN: f64 = 1.5;
/// A smaller request is suggested only if it is at most this part of the old one.
const WORTH_CHANGING: f64 = 0.75;
/// So that a job which kept 1.02 CPUs busy is not told to ask for two.
const CPU_SLACK: f64 = 0.05;

pub const TIMEOUT: &str = "TIMEOUT";
pub const OUT_OF_MEMORY: &str = "OUT_OF_MEMORY";

/// A job, or all the tasks of an array.
pub struct JobEfficiency {
    /// As it was asked for.
    pub id: String,
    pub last: Run,
    /// Those that held resources for a second or more.
    pub runs: Vec<MeasuredRun>,
    pub sums: EfficiencySums,
    pub advice: Advice,
}

pub struct MeasuredRun {
    pub run: Run,
    pub used: Used,
    /// Without suspensions.
    pub seconds: f64,
    pub is_resized: bool,
    /// As recorded, even where they cannot be right.
    pub cpu_seconds: Option<f64>,
    pub peak_kib: Option<f64>,
}

/// Only what is worth changing. For an array, it is enough for the hungriest task.
#[derive(Debug, Default, PartialEq)]
pub struct Advice {
    pub cpus: Option<Adjustment>,
    /// MiB on each node.
    pub memory: Option<Adjustment>,
    /// Seconds.
    pub time: Option<Adjustment>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Adjustment {
    pub from: i64,
    pub to: i64,
}

impl JobEfficiency {
    pub fn new(data: &ClusterData, id: &str) -> Result<Self> {
        let mut all = job::find(data, id)?;
        let last = all[all.len() - 1].clone();
        // Once ids have wrapped around, someone else's job can have had this one.
        all.retain(|run| run.user == last.user);
        all.sort_by_key(|run| run.array_task_id);
        let charger = Charger::new(data.view()?, &data.overrides);
        let (mut runs, mut sums) = (Vec::new(), EfficiencySums::default());
        for run in &all {
            charger.each::<Run>([run], Window::ALWAYS, |charged| {
                let (seconds, (cpu_seconds, peak_kib)) =
                    (charged.active_seconds(Window::ALWAYS), used::figures(charged));
                sums.add(charged, seconds);
                let (used, is_resized) = (Used::of(charged), used::is_resized(charged));
                runs.push(MeasuredRun { run: run.clone(), used, seconds, is_resized, cpu_seconds, peak_kib });
            });
        }
        let job = Self { id: id.trim().to_owned(), last, runs, sums, advice: Advice::default() };
        Ok(if job.is_mixed() { job } else { Self { advice: advise(&job.runs), ..job } })
    }

    /// The parts of a heterogeneous job each have a request of their own.
    pub fn is_mixed(&self) -> bool {
        self.runs.windows(2).any(|pair| pair[0].run.het_offset != pair[1].run.het_offset)
    }

    /// The highest of a figure over the runs that have it.
    pub fn highest(&self, figure: impl Fn(&MeasuredRun) -> Option<f64>) -> Option<f64> {
        self.runs.iter().filter_map(figure).reduce(f64::max)
    }
}

impl MeasuredRun {
    /// Only a run that did all its work shows what that work needs. sacct's text need not have a state.
    pub fn is_whole(&self) -> bool {
        self.run.end.is_some() && ["COMPLETED", ""].contains(&self.run.state.as_str()) && !self.is_resized
    }

    pub fn nodes(&self) -> i64 {
        self.run.nodes.unwrap_or(1).max(1)
    }

    /// What the job asked for. Slurm can give more: whole cores, or whole nodes.
    pub fn asked(&self, tres: &str) -> Option<i64> {
        let held = if tres == CPU { self.run.cpus } else { self.run.mem_mib }?;
        Some(Tres::from_stored(&self.run.tres_req).get(tres).filter(|&asked| asked > 0).unwrap_or(held).min(held))
    }

    /// PBS has only the total, which on several nodes is more than any one held.
    pub fn node_kib(&self) -> Option<f64> {
        let kib =
            if self.run.source == Source::Pbs { self.peak_kib } else { self.run.node_mem_kib.map(|kib| kib as f64) };
        kib.filter(|_| self.used.memory.is_some())
    }
}

fn advise(runs: &[MeasuredRun]) -> Advice {
    let ended_by = |state: &str| runs.iter().rfind(|one| one.run.state == state);
    let doubled = |from: i64| Adjustment { from, to: from.saturating_mul(2) };
    let on_a_node = |one: &MeasuredRun| Some(one.asked(MEM)? / one.nodes());
    // The most that any run needed, against what a whole run without doubts asked for.
    let lowered = |asked: &dyn Fn(&MeasuredRun) -> Option<i64>, needed: &dyn Fn(&MeasuredRun) -> Option<i64>| {
        let model = runs.iter().rfind(|one| one.is_whole() && needed(one).is_some())?;
        let change = Adjustment { from: asked(model)?, to: runs.iter().filter_map(needed).max()? };
        Some(change).filter(|change| change.to as f64 <= WORTH_CHANGING * change.from as f64)
    };
    let sure = |one: &MeasuredRun| one.used.doubt != Some(used::Undercount::FirstNodeOnly);
    let cpus = |one: &MeasuredRun| {
        let busy = one.used.cpu.filter(|_| sure(one))? * one.run.cpus? as f64;
        Some(((busy - CPU_SLACK).ceil() as i64).max(one.nodes()))
    };
    let memory = |one: &MeasuredRun| {
        let mib = one.node_kib().filter(|_| sure(one))? / 1024.0 * MEMORY_MARGIN;
        Some(round_up(mib, if mib <= 1000.0 { 100 } else { 1024 }))
    };
    let time = |one: &MeasuredRun| {
        let seconds = one.seconds * TIME_MARGIN;
        Some(round_up(seconds, if seconds <= HOUR as f64 { 10 * MINUTE } else { HOUR }))
    };
    Advice {
        cpus: lowered(&|one| one.asked(CPU), &cpus),
        memory: match ended_by(OUT_OF_MEMORY) {
            Some(one) => one.run.mem_mib.map(|mib| doubled(mib / one.nodes())),
            None => lowered(&on_a_node, &memory),
        },
        time: match ended_by(TIMEOUT) {
            Some(one) => one.run.time_limit_seconds.map(doubled),
            // A task that still runs may need longer than any so far.
            None if runs.iter().any(|one| one.run.end.is_none()) => None,
            None => lowered(&|one| one.run.time_limit_seconds, &time),
        },
    }
}

fn round_up(amount: f64, unit: i64) -> i64 {
    ((amount / unit as f64).ceil() as i64).max(1).saturating_mul(unit)
}
