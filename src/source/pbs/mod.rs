//! Reads the accounting logs of OpenPBS, PBS Pro and Torque.
//!
//! A job's records are followed from its queueing to its end. Each attempt that ends is one run; what is still
//! queued or running when the logs end is an open one.

pub mod pbsfs;
mod record;
pub mod resource_group;
mod resources;
pub mod sched_config;

use std::collections::BTreeMap;

use chrono::TimeZone;
use chrono_tz::Tz;
use compact_str::{ToCompactString, format_compact};
use foldhash::HashSet;

use self::record::PbsRecord;
use super::input::Input;
use super::lines::{RowCount, each_line, not_a};
use super::outlet::Outlet;
use crate::model::Text;
use crate::model::amounts::whole;
use crate::model::error::{Error, Result};
use crate::model::pbs::Owner;
use crate::model::run::{self, Allocation, Run, Source, VANISHED};
use crate::model::run_fields::RunFields;
use crate::model::time::{DAY, MINUTE, Time};
use crate::model::tres::{CPU, Tres};

/// A job that has not ended.
#[derive(Default)]
struct Job {
    /// Its wait or its attempt; `None` between a requeue and the next start.
    run: Option<Run>,
    /// The attempt before.
    requeued: Option<Run>,
    /// It went on from a checkpoint, so its counters include the attempt before.
    is_restarted: bool,
}

#[derive(Default)]
pub struct Logs {
    zone: Tz,
    /// The server's offset from UTC, as the last record with a Unix time of its own showed it.
    offset: Option<i64>,
    jobs: BTreeMap<Text, Job>,
    pub owners: HashSet<Owner>,
    lost: RowCount,
    unsized_runs: RowCount,
}

impl Logs {
    /// `open` are the runs that earlier imports left open.
    pub fn new(zone: Tz, open: Vec<Run>) -> Self {
        let jobs = open.into_iter().map(|run| (run.job_label.clone(), Job { run: Some(run), ..Job::default() }));
        Self { zone, jobs: jobs.collect(), ..Self::default() }
    }

    pub fn read(&mut self, mut input: Input, outlet: &mut Outlet) -> Result<()> {
        // The first records may have no Unix time of their own.
        let head = input.head()?;
        self.offset = head.lines().find_map(|line| offset(&PbsRecord::read(line).ok()?));
        each_line(input, |line| match line.text.trim() {
            "" => Ok(()),
            text => match PbsRecord::read(text).and_then(|record| self.follow(&record)) {
                Ok(ended) => ended.map_or(Ok(()), |run| outlet.run("", run)),
                Err(error) => (outlet.bad_row)(error.at(line)),
            },
        })
    }

    /// Sends the runs that are still open.
    pub fn finish(&mut self, outlet: &mut Outlet) -> Result<()> {
        let mut running = RowCount::default();
        for run in std::mem::take(&mut self.jobs).into_values().filter_map(|job| job.run) {
            if run.start.is_some() {
                running.add(&run.job_label);
            }
            outlet.run("", run)?;
        }
        let notes = [
            running.note("a job has started and not ended", "it counts as running until an import gives its end"),
            self.lost
                .note("a job started again without a record of its requeue", "the first attempt counts for nothing"),
            self.unsized_runs.note("a run gives no hosts and no request", "it counts for no CPUs"),
        ];
        outlet.notes.extend(notes.into_iter().flatten());
        Ok(())
    }

    /// The run that this record ends, if any.
    fn follow(&mut self, record: &PbsRecord) -> Result<Option<Run>> {
        let is_array_itself = record.id.split('.').next().is_some_and(|number| number.ends_with("[]"));
        match record.kind {
            _ if is_array_itself => Ok(None),
            // Queued, started.
            "Q" | "S" => self.open(record),
            // Ended, requeued.
            "E" | "R" => self.close(record),
            // Deleted, aborted, moved, restarted from a checkpoint, suspended, resumed.
            "D" | "A" | "M" | "T" | "z" | "r" => {
                let now = self.stamp(record);
                let Some(job) = self.jobs.get_mut(record.id) else { return Ok(None) };
                let ended = job.notice(record.kind, now);
                if ended.is_some() {
                    self.jobs.remove(record.id);
                }
                Ok(ended)
            }
            _ => Ok(None),
        }
    }

    fn open(&mut self, record: &PbsRecord) -> Result<Option<Run>> {
        // Torque's Q has only the queue, which is too little to store.
        if record.kind == "Q" && record.get("user").is_empty() {
            return Ok(None);
        }
        let mut run = self.decode(record)?;
        if record.kind == "S" && run.start.is_none() {
            return Err(Error::new("the S record has no start"));
        }
        let job = self.jobs.entry(run.job_label.clone()).or_default();
        if run.eligible.is_some() || run.start.is_some() {
            run.eligible = run.eligible.max(job.requeued.as_ref().and_then(|before| before.end));
        }
        // Logs that overlap repeat what is known already.
        if job.run.as_ref().is_some_and(|known| known.start.is_some() && known.start >= run.start) {
            return Ok(run.start.map(|_| run));
        }
        job.is_restarted = false;
        let Some(lost) = job.run.replace(run).filter(|before| before.start.is_some()) else { return Ok(None) };
        self.lost.add(&lost.job_label);
        Ok(Some(Run { end: lost.start, state: VANISHED.into(), ..lost }))
    }

    fn close(&mut self, record: &PbsRecord) -> Result<Option<Run>> {
        let is_bare = record.kind == "R" && record.get("end").is_empty();
        let decoded = if is_bare { None } else { Some(self.decode(record)?) };
        match &decoded {
            Some(run) if run.end.is_none() => return Err(Error::new("the record has no end")),
            Some(run) if run.end < run.start => return Err(Error::new("it ends before it starts")),
            _ => {}
        }
        let job = self.jobs.remove(record.id).unwrap_or_default();
        let now = Some(self.stamp(record));
        // Torque's R says only that the job was requeued, so the attempt ends when it was written.
        let attempt = || job.run.clone().filter(|run| run.start.is_some() && run.start <= now);
        let Some(mut run) = decoded.or_else(|| Some(Run { end: now, state: "REQUEUED".into(), ..attempt()? })) else {
            self.jobs.insert(record.id.into(), job);
            return Ok(None);
        };
        job.complete(&mut run);
        if run.start.is_some() && run.start < run.end && run.cpus.unwrap_or(0) == 0 {
            self.unsized_runs.add(&run.job_label);
        }
        let later = job.run.filter(|known| known.start > run.start);
        if record.kind == "R" || later.is_some() {
            self.jobs.insert(record.id.into(), Job { run: later, requeued: Some(run.clone()), is_restarted: false });
        }
        Ok(Some(run))
    }

    fn stamp(&self, record: &PbsRecord) -> Time {
        let wall = record.stamp.and_utc().timestamp();
        let in_zone = || Some(self.zone.from_local_datetime(&record.stamp).earliest()?.timestamp());
        Time(self.offset.map(|offset| wall - offset).or_else(in_zone).unwrap_or(wall)).clamp(Time::DAWN, Time::NEVER)
    }

    fn decode(&mut self, record: &PbsRecord) -> Result<Run> {
        let number = record.id.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        let job_id = whole(number).ok_or_else(|| not_a("that of a job", "the id", record.id))?;
        let task = record.id[number.len()..].strip_prefix('[').and_then(|rest| whole(rest.split(']').next()?));
        let (requested, held) = resources::requested_and_held(record)?;
        let limit = Some(record.get("Resource_List.walltime")).filter(|text| !text.is_empty());
        let limit = limit.map(|text| resources::seconds(text).ok_or_else(|| not_a("a duration", "walltime", text)));
        let (start, end) = match record.kind {
            "Q" => (None, None),
            "S" => (record.time("start")?, None),
            _ => (record.time("start")?, record.time("end")?),
        };
        let status = record.get("Exit_status").parse::<i64>().ok();
        let account = Some(record.get("account")).filter(|account| !account.is_empty());
        let mut run = Run {
            job_id,
            job_label: record.id.into(),
            account: account.unwrap_or(record.get("group")).into(),
            user: record.get("user").into(),
            group: record.get("group").into(),
            project: Some(record.get("project"))
                .filter(|name| *name != "_pbs_project_default")
                .unwrap_or_default()
                .into(),
            partition: record.get("queue").into(),
            state: state(record.kind, status, start.is_some()).into(),
            job_name: record.get("jobname").into(),
            submit: record.time("ctime")?.or(record.time("qtime")?),
            // An etime of 0 tells that the job is held. A record without any tells nothing of holds.
            eligible: match (record.kind, record.get("etime")) {
                ("Q", "") => record.time("qtime")?,
                _ => record.time("etime")?,
            },
            start,
            end,
            cpus_req: requested.get(CPU),
            tres_req: requested.to_compact_string(),
            tres_used: resources::used(record)?.to_compact_string(),
            time_limit_seconds: limit.transpose()?,
            reservation: record.get("resvID").into(),
            array_job_id: task.map(|_| job_id),
            array_task_id: task,
            exit_code: status,
            node_list: Vec::from_iter(resources::nodes(record)).join(",").into(),
            source: Source::Pbs,
            ..Run::default()
        };
        if start.is_some() {
            run.allocate(&Allocation::new(&held));
        }
        self.offset = offset(record).or(self.offset);
        self.owners.insert(run.owner());
        Ok(run)
    }
}

/// A record is written within seconds of what it tells, and offsets are whole quarters of an hour.
fn offset(record: &PbsRecord) -> Option<i64> {
    const QUARTER: i64 = 15 * MINUTE;
    let key = [("Q", "qtime"), ("S", "start"), ("E", "end")].iter().find(|(kind, _)| *kind == record.kind)?.1;
    let ahead = record.stamp.and_utc().timestamp() - record.time(key).ok()??.0;
    (ahead.abs() < DAY && ahead.rem_euclid(QUARTER) < MINUTE).then(|| ahead - ahead.rem_euclid(QUARTER))
}

impl Job {
    /// Follows a record that has no times of its own. Gives the run if it is over.
    fn notice(&mut self, kind: &str, now: Time) -> Option<Run> {
        self.is_restarted |= kind == "T";
        let run = self.run.as_mut().filter(|run| run.start.or(run.submit) <= Some(now))?;
        let is_news = run::suspensions(&run.suspensions).all(|known| known.to <= now && known.from < now);
        let is_suspended = run.suspensions.ends_with('-');
        match (kind, run.start) {
            ("z", Some(_)) if is_news => {
                let comma = if run.suspensions.is_empty() { "" } else { "," };
                run.suspensions += &format_compact!("{comma}{}-", now.0);
            }
            ("r", Some(_)) if is_suspended && run::suspensions(&run.suspensions).all(|known| known.from <= now) => {
                run.suspensions += &now.0.to_compact_string();
            }
            // A job that is deleted while it runs still gets its E record.
            ("D" | "M", None) | ("A", _) => {
                let run = self.run.take()?;
                return Some(Run { end: Some(now), state: "CANCELLED".into(), ..run });
            }
            _ => {}
        }
        None
    }

    /// Adds to an attempt that has ended what only the records before its end told.
    fn complete(&self, run: &mut Run) {
        let suspended = self.run.as_ref().filter(|open| open.start == run.start && !open.suspensions.is_empty());
        if let Some((open, end)) = suspended.zip(run.end) {
            let spans = || run::suspensions(&open.suspensions).map(|span| (span.from, span.to.min(end).max(span.from)));
            run.suspended_seconds = Some(spans().map(|(from, to)| to - from).sum());
            run.suspensions =
                spans().map(|(from, to)| format!("{}-{}", from.0, to.0)).collect::<Vec<_>>().join(",").into();
        }
        let Some(before) = self.requeued.as_ref().filter(|before| before.start < run.start) else { return };
        run.eligible = run.eligible.max(before.end);
        if self.is_restarted {
            let (mut used, carried) = (Tres::from_stored(&run.tres_used), Tres::from_stored(&before.tres_used));
            for name in ["cput", "walltime"] {
                used.0.entry(name.into()).and_modify(|total| *total = (*total - carried.count(name)).max(0));
            }
            run.tres_used = used.to_compact_string();
        }
    }
}

/// Slurm's word for it, so that one query serves both kinds of cluster.
fn state(kind: &str, status: Option<i64>, has_started: bool) -> &'static str {
    match (kind, status) {
        ("Q", _) => "PENDING",
        ("S", _) => "RUNNING",
        ("R", _) => "REQUEUED",
        _ if !has_started => "CANCELLED",
        (_, Some(0) | None) => "COMPLETED",
        (_, Some(-29 | -28)) => "TIMEOUT",
        (_, Some(-27 | -26)) => "OUT_OF_MEMORY",
        // The server ends a job with SIGTERM, and adds 256 to the signal.
        (_, Some(271)) => "CANCELLED",
        _ => "FAILED",
    }
}
