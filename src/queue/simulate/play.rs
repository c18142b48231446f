//! The replays under each policy.

use std::borrow::Cow;

use fastrand::Rng;
use rayon::prelude::*;

use super::budgets::{self, BudgetOutcome};
use super::difference::Difference;
use super::gaps::{self, NotModelled};
use super::groups::{JobGroup, mean_waits};
use super::night::{ExportedLimits, NightlyPolicy, ReplayedNights};
use super::{AFTERMATH, Outcome, Played, Policy, Progress};
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::Job;
use crate::engine::queue::limits;
use crate::engine::queue::model::Model;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::queue::submissions::Submitted;
use crate::engine::timeline::Timeline;
use crate::model::error::{Error, Result};
use crate::model::plan::spoken;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::model::units::Seconds;
use crate::output::prose::listed;
use crate::policy::formula::Formula;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Scope;
use crate::policy::scheduler::input::{Choice, Site, Submission};
use crate::policy::scheduler::{Bounds, Happening, Replayed, Start, replay};
use crate::queue::job_move;
use crate::queue::run_times::RunTimes;

/// A perturbed replay makes each submission up to this many seconds later,
const MOST_DELAY: i64 = 5 * MINUTE;
/// and each run up to this part longer or shorter.
const MOST_STRETCH: f64 = 0.02;
/// The CPU time within a window moves by less than this part whenever a few jobs start in another order.
const LEAST_GAIN: f64 = 0.02;
/// A job that has not started this long after the last submission never does.
const PATIENCE: i64 = 400 * DAY;
/// The work that backfill's plans may take for each job, and in a whole replay however few the jobs are.
const PLANNING_A_JOB: u64 = 15_000;
const LEAST_PLANNING: u64 = 1_000_000_000;

/// What the replays under all policies share.
pub struct Replays<'j> {
    pub real: &'j ClusterData,
    pub jobs: &'j [Job],
    pub counted: &'j [usize],
    pub window: Window,
    /// From the replays' start to their last submission.
    pub loaded: Window,
    pub repeats: usize,
    pub keeps_starts: bool,
    pub limits_in_force: Option<ExportedLimits>,
    pub progress: &'j dyn Progress,
}

fn cpus(tres: &str) -> f64 {
    Tres::from_stored(tres).count(CPU) as f64
}

impl Replays<'_> {
    /// What really happened, what the model leaves out of it, and notes on the usage that the replays start from.
    pub fn survey(&self) -> Result<(Outcome, Vec<NotModelled>, Vec<String>)> {
        let (night, from) =
            (NightlyPolicy { limits: self.limits_in_force, ..NightlyPolicy::default() }, self.loaded.from);
        let data = &*night.prepared(self.real, self.loaded)?;
        let timeline = Timeline::new(data, &[from], &[])?;
        let (controller, calculator) =
            (limits::before_replay(data, from)?, PriorityCalculator::new(&timeline.snapshot(from))?);
        let mut model = Model::new(data, &controller, &calculator, &[], self.loaded)?;
        let mut actual = Outcome::new(self.jobs.len(), self.keeps_starts);
        for job in self.jobs {
            let Some(span) = job.span() else { continue };
            actual.add_start(job.index, span.from, job.wait().map_or(span.from, |wait| wait.from));
            actual.held += cpus(&job.held) * span.clip(self.window).seconds() as f64;
        }
        actual.utilisation = actual.held / self.capacity(&model.site);
        let counted: Vec<&Job> = self.counted.iter().map(|&index| &self.jobs[index]).collect();
        Ok((actual, gaps::find(data, &mut model, &counted, self.window), timeline.notes))
    }

    /// Refuses what `plan` would, such as a formula that leaves a job without a factor. Gives the notes on the policy.
    pub fn check(&self, policy: &Policy) -> Result<Vec<String>> {
        let (data, night, last) = (&policy.data, &policy.night, self.window.to - 1);
        if let Some(idle) = policy.moves.iter().find(|one| !self.jobs.iter().any(|job| one.takes(data, job))) {
            return Err(Error::new(format!("{idle} moves no job of the window")).at("--move-jobs"));
        }
        if !night.is_played() {
            return Ok(data.what_if_notes(self.loaded.from, &[]));
        }
        let formula = night.factors.as_ref().and_then(|factors| factors.formula.clone());
        let read = formula.iter().cloned().chain(night.reads_budgets().then_some(Formula::BUDGET));
        let timeline = Timeline::new(data, &[last], &Vec::from_iter(read))?;
        timeline.require_known()?;
        if let Some((formula, factors)) = formula.zip(night.factors.as_ref()) {
            let factors = factors.of(&timeline.snapshot(last), &[])?;
            let mut asks = self.counted.iter().map(|&index| &self.jobs[index].ask);
            if let Some(ask) = asks.find(|ask| ask.assoc.is_some_and(|assoc| factors[assoc].is_none())) {
                return Err(Error::new(format!("the {} formula gives no factor to {}", formula.name(), ask.account))
                    .hint("name a sheet of budgets with --budgets, or give a factor with --default 0.5"));
            }
        }
        let lines = Some(listed(&night.conf_lines)).filter(|lines| !lines.is_empty());
        let lines = lines.map(|lines| format!("the replay takes slurm.conf to have {lines}, as the plans would ask"));
        Ok(timeline.notes.iter().cloned().chain(lines).collect())
    }

    /// The replays with no change, and those under each of `changes`. No more policies are played at once than keep the
    /// threads busy, and of a perturbed replay only each group's means are kept.
    pub fn play_all(&self, changes: &[Policy], groups: &[JobGroup], actual: &Outcome) -> Result<(Played, Vec<Played>)> {
        let (baseline, others) = self.play(&Policy::unchanged(self.real.clone()), |_, outcome| outcome)?;
        let means = |pair: [&Outcome; 2]| -> Vec<_> { groups.iter().map(|it| mean_waits(pair, &it.jobs)).collect() };
        let compared = |policy: &Policy| {
            let keep = |place: usize, one: Outcome| (means([&others[place], &one]), one.held - others[place].held);
            let (mut played, kept) = self.play(policy, keep)?;
            let (perturbed, gains): (Vec<Vec<_>>, Vec<f64>) = kept.into_iter().unzip();
            let gain = played.outcome.held - baseline.outcome.held;
            let is_clear = |other: &f64| other * gain.signum() > LEAST_GAIN * baseline.outcome.held;
            played.gain = gains.iter().chain([&gain]).all(is_clear).then_some(Seconds(gain));
            let difference = |(place, group): (usize, &JobGroup)| {
                let first = mean_waits([actual, &baseline.outcome, &played.outcome], &group.jobs)?;
                Some(Difference::new(first, &Vec::from_iter(perturbed.iter().filter_map(|means| means[place]))))
            };
            let is_idle = played.outcome.waits == baseline.outcome.waits
                && perturbed.iter().flatten().flatten().all(|[without, with]| without == with);
            let each = groups.iter().enumerate().map(difference);
            played.differences = each.map(|one| if is_idle { one.map(Difference::certain) } else { one }).collect();
            Ok(played)
        };
        let mut changed = Vec::new();
        for policies in changes.chunks(rayon::current_num_threads().div_ceil(1 + self.repeats)) {
            changed.extend(policies.par_iter().map(compared).collect::<Result<Vec<_>>>()?);
        }
        Ok((baseline, changed))
    }

    /// Gives also what `keep` makes of each perturbed replay's place and outcome.
    fn play<T: Send>(&self, policy: &Policy, keep: impl Fn(usize, Outcome) -> T + Sync) -> Result<(Played, Vec<T>)> {
        let Window { from, to } = self.loaded;
        let night = NightlyPolicy { limits: policy.night.limits.or(self.limits_in_force), ..policy.night.clone() };
        let last_night = night.last(&policy.data, self.window.to, Window::new(to + AFTERMATH, to + PATIENCE))?;
        let data = &*night.prepared(&policy.data, Window::new(from, last_night))?;
        let jobs: Cow<[Job]> = job_move::moved(self.jobs, &policy.moves, data, from);
        let (controller, calculator) =
            (limits::before_replay(data, from)?, PriorityCalculator::each(data, &[from])?.remove(0));
        let counts = counts_at(data, &[from])?.remove(0);
        let mut model = Model::new(data, &controller, &calculator, &jobs, self.loaded)?;
        model.limits.real = Some(Controller::new(&self.real.cluster, from));
        let is_kept =
            |job: &Job| !job.span().is_some_and(|span| data.overrides.dropped_runs.contains(&(job.id, span.from)));
        // A job that started in the first second is replayed too.
        let mut submitted = model.submissions(&jobs, is_kept, Window::new(from - 1, data.cluster.as_of));
        model.add_recorded_nodes(&jobs, &mut submitted);
        let run_times = RunTimes::new(&jobs, data.cluster.as_of);
        let charger = Charger::new(data.view()?, &data.overrides);
        let origin = ReplayStart::new(&data.cluster, &charger, from, counts, &model.runs).knowing(to);
        let is_watched = |&place: &usize| submitted.tasks(place).first().is_some_and(|job| job.submit < self.window.to);
        let watched = submitted.places().rfind(is_watched).map_or(0, |last| last + 1);
        let allowance = (LEAST_PLANNING / jobs.len() as u64).max(PLANNING_A_JOB);
        let bounds = Bounds { window: Window::new(from, to + PATIENCE), watched, most_work: u64::MAX, allowance };
        let (site, run_cpus) = (&model.site, Vec::from_iter(model.runs.iter().map(|run| cpus(&run.tres_alloc))));

        let is_counted = |job: &Job| self.counted.binary_search(&job.index).is_ok();
        // It gives also how many counted jobs start after the stored data ends.
        let one = |seed: usize| -> Result<(Outcome, usize, Replayed, Vec<BudgetOutcome>)> {
            let submissions = submitted.iter().map(|one| self.perturbed(one, &run_times, seed as u64));
            let (mut outcome, mut late) = (Outcome::new(jobs.len(), self.keeps_starts && seed == 0), 0);
            let held = |choice: &Choice, span: Window| run_cpus[choice.run] * span.clip(self.window).seconds() as f64;
            let report = |happening: Happening| match happening {
                Happening::Started(Start { submission, task, at, eligible }) => {
                    let job = submitted.tasks(submission)[task];
                    outcome.add_start(job.index, at, eligible);
                    late += usize::from(at > data.cluster.as_of && is_counted(job));
                }
                Happening::Holds(choice, span) => outcome.held += held(choice, span),
                Happening::Leaves(choice, span) => outcome.held -= held(choice, span),
            };
            let (replayed, budgets) = if night.is_played() {
                let mut nights = ReplayedNights::new(&night, &policy.data, &origin, self.window, last_night)?;
                (replay(site, submissions, &mut nights, &bounds, report), nights.finish()?)
            } else {
                (replay(site, submissions, origin.begin(), &bounds, report), Vec::new())
            };
            self.progress.advance();
            outcome.utilisation = outcome.held / self.capacity(site);
            Ok((outcome, late, replayed, if night.shows_budgets { budgets } else { Vec::new() }))
        };
        let first = || -> Result<Played> {
            let (outcome, late, replayed, budgets) = one(0)?;
            let impossible = submitted.places().filter(|&place| submitted.choices(place).is_empty());
            let holder = |&(counter, at): &(_, Time)| match site.counters.scope_of(counter)? {
                Scope::Association(assoc) => Some((spoken(&controller.tree.association(*assoc).key()), at)),
                Scope::Qos(name) => Some((format!("the QOS {name}"), at)),
                _ => None,
            };
            Ok(Played {
                label: policy.label.clone(),
                proposal: policy.proposal.clone(),
                outcome,
                replays: 1 + self.repeats,
                differences: Vec::new(),
                gain: None,
                impossible: impossible.flat_map(|place| submitted.tasks(place)).filter(|job| is_counted(job)).count(),
                late,
                horizon: night.limits.map(|_| last_night),
                preemptions: replayed.preemptions,
                kills: replayed.kills,
                limits_reached: replayed.limits_reached.iter().filter_map(holder).collect(),
                budgets,
                hurried: replayed.hurried,
            })
        };
        let perturbed = |place: usize| one(place + 1).map(|(outcome, .., budgets)| (keep(place, outcome), budgets));
        let (played, others) =
            rayon::join(first, || (0..self.repeats).into_par_iter().map(perturbed).collect::<Result<Vec<_>>>());
        let (mut played, (kept, others)): (Played, (Vec<T>, Vec<_>)) = (played?, others?.into_iter().unzip());
        others.iter().for_each(|other| budgets::add_replay(&mut played.budgets, other));
        Ok((played, kept))
    }

    /// A job that has not run to its end takes after those of its user that have: their median with the seed 0, and any
    /// of them with another. Another seed also perturbs each job, in the same way under every policy.
    fn perturbed<'s, 'j>(&self, one: Submitted<'s, 'j>, run_times: &RunTimes<'j>, seed: u64) -> Submission<'s> {
        let random = |job: &Job| Rng::with_seed(seed << 40 | job.index as u64);
        let run_time = |job: &'j Job| {
            let (mut rng, elapsed) = (random(job), job.span().map_or(0, Window::seconds));
            let is_over = job.span().is_some_and(|span| job.has_ended || span.to < self.real.cluster.as_of);
            let luck = if seed == 0 { 0.5 } else { rng.f64() };
            if is_over {
                (elapsed as f64 * (1.0 + MOST_STRETCH * (2.0 * luck - 1.0))) as i64
            } else {
                run_times.draw(job, elapsed, luck, &mut rng)
            }
        };
        let Submitted { mut submission, tasks, running } = one;
        submission
            .delay(tasks.first().filter(|_| seed > 0).map_or(0, |first| random(first).fork().i64(0..=MOST_DELAY)));
        for (task, job) in submission.tasks.iter_mut().zip(tasks) {
            task.run_time = run_time(job);
        }
        for (begun, run) in submission.running.iter_mut().zip(running) {
            begun.span.to = (begun.span.from + run_time(run.job)).max(self.loaded.from + 1);
        }
        submission
    }

    /// In CPU-seconds within the window.
    fn capacity(&self, site: &Site) -> f64 {
        site.nodes.iter().map(|node| node.capacity.cpus as f64).sum::<f64>() * self.window.seconds() as f64
    }
}
