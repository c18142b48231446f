//! A job's priority under `priority/multifactor`: a weighted sum of terms.

use std::ops::{Index, IndexMut};

use super::formula::levels::{inherited, ratio};
use crate::model::cluster::Cluster;
use crate::model::settings::{Settings, named_nodes};
use crate::model::time::{DAY, MINUTE, Time};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{CPU, NODE, Tres};

const DEFAULT_MAX_AGE: i64 = 7 * DAY;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Age,
    Association,
    Fairshare,
    Size,
    Partition,
    Qos,
    Tres,
    /// Its points are the nice value with the other sign.
    Nice,
    /// What the priority that Slurm stored at submission had beyond the other terms.
    Unexplained,
}

impl Term {
    pub const ALL: [Self; 9] = [
        Self::Age,
        Self::Association,
        Self::Fairshare,
        Self::Size,
        Self::Partition,
        Self::Qos,
        Self::Tres,
        Self::Nice,
        Self::Unexplained,
    ];

    pub fn name(self) -> &'static str {
        ["age", "association", "fairshare", "size", "partition", "qos", "tres", "nice", "unexplained"][self as usize]
    }
}

/// Each term of one priority, weighted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Points([f64; Term::ALL.len()]);

impl Points {
    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn priority(&self) -> i64 {
        priority(self.sum())
    }

    /// The term in which these are furthest ahead of `other`, if they are ahead in any.
    pub fn lead_over(&self, other: &Self) -> Option<Term> {
        let lead = |term: Term| self[term] - other[term];
        Term::ALL.into_iter().filter(|&term| lead(term) > 0.0).max_by(|&a, &b| lead(a).total_cmp(&lead(b)))
    }
}

impl Index<Term> for Points {
    type Output = f64;
    fn index(&self, term: Term) -> &f64 {
        &self.0[term as usize]
    }
}

impl IndexMut<Term> for Points {
    fn index_mut(&mut self, term: Term) -> &mut f64 {
        &mut self.0[term as usize]
    }
}

/// Slurm cuts off the fraction once, at the end. A priority of 0 would mean that the job is held.
pub fn priority(points: f64) -> i64 {
    points.clamp(1.0, u32::MAX.into()) as i64
}

/// What a job brings to its priority in one partition.
pub struct JobInPartition<'a> {
    pub assoc: Option<AssocIndex>,
    pub partition: &'a str,
    pub qos: &'a str,
    pub tres: &'a Tres,
    /// slurmctld's latest figure for the job's CPUs. For a job that takes whole nodes it is more than was asked for.
    pub cpus: i64,
    /// In seconds.
    pub time_limit: Option<i64>,
    pub nice: i64,
}

/// How waiting adds to a priority.
#[derive(Debug, Clone, Copy)]
pub struct Ageing {
    pub weight: f64,
    /// `PriorityMaxAge`, in seconds.
    pub longest: i64,
}

impl Ageing {
    pub fn of(settings: &Settings) -> Self {
        Self { weight: settings.weight("age"), longest: settings.rules.max_age.unwrap_or(DEFAULT_MAX_AGE) }
    }

    pub fn points(self, seconds: i64) -> f64 {
        self.weight * (seconds.max(0) as f64 / self.longest.max(1) as f64).min(1.0)
    }
}

/// The weights, and what each term is measured against, at one instant.
pub struct Multifactor<'a> {
    cluster: &'a Cluster,
    settings: &'a Settings,
    at: Time,
    /// The cluster's nodes and CPUs, down or not.
    size: (f64, f64),
    /// By association.
    association_factors: Vec<f64>,
    top_job_factor: i64,
    top_qos_priority: i64,
}

impl<'a> Multifactor<'a> {
    pub fn new(cluster: &'a Cluster, tree: &Tree, at: Time) -> Self {
        let settings = cluster.settings.at(at);
        let all_qos = cluster.qos.values().map(|history| history.at(at)).filter(|qos| !qos.deleted);
        let job_factors = settings.partitions.values().map(|partition| partition.rules.job_factor.unwrap_or(1));
        Self {
            cluster,
            settings,
            at,
            size: cluster_size(cluster, at).unwrap_or_default(),
            association_factors: association_factors(settings, tree),
            top_job_factor: job_factors.fold(1, i64::max),
            top_qos_priority: all_qos.filter_map(|qos| qos.priority).fold(0, i64::max),
        }
    }

    /// The terms that stay the same while the job waits: all but age and fairshare.
    pub fn fixed_points(&self, job: &JobInPartition) -> Points {
        let (settings, partition) = (self.settings, self.settings.partitions.get(job.partition));
        let scaled =
            |kind, own: i64, top: i64| if is_raw(settings, kind) { own as f64 } else { ratio(own as f64, top as f64) };
        let job_factor = partition.and_then(|partition| partition.rules.job_factor).unwrap_or(1);
        let qos_priority = self.cluster.qos.get(job.qos).and_then(|history| history.at(self.at).priority).unwrap_or(0);
        let mut points = Points::default();
        points[Term::Association] =
            settings.weight("assoc") * job.assoc.map_or(0.0, |assoc| self.association_factors[assoc]);
        points[Term::Size] = settings.weight("jobsize") * self.size_factor(job);
        points[Term::Partition] = settings.weight("partition") * scaled("PART", job_factor, self.top_job_factor);
        points[Term::Qos] = settings.weight("qos") * scaled("QOS", qos_priority, self.top_qos_priority);
        for (name, weight) in &settings.priority_weights {
            if let Some(tres) = name.strip_prefix("tres/") {
                let kinds = partition.iter().filter(|_| tres == CPU).flat_map(|partition| &partition.nodes);
                let specialised: i64 = kinds.map(|kind| kind.count * kind.specialised_cpus).sum();
                let own_total = partition.map_or(0, |partition| partition.size.count(tres) - specialised);
                let total = settings.rules.licenses.get(tres).copied().unwrap_or(own_total);
                points[Term::Tres] += weight * scaled("TRES", job.tres.count(tres), total);
            }
        }
        points[Term::Nice] = (-job.nice) as f64;
        points
    }

    fn size_factor(&self, job: &JobInPartition) -> f64 {
        let (all_nodes, all_cpus) = self.size;
        let (nodes, cpus) = (job.tres.count(NODE).max(1) as f64, job.cpus as f64);
        let large = if self.settings.has_flag("SMALL_RELATIVE_TO_TIME") {
            let of_partition = || self.settings.partitions.get(job.partition)?.max_time;
            let minutes =
                job.time_limit.or_else(of_partition).map_or(f64::INFINITY, |limit| (limit / MINUTE).max(1) as f64);
            ratio(cpus.max(ratio(nodes * all_cpus, all_nodes)) / minutes, all_cpus)
        } else if cpus > 0.0 {
            ratio(nodes, all_nodes).midpoint(ratio(cpus, all_cpus))
        } else {
            ratio(nodes, all_nodes)
        };
        (if self.settings.rules.favors_small { 1.0 - large } else { large }).clamp(0.0, 1.0)
    }
}

/// By association.
pub fn association_factors(settings: &Settings, tree: &Tree) -> Vec<f64> {
    let own: Vec<Option<i64>> = tree.indexes().map(|assoc| tree.association(assoc).priority).collect();
    if is_raw(settings, "ASSOC") {
        tree.indexes().map(|assoc| inherited(tree, &own, assoc).unwrap_or(0) as f64).collect()
    } else {
        super::priority::factors(tree, &own)
    }
}

fn is_raw(settings: &Settings, kind: &str) -> bool {
    settings
        .flags
        .iter()
        .filter_map(|flag| flag.strip_prefix("NO_NORMAL_"))
        .any(|named| named == kind || named == "ALL")
}

/// The cluster's nodes and CPUs: from slurmdbd's events, or else from the nodes that the partitions name.
pub fn cluster_size(cluster: &Cluster, at: Time) -> Option<(f64, f64)> {
    let event = cluster.sizes.iter().rfind(|event| event.start <= at).filter(|event| event.tres.count(NODE) > 0);
    let of_event = event.map(|event| (event.tres.count(NODE) as f64, event.tres.count(CPU) as f64));
    of_event.or_else(|| {
        let nodes = named_nodes(&cluster.settings.at(at).partitions);
        (!nodes.is_empty())
            .then(|| (nodes.len() as f64, nodes.iter().map(|(_, kind)| kind.tres.count(CPU) as f64).sum()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::History;
    use crate::model::qos::Qos;
    use crate::model::records::Event;
    use crate::model::settings::Partition;
    use crate::model::tiny;

    /// For 2 of 10 nodes and 40 of 100 CPUs, for 20 minutes, with every weight 100.
    fn points(edit: impl Fn(&mut Settings)) -> [f64; 5] {
        let mut cluster = tiny::cluster("a=1 ann@a=1");
        cluster.sizes.push(Event { tres: Tres::from_stored("cpu=100,node=10"), ..Event::default() });
        for (name, priority) in [("low", 5), ("high", 20)] {
            cluster.qos.insert(name.into(), History::constant(Qos { priority: Some(priority), ..Qos::default() }));
        }
        for settings in cluster.settings.values_mut() {
            settings.priority_weights =
                ["jobsize", "partition", "qos", "tres/cpu"].map(|name| (name.into(), 100.0)).into();
            for (name, factor) in [("p", 3), ("q", 4)] {
                let mut partition = Partition { size: Tres::from_stored("cpu=80"), ..Partition::default() };
                partition.rules.job_factor = Some(factor);
                settings.partitions.insert(name.into(), partition);
            }
            edit(settings);
        }
        let tres = &Tres::from_stored("cpu=40,node=2");
        let job =
            JobInPartition { assoc: None, partition: "p", qos: "low", tres, cpus: 40, time_limit: Some(1200), nice: 7 };
        let points = Multifactor::new(&cluster, &cluster.roster.tree_at(Time(0)), Time(0)).fixed_points(&job);
        [Term::Size, Term::Partition, Term::Qos, Term::Tres, Term::Nice].map(|term| (points[term] * 1e6).round() / 1e6)
    }

    #[test]
    fn each_term_is_a_part_of_the_largest_unless_a_flag_says_otherwise() {
        let flag = |flag: &'static str| move |settings: &mut Settings| settings.flags.extend([flag.into()]);
        assert_eq!(points(|_| {}), [30.0, 75.0, 25.0, 50.0, -7.0]);
        assert_eq!(points(flag("NO_NORMAL_QOS")), [30.0, 75.0, 500.0, 50.0, -7.0]);
        assert_eq!(points(flag("NO_NORMAL_ALL")), [30.0, 300.0, 500.0, 4000.0, -7.0]);
        assert_eq!(points(flag("SMALL_RELATIVE_TO_TIME"))[0], 2.0);
        assert_eq!(points(|settings| settings.rules.favors_small = true)[0], 70.0);
    }

    #[test]
    fn age_stops_at_its_maximum_and_a_priority_is_at_least_1() {
        let ageing = Ageing { weight: 1000.0, longest: 400 };
        assert_eq!([-5, 100, 9000].map(|seconds| ageing.points(seconds)), [0.0, 250.0, 1000.0]);
        assert_eq!([-20.0, 99.9].map(priority), [1, 99]);
    }
}
