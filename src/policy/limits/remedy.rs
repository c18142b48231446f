//! Single changes that let a request start. Each is tried against every limit.

use std::collections::BTreeSet;

use super::Controller;
use super::placement::divided_up;
use super::rules::Bound;
use super::verdict::{Assessment, LimitVerdict};
use crate::model::Text;
use crate::model::request::{Per, Request, is_gpu};
use crate::model::settings::Partition;
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE};

/// A size of a job that its owner can choose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dimension {
    Minutes,
    Cpus,
    CpusPerTask,
    Gpus,
    Nodes,
    /// In MiB for each node.
    Memory,
    ArrayTasks,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RequestChange {
    /// Each of these is empty if it stays.
    Route {
        account: Text,
        partition: Text,
        qos: Text,
    },
    Size(Dimension, i64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Remedy {
    pub change: RequestChange,
    /// Of the changed request; better than that of the request itself.
    pub outcome: Assessment,
}

impl Dimension {
    const ALL: [Self; 7] =
        [Self::Minutes, Self::Cpus, Self::CpusPerTask, Self::Gpus, Self::Nodes, Self::Memory, Self::ArrayTasks];

    /// 0 if it is not one to change.
    fn of(self, request: &Request, assessment: &Assessment) -> i64 {
        let tres = &assessment.job.tres;
        // Where it is the tasks that do not go on the nodes, a number of CPUs in all would not say what to do.
        let is_misfit = assessment.failed().any(|check| matches!(check.rule.bound, Bound::NodeSize | Bound::Layout));
        let per_task = request.amounts.get(CPU).filter(|cpus| is_misfit && cpus.per == Per::Task && cpus.count > 1);
        match self {
            Self::Minutes => assessment.job.minutes,
            Self::Cpus => per_task.map_or(tres.count(CPU), |_| 0),
            Self::CpusPerTask => per_task.map_or(0, |cpus| cpus.count),
            Self::Gpus => tres.count(GPU),
            Self::Nodes => tres.count(NODE),
            Self::Memory => tres.count(MEM) / tres.count(NODE).max(1),
            Self::ArrayTasks => request.array_tasks.unwrap_or(1),
        }
    }

    /// `nodes` are those that the job has now.
    fn set(self, request: &Request, nodes: i64, size: i64) -> Request {
        let mut request = request.clone();
        let mut set_for_job = |is_meant: fn(&str) -> bool, usual: &str| {
            let old = request.amounts.iter().find(|(name, _)| is_meant(name));
            let name = old.map_or(usual.into(), |(name, _)| name.clone());
            // What was bound to a node or a task must not come to fit only by spreading over more nodes.
            if old.is_some_and(|(_, amount)| amount.per != Per::Job) || request.tasks_per_node.is_some() {
                request.most_nodes.get_or_insert(nodes);
            }
            request.amounts.retain(|name, _| !is_meant(name));
            request.set(&name, size, Per::Job);
        };
        match self {
            Self::Minutes => request.minutes = Some(size),
            Self::Cpus => set_for_job(|name| name == CPU, CPU),
            Self::CpusPerTask => request.set(CPU, size, Per::Task),
            Self::Gpus => set_for_job(is_gpu, GPU),
            Self::Nodes => (request.nodes, request.most_nodes) = (Some(size), None),
            Self::Memory => request.set(MEM, size, Per::Node),
            Self::ArrayTasks => request.array_tasks = Some(size),
        }
        request
    }
}

impl Controller<'_> {
    /// Those that start at once come first.
    pub fn remedies(&self, request: &Request, assessment: &Assessment) -> Vec<Remedy> {
        if assessment.verdict == LimitVerdict::Fits {
            return Vec::new();
        }
        let mut request = request.clone();
        // Slurm works billing out anew for a changed job.
        request.amounts.remove(BILLING);
        let mut remedies = self.other_routes(&request, assessment);
        for dimension in Dimension::ALL.into_iter().filter(|_| assessment.refusal.is_none()) {
            for goal in [LimitVerdict::Fits, LimitVerdict::Waits] {
                let resized = self.resized(&request, assessment, dimension, goal);
                remedies.extend(resized.filter(|remedy| remedy.outcome.verdict == goal && goal < assessment.verdict));
            }
        }
        remedies.extend(self.on_more_nodes(&request, assessment));
        remedies.sort_by_key(|remedy| remedy.outcome.verdict);
        remedies
    }

    /// The largest size at which the job does as well as `goal`, or the size that a minimum asks for.
    fn resized(&self, request: &Request, now: &Assessment, dimension: Dimension, goal: LimitVerdict) -> Option<Remedy> {
        let nodes = now.job.tres.count(NODE);
        let with = |size| self.assess(&dimension.set(request, nodes, size));
        let is_too_large =
            |size| with(size).checks.iter().any(|check| check.verdict > goal && !check.rule.bound.is_minimum());
        let (mut passes, mut fails) = (0, dimension.of(request, now));
        if let Some(minimum) = now.failed().find(|check| check.rule.bound.is_minimum()) {
            passes = match (dimension, minimum.rule.tres.as_str()) {
                (Dimension::Cpus, CPU) | (Dimension::Nodes, NODE) | (Dimension::Gpus, GPU) => minimum.rule.value,
                (Dimension::Memory, MEM) => divided_up(minimum.rule.value, nodes),
                _ => return None,
            };
            fails = passes;
        }
        while fails - passes > 1 {
            let middle = passes + (fails - passes) / 2;
            *(if is_too_large(middle) { &mut fails } else { &mut passes }) = middle;
        }
        (passes > 0).then(|| Remedy { change: RequestChange::Size(dimension, passes), outcome: with(passes) })
    }

    /// For a job that does not go on as few nodes as it asks for.
    fn on_more_nodes(&self, request: &Request, now: &Assessment) -> Option<Remedy> {
        now.job.misfit.as_ref().and(request.most_nodes)?;
        let outcome = self.assess(&Request { most_nodes: None, ..request.clone() });
        let change = RequestChange::Size(Dimension::Nodes, outcome.job.tres.count(NODE));
        (outcome.verdict < now.verdict).then_some(Remedy { change, outcome })
    }

    /// Another QOS, partition or account; two of these together only if no one alone will do.
    fn other_routes(&self, request: &Request, now: &Assessment) -> Vec<Remedy> {
        let own = self.associations_of(&request.user).unwrap_or_default();
        let accounts: BTreeSet<&Text> = own.iter().map(|&node| &self.tree.association(node).account).collect();
        // A partition is not advised where sfair cannot tell whether the job may go there.
        let is_known = |own: &Partition| own.faults.is_empty() && own.rules.unknown_size.is_none();
        let known = self.settings.partitions.iter().filter(|(_, partition)| is_known(partition));
        let mut partitions: BTreeSet<&Text> = known.map(|(name, _)| name).collect();
        partitions.insert(&now.partition);
        let mut found = Vec::new();
        for account in accounts {
            for &partition in &partitions {
                let Some(assoc) = self.association(&request.user, account, partition) else { continue };
                for qos in self.granted_qos(assoc) {
                    let (account, partition) = (account.clone(), partition.clone());
                    found.push(self.rerouted(request, Request { account, partition, qos, ..request.clone() }));
                }
            }
        }
        let rank = |(changes, remedy): &(usize, Remedy)| (remedy.outcome.verdict, *changes);
        let best = found.iter().map(rank).min().filter(|(verdict, _)| *verdict < now.verdict);
        found.into_iter().filter(|route| Some(rank(route)) == best).map(|(_, remedy)| remedy).collect()
    }

    /// The remedy that `changed` is, and how many options it takes.
    fn rerouted(&self, request: &Request, changed: Request) -> (usize, Remedy) {
        let node = self.association(&changed.user, &changed.account, &changed.partition);
        let implied_qos =
            node.filter(|_| request.qos.is_empty()).map_or(request.qos.clone(), |node| self.default_qos(node));
        let [account, partition, qos] = [
            (&changed.account, &request.account),
            (&changed.partition, &request.partition),
            (&changed.qos, &implied_qos),
        ]
        .map(|(new, old)| if new == old { Text::default() } else { new.clone() });
        let changes = [&account, &partition, &qos].iter().filter(|name| !name.is_empty()).count();
        (changes, Remedy { change: RequestChange::Route { account, partition, qos }, outcome: self.assess(&changed) })
    }
}
