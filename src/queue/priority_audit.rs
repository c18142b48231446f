//! Compares our priorities with Slurm's: those that `sprio` lists, and those stored when jobs were submitted.

use foldhash::HashMap;

use super::Queue;
use crate::audit::walk;
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::Job;
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::queue::stored_priority::{self, ROUNDING};
use crate::engine::timeline::Timeline;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::listing::SprioRow;
use crate::model::time::{DAY, Time, Window};
use crate::policy::multifactor::{Points, Term};

/// Stored priorities are checked for the jobs of this many days.
pub const RECENT_DAYS: i64 = 7;

/// One priority of Slurm's, beside ours.
pub struct Compared {
    pub job_id: i64,
    pub partition: Option<Text>,
    /// Otherwise it is from `sprio`.
    pub is_stored: bool,
    pub slurm: i64,
    /// `None` if the store has no such waiting job.
    pub ours: Option<i64>,
    /// A difference up to this says nothing.
    pub doubt: i64,
    /// The terms that differ, with Slurm's points and ours.
    pub terms: Vec<(Term, i64, i64)>,
}

impl Compared {
    pub fn agrees(&self) -> bool {
        self.terms.is_empty() && self.ours.is_some_and(|ours| (ours - self.slurm).abs() <= ROUNDING)
    }

    /// A priority that neither agrees nor differs could not be checked.
    pub fn differs(&self) -> bool {
        !self.terms.is_empty() || self.ours.is_some_and(|ours| (ours - self.slurm).abs() > ROUNDING + self.doubt)
    }
}

/// Slurm's figures can be from any moment of the last calculation period, so ours are the nearest within it.
/// The listing was `taken` at the queue's instant or soon after.
pub fn against_sprio(queue: &Queue, listing: &[SprioRow], taken: Time) -> Result<Vec<Compared>> {
    let (now, mut waiting) = (&queue.calculator, HashMap::<i64, &Job>::default());
    let others = PriorityCalculator::each(queue.data, &[now.at - now.settings.calc_period, taken])?;
    let snapshot = now
        .is_classic()
        .then(|| Timeline::new(queue.data, &[now.at], &[]))
        .transpose()?
        .map(|timeline| timeline.snapshot(now.at));
    let walked = snapshot.map_or(Ok(Vec::new()), |snapshot| walk::factors(queue.data, &snapshot))?;
    for job in queue.jobs.iter().filter(|job| job.is_waiting(now.at)) {
        waiting.entry(job.queue_id()).or_insert(job);
        waiting.entry(job.id).or_insert(job);
    }
    let compare = |row: &SprioRow| {
        let mut possible = Vec::<Points>::new();
        if let Some(job) = waiting.get(&row.job_id) {
            for partition in row.partition.as_deref().unwrap_or(&job.ask.partitions).split(',') {
                let both =
                    [now, &others[0], &others[1]].map(|calculator| calculator.possible_points(job, partition)).concat();
                for factor in job
                    .ask
                    .assoc
                    .and_then(|assoc| walked.get(assoc.number())?.clone())
                    .iter()
                    .flat_map(|range| [*range.start(), *range.end()])
                {
                    let mut points = both[0];
                    points[Term::Fairshare] = now.settings.weight("fairshare") * factor;
                    possible.push(points);
                }
                possible.extend(both);
            }
        }
        let nearest = |slurm: i64, ours: &dyn Fn(&Points) -> i64| {
            Some(slurm.clamp(possible.iter().map(ours).min()?, possible.iter().map(ours).max()?))
        };
        let differing = |(term, slurm): (Term, Option<i64>)| {
            // A nice value in a script is among our unexplained points.
            let more =
                |points: &Points| if term == Term::Nice && slurm != Some(0) { points[Term::Unexplained] } else { 0.0 };
            let ours = nearest(slurm?, &|points| (points[term] + more(points)).round() as i64)?;
            // sprio rounds each TRES apart.
            ((ours - slurm?).abs() > if term == Term::Tres { ROUNDING } else { 1 }).then_some((term, slurm?, ours))
        };
        let terms = Term::ALL.into_iter().zip(row.terms).filter_map(differing).collect();
        let (job_id, partition, ours) = (row.job_id, row.partition.clone(), nearest(row.priority, &Points::priority));
        Compared { job_id, partition, is_stored: false, slurm: row.priority, ours, doubt: 0, terms }
    };
    Ok(listing.iter().map(compare).collect())
}

pub fn against_stored(data: &ClusterData, at: Time) -> Result<Vec<Compared>> {
    let recent = Window::new(at - RECENT_DAYS * DAY, at);
    let jobs = prepared::load(data, recent)?;
    let (comparisons, _) = stored_priority::compare(data, &jobs, |job| job.submit >= recent.from)?;
    let compared = |stored_priority::Comparison { job, stored, ours, doubt, .. }| {
        let (job_id, partition) = (jobs[job].id, Some(jobs[job].ask.partitions.as_str().into()));
        Compared { job_id, partition, is_stored: true, slurm: stored, ours: Some(ours), doubt, terms: Vec::new() }
    };
    Ok(comparisons.into_iter().map(compared).collect())
}
