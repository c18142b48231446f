//! Why one job goes before another.

use foldhash::HashSet;

use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Job, THROTTLED};
use crate::engine::queue::order::{QueueEntry, precedence};
use crate::engine::queue::priorities::{PriorityCalculator, last_calculation};
use crate::engine::queue::stored_priority::{ROUNDING, doubt, learn_from};
use crate::model::error::Result;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::{Text, hostlist};
use crate::policy::multifactor::{Ageing, Points, Term};

/// How many other jobs show whether the stored priorities of some time fit the weights.
const WITNESSES: usize = 3;

/// What put one of two competing jobs first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OrderCause {
    /// It held the other job. This is squeue's word for it.
    Limit(Text),
    /// A reservation left the other job too few nodes, for as long as it asked to run.
    Reservation,
    /// Its QOS may preempt the other's.
    Preemption,
    Tier,
    /// The term in which the first had its largest lead.
    Term(Term),
    /// Their priorities were equal, or priorities are not used.
    Submission,
    /// The first was behind in the queue.
    Backfill,
    Unknown,
}

impl OrderCause {
    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::Limit(_) => Some("limit"),
            Self::Reservation => Some("reservation"),
            Self::Preemption => Some("preemption"),
            Self::Tier => Some("tier"),
            Self::Term(term) => Some(term.name()),
            Self::Submission => Some(Term::Age.name()),
            Self::Backfill => Some("backfill"),
            Self::Unknown => None,
        }
    }
}

/// A job as the scheduler saw it in one partition.
#[derive(Debug, Clone)]
pub struct Contender {
    pub job: Job,
    pub partition: Text,
    pub tier: (i64, i64),
    /// `None` where the weights are not known or not used.
    pub points: Option<Points>,
}

impl Contender {
    /// With the calculator's fairshare, and the age that the job had `at` that time.
    pub fn new(calculator: &PriorityCalculator, job: &Job, partition: &str, at: Time) -> Self {
        let mut points = calculator.is_multifactor().then(|| calculator.points(job, partition));
        if let Some(points) = &mut points {
            points[Term::Age] = Ageing::of(calculator.settings).points(at - calculator.aged_from(job));
        }
        Self { job: job.clone(), partition: partition.into(), tier: calculator.tier(job, partition), points }
    }

    pub fn of_entry(entry: &QueueEntry) -> Self {
        Self { job: entry.job().clone(), partition: entry.partition.into(), tier: entry.tier, points: entry.points }
    }

    pub fn priority(&self) -> Option<i64> {
        self.points.map(|points| points.priority())
    }

    /// Why it is ahead of `other` in the scheduler's order. `None` if it is behind.
    pub fn lead_over(&self, other: &Self) -> Option<OrderCause> {
        let rank = |one: &Self| (precedence(&one.job, one.tier, one.points), one.job.index);
        if rank(self) > rank(other) {
            return None;
        }
        if self.tier != other.tier {
            return Some(if self.tier.0 == other.tier.0 { OrderCause::Tier } else { OrderCause::Preemption });
        }
        let points = self.points.zip(other.points).filter(|_| self.priority() != other.priority());
        Some(points.and_then(|(own, other)| own.lead_over(&other)).map_or(OrderCause::Submission, OrderCause::Term))
    }
}

/// Why `started` started while `waiting` was eligible for the same nodes. A job that a limit or a reservation holds
/// is passed over whatever its priority, so such an `obstacle` comes first.
pub fn why_first(
    settings: &Settings,
    started: &Contender,
    waiting: &Contender,
    obstacle: Option<OrderCause>,
) -> OrderCause {
    if let Some(obstacle) = obstacle {
        return obstacle;
    }
    if settings.assumed {
        return OrderCause::Unknown;
    }
    started.lead_over(waiting).unwrap_or_else(|| match started.job.is_backfilled {
        None | Some(true) if !settings.rules.is_builtin => OrderCause::Backfill,
        // The main scheduler passes no job that could run, so something held this one.
        _ if is_limit(&waiting.job.reason) => OrderCause::Limit(waiting.job.reason.as_str().into()),
        _ => OrderCause::Unknown,
    })
}

/// Whether one of squeue's reasons is a limit.
pub fn is_limit(reason: &str) -> bool {
    let is_named = ["Assoc", "QOS", "Max", "Licenses"].iter().any(|start| reason.starts_with(start));
    is_named || (reason.ends_with("Limit") && reason != THROTTLED)
}

/// Whether two partitions have a node in common. `None` if their nodes are not known.
pub fn share_nodes(settings: &Settings, one: &str, other: &str) -> Option<bool> {
    if one == other {
        return Some(true);
    }
    let nodes = |name: &str| {
        let kinds = &settings.partitions.get(name)?.nodes;
        let names: HashSet<String> = kinds.iter().filter_map(|kind| hostlist::expand(&kind.names)).flatten().collect();
        Some(names).filter(|names| !names.is_empty())
    };
    Some(!nodes(one)?.is_disjoint(&nodes(other)?))
}

/// The commonest first, each with how often it occurs.
pub fn counts(causes: impl IntoIterator<Item = OrderCause>) -> Vec<(OrderCause, usize)> {
    let mut counts: Vec<(OrderCause, usize)> = Vec::new();
    for cause in causes {
        match counts.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, count)) => *count += 1,
            None => counts.push((cause, 1)),
        }
    }
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

/// Priorities at some instants, from one scan.
pub struct PriorityHistory<'a>(Vec<PriorityCalculator<'a>>);

impl<'a> PriorityHistory<'a> {
    /// It also learns from the stored priorities of the jobs at the places `subjects`. That takes scans of its own, so it is done
    /// only if a priority that was stored at submission needs it.
    pub fn new(data: &'a ClusterData, mut instants: Vec<Time>, jobs: &mut [Job], subjects: &[usize]) -> Result<Self> {
        let around_submission = |job: &Job| {
            let period = data.cluster.settings.at(job.submit).calc_period;
            [-period, 0, period].map(|shift| last_calculation(data, job.submit) + shift)
        };
        let witnesses = subjects.first().map(|&subject| witnesses(jobs, subject)).unwrap_or_default();
        instants.extend(subjects.iter().chain(&witnesses).flat_map(|&place| around_submission(&jobs[place])));
        instants.sort_unstable();
        instants.dedup();
        let history = Self(PriorityCalculator::each(data, &instants)?);
        let is_as_stored = |job: &Job| {
            let agrees = |at: Time| {
                let calculator = history.nearest(at);
                let ours = |partition| Contender::new(calculator, job, partition, job.submit).priority();
                let mut both = job.ask.partitions.split(',').map(|partition| ours(partition).zip(job.stored_priority));
                both.any(|both| {
                    both.is_none_or(|(ours, stored)| (ours - i64::from(stored)).abs() <= ROUNDING + doubt(calculator))
                })
            };
            around_submission(job).into_iter().any(agrees)
        };
        let is_odd = |&place: &usize| !is_as_stored(&jobs[place]);
        // If other users' jobs of that time differ too, the weights were others then, and nice is not the cause.
        let were_other_weights = witnesses.len() == WITNESSES && witnesses.iter().all(is_odd);
        if subjects.iter().any(is_odd) && !were_other_weights {
            learn_from(data, jobs, |job| subjects.contains(&job.index))?;
        }
        Ok(history)
    }

    pub fn nearest(&self, at: Time) -> &PriorityCalculator<'a> {
        let after = self.0.partition_point(|calculator| calculator.at < at).min(self.0.len() - 1);
        let (before, after) = (&self.0[after.saturating_sub(1)], &self.0[after]);
        if at - before.at < after.at - at { before } else { after }
    }
}

/// The places of a few jobs with a stored priority that were submitted at about the same time as the one at
/// `subject`, each by another user.
fn witnesses(jobs: &[Job], subject: usize) -> Vec<usize> {
    let mut near: Vec<&Job> =
        jobs.iter().filter(|job| job.array().is_none() && job.stored_priority > Some(0)).collect();
    near.sort_by_key(|job| job.index.abs_diff(subject));
    let mut users = HashSet::from_iter([&jobs[subject].ask.user]);
    near.into_iter().filter(|job| users.insert(&job.ask.user)).take(WITNESSES).map(|job| job.index).collect()
}

/// At most `most` of `all`, evenly spread.
pub fn thinned<T>(all: Vec<T>, most: usize) -> Vec<T> {
    let step = all.len().div_ceil(most).max(1);
    all.into_iter().step_by(step).collect()
}
