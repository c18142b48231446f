//! What a closed month keeps, and the corrections that follow when its figures later come out otherwise.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::document::{Money, PostingKind, StatementLine, Statements};
use super::postings::Posting;
use crate::model::Text;
use crate::model::rates::Rates;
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
    /// This month and those before it, oldest first.
    pub billed: Vec<Billed>,
    /// The rates, the tree and the budgets that it was worked out from. They are for an auditor; sfair does not read them.
    #[serde(default, skip_deserializing)]
    pub inputs: serde_json::Value,
}

/// What the accounts have been told of one month's use, corrections included.
#[derive(Clone, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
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
        tree: &Tree,
        money: &Money,
        zone: Tz,
        lines: &mut Corrections,
    ) {
        let (month, has_prices) = (self.window.from.local(zone).format("%B %Y"), self.has_prices_in(money));
        for assoc in tree.indexes().filter(|&assoc| !tree.association(assoc).is_user()) {
            let account = &tree.association(assoc).account;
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
