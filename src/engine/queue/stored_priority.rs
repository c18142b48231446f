//! Compares the priority that slurmdbd stored at a job's submission with the one that the weights give.
//!
//! A difference is the only trace of some things: options in the script that change the job's size, other partitions
//! that it named, a nice value or site points. What nothing known accounts for is kept as unexplained points.

use std::collections::BTreeSet;
use std::sync::Arc;

use arcstr::ArcStr;
use foldhash::{HashMap, HashSet};

use super::ask::Ask;
use super::jobs::{Job, JobLayout, percentile};
use super::layouts::likeness;
use super::priorities::{PriorityCalculator, last_calculation};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{HOUR, MINUTE, Time};
use crate::model::tres::{CPU, NODE, Tres};
use crate::policy::multifactor::{Ageing, Term, priority};

/// Slurm cuts off the fraction, and sums in another order.
pub const ROUNDING: i64 = 2;
/// A waiting job's row is written within seconds, unless slurmdbd is behind. It then has a later priority.
const LATEST_WRITE: i64 = 6 * HOUR;

/// More partitions or QOS than this are not tried, since one would fit by chance.
const MOST_ALTERNATIVES: usize = 30;

/// What the job was like at its submission, if its row does not account for its stored priority.
#[derive(Clone)]
pub enum Alternative {
    /// It was to be given this many CPUs.
    Cpus(u32),
    /// It named this partition first.
    Partition(Text),
    Qos(Text),
}

impl Alternative {
    fn all(data: &ClusterData, job: &Job) -> Vec<Self> {
        let (settings, asked) = (data.cluster.settings.at(job.submit), Tres::from_stored(&job.ask.tres));
        let mut counts = BTreeSet::new();
        for kind in job.ask.waits_in().filter_map(|name| settings.partitions.get(name)).flat_map(|own| &own.nodes) {
            counts.extend([asked.count(CPU) * kind.cpus_per_core, asked.count(NODE).max(1) * kind.tres.count(CPU)]);
        }
        // A job that was given no more than it asked for has none of those options.
        counts.retain(|&count| count > asked.count(CPU) && job.held != job.ask.tres);
        let cpus = counts.into_iter().filter_map(|count| count.try_into().ok());
        let partitions = settings.partitions.keys().take(MOST_ALTERNATIVES).cloned().map(Self::Partition);
        let all_qos = data.cluster.qos.keys().take(MOST_ALTERNATIVES).cloned().map(Self::Qos);
        cpus.map(Self::Cpus).chain(partitions).chain(all_qos).collect()
    }

    fn applied_to(&self, job: &Job) -> Job {
        let (mut job, mut ask) = (job.clone(), Ask::clone(&job.ask));
        match self {
            Self::Cpus(cpus) => job.layout = JobLayout { cpus: *cpus, ..job.layout },
            Self::Partition(name) => ask.partitions = name.as_str().into(),
            Self::Qos(name) => ask.qos = name.as_str().into(),
        }
        Job { ask: Arc::new(ask), ..job }
    }
}

pub struct Comparison {
    /// A place among the jobs that were given.
    pub job: usize,
    pub stored: i64,
    /// The nearest to `stored` that the weights can have given.
    pub ours: i64,
    /// How far ours can be out. Under the classic formulas, a new job can get a factor from half-updated figures.
    pub doubt: i64,
    /// What `ours` rests on, if not on the job's row alone.
    pub alternative: Option<Alternative>,
}

impl Comparison {
    pub fn agrees(&self) -> bool {
        (self.stored - self.ours).abs() <= ROUNDING
    }

    fn agrees_as_it_is(&self) -> bool {
        self.agrees() && self.alternative.is_none()
    }
}

/// One for as many of the `wanted` jobs as can be checked quickly, from the latest back. The count is of the others.
pub fn compare(data: &ClusterData, jobs: &[Job], wanted: impl Fn(&Job) -> bool) -> Result<(Vec<Comparison>, usize)> {
    // A requeued job's new row has the priority of an earlier time.
    let rerun: HashSet<i64> = jobs.iter().filter(|job| job.irregularity.is_some()).map(|job| job.id).collect();
    let is_telling = |job: &&Job| {
        let settings = data.cluster.settings.at(job.submit);
        // A task's row is written when the task leaves its array, and a held job's has 0. One that became
        // eligible later may be a rerun whose first row is not among `jobs`.
        job.array().is_none()
            && !rerun.contains(&job.id)
            && job.ready.known().is_none_or(|ready| ready - job.submit < MINUTE)
            && job.stored_priority > Some(0)
            && !settings.assumed
            && !settings.basic_priority
    };
    let chosen: Vec<&Job> = jobs.iter().filter(is_telling).filter(|job| wanted(job)).collect();
    let (mut comparisons, doubtful): (Vec<_>, Vec<_>) =
        if_written_within(data, &chosen, 0)?.into_iter().partition(Comparison::agrees_as_it_is);
    let late =
        if_written_within(data, &doubtful.iter().map(|first| &jobs[first.job]).collect::<Vec<_>>(), LATEST_WRITE)?;
    // Where no later priority fits either, the one at submission is the likeliest to have been written.
    for (first, late) in doubtful.into_iter().rev().zip(late.into_iter().rev()) {
        comparisons.push(if late.agrees_as_it_is() || (late.agrees() && !first.agrees()) { late } else { first });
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
    let (mut instants, most, mut first) =
        (BTreeSet::<Time>::new(), PriorityCalculator::most_instants(data), jobs.len());
    while first > 0 && instants.len() + times(jobs[first - 1]).filter(|at| !instants.contains(at)).count() <= most {
        first -= 1;
        instants.extend(times(jobs[first]));
    }
    let instants = Vec::from_iter(instants);
    let (calculators, mut comparisons) = (PriorityCalculator::each(data, &instants)?, Vec::new());
    let nearest = |job: &Job| {
        let (stored, mut possible) = (job.stored_priority.map_or(0, i64::from), Vec::new());
        for calculator in times(job).map(|at| &calculators[instants.partition_point(|&other| other < at)]) {
            let (ageing, period) = (Ageing::of(calculator.settings), calculator.settings.calc_period);
            let age = |at: Time| ageing.points(at.min(job.submit + delay) - calculator.aged_from(job));
            for points in job.ask.partitions.split(',').flat_map(|partition| calculator.possible_points(job, partition))
            {
                let others = points.sum() - points[Term::Age] - points[Term::Unexplained];
                let [least, most] = [-period, period].map(|shift| priority(others + age(calculator.at + shift)));
                possible.push(stored.clamp(least, most.max(least)));
            }
        }
        possible.into_iter().min_by_key(|ours| (ours - stored).abs()).unwrap_or(stored)
    };
    for job in &jobs[first..] {
        let own = &calculators[instants.partition_point(|&at| at < job.submit).min(instants.len() - 1)];
        let stored = job.stored_priority.map_or(0, i64::from);
        let mut comparison =
            Comparison { job: job.index, stored, ours: nearest(job), doubt: doubt(own), alternative: None };
        if !comparison.agrees() && comparison.doubt == 0 {
            // With the age that a late row can have, another partition would too often fit by chance.
            let is_tried = |one: &Alternative| delay == 0 || matches!(one, Alternative::Cpus(_));
            let tried = |one: Alternative| Comparison {
                ours: nearest(&one.applied_to(job)),
                alternative: Some(one),
                ..comparison
            };
            comparison = Alternative::all(data, job)
                .into_iter()
                .filter(is_tried)
                .map(tried)
                .find(Comparison::agrees)
                .unwrap_or(comparison);
        }
        comparisons.push(comparison);
    }
    Ok(comparisons)
}

/// As `Comparison::doubt`.
pub fn doubt(calculator: &PriorityCalculator) -> i64 {
    if calculator.is_classic() { calculator.settings.weight("fairshare") as i64 } else { 0 }
}

/// Completes the `wanted` jobs with what their stored priorities show. Gives the number for which it cannot tell.
pub fn learn_from(data: &ClusterData, jobs: &mut [Job], wanted: impl Fn(&Job) -> bool) -> Result<usize> {
    let (comparisons, unchecked) = compare(data, jobs, &wanted)?;
    take_alternatives(jobs, &comparisons);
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
        // A known nice value may have been set after the priority was stored.
        jobs[job].unexplained = if jobs[job].ask.nice() == 0 { stored - ours } else { 0 };
    }
    let inherited = share_among_like_jobs(jobs, &comparisons, wanted);
    Ok((unchecked + differing - odd.len()).saturating_sub(inherited))
}

/// Like jobs mostly come from one script. So if most of those that were checked have about the same unexplained points,
/// all that differ from the weights get the median, and so do the `wanted` ones that were not checked. Gives the number
/// of the latter.
///
/// One job's figure is rough: its row can have been written late, and a stored priority of 1 is only Slurm's lowest.
fn share_among_like_jobs(jobs: &mut [Job], comparisons: &[Comparison], wanted: impl Fn(&Job) -> bool) -> usize {
    if jobs.iter().all(|job| job.unexplained == 0) {
        return 0;
    }
    let mut of_kind = HashMap::<[ArcStr; 4], Vec<&Comparison>>::default();
    for comparison in comparisons.iter().filter(|one| jobs[one.job].ask.nice() == 0) {
        of_kind.entry(likeness(&jobs[comparison.job].ask)).or_default().push(comparison);
    }
    let mut shared = HashMap::default();
    for (kind, checked) in of_kind.into_iter().filter(|(_, checked)| checked.len() > 1) {
        let points = |one: &&Comparison| jobs[one.job].unexplained;
        let mut exact: Vec<i64> = checked.iter().filter(|one| one.stored > 1).map(points).collect();
        let usual = percentile(&mut exact, 50).or_else(|| checked.iter().map(points).min()).unwrap_or(0);
        let is_alike = |one: &&&Comparison| one.stored == 1 || 10 * (points(one) - usual).abs() <= usual.abs();
        if usual != 0 && 2 * checked.iter().filter(is_alike).count() > checked.len() {
            shared.insert(kind, usual);
        }
    }
    let mut inherited = 0;
    for job in jobs.iter_mut().filter(|job| !shared.is_empty() && job.ask.nice() == 0 && wanted(job)) {
        let is_checked = comparisons.binary_search_by_key(&job.index, |one| one.job).is_ok();
        if let Some(&points) = shared.get(&likeness(&job.ask)).filter(|_| !is_checked || job.unexplained != 0) {
            job.unexplained = points;
            inherited += usize::from(!is_checked);
        }
    }
    inherited
}

/// A job that ran in one partition, with the priority of another, named both. So did the like jobs that ran in the other.
fn take_alternatives(jobs: &mut [Job], comparisons: &[Comparison]) {
    let mut lists = HashMap::<[ArcStr; 4], Vec<ArcStr>>::default();
    for comparison in comparisons {
        let job = &mut jobs[comparison.job];
        match &comparison.alternative {
            Some(Alternative::Cpus(cpus)) if job.layout.nodes == 0 => job.layout.cpus = *cpus,
            Some(Alternative::Partition(first)) if job.span().is_some() => {
                let list = lists.entry(likeness(&job.ask)).or_insert_with(|| vec![first.as_str().into()]);
                list.extend(Some(job.ask.partitions.clone()).filter(|own| !list.contains(own)));
            }
            _ => {}
        }
    }
    if lists.is_empty() {
        return;
    }
    // A job that has not started still has its own list.
    for job in jobs.iter_mut().filter(|job| job.span().is_some() && job.ask.partition_list.is_empty()) {
        if let Some(list) = lists.get(&likeness(&job.ask)).filter(|list| list.contains(&job.ask.partitions)) {
            job.ask = Arc::new(Ask { partition_list: list.join(",").into(), ..Ask::clone(&job.ask) });
        }
    }
}
