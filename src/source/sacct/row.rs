//! Turns the fields of one row of sacct's text into a run.

use std::ops::Range;

use compact_str::ToCompactString;

use super::Zones;
use super::clock::{self, LocalTimes, Readings, Stamp};
use super::fields::Field::{self, *};
use super::fields::KEPT;
use super::steps::{MEASURES, Measured};
use super::values::{self, JobId, JobPart};
use crate::model::Text;
use crate::model::amounts;
use crate::model::error::{Error, Result};
use crate::model::run::{Allocation, Run, Source};
use crate::model::time::MINUTE;
use crate::model::tres::{self, Tres};
use crate::source::allocations::{AllocatedTres, Allocations};
use crate::source::lines::{RowCount, not_a};
use crate::source::submit_line;

/// The states of a job that has not ended.
const UNDER_WAY: [&str; 8] =
    ["", "PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STAGE_OUT", "STOPPED"];

/// The column of each kept field.
pub type Places = [Option<usize>; KEPT.len()];

pub struct SacctRow<'a> {
    pub places: &'a Places,
    pub text: &'a str,
    pub fields: &'a [Range<usize>],
}

impl SacctRow<'_> {
    fn has(&self, field: Field) -> bool {
        self.places[field as usize].is_some()
    }

    #[inline]
    pub fn get(&self, field: Field) -> &str {
        self.places[field as usize].map_or("", |place| self.text[self.fields[place].clone()].trim_ascii())
    }

    #[inline]
    fn read<'r, T>(&'r self, field: Field, kind: &str, read: impl FnOnce(&'r str) -> Option<T>) -> Result<T> {
        let text = self.get(field);
        read(text).ok_or_else(|| not_a(kind, &format!("{field:?}"), text))
    }

    fn count(&self, field: Field) -> Result<Option<i64>> {
        if self.has(field) { self.read(field, "a number", values::count) } else { Ok(None) }
    }

    fn duration(&self, field: Field) -> Result<Option<i64>> {
        if self.has(field) { self.read(field, "a duration", values::duration) } else { Ok(None) }
    }

    fn id(&self, field: Field) -> Result<Option<JobId>> {
        self.has(field).then(|| self.read(field, "a job id", JobId::read)).transpose()
    }

    fn time(&self, field: Field, clock: &mut LocalTimes) -> Result<Option<Readings>> {
        let stamp = self.read(field, "a time such as 2026-03-03T12:00:00", Stamp::read)?;
        let skipped = |zone| {
            Error::new(format!("{field:?} is {}, which the clocks skip in {zone}", self.get(field)))
                .hint("give --timezone the zone in which sacct ran")
        };
        match stamp {
            Stamp::Unset => Ok(None),
            Stamp::Exact(time) => Ok(Some([time; 2])),
            Stamp::Local(local) => clock.readings(local).map(Some).ok_or_else(|| skipped(clock.zone)),
        }
    }

    fn elapsed(&self) -> Result<Option<i64>> {
        Ok(self.count(ElapsedRaw)?.or(self.duration(Elapsed)?))
    }
}

/// What one row holds. Nothing is measured where steps are left out, or the row has no field for it.
pub struct Decoded {
    /// With the cluster that it names. `None` for a step.
    pub run: Option<(Text, Run)>,
    pub measured: Option<Measured>,
}

pub struct SacctDecoder<'a> {
    zones: &'a Zones<'a>,
    with_steps: bool,
    clocks: Vec<(Text, LocalTimes)>,
    allocations: Allocations,
    unsure_hour: RowCount,
    unended: RowCount,
    cut_tasks: RowCount,
    other_length: RowCount,
}

impl<'a> SacctDecoder<'a> {
    pub fn new(zones: &'a Zones<'a>, with_steps: bool) -> Self {
        Self {
            zones,
            with_steps,
            clocks: Vec::new(),
            allocations: Allocations::default(),
            unsure_hour: RowCount::default(),
            unended: RowCount::default(),
            cut_tasks: RowCount::default(),
            other_length: RowCount::default(),
        }
    }

    pub fn decode(&mut self, row: &SacctRow) -> Result<Decoded> {
        let run = self.run(row)?.map(|run| (row.get(Cluster).into(), run));
        if !self.with_steps || !MEASURES.iter().any(|&field| row.has(field)) {
            return Ok(Decoded { run, measured: None });
        }
        let mut times = [None; 2];
        if run.is_none() {
            // A step's times only tell which steps overlap, so one that cannot be read is no fault.
            let clock = self.clock_of(row.get(Cluster))?;
            let [start, end] = [Start, End].map(|field| row.time(field, clock).ok().flatten());
            let took = row.elapsed().ok().flatten().filter(|&took| took < amounts::NO_VALUE);
            let shifted = |times: Option<Readings>, sign: i64| {
                times.zip(took).map(|(times, took)| times.map(|time| time + sign * took))
            };
            times = [start.or(shifted(end, -1)), end.or(shifted(start, 1))];
        }
        Ok(Decoded { run, measured: Some(Measured::read(|field| row.get(field), times)) })
    }

    /// `None` for a step.
    fn run(&mut self, row: &SacctRow) -> Result<Option<Run>> {
        let (shown, raw) = (row.id(JobID)?, row.id(JobIDRaw)?);
        let Some(id) = shown.or(raw).filter(|id| id.part != JobPart::Step) else { return Ok(None) };
        let limit = row.count(TimelimitRaw)?.map(|minutes| minutes.saturating_mul(MINUTE));
        let mut run = Run {
            job_id: raw.map_or(id.number, |raw| raw.number),
            job_label: if shown.is_some() { row.get(JobID).into() } else { id.number.to_compact_string() },
            account: row.get(Account).into(),
            user: row.get(User).into(),
            group: row.get(Group).into(),
            partition: row.get(Partition).into(),
            qos: row.get(QOS).into(),
            state: row.read(State, "a job's state", values::state)?.into(),
            job_name: row.get(JobName).into(),
            cpus_req: row.count(ReqCPUS)?,
            time_limit_seconds: limit.or(row.duration(Timelimit)?),
            suspended_seconds: row.duration(Suspended)?,
            assoc_id: row.count(AssocID)?,
            reservation: row.get(Reservation).into(),
            reason: Some(row.get(Reason)).filter(|reason| *reason != "None").unwrap_or_default().into(),
            priority: row.count(Priority)?,
            wckey: row.get(WCKey).into(),
            uid: row.count(UID)?,
            gid: row.count(GID)?,
            node_list: Some(row.get(NodeList)).filter(|nodes| *nodes != "None assigned").unwrap_or_default().into(),
            source: Source::Sacct,
            constraints: row.get(Constraints).into(),
            licenses: row.get(Licenses).into(),
            exclusive: row.get(Exclusive).to_ascii_lowercase().into(),
            ..Run::default()
        };
        run.state.make_ascii_uppercase();
        match id.part {
            JobPart::Task(task) => (run.array_job_id, run.array_task_id) = (Some(id.number), Some(task)),
            JobPart::Tasks => run.array_job_id = Some(id.number),
            JobPart::Component(offset) => {
                (run.het_job_id, run.het_offset) = (Some(id.number), Some(offset));
                // Components are numbered in a row.
                run.job_id += if raw.is_none() { offset } else { 0 };
            }
            JobPart::Whole | JobPart::Step => {}
        }
        submit_line::read_into(&mut run, row.get(SubmitLine));
        self.set_times(row, &mut run)?;
        self.set_resources(row, &mut run)?;
        if run.start.is_none() && run.end.is_none() {
            let tasks = values::pending_tasks(&run.job_label);
            if let Some(Err(_)) = tasks {
                self.cut_tasks.add(format_args!("job {}", run.job_label));
            }
            run.array_pending = tasks.map(|(Ok(tasks) | Err(tasks))| tasks);
        }
        if let Some((code, signal)) = run.end.and(row.get(ExitCode).split_once(':')) {
            (run.exit_code, run.exit_signal) = (amounts::whole(code), amounts::whole(signal));
        }
        run.backfilled = run.start.filter(|_| row.has(Flags)).map(|_| row.get(Flags).contains("SchedBackfill"));
        Ok(Some(run))
    }

    fn clock_of(&mut self, cluster: &str) -> Result<&mut LocalTimes> {
        let place = self.clocks.iter().position(|(name, _)| name == cluster).unwrap_or(self.clocks.len());
        if place == self.clocks.len() {
            self.clocks.push((cluster.into(), LocalTimes::new((self.zones)(cluster)?)));
        }
        Ok(&mut self.clocks[place].1)
    }

    fn set_times(&mut self, row: &SacctRow, run: &mut Run) -> Result<()> {
        let clock = self.clock_of(row.get(Cluster))?;
        run.submit = row.time(Submit, clock)?.map(|[first, _]| first);
        run.eligible = row.time(Eligible, clock)?.map(|[first, _]| first);
        let (mut start, mut end) = (row.time(Start, clock)?, row.time(End, clock)?);
        let took = row.elapsed()?.map(|elapsed| elapsed.saturating_add(run.suspended_seconds.unwrap_or(0)));
        let shift = |times: Option<Readings>, sign: i64| {
            let took = took.filter(|&took| took < amounts::NO_VALUE)?;
            Some(times?.map(|time| time + sign * took)).filter(|[first, _]| first.0 > 0)
        };
        let is_over = !UNDER_WAY.contains(&run.state.as_str());
        if !row.has(Start) {
            start = shift(end, -1).filter(|_| took > Some(0));
        } else if !row.has(End) && (is_over || run.state.is_empty()) {
            end = shift(start, 1).or(run.submit.filter(|_| is_over).map(|submit| [submit; 2]));
        }
        // A waiting job's start, if it has one, is the scheduler's forecast.
        let start = start.filter(|_| run.state != "PENDING");
        let job = format_args!("job {}", run.job_label);
        match (start, end) {
            (Some(start), Some(end)) => {
                let ([start, end], is_unsure) = clock::settle(run.submit, start, end, took).ok_or_else(|| {
                    Error::new(format!("{job} ends before it starts"))
                        .hint("if the clocks went back that night, give --timezone the zone in which sacct ran")
                })?;
                if is_unsure {
                    self.unsure_hour.add(job);
                } else if took.is_some_and(|took| took.abs_diff(end - start) > MINUTE as u64) {
                    self.other_length.add(job);
                }
                (run.start, run.end) = (Some(start), Some(end));
            }
            (Some([start, _]), None) if is_over => {
                self.unended.add(job);
                (run.start, run.end) = (Some(start), Some(start));
            }
            (start, end) => {
                let fitting = |[first, second]: Readings| if Some(first) < run.submit { second } else { first };
                (run.start, run.end) = (start.map(fitting), end.map(fitting));
            }
        }
        Ok(())
    }

    fn set_resources(&mut self, row: &SacctRow, run: &mut Run) -> Result<()> {
        run.tres_req = self.resources(row, ReqTRES)?.held.text.clone();
        let cpus = row.count(AllocCPUS)?.filter(|&cpus| cpus > 0).or(row.count(NCPUS)?);
        if !row.get(AllocTRES).is_empty() {
            return self.resources(row, AllocTRES).map(|resources| resources.give_to(run));
        }
        let counted = counted_tres(row, cpus, &run.tres_req)?;
        if run.start.is_some() && run.start != run.end {
            if counted.get(tres::CPU).is_none() {
                return Err(Error::new(format!(
                    "job {} ran, but the row does not say on how many CPUs",
                    run.job_label
                ))
                .hint("add NCPUS to sacct's --format"));
            }
            run.allocate(&Allocation::new(&counted));
        } else if run.tres_req.is_empty() {
            run.tres_req = counted.to_compact_string();
        }
        Ok(())
    }

    fn resources(&mut self, row: &SacctRow, field: Field) -> Result<&AllocatedTres> {
        self.allocations
            .get(row.get(field).as_bytes(), || row.read(field, "a list such as cpu=4,mem=8G", amounts::tres))
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            self.unsure_hour.note(
                "a run lies in the hour that autumn repeats, and nothing tells in which pass",
                "the first is taken; SLURM_TIME_FORMAT=%s avoids this",
            ),
            self.unended.note("a job is over but has no End", "it counts for nothing until an import gives its end"),
            self.cut_tasks.note(
                "sacct has cut a list of waiting tasks short",
                "only those that it shows count against limits; SLURM_BITSTR_LEN=0 avoids this",
            ),
            self.other_length.note(
                "Elapsed differs from End less Start",
                "Start and End count; check --timezone, or add the field Suspended",
            ),
        ];
        notes.into_iter().flatten()
    }
}

/// What a row without AllocTRES says of the job's size.
fn counted_tres(row: &SacctRow, cpus: Option<i64>, requested: &str) -> Result<Tres> {
    let cpu_time = row.count(CPUTimeRAW)?.or(row.duration(CPUTime)?);
    let cpus = cpus.or(cpu_time.zip(row.elapsed()?).and_then(|(all, elapsed)| all.checked_div(elapsed)));
    let nodes = row.count(AllocNodes)?.filter(|&nodes| nodes > 0).or(row.count(NNodes)?);
    let memory = row.read(ReqMem, "a size such as 4G", |text| values::requested_memory(text, cpus, nodes))?;
    let mut counted = Tres::from_stored(requested);
    // The price and the CPUs of a request need not be those of the allocation.
    counted.0.retain(|name, _| name != tres::BILLING && name != tres::CPU);
    let counts = [(tres::CPU, cpus), (tres::NODE, nodes), (tres::MEM, memory)];
    counted.0.extend(counts.into_iter().filter_map(|(name, count)| Some((name.into(), count?))));
    for (name, count) in row.get(AllocGRES).split(',').filter_map(|entry| entry.rsplit_once(':')) {
        counted.0.extend(amounts::count(count).map(|count| (format!("gres/{}", name.to_lowercase()).into(), count)));
    }
    Ok(counted)
}
