//! One job's efficiency as prose: what it held, what it used, and what to ask for next time.

use chrono_tz::Tz;

use super::advice::{self, size};
use super::{JOULES_IN_KWH, WHY_NONE, with_data};
use crate::model::units::Seconds;
use crate::output::number::{counted, grouped, percent};
use crate::output::prose::{clock, duration, grid, listed, sentences, short, wrap};
use crate::output::table::{Cell, Style, Table};
use crate::usage::efficiency::advice::Advice;
use crate::usage::efficiency::job::JobEfficiency;
use crate::usage::efficiency::run::MeasuredRun;
use crate::usage::efficiency::used::{MOST_PLAUSIBLE, Undercount};

/// How many runs of an array or a requeued job people are shown.
const SHOWN: usize = 12;

/// One row, for CSV and JSON.
pub fn table<'a>(job: &'a JobEfficiency, text: &'a str) -> Table<'a> {
    let (last, advice) = (&job.last, job.advice.as_ref());
    let mib = |kib: Option<f64>| kib.map(|kib| kib / 1024.0);
    let is_one = job.runs.iter().all(|one| one.run.job_id == last.job_id);
    let whole = last.array_job_id.or(last.het_job_id).filter(|_| !is_one);
    let names = Table::of([job])
        .data("job_id", move |_| whole.unwrap_or(last.job_id))
        .data("job_label", move |job| if is_one { last.job_label.as_str() } else { job.id.as_str() })
        .data("account", |_| &last.account)
        .data("user", |_| &last.user)
        .data("partition", |_| &last.partition)
        .data("state", |_| &last.state);
    with_data(names, |job| &job.sums)
        .data("peak_mem_mib", move |job| mib(job.highest(|one| one.used.memory.and(one.peak_kib))))
        .data("peak_gpu_mem_mib", move |job| mib(gpu_kib(job)))
        .data("suggested_cpus", move |_| advice.and_then(Advice::cpus))
        .data("suggested_mem_mib", move |_| advice.and_then(|advice| advice.node_mib))
        .data("suggested_time_limit_seconds", move |_| advice.and_then(Advice::seconds))
        .data("suggested_options", |job| advice::options(job))
        .data("text", move |_| text)
        .build()
}

pub fn text(job: &JobEfficiency, cluster: &str, zone: Tz) -> String {
    let heading = wrap(&format!("Job {} of {} ({}) on {cluster}", job.id, job.last.user, job.last.account));
    if job.runs.is_empty() {
        let what =
            if job.last.end.is_some() { "It ran for less than a second, if at all" } else { "It has not run yet" };
        return format!("{heading}\n\n{what}, so there is nothing to measure.");
    }
    let opening = [held(job), unknown(job), cpu(job), given(job), memory(job), gpu(job), energy(job)];
    let runs = if job.runs.len() > 1 { runs(job, zone) } else { String::new() };
    let blocks = [heading, wrap(&sentences(opening)), runs, wrap(&sentences(doubts(job))), advice::text(job)];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn held(job: &JobEfficiency) -> String {
    let [MeasuredRun { run, seconds, .. }] = &job.runs[..] else {
        let held = duration(Seconds(job.sums.cpu_seconds()));
        return format!("It has {}, which held {held} of CPU time.", counted(job.runs.len(), "run"));
    };
    let mut parts = vec![counted(run.cpus.unwrap_or(0) as usize, "CPU")];
    parts.extend(run.gpus.filter(|&gpus| gpus > 0).map(|gpus| counted(gpus as usize, "GPU")));
    parts.extend(run.mem_mib.filter(|&mib| mib > 0).map(|mib| size(mib as f64 * 1024.0)));
    let nodes = run.nodes.filter(|&nodes| nodes > 1).map(|nodes| format!(" on {nodes} nodes")).unwrap_or_default();
    let (verb, ending) = match (run.end, run.state.as_str()) {
        (None, _) => ("has held", String::new()),
        (_, "") => ("held", String::new()),
        (_, state) => ("held", format!(", and ended as {state}")),
    };
    format!("It {verb} {}{nodes} for {}{ending}.", listed(&parts), duration(Seconds(*seconds)))
}

/// Why some or all of the runs have no figures.
fn unknown(job: &JobEfficiency) -> String {
    let has_none = |one: &&MeasuredRun| one.used.cpu.or(one.used.memory).is_none() && !one.used.is_implausible;
    let Some(one) = job.runs.iter().find(has_none) else { return String::new() };
    let why = match one.run.steps {
        _ if one.is_resized => "Slurm loses a job's measurements when it is resized.".into(),
        _ if one.run.end.is_none() => {
            "Slurm stores its measurements only when a job ends; sstat has them until then.".into()
        }
        _ if one.run.is_keyed_by_start() => "The log has no measurements.".into(),
        None => format!("The store has no steps for it. {WHY_NONE}"),
        Some(_) => "Slurm has no measurements for some or all of its steps. That happens if slurm.conf has no \
                    JobAcctGatherType, or if a step's end was lost."
            .to_owned(),
    };
    match job.runs.iter().filter(has_none).count() {
        all if all == job.runs.len() => format!("What it used is unknown. {why}"),
        some => format!("The figures leave out {}. {why}", counted(some, "run")),
    }
}

fn cpu(job: &JobEfficiency) -> String {
    let Some((used, part)) = job.sums.used_cpu_seconds().zip(job.sums.cpu_efficiency()) else {
        return if job.sums.measured_runs() > 0 { "Its CPU time is unknown.".into() } else { String::new() };
    };
    let mean = match &job.runs[..] {
        [MeasuredRun { run, .. }] if run.cpus > Some(1) => {
            let busy = part * run.cpus.unwrap_or(0) as f64;
            format!(". That is {} CPUs busy on average", if busy < 0.1 { "under 0.1".into() } else { grouped(busy, 1) })
        }
        _ => String::new(),
    };
    let used = if used < 1.0 { "under a second".into() } else { duration(Seconds(used)) };
    format!("It used {used} of CPU time, {} of what it held{mean}.", percent(part))
}

/// Why it held more CPUs than it kept busy, where that was not its owner's choice.
fn given(job: &JobEfficiency) -> String {
    let Some(one) = job.runs.last().filter(|one| one.used.cpu.is_some()) else { return String::new() };
    let (asked, held, granularity) = (one.asked_cpus(), one.held_cpus(), one.granularity);
    let how = match () {
        _ if granularity.has_whole_nodes => "whole nodes",
        _ if held <= asked.saturating_mul(granularity.threads) => "whole cores",
        _ => "whole sockets or nodes, or for its memory or GPUs",
    };
    match () {
        _ if asked < held => format!("It asked for {}, and was given {held} as {how}.", counted(asked as usize, "CPU")),
        _ if granularity.threads > 1 => format!("Each core there counts as {} CPUs.", granularity.threads),
        _ => String::new(),
    }
}

fn memory(job: &JobEfficiency) -> String {
    let Some((peak, part)) = job.highest(|one| one.used.memory.and(one.peak_kib)).zip(job.sums.memory_efficiency())
    else {
        return if job.sums.measured_runs() > 0 {
            "How much of its memory it used is unknown.".into()
        } else {
            String::new()
        };
    };
    let [only] = &job.runs[..] else {
        return format!("Its runs used {} of their memory, and the largest {}.", percent(part), size(peak));
    };
    let together = match only.node_kib().filter(|&kib| kib > 1.2 * peak && only.run.parallel_steps != Some(1)) {
        Some(kib) => format!(" That is its largest step; those that ran side by side held up to {}.", size(kib)),
        None => String::new(),
    };
    format!("Its memory peaked at {}, {} of what it held.{together}", size(peak), percent(part))
}

fn gpu_kib(job: &JobEfficiency) -> Option<f64> {
    job.highest(|one| one.used.gpu_kib.map(|kib| kib as f64))
}

fn gpu(job: &JobEfficiency) -> String {
    let Some(peak) = job.highest(|one| one.used.gpu_peak) else {
        let is_gap = job.sums.gpu_seconds() > 0.0 && job.sums.measured_runs() > 0;
        let memory = gpu_kib(job).map(|kib| format!(" They held at most {}.", size(kib))).unwrap_or_default();
        return if is_gap { format!("How busy its GPUs were is unknown.{memory}") } else { String::new() };
    };
    let memory = gpu_kib(job).map(|kib| format!(", and held at most {}", size(kib))).unwrap_or_default();
    format!("Its GPUs were {} busy at their peak{memory}; Slurm keeps no mean.", percent(peak))
}

fn energy(job: &JobEfficiency) -> String {
    let kwh = |joules: f64| short(joules / JOULES_IN_KWH, if joules < JOULES_IN_KWH { 3 } else { 1 });
    job.sums
        .joules()
        .map(|joules| format!("Its nodes drew {} kWh, for any other jobs on them too.", kwh(joules)))
        .unwrap_or_default()
}

/// The runs with the most idle CPU time.
fn runs(job: &JobEfficiency, zone: Tz) -> String {
    let idle = |one: &MeasuredRun| one.used.spare_cpus as f64 * one.seconds;
    let mut shown: Vec<&MeasuredRun> = job.runs.iter().collect();
    let mut caption = String::new();
    if shown.len() > SHOWN {
        shown.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
        shown.truncate(SHOWN);
        caption = format!("The {SHOWN} runs with the most idle CPU time:\n\n");
    }
    let part = |part: Option<f64>| part.map_or("unknown".into(), percent);
    let table = Table::of(shown)
        .for_people("Job", |one| &one.run.job_label)
        .for_people("Start", move |one| one.run.start.map(|start| Cell::time(start, zone)))
        .for_people("State", |one| &one.run.state)
        .number("", "CPUs", Style::Amount, |one| one.run.cpus)
        .number("", "Elapsed", Style::Amount, |one| clock(one.seconds as i64))
        .number("", "CPU used", Style::Percent, move |one| part(one.used.cpu))
        .number("", "Memory used", Style::Percent, move |one| part(one.used.memory));
    caption + &grid(table.build())
}

/// The figures of a run that cannot be right.
fn impossible(one: &MeasuredRun) -> String {
    let cpu = one.cpu_seconds.filter(|_| one.used.cpu.is_none()).map(|used| duration(Seconds(used)) + " of CPU time");
    let kib = one.peak_kib.filter(|_| one.used.memory.is_none() && one.run.mem_mib > Some(0));
    let figures: Vec<String> = cpu.into_iter().chain(kib.map(|kib| size(kib) + " of memory")).collect();
    if figures.is_empty() {
        return "Slurm recorded a figure for its GPUs or its energy that cannot be right, and is left out.".into();
    }
    format!(
        "Slurm recorded {}. That is over {MOST_PLAUSIBLE} times the allocation, and is left out: either the figure is \
         wrong, or nothing confined the job.",
        listed(&figures)
    )
}

fn doubts(job: &JobEfficiency) -> Vec<String> {
    let mut doubts = Vec::new();
    let any = |test: &dyn Fn(&MeasuredRun) -> bool| job.runs.iter().any(test);
    doubts.extend(job.runs.iter().find(|one| one.used.is_implausible).map(impossible));
    if any(&|one| one.used.doubt == Some(Undercount::FirstNodeOnly)) {
        doubts.push(
            "Slurm measured only the first node, since the job never called srun. Either the other nodes were idle, and \
             one would do, or the work on them was not counted."
                .into(),
        );
    }
    if any(&|one| one.used.doubt == Some(Undercount::Killed) && one.used.cpu.is_some_and(|part| part < 0.75)) {
        doubts.push("When a job is killed, its CPU time can go unrecorded, so it may have used more.".into());
    }
    if any(&|one| one.used.memory > Some(0.95) && !one.ran_out_of_memory()) {
        doubts.push(
            "The peak can include cached files, so a job that seems to fill its memory need not lack any.".into(),
        );
    }
    doubts
}
