//! Turns one job of `sacct --json` into a run. Releases differ in how they wrap numbers and states.

use compact_str::ToCompactString;
use serde_json::Value;

use super::values::pending_tasks;
use crate::model::Text;
use crate::model::amounts::NO_VALUE;
use crate::model::error::{Error, Result};
use crate::model::run::OUT_OF_MEMORY;
use crate::model::run::{RESIZING, Run, Source};
use crate::model::steps::{GPU_MEM, GPU_UTIL, Step, StepKind, TaskTotals, UNFINISHED};
use crate::model::time::{MINUTE, Time};
use crate::model::tres::{CPU, MEM, Tres};
use crate::source::allocations::AllocatedTres;
use crate::source::lines::not_a;
use crate::source::slurmdb::jobs::label;

/// Slurm stores these alone, but lists them after the state that has the number 0.
const STATE_FLAGS: [&str; 3] = ["REQUEUED", RESIZING, "REVOKED"];

struct Job<'a>(&'a Value);

impl Job<'_> {
    fn get(&self, path: &str) -> &Value {
        path.split('.').fold(self.0, |value, key| &value[key])
    }

    fn text(&self, path: &str) -> Text {
        self.get(path).as_str().unwrap_or_default().into()
    }

    /// A plain number, or from 23.02 on `{set, infinite, number}`.
    fn number(&self, path: &str) -> Result<Option<i64>> {
        let value = self.get(path);
        let number = match value {
            Value::Object(_) if value["set"] == false || value["infinite"] == true => return Ok(None),
            Value::Object(_) => &value["number"],
            Value::Null => return Ok(None),
            Value::String(word) if word == "Infinity" || word == "NaN" => return Ok(None),
            plain => plain,
        };
        let number = number.as_f64().ok_or_else(|| not_a("a number", path, value.to_string().trim_matches('"')))?;
        Ok(Some(number as i64).filter(|number| (0..NO_VALUE).contains(number)))
    }

    /// A number of which 0 means none.
    fn id(&self, path: &str) -> Result<Option<i64>> {
        Ok(self.number(path)?.filter(|&number| number > 0))
    }

    fn words(&self, path: &str) -> Vec<&str> {
        let value = self.get(path);
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str).collect()
    }

    fn tres(&self, path: &str) -> Result<Tres> {
        let mut all = Tres::default();
        for entry in self.get(path).as_array().into_iter().flatten() {
            let (Some(kind), true) = (entry["type"].as_str(), entry["count"].is_number() || entry["count"].is_null())
            else {
                return Err(not_a("a type with a count", path, &entry.to_string()));
            };
            let name = match entry["name"].as_str().unwrap_or_default() {
                "" => kind.to_lowercase(),
                name => format!("{kind}/{name}").to_lowercase(),
            };
            all.0.extend(
                entry["count"]
                    .as_f64()
                    .filter(|count| (0.0..1e18).contains(count))
                    .map(|count| (name.into(), count as i64)),
            );
        }
        Ok(all)
    }
}

/// The run, with the cluster that it names.
pub fn decode(job: &Value) -> Result<(Text, Run)> {
    let job = Job(job);
    let (Some(job_id), true) = (job.id("job_id")?, job.get("time").is_object()) else {
        return Err(Error::new("this job has no job_id or no time, so it is not from `sacct --json`"));
    };
    let time = |name: &str| Ok::<_, Error>(job.id(name)?.map(Time));
    let named = |key: &str| Some(job.text(key)).filter(|name| !name.is_empty());
    let of_association = |key: &str| named(key).unwrap_or_else(|| job.text(&format!("association.{key}")));
    let states = job.words("state.current");
    let state = states.iter().find(|state| STATE_FLAGS.contains(state)).or(states.first());
    let (start, end) = (time("time.start")?, time("time.end")?);
    let (array, het) = (job.id("array.job_id")?, job.id("het.job_id")?);
    let mut run = Run {
        job_id,
        account: of_association("account"),
        user: of_association("user"),
        group: job.text("group"),
        partition: job.text("partition"),
        qos: job.text("qos"),
        state: state.copied().unwrap_or_default().into(),
        job_name: job.text("name"),
        submit: time("time.submission")?,
        eligible: time("time.eligible")?,
        start: start.map(|start| start.min(end.unwrap_or(start))),
        end,
        tres_req: job.tres("tres.requested")?.to_compact_string(),
        cpus_req: job.number("required.CPUs")?,
        time_limit_seconds: job.id("time.limit")?.map(|minutes| minutes * MINUTE),
        // While a job is suspended, Slurm keeps a time here instead of a total.
        suspended_seconds: job.number("time.suspended")?.filter(|&total| start.is_none_or(|start| total < start.0 / 2)),
        assoc_id: job.id("association.id")?,
        reservation_id: job.id("reservation.id")?,
        reservation: job.text("reservation.name"),
        array_job_id: array,
        array_task_id: array.and(job.number("array.task_id")?),
        het_job_id: het,
        het_offset: het.and(job.number("het.job_offset")?),
        exit_code: end.and(job.number("exit_code.return_code")?),
        exit_signal: end.and(job.number("exit_code.signal.id")?.or(job.number("exit_code.signal.signal_id")?)),
        reason: named("state.reason").filter(|reason| reason != "None").unwrap_or_default(),
        priority: job.number("priority")?,
        backfilled: start.map(|_| job.words("flags").contains(&"STARTED_ON_BACKFILL")),
        wckey: job.text("wckey.wckey"),
        node_list: named("nodes").filter(|nodes| nodes != "None assigned").unwrap_or_default(),
        source: Source::SacctJson,
        constraints: job.text("constraints"),
        licenses: job.text("licenses"),
        exclusive: job.words("exclusive").concat().to_ascii_lowercase().into(),
        ..Run::default()
    };
    crate::source::submit_line::read_into(&mut run, &job.text("submit_line"));
    run.job_label = label(&run, job.text("array.task").as_bytes());
    run.array_pending = pending_tasks(&run.job_label).and_then(|tasks| tasks.ok()).filter(|_| start.or(end).is_none());
    AllocatedTres::new(job.tres("tres.allocated")?).give_to(&mut run);
    Ok((of_association("cluster"), run))
}

/// One item of a job's `steps`. What Slurm calls `requested` there is `TRESUsageIn`, which is what the step used.
pub fn step(step: &Value) -> Result<Step> {
    let step = Job(step);
    let micros = |kind: &str| {
        let [seconds, micros] = ["seconds", "microseconds"].map(|unit| step.number(&format!("time.{kind}.{unit}")));
        let micros = micros?.unwrap_or(0);
        Ok::<_, Error>(seconds?.map(|seconds| seconds * 1_000_000 + micros))
    };
    // Releases differ: `123.batch`, `batch`, or an object that holds it.
    let id = step.get("step.id").as_str().or(step.get("step.id.step_id").as_str()).unwrap_or_default();
    let totals = step.tres("tres.requested.total")?;
    let [cpu_ms, mem, gpu_percent, gpu_mem] = [CPU, MEM, GPU_UTIL, GPU_MEM].map(|name| totals.get(name));
    let end = step.id("time.end")?.map(Time);
    Ok(Step {
        kind: StepKind::named(id.rsplit('.').next().unwrap_or_default()),
        start: step.id("time.start")?.map(Time),
        end,
        is_incomplete: end.is_none() || step.words("state").iter().any(|state| UNFINISHED.contains(state)),
        is_out_of_memory: step.words("state").contains(&OUT_OF_MEMORY),
        nodes: step.id("nodes.count")?,
        tasks: step.id("tasks.count")?,
        cpu_micros: micros("user")?.zip(micros("system")?).map(|(user, system)| user + system),
        totals: TaskTotals { cpu_ms, mem, gpu_percent, gpu_mem },
        largest_task: step.tres("tres.requested.max")?.get(MEM),
    })
}
