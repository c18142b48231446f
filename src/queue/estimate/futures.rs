//! Futures that the scheduler's model plays from one instant. They differ in how long jobs run and in which jobs arrive,
//! and nothing that happened after the instant goes into them.

use fastrand::Rng;

use crate::engine::queue::fairshare::ReplayStart;
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::model::Model;
use crate::engine::queue::submissions::{Submissions, Submitted};
use crate::model::time::{DAY, Time, Window};
use crate::policy::scheduler::input::{Choice, Site, Submission};
use crate::policy::scheduler::{Bounds, Happening, Start, replay};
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
    pub current: Submissions<'j>,
    /// What arrived on each of the last days, from the latest back, and the seconds of that day which it covers.
    days: Vec<(Submissions<'j>, i64)>,
    run_times: RunTimes<'j>,
}

pub struct Future {
    /// For each watched submission: the start of its first task, or `Time::NEVER`.
    pub starts: Vec<Time>,
    /// Any other start is later than this.
    pub reached: Time,
    pub work: u64,
}

impl<'j> Present<'j> {
    /// The records begin at `first_job`.
    pub fn new(model: &mut Model, jobs: &'j [Job], at: Time, first_job: Time, as_of: Time) -> Self {
        let is_current = |job: &Job| job.is_running(at, as_of) || job.is_waiting(at);
        let (current, mut days) = (model.submissions(jobs, is_current, Window::new(at, at)), Vec::new());
        for back in 1..=ARRIVAL_DAYS.min((at - first_job) / DAY) {
            let from = at - back * DAY;
            let [first, last] = [from, from + DAY].map(|time| jobs.partition_point(|job| job.submit < time));
            let kept = last.min(first + MOST_ARRIVALS / ARRIVAL_DAYS as usize);
            let seconds = if kept < last { jobs[kept].submit - from } else { DAY };
            let is_usual = |job: &Job| job.ready <= at && job.irregularity != Some(Irregularity::Resized);
            days.push((model.submissions(&jobs[first..kept], is_usual, Window::new(from - 1, at)), seconds));
        }
        Self { at, current, days, run_times: RunTimes::new(jobs, at) }
    }

    /// The places of the submissions with a task that waits.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.current.places().filter(|&place| !self.current.tasks(place).is_empty())
    }

    pub fn find(&self, job: &Job) -> Option<usize> {
        self.current.places().find(|&place| self.current.tasks(place).iter().any(|task| task.index == job.index))
    }

    /// One future. It ends once the first `watched` have started, of which the last can have `other_choices`.
    pub fn play(
        &self,
        site: &Site,
        origin: &ReplayStart,
        seed: u64,
        watched: usize,
        most_work: u64,
        other_choices: Option<&[Choice]>,
    ) -> Future {
        let (mut rng, waiting) = (Rng::with_seed(seed), self.current.places().len());
        // Each part is some submissions, how many of them count, how much later they come, and the place of the first.
        let (mut parts, mut count, mut days) = (vec![(&self.current, waiting, 0, 0)], waiting, 0);
        while days < HORIZON_DAYS && count < waiting + MOST_ARRIVALS {
            if let Some(back) = rng.choice(0..self.days.len()) {
                let ((arrivals, seconds), days_back) = (&self.days[back], back as i64 + 1);
                // The part of a very busy day that was kept is repeated to fill the day.
                for offset in (0..DAY).step_by((*seconds).max(DAY / ARRIVAL_DAYS) as usize) {
                    let kept = arrivals.submitted_before(self.at - days_back * DAY + DAY - offset);
                    parts.push((arrivals, kept, (days + days_back) * DAY + offset, count));
                    count += kept;
                }
            }
            days += 1;
        }
        let all = parts
            .into_iter()
            .flat_map(|(own, kept, shift, first)| own.iter().take(kept).map(move |one| (one, shift, first)));
        let submissions = all.enumerate().map(|(place, (one, shift, first))| {
            let mut submission = self.guess(one, shift, &mut rng);
            submission.after.iter_mut().for_each(|awaited| *awaited += first);
            if let Some(choices) = other_choices.filter(|_| place + 1 == watched) {
                let longest = choices.iter().map(|choice| choice.time_limit).max().unwrap_or(1);
                submission.tasks.iter_mut().for_each(|task| task.run_time = task.run_time.min(longest));
                submission.choices = choices;
            }
            submission
        });
        // On a long queue, most of the work must be left for getting through it.
        let allowance = PLANNING_A_JOB.min(most_work / 8 / waiting.max(1) as u64);
        let bounds = Bounds { window: Window::new(self.at, self.at + days * DAY), watched, most_work, allowance };
        let mut starts = vec![Time::NEVER; watched];
        let replayed = replay(site, submissions, origin.begin(), &bounds, |happening| match happening {
            Happening::Started(Start { submission, task: 0, at, .. }) if submission < watched => {
                starts[submission] = at
            }
            _ => {}
        });
        Future { starts, reached: replayed.reached, work: replayed.work + 100 * count as u64 }
    }

    /// The submission, `shift` seconds later, with a guess in place of all that was not known at the instant.
    fn guess<'s>(&self, one: Submitted<'s, 'j>, shift: i64, rng: &mut Rng) -> Submission<'s> {
        let (mut submission, luck) = (one.submission, rng.f64());
        submission.submit = submission.submit + shift;
        submission.delay(shift);
        for (task, job) in submission.tasks.iter_mut().zip(one.tasks) {
            task.run_time = run_times::known(job, self.at).unwrap_or_else(|| self.run_times.draw(job, 0, luck, rng));
            task.cancelled = if task.cancelled <= self.at { task.cancelled + shift } else { Time::NEVER };
        }
        for (begun, run) in submission.running.iter_mut().zip(one.running) {
            begun.span.to = begun.span.from + self.run_times.draw(run.job, self.at - begun.span.from, luck, rng);
        }
        submission
    }
}

/// The starts of one submission that a sixth, a half and five sixths of `futures` do not pass. `None` unless they
/// reached the median. Where they ended before the last, that is the time which they reached.
pub fn starts(futures: &[Future], submission: usize) -> Option<[Time; 3]> {
    let mut starts: Vec<(Time, bool)> = Vec::new();
    for future in futures {
        starts.push(future.starts[submission].known().map_or((future.reached, false), |start| (start, true)));
    }
    starts.sort_unstable();
    let (middle, left_out) = (starts.len() / 2, starts.len().saturating_sub(1) / 6);
    let is_reached = starts.get(..=middle)?.iter().all(|(_, has_started)| *has_started);
    is_reached.then(|| [left_out, middle, starts.len() - 1 - left_out].map(|rank| starts[rank].0))
}
