//! Why an association has the fairshare that it has.
//!
//! One scan makes a `Survey`, which then explains any number of associations without reading anything more.

pub mod budget;
pub mod forecast;
pub mod heaviest;
pub mod levels;
pub mod overtaking;
pub mod versus;

use std::ops::Range;

use foldhash::HashMap;

use self::budget::Budget;
use self::forecast::{Forecast, Pace};
use self::heaviest::{Candidates, Job};
use self::levels::Level;
use super::data::{Data, Held};
use super::exported::{self, InForce};
use super::ledger::Schedule;
use super::shares::{Snapshot, Timeline};
use super::site_formula;
use crate::model::association::{Association, Shares};
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::Time;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::{Formula, Levels, Standing};

/// The kinds of formula, each of which is explained in its own way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// A place in a ranking of users.
    Rank,
    /// Halves with each multiple of a share of what the cluster delivered.
    Delivered,
    /// The same, of what the cluster could have delivered.
    Capacity,
    Budget,
    Site,
}

impl Basis {
    fn of(formula: &Formula) -> Self {
        match formula {
            Formula::Slurm | Formula::FairTree => Self::Rank,
            Formula::Classic | Formula::DepthOblivious | Formula::Pbs => Self::Delivered,
            Formula::Capacity | Formula::CapacityToDate => Self::Capacity,
            Formula::Budget | Formula::BudgetExp => Self::Budget,
            Formula::Site(_) => Self::Site,
        }
    }

    /// Whether the factor comes from shares against raw usage.
    pub fn weighs_shares(self) -> bool {
        !matches!(self, Self::Budget | Self::Site)
    }
}

pub struct Survey<'a> {
    pub snapshot: Snapshot<'a>,
    /// Never `Formula::Slurm`, but the one that it stands for.
    pub formula: Formula,
    pub basis: Basis,
    pub standings: Vec<Standing>,
    /// The cluster's own standings, where it uses another formula than the one explained.
    pub configured: Option<Vec<Standing>>,
    /// What jobs really get, where that is more than `configured` tells.
    pub in_force: Option<InForce<'a>>,
    /// Whether usage is anything but CPU time.
    pub is_weighted: bool,
    pub notes: Vec<String>,
    levels: Levels,
    /// The live users in the tree's order, and where each node's lie among them.
    users: Vec<NodeId>,
    user_ranges: Vec<Range<usize>>,
    pace: Pace,
    /// By the account that holds each.
    budgets: HashMap<NodeId, Budget>,
    heaviest: Vec<Vec<Job>>,
}

pub struct Explanation<'a> {
    pub survey: &'a Survey<'a>,
    pub node: NodeId,
    /// Fair Tree gives an account none.
    pub fairshare: Option<f64>,
    /// The best and the worst placed of an account's users; for a user, its own place twice.
    pub places: Option<[Place; 2]>,
    /// From a child of the root down to the association itself, without the accounts above it that are on `parent`.
    pub levels: Vec<Level>,
    /// Which of `levels` bears most on the factor.
    deciding: Option<usize>,
    /// The association itself, or its account for a user with no usage or no shares of their own.
    pub payer: NodeId,
    /// The payer's ten heaviest jobs.
    pub jobs: &'a [Job],
    /// That of the nearest account that has one, going up.
    pub budget: Option<&'a Budget>,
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

impl<'a> Survey<'a> {
    /// For every association.
    pub fn new(data: &'a Data, at: Time, formula: &Formula) -> Result<Self> {
        Self::scan(data, at, formula, &vec![true; data.cluster.roster.histories().len()])
    }

    /// A little quicker, but with the heaviest jobs only for `nodes` of `tree` and their accounts.
    pub fn of(data: &'a Data, at: Time, formula: &Formula, tree: &Tree, nodes: &[NodeId]) -> Result<Self> {
        let accounts: Vec<NodeId> = nodes.iter().map(|&node| account_of(tree, node)).collect();
        let is_wanted = |node| tree.path_up(node).any(|up| accounts.contains(&up));
        Self::scan(data, at, formula, &(0..tree.size()).map(is_wanted).collect::<Vec<_>>())
    }

    fn scan(data: &'a Data, at: Time, formula: &Formula, wanted: &[bool]) -> Result<Self> {
        let settings = data.cluster.settings.at(at);
        let (formula, configured) = (formula.resolved(settings), Formula::configured(settings));
        let mut formulas = vec![formula.clone()];
        formulas.extend(budget::are_known(data, at).then_some(Formula::Budget));
        let (schedule, no_pace) = (Schedule::of_raw_usage(&data.cluster, at), Pace::new(data, at));
        let begin = || (no_pace.clone(), Candidates::new(wanted.len()));
        let step = |(pace, candidates): &mut (Pace, Candidates), run: &Held, node: NodeId| {
            pace.add(run, node, schedule.rate(run));
            if wanted[node] {
                candidates.add(run, node, schedule.left_of(run, node), at);
            }
        };
        let (timeline, parts) = Timeline::beside(data, &[at], &formulas, begin, step)?;
        let (paces, candidates): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let snapshot = timeline.snapshot(at);
        let has_weights = settings.partitions.values().any(|partition| !partition.billing_weights.0.is_empty());
        let (users, user_ranges) = users_in_order(&snapshot.tree);
        Ok(Self {
            basis: Basis::of(&formula),
            standings: snapshot.standings(&formula)?,
            configured: (formula != configured).then(|| snapshot.standings(&configured)).transpose()?,
            in_force: exported::in_force(&snapshot)?,
            is_weighted: has_weights
                || settings.pbs.as_ref().is_some_and(|pbs| !pbs.counts_cpu_time())
                || timeline.doubts.stored_rate > 0,
            budgets: timeline
                .budgets
                .as_ref()
                .map(|books| budget::by_node(books, &snapshot.tree, at))
                .unwrap_or_default(),
            notes: timeline.notes.into_iter().chain(budget::fault(data)).collect(),
            levels: Levels::new(&snapshot.tree),
            users,
            user_ranges,
            pace: paces.into_iter().fold(no_pace, Pace::merged),
            heaviest: heaviest::by_node(candidates, &snapshot.tree),
            formula,
            snapshot,
        })
    }

    /// `node` is a user or an account that is live in the survey's tree.
    pub fn explain(&'a self, node: NodeId) -> Result<Explanation<'a>> {
        let (tree, association) = (self.tree(), self.tree().association(node));
        let shares_a_factor = association.is_user() && association.shares == Shares::Parent;
        let account = account_of(tree, node);
        let is_accounts = (shares_a_factor || self.snapshot.raw_usage[node] == 0.0) && account != Tree::ROOT;
        let payer = if is_accounts { account } else { node };
        let (levels, budget) = (self.levels_of(node), tree.path_up(node).find_map(|up| self.budgets.get(&up)));
        let deciding = levels::deciding(self, node, &levels, budget);
        let idle = if shares_a_factor { payer } else { node };
        Ok(Explanation {
            survey: self,
            node,
            fairshare: self.standings[node].fairshare,
            places: self.users_spread(&self.standings, node).map(|it| [self.place(it.highest), self.place(it.lowest)]),
            forecast: Forecast::new(self, node, idle, &levels, deciding)?,
            levels,
            deciding,
            payer,
            jobs: &self.heaviest[payer],
            budget,
            inputs: match &self.formula {
                Formula::Site(site) => site_formula::inputs(&self.snapshot, site, account)?,
                _ => Vec::new(),
            },
        })
    }

    pub fn tree(&self) -> &Tree {
        &self.snapshot.tree
    }

    /// The live user associations at or below `node`.
    pub fn users_of(&self, node: NodeId) -> &[NodeId] {
        &self.users[self.user_ranges[node].clone()]
    }

    /// The factors of the users at or below `node`.
    pub fn users_spread(&self, standings: &[Standing], node: NodeId) -> Option<Spread> {
        let factors = self.users_of(node).iter().filter_map(|&user| standings[user].fairshare);
        factors.map(Spread::of).reduce(Spread::joined)
    }

    /// The node's own factor or, where it has none, its users'.
    pub fn spread(&self, standings: &[Standing], node: NodeId) -> Option<Spread> {
        standings[node].fairshare.map(Spread::of).or_else(|| self.users_spread(standings, node))
    }

    fn place(&self, fairshare: f64) -> Place {
        let factors = || self.users.iter().filter_map(|&user| self.standings[user].fairshare);
        let equals = factors().filter(|&other| other == fairshare).count() - 1;
        Place { fairshare, place: 1 + factors().filter(|&other| other > fairshare).count(), equals }
    }
}

impl Explanation<'_> {
    pub fn association(&self) -> &Association {
        self.survey.tree().association(self.node)
    }

    /// The level that bears most on the factor. The root has none.
    pub fn deciding(&self) -> Option<&Level> {
        self.deciding.map(|index| &self.levels[index])
    }
}

/// A user's account, or an account itself.
fn account_of(tree: &Tree, node: NodeId) -> NodeId {
    tree[node].parent.filter(|_| tree.association(node).is_user()).unwrap_or(node)
}

fn users_in_order(tree: &Tree) -> (Vec<NodeId>, Vec<Range<usize>>) {
    let (mut users, mut ranges) = (Vec::new(), vec![0..0; tree.size()]);
    for node in tree.walk() {
        ranges[node] = users.len()..users.len();
        if tree.association(node).is_user() {
            users.push(node);
            tree.path_up(node).for_each(|up| ranges[up].end = users.len());
        }
    }
    (users, ranges)
}
