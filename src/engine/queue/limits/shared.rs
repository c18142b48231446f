//! The limits that jobs share, for those who put jobs into the counters and take them out again.

use foldhash::HashMap;

use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::LACKS_LICENSES;
use crate::model::Text;
use crate::model::limits::Limit;
use crate::model::time::{MINUTE, Time};
use crate::model::tree::Tree;
use crate::model::tres::Tres;
use crate::policy::limits::accrual::AccrualLimit;
use crate::policy::limits::counters::{Counters, LimitGate, LimitUse, Quantity, Scope};
use crate::policy::limits::rules::Rule;
use crate::policy::limits::verdict::LimitVerdict;
use crate::policy::limits::{Controller, Route};

/// Every scope in which a job counts, whether or not that scope's limits bind it. `partitions` and `qos` can be lists.
pub fn scopes(controller: &Controller, ask: &Ask, partitions: &str, qos: &str) -> Vec<Scope> {
    let Some(payer) = ask.assoc else { return vec![Scope::Cluster] };
    let of_partitions = partitions.split(',').filter_map(|name| controller.partition(name)?.qos.as_ref());
    let mut all_qos: Vec<Text> = of_partitions.cloned().chain(qos.split(',').map(Text::from)).collect();
    all_qos.sort();
    all_qos.dedup();
    let mut scopes: Vec<Scope> = controller.tree.path_up(payer).map(Scope::Association).collect();
    for qos in all_qos {
        scopes.push(Scope::QosAccount(qos.clone(), ask.account.as_str().into()));
        scopes.push(Scope::QosUser(qos.clone(), ask.user.as_str().into()));
        scopes.push(Scope::Qos(qos));
    }
    scopes.push(Scope::Cluster);
    scopes
}

fn route(ask: &Ask, partition: &str) -> Route {
    Route { assoc: ask.assoc.unwrap_or(Tree::ROOT), partition: partition.into(), qos: ask.qos.as_str().into() }
}

/// Its methods take the counters that the jobs will be put into, which begin as the controller's.
pub struct SharedLimits<'a> {
    pub controller: &'a Controller<'a>,
    /// The limits at the end of the time that is replayed, if that is in the past.
    later: Option<Controller<'a>>,
    /// The limits as they really were, if the controller's can be a what-if's.
    pub real: Option<Controller<'a>>,
    rules: HashMap<(Route, bool), Vec<Rule>>,
}

impl<'a> SharedLimits<'a> {
    /// For the time from the controller's instant up to `until`.
    pub fn new(controller: &'a Controller<'a>, until: Time) -> Self {
        let later = (until > controller.at).then(|| Controller::new(controller.cluster, until));
        Self { controller, later, real: None, rules: HashMap::default() }
    }

    /// The limits that Slurm enforces on the job in `partition`.
    pub fn rules(&mut self, ask: &Ask, partition: &str) -> &[Rule] {
        let (controller, key) = (self.controller, (route(ask, partition), ask.assoc.is_some()));
        self.rules
            .entry(key)
            .or_insert_with_key(|(route, has_association)| controller.enforced_rules(route, *has_association))
    }

    /// Whether it is a limit on past use that was raised, or whose counter an administrator cleared, within the time.
    /// To apply it as it first was would shut out jobs that really ran.
    pub fn is_outdated(&self, ask: &Ask, partition: &str, rule: &Rule) -> bool {
        let Some(later) = self.later.as_ref().filter(|_| rule.bound.quantity().is_cumulative()) else { return false };
        let was_cleared = later.cluster.usage_resets.iter().any(|it| (self.controller.at..later.at).contains(&it.at));
        (was_cleared && self.is_real(ask, partition, rule))
            || !later.rules(&route(ask, partition)).iter().any(|other| other.is_same(rule))
    }

    /// Whether the limit was really there, and is not a what-if's.
    fn is_real(&self, ask: &Ask, partition: &str, rule: &Rule) -> bool {
        self.real.as_ref().is_none_or(|real| real.rules(&route(ask, partition)).iter().any(|own| own.is_same(rule)))
    }

    /// What the job adds to the counters while it holds `tres`.
    pub fn limit_use(&self, counters: &mut Counters, ask: &Ask, partition: &str, tres: &Tres) -> LimitUse {
        let mut scopes = scopes(self.controller, ask, partition, &ask.qos);
        scopes.retain(|scope| self.has_limit(scope));
        counters.limit_use(scopes, tres, self.controller.usage_factor(&ask.qos))
    }

    /// Whether any limit can be compared with the scope's counters.
    fn has_limit(&self, scope: &Scope) -> bool {
        let Controller { tree, settings, .. } = self.controller;
        match scope {
            Scope::Association(assoc) => {
                let own = tree.association(*assoc);
                let sets_max_jobs = |up| tree.association(up).limits.count(Limit::MaxJobs).is_some();
                !own.limits.0.is_empty() || (own.is_user() && tree.path_up(*assoc).any(sets_max_jobs))
            }
            Scope::Qos(name) | Scope::QosAccount(name, _) | Scope::QosUser(name, _) => {
                self.controller.qos(name).is_some_and(|qos| !qos.limits.0.is_empty())
            }
            Scope::Cluster => !settings.rules.licenses.is_empty(),
        }
    }

    /// The limits under which the job needs room to start with `tres`. `None` if it never can. For a job that really
    /// `has_run`, a real limit that would never let it must have been changed or waived, and is left out.
    pub fn gates(
        &mut self,
        counters: &mut Counters,
        ask: &Ask,
        partition: &str,
        tres: &Tres,
        has_run: bool,
    ) -> Option<Vec<LimitGate>> {
        let (controller, minutes) = (self.controller, (ask.planned_seconds() + MINUTE - 1) / MINUTE);
        let mut gates = Vec::new();
        for check in controller.check_each(&route(ask, partition), self.rules(ask, partition), tres, minutes) {
            let (rule, quantity) = (&check.rule, check.rule.bound.quantity());
            if (quantity == Quantity::JobTime && !ask.has_own_time_limit) || self.is_outdated(ask, partition, rule) {
                continue;
            }
            if check.verdict == LimitVerdict::Never {
                if has_run && self.is_real(ask, partition, rule) { continue } else { return None }
            }
            let (Some(scope), Some(room)) = (&rule.scope, check.room) else { continue };
            let place = counters.place(scope.clone());
            let sets_aside = quantity == Quantity::Spent && controller.settings.enforces("safe");
            let gate =
                |counter| LimitGate { counter, sets_aside, room, limit: rule.value, reason: rule.reason().into() };
            gates.extend(counters.counter(place, quantity, &rule.tres).map(gate));
        }
        for (name, &limit) in controller.settings.rules.licenses.iter().filter(|(name, _)| tres.count(name) > 0) {
            let (place, room) = (counters.place(Scope::Cluster), limit - tres.count(name));
            let gate = |counter| LimitGate { counter, sets_aside: false, room, limit, reason: LACKS_LICENSES.into() };
            gates.extend(counters.counter(place, Quantity::Held, name).map(gate));
        }
        gates.iter().all(|gate| gate.room >= 0).then_some(gates)
    }

    /// The limits on how many of the job's kind gain age at once.
    pub fn accrual(&mut self, counters: &mut Counters, ask: &Ask, partition: &str) -> Vec<AccrualLimit> {
        let (mut limits, applies) = (Vec::new(), !self.controller.settings.has_flag("ACCRUE_ALWAYS"));
        for rule in
            self.rules(ask, partition).iter().filter(|rule| applies && rule.bound.quantity() == Quantity::AccruingJobs)
        {
            limits.extend(
                rule.scope.clone().map(|scope| AccrualLimit { scope: counters.place(scope), most: rule.value }),
            );
        }
        limits.sort_by_key(|limit| (limit.scope, limit.most));
        limits.dedup_by_key(|limit| limit.scope);
        limits
    }
}
