//! Decodes a row of the job table into a run.

use std::sync::LazyLock;

use compact_str::{ToCompactString, format_compact};
use foldhash::HashMap;

use super::catalogue::Catalogue;
use super::query::{DbValue, Decode, NO_VAL};
use crate::model::Text;
use crate::model::association::Association;
use crate::model::error::{Error, Result};
use crate::model::run::{RESIZING, Run, Source};
use crate::model::time::{MINUTE, Time};
use crate::source::allocations::{AllocatedTres, Allocations};
use crate::source::submit_line::{array_throttle, scheduling_options};

const STATES: [&str; 12] = [
    "PENDING",
    "RUNNING",
    "SUSPENDED",
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
];
const STARTED_BY_BACKFILL: u64 = 8;

/// `squeue`'s word for each reason code.
static REASONS: LazyLock<HashMap<i64, &str>> = LazyLock::new(|| {
    let entries = include_str!("reasons.txt").split_whitespace().filter_map(|entry| entry.split_once('='));
    entries.filter_map(|(code, word)| Some((code.parse().ok()?, word))).collect()
});

/// When each job was suspended and resumed, by `job_db_inx`.
pub type Suspensions = HashMap<u64, Vec<(Time, Option<Time>)>>;

pub struct JobDecoder<'a> {
    catalogue: &'a Catalogue,
    /// The account and user of each association, and when it was made.
    owners: HashMap<i64, (Text, Text, Option<Time>)>,
    reservations: HashMap<i64, Text>,
    suspensions: Suspensions,
    allocations: Allocations,
    /// The last `submit_line`, the job's name, and its options. The tasks of an array all have the same.
    last_line: (Vec<u8>, Text, Text),
}

impl<'a> JobDecoder<'a> {
    pub fn new(
        catalogue: &'a Catalogue,
        associations: impl Iterator<Item = &'a Association>,
        reservations: HashMap<i64, Text>,
        suspensions: Suspensions,
    ) -> Self {
        let owners = associations
            .filter_map(|row| Some((row.id?, (row.account.clone(), row.user.clone(), row.created))))
            .collect();
        Self {
            catalogue,
            owners,
            reservations,
            suspensions,
            allocations: Allocations::default(),
            last_line: Default::default(),
        }
    }

    #[inline]
    pub fn decode(&mut self, values: &[DbValue]) -> Result<Run> {
        #[rustfmt::skip]
        let [
            key, id, assoc, qos, reservation, uid, gid, array, task, tasks_pending, task_mask, het, het_offset,
            state, reason, flags, exit, priority, time_limit, cpus_req, submit, eligible, start, end, suspended,
            account, partition, name, nodes, wckey, allocated, requested, qos_req, constraints, throttle, line,
            licenses, exclusive,
        ] = values else {
            return Err(Error::new("a job row has the wrong number of columns"));
        };
        let mut owner = assoc.int().and_then(|id| self.owners.get(&id));
        // An archive that is loaded into a rebuilt database keeps the ids of the database before.
        let is_stale = |(name, _, created): &mut &(Text, Text, Option<Time>)| {
            *created > submit.time()
                && !account.bytes().is_empty()
                && !account.bytes().eq_ignore_ascii_case(name.as_bytes())
        };
        let has_stale_id = owner.take_if(is_stale).is_some();
        // A runaway fix can copy INFINITE from the eligible time; the row is closed all the same.
        let is_endless = end.unsigned().is_some_and(|end| end >= NO_VAL);
        let status = exit.finite().filter(|_| end.time().is_some());
        let mut run = Run {
            job_id: id.int().unwrap_or_default(),
            account: match owner {
                Some((name, ..)) if account.bytes().is_empty() => name.clone(),
                _ => account.text(),
            },
            user: owner.map(|(_, user, _)| user.clone()).unwrap_or_default(),
            partition: partition.text(),
            qos: self.catalogue.qos_name(qos.id()),
            state: state_name(state.unsigned().unwrap_or(0)),
            job_name: name.text(),
            submit: submit.time(),
            eligible: eligible.time(),
            start: start.time(),
            end: if is_endless { start.time().or(submit.time()) } else { end.time() },
            cpus_req: cpus_req.finite(),
            time_limit_seconds: time_limit.finite().map(|minutes| minutes * MINUTE),
            assoc_id: assoc.int().filter(|_| !has_stale_id),
            qos_id: qos.id(),
            reservation_id: reservation.id(),
            reservation: reservation.id().and_then(|id| self.reservations.get(&id)).cloned().unwrap_or_default(),
            array_job_id: array.id(),
            array_task_id: array.id().and(task.finite()),
            array_pending: tasks_pending.id(),
            het_job_id: het.id(),
            het_offset: het.id().and(het_offset.finite()),
            exit_code: status.map(|status| status >> 8 & 0xff),
            exit_signal: status.map(|status| status & 0x7f),
            reason: reason
                .id()
                .map(|code| REASONS.get(&code).map_or_else(|| code.to_compact_string(), Text::new))
                .unwrap_or_default(),
            priority: priority.int(),
            backfilled: start.time().and(flags.unsigned()).map(|flags| flags & STARTED_BY_BACKFILL != 0),
            wckey: wckey.text(),
            uid: uid.int(),
            gid: gid.int(),
            node_list: if nodes.bytes() == b"None assigned" { Text::default() } else { nodes.text() },
            job_db_inx: key.unsigned(),
            source: Source::Slurmdbd,
            qos_req: qos_req.text(),
            constraints: constraints.text(),
            licenses: licenses.text(),
            exclusive: exclusive.text().to_ascii_lowercase(),
            ..Run::default()
        };
        run.job_label = label(&run, task_mask.bytes());
        self.resources(allocated)?.give_to(&mut run);
        run.tres_req = self.resources(requested)?.held.text.clone();
        run.submit_options = self.options(line.bytes(), &run);
        // slurmdbd's column is 0 once a task has started.
        run.array_throttle = throttle.id().or_else(|| array_throttle(&run.submit_options));
        self.suspend(&mut run, suspended.int().unwrap_or(0));
        Ok(run)
    }

    fn options(&mut self, line: &[u8], run: &Run) -> Text {
        let read = |component| scheduling_options(&String::from_utf8_lossy(line), &run.job_name, component);
        if let Some(offset) = run.het_offset {
            return read(offset as usize);
        }
        if self.last_line.0 != line || self.last_line.1 != run.job_name {
            self.last_line = (line.to_vec(), run.job_name.clone(), read(0));
        }
        self.last_line.2.clone()
    }

    fn resources(&mut self, stored: &DbValue) -> Result<&AllocatedTres> {
        self.allocations.get(stored.bytes(), || Ok(self.catalogue.tres(&stored.text())))
    }

    fn suspend(&self, run: &mut Run, column: i64) {
        let Some(intervals) = run.job_db_inx.and_then(|key| self.suspensions.get(&key)) else {
            // While a job is suspended, and after a lost message, the column holds a time instead of a total.
            run.suspended_seconds =
                Some(column).filter(|&seconds| seconds < run.start.map_or(i64::MAX, |start| start.0 / 2));
            return;
        };
        let ends = intervals.iter().map(|&(from, to)| (from, to.or(run.end).map(|to| to.max(from))));
        let pair = |(from, to): (Time, Option<Time>)| {
            format!("{}-{}", from.0, to.map(|to| to.0.to_string()).unwrap_or_default())
        };
        run.suspensions = ends.clone().map(pair).collect::<Vec<_>>().join(",").into();
        run.suspended_seconds = Some(ends.filter_map(|(from, to)| Some(to? - from)).sum());
    }
}

fn state_name(state: u64) -> Text {
    match state {
        // These three flags are stored alone: masking them away would leave PENDING.
        1024 => Text::const_new("REQUEUED"),
        8192 => Text::const_new(RESIZING),
        524_288 => Text::const_new("REVOKED"),
        _ => STATES
            .get(state as usize & 0xff)
            .map_or_else(|| format_compact!("STATE_{state}"), |name| Text::const_new(name)),
    }
}

/// The id as `sacct` shows it.
pub fn label(run: &Run, task_mask: &[u8]) -> Text {
    match (run.array_job_id, run.array_task_id, run.het_job_id.zip(run.het_offset)) {
        (Some(array), Some(task), _) => format_compact!("{array}_{task}"),
        (Some(array), None, _) if !task_mask.is_empty() => format_compact!("{array}_[{}]", task_ranges(task_mask)),
        (_, _, Some((het, offset))) => format_compact!("{het}+{offset}"),
        _ => run.job_id.to_compact_string(),
    }
}

/// `0x2E` as `1-3,5`.
fn task_ranges(mask: &[u8]) -> String {
    let Some(digits) = mask.strip_prefix(b"0x") else { return String::from_utf8_lossy(mask).into_owned() };
    let nibbles = digits.iter().rev().map(|&digit| char::from(digit).to_digit(16).unwrap_or(0));
    let bits = nibbles.flat_map(|nibble| (0..4).map(move |bit| nibble >> bit & 1 == 1));
    let tasks: Vec<usize> = bits.enumerate().filter(|(_, set)| *set).map(|(task, _)| task).collect();
    let range = |tasks: &[usize]| match tasks {
        [first, .., last] => format!("{first}-{last}"),
        _ => tasks[0].to_string(),
    };
    tasks.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_task_mask_becomes_ranges() {
        assert_eq!(super::task_ranges(b"0x012E"), "1-3,5,8");
    }
}
