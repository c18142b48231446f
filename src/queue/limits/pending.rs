//! Verdicts on requests, and on the jobs that are pending.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::LimitState;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::Job;
use crate::engine::queue::layouts;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::request::{Per, Request};
use crate::model::run::Run;
use crate::model::settings::Need;
use crate::model::time::MINUTE;
use crate::model::tres::{BILLING, CPU, MEM, NODE, Tres};
use crate::policy::limits::Controller;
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
        let mut answer = self.with_remedies(self.judge_ask(&Ask::of(&self.view, job))?);
        let Assessment { verdict, checks, .. } = &mut answer.assessment;
        // Jobs that the store has not seen can have filled a limit since.
        let filled = checks.iter().position(|check| check.used.is_some() && check.rule.reason() == job.reason);
        if let Some(filled) = filled.filter(|_| is_live && *verdict == LimitVerdict::Fits) {
            checks[..=filled].rotate_right(1);
            (*verdict, checks[0].verdict) = (LimitVerdict::Waits, LimitVerdict::Waits);
        }
        Some(answer)
    }

    /// The verdict on a pending job, if a limit holds it.
    pub fn holding(&self, ask: &Ask) -> Option<Assessment> {
        Some(self.judge_ask(ask)?.assessment).filter(|assessment| assessment.verdict != LimitVerdict::Fits)
    }

    fn judge(&self, request: Request) -> StartAdvice {
        StartAdvice { assessment: self.controller.assess(&request), request, remedies: Vec::new() }
    }

    /// Slurm has accepted the job, so an association that seems to be missing is only missing from the store.
    fn judge_ask(&self, ask: &Ask) -> Option<StartAdvice> {
        Some(self.judge(as_request(ask, &self.controller)))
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
        let (mut groups, mut verdicts) = (BTreeMap::<_, Stuck>::new(), HashMap::<&Ask, Option<StartAdvice>>::default());
        let is_stuck = |answer: &StartAdvice| {
            answer.assessment.verdict == LimitVerdict::Never && self.require_settings(answer).is_ok()
        };
        for job @ Job { ask, .. } in self.pending.iter().filter(|job| user.is_none_or(|user| job.ask.user == user)) {
            if let Some(answer) = verdicts.entry(ask).or_insert_with(|| self.judge_ask(ask).filter(is_stuck)) {
                let first = || Stuck { jobs: 0, first: job.label(), answer: answer.clone() };
                groups.entry((&ask.account, &ask.user, answer.assessment.reason())).or_insert_with(first).jobs +=
                    job.tasks();
            }
        }
        groups.into_values().collect()
    }
}

/// The request as its owner most likely wrote it, so that a change to one size moves the others as it would.
fn as_request(ask: &Ask, controller: &Controller) -> Request {
    let mut tres = Tres::from_stored(&ask.tres);
    let mut request = Request {
        user: ask.user.as_str().into(),
        account: ask.account.as_str().into(),
        partition: ask.partitions.as_str().into(),
        qos: ask.waits_under().as_str().into(),
        minutes: ask.time_limit.filter(|_| ask.has_own_time_limit).map(|seconds| (seconds + MINUTE - 1) / MINUTE),
        // Older releases record one node for a job that names no number of them.
        nodes: tres.0.remove(NODE).filter(|&nodes| nodes > 1),
        is_submitted: true,
        ..Request::default()
    };
    request.set(CPU, 1, Per::Job);
    let partition = controller.partition(ask.partitions.split(',').next().unwrap_or_default());
    let default =
        partition.map(|partition| controller.default_memory(partition)).filter(|amount| amount.per == Per::Cpu);
    if default.is_some_and(|each| each.count.saturating_mul(tres.count(CPU)) == tres.count(MEM)) {
        tres.0.remove(MEM);
    }
    // Slurm checks its limits again once it has added the CPUs that come with GPUs or cores.
    tres.add(CPU, (i64::from(layouts::by_defaults(controller.settings, ask).cpus) - tres.count(CPU)).max(0));
    // Typed GRES repeat the untyped entry, which `shape` sums from them again.
    let has_types =
        |name: &str| tres.iter().any(|(other, _)| other.split_once(':').is_some_and(|(kind, _)| kind == name));
    tres.iter().filter(|(name, _)| !has_types(name)).for_each(|(name, count)| request.set(name, count, Per::Job));
    request
}
