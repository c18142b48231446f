//! What becomes of each budget in a replay: the stages that it reaches, and the hours that it leaves.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::budgets::{BudgetScan, BudgetUsage};
use crate::engine::spending::BudgetSpending;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::budget_scope::BudgetScope;
use crate::model::time::{Time, Window};
use crate::model::units::Hours;
use crate::policy::budget::{BudgetState, Funds};

/// What a budget without stages comes to.
const SPENT: &str = "spent";

/// One budget in one period.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeriodKey {
    pub account: Text,
    pub tres: Text,
    pub scope: BudgetScope,
    pub start: Time,
}

impl PeriodKey {
    fn of(BudgetState { budget, current, .. }: &BudgetState) -> Self {
        let (account, tres, scope) = (budget.account.clone(), budget.tres.clone(), budget.scope.clone());
        Self { account, tres, scope, start: current.window.from }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StageEntry {
    pub name: Text,
    /// The night that finds the budget in it.
    pub at: Time,
    /// In how many of the policy's replays the budget reaches it.
    pub replays: usize,
}

/// At the period's end, or else at the window's.
pub struct BudgetOutcome {
    pub period: PeriodKey,
    /// The accounts above its own.
    pub above: Vec<Text>,
    pub hours: Hours,
    pub really_used: Hours,
    pub used: Hours,
    pub stages: Vec<StageEntry>,
}

impl BudgetOutcome {
    pub fn unused(&self) -> Hours {
        (self.hours - self.used).max(Hours::ZERO)
    }
}

/// Counts the stages that `other` reaches too. Both are from replays under one policy.
pub fn add_replay(outcomes: &mut [BudgetOutcome], other: &[BudgetOutcome]) {
    for (own, other) in outcomes.iter_mut().zip(other) {
        for entry in &mut own.stages {
            entry.replays += usize::from(other.stages.iter().any(|theirs| theirs.name == entry.name));
        }
    }
}

/// For each period, the stage of the last night and all that it has entered.
#[derive(Default)]
pub struct StageLog(BTreeMap<PeriodKey, (Option<Text>, Vec<StageEntry>)>);

impl StageLog {
    pub fn note(&mut self, at: Time, budgets: &[BudgetSpending]) {
        for BudgetSpending { state, stage, .. } in budgets {
            let name = stage.current.as_ref().map(|stage| stage.name.clone());
            let name = name.or(stage.restrictions.stop.then(|| SPENT.into()));
            let (last, entries) = self.0.entry(PeriodKey::of(state)).or_default();
            if name != *last {
                entries.extend(name.clone().map(|name| StageEntry { name, at, replays: 1 }));
                *last = name;
            }
        }
    }
}

/// The instants at which the periods that reach into a window are read.
#[derive(Default)]
pub struct Closings {
    /// The window's end is the last.
    ends: BTreeSet<Time>,
    really_used: BTreeMap<PeriodKey, Hours>,
}

impl Closings {
    pub fn wanted(scan: &mut BudgetScan, window: Window) -> Self {
        let (mut unseen, mut ends) = (BTreeSet::from([window.to]), BTreeSet::new());
        while let Some(end) = unseen.pop_last() {
            for state in scan.states(end - 1) {
                scan.want(&state, [end]);
                unseen.extend(Some(state.current.window.from).filter(|&start| start > window.from));
            }
            ends.insert(end);
        }
        Self { ends, ..Self::default() }
    }

    /// Before the real use makes way for the replay's.
    pub fn note_real_use(&mut self, usage: &BudgetUsage) {
        self.really_used = self.funds(usage).into_iter().map(|(period, funds)| (period, funds.used)).collect();
    }

    fn funds(&self, usage: &BudgetUsage) -> BTreeMap<PeriodKey, Funds> {
        let mut all = BTreeMap::new();
        for &end in &self.ends {
            let tree = usage.budgets.data.cluster.roster.tree_at(end - 1);
            let (usage_at, is_last) = (usage.at(&tree, end - 1), self.ends.last() == Some(&end));
            let states = usage.budgets.states(end - 1).into_iter();
            let closing = states.filter(|state| tree[state.assoc].live && (is_last || state.current.window.to == end));
            all.extend(closing.map(|state| (PeriodKey::of(&state), state.funds(end, &usage_at))));
        }
        all
    }

    pub fn outcomes(&self, usage: &BudgetUsage, log: &StageLog) -> Vec<BudgetOutcome> {
        let (roster, end) = (&usage.budgets.data.cluster.roster, self.ends.last().copied().unwrap_or(Time::DAWN));
        let tree = roster.tree_at(end);
        let above = |account: &Text| {
            let path = roster.find(&AssocKey::of_account(account)).into_iter().flat_map(|own| tree.path_up(own));
            path.skip(1).map(|up| tree.association(up).account.clone()).collect()
        };
        let outcome = |(period, funds): (PeriodKey, Funds)| BudgetOutcome {
            above: above(&period.account),
            hours: funds.granted,
            really_used: self.really_used.get(&period).copied().unwrap_or_default(),
            used: funds.used,
            stages: log.0.get(&period).map(|(_, entries)| entries.clone()).unwrap_or_default(),
            period,
        };
        self.funds(usage).into_iter().map(outcome).collect()
    }
}
