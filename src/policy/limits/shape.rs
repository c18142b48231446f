//! What a request comes to, once the partition's defaults have filled it in.

use super::rules::Rule;
use super::{Controller, Route};
use crate::model::request::{Amount, Per, Request, UNLIMITED_MINUTES};
use crate::model::settings::Partition;
use crate::model::time::MINUTE;
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE, Tres};
use crate::policy::billing;
use crate::policy::limits::counters::Gauge;

/// A job as limits see it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub tres: Tres,
    pub minutes: i64,
}

fn divided_up(count: i64, by: i64) -> i64 {
    count.saturating_add(by.max(1) - 1) / by.max(1)
}

/// What each of the partition's nodes has of `tres`, where its totals allow that they are alike.
pub fn node_share(partition: &Partition, tres: &str) -> Option<i64> {
    let (total, nodes) = (partition.size.get(tres)?, partition.size.get(NODE)?);
    let is_managed = tres != MEM || total > nodes;
    (is_managed && total.checked_rem(nodes)? == 0).then(|| total / nodes)
}

impl Controller<'_> {
    pub fn shape(&self, request: &Request, route: &Route, rules: &[Rule]) -> Job {
        let unknown = Partition::default();
        let partition = self.partition(&route.partition).unwrap_or(&unknown);
        let spread = request.tasks.zip(request.tasks_per_node).map(|(tasks, each)| divided_up(tasks, each));
        let least = request.nodes.unwrap_or_else(|| spread.max(partition.min_nodes).unwrap_or(1));
        let tasks = request.tasks.unwrap_or(least.saturating_mul(request.tasks_per_node.unwrap_or(1)));
        let mut tres = self.totals(request, partition, least, tasks);
        if request.nodes.is_none() {
            let nodes = nodes_needed(request, partition, &tres, tasks).max(least);
            tres = self.totals(request, partition, nodes, tasks);
        }
        if tres.get(BILLING).is_none() {
            tres.add(BILLING, billing::weighted(&tres, &partition.billing_weights, self.settings) as i64);
        }
        // Without a default, a job gets the longest time that its limits allow.
        let longest = rules.iter().filter(|rule| rule.bound.gauge() == Gauge::JobTime).map(|rule| rule.value).min();
        let default = partition.default_time.map(|seconds| seconds / MINUTE).or(longest);
        Job { tres, minutes: request.minutes.or(default).unwrap_or(UNLIMITED_MINUTES) }
    }

    /// The memory of a job that names none. 0 for each node is all that the node has.
    pub fn default_memory(&self, partition: &Partition) -> Amount {
        let default = partition.default_memory.or(self.settings.default_memory);
        default.or(partition.max_memory).or(self.settings.max_memory).unwrap_or(Amount { count: 0, per: Per::Node })
    }

    fn totals(&self, request: &Request, partition: &Partition, nodes: i64, tasks: i64) -> Tres {
        let total = |amount: Amount, so_far: &Tres| {
            amount.count.saturating_mul(match amount.per {
                Per::Job => 1,
                Per::Node => nodes,
                Per::Task => tasks,
                Per::Cpu => so_far.count(CPU),
                Per::Gpu => so_far.count(GPU),
            })
        };
        let whole = |tres| node_share(partition, tres).map(|each| each.saturating_mul(nodes));
        let takes_whole = request.whole_nodes || partition.whole_nodes;
        let mut tres = Tres::default();
        tres.add(NODE, nodes);
        for (name, amount) in request.amounts.iter().filter(|(name, _)| ![CPU, MEM].contains(&name.as_str())) {
            tres.add_typed(name, total(*amount, &tres));
        }
        let cpus = request.amounts.get(CPU).map_or(tasks, |amount| total(*amount, &tres)).max(nodes);
        tres.add(CPU, cpus.max(whole(CPU).filter(|_| takes_whole).unwrap_or(0)));
        let memory = request.amounts.get(MEM).copied().unwrap_or_else(|| self.default_memory(partition));
        if let Some(mib) = if memory.count == 0 { whole(MEM) } else { Some(total(memory, &tres)) } {
            tres.add(MEM, mib);
        }
        // More memory than MaxMemPerCPU allows is paid for with more CPUs.
        let most = partition.max_memory.or(self.settings.max_memory);
        if let Some(most) = most.filter(|most| most.per == Per::Cpu) {
            let needed = match memory.per {
                Per::Cpu => tres.count(CPU).saturating_mul(divided_up(memory.count, most.count)),
                Per::Job => divided_up(tres.count(MEM), most.count),
                _ => divided_up(divided_up(tres.count(MEM), nodes), most.count).saturating_mul(nodes),
            };
            tres.add(CPU, (needed - tres.count(CPU)).max(0));
        }
        if let Some(gpus) = whole(GPU).filter(|_| takes_whole) {
            tres.add(GPU, (gpus - tres.get(GPU).unwrap_or(0)).max(0));
        }
        tres
    }
}

/// The fewest nodes that hold the job. Amounts that are for each node cannot be spread.
fn nodes_needed(request: &Request, partition: &Partition, tres: &Tres, tasks: i64) -> i64 {
    let per = |name: &str| request.amounts.get(name).map(|amount| amount.per);
    let needs = [CPU, MEM, GPU].into_iter().filter(|name| per(name) != Some(Per::Node));
    let needed = needs.filter_map(|name| Some(divided_up(tres.count(name), node_share(partition, name)?))).max();
    let most = if per(CPU) == Some(Per::Job) { tres.count(CPU) } else { tasks };
    needed.unwrap_or(1).min(most).min(partition.size.get(NODE).unwrap_or(1))
}
