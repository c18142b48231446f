//! Reads a trace in the Standard Workload Format of the Parallel Workloads Archive.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use compact_str::{ToCompactString, format_compact};

use super::input::Input;
use super::lines::{RowCount, each_line, not_a};
use super::outlet::Outlet;
use crate::model::Text;
use crate::model::delivery::Facts;
use crate::model::error::{Error, Result};
use crate::model::records::Event;
use crate::model::run::{Allocation, Run, Source};
use crate::model::time::{Time, parse_zone};
use crate::model::tres::{self, Tres};

#[rustfmt::skip]
const FIELDS: [&str; 18] = [
    "the job number", "the submit time", "the wait", "the run time", "the number of processors", "the CPU time",
    "the memory used", "the number of processors requested", "the time requested", "the memory requested", "the status",
    "the user", "the group", "the executable", "the queue", "the partition", "the preceding job", "the think time",
];
/// Above any real value, and small enough for products and sums of two.
const LARGEST: f64 = 3e9;

/// The comments that open a trace, by lower-case key.
pub struct SwfHeader(BTreeMap<String, String>);

impl SwfHeader {
    pub fn read(head: &str) -> Self {
        let pairs = head.split(['\n', '\r']).filter_map(|line| line.trim().strip_prefix(';')?.split_once(':'));
        Self(pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned())).collect())
    }

    pub fn zone(&self) -> Option<Tz> {
        parse_zone(self.0.get("timezonestring")?).ok()
    }

    fn number(&self, key: &str) -> Result<Option<i64>> {
        let read = |text: &String| {
            let number = text.split_whitespace().next().and_then(|first| first.parse::<u32>().ok());
            number.map(i64::from).ok_or_else(|| not_a("a number", key, text))
        };
        self.0.get(&key.to_lowercase()).map(read).transpose()
    }
}

/// What the next line needs of this one, if it is a further part of the same job.
#[derive(Clone, Copy)]
struct Previous {
    job_id: i64,
    submit: Time,
    end: Time,
    /// The line was of the whole job, which its parts only repeat.
    is_whole: bool,
}

#[derive(Default)]
struct Trace {
    began: Time,
    previous: Option<Previous>,
    first_submit: Option<Time>,
    untimed: RowCount,
    by_request: RowCount,
    uncounted: RowCount,
}

pub fn read(mut input: Input, outlet: &mut Outlet) -> Result<()> {
    let (header, name) = (SwfHeader::read(&input.head()?), input.name.clone());
    let began = header.number("UnixStartTime").map_err(|error| error.at(&name))?;
    let mut trace = Trace { began: Time(began.unwrap_or(0)), ..Trace::default() };
    each_line(input, |line| match line.text.split(';').next().unwrap_or_default().trim() {
        "" => Ok(()),
        text => match numbers(text).and_then(|numbers| trace.decode(numbers)) {
            Ok(run) => run.map_or(Ok(()), |run| outlet.run("", run)),
            Err(error) => (outlet.bad_row)(error.at(line)),
        },
    })?;
    let Some(start) = trace.first_submit else {
        return Err(Error::new(format!("{name} holds no jobs")).hint("a trace has one line of 18 numbers for each"));
    };
    // These only describe the machine, and some traces put words there.
    let [cpus, nodes] = ["MaxProcs", "MaxNodes"].map(|key| header.number(key).ok().flatten());
    let size = counts([(tres::CPU, cpus.or(nodes)), (tres::NODE, nodes)]);
    if !size.is_empty() {
        outlet
            .facts("", Facts { events: vec![Event { start, tres: size, ..Event::default() }], ..Facts::default() })?;
    }
    let notes = [
        began.is_none().then(|| format!("{name} has no UnixStartTime, so it is taken to begin on 1 January 1970")),
        trace.untimed.note("a job has no run time", "it counts for nothing"),
        trace.by_request.note("a job has no number of processors", "the number that it requested stands in"),
        trace.uncounted.note("a job has no number of processors, used or requested", "it counts for nothing"),
    ];
    outlet.notes.extend(notes.into_iter().flatten());
    Ok(())
}

/// A negative number means that the value is not known.
fn numbers(line: &str) -> Result<[Option<f64>; FIELDS.len()]> {
    let (mut numbers, found) = ([None; FIELDS.len()], line.split_whitespace().count());
    if found != FIELDS.len() {
        return Err(Error::new(format!("the line has {found} fields where {} are expected", FIELDS.len())));
    }
    for ((text, name), number) in line.split_whitespace().zip(FIELDS).zip(&mut numbers) {
        let value = text.parse::<f64>().ok().filter(|value| value.abs() < LARGEST);
        *number = Some(value.ok_or_else(|| not_a("a number in range", name, text))?).filter(|&value| value >= 0.0);
    }
    Ok(numbers)
}

fn counts<const N: usize>(counts: [(&str, Option<i64>); N]) -> Tres {
    Tres(
        counts.into_iter().filter_map(|(name, count)| Some((name.into(), count.filter(|&count| count > 0)?))).collect(),
    )
}

impl Trace {
    fn decode(&mut self, numbers: [Option<f64>; FIELDS.len()]) -> Result<Option<Run>> {
        #[rustfmt::skip]
        let [
            id, submit, wait, length, cpus, _, _, cpus_req, limit, kibibytes, status, user, group, executable, queue,
            partition, _, _,
        ] = numbers.map(|number| number.map(|number| number.round() as i64));
        let job_id = id.ok_or_else(|| Error::new("the job has no number"))?;
        let job = format_args!("job {job_id}");
        // A job that was swapped out has a line for each part, and may have one for the whole before those.
        let is_part = matches!(status, Some(2..=4));
        let before = self.previous.filter(|previous| previous.job_id == job_id && is_part);
        let (submit, waits_from) = match (submit.map(|seconds| self.began + seconds), before) {
            (_, Some(before)) if before.is_whole => return Ok(None),
            (Some(submit), _) => (submit, submit),
            (None, Some(before)) => (before.submit, before.end),
            (None, None) => return Err(Error::new(format!("{job} has no submit time"))),
        };
        let start = (waits_from + wait.unwrap_or(0)).min(Time::NEVER);
        let end = start + length.unwrap_or(0);
        self.previous = Some(Previous { job_id, submit, end, is_whole: !is_part });
        self.first_submit = Some(self.first_submit.map_or(submit, |first| first.min(submit)));
        match (length, cpus, cpus_req) {
            (None, ..) if status != Some(5) => self.untimed.add(job),
            (Some(1..), None, Some(_)) => self.by_request.add(job),
            (Some(1..), None, None) => self.uncounted.add(job),
            _ => {}
        }
        // Memory is given for each processor.
        let sized = |cpus: Option<i64>| {
            counts([
                (tres::CPU, cpus),
                (tres::MEM, cpus.zip(kibibytes).map(|(cpus, each)| (cpus * each + 1023) / 1024)),
            ])
        };
        let named = |kind: &str, number: Option<i64>| number.map(|number| format_compact!("{kind}{number}"));
        let mut run = Run {
            job_id,
            job_label: job_id.to_compact_string(),
            account: named("group", group).unwrap_or("unknown".into()),
            user: named("user", user).unwrap_or("unknown".into()),
            partition: named("queue", queue).or(named("partition", partition)).unwrap_or_default(),
            state: state(status),
            job_name: named("program", executable).unwrap_or_default(),
            submit: Some(submit),
            eligible: Some(waits_from),
            start: length.map(|_| start),
            end: Some(end),
            tres_req: sized(cpus_req.or(cpus)).to_compact_string(),
            cpus_req,
            time_limit_seconds: limit,
            uid: user,
            gid: group,
            source: Source::Swf,
            ..Run::default()
        };
        if length.is_some() {
            run.allocate(&Allocation::new(&sized(cpus.or(cpus_req))));
        }
        Ok(Some(run))
    }
}

fn state(status: Option<i64>) -> Text {
    Text::const_new(match status {
        Some(0 | 4) => "FAILED",
        Some(1 | 3) => "COMPLETED",
        Some(2) => "PREEMPTED",
        Some(5) => "CANCELLED",
        _ => "UNKNOWN",
    })
}
