//! Whether one user's jobs have lately started while another's waited.

use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::run_fields::RunFields;
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::AssocIndex;
use crate::store::scan::StoredRun;

const RECENT: i64 = 30 * DAY;

#[derive(Debug, Clone)]
pub struct Overtaking {
    pub since: Time,
    /// The other's runs that started while one of the asker's waited.
    pub runs: usize,
    pub latest: Option<RunStart>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunStart {
    pub time: Time,
    pub job_id: i64,
}

#[derive(Default)]
struct Seen {
    waits: Vec<Window>,
    starts: Vec<RunStart>,
    /// Some run of the asker's does not say when it was submitted.
    is_undated: bool,
}

/// Between the associations of the `asker` and those of the `other`. `None` where the store cannot tell.
pub fn find(data: &ClusterData, at: Time, asker: &[AssocIndex], other: &[AssocIndex]) -> Result<Option<Overtaking>> {
    let (view, until) = (data.view()?, at.min(data.cluster.as_of));
    let window = Window::new((until - RECENT).max(data.extent().from), until);
    let step = |seen: &mut Seen, run: &StoredRun| {
        let Some(assoc) = view.payer(run) else { return };
        if asker.contains(&assoc) {
            seen.waits.extend(view.wait(run).filter(|wait| wait.seconds() > 0));
            seen.is_undated |= run.submit().or(run.eligible()).is_none();
        } else if let Some(time) = run.start().filter(|_| other.contains(&assoc) && run.end() != run.start())
            && view.resumed_at(run).is_none()
            && (window.from..=window.to).contains(&time)
        {
            seen.starts.push(RunStart { time, job_id: run.job_id() });
        }
    };
    let parts = data.fold_rows(window, Seen::default, step)?;
    if window.seconds() == 0 || parts.iter().any(|seen| seen.is_undated) {
        return Ok(None);
    }
    let waits = Window::union(parts.iter().flat_map(|seen| &seen.waits).copied().collect());
    let is_during_a_wait = |start: &&RunStart| {
        waits.get(waits.partition_point(|wait| wait.to <= start.time)).is_some_and(|wait| wait.from < start.time)
    };
    let starts = || parts.iter().flat_map(|seen| &seen.starts).filter(is_during_a_wait);
    Ok(Some(Overtaking { since: window.from, runs: starts().count(), latest: starts().max().copied() }))
}
