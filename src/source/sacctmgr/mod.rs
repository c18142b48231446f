//! Reads `sacctmgr dump`, `sacctmgr -P show assoc` and `sacctmgr -P show qos`.
//!
//! Each says less than slurmdbd's tables do, so each is laid over what is known already, and changes only what
//! it speaks of.

mod dump;
mod listing;
pub mod options;

use std::collections::{BTreeMap, BTreeSet};

use super::input::Input;
use super::lines::RowCount;
use super::outlet::Outlet;
use crate::model::Text;
use crate::model::association::{AssocKey, Association};
use crate::model::delivery::{Facts, Sighting};
use crate::model::error::Result;
use crate::model::qos::Qos;

const ADVICE: &str = "make the files with `sacctmgr dump CLUSTER file=tree.cfg` and `sacctmgr -P show qos > qos.psv`";

/// One cluster's associations and QOS.
#[derive(Debug, Clone, Default)]
pub struct Known {
    pub associations: BTreeMap<AssocKey, Association>,
    pub qos: BTreeMap<Text, Qos>,
}

#[derive(Default)]
struct Update {
    known: Known,
    has_associations: bool,
    has_qos: bool,
    /// Accounts that no file has given a parent.
    unplaced: BTreeSet<Text>,
    removed: RowCount,
}

impl Update {
    /// Removes what a complete list lacks, and brings back what it has.
    fn keep_only(&mut self, listed: &BTreeSet<AssocKey>) {
        for (key, row) in self.known.associations.iter_mut().filter(|(key, row)| !row.deleted && !listed.contains(key))
        {
            row.deleted = true;
            let user = if key.user.is_empty() { String::new() } else { format!("{} in ", key.user) };
            self.removed.add(format_args!("{user}{}", key.account));
        }
    }

    fn association(&mut self, key: &AssocKey) -> &mut Association {
        self.has_associations = true;
        let row = self.known.associations.entry(key.clone()).or_insert_with(|| Association::plain(key.clone()));
        row.deleted = false;
        row
    }

    fn qos(&mut self, name: &str) -> &mut Qos {
        self.has_qos = true;
        let fresh = || Qos { name: name.into(), priority: Some(0), ..Qos::default() };
        let row = self.known.qos.entry(name.into()).or_insert_with(fresh);
        row.deleted = false;
        row
    }
}

struct Updates<'a> {
    stored: &'a BTreeMap<String, Known>,
    clusters: BTreeMap<String, Update>,
}

impl Updates<'_> {
    fn of(&mut self, cluster: &str) -> &mut Update {
        let name = cluster.to_lowercase();
        let known = || self.stored.get(&name).cloned().unwrap_or_default();
        self.clusters.entry(name.clone()).or_insert_with(|| Update { known: known(), ..Update::default() })
    }
}

/// `stored` has each Slurm cluster in the store.
pub fn read(inputs: Vec<Input>, stored: &BTreeMap<String, Known>, outlet: &mut Outlet) -> Result<()> {
    let mut updates = Updates { stored, clusters: BTreeMap::new() };
    let mut listings = Vec::new();
    for mut input in inputs {
        if dump::is_dump(&input.head()?) {
            dump::read(input, &mut updates, outlet)?;
        } else {
            listings.push(listing::Listing::read(input, outlet.bad_row)?);
        }
    }
    // Only a dump is sure to give parents, and only the files of associations name clusters.
    listings.sort_by_key(|listing| (listing.is_of_qos(), !listing.names_clusters()));
    listings.iter().try_for_each(|listing| listing.apply(&mut updates, outlet))?;
    for (cluster, update) in updates.clusters {
        let facts = Facts {
            associations: update.has_associations.then(|| sightings(update.known.associations)),
            qos: update.has_qos.then(|| sightings(update.known.qos)),
            ..Facts::default()
        };
        outlet.facts(&cluster, facts)?;
        let removed = format!("{cluster}: an association is no longer listed");
        outlet.notes.extend(update.removed.note(&removed, "it counts as deleted, and its usage stays with its parent"));
        if update.unplaced.len() > 1 {
            outlet.notes.push(format!(
                "{cluster}: the list does not give the parents of {} accounts, so they are put directly under the root. \
                 If accounts are nested, every factor will be wrong until you import `sacctmgr dump {cluster}`",
                update.unplaced.len()
            ));
        }
    }
    Ok(())
}

fn sightings<K, T>(rows: BTreeMap<K, T>) -> Vec<Sighting<T>> {
    rows.into_values().map(Sighting::undated).collect()
}
