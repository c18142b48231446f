//! Reads what `scontrol show job` prints, for jobs that are newer than the store.

use crate::model::Text;
use crate::model::amounts::{self, parse_time_limit};
use crate::model::run::Run;
use crate::model::time::MINUTE;

/// One run for each record, with only what its limits depend on.
pub fn parse(text: &str) -> Vec<Run> {
    text.split("\n\n").filter_map(|record| run(record.trim_start())).collect()
}

fn run(record: &str) -> Option<Run> {
    // The first line ends with the job's name, which could spell any field. So could a path, but those come last.
    let (first, rest) = record.split_once("\n   UserId=")?;
    let ids = first.split(" JobName=").next()?;
    let find = |text: &str, key: &str| {
        let value = text.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.filter(|&value| value != "(null)").map(Text::from)
    };
    let field = |key: &str| find(rest, key).unwrap_or_default();
    let job_id = find(ids, "JobId")?;
    let task = find(ids, "ArrayJobId").zip(find(ids, "ArrayTaskId"));
    Some(Run {
        job_id: job_id.parse().ok()?,
        job_label: task.map_or(job_id, |(array, task)| match task.parse::<u32>() {
            Ok(_) => format!("{array}_{task}").into(),
            Err(_) => format!("{array}_[{task}]").into(),
        }),
        user: rest.split('(').next()?.into(),
        account: field("Account"),
        partition: field("Partition"),
        qos: field("QOS"),
        state: field("JobState"),
        reason: field("Reason"),
        time_limit_seconds: parse_time_limit(&field("TimeLimit")).ok().map(|minutes| minutes * MINUTE),
        // Up to 22.05 it is plain TRES.
        tres_req: amounts::tres(&find(rest, "ReqTRES").unwrap_or_else(|| field("TRES")))
            .unwrap_or_default()
            .to_string()
            .into(),
        ..Run::default()
    })
}
