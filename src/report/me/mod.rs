//! Every user's factor, budgets and limits, from one scan.

pub mod line;
pub mod words;

use std::collections::BTreeMap;

use crate::budgets::balances::{self, Balance, Balances, Detail};
use crate::engine::data::ClusterData;
use crate::engine::decayed::DecayedTally;
use crate::engine::timeline::Timeline;
use crate::fairshare::exported::{self, InForce};
use crate::model::error::Result;
use crate::model::run_fields::RunFields;
use crate::model::settings::Need;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::limits::counters::{Quantity, Scope};
use crate::queue::limits::{CountersFor, LimitState, Unscanned};
use crate::queue::waits::own_jobs::OwnJobs;

pub struct Overview<'a> {
    pub limits: LimitState<'a>,
    pub budgets: Balances,
    /// The config file's budget sheet has a fault, so `budgets` is empty.
    pub lacks_budgets: bool,
    /// The ids of the jobs whose end was lost, by the association that pays.
    pub runaways: BTreeMap<AssocIndex, Vec<i64>>,
    /// Under the cluster's own formula.
    pub results: Vec<FairshareResult>,
    /// What jobs really get, where that is more than `results` tells.
    pub in_force: Option<InForce<'a>>,
    /// Empty until `list_waiting` fills it.
    pub waiting: OwnJobs,
    /// The factors of all user associations, falling.
    factors: Vec<f64>,
}

impl<'a> Overview<'a> {
    pub fn new(data: &'a ClusterData, at: Time, wanted: CountersFor) -> Result<Self> {
        data.cluster.settings.at(at).require(Need::Fairshare)?;
        let limits = Unscanned::new(data, at, wanted);
        let raw_usage = DecayedTally::of_raw_usage(&data.cluster, &[at]);
        let (budgets, (usage, sums)) = balances::statement_with_tally(
            &data.without_faulty_sheet(),
            at,
            Detail::Balances,
            &(&raw_usage, &limits.spent),
        )?;
        let snapshot = Timeline::of_raw_usage(&data.cluster, raw_usage.finish(usage).remove(0)).snapshot(at);
        let results = Formula::Slurm.results(&snapshot)?;
        let users = snapshot.tree.walk().filter(|&assoc| snapshot.tree.association(assoc).is_user());
        let mut factors: Vec<f64> = users.filter_map(|assoc| results[assoc].fairshare).collect();
        factors.sort_by(|a, b| b.total_cmp(a));
        Ok(Self {
            limits: limits.finish(sums)?,
            budgets,
            lacks_budgets: data.sheet_fault().is_some(),
            runaways: runaways(data, at)?,
            results,
            in_force: exported::in_force(&snapshot)?,
            waiting: OwnJobs::default(),
            factors,
        })
    }

    /// Lists the waiting jobs of the user who has `assocs`, or of all users. If none waits, it reads nothing.
    pub fn list_waiting(&mut self, data: &ClusterData, assocs: Option<&[AssocIndex]>, with_estimates: bool) {
        let waits = |assoc: AssocIndex| self.jobs(assoc)[1] > 0;
        if assocs.map_or_else(|| self.tree().walk().any(waits), |assocs| assocs.iter().copied().any(waits)) {
            let user = assocs.map(|assocs| self.tree().association(assocs[0]).user.as_str());
            self.waiting = OwnJobs::new(data, self.limits.controller.at, user, with_estimates);
        }
    }

    /// The running and the pending jobs of an association.
    pub fn jobs(&self, assoc: AssocIndex) -> [i64; 2] {
        let count =
            |quantity| self.limits.controller.counters.read(&Scope::Association(assoc), quantity, "").unwrap_or(0);
        [count(Quantity::RunningJobs), count(Quantity::SubmittedJobs) - count(Quantity::RunningJobs)]
    }

    pub fn tree(&self) -> &Tree {
        &self.limits.controller.tree
    }

    /// Each user's associations, those of the default account first.
    pub fn users(&self) -> impl Iterator<Item = Vec<AssocIndex>> {
        let (tree, mut users) = (self.tree(), BTreeMap::<&str, Vec<AssocIndex>>::new());
        for assoc in tree.walk().filter(|&assoc| tree.association(assoc).is_user()) {
            users.entry(&tree.association(assoc).user).or_default().push(assoc);
        }
        users.values_mut().for_each(|assocs| assocs.sort_by_key(|&assoc| !tree.association(assoc).is_default));
        users.into_values()
    }

    /// The association's place among all users', from 1, and how many there are. Equals share the first of their places.
    pub fn place(&self, assoc: AssocIndex) -> Option<(usize, usize)> {
        let own = self.results[assoc].fairshare?;
        Some((1 + self.factors.partition_point(|&other| other > own), self.factors.len()))
    }

    /// The budgets that an association draws on, the nearest first.
    pub fn balances(&self, assoc: AssocIndex) -> Vec<&Balance> {
        let of = |up| self.budgets.balances.iter().filter(move |balance| balance.assoc == up);
        let is_drawn_on = |balance: &&Balance| balance.scope.counts_some_of(self.tree().association(assoc));
        self.tree().path_up(assoc).flat_map(of).filter(is_drawn_on).collect()
    }
}

fn runaways(data: &ClusterData, at: Time) -> Result<BTreeMap<AssocIndex, Vec<i64>>> {
    let view = data.view()?;
    // Only the files of open runs reach that far.
    let parts = data.fold_rows(Window::new(Time::NEVER - 1, Time::NEVER), Vec::new, |found, run| {
        if view.lost_end(run).is_some_and(|end| end < at) {
            found.extend(view.payer(run).map(|assoc| (assoc, run.job_id())));
        }
    })?;
    let (mut found, mut by_payer) = (parts.concat(), BTreeMap::<_, Vec<_>>::new());
    found.sort_unstable();
    found.into_iter().for_each(|(assoc, job_id)| by_payer.entry(assoc).or_default().push(job_id));
    Ok(by_payer)
}
