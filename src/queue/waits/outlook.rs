//! When a waiting job will start, and which changes to it would bring that forward.

use super::Wait;
use crate::engine::queue::jobs::{Ask, Job};
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::time::{MINUTE, Time};
use crate::model::tres::{BILLING, CPU, MEM, NODE, Tres};
use crate::policy::limits::remedy::{Dimension, RequestChange};
use crate::queue::estimate::{Estimate, Estimator};
use crate::queue::limits::LimitState;

/// A change helps if it saves this many seconds, and this part of the wait that is left. Less is within the noise of
/// the replays.
pub const LEAST_GAIN: i64 = 30 * MINUTE;
const LEAST_PART_GAINED: f64 = 0.2;
/// No shorter time limit is proposed.
const SHORTEST_MINUTES: i64 = 15;

/// A change to the job, and what comes of it.
#[derive(Debug, Clone)]
pub struct Trial {
    pub change: RequestChange,
    pub estimate: Estimate,
    /// `None` if the replays reached neither start.
    pub helps: Option<bool>,
    /// The usage factor with the change, over that without.
    pub price: f64,
}

#[derive(Debug, Clone)]
pub struct Outlook {
    pub estimate: Estimate,
    /// Other tasks of its array wait before it, and the estimate is for the first of those.
    pub is_of_earlier_task: bool,
    /// When what it needs comes free, if running jobs go on to their limits and nothing else starts.
    pub room: Option<Time>,
    pub trials: Vec<Trial>,
}

impl Outlook {
    /// `None` while a hold, a dependency or a begin time stands in the job's way.
    pub fn new(estimator: &Estimator, limits: &LimitState, wait: &Wait) -> Result<Option<Self>> {
        let (jobs, at) = (&estimator.queue.jobs, wait.until);
        let is_ready = |job: &&Job| job.ready.is_some_and(|ready| ready <= at);
        let Some(job) = jobs.iter().find(|job| wait.is_of(job)).filter(is_ready) else { return Ok(None) };
        let changes: Vec<(RequestChange, Ask)> =
            [shorter(&job.ask), smaller(&job.ask), in_better_qos(job, limits)].into_iter().flatten().collect();
        let asks: Vec<Ask> = changes.iter().map(|(_, ask)| ask.clone()).collect();
        let estimates = estimator.of_job(job, &asks)?;
        let usage_factor = |ask: &Ask| limits.controller.qos(&ask.qos).map_or(1.0, |qos| qos.usage_factor);
        let trial = |((change, ask), &estimate): ((RequestChange, Ask), &Estimate)| Trial {
            change,
            estimate,
            helps: helps(estimates[0], estimate, at),
            price: usage_factor(&ask) / usage_factor(&job.ask),
        };
        let is_earlier_task = |other: &Job| other.array.is_some() && other.array == job.array && other.is_waiting(at);
        Ok(Some(Self {
            estimate: estimates[0],
            is_of_earlier_task: job.tasks > 1 || jobs[..job.index].iter().any(is_earlier_task),
            room: estimator.room_at_limits(job)?,
            trials: changes.into_iter().zip(&estimates[1..]).map(trial).collect(),
        }))
    }
}

fn helps(before: Estimate, after: Estimate, at: Time) -> Option<bool> {
    let (Some(old), Some(new)) = (before.start, after.start) else {
        return before.start.or(after.start).map(|_| after.start.is_some());
    };
    let is_no_riskier = after.latest.unwrap_or(Time::NEVER) <= before.latest.unwrap_or(Time::NEVER);
    Some(is_no_riskier && old - new >= LEAST_GAIN.max((LEAST_PART_GAINED * (old - at) as f64) as i64))
}

/// With half its time limit.
fn shorter(ask: &Ask) -> Option<(RequestChange, Ask)> {
    let minutes = Some(ask.time_limit? / MINUTE / 2).filter(|&minutes| minutes >= SHORTEST_MINUTES)?;
    Some((RequestChange::Size(Dimension::Minutes, minutes), Ask { time_limit: Some(minutes * MINUTE), ..ask.clone() }))
}

/// With half its nodes or, on one node, half its CPUs and memory.
fn smaller(ask: &Ask) -> Option<(RequestChange, Ask)> {
    let mut tres = Tres::from_stored(&ask.tres);
    let (name, dimension) = if tres.count(NODE) > 1 { (NODE, Dimension::Nodes) } else { (CPU, Dimension::Cpus) };
    let whole = Some(tres.count(name)).filter(|&count| count > 1)?;
    for (other, count) in &mut tres.0 {
        let is_on_each_node = name == NODE && (other == NODE || other.starts_with("gres/"));
        if is_on_each_node || [CPU, MEM, BILLING].contains(&other.as_str()) {
            *count = count.saturating_mul(whole / 2) / whole;
        }
    }
    Some((RequestChange::Size(dimension, whole / 2), Ask { tres: tres.to_string().into(), ..ask.clone() }))
}

/// In the QOS of the highest priority that its owner may use for it now, if that is higher than its own.
fn in_better_qos(job: &Job, limits: &LimitState) -> Option<(RequestChange, Ask)> {
    let (controller, ask) = (&limits.controller, &job.ask);
    let priority = |name: &str| controller.qos(name).and_then(|qos| qos.priority).unwrap_or(0);
    let is_open = |ask: &Ask| {
        limits.holding(&Run { submit: Some(job.submit), ..ask.as_run(&ask.partitions, &ask.tres) }).is_none()
    };
    let higher = controller.granted_qos(ask.assoc?).into_iter().filter(|qos| priority(qos) > priority(&ask.qos));
    let best = higher.map(|qos| Ask { qos, ..Ask::clone(ask) }).filter(is_open).max_by_key(|ask| priority(&ask.qos))?;
    let (account, partition) = Default::default();
    Some((RequestChange::Route { account, partition, qos: best.qos.clone() }, best))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::HOUR;

    #[test]
    fn a_change_helps_only_if_it_saves_a_good_part_of_the_wait() {
        let hours = |start: f64, latest: f64| {
            let time = |hours: f64| hours.is_finite().then_some(Time((hours * HOUR as f64) as i64));
            Estimate { start: time(start), earliest: None, latest: time(latest) }
        };
        let (judged, unknown) = (|before, after| helps(before, after, Time(0)), hours(f64::NAN, f64::NAN));
        assert_eq!(judged(hours(10.0, 20.0), hours(7.0, 20.0)), Some(true));
        assert_eq!(judged(hours(10.0, 20.0), hours(9.0, 15.0)), Some(false));
        assert_eq!(judged(hours(10.0, 20.0), hours(7.0, 30.0)), Some(false));
        assert_eq!(judged(hours(0.4, 1.0), hours(0.0, 0.0)), Some(false));
        assert_eq!(judged(unknown, hours(50.0, 90.0)), Some(true));
        assert_eq!(judged(unknown, unknown), None);
    }
}
