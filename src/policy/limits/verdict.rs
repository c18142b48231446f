//! Whether a request starts as far as limits go, waits, or can never start.

use super::access::Refusal;
use super::counters::Quantity;
use super::rules::{Bound, LimitSource, Rule};
use super::shape::LimitedJob;
use super::{Controller, Route};
use crate::model::Text;
use crate::model::request::Request;
use crate::model::settings::Enforcement;
use crate::model::time::Time;
use crate::model::tree::Tree;
use crate::model::tres::{CPU, NODE, Tres};

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitVerdict {
    Fits,
    /// Other jobs must end, or a counter must decay or be reset.
    Waits,
    /// Only a change to the job or to the limit helps.
    Never,
}

impl LimitVerdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fits => "fits",
            Self::Waits => "waits",
            Self::Never => "never",
        }
    }
}

impl Refusal {
    pub fn verdict(self) -> LimitVerdict {
        if matches!(self, Self::PartitionDown | Self::PartitionClosed | Self::BelowThreshold) {
            LimitVerdict::Waits
        } else {
            LimitVerdict::Never
        }
    }

    fn reception(self, enforcement: Enforcement) -> Reception {
        match self {
            Self::PartitionDown | Self::BelowThreshold => Reception::Accepted,
            Self::QosNotInPartition | Self::AccountNotInPartition => Reception::beyond_partition(enforcement),
            Self::NodeNotInPartition if enforcement == Enforcement::All => Reception::Refused,
            Self::NeedsReservation | Self::RootOnly if enforcement != Enforcement::No => Reception::Refused,
            Self::NoAssociation | Self::PartitionClosed | Self::NodeNotInPartition | Self::NoSuitedNode => {
                Reception::NotHere
            }
            Self::NeedsReservation | Self::RootOnly | Self::NeedsTime | Self::TimeMinTooLong => Reception::NotHere,
            _ => Reception::Refused,
        }
    }
}

/// What sbatch does with a job, as far as one of its partitions and one of its QOS go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reception {
    Accepted,
    /// It is refused, unless it names another partition or QOS that takes it.
    NotHere,
    /// It is refused, whatever else it names.
    Refused,
}

impl Reception {
    fn beyond_partition(enforcement: Enforcement) -> Self {
        match enforcement {
            Enforcement::No => Self::Accepted,
            Enforcement::Any => Self::NotHere,
            Enforcement::All => Self::Refused,
        }
    }
}

/// One limit against one job, in the limit's own unit.
#[derive(Debug, Clone, PartialEq)]
pub struct LimitCheck {
    pub rule: Rule,
    pub verdict: LimitVerdict,
    pub requested: i64,
    /// Absent for limits on a single job.
    pub used: Option<i64>,
    /// The part of `used` that running jobs may still use, which `safe` enforcement sets aside.
    pub set_aside: i64,
    /// The most that `used` may be for the job to start. `None` if other jobs' use cannot hold it.
    pub room: Option<i64>,
}

impl LimitCheck {
    /// How much of an accounting limit would be taken. Minima and a partition's own limits cannot fill up.
    fn fullness(&self) -> f64 {
        let needed = self.requested.saturating_add(self.used.unwrap_or(0));
        match self.rule.bound {
            bound @ Bound::Accounting(_) if !bound.is_minimum() => needed as f64 / self.rule.value.max(1) as f64,
            _ => 0.0,
        }
    }

    fn stage(&self) -> Stage {
        let too_many_nodes = self.rule.tres == NODE && self.requested > self.rule.value;
        match (self.rule.bound, self.rule.bound.quantity()) {
            (_, Quantity::SubmittedJobs) => Stage::Submission,
            (Bound::Accounting(_), Quantity::RunningJobs | Quantity::Wall | Quantity::JobTime) => Stage::BeforeNodes,
            (Bound::Accounting(_), Quantity::Held | Quantity::JobTres) if too_many_nodes => {
                Stage::NodeCount(self.rule.value)
            }
            (Bound::Accounting(_), _) => Stage::WithNodes,
            _ => Stage::Partition,
        }
    }
}

/// slurmctld goes through these in order, and squeue shows the first limit that a job fails on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Submission,
    Partition,
    BeforeNodes,
    /// The lowest limit on nodes comes first.
    NodeCount(i64),
    WithNodes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assessment {
    pub verdict: LimitVerdict,
    /// If the job names several partitions or QOS: those that it is refused for, or else those that it does best in.
    pub partition: Text,
    pub qos: Text,
    pub job: LimitedJob,
    pub refusal: Option<Refusal>,
    /// The deciding one first: those that never pass, those that wait, then the rest from the fullest.
    pub checks: Vec<LimitCheck>,
    /// What squeue shows meanwhile, if Slurm comes to a limit that only waits before one that never passes.
    pub shown_first: Option<String>,
    pub reception: Reception,
}

impl Assessment {
    /// Whether sbatch would refuse the job now.
    pub fn is_rejected(&self) -> bool {
        self.reception != Reception::Accepted
    }

    pub fn failed(&self) -> impl Iterator<Item = &LimitCheck> {
        self.checks.iter().take_while(|check| check.verdict != LimitVerdict::Fits)
    }

    /// squeue's word; none for a job that fits.
    pub fn reason(&self) -> Option<String> {
        self.refusal.map(|refusal| refusal.reason().into()).or_else(|| Some(self.failed().next()?.rule.reason()))
    }
}

impl Controller<'_> {
    /// `request` must name its account and partition, as it does after `complete`.
    pub fn assess(&self, request: &Request) -> Assessment {
        let mut all_qos: Vec<&str> = request.qos.split(',').collect();
        all_qos.sort_by_key(|name| std::cmp::Reverse(self.qos(name).and_then(|qos| qos.priority)));
        let mut all = Vec::new();
        for partition in request.partition.split(',') {
            for (rank, qos) in all_qos.iter().enumerate() {
                let mut one = self.assess_in(request, partition, qos);
                // sbatch tries the limits under the QOS of the highest priority alone.
                if rank > 0 && one.refusal != Some(Refusal::QosNotGranted) {
                    one.reception = one.reception.min(Reception::NotHere);
                }
                all.push(one);
            }
        }
        let rank = |one: &Assessment| (one.reception != Reception::Refused, one.verdict, one.reception);
        all.into_iter().min_by_key(rank).expect("splitting text gives at least one piece")
    }

    fn assess_in(&self, request: &Request, partition: &str, qos: &str) -> Assessment {
        let found = self.association(&request.user, &request.account, partition);
        let default_qos = || found.map(|assoc| self.default_qos(assoc)).unwrap_or_default();
        let qos = if qos.is_empty() { default_qos() } else { qos.into() };
        let route = Route { assoc: found.unwrap_or(Tree::ROOT), partition: partition.into(), qos };
        let of_route = match found {
            Some(_) => self.refusal(&route),
            None => self.settings.enforces("associations").then_some(Refusal::NoAssociation),
        };
        let rules = self.enforced_rules(&route, found.is_some());
        let denies = !request.is_submitted && self.binding_qos(&route).iter().any(|qos| qos.has_flag("DenyOnLimit"));
        let job = self.shape(request, &route, &rules, denies);
        let of_time = (request.least_minutes > Some(job.minutes)).then_some(Refusal::TimeMinTooLong);
        let refusals = [of_route, job.refusal, of_time, self.objection(request, partition)].into_iter().flatten();
        let trial = Trial { controller: self, request, route: &route, job: &job, denies };
        let mut checks = trial.checks(rules);
        let first_failed = checks.iter().find(|check| check.verdict != LimitVerdict::Fits);
        let shown_first =
            first_failed.filter(|check| check.verdict == LimitVerdict::Waits).map(|check| check.rule.reason());
        let enforcement = self.settings.rules.enforce_part_limits;
        let of_refusals = refusals.clone().map(|refusal| refusal.reception(enforcement));
        let reception = of_refusals.fold(trial.reception(&checks), Reception::max);
        let slack = |check: &LimitCheck| if check.verdict == LimitVerdict::Fits { -check.fullness() } else { 0.0 };
        checks.sort_by(|a, b| b.verdict.cmp(&a.verdict).then(slack(a).total_cmp(&slack(b))));
        let worst = checks.first().map_or(LimitVerdict::Fits, |check| check.verdict);
        let refusal = refusals.clone().find(|refusal| refusal.verdict() == LimitVerdict::Never).or(refusals.last());
        let refusal = refusal.filter(|refusal| refusal.verdict() >= worst);
        Assessment {
            verdict: refusal.map_or(worst, Refusal::verdict),
            shown_first: shown_first.filter(|_| worst == LimitVerdict::Never && refusal.is_none()),
            reception: if request.is_submitted { Reception::Accepted } else { reception },
            partition: route.partition,
            qos: route.qos,
            job,
            refusal,
            checks,
        }
    }

    /// As `rules`, without those of accounting unless Slurm enforces them, and the job `has_association`.
    pub fn enforced_rules(&self, route: &Route, has_association: bool) -> Vec<Rule> {
        let (mut rules, is_enforced) = (self.rules(route), has_association && self.settings.enforces("limits"));
        rules.retain(|rule| is_enforced || !matches!(rule.bound, Bound::Accounting(_)));
        rules
    }

    /// `rules` against a job in the queue that would hold `tres`, with a time limit of `minutes`.
    pub fn check_each(&self, route: &Route, rules: &[Rule], tres: &Tres, minutes: i64) -> Vec<LimitCheck> {
        let request = &Request { is_submitted: true, ..Request::default() };
        let job = &LimitedJob { tres: tres.clone(), minutes, ..LimitedJob::default() };
        let trial = Trial { controller: self, request, route, job, denies: false };
        rules.iter().filter_map(|rule| trial.check(rule.clone())).collect()
    }

    fn decays(&self, rule: &Rule) -> bool {
        rule.scope.as_ref().is_some_and(|scope| self.half_life(scope) > 0)
    }

    /// When decay or a reset would let a job past a cumulative limit, if nothing more were charged to it.
    pub fn relief(&self, check: &LimitCheck) -> Option<Time> {
        let needed = if self.settings.enforces("safe") { check.requested } else { 0 };
        let (room, spent) = ((check.rule.value - needed).max(1) as f64, check.used? as f64);
        let halvings = (spent / room).log2().max(0.0);
        let decayed = self.decays(&check.rule).then(|| self.at + (halvings * self.settings.half_life as f64) as i64);
        let reset = self.settings.reset_period.map(|period| period.around(self.at, self.cluster.zone).to);
        decayed.into_iter().chain(reset).min().filter(|_| check.rule.bound.quantity().is_cumulative())
    }
}

/// One job on one route.
struct Trial<'a> {
    controller: &'a Controller<'a>,
    request: &'a Request,
    route: &'a Route,
    job: &'a LimitedJob,
    /// A QOS has `DenyOnLimit`, and the job has yet to be submitted.
    denies: bool,
}

impl Trial<'_> {
    fn usage_factor(&self) -> f64 {
        self.controller.usage_factor(&self.route.qos)
    }

    /// In slurmctld's order. The partition's size and nodes are among them only if they stop the job.
    fn checks(&self, rules: Vec<Rule>) -> Vec<LimitCheck> {
        let sizes = self.controller.size_rules(&self.route.partition, self.job.tres.iter().map(|(name, _)| name));
        let mut checks: Vec<LimitCheck> = sizes.into_iter().filter_map(|rule| self.check(rule)).collect();
        checks.retain(|check| check.verdict != LimitVerdict::Fits);
        // Of a job that is too large for all the nodes together, it would say nothing new.
        let misfit = self.job.misfit.as_ref().filter(|_| checks.is_empty()).map(|misfit| LimitCheck {
            rule: Rule::new(
                misfit.bound,
                &misfit.tres,
                misfit.most,
                LimitSource::Partition(self.route.partition.clone()),
                None,
            ),
            verdict: LimitVerdict::Never,
            requested: misfit.requested,
            used: None,
            set_aside: 0,
            room: None,
        });
        checks.extend(rules.into_iter().filter_map(|rule| self.check(rule)).chain(misfit));
        checks.sort_by_key(LimitCheck::stage);
        checks
    }

    /// What the job asks of `rule`; `None` if the rule does not concern it.
    fn requested(&self, rule: &Rule) -> Option<i64> {
        let is_scaled =
            matches!(rule.bound, Bound::Accounting(_)) && self.controller.has_qos_flag(self.route, "UsageFactorSafe");
        let minutes = if is_scaled { (self.job.minutes as f64 * self.usage_factor()) as i64 } else { self.job.minutes };
        let count = self.job.tres.count(&rule.tres);
        let requested = match rule.bound.quantity() {
            Quantity::AccruingJobs | Quantity::Nothing => return None,
            _ if rule.bound == Bound::MaxMemPerNode => self.job.bounded_memory / self.job.tres.count(NODE).max(1),
            Quantity::SubmittedJobs if self.request.is_submitted => return None,
            Quantity::SubmittedJobs => self.request.array_tasks.unwrap_or(1),
            Quantity::RunningJobs => 1,
            Quantity::Wall | Quantity::JobTime => return Some(minutes),
            // Slurm compares the upper end of a range of nodes with the partition's maximum.
            _ if rule.bound == Bound::MaxNodes => {
                let most = self.request.most_nodes.map(|most| most.min(self.request.spread_tasks().unwrap_or(most)));
                count.max(most.unwrap_or(0))
            }
            Quantity::Held | Quantity::JobTres => count,
            Quantity::JobTresPerNode => count / self.job.tres.count(NODE).max(1),
            Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes => count.saturating_mul(minutes),
        };
        (requested > 0 || rule.bound.is_minimum()).then_some(requested)
    }

    fn check(&self, rule: Rule) -> Option<LimitCheck> {
        let (controller, quantity, limit) = (self.controller, rule.bound.quantity(), rule.value);
        let requested = self.requested(&rule)?;
        let is_safe = controller.settings.enforces("safe");
        // A job that is charged nothing is not held by what others have been charged.
        let is_free = self.usage_factor() == 0.0 && matches!(quantity, Quantity::Spent | Quantity::RunMinutes);
        let counted = controller.used(&rule).map(|used| if is_free { 0 } else { used });
        let running = rule.scope.as_ref().filter(|_| is_safe && quantity == Quantity::Spent && !is_free);
        let set_aside = running.and_then(|scope| controller.counters.read(scope, Quantity::RunMinutes, &rule.tres));
        let (spent, set_aside) = (counted.unwrap_or(0), set_aside.unwrap_or(0));
        // Without `safe`, a job starts while anything at all is left, and is killed when that runs out.
        let needed = if quantity.is_cumulative() && !is_safe { 1 } else { requested };
        let stays = quantity.is_cumulative() && !controller.decays(&rule) && controller.settings.reset_period.is_none();
        let verdict = match limit.saturating_sub(needed) {
            _ if rule.bound.is_minimum() && requested < limit => LimitVerdict::Never,
            _ if rule.bound.is_minimum() => LimitVerdict::Fits,
            room if room < 0 || (self.denies && requested > limit) || (stays && spent > room) => LimitVerdict::Never,
            room if spent.saturating_add(set_aside) > room => LimitVerdict::Waits,
            _ => LimitVerdict::Fits,
        };
        Some(LimitCheck {
            rule,
            verdict,
            requested,
            used: counted.map(|used| used.saturating_add(set_aside)),
            set_aside,
            room: counted.filter(|_| !is_free).map(|_| limit.saturating_sub(needed)),
        })
    }

    /// The part of `requested` that sbatch sees.
    fn on_submission(&self, rule: &Rule, requested: i64) -> i64 {
        let held = self.job.tres.count(CPU).max(1);
        if rule.tres == CPU { requested.saturating_mul(self.job.asked_cpus.min(held)) / held } else { requested }
    }

    /// What sbatch does with the job for the worst of `checks`.
    fn reception(&self, checks: &[LimitCheck]) -> Reception {
        let failed = || checks.iter().filter(|check| check.verdict != LimitVerdict::Fits);
        // A partition's limits are tried before any node is looked at.
        let is_beyond = failed().any(|check| check.stage() == Stage::Partition && !check.rule.is_about_hardware());
        let of_check = |LimitCheck { rule, requested, .. }: &LimitCheck| match (rule.bound, rule.bound.quantity()) {
            (_, Quantity::SubmittedJobs) => Reception::Refused,
            (_, Quantity::RunningJobs) => Reception::Accepted,
            (Bound::Accounting(_), _)
                if self.denies && (self.on_submission(rule, *requested) > rule.value || rule.bound.is_minimum()) =>
            {
                Reception::Refused
            }
            (Bound::Accounting(_), _) => Reception::Accepted,
            _ if is_beyond => Reception::beyond_partition(self.controller.settings.rules.enforce_part_limits),
            _ => Reception::NotHere,
        };
        failed().map(of_check).max().unwrap_or(Reception::Accepted)
    }
}
