//! The limits of an association, under each QOS and in each partition that it can use.

use crate::model::Text;
use crate::model::limits::Limit;
use crate::model::tree::AssocIndex;
use crate::policy::limits::counters::{Quantity, Scope};
use crate::policy::limits::rules::{LimitSource, Rule};
use crate::policy::limits::{Controller, Route};

/// One limit, and where it is in force.
#[derive(Debug, Clone, PartialEq)]
pub struct ListedLimit {
    /// Empty if it holds in every partition that has no line to replace it.
    pub partition: Text,
    pub qos: Vec<Text>,
    pub rule: Rule,
    pub used: Option<i64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct UserLimits {
    pub assoc: AssocIndex,
    pub qos: Vec<Text>,
    pub default_qos: Text,
    pub lines: Vec<ListedLimit>,
}

impl UserLimits {
    /// For an account, the lines are its `Grp` limits, those above it, and what its users inherit.
    pub fn new(controller: &Controller, assoc: AssocIndex) -> Self {
        Self::under(controller, assoc, &|_| true)
    }

    /// As `new`, for those of its QOS that are `wanted`, and its default one.
    fn under(controller: &Controller, assoc: AssocIndex, wanted: &dyn Fn(&Text) -> bool) -> Self {
        let association = controller.tree.association(assoc);
        let mut listing =
            Self { assoc, qos: Vec::new(), default_qos: controller.default_qos(assoc), lines: Vec::new() };
        // A partition for which the user has an association of its own is listed there.
        let is_served =
            |name: &&Text| controller.association(&association.user, &association.account, name) == Some(assoc);
        let further: Vec<&Text> = controller
            .settings
            .partitions
            .keys()
            .filter(|_| association.partition.is_empty())
            .filter(is_served)
            .collect();
        let mut granted = controller.granted_qos(assoc);
        granted.retain(|qos| wanted(qos) || *qos == listing.default_qos);
        for qos in granted {
            let route = |partition: &Text| Route { assoc, partition: partition.clone(), qos: qos.clone() };
            let base = route(&association.partition);
            let open: Vec<Route> = further
                .iter()
                .map(|name| route(name))
                .filter(|route| controller.partition_refusal(route).is_none())
                .collect();
            if controller.partition_refusal(&base).is_some() || (open.is_empty() && !further.is_empty()) {
                continue;
            }
            let everywhere = controller.rules(&base);
            for route in &open {
                let is_new = |rule: &Rule| !everywhere.iter().any(|known| known.is_same(rule));
                controller
                    .rules(route)
                    .into_iter()
                    .filter(is_new)
                    .for_each(|rule| listing.add(controller, route, rule));
            }
            everywhere.into_iter().for_each(|rule| listing.add(controller, &base, rule));
            listing.qos.push(qos);
        }
        listing.lines.sort_by_cached_key(|line| (line.partition.clone(), precedence(controller, &line.rule.source)));
        listing
    }

    /// An account's listing, then each of its own users' limits that are set on them alone. Of the QOS that are not
    /// a default, only the `wanted` ones are listed.
    pub fn of_account(controller: &Controller, account: AssocIndex, wanted: &dyn Fn(&Text) -> bool) -> Vec<Self> {
        let tree = &controller.tree;
        let has_own =
            |&user: &AssocIndex| tree.association(user).is_user() && !tree.association(user).limits.0.is_empty();
        let own = |user| {
            let mut listing = Self::under(controller, user, wanted);
            listing.lines.retain(|line| line.rule.source == LimitSource::Association(user));
            listing
        };
        let users = tree[account].children.iter().copied().filter(has_own).map(own);
        [Self::under(controller, account, wanted)].into_iter().chain(users).collect()
    }

    fn add(&mut self, controller: &Controller, route: &Route, rule: Rule) {
        // No earlier line is of this QOS, and searching them all would take the square of the number of QOS.
        let earlier = if matches!(rule.source, LimitSource::JobQos(_)) { &mut [] } else { self.lines.as_mut_slice() };
        match earlier.iter_mut().find(|line| line.partition == route.partition && line.rule == rule) {
            Some(line) => line.qos.push(route.qos.clone()),
            None => {
                let used = controller.used(&rule);
                self.lines.push(ListedLimit {
                    partition: route.partition.clone(),
                    qos: vec![route.qos.clone()],
                    rule,
                    used,
                });
            }
        }
    }
}

fn precedence(controller: &Controller, source: &LimitSource) -> usize {
    match source {
        LimitSource::Partition(_) => 0,
        LimitSource::PartitionQos(_) => 1,
        LimitSource::JobQos(_) => 2,
        LimitSource::Association(assoc) => usize::MAX - controller.tree[*assoc].depth,
    }
}

/// One of slurmctld's counters, whether or not a limit is set on it.
pub struct ListedCounter {
    pub scope: Scope,
    pub limit: Limit,
    pub tres: Text,
    pub used: i64,
}

/// The `Grp` counters of every association, then of every QOS.
pub fn readings<'a>(controller: &'a Controller) -> impl Iterator<Item = ListedCounter> + 'a {
    use Limit::*;
    let counters = &controller.counters;
    let live_qos = controller.cluster.qos.keys().filter(|name| controller.qos(name).is_some());
    let scopes = controller.tree.walk().map(Scope::Association).chain(live_qos.cloned().map(Scope::Qos));
    scopes.flat_map(move |scope| {
        let counts = [GrpJobs, GrpSubmitJobs, GrpWall].map(|limit| (limit, Text::default()));
        let each_tres = |limit| counters.tres.iter().map(move |tres| (limit, tres.clone()));
        let all = counts.into_iter().chain([GrpTRES, GrpTRESMins, GrpTRESRunMins].into_iter().flat_map(each_tres));
        all.filter_map(move |(limit, tres)| {
            let used = counters.read(&scope, Quantity::of(limit), &tres)?;
            Some(ListedCounter { scope: scope.clone(), limit, tres, used })
        })
    })
}
