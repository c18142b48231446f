//! Why a job is pending, and findings on those that always will be.

use chrono_tz::Tz;
use serde_json::{Value, json};

use super::fits::{arithmetic, body, judged, option, rows};
use super::obstacles::refused;
use super::words::{measured, plain};
use crate::analysis::limits::LimitState;
use crate::analysis::limits::pending::{Answer, Stuck};
use crate::model::finding::{Finding, Severity};
use crate::model::run::Run;
use crate::policy::limits::Controller;
use crate::policy::limits::remedy::{Change, Dimension, Remedy};
use crate::policy::limits::verdict::Verdict;
use crate::render::number::grouped;
use crate::render::prose::wrap;

const MOST_REQUEUES_TOLD: usize = 3;

/// What squeue's commonest other words mean.
fn meaning(reason: &str, was_requeued: bool) -> &'static str {
    match reason {
        "Priority" => ": jobs of higher priority are ahead of it",
        "Resources" => ": it is next, and waits for nodes to come free",
        "Dependency" => ": it waits for another job",
        "DependencyNeverSatisfied" => ": the job that it depends on did not end as required, so cancel it",
        "JobHeldUser" => ": it is held until `scontrol release`",
        "JobHeldAdmin" => ": an administrator holds it",
        "BeginTime" if was_requeued => ": Slurm keeps a requeued job back for a while",
        "BeginTime" => ": it may not start before a time that --begin or a requeue has set",
        "JobArrayTaskLimit" => ": its array runs as many tasks as it may",
        _ => "",
    }
}

/// A sentence on each run of `runs` that ended with its job going back into the queue. Empty if none did.
pub fn requeues(runs: &[Run], zone: Tz) -> String {
    let mut sentences = Vec::new();
    for run in runs {
        let what = match run.state.as_str() {
            "NODE_FAIL" => "was requeued when a node of its allocation failed,",
            "BOOT_FAIL" => "was requeued when a node of its allocation failed to boot,",
            "PREEMPTED" => "was preempted and requeued",
            "REQUEUED" => "was requeued",
            _ => continue,
        };
        // Without a later run, the job ended there.
        let is_next = |next: &Run| next.job_label == run.job_label && next.submit.or(next.start) >= run.end;
        if let Some(end) = run.end.filter(|_| runs.iter().any(|next| next != run && is_next(next))) {
            sentences.push(format!("Job {} {what} on {}.", run.job_label, end.spoken(zone)));
        }
    }
    let earlier = sentences.len().saturating_sub(MOST_REQUEUES_TOLD);
    let count = format!("There were {} requeues; these are the latest.", sentences.len());
    (earlier > 0).then_some(count).into_iter().chain(sentences.split_off(earlier)).collect::<Vec<_>>().join(" ")
}

/// `runs` are the job's up to now, `job` among them. `job.reason` is Slurm's own word: of this moment if `is_live`,
/// or else the last that slurmdbd was told.
pub fn text(controller: &Controller, job: &Run, runs: &[Run], answer: &Answer, is_live: bool) -> String {
    let (label, assessment) = (&job.job_label, &answer.assessment);
    let reason = assessment.reason().unwrap_or_default();
    let headline = match assessment.verdict {
        Verdict::Never => format!("Job {label} can never start as submitted ({reason})."),
        Verdict::Waits => format!("Job {label} waits for room under a limit ({reason})."),
        Verdict::Fits => format!("Job {label} is pending, but fits every limit."),
    };
    let is_told =
        ["", "None", &reason].contains(&job.reason.as_str()) || assessment.shown_first.as_deref() == Some(&job.reason);
    let zone = controller.cluster.zone;
    let requeues = requeues(runs, zone);
    let mut paragraphs = vec![headline, requeues.clone()];
    if !is_told {
        let lead = if is_live { "Slurm's reason now" } else { "Slurm's last recorded reason" };
        let until = match job.eligible.filter(|_| job.reason == "BeginTime") {
            Some(time) if time > controller.at => format!(" It may start from {}.", time.spoken(zone)),
            Some(time) => format!(" That wait ended on {}.", time.spoken(zone)),
            None => String::new(),
        };
        paragraphs.push(format!("{lead} is {}{}.{until}", job.reason, meaning(&job.reason, !requeues.is_empty())));
    }
    let opening: String = paragraphs.iter().filter(|text| !text.is_empty()).map(|text| wrap(text) + "\n").collect();
    let update = answer.remedies.first().and_then(|remedy| update(job, &remedy.change));
    let update = update.map(|command| format!("For the first: {command}\n")).unwrap_or_default();
    let age =
        if is_live { "\nThe job is newer than that; so may others be that count against its limits." } else { "" };
    format!("{opening}{}{update}\n{}{age}", body(controller, answer), judged(controller, answer))
}

/// The command that makes a change to a job in the queue.
fn update(job: &Run, change: &Change) -> Option<String> {
    let options = option(change);
    let fields = match change {
        Change::Route { .. } => options.split(' ').map(|option| option.trim_start_matches('-').to_owned()).collect(),
        Change::Size(Dimension::Minutes, _) => vec![options.replace("--time", "timelimit")],
        Change::Size(..) => return None,
    };
    let quoted = fields.iter().map(|field| {
        let (name, value) = field.split_once('=')?;
        Some(format!(" {name}={}", shlex::try_quote(value).ok()?))
    });
    Some(format!("scontrol update job={}{}", job.job_id, quoted.collect::<Option<String>>()?))
}

/// The fields that a pending job adds to `explain`'s object.
pub fn json(controller: &Controller, job: &Run, runs: &[Run], answer: &Answer) -> Value {
    let remedy =
        |remedy: &Remedy| json!({ "change": option(&remedy.change), "verdict": remedy.outcome.verdict.name() });
    json!({
        "state": "PENDING",
        "verdict": answer.assessment.verdict.name(),
        "reason": answer.assessment.reason().unwrap_or_default(),
        "slurm_reason": job.reason,
        "previous_state": runs.iter().rfind(|run| *run != job).map(|run| &run.state),
        "limits": rows(controller, answer, &[]).into_objects(),
        "remedies": answer.remedies.iter().map(remedy).collect::<Vec<_>>(),
    })
}

/// One for each user, account and reason, however many jobs it concerns.
pub fn findings(controller: &Controller, stuck: &[Stuck]) -> Vec<Finding> {
    stuck.iter().map(|stuck| finding(controller, stuck)).collect()
}

/// For the jobs' owner, with the changes that would start the oldest.
pub fn alert(state: &LimitState, stuck: &Stuck) -> String {
    let (controller, Answer { request, assessment, .. }) = (&state.controller, &stuck.answer);
    let remedies = controller.remedies(request, assessment);
    let best = remedies.iter().filter(|remedy| remedy.outcome.verdict == remedies[0].outcome.verdict);
    let options: Vec<String> = best.take(3).map(|remedy| option(&remedy.change)).collect();
    let advice = if options.is_empty() { String::new() } else { format!(" It fits with {}.", options.join(", or ")) };
    finding(controller, stuck).summary + &advice
}

fn finding(controller: &Controller, Stuck { jobs, first, answer }: &Stuck) -> Finding {
    let (request, assessment) = (&answer.request, &answer.assessment);
    let reason = assessment.reason().unwrap_or_default();
    let (cause, evidence) = match (assessment.refusal, assessment.failed().next()) {
        (None, Some(check)) => {
            let kind = if check.rule.bound.is_minimum() { "minimum" } else { "limit" };
            let (asked, limit) = (measured(&check.rule, check.requested), plain(&check.rule, check.rule.value));
            let cause = match check.used.filter(|_| check.requested <= check.rule.value) {
                Some(used) => format!("{} are used, of {limit}", measured(&check.rule, used)),
                None => format!("it needs {asked}; its {kind} is {limit}"),
            };
            (cause, arithmetic(controller, &assessment.job, check))
        }
        (refusal, _) => {
            (reason.clone(), refusal.map(|refusal| refused(controller, answer, refusal)).unwrap_or_default())
        }
    };
    let others =
        if *jobs > 1 { format!(" (and {} more like it)", grouped((jobs - 1) as f64, 0)) } else { String::new() };
    let id = first.split("_[").next().unwrap_or(first);
    Finding {
        key: format!("never-starts/{}/{}/{reason}", request.account, request.user),
        severity: Severity::Warning,
        account: Some(request.account.clone()),
        summary: format!("Job {first} of {}{others} can never start: {cause}.", request.user),
        evidence: format!("{reason}. {evidence}"),
        remedy: format!("Have {} change or cancel it, or change the limit.", request.user),
        command: Some(format!("sfair explain --job {id}")),
    }
}
