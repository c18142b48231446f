//! Reads `resource_group`, the fairshare tree of a PBS scheduler, and turns it into associations.

use std::collections::{BTreeMap, BTreeSet};

use super::pbsfs::Pbsfs;
use crate::model::Text;
use crate::model::association::{AssocKey, Association, ROOT, Shares};
use crate::model::error::{Error, Result};
use crate::model::pbs::{Owner, PbsSettings, UNKNOWN};
use crate::source::input::Input;
use crate::source::lines::{each_line, not_a, quoted};

/// Each group's and entity's parent and shares. Names are unique in the whole tree.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ResourceGroup(BTreeMap<Text, (Text, Shares)>);

impl ResourceGroup {
    /// The scheduler drops a faulty line and goes on, so this does too, with a note.
    pub fn read(input: Input, notes: &mut Vec<String>) -> Result<Self> {
        let (name, mut tree, mut faults) = (input.name.clone(), Self::default(), Vec::new());
        each_line(input, |line| {
            let fields: Vec<&str> = line.text.split_whitespace().take(4).collect();
            if fields.first().is_some_and(|first| !first.starts_with(['#', '*'])) {
                faults.extend(tree.add(&fields).err().map(|error| error.at(line)));
            }
            Ok(())
        })?;
        if let Some(fault) = faults.first().filter(|_| tree.0.is_empty()) {
            return Err(fault.clone().hint(format!("each line of {name} should be: name id parent shares")));
        }
        notes.extend(faults.iter().map(|fault| format!("{}; the line is dropped, as PBS drops it", fault.cause)));
        Ok(tree)
    }

    fn add(&mut self, fields: &[&str]) -> Result<()> {
        let &[name, id, parent, shares] = fields else {
            return Err(Error::new(format!("the line has {} fields where 4 are expected", fields.len())));
        };
        id.parse::<i64>().map_err(|_| not_a("a whole number", "the id", id))?;
        let shares = shares.parse().map_err(|_| not_a("a whole number", "the number of shares", shares))?;
        let is_defined = |name: &str| [ROOT, UNKNOWN, "TREEROOT"].contains(&name) || self.0.contains_key(name);
        if !is_defined(parent) {
            return Err(Error::new(format!("the parent {} is not defined on an earlier line", quoted(parent))));
        }
        if is_defined(name) {
            return Err(Error::new(format!("the name {} is taken", quoted(name))));
        }
        self.0.insert(name.into(), (if parent == "TREEROOT" { ROOT } else { parent }.into(), Shares::Count(shares)));
        Ok(())
    }

    /// The tree that a listing shows, without the entities that only jobs brought in.
    pub fn shown_in(listing: &Pbsfs) -> Result<Self> {
        let mut tree = Self::default();
        for (entry, parent) in listing.with_parents()? {
            if entry.name != UNKNOWN && (parent != UNKNOWN || entry.id >= 0) {
                tree.0.insert(entry.name.clone(), (parent.clone(), Shares::Count(entry.shares)));
            }
        }
        Ok(tree)
    }

    /// The first name to which the listing gives other shares, or that only one of the two has.
    pub fn first_difference<'a>(&'a self, listing: &'a Pbsfs) -> Option<&'a Text> {
        let listed = listing.entries[1..].iter().filter(|entry| entry.name != UNKNOWN && entry.id >= 0);
        let listed: BTreeMap<&Text, Shares> = listed.map(|entry| (&entry.name, Shares::Count(entry.shares))).collect();
        let differs = |name: &&Text| self.0.get(*name).map(|(_, shares)| shares) != listed.get(name);
        self.0.keys().chain(listed.keys().copied()).find(differs)
    }

    /// The tree that `associations` was made from, without the entities that only jobs brought in.
    pub fn behind<'a>(associations: impl Iterator<Item = &'a Association>) -> Self {
        let is_own = |row: &&Association| !row.deleted && !row.parent.is_empty() && row.name() != UNKNOWN;
        let listed = associations.filter(is_own).filter(|row| row.parent != UNKNOWN || row.shares != Shares::default());
        Self(listed.map(|row| (row.name().clone(), (row.parent.clone(), row.shares))).collect())
    }

    /// The whole tree, with each entity of `owners` and of `charged` that it lacks in `unknown`; and those entities.
    pub fn associations<'a>(
        &self,
        settings: &PbsSettings,
        owners: impl Iterator<Item = &'a Owner>,
        charged: impl Iterator<Item = &'a Text>,
    ) -> (Vec<Association>, BTreeSet<Text>) {
        let entities = owners.map(|owner| settings.entity.of(owner, |name| self.0.contains_key(name)));
        let unlisted: BTreeSet<Text> =
            entities.chain(charged.cloned()).filter(|name| !self.0.contains_key(name)).collect();
        let groups: BTreeSet<&Text> = self.0.values().map(|(parent, _)| parent).collect();
        let node = |name: &Text, parent: &str, shares| {
            let is_user = settings.entity.is_personal() && !groups.contains(name);
            let key = if is_user { AssocKey::new(parent, name, "") } else { AssocKey::of_account(name) };
            Association { parent: parent.into(), shares, is_default: is_user, ..Association::plain(key) }
        };
        let unknown = Association::plain(AssocKey::of_account(UNKNOWN));
        let mut rows = vec![
            Association::plain(AssocKey::of_account(ROOT)),
            Association { shares: Shares::Count(settings.unknown_shares), ..unknown },
        ];
        rows.extend(self.0.iter().map(|(name, (parent, shares))| node(name, parent, *shares)));
        let newcomers = unlisted.iter().map(|name| node(name, UNKNOWN, Shares::default()));
        rows.extend(newcomers.filter(|row| row.is_user() || ![ROOT, UNKNOWN].contains(&row.account.as_str())));
        (rows, unlisted)
    }
}
