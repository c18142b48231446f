//! What `explain --job` says of a job's wait: the verdict on one that is pending, or the account of one that is over.

use serde::Serialize;
use serde_json::Value;

use super::outlook::Outlook;
use super::queued::Queued;
use super::words::job::{Awaited, WaitExplanation};
use super::words::json::WaitJson;
use super::{NOTICEABLE, Wait};
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::dependencies::{self, Ends, LONGEST_LAG};
use crate::engine::queue::jobs;
use crate::engine::view::Phase;
use crate::fairshare::explain::Explanation;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::output::prose::Voice;
use crate::output::table::Table;
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::Queue;
use crate::queue::limits::words::fits;
use crate::queue::limits::words::naming::Naming;
use crate::queue::limits::words::pending::{Pending, PendingJson};
use crate::queue::limits::{CountersFor, LimitState};
use crate::slurm;
use crate::source::scontrol_job;

/// Each takes a search of the store.
const MOST_AWAITED: usize = 20;

/// A job's runs, from the store or else from the controller.
pub struct FoundJob {
    pub runs: Vec<Run>,
    is_live: bool,
}

impl FoundJob {
    pub fn new(data: &ClusterData, id: &str, at: Time) -> Result<Self> {
        let is_id = !id.is_empty() && id.split(['_', '+']).all(|part| part.parse::<u32>().is_ok());
        let missing = match job::find(data, id) {
            Ok(runs) => return Self::stored(data, runs, at),
            Err(error) if is_id && at >= data.cluster.as_of && slurm::is_installed("scontrol") => error,
            Err(error) => return Err(error),
        };
        let shown = slurm::output("scontrol", &["-M", &data.cluster.name, "show", "job", id])
            .map_err(|error| Error { cause: format!("{}, and {}", missing.cause, error.cause), ..missing.clone() })?;
        let mut runs = scontrol_job::parse(&shown);
        let state = runs.first().map(|run| run.state.clone()).ok_or_else(|| missing.clone())?;
        runs.retain(|run| run.state == "PENDING");
        if runs.is_empty() {
            return Err(Error { cause: format!("job {id} is {state}, and newer than the store"), ..missing });
        }
        Ok(Self { runs, is_live: true })
    }

    /// What squeue showed at the last pull takes the place of what slurmdbd was told earlier.
    fn stored(data: &ClusterData, mut runs: Vec<Run>, at: Time) -> Result<Self> {
        let view = data.view()?;
        for run in runs.iter_mut().filter(|run| at >= data.cluster.as_of && view.is_seen_now(&**run)) {
            run.priority = run.seen_priority;
            if !run.seen_reason.is_empty() {
                run.reason = run.seen_reason.clone();
            }
        }
        Ok(Self { runs, is_live: false })
    }
}

/// How much is to be said of a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitDetail {
    /// A what-if does not schedule the jobs anew, so it has nothing to say of their waits.
    LimitsOnly,
    WithoutEstimates,
    WithEstimates,
}

pub struct WaitQuestion<'a> {
    pub data: &'a ClusterData,
    pub at: Time,
    pub payer: Option<&'a Explanation<'a>>,
    pub voice: Voice,
    pub detail: WaitDetail,
}

/// The answer in each format.
pub struct WaitAnswer {
    pub text: String,
    /// The fields that it adds to `explain`'s object.
    pub fields: Value,
    pub pending: Option<PendingVerdict>,
    pub notes: Vec<String>,
}

pub struct PendingVerdict {
    /// That of the run which is pending.
    pub label: Text,
    pub verdict: LimitVerdict,
    pub table: Table<'static>,
}

#[derive(Serialize)]
struct AnswerJson<'a> {
    #[serde(flatten)]
    pending: Option<PendingJson<'a>>,
    wait: Option<WaitJson<'a>>,
}

fn fields(pending: Option<PendingJson>, wait: Option<&WaitExplanation>) -> Value {
    serde_json::to_value(AnswerJson { pending, wait: wait.map(WaitJson::new) }).expect("JSON of a plain struct")
}

/// The rest of an explanation holds without the part that failed.
fn or_note<T>(part: Result<T>, loss: &str, notes: &mut Vec<String>) -> Option<T> {
    let note = |error: &Error| {
        let hint = error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        notes.push(format!("{loss}, since {}{hint}", error.cause));
    };
    part.inspect_err(note).ok()
}

impl<'a> WaitQuestion<'a> {
    pub fn answer(&self, job: &'a FoundJob) -> Result<WaitAnswer> {
        let known = self.at.min(self.data.cluster.as_of);
        let is_told = self.detail != WaitDetail::LimitsOnly && !job.is_live;
        let waits = if is_told { Wait::of_each(&self.data.view()?, &job.runs, known) } else { Vec::new() };
        if let Some(answer) = self.of_pending(job, &waits)? {
            return Ok(answer);
        }
        let (mut longest, mut notes) = (None, Vec::new());
        if let Some(wait) = waits.iter().max_by_key(|wait| wait.seconds()) {
            let mut explanation = WaitExplanation { runs: waits.len(), ..self.explanation(wait)? };
            if wait.queued_seconds() >= NOTICEABLE {
                explanation.queued =
                    or_note(Queued::new(self.data, wait, None), "the queue is left out", &mut notes).flatten();
            }
            longest = Some(explanation);
        }
        let text = longest.as_ref().map(WaitExplanation::in_the_past).unwrap_or_default();
        Ok(WaitAnswer { text, fields: fields(None, longest.as_ref()), pending: None, notes })
    }

    /// `None` if no run is pending, or if the store does not know its association.
    fn of_pending(&self, job: &FoundJob, waits: &[Wait<'a>]) -> Result<Option<WaitAnswer>> {
        let (data, at, view) = (self.data, self.at, self.data.view()?);
        let is_pending =
            |run: &&Run| job.is_live || view.phase_at(*run, at.min(data.cluster.as_of)) == Some(Phase::Pending);
        let Some(run) = job.runs.iter().find(is_pending) else { return Ok(None) };
        let is_so_far =
            |own: &&Run| *own == run || (own.job_label == run.job_label && own.end.is_some_and(|end| end <= at));
        let runs: Vec<Run> = job.runs.iter().filter(is_so_far).cloned().collect();
        let limits = LimitState::new(data, at, CountersFor::User(&run.user))?;
        let advice = match limits.why_pending(run, job.is_live) {
            Some(advice) => advice,
            None if job.is_live => {
                let cause = format!(
                    "job {} is pending ({}), under an association that is newer than the store",
                    run.job_label, run.reason
                );
                return Err(Error::new(cause).hint("run `sfair pull`"));
            }
            None => return Ok(None),
        };
        limits.require_settings(&advice)?;
        let (controller, verdict, mut notes) = (&limits.controller, advice.assessment.verdict, limits.notes());
        let mut explanation =
            waits.iter().find(|wait| wait.run == run).map(|wait| self.explanation(wait)).transpose()?;
        if let Some(explanation) = &mut explanation {
            explanation.is_limited =
                verdict == LimitVerdict::Never || (verdict == LimitVerdict::Waits && explanation.awaits().is_none());
            if verdict != LimitVerdict::Never {
                let added = self.add_queue(explanation, &limits, &mut notes);
                or_note(added, "the queue is left out", &mut notes);
            }
        }
        let naming = match self.voice {
            Voice::Open => Naming::all(controller),
            Voice::Private => Naming::only(controller, controller.account(&advice.request.account)?),
        };
        let pending = Pending { naming, job: run, runs: &runs, answer: &advice, is_live: job.is_live };
        Ok(Some(WaitAnswer {
            text: pending.text(explanation.as_ref().map(WaitExplanation::so_far)),
            fields: fields(Some(pending.json()), explanation.as_ref()),
            pending: Some(PendingVerdict {
                label: run.job_label.clone(),
                verdict,
                table: fits::named_rows(naming, &advice, &[]),
            }),
            notes,
        }))
    }

    fn add_queue(&self, it: &mut WaitExplanation, limits: &LimitState, notes: &mut Vec<String>) -> Result<()> {
        let queue = Queue::new(self.data, it.wait.until)?;
        notes.extend(queue.notes.iter().cloned());
        it.queued = Queued::new(self.data, &it.wait, Some(&queue))?;
        if self.detail == WaitDetail::WithEstimates {
            let shut_out = it.queued.as_ref().and_then(|queued| queued.shut_out.first());
            it.outlook =
                or_note(Outlook::new(&queue, limits, &it.wait, shut_out), "no start is estimated", notes).flatten();
        }
        Ok(())
    }

    fn explanation(&self, wait: &Wait<'a>) -> Result<WaitExplanation<'a>> {
        Ok(WaitExplanation {
            cluster: &self.data.cluster,
            wait: wait.clone(),
            runs: 1,
            awaited: self.awaited(wait)?,
            queued: None,
            outlook: None,
            is_limited: false,
            payer: self.payer,
            voice: self.voice,
        })
    }

    /// The jobs that its command line names, or else the one whose end seems to have made it eligible.
    fn awaited(&self, wait: &Wait) -> Result<Vec<Awaited>> {
        let (view, mut awaited) = (self.data.view()?, Vec::new());
        let (ids, _) = Ask::of(&view, wait.run).option("dependency").map(dependencies::named).unwrap_or_default();
        for id in ids.iter().take(MOST_AWAITED) {
            let mut runs = self.data.store.runs_of_job(&self.data.cluster.name, *id)?;
            runs.retain(|run| run.filed_at() <= wait.until && (self.voice == Voice::Open || run.user == wait.run.user));
            let ends = runs.iter().map(|run| view.end(run).unwrap_or(Time::NEVER));
            let Some(end) = ends.max() else { continue };
            let is_running = runs.iter().any(|run| view.phase_at(run, wait.until) == Some(Phase::Running));
            awaited.push(Awaited {
                label: id.to_string().into(),
                end: (end <= wait.until).then_some(end),
                is_running,
                is_inferred: false,
            });
        }
        if let Some(eligible) = wait.eligible.filter(|&eligible| ids.is_empty() && eligible > wait.submit + LONGEST_LAG)
        {
            let jobs = jobs::load(self.data, Window::new(eligible - LONGEST_LAG, eligible), |run| {
                run.user() == wait.run.user
            })?;
            let before = jobs.iter().find(|job| wait.is_of(job)).and_then(|own| Ends::new(&jobs).just_before(own));
            let inferred = |job: &jobs::Job| Awaited {
                label: job.label(),
                end: Some(eligible),
                is_running: false,
                is_inferred: true,
            };
            awaited.extend(before.map(inferred));
        }
        Ok(awaited)
    }
}
