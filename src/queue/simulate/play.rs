//! The replays under one policy.

use fastrand::Rng;
use rayon::prelude::*;

use super::gaps::{self, NotModelled};
use super::{AFTERMATH, Outcome, Played, Policy, Progress};
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::Job;
use crate::engine::queue::limits;
use crate::engine::queue::model::{Model, Submitted};
use crate::engine::queue::nightly::Exporting;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::timeline::Timeline;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::policy::limits::Controller;
use crate::policy::scheduler::input::{Site, Submission};
use crate::policy::scheduler::{Bounds, Replayed, Start, replay};
use crate::queue::run_times::RunTimes;

/// A perturbed replay makes each submission up to this many seconds later,
const MOST_DELAY: i64 = 5 * MINUTE;
/// and each run up to this part longer or shorter.
const MOST_STRETCH: f64 = 0.02;
/// A job that has not started this long after the last submission never does.
const PATIENCE: i64 = 400 * DAY;
/// The work that backfill's plans may take for each job, and in a whole replay however few the jobs are.
const PLANNING_A_JOB: u64 = 15_000;
const LEAST_PLANNING: u64 = 1_000_000_000;

/// What the replays under all policies share.
pub struct Replays<'j> {
    pub jobs: &'j [Job],
    pub counted: &'j [usize],
    pub window: Window,
    /// From the replays' start to their last submission.
    pub loaded: Window,
    pub as_of: Time,
    pub repeats: usize,
    pub progress: &'j dyn Progress,
}

fn cpus(tres: &str) -> f64 {
    Tres::from_stored(tres).count(CPU) as f64
}

impl<'j> Replays<'j> {
    /// What really happened, what the model leaves out of it, and notes on the usage that the replays start from.
    pub fn survey(&self, data: &ClusterData) -> Result<(Outcome, Vec<NotModelled>, Vec<String>)> {
        let from = self.loaded.from;
        let timeline = Timeline::new(data, &[from], &[])?;
        let (controller, calculator) =
            (limits::before_replay(data, from)?, PriorityCalculator::new(&timeline.snapshot(from))?);
        let mut model = Model::new(data, &controller, &calculator, &[], self.loaded)?;
        let held =
            self.jobs.iter().filter_map(|job| Some(cpus(&job.held) * job.span?.clip(self.window).seconds() as f64));
        let start = |job: &Job| {
            job.span.map(|span| Start { at: span.from, eligible: job.wait().map_or(span.from, |wait| wait.from) })
        };
        let starts = self.jobs.iter().map(start).collect();
        let actual = Outcome { starts, utilisation: held.sum::<f64>() / self.capacity(&model.site) };
        let counted: Vec<&Job> = self.counted.iter().map(|&index| &self.jobs[index]).collect();
        Ok((actual, gaps::find(data, &mut model, &counted, self.window), timeline.notes))
    }

    /// Refuses a formula that leaves any job without a factor, as `plan` would. Gives the notes on the policy.
    pub fn check(&self, policy: &Policy) -> Result<Vec<String>> {
        let (data, Some(export)) = (&policy.data, &policy.export) else {
            return Ok(policy.data.what_if_notes(self.loaded.from, &[]));
        };
        let last = self.window.to - 1;
        let timeline = Timeline::new(data, &[last], std::slice::from_ref(&export.formula))?;
        timeline.require_known()?;
        let factors = export.factors(&timeline.snapshot(last))?;
        let mut asks = self.counted.iter().map(|&index| &self.jobs[index].ask);
        match asks.find(|ask| ask.assoc.is_some_and(|assoc| factors[assoc].is_none())) {
            Some(ask) => {
                Err(Error::new(format!("the {} formula gives no factor to {}", export.formula.name(), ask.account))
                    .hint("name a sheet of budgets with --budgets, or give a factor with --default 0.5"))
            }
            None => Ok(timeline.notes),
        }
    }

    pub fn play(&self, policy: &Policy, real: &ClusterData) -> Result<Played> {
        let (data, from) = (&policy.data, self.loaded.from);
        let (controller, calculator) =
            (limits::before_replay(data, from)?, PriorityCalculator::each(data, &[from])?.remove(0));
        let mut model = Model::new(data, &controller, &calculator, self.jobs, self.loaded)?;
        model.limits.real = Some(Controller::new(&real.cluster, from));
        let is_kept =
            |job: &&Job| !job.span.is_some_and(|span| data.overrides.dropped_runs.contains(&(job.id, span.from)));
        // A job that started in the first second is replayed too.
        let submitted = model.submissions(self.jobs.iter().filter(is_kept), Window::new(from - 1, self.as_of));
        let run_times = RunTimes::new(self.jobs, self.as_of);
        let charger = Charger::new(data.view()?, &data.overrides);
        let origin = ReplayStart::new(&data.cluster, &charger, from, counts_at(data, &[from])?.remove(0), &model.runs)
            .knowing(self.loaded.to);
        let is_watched = |one: &Submitted| one.tasks.first().is_some_and(|job| job.submit < self.window.to);
        let watched = submitted.iter().rposition(is_watched).map_or(0, |last| last + 1);
        let run_cpus: Vec<f64> = model.runs.iter().map(|run| cpus(&run.tres_alloc)).collect();
        let allowance = (LEAST_PLANNING / self.jobs.len() as u64).max(PLANNING_A_JOB);
        let (site, seeds) = (&model.site, Vec::from_iter(0..=self.repeats as u64));
        let play = |&seed: &u64| {
            let submissions = self.submissions(&submitted, &run_times, seed);
            let window = Window::new(from, self.loaded.to + PATIENCE);
            let bounds = Bounds { window, watched, most_work: u64::MAX, allowance };
            let replayed = match &policy.export {
                Some(export) => replay(
                    site,
                    &submissions,
                    Exporting::new(data, export, origin.begin(), self.loaded.to + AFTERMATH)?,
                    &bounds,
                ),
                None => replay(site, &submissions, origin.begin(), &bounds),
            };
            self.progress.advance();
            Ok((self.outcome(site, &submitted, &run_cpus, &replayed), replayed.preemptions, replayed.hurried))
        };
        let outcomes = seeds.par_iter().map(play).collect::<Result<Vec<_>>>()?;
        let impossible = submitted.iter().filter(|one| one.submission.choices.is_empty()).flat_map(|one| &one.tasks);
        let impossible =
            impossible.map(|job| job.index).filter(|index| self.counted.binary_search(index).is_ok()).collect();
        let (_, preemptions, hurried) = outcomes[0];
        Ok(Played {
            label: policy.label.clone(),
            proposal: policy.proposal.clone(),
            outcomes: outcomes.into_iter().map(|(outcome, ..)| outcome).collect(),
            impossible,
            preemptions,
            hurried,
        })
    }

    /// A job that has not run to its end takes after those of its user that have: their median with the seed 0, and any
    /// of them with another. Another seed also perturbs each job, in the same way under every policy.
    fn submissions(&self, submitted: &[Submitted<'j>], run_times: &RunTimes<'j>, seed: u64) -> Vec<Submission> {
        let random = |job: &Job| Rng::with_seed(seed << 40 | job.index as u64);
        let run_time = |job: &'j Job| {
            let (mut rng, elapsed) = (random(job), job.span.map_or(0, Window::seconds));
            let is_over = job.span.is_some_and(|span| job.has_ended || span.to < self.as_of);
            let luck = if seed == 0 { 0.5 } else { rng.f64() };
            if is_over {
                (elapsed as f64 * (1.0 + MOST_STRETCH * (2.0 * luck - 1.0))) as i64
            } else {
                run_times.draw(job, elapsed, luck, &mut rng)
            }
        };
        let mut submissions = Vec::new();
        for Submitted { submission, tasks, running } in submitted {
            let mut submission = submission.clone();
            let delay = tasks.first().filter(|_| seed > 0).map_or(0, |first| random(first).fork().i64(0..=MOST_DELAY));
            (submission.ready, submission.aged_from) = (submission.ready + delay, submission.aged_from + delay);
            for (task, job) in submission.tasks.iter_mut().zip(tasks) {
                task.run_time = run_time(job);
            }
            for (begun, job) in submission.running.iter_mut().zip(running) {
                begun.span.to = (begun.span.from + run_time(job)).max(self.loaded.from + 1);
            }
            submissions.push(submission);
        }
        submissions
    }

    fn outcome(&self, site: &Site, submitted: &[Submitted], run_cpus: &[f64], replayed: &Replayed) -> Outcome {
        let mut starts = vec![None; self.jobs.len()];
        for (one, own) in submitted.iter().zip(&replayed.starts) {
            for (job, start) in one.tasks.iter().zip(own) {
                starts[job.index] = starts[job.index].or(*start);
            }
        }
        let held = replayed.runs.iter().map(|&(kind, span)| run_cpus[kind] * span.clip(self.window).seconds() as f64);
        Outcome { starts, utilisation: held.sum::<f64>() / self.capacity(site) }
    }

    /// In CPU-seconds.
    fn capacity(&self, site: &Site) -> f64 {
        site.nodes.iter().map(|node| node.capacity.cpus as f64).sum::<f64>() * self.window.seconds() as f64
    }
}
