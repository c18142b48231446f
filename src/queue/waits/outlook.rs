//! When a waiting job will start, and which changes to it would bring that forward.

use std::sync::Arc;

use super::Wait;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::{Job, JobLayout};
use crate::engine::queue::unavailability::ShutOut;
use crate::model::error::Result;

use crate::model::time::{HOUR, MINUTE, Time};
use crate::model::tres::{BILLING, CPU, MEM, NODE, Tres};
use crate::policy::limits::remedy::{Dimension, RequestChange};
use crate::queue::Queue;
use crate::queue::estimate::calibration::EstimateBasis;
use crate::queue::estimate::{Estimate, JobForecast, StartForecast};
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
    pub estimate: Option<Estimate>,
    /// `None` unless the replays tell both starts.
    pub helps: Option<bool>,
    /// The usage factor with the change, over that without.
    pub price: f64,
}

#[derive(Debug, Clone)]
pub struct Outlook {
    pub forecast: StartForecast,
    /// Other tasks of its array wait before it, and the estimate is for the first of those.
    pub is_of_earlier_task: bool,
    /// When what it needs comes free, if running jobs go on to their limits and nothing else starts.
    pub room: Option<Time>,
    pub trials: Vec<Trial>,
}

impl Outlook {
    /// `shut_out` is what keeps the job from its nodes now, if anything does.
    pub fn new(queue: &Queue, limits: &LimitState, wait: &Wait, shut_out: Option<&ShutOut>) -> Result<Option<Self>> {
        let (jobs, at) = (&queue.jobs, wait.until);
        let Some(job) = jobs.iter().find(|job| wait.is_of(job)) else { return Ok(None) };
        let changes = [shorter(&job.ask, shut_out, at), smaller(&job.ask), in_better_qos(job, limits)];
        let (changes, variants): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .flatten()
            .filter(|_| wait.eligible.is_some())
            .map(|(change, ask)| (change, changed(job, ask)))
            .unzip();
        let JobForecast { forecast, room, variants: outcomes } = queue.forecast(job, &variants)?;
        let (usage_factor, mut trials) = (|job: &Job| limits.controller.usage_factor(&job.ask.qos), Vec::new());
        for ((change, variant), outcome) in changes.into_iter().zip(&variants).zip(outcomes) {
            let (estimate, price) = (outcome.ok(), usage_factor(variant) / usage_factor(job));
            let helps = forecast.ok().zip(estimate).and_then(|(before, after)| helps(before, after, at));
            trials.push(Trial { change, estimate, helps, price });
        }
        let is_earlier_task =
            |other: &Job| other.array().is_some() && other.array() == job.array() && other.is_waiting(at);
        let is_of_earlier_task = job.tasks() > 1 || jobs[..job.index].iter().any(is_earlier_task);
        Ok(Some(Self { forecast, is_of_earlier_task, room, trials }))
    }
}

/// The job with another request. What it is given beyond that shrinks with its CPUs.
fn changed(job: &Job, ask: Ask) -> Job {
    let [before, after] = [&job.ask.tres, &ask.tres].map(|tres| Tres::from_stored(tres).count(CPU).max(1) as u64);
    let JobLayout { cpus, memory, gpus, nodes, .. } = job.layout;
    let [cpus, memory, nodes] = [cpus, memory, nodes].map(|count| (u64::from(count) * after).div_ceil(before) as u32);
    let layout = JobLayout { cpus, memory, nodes, gpus: if before == after { gpus } else { 0 }, ..job.layout };
    Job { ask: Arc::new(ask), layout, ..job.clone() }
}

/// Recent waits are the same whatever a job asks for, and so say nothing of a change.
fn helps(before: Estimate, after: Estimate, at: Time) -> Option<bool> {
    let least_gain = LEAST_GAIN.max((LEAST_PART_GAINED * (before.start - at) as f64) as i64);
    let is_told = before.basis != EstimateBasis::RecentWaits && after.basis != EstimateBasis::RecentWaits;
    is_told.then_some(after.latest <= before.latest && before.start - after.start >= least_gain)
}

/// With half its time limit, or with half the whole hours that are left before a reservation if those are fewer.
fn shorter(ask: &Ask, shut_out: Option<&ShutOut>, at: Time) -> Option<(RequestChange, Ask)> {
    let gap = shut_out.map(|one| (one.cause.window.from - at) / HOUR * HOUR).filter(|&gap| gap > 0);
    let minutes = Some(ask.time_limit?.min(gap.unwrap_or(i64::MAX)) / MINUTE / 2)
        .filter(|&minutes| minutes >= SHORTEST_MINUTES)?;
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
    let is_open = |ask: &Ask| limits.holding(ask).is_none();
    let higher = controller.granted_qos(ask.assoc?).into_iter().filter(|qos| priority(qos) > priority(&ask.qos));
    let best = higher
        .map(|qos| Ask { qos: qos.as_str().into(), qos_list: Default::default(), ..Ask::clone(ask) })
        .filter(is_open)
        .max_by_key(|ask| priority(&ask.qos))?;
    let (account, partition) = Default::default();
    Some((RequestChange::Route { account, partition, qos: best.qos.as_str().into() }, best))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_helps_only_if_it_saves_a_good_part_of_the_wait() {
        let hours = |start: f64, latest: f64| {
            let [start, latest] = [start, latest].map(|hours| Time((hours * HOUR as f64) as i64));
            Estimate {
                start,
                earliest: Time(0),
                latest,
                basis: EstimateBasis::Replay,
                is_overdue: false,
                part_held: None,
            }
        };
        let judged = |before, after| helps(before, after, Time(0));
        assert_eq!(judged(hours(10.0, 20.0), hours(7.0, 20.0)), Some(true));
        assert_eq!(judged(hours(10.0, 20.0), hours(9.0, 15.0)), Some(false));
        assert_eq!(judged(hours(10.0, 20.0), hours(7.0, 30.0)), Some(false));
        assert_eq!(judged(hours(0.4, 1.0), hours(0.0, 0.0)), Some(false));
        assert_eq!(judged(Estimate { basis: EstimateBasis::RecentWaits, ..hours(10.0, 20.0) }, hours(1.0, 2.0)), None);
    }
}
