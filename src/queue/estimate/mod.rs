//! When waiting jobs will start. The scheduler's model and the site's recent waits each give a guess. Both are also
//! tried at past instants, and their misses there decide which to believe and how wide the range is.

pub mod calibration;
mod futures;
mod recent;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use self::calibration::{Calibration, EstimateBasis, Guesses, PastCase, PastInstant};
use self::futures::{Future, Present};
use self::recent::RecentWaits;
use super::Queue;
use crate::engine::charged::Charger;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::Job;
use crate::engine::queue::limits;
use crate::engine::queue::model::Model;
use crate::engine::queue::submissions::Submitted;
use crate::engine::queue::unavailability::{self, ShutOut};
use crate::model::error::Result;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::policy::charge::Charge;
use crate::policy::limits::Controller;
use crate::policy::scheduler::input::{Choice, Site, Submission};
use crate::policy::scheduler::state::SchedulerState;

const FEWEST_FUTURES: u64 = 7;
const MOST_FUTURES: u64 = 31;
/// For all futures together. It takes a second or two.
const MOST_WORK: u64 = 180_000_000;
/// Each future holds its own copy of the queue. However many cores there are, those at once hold about this many jobs.
const JOBS_AT_ONCE: usize = 100_000;
/// Estimates are tried at this many instants of the last four weeks, each with at most so many futures and so much work.
const TRIED_INSTANTS: i64 = 20;
/// On a long queue they are fewer and get less work, so that they meet about this many waiting jobs in all.
const JOBS_IN_TRIES: i64 = 120_000;
const FEWEST_TRIED_INSTANTS: i64 = 6;
const TRIED_DAYS: i64 = 28;
const FUTURES_A_TRY: u64 = 5;
const WORK_A_TRY: u64 = 15_000_000;
/// Each holds its whole queue in memory.
const INSTANTS_AT_ONCE: usize = 2;
/// Of the jobs that waited at such an instant.
const MOST_CASES: usize = 300;
/// The scheduler starts within this time any job that it can. One that has been eligible for longer and has not started,
/// although the model starts it at once, is held by something that the model does not know.
pub const AT_ONCE: i64 = 2 * MINUTE;

/// A likely start, and a range that is meant to hold the start eight times in ten.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub start: Time,
    pub earliest: Time,
    pub latest: Time,
    pub basis: EstimateBasis,
    /// The model would start the job at once, and Slurm has not.
    pub is_overdue: bool,
    /// The part of the starts that such ranges have held at this site. `None` if too little of its past is known.
    pub part_held: Option<f64>,
}

/// Why a job has no estimate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoEstimate {
    NotEligible,
    CannotStart,
    LimitSpent,
    NodesDown,
    NodesUnknown,
}

impl NoEstimate {
    /// It completes "No start is estimated, since".
    pub fn why(self) -> &'static str {
        match self {
            Self::NotEligible => "it is not known when it will become eligible",
            Self::CannotStart => "its partition, its nodes or its limits do not let it start as things are",
            Self::LimitSpent => "a limit on past use holds it for as far as the replays go",
            Self::NodesDown => "nodes that it needs are down or reserved, with no end known",
            Self::NodesUnknown => "the nodes of its partition are not known",
        }
    }
}

pub type StartForecast = std::result::Result<Estimate, NoEstimate>;

/// What is foreseen for one job, and for some changes to it.
pub struct JobForecast {
    pub forecast: StartForecast,
    /// When what it needs comes free, if running jobs go on to their limits and nothing else starts.
    pub room: Option<Time>,
    pub variants: Vec<StartForecast>,
}

struct Estimator<'e> {
    queue: &'e Queue<'e>,
    model: Model<'e>,
    present: Present<'e>,
}

impl Queue<'_> {
    /// By the index of each of the `wanted` jobs that waits.
    pub fn forecasts(&self, wanted: impl Fn(&Job) -> bool) -> Result<HashMap<usize, StartForecast>> {
        let controller = limits::before_replay(self.data, self.calculator.at)?;
        let model = self.model(&controller)?;
        if !self.jobs.iter().any(|job| job.is_waiting(controller.at) && wanted(job)) {
            return Ok(HashMap::default());
        }
        let mut estimator = Estimator::new(self, model);
        let current = &estimator.present.current;
        let places =
            Vec::from_iter(current.places().filter(|&place| current.tasks(place).iter().any(|job| wanted(job))));
        let (forecasts, _) = estimator.forecasts(&places, &[])?;
        let mut by_job = HashMap::default();
        for (place, forecast) in places.into_iter().zip(forecasts) {
            by_job.extend(estimator.present.current.tasks(place).iter().map(|task| (task.index, forecast)));
        }
        Ok(by_job)
    }

    /// For a job that waits, and for each of its `variants` in the same futures.
    pub fn forecast(&self, job: &Job, variants: &[Job]) -> Result<JobForecast> {
        let controller = limits::before_replay(self.data, self.calculator.at)?;
        let mut estimator = Estimator::new(self, self.model(&controller)?);
        let Some(place) = estimator.present.find(job) else {
            return Ok(JobForecast { forecast: Err(NoEstimate::NotEligible), room: None, variants: Vec::new() });
        };
        let changed = Vec::from_iter(variants.iter().map(|job| (job, estimator.model.choices(job, false))));
        let (forecasts, variants) = estimator.forecasts(&[place], &changed)?;
        Ok(JobForecast { forecast: forecasts[0], room: estimator.room_at_limits(place), variants })
    }

    /// From when the records have every job.
    fn first_job(&self) -> Time {
        self.data.extent().from.max(self.record_from)
    }

    fn model<'m>(&'m self, controller: &'m Controller<'m>) -> Result<Model<'m>> {
        let known = Window::new(controller.at - TRIED_DAYS * DAY, controller.at);
        Model::new(self.data, controller, &self.calculator, &self.jobs, known)
    }
}

/// At most `count`, evenly spread among the instants of the last weeks at which an eligible job waited.
fn instants_to_try(jobs: &[Job], at: Time, first_job: Time, count: i64) -> Vec<Time> {
    let span = Window::new(first_job.max(at - TRIED_DAYS * DAY), at);
    let waits = Window::union(
        jobs.iter().filter_map(Job::wait).map(|wait| wait.clip(span)).filter(|wait| wait.seconds() > AT_ONCE).collect(),
    );
    let step = (waits.iter().map(|wait| wait.seconds()).sum::<i64>() / count).max(10 * MINUTE);
    let (mut instants, mut ahead) = (Vec::new(), step / 2);
    for wait in waits {
        while ahead < wait.seconds() {
            instants.push(wait.from + ahead);
            ahead += step;
        }
        ahead -= wait.seconds();
    }
    instants
}

impl<'e> Estimator<'e> {
    fn new(queue: &'e Queue<'e>, mut model: Model<'e>) -> Self {
        let (at, as_of) = (queue.calculator.at, queue.data.cluster.as_of);
        Self { queue, present: Present::new(&mut model, &queue.jobs, at, queue.first_job(), as_of), model }
    }

    fn most_tries(&self) -> i64 {
        let waiting = self.present.waiting().count() as i64;
        (JOBS_IN_TRIES / waiting.max(1)).clamp(FEWEST_TRIED_INSTANTS, TRIED_INSTANTS)
    }

    /// How the guesses fared at past `instants`, for which `counts` has the usage.
    fn tries(&mut self, instants: &[Time], counts: Vec<Vec<Charge>>, charger: &Charger) -> Vec<PastInstant> {
        let (queue, cluster) = (self.queue, &self.queue.data.cluster);
        let (mut past, mut counts) = (Vec::new(), counts.into_iter());
        for instants in instants.chunks(INSTANTS_AT_ONCE) {
            let present_at = |&at| Present::new(&mut self.model, &queue.jobs, at, queue.first_job(), cluster.as_of);
            let states: Vec<_> = instants.iter().map(present_at).zip(&mut counts).collect();
            past.par_extend(states.into_par_iter().map(|(then, counts)| {
                self.try_at(&then, &ReplayStart::new(cluster, charger, then.at, counts, &self.model.runs))
            }));
        }
        past
    }

    /// For the current submissions at `places`, which are in order, and then for the last of them as each of `variants`.
    fn forecasts(
        &mut self,
        places: &[usize],
        variants: &[(&Job, Arc<[Choice]>)],
    ) -> Result<(Vec<StartForecast>, Vec<StartForecast>)> {
        let (data, at) = (self.queue.data, self.present.at);
        let Some(&last) = places.last() else { return Ok(Default::default()) };
        let charger = Charger::new(data.view()?, &data.overrides);
        let instants = instants_to_try(&self.queue.jobs, at, self.queue.first_job(), self.most_tries());
        let mut counts = counts_at(data, &[&instants[..], &[at]].concat())?;
        let counts_now = counts.pop().unwrap_or_default();
        let past = self.tries(&instants, counts, &charger);
        let (calibration, part_held) = (Calibration::learn(&past, at), calibration::part_held(&past, at));

        let (present, site) = (&self.present, &self.model.site);
        let now = ReplayStart::new(&data.cluster, &charger, at, counts_now, &self.model.runs);
        let budget = MOST_WORK / (1 + variants.len() as u64);
        let play = |variant, seed: u64| present.play(site, &now, seed, last + 1, budget / FEWEST_FUTURES, variant);
        let play_each = |variant, seeds: Range<u64>| {
            let mut played = Vec::<Future>::new();
            for seeds in Vec::from_iter(seeds).chunks(JOBS_AT_ONCE.div_ceil(present.current.places().len())) {
                played.par_extend(seeds.par_iter().map(|&seed| play(variant, seed)));
            }
            played
        };
        let mut as_it_is = play_each(None, 0..FEWEST_FUTURES);
        let count = (budget / as_it_is[0].work.max(1)).clamp(FEWEST_FUTURES, MOST_FUTURES);
        as_it_is.extend(play_each(None, FEWEST_FUTURES..count));
        // A change is judged only against a start that the replays reach.
        let seeds = 0..if futures::starts(&as_it_is, last).is_some() { count } else { 0 };
        let recent = RecentWaits::new(&self.queue.jobs, present.at);
        let forecast = |job: &Job, submission: &Submission, starts, may_be_overdue| {
            let partitions = &self.queue.calculator.settings.partitions;
            let is_unknown = |name| partitions.get(name).is_none_or(|own| own.rules.unknown_size.is_some());
            if submission.choices.is_empty() && job.ask.waits_in().all(is_unknown) {
                return Err(NoEstimate::NodesUnknown);
            }
            let (guesses, is_overdue) = guesses(site, present.at, job, submission, starts, &recent, may_be_overdue)?;
            let (seconds, basis) = calibration.estimate(&guesses);
            let [earliest, start, latest] = seconds.map(|seconds| present.at + seconds);
            Ok(Estimate { start, earliest, latest, basis, is_overdue, part_held })
        };
        let of_place = |&place: &usize| {
            let Submitted { submission, tasks, .. } = present.current.get(place);
            forecast(tasks[0], &submission, futures::starts(&as_it_is, place), true)
        };
        let mut of_variants = Vec::new();
        for (job, choices) in variants {
            let changed = play_each(Some(choices), seeds.clone());
            let submission = Submission { choices, ..present.current.get(last).submission };
            of_variants.push(forecast(job, &submission, futures::starts(&changed, last), false));
        }
        Ok((places.iter().map(of_place).collect(), of_variants))
    }

    /// The guesses that would have been made at a past instant, under today's policy, and what came of them.
    fn try_at(&self, then: &Present, origin: &ReplayStart) -> PastInstant {
        let mut site = self.model.site.clone();
        site.unavailable = unavailability::as_known(&site.unavailable, then.at);
        site.counters.restart(then.at);
        let waiting = Vec::from_iter(then.waiting());
        let watched = waiting.last().map_or(0, |last| last + 1);
        let (mut futures, mut work) = (Vec::<Future>::new(), 0);
        let most_work = WORK_A_TRY * self.most_tries() as u64 / TRIED_INSTANTS as u64;
        while (futures.len() as u64) < FUTURES_A_TRY && work + futures.last().map_or(0, |last| last.work) <= most_work {
            futures.push(then.play(&site, origin, futures.len() as u64, watched, most_work, None));
            work += futures[futures.len() - 1].work;
        }
        let (recent, mut cases) = (RecentWaits::new(&self.queue.jobs, then.at), Vec::new());
        for &place in waiting.iter().step_by(waiting.len().div_ceil(MOST_CASES).max(1)) {
            let (submission, job) = (&then.current.get(place).submission, then.current.tasks(place)[0]);
            // What had been spent at that time is not worked out, so the jobs that it held are left out.
            let was_spent = submission
                .choices
                .iter()
                .flat_map(|choice| &choice.gates)
                .any(|gate| gate.counter.quantity.is_cumulative() && gate.reason == job.reason);
            if let Ok((guesses, _)) =
                guesses(&site, then.at, job, submission, futures::starts(&futures, place), &recent, true)
                && !was_spent
            {
                cases.push(PastCase { guesses, waited_until: job.waited_until, has_run: job.span().is_some() });
            }
        }
        PastInstant { at: then.at, cases }
    }

    fn room_at_limits(&self, place: usize) -> Option<Time> {
        let (site, at, own) = (&self.model.site, self.present.at, self.present.current.get(place));
        let mut state = SchedulerState::new(site, at);
        for begun in self.present.current.iter().flat_map(|one| one.submission.running) {
            state.start(0, begun.choice, begun.span, begun.allocation);
        }
        let open_from = open_from(site, at, own.tasks[0], &own.submission);
        let room = |choice| state.earliest(choice, &state.open_nodes(choice, open_from), Time::NEVER);
        own.submission.choices.iter().filter_map(room).map(|(time, _)| time.max(open_from)).min()
    }
}

/// The first time from `at` on at which reservations and outages leave the job enough nodes.
fn open_from(site: &Site, at: Time, job: &Job, submission: &Submission) -> Time {
    let ends = submission.choices.iter().map(|choice| {
        let all = ShutOut::all(&site.unavailable, &site.nodes, job, &site.shapes[choice.shape], at);
        ShutOut::unbroken_from(all, at).last().map_or(at, |last| last.window.to)
    });
    ends.min().unwrap_or(at)
}

/// `starts` are the replays'. It also says whether the job is overdue.
fn guesses(
    site: &Site,
    at: Time,
    job: &Job,
    submission: &Submission,
    starts: Option<[Time; 3]>,
    recent: &RecentWaits,
    may_be_overdue: bool,
) -> std::result::Result<(Guesses, bool), NoEstimate> {
    let is_dependent = !submission.after.is_empty();
    if submission.ready == Time::NEVER || (is_dependent && starts.is_none()) {
        return Err(NoEstimate::NotEligible);
    }
    if submission.choices.is_empty() {
        return Err(NoEstimate::CannotStart);
    }
    let first_possible = open_from(site, submission.ready.max(at), job, submission);
    let mut gates = submission.choices.iter().flat_map(|choice| &choice.gates);
    let is_spent = gates.any(|gate| gate.counter.quantity.is_cumulative() && !site.counters.has_room(gate, at));
    match starts {
        None if is_spent => return Err(NoEstimate::LimitSpent),
        _ if first_possible == Time::NEVER => return Err(NoEstimate::NodesDown),
        _ => {}
    }
    let (waited, replay) = (at - submission.ready, starts.map(|starts| starts.map(|start| start - at)));
    let is_overdue =
        may_be_overdue && !is_dependent && waited > AT_ONCE && replay.is_some_and(|[_, median, _]| median <= AT_ONCE);
    // Recent waits know nothing of a job that is yet to become eligible, or of when a counter is reset.
    let recent =
        replay.filter(|_| is_dependent || is_spent || waited < 0).unwrap_or_else(|| recent.rest(waited.max(0)));
    Ok((Guesses { replay: replay.filter(|_| !is_overdue), recent, least: first_possible - at }, is_overdue))
}
