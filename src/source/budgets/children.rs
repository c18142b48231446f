//! Rows for all of an account's children: `students/*`.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Drafts;
use super::entry::{BudgetEntry, HoursCell, KnownClusters};
use crate::model::Text;
use crate::model::budget::{Grant, Renewal};
use crate::model::cluster::Cluster;
use crate::model::error::Error;
use crate::model::time::{Period, Time, Window};
use crate::source::sheet::Faults;

/// Each account's children, and when they were.
struct Family(HashMap<Text, Vec<(Text, Window)>>);

/// An `equal` row, with the children among which it divides.
struct Split<'a> {
    entry: &'a BudgetEntry,
    children: BTreeSet<Text>,
}

/// Gives children their grants. Unless the sheet `is_whole`, a parent's missing budget may be a row already refused.
pub fn hand_down(
    entries: &[BudgetEntry],
    is_whole: bool,
    clusters: &KnownClusters,
    drafts: &mut Drafts,
    faults: &mut Faults,
) {
    let families: Vec<Family> = clusters.everyone().into_iter().map(|member| Family::of(&clusters[member])).collect();
    let mut groups = BTreeMap::<_, Vec<Split>>::new();
    for entry in entries.iter().filter(|entry| entry.for_children) {
        if families.iter().all(|family| !family.0.contains_key(&entry.account)) {
            faults.add(entry.line, Error::new(format!("{} has no accounts below it", entry.account)));
        }
        let stays: Vec<&(Text, Window)> =
            entry.members.iter().filter_map(|&member| families[member].0.get(&entry.account)).flatten().collect();
        let within = |window: Window| -> BTreeSet<Text> {
            stays.iter().filter(|(_, stay)| stay.clip(window).seconds() > 0).map(|(name, _)| name.clone()).collect()
        };
        let since = entry.from.unwrap_or(Time::DAWN);
        match entry.hours {
            HoursCell::Amount(amount) => within(Window::new(since, Time::NEVER))
                .iter()
                .for_each(|child| drafts.add(entry, child, entry.grant(amount), faults)),
            HoursCell::Equal => {
                let first =
                    stays.iter().filter(|(_, stay)| stay.to > since).map(|(_, stay)| stay.from.max(since)).min();
                let day = first.map(|first| Period::Day.around(first, clusters.zone(&entry.members)));
                let key = (depth(&families, &entry.account), &entry.account, &entry.tres, &entry.scope, &entry.members);
                groups.entry(key).or_default().push(Split { entry, children: day.map(within).unwrap_or_default() });
            }
        }
    }
    // Parents come first, so that an equal part can be divided again.
    for mut splits in groups.into_values() {
        splits.sort_by_key(|split| split.entry.from);
        let grants = drafts.grants(splits[0].entry);
        for split in splits.iter().filter(|split| is_whole && !grants.iter().any(|grant| split.divides(grant))) {
            faults.add(split.entry.line, split.nothing_to_divide());
        }
        for (split, grant) in once_parts(&splits, &grants).into_iter().chain(recurring_parts(&splits, &grants)) {
            let until = [grant.until, split.entry.until].into_iter().flatten().min();
            let (parts, own) = (split.children.len().max(1), split.entry.carry);
            let carry = if own.is_set() { own } else { grant.carry.divided(parts) };
            let part =
                Grant { amount: grant.amount.divided(parts), until, carry, line: Some(split.entry.line), ..grant };
            split.children.iter().for_each(|child| drafts.add(split.entry, child, part, faults));
        }
    }
}

/// Each `once` grant goes to the children of the latest row at its date, so no hour is handed out twice.
fn once_parts<'a>(splits: &'a [Split], grants: &[Grant]) -> Vec<(&'a Split<'a>, Grant)> {
    let part = |grant: &Grant| {
        let mut fitting = splits.iter().filter(|split| split.divides(grant));
        let split = fitting.clone().rfind(|split| split.entry.from <= grant.from).or_else(|| fitting.next())?;
        Some((split, Grant { from: grant.from.max(split.entry.from), ..*grant }))
    };
    let once = grants.iter().filter(|grant| grant.renewal == Renewal::Once);
    once.filter_map(part).filter(|(_, grant)| grant.start() < grant.end()).collect()
}

/// The children's hours change whenever the parent's do, or a new row counts the children again.
fn recurring_parts<'a>(splits: &'a [Split], grants: &[Grant]) -> Vec<(&'a Split<'a>, Grant)> {
    let recurring = || grants.iter().filter(|grant| grant.renewal.cycle().is_some());
    let dates: BTreeSet<Option<Time>> =
        recurring().map(|grant| grant.from).chain(splits.iter().map(|split| split.entry.from)).collect();
    let part = |from: Option<Time>| {
        let grant = recurring().rfind(|grant| grant.from <= from)?;
        let split = splits.iter().rfind(|split| split.entry.from <= from && split.divides(grant))?;
        Some((split, Grant { from, ..*grant }))
    };
    dates.into_iter().filter_map(part).collect()
}

impl Split<'_> {
    fn divides(&self, grant: &Grant) -> bool {
        if self.entry.names_period { grant.renewal == self.entry.renewal } else { grant.renewal != Renewal::Opening }
    }

    fn nothing_to_divide(&self) -> Error {
        let BudgetEntry { account, tres, renewal, names_period, .. } = self.entry;
        let period = if *names_period { format!(" with the period {}", renewal.name()) } else { String::new() };
        Error::new(format!("{account} has no {tres} row{period} to divide among its children"))
    }
}

impl Family {
    fn of(cluster: &Cluster) -> Self {
        let mut children = HashMap::<Text, Vec<(Text, Window)>>::default();
        for history in cluster.roster.histories().iter().filter(|history| !history.last().value.is_user()) {
            let rows = history.rows();
            for (index, row) in rows.iter().enumerate().filter(|(_, row)| !row.value.deleted) {
                let from = if index == 0 { row.value.created.unwrap_or(Time::DAWN) } else { row.valid_from };
                let stay = Window::new(from, rows.get(index + 1).map_or(Time::NEVER, |next| next.valid_from));
                children.entry(row.value.parent.clone()).or_default().push((row.value.account.clone(), stay));
            }
        }
        Self(children)
    }

    fn parent(&self, account: &Text) -> Option<&Text> {
        let has = |children: &[(Text, Window)]| children.iter().any(|(child, _)| child == account);
        self.0.iter().filter(|(_, children)| has(children)).map(|(parent, _)| parent).min()
    }
}

fn depth(families: &[Family], account: &Text) -> usize {
    let depth = |family: &Family| {
        std::iter::successors(family.parent(account), |account| family.parent(account)).take(family.0.len()).count()
    };
    families.iter().map(depth).max().unwrap_or(0)
}
