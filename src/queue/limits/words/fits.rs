//! A verdict, its arithmetic and its remedies.

use super::naming::{Naming, clock, measured, plain, quantity};
use super::obstacles::refused;
use crate::model::request::UNLIMITED_MINUTES;
use crate::model::tres::{CPU, GPU, MEM, NODE};
use crate::model::units::Minutes;
use crate::output::number::counted;
use crate::output::prose::{duration, listed, wrap};
use crate::output::table::Table;
use crate::policy::limits::Controller;
use crate::policy::limits::access::Refusal;
use crate::policy::limits::counters::Quantity;
use crate::policy::limits::remedy::{Dimension, Remedy, RequestChange};
use crate::policy::limits::rules::Bound;
use crate::policy::limits::shape::LimitedJob;
use crate::policy::limits::verdict::{Assessment, LimitCheck, LimitVerdict};
use crate::queue::limits::pending::StartAdvice;

const MOST_REMEDIES: usize = 8;
const MOST_JOBS_NAMED: usize = 3;

struct VerdictRow {
    verdict: LimitVerdict,
    reason: String,
    source: String,
    check: Option<LimitCheck>,
}

/// The limits that stop the job, the deciding one first; if none does, all that it passes, the tightest first.
pub fn rows(controller: &Controller, answer: &StartAdvice, unchecked: &[String]) -> Table<'static> {
    named_rows(Naming::all(controller), answer, unchecked)
}

pub fn named_rows(naming: Naming, answer: &StartAdvice, unchecked: &[String]) -> Table<'static> {
    let (assessment, request) = (&answer.assessment, &answer.request);
    let mut rows = Vec::new();
    if let Some(refusal) = assessment.refusal {
        let source = match refusal {
            Refusal::NoAssociation | Refusal::QosNotGranted => format!("user {} in {}", request.user, request.account),
            _ => format!("partition {}", assessment.partition),
        };
        rows.push(VerdictRow { verdict: refusal.verdict(), reason: refusal.reason().into(), source, check: None });
    }
    for check in &assessment.checks {
        let holds = check.verdict != LimitVerdict::Fits;
        if holds || assessment.verdict == LimitVerdict::Fits {
            let (reason, source) =
                (if holds { check.rule.reason() } else { String::new() }, naming.source(&check.rule.source));
            rows.push(VerdictRow { verdict: check.verdict, reason, source, check: Some(check.clone()) });
        }
    }
    if rows.is_empty() {
        rows.push(VerdictRow {
            verdict: LimitVerdict::Fits,
            reason: String::new(),
            source: String::new(),
            check: None,
        });
    }
    let remedies: Vec<String> = answer.remedies.iter().map(|remedy| option(&remedy.change)).collect();
    let in_every_row = |text: &str| {
        let text = text.to_owned();
        move |_: &VerdictRow| text.clone()
    };
    Table::of(rows)
        .data("verdict", |row| row.verdict.name())
        .data("reason", |row| row.reason.clone())
        .data("requested", |row| row.check.as_ref().map(|check| check.requested))
        .data("limit", |row| row.check.as_ref().map(|check| check.rule.value))
        .data("used", |row| row.check.as_ref().and_then(|check| check.used))
        .data("source", |row| row.source.clone())
        .data("limit_name", |row| row.check.as_ref().map(|check| check.rule.bound.name()).unwrap_or_default())
        .data("tres", |row| row.check.as_ref().map(|check| check.rule.tres.clone()).unwrap_or_default())
        .data("user", in_every_row(&request.user))
        .data("account", in_every_row(&request.account))
        .data("partition", in_every_row(&assessment.partition))
        .data("qos", in_every_row(&assessment.qos))
        .data("remedies", in_every_row(&remedies.join("; ")))
        .data("unchecked", in_every_row(&unchecked.join("; ")))
        .build()
        .of_cluster(&naming.controller.cluster.name)
}

/// The whole answer for a job that has yet to be submitted.
pub fn text(controller: &Controller, answer: &StartAdvice, unchecked: &[String]) -> String {
    let assessment = &answer.assessment;
    let reason = assessment.reason().unwrap_or_default();
    let headline = match (assessment.verdict, assessment.is_rejected()) {
        (LimitVerdict::Fits, _) if !unchecked.is_empty() => {
            "This job fits the limits that sfair can check. sbatch may still refuse it: see the notes.".into()
        }
        (LimitVerdict::Fits, _) => "This job fits: no limit holds it. It may still queue for free nodes.".into(),
        (LimitVerdict::Waits, true) => format!("This job waits: sbatch would refuse it for now ({reason})."),
        (LimitVerdict::Waits, false) => format!("This job waits ({reason})."),
        (LimitVerdict::Never, true) => format!("This job can never start: sbatch would refuse it ({reason})."),
        (LimitVerdict::Never, false) => format!("This job can never start as written ({reason})."),
    };
    format!("{}\n{}\n{}", wrap(&headline), body(Naming::all(controller), answer, true), judged(controller, answer))
}

/// The arithmetic, then the remedies. If no limit holds the job, `with_tightest` tells of the one that comes nearest.
pub(super) fn body(naming: Naming, answer: &StartAdvice, with_tightest: bool) -> String {
    let assessment = &answer.assessment;
    let mut paragraphs: Vec<String> =
        assessment.refusal.map(|refusal| refused(naming.controller, answer, refusal)).into_iter().collect();
    paragraphs
        .extend(assessment.failed().map(|check| arithmetic(naming, &assessment.job, check) + &outlook(naming, check)));
    paragraphs.extend(assessment.shown_first.iter().map(|word| format!("For now, Slurm gives {word} as the reason.")));
    if assessment.verdict == LimitVerdict::Fits {
        // Without `safe`, a job starts even if it asks for more minutes than are left.
        let within = assessment.checks.iter().find(|check| with_tightest && cut_short(naming, check).is_none());
        let tightest = within.map(|check| arithmetic(naming, &assessment.job, check));
        paragraphs.extend(tightest.map(|sum| format!("Within its limit: {}", sum.replacen("It ", "it ", 1))));
        paragraphs.extend(assessment.checks.iter().find_map(|check| cut_short(naming, check)));
    }
    let lines: Vec<String> =
        paragraphs.iter().map(|paragraph| wrap(paragraph)).chain(remedies(naming, answer)).collect();
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// What was judged, and on what data.
pub(super) fn judged(controller: &Controller, answer: &StartAdvice) -> String {
    let (Assessment { job, partition, qos, .. }, request) = (&answer.assessment, &answer.request);
    let sizes = [CPU, GPU, MEM, NODE].map(|tres| (tres, job.tres.count(tres)));
    let sizes: Vec<String> =
        sizes.iter().filter(|(_, count)| *count > 0).map(|(tres, count)| quantity(tres, *count)).collect();
    let time = if job.minutes == UNLIMITED_MINUTES { "a year (no time limit)".into() } else { clock(job.minutes) };
    let names = [("account", &request.account), ("partition", partition), ("QOS", qos)];
    let route: String =
        names.iter().filter(|(_, name)| !name.is_empty()).map(|(kind, name)| format!(", {kind} {name}")).collect();
    let (cluster, at) = (controller.cluster, controller.at);
    wrap(&format!(
        "{} for {time}; user {}{route}. On {} as of {}.",
        listed(&sizes),
        request.user,
        cluster.name,
        at.spoken(cluster.zone)
    ))
}

/// What the job asks, what the limit is and where it is set, and what is used of it.
pub(super) fn arithmetic(naming: Naming, job: &LimitedJob, check: &LimitCheck) -> String {
    let (rule, count) = (&check.rule, job.tres.count(&check.rule.tres));
    let asked = match rule.bound.quantity() {
        Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes => {
            let time =
                if job.minutes % 30 == 0 { duration(Minutes(job.minutes).seconds()) } else { clock(job.minutes) };
            let scaled = if count.saturating_mul(job.minutes) == check.requested { "" } else { " x the usage factor" };
            format!("{} x {time}{scaled} is {}.", quantity(&rule.tres, count), measured(rule, check.requested))
        }
        Quantity::RunningJobs | Quantity::SubmittedJobs => format!("It adds {}.", measured(rule, check.requested)),
        _ => format!("It asks for {}.", measured(rule, check.requested)),
    };
    let (value, source) = (plain(rule, rule.value), naming.source(&rule.source));
    let limit = match (rule.bound, rule.bound.quantity()) {
        (Bound::Size, _) => return format!("{asked} The whole of {source} has {value}."),
        (Bound::NodeSize, _) => return format!("{asked} No node of {source} has more than {value}."),
        (Bound::Layout, _) if rule.tres == NODE => {
            return format!("{asked} In {source}, it can use {value} with all that it needs on each.");
        }
        (Bound::Layout, _) => return format!("{asked} Laid out as it asks, the nodes of {source} hold {value}."),
        (bound, _) if bound.is_minimum() => format!("The minimum is {value}"),
        (_, Quantity::Spent | Quantity::Wall) => format!("The limit is {value} in all"),
        _ if check.used.is_some() => format!("The limit is {value} at a time"),
        _ => format!("The limit is {value}"),
    };
    let used = match check.used.map(|used| plain(rule, used - check.set_aside)) {
        Some(used) if check.set_aside > 0 => {
            format!(" {used} are used, and {} set aside for running jobs.", plain(rule, check.set_aside))
        }
        Some(used) if rule.bound.quantity().is_cumulative() => format!(" Slurm's counter reads {used}."),
        Some(used) if check.verdict != LimitVerdict::Never => format!(" In use: {used}."),
        _ => String::new(),
    };
    format!("{asked} {limit} ({} of {source}).{used}", rule.bound.name())
}

/// `job 171`, `jobs 3 and 4`, `12 running jobs`; `None` if no running job counts against the limit.
fn holders(naming: Naming, check: &LimitCheck) -> Option<String> {
    let is_held = matches!(check.rule.bound.quantity(), Quantity::RunningJobs | Quantity::Held | Quantity::RunMinutes);
    let jobs = naming.controller.running_in(check.rule.scope.as_ref().filter(|_| is_held && check.used > Some(0))?);
    match jobs.as_slice() {
        [] => None,
        jobs if naming.is_private() => Some(counted(jobs.len(), "running job")),
        [only] => Some(format!("job {only}")),
        few if few.len() <= MOST_JOBS_NAMED => {
            Some(format!("jobs {}", listed(&few.iter().map(|&id| id.into()).collect::<Vec<_>>())))
        }
        many => Some(counted(many.len(), "running job")),
    }
}

/// Whether waiting helps, and for what.
fn outlook(naming: Naming, check: &LimitCheck) -> String {
    let quantity = check.rule.bound.quantity();
    match (check.verdict, holders(naming, check)) {
        (LimitVerdict::Never, Some(jobs)) => format!(" Waiting for {jobs} will not help."),
        (LimitVerdict::Never, None) if quantity.is_cumulative() => {
            " Only a higher limit or a usage reset will help.".into()
        }
        (LimitVerdict::Never, None) => String::new(),
        (_, Some(jobs)) if quantity == Quantity::RunMinutes => {
            format!(" That is the time left to {jobs}, and it falls by the minute.")
        }
        (_, Some(jobs)) if check.rule.tres == NODE => {
            format!(" It waits for {jobs}, unless it is put on the same nodes.")
        }
        (_, Some(jobs)) => format!(" It waits for {jobs}."),
        (_, None) => naming.controller.relief(check).map_or(String::new(), |time| {
            let day = time.local(naming.controller.cluster.zone).format("%-d %B at %H:%M");
            format!(" If nothing more is charged, the counter is low enough by {day}.")
        }),
    }
}

/// Without `safe`, Slurm starts a job that a limit will later kill.
fn cut_short(naming: Naming, check: &LimitCheck) -> Option<String> {
    let (rule, left) = (&check.rule, check.rule.value - check.used?);
    (rule.bound.quantity().is_cumulative() && check.requested > left).then(|| {
        let source = naming.source(&rule.source);
        format!(
            "Beware: only {} are left to {source}, and Slurm kills running jobs when they run out.",
            measured(rule, left)
        )
    })
}

/// The change as sbatch's options, where it is one.
pub fn option(change: &RequestChange) -> String {
    match change {
        RequestChange::Route { account, partition, qos } => {
            let options = [("account", account), ("partition", partition), ("qos", qos)];
            let given = options.iter().filter(|(_, name)| !name.is_empty());
            given.map(|(option, name)| format!("--{option}={name}")).collect::<Vec<_>>().join(" ")
        }
        RequestChange::Size(Dimension::Minutes, minutes) => format!("--time={}", clock(*minutes)),
        RequestChange::Size(Dimension::Cpus, count) => quantity(CPU, *count),
        RequestChange::Size(Dimension::CpusPerTask, count) => format!("--cpus-per-task={count}"),
        RequestChange::Size(Dimension::Gpus, count) => quantity(GPU, *count),
        RequestChange::Size(Dimension::Nodes, count) => format!("--nodes={count}"),
        RequestChange::Size(Dimension::Memory, mib) => format!("--mem={mib}M"),
        RequestChange::Size(Dimension::ArrayTasks, count) => counted(*count as usize, "array task"),
    }
}

/// When the changed job would start.
fn timing(naming: Naming, now: &Assessment, remedy: &Remedy) -> String {
    if let Some(check) = remedy.outcome.failed().next() {
        return match holders(naming, check) {
            Some(jobs) if check.rule.bound.quantity() == Quantity::RunMinutes => format!("later, after more of {jobs}"),
            Some(jobs) => format!("later, after {jobs}"),
            None => format!("later ({})", check.rule.reason()),
        };
    }
    let Some(deciding) = now.failed().next() else { return "now".into() };
    let stands_in =
        |check: &&LimitCheck| check.rule.replaces.contains(&(deciding.rule.source.clone(), deciding.rule.value));
    match (&remedy.change, remedy.outcome.checks.iter().find(stands_in), holders(naming, deciding)) {
        (_, Some(new), _) => format!("now (its limit, {}, replaces that one)", plain(&new.rule, new.rule.value)),
        (RequestChange::Size(..), _, Some(jobs)) => format!("now, beside {jobs}"),
        _ => "now".into(),
    }
}

fn remedies(naming: Naming, answer: &StartAdvice) -> Option<String> {
    if answer.remedies.is_empty() {
        let is_hopeless = answer.assessment.verdict == LimitVerdict::Never;
        return is_hopeless.then(|| "No single change to the job is enough.".into());
    }
    let shown = &answer.remedies[..answer.remedies.len().min(MOST_REMEDIES)];
    let width = shown.iter().map(|remedy| option(&remedy.change).len()).max().unwrap_or(0);
    let line = |remedy: &Remedy| {
        format!("\n  {:width$}   {}", option(&remedy.change), timing(naming, &answer.assessment, remedy))
    };
    Some(format!("Any one of these fits:{}", shown.iter().map(line).collect::<String>()))
}
