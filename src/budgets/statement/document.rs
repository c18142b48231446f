//! Statements as values. A closed month keeps them as they are, so a change here is a change to the store's format.

use chrono_tz::Tz;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::engine::itemised::Counted;
use crate::model::Text;
use crate::model::time::{Time, Window};
use crate::model::units::Hours;

/// Every account's statement for one window.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Statements {
    pub cluster: String,
    pub zone: Tz,
    pub window: Window,
    /// Where the data ends, if that is before the window does.
    pub unfinished_at: Option<Time>,
    /// Where stored history starts, if jobs before then may be missing from the window.
    pub incomplete_before: Option<Time>,
    pub money: Money,
    /// In the order of the tree.
    pub accounts: Vec<AccountStatement>,
    /// For the administrator. They can name any account or job.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Money {
    /// Empty if the site names none.
    pub currency: String,
    pub decimals: u8,
}

/// It covers the account's descendants, and names none of them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AccountStatement {
    pub account: Text,
    pub ledgers: Vec<Ledger>,
    /// Heaviest first, as are `jobs`.
    pub users: Vec<Consumer>,
    pub jobs: Vec<Consumer>,
}

/// The lines of one budget, or those of a TRES for which the account has none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub tres: Text,
    pub shared_with: Vec<String>,
    pub lines: Vec<StatementLine>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PostingKind {
    Opening,
    Grant,
    Purchase,
    CarryOver,
    #[default]
    Usage,
    Refund,
    Expiry,
    Correction,
    Closing,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StatementLine {
    pub date: Time,
    pub kind: PostingKind,
    /// The ledger's or, where no budget needs the types of a GPU together, the type that was priced.
    pub tres: Text,
    pub partition: Text,
    pub qos: Text,
    /// As it bears on the balance. `None` is unknown.
    pub hours: Option<Hours>,
    /// For usage on this cluster: what was held, and what was charged.
    pub counted: Option<Counted>,
    pub rate: Option<Decimal>,
    pub amount: Option<Decimal>,
    /// The part of `amount` that is not for an account below.
    pub own_amount: Option<Decimal>,
    /// It should have an amount, but no rate covers it.
    pub is_unpriced: bool,
    pub job_label: Text,
    pub note: String,
}

/// A user, or a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consumer {
    pub user: Text,
    /// Its id, and whether it is an array.
    pub job: Option<(i64, bool)>,
    /// CPU-seconds held, then CPU, GPU and billing seconds charged.
    pub seconds: [f64; 4],
}

impl PostingKind {
    pub fn name(self) -> &'static str {
        ["opening", "grant", "purchase", "carry-over", "usage", "refund", "expiry", "correction", "closing"]
            [self as usize]
    }
}

impl Statements {
    pub fn lines(&self) -> impl Iterator<Item = &StatementLine> {
        self.accounts.iter().flat_map(AccountStatement::lines)
    }
}

impl AccountStatement {
    pub fn lines(&self) -> impl Iterator<Item = &StatementLine> + Clone {
        self.ledgers.iter().flat_map(|ledger| &ledger.lines)
    }

    /// The sum of the amounts, if any line has one.
    pub fn owed(&self) -> Option<Decimal> {
        self.lines().filter_map(|line| line.amount).reduce(|sum, amount| sum + amount)
    }

    pub fn has_unpriced(&self) -> bool {
        self.lines().any(|line| line.is_unpriced)
    }
}

impl Ledger {
    /// `None` without a budget.
    pub fn closing(&self) -> Option<&StatementLine> {
        self.lines.last().filter(|line| line.kind == PostingKind::Closing)
    }

    /// The use of all lines.
    pub fn counted(&self) -> Counted {
        let mut sum = Counted::default();
        self.lines.iter().filter_map(|line| line.counted).for_each(|counted| sum += counted);
        sum
    }
}
