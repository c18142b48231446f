//! What a job needs of the nodes. The database has no task layout, so that comes from the job's command line, or
//! else from what like jobs were given.

use foldhash::HashMap;

use super::jobs::{Ask, Job};
use crate::model::request::Per;
use crate::model::settings::{NodeKind, Partition, Settings, named_nodes};
use crate::model::tres::{CPU, GPU, MEM, NODE, Tres};
use crate::model::{Text, hostlist};
use crate::policy::limits::nodes::meets;
use crate::policy::scheduler::nodes::{Node, NodeAllocation, NodeSet, Resources, Shape};

/// The memory of a node on which Slurm does not manage it.
const PLENTY: i64 = 1 << 40;

/// What the runs of like jobs show.
#[derive(Clone, Copy, Default)]
struct Layout {
    /// Some got more nodes than they asked for.
    spreads: bool,
    /// Some got whole nodes, with more than twice the CPUs that they asked for.
    takes_whole_nodes: bool,
}

pub struct Shaper<'a> {
    settings: &'a Settings,
    pub nodes: Vec<Node>,
    places: HashMap<String, usize>,
    /// By partition.
    kinds: HashMap<&'a str, Vec<(&'a NodeKind, NodeSet)>>,
    layouts: HashMap<Likeness, Layout>,
}

/// Like jobs have the same user, partitions, TRES and options, whatever their time limits and QOS.
type Likeness = [Text; 4];

fn likeness(ask: &Ask) -> Likeness {
    [&ask.user, &ask.partitions, &ask.tres, &ask.options].map(Text::clone)
}

fn resources(tres: &Tres) -> Resources {
    Resources { cpus: tres.count(CPU), memory: tres.count(MEM), gpus: tres.count(GPU) }
}

fn each(total: i64, nodes: i64) -> i64 {
    (total + nodes - 1) / nodes
}

impl<'a> Shaper<'a> {
    /// It learns from the runs of `started`.
    pub fn new<'j>(settings: &'a Settings, started: impl Iterator<Item = &'j Job>) -> Self {
        let named = named_nodes(&settings.partitions);
        let node = |(_, kind): &(_, &NodeKind)| Node {
            capacity: Resources { memory: kind.tres.get(MEM).unwrap_or(PLENTY), ..resources(&kind.tres) },
            weight: kind.weight,
            cpus_per_unit: kind.cpus_per_unit.max(1),
        };
        let nodes = named.iter().map(node).collect();
        let places = named.into_iter().map(|(name, _)| name).zip(0..).collect();
        let mut shaper = Self { settings, nodes, places, kinds: HashMap::default(), layouts: HashMap::default() };
        for (name, partition) in &settings.partitions {
            shaper.kinds.insert(name, partition.nodes.iter().map(|kind| (kind, shaper.set(&kind.names))).collect());
        }
        for job in started.filter(|job| job.held != job.ask.tres) {
            let [asked, held] = [&job.ask.tres, &job.held].map(|tres| Tres::from_stored(tres));
            let whole: i64 = shaper.set(&job.node_list).iter().map(|node| shaper.nodes[node].capacity.cpus).sum();
            let layout = shaper.layouts.entry(likeness(&job.ask)).or_default();
            layout.spreads |= held.count(NODE) > asked.count(NODE).max(1);
            layout.takes_whole_nodes |= held.count(CPU) == whole && whole > 2 * asked.count(CPU);
        }
        shaper
    }

    /// The known nodes of a host list.
    pub fn set(&self, list: &str) -> NodeSet {
        hostlist::expand(list).into_iter().flatten().filter_map(|name| self.places.get(&name).copied()).collect()
    }

    pub fn of_partition(&self, name: &str) -> NodeSet {
        self.kinds.get(name).into_iter().flatten().flat_map(|(_, nodes)| nodes.iter()).collect()
    }

    pub fn shape(&self, ask: &Ask, name: &str, partition: &Partition) -> Shape {
        let (tres, layout) =
            (Tres::from_stored(&ask.tres), self.layouts.get(&likeness(ask)).copied().unwrap_or_default());
        let (all, min_nodes) = (resources(&tres), tres.count(NODE).max(1));
        let (mut allowed, mut largest) = (NodeSet::default(), 0);
        for (kind, nodes) in self.kinds.get(name).into_iter().flatten() {
            let mut gres = tres.iter().filter(|(name, _)| name.starts_with("gres/"));
            if gres.all(|(name, count)| kind.tres.count(name) >= each(count, min_nodes))
                && meets(kind, &ask.constraints)
            {
                allowed.add_all(nodes);
                largest = largest.max(kind.tres.count(CPU));
            }
        }
        allowed.remove_all(&self.set(ask.option("exclude").unwrap_or_default()));
        if let Some(named) =
            ask.option("nodelist").map(|list| self.set(list)).filter(|named| named.count() >= min_nodes)
        {
            allowed = named;
        }
        let cpus = all.cpus.max(min_nodes);
        let has_free_tasks =
            ask.number("ntasks") > Some(1) && ask.option("nodes").is_none() && ask.option("ntasks-per-node").is_none();
        let spreads = has_free_tasks || layout.spreads || cpus > largest * min_nodes;
        let default = partition.default_memory.or(self.settings.default_memory).filter(|amount| amount.per == Per::Cpu);
        let is_per_cpu = spreads || default.is_some_and(|default| default.count.saturating_mul(cpus) == all.memory);
        let cpus_per_task =
            ask.number("cpus-per-task").filter(|count| (1..=cpus).contains(count) && cpus % count == 0).unwrap_or(1);
        let node_cpus = if spreads { cpus_per_task } else { each(cpus, min_nodes) };
        let memory_per_cpu = if is_per_cpu { all.memory / cpus } else { 0 };
        let memory = if is_per_cpu { memory_per_cpu * node_cpus } else { each(all.memory, min_nodes) };
        Shape {
            allowed,
            min_nodes,
            cpus,
            each_node: Resources { cpus: node_cpus, memory, gpus: each(all.gpus, min_nodes) },
            cpus_per_task: if node_cpus % cpus_per_task == 0 { cpus_per_task } else { 1 },
            memory_per_cpu,
            takes_whole_nodes: layout.takes_whole_nodes
                || ask.option("exclusive") == Some("")
                || self.settings.gives_whole_nodes(partition),
            is_spread_out: partition.rules.is_lln || self.settings.rules.is_lln,
        }
    }

    /// Where a running job's resources lie. The database gives only their sum, so each node gets a part in proportion
    /// to the CPUs that are still `free` on it.
    pub fn allocation(&self, job: &Job, free: &mut [Resources]) -> NodeAllocation {
        let (nodes, mut left) = (self.set(&job.node_list), resources(&Tres::from_stored(&job.held)));
        let mut allocation = NodeAllocation::new();
        for (index, node) in nodes.iter().enumerate() {
            let room: i64 = nodes.iter().skip(index).map(|node| free[node].cpus.max(1)).sum();
            let part = |amount: i64| amount * free[node].cpus.max(1) / room;
            let held = Resources {
                cpus: part(left.cpus),
                memory: part(left.memory),
                gpus: each(left.gpus, nodes.count() - index as i64),
            };
            left.add(held, -1);
            free[node].add(held, -1);
            allocation.push((node, held));
        }
        allocation
    }
}
