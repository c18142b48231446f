//! Every user's factor, budgets and limits, from one scan.

use std::collections::BTreeMap;

use super::budgets::{self, Balance, Detail, Statement};
use super::data::{Data, Held};
use super::exported::{self, InForce};
use super::ledger::{Counter, Measure};
use super::limits::{Coverage, LimitState, Unscanned};
use super::shares::Timeline;
use crate::model::error::Result;
use crate::model::time::Time;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::{Formula, Standing};

pub struct Overview<'a> {
    pub limits: LimitState<'a>,
    pub budgets: Statement,
    /// Under the cluster's own formula.
    pub standings: Vec<Standing>,
    /// What jobs really get, where that is more than `standings` tells.
    pub in_force: Option<InForce<'a>>,
    /// The factors of all user associations, falling.
    factors: Vec<f64>,
}

impl<'a> Overview<'a> {
    pub fn new(data: &'a Data, at: Time, coverage: Coverage) -> Result<Self> {
        let limits = Unscanned::new(data, at, coverage);
        let raw_usage = Counter { measure: Measure::Rate, instants: vec![at] };
        let step = |sums: &mut _, run: &Held, node| limits.meters.add(sums, run, node);
        let (budgets, (mut ledgers, doubts, sums)) =
            budgets::statement_beside(data, at, Detail::Balances, &[raw_usage], || limits.meters.begin(), step)?;
        let snapshot = Timeline::of_raw_usage(&data.cluster, ledgers.remove(0), doubts).snapshot(at);
        let standings = snapshot.standings(&Formula::Slurm)?;
        let users = snapshot.tree.walk().filter(|&node| snapshot.tree.association(node).is_user());
        let mut factors: Vec<f64> = users.filter_map(|node| standings[node].fairshare).collect();
        factors.sort_by(|a, b| b.total_cmp(a));
        Ok(Self { limits: limits.finish(sums)?, budgets, standings, in_force: exported::in_force(&snapshot)?, factors })
    }

    pub fn tree(&self) -> &Tree {
        &self.limits.controller.tree
    }

    /// Each user's associations, those of the default account first.
    pub fn users(&self) -> impl Iterator<Item = Vec<NodeId>> {
        let (tree, mut users) = (self.tree(), BTreeMap::<&str, Vec<NodeId>>::new());
        for node in tree.walk().filter(|&node| tree.association(node).is_user()) {
            users.entry(&tree.association(node).user).or_default().push(node);
        }
        users.values_mut().for_each(|nodes| nodes.sort_by_key(|&node| !tree.association(node).is_default));
        users.into_values()
    }

    /// The association's place among all users', from 1, and how many there are. Equals share the first of their places.
    pub fn place(&self, node: NodeId) -> Option<(usize, usize)> {
        let own = self.standings[node].fairshare?;
        Some((1 + self.factors.partition_point(|&other| other > own), self.factors.len()))
    }

    /// The budgets that an association draws on, the nearest first.
    pub fn balances(&self, node: NodeId) -> Vec<&Balance> {
        let of = |up| self.budgets.balances.iter().filter(move |balance| balance.node == up);
        self.tree().path_up(node).flat_map(of).collect()
    }
}
