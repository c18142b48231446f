//! Whether a partition's nodes could hold a job if they were all idle, and how few of them would do.

use std::cmp::Reverse;

use super::rules::{Bound, tres_rank};
use crate::model::Text;
use crate::model::hostlist;
use crate::model::request::{Per, Request, TresAmount, is_gpu};
use crate::model::settings::NodeKind;
use crate::model::tres::{CPU, MEM, NODE, Tres};

/// What a job asks of the nodes.
pub struct Demand<'a> {
    pub request: &'a Request,
    pub least_nodes: i64,
    /// What each of its nodes must have, however widely it is spread.
    pub on_each: Tres,
    /// Its own, or else the default.
    pub memory: TresAmount,
    /// The CPUs that it takes for each that it asks for, under `MaxMemPerCPU`.
    pub cpu_factor: i64,
    pub takes_whole_nodes: bool,
}

pub struct Placement<'a> {
    pub nodes: i64,
    /// The kinds of node that the job can use.
    usable: Vec<&'a NodeKind>,
}

/// Why no choice of nodes holds a job.
#[derive(Debug, Clone, PartialEq)]
pub struct Misfit {
    pub bound: Bound,
    /// Empty for tasks.
    pub tres: Text,
    pub requested: i64,
    pub most: i64,
}

/// An amount that the job's nodes must make up between them.
struct Sum<'a> {
    /// Empty for tasks.
    tres: &'a str,
    wanted: i64,
}

/// Some nodes, and what they leave lacking of each `Sum`.
struct Choice {
    nodes: i64,
    lacking: Vec<i64>,
}

impl Placement<'_> {
    /// What the job's nodes have of `tres` at the least, since Slurm may pick any that it can use.
    pub fn whole(&self, tres: &str) -> Option<i64> {
        let mut kinds = self.usable.clone();
        kinds.sort_by_key(|kind| kind.tres.get(tres));
        let each = kinds.iter().flat_map(|kind| std::iter::repeat_n(kind.tres.get(tres), kind.count as usize));
        each.take(self.nodes as usize).flatten().reduce(i64::saturating_add)
    }

    /// The least that any usable node has of something.
    pub fn least(&self, of: fn(&NodeKind) -> i64) -> i64 {
        self.usable.iter().map(|kind| of(kind)).min().unwrap_or(1).max(1)
    }
}

pub(super) fn divided_up(count: i64, by: i64) -> i64 {
    if count > 0 { (count - 1) / by.max(1) + 1 } else { 0 }
}

fn is_on_nodes(tres: &str) -> bool {
    [CPU, MEM].contains(&tres) || tres.starts_with("gres/")
}

/// What one node has of `tres`.
fn has(kind: &NodeKind, tres: &str) -> i64 {
    // Where slurm.conf names no type, gres.conf may.
    let untyped = || {
        let (name, _) = tres.split_once(':')?;
        let is_type = |other: &str| other.split_once(':').is_some_and(|(other, _)| other == name);
        kind.tres.get(name).filter(|_| !kind.tres.iter().any(|(other, _)| is_type(other)))
    };
    kind.tres.get(tres).or_else(untyped).unwrap_or(if tres == MEM { i64::MAX } else { 0 })
}

impl Demand<'_> {
    pub fn place<'k>(&self, kinds: &'k [NodeKind]) -> Result<Placement<'k>, Misfit> {
        let mut needs: Vec<(&str, i64)> = self.on_each.iter().filter(|(tres, _)| is_on_nodes(tres)).collect();
        needs.sort_by_key(|(tres, _)| tres_rank(tres));
        let required: Vec<&NodeKind> = kinds.iter().filter(|kind| self.requires(kind)).collect();
        for &(tres, requested) in &needs {
            let of_required = required.iter().map(|kind| has(kind, tres)).min();
            let most = of_required.or(kinds.iter().map(|kind| has(kind, tres)).max()).unwrap_or(0);
            if requested > most {
                return Err(Misfit { bound: Bound::NodeSize, tres: tres.into(), requested, most });
            }
        }
        let mut usable: Vec<&NodeKind> =
            kinds.iter().filter(|kind| needs.iter().all(|&(tres, needed)| has(kind, tres) >= needed)).collect();
        if self.takes_whole_nodes && self.memory.per == Per::Cpu {
            // The job is given memory for every CPU of its nodes, so they must have that much.
            let (first, needed) =
                (usable.first().copied(), |kind| has(kind, CPU).saturating_mul(self.memory.count) / self.cpu_factor);
            usable.retain(|kind| needed(kind) <= has(kind, MEM));
            if let Some(kind) = first.filter(|_| usable.is_empty()) {
                return Err(Misfit {
                    bound: Bound::Layout,
                    tres: MEM.into(),
                    requested: needed(kind),
                    most: has(kind, MEM),
                });
            }
        }
        let misfit = |tres: &str, requested, most| Misfit { bound: Bound::Layout, tres: tres.into(), requested, most };
        let sums = self.sums();
        // Each node must get some of every sum.
        let caps = sums.iter().map(|sum| sum.wanted).chain(self.request.most_nodes);
        let most_nodes = caps.fold(usable.iter().map(|kind| kind.count).sum(), i64::min);
        if most_nodes < self.least_nodes {
            return Err(misfit(NODE, self.least_nodes, most_nodes));
        }
        let choices: Vec<Choice> = sums.iter().map(|first| self.choose(&usable, &sums, first, most_nodes)).collect();
        let enough = choices.iter().filter(|choice| choice.lacking.iter().all(|&lacking| lacking == 0));
        if let Some(nodes) = enough.map(|choice| choice.nodes).min() {
            return Ok(Placement { nodes, usable });
        }
        // Best to name is a sum that is lacking even on the nodes that were chosen for it.
        let on_own_nodes = choices.iter().enumerate().map(|(index, choice)| choice.lacking[index]);
        let on_others = choices.iter().flat_map(|choice| choice.lacking.iter().copied());
        match sums.iter().cycle().zip(on_own_nodes.chain(on_others)).find(|(_, lacking)| *lacking > 0) {
            Some((sum, lacking)) => Err(misfit(sum.tres, sum.wanted, sum.wanted - lacking)),
            None => Ok(Placement { nodes: self.least_nodes, usable }),
        }
    }

    /// Whether `--nodelist` names one of these nodes, and the job takes all that it names.
    fn requires(&self, kind: &NodeKind) -> bool {
        let listed = &self.request.node_needs.required;
        let takes_all = !listed.is_empty() && listed.len() as i64 <= self.least_nodes;
        takes_all && hostlist::expand(&kind.names).iter().flatten().any(|name| listed.contains(name))
    }

    fn sums(&self) -> Vec<Sum<'_>> {
        let amounts = self.request.amounts.iter();
        let for_job = amounts.filter(|(tres, amount)| amount.per == Per::Job && amount.count > 0 && is_on_nodes(tres));
        let tasks = self.request.spread_tasks().map(|wanted| Sum { tres: "", wanted });
        tasks.into_iter().chain(for_job.map(|(tres, amount)| Sum { tres, wanted: amount.count })).collect()
    }

    /// Takes the nodes with the most room for `first`, until nothing is lacking or no more may be taken.
    fn choose(&self, kinds: &[&NodeKind], sums: &[Sum], first: &Sum, most_nodes: i64) -> Choice {
        let mut kinds = kinds.to_vec();
        kinds.sort_by_cached_key(|kind| Reverse((self.room(kind, first.tres), has(kind, CPU))));
        let mut choice = Choice { nodes: 0, lacking: sums.iter().map(|sum| sum.wanted).collect() };
        for kind in kinds {
            let rooms: Vec<i64> = sums.iter().map(|sum| self.room(kind, sum.tres)).collect();
            let needed = choice.lacking.iter().zip(&rooms).map(|(&lacking, &room)| divided_up(lacking, room));
            let needed = needed.fold(self.least_nodes - choice.nodes, i64::max);
            let taken = needed.min(kind.count).min(most_nodes - choice.nodes);
            choice.nodes += taken;
            for (lacking, room) in choice.lacking.iter_mut().zip(rooms) {
                *lacking = (*lacking - room.saturating_mul(taken)).max(0);
            }
        }
        choice
    }

    /// How much of `tres`, or how many tasks, one node can give the job, each with all that goes with it.
    fn room(&self, kind: &NodeKind, tres: &str) -> i64 {
        let allowed_by = |amount: Option<&TresAmount>, per: Per, supply: i64| {
            let each = amount.filter(|amount| amount.per == per);
            each.and_then(|each| supply.checked_div(each.count)).unwrap_or(i64::MAX)
        };
        let by_memory = |per| allowed_by(Some(&self.memory), per, has(kind, MEM));
        let amounts = &self.request.amounts;
        match tres {
            "" => {
                let each = amounts.iter().map(|(tres, each)| allowed_by(Some(each), Per::Task, self.room(kind, tres)));
                let needs = &self.request.node_needs;
                let on = |each: Option<i64>, places: i64| {
                    each.filter(|_| places > 0).map(|each| each.saturating_mul(places))
                };
                let on_cores = on(needs.tasks_per_core, kind.sockets.saturating_mul(kind.cores_per_socket));
                let on_sockets = on(needs.tasks_per_socket, kind.sockets);
                each.chain(self.request.tasks_per_node)
                    .chain(on_cores)
                    .chain(on_sockets)
                    .fold(self.room(kind, CPU), i64::min)
            }
            CPU => (has(kind, CPU) / self.cpu_factor).min(by_memory(Per::Cpu)),
            _ if is_gpu(tres) => {
                let by_cpus = allowed_by(amounts.get(CPU), Per::Gpu, self.room(kind, CPU));
                has(kind, tres).min(by_cpus).min(by_memory(Per::Gpu))
            }
            _ => has(kind, tres),
        }
    }
}
