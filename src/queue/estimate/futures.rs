//! Futures that the scheduler's model plays from one instant. They differ in how long jobs run and in which jobs arrive,
//! and nothing that happened after the instant goes into them.

use fastrand::Rng;

use crate::engine::queue::fairshare::ReplayStart;
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::model::{Model, Submitted};
use crate::model::time::{DAY, Time, Window};
use crate::policy::scheduler::input::{Site, Submission};
use crate::policy::scheduler::{Bounds, replay};
use crate::queue::run_times::{self, RunTimes};

/// Each day to come gets the arrivals of one of this many days before the instant.
const ARRIVAL_DAYS: i64 = 7;
const HORIZON_DAYS: i64 = 21;
/// A future ends sooner if it would take more arrivals than this. No replay's work would get through them.
const MOST_ARRIVALS: usize = 30_000;
/// The work that backfill's plans may take for each job that starts.
const PLANNING_A_JOB: u64 = 8_000;

/// What all futures from one instant begin with.
pub struct Present<'j> {
    pub at: Time,
    /// What waits or runs, in order of submission.
    pub current: Vec<Submitted<'j>>,
    /// What arrived on each of the last days, from the latest back, and the seconds of that day which it covers.
    days: Vec<(Vec<Submitted<'j>>, i64)>,
    run_times: RunTimes<'j>,
}

pub struct Future {
    /// For each watched submission: the start of its first task.
    pub starts: Vec<Option<Time>>,
    /// Any other start is later than this.
    pub reached: Time,
    pub work: u64,
}

impl<'j> Present<'j> {
    /// The records begin at `first_job`.
    pub fn new(model: &mut Model, jobs: &'j [Job], at: Time, first_job: Time, as_of: Time) -> Self {
        let current = jobs.iter().filter(|job| job.is_running(at, as_of) || job.is_waiting(at));
        let (current, mut days) = (model.submissions(current, Window::new(at, at)), Vec::new());
        for back in 1..=ARRIVAL_DAYS.min((at - first_job) / DAY) {
            let from = at - back * DAY;
            let [first, last] = [from, from + DAY].map(|time| jobs.partition_point(|job| job.submit < time));
            let kept = last.min(first + MOST_ARRIVALS / ARRIVAL_DAYS as usize);
            let seconds = if kept < last { jobs[kept].submit - from } else { DAY };
            let is_usual = |job: &&Job| {
                job.ready.is_some_and(|ready| ready <= at) && job.irregularity != Some(Irregularity::Resized)
            };
            days.push((
                model.submissions(jobs[first..kept].iter().filter(is_usual), Window::new(from - 1, at)),
                seconds,
            ));
        }
        Self { at, current, days, run_times: RunTimes::new(jobs, at) }
    }

    pub fn find(&self, job: &Job) -> Option<usize> {
        self.current.iter().position(|one| one.tasks.iter().any(|task| task.index == job.index))
    }

    /// One future, in which `edit` has changed the submissions. It ends once the first `watched` have started.
    pub fn play(
        &self,
        site: &Site,
        origin: &ReplayStart,
        seed: u64,
        watched: usize,
        most_work: u64,
        edit: impl Fn(&mut [Submission]),
    ) -> Future {
        let mut rng = Rng::with_seed(seed);
        let mut submissions: Vec<Submission> = self.current.iter().map(|one| self.guess(one, 0, &mut rng)).collect();
        edit(&mut submissions);
        let mut days = 0;
        while days < HORIZON_DAYS && submissions.len() < self.current.len() + MOST_ARRIVALS {
            if let Some(back) = rng.choice(0..self.days.len()) {
                let (arrivals, seconds) = &self.days[back];
                // The part of a very busy day that was kept is repeated to fill the day.
                for offset in (0..DAY).step_by((*seconds).max(DAY / ARRIVAL_DAYS) as usize) {
                    let first = submissions.len();
                    for one in arrivals {
                        let mut arrival = self.guess(one, (days + back as i64 + 1) * DAY + offset, &mut rng);
                        arrival.after.iter_mut().for_each(|awaited| *awaited += first);
                        submissions.push(arrival);
                    }
                }
            }
            days += 1;
        }
        // On a long queue, most of the work must be left for getting through it.
        let allowance = PLANNING_A_JOB.min(most_work / 8 / self.current.len().max(1) as u64);
        let bounds = Bounds { window: Window::new(self.at, self.at + days * DAY), watched, most_work, allowance };
        let replayed = replay(site, &submissions, origin.begin(), &bounds);
        Future {
            starts: replayed.starts[..watched].iter().map(|starts| Some(starts.first().copied()??.at)).collect(),
            reached: replayed.reached,
            work: replayed.work + 100 * submissions.len() as u64,
        }
    }

    /// The submission, `shift` seconds later, with a guess in place of all that was not known at the instant.
    fn guess(&self, one: &Submitted<'j>, shift: i64, rng: &mut Rng) -> Submission {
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

/// The starts of one submission that a sixth, a half and five sixths of `futures` do not pass. `None` unless they
/// reached the median. Where they ended before the last, that is the time which they reached.
pub fn starts(futures: &[Future], submission: usize) -> Option<[Time; 3]> {
    let mut starts: Vec<(Time, bool)> = Vec::new();
    for future in futures {
        starts.push(future.starts[submission].map_or((future.reached, false), |start| (start, true)));
    }
    starts.sort_unstable();
    let (middle, left_out) = (starts.len() / 2, starts.len().saturating_sub(1) / 6);
    let is_reached = starts.get(..=middle)?.iter().all(|(_, has_started)| *has_started);
    is_reached.then(|| [left_out, middle, starts.len() - 1 - left_out].map(|rank| starts[rank].0))
}
