//! When waiting jobs will start. The scheduler's model plays many futures, which differ in how long jobs run and in
//! which jobs arrive. Nothing that happened after the instant goes into them.

use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use rayon::prelude::*;

use super::Queue;
use super::run_times::{self, RunTimes};
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::{Ask, Job, Oddity};
use crate::engine::queue::model::{Model, Submitted, idle_controller};
use crate::model::error::Result;
use crate::model::time::{DAY, Time, Window};
use crate::policy::limits::Controller;
use crate::policy::scheduler::input::{Choice, Submission};
use crate::policy::scheduler::state::SchedulerState;
use crate::policy::scheduler::{Bounds, Replayed, replay};

/// Run times are learned from this many seconds before the instant.
pub const RECORD: i64 = 21 * DAY;
/// Each day to come gets the arrivals of one of this many days before the instant.
const ARRIVAL_DAYS: i64 = 7;
const HORIZON_DAYS: i64 = 21;
const FEWEST_FUTURES: u64 = 10;
const MOST_FUTURES: u64 = 40;
/// For all futures together. It takes a second or two.
const MOST_WORK: u64 = 400_000_000;
/// The work that backfill's plans may take for each job that starts.
const PLANNING_A_JOB: u64 = 8_000;
/// The part of the futures that the range leaves out at each end. It is under a tenth, since the futures vary less than
/// the real one does.
const TAIL: f64 = 0.075;

/// The median, and a range that holds the start eight times in ten. `None` is unknown, or later than the replays reached.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Estimate {
    pub start: Option<Time>,
    pub earliest: Option<Time>,
    pub latest: Option<Time>,
}

impl Estimate {
    /// From the start of one submission's first task in each of `futures`.
    fn of(futures: &[Replayed], submission: usize) -> Self {
        let start = |future: &Replayed| future.starts[submission].first().copied().flatten().map(|(time, _)| time);
        let mut starts: Vec<Time> = futures.iter().filter_map(start).collect();
        starts.sort_unstable();
        // A future that was cut short could have had the start at any time after that.
        let unstarted = futures.iter().filter(|future| start(future).is_none());
        let known_until = unstarted.map(|future| future.reached).min().unwrap_or(Time::NEVER);
        let ranked = |rank: usize| starts.get(rank).copied().filter(|&start| start <= known_until);
        let left_out = (((futures.len() + 1) as f64 * TAIL) as usize).saturating_sub(1);
        Self {
            start: ranked(futures.len() / 2),
            earliest: ranked(left_out),
            latest: ranked(futures.len() - 1 - left_out),
        }
    }
}

pub struct Estimator<'a> {
    pub queue: Queue<'a>,
    controller: Controller<'a>,
}

/// What all futures begin from.
struct Present<'e> {
    at: Time,
    model: Model<'e>,
    /// What waits or runs, in order of submission.
    current: Vec<Submitted<'e>>,
    /// What arrived on each of the last days, from the latest back.
    days: Vec<Vec<Submitted<'e>>>,
    run_times: RunTimes<'e>,
}

impl<'a> Estimator<'a> {
    pub fn new(data: &'a ClusterData, at: Time) -> Result<Self> {
        Self::under(data, data, at)
    }

    /// As `Queue::under`.
    pub fn under(data: &ClusterData, changed: &'a ClusterData, at: Time) -> Result<Self> {
        Ok(Self { queue: Queue::under(data, changed, at, RECORD)?, controller: idle_controller(changed, at) })
    }

    /// By job id, for each of the `wanted` jobs that could start as far as holds and dependencies go.
    pub fn of_each(&self, wanted: impl Fn(&Job) -> bool) -> Result<HashMap<i64, Estimate>> {
        let present = self.present()?;
        let is_wanted = |one: &Submitted| one.tasks.first().is_some_and(|job| wanted(job));
        let Some(last) = present.current.iter().rposition(is_wanted) else { return Ok(HashMap::default()) };
        let futures = self.play(&present, last, &[None])?.remove(0);
        let mut estimates = HashMap::default();
        for (index, one) in present.current.iter().enumerate().filter(|(_, one)| is_wanted(one)) {
            let estimate = Estimate::of(&futures, index);
            estimates.extend(one.tasks.iter().map(|task| (task.id, estimate)));
        }
        Ok(estimates)
    }

    /// First for the job as it is, and then as each of `variants`, in the same futures.
    pub fn of_job(&self, job: &Job, variants: &[Ask]) -> Result<Vec<Estimate>> {
        let mut present = self.present()?;
        let Some(index) = present.find(job) else { return Ok(vec![Estimate::default(); 1 + variants.len()]) };
        let mut choices = vec![None];
        choices.extend(variants.iter().map(|ask| Some(present.model.choices(&Arc::new(ask.clone()), job.nice, false))));
        Ok(self.play(&present, index, &choices)?.iter().map(|futures| Estimate::of(futures, index)).collect())
    }

    /// When what the job needs comes free, if running jobs go on to their limits and nothing else starts.
    pub fn room_at_limits(&self, job: &Job) -> Result<Option<Time>> {
        let present = self.present()?;
        let mut state = SchedulerState::new(&present.model.site, present.at);
        for begun in present.current.iter().flat_map(|one| &one.submission.running) {
            state.start(0, &begun.choice, begun.span, begun.allocation.clone());
        }
        let choices = present.find(job).into_iter().flat_map(|index| &present.current[index].submission.choices);
        Ok(choices
            .filter_map(|choice| state.earliest(choice, &state.open_nodes(choice, present.at), Time::NEVER))
            .map(|(time, _)| time)
            .min())
    }

    fn present(&self) -> Result<Present<'_>> {
        let (Queue { data, pricer, jobs, .. }, at) = (&self.queue, self.controller.at);
        let (mut model, as_of) = (Model::new(data, &self.controller, pricer, jobs, at)?, data.cluster.as_of);
        let is_ready = |job: &Job| job.ready.is_some_and(|ready| ready <= at);
        let current = jobs.iter().filter(|job| job.is_running(at, as_of) || (job.is_waiting(at) && is_ready(job)));
        let current = model.submissions(current, at, as_of);
        let mut days = Vec::new();
        for back in 1..=ARRIVAL_DAYS.min((at - data.extent().from) / DAY) {
            let day = at - back * DAY..at - (back - 1) * DAY;
            let arrived = jobs
                .iter()
                .filter(|job| is_ready(job) && job.oddity != Some(Oddity::Resized) && day.contains(&job.submit));
            days.push(model.submissions(arrived, day.start - 1, as_of));
        }
        Ok(Present { at, model, current, days, run_times: RunTimes::new(jobs, at) })
    }

    /// The futures for each of `variants`, which are other choices for the submission `last`. A replay ends once that
    /// submission and all before it have started.
    fn play(
        &self,
        present: &Present,
        last: usize,
        variants: &[Option<Vec<Arc<Choice>>>],
    ) -> Result<Vec<Vec<Replayed>>> {
        let (data, at) = (self.queue.data, present.at);
        let charger = Charger::new(data.view()?, &data.overrides);
        let origin = ReplayStart::new(&data.cluster, &charger, at, counts_at(data, at)?, &present.model.runs);
        let budget = MOST_WORK / variants.len() as u64;
        // On a long queue, most of the work must be left for getting through it.
        let allowance = PLANNING_A_JOB.min(budget / FEWEST_FUTURES / 8 / present.current.len() as u64);
        let play = |variant: &Option<Vec<Arc<Choice>>>, seed: u64| {
            let mut rng = Rng::with_seed(seed);
            let mut submissions = present.future(&mut rng);
            if let Some(choices) = variant {
                let (own, longest) =
                    (&mut submissions[last], choices.iter().map(|choice| choice.time_limit).max().unwrap_or(1));
                own.tasks.iter_mut().for_each(|task| task.run_time = task.run_time.min(longest));
                own.choices = choices.clone();
            }
            let window = Window::new(at, at + HORIZON_DAYS * DAY);
            let bounds = Bounds { window, watched: last + 1, most_work: budget / FEWEST_FUTURES, allowance };
            let mut future = replay(&present.model.site, &submissions, origin.begin(), &bounds);
            future.starts.truncate(last + 1);
            future.starts.iter_mut().for_each(|starts| starts.truncate(1));
            future.runs = Vec::new();
            future.work += 100 * submissions.len() as u64;
            future
        };
        let seeds: Vec<u64> = (0..(budget / play(&None, 0).work.max(1)).clamp(FEWEST_FUTURES, MOST_FUTURES)).collect();
        Ok(variants.iter().map(|variant| seeds.par_iter().map(|&seed| play(variant, seed)).collect()).collect())
    }
}

impl<'e> Present<'e> {
    fn find(&self, job: &Job) -> Option<usize> {
        self.current.iter().position(|one| one.tasks.iter().any(|task| task.id == job.id))
    }

    /// The current submissions, and then those of the days to come.
    fn future(&self, rng: &mut Rng) -> Vec<Submission> {
        let mut submissions: Vec<Submission> = self.current.iter().map(|one| self.guess(one, 0, rng)).collect();
        for day in (0..HORIZON_DAYS).filter(|_| !self.days.is_empty()) {
            let back = rng.usize(..self.days.len());
            for one in &self.days[back] {
                submissions.push(self.guess(one, (day + back as i64 + 1) * DAY, rng));
            }
        }
        submissions
    }

    /// The submission, `shift` seconds later, with a guess in place of all that was not known at the instant.
    fn guess(&self, one: &Submitted<'e>, shift: i64, rng: &mut Rng) -> Submission {
        let (mut submission, luck) = (one.submission.clone(), rng.f64());
        (submission.ready, submission.aged_from) = (submission.ready + shift, submission.aged_from + shift);
        for (task, job) in submission.tasks.iter_mut().zip(&one.tasks) {
            task.run_time = run_times::known(job, self.at).unwrap_or_else(|| self.run_times.draw(job, 0, luck, rng));
            task.cancelled = if task.cancelled <= self.at { task.cancelled + shift } else { Time::NEVER };
        }
        for (begun, job) in submission.running.iter_mut().zip(&one.running) {
            begun.span.to = begun.span.from + self.run_times.draw(job, self.at - begun.span.from, luck, rng);
        }
        submission
    }
}
