//! Statements as values. A closed month keeps them as they are, so a change here is a change to the store's format.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::engine::itemised::Counted;
use crate::model::Text;
use crate::model::budget_scope::BudgetScope;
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

/// It covers the account's descendants.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AccountStatement {
    pub account: Text,
    pub ledgers: Vec<Ledger>,
    /// Heaviest first, as are `jobs`.
    pub users: Vec<Consumer>,
    pub jobs: Vec<Consumer>,
    /// The account, then each one above it. `divide_among_payers` fills this and the next two.
    #[serde(skip)]
    pub lineage: Vec<Text>,
    /// The part that is not for an account below.
    #[serde(skip)]
    pub own: AccountUse,
    /// The accounts directly below it.
    #[serde(skip)]
    pub projects: Vec<AccountUse>,
}

/// What an account owes, and its hours before any refund.
#[derive(Debug, Clone, Default)]
pub struct AccountUse {
    pub account: Text,
    pub amount: Option<Decimal>,
    /// As a `Consumer`'s.
    pub seconds: [f64; 4],
    /// Those charged of each other TRES that is priced.
    pub other_seconds: BTreeMap<Text, f64>,
}

/// The lines of one budget, or those of a TRES for which the account has none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub tres: Text,
    #[serde(default, skip_serializing_if = "BudgetScope::is_plain")]
    pub scope: BudgetScope,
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

    /// Each line's hours to two decimals. What rounding takes from one line goes to the next, so that the printed lines
    /// add up to the printed balance.
    pub fn printed_hours(&self) -> Vec<Option<f64>> {
        let (mut exact, mut printed, mut all) = (0.0, 0.0, Vec::new());
        for line in &self.lines {
            let Some(Hours(hours)) = line.hours else {
                all.push(None);
                continue;
            };
            let hundredths = match line.kind {
                _ if self.closing().is_none() => 100.0 * hours,
                PostingKind::Closing if (100.0 * (hours - exact)).abs() < 0.01 => printed,
                PostingKind::Closing => 100.0 * hours,
                _ => {
                    exact += hours;
                    // The small excess keeps a half on one side, whatever floats have lost on the way.
                    (100.0 * exact + 1e-4).round() - printed
                }
            };
            printed += hundredths;
            all.push(Some(hundredths / 100.0));
        }
        all
    }

    /// The use of all lines.
    pub fn counted(&self) -> Counted {
        let mut sum = Counted::default();
        self.lines.iter().filter_map(|line| line.counted).for_each(|counted| sum += counted);
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_lines_add_up_to_the_printed_balance_and_each_is_within_a_hundredth() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut hours: Vec<f64> = (0..6).map(|_| f64::from(random.i32(-90_000..90_000)) / 3600.0).collect();
            hours.insert(3, 4000.0);
            hours.push(hours.iter().sum());
            let line = |&hours: &f64| StatementLine { hours: Some(Hours(hours)), ..StatementLine::default() };
            let mut lines: Vec<StatementLine> = hours.iter().map(line).collect();
            lines[7].kind = PostingKind::Closing;
            let ledger = Ledger { tres: "cpu".into(), scope: BudgetScope::default(), shared_with: Vec::new(), lines };
            let printed: Vec<f64> = ledger.printed_hours().into_iter().flatten().collect();
            let hundredths: Vec<i64> = printed.iter().map(|hours| (100.0 * hours).round() as i64).collect();
            assert_eq!((hundredths[..7].iter().sum::<i64>(), hundredths[3]), (hundredths[7], 400_000), "{hours:?}");
            assert!(printed.iter().zip(&hours).all(|(printed, exact)| (printed - exact).abs() <= 0.0101), "{hours:?}");
        }
    }
}
