//! Sets the budget sheet against the one that the last exports rested on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::suspect::{BudgetVersion, SheetEdit, Suspect, judge};
use crate::budgets::balances::{self, Balance, Detail};
use crate::budgets::words::{title, unit};
use crate::engine::data::{BudgetSheet, ClusterData};
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::budget::{Budget, Spending};
use crate::model::error::Result;
use crate::model::journal::Journal;
use crate::model::plan::AccountRows;
use crate::model::time::Time;
use crate::output::number::amount;

type Sheet = BTreeMap<Text, AccountRows>;

pub struct SheetReview<'a> {
    data: &'a ClusterData,
    /// The store's other clusters, on which an accepted budget may be shared.
    peers: Vec<ClusterData>,
    accepted: Sheet,
}

/// Without what changes although the rows do not, such as their lines.
fn rows_of(sheet: &BudgetSheet) -> Sheet {
    let mut all = Sheet::new();
    for mut budget in sheet.budgets.iter().cloned() {
        budget.grants.iter_mut().for_each(|grant| grant.line = None);
        all.entry(budget.account.clone()).or_default().budgets.push(budget);
    }
    for mut refund in sheet.refunds.iter().cloned() {
        refund.line = 0;
        refund.runs.iter_mut().for_each(|run| run.payer = None);
        all.entry(refund.account.clone()).or_default().refunds.push(refund);
    }
    all.iter_mut().for_each(|(account, rows)| rows.account = account.clone());
    all
}

fn todays_sheet(data: &ClusterData) -> Option<&BudgetSheet> {
    data.budgets.sheet.as_ref()?.as_deref().ok()
}

/// The accounts whose rows in the sheet of `data` are not the accepted ones.
pub fn edited_rows(data: &ClusterData, journal: &Journal) -> Vec<AccountRows> {
    let Some(mut today) = todays_sheet(data).map(rows_of) else { return Vec::new() };
    for (account, accepted) in journal.accepted_rows() {
        let gone = || AccountRows { account: account.clone(), ..AccountRows::default() };
        if today.entry(account.clone()).or_insert_with(gone) == accepted {
            today.remove(account);
        }
    }
    today.into_values().collect()
}

impl<'a> SheetReview<'a> {
    /// `None` if no sheet is named, or no export has rested on one yet. `load` gives another cluster of the store.
    pub fn new(data: &'a ClusterData, load: impl Fn(&str) -> Result<ClusterData>) -> Result<Option<Self>> {
        let journal = data.store.journal(&data.cluster.name)?;
        let accepted: Sheet =
            journal.accepted_rows().into_iter().map(|(account, rows)| (account.clone(), rows.clone())).collect();
        if accepted.is_empty() || data.budgets.sheet.is_none() {
            return Ok(None);
        }
        let today = todays_sheet(data).into_iter().flat_map(|sheet| &sheet.budgets);
        let budgets = accepted.values().flat_map(|rows| &rows.budgets).chain(today);
        let names: BTreeSet<&String> = budgets.flat_map(|budget| &budget.shared_with).collect();
        let peers = names.into_iter().map(|name| load(name)).collect::<Result<_>>()?;
        Ok(Some(Self { data, peers, accepted }))
    }

    /// The cluster under today's sheet, in which the `held` accounts keep their accepted rows. All keep them if that
    /// sheet cannot be used.
    pub fn trusted(&self, held: &[Suspect]) -> ClusterData {
        let Some(today) = todays_sheet(self.data) else { return self.with_rows(self.accepted.clone()) };
        if held.is_empty() {
            return self.data.clone();
        }
        let mut rows = rows_of(today);
        for Suspect { account, .. } in held {
            rows.insert(account.clone(), self.accepted.get(account).cloned().unwrap_or_default());
        }
        self.with_rows(rows)
    }

    fn with_rows(&self, rows: Sheet) -> ClusterData {
        let name = todays_sheet(self.data).map_or("the last accepted budgets".into(), |sheet| sheet.name.clone());
        let mut sheet = BudgetSheet { name, peers: self.peers.clone(), ..BudgetSheet::default() };
        for AccountRows { budgets, refunds, .. } in rows.into_values() {
            sheet.budgets.extend(budgets);
            sheet.refunds.extend(refunds);
        }
        let mut data = self.data.clone();
        data.budgets.sheet = Some(Ok(Arc::new(sheet)));
        data
    }

    /// The accounts whose rows look like a mistake. So do all with a notable edit, if they are more than `most_percent`.
    pub fn suspects(&self, at: Time, most_percent: f64) -> Result<Vec<Suspect>> {
        let Some(sheet) = todays_sheet(self.data) else { return Ok(Vec::new()) };
        let (today, tree) = (rows_of(sheet), self.data.cluster.roster.tree_at(Time::NEVER));
        let is_live = |account: &Text| {
            self.data.cluster.roster.find(&AssocKey::of_account(account)).is_some_and(|assoc| tree[assoc].live)
        };
        let accounts: BTreeSet<&Text> =
            self.accepted.keys().chain(today.keys()).filter(|account| is_live(account)).collect();
        let no_rows = AccountRows::default();
        let rows = |account| [&self.accepted, &today].map(|sheet: &Sheet| sheet.get(account).unwrap_or(&no_rows));
        let is_edited =
            |[before, after]: [&AccountRows; 2]| (&before.budgets, &before.refunds) != (&after.budgets, &after.refunds);
        let edited: Vec<&Text> = accounts.iter().copied().filter(|account| is_edited(rows(*account))).collect();
        if edited.is_empty() {
            return Ok(Vec::new());
        }
        let old = balances::statement(&self.with_rows(self.accepted.clone()), at, Detail::Balances)?.balances;
        let new = balances::statement(self.data, at, Detail::Balances)?.balances;
        let (mut suspects, mut notable) = (Vec::new(), Vec::new());
        for account in edited {
            let [before, after] = rows(account);
            let only_new = after.budgets.iter().filter(|new| !before.budgets.iter().any(|old| is_same(old, new)));
            for budget in before.budgets.iter().chain(only_new) {
                let versions = [version(before, budget, &old), version(after, budget, &new)];
                let edit = judge(versions[0], versions[1], at);
                let suspect = Suspect { account: account.clone(), why: describe(edit, &sheet.name, budget, versions) };
                match edit {
                    SheetEdit::Harmless => {}
                    SheetEdit::Notable => notable.push(suspect),
                    _ => suspects.push(suspect),
                }
            }
        }
        // Two top-ups on one day are many at a small site, and no sign of anything.
        let moved = notable.iter().chain(&suspects).map(|it| &it.account).collect::<BTreeSet<_>>().len();
        if moved > 2 && 100.0 * moved as f64 > most_percent * accounts.len() as f64 {
            suspects.extend(notable);
        }
        Ok(suspects)
    }
}

fn is_same(one: &Budget, other: &Budget) -> bool {
    (&one.tres, &one.scope, &one.shared_with) == (&other.tres, &other.scope, &other.shared_with)
}

fn version<'a>(rows: &'a AccountRows, like: &Budget, balances: &[Balance]) -> Option<BudgetVersion<'a>> {
    let budget = rows.budgets.iter().find(|own| is_same(own, like))?;
    let is_its = |it: &&Balance| {
        (&it.account, &it.tres, &it.scope, &it.shared_with)
            == (&budget.account, &budget.tres, &budget.scope, &budget.shared_with)
    };
    let hours = balances.iter().find(is_its).and_then(|balance| balance.budget_hours.zip(balance.used_hours));
    Some(BudgetVersion {
        budget,
        spending: hours.map(|(budget_hours, used_hours)| Spending { budget_hours, used_hours, ..Spending::default() }),
    })
}

fn describe(edit: SheetEdit, sheet: &str, budget: &Budget, versions: [Option<BudgetVersion>; 2]) -> String {
    let (account, unit) = (title(&budget.account, &budget.scope), unit(&budget.tres));
    let [old, new] = versions.map(|version| version?.spending);
    let gave = old.map_or(String::new(), |old| format!("; the last export rested on {}", amount(old.budget_hours)));
    let gives = new.map_or(String::new(), |new| format!("now gives {account} {} {unit}", amount(new.budget_hours)));
    match (edit, new) {
        (SheetEdit::Stops, Some(new)) => {
            format!("{sheet} {gives}{gave}. It has used {}, so this would stop it at once.", amount(new.used_hours))
        }
        (SheetEdit::Jump, _) => format!("{sheet} {gives}{gave}. That may be a slipped digit."),
        (SheetEdit::Notable, _) => format!("{sheet} {gives}{gave}. Many accounts' rows have changed at once."),
        (SheetEdit::LostRows, Some(_)) => format!("{sheet} has lost rows, and {gives}{gave}."),
        _ => format!("{sheet} has lost the {unit} of {account}{gave}."),
    }
}
