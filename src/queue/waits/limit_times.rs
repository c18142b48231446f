//! When other jobs' runs left a waiting job no room under a limit.

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::queue::draws::Draws;
use crate::engine::queue::jobs::{Ask, Job};
use crate::engine::queue::model::{UNLIMITED, idle_controller};
use crate::model::Text;
use crate::model::time::{Time, Window};
use crate::model::tres::Tres;
use crate::policy::scheduler::input::Draw;

/// What a run adds to a counter from `at` on, or takes away: its amount, and that times its deadline.
struct Step {
    at: Time,
    amount: f64,
    deadlines: f64,
}

/// For each limit that was ever full: squeue's word for it, and the times, in order.
pub struct LimitTimes(pub Vec<(Text, Vec<Window>)>);

impl LimitTimes {
    /// Within `window`, under the limits on running jobs, TRES, run minutes and licences that were in force at its end.
    pub fn new(data: &ClusterData, job: &Job, partition: &str, jobs: &[Job], window: Window) -> Self {
        let (controller, as_of) = (idle_controller(data, window.to - 1), data.cluster.as_of);
        let mut draws = Draws::new(&controller);
        let own = draws.of(&job.ask, partition, &Tres::from_stored(&job.ask.tres));
        let mut steps: Vec<Vec<Step>> = own.iter().map(|_| Vec::new()).collect();
        let mut of_like_runs = HashMap::<(&Ask, &str), Vec<Draw>>::default();
        for other in jobs.iter().filter(|_| !own.is_empty()) {
            let Some(span) = other.span else { continue };
            // A run counts from the second after its start, so that the room which it took was there until it took it.
            let to = if other.is_running(as_of, as_of) { Time::NEVER } else { span.to };
            let counted = Window::new(span.from + 1, to).clip(window);
            if counted.seconds() == 0 {
                continue;
            }
            let deadline = (span.from - window.from + time_limit(other)) as f64;
            let drawn = of_like_runs
                .entry((&other.ask, &other.held))
                .or_insert_with(|| draws.of(&other.ask, &other.ask.partitions, &Tres::from_stored(&other.held)));
            for draw in drawn.iter() {
                let Some(place) = own.iter().position(|own| own.counter == draw.counter) else { continue };
                for (at, amount) in [(counted.from, draw.amount), (counted.to, -draw.amount)] {
                    steps[place].push(Step { at, amount, deadlines: amount * deadline });
                }
            }
        }
        let mut times = Vec::new();
        for (draw, steps) in own.iter().zip(steps) {
            let full = full_times(draw, time_limit(job), steps, window);
            times.extend((!full.is_empty()).then(|| (draws.reasons[draw.counter].as_str().into(), full)));
        }
        Self(times)
    }

    /// The limit that was full `at` that time, if any was.
    pub fn at(&self, at: Time) -> Option<&Text> {
        self.0.iter().find(|(_, full)| contains(full, at)).map(|(reason, _)| reason)
    }

    /// Forgets the limits that seem full `at` the time when the job started. Slurm must count those another way.
    pub fn check_against_start(&mut self, at: Time) {
        self.0.retain(|(_, full)| !contains(full, at));
    }

    /// For how long within `window` any limit was full.
    pub fn seconds(&self, window: Window) -> i64 {
        let all = Window::union(self.0.iter().flat_map(|(_, full)| full).copied().collect());
        all.into_iter().map(|full| full.clip(window).seconds()).sum()
    }
}

fn time_limit(job: &Job) -> i64 {
    job.ask.time_limit.unwrap_or(UNLIMITED).min(UNLIMITED)
}

fn contains(windows: &[Window], at: Time) -> bool {
    windows.get(windows.partition_point(|window| window.to <= at)).is_some_and(|window| window.from <= at)
}

/// When `draw` did not fit on its counter. Deadlines are in seconds from the start of `window`.
fn full_times(draw: &Draw, time_limit: i64, mut steps: Vec<Step>, window: Window) -> Vec<Window> {
    steps.extend([window.from, window.to].map(|at| Step { at, amount: 0.0, deadlines: 0.0 }));
    steps.sort_by_key(|step| step.at);
    let (mut amounts, mut deadlines, mut full) = (0.0, 0.0, Vec::new());
    for pair in steps.windows(2) {
        (amounts, deadlines) = (amounts + pair[0].amount, deadlines + pair[0].deadlines);
        let room_from = if draw.is_timed {
            // Run minutes fall as the running jobs near their deadlines.
            let seconds = (deadlines + draw.amount * time_limit as f64 - draw.most) / amounts.max(f64::EPSILON);
            window.from + seconds.ceil().clamp(0.0, window.seconds() as f64) as i64
        } else if amounts + draw.amount > draw.most {
            window.to
        } else {
            window.from
        };
        full.extend(Some(Window::new(pair[0].at, pair[1].at.min(room_from))).filter(|full| full.seconds() > 0));
    }
    full
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a job of 2 CPUs and 100 seconds, beside a run of 4 CPUs from 10 to 60 whose limit ends at 110.
    fn full(most: f64, is_timed: bool) -> Vec<(i64, i64)> {
        let steps =
            [(10, 4.0), (60, -4.0)].map(|(at, amount)| Step { at: Time(at), amount, deadlines: amount * 110.0 });
        let draw = Draw { counter: 0, amount: 2.0, most, is_timed };
        let full = full_times(&draw, 100, steps.into(), Window::new(Time(0), Time(200)));
        full.into_iter().map(|window| (window.from.0, window.to.0)).collect()
    }

    #[test]
    fn a_limit_is_full_while_others_leave_too_little() {
        assert_eq!(full(6.0, false), []);
        assert_eq!(full(5.0, false), [(10, 60)]);
        assert_eq!(full(600.0, true), []);
        // At 35 the run has 4 x 75 CPU-seconds left, which leaves the 200 that the job needs.
        assert_eq!(full(500.0, true), [(10, 35)]);
    }
}
