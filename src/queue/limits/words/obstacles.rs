//! What keeps a job out other than a limit on an amount, and what might without sfair knowing.

use super::naming::{clock, quantity};
use crate::model::limits::Limit;
use crate::model::request::{NodeNeeds, Per, Request};
use crate::model::settings::{NodeKind, Partition};
use crate::model::tres::{CPU, GPU, MEM, NODE};
use crate::output::number::grouped;
use crate::policy::limits::access::Refusal;
use crate::policy::limits::nodes::are_named;
use crate::policy::limits::rules::Bound;
use crate::policy::limits::shape::node_share;
use crate::policy::limits::verdict::{Assessment, LimitVerdict};
use crate::policy::limits::{Controller, Route};
use crate::queue::limits::pending::StartAdvice;

pub(super) fn refused(controller: &Controller, answer: &StartAdvice, refusal: Refusal) -> String {
    let (request, Assessment { partition, qos, job, .. }) = (&answer.request, &answer.assessment);
    let (user, account, rules) = (&request.user, &request.account, &controller.settings.rules);
    match refusal {
        Refusal::NoAssociation if partition.is_empty() => format!("{user} has no association in {account}."),
        Refusal::NoAssociation => format!("{user} has no association in {account} for partition {partition}."),
        Refusal::QosNotGranted => {
            let granted = controller.association(user, account, partition).map(|assoc| controller.granted_qos(assoc));
            format!("In {account}, {user} may not use QOS {qos}, only: {}.", granted.unwrap_or_default().join(", "))
        }
        Refusal::QosNotInPartition => format!("Partition {partition} does not admit QOS {qos}."),
        Refusal::AccountNotInPartition => format!("Partition {partition} does not admit account {account}."),
        Refusal::PartitionDown => format!("Partition {partition} is down, and starts no job."),
        Refusal::PartitionClosed => format!("Partition {partition} is drained or inactive, and takes no job."),
        Refusal::NeedsReservation => format!("Partition {partition} takes only jobs with a --reservation."),
        Refusal::RootOnly => format!("Only root may submit to partition {partition}."),
        Refusal::NeedsTime => format!("Partition {partition} takes only jobs with a --time."),
        Refusal::TimeMinTooLong => format!("Its --time-min is above its time limit of {}.", clock(job.minutes)),
        Refusal::ArrayTooLarge => format!(
            "An array may have {} tasks, with ids below {} (MaxArraySize).",
            rules.max_array_tasks.min(rules.max_array_size).unwrap_or_default(),
            rules.max_array_size.unwrap_or_default()
        ),
        Refusal::TooFewLicenses => match controller.lacking_license(request).unwrap_or_default() {
            (name, 0) => format!("slurm.conf has no licence {name}. Write a server's licence as NAME@SERVER."),
            (name, count) => format!("It asks for more licences of {name} than the {count} that slurm.conf has."),
        },
        Refusal::BelowThreshold => {
            let route = controller.association(user, account, partition).map(|assoc| Route {
                assoc,
                partition: partition.clone(),
                qos: qos.clone(),
            });
            let (threshold, points) = route.and_then(|route| controller.below_threshold(&route)).unwrap_or_default();
            let what = if controller.settings.weight("fairshare") > 0.0 {
                "fairshare factor times PriorityWeightFairshare"
            } else {
                "fairshare factor"
            };
            let [threshold, points] =
                [threshold, points].map(|number| grouped(number, if threshold < 100.0 { 3 } else { 0 }));
            format!(
                "In {account}, the {what} of {user} is {points}. QOS {qos} starts no job below {threshold} (UsageThreshold)."
            )
        }
        Refusal::UnknownNode => "--exclude names a node that the cluster does not have.".into(),
        Refusal::UnknownFeature => {
            format!("--constraint={} names a feature that no node has.", request.node_needs.constraint)
        }
        Refusal::NodeNotInPartition => format!("--nodelist names a node that partition {partition} does not have."),
        Refusal::NoSuitedNode => format!(
            "Of the nodes that it may use in partition {partition}, too few have the features, the temporary disk and \
             the sockets, cores and threads that it asks for."
        ),
    }
}

/// The ways in which sbatch or slurmctld could still refuse a job that sfair finds no fault with.
pub fn unchecked(controller: &Controller, answer: &StartAdvice) -> Vec<String> {
    const DECISIVE: [&str; 13] = [
        "AllocNodes",
        "AllowGroups",
        "BurstBufferType",
        "CR_ONE_TASK_PER_CORE",
        "CliFilterPlugins",
        "ENFORCE_BINDING_GRES",
        "JobSubmitPlugins",
        "MCSPlugin",
        "MaxCPUsPerSocket",
        "ONE_TASK_PER_SHARING_GRES",
        "RestrictedCoresPerGPU",
        "State=FUTURE",
        "TopologyPlugin",
    ];
    let (request, Assessment { job, partition: name, verdict, .. }) = (&answer.request, &answer.assessment);
    let (settings, partition) = (controller.settings, controller.partition(name));
    let mut notes = Vec::new();
    let keys = settings.rules.not_applied.iter().chain(partition.iter().flat_map(|own| &own.rules.not_applied));
    for key in keys.filter(|key| DECISIVE.contains(&key.as_str())) {
        notes.push(format!("slurm.conf sets {key}, which sfair does not apply"));
    }
    let needs = &request.node_needs;
    let named = || request.partition.split(',').filter_map(|name| controller.partition(name));
    let is_kept_from_mincpus = |kind: &NodeKind| {
        let all = kind.sockets.saturating_mul(kind.cores_per_socket).saturating_mul(kind.cpus_per_core);
        needs.cpus.is_some_and(|cpus| kind.tres.count(CPU) < cpus && cpus <= all)
    };
    if named().flat_map(|own| &own.nodes).any(is_kept_from_mincpus) {
        notes
            .push("--mincpus is above what MaxCPUsPerNode leaves of a node, and Slurm may start the job anyway".into());
    }
    if *verdict == LimitVerdict::Never {
        return notes;
    }
    let has_remote_license = request.amounts.keys().any(|tres| tres.starts_with("license/") && tres.contains('@'));
    let is_unsure_of_memory = partition.is_some_and(|partition| {
        let differ = partition.nodes.windows(2).any(|pair| pair[0].tres.get(MEM) != pair[1].tres.get(MEM));
        takes_all(controller, request, partition, MEM)
            && differ
            && partition.max_memory.or(settings.max_memory).is_some()
    });
    let is_odd = |own: &Partition| own.rules.needs_reservation || own.rules.is_root_only || own.min_nodes.is_some();
    let is_barred_from = |name: &str| {
        let assoc = controller.association(&request.user, &request.account, name);
        let route = assoc.map(|assoc| Route { assoc, partition: name.into(), qos: answer.assessment.qos.clone() });
        route.is_some_and(|route| controller.partition_refusal(&route).is_some())
    };
    let doubts = [
        (
            request.partition.contains(',') && named().any(is_odd),
            "one of its partitions has MinNodes, ReqResv or RootOnly, and Slurm may hold that against it in the others",
        ),
        (
            settings.rules.is_builtin && request.partition.split(',').any(is_barred_from),
            "one of its partitions does not admit it, and without backfill Slurm may keep it from that one's nodes",
        ),
        (
            partition.is_some_and(|partition| larger_nodes_break_a_limit(controller, answer, partition)),
            "it takes all of a node's CPUs or memory, and Slurm may pick larger nodes, on which it is over a limit",
        ),
        (
            is_unsure_of_memory,
            "it takes all of a node's memory, and Slurm may try a larger node's against MaxMem; give --mem",
        ),
        (
            !settings.assumed && !settings.rules.is_known,
            "an earlier sfair read less of slurm.conf than is needed; pull again",
        ),
        (settings.enforce.contains("wckeys"), "wckeys are enforced, and sfair does not know them"),
        (!request.reservation.is_empty(), "the nodes, users and times of the reservation are not taken into account"),
        (has_remote_license, "a server's licences are not checked"),
        (
            request.qos.contains(',') && settings.release.is_none(),
            "a list of QOS needs Slurm 24.11, and the cluster's release is not known",
        ),
        (!controller.can_match(&needs.constraint), "--constraint is not taken into account"),
        (
            *needs != NodeNeeds::default() && !partition.is_some_and(are_named),
            "the options that choose nodes are not checked without slurm.conf's node lines",
        ),
    ];
    notes.extend(doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into()));
    let Some(partition) = partition.filter(|partition| partition.nodes.is_empty()) else { return notes };
    let unknown = partition.rules.unknown_size.as_ref();
    notes.extend(unknown.map(|why| format!("the size of partition {name} is not known, since {why}")));
    for tres in [CPU, GPU, MEM] {
        let asked = job.tres.count(tres) / job.tres.count(NODE).max(1);
        if let Some(has) = node_share(partition, tres).filter(|&has| asked > has) {
            let (asked, has) = (quantity(tres, asked), grouped(has as f64, 0));
            notes.push(format!("it needs {asked} on one node, and the nodes of {name} have {has} on average"));
        }
    }
    notes
}

/// Whether the job is given all that its nodes have of `tres`.
fn takes_all(controller: &Controller, request: &Request, partition: &Partition, tres: &str) -> bool {
    if tres != MEM {
        return request.whole_nodes || controller.settings.gives_whole_nodes(partition);
    }
    let asked = request.amounts.get(MEM).filter(|asked| asked.per != Per::Gpu);
    asked.copied().unwrap_or(controller.default_memory(partition)).count == 0
}

/// A verdict counts the smallest nodes that the job can use. This tries the limits that it passes with the largest.
fn larger_nodes_break_a_limit(controller: &Controller, answer: &StartAdvice, partition: &Partition) -> bool {
    let nodes = answer.assessment.job.tres.count(NODE);
    answer.assessment.checks.iter().any(|check| {
        let Bound::Accounting(limit) = check.rule.bound else { return false };
        let tres = check.rule.tres.as_str();
        let Some(largest) = partition.nodes.iter().filter_map(|kind| kind.tres.get(tres)).max() else { return false };
        // A limit can be on a node's part of the job, or on its minutes, so the request is scaled.
        let growth = largest.saturating_mul(nodes) as f64 / answer.assessment.job.tres.count(tres).max(1) as f64;
        check.verdict == LimitVerdict::Fits
            && limit != Limit::MinTRESPerJob
            && takes_all(controller, &answer.request, partition, tres)
            && check.requested as f64 * growth + check.used.unwrap_or(0) as f64 > check.rule.value as f64
    })
}
