//! What went on in the queue while a job was eligible: its place, the limits that held it, and who went past it.

use foldhash::HashMap;

use super::contest::{Contender, OrderCause, PriorityHistory, counts, share_nodes, thinned, why_first};
use super::obstructions::{LimitTimes, Obstructions};
use super::{NOTICEABLE, Wait, WaitState};
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Job, LACKS_LICENSES};
use crate::engine::queue::order::{QueueEntry, order};
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::{PriorityCalculator, last_calculation};
use crate::engine::queue::unavailability::ShutOut;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};
use crate::queue::Queue;

/// Where a job stood at one instant, in the partition in which it stood best.
#[derive(Debug, Clone)]
pub struct Standing {
    pub own: Contender,
    /// From 1, and of how many. An array's waiting tasks take one place.
    pub place: (usize, usize),
    /// The first in the partition, unless that is the job itself.
    pub first: Option<Contender>,
    /// Why the jobs ahead of it in the partition were ahead, the commonest cause first.
    pub ahead: Vec<(OrderCause, usize)>,
    /// How many jobs waited for its nodes in partitions of a higher tier.
    pub in_higher_tiers: usize,
}

impl Standing {
    /// `None` if the job has no place among `entries`.
    fn new(wait: &Wait, entries: &[QueueEntry], settings: &Settings) -> Option<Self> {
        let placed = || entries.iter().filter(|entry| entry.place.is_some());
        let entry =
            placed().filter(|entry| entry.tasks.iter().any(|task| wait.is_of(task))).min_by_key(|entry| entry.place)?;
        let (own, place) = (Contender::of_entry(entry), entry.place?);
        let beside: Vec<&QueueEntry> = placed().filter(|other| other.partition == entry.partition).collect();
        let ahead: Vec<Contender> = beside[..place - 1].iter().map(|entry| Contender::of_entry(entry)).collect();
        let mut rivals = Rivals::new(settings, entry.partition);
        Some(Self {
            place: (place, beside.len()),
            first: ahead.first().cloned(),
            ahead: counts(ahead.iter().filter_map(|other| other.lead_over(&own))),
            in_higher_tiers: placed()
                .filter(|other| other.tier.0 == own.tier.0 && other.tier > own.tier && rivals.has(other.partition))
                .count(),
            own,
        })
    }
}

/// The partitions that are known to share nodes with one.
struct Rivals<'a> {
    settings: &'a Settings,
    partition: &'a str,
    known: HashMap<&'a str, bool>,
}

impl<'a> Rivals<'a> {
    fn new(settings: &'a Settings, partition: &'a str) -> Self {
        Self { settings, partition, known: HashMap::default() }
    }

    fn has(&mut self, other: &'a str) -> bool {
        *self.known.entry(other).or_insert_with(|| share_nodes(self.settings, self.partition, other) == Some(true))
    }
}

#[derive(Debug, Clone)]
pub struct Queued {
    /// At the instant if the job still waits, or else when it became eligible.
    pub standing: Option<Standing>,
    /// For how long some limit left it no room.
    pub limit_seconds: i64,
    /// squeue's words for those limits, the one that held it longest first.
    pub limits: Vec<Text>,
    /// It waits, and running jobs have licences that it needs.
    pub lacks_licenses: bool,
    /// The reservations that kept it from its nodes during its wait, in order.
    pub reserved: Vec<ShutOut>,
    pub reserved_seconds: i64,
    /// For a job that waits: what keeps it from its nodes now, and all that follows that without a gap.
    pub shut_out: Vec<ShutOut>,
    /// Why jobs that were submitted later started on its nodes while it waited, the commonest cause first.
    pub passed: Vec<(OrderCause, usize)>,
    /// Some of those were compared by the fairshare of a time near their start.
    pub is_rough: bool,
}

impl Queued {
    /// `now` is the queue at the instant, for a job that still waits. `None` for a job that never became eligible.
    pub fn new(data: &ClusterData, wait: &Wait, now: Option<&Queue>) -> Result<Option<Self>> {
        let Some(eligible) = wait.eligible else { return Ok(None) };
        let (window, settings) = (Window::new(eligible, wait.until), data.cluster.settings.at(wait.until));
        let mut jobs = prepared::load(data, window)?;
        let Some(own) = jobs.iter().position(|job| wait.is_of(job)) else { return Ok(None) };
        let standing = now.and_then(|queue| Standing::new(wait, &queue.entries(), settings));
        let first_named = wait.run.partition.split(',').next().unwrap_or_default();
        let partition = standing.as_ref().map_or(first_named.into(), |standing| standing.own.partition.clone());

        if let Some(standing) = &standing {
            // The queue has learned from a longer past.
            jobs[own] = Job { index: own, ..standing.own.job.clone() };
        }
        let mut obstructions =
            Obstructions::new(data, &jobs[own], &partition, &jobs, Window::new(eligible, wait.until + 1))?;
        if wait.state == WaitState::Started {
            obstructions.check_against_start(wait.until);
        }
        let passing = passing(&jobs, &jobs[own], window, Rivals::new(settings, &partition));
        let unlimited = passing.iter().filter(|(start, _)| obstructions.at(*start).is_none());
        let mut instants: Vec<Time> = unlimited.map(|&(start, _)| last_calculation(data, start)).collect();
        instants.dedup();
        // The other half is left for the check of its stored priority.
        let most = PriorityCalculator::most_instants(data) / 2;
        let is_rough = instants.len() > most;
        let mut instants = thinned(instants, most);
        instants.push(eligible);
        let history = PriorityHistory::new(data, instants, &mut jobs, &[own])?;

        let cause = |&(start, other): &(Time, usize)| {
            let (at, other) = (last_calculation(data, start), &jobs[other]);
            let calculator = history.nearest(at);
            let started = Contender::new(calculator, other, &other.ask.partitions, at);
            why_first(
                calculator.settings,
                &started,
                &Contender::new(calculator, &jobs[own], &partition, at),
                obstructions.at(start),
            )
        };
        let was_reserved =
            |one: &&ShutOut| one.cause.reservation.is_some() && one.window.clip(window).seconds() >= NOTICEABLE;
        let reserved: Vec<ShutOut> = obstructions.shut_out.iter().filter(was_reserved).cloned().collect();
        let joining = history.nearest(eligible);
        Ok(Some(Self {
            standing: match wait.state {
                WaitState::Waiting => standing,
                _ => Standing::new(wait, &order(&jobs, joining), joining.settings),
            },
            limit_seconds: obstructions.limits.seconds(window),
            limits: longest_first(&obstructions.limits),
            lacks_licenses: wait.state == WaitState::Waiting
                && obstructions.limits.at(wait.until).is_some_and(|reason| reason == LACKS_LICENSES),
            reserved_seconds: Window::union(reserved.iter().map(|one| one.window.clip(window)).collect())
                .into_iter()
                .map(Window::seconds)
                .sum(),
            reserved,
            shut_out: ShutOut::unbroken_from(obstructions.shut_out.clone(), wait.until),
            passed: counts(passing.iter().map(cause)),
            is_rough,
        }))
    }

    /// Whether limits held it for long enough to speak of.
    pub fn was_limited(&self) -> bool {
        self.limit_seconds >= NOTICEABLE
    }
}

/// The start and the place among `jobs` of each that was submitted after `own`, and started on its nodes within
/// `window`. They are in order of start.
fn passing<'j>(jobs: &'j [Job], own: &Job, window: Window, mut rivals: Rivals<'j>) -> Vec<(Time, usize)> {
    let mut passing = Vec::new();
    for other in &jobs[own.index + 1..] {
        // A row that carries on from a resize has no eligible time.
        let Some(start) = other.span().map(|span| span.from).filter(|_| other.eligible.known().is_some()) else {
            continue;
        };
        let is_rival = other.queue_id() != own.queue_id() && other.ask.reservation == own.ask.reservation;
        if is_rival && (window.from..window.to).contains(&start) && rivals.has(&other.ask.partitions) {
            passing.push((start, other.index));
        }
    }
    passing.sort_unstable();
    passing
}

fn longest_first(limits: &LimitTimes) -> Vec<Text> {
    let mut limits: Vec<_> = limits.0.iter().collect();
    limits.sort_by_key(|(_, full)| -full.iter().map(|window| window.seconds()).sum::<i64>());
    let mut reasons = Vec::new();
    for (reason, _) in limits {
        if !reasons.contains(reason) {
            reasons.push(reason.clone());
        }
    }
    reasons
}
