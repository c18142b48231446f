//! What the model of Slurm's scheduler is given.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::nodes::{Node, NodeAllocation, NodeSet, Shape};
use crate::model::settings::PreemptMode;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::multifactor::Ageing;

/// The cluster and its policy.
#[derive(Clone)]
pub struct Site {
    pub nodes: Vec<Node>,
    /// Each partition's nodes.
    pub partitions: Vec<NodeSet>,
    pub shapes: Vec<Shape>,
    /// How many counters the jobs draw on.
    pub counters: usize,
    pub closures: Vec<Closure>,
    /// Empty without preemption.
    pub classes: Vec<Class>,
    pub parameters: Parameters,
    pub ageing: Ageing,
    /// The seconds from one calculation of the priorities to the next.
    pub period: i64,
}

/// The jobs of one partition or QOS, as preemption sees them.
#[derive(Debug, Clone)]
pub struct Class {
    /// Those of the lowest rank are preempted first.
    pub rank: i64,
    pub mode: PreemptMode,
    /// The classes whose jobs it may preempt.
    pub victims: Vec<usize>,
}

/// A time in which some nodes take no jobs, or only those of one reservation.
#[derive(Debug, Clone)]
pub struct Closure {
    pub window: Window,
    pub nodes: NodeSet,
    /// The scheduler knows of a reservation beforehand. An outage takes it by surprise.
    pub reservation: Option<i64>,
}

/// The `SchedulerParameters` that the model applies. Times are in seconds.
#[derive(Debug, Clone)]
pub struct Parameters {
    pub queue_depth: usize,
    /// `None` without backfill.
    pub backfill_interval: Option<i64>,
    pub window: i64,
    pub resolution: i64,
    pub most_tested: usize,
    pub most_for_a_user: usize,
    pub most_for_a_partition: usize,
    pub most_for_an_array: i64,
    pub least_age_to_reserve: i64,
    pub least_priority_to_reserve: i64,
}

impl Parameters {
    /// The keys that `new` reads, and the values that Slurm takes for each. It uses its default in place of any other.
    pub const KEYS: [(&str, RangeInclusive<i64>); 10] = [
        ("default_queue_depth", 0..=i32::MAX as i64),
        ("bf_interval", 1..=10_800),
        ("bf_window", 1..=43_200),
        ("bf_resolution", 1..=3600),
        ("bf_max_job_test", 1..=1_000_000),
        ("bf_max_job_user", 0..=1_000_000),
        ("bf_max_job_part", 0..=1_000_000),
        ("bf_max_job_array_resv", 0..=1000),
        ("bf_min_age_reserve", 0..=30 * DAY),
        ("bf_min_prio_reserve", 0..=u32::MAX as i64),
    ];
    /// The one value outside those ranges that Slurm takes.
    pub const NO_BACKFILL: (&str, &str) = ("bf_interval", "-1");

    pub fn new(given: &BTreeMap<String, String>, has_backfill: bool) -> Self {
        let [depth, interval, window, resolution, tested, user, partition, array, age, priority] =
            Self::KEYS.map(|(key, range)| given.get(key)?.parse().ok().filter(|value| range.contains(value)));
        let is_off = given.get(Self::NO_BACKFILL.0).is_some_and(|value| value == Self::NO_BACKFILL.1);
        let count =
            |value: Option<i64>, default| value.filter(|&value| value > 0).map_or(default, |value| value as usize);
        Self {
            queue_depth: count(depth, 100) + 1,
            backfill_interval: (has_backfill && !is_off).then(|| interval.unwrap_or(30)),
            window: window.map_or(DAY, |minutes| minutes * MINUTE),
            resolution: resolution.unwrap_or(MINUTE),
            most_tested: count(tested, 500),
            most_for_a_user: count(user, usize::MAX),
            most_for_a_partition: count(partition, usize::MAX),
            most_for_an_array: array.unwrap_or(20).max(1),
            least_age_to_reserve: age.unwrap_or(0),
            least_priority_to_reserve: priority.unwrap_or(0),
        }
    }
}

/// One partition in which a job may run, and what it comes to there. Like jobs share it.
#[derive(Debug, Clone)]
pub struct Choice {
    /// The caller's number for the kind of run that it leads to.
    pub run: usize,
    pub partition: usize,
    pub tier: i64,
    /// A place in `Site::classes`.
    pub class: Option<usize>,
    /// A place in `Site::shapes`.
    pub shape: usize,
    pub reservation: Option<i64>,
    pub assoc: Option<AssocIndex>,
    /// The priority without its age, association and fairshare terms.
    pub fixed_points: f64,
    /// In seconds.
    pub time_limit: i64,
    pub draws: Vec<Draw>,
}

/// What a running job adds to the counter behind a limit, and that limit.
#[derive(Debug, Clone)]
pub struct Draw {
    pub counter: usize,
    pub amount: f64,
    pub most: f64,
    /// The amount counts once for each second that is left to the job's time limit.
    pub is_timed: bool,
}

/// A job, or the tasks of an array, which start in turn.
#[derive(Debug, Clone)]
pub struct Submission {
    /// From when it may start.
    pub ready: Time,
    /// From when it gains age.
    pub aged_from: Time,
    pub choices: Vec<Arc<Choice>>,
    pub tasks: Vec<Task>,
    /// The most tasks that may run at once.
    pub throttle: i64,
    /// Those of its tasks that are running when the replay begins.
    pub running: Vec<Begun>,
}

/// The replay knows how long a task runs, but its scheduler sees only the time limit.
#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub run_time: i64,
    /// When it is cancelled, if it is still waiting then.
    pub cancelled: Time,
}

#[derive(Debug, Clone)]
pub struct Begun {
    pub choice: Arc<Choice>,
    pub span: Window,
    pub allocation: NodeAllocation,
}

/// The terms of a priority that are its association's. They follow from the jobs that the replay has run.
pub trait Fairshare {
    fn charge(&mut self, choice: &Choice, span: Window);
    /// The run that was charged for `span` was preempted `at` that time.
    fn cut_short(&mut self, choice: &Choice, span: Window, at: Time);
    /// Called at the end of a calculation period, if any job waits.
    fn recalculate(&mut self, now: Time);
    fn points(&self, assoc: AssocIndex) -> f64;
}
