//! Whether one user's jobs have lately started while another's waited.

use crate::analysis::data::Data;
use crate::analysis::job;
use crate::analysis::pbs::Entities;
use crate::model::error::Result;
use crate::model::run::{self, Run, Source};
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::NodeId;

const RECENT: i64 = 30 * DAY;
#[rustfmt::skip]
const COLUMNS: [&str; 11] =
    ["job_id", "account", "user", "partition", "group", "assoc_id", "submit", "eligible", "start", "end", "source"];

#[derive(Debug, Clone)]
pub struct Overtaking {
    pub since: Time,
    /// The other's runs that started while one of the asker's waited.
    pub runs: usize,
    pub latest: Option<Start>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start {
    pub time: Time,
    pub job_id: i64,
}

#[derive(Default)]
struct Seen {
    waits: Vec<Window>,
    starts: Vec<Start>,
    /// Some run of the asker's does not say when it was submitted.
    is_undated: bool,
}

/// Between the associations of the `asker` and those of the `other`. `None` where the store cannot tell.
pub fn find(data: &Data, at: Time, asker: &[NodeId], other: &[NodeId]) -> Result<Option<Overtaking>> {
    let (cluster, until) = (&data.cluster, at.min(data.cluster.as_of));
    let window = Window::new((until - RECENT).max(data.extent().from), until);
    let (entities, resizes) = (Entities::of(cluster), data.store.resizes(&cluster.name)?);
    let step = |seen: &mut Seen, run: &Run| {
        let Some(node) = job::payer(cluster, entities.as_ref(), run) else { return };
        if asker.contains(&node) {
            seen.waits.extend(wait(run));
            seen.is_undated |= run.submit.or(run.eligible).is_none();
        } else if let Some(time) = run.start.filter(|_| other.contains(&node) && run.end != run.start) {
            let is_resumed = run::resumed_at(&resizes, Some(run.job_id), run.submit, time).is_some();
            if !is_resumed && (window.from..=window.to).contains(&time) {
                seen.starts.push(Start { time, job_id: run.job_id });
            }
        }
    };
    let parts = data.store.fold_runs(&cluster.name, window, &COLUMNS, Seen::default, step)?;
    if window.seconds() == 0 || parts.iter().any(|seen| seen.is_undated) {
        return Ok(None);
    }
    let waits = joined(parts.iter().flat_map(|seen| &seen.waits).copied().collect());
    let is_during_a_wait = |start: &&Start| {
        waits.get(waits.partition_point(|wait| wait.to <= start.time)).is_some_and(|wait| wait.from < start.time)
    };
    let starts = || parts.iter().flat_map(|seen| &seen.starts).filter(is_during_a_wait);
    Ok(Some(Overtaking { since: window.from, runs: starts().count(), latest: starts().max().copied() }))
}

/// The time in which only the queue kept the run from starting: not a hold, a dependency or a begin time.
fn wait(run: &Run) -> Option<Window> {
    // Only in slurmdbd's own rows does a missing eligible time mean that there is none.
    let ready = run.eligible.or(run.submit.filter(|_| run.source != Source::Slurmdbd))?;
    Some(Window::new(ready, run.start.or(run.end).unwrap_or(Time::NEVER))).filter(|wait| wait.seconds() > 0)
}

/// In order, with those that overlap made one.
fn joined(mut waits: Vec<Window>) -> Vec<Window> {
    waits.sort_by_key(|wait| wait.from);
    waits.dedup_by(|later, earlier| {
        let overlaps = later.from < earlier.to;
        if overlaps {
            earlier.to = earlier.to.max(later.to);
        }
        overlaps
    });
    waits
}
