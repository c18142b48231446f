//! What a closed month keeps, and the corrections that follow when its figures later come out otherwise.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::document::{Money, PostingKind, StatementLine, Statements};
use super::postings::Posting;
use crate::engine::budgets::BudgetScan;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::budget::Budget;
use crate::model::rates::Rates;
use crate::model::refund::Refund;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::untyped;
use crate::model::units::{Hours, Seconds};
use crate::policy::ledger::is_noise;
use crate::policy::rates::{cost, rounded};

/// How many closed months are worked out again for each statement, to find what has changed in them.
pub const MONTHS_CORRECTED: usize = 24;

#[derive(Serialize, Deserialize)]
pub struct ClosedMonth {
    pub statements: Statements,
    /// This month and those before it, oldest first. As it is stored, it lacks those that are `unchanged`.
    pub billed: Vec<Billed>,
    /// The starts of the months that an earlier closing has as they still are.
    #[serde(default)]
    pub unchanged: Vec<Time>,
    pub inputs: Inputs,
}

/// What a month was worked out from. Most of it is for an auditor alone.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    rates: Rates,
    pub parents: BTreeMap<Text, Option<Text>>,
    sheet: Option<String>,
    budgets: Vec<Budget>,
    refunds: Option<Vec<RefundRow>>,
    notes: Option<BTreeMap<usize, Text>>,
    refund_node_failures: bool,
}

#[derive(Serialize, Deserialize)]
struct RefundRow {
    line: usize,
    cluster: String,
    job: Text,
    tres: Option<Text>,
    from: Option<Time>,
    part: f64,
}

impl Inputs {
    /// `last` is the month's last instant.
    pub fn new(budgets: &BudgetScan, last: Time, rates: &Rates, parents: BTreeMap<Text, Option<Text>>) -> Self {
        let row = |row: &Refund| {
            let Refund { line, cluster, job, tres, from, part, .. } = row.clone();
            RefundRow { line, cluster, job, tres, from, part }
        };
        Self {
            rates: rates.clone(),
            parents,
            sheet: budgets.sheet.map(|sheet| sheet.name.clone()),
            budgets: budgets.all(last).into_iter().map(Cow::into_owned).collect(),
            refunds: budgets.sheet.map(|sheet| sheet.refunds.iter().map(row).collect()),
            notes: budgets.sheet.map(|sheet| sheet.row_notes.clone()),
            refund_node_failures: budgets.data.budgets.refunds_node_failures,
        }
    }
}

impl ClosedMonth {
    /// Leaves out of `billed` what `before`, the whole list of the closing before, has already.
    pub fn drop_unchanged(&mut self, before: &[Billed]) {
        let unchanged = self.billed.extract_if(.., |month| before.contains(month));
        self.unchanged.extend(unchanged.map(|month| month.window.from));
    }

    /// Undoes that, as far as `earlier` goes. It is the stored list of the latest closing that has not been given yet.
    pub fn restore_unchanged(&mut self, earlier: Vec<Billed>) {
        for month in earlier {
            if let Some(place) = self.unchanged.iter().position(|&start| start == month.window.from) {
                self.unchanged.remove(place);
                self.billed.push(month);
            }
        }
        self.billed.sort_by_key(|month| month.window.from);
    }
}

/// The refunds that were not known at the last closing: each one's reason, by its line in today's sheet. Node failures
/// have no line.
#[derive(Default)]
pub struct LateRefunds(BTreeMap<Option<usize>, Text>);

impl LateRefunds {
    pub fn since(closing: &Inputs, data: &ClusterData) -> Self {
        let (known, mut late) = (closing.refunds.iter().flatten(), BTreeMap::new());
        let known: BTreeSet<_> = known.map(|row| (&row.cluster, &row.job, &row.tres, row.from)).collect();
        for sheet in data.budgets.sheet.iter().flatten() {
            for row in
                sheet.refunds.iter().filter(|row| !known.contains(&(&row.cluster, &row.job, &row.tres, row.from)))
            {
                late.insert(Some(row.line), sheet.row_notes.get(&row.line).cloned().unwrap_or_default());
            }
        }
        late.extend((!closing.refund_node_failures).then(|| (None, "a node failed".into())));
        Self(late)
    }

    /// Those among `postings`, by job and reason.
    fn among<'a>(&'a self, postings: &[Posting<'a>]) -> BTreeMap<(&'a Text, &'a Text), Vec<Posting<'a>>> {
        let mut jobs = BTreeMap::<_, Vec<Posting>>::new();
        for posting in postings {
            if let Some(key) = posting.refunded.and_then(|refund| Some((&refund.job, self.0.get(&refund.line)?))) {
                jobs.entry(key).or_default().push(*posting);
            }
        }
        jobs
    }
}

/// What the accounts have been told of one month's use, corrections included.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Billed {
    pub window: Window,
    /// Where stored history started.
    pub dawn: Time,
    pub currency: String,
    /// They price what today's sheet does not. A month without any is never priced afterwards.
    pub rates: Rates,
    /// Those that were counted.
    pub tres: BTreeSet<Text>,
    /// By account and TRES.
    pub totals: BTreeMap<Text, BTreeMap<Text, Total>>,
}

/// The hours charged less those refunded, their cost, and the part of that which is not for an account below.
/// Nothing is rounded, so that another division into lines makes no difference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Total(Hours, Decimal, Decimal);

/// An account's totals by TRES, given its postings.
pub fn totals(account: AssocIndex, postings: &[Posting]) -> BTreeMap<Text, Total> {
    let mut seconds = BTreeMap::<(&str, Option<Decimal>), (f64, f64)>::new();
    for posting in postings {
        let (all, own) = seconds.entry((untyped(posting.tres), posting.rate.map(|rate| rate.price))).or_default();
        *all += posting.counted.charged;
        *own += if posting.item.account == account { posting.counted.charged } else { 0.0 };
    }
    let mut totals = BTreeMap::<Text, Total>::new();
    for ((tres, price), (all, own)) in seconds {
        let priced = |seconds| price.and_then(|price| cost(price, tres, Seconds(seconds))).unwrap_or_default();
        let total = totals.entry(tres.into()).or_default();
        *total = Total(total.0 + Seconds(all).hours(), total.1 + priced(all), total.2 + priced(own));
    }
    totals
}

/// The correction lines, by account and TRES.
pub type Corrections = BTreeMap<(Text, Text), Vec<StatementLine>>;

impl Billed {
    /// Whether amounts of today can be set against this month's.
    pub fn has_prices_in(&self, money: &Money) -> bool {
        let currencies = [&self.currency, &money.currency];
        !self.rates.is_empty() && (currencies[0] == currencies[1] || currencies.iter().any(|name| name.is_empty()))
    }

    /// Compares the month with `postings`, its own as they are today, and takes the differences in as told.
    pub fn correct(
        &mut self,
        postings: &[Vec<Posting>],
        late: &LateRefunds,
        tree: &Tree,
        money: &Money,
        zone: Tz,
        lines: &mut Corrections,
    ) {
        let (month, has_prices) = (self.window.from.local(zone).format("%B %Y"), self.has_prices_in(money));
        for assoc in tree.indexes().filter(|&assoc| !tree.association(assoc).is_user()) {
            let account = &tree.association(assoc).account;
            for ((job, reason), refunded) in late.among(&postings[assoc]) {
                let note = format!("{month}: refunded after closing; {reason}").trim_end_matches([';', ' ']).to_owned();
                for (tres, back) in totals(assoc, &refunded).into_iter().filter(|(tres, _)| self.tres.contains(tres)) {
                    let back = if has_prices { back } else { Total(back.0, Decimal::ZERO, Decimal::ZERO) };
                    let is_priced = has_prices && refunded.iter().any(|it| it.rate.is_some() && it.is_of(&tres));
                    lines.entry((account.clone(), tres.clone())).or_default().push(StatementLine {
                        kind: PostingKind::Correction,
                        tres: tres.clone(),
                        hours: Some(-back.0),
                        amount: is_priced.then(|| rounded(back.1, money.decimals)),
                        own_amount: is_priced.then(|| rounded(back.2, money.decimals)),
                        job_label: job.clone(),
                        note: note.clone(),
                        ..StatementLine::default()
                    });
                    let told = self.totals.entry(account.clone()).or_default().entry(tres).or_default();
                    *told = Total(told.0 + back.0, told.1 + back.1, told.2 + back.2);
                }
            }
            let today = totals(assoc, &postings[assoc]);
            for tres in &self.tres {
                let now = today.get(tres).copied().unwrap_or_default();
                let told = self.totals.get(account).and_then(|totals| totals.get(tres)).copied().unwrap_or_default();
                let now = if has_prices { now } else { Total(now.0, told.1, told.2) };
                let hours = Some(told.0 - now.0).filter(|&hours| !is_noise(hours, now.0));
                let [amount, own] = [now.1 - told.1, now.2 - told.2].map(|amount| rounded(amount, money.decimals));
                let note = match hours {
                    Some(hours) if hours < Hours::ZERO => {
                        format!("{month}: more was charged than was known at closing")
                    }
                    Some(_) => format!("{month}: less was charged than was known at closing"),
                    None if amount.is_zero() && own.is_zero() => continue,
                    None => format!("{month}: the rates have changed since closing"),
                };
                let is_unpriced = |posting: &Posting| posting.rate.is_none() && posting.is_of(tres);
                let lacks_rate =
                    has_prices && hours.is_some() && amount.is_zero() && postings[assoc].iter().any(is_unpriced);
                let is_priced = has_prices && !lacks_rate;
                lines.entry((account.clone(), tres.clone())).or_default().push(StatementLine {
                    kind: PostingKind::Correction,
                    tres: tres.clone(),
                    hours: Some(hours.unwrap_or_default()),
                    amount: is_priced.then_some(amount),
                    own_amount: is_priced.then_some(own),
                    note: if lacks_rate { note + "; no rate" } else { note },
                    ..StatementLine::default()
                });
                self.totals.entry(account.clone()).or_default().insert(tres.clone(), now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The month that starts at `start`, in which `lab` was told of `hours`.
    fn billed(start: i64, hours: f64) -> Billed {
        let own = BTreeMap::from([("cpu".into(), Total(Hours(hours), Decimal::ZERO, Decimal::ZERO))]);
        let (window, totals) = (Window::new(Time(start), Time(start + 1)), BTreeMap::from([("lab".into(), own)]));
        let (currency, rates, tres) = Default::default();
        Billed { window, dawn: Time::DAWN, currency, rates, tres, totals }
    }

    fn month(billed: &[Billed]) -> ClosedMonth {
        let (cluster, unfinished_at, incomplete_before, money, accounts, notes) = Default::default();
        let (zone, window) = (chrono_tz::UTC, Window::ALWAYS);
        let statements = Statements { cluster, zone, window, unfinished_at, incomplete_before, money, accounts, notes };
        ClosedMonth { statements, billed: billed.to_vec(), unchanged: Vec::new(), inputs: Inputs::default() }
    }

    #[test]
    fn a_closing_keeps_only_what_changed_and_the_latest_of_each_month_is_found_again() {
        let lists = [
            vec![billed(1, 10.0)],
            vec![billed(1, 10.0), billed(2, 20.0)],
            vec![billed(1, 10.0), billed(2, 25.0), billed(3, 30.0)],
            vec![billed(2, 25.0), billed(3, 30.0), billed(4, 40.0)],
        ];
        let mut stored: Vec<ClosedMonth> = lists.iter().map(|list| month(list)).collect();
        stored[1..].iter_mut().zip(&lists).for_each(|(month, before)| month.drop_unchanged(before));
        assert_eq!(stored.iter().map(|month| month.billed.len()).collect::<Vec<_>>(), [1, 1, 2, 1]);
        while let Some(mut last) = stored.pop() {
            stored.iter().rev().for_each(|earlier| last.restore_unchanged(earlier.billed.clone()));
            assert!(last.unchanged.is_empty() && last.billed == lists[stored.len()]);
        }
    }
}
