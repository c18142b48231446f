//! The waiting jobs at one instant: their order, why each waits, and when each may start.

pub mod capacity;
pub mod conf_change;
mod conf_words;
pub mod estimate;
pub mod guarantees;
pub mod job_move;
pub mod limit_change;
pub mod limits;
pub mod priority_audit;
pub mod run_times;
pub mod simulate;
pub mod waits;
pub mod words;

use foldhash::{HashMap, HashSet};

use self::limits::{CountersFor, LimitState};
use crate::engine::data::ClusterData;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::{Job, JobLayout, LACKS_LICENSES, THROTTLED};
use crate::engine::queue::nodes::NodeMap;
use crate::engine::queue::order::{QueueEntry, order};
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::queue::unavailability::{self, ShutOut};
use crate::engine::queue::{prepared, seen_priority, stored_priority};
use crate::engine::timeline::Timeline;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run_fields::RunFields;
use crate::model::time::{DAY, HOUR, Time, Window};
use crate::model::tres::Tres;

/// Layouts, run times and the estimates' own errors are learned from this many seconds before the instant.
const RECORD: i64 = 35 * DAY;
/// That time is shorter where more jobs than this ended in it.
const MOST_ENDED: usize = 200_000;
/// How squeue's words begin for a job that is not eligible.
const HOLDS: [&str; 5] = ["Dependency", "BeginTime", "JobHeld", "Reservation", "JobHold"];

pub struct Queue<'a> {
    data: &'a ClusterData,
    pub calculator: PriorityCalculator<'a>,
    /// Those that wait or run, and those of the weeks before.
    pub jobs: Vec<Job>,
    /// From this time on, `jobs` has all.
    record_from: Time,
    /// What the reader should know before trusting a priority.
    pub notes: Vec<String>,
    /// The same for the usage that fairshare rests on.
    pub usage_notes: Vec<String>,
}

impl<'a> Queue<'a> {
    pub fn new(data: &'a ClusterData, at: Time) -> Result<Self> {
        Self::under(data, data, at)
    }

    /// The jobs of `data` under the settings of `changed`. Their stored priorities are from the real ones.
    pub fn under(data: &ClusterData, changed: &'a ClusterData, at: Time) -> Result<Self> {
        let cluster = &data.cluster;
        if at > cluster.as_of {
            let cause =
                format!("the queue of {} is not known after {}", cluster.name, cluster.as_of.spoken(cluster.zone));
            return Err(Error::new(cause).hint("pull again, or leave out --at"));
        }
        let (record_from, is_current) = (record_from(data, at)?, seen_priority::is_current(data, at));
        let mut jobs = prepared::load(data, Window::new(record_from, at))?;
        let is_unseen = |job: &Job| job.is_waiting(at) && !(is_current && job.seen().is_some());
        let unchecked = stored_priority::learn_from(data, &mut jobs, is_unseen)?;
        if is_current {
            seen_priority::learn_from(data, &mut jobs)?;
        }
        let timeline = Timeline::new(changed, &[at], &[])?;
        let calculator = PriorityCalculator::of_queue(&timeline.snapshot(at), &jobs)?;
        let mut notes = Vec::from_iter(gaps(changed, &calculator));
        if unchecked > 0 {
            notes.push(format!(
"for {unchecked} of the waiting jobs, sfair cannot tell whether the script sets a nice value, and assumes that it does not"
));
        }
        Ok(Self { data: changed, calculator, jobs, record_from, notes, usage_notes: timeline.notes })
    }

    /// What is missing from the priorities, which `notes` say too.
    pub fn gap(&self) -> Option<String> {
        gaps(self.data, &self.calculator)
    }

    pub fn entries(&self) -> Vec<QueueEntry<'_>> {
        order(&self.jobs, &self.calculator)
    }

    /// squeue's word for each of `entries`, which are in the scheduler's order. `None` where it is not known.
    pub fn reasons(&self, entries: &[QueueEntry]) -> Result<Vec<Option<Text>>> {
        let (at, settings) = (self.calculator.at, self.calculator.settings);
        let (mut running_tasks, mut licenses) = (HashMap::<i64, i64>::default(), settings.rules.licenses.clone());
        for job in self.jobs.iter().filter(|job| job.is_running(at, self.data.cluster.as_of)) {
            *running_tasks.entry(job.queue_id()).or_default() += 1;
            licenses.iter_mut().for_each(|(name, left)| *left -= Tres::from_stored(&job.held).count(name));
        }
        let (limits, map) = (LimitState::new(self.data, at, CountersFor::Limited)?, NodeMap::new(settings));
        let unavailable = unavailability::load(self.data, &map, &self.jobs, Window::new(at, at))?;
        let obstacle = |job: &Job, name: &str| -> Option<Text> {
            let limit = limits.holding(&Ask { partitions: name.into(), ..Ask::clone(&job.ask) });
            if let Some(limit) = limit {
                return limit.reason().map(Text::from);
            }
            if licenses.iter().any(|(name, &left)| Tres::from_stored(&job.ask.tres).count(name) > left.max(0)) {
                return Some(LACKS_LICENSES.into());
            }
            if unavailable.is_empty() {
                return None;
            }
            let shape = map.shape(&job.ask, job.layout, name, settings.partitions.get(name)?);
            let shut_out = ShutOut::unbroken_from(ShutOut::all(&unavailable, &map.nodes, job, &shape, at), at);
            shut_out.first().map(|first| first.reason().into())
        };
        let (mut obstacles, mut blocked) =
            (HashMap::<(&Ask, JobLayout, &str), Option<Text>>::default(), HashSet::default());
        let mut reasons = Vec::new();
        for entry in entries {
            let job = entry.job();
            let running = running_tasks.get(&job.queue_id()).copied().unwrap_or(0);
            let seen = entry.tasks.iter().find_map(|task| task.seen());
            let seen = seen.filter(|seen| !seen.reason.is_empty() && seen_priority::is_current(self.data, at));
            reasons.push(if let Some(seen) = seen {
                blocked.extend((seen.reason == "Resources").then_some(entry.partition));
                Some(seen.reason.clone())
            } else if job.throttle().is_some_and(|throttle| running >= throttle) {
                Some(THROTTLED.into())
            } else if !entry.is_eligible {
                why_ineligible(job)
            } else {
                let known = obstacles.entry((&job.ask, job.layout, entry.partition));
                let of_place = |_| if blocked.insert(entry.partition) { "Resources" } else { "Priority" }.into();
                known.or_insert_with(|| obstacle(job, entry.partition)).clone().or_else(|| entry.place.map(of_place))
            });
        }
        Ok(reasons)
    }
}

/// The start of the time that is learned from.
fn record_from(data: &ClusterData, at: Time) -> Result<Time> {
    let (window, hours) = (Window::new(at - RECORD, at), (RECORD / HOUR) as usize);
    let ended_by_hours_back = data.fold_rows(
        window,
        || vec![0; hours],
        |counts, run| {
            if let Some(end) = run.end().filter(|&end| window.from < end && end <= at) {
                counts[((at - end) / HOUR) as usize] += 1;
            }
        },
    )?;
    let mut ended = 0;
    let kept = (0..hours).take_while(|&back| {
        ended += ended_by_hours_back.iter().map(|counts| counts[back]).sum::<usize>();
        ended <= MOST_ENDED
    });
    Ok(at - HOUR * kept.count().max(1) as i64)
}

/// A row keeps only its last reason, and from Slurm 24.11 a waiting job's has none. Its options then stand in.
fn why_ineligible(job: &Job) -> Option<Text> {
    if HOLDS.iter().any(|hold| job.reason.starts_with(hold))
        && (job.reason != "BeginTime" || job.eligible.known().is_some())
    {
        return Some(job.reason.as_str().into());
    }
    let has = |option| job.ask.option(option).is_some();
    let signs = [
        (has("hold"), "JobHeldUser"),
        (job.is_held(), "JobHeld"),
        (has("dependency"), "Dependency"),
        (has("begin") || (job.eligible.known().is_some() && job.waited_until == Time::NEVER), "BeginTime"),
    ];
    signs.into_iter().find(|(is_so, _)| *is_so).map(|(_, reason)| reason.into())
}

/// What is missing from the priorities, and what stands in for them.
fn gaps(data: &ClusterData, calculator: &PriorityCalculator) -> Option<String> {
    let (name, settings) = (&data.cluster.name, calculator.settings);
    let remedy = "give slurm.conf to pull or import with --slurm-conf";
    if settings.assumed {
        Some(format!("the priority weights of {name} are not known, so neither are priorities or places; {remedy}"))
    } else if settings.basic_priority {
        Some(format!("{name} has priority/basic, so jobs go in order of submission"))
    } else if settings.priority_weights.is_empty() {
        Some(format!("{name} has no PriorityWeight set, so jobs go in order of submission"))
    } else {
        let unsized_partitions = settings.partitions.iter().filter(|(_, own)| own.nodes.is_empty());
        if unsized_partitions.clone().count() == settings.partitions.len() {
            return Some(format!(
                "the nodes of {name} are not known, so the partition and TRES terms may be wrong; {remedy}"
            ));
        }
        unsized_partitions.into_iter().find_map(|(partition, own)| {
            let why = own.rules.unknown_size.as_ref()?;
            Some(format!("the size of partition {partition} is not known, since {why}, so its TRES term may be wrong"))
        })
    }
}
