//! Why a job is pending, and findings on those that always will be.

use chrono_tz::Tz;
use serde::Serialize;
use serde_json::Value;

use super::fits::{arithmetic, body, judged, named_rows, option};
use super::naming::{Naming, measured, plain};
use super::obstacles::refused;
use crate::model::finding::{Finding, Severity};
use crate::model::run::Run;
use crate::model::time::Time;
use crate::output::number::grouped;
use crate::output::prose::wrap;
use crate::policy::limits::Controller;
use crate::policy::limits::remedy::{Dimension, Remedy, RequestChange};
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::limits::LimitState;
use crate::queue::limits::pending::{StartAdvice, Stuck};

const MOST_INTERRUPTIONS_TOLD: usize = 3;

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

/// A sentence on each of `runs` that was preempted, requeued or lost with its node by `at`. Empty if none was.
pub fn interruptions<'r>(runs: impl Iterator<Item = &'r Run> + Clone, at: Time, zone: Tz) -> String {
    let mut sentences = Vec::new();
    for run in runs.clone() {
        let [requeued, ended] = match run.state.as_str() {
            "NODE_FAIL" => ["was requeued when a node of its allocation failed,", "was lost when its node failed,"],
            "BOOT_FAIL" => {
                ["was requeued when a node of its allocation failed to boot,", "was lost when its node failed to boot,"]
            }
            "PREEMPTED" => ["was preempted and requeued", "was preempted"],
            "REQUEUED" => ["was requeued"; 2],
            _ => continue,
        };
        // Without a later run, the job ended there.
        let is_next = |next: &Run| next.job_label == run.job_label && next.submit.or(next.start) >= run.end;
        if let Some(end) = run.end.filter(|&end| end <= at) {
            let what = if runs.clone().any(|next| next != run && is_next(next)) { requeued } else { ended };
            sentences.push(format!("Job {} {what} on {}.", run.job_label, end.spoken(zone)));
        }
    }
    let earlier = sentences.len().saturating_sub(MOST_INTERRUPTIONS_TOLD);
    let count = format!("{} runs were cut short; these are the latest.", sentences.len());
    (earlier > 0).then_some(count).into_iter().chain(sentences.split_off(earlier)).collect::<Vec<_>>().join(" ")
}

/// What is said of a pending job's wait, beside the verdict of the limits.
pub struct WaitText {
    /// Not yet wrapped. It is the headline for a job that fits.
    pub opening: String,
    pub details: Vec<String>,
    /// It tells all that Slurm's last reason would.
    pub is_explained: bool,
    /// It awaits another job, by whose end any limit that is full now may have room.
    pub is_dependent: bool,
}

/// A job that has yet to start, and the verdict on it.
pub struct Pending<'a> {
    pub naming: Naming<'a>,
    /// Its reason is Slurm's own word: of this moment if `is_live`, or else the last that slurmdbd was told.
    pub job: &'a Run,
    /// The job's up to now, `job` among them.
    pub runs: &'a [Run],
    pub answer: &'a StartAdvice,
    pub is_live: bool,
}

#[derive(Serialize)]
pub struct PendingJson<'a> {
    state: &'static str,
    verdict: &'static str,
    reason: String,
    slurm_reason: &'a str,
    previous_state: Option<&'a str>,
    limits: Vec<Value>,
    remedies: Vec<RemedyJson>,
}

#[derive(Serialize)]
struct RemedyJson {
    change: String,
    verdict: &'static str,
}

impl Pending<'_> {
    pub fn text(&self, wait: Option<WaitText>) -> String {
        let Self { naming, job, answer, .. } = *self;
        let (controller, label, verdict) = (naming.controller, &job.job_label, answer.assessment.verdict);
        let reason = answer.assessment.reason().unwrap_or_default();
        let is_deferred = verdict == LimitVerdict::Waits && wait.as_ref().is_some_and(|wait| wait.is_dependent);
        let (verdict, is_refused) =
            if is_deferred { (LimitVerdict::Fits, false) } else { (verdict, answer.assessment.refusal.is_some()) };
        let headline = match (verdict, &wait) {
            (LimitVerdict::Never, _) => format!("Job {label} can never start as submitted ({reason})."),
            (LimitVerdict::Waits, _) if is_refused => format!("Job {label} cannot start as things are ({reason})."),
            (LimitVerdict::Waits, _) => format!("Job {label} waits for room under a limit ({reason})."),
            (LimitVerdict::Fits, Some(wait)) => wait.opening.clone(),
            (LimitVerdict::Fits, None) if controller.settings.pbs.is_some() => format!("Job {label} is pending."),
            (LimitVerdict::Fits, None) => format!("Job {label} is pending, but fits every limit."),
        };
        let requeues = interruptions(self.runs.iter(), controller.at, controller.cluster.zone);
        // Once a job is eligible, its last reason is told with the rest of its wait.
        let is_queued = wait.as_ref().is_some_and(|wait| wait.is_explained && verdict != LimitVerdict::Never);
        let recorded = if is_queued { String::new() } else { self.recorded_reason(!requeues.is_empty()) };
        let opening = [headline, requeues, recorded].into_iter().filter(|text| !text.is_empty());
        let opening: String = opening.map(|text| wrap(&text) + "\n").collect();
        let update = answer.remedies.first().and_then(|remedy| update(job, &remedy.change));
        let limits =
            body(naming, answer, false) + &update.map(|line| format!("For the first: {line}\n")).unwrap_or_default();
        let mut blocks = match wait {
            None => vec![opening + &limits],
            Some(wait) if is_deferred => [vec![opening], wait.details].concat(),
            Some(wait) if verdict == LimitVerdict::Fits => [vec![opening], wait.details, vec![limits]].concat(),
            Some(wait) if verdict == LimitVerdict::Never || is_refused => vec![opening + &limits, wrap(&wait.opening)],
            Some(wait) => [vec![opening + &limits, wrap(&wait.opening)], wait.details].concat(),
        };
        let age = if self.is_live {
            "\nThe job is newer than that; so may others be that count against its limits."
        } else {
            ""
        };
        blocks.push(judged(controller, answer) + age);
        blocks.iter().map(|block| block.trim_end()).filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    /// Empty where Slurm's reason adds nothing to the verdict.
    fn recorded_reason(&self, was_requeued: bool) -> String {
        let (job, assessment, controller) = (self.job, &self.answer.assessment, self.naming.controller);
        let told = ["", "None", &assessment.reason().unwrap_or_default()].map(String::from);
        if told.iter().chain(&assessment.shown_first).any(|told| *told == job.reason) {
            return String::new();
        }
        let lead = if self.is_live { "Slurm's reason now" } else { "Slurm's last recorded reason" };
        let until = match job.eligible.filter(|_| job.reason == "BeginTime") {
            Some(time) if time > controller.at => {
                format!(" It may start from {}.", time.spoken(controller.cluster.zone))
            }
            Some(time) => format!(" That wait ended on {}.", time.spoken(controller.cluster.zone)),
            None => String::new(),
        };
        format!("{lead} is {}{}.{until}", job.reason, meaning(&job.reason, was_requeued))
    }

    /// The fields that it adds to `explain`'s object.
    pub fn json(&self) -> PendingJson<'_> {
        let Self { naming, job, runs, answer, .. } = *self;
        let remedy =
            |remedy: &Remedy| RemedyJson { change: option(&remedy.change), verdict: remedy.outcome.verdict.name() };
        PendingJson {
            state: "PENDING",
            verdict: answer.assessment.verdict.name(),
            reason: answer.assessment.reason().unwrap_or_default(),
            slurm_reason: &job.reason,
            previous_state: runs.iter().rfind(|run| *run != job).map(|run| run.state.as_str()),
            limits: named_rows(naming, answer, &[]).into_objects(),
            remedies: answer.remedies.iter().map(remedy).collect(),
        }
    }
}

/// The command that makes a change to a job in the queue.
fn update(job: &Run, change: &RequestChange) -> Option<String> {
    let options = option(change);
    let fields = match change {
        RequestChange::Route { .. } => {
            options.split(' ').map(|option| option.trim_start_matches('-').to_owned()).collect()
        }
        RequestChange::Size(Dimension::Minutes, _) => vec![options.replace("--time", "timelimit")],
        RequestChange::Size(..) => return None,
    };
    let quoted = fields.iter().map(|field| {
        let (name, value) = field.split_once('=')?;
        Some(format!(" {name}={}", shlex::try_quote(value).ok()?))
    });
    Some(format!("scontrol update job={}{}", job.job_id, quoted.collect::<Option<String>>()?))
}

/// One for each user, account and reason, however many jobs it concerns.
pub fn findings(controller: &Controller, stuck: &[Stuck]) -> Vec<Finding> {
    stuck.iter().map(|stuck| finding(controller, stuck)).collect()
}

/// For the jobs' owner, with the changes that would start the oldest.
pub fn alert(state: &LimitState, stuck: &Stuck) -> String {
    let (controller, StartAdvice { request, assessment, .. }) = (&state.controller, &stuck.answer);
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
            (cause, arithmetic(Naming::all(controller), &assessment.job, check))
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
