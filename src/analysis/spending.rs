//! How much of its `GrpTRESMins` each account has truly used: undecayed, and clipped to the period.

use std::collections::BTreeSet;

use super::ledger::{Counter, Ledger, Measure, Rules};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::limits::Limit;
use crate::model::time::{HOUR, MINUTE, Time};
use crate::model::tree::Tree;
use crate::policy::charge::Charge;
use crate::policy::formula::budget::Spending;

/// The counters that budgets need, and how to read them.
pub struct Budgets {
    tres: Vec<Text>,
}

impl Budgets {
    pub fn new(cluster: &Cluster) -> Self {
        let accounts =
            cluster.roster.histories().iter().flat_map(|history| history.rows()).filter(|row| !row.value.is_user());
        let limits = accounts.filter_map(|row| row.value.limits.per_tres(Limit::GrpTRESMins));
        let tres: BTreeSet<Text> = limits.flat_map(|limit| limit.0.keys().cloned()).collect();
        Self { tres: tres.into_iter().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.tres.is_empty()
    }

    pub fn counters(&self, cluster: &Cluster, instants: &[Time]) -> Vec<Counter> {
        let instants: Vec<Time> = instants.iter().flat_map(|&at| [period_start(cluster, at), at]).collect();
        let rules = Rules::Exact { since: instants.iter().copied().min().unwrap_or_default() };
        self.tres
            .iter()
            .map(|tres| Counter { measure: Measure::Tres(tres.clone()), rules, instants: instants.clone() })
            .collect()
    }

    /// Each account's most used budget at `at`, from the ledgers of `counters`.
    pub fn spending(&self, cluster: &Cluster, ledgers: &[Ledger], tree: &Tree, at: Time) -> Vec<Option<Spending>> {
        let mut spending: Vec<Option<Spending>> = vec![None; tree.size()];
        for (tres, ledger) in self.tres.iter().zip(ledgers) {
            let [before, now] =
                [period_start(cluster, at), at].map(|time| tree.totals(&ledger.own(time, Charge::total)));
            for node in tree.accounts() {
                let Some(minutes) =
                    tree.association(node).limits.per_tres(Limit::GrpTRESMins).and_then(|limit| limit.get(tres))
                else {
                    continue;
                };
                let this = Spending {
                    budget_hours: minutes as f64 / MINUTE as f64,
                    used_hours: (now[node] - before[node]) / HOUR as f64,
                };
                spending[node] = spending[node].filter(|other| other.fraction() >= this.fraction()).or(Some(this));
            }
        }
        spending
    }
}

/// Without a reset period, a limit counts once, over all stored history.
fn period_start(cluster: &Cluster, at: Time) -> Time {
    cluster.settings.at(at).reset_period.map_or(Time::DAWN, |period| period.around(at, cluster.zone).from)
}
