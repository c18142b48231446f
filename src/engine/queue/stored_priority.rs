//! Compares the priority that slurmdbd stored at a job's submission with the one that the weights give.
//!
//! The database has no column for nice or site points, so a difference is the only trace of those in a script.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::jobs::Job;
use super::pricer::{Pricer, last_calculation};
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::time::{HOUR, MINUTE, Time};
use crate::policy::multifactor::{Ageing, Term, priority};

/// Slurm cuts off the fraction, and sums in another order.
pub const ROUNDING: i64 = 2;
/// A waiting job's row is written within seconds, unless slurmdbd is behind. It then has a later priority.
const LATEST_WRITE: i64 = 6 * HOUR;

pub struct Comparison {
    /// A place among the jobs that were given.
    pub job: usize,
    pub stored: i64,
    /// The nearest to `stored` that the weights can have given.
    pub ours: i64,
    /// How far ours can be out. Under the classic formulas, a new job can get a factor from half-updated figures.
    pub doubt: i64,
}

impl Comparison {
    pub fn agrees(&self) -> bool {
        (self.stored - self.ours).abs() <= ROUNDING
    }
}

/// One for as many of the `wanted` jobs as can be checked quickly, from the latest back. The count is of the others.
pub fn compare(data: &ClusterData, jobs: &[Job], wanted: impl Fn(&Job) -> bool) -> Result<(Vec<Comparison>, usize)> {
    // A requeued job's new row has the priority of an earlier time.
    let rerun: HashSet<i64> = jobs.iter().filter(|job| job.oddity.is_some()).map(|job| job.id).collect();
    let is_telling = |job: &&Job| {
        let settings = data.cluster.settings.at(job.submit);
        // A task's row is written when the task leaves its array, and a held job's has 0. One that became
        // eligible later may be a rerun whose first row is not among `jobs`.
        job.array.is_none()
            && !rerun.contains(&job.id)
            && job.ready.is_none_or(|ready| ready - job.submit < MINUTE)
            && job.stored_priority > Some(0)
            && !settings.assumed
            && !settings.basic_priority
    };
    let chosen: Vec<&Job> = jobs.iter().filter(is_telling).filter(|job| wanted(job)).collect();
    let (mut comparisons, doubtful): (Vec<_>, Vec<_>) =
        if_written_within(data, &chosen, 0)?.into_iter().partition(Comparison::agrees);
    let late =
        if_written_within(data, &doubtful.iter().map(|first| &jobs[first.job]).collect::<Vec<_>>(), LATEST_WRITE)?;
    // Where no later priority fits either, the one at submission is the likeliest to have been written.
    for (first, late) in doubtful.into_iter().rev().zip(late.into_iter().rev()) {
        comparisons.push(if late.agrees() { late } else { first });
    }
    comparisons.sort_by_key(|comparison| comparison.job);
    let unchecked = chosen.len() - comparisons.len();
    Ok((comparisons, unchecked))
}

/// For the last of `jobs`, given that each one's row was written at most `delay` seconds after its submission.
fn if_written_within(data: &ClusterData, jobs: &[&Job], delay: i64) -> Result<Vec<Comparison>> {
    // The database does not say when the calculation periods end, so one more is taken on each side.
    let times = |job: &Job| {
        let (first, until) =
            (last_calculation(data, job.submit), job.waited_until.clamp(job.submit, job.submit + delay));
        let period = data.cluster.settings.at(first).calc_period.max(1);
        (-1..=(until - first) / period + 1).map(move |step| first + step * period)
    };
    let (mut instants, most, mut first) = (BTreeSet::<Time>::new(), Pricer::most_instants(data), jobs.len());
    while first > 0 && instants.len() + times(jobs[first - 1]).filter(|at| !instants.contains(at)).count() <= most {
        first -= 1;
        instants.extend(times(jobs[first]));
    }
    let instants = Vec::from_iter(instants);
    let (pricers, mut comparisons) = (Pricer::each(data, &instants)?, Vec::new());
    for job in &jobs[first..] {
        let (stored, mut possible) = (job.stored_priority.unwrap_or(0), Vec::new());
        for pricer in times(job).map(|at| &pricers[instants.partition_point(|&other| other < at)]) {
            let age = |at: Time| {
                Ageing::of(pricer.settings)
                    .points(pricer.aged_from(job).map_or(0, |from| at.min(job.submit + delay) - from))
            };
            for points in job.ask.partitions.split(',').flat_map(|partition| pricer.possible_points(job, partition)) {
                let period = pricer.settings.calc_period;
                let [least, most] =
                    [-period, period].map(|shift| priority(points.sum() - points[Term::Age] + age(pricer.at + shift)));
                possible.push(stored.clamp(least, most.max(least)));
            }
        }
        let ours = possible.into_iter().min_by_key(|ours| (ours - stored).abs()).unwrap_or(stored);
        let own = &pricers[instants.partition_point(|&at| at < job.submit).min(instants.len() - 1)];
        comparisons.push(Comparison { job: job.index, stored, ours, doubt: doubt(own) });
    }
    Ok(comparisons)
}

/// As `Comparison::doubt`.
pub fn doubt(pricer: &Pricer) -> i64 {
    if pricer.is_classic() { pricer.settings.weight("fairshare") as i64 } else { 0 }
}

/// Takes what the `wanted` jobs' stored priorities lack for their nice value. Gives the number of jobs for which it cannot tell.
pub fn infer_nice(data: &ClusterData, jobs: &mut [Job], wanted: impl Fn(&Job) -> bool) -> Result<usize> {
    let (comparisons, unchecked) = compare(data, jobs, |job| wanted(job) && job.ask.option("nice").is_none())?;
    let stands_out = |one: &&Comparison| (one.stored - one.ours).abs() > ROUNDING + one.doubt;
    let odd: Vec<&Comparison> = comparisons.iter().filter(stands_out).collect();
    let differing = comparisons.iter().filter(|one| !one.agrees()).count();
    // If most jobs differ, it is more likely that the weights were others when they were submitted.
    if 2 * odd.len() > comparisons.len() {
        let others = compare(data, jobs, |job| !wanted(job))?.0;
        if 2 * others.iter().filter(stands_out).count() >= others.len() {
            return Ok(unchecked + differing);
        }
    }
    for &&Comparison { job, stored, ours, .. } in &odd {
        (jobs[job].nice, jobs[job].is_nice_inferred) = (ours - stored, true);
    }
    Ok(unchecked + differing - odd.len())
}
