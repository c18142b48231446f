//! What the model of Slurm's scheduler is given.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::nodes::{Node, NodeAllocation, NodeSet, Shape};
use crate::model::Text;
use crate::model::settings::PreemptMode;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::limits::accrual::AccrualLimit;
use crate::policy::limits::counters::{Counters, LimitGate, LimitUse};
use crate::policy::multifactor::Ageing;

/// The cluster and its policy.
#[derive(Clone)]
pub struct Site {
    pub nodes: Vec<Node>,
    /// Each partition's nodes.
    pub partitions: Vec<NodeSet>,
    pub shapes: Vec<Shape>,
    /// The sets of nodes that jobs really got.
    pub recorded_nodes: Vec<NodeSet>,
    /// With what had been spent when the replay begins, and no running job.
    pub counters: Counters,
    /// In order of their starts.
    pub unavailable: Vec<NodeUnavailability>,
    /// Empty without preemption.
    pub classes: Vec<Class>,
    pub parameters: Parameters,
    pub ageing: Ageing,
    /// `ACCRUE_ALWAYS`: a job gains age even before it is eligible.
    pub accrues_always: bool,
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
    /// Jobs of a higher level go first in the queue. A class that may preempt another has the higher one.
    pub level: i64,
}

/// A time in which some nodes take no jobs, or only those of one reservation.
#[derive(Debug, Clone)]
pub struct NodeUnavailability {
    pub window: Window,
    pub nodes: NodeSet,
    /// The scheduler knows of a reservation beforehand. An outage takes it by surprise.
    pub reservation: Option<Reserved>,
}

/// One period of a reservation.
#[derive(Debug, Clone, Default)]
pub struct Reserved {
    pub id: i64,
    pub name: Text,
    /// The scheduler keeps jobs clear of it from this time on.
    pub known_from: Time,
    /// If it has only some CPUs of each node: how many. Other jobs can use the rest.
    pub cpus_on_each: Option<i64>,
    pub is_maintenance: bool,
    /// Its jobs may use other nodes too.
    pub is_flexible: bool,
    /// Its jobs may use nodes that another reservation has as well.
    pub may_overlap: bool,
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
#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// The caller's number for the kind of run that it leads to.
    pub run: usize,
    pub partition: usize,
    /// The level of its class, and then its partition's tier. The higher goes first.
    pub tier: (i64, i64),
    /// A place in `Site::classes`.
    pub class: Option<usize>,
    /// A place in `Site::shapes`.
    pub shape: usize,
    pub reservation: Option<i64>,
    pub assoc: Option<AssocIndex>,
    /// A number for its user.
    pub user: usize,
    /// The priority without its age, association and fairshare terms.
    pub fixed_points: f64,
    /// In seconds.
    pub time_limit: i64,
    pub limit_use: LimitUse,
    pub gates: Box<[LimitGate]>,
    pub accrual: Box<[AccrualLimit]>,
}

/// A job, or the tasks of an array, which start in turn.
#[derive(Debug, Clone)]
pub struct Submission<'c> {
    /// Nothing happens to it before this.
    pub submit: Time,
    /// From when it may start.
    pub ready: Time,
    /// From when it gains age, unless a limit on accrual or a dependency makes that later.
    pub aged_from: Time,
    /// The places of the submissions that must have ended before it may start.
    pub after: Vec<usize>,
    pub choices: &'c [Choice],
    pub tasks: Vec<Task>,
    /// The most tasks that may run at once.
    pub throttle: i64,
    /// Those of its tasks that are running when the replay begins.
    pub running: Vec<Begun<'c>>,
}

impl Submission<'_> {
    pub fn delay(&mut self, seconds: i64) {
        (self.ready, self.aged_from) = (self.ready + seconds, self.aged_from + seconds);
    }
}

/// The replay knows how long a task runs, but its scheduler sees only the time limit.
#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub run_time: i64,
    /// When it is cancelled, for one that never really ran. If the replay has started it by then, its run ends.
    pub cancelled: Time,
    /// When it really started, and its nodes then, as a place in `Site::recorded_nodes`.
    pub recorded: Option<(Time, usize)>,
}

#[derive(Debug, Clone)]
pub struct Begun<'c> {
    pub choice: &'c Choice,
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
    /// When a nightly job next runs.
    fn next_night(&self) -> Time {
        Time::NEVER
    }
    /// Called at that time. The job may cap the counters.
    fn run_night(&mut self, _counters: &mut Counters) {}
}
