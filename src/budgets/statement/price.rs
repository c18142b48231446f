//! The price before the job: what it would be charged at its time limit, and what that leaves of each budget.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::document::{Money, StatementLine};
use super::postings::{self, LedgerStyle, Ties};
use super::rate_sheet::RateSheet;
use super::{tables, words};
use crate::budgets::balances::{self, Balance, Detail};
use crate::budgets::stages::effect;
use crate::budgets::words::{title, unit};
use crate::engine::charged::{ChargedRun, Charger};
use crate::engine::data::ClusterData;
use crate::engine::itemised::Itemiser;
use crate::engine::tally::Tally;
use crate::engine::undecayed::charged_seconds;
use crate::engine::unit_charges::each_with_units;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{CPU, untyped};
use crate::model::units::{Hours, Seconds};
use crate::output::number::amount;
use crate::output::prose::{duration, listed, wrap};
use crate::output::table::Table;
use crate::policy::stages::StageStatus;

/// What a unit of charge reads as the state of a run that is still to end.
const ENDS_WELL: &str = "COMPLETED";

pub struct JobPrice {
    span: Window,
    /// The hours of each TRES that is priced or has a budget.
    charges: Vec<(Text, Hours)>,
    /// As a statement would have them.
    lines: Vec<StatementLine>,
    money: Money,
    budgets: Vec<BudgetAfterJob>,
    pub notes: Vec<String>,
}

/// One of the budgets that the job draws on. Only what falls within its present period is counted.
struct BudgetAfterJob {
    balance: Balance,
    /// What the running jobs will still be charged, if each runs to its time limit.
    running: Hours,
    charge: Hours,
    stage: Option<StageStatus>,
}

/// A run that counts towards the balance after the job.
struct CountedRun {
    run: Run,
    assoc: Option<AssocIndex>,
    span: Window,
    part: Part,
}

#[derive(PartialEq)]
enum Part {
    TheJob,
    RunningToItsLimit,
    /// It is in the balance already, and so is taken off.
    RunningSoFar,
}

impl JobPrice {
    /// `job` has its account, user, partition, QOS and allocation, and would hold that for `span`.
    pub fn new(data: &ClusterData, job: Run, span: Window, sheet: RateSheet) -> Result<Self> {
        let (cluster, at) = (&data.cluster, span.from);
        let tree = cluster.roster.tree_at(at);
        let account = cluster.roster.find(&AssocKey::of_account(&job.account)).unwrap_or(Tree::ROOT);
        let job = Run { job_label: "that is asked about".into(), state: ENDS_WELL.into(), ..job };
        let job = CountedRun { run: job, assoc: Some(account), span, part: Part::TheJob };
        let mut budgets = Vec::new();
        for balance in balances::statement(&data.without_faulty_sheet(), at, Detail::Balances)?.balances {
            if job.draws_on(&balance, &tree) {
                budgets.push(BudgetAfterJob { balance, running: Hours::ZERO, charge: Hours::ZERO, stage: None });
            }
        }
        let mut all = if budgets.is_empty() { Vec::new() } else { running(data, at)? };
        all.retain(|it| budgets.iter().any(|budget| it.draws_on(&budget.balance, &tree)));
        all.push(job);

        let priced = postings::listed(&sheet.rates);
        let shown: BTreeSet<Text> = priced.iter().chain(budgets.iter().map(|it| &it.balance.tres)).cloned().collect();
        let names = shown.iter().chain(sheet.rates.rows().map(|rate| &rate.tres));
        let names =
            Vec::from_iter(names.flat_map(|name| [name.clone(), untyped(name).into()]).collect::<BTreeSet<_>>());
        let cuts = sheet.rates.rows().filter_map(|rate| rate.from).collect();
        let itemiser = Itemiser::new(data, &names, span, Window::new(at, at), cuts);
        let (mut items, mut charges) = (itemiser.begin(), Vec::new());
        let charger = Charger::new(data.view()?, &data.overrides);
        let prices: Vec<_> = all.iter().map(|it| charger.price(&it.run, it.span.from)).collect();
        let mut runs = Vec::new();
        for (CountedRun { run, assoc, span, .. }, priced) in all.iter().zip(&prices) {
            runs.push(ChargedRun { assoc: *assoc, span: *span, is_resumed: false, priced, fields: run, units: &[] });
        }
        each_with_units(&cluster.units, &itemiser.tres(), &runs, |place, run| {
            let counted = &all[place];
            budgets
                .iter_mut()
                .filter(|it| counted.draws_on(&it.balance, &tree))
                .for_each(|it| it.add(counted, run, at));
            if counted.part == Part::TheJob {
                itemiser.add(&mut items, run);
                let hours = |tres: &Text| Seconds(run.tres_seconds(tres, span, charged_seconds(run, span))).hours();
                charges.extend(shown.iter().map(|tres| (tres.clone(), hours(tres))));
            }
        })?;
        charges.retain(|(tres, hours)| *hours > Hours::ZERO || tres == CPU || shown.len() == 1);
        charges.sort_by_key(|(tres, _)| tres != CPU);
        for budget in &mut budgets {
            let of = |(own, left)| StageStatus::of(&cluster.stages, &budget.balance.scope.name, own, left);
            budget.stage = budget.balance.own_hours.zip(budget.left()).map(of);
        }

        let (mut ties, mut lines) = (Ties::new(), Vec::new());
        let postings = postings::by_account(&postings::postings(&items, &names), &tree, &[&sheet.rates], &mut ties);
        for tres in priced.iter().filter(|_| !sheet.rates.is_empty()) {
            let decimals = sheet.money.decimals;
            let style = LedgerStyle { account, tres, scope: None, is_priced: true, decimals, row_notes: None };
            lines.extend(style.lines(&postings[account], span, false));
        }
        let money = sheet.money.clone();
        sheet.finish(ties)?;
        // The fault itself can name any account.
        let notes =
            data.sheet_fault().map(|_| "budgets are left out, since the site's budget sheet has a fault".into());
        Ok(Self { span, charges, lines, money, budgets, notes: Vec::from_iter(notes) })
    }

    /// `None` without rates, and if they do not cover all that the job holds.
    fn amount(&self) -> Option<Decimal> {
        let is_whole = self.lines.iter().all(|line| !line.is_unpriced);
        self.lines.iter().filter_map(|line| line.amount).reduce(|sum, amount| sum + amount).filter(|_| is_whole)
    }

    fn sentences(&self) -> Vec<String> {
        let charges = self.charges.iter().map(|(tres, hours)| format!("{} {}", amount(*hours), unit(tres)));
        let cost = match self.amount() {
            Some(amount) => format!(", which costs {}", words::sum_of_money(amount, &self.money)),
            None if self.lines.iter().any(|line| line.is_unpriced) => ". Not all of that has a rate".into(),
            None => String::new(),
        };
        let (limit, charges) = (duration(self.span.seconds().into()), listed(&Vec::from_iter(charges)));
        let opening = format!("At its time limit of {limit}, it would be charged {charges}{cost}.");
        [opening].into_iter().chain(self.budgets.iter().map(|budget| budget.sentence(self.span))).collect()
    }

    pub fn text(&self) -> String {
        self.sentences().iter().map(|sentence| wrap(sentence)).collect::<Vec<_>>().join("\n")
    }

    /// Adds the price to each row of `table`, with the budget of which the job leaves the least part.
    pub fn add_columns<'a>(price: Option<&Self>, table: Table<'a>) -> Table<'a> {
        let part_left = |it: &&BudgetAfterJob| it.left().zip(it.balance.budget_hours).map_or(f64::MAX, |(a, b)| a / b);
        let tightest = price.and_then(|it| it.budgets.iter().min_by(|a, b| part_left(a).total_cmp(&part_left(b))));
        let mut charges = price.into_iter().flat_map(|price| &price.charges);
        let charge = charges.find(|(tres, _)| tightest.is_none_or(|budget| budget.balance.tres == *tres));
        table
            .with_constant("charged_hours", charge.map(|charge| charge.1).or(tightest.map(|it| it.charge)))
            .with_constant("charged_tres", charge.map(|charge| &charge.0).or(tightest.map(|it| &it.balance.tres)))
            .with_constant("amount", tables::number(price.and_then(Self::amount)))
            .with_constant("currency", price.map_or("", |price| &price.money.currency))
            .with_constant("tightest_budget", tightest.map(|it| title(&it.balance.account, &it.balance.scope)))
            .with_constant("hours_left_after", tightest.and_then(BudgetAfterJob::left))
            .with_constant("price", price.map(|price| price.sentences().join(" ")))
    }
}

impl CountedRun {
    fn draws_on(&self, balance: &Balance, tree: &Tree) -> bool {
        balance.scope.counts(&self.run.user, &self.run.partition, &self.run.qos)
            && self.assoc.is_some_and(|assoc| tree.path_up(assoc).any(|up| up == balance.assoc))
    }
}

impl BudgetAfterJob {
    fn period(&self) -> Window {
        let renews = self.balance.renewal.cycle().and(self.balance.period_end);
        Window::new(self.balance.period_start, renews.unwrap_or(Time::NEVER))
    }

    fn add(&mut self, counted: &CountedRun, run: &ChargedRun, at: Time) {
        let mut window = self.period();
        if counted.part == Part::RunningSoFar {
            window.to = at;
        }
        let is_physical = self.balance.of_capacity.is_some();
        let seconds = if is_physical { run.active_seconds(window) } else { charged_seconds(run, window) };
        let hours = Seconds(run.tres_seconds(&self.balance.tres, window, seconds)).hours();
        match counted.part {
            Part::TheJob => self.charge += hours,
            Part::RunningToItsLimit => self.running += hours,
            Part::RunningSoFar => self.running -= hours,
        }
    }

    fn left(&self) -> Option<Hours> {
        Some(self.balance.remaining_hours? - self.running - self.charge)
    }

    fn sentence(&self, span: Window) -> String {
        let (name, unit) = (title(&self.balance.account, &self.balance.scope), unit(&self.balance.tres));
        let Some((now, left)) = self.balance.remaining_hours.zip(self.left()) else {
            return format!("Budget of {name}: how many {unit} are left is not known.");
        };
        let state = |hours: Hours| match hours < Hours::ZERO {
            true => format!("{} {unit} over", amount(-hours)),
            false => format!("{} {unit} left", amount(hours)),
        };
        let others = format!(", and after the {} that running jobs can still use", amount(self.running));
        let others = if self.running > Hours(1e-6) { &others } else { "" };
        let later = if span.to > self.period().to { " The rest of the job falls in the next period." } else { "" };
        let reached = self.stage.as_ref().and_then(|stage| Some((stage.current.as_ref()?, stage.restrictions)));
        let stage = reached.map(|(stage, restrictions)| match effect(restrictions) {
            effect if effect.is_empty() => format!(" That is in the stage '{}'.", stage.name),
            effect => format!(" That is in the stage '{}', in which {effect}.", stage.name),
        });
        let (now, left, stage) = (state(now), state(left), stage.unwrap_or_default());
        format!("Budget of {name}: {now} now, and {left} after this job{others}.{stage}{later}")
    }
}

/// Each job that runs at `at` and has a time limit, twice: as the balances count it, and as it would be at that limit.
fn running(data: &ClusterData, at: Time) -> Result<Vec<CountedRun>> {
    let (view, known) = (data.view()?, at.min(data.cluster.as_of));
    let parts = data.fold_rows(Window::new(known, known), Vec::new, |found, stored| {
        let is_over = view.end(stored).is_some_and(|end| end <= known);
        let Some(span) = view.span(stored).filter(|span| span.from <= known && !is_over) else { return };
        let Some(limit) = view.time_limit(stored) else { return };
        let run = |state: &str| Run {
            job_id: stored.job_id(),
            job_label: stored.job_label().into(),
            account: stored.account().into(),
            user: stored.user().into(),
            partition: stored.partition().into(),
            qos: stored.qos().into(),
            state: state.into(),
            tres_alloc: stored.tres_alloc().into(),
            ..Run::default()
        };
        let (assoc, end) = (view.payer(stored), (span.from + limit.min(Time::NEVER.0)).max(known));
        let whole = Window::new(span.from, end);
        found.push(CountedRun { run: run(ENDS_WELL), assoc, span: whole, part: Part::RunningToItsLimit });
        if span.seconds() > 0 {
            found.push(CountedRun { run: run(stored.state()), assoc, span, part: Part::RunningSoFar });
        }
    })?;
    Ok(parts.into_iter().flatten().collect())
}
