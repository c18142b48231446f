//! Why one job went before another.

use serde::Serialize;
use serde_json::Value;

use super::json::PriorityJson;
use super::{because_of, length, request, sentences, side_by_side, term_name, whole};

use crate::model::cluster::Cluster;
use crate::output::prose::wrap;
use crate::output::table::{Cell, Table};
use crate::queue::waits::contest::{Contender, OrderCause};
use crate::queue::waits::versus::{Apart, JobVersus, WaitVerdict};
use crate::queue::waits::{Wait, WaitState};

const REMEDY: &str = "give slurm.conf to pull or import with --slurm-conf";

/// If there is an `only_user`, no other owner is named. `cut_short` tells of runs that were preempted or lost.
pub fn text(versus: &JobVersus, cluster: &Cluster, only_user: Option<&str>, cut_short: &str) -> String {
    let title = |Wait { run, .. }: &Wait| match only_user.is_none_or(|user| run.user == user) {
        true => format!("{} of {} ({})", run.job_label, run.user, run.account),
        false => run.job_label.to_string(),
    };
    let ([first, second], when) = (&versus.waits, versus.at.spoken(cluster.zone));
    let blocks = [
        wrap(&format!("Jobs {} and {} on {}, as of {when}", title(first), title(second), cluster.name)),
        wrap(&sentences([answer(versus), why(versus, cluster)])),
        versus.contenders.as_ref().map(|both| priorities(versus, both)).unwrap_or_default(),
        wrap(&sentences([fates(versus, cluster), cut_short.into()])),
    ];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn answer(versus: &JobVersus) -> String {
    let [first, second] = &versus.waits;
    let label = &first.run.job_label;
    match first.state {
        WaitState::Started if second.state == WaitState::Started && second.until == first.until => {
            format!("Both started in the same second, and job {label} is counted as the first.")
        }
        WaitState::Started => format!("Job {label} went first."),
        _ if versus.has_first => format!("Neither has started. Job {label} is ahead."),
        _ => "Neither has started.".into(),
    }
}

fn why(versus: &JobVersus, cluster: &Cluster) -> String {
    let ([first, second], settings) = (&versus.waits, cluster.settings.at(versus.at));
    let (other, is_past) = (&second.run.job_label, first.state == WaitState::Started);
    let (was, had, did, does) = if is_past { ("was", "had", "did", "did") } else { ("is", "has", "do", "does") };
    let partitions = format!("partitions {} and {}", first.run.partition, second.run.partition);
    let cause = match &versus.verdict {
        WaitVerdict::Competed(cause) => cause,
        WaitVerdict::UnknownNodes => {
            return format!("Whether they competed is not known, since the nodes of {partitions} are not; {REMEDY}.");
        }
        WaitVerdict::Apart(apart) => {
            let why = match apart {
                Apart::NotSubmitted => format!("job {other} was submitted {} later", length(second.submit - versus.at)),
                Apart::NotEligible => format!("job {other} {was} not eligible{}", because_of(&second.obstacles)),
                Apart::Cancelled => format!("job {other} had left the queue"),
                Apart::OtherNodes => format!("{partitions} have no node in common"),
                Apart::Reservation => "a reservation has nodes of its own, and they are not in the same one".into(),
            };
            return format!("The two {did} not compete: {why}.");
        }
    };
    match cause {
        OrderCause::Limit(limit) => {
            format!("Job {other} {was} held by a limit ({limit}), so its priority {does} not count.")
        }
        OrderCause::Reservation => format!(
            "A reservation left job {other} too few nodes for its time limit, so its priority {does} not count."
        ),
        OrderCause::Preemption => "Its QOS may preempt the other's, and so goes first whatever the priorities.".into(),
        OrderCause::Tier => {
            "Its partition has the higher PriorityTier, which goes first whatever the priorities.".into()
        }
        OrderCause::Term(term) => {
            format!("It {had} the higher priority, and its largest lead {was} in {}.", term_name(*term))
        }
        OrderCause::Submission if settings.basic_priority => {
            "Under priority/basic, jobs go in order of submission.".into()
        }
        OrderCause::Submission => format!("It {had} the same priority, and was submitted first."),
        OrderCause::Backfill => {
            let doubt =
                first.run.backfilled.is_none().then_some(" That is inferred: the records lack the job's flags.");
            format!(
                "Job {other} was ahead in the queue, but backfill found a gap for job {}.{} It needed {}; job \
                 {other} needed {}.",
                first.run.job_label,
                doubt.unwrap_or_default(),
                request(first.run),
                request(second.run)
            )
        }
        OrderCause::Unknown if settings.assumed => {
            format!("Why is not known, since the priority weights are not; {REMEDY}.")
        }
        OrderCause::Unknown => format!(
            "Why is not known: job {other} seems to have been ahead, and backfill did not start this one. The cause can \
             be a change to either job that the database does not keep."
        ),
    }
}

fn priorities(versus: &JobVersus, [first, second]: &[Contender; 2]) -> String {
    let Some((own, other)) = first.points.zip(second.points) else { return String::new() };
    let labels = versus.waits.each_ref().map(|wait| format!("job {}", wait.run.job_label));
    let were = if versus.waits[0].state == WaitState::Started { "were" } else { "are" };
    let totals = format!("Their priorities {were} {} and {}.", whole(own.priority()), whole(other.priority()));
    let inferred = [first, second].into_iter().filter(|one| one.job.unexplained != 0).map(|one| {
        format!("The unexplained points of job {} are from the priority stored at its submission.", one.job.label())
    });
    let table = side_by_side([&labels[0], &labels[1]], [own, other], |_| String::new());
    format!("{}\n{table}", wrap(&sentences([totals].into_iter().chain(inferred)))).trim_end().into()
}

fn fates(versus: &JobVersus, cluster: &Cluster) -> String {
    let fate = |wait: &Wait| {
        let (label, length, time) = (&wait.run.job_label, length(wait.seconds()), wait.until.spoken(cluster.zone));
        match wait.state {
            WaitState::Started => format!("Job {label} started on {time}, after {length}."),
            WaitState::Cancelled => format!("Job {label} ended on {time} without having started."),
            WaitState::Waiting => format!("Job {label} had waited {length} by {time}."),
        }
    };
    sentences(versus.waits.iter().map(fate))
}

/// Its one row has the fields that JSON begins with.
pub fn table<'a>(versus: &'a JobVersus, cluster: &'a Cluster) -> Table<'a> {
    Table::of([versus])
        .data("first", |it| it.has_first.then_some(&it.waits[0].run.job_label))
        .data("second", |it| it.has_first.then_some(&it.waits[1].run.job_label))
        .data("decided_by", |it| it.verdict.name())
        .data("limit", |it| {
            if let WaitVerdict::Competed(OrderCause::Limit(limit)) = &it.verdict { Some(limit) } else { None }
        })
        .data("time", |it| Cell::time(it.at, cluster.zone))
        .build()
        .of_cluster(&cluster.name)
}

#[derive(Serialize)]
struct JobPairJson<'a> {
    #[serde(flatten)]
    row: Value,
    jobs: [ContenderJson<'a>; 2],
    text: &'a str,
}

#[derive(Serialize)]
struct ContenderJson<'a> {
    job_label: &'a str,
    submit: Cell,
    start: Option<Cell>,
    #[serde(flatten)]
    priority: PriorityJson<'a>,
}

pub fn json<'a>(versus: &'a JobVersus, cluster: &'a Cluster, text: &'a str) -> Value {
    let job = |side: usize| {
        let wait = &versus.waits[side];
        ContenderJson {
            job_label: &wait.run.job_label,
            submit: Cell::time(wait.submit, cluster.zone),
            start: (wait.state == WaitState::Started).then(|| Cell::time(wait.until, cluster.zone)),
            priority: PriorityJson(versus.contenders.as_ref().map(|both| &both[side])),
        }
    };
    let pair = JobPairJson { row: table(versus, cluster).into_objects().remove(0), jobs: [job(0), job(1)], text };
    serde_json::to_value(pair).expect("JSON of a plain struct")
}
