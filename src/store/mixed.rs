//! Finds a cluster whose runs are from two databases. Earlier versions of sfair merged any two that had its name.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::HashMap;

use super::Store;
use super::manifest::StoredTable;
use super::past::PAST;
use crate::model::association::{AssocKey, Association, ROOT};
use crate::model::error::Result;
use crate::model::history::Dated;
use crate::model::run::{Run, Source};
use crate::model::time::{HOUR, Time};

/// A restore makes the keys fall back once, and an outage of slurmdbd can do so a few times.
const MANY: usize = 10;

struct KeyedRun {
    submit: Time,
    end: Time,
    /// `job_db_inx`
    key: u64,
}

/// The first month's folder in which two series of slurmdbd's keys take turns, and something else shows two databases:
/// job ids with two owners, or a root account that was made twice.
pub fn first_mixed_folder<'a>(store: &'a Store, cluster: &'a str) -> Result<Option<&'a str>> {
    let states: Vec<Dated<Association>> = store.rows_of(cluster, |entry| entry.kind != PAST)?;
    let roots = states.iter().filter(|row| row.value.key() == AssocKey::of_account(ROOT));
    let has_two_roots = roots.filter_map(|row| row.value.created).collect::<BTreeSet<_>>().len() > 1;
    let files = || store.files(StoredTable::Jobs, cluster);
    for folder in files().map(|entry| entry.folder()).collect::<BTreeSet<_>>() {
        let (mut keyed, mut owners, mut shared_ids) = (Vec::new(), HashMap::default(), 0);
        for entry in files().filter(|entry| entry.folder() == folder) {
            let columns = ["job_id", "uid", "job_db_inx", "submit", "end", "source"];
            store.load(entry)?.each_batch(Some(&columns), None, |runs: &mut Vec<Run>| {
                for run in runs.iter().filter(|run| run.source == Source::Slurmdbd) {
                    shared_ids += usize::from(*owners.entry(run.job_id).or_insert(run.uid) != run.uid);
                    if let (Some(submit), Some(end), Some(key)) = (run.submit, run.end, run.job_db_inx) {
                        keyed.push(KeyedRun { submit, end, key });
                    }
                }
            })?;
        }
        if (has_two_roots || shared_ids >= MANY) && falls(keyed) >= MANY {
            return Ok(Some(folder));
        }
    }
    Ok(None)
}

/// How often a run has a lower key than one that had ended before it was submitted. One database's keys only rise.
fn falls(mut runs: Vec<KeyedRun>) -> usize {
    runs.sort_by_key(|run| run.submit);
    let (mut unended, mut highest_ended, mut falls) = (BinaryHeap::<Reverse<(Time, u64)>>::new(), 0, 0);
    for run in runs {
        while let Some(&Reverse((_, key))) = unended.peek().filter(|Reverse((end, _))| *end + HOUR < run.submit) {
            highest_ended = highest_ended.max(key);
            unended.pop();
        }
        if run.key < highest_ended {
            (highest_ended, falls) = (0, falls + 1);
            unended.clear();
        }
        unended.push(Reverse((run.end, run.key)));
    }
    falls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::DAY;

    #[test]
    fn keys_fall_once_at_a_restore_and_again_and_again_between_two_databases() {
        let daily = |keys: &[u64]| {
            let run = |(day, &key)| KeyedRun { submit: Time(day * DAY), end: Time(day * DAY + HOUR), key };
            falls((0..).zip(keys).map(run).collect())
        };
        assert_eq!(
            [daily(&[1, 2, 3, 4]), daily(&[1, 2, 3, 4, 2, 3, 4, 5]), daily(&[1, 50, 2, 51, 3, 52, 4])],
            [0, 1, 3]
        );
    }
}
