//! Why an association has the fairshare that it has.
//!
//! One scan makes an `Explainer`, which then explains any number of associations without reading anything more.

pub mod budget;
pub mod forecast;
pub mod heaviest;
pub mod idle;
pub mod levels;
pub mod overtaking;
mod ranking;
pub mod versus;
pub mod words;

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;

use self::budget::TightestBudget;
use self::forecast::{Forecast, PaceTally, RecentCharges};
use self::heaviest::{HeaviestTally, HeavyJob};
use self::idle::{Idle, IdleTally};
use self::levels::TreeLevel;
use self::ranking::Ranking;
use super::exported::{self, InForce};
use crate::engine::data::ClusterData;
use crate::engine::scheduler::Scheduler;
use crate::engine::timeline::Timeline;
use crate::model::association::{Association, Shares};
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::{Basis, FairshareResult};
use crate::policy::formula::levels::Levels;
use crate::policy::formula::snapshot::Snapshot;
use crate::sql::site_formula;

pub struct Explainer<'a> {
    pub snapshot: Snapshot<'a>,
    /// Never `Formula::Slurm`, but the one that it stands for.
    pub formula: Formula,
    /// `Other` where the factors are unknown, since there is then no working to explain.
    pub basis: Basis,
    /// The formula needs the cluster's capacity, and that is not known.
    pub lacks_capacity: bool,
    pub results: Vec<FairshareResult>,
    /// The cluster's own results, where it uses another formula than the one explained.
    pub configured: Option<Vec<FairshareResult>>,
    /// What jobs really get, where that is more than `configured` tells.
    pub in_force: Option<InForce<'a>>,
    /// Whether usage is anything but CPU time.
    pub is_weighted: bool,
    pub notes: Vec<String>,
    levels: Levels,
    /// The live users in the tree's order, and where each association's lie among them.
    users: Vec<AssocIndex>,
    user_ranges: Vec<Range<usize>>,
    /// By account, made when it is first needed.
    rankings: Vec<OnceLock<Ranking>>,
    pace: RecentCharges,
    /// By the account that holds each.
    budgets: HashMap<AssocIndex, TightestBudget>,
    heaviest: Vec<Vec<HeavyJob>>,
    idle: Vec<Idle>,
}

pub struct Explanation<'a> {
    pub explainer: &'a Explainer<'a>,
    pub assoc: AssocIndex,
    /// Fair Tree gives an account none.
    pub fairshare: Option<f64>,
    /// The best and the worst placed of an account's users; for a user, its own place twice.
    pub places: Option<[Place; 2]>,
    /// From a child of the root down to the association itself, without the accounts above it that are on `parent`.
    pub levels: Vec<TreeLevel>,
    /// Which of `levels` bears most on the factor.
    deciding: Option<usize>,
    /// The association itself, or its account for a user with no usage or no shares of their own.
    pub payer: AssocIndex,
    /// The payer's ten heaviest jobs.
    pub jobs: &'a [HeavyJob],
    /// What the payer's jobs held and did not use.
    pub idle: &'a Idle,
    /// That of the nearest account that has one, going up.
    pub budget: Option<&'a TightestBudget>,
    pub forecast: Forecast,
    /// What a site's formula read.
    pub inputs: Vec<(&'a str, Option<f64>)>,
}

/// A user's place among all user associations.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub fairshare: f64,
    /// From 1. Equals share the first of their places.
    pub place: usize,
    /// How many others have the same factor.
    pub equals: usize,
}

impl<'a> Explainer<'a> {
    /// For every association.
    pub fn new(data: &'a ClusterData, at: Time, formula: &Formula) -> Result<Self> {
        Self::scan(data, at, formula, &vec![true; data.cluster.roster.histories().len()])
    }

    /// A little quicker, but with the heaviest jobs only for `assocs` of `tree` and their accounts.
    pub fn of(data: &'a ClusterData, at: Time, formula: &Formula, tree: &Tree, assocs: &[AssocIndex]) -> Result<Self> {
        let accounts: Vec<AssocIndex> = assocs.iter().map(|&assoc| account_of(tree, assoc)).collect();
        let is_wanted = |assoc| tree.path_up(assoc).any(|up| accounts.contains(&up));
        Self::scan(data, at, formula, &tree.indexes().map(is_wanted).collect::<Vec<_>>())
    }

    fn scan(data: &'a ClusterData, at: Time, formula: &Formula, wanted: &[bool]) -> Result<Self> {
        let settings = data.cluster.settings.at(at);
        let (formula, configured) = (formula.resolved(settings), Formula::configured(settings));
        let mut formulas = vec![formula.clone()];
        formulas.extend(budget::are_known(data, at).then_some(Formula::BUDGET));
        let scheduler = Scheduler::at(&data.cluster, at);
        let (pace, heaviest) =
            (PaceTally::new(data, at, &scheduler), HeaviestTally { scheduler: &scheduler, wanted, at });
        let of_jobs = (&heaviest, &IdleTally { cluster: &data.cluster, scheduler: &scheduler, wanted });
        let (timeline, (pace, (candidates, idle))) = Timeline::with_tally(data, &[at], &formulas, &(&pace, &of_jobs))?;
        let snapshot = timeline.snapshot(at);
        let has_weights = settings.partitions.values().any(|partition| !partition.billing_weights.0.is_empty());
        let (users, user_ranges) = users_in_order(&snapshot.tree);
        let lacks_capacity = formula.needs().capacity && snapshot.capacity(true).is_none();
        Ok(Self {
            basis: if lacks_capacity { Basis::Other } else { formula.basis(settings) },
            lacks_capacity,
            results: formula.results(&snapshot)?,
            configured: (formula != configured).then(|| configured.results(&snapshot)).transpose()?,
            in_force: exported::in_force(&snapshot)?,
            is_weighted: has_weights
                || settings.pbs.as_ref().is_some_and(|pbs| !pbs.counts_cpu_time())
                || timeline.warnings.stored_rate > 0,
            budgets: timeline.budgets.as_ref().map(|usage| budget::by_assoc(usage, &snapshot)).unwrap_or_default(),
            notes: timeline.notes.into_iter().chain(data.sheet_fault_note()).collect(),
            levels: Levels::new(&snapshot.tree),
            users,
            user_ranges,
            rankings: snapshot.tree.indexes().map(|_| OnceLock::new()).collect(),
            pace,
            heaviest: heaviest::by_assoc(candidates, &snapshot.tree),
            idle: idle::by_assoc(idle, &snapshot.tree),
            formula,
            snapshot,
        })
    }

    /// `assoc` is a user or an account that is live in the explainer's tree.
    pub fn explain(&'a self, assoc: AssocIndex) -> Result<Explanation<'a>> {
        let mut explanation = self.explain_present(assoc);
        explanation.forecast = Forecast::new(&explanation)?;
        if let Formula::Site(site) = &self.formula {
            explanation.inputs = site_formula::inputs(&self.snapshot, site, account_of(self.tree(), assoc))?;
        }
        Ok(explanation)
    }

    /// As `explain`, without what takes a pass over the whole tree: the forecast, and a site formula's inputs.
    pub fn explain_present(&'a self, assoc: AssocIndex) -> Explanation<'a> {
        let (tree, association) = (self.tree(), self.tree().association(assoc));
        let shares_a_factor = association.is_user() && association.shares == Shares::Parent;
        let account = account_of(tree, assoc);
        let is_accounts = (shares_a_factor || self.snapshot.raw_usage[assoc] == 0.0) && account != Tree::ROOT;
        let payer = if is_accounts { account } else { assoc };
        let (levels, budget) = (self.levels_of(assoc), tree.path_up(assoc).find_map(|up| self.budgets.get(&up)));
        let deciding = levels::deciding(self, assoc, &levels, budget).filter(|_| !self.lacks_capacity);
        let idle = if shares_a_factor { payer } else { assoc };
        Explanation {
            explainer: self,
            assoc,
            fairshare: self.results[assoc].fairshare,
            places: self.users_spread(&self.results, assoc).map(|it| [self.place(it.highest), self.place(it.lowest)]),
            forecast: Forecast::blank(self, idle),
            levels,
            deciding,
            payer,
            jobs: &self.heaviest[payer],
            idle: &self.idle[payer],
            budget,
            inputs: Vec::new(),
        }
    }

    /// Leaves out what a formula that the cluster does not use would give.
    pub fn omit_other_formulas(&mut self) {
        self.budgets.values_mut().for_each(|budget| budget.fairshare = None);
    }

    pub fn tree(&self) -> &Tree {
        &self.snapshot.tree
    }

    /// The live user associations at or below `assoc`.
    pub fn users_of(&self, assoc: AssocIndex) -> &[AssocIndex] {
        &self.users[self.user_ranges[assoc].clone()]
    }

    /// The factors of the users at or below `assoc`.
    pub fn users_spread(&self, results: &[FairshareResult], assoc: AssocIndex) -> Option<Spread> {
        let factors = self.users_of(assoc).iter().filter_map(|&user| results[user].fairshare);
        factors.map(Spread::of).reduce(Spread::joined)
    }

    /// The association's own factor or, where it has none, its users'.
    pub fn spread(&self, results: &[FairshareResult], assoc: AssocIndex) -> Option<Spread> {
        results[assoc].fairshare.map(Spread::of).or_else(|| self.users_spread(results, assoc))
    }

    fn place(&self, fairshare: f64) -> Place {
        let everyone = self.ranking(Tree::ROOT);
        Place { fairshare, place: 1 + everyone.ahead_of(fairshare), equals: everyone.level_with(fairshare) - 1 }
    }
}

impl Explanation<'_> {
    pub fn association(&self) -> &Association {
        self.explainer.tree().association(self.assoc)
    }

    /// The least part of the payer's raw usage that was allocated and left idle, if any was measured.
    pub fn idle_part(&self) -> Option<f64> {
        self.idle.part_of(self.explainer.snapshot.raw_usage[self.payer])
    }

    /// The level that bears most on the factor. The root has none.
    pub fn deciding(&self) -> Option<&TreeLevel> {
        self.deciding.map(|index| &self.levels[index])
    }
}

/// A user's account, or an account itself.
fn account_of(tree: &Tree, assoc: AssocIndex) -> AssocIndex {
    tree[assoc].parent.filter(|_| tree.association(assoc).is_user()).unwrap_or(assoc)
}

fn users_in_order(tree: &Tree) -> (Vec<AssocIndex>, Vec<Range<usize>>) {
    let (mut users, mut ranges) = (Vec::new(), vec![0..0; tree.size()]);
    for assoc in tree.walk() {
        ranges[assoc] = users.len()..users.len();
        if tree.association(assoc).is_user() {
            users.push(assoc);
            tree.path_up(assoc).for_each(|up| ranges[up].end = users.len());
        }
    }
    (users, ranges)
}
