//! Each account's ledger for a window: where its hours came from, where they went, and what they cost.
//! The balances are those of `budgets`, and the usage is added up in the same scan.

mod balance;
pub mod closed;
mod consumers;
pub mod document;
pub mod months;
mod payers;
mod postings;
pub mod price;
pub mod rate_sheet;
pub mod tables;
pub mod words;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use self::balance::{BudgetOutline, CarriedIn, UsageUnderTrees};
use self::closed::{Billed, ClosedMonth, Corrections, Inputs, LateRefunds, MONTHS_CORRECTED};
use self::document::{AccountStatement, Ledger, Money, StatementLine, Statements};
use self::postings::{LedgerStyle, Posting, Ties};
use crate::engine::budgets::BudgetScan;
use crate::engine::data::ClusterData;
use crate::engine::itemised::Itemiser;
use crate::engine::tally::ScanWarnings;
use crate::engine::timeline;
use crate::model::Text;
use crate::model::budget::Budget;
use crate::model::budget_scope::BudgetScope;
use crate::model::error::Result;
use crate::model::rates::{Rate, Rates};
use crate::model::time::{Period, Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{CPU, untyped};
use crate::model::units::Hours;

pub struct StatementRequest<'a> {
    pub window: Window,
    /// Nothing is counted after this. It is no earlier than the window's start.
    pub until: Time,
    pub rates: &'a Rates,
    pub money: Money,
    /// The last closed month, if the window follows it.
    pub closed: Option<&'a ClosedMonth>,
    /// With each account's users and heaviest jobs.
    pub has_consumers: bool,
}

pub struct CheckedStatements {
    /// What closing would keep.
    pub month: ClosedMonth,
    /// If there are any, the amounts are not to be used.
    pub ties: Ties,
}

/// A budget among those of one cluster: its account, its TRES, its scope and the clusters that share it.
type BudgetKey = (Text, Text, BudgetScope, Vec<String>);

/// The ledgers alone, in hours, for the month of `at`. They count up to `at`, or to the end of a `period` that it closes.
pub fn month_so_far(data: &ClusterData, at: Time, period: Option<Window>) -> Result<Statements> {
    let (window, rates) = (Period::Month.around(at, data.cluster.zone), &Rates::default());
    let end = period.map(|period| period.to).filter(|&end| end == at + 1).unwrap_or(at);
    let until = end.min(data.cluster.as_of).max(window.from);
    let request =
        StatementRequest { window, until, rates, money: Money::default(), closed: None, has_consumers: false };
    Ok(statements(data, &request)?.month.statements)
}

pub fn statements(data: &ClusterData, request: &StatementRequest) -> Result<CheckedStatements> {
    let (cluster, rates, mut budgets) = (&data.cluster, request.rates, BudgetScan::new(data)?);
    let unfinished_at = Some(request.until).filter(|&until| until < request.window.to);
    let window = Window::new(request.window.from, unfinished_at.unwrap_or(request.window.to));
    // An unfinished window ends with the balance that `budgets` shows, which has the grants of that very instant.
    let last = unfinished_at.unwrap_or(window.to - 1);
    let (dawn, mut notes) = (budgets.history().start, Vec::new());

    let closings = closings(request.closed);
    let outlines = outlines(&budgets, &closings, window, last);
    outlines.values().for_each(|outline| outline.want(&mut budgets));
    let mut billed = request.closed.map(|closed| closed.billed.clone()).unwrap_or_default();
    if billed.extract_if(.., |month| month.dawn.max(month.window.from) < dawn).count() > 0 {
        notes.push("the store has lost jobs of closed months, so those months get no corrections".into());
    }
    let listed = postings::listed(rates);
    let mut names: BTreeSet<Text> = listed.iter().chain(outlines.keys().map(|(_, tres, ..)| tres)).cloned().collect();
    let counted: BTreeSet<Text> = names.iter().map(|name| untyped(name).into()).collect();
    names.extend(counted.iter().chain(billed.iter().flat_map(|month| &month.tres)).cloned());
    let all_rates = || rates.rows().chain(billed.iter().flat_map(|month| month.rates.rows()));
    names.extend(all_rates().map(|rate| rate.tres.clone()));
    let names: Vec<Text> = names.into_iter().collect();
    let cuts = outlines.values().flat_map(BudgetOutline::cuts).chain(all_rates().filter_map(|rate| rate.from));
    let cuts = cuts.chain(billed.iter().flat_map(|month| [month.window.from, month.window.to])).collect();
    let scanned = billed.iter().map(|month| month.window).fold(window, Window::joined);
    let by_job = if request.has_consumers { window } else { Window::new(window.from, window.from) };
    let (usage, items, warnings) = budgets.scan(&Itemiser::new(data, &names, scanned, by_job, cuts))?;

    let (postings, mut ties) = (postings::postings(&items, &names), Ties::new());
    let mut corrections = Corrections::new();
    let late = request.closed.map(|closed| LateRefunds::since(&closed.inputs, data)).unwrap_or_default();
    for month in &mut billed {
        correct(data, request, month, &postings, &late, &mut corrections, &mut ties);
    }
    if billed.iter().any(|month| !month.rates.is_empty() && !month.has_prices_in(&request.money)) {
        notes.push("months that were closed in another currency get corrections of their hours alone".into());
    }
    corrections.values_mut().flatten().for_each(|line| line.date = window.from);

    let (former_tree, tree) = (cluster.roster.tree_at(window.from - 1), cluster.roster.tree_at(last));
    let trees = UsageUnderTrees {
        budgets: &usage.budgets,
        before: usage.at(&former_tree, window.from - 1),
        after: usage.at(&tree, last),
    };
    let postings = postings::by_account(postings::within(&postings, window), &tree, &[rates], &mut ties);
    let writer = LedgerWriter { request, window, trees, listed, outlines: &outlines, closings, corrections };
    let (mut accounts, mut consumers) = (Vec::new(), consumers::by_account(&items, &tree));
    for assoc in accounts_in_order(&tree) {
        let account = tree.association(assoc).account.clone();
        let is_live = tree[assoc].live || former_tree[assoc].live;
        let ledgers = writer.ledgers(assoc, &account, is_live, &postings[assoc]);
        let (users, jobs) = std::mem::take(&mut consumers[assoc]);
        if !ledgers.is_empty() || (assoc != Tree::ROOT && !users.is_empty()) {
            accounts.push(AccountStatement { account, ledgers, users, jobs, ..AccountStatement::default() });
        }
    }

    let name = |assoc| tree.association(assoc).account.clone();
    let totals =
        accounts_in_order(&tree).into_iter().map(|assoc| (name(assoc), closed::totals(assoc, &postings[assoc])));
    let (currency, totals) = (request.money.currency.clone(), totals.filter(|(_, own)| !own.is_empty()).collect());
    billed.push(Billed { window, dawn, currency, rates: rates.clone(), tres: counted, totals });
    billed.drain(..billed.len().saturating_sub(MONTHS_CORRECTED));

    notes.extend(timeline::notes(cluster, last, ScanWarnings { stored_rate: 0, ..warnings }));
    notes.extend(data.runaway_note(last)?);
    if !outlines.is_empty() || usage.budgets.sheet.is_some() {
        notes.extend(usage.budgets.notes(last));
    }
    let mut statements = Statements {
        cluster: cluster.name.clone(),
        zone: cluster.zone,
        window: request.window,
        unfinished_at,
        incomplete_before: Some(dawn).filter(|&dawn| dawn > window.from),
        money: request.money.clone(),
        accounts,
        notes,
    };
    let parents = accounts_in_order(&tree).into_iter().map(|assoc| (name(assoc), tree[assoc].parent.map(name)));
    let inputs = Inputs::new(&usage.budgets, last, rates, parents.collect());
    statements.divide_among_payers(&inputs.parents);
    Ok(CheckedStatements { month: ClosedMonth { statements, billed, unchanged: Vec::new(), inputs }, ties })
}

/// The live ones in the tree's order, then those that are gone or still to come.
fn accounts_in_order(tree: &Tree) -> Vec<AssocIndex> {
    let others = tree.indexes().filter(|&assoc| !tree[assoc].live && !tree.association(assoc).is_user());
    tree.accounts().chain(others).collect()
}

/// The balance that each budget was closed with.
fn closings(closed: Option<&ClosedMonth>) -> BTreeMap<BudgetKey, Option<Hours>> {
    let mut closings = BTreeMap::new();
    for AccountStatement { account, ledgers, .. } in closed.iter().flat_map(|closed| &closed.statements.accounts) {
        for ledger in ledgers {
            let key = (account.clone(), ledger.tres.clone(), ledger.scope.clone(), ledger.shared_with.clone());
            closings.extend(ledger.closing().map(|line| (key, line.hours)));
        }
    }
    closings
}

/// The budgets of the window. One that has been removed is there once more, to account for what it left.
fn outlines<'a>(
    budgets: &BudgetScan<'a>,
    closings: &BTreeMap<BudgetKey, Option<Hours>>,
    window: Window,
    last: Time,
) -> BTreeMap<BudgetKey, BudgetOutline<'a>> {
    let by_key = |at| -> BTreeMap<BudgetKey, Cow<'a, Budget>> {
        let key = |budget: &Budget| {
            (budget.account.clone(), budget.tres.clone(), budget.scope.clone(), budget.shared_with.clone())
        };
        budgets.all(at).into_iter().map(|budget| (key(&budget), budget)).collect()
    };
    let (mut former, mut current) = (by_key(window.from - 1), by_key(last));
    let was_left = |key: &BudgetKey| closings.get(key).is_some_and(|&hours| hours != Some(Hours::ZERO));
    for key in former.keys().chain(closings.keys().filter(|key| was_left(key))) {
        current.entry(key.clone()).or_insert_with_key(|key| {
            let (account, tres, scope, shared_with) = key.clone();
            Cow::Owned(Budget {
                account,
                tres,
                scope,
                shared_with,
                zone: budgets.data.cluster.zone,
                grants: Vec::new(),
            })
        });
    }
    let mut outlines = BTreeMap::new();
    for (key, budget) in current {
        let outline = BudgetOutline::new(budgets, budget, former.remove(&key), window, last);
        if outline.has_begun() || was_left(&key) {
            outlines.insert(key, outline);
        }
    }
    outlines
}

/// Works a closed month out again, from today's jobs, tree, refunds and rates.
fn correct(
    data: &ClusterData,
    request: &StatementRequest,
    month: &mut Billed,
    postings: &[Posting],
    late: &LateRefunds,
    corrections: &mut Corrections,
    ties: &mut Ties,
) {
    let (tree, own_rates) = (data.cluster.roster.tree_at(month.window.to - 1), month.rates.clone());
    let sheets = if month.has_prices_in(&request.money) { vec![request.rates, &own_rates] } else { Vec::new() };
    let postings = postings::by_account(postings::within(postings, month.window), &tree, &sheets, ties);
    month.correct(&postings, late, &tree, &request.money, data.cluster.zone, corrections);
    // Today's sheet takes the place of the month's own, unless that is still needed for something.
    let own: foldhash::HashSet<*const Rate> = own_rates.rows().map(std::ptr::from_ref).collect();
    let mut chosen = postings[Tree::ROOT].iter().filter_map(|posting| posting.rate).peekable();
    if chosen.peek().is_some() && chosen.all(|rate| !own.contains(&std::ptr::from_ref(rate))) {
        month.rates = request.rates.clone();
    }
}

struct LedgerWriter<'a> {
    request: &'a StatementRequest<'a>,
    /// As far as it is counted.
    window: Window,
    trees: UsageUnderTrees<'a>,
    listed: BTreeSet<Text>,
    outlines: &'a BTreeMap<BudgetKey, BudgetOutline<'a>>,
    closings: BTreeMap<BudgetKey, Option<Hours>>,
    corrections: Corrections,
}

impl LedgerWriter<'_> {
    /// One for each of the account's budgets, and one for each other TRES that has any line.
    fn ledgers(&self, assoc: AssocIndex, account: &Text, is_live: bool, postings: &[Posting]) -> Vec<Ledger> {
        let start = (account.clone(), Text::default());
        let own = self.outlines.range((account.clone(), Text::default(), BudgetScope::default(), Vec::new())..);
        let own = own.take_while(|(key, _)| key.0 == account).filter(|_| is_live || !postings.is_empty());
        let corrected = self.corrections.range(start..).take_while(|(key, _)| key.0 == account);
        let mut corrections: BTreeMap<&Text, Vec<StatementLine>> =
            corrected.map(|(key, lines)| (&key.1, lines.clone())).collect();
        let mut unwritten: BTreeSet<&Text> = self.listed.iter().collect();
        let style = |tres, scope, is_first: bool| LedgerStyle {
            account: assoc,
            tres,
            scope,
            is_priced: is_first && !self.request.rates.is_empty(),
            decimals: self.request.money.decimals,
            row_notes: self.trees.budgets.sheet.map(|sheet| &sheet.row_notes),
        };
        let mut ledgers = Vec::new();
        for (key @ (_, tres, scope, shared_with), outline) in own {
            // Where two budgets count the same hours, only one has their cost.
            let is_whole = !scope.is_narrowed();
            let style = style(tres, Some(scope), is_whole && unwritten.remove(tres));
            let is_first = is_whole && ledgers.iter().all(|it: &Ledger| it.tres != tres || it.scope.is_narrowed());
            let closed = self.request.closed.map(|_| CarriedIn {
                balance: self.closings.get(key).copied().unwrap_or(Some(Hours::ZERO)),
                corrections: is_first.then(|| corrections.remove(tres).unwrap_or_default()),
            });
            let lines = outline.lines(&self.trees, &style, postings, closed);
            ledgers.push(Ledger { tres: tres.clone(), scope: scope.clone(), shared_with: shared_with.clone(), lines });
        }
        let has_cost =
            |lines: &[StatementLine]| lines.iter().any(|line| line.amount.is_some_and(|amount| !amount.is_zero()));
        corrections.retain(|tres, lines| unwritten.contains(tres) || has_cost(lines));
        // The root would repeat every other account's use, and is of interest only for jobs of its own.
        let is_own = |line: &StatementLine| line.own_amount.is_some_and(|amount| !amount.is_zero());
        let is_wanted = assoc != Tree::ROOT
            || !ledgers.is_empty()
            || postings.iter().any(|posting| posting.item.account == assoc)
            || corrections.values().flatten().any(is_own);
        let others: BTreeSet<&Text> = unwritten.iter().chain(corrections.keys()).copied().collect();
        for tres in others.into_iter().filter(|_| is_wanted) {
            let mut lines = corrections.remove(tres).unwrap_or_default();
            if unwritten.contains(tres) {
                lines.extend(style(tres, None, true).lines(postings, self.window, false));
            }
            let (scope, shared_with) = Default::default();
            ledgers.extend((!lines.is_empty()).then(|| Ledger { tres: tres.clone(), scope, shared_with, lines }));
        }
        ledgers.sort_by_key(|ledger| (ledger.tres != CPU, ledger.tres.clone(), ledger.scope.is_narrowed()));
        ledgers
    }
}
