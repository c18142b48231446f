//! Budget sheets.

mod children;
pub(super) mod entry;
mod refunds;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use self::entry::{BudgetEntry, CARRY, EntryKind, HoursCell, KnownClusters, SCOPE};
pub use self::refunds::Jobs;
use super::sheet::{Faults, OtherColumns, Sheet, SheetRow, first_notes};
use crate::model::Text;
use crate::model::budget::{Budget, Grant, Renewal};
use crate::model::budget_scope::BudgetScope;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::refund::Refund;
use crate::model::stage::Stages;

pub fn open(path: &Path) -> Result<Sheet> {
    let optional = [&["tres", "period", "from", "until", "cluster", "kind", "job"][..], &CARRY, &SCOPE].concat();
    Sheet::read(path, &["account", "hours"], &optional, OtherColumns::Checked)
}

pub struct BudgetRows {
    pub budgets: Vec<Budget>,
    pub refunds: Vec<Refund>,
    /// Each row's own note, by line.
    pub row_notes: BTreeMap<usize, Text>,
    /// What the reader should know.
    pub notes: Vec<String>,
}

pub fn has_refunds(sheet: &Sheet) -> bool {
    sheet.rows().any(|row| is_refund(&row))
}

fn is_refund(row: &SheetRow) -> bool {
    EntryKind::of(row) == Ok(Some(EntryKind::Refund))
}

/// The budgets that the first of `clusters` draws on. Rows that are about the others are checked as well.
/// `renewal` is for rows without a period.
pub fn read(sheet: &Sheet, clusters: &[&Cluster], renewal: Renewal, jobs: &impl Jobs) -> Result<BudgetRows> {
    let clusters = KnownClusters::new(clusters);
    let (mut faults, mut notes) = (sheet.faults(), sheet.notes.clone());
    let is_total = |row: &SheetRow| {
        let word = row.word("account");
        ["total", "totals", "sum", "grand total"].contains(&word.trim_end_matches(':')) && !clusters.has_account(&word)
    };
    let (totals, rows): (Vec<SheetRow>, Vec<SheetRow>) = sheet.rows().partition(is_total);
    let skipped = totals.iter().map(|row| format!("{}:{}: a row of totals is not a budget", sheet.name, row.line));
    notes.extend(first_notes(skipped.collect()));
    if rows.is_empty() {
        return Err(Error::new("there is no row below the header").at(&sheet.name));
    }
    let noted = rows.iter().filter(|row| !row.note().is_empty());
    let row_notes = noted.map(|row| (row.line, row.note().into())).collect();
    let (refunds, rows): (Vec<SheetRow>, Vec<SheetRow>) = rows.into_iter().partition(is_refund);
    let refunds = refunds::read(&refunds, &clusters, jobs, &mut faults)?;
    let mut entries = Vec::new();
    for row in &rows {
        if faults.is_full() {
            break;
        }
        // In a sheet without kinds, a column of this name is the site's own.
        if sheet.has("kind") && !row.text("job").is_empty() && !row.text("hours").is_empty() {
            faults.add(row.line, Error::new("only a refund names a job").hint("give the row the kind refund"));
        }
        entries.extend(clusters.entry(row, renewal, &mut faults));
    }
    let doubts = entries.iter().filter_map(|entry| Some(format!("{}:{}: {}", sheet.name, entry.line, entry.doubt()?)));
    notes.extend(first_notes(doubts.collect()));
    check_scopes(&entries, &clusters, jobs, &mut faults)?;
    notes.extend(check_stages(&entries, &clusters[KnownClusters::OWN].stages, &mut faults));
    let mut drafts = Drafts::default();
    for entry in &entries {
        if let (HoursCell::Amount(amount), false) = (entry.hours, entry.for_children) {
            drafts.add(entry, &entry.account, entry.grant(amount), &mut faults);
        }
    }
    children::hand_down(&entries, entries.len() == rows.len(), &clusters, &mut drafts, &mut faults);
    faults.finish()?;
    Ok(BudgetRows { budgets: drafts.into_budgets(&clusters), refunds, row_notes, notes })
}

/// A budget for a misspelt user, partition or QOS would count no use at all.
fn check_scopes(
    entries: &[BudgetEntry],
    clusters: &KnownClusters,
    jobs: &impl Jobs,
    faults: &mut Faults,
) -> Result<()> {
    let mut checked = BTreeMap::<(&str, &Text), Option<Error>>::new();
    for BudgetEntry { line, scope, .. } in entries {
        for (column, name) in [("user", &scope.user), ("partition", &scope.partition), ("qos", &scope.qos)] {
            if name.is_empty() || faults.is_full() || (column == "user" && clusters.user(name).is_some()) {
                continue;
            }
            if let Entry::Vacant(unchecked) = checked.entry((column, name)) {
                unchecked.insert(jobs.unknown(column, name)?);
            }
            checked[&(column, name)].iter().for_each(|fault| faults.add(*line, fault.clone()));
        }
    }
    Ok(())
}

/// A stage that names a budget of which the sheet has none. If the sheet has one of nearly that name, it is a fault.
fn check_stages(entries: &[BudgetEntry], stages: &Stages, faults: &mut Faults) -> Vec<String> {
    let mut notes = Vec::new();
    for stage in stages.iter() {
        for name in stage.budgets.iter().flatten().map(|name| name.to_lowercase()) {
            if entries.iter().any(|entry| entry.scope.name == name) {
                continue;
            }
            let cause = format!("the stage '{}' in the config file is for a budget named '{name}'", stage.name);
            let is_near = |other: &str| other.len() > 3 && strsim::osa_distance(other, &name) == 1;
            match entries.iter().find(|entry| is_near(&entry.scope.name) && !stage.applies_to(&entry.scope.name)) {
                Some(near) => faults.add(near.line, Error::new(format!("{cause}, and this is '{}'", near.scope.name))),
                None => notes.push(format!("{cause}, and the sheet has none")),
            }
        }
    }
    notes
}

/// An account, a TRES, a scope and the clusters that share them, as places in `KnownClusters`.
type Key = (Text, Text, BudgetScope, Vec<usize>);

fn key(account: &Text, entry: &BudgetEntry) -> Key {
    (account.clone(), entry.tres.clone(), entry.scope.clone(), entry.members.clone())
}

struct Draft {
    line: usize,
    is_handed_down: bool,
    grant: Grant,
}

#[derive(Default)]
struct Drafts(BTreeMap<Key, Vec<Draft>>);

impl Drafts {
    fn add(&mut self, entry: &BudgetEntry, account: &Text, grant: Grant, faults: &mut Faults) {
        let drafts = self.0.entry(key(account, entry)).or_default();
        let kind = |grant: &Grant| std::mem::discriminant(&grant.renewal);
        let clashes = |other: &&Draft| {
            grant.renewal != Renewal::Once && kind(&other.grant) == kind(&grant) && other.grant.from == grant.from
        };
        match drafts.iter().find(clashes) {
            // A child's own row beats the one for all children.
            Some(other) if entry.for_children && !other.is_handed_down => {}
            Some(other) => faults.add(
                entry.line,
                Error::new(format!("line {} also sets {account}'s {} hours from that date", other.line, entry.tres))
                    .hint("give a change a later date in `from`, a top-up the period once, and a second budget a name in `budget`"),
            ),
            None => {
                let place = drafts.partition_point(|other| other.grant.from <= grant.from);
                drafts.insert(place, Draft { line: entry.line, is_handed_down: entry.for_children, grant });
            }
        }
    }

    /// The grants of the account that `entry` names, in order of date.
    fn grants(&self, entry: &BudgetEntry) -> Vec<Grant> {
        let drafts = self.0.get(&key(&entry.account, entry));
        drafts.into_iter().flatten().map(|draft| draft.grant).collect()
    }

    fn into_budgets(self, clusters: &KnownClusters) -> Vec<Budget> {
        let budget = |((account, tres, scope, members), drafts): (Key, Vec<Draft>)| {
            let others = members.iter().filter(|&&member| member != KnownClusters::OWN);
            members.contains(&KnownClusters::OWN).then(|| Budget {
                account,
                tres,
                scope,
                shared_with: others.map(|&member| clusters[member].name.clone()).collect(),
                zone: clusters.zone(&members),
                grants: drafts.iter().map(|draft| draft.grant).collect(),
            })
        };
        self.0.into_iter().filter_map(budget).collect()
    }
}
