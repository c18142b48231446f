//! Verdicts on requests, and on the jobs that are pending.

use std::collections::BTreeMap;

use super::LimitState;
use super::queue::{LimitAsk, Waiting};
use crate::model::Text;
use crate::model::error::Result;
use crate::model::request::Request;
use crate::model::run::Run;
use crate::model::settings::Need;
use crate::model::tres::BILLING;
use crate::policy::limits::access::Refusal;
use crate::policy::limits::remedy::Remedy;
use crate::policy::limits::verdict::{Assessment, LimitCheck, LimitVerdict};

/// Whether a job starts, and what would help.
#[derive(Debug, Clone)]
pub struct StartAdvice {
    /// With its account and partition filled in.
    pub request: Request,
    pub assessment: Assessment,
    pub remedies: Vec<Remedy>,
}

/// One user's pending jobs in one account that can never start for one reason.
#[derive(Debug, Clone)]
pub struct Stuck {
    pub jobs: i64,
    /// The label of the oldest.
    pub first: Text,
    /// For the oldest, without remedies.
    pub answer: StartAdvice,
}

impl LimitState<'_> {
    /// For a job that has yet to be submitted. A name that the cluster does not have is an error.
    pub fn fits(&self, request: Request) -> Result<StartAdvice> {
        let request = self.controller.complete(request)?;
        let answer = self.judge(request);
        self.require_settings(&answer)?;
        Ok(self.with_remedies(answer))
    }

    /// Fails if the answer rests on a key of slurm.conf that could not be read.
    pub fn require_settings(&self, StartAdvice { request, assessment, .. }: &StartAdvice) -> Result<()> {
        let settings = self.controller.settings;
        settings.require_in(Need::Requests, |name| request.partition.split(',').any(|named| named == name))?;
        let is_priced = |check: &LimitCheck| check.rule.bound.quantity().is_cumulative() || check.rule.tres == BILLING;
        if assessment.checks.iter().any(is_priced) { settings.require(Need::Fairshare) } else { Ok(()) }
    }

    /// `None` if the store does not know the job's association. With `is_live`, its reason is Slurm's of this moment.
    pub fn why_pending(&self, job: &Run, is_live: bool) -> Option<StartAdvice> {
        let mut answer = self.with_remedies(self.judge_ask(&LimitAsk::of(&self.view, job))?);
        let Assessment { verdict, checks, .. } = &mut answer.assessment;
        // Jobs that the store has not seen can have filled a limit since.
        let filled = checks.iter().position(|check| check.used.is_some() && check.rule.reason() == job.reason);
        if let Some(filled) = filled.filter(|_| is_live && *verdict == LimitVerdict::Fits) {
            checks[..=filled].rotate_right(1);
            (*verdict, checks[0].verdict) = (LimitVerdict::Waits, LimitVerdict::Waits);
        }
        Some(answer)
    }

    /// squeue's word for the limit that holds a pending job, if one does.
    pub fn holding(&self, job: &Run) -> Option<String> {
        self.judge_ask(&LimitAsk::of(&self.view, job))?.assessment.reason()
    }

    fn judge(&self, request: Request) -> StartAdvice {
        StartAdvice { assessment: self.controller.assess(&request), request, remedies: Vec::new() }
    }

    /// Slurm has accepted the job, so an association that seems to be missing is only missing from the store.
    fn judge_ask(&self, ask: &LimitAsk) -> Option<StartAdvice> {
        Some(self.judge(ask.request(&self.controller)))
            .filter(|answer| answer.assessment.refusal != Some(Refusal::NoAssociation))
    }

    fn with_remedies(&self, answer: StartAdvice) -> StartAdvice {
        StartAdvice { remedies: self.controller.remedies(&answer.request, &answer.assessment), ..answer }
    }

    /// By account, user and reason. Jobs that ask for the same are judged once.
    pub fn stuck(&self) -> Vec<Stuck> {
        self.stuck_of(None)
    }

    pub fn stuck_of(&self, user: Option<&str>) -> Vec<Stuck> {
        let mut groups = BTreeMap::<_, (Waiting, &LimitAsk)>::new();
        for (ask, waiting) in self.queue.pending.iter().filter(|(ask, _)| user.is_none_or(|user| ask.user == user)) {
            let answer = self.judge_ask(ask).filter(|answer| self.require_settings(answer).is_ok());
            let Some(StartAdvice { assessment, .. }) = answer else { continue };
            if assessment.verdict == LimitVerdict::Never {
                let key = (&ask.account, &ask.user, assessment.reason());
                let (all, oldest) = groups.entry(key).or_insert((Waiting::default(), ask));
                all.add(waiting.clone());
                *oldest = if all.first == waiting.first { ask } else { oldest };
            }
        }
        let stuck = |(all, ask): (Waiting, _)| {
            Some(Stuck { jobs: all.jobs, first: all.first?.1, answer: self.judge_ask(ask)? })
        };
        groups.into_values().filter_map(stuck).collect()
    }
}
