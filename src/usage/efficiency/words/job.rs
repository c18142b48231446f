//! One job's efficiency as prose: what it held, what it used, and what to ask for next time.

use chrono_tz::Tz;

use super::{JOULES_IN_KWH, WHY_NONE, data};
use crate::model::run::Source;
use crate::model::time::{DAY, HOUR, MINUTE};
use crate::model::tres::CPU;
use crate::model::units::Seconds;
use crate::output::number::{counted, grouped, percent};
use crate::output::prose::{duration, grid, listed, short, wrap};
use crate::output::table::{Cell, Column, Style, Table};
use crate::usage::efficiency::job::{Adjustment, Advice, JobEfficiency, MeasuredRun, OUT_OF_MEMORY, TIMEOUT};
use crate::usage::efficiency::used::{MOST_PLAUSIBLE, Undercount};

/// How many runs of an array or a requeued job people are shown.
const SHOWN: usize = 12;
/// A run shorter than this has had only a few samples.
const BRIEF_SECONDS: f64 = 120.0;
const GUESS: &str = "so this is only a first guess; `sfair fits` tells whether it is allowed";

/// One row, for CSV and JSON.
pub fn table(job: &JobEfficiency, text: &str) -> Table<'static> {
    let (last, Advice { cpus, memory, time }) = (&job.last, &job.advice);
    let mib = |kib: Option<f64>| Cell::from(kib.map(|kib| kib / 1024.0));
    let suggested = |change: &Option<Adjustment>| Cell::from(change.map(|change| change.to));
    let is_one = job.runs.iter().all(|one| one.run.job_id == last.job_id);
    let whole = last.array_job_id.or(last.het_job_id).filter(|_| !is_one);
    let names = [
        ("job_id", whole.unwrap_or(last.job_id).into()),
        ("job_label", if is_one { Cell::from(&last.job_label) } else { job.id.as_str().into() }),
        ("account", Cell::from(&last.account)),
        ("user", Cell::from(&last.user)),
        ("partition", Cell::from(&last.partition)),
        ("state", Cell::from(&last.state)),
    ];
    let own = [
        ("peak_mem_mib", mib(job.highest(|one| one.used.memory.and(one.peak_kib)))),
        ("peak_gpu_mem_mib", mib(gpu_kib(job))),
        ("suggested_cpus", suggested(cpus)),
        ("suggested_mem_mib", suggested(memory)),
        ("suggested_time_limit_seconds", suggested(time)),
        ("text", text.into()),
    ];
    let (columns, cells): (Vec<_>, Vec<_>) =
        names.into_iter().chain(data(&job.sums)).chain(own).map(|(name, cell)| (Column::data(name), cell)).unzip();
    Table::new(columns, [cells])
}

pub fn text(job: &JobEfficiency, cluster: &str, zone: Tz) -> String {
    let heading = wrap(&format!("Job {} of {} ({}) on {cluster}", job.id, job.last.user, job.last.account));
    if job.runs.is_empty() {
        let what =
            if job.last.end.is_some() { "It ran for less than a second, if at all" } else { "It has not run yet" };
        return format!("{heading}\n\n{what}, so there is nothing to measure.");
    }
    let opening = [held(job), unknown(job), cpu(job), memory(job), gpu(job), energy(job)];
    let runs = if job.runs.len() > 1 { runs(job, zone) } else { String::new() };
    let blocks = [heading, paragraph(opening), runs, paragraph(doubts(job)), advice(job)];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn paragraph(sentences: impl IntoIterator<Item = String>) -> String {
    wrap(&sentences.into_iter().filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(" "))
}

/// `400 MiB`, `1.5 GiB`
fn size(kib: f64) -> String {
    let mib = kib / 1024.0;
    if mib < 1024.0 { format!("{} MiB", short(mib, 0)) } else { format!("{} GiB", short(mib / 1024.0, 1)) }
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
    let together = match only.node_kib().filter(|&kib| kib > 1.2 * peak) {
        Some(kib) => format!(" That is its largest step; those that ran side by side held up to {}.", size(kib)),
        None => String::new(),
    };
    format!("Its memory peaked at {}, {} of what it held.{together}", size(peak), percent(part))
}

fn gpu_kib(job: &JobEfficiency) -> Option<f64> {
    job.highest(|one| one.used.gpu_peak.and(one.run.peak_gpu_mem_kib).map(|kib| kib as f64))
}

fn gpu(job: &JobEfficiency) -> String {
    let Some(peak) = job.highest(|one| one.used.gpu_peak) else {
        let is_gap = job.sums.gpu_seconds() > 0.0 && job.sums.measured_runs() > 0;
        return if is_gap { "Its GPUs were not measured.".into() } else { String::new() };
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
    let idle = |one: &MeasuredRun| {
        one.used.cpu.map_or(0.0, |part| (1.0 - part) * one.seconds * one.run.cpus.unwrap_or(0) as f64)
    };
    let mut shown: Vec<&MeasuredRun> = job.runs.iter().collect();
    let mut caption = String::new();
    if shown.len() > SHOWN {
        shown.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
        shown.truncate(SHOWN);
        caption = format!("The {SHOWN} runs with the most idle CPU time:\n\n");
    }
    let columns = vec![
        Column::text("job", "Job"),
        Column::text("start", "Start"),
        Column::text("state", "State"),
        Column::new("cpus", "CPUs", Style::Amount),
        Column::new("elapsed", "Elapsed", Style::Amount),
        Column::new("cpu", "CPU used", Style::Percent),
        Column::new("memory", "Memory used", Style::Percent),
    ];
    let row = |one: &MeasuredRun| {
        let (run, part) = (&one.run, |part: Option<f64>| Cell::from(part.map_or("unknown".into(), percent)));
        let (start, elapsed) = (run.start.map(|start| Cell::time(start, zone)), clock(one.seconds as i64));
        let (label, state) = (Cell::from(&run.job_label), Cell::from(&run.state));
        vec![label, start.into(), state, run.cpus.into(), elapsed.into(), part(one.used.cpu), part(one.used.memory)]
    };
    caption + &grid(Table::new(columns, shown.into_iter().map(row)))
}

fn doubts(job: &JobEfficiency) -> Vec<String> {
    let mut doubts = Vec::new();
    let any = |test: &dyn Fn(&MeasuredRun) -> bool| job.runs.iter().any(test);
    if let Some(one) = job.runs.iter().find(|one| one.used.is_implausible) {
        let cpu =
            one.cpu_seconds.filter(|_| one.used.cpu.is_none()).map(|used| duration(Seconds(used)) + " of CPU time");
        let memory = one.peak_kib.filter(|_| one.used.memory.is_none()).map(|kib| size(kib) + " of memory");
        doubts.push(format!(
            "Slurm recorded {}. That is over {MOST_PLAUSIBLE} times the allocation, and is left out: either the figure is \
             wrong, or nothing confined the job.",
            listed(&cpu.into_iter().chain(memory).collect::<Vec<_>>())
        ));
    }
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
    if any(&|one| one.run.cpus > Some(1) && one.used.cpu.is_some_and(|part| (0.45..=0.505).contains(&part))) {
        doubts.push("If each core counts as two CPUs here, one busy thread on every core shows as 50%.".into());
    }
    if any(&|one| one.used.memory > Some(0.95) && one.run.state != OUT_OF_MEMORY) {
        doubts.push(
            "The peak can include cached files, so a job that seems to fill its memory need not lack any.".into(),
        );
    }
    if job.advice.memory.is_some_and(|change| change.to < change.from) && !any(&|one| one.seconds >= BRIEF_SECONDS) {
        doubts.push("Memory is sampled, so in a run this short the peak can be missed.".into());
    }
    if let Some((asked, held)) =
        job.runs.last().and_then(|one| one.asked(CPU).zip(one.run.cpus)).filter(|(asked, held)| asked < held)
    {
        doubts.push(format!(
            "It asked for {} and was given {held}, as whole cores or nodes.",
            counted(asked as usize, "CPU")
        ));
    }
    doubts
}

fn advice(job: &JobEfficiency) -> String {
    let Advice { cpus, memory, time } = job.advice;
    let option = |text: String| if job.last.source == Source::Pbs { String::new() } else { format!(" ({text})") };
    let mut changes = Vec::new();
    changes.extend(cpus.map(|Adjustment { from, to }| {
        format!("{} in place of {from}, unless it needs them all for a part of its time.", counted(to as usize, "CPU"))
    }));
    changes.extend(memory.map(|Adjustment { from, to }| {
        let flag = option(if to % 1024 == 0 { format!("--mem={}G", to / 1024) } else { format!("--mem={to}M") });
        let each = if job.runs.iter().any(|one| one.nodes() > 1) { " on each node" } else { "" };
        let why = if to > from { format!(". It ran out of memory, {GUESS}") } else { String::new() };
        format!("{}{each} in place of {}{flag}{why}.", size(to as f64 * 1024.0), size(from as f64 * 1024.0))
    }));
    changes.extend(time.map(|Adjustment { from, to }| {
        let why = if to > from { &format!("It ran out of time, {GUESS}") } else { "A shorter job can start sooner" };
        let flag = option(format!("--time={}", clock(to)));
        format!("{} in place of {}{flag}. {why}.", duration(to.into()), duration(from.into()))
    }));
    if changes.is_empty() {
        return wrap(without_advice(job));
    }
    let item = |change: &String| {
        textwrap::fill(
            change,
            textwrap::Options::new(74)
                .initial_indent("  - ")
                .subsequent_indent("    ")
                .word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
    };
    format!("Next time, ask for:\n{}", changes.iter().map(item).collect::<Vec<_>>().join("\n"))
}

fn without_advice(job: &JobEfficiency) -> &'static str {
    let is_sure =
        |one: &MeasuredRun| one.is_whole() && one.used.doubt.is_none() && one.used.cpu.and(one.used.memory).is_some();
    let ended_by = |state: &str| job.runs.iter().any(|one| one.run.state == state);
    match () {
        _ if job.is_mixed() => "Its parts differ. For advice on one, name it as sacct does, such as 123+0.",
        _ if ended_by(TIMEOUT) => "It ran out of time, so ask for more.",
        _ if ended_by(OUT_OF_MEMORY) => "It ran out of memory, so ask for more.",
        _ if job.sums.measured_runs() == 0 => "",
        _ if job.runs.iter().any(is_sure) && job.sums.cpu_efficiency().is_some_and(|part| part < 0.45) => {
            "A smaller request would not help. It spent most of its time waiting, perhaps for files or the network."
        }
        _ if job.runs.iter().any(is_sure) => "Nothing in its request is worth changing.",
        _ if job.runs.iter().any(MeasuredRun::is_whole) => "",
        _ => "It did not complete, so it does not show what a whole run needs.",
    }
}

/// `1-02:03:04`, as sbatch takes it.
fn clock(seconds: i64) -> String {
    let days = if seconds >= DAY { format!("{}-", seconds / DAY) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE)
}
