//! The nightly job within a replay. Each night it works out the budgets from the replay's own runs, and exports what
//! `plan priority` and `plan limits` would.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::budgets::{BudgetOutcome, Closings, StageLog};
use crate::engine::budgets::{BudgetScan, BudgetUsage};
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, Stepped};
use crate::engine::spending::BudgetSpending;
use crate::export::limit_rows::{enforcing, hold_of};
use crate::export::limits::StopMethod;
use crate::model::charge_unit::is_unit_name;
use crate::model::error::Result;
use crate::model::plan::{Setting, Value};
use crate::model::run::Run;
use crate::model::time::{DAY, HOUR, MINUTE, Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Minutes;
use crate::policy::budget::BudgetState;
use crate::policy::formula::Formula;
use crate::policy::formula::levels::inherited;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::limits::counters::{Counter, Counters, Quantity, Scope};
use crate::policy::priority;
use crate::policy::scheduler::input::{Choice, Fairshare};

/// When the cron line and the timer that come with sfair start a night.
const AFTER_MIDNIGHT: i64 = 4 * HOUR + 15 * MINUTE;
/// A limit that no job reaches. With it the model gives jobs a gate, which a night can then lower.
const OPEN: Value = Value::Number(1 << 50);

/// What the nightly job does under one policy.
#[derive(Clone, Default)]
pub struct NightlyPolicy {
    pub factors: Option<ExportedFactors>,
    pub limits: Option<ExportedLimits>,
    /// The answer is to say what becomes of the budgets.
    pub shows_budgets: bool,
    /// The lines that its plans ask for in slurm.conf, and that the policy has.
    pub conf_lines: Vec<String>,
}

#[derive(Clone)]
pub struct ExportedFactors {
    /// Without one, everyone has a factor of 1 until a stage lowers it.
    pub formula: Option<Formula>,
    /// The factor for those who get none.
    pub default: Option<f64>,
    /// For bought hours, and the accounts whose hours were not bought.
    pub boost: f64,
    pub funds: Vec<AssocIndex>,
}

#[derive(Clone, Copy)]
pub struct ExportedLimits {
    pub may_kill: bool,
    pub since: Time,
}

impl ExportedFactors {
    /// By association.
    pub fn of(&self, snapshot: &Snapshot, budgets: &[BudgetSpending]) -> Result<Vec<Option<f64>>> {
        let tree = &snapshot.tree;
        let own: Vec<_> = match &self.formula {
            Some(formula) => formula.results(snapshot)?.iter().map(|result| result.fairshare).collect(),
            None => vec![Some(1.0); tree.size()],
        };
        let mut factors = Vec::from_iter(tree.indexes().map(|assoc| inherited(tree, &own, assoc).or(self.default)));
        let whole = budgets.iter().filter(|budget| !budget.state.budget.scope.is_narrowed());
        let bought = whole.map(|budget| (budget.state.assoc, budget.has_bought_hours));
        priority::boost(tree, &mut factors, bought, &self.funds, self.boost);
        let factor = |assoc: AssocIndex| {
            let stage = inherited(tree, &snapshot.spending, assoc).map(|spending| spending.restrictions);
            factors[assoc].map(|factor| stage.unwrap_or_default().capped(factor))
        };
        Ok(tree.indexes().map(factor).collect())
    }
}

/// The association on which a `GrpTRESMins` would count the budget's jobs.
fn counted_on(state: &BudgetState, tree: &Tree) -> Option<AssocIndex> {
    state.budget.scope.sole_holder(tree, state.assoc).filter(|_| !is_unit_name(&state.budget.tres))
}

impl NightlyPolicy {
    pub fn is_played(&self) -> bool {
        self.factors.is_some() || self.reads_budgets()
    }

    pub fn reads_budgets(&self) -> bool {
        self.shows_budgets || self.limits.is_some()
    }

    fn method(&self, data: &ClusterData, at: Time) -> Option<StopMethod> {
        self.limits.map(|limits| StopMethod::new(data.cluster.settings.at(at).enforces("safe"), limits.may_kill))
    }

    /// The last night that is played. A job that a limit holds after `from` gets two renewals of its budget, if those
    /// come before `most`.
    pub fn last(&self, data: &ClusterData, from: Time, Window { from: least, to: most }: Window) -> Result<Time> {
        if self.limits.is_none() {
            return Ok(least);
        }
        let budgets = BudgetScan::new(data)?;
        let renewed = |at: Time| {
            let ends = budgets.states(at).into_iter().map(|state| state.current.window.to);
            ends.filter(|&end| end < most).fold(at, Time::max)
        };
        Ok(least.max(renewed(renewed(from)) + DAY))
    }

    /// The cluster as the model is to see it: without what the nights replace, and with a gate for each limit that
    /// they can set.
    pub fn prepared<'d>(&self, data: &'d ClusterData, window: Window) -> Result<Cow<'d, ClusterData>> {
        let (mut prepared, cluster) = (Cow::Borrowed(data), &data.cluster);
        if self.factors.is_some() {
            let eras = prepared.to_mut().cluster.settings.values_mut();
            eras.for_each(|settings| settings.priority_weights.retain(|term, _| term != "assoc"));
        }
        let Some(method) = self.method(data, window.from) else { return Ok(prepared) };
        let budgets = BudgetScan::new(data)?;
        let mut values = BTreeSet::new();
        for at in [window.from, window.to] {
            let tree = cluster.roster.tree_at(at);
            for state in budgets.states(window.to).iter().chain(&budgets.states(window.from)) {
                let (tres, holders) = (&state.budget.tres, state.budget.scope.holders(&tree, state.assoc));
                values.extend(holders.iter().flat_map(|&holder| [(holder, Setting::Jobs), (holder, hold_of(tres))]));
                values.extend(counted_on(state, &tree).map(|holder| (holder, Setting::Minutes(tres.clone()))));
            }
        }
        for (holder, setting) in values {
            let value = match (&setting, setting.read(&cluster.own_roster().histories()[holder].at(window.from))) {
                (Setting::Minutes(_), _) if method == StopMethod::Hold => Value::Unset,
                (Setting::Minutes(_), _) | (_, Value::Unset) => OPEN,
                (_, own) => own,
            };
            prepared.to_mut().cluster.roster.states_mut(holder).for_each(|state| setting.write(state, value));
        }
        Ok(prepared)
    }
}

/// The nights of one replay.
pub struct ReplayedNights<'a> {
    night: &'a NightlyPolicy,
    data: &'a ClusterData,
    origin: &'a ReplayStart<'a>,
    stepped: Stepped<'a>,
    /// The time that the answer is about.
    window: Window,
    /// Those that are yet to come, the next one last.
    to_come: Vec<Time>,
    /// It has the real runs up to the replay's start, and the replay's own from then on.
    budgets: Option<BudgetUsage<'a>>,
    /// The time up to which `budgets` has those.
    counted_until: Time,
    /// The kind, payer and span of each run that goes on after that.
    runs: Vec<(usize, Option<AssocIndex>, Window)>,
    closings: Closings,
    stages: StageLog,
    /// By association: the exported term of a priority.
    points: Vec<f64>,
}

impl<'a> ReplayedNights<'a> {
    /// The first night is at the replay's start. What is exported by `until` stays.
    pub fn new(
        night: &'a NightlyPolicy,
        data: &'a ClusterData,
        origin: &'a ReplayStart<'a>,
        window: Window,
        until: Time,
    ) -> Result<Self> {
        let stepped = origin.begin();
        let from = stepped.snapshot.at;
        let days = Period::Day.covering(Window::new(from, until), data.cluster.zone);
        let mut to_come: Vec<Time> =
            [from].into_iter().chain(days.map(|day| day.from + AFTER_MIDNIGHT).filter(|&at| at > from)).collect();
        let (mut budgets, mut closings) = (None, Closings::default());
        if night.reads_budgets() {
            let mut scan = BudgetScan::for_formulas(data, &to_come)?;
            closings = Closings::wanted(&mut scan, window);
            let (mut usage, (), _) = scan.scan(&())?;
            closings.note_real_use(&usage);
            usage.own_use().forget_after(from);
            budgets = Some(usage);
        }
        to_come.reverse();
        let (points, runs, stages) = (vec![0.0; stepped.snapshot.tree.size()], Vec::new(), StageLog::default());
        Ok(Self {
            night,
            data,
            origin,
            stepped,
            window,
            to_come,
            budgets,
            counted_until: from,
            runs,
            closings,
            stages,
            points,
        })
    }

    /// Once the replay is over. The window's last nights can come after its last start.
    pub fn finish(mut self) -> Result<Vec<BudgetOutcome>> {
        self.count_use(self.window.to)?;
        let Some(usage) = &self.budgets else { return Ok(Vec::new()) };
        for &at in self.to_come.iter().rev().filter(|&&at| at < self.window.to) {
            self.stages.note(at, &usage.each_budget(&self.stepped.snapshot.tree, at));
        }
        Ok(self.closings.outcomes(usage, &self.stages))
    }

    fn count_use(&mut self, until: Time) -> Result<()> {
        let Some(usage) = self.budgets.as_mut().filter(|_| until > self.counted_until) else { return Ok(()) };
        let (cluster, since) = (&self.data.cluster, std::mem::replace(&mut self.counted_until, until));
        // Runs of one kind can be anyone's, and a budget or a unit can ask whose they are.
        let mut owned = HashMap::<_, Run>::default();
        for &(kind, assoc, _) in &self.runs {
            let Some(payer) = assoc.map(|assoc| cluster.roster.latest(assoc)) else { continue };
            owned.entry((kind, assoc)).or_insert_with(|| Run {
                user: payer.user.clone(),
                account: payer.account.clone(),
                state: "COMPLETED".into(),
                ..self.origin.run(kind).clone()
            });
        }
        let charged = |&(kind, assoc, span): &(usize, Option<AssocIndex>, Window)| {
            Some(ChargedRun { fields: owned.get(&(kind, assoc))?, ..self.origin.charged(kind, assoc, span) })
        };
        let runs: Vec<ChargedRun> = self.runs.iter().filter_map(charged).collect();
        let added = usage.own_use().add_more(&cluster.units, &runs, Window::new(since, until));
        self.runs.retain(|(.., span)| span.to > until);
        added
    }

    /// The limits that the night at `at` sets.
    fn caps(&self, budgets: &[BudgetSpending], counters: &Counters, at: Time) -> Vec<(Counter, i64)> {
        let (tree, mut caps) = (&self.stepped.snapshot.tree, Vec::new());
        let is_at_limit = self.night.method(self.data, at) == Some(StopMethod::AtLimit);
        let counter_of = |holder, setting: &Setting| {
            let (quantity, tres) = match setting {
                Setting::Minutes(tres) => (Quantity::Spent, tres.as_str()),
                Setting::Tres(tres) => (Quantity::Held, tres.as_str()),
                _ => (Quantity::RunningJobs, ""),
            };
            counters.counter(counters.find(&Scope::Association(holder))?, quantity, tres)
        };
        for BudgetSpending { state, stage, holders, .. } in budgets {
            let tres = &state.budget.tres;
            let counted = if is_at_limit { counted_on(state, tree) } else { None };
            let counter = counted.and_then(|holder| counter_of(holder, &Setting::Minutes(tres.clone())));
            let spent = counter.map(|counter| Minutes(counters.value(counter, at)).hours());
            for &holder in holders {
                let limits = enforcing(tres, stage.restrictions, stage.hours_to_stop, spent);
                caps.extend(limits.filter_map(|(setting, most)| counter_of(holder, &setting).zip(most)));
            }
        }
        caps
    }
}

impl Fairshare for &mut ReplayedNights<'_> {
    fn charge(&mut self, choice: &Choice, span: Window) {
        self.stepped.charge(choice, span);
        if self.budgets.is_some() {
            self.runs.push((choice.run, choice.assoc, span));
        }
    }

    fn cut_short(&mut self, choice: &Choice, span: Window, at: Time) {
        self.stepped.cut_short(choice, span, at);
        if let Some(run) = self.runs.iter_mut().find(|run| **run == (choice.run, choice.assoc, span)) {
            run.2.to = at;
        }
    }

    fn recalculate(&mut self, now: Time) {
        if self.night.factors.as_ref().is_none_or(|factors| factors.formula.is_none()) {
            self.stepped.recalculate(now);
        }
    }

    fn points(&self, assoc: AssocIndex) -> f64 {
        self.stepped.points(assoc) + self.points[assoc]
    }

    fn next_night(&self) -> Time {
        self.to_come.last().copied().unwrap_or(Time::NEVER)
    }

    /// A night on which a unit or the formula cannot be worked out exports nothing.
    fn run_night(&mut self, counters: &mut Counters) {
        let Some(at) = self.to_come.pop().filter(|&at| self.count_use(at).is_ok()) else { return };
        let budgets =
            self.budgets.as_ref().map_or(Vec::new(), |usage| usage.each_budget(&self.stepped.snapshot.tree, at));
        if at < self.window.to {
            self.stages.note(at, &budgets);
        }
        if self.night.limits.is_some_and(|limits| limits.since <= at + HOUR) {
            counters.set_caps(self.caps(&budgets, counters, at));
        }
        let Some(factors) = &self.night.factors else { return };
        if factors.formula.is_some() {
            self.stepped.advance(at);
        }
        let snapshot = &mut self.stepped.snapshot;
        if let Some(usage) = &self.budgets {
            snapshot.spending = usage.spending(&snapshot.tree, at);
        }
        if let Ok(factors) = factors.of(snapshot, &budgets) {
            let weight = self.data.cluster.settings.at(at).weight("assoc");
            self.points = factors.into_iter().map(|factor| weight * factor.unwrap_or(0.0)).collect();
        }
    }
}
