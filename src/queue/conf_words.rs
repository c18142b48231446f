//! A changed line of slurm.conf in plain words, with the value that it replaces.

use std::collections::{BTreeMap, BTreeSet};

use super::limits::words::naming::quantity;
use crate::model::hostlist;
use crate::model::settings::{NodeKind, Partition, PreemptType, Settings, named_nodes};
use crate::model::time::MINUTE;
use crate::model::tres::{CPU, GPU, MEM};
use crate::output::number::{counted, grouped};
use crate::output::prose::{duration, listed};
use crate::policy::multifactor::Ageing;
use crate::policy::scheduler::input::Parameters;
use crate::source::slurm_conf;

fn joined<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    let words: Vec<String> = words.into_iter().map(|word| word.as_ref().to_owned()).collect();
    if words.is_empty() { "none".into() } else { words.join(",") }
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.into()
}

fn time(seconds: i64) -> String {
    if seconds == 0 { "none".into() } else { duration(seconds.into()) }
}

/// What a cluster-wide key sets, and its value under `settings`.
fn cluster_setting(settings: &Settings, key: &str) -> (&'static str, String) {
    let (rules, weight) = (&settings.rules, |term| grouped(settings.weight(term), 0));
    let parameters = Parameters::new(&rules.scheduler_parameters, true);
    let most = |count: usize| if count == usize::MAX { "no limit".into() } else { count.to_string() };
    let pairs =
        |(name, value): (&String, &String)| if value.is_empty() { name.clone() } else { format!("{name}={value}") };
    let of_tres = |(term, weight): (&String, &f64)| Some(format!("{}={weight}", term.strip_prefix("tres/")?));
    match key {
        "PriorityWeightAge" => ("the weight of a job's age", weight("age")),
        "PriorityWeightAssoc" => ("the weight of association priorities", weight("assoc")),
        "PriorityWeightFairshare" => ("the weight of fairshare", weight("fairshare")),
        "PriorityWeightJobSize" => ("the weight of a job's size", weight("jobsize")),
        "PriorityWeightPartition" => ("the weight of the partition", weight("partition")),
        "PriorityWeightQOS" => ("the weight of the QOS", weight("qos")),
        "PriorityWeightTRES" => ("the weights of TRES", joined(settings.priority_weights.iter().filter_map(of_tres))),
        "PriorityFlags" => ("the priority flags", joined(&settings.flags)),
        "PriorityDecayHalfLife" => ("the half-life of usage", time(settings.half_life)),
        "PriorityCalcPeriod" => ("the time between two calculations of priority", time(settings.calc_period)),
        "PriorityUsageResetPeriod" => {
            ("the period of usage resets", joined(settings.reset_period.map(crate::output::prose::period_name)))
        }
        "PriorityMaxAge" => ("the wait that gives full age points", time(Ageing::of(settings).longest)),
        "PriorityFavorSmall" => ("favouring small jobs", yes_or_no(rules.favors_small)),
        "PriorityType" => ("the priority plugin", if settings.basic_priority { "basic" } else { "multifactor" }.into()),
        "FairShareDampeningFactor" => ("the dampening of fairshare", settings.dampening.to_string()),
        "SchedulerType" => ("backfill", yes_or_no(!rules.is_builtin)),
        "SchedulerParameters" => ("the scheduler's parameters", joined(rules.scheduler_parameters.iter().map(pairs))),
        "SelectType" => ("sharing of nodes", yes_or_no(!settings.gives_whole_nodes(&Partition::default()))),
        "PreemptType" => {
            let by = |kind| if kind == PreemptType::Qos { "by QOS" } else { "by tier" };
            ("preemption", joined(rules.preempt_type.map(by)))
        }
        "PreemptMode" => ("the mode of preemption", format!("{:?}", rules.preempt_mode).to_lowercase()),
        "AccountingStorageEnforce" => ("what Slurm enforces", joined(&settings.enforce)),
        "Licenses" => ("the licences", joined(rules.licenses.iter().map(|(name, count)| format!("{name}={count}")))),
        "default_queue_depth" => ("the jobs that the main scheduler tries", most(parameters.queue_depth - 1)),
        "bf_interval" => ("the time between two cycles of backfill", time(parameters.backfill_interval.unwrap_or(0))),
        "bf_window" => ("how far backfill looks ahead", time(parameters.window)),
        "bf_resolution" => ("the steps of backfill's plan", time(parameters.resolution)),
        "bf_max_job_test" => ("the jobs that backfill tries", most(parameters.most_tested)),
        "bf_max_job_user" => ("the jobs that backfill tries for each user", most(parameters.most_for_a_user)),
        "bf_max_job_part" => ("the jobs that backfill tries in each partition", most(parameters.most_for_a_partition)),
        "bf_max_job_array_resv" => {
            ("the tasks of an array that backfill plans for", parameters.most_for_an_array.to_string())
        }
        "bf_min_age_reserve" => ("the wait before a job reserves nodes", time(parameters.least_age_to_reserve)),
        "bf_min_prio_reserve" => ("the priority that reserves nodes", parameters.least_priority_to_reserve.to_string()),
        _ => ("", String::new()),
    }
}

pub fn of_cluster(own: &Settings, key: &str, value: &str) -> String {
    let mut changed = own.clone();
    if slurm_conf::set(&mut changed, key, value).is_err() {
        changed.rules.scheduler_parameters.insert(key.into(), value.into());
    }
    match [own, &changed].map(|settings| cluster_setting(settings, key)) {
        [("", _), _] => format!("{key}={value}"),
        [(what, today), (_, new)] => format!("{what} set to {new} (today {today})"),
    }
}

/// What a partition's key sets, and its value there.
fn partition_setting(own: &Partition, key: &str) -> (&'static str, String) {
    let count = |count: Option<i64>| joined(count.map(|count| count.to_string()));
    let allowed = |names: &BTreeSet<String>| if names.is_empty() { "all".into() } else { joined(names) };
    match key {
        "PriorityTier" => ("the tier", count(own.rules.tier.or(Some(1)))),
        "PriorityJobFactor" => ("the priority", count(own.rules.job_factor.or(Some(1)))),
        "PreemptMode" => {
            let mode = own.rules.preempt_mode.map_or("the cluster's".into(), |mode| format!("{mode:?}"));
            ("the mode of preemption", mode.to_lowercase())
        }
        "LLN" => ("spreading of jobs", yes_or_no(own.rules.is_lln)),
        "State" => ("the state", format!("{:?}", own.rules.state).to_lowercase()),
        "MaxTime" => ("the longest time limit", time(own.max_time.map_or(0, |seconds| seconds.max(MINUTE)))),
        "MinNodes" => ("the fewest nodes for a job", count(own.min_nodes.or(Some(1)))),
        "MaxNodes" => ("the most nodes for a job", count(own.max_nodes)),
        "QOS" => ("the QOS", joined(&own.qos)),
        "AllowAccounts" => ("the allowed accounts", allowed(&own.accounts.allow)),
        "DenyAccounts" => ("the denied accounts", joined(&own.accounts.deny)),
        "AllowQos" => ("the allowed QOS", allowed(&own.job_qos.allow)),
        "DenyQos" => ("the denied QOS", joined(&own.job_qos.deny)),
        _ => ("sharing of nodes", yes_or_no(!own.whole_nodes)),
    }
}

pub fn of_partition(own: &Settings, name: &str, key: &str, value: &str) -> String {
    let Some(today) = own.partitions.get(name) else {
        return if key == "Nodes" {
            format!("a new partition {name} on {value}")
        } else {
            format!("{key}={value} in {name}")
        };
    };
    if key == "Nodes" {
        let nodes = if value.is_empty() { "no nodes".into() } else { format!("the nodes {value}") };
        return format!(
            "{nodes} in the partition {name} (today {})",
            joined(today.nodes.iter().map(|kind| &kind.names))
        );
    }
    let mut changed = own.clone();
    let new = slurm_conf::set_in_partition(&mut changed, name, key, value, &[])
        .map_or(value.into(), |()| partition_setting(&changed.partitions[name], key).1);
    let (what, today) = partition_setting(today, key);
    format!("{what} in the partition {name} set to {new} (today {today})")
}

/// `32 CPUs and 128,000 MiB`
fn hardware(kind: &NodeKind) -> String {
    let has = [CPU, MEM, GPU].into_iter().filter(|tres| kind.tres.count(tres) > 0);
    listed(&has.map(|tres| quantity(tres, kind.tres.count(tres))).collect::<Vec<_>>())
}

pub fn of_nodes(own: &Settings, kinds: &[NodeKind]) -> String {
    let known = BTreeMap::from_iter(named_nodes(&own.partitions));
    let each = |kind: &NodeKind| {
        let (names, count) = (&kind.names, kind.count as usize);
        match hostlist::expand(names).and_then(|all| known.get(all.first()?)) {
            _ if kind.tres.count(CPU) == 0 => format!("{} taken out ({names})", counted(count, "node")),
            Some(old) if old.tres == kind.tres => format!("other features or weights for {names}"),
            Some(old) => format!("{} in {names} (today {})", hardware(kind), hardware(old)),
            None => format!("{} of {} ({names})", counted(count, "new node"), hardware(kind)),
        }
    };
    listed(&kinds.iter().map(each).collect::<Vec<_>>())
}
