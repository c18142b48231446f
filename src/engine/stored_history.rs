//! From when on the store holds all of a cluster's runs.

use std::collections::BTreeMap;

use super::data::ClusterData;
use crate::model::error::Result;
use crate::model::records::{Grain, Rollup};
use crate::model::time::{DAY, HOUR, Time, Window};
use crate::model::tres::CPU;
use crate::store::manifest::{FileEntry, StoredTable};

/// How far past the oldest run a whole day is looked for.
const SEARCHED_DAYS: i64 = 45;
/// The part of a day's rolled-up use that its runs must reach. Rollups round a little.
const WHOLE: f64 = 0.999;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredHistory {
    pub start: Time,
    /// Jobs ran before `start`, and slurmdbd had dropped them before they could be stored.
    pub is_purged: bool,
}

impl StoredHistory {
    /// From the cluster's first event, unless jobs were purged; without events, from the earliest submit.
    pub fn of(data: &ClusterData) -> Result<Self> {
        let Some(registered) = data.cluster.first_event() else {
            return Ok(Self { start: data.extent().from, is_purged: false });
        };
        // A purge spares jobs that have not ended, however old.
        let closed = files(data, StoredTable::Jobs)
            .filter_map(|entry| entry.ranges.times)
            .filter(|times| times.to < Time::NEVER);
        let oldest = closed.map(|times| times.from).min().unwrap_or(data.extent().from);
        Ok(match was_purged(data, Window::new(registered, oldest))? {
            true => Self { start: start_after_purge(data, oldest)?, is_purged: true },
            false => Self { start: registered.min(data.extent().from), is_purged: false },
        })
    }
}

fn files(data: &ClusterData, table: StoredTable) -> impl Iterator<Item = &FileEntry> {
    data.store.files(table, &data.cluster.name)
}

/// The CPU-seconds that the whole cluster had allocated, by the start of each rolled-up period in `window`.
fn allocated(data: &ClusterData, grain: Grain, window: Window) -> Result<BTreeMap<Time, i64>> {
    let wanted = |entry: &FileEntry| entry.kind == grain.name() && entry.meets(window);
    let rows: Vec<Rollup> = data.store.rows_of(&data.cluster.name, wanted)?;
    let own = rows.iter().filter(|row| row.assoc_id.is_none() && row.tres == CPU);
    Ok(own
        .filter(|row| (window.from..=window.to).contains(&row.start))
        .map(|row| (row.start, row.alloc_seconds))
        .collect())
}

/// Whether jobs ran in `gap`, between the cluster's first event and its oldest stored run.
fn was_purged(data: &ClusterData, gap: Window) -> Result<bool> {
    let first_id = files(data, StoredTable::Jobs).filter_map(|entry| Some(entry.ranges.job_ids?.0)).min();
    if first_id == Some(1) && gap.seconds() < DAY {
        return Ok(false);
    }
    let mut is_rolled_up = false;
    for (grain, longest) in [(Grain::Month, 31 * DAY + HOUR), (Grain::Day, DAY + HOUR), (Grain::Hour, HOUR)] {
        let before = allocated(data, grain, Window::new(Time::DAWN, gap.to - longest))?;
        if before.values().any(|&seconds| seconds > 0) {
            return Ok(true);
        }
        is_rolled_up |= before.keys().next().is_some_and(|&first| first <= gap.from + HOUR);
    }
    // Where no rollup shows that the gap was idle, the job ids tell.
    Ok(!is_rolled_up && gap.seconds() > HOUR && first_id != Some(1))
}

/// Long jobs outlive the short ones beside them, so the oldest stored run is too early. History starts with the first
/// day whose runs add up to its rollup, or else when the first stored run ended.
fn start_after_purge(data: &ClusterData, oldest: Time) -> Result<Time> {
    let window = Window::new(oldest - DAY, oldest + SEARCHED_DAYS * DAY);
    let rolled: Vec<(Time, i64)> = allocated(data, Grain::Day, window)?.into_iter().collect();
    let days: Vec<Window> = rolled.windows(2).map(|pair| Window::new(pair[0].0, pair[1].0)).collect();
    let begin = || (vec![0.0; days.len()], data.cluster.as_of);
    let parts = data.fold(window, begin, |(stored, first_end), run| {
        *first_end = run.span.to.min(*first_end);
        let first = days.partition_point(|day| day.to <= run.span.from);
        for (day, stored) in days.iter().zip(stored).skip(first).take_while(|(day, _)| day.from < run.span.to) {
            *stored += run.priced.tres.count(CPU) as f64 * run.active_seconds(*day);
        }
    })?;
    let is_whole = |&day: &usize| {
        let stored: f64 = parts.iter().map(|(stored, _)| stored[day]).sum();
        stored > 0.0 && stored >= WHOLE * rolled[day].1 as f64
    };
    let first_end = parts.iter().map(|(_, first_end)| *first_end).min().unwrap_or(oldest);
    Ok((0..days.len()).find(is_whole).map_or(first_end, |day| days[day].from))
}
