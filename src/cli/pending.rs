//! The part of `explain --job` that is about a job which has yet to start.

use serde_json::{Value, json};

use super::waits::Teller;
use super::{Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::engine::view::Phase;
use crate::fairshare::explain::words::json;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::time::Time;
use crate::output::prose::Voice;
use crate::output::table::Table;
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::limits::words::fits;
use crate::queue::limits::words::naming::Naming;
use crate::queue::limits::words::pending::Pending;
use crate::queue::limits::{CountersFor, LimitState};
use crate::queue::waits::words;
use crate::queue::waits::words::job::Story;
use crate::slurm;
use crate::source::scontrol_job;

/// A job's runs, from the store or else from the controller.
pub struct FoundJob {
    pub runs: Vec<Run>,
    is_live: bool,
}

/// The verdict on a pending job, in each format.
pub struct Why {
    pub label: Text,
    pub text: String,
    pub object: Value,
    pub table: Table<'static>,
    pub outcome: Outcome,
}

impl FoundJob {
    pub fn new(data: &ClusterData, id: &str, at: Time) -> Result<Self> {
        let is_id = !id.is_empty() && id.split(['_', '+']).all(|part| part.parse::<u32>().is_ok());
        let missing = match job::find(data, id) {
            Ok(runs) => return Ok(Self { runs, is_live: false }),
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

    /// `None` if no run was pending at `at`. Without a `teller`, only limits are looked at.
    pub fn why_pending(
        &self,
        data: &ClusterData,
        at: Time,
        voice: Voice,
        teller: Option<Teller>,
    ) -> Result<Option<Why>> {
        let (view, known) = (data.view()?, at.min(data.cluster.as_of));
        let is_pending = |run: &Run| self.is_live || view.phase_at(run, known) == Some(Phase::Pending);
        let Some(run) = self.runs.iter().find(|run| is_pending(run)) else { return Ok(None) };
        let is_so_far =
            |own: &&Run| *own == run || (own.job_label == run.job_label && own.end.is_some_and(|end| end <= at));
        let runs: Vec<Run> = self.runs.iter().filter(is_so_far).cloned().collect();
        let state = LimitState::new(data, at, CountersFor::User(&run.user))?;
        let answer = match state.why_pending(run, self.is_live) {
            Some(answer) => answer,
            None if self.is_live => {
                let cause = format!(
                    "job {} is pending ({}), under an association that is newer than the store",
                    run.job_label, run.reason
                );
                return Err(Error::new(cause).hint("run `sfair pull`"));
            }
            None => return Ok(None),
        };
        state.require_settings(&answer)?;
        terminal::notes(state.notes());
        let (controller, verdict) = (&state.controller, answer.assessment.verdict);
        let story = match teller.filter(|_| !self.is_live) {
            Some(teller) => teller.of_pending(&self.runs, run, &state, verdict)?,
            None => None,
        };
        let naming = match voice {
            Voice::Open => Naming::all(controller),
            Voice::Private => Naming::only(controller, controller.account(&answer.request.account)?),
        };
        let pending = Pending { naming, job: run, runs: &runs, answer: &answer, is_live: self.is_live };
        Ok(Some(Why {
            label: run.job_label.clone(),
            text: pending.text(story.as_ref().map(Story::so_far)),
            object: json::merged([pending.json(), json!({ "wait": story.as_ref().map(words::json::of_wait) })]),
            table: fits::named_rows(naming, &answer, &[]),
            outcome: Outcome::finding_if(verdict == LimitVerdict::Never),
        }))
    }
}
