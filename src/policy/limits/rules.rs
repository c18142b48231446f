//! The limits that bind a route, after precedence, in the order in which slurmctld tries them.

use super::counters::{Quantity, Scope};
use super::{Controller, Route};
use crate::model::Text;
use crate::model::limits::Limit::{self, *};
use crate::model::limits::Limits;
use crate::model::qos::Qos;
use crate::model::request::Per;
use crate::model::tree::AssocIndex;
use crate::model::tres::{BILLING, CPU, MEM, NODE};
use crate::policy::billing;

/// Within one QOS or association, slurmctld tries limits in this order.
const ORDER: [Limit; 26] = [
    GrpSubmitJobs,
    MaxSubmitJobs,
    MaxSubmitJobsPerAccount,
    MaxSubmitJobsPerUser,
    GrpJobs,
    GrpWall,
    MaxJobs,
    MaxJobsPerAccount,
    MaxJobsPerUser,
    MaxWallDurationPerJob,
    GrpTRESMins,
    GrpTRES,
    GrpTRESRunMins,
    MaxTRESMinsPerJob,
    MaxTRESPerJob,
    MaxTRESPerNode,
    MinTRESPerJob,
    MaxTRESPerAccount,
    MaxTRESPerUser,
    MaxTRESRunMinsPerAccount,
    MaxTRESRunMinsPerUser,
    GrpJobsAccrue,
    MaxJobsAccrue,
    MaxJobsAccruePerAccount,
    MaxJobsAccruePerUser,
    MaxTRESRunMins,
];

/// A limit of accounting, or one of a partition's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    Accounting(Limit),
    /// All that the partition's nodes have.
    Size,
    /// The most that any one of its nodes has.
    NodeSize,
    /// What its nodes can give a job that is laid out as this one is.
    Layout,
    MinNodes,
    MaxNodes,
    MaxTime,
    MaxMemPerNode,
}

impl Bound {
    /// As `sacctmgr` or slurm.conf names it.
    pub fn name(self) -> String {
        match self {
            Self::Accounting(limit) => format!("{limit:?}"),
            Self::Size => "TRES".into(),
            other => format!("{other:?}"),
        }
    }

    pub fn quantity(self) -> Quantity {
        match self {
            Self::Accounting(limit) => Quantity::of(limit),
            Self::Size | Self::Layout | Self::MinNodes | Self::MaxNodes => Quantity::JobTres,
            Self::MaxTime => Quantity::JobTime,
            Self::NodeSize | Self::MaxMemPerNode => Quantity::JobTresPerNode,
        }
    }

    pub fn is_minimum(self) -> bool {
        matches!(self, Self::Accounting(MinTRESPerJob) | Self::MinNodes)
    }
}

/// Where a limit is set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LimitSource {
    Partition(Text),
    PartitionQos(Text),
    JobQos(Text),
    Association(AssocIndex),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub bound: Bound,
    /// Empty for limits on jobs and on time.
    pub tres: Text,
    /// With any `LimitFactor` or `Relative` applied.
    pub value: i64,
    pub source: LimitSource,
    /// Absent for a partition's limits, and for a limit on each user when no user is meant.
    pub scope: Option<Scope>,
    /// The limits of lower precedence that this one sets aside.
    pub replaces: Vec<(LimitSource, i64)>,
}

impl Rule {
    pub(super) fn new(bound: Bound, tres: &str, value: i64, source: LimitSource, scope: Option<Scope>) -> Self {
        Self { bound, tres: tres.into(), value, source, scope, replaces: Vec::new() }
    }

    /// Whether both are the same limit, whatever each sets aside.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.bound, &self.tres, self.value, &self.scope) == (other.bound, &other.tres, other.value, &other.scope)
    }

    /// Whether this QOS limit stands in for `other`, which has lower precedence. It does so even if it is looser.
    fn overrides(&self, other: &Self) -> bool {
        let (Bound::Accounting(own), Bound::Accounting(theirs)) = (self.bound, other.bound) else { return false };
        let is_counterpart = matches!(
            (own, theirs),
            (MaxJobsPerAccount | MaxJobsPerUser, MaxJobs)
                | (MaxJobsAccruePerAccount | MaxJobsAccruePerUser, MaxJobsAccrue)
                | (MaxSubmitJobsPerAccount | MaxSubmitJobsPerUser, MaxSubmitJobs)
        );
        (own == theirs || is_counterpart)
            && self.tres == other.tres
            && !matches!(self.source, LimitSource::Association(_))
    }
}

/// Slurm's order of TRES: the built-in ones, then the site's.
pub fn tres_rank(name: &str) -> usize {
    [CPU, MEM, "energy", NODE, BILLING].iter().position(|known| *known == name).unwrap_or(usize::MAX)
}

/// The values of one limit, by TRES.
fn values(limits: &Limits, limit: Limit) -> impl Iterator<Item = (&str, i64)> {
    limits.per_tres(limit).into_iter().flat_map(|tres| tres.iter()).chain(limits.count(limit).map(|count| ("", count)))
}

/// Whether it is one of the `Grp` limits.
pub fn is_group(limit: Limit) -> bool {
    limit < MaxJobs
}

impl Controller<'_> {
    /// Every limit in force on `route`: the partition's, each QOS's, then the associations' from the user up.
    pub fn rules(&self, route: &Route) -> Vec<Rule> {
        let binding = self.binding_qos(route);
        let factor = binding.iter().find_map(|qos| qos.limit_factor).filter(|&factor| factor > 0.0);
        let of_qos = binding.iter().flat_map(|qos| self.qos_rules(qos, route));
        let of_tree =
            self.tree.path_up(route.assoc).flat_map(|assoc| self.association_rules(assoc, route.assoc, factor));
        let mut rules = self.partition_rules(route);
        for rule in of_qos.chain(of_tree) {
            match rules.iter_mut().find(|earlier| earlier.overrides(&rule)) {
                Some(earlier) => earlier.replaces.push((rule.source, rule.value)),
                None => rules.push(rule),
            }
        }
        rules
    }

    /// What has been used of a rule; `None` for limits on a single job.
    pub fn used(&self, rule: &Rule) -> Option<i64> {
        self.counters.read(rule.scope.as_ref()?, rule.bound.quantity(), &rule.tres)
    }

    fn partition_rules(&self, route: &Route) -> Vec<Rule> {
        let Some(partition) = self.partition(&route.partition) else { return Vec::new() };
        let unless = |flag, value: Option<i64>| value.filter(|_| !self.has_qos_flag(route, flag));
        let memory = partition.max_memory.or(self.settings.max_memory).filter(|most| most.per == Per::Node);
        let limits = [
            (Bound::MinNodes, NODE, unless("PartitionMinNodes", partition.min_nodes)),
            (Bound::MaxNodes, NODE, unless("PartitionMaxNodes", partition.max_nodes)),
            (Bound::MaxTime, "", unless("PartitionTimeLimit", partition.max_time.map(|seconds| seconds / 60))),
            (Bound::MaxMemPerNode, MEM, memory.map(|most| most.count)),
        ];
        let source = || LimitSource::Partition(route.partition.clone());
        limits
            .into_iter()
            .filter_map(|(bound, tres, value)| Some(Rule::new(bound, tres, value?, source(), None)))
            .collect()
    }

    fn qos_rules(&self, qos: &Qos, route: &Route) -> Vec<Rule> {
        let (name, payer) = (&qos.name, self.tree.association(route.assoc));
        let source = if *name == route.qos { LimitSource::JobQos } else { LimitSource::PartitionQos };
        let mut rules = Vec::new();
        for limit in ORDER.into_iter().filter(|limit| qos.limits.0.contains_key(limit)) {
            let scope = match limit {
                MaxJobsPerAccount
                | MaxJobsAccruePerAccount
                | MaxSubmitJobsPerAccount
                | MaxTRESPerAccount
                | MaxTRESRunMinsPerAccount => Some(Scope::QosAccount(name.clone(), payer.account.clone())),
                _ if is_group(limit) => Some(Scope::Qos(name.clone())),
                _ => payer.is_user().then(|| Scope::QosUser(name.clone(), payer.user.clone())),
            };
            let mut values: Vec<_> = values(&qos.limits, limit).collect();
            values.sort_by_key(|(tres, _)| tres_rank(tres));
            for (tres, value) in values {
                let is_percent = limit.is_per_tres() && qos.has_flag("Relative");
                let value = if is_percent { self.percent_of(qos, tres, value) } else { Some(value) };
                let rule =
                    |value| Rule::new(Bound::Accounting(limit), tres, value, source(name.clone()), scope.clone());
                rules.extend(value.map(rule));
            }
        }
        rules
    }

    /// A `Relative` QOS's limits on TRES, minutes too, are percentages of its partition, or else of the cluster.
    /// `None` if that size is not known.
    pub fn percent_of(&self, qos: &Qos, tres: &str, percent: i64) -> Option<i64> {
        let total = match self.partition_under(&qos.name) {
            Some(partition) if partition.size.is_empty() => return None,
            Some(partition) if tres == BILLING => {
                billing::weighted(&partition.size, &partition.billing_weights, self.settings) as i64
            }
            Some(partition) => partition.size.count(tres),
            None => self.cluster.capacity(tres).take_while(|(held, _)| held.from <= self.at).last()?.1 as i64,
        };
        Some(total.saturating_mul(percent.min(100)) / 100)
    }

    /// The `Grp` limits of `assoc` and, if it is the `payer`, the others that it has or inherits.
    fn association_rules(&self, assoc: AssocIndex, payer: AssocIndex, factor: Option<f64>) -> Vec<Rule> {
        let mut rules = Vec::new();
        for limit in ORDER.into_iter().filter(|&limit| is_group(limit) || assoc == payer) {
            let mut found: Vec<(&str, i64, AssocIndex)> = Vec::new();
            for up in self.tree.path_up(assoc).take(if is_group(limit) { 1 } else { usize::MAX }) {
                for (tres, value) in values(&self.tree.association(up).limits, limit) {
                    if found.iter().all(|(nearer, ..)| *nearer != tres) {
                        found.push((tres, value, up));
                    }
                }
            }
            found.sort_by_key(|(tres, ..)| tres_rank(tres));
            let scope =
                (is_group(limit) || self.tree.association(assoc).is_user()).then_some(Scope::Association(assoc));
            let factor = factor.filter(|_| matches!(limit, GrpTRES | MaxTRESPerJob));
            rules.extend(found.into_iter().map(|(tres, value, set_on)| {
                let value = factor.map_or(value, |factor| (value as f64 * factor) as i64);
                Rule::new(Bound::Accounting(limit), tres, value, LimitSource::Association(set_on), scope.clone())
            }));
        }
        rules
    }

    /// The limits that a partition's nodes put on `wanted` TRES.
    pub fn size_rules<'t>(&self, name: &str, wanted: impl Iterator<Item = &'t str>) -> Vec<Rule> {
        let Some(size) = self.partition(name).map(|partition| &partition.size).filter(|size| !size.is_empty()) else {
            return Vec::new();
        };
        let is_known = |tres: &&str| match *tres {
            // 1 MiB a node is slurm.conf's default, where memory is not managed.
            MEM => size.count(MEM) > size.count(NODE),
            tres => self.settings.partitions.values().any(|other| other.size.get(tres).is_some()),
        };
        let mut wanted: Vec<&str> = wanted.filter(is_known).collect();
        wanted.sort_by_key(|&tres| (tres == MEM, tres_rank(tres)));
        let rule = |tres| Rule::new(Bound::Size, tres, size.count(tres), LimitSource::Partition(name.into()), None);
        wanted.into_iter().map(rule).collect()
    }
}
