//! Which job rows can have changed since the last pull, asked so that the server uses an index.

use super::query::{Database, Decode, TableQuery};
use crate::model::delivery::Position;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::time::{HOUR, Time};

/// Steps report their energy after the job has ended, and a completion can be repeated.
const ENDED_OVERLAP: i64 = 2 * HOUR;
/// From 24.11 a key is a SLUID, whose top bits are the cluster's id. Auto-increment keys have 0 there.
const SERIES_SHIFT: u32 = 52;
/// Keys can be committed out of order. A SLUID rises by 1,024,000 a second.
const SLUID_OVERLAP: u64 = 1_024_000 * HOUR as u64;
const COUNTER_OVERLAP: u64 = 500;
const IDS_PER_QUERY: usize = 2000;
/// Some steps stay open for ever, and each costs every pull a little.
const MOST_AWAITING_STEPS: usize = 1000;

/// Whether the database still has the job that had ended last. If not, it was restored, rebuilt or purged since.
pub fn has_latest_job(database: &mut dyn Database, cluster: &str, position: &Position) -> Result<bool> {
    if !position.has_ended_job() {
        return Ok(true);
    }
    let jobs = TableQuery::named("jobs", cluster).only("ended_at", &[&position.latest_end.0]);
    let ids = TableQuery { columns: vec!["id_job"], ..jobs }.collect(database, |row| row["id_job"].int())?;
    Ok(ids.into_iter().flatten().any(|id| position.is_latest(id, Some(position.latest_end))))
}

pub fn lately_ended(jobs: &TableQuery, position: &Position) -> TableQuery {
    jobs.only("ended_since", &[&(position.latest_end.0 - ENDED_OVERLAP).max(1)])
}

/// The new jobs or their steps, by a `condition` that takes a range of keys.
pub fn newly_inserted(table: &TableQuery, condition: &str, position: &Position) -> Vec<TableQuery> {
    unread_keys(&position.highest_keys).iter().map(|(low, high)| table.only(condition, &[low, high])).collect()
}

/// Every key above what has been read in its series, and every key of another series.
fn unread_keys(highest: &[u64]) -> Vec<(u64, u64)> {
    let (mut ranges, mut low) = (Vec::new(), 0);
    for &key in highest {
        let first = key >> SERIES_SHIFT << SERIES_SHIFT;
        if first > low {
            ranges.push((low, first - 1));
        }
        low = key.saturating_sub(if first == 0 { COUNTER_OVERLAP } else { SLUID_OVERLAP }).max(first);
    }
    ranges.push((low, u64::MAX));
    ranges
}

/// One query for each batch of `ids`.
pub fn listed<T: ToString>(jobs: &TableQuery, condition: &str, ids: &[T]) -> Vec<TableQuery> {
    let list = |ids: &[T]| ids.iter().map(T::to_string).collect::<Vec<_>>().join(",");
    ids.chunks(IDS_PER_QUERY).map(|ids| jobs.only(condition, &[&list(ids)])).collect()
}

/// Keeps the latest of the jobs that wait for a step's end, each once.
pub fn trim_awaiting(keys: &mut Vec<u64>) {
    keys.sort_unstable();
    keys.dedup();
    keys.drain(..keys.len().saturating_sub(MOST_AWAITING_STEPS));
}

/// Moves `position` past `run`. A time beyond `now` is a faulty clock's, and would hide later rows.
pub fn advance(position: &mut Position, run: &Run, now: Time) {
    if let Some(end) = run.end.filter(|&end| end <= now) {
        position.first_end = position.first_end.or(Some(end)).min(Some(end));
        if end >= position.latest_end {
            (position.latest_end, position.latest_job) = (end, Some(run.job_id));
        }
    }
    let Some(key) = run.job_db_inx else { return };
    match position.highest_keys.binary_search_by_key(&(key >> SERIES_SHIFT), |highest| highest >> SERIES_SHIFT) {
        Ok(series) => position.highest_keys[series] = position.highest_keys[series].max(key),
        Err(place) => position.highest_keys.insert(place, key),
    }
}
