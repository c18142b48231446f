//! The one budget calculation: which budgets hold, and how much of each is truly used.
//! The budget formulas, `budgets`, `plan` and the report all read it.

use std::borrow::Cow;
use std::sync::Arc;

use super::coverage::Coverage;
use super::data::{Data, Held};
use super::ledger::{Counter, Tallied};
use super::meter::{Gauge, Meter, Wanted};
use crate::model::association::AssocKey;
use crate::model::budget::{Amount, Budget, Cycle, Grant, Renewal};
use crate::model::error::{Error, Result};
use crate::model::limits::Limit;
use crate::model::time::{HOUR, MINUTE, Time, Window};
use crate::model::tree::{NodeId, Tree};
use crate::model::tres::Tres;
use crate::policy::budget::{Course, Usage};
use crate::policy::formula::budget::Spending;

/// Where a cluster's budgets come from: a sheet, or else each account's `GrpTRESMins`.
#[derive(Debug, Clone, Default)]
pub struct Budgets {
    /// A fault in it stops only the commands that need budgets.
    pub sheet: Option<Result<Arc<BudgetSheet>>>,
    /// How often a `GrpTRESMins` is granted, where not by `PriorityUsageResetPeriod`.
    pub renewal: Option<Renewal>,
}

#[derive(Debug)]
pub struct BudgetSheet {
    pub name: String,
    pub budgets: Vec<Budget>,
    /// The other clusters that draw on any of them.
    pub peers: Vec<Data>,
    pub notes: Vec<String>,
}

/// The `GrpTRESMins` that stands for an account's budget at `at`. Budgets read the limit nowhere else.
pub fn own_limit(data: &Data, node: NodeId, at: Time) -> Option<Tres> {
    data.cluster.own_roster().histories()[node].at(at).limits.per_tres(Limit::GrpTRESMins).cloned()
}

pub fn hours(minutes: i64) -> f64 {
    minutes as f64 / MINUTE as f64
}

/// A cluster's budgets before any run is read: tell it what is wanted, then `scan`.
pub struct Survey<'a> {
    pub data: &'a Data,
    pub sheet: Option<&'a BudgetSheet>,
    /// The cluster itself, then its peers.
    members: Vec<Member<'a>>,
    accounts: Vec<NodeId>,
    wanted: Wanted,
}

/// A cluster that draws on budgets.
struct Member<'a> {
    data: &'a Data,
    coverage: Coverage,
    /// From when its size is known.
    sized_from: Time,
}

impl<'a> Member<'a> {
    fn new(data: &'a Data) -> Result<Self> {
        // A size that is not from slurmdbd is from a trace's header. That has no date, though it is stored with one.
        let is_dated = data.store.state(&data.cluster.name)?.position.is_some();
        let first = data.cluster.sizes.first();
        let sized_from = first.map_or(Time::NEVER, |first| if is_dated { first.start } else { Time::DAWN });
        Ok(Self { data, coverage: Coverage::of(data)?, sized_from })
    }

    fn capacity_seconds(&self, tres: &str, window: Window) -> f64 {
        let cluster = &self.data.cluster;
        let undated = cluster.capacity(tres).next().map_or(0.0, |(first, count)| {
            count * window.clip(Window::new(self.sized_from, first.from)).seconds() as f64
        });
        undated + cluster.capacity_seconds(tres, window)
    }
}

/// A budget as it stands at one instant.
pub struct Standing<'a> {
    pub node: NodeId,
    pub budget: Cow<'a, Budget>,
    pub course: Course,
}

/// Why a balance is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// It needs runs from before this time, when stored history starts.
    History(Time),
    /// It is a percentage, and how much of its TRES the cluster has is not known throughout.
    Size,
}

impl<'a> Survey<'a> {
    pub fn new(data: &'a Data) -> Result<Self> {
        let sheet = data.budgets.sheet.as_ref().map(|sheet| sheet.as_deref().map_err(Error::clone)).transpose()?;
        let members = [data].into_iter().chain(sheet.iter().flat_map(|sheet| &sheet.peers));
        let members = members.map(Member::new).collect::<Result<_>>()?;
        let histories = data.cluster.roster.histories();
        let accounts = (0..histories.len()).filter(|&node| !histories[node].last().value.is_user()).collect();
        Ok(Self { data, sheet, members, accounts, wanted: Wanted::default() })
    }

    pub fn coverage(&self) -> Coverage {
        self.members[0].coverage
    }

    /// How often a `GrpTRESMins` is granted at `at`.
    pub fn limit_renewal(&self, at: Time) -> Renewal {
        let reset = self.data.cluster.settings.at(at).reset_period;
        self.data
            .budgets
            .renewal
            .or(reset.map(|period| Renewal::Every(Cycle::Calendar(period))))
            .unwrap_or(Renewal::Once)
    }

    /// The budgets that have begun by `at`, those of deleted accounts included.
    pub fn standings(&self, at: Time) -> Vec<Standing<'a>> {
        let standing = |budget: Cow<'a, Budget>| {
            let node = self.data.cluster.roster.find(&AssocKey::of_account(&budget.account))?;
            let dawn = self.sharers(&budget).map(|member| self.members[member].coverage.start).min()?;
            Some(Standing { node, course: Course::new(&budget, at, dawn)?, budget })
        };
        match self.sheet {
            Some(sheet) => sheet.budgets.iter().map(Cow::Borrowed).filter_map(standing).collect(),
            None => self.limits(at).into_iter().map(Cow::Owned).filter_map(standing).collect(),
        }
    }

    /// Each account's `GrpTRESMins`, as budgets.
    fn limits(&self, at: Time) -> Vec<Budget> {
        let (cluster, renewal) = (&self.data.cluster, self.limit_renewal(at));
        let budgets = |&node: &NodeId| {
            own_limit(self.data, node, at).unwrap_or_default().0.into_iter().map(move |(tres, minutes)| {
                let amount = Amount::Hours(hours(minutes));
                Budget {
                    account: cluster.roster.histories()[node].last().value.account.clone(),
                    tres,
                    shared_with: Vec::new(),
                    zone: cluster.zone,
                    grants: vec![Grant { amount, renewal, from: None, until: None }],
                }
            })
        };
        self.accounts.iter().flat_map(budgets).collect()
    }

    /// The places in `members` of the clusters that draw on `budget`.
    fn sharers(&self, budget: &Budget) -> impl Iterator<Item = usize> {
        let shares =
            |&member: &usize| member == 0 || budget.shared_with.contains(&self.members[member].data.cluster.name);
        (0..self.members.len()).filter(shares)
    }

    pub fn gap(&self, Standing { budget, course, .. }: &Standing) -> Option<Gap> {
        let members = || self.sharers(budget).map(|member| &self.members[member]);
        let has_tres = |member: &Member| member.data.cluster.capacity(&budget.tres).any(|(_, count)| count > 0.0);
        let is_unsized = |from: Time| members().any(|member| member.sized_from > from) || !members().any(has_tres);
        let is_short = |coverage: &Coverage| match course.is_undated {
            // A limit counts over all stored history by definition, but a sheet's `always` means what it says.
            true if coverage.is_purged && self.sheet.is_some() => true,
            true => course.term.allowance.is_some() && course.term.period.from < coverage.start,
            false => course.counted_from() < coverage.start,
        };
        let short = members().map(|member| member.coverage).filter(is_short).map(|coverage| coverage.start).max();
        course.sized_from().filter(|&from| is_unsized(from)).map(|_| Gap::Size).or(short.map(Gap::History))
    }

    /// Asks for what a budget's balance needs, and for its use at `instants`.
    pub fn want(&mut self, standing: &Standing, instants: impl IntoIterator<Item = Time>) {
        let gauge = |is_physical| Gauge { tres: standing.budget.tres.clone(), is_physical };
        self.wanted.gauges.extend(standing.course.physicalities().map(gauge));
        self.wanted.instants.extend(standing.course.instants().chain(instants));
    }

    /// Asks for what the budget formulas need at `instants`.
    pub fn for_formulas(data: &'a Data, instants: &[Time]) -> Result<Self> {
        let mut survey = Self::new(data)?;
        for &at in instants {
            for standing in survey.standings(at) {
                if data.cluster.sizes.is_empty() && survey.gap(&standing) == Some(Gap::Size) {
                    let (account, cluster) = (&standing.budget.account, &data.cluster.name);
                    let cause = format!("{account}'s budget is a percentage, and the size of {cluster} is not known");
                    return Err(Error::new(cause).hint("give it in hours, or fill the store from slurmdbd"));
                }
                survey.want(&standing, [at]);
            }
        }
        Ok(survey)
    }

    /// Reads each cluster once. In the scan of its own, it also does what `ledger::tally_beside` does.
    pub fn scan<A: Send>(
        self,
        counters: &[Counter],
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Held, NodeId) + Sync,
    ) -> Result<(Books<'a>, Tallied<A>)> {
        let (own, tallied) = Meter::read(self.data, &self.wanted, counters, begin, step)?;
        let read = |peer: &Member| Ok(Meter::read(peer.data, &self.wanted, &[], || (), |(), _, _| {})?.0);
        let meters = [Ok(own)].into_iter().chain(self.members[1..].iter().map(read)).collect::<Result<_>>()?;
        Ok((Books { survey: self, meters }, tallied))
    }

    /// What the reader should know about where the budgets at `at` come from.
    pub fn notes(&self, at: Time) -> Vec<String> {
        let (standings, cluster) = (self.standings(at), &self.data.cluster);
        let mut notes = self.sheet.map(|sheet| sheet.notes.clone()).unwrap_or_default();
        let history = format!("over all stored history, from {}", self.coverage().start.spoken(cluster.zone));
        let history = history + if self.coverage().is_purged { " (earlier jobs were purged)" } else { "" };
        let is_undated = standings.iter().any(|standing| standing.course.is_undated);
        notes.extend(match self.sheet {
            Some(sheet) if standings.is_empty() => {
                Some(format!("{} has no budget for {} at this time", sheet.name, cluster.name))
            }
            Some(_) => is_undated.then(|| format!("`once` hours without a date count {history}")),
            None if standings.is_empty() => Some(format!(
                "no account on {} has a GrpTRESMins, so none has a budget; name a sheet with --budgets",
                cluster.name
            )),
            None if self.data.budgets.renewal.is_some() => is_undated.then(|| format!("each limit counts {history}")),
            None => is_undated.then(|| {
                format!(
                    "PriorityUsageResetPeriod is NONE, so each GrpTRESMins counts once, {history}; \
                     --budget-period month says otherwise"
                )
            }),
        });
        let behind = self.members[1..].iter().map(|peer| &peer.data.cluster).filter(|peer| peer.as_of < at);
        notes.extend(behind.map(|peer| {
            format!(
                "shared budgets count {} only up to {}, where its data ends",
                peer.name,
                peer.as_of.spoken(peer.zone)
            )
        }));
        notes
    }
}

/// The budgets with their use, at the instants that were wanted.
pub struct Books<'a> {
    pub survey: Survey<'a>,
    meters: Vec<Meter>,
}

/// The books under the trees of one instant.
pub struct Page<'a> {
    books: &'a Books<'a>,
    /// For each member and node, the accounts that it covers.
    covered: Vec<Vec<Vec<usize>>>,
}

impl<'a> Books<'a> {
    /// `tree` is the cluster's own at `at`.
    pub fn page(&'a self, tree: &Tree, at: Time) -> Page<'a> {
        let peers = self.survey.members.iter().zip(&self.meters).skip(1);
        let peers = peers.map(|(peer, meter)| meter.covered(&peer.data.cluster.roster.tree_at(at)));
        Page { books: self, covered: [self.meters[0].covered(tree)].into_iter().chain(peers).collect() }
    }

    /// Each account's most used budget at one of the instants of `for_formulas`.
    pub fn spending(&self, tree: &Tree, at: Time) -> Vec<Option<Spending>> {
        self.most_used(tree, at).into_iter().map(|found| found.map(|(spending, _)| spending)).collect()
    }

    /// As `spending`, with the budget that it is of.
    pub fn most_used(&self, tree: &Tree, at: Time) -> Vec<Option<(Spending, Box<Standing<'a>>)>> {
        let page = self.page(tree, at);
        let mut found: Vec<Option<(Spending, _)>> = std::iter::repeat_with(|| None).take(tree.size()).collect();
        for standing in self.survey.standings(at) {
            let (node, purse) = (standing.node, standing.course.purse(at, &page.usage(&standing.budget)));
            let this = Spending { budget_hours: purse.granted, used_hours: purse.used };
            if found[node].as_ref().is_none_or(|(other, _)| other.fraction() < this.fraction()) {
                found[node] = Some((this, Box::new(standing)));
            }
        }
        found
    }

    /// What a reader of the factors at `at` should know.
    pub fn formula_notes(&self, at: Time) -> Vec<String> {
        let survey = &self.survey;
        let standings = survey.standings(at);
        let mut unknown = standings.iter().filter(|standing| survey.gap(standing).is_some());
        let doubt = unknown.next().map(|first| {
            let others = match unknown.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let why = match survey.gap(first) {
                Some(Gap::Size) => "the cluster's size is not known",
                _ => "stored history is too short",
            };
            format!(
                "the balance of {}{others} is unknown, since {why}; \
                 the factors count only the stored jobs. See `sfair budgets`",
                first.budget.account
            )
        });
        survey.notes(at).into_iter().chain(doubt).collect()
    }
}

impl Page<'_> {
    pub fn usage<'b>(&'b self, budget: &'b Budget) -> impl Usage + 'b {
        Drawn { page: self, budget }
    }
}

/// One budget's use, on all the clusters that share it.
struct Drawn<'a> {
    page: &'a Page<'a>,
    budget: &'a Budget,
}

impl Usage for Drawn<'_> {
    fn used(&self, window: Window, is_physical: bool) -> f64 {
        let Books { survey, meters } = self.page.books;
        let gauge = Gauge { tres: self.budget.tres.clone(), is_physical };
        let hours = |member: usize| {
            let node = survey.members[member].data.cluster.roster.find(&AssocKey::of_account(&self.budget.account))?;
            Some(meters[member].hours(&gauge, &self.page.covered[member][node], window))
        };
        survey.sharers(self.budget).filter_map(hours).sum()
    }

    fn capacity(&self, window: Window) -> f64 {
        let survey = &self.page.books.survey;
        let members = survey.sharers(self.budget).map(|member| &survey.members[member]);
        members.map(|member| member.capacity_seconds(&self.budget.tres, window)).sum::<f64>() / HOUR as f64
    }
}
