//! Who pays what: each account's own part of its statement, and the parts of the accounts below it.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::document::{AccountStatement, AccountUse, Statements};
use crate::model::Text;
use crate::model::tres::{BILLING, CPU, GPU, untyped};
use crate::model::units::Seconds;
use crate::policy::ledger::is_noise;

impl Statements {
    /// Gives each account its `lineage`, its `own` use and its `projects`.
    pub fn divide_among_payers(&mut self, parents: &BTreeMap<Text, Option<Text>>) {
        let parent = |account: &Text| parents.get(account).cloned().flatten();
        let mut projects = BTreeMap::<Text, Vec<AccountUse>>::new();
        for own in &self.accounts {
            if let Some(parent) = parent(&own.account) {
                projects.entry(parent).or_default().push(own.whole_use());
            }
        }
        for own in &mut self.accounts {
            own.lineage = std::iter::successors(Some(own.account.clone()), parent).take(parents.len() + 1).collect();
            own.projects = projects.remove(&own.account).unwrap_or_default();
            own.own = own.own_use();
            own.projects.retain(AccountUse::is_any);
        }
    }

    /// What all the accounts owe, with each job counted once.
    pub fn total(&self) -> Option<Decimal> {
        self.accounts.iter().filter_map(|own| own.own.amount).reduce(|sum, amount| sum + amount)
    }
}

impl AccountStatement {
    /// With the accounts below.
    fn whole_use(&self) -> AccountUse {
        let mut whole = AccountUse { account: self.account.clone(), amount: self.owed(), ..AccountUse::default() };
        for user in &self.users {
            whole.seconds.iter_mut().zip(user.seconds).for_each(|(sum, seconds)| *sum += seconds);
        }
        for line in self.lines().filter(|line| line.rate.is_some() || line.is_unpriced) {
            let tres = untyped(&line.tres);
            if let Some(counted) = line.counted.filter(|_| ![CPU, GPU, BILLING].contains(&tres)) {
                *whole.other_seconds.entry(tres.into()).or_default() += counted.charged;
            }
        }
        whole
    }

    /// Without them.
    fn own_use(&self) -> AccountUse {
        let less = |whole: f64, of: &dyn Fn(&AccountUse) -> f64| {
            let own = whole - self.projects.iter().map(of).sum::<f64>();
            if is_noise(Seconds(own).hours(), Seconds(whole).hours()) { 0.0 } else { own }
        };
        let mut own = self.whole_use();
        own.amount = self.lines().filter_map(|line| line.own_amount).reduce(|sum, amount| sum + amount);
        for (place, seconds) in own.seconds.iter_mut().enumerate() {
            *seconds = less(*seconds, &|project| project.seconds[place]);
        }
        for (tres, seconds) in &mut own.other_seconds {
            *seconds = less(*seconds, &|project| project.other_seconds.get(tres).copied().unwrap_or(0.0));
        }
        own
    }
}

impl AccountUse {
    /// Whether there is any usage, or anything to pay or give back.
    pub fn is_any(&self) -> bool {
        let mut seconds = self.seconds.iter().chain(self.other_seconds.values());
        seconds.any(|&seconds| seconds > 0.0) || self.amount.is_some_and(|amount| !amount.is_zero())
    }
}
