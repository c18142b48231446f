//! Reads what `pbsfs` prints without options: the scheduler's tree, with each entity's usage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::model::Text;
use crate::model::association::ROOT;
use crate::model::error::{Error, Result};
use crate::model::pbs::{LEAST_USAGE, PbsSettings, UNKNOWN};
use crate::model::reading::Reading;
use crate::model::time::Time;
use crate::model::tree::{Roster, Tree};
use crate::source::input::Input;
use crate::source::lines::{each_line, not_a, quoted};

const UNITS: &str = "Fairshare usage units are in:";
const HINT: &str = "give all that `pbsfs` prints without any option";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pbsfs {
    /// For messages.
    pub origin: String,
    /// The scheduler's `fairshare_usage_res`.
    pub units: Option<String>,
    /// The root first, and each group before its members.
    pub entries: Vec<PbsfsEntry>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PbsfsEntry {
    pub name: Text,
    pub id: i64,
    pub parent_id: i64,
    pub shares: u32,
    /// With that of its members, and rounded to a whole number.
    pub usage: f64,
}

impl Pbsfs {
    pub fn read(input: Input) -> Result<Self> {
        let (mut listing, mut names) = (Self { origin: input.name.clone(), ..Self::default() }, BTreeSet::new());
        each_line(input, |line| {
            let text = line.text.trim();
            if let Some(units) = text.strip_prefix(UNITS) {
                listing.units = Some(units.trim().trim_matches('"').to_owned());
            } else if text.contains("Grp:") {
                let entry = PbsfsEntry::read(text).map_err(|error| error.at(line).hint(HINT))?;
                if !names.insert(entry.name.clone()) {
                    let error = Error::new(format!("{} is listed twice", quoted(&entry.name)));
                    return Err(error.at(line).hint("give one listing at a time"));
                }
                listing.entries.push(entry);
            }
            Ok(())
        })?;
        if listing.entries.first().is_none_or(|first| first.name != ROOT) {
            return Err(Error::new(format!("{} does not begin with a line for TREEROOT", listing.origin)).hint(HINT));
        }
        // Whoever a shortened listing leaves out would seem to have used nothing. The group `unknown` comes last.
        if listing.unknown_shares().is_none() {
            return Err(Error::new(format!("{} is cut short: it lacks the group {UNKNOWN}", listing.origin)).hint(HINT));
        }
        Ok(listing)
    }

    /// Fills in assumed settings from what the listing shows, and refuses real ones that count in other units.
    pub fn complete(&self, settings: &mut PbsSettings) -> Result<()> {
        let bare = |usage: &str| usage.replace(' ', "");
        if settings.assumed {
            settings.usage = self.units.clone().unwrap_or_else(|| settings.usage.clone());
            settings.unknown_shares = self.unknown_shares().unwrap_or_default();
        }
        match self.units.as_ref().filter(|units| bare(units) != bare(&settings.usage)) {
            Some(units) => {
                let cause = format!("its usage is in {}, and sched_config's in {}", quoted(units), settings.usage);
                Err(Error::new(cause).at(&self.origin).hint("give the --sched-config that is in force"))
            }
            None => Ok(()),
        }
    }

    /// Each entity's usage. A group's follows from its members', and an entity that has only the least has none.
    pub fn reading(&self, roster: &Roster, at: Time) -> Reading {
        let listed: BTreeMap<&Text, f64> = self.entries.iter().map(|entry| (&entry.name, entry.usage)).collect();
        let groups: BTreeSet<&Text> =
            roster.all().filter(|(_, row)| !row.deleted).map(|(_, row)| &row.parent).collect();
        let mut raw_usage = vec![0.0; roster.histories().len()];
        for (assoc, row) in roster.all() {
            if assoc != Tree::ROOT && !row.deleted && row.name() != UNKNOWN && !groups.contains(row.name()) {
                raw_usage[assoc] = listed.get(row.name()).copied().filter(|&usage| usage > LEAST_USAGE).unwrap_or(0.0);
            }
        }
        Reading { at, raw_usage, tres: BTreeMap::new() }
    }

    fn unknown_shares(&self) -> Option<u32> {
        self.entries.iter().find(|entry| entry.name == UNKNOWN).map(|entry| entry.shares)
    }

    /// The entities, without the groups.
    pub fn leaves(&self) -> impl Iterator<Item = &PbsfsEntry> {
        let has_members = |place: usize, entry: &PbsfsEntry| {
            self.entries.get(place + 1).is_some_and(|next| next.parent_id == entry.id && entry.parent_id != entry.id)
        };
        let entries = self.entries.iter().enumerate().skip(1);
        entries
            .filter(move |(place, entry)| entry.name != UNKNOWN && !has_members(*place, entry))
            .map(|(_, entry)| entry)
    }

    /// Each entry below the root, with the name of its parent.
    pub fn with_parents(&self) -> Result<Vec<(&PbsfsEntry, &Text)>> {
        let (mut path, mut found) = (vec![&self.entries[0]], Vec::new());
        for entry in &self.entries[1..] {
            let places: Vec<usize> = (0..path.len()).filter(|&place| path[place].id == entry.parent_id).collect();
            let &[place] = places.as_slice() else {
                let cause = format!("the ids do not tell which group {} is in", quoted(&entry.name));
                return Err(Error::new(cause).at(&self.origin).hint("give the tree with --resource-group"));
            };
            found.push((entry, &path[place].name));
            path.truncate(place + 1);
            path.push(entry);
        }
        Ok(found)
    }
}

impl PbsfsEntry {
    /// `ann       : Grp: 11     cgrp: 12   Shares: 75     Usage: 14     Perc: 29.348%`
    fn read(line: &str) -> Result<Self> {
        static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(\S+?)\s*:\s*Grp:\s*(\S+)\s+cgrp:\s*(\S+)\s+Shares:\s*(\S+)\s+Usage:\s*(\S+)\s+Perc:")
                .expect("a valid pattern")
        });
        let found = ENTRY.captures(line).ok_or_else(|| Error::new(format!("{} is not a whole line", quoted(line))))?;
        let (_, [name, parent_id, id, shares, usage]) = found.extract();
        let whole = |key: &str, text: &str| text.parse::<i32>().map_err(|_| not_a("a whole number", key, text));
        let amount = usage.parse().ok().filter(|usage: &f64| usage.is_finite() && *usage >= 0.0);
        Ok(Self {
            name: if name == "TREEROOT" { ROOT } else { name }.into(),
            id: whole("cgrp", id)?.into(),
            parent_id: whole("Grp", parent_id)?.into(),
            // The root's are shown as -1.
            shares: whole("Shares", shares)?.try_into().unwrap_or(0),
            usage: amount.ok_or_else(|| not_a("a number", "Usage", usage))?,
        })
    }
}
