//! Usage and fairshare at any instants, under any formulas.

use std::sync::Arc;

use super::data::{Data, Held};
use super::ledger::{self, Counter, Doubts, Ledger, Measure};
use super::site_formula;
use super::spending::{Books, Survey};
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::settings::{Settings, assumption};
use crate::model::time::{Time, Window};
use crate::model::tree::{NodeId, Tree};
use crate::model::tres::BILLING;
use crate::policy::charge::{Charge, Clock};
use crate::policy::formula::budget::{self, Spending};
use crate::policy::formula::classic::{self, Blend};
use crate::policy::formula::{Formula, Standing, fair_tree, pbs};

/// The counters of one scan, from which a snapshot at each of its instants can be made.
pub struct Timeline<'a> {
    cluster: &'a Cluster,
    raw_usage: Ledger,
    pub budgets: Option<Books<'a>>,
    pub doubts: Doubts,
    /// What the reader should know before trusting the numbers.
    pub notes: Vec<String>,
}

/// The cluster at one instant, with everything that a formula reads. Vectors are indexed by `NodeId`.
#[derive(Clone)]
pub struct Snapshot<'a> {
    pub cluster: &'a Cluster,
    pub at: Time,
    /// Shared, since each forecast starts from a copy of the snapshot.
    pub tree: Arc<Tree>,
    pub settings: &'a Settings,
    /// In billing-seconds, descendants included.
    pub raw_usage: Vec<f64>,
    /// The same before the running jobs' last calculation period.
    settled_usage: Vec<f64>,
    /// For the accounts that have a budget of their own.
    pub spending: Vec<Option<Spending>>,
}

impl<'a> Timeline<'a> {
    /// Scans for what `formulas` need at `instants`.
    pub fn new(data: &'a Data, instants: &[Time], formulas: &[Formula]) -> Result<Self> {
        Self::beside(data, instants, formulas, || (), |(), _, _| {}).map(|(timeline, _)| timeline)
    }

    /// As `new`, and in the same scan folds each run and its payer into one more value for each thread.
    pub fn beside<A: Send>(
        data: &'a Data,
        instants: &[Time],
        formulas: &[Formula],
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Held, NodeId) + Sync,
    ) -> Result<(Self, Vec<A>)> {
        let cluster = &data.cluster;
        if formulas.iter().any(Formula::needs_capacity) && cluster.sizes.is_empty() {
            return Err(Error::new(format!(
                "the size of {} is not known, so no capacity formula can be used",
                cluster.name
            ))
            .hint("it comes from slurmdbd's events: use `sfair pull` or `sfair import dump`"));
        }
        let counters = [Counter { measure: Measure::Rate, instants: instants.to_vec() }];
        let (budgets, (mut ledgers, doubts, beside)) = if formulas.iter().any(Formula::needs_budgets) {
            let (books, tallied) = Survey::for_formulas(data, instants)?.scan(&counters, begin, step)?;
            (Some(books), tallied)
        } else {
            (None, ledger::tally_beside(data, &counters, begin, step)?)
        };
        let raw_usage = super::pbs::ledger(data, instants)?.unwrap_or_else(|| ledgers.remove(0));
        let last = instants.iter().copied().max().unwrap_or(cluster.as_of);
        let mut notes = notes(cluster, last, doubts);
        notes.extend(super::pbs::notes(data, last)?);
        notes.extend(budgets.iter().flat_map(|books| books.formula_notes(last)));
        notes.extend(data.overrides.notes(cluster, last, formulas));
        let timeline = Self { cluster, raw_usage, budgets, doubts, notes };
        for formula in formulas {
            if let Formula::Site(site) = formula {
                site_formula::check_yields(&timeline.snapshot(last), site)?;
            }
        }
        Ok((timeline, beside))
    }

    /// From a ledger of raw usage that another question's scan has filled. It has no budgets.
    pub fn of_raw_usage(cluster: &'a Cluster, raw_usage: Ledger, doubts: Doubts) -> Self {
        Self { cluster, raw_usage, budgets: None, doubts, notes: Vec::new() }
    }

    /// With each node's own raw usage summed elsewhere. Runs are read only if the formula needs more than that.
    pub fn given(data: &'a Data, at: Time, formula: &Formula, own: &[(f64, f64)]) -> Result<Self> {
        let charges = own.iter().map(|&(total, settled)| Charge { settled, fresh: total - settled });
        let raw_usage = Ledger::given(at, charges.collect());
        let (cluster, doubts) = (&data.cluster, Doubts::default());
        let lacks_size = formula.needs_capacity() && cluster.sizes.is_empty();
        if formula.needs_budgets() || lacks_size {
            return Ok(Self { raw_usage, ..Self::new(data, &[at], std::slice::from_ref(formula))? });
        }
        let timeline = Self { cluster, raw_usage, budgets: None, doubts, notes: notes(cluster, at, doubts) };
        if let Formula::Site(site) = formula {
            site_formula::check_yields(&timeline.snapshot(at), site)?;
        }
        Ok(timeline)
    }

    /// `at` must be one of the instants that were scanned for.
    pub fn snapshot(&self, at: Time) -> Snapshot<'a> {
        let tree = self.cluster.roster.tree_at(at);
        let spending = match &self.budgets {
            Some(books) => books.spending(&tree, at),
            None => vec![None; tree.size()],
        };
        Snapshot {
            cluster: self.cluster,
            at,
            settings: self.cluster.settings.at(at),
            raw_usage: tree.totals(&self.raw_usage.own(at, Charge::total)),
            settled_usage: tree.totals(&self.raw_usage.own(at, |charge| charge.settled)),
            spending,
            tree: tree.into(),
        }
    }
}

impl Snapshot<'_> {
    pub fn standings(&self, formula: &Formula) -> Result<Vec<Standing>> {
        let (tree, dampening) = (&self.tree, self.settings.dampening);
        let delivered = || classic::of_delivered(tree, &self.raw_usage, &self.settled_usage);
        let capacity = |whole_period| classic::of_capacity(&self.raw_usage, self.capacity(whole_period));
        Ok(match formula {
            Formula::Slurm => return self.standings(&Formula::configured(self.settings)),
            Formula::FairTree => fair_tree::standings(tree, &self.raw_usage),
            Formula::Classic => classic::standings(tree, &delivered(), Blend::Classic, dampening),
            Formula::DepthOblivious => classic::standings(tree, &delivered(), Blend::DepthOblivious, dampening),
            Formula::Capacity => classic::standings(tree, &capacity(true), Blend::Classic, dampening),
            Formula::CapacityToDate => classic::standings(tree, &capacity(false), Blend::Classic, dampening),
            Formula::Budget => budget::standings(tree, &self.spending, budget::linear),
            Formula::BudgetExp => budget::standings(tree, &self.spending, budget::exponential),
            Formula::Pbs => pbs::standings(tree, &self.raw_usage),
            Formula::Site(site) => site_formula::standings(self, site)?,
        })
    }

    /// Moves to a time to come at which the same tree has `raw_usage`. Spending is left as it was.
    pub fn suppose(&mut self, at: Time, raw_usage: Vec<f64>) {
        (self.at, self.settled_usage, self.raw_usage) = (at, raw_usage.clone(), raw_usage);
    }

    /// The billing-seconds that the cluster could have delivered since the last reset, decayed as usage is.
    /// Without decay, `whole_period` adds the rest of the reset period, at today's size.
    pub fn capacity(&self, whole_period: bool) -> f64 {
        let period = self.settings.reset_period.map(|period| period.around(self.at, self.cluster.zone));
        let past = Window::new(period.map_or(Time::DAWN, |period| period.from), self.at);
        let clock = Clock::new(self.settings.half_life, self.settings.calc_period);
        let so_far: f64 = self
            .cluster
            .capacity(BILLING)
            .map(|(held, size)| size * clock.charge(held.clip(past), self.at).total())
            .sum();
        let to_come =
            period.filter(|_| whole_period && self.settings.half_life == 0).map_or(0, |period| period.to - self.at);
        let size_now = self
            .cluster
            .capacity(BILLING)
            .take_while(|(held, _)| held.from <= self.at)
            .last()
            .map_or(0.0, |(_, size)| size);
        so_far + size_now * to_come as f64
    }
}

pub fn notes(cluster: &Cluster, at: Time, doubts: Doubts) -> Vec<String> {
    let settings = cluster.settings.at(at);
    let mut notes = Vec::new();
    if settings.assumed {
        notes.push(assumption(&cluster.name));
    }
    if cluster.has_flat_tree {
        notes.push(format!("{}: no tree is known, so a flat one with equal shares is used", cluster.name));
    }
    if at > cluster.as_of {
        notes.push(format!("the data ends on {}; no job is counted after that", cluster.as_of.spoken(cluster.zone)));
    }
    if doubts.stored_rate > 0 {
        let why = if settings.partitions.is_empty() {
            "no partition's TRESBillingWeights are known"
        } else {
            "the TRESBillingWeights have changed since they ran"
        };
        notes.push(format!(
            "{} runs are charged at their stored billing, which lacks its fraction: {why}",
            doubts.stored_rate
        ));
    }
    if doubts.unattributed > 0 {
        notes.push(format!(
            "{} runs belong to no association in the tree, and are charged to no one",
            doubts.unattributed
        ));
    }
    notes
}
