//! Makes the waiting jobs' priorities those that squeue showed at the last pull.

use super::jobs::Job;
use super::priorities::PriorityCalculator;
use super::stored_priority::ROUNDING;
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::error::Result;
use crate::model::time::Time;

/// Whether what squeue showed at the last pull still holds `at` that time.
pub fn is_current(data: &ClusterData, at: Time) -> bool {
    at == data.cluster.as_of
}

pub fn of(job: &Job) -> Option<i64> {
    job.seen()?.priority.filter(|&priority| priority > 0)
}

/// Keeps as unexplained points what the weights cannot have given at any moment of the last calculation period.
pub fn learn_from(data: &ClusterData, jobs: &mut [Job]) -> Result<()> {
    let (now, settings) = (data.cluster.as_of, data.cluster.settings.at(data.cluster.as_of));
    if settings.assumed || settings.basic_priority || jobs.iter().all(|job| of(job).is_none()) {
        return Ok(());
    }
    let instants = [now - settings.calc_period, now];
    let timeline = Timeline::new(data, &instants, &[])?;
    let [before, now] = instants.map(|at| PriorityCalculator::of_queue(&timeline.snapshot(at), jobs));
    let (before, now) = (before?, now?);
    for job in jobs {
        let Some(seen) = of(job) else { continue };
        let highest = |calculator: &PriorityCalculator| {
            job.ask.waits_in().map(|partition| calculator.points(job, partition).priority()).max().unwrap_or(seen)
        };
        let (earlier, ours) = (highest(&before), highest(&now));
        if !(earlier.min(ours) - ROUNDING..=earlier.max(ours) + ROUNDING).contains(&seen) {
            job.unexplained = seen - ours;
        }
    }
    Ok(())
}
