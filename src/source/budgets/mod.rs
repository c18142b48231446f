//! Budget sheets.

mod children;
pub(super) mod entry;
mod refunds;

use std::collections::BTreeMap;
use std::path::Path;

use self::entry::{BudgetEntry, CARRY, EntryKind, HoursCell, KnownClusters};
pub use self::refunds::Jobs;
use super::sheet::{Faults, Sheet, SheetRow, first_notes};
use crate::model::Text;
use crate::model::budget::{Budget, Grant, Renewal};
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::refund::Refund;

pub fn open(path: &Path) -> Result<Sheet> {
    let optional = [&["tres", "period", "from", "until", "cluster", "kind", "job"][..], &CARRY].concat();
    Sheet::read(path, &["account", "hours"], &optional)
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

/// An account, a TRES and the clusters that share them, as places in `KnownClusters`.
type Key = (Text, Text, Vec<usize>);

struct Draft {
    line: usize,
    is_handed_down: bool,
    grant: Grant,
}

#[derive(Default)]
struct Drafts(BTreeMap<Key, Vec<Draft>>);

impl Drafts {
    fn add(&mut self, entry: &BudgetEntry, account: &Text, grant: Grant, faults: &mut Faults) {
        let drafts = self.0.entry((account.clone(), entry.tres.clone(), entry.members.clone())).or_default();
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
                    .hint("give a change a later date in `from`, and a top-up the period once"),
            ),
            None => {
                let place = drafts.partition_point(|other| other.grant.from <= grant.from);
                drafts.insert(place, Draft { line: entry.line, is_handed_down: entry.for_children, grant });
            }
        }
    }

    /// The grants of the account that `entry` names, in order of date.
    fn grants(&self, entry: &BudgetEntry) -> Vec<Grant> {
        let drafts = self.0.get(&(entry.account.clone(), entry.tres.clone(), entry.members.clone()));
        drafts.into_iter().flatten().map(|draft| draft.grant).collect()
    }

    fn into_budgets(self, clusters: &KnownClusters) -> Vec<Budget> {
        let budget = |((account, tres, members), drafts): (Key, Vec<Draft>)| {
            let others = members.iter().filter(|&&member| member != KnownClusters::OWN);
            members.contains(&KnownClusters::OWN).then(|| Budget {
                account,
                tres,
                shared_with: others.map(|&member| clusters[member].name.clone()).collect(),
                zone: clusters.zone(&members),
                grants: drafts.iter().map(|draft| draft.grant).collect(),
            })
        };
        self.0.into_iter().filter_map(budget).collect()
    }
}
