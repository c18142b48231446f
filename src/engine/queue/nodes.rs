//! The cluster's nodes by name, what a job needs of them, and what a running job holds on each.

use foldhash::{HashMap, HashSet};

use super::ask::Ask;
use super::jobs::{Job, JobLayout};
use crate::model::hostlist;
use crate::model::request::Per;
use crate::model::settings::{NodeKind, Partition, Settings, named_nodes};
use crate::model::tres::{CPU, GPU, MEM, NODE, Tres};
use crate::policy::limits::nodes::meets;
use crate::policy::scheduler::nodes::{Node, NodeAllocation, NodeSet, Resources, Shape};

/// The memory of a node on which Slurm does not manage it.
const PLENTY: i64 = 1 << 40;
/// `rebalance` looks no further for room.
const MOST_NODES_SEARCHED: usize = 200;

pub struct NodeMap<'a> {
    settings: &'a Settings,
    pub nodes: Vec<Node>,
    places: HashMap<String, usize>,
    /// By partition.
    kinds: HashMap<&'a str, Vec<(&'a NodeKind, NodeSet)>>,
}

fn resources(tres: &Tres) -> Resources {
    Resources { cpus: tres.count(CPU), memory: tres.count(MEM), gpus: tres.count(GPU) }
}

fn each(total: i64, nodes: i64) -> i64 {
    (total + nodes - 1) / nodes
}

impl<'a> NodeMap<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let named = named_nodes(&settings.partitions);
        let node = |(_, kind): &(_, &NodeKind)| Node {
            capacity: Resources {
                memory: kind.tres.get(MEM).filter(|_| !kind.shares_memory).unwrap_or(PLENTY),
                ..resources(&kind.tres)
            },
            weight: kind.weight,
            cpus_per_unit: kind.cpus_per_unit.max(1),
        };
        let nodes = named.iter().map(node).collect();
        let places = named.into_iter().map(|(name, _)| name).zip(0..).collect();
        let mut map = Self { settings, nodes, places, kinds: HashMap::default() };
        for (name, partition) in &settings.partitions {
            map.kinds.insert(name, partition.nodes.iter().map(|kind| (kind, map.set(&kind.names))).collect());
        }
        map
    }

    /// The known nodes of a host list.
    pub fn set(&self, list: &str) -> NodeSet {
        hostlist::expand(list).into_iter().flatten().filter_map(|name| self.places.get(&name).copied()).collect()
    }

    pub fn of_partition(&self, name: &str) -> NodeSet {
        self.kinds.get(name).into_iter().flatten().flat_map(|(_, nodes)| nodes.iter()).collect()
    }

    /// The partition's nodes that have what `tres` needs on each of `nodes`, with the most CPUs and the fewest of any.
    fn allowed(&self, ask: &Ask, partition: &str, tres: &Tres, nodes: i64) -> (NodeSet, [i64; 2]) {
        let (mut allowed, mut most, mut fewest) = (NodeSet::default(), 0, i64::MAX);
        for (kind, own) in self.kinds.get(partition).into_iter().flatten() {
            let mut gres = tres.iter().filter(|(name, _)| name.starts_with("gres/"));
            if gres.all(|(name, count)| kind.tres.count(name) >= each(count, nodes)) && meets(kind, &ask.constraints) {
                allowed.add_all(own);
                (most, fewest) = (most.max(kind.tres.count(CPU)), fewest.min(kind.tres.count(CPU)));
            }
        }
        allowed.remove_all(&self.set(ask.option("exclude").unwrap_or_default()));
        let named = ask.option("nodelist").map(|list| self.set(list)).filter(|named| named.count() >= nodes);
        (named.unwrap_or(allowed), [most, fewest])
    }

    pub fn shape(&self, ask: &Ask, layout: JobLayout, name: &str, partition: &Partition) -> Shape {
        let tres = Tres::from_stored(&ask.tres);
        let (asked, mut min_nodes) = (resources(&tres), tres.count(NODE).max(1));
        let takes_whole_nodes = layout.takes_whole_nodes
            || ask.option("exclusive") == Some("")
            || self.settings.gives_whole_nodes(partition);
        if asked.gpus > 0 {
            // `--gpus` without `--nodes` is recorded as a request for one node.
            let most_gpus = partition.nodes.iter().map(|kind| kind.tres.count(GPU)).fold(1, i64::max);
            let fewest = each(asked.gpus, most_gpus);
            if !takes_whole_nodes && (fewest > min_nodes || layout.spreads) {
                return self.with_spread_gpus(ask, layout, name, fewest.max(min_nodes));
            }
            min_nodes = min_nodes.max(fewest).max(layout.nodes.into());
        }
        let (allowed, [largest, smallest]) = self.allowed(ask, name, &tres, min_nodes);
        let given = |given: u32, asked: i64| if takes_whole_nodes || given == 0 { asked } else { given.into() };
        if takes_whole_nodes && largest == smallest {
            min_nodes = min_nodes.max(layout.nodes.into());
        }
        let (cpus, memory) = (given(layout.cpus, asked.cpus).max(min_nodes), given(layout.memory, asked.memory));
        let has_free_tasks =
            ask.number("ntasks") > Some(1) && ask.option("nodes").is_none() && ask.option("ntasks-per-node").is_none();
        let spreads = ((has_free_tasks || layout.spreads) && asked.gpus == 0) || cpus > largest * min_nodes;
        let default = partition.default_memory.or(self.settings.default_memory).filter(|amount| amount.per == Per::Cpu);
        let is_per_cpu = spreads || default.is_some_and(|default| default.count.saturating_mul(cpus) == memory);
        let cpus_per_task =
            ask.number("cpus-per-task").filter(|count| (1..=cpus).contains(count) && cpus % count == 0).unwrap_or(1);
        let node_cpus = if spreads { cpus_per_task } else { each(cpus, min_nodes) };
        let memory_per_cpu = if is_per_cpu { memory / cpus } else { 0 };
        let memory = if is_per_cpu { memory_per_cpu * node_cpus } else { each(memory, min_nodes) };
        Shape {
            allowed,
            min_nodes,
            cpus,
            each_node: Resources { cpus: node_cpus, memory, gpus: each(given(layout.gpus, asked.gpus), min_nodes) },
            cpus_per_task: if node_cpus % cpus_per_task == 0 { cpus_per_task } else { 1 },
            memory_per_cpu,
            takes_whole_nodes,
            is_spread_out: partition.rules.is_lln || self.settings.rules.is_lln,
            ..Shape::default()
        }
    }

    /// For a job whose GPUs may lie on any nodes. Its CPUs and memory go with each GPU if they can, or else with each node.
    fn with_spread_gpus(&self, ask: &Ask, layout: JobLayout, partition: &str, min_nodes: i64) -> Shape {
        let tres = Tres::from_stored(&ask.tres);
        let asked = resources(&tres);
        let (cpus, memory) = (asked.cpus.max(layout.cpus.into()).max(1), asked.memory.max(layout.memory.into()));
        let goes_with_gpus = cpus % asked.gpus == 0;
        let parts = if goes_with_gpus { asked.gpus } else { min_nodes.max(layout.nodes.into()) };
        let each_node = Resources { cpus: each(cpus, parts), memory: memory / parts, gpus: 1 };
        Shape {
            allowed: self.allowed(ask, partition, &tres, asked.gpus).0,
            min_nodes,
            cpus,
            each_node,
            spread_gpus: asked.gpus,
            each_gpu: if goes_with_gpus { each_node } else { Resources::default() },
            ..Shape::default()
        }
    }

    /// Where a running job's resources lie. The database gives only their sum, so each node gets a part in proportion
    /// to the CPUs that are still `free` on it. Where the records name no nodes, it gets any that hold its `shape`.
    pub fn allocation(&self, job: &Job, shape: Option<&Shape>, free: &mut [Resources]) -> NodeAllocation {
        let (nodes, mut left) = (self.set(&job.node_list), resources(&Tres::from_stored(&job.held)));

        let placed =
            shape.filter(|_| nodes.count() == 0).and_then(|shape| shape.place(&self.nodes, free, &shape.allowed));
        let mut allocation = placed.unwrap_or_default();
        allocation.iter().for_each(|&(node, held)| free[node].add(held, -1));
        let mut room: i64 = nodes.iter().map(|node| free[node].cpus.max(1)).sum();
        for (index, node) in nodes.iter().enumerate() {
            let part = |amount: i64| amount * free[node].cpus.max(1) / room;
            let held = Resources {
                cpus: part(left.cpus),
                memory: part(left.memory),
                gpus: each(left.gpus, nodes.count() - index as i64),
            };

            room -= free[node].cpus.max(1);
            left.add(held, -1);
            free[node].add(held, -1);
            allocation.push((node, held));
        }
        allocation
    }
}

/// `allocation` guesses, and can overbook one node while it leaves room on another. This moves resources off the
/// overbooked nodes, along chains of jobs that have nodes in common, to wherever there is room.
pub fn rebalance(mut allocations: Vec<&mut NodeAllocation>, free: &mut [Resources]) {
    allocations.retain(|allocation| allocation.len() > 1);
    let mut jobs_on = HashMap::<usize, Vec<(usize, usize)>>::default();
    for (job, allocation) in allocations.iter().enumerate() {
        for (place, &(node, _)) in allocation.iter().enumerate() {
            jobs_on.entry(node).or_default().push((job, place));
        }
    }
    let parts: [fn(&mut Resources) -> &mut i64; 3] = [|all| &mut all.cpus, |all| &mut all.memory, |all| &mut all.gpus];
    for part in parts {
        for overbooked in 0..free.len() {
            while *part(&mut free[overbooked]) < 0 {
                // Each node that is reached, with the step that leads there: from which, by which job, and its two places.
                let (mut reached, mut next, mut seen) = (vec![(overbooked, 0, 0, 0, 0)], 0, HashSet::default());
                while next < reached.len().min(MOST_NODES_SEARCHED) && *part(&mut free[reached[next].0]) <= 0 {
                    for &(job, from) in jobs_on.get(&reached[next].0).into_iter().flatten() {
                        if *part(&mut allocations[job][from].1) > 1 && seen.insert(job) {
                            reached.extend(
                                allocations[job].iter().enumerate().map(|(to, &(node, _))| (node, next, job, from, to)),
                            );
                        }
                    }
                    next += 1;
                }
                let Some(&(roomy, ..)) = reached.get(next).filter(|(node, ..)| *part(&mut free[*node]) > 0) else {
                    break;
                };
                let chain =
                    std::iter::successors(Some(next), |&step| Some(reached[step].1).filter(|&before| before > 0));
                let chain: Vec<_> = chain.map(|step| reached[step]).collect();
                let movable = chain.iter().map(|&(_, _, job, from, _)| *part(&mut allocations[job][from].1) - 1);
                let amount = movable.fold((-*part(&mut free[overbooked])).min(*part(&mut free[roomy])), i64::min);
                for (_, _, job, from, to) in chain {
                    *part(&mut allocations[job][from].1) -= amount;
                    *part(&mut allocations[job][to].1) += amount;
                }
                *part(&mut free[overbooked]) += amount;
                *part(&mut free[roomy]) -= amount;
            }
        }
    }
}
