//! What only slurmctld knows of a waiting job, as `squeue` prints it.
//!
//! slurmdbd's row is written at submission. It lacks the script's `#SBATCH` lines, and all that has changed since.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::submit_line::{is_plain, joined};
use crate::model::Text;
use crate::model::amounts::whole;
use crate::model::run::Run;
use crate::model::time::Time;

/// Every release from 20.11 on has these. `Reason` can be an administrator's own text, so it comes last.
const FIELDS: [&str; 23] = [
    "JobID",
    "SubmitTime",
    "PriorityLong",
    "Partition",
    "Licenses",
    "Nice",
    "NumTasks",
    "cpus-per-task",
    "MinCpus",
    "NTPerNode",
    "NTPerCore",
    "Threads",
    "OverSubscribe",
    "Contiguous",
    "Requeue",
    "MinTime",
    "Dependency",
    "ReqNodes",
    "tres-per-job",
    "tres-per-node",
    "tres-per-task",
    "cpus-per-tres",
    "Reason",
];
/// A job's licences can hold a `|`, and no field but the last holds a `^`.
const SEPARATOR: char = '^';

/// `SLURM_TIME_FORMAT` must be `%s`.
pub fn arguments(cluster: &str) -> Vec<String> {
    let format = FIELDS.map(|field| format!("{field}:{SEPARATOR}")).join(",");
    ["--all", "--noheader", "--states=PENDING", "--clusters", cluster, "--Format", &format].map(String::from).into()
}

/// One cluster's waiting jobs at one instant.
pub struct WaitingJobs {
    at: Time,
    /// Each job's line, by its id and submit time. A requeue or a wrap of the ids gives another submit time.
    lines: HashMap<(i64, Time), String>,
}

impl WaitingJobs {
    /// A line that is no job's, such as the cluster's name, is passed over.
    pub fn new(listing: &str, at: Time) -> Self {
        let key = |line: &str| {
            let mut fields = line.split(SEPARATOR).map(|field| whole(field.trim()));
            Some((fields.next()??, Time(fields.next()??)))
        };
        Self { at, lines: listing.lines().filter_map(|line| Some((key(line)?, line.to_owned()))).collect() }
    }

    /// Adds to a run that waits what the listing says of it.
    pub fn add_to(&self, run: &mut Run) {
        let waits = run.start.is_none() && run.end.is_none();
        let Some(line) = run.submit.filter(|_| waits).and_then(|submit| self.lines.get(&(run.job_id, submit))) else {
            return;
        };
        let values = line.strip_suffix(SEPARATOR).unwrap_or(line).splitn(FIELDS.len(), SEPARATOR).map(str::trim);
        let fields: BTreeMap<&str, &str> = FIELDS.into_iter().zip(values).collect();
        if fields.len() < FIELDS.len() {
            return;
        }
        let given =
            |field: &str| Some(fields[field]).filter(|value| !["", "N/A", "(null)", "*", "None"].contains(value));
        run.seen_waiting = Some(self.at);
        run.seen_reason = given("Reason").unwrap_or_default().into();
        run.seen_partitions = fields["Partition"].into();
        run.seen_priority = whole(fields["PriorityLong"]);
        run.seen_options = options(given, run.exclusive.is_empty());
        if let Some(licenses) = given("Licenses") {
            run.licenses = licenses.into();
        }
    }
}

/// As sbatch's options. `tells_exclusive` is false from 26.05, where `OverSubscribe` no longer covers `--exclusive`.
fn options<'a>(given: impl Fn(&str) -> Option<&'a str>, tells_exclusive: bool) -> Text {
    let unless = |field: &str, default: &str| given(field).filter(|value| *value != default).map(String::from);
    // `gres:gpu:a100:2` before 23.02, and then `gres/gpu:a100:2` or `gres/gpu:a100=2`.
    let gpus = |field: &str| {
        let entry = given(field)?.split(',').find_map(|entry| entry.get(5..)?.strip_prefix("gpu"))?;
        Some(if entry.is_empty() { "1".into() } else { entry.strip_prefix([':', '='])?.replace('=', ":") })
    };
    // Each dependency is followed by its state, in brackets.
    let dependency = given("Dependency").map(|list| list.split(['(', ')']).step_by(2).collect());
    let valued = [
        ("nice", given("Nice").map(String::from)),
        ("ntasks", given("NumTasks").map(String::from)),
        ("cpus-per-task", unless("cpus-per-task", "1")),
        ("mincpus", unless("MinCpus", "1")),
        ("ntasks-per-node", unless("NTPerNode", "0")),
        ("ntasks-per-core", unless("NTPerCore", "0")),
        ("threads-per-core", unless("Threads", "0")),
        ("time-min", unless("MinTime", "0:00")),
        ("dependency", dependency),
        ("nodelist", given("ReqNodes").map(String::from)),
        ("gpus", gpus("tres-per-job")),
        ("gpus-per-node", gpus("tres-per-node")),
        ("gpus-per-task", gpus("tres-per-task")),
        ("cpus-per-gpu", gpus("cpus-per-tres")),
    ];
    let mut kept = BTreeMap::new();
    for (name, value) in &valued {
        kept.extend(value.as_deref().filter(|value| is_plain(value)).map(|value| (*name, Some(value))));
    }
    kept.extend(match given("OverSubscribe") {
        Some("YES") => Some(("oversubscribe", None)),
        Some("NO") if tells_exclusive => Some(("exclusive", None)),
        Some("USER") => Some(("exclusive", Some("user"))),
        Some("MCS") => Some(("exclusive", Some("mcs"))),
        Some("TOPO") => Some(("exclusive", Some("topo"))),
        _ => None,
    });
    kept.extend((given("Contiguous") == Some("1")).then_some(("contiguous", None)));
    kept.extend((given("Requeue") == Some("0")).then_some(("no-requeue", None)));
    joined(kept)
}
