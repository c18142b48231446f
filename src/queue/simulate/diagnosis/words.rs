//! A diagnosis as a table and sentences.

use super::missing::{MissingFact, RunningAmount};
use super::{Breakdown, Diagnosis, GroupFit};
use crate::output::number::{amount, counted, percent};
use crate::output::prose::wrap;
use crate::output::table::{Style, Table};
use crate::queue::waits::contest::is_limit;

/// Of each breakdown, people see this many groups, and get advice on the first.
const MOST_SHOWN: usize = 3;
const GIVE_LIMITS: &str =
    "Give sfair the shares and limits with `sfair pull` or `sfair import sacctmgr`, or try a limit with --set-limit.";
const GIVE_EVENTS: &str =
    "Outages and reservations come only from slurmdbd's database: use `sfair pull` or `sfair import dump`.";
const GIVE_NODES: &str =
    "Check its nodes and its QOS in the slurm.conf that sfair was given, or try other nodes with --set.";

impl Breakdown {
    fn name(self) -> &'static str {
        ["cluster", "user", "partition", "day"][self as usize]
    }
}

/// The likely cause in a few words, and how to give sfair what it lacks.
fn advice(group: &GroupFit) -> Option<(String, &'static str)> {
    Some(match group.missing.as_ref()? {
        MissingFact::Reason(reason) => {
            let remedy = match reason.as_str() {
                limit if is_limit(limit) => GIVE_LIMITS,
                other if other.starts_with("ReqNode") || other.starts_with("Reserv") => GIVE_EVENTS,
                _ => "The records do not say for how long that held.",
            };
            (format!("Slurm's reason {reason}"), remedy)
        }
        MissingFact::Limit { of, most, holder } => {
            let limit = match of {
                RunningAmount::Jobs => counted(*most as usize, "running job"),
                RunningAmount::Cpus => format!("about {} CPUs", amount(*most as f64)),
                RunningAmount::CpuMinutes => format!("about {} CPU-minutes left to run", amount(*most as f64)),
            };
            let whose = if *holder == group.name { String::new() } else { format!(" for {holder}") };
            (format!("a limit of {limit}{whose}"), GIVE_LIMITS)
        }
        MissingFact::Spent(account) => (format!("a limit that keeps jobs of {account} out for good"), GIVE_LIMITS),
        MissingFact::FewerCpus(most) => (format!("no more than {} CPUs to use", amount(*most as f64)), GIVE_NODES),
        MissingFact::NodesOut => ("nodes that were down or reserved".into(), GIVE_EVENTS),
        MissingFact::Closed => ("a partition that was closed".into(), GIVE_NODES),
        MissingFact::AllButJobs => (
            "shares, limits or outages that sfair was not given".into(),
            "`sfair pull` gets them all, and `sfair import sacctmgr` the shares and limits.",
        ),
        MissingFact::EligibleTimes => (
            "holds or dependencies".into(),
            "The records have no eligible times: import sacct's output with the field Eligible.",
        ),
        MissingFact::Order => (
            "another order of the jobs".into(),
            "Give sfair the shares with `sfair pull` or `sfair import sacctmgr`. `sfair audit --priorities` checks the weights.",
        ),
        MissingFact::Unknown => (
            "options in the scripts, or other priorities".into(),
            "`sfair audit --priorities` checks the weights. Constraints and command lines come with `sfair pull`.",
        ),
    })
}

fn shown<'a>(diagnosis: &'a Diagnosis) -> impl Iterator<Item = &'a [GroupFit]> {
    diagnosis.groups.chunk_by(|a, b| a.by == b.by).map(|groups| {
        let count = groups
            .iter()
            .take(MOST_SHOWN)
            .filter(|group| group.by == Breakdown::Cluster || group.seconds_with_room > 0 || group.missing.is_some())
            .count();
        &groups[..count]
    })
}

pub fn verdict(diagnosis: &Diagnosis) -> String {
    let (all, zone) = (&diagnosis.groups[0], diagnosis.data.cluster.zone);
    let starts = match all.starts {
        0 => "No job started, so no start is checked.".into(),
        count => {
            let part = percent(all.starts_right as f64 / count as f64);
            format!(
                "Held to what happened, the model makes {} of the {} that were checked ({part}).",
                amount(all.starts_right as f64),
                counted(count, "start")
            )
        }
    };
    let room = match all.waited_seconds {
        0 => "Jobs hardly waited.".into(),
        waited => format!(
            "For {} of the time that jobs waited, it saw room for them.",
            percent(all.seconds_with_room as f64 / waited as f64)
        ),
    };
    let [from, to] = [diagnosis.window.from, diagnosis.window.to].map(|time| time.spoken(zone));
    format!(
        "{}\n\nWhere the model and the records of {} part, from {from} to {to}",
        wrap(&format!("{starts} {room}")),
        all.name
    )
}

pub fn table<'a>(diagnosis: &'a Diagnosis, is_for_people: bool) -> Table<'a> {
    let groups: Vec<&GroupFit> =
        if is_for_people { shown(diagnosis).flatten().collect() } else { diagnosis.groups.iter().collect() };
    let has_causes = groups.iter().any(|group| group.missing.is_some());
    Table::of(groups)
        .text("by", "By", |group| group.by.name())
        .text("name", "Name", |group| &group.name)
        .number("starts", "Starts", Style::Amount, |group| group.starts)
        .number("starts_right", "Right", Style::Amount, |group| group.starts_right)
        .number("waited_seconds", "Waited h", Style::SecondsAsHours, |group| group.waited_seconds)
        .number("seconds_with_room", "With room h", Style::SecondsAsHours, |group| group.seconds_with_room)
        .text("likely_cause", "Likely cause", |group| advice(group).map(|(cause, _)| cause))
        .shown_if(has_causes)
        .data("remedy", |group| advice(group).map(|(_, remedy)| remedy))
        .build()
        .of_cluster(&diagnosis.data.cluster.name)
}

/// What to do about the worst user, partition and day.
pub fn remedies(diagnosis: &Diagnosis) -> String {
    let (mut paragraphs, mut told) = (Vec::new(), Vec::new());
    for group in shown(diagnosis).filter_map(|groups| groups.iter().find(|group| group.missing.is_some())) {
        if let Some((cause, remedy)) = advice(group).filter(|(_, remedy)| !told.contains(remedy)) {
            told.push(remedy);
            paragraphs.push(wrap(&format!(
                "For the {} {}, the likely cause is {cause}. {remedy}",
                group.by.name(),
                group.name
            )));
        }
    }
    if paragraphs.is_empty() {
        "No user, partition or day points to a fact that the model lacks.".into()
    } else {
        paragraphs.join("\n")
    }
}
