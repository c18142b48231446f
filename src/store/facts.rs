//! Merges the small tables: associations, QOS, events, reservations and the change log.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::manifest::{ClusterState, Imported, Table};
use super::record::Stored;
use super::transaction::Transaction;
use super::{flat_tree, runs};
use crate::model::Text;
use crate::model::association::Association;
use crate::model::delivery::{Facts, Sighting};
use crate::model::edit::{Edit, Editable};
use crate::model::error::Result;
use crate::model::history::{Dated, History};
use crate::model::qos::Qos;
use crate::model::run::Run;
use crate::model::time::Time;
use crate::policy::history;

pub struct FactMerge<'a, 'l> {
    pub transaction: &'a mut Transaction<'l>,
    pub cluster: &'a str,
    /// The cluster before this import.
    pub before: Option<&'a ClusterState>,
    pub as_of: Time,
    /// The as-of time, if it was given rather than inferred.
    pub stated_as_of: Option<Time>,
    pub is_old: bool,
    pub imported: &'a mut Imported,
}

impl FactMerge<'_, '_> {
    pub fn merge(&mut self, mut facts: Facts) -> Result<()> {
        let known = self.before.and_then(|state| state.position.as_ref());
        let continued =
            known.zip(facts.position.as_ref()).filter(|(known, new)| known.cluster_created == new.cluster_created);
        if let Some((known, _)) = continued.filter(|_| !self.is_old) {
            facts.edits.retain(|edit| edit.id > known.last_change);
        }
        // A first reading of slurmdbd dates everything better than the text files before it could.
        let afresh = facts.position.is_some() && known.is_none();
        if facts.position.is_some() && !self.is_old {
            // slurmdbd's own rows have told that they are the latest.
            self.imported.listed_at = Some(self.as_of);
        }
        if let Some(seen) = facts.associations {
            let is_flat = std::mem::take(&mut self.imported.has_flat_tree);
            if is_flat || !facts.forgotten.is_empty() {
                let forgotten = BTreeSet::from_iter(facts.forgotten);
                let is_kept = |row: &&Dated<Association>| !is_flat && !forgotten.contains(&row.value.key());
                self.edit_associations(|stored| stored.iter().filter(is_kept).cloned().collect())?;
            }
            self.date::<Association>(seen, &facts.edits, afresh)?;
        }
        if let Some(seen) = facts.qos {
            self.date::<Qos>(seen, &facts.edits, afresh)?;
        }
        self.upsert(facts.events, |event| (event.start, event.node.clone()))?;
        self.upsert(facts.changes, |change| (change.time, change.id))?;
        // A reservation that has not begun can be moved, which changes its key.
        let (stored_until, from_database) =
            (self.before.map_or(Time::NEVER, |state| state.as_of), facts.position.is_some());
        let is_stale = |start: Time| from_database && start > stored_until;
        self.upsert_dropping(facts.reservations, |row| (row.start, row.id), |row| is_stale(row.start))
    }

    /// Makes up a flat tree for `members` if the cluster has no real one, or adds them to the one that was made up.
    pub fn house(&mut self, members: HashSet<(Text, Text)>) -> Result<()> {
        let has_none = self.transaction.files(Table::Associations, self.cluster).is_empty();
        if members.is_empty() || !(has_none || self.imported.has_flat_tree) {
            return Ok(());
        }
        self.imported.has_flat_tree = true;
        self.edit_associations(|stored| flat_tree::grown(stored, members))
    }

    fn edit_associations(&mut self, edit: impl FnOnce(&[Dated<Association>]) -> Vec<Dated<Association>>) -> Result<()> {
        let files = self.transaction.files(Table::Associations, self.cluster);
        let stored = self.transaction.rows(&files)?;
        let rows = edit(&stored);
        if rows == stored { Ok(()) } else { self.transaction.replace(self.cluster, &files, &rows) }
    }

    fn date<T: Renamed>(&mut self, seen: Vec<Sighting<T>>, edits: &[Edit], afresh: bool) -> Result<()>
    where
        Dated<T>: Stored,
    {
        let files = self.transaction.files(Dated::<T>::TABLE, self.cluster);
        let stored: Vec<Dated<T>> = self.transaction.rows(&files)?;
        let (mut rows, mut seen) = (stored.clone(), seen);
        // The first list is the latest one, however much newer the runs are.
        let is_old = !stored.is_empty()
            && (self.is_old || self.imported.listed_at > self.stated_as_of && self.stated_as_of.is_some());
        self.imported.listed_at = self.imported.listed_at.max(self.stated_as_of);
        if is_old {
            let names = renames(seen.iter().map(|row| &row.value), rows.iter().map(|row| &row.value));
            seen.iter_mut().for_each(|row| rename(&mut row.value, &names));
            self.rename_runs::<T>(&names)?;
        } else {
            let names = renames(rows.iter().map(|row| &row.value), seen.iter().map(|row| &row.value));
            rows.iter_mut().for_each(|row| rename(&mut row.value, &names));
            self.rename_runs::<T>(&names)?;
        }
        let mut known = History::group(rows, T::identity);
        let known_until = self.before.map(|state| state.as_of);
        let histories = match known_until.filter(|_| is_old) {
            Some(until) => history::prepend(
                known,
                until,
                history::advance(BTreeMap::new(), None, edits, seen, self.as_of),
                self.as_of,
            ),
            None => {
                if afresh {
                    seen.iter().for_each(|row| drop(known.remove(&row.value.identity())));
                }
                history::advance(known, known_until, edits, seen, self.as_of)
            }
        };
        let rows: Vec<Dated<T>> = histories.into_values().flat_map(History::into_rows).collect();
        if rows == stored { Ok(()) } else { self.transaction.replace(self.cluster, &files, &rows) }
    }

    fn rename_runs<T: Renamed>(&mut self, names: &BTreeMap<i64, Text>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        runs::rewrite(self.transaction, self.cluster, |run| {
            let (id, name) = T::copy_in(run);
            id.and_then(|id| names.get(&id)).is_some_and(|new| std::mem::replace(name, new.clone()) != *new)
        })
    }

    fn upsert<T: Stored + Clone + PartialEq, K: Ord>(&mut self, rows: Vec<T>, key: impl Fn(&T) -> K) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.upsert_dropping(rows, key, |_| false) }
    }

    /// Adds or replaces rows by key. Stored rows that the input lacks were purged, and stay unless they are `stale`.
    fn upsert_dropping<T: Stored + Clone + PartialEq, K: Ord>(
        &mut self,
        rows: Vec<T>,
        key: impl Fn(&T) -> K,
        stale: impl Fn(&T) -> bool,
    ) -> Result<()> {
        let files = self.transaction.files(T::TABLE, self.cluster);
        let by_key = |rows: Vec<T>| rows.into_iter().map(|row| (key(&row), row)).collect::<BTreeMap<K, T>>();
        let stored: Vec<T> = by_key(self.transaction.rows(&files)?).into_values().collect();
        let kept = stored.iter().filter(|row| self.is_old || !stale(row)).cloned();
        let merged = if self.is_old { rows.into_iter().chain(kept).collect() } else { kept.chain(rows).collect() };
        let merged: Vec<T> = by_key(merged).into_values().collect();
        if merged == stored { Ok(()) } else { self.transaction.replace(self.cluster, &files, &merged) }
    }
}

/// Something that Slurm can rename in place, and whose name each run has a copy of.
trait Renamed: Editable {
    fn id_and_name(&self) -> (Option<i64>, &Text);
    fn name_mut(&mut self) -> &mut Text;
    /// Whether a row with the same id is this thing under another name, rather than a reuse of the id.
    fn could_become(&self, other: &Self) -> bool;
    fn copy_in(run: &mut Run) -> (Option<i64>, &mut Text);
}

impl Renamed for Association {
    fn id_and_name(&self) -> (Option<i64>, &Text) {
        (self.id, &self.user)
    }

    fn name_mut(&mut self) -> &mut Text {
        &mut self.user
    }

    fn could_become(&self, other: &Self) -> bool {
        (&self.account, &self.partition, self.created) == (&other.account, &other.partition, other.created)
    }

    fn copy_in(run: &mut Run) -> (Option<i64>, &mut Text) {
        (run.assoc_id, &mut run.user)
    }
}

impl Renamed for Qos {
    fn id_and_name(&self) -> (Option<i64>, &Text) {
        (self.id, &self.name)
    }

    fn name_mut(&mut self) -> &mut Text {
        &mut self.name
    }

    fn could_become(&self, _: &Self) -> bool {
        true
    }

    fn copy_in(run: &mut Run) -> (Option<i64>, &mut Text) {
        (run.qos_id, &mut run.qos)
    }
}

/// The new name of each id whose name differs between `old` and `new`.
fn renames<'a, T: Renamed + 'a>(
    old: impl Iterator<Item = &'a T>,
    new: impl Iterator<Item = &'a T>,
) -> BTreeMap<i64, Text> {
    let old: foldhash::HashMap<i64, &T> = old.filter_map(|row| Some((row.id_and_name().0?, row))).collect();
    let renamed = |row: &T| {
        let (id, name) = row.id_and_name();
        let before = old.get(&id?)?;
        (before.id_and_name().1 != name && before.could_become(row)).then(|| Some((id?, name.clone())))?
    };
    new.filter_map(renamed).collect()
}

fn rename<T: Renamed>(row: &mut T, names: &BTreeMap<i64, Text>) {
    if let Some(name) = row.id_and_name().0.and_then(|id| names.get(&id)) {
        *row.name_mut() = name.clone();
    }
}
