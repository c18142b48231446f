//! The advice on a job: its options for sbatch, and the reasons for them.

use crate::model::request::{Per, TresAmount};
use crate::model::run::{OUT_OF_MEMORY, Source};
use crate::model::time::MINUTE;
use crate::output::number::{counted, percent};
use crate::output::prose::{clock, duration, listed, sentences, short, wrap};
use crate::policy::limits::rules::Bound;
use crate::usage::efficiency::advice::{Advice, SAMPLED_SECONDS};
use crate::usage::efficiency::job::JobEfficiency;
use crate::usage::efficiency::run::MeasuredRun;

/// Tasks that were busy for less of their time than this spent most of it waiting.
const MOSTLY_WAITING: f64 = 0.45;

/// `400 MiB`, `1.5 GiB`
pub fn size(kib: f64) -> String {
    let mib = kib / 1024.0;
    if mib < 1024.0 { format!("{} MiB", short(mib, 0)) } else { format!("{} GiB", short(mib / 1024.0, 1)) }
}

/// `None` if nothing should change, and for PBS.
pub fn options(job: &JobEfficiency) -> Option<String> {
    let advice = job.advice.as_ref().filter(|_| job.last.source != Source::Pbs)?;
    let (new, memory, mut options) = (advice.new, advice.memory(), Vec::new());
    // Each amount is enough only with the nodes or tasks that it was worked out for.
    let names_tasks = advice.cpus().is_some() || memory.is_some_and(|memory| memory.per == Per::Cpu);
    let tasks = new.tasks.filter(|_| names_tasks);
    if tasks > Some(1) || (memory.is_some() && new.nodes > 1) {
        options.push(format!("--nodes={}", new.nodes));
    }
    options.extend(tasks.map(|tasks| format!("--ntasks={tasks} --cpus-per-task={}", new.cpus / tasks)));
    options.extend(memory.map(|TresAmount { count, per }| {
        let name = if per == Per::Cpu { "mem-per-cpu" } else { "mem" };
        if count % 1024 == 0 { format!("--{name}={}G", count / 1024) } else { format!("--{name}={count}M") }
    }));
    options.extend(advice.seconds().map(|seconds| format!("--time={}", clock(seconds))));
    (!options.is_empty()).then(|| options.join(" "))
}

pub fn text(job: &JobEfficiency) -> String {
    let Some(advice) = &job.advice else {
        return wrap("Its parts differ. For advice on one, name it as sacct does, such as 123+0.");
    };
    let shortage = sentences([memory_shortage(job, advice), time_shortage(job, advice)]);
    if advice.new == advice.old {
        return wrap(&sentences([shortage, without_advice(job, advice)]));
    }
    let Some(options) = options(job) else {
        return wrap(&sentences([shortage, format!("Next time, ask for {}.", changes(advice))]));
    };
    let reasons = [shortage, format!("That is {}.", changes(advice)), how_to_follow(job, advice)];
    format!("Next time:  {options}\n\n{}", wrap(&sentences(reasons)))
}

fn memory_words(memory: TresAmount, nodes: i64) -> String {
    let each = match memory.per {
        Per::Cpu => " for each CPU",
        _ if nodes > 1 => " on each node",
        _ => "",
    };
    format!("{}{each}", size(memory.count as f64 * 1024.0))
}

/// `4 CPUs in place of 32 and 12 GiB in place of 128 GiB`
fn changes(advice: &Advice) -> String {
    let (Advice { old, new, .. }, mut parts) = (advice, Vec::new());
    let from = if old.is_exclusive { advice.held_cpus } else { old.cpus };
    parts.extend(advice.cpus().map(|cpus| format!("{} in place of {from}", counted(cpus as usize, "CPU"))));
    parts.extend(advice.memory().zip(old.memory).map(|(to, from)| match memory_words(to, new.nodes) {
        words if to == from => format!("the same {words}"),
        words => format!("{words} in place of {}", memory_words(from, old.nodes)),
    }));
    parts.extend(advice.seconds().zip(old.minutes).map(|(to, from)| {
        format!("{} in place of {}", duration(to.into()), duration(from.saturating_mul(MINUTE).into()))
    }));
    listed(&parts)
}

fn how_to_follow(job: &JobEfficiency, advice: &Advice) -> String {
    let (Advice { old, new, .. }, mut parts) = (advice, Vec::new());
    let ran_out = job.runs.iter().any(|one| one.ran_out_of_memory() || one.ran_out_of_time());
    if advice.cpus().is_some() {
        parts.extend(advice.memory().map(|_| "Give the memory too, since fewer CPUs can bring less of it."));
        parts.extend(old.is_exclusive.then_some("Leave out --exclusive, which took whole nodes."));
        parts.extend((new.minutes > old.minutes).then_some("On fewer CPUs it may take longer."));
    }
    if advice.memory().is_some() {
        parts.push("Replace the script's own options for these.");
        parts.extend(
            (!ran_out).then_some("If it gives srun or the program a number of CPUs or memory, lower that too."),
        );
    }
    parts.join(" ")
}

fn limit_name(bound: Bound) -> String {
    match bound {
        Bound::Size | Bound::NodeSize | Bound::Layout => "the size of the partition's nodes".into(),
        Bound::Accounting(_) => format!("the limit {}", bound.name()),
        _ => format!("the partition's {}", bound.name()),
    }
}

/// `what` happened, and how far the advice makes up for it.
fn shortage(what: &str, is_raised: bool, cap: Option<Bound>) -> String {
    const OTHERS: &str = "`sfair fits` shows whether another partition or QOS allows more";
    match cap.map(limit_name) {
        Some(cap) if is_raised => format!("{what}, and {cap} caps the request; {OTHERS}."),
        Some(cap) => format!("{what}, but {cap} allows no more; {OTHERS}."),
        None if is_raised => format!("{what}, so twice as much is only a first guess."),
        None => format!("{what}, so ask for more."),
    }
}

fn memory_shortage(job: &JobEfficiency, advice: &Advice) -> String {
    let Some(one) = job.runs.iter().rfind(|one| one.ran_out_of_memory()) else { return String::new() };
    let what = if one.run.state == OUT_OF_MEMORY { "It ran out of memory" } else { "A step ran out of memory" };
    shortage(what, advice.memory().is_some(), advice.memory_cap)
}

fn time_shortage(job: &JobEfficiency, advice: &Advice) -> String {
    let ran_out = job.runs.iter().any(MeasuredRun::ran_out_of_time);
    if ran_out { shortage("It ran out of time", advice.seconds().is_some(), advice.time_cap) } else { String::new() }
}

fn without_advice(job: &JobEfficiency, advice: &Advice) -> String {
    if let Some(obstacle) = advice.obstacle {
        return format!("Today, {} keeps such a request from starting; `sfair fits` says more.", limit_name(obstacle));
    }
    let is_sure = |one: &&MeasuredRun| one.is_whole() && one.used.doubt.is_none() && one.used.cpu.is_some();
    let any = |test: fn(&MeasuredRun) -> bool| job.runs.iter().any(test);
    match job.runs.iter().rfind(is_sure) {
        _ if any(|one| one.ran_out_of_memory() || one.ran_out_of_time()) || job.sums.measured_runs() == 0 => {
            String::new()
        }
        _ if job.is_open => "It has not ended, so it does not yet show what it needs.".into(),
        Some(one) => why_unchanged(one),
        None if any(MeasuredRun::is_whole) => String::new(),
        None => "It did not complete, so it does not show what a whole run needs.".into(),
    }
}

fn why_unchanged(one: &MeasuredRun) -> String {
    let (busy, tasks) = (one.busy_cpus().unwrap_or(0.0), one.tasks());
    let has_spare_cpus = 4 * one.used.spare_cpus >= one.held_cpus();
    let has_spare_memory = one.used.spare_mib >= 0.5 * one.run.mem_mib.unwrap_or(i64::MAX) as f64;
    let of_cpus = match tasks {
        _ if has_spare_cpus && one.granularity.has_whole_nodes => "Fewer nodes may do.".into(),
        Some(1) if busy < MOSTLY_WAITING => {
            "It spent most of its time waiting, perhaps for files or the network.".into()
        }
        Some(tasks) if busy < MOSTLY_WAITING * tasks as f64 => {
            format!(
                "Its {tasks} tasks were busy {} of their time, so fewer tasks may do.",
                percent(busy / tasks as f64)
            )
        }
        None if has_spare_cpus => "Fewer CPUs may do, but its steps do not show how many tasks it needs.".into(),
        _ => String::new(),
    };
    let of_memory = match () {
        _ if !has_spare_memory => "",
        _ if one.seconds < SAMPLED_SECONDS => "It was too short to show its peak of memory, which is only sampled.",
        _ => "Less memory may do, but its steps do not show how much is safe.",
    };
    match sentences([of_cpus, of_memory.into()]) {
        text if text.is_empty() && one.used.memory.is_some() => "Nothing in its request is worth changing.".into(),
        text => text,
    }
}
