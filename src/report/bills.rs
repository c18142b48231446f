//! What a period cost: its months' statements, added up.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use crate::budgets::statement::document::{Money, Statements};
use crate::budgets::statement::months::Months;
use crate::budgets::statement::rate_sheet::RateSheet;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{Period, Time, Window};

pub struct Bills {
    /// Those with any amount, in order.
    pub months: Vec<MonthsBill>,
    /// By account and currency: what the account owes for its own jobs, and with the accounts below it.
    pub accounts: BTreeMap<(Text, String), AccountsBill>,
    /// Some usage has no rate, and so is in no amount.
    pub has_unpriced: bool,
    /// The months that were closed without rates, or are open at a site that has none.
    pub unpriced_months: usize,
}

pub struct MonthsBill {
    /// The month, or the part of it that is in the period.
    pub window: Window,
    pub is_closed: bool,
    pub money: Money,
    pub amount: Decimal,
}

#[derive(Default)]
pub struct AccountsBill {
    pub own: Decimal,
    pub with_those_below: Decimal,
}

impl Bills {
    /// A closed month counts as it was closed. The others are priced by `rates`, if the site has any. `None` if no
    /// month has an amount.
    pub fn new(
        data: &ClusterData,
        period: Window,
        now: Time,
        rates: Option<&dyn Fn() -> Result<RateSheet>>,
    ) -> Result<Option<Self>> {
        let months = Months::open(data, now)?;
        let mut bills = Self { months: Vec::new(), accounts: BTreeMap::new(), has_unpriced: false, unpriced_months: 0 };
        let stored = period.clip(Window::new(data.extent().from, data.cluster.as_of));
        for window in Period::Month.covering(stored, data.cluster.zone).map(|month| month.clip(period)) {
            match (months.closing_of(window), rates) {
                (Some(closing), _) => bills.add(&months.closed(closing)?.statements, true),
                (None, Some(rates)) => {
                    bills.add(&months.work_out(window, rates(), false)?.statements, false);
                }
                (None, None) => bills.unpriced_months += 1,
            }
        }
        Ok(Some(bills).filter(|bills| !bills.months.is_empty()))
    }

    fn add(&mut self, statements: &Statements, is_closed: bool) {
        self.has_unpriced |= statements.accounts.iter().any(|account| account.has_unpriced());
        let Some(amount) = statements.total() else {
            self.unpriced_months += usize::from(statements.accounts.iter().any(|account| account.own.is_any()));
            return;
        };
        self.months.push(MonthsBill { window: statements.window, is_closed, money: statements.money.clone(), amount });
        for account in &statements.accounts {
            let Some(own) = account.own.amount else { continue };
            let key = |name: &Text| (name.clone(), statements.money.currency.clone());
            self.accounts.entry(key(&account.account)).or_default().own += own;
            for above in &account.lineage {
                self.accounts.entry(key(above)).or_default().with_those_below += own;
            }
        }
    }

    /// The whole bill, in each currency that the period had.
    pub fn totals(&self) -> Vec<(&Money, Decimal)> {
        let mut totals = BTreeMap::<&str, (&Money, Decimal)>::new();
        for month in &self.months {
            totals.entry(&month.money.currency).or_insert((&month.money, Decimal::ZERO)).1 += month.amount;
        }
        totals.into_values().collect()
    }
}
