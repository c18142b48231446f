//! What a request comes to, once the partition's defaults have filled it in.

use super::access::Refusal;
use super::counters::Quantity;
use super::placement::{Demand, Misfit, Placement, divided_up};
use super::rules::{Bound, LimitSource, Rule};
use super::{Controller, Route};
use crate::model::limits::Limit;
use crate::model::request::{Per, Request, TresAmount, UNLIMITED_MINUTES, is_gpu};
use crate::model::settings::{NodeKind, Partition};
use crate::model::time::MINUTE;
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE, Tres};
use crate::policy::billing;

/// A job as limits see it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LimitedJob {
    pub tres: Tres,
    pub minutes: i64,
    /// What it asks for itself. sbatch tries this against limits, before defaults and nodes can add to it.
    pub(super) asked_cpus: i64,
    /// What `MaxMemPerNode` is tried against: memory for each GPU does not count, and the default does in its place.
    pub(super) bounded_memory: i64,
    pub(super) misfit: Option<Misfit>,
    /// Why its options leave it no node.
    pub(super) refusal: Option<Refusal>,
}

/// What each of the partition's nodes has of `tres`, where its totals allow that they are alike.
pub fn node_share(partition: &Partition, tres: &str) -> Option<i64> {
    let (total, nodes) = (partition.size.get(tres)?, partition.size.get(NODE)?);
    let is_managed = tres != MEM || total > nodes;
    (is_managed && total.checked_rem(nodes)? == 0).then(|| total / nodes)
}

impl Controller<'_> {
    /// `denies` is whether a QOS of the job has `DenyOnLimit`.
    pub fn shape(&self, request: &Request, route: &Route, rules: &[Rule], denies: bool) -> LimitedJob {
        let unknown = Partition::default();
        let partition = self.partition(&route.partition).unwrap_or(&unknown);
        let (asked, request) = (request, &self.with_gpu_defaults(request, partition));
        let least = least_nodes(request, partition);
        // Slurm has found nodes for a job that it accepted, and does not record how its tasks lie on them.
        let candidates = if request.is_submitted { Ok(Vec::new()) } else { self.candidates(request, partition) };
        let kinds = candidates.as_deref().ok().filter(|kinds| !kinds.is_empty());
        let placement = kinds.map(|kinds| self.demand(request, partition, kinds, least).place(kinds));
        let totals = |request: &Request| match &placement {
            Some(Ok(placement)) => self.totals_on(request, partition, placement),
            _ => self.totals_on_average_nodes(request, partition, least),
        };
        let mut tres = totals(request);
        let mut bounded = request.clone();
        bounded.amounts.retain(|name, amount| name != MEM || amount.per != Per::Gpu);
        if tres.get(BILLING).is_none() {
            tres.add(BILLING, billing::weighted(&tres, &partition.billing_weights, self.settings) as i64);
        }
        let [default, most] = [partition.default_time, partition.max_time].map(|time| time.map(|time| time / MINUTE));
        let asked_cpus = self.totals(asked, &unknown, least, tasks(asked, least), |_| None).count(CPU);
        let count = |name: &str| if name == CPU { asked_cpus } else { tres.count(name) };
        let minutes = request.minutes.or(default).or_else(|| minutes_from_limits(rules, count, denies)).or(most);
        LimitedJob {
            tres,
            minutes: minutes.unwrap_or(UNLIMITED_MINUTES),
            asked_cpus,
            bounded_memory: totals(&bounded).count(MEM),
            misfit: placement.and_then(Result::err),
            refusal: candidates.err(),
        }
    }

    /// `DefCpuPerGPU` and `DefMemPerGPU` go before the other defaults, for a job that has GPUs.
    fn with_gpu_defaults(&self, request: &Request, partition: &Partition) -> Request {
        let (mut request, own, general) = (request.clone(), partition.rules.per_gpu, self.settings.rules.per_gpu);
        if !request.is_submitted && request.amounts.iter().any(|(name, amount)| is_gpu(name) && amount.count > 0) {
            for (tres, default) in [(CPU, own.cpus.or(general.cpus)), (MEM, own.memory.or(general.memory))] {
                let Some(count) = default else { continue };
                request.amounts.entry(tres.into()).or_insert(TresAmount { count, per: Per::Gpu });
            }
        } else {
            request.amounts.retain(|_, amount| amount.per != Per::Gpu);
        }
        request
    }

    /// The memory of a job that names none. 0 for each node is all that the node has.
    pub fn default_memory(&self, partition: &Partition) -> TresAmount {
        partition.default_memory.or(self.settings.default_memory).unwrap_or(TresAmount { count: 0, per: Per::Node })
    }

    fn memory(&self, request: &Request, partition: &Partition) -> TresAmount {
        request.amounts.get(MEM).copied().unwrap_or_else(|| self.default_memory(partition))
    }

    fn max_mem_per_cpu(&self, partition: &Partition) -> Option<i64> {
        partition.max_memory.or(self.settings.max_memory).filter(|most| most.per == Per::Cpu).map(|most| most.count)
    }

    fn demand<'r>(
        &self,
        request: &'r Request,
        partition: &Partition,
        kinds: &[NodeKind],
        least_nodes: i64,
    ) -> Demand<'r> {
        let mut thinnest = request.clone();
        for amount in thinnest.amounts.values_mut().filter(|amount| amount.per == Per::Job) {
            amount.count = amount.count.min(1);
        }
        let memory = self.memory(request, partition);
        let most = self.max_mem_per_cpu(partition).filter(|_| memory.per == Per::Cpu);
        let smallest = kinds.iter().filter_map(|kind| kind.tres.get(MEM)).min();
        let whole = |tres: &str| smallest.filter(|_| tres == MEM);
        Demand {
            request,
            least_nodes,
            on_each: self.totals(&thinnest, partition, 1, request.tasks_per_node.unwrap_or(1), whole),
            memory,
            takes_whole_nodes: request.whole_nodes || self.settings.gives_whole_nodes(partition),
            cpu_factor: most.map_or(1, |most| divided_up(memory.count, most).max(1)),
        }
    }

    /// With the CPUs that the job is given beyond those it uses: Slurm gives out whole cores, or whole sockets.
    fn totals_on(&self, request: &Request, partition: &Partition, on: &Placement) -> Tres {
        let totals =
            |request| self.totals(request, partition, on.nodes, tasks(request, on.nodes), |tres| on.whole(tres));
        let (threads, unit) = (on.least(|kind| kind.cpus_per_core), on.least(|kind| kind.cpus_per_unit));
        let used_threads = request.node_needs.threads_per_core.unwrap_or(threads).min(threads);
        let mut tres = totals(request);
        let used = tres.count(CPU);
        let on_cores = divided_up(used, used_threads).saturating_mul(threads);
        let held = divided_up(on_cores, unit).max(on.nodes).saturating_mul(unit);
        tres.add(CPU, held - used);
        let memory = self.memory(request, partition);
        if memory.per == Per::Cpu {
            let paid_for = held / threads * used_threads;
            tres.add(MEM, memory.count.saturating_mul((paid_for - used).max(0)));
        }
        tres
    }

    fn totals_on_average_nodes(&self, request: &Request, partition: &Partition, least: i64) -> Tres {
        let tasks = tasks(request, least);
        let on = |nodes: i64| {
            let whole = |tres: &str| node_share(partition, tres).map(|each| each.saturating_mul(nodes));
            self.totals(request, partition, nodes, tasks, whole)
        };
        let tres = on(least);
        if request.nodes.is_some() { tres } else { on(nodes_needed(request, partition, &tres, tasks).max(least)) }
    }

    /// `whole` says what the job's nodes have of a TRES, where that is known.
    fn totals(
        &self,
        request: &Request,
        partition: &Partition,
        nodes: i64,
        tasks: i64,
        whole: impl Fn(&str) -> Option<i64>,
    ) -> Tres {
        let total = |amount: TresAmount, so_far: &Tres| {
            amount.count.saturating_mul(match amount.per {
                Per::Job => 1,
                Per::Node => nodes,
                Per::Task => tasks,
                Per::Cpu => so_far.count(CPU),
                Per::Gpu => so_far.count(GPU),
            })
        };
        let takes_whole = request.whole_nodes || self.settings.gives_whole_nodes(partition);
        let mut tres = Tres::default();
        tres.add(NODE, nodes);
        for (name, amount) in request.amounts.iter().filter(|(name, _)| ![CPU, MEM].contains(&name.as_str())) {
            tres.add_typed(name, total(*amount, &tres));
        }
        let cpus = match request.amounts.get(CPU) {
            Some(amount) if amount.per == Per::Gpu => total(*amount, &tres).max(tasks),
            Some(amount) => total(*amount, &tres),
            None => tasks,
        };
        let cpus = cpus.max(nodes.saturating_mul(request.node_needs.cpus.unwrap_or(1)));
        tres.add(CPU, cpus.max(whole(CPU).filter(|_| takes_whole).unwrap_or(0)));
        let memory = self.memory(request, partition);
        if let Some(mib) = if memory.count == 0 { whole(MEM) } else { Some(total(memory, &tres)) } {
            tres.add(MEM, mib);
        }
        // More memory than MaxMemPerCPU allows is paid for with more CPUs.
        if let Some(most) = self.max_mem_per_cpu(partition).filter(|_| memory.per != Per::Gpu) {
            let needed = match memory.per {
                Per::Cpu => tres.count(CPU).saturating_mul(divided_up(memory.count, most)),
                Per::Job => divided_up(tres.count(MEM), most),
                _ => divided_up(divided_up(tres.count(MEM), nodes), most).saturating_mul(nodes),
            };
            tres.add(CPU, (needed - tres.count(CPU)).max(0));
        }
        if let Some(gpus) = whole(GPU).filter(|_| takes_whole) {
            tres.add(GPU, (gpus - tres.get(GPU).unwrap_or(0)).max(0));
        }
        tres
    }
}

/// The time limit of a job without `--time` or a `DefaultTime`. Slurm does not cut it to the partition's `MaxTime`.
///
/// It is the lowest limit on time of the job's QOS, or else the first of its associations'. Under `DenyOnLimit` it is
/// the lowest of them all, and of the limits on TRES-minutes divided by what the job asks for. If the partition allows
/// that time, the job is then shortened to the lowest limit on time as it starts.
fn minutes_from_limits(rules: &[Rule], count: impl Fn(&str) -> i64, denies: bool) -> Option<i64> {
    let mut minutes: Option<i64> = None;
    for rule in rules {
        let Bound::Accounting(limit) = rule.bound else { continue };
        let allowed = match (rule.bound.quantity(), limit) {
            (Quantity::Wall | Quantity::JobTime, _) => Some(rule.value),
            (_, Limit::MaxTRESMinsPerJob | Limit::GrpTRESMins | Limit::GrpTRESRunMins) if denies => {
                rule.value.checked_div(count(&rule.tres))
            }
            _ => None,
        };
        if denies || minutes.is_none() || !matches!(rule.source, LimitSource::Association(_)) {
            minutes = minutes.into_iter().chain(allowed.filter(|&allowed| allowed > 0)).min();
        }
    }
    let of_time = rules.iter().filter(|rule| matches!(rule.bound.quantity(), Quantity::Wall | Quantity::JobTime));
    let is_allowed = of_time.clone().all(|rule| rule.bound != Bound::MaxTime || minutes <= Some(rule.value));
    let lowest = of_time.map(|rule| rule.value).filter(|&value| is_allowed && value > 0);
    minutes.map(|minutes| lowest.fold(minutes, i64::min))
}

fn least_nodes(request: &Request, partition: &Partition) -> i64 {
    let spread = request.tasks.zip(request.tasks_per_node).map(|(tasks, each)| divided_up(tasks, each));
    // sbatch lowers a number of nodes that is above that of the tasks.
    let asked = request.nodes.map(|nodes| nodes.min(request.spread_tasks().unwrap_or(nodes)));
    asked.or(spread.max(partition.min_nodes)).unwrap_or(1)
}

fn tasks(request: &Request, nodes: i64) -> i64 {
    request.tasks.unwrap_or(nodes.saturating_mul(request.tasks_per_node.unwrap_or(1)))
}

/// The fewest average nodes that hold the job. Amounts that are for each node cannot be spread.
fn nodes_needed(request: &Request, partition: &Partition, tres: &Tres, tasks: i64) -> i64 {
    let per = |name: &str| request.amounts.get(name).map(|amount| amount.per);
    let needs = [CPU, MEM, GPU].into_iter().filter(|name| per(name) != Some(Per::Node));
    let needed = needs.filter_map(|name| Some(divided_up(tres.count(name), node_share(partition, name)?))).max();
    let groups = divided_up(tasks, request.tasks_per_node.unwrap_or(1));
    let most = if per(CPU) == Some(Per::Job) { tres.count(CPU) } else { groups };
    needed.unwrap_or(1).min(most).min(partition.size.get(NODE).unwrap_or(1))
}
