//! The steps in sacct's text, whose rows follow their job's.

use foldhash::HashSet;

use super::clock::Readings;
use super::fields::Field::{self, *};
use super::values;
use crate::model::Text;
use crate::model::amounts;
use crate::model::run::{OUT_OF_MEMORY, Run};
use crate::model::steps::{self, GPU_MEM, GPU_UTIL, Step, StepKind, TaskTotals, UNFINISHED};
use crate::model::time::{HOUR, MINUTE, Time};
use crate::model::tres::{CPU, MEM, NODE};
use crate::source::lines::RowCount;

/// Without any of these, a step tells nothing that its job does not.
pub const MEASURES: [Field; 5] = [TotalCPU, UserCPU, AveRSS, MaxRSS, TRESUsageInTot];

/// What a row says was used. In a job's own row, that is the sum of its steps.
pub struct Measured {
    step: Step,
    /// The row's id: `123_4.batch`.
    id: Text,
    times: [Option<Readings>; 2],
    unreadable: Option<Field>,
}

impl Measured {
    /// `get` gives the fields of the row, and `times` are a step's start and end.
    pub fn read<'a>(get: impl Fn(Field) -> &'a str, times: [Option<Readings>; 2]) -> Self {
        let id = Some(get(JobID)).filter(|id| !id.is_empty()).unwrap_or(get(JobIDRaw));
        let mut unreadable = None;
        let mut read = |field: Field, parse: fn(&str) -> Option<i64>| {
            let text = Some(get(field)).filter(|text| !values::is_nothing(text) && !has_wrapped(text))?;
            parse(text).or_else(|| unreadable.replace(field).and(None))
        };
        let tasks = read(NTasks, amounts::count);
        let apart = read(UserCPU, micros).zip(read(SystemCPU, micros)).map(|(user, system)| user + system);
        let cpu_micros = read(TotalCPU, micros).or(apart);
        let (mean, largest_task) = (read(AveRSS, amounts::count), read(MaxRSS, amounts::count));
        let mut totals = task_totals(get(TRESUsageInTot)).unwrap_or_else(|| {
            unreadable = Some(TRESUsageInTot);
            TaskTotals::default()
        });
        totals.mem = totals.mem.or(mean.zip(tasks).and_then(|(mean, tasks)| mean.checked_mul(tasks)));
        let count = |fields: [Field; 2]| fields.into_iter().find_map(|field| amounts::count(get(field)));
        let step = Step {
            kind: StepKind::named(id.rsplit('.').next().unwrap_or_default()),
            is_incomplete: unreadable.is_some() || UNFINISHED.contains(&get(State)),
            // sacct cuts a state to the width of its column.
            is_out_of_memory: get(State).get(..6) == OUT_OF_MEMORY.get(..6),
            nodes: count([NNodes, AllocNodes]).or_else(|| amounts::tres(get(AllocTRES))?.get(NODE)),
            tasks: tasks.or(count([NCPUS, AllocCPUS]).filter(|&cpus| cpus == 1)),
            cpu_micros,
            totals,
            largest_task,
            ..Step::default()
        };
        Self { step, id: id.into(), times, unreadable }
    }

    fn is_of(&self, run: &Run) -> bool {
        let job = self.id.split('.').next().unwrap_or_default();
        // The runs of a requeued job have one id. The minute allows for the clocks of two machines.
        let is_in_time = |[first, second]: Readings| {
            run.end.is_none_or(|end| first <= end + MINUTE) && run.submit.or(run.start) <= Some(second + MINUTE)
        };
        (job == run.job_label || amounts::whole(job) == Some(run.job_id)) && self.times[0].is_none_or(is_in_time)
    }
}

/// Gathers the steps of one run after another.
#[derive(Default)]
pub struct Gatherer {
    of_job: Option<Step>,
    steps: Vec<Step>,
    ids: HashSet<Text>,
    /// A step of the run was left out.
    has_gap: bool,
    strays: RowCount,
    unreadable: RowCount,
    uncounted: RowCount,
}

impl Gatherer {
    pub fn begin(&mut self, of_job: Option<Measured>) {
        self.of_job = of_job.map(|measured| self.checked(&measured));
        self.steps.clear();
        self.ids.clear();
        self.has_gap = false;
    }

    /// A row could not be read, and may have been a step.
    pub fn miss_a_row(&mut self) {
        self.has_gap = true;
    }

    /// `run` is the last one before the step's row.
    pub fn add(&mut self, run: Option<&Run>, measured: Measured) {
        let Some(run) = run.filter(|run| measured.is_of(run)) else {
            self.has_gap |= run.is_some_and(|run| measured.id.split('.').next() == Some(&run.job_label));
            return self.strays.add(format_args!("step {}", measured.id));
        };
        // Of the two readings of a time in autumn's repeated hour, the first that is not too early.
        let settled = |readings: Option<Readings>, earliest: Option<Time>| {
            readings.map(|[first, second]| if Some(first + HOUR / 4) < earliest { second } else { first })
        };
        let start = settled(measured.times[0], run.start);
        let step = Step { start, end: settled(measured.times[1], start), ..self.checked(&measured) };
        if step.kind == StepKind::Launched && step.largest_task > Some(0) && step.tasks.or(step.totals.mem).is_none() {
            self.uncounted.add(format_args!("step {}", measured.id));
        }
        if self.ids.insert(measured.id) {
            self.steps.push(step);
        }
    }

    fn checked(&mut self, measured: &Measured) -> Step {
        if let Some(field) = measured.unreadable {
            self.unreadable.add(format_args!("{field:?} of {}", measured.id));
        }
        measured.step
    }

    /// Gives `run` the sums of its steps or, where the input has none that are sure to be its own, those in its row.
    pub fn end(&mut self, run: &mut Run) {
        match self.of_job.take() {
            Some(_) if !self.steps.is_empty() && !self.has_gap => steps::sum_up(&self.steps).give_to(run),
            Some(own) => {
                steps::sum_up(&[own]).give_to(run);
                (run.steps, run.step_nodes, run.oom_steps) = (None, None, None);
                (run.step_tasks, run.parallel_steps, run.task_mem_kib) = (None, None, None);
            }
            None => {}
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            self.strays.note("a step does not follow its job's row", "it is left out; keep the rows in sacct's order"),
            self.unreadable.note("a measurement cannot be read", "what that job used is unknown"),
            self.uncounted.note("a step has MaxRSS, which is one task's, but no NTasks", "its memory is unknown"),
        ];
        notes.into_iter().flatten()
    }
}

/// Slurm prints its 64-bit "not measured" as a vast number of bytes or days. The step's other figures still hold.
fn has_wrapped(text: &str) -> bool {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    digits > 15 || (digits > 7 && text[digits..].starts_with('-'))
}

/// `1-02:03:04` or `03:04.567`
fn micros(text: &str) -> Option<i64> {
    let fraction: f64 = text.find('.').map_or(Some(0.0), |dot| text[dot..].parse().ok())?;
    let seconds = values::duration(text)??;
    (seconds < 1 << 40).then(|| seconds * 1_000_000 + (fraction * 1e6).round() as i64)
}

/// `cpu=00:01:10,energy=0,mem=231092K`
fn task_totals(text: &str) -> Option<TaskTotals> {
    let mut totals = TaskTotals::default();
    for entry in text.split(',').filter(|_| !values::is_nothing(text)) {
        match entry.split_once('=')? {
            (_, amount) if values::is_nothing(amount) || has_wrapped(amount) => {}
            (CPU, time) => totals.cpu_ms = Some(micros(time)? / 1000),
            (MEM, size) => totals.mem = Some(amounts::count(size)?),
            (GPU_UTIL, percent) => totals.gpu_percent = Some(amounts::count(percent)?),
            (GPU_MEM, size) => totals.gpu_mem = Some(amounts::count(size)?),
            _ => {}
        }
    }
    Some(totals)
}
