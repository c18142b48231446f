//! Merges the states of associations and QOS: a row for each change.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::manifest::{ClusterState, FileEntry, Imported};
use super::record::Stored;
use super::transaction::Transaction;
use super::{past, runs};
use crate::model::Text;
use crate::model::association::Association;
use crate::model::delivery::Sighting;
use crate::model::edit::{Edit, Editable};
use crate::model::error::Result;
use crate::model::history::{Dated, History};
use crate::model::qos::Qos;
use crate::model::run::Run;
use crate::model::time::Time;
use crate::policy::history::{self, Replay};

/// One import's merge of everything but runs and rollups, for one cluster. `facts` has the other tables.
pub struct FactMerge<'a, 'l> {
    pub transaction: &'a mut Transaction<'l>,
    pub cluster: &'a str,
    /// The cluster before this import.
    pub before: Option<&'a ClusterState>,
    pub as_of: Time,
    /// The as-of time, if it was given rather than inferred.
    pub stated_as_of: Option<Time>,
    /// The store has seen later data than this input holds.
    pub is_old: bool,
    pub imported: &'a mut Imported,
}

/// The files of `T` that every merge reads: all but those of past states.
fn present_files<T>(transaction: &Transaction, cluster: &str) -> Vec<FileEntry>
where
    Dated<T>: Stored,
{
    let mut files = transaction.files(Dated::<T>::TABLE, cluster);
    files.retain(|entry| entry.kind != past::PAST);
    files
}

/// Rewrites the stored states of associations, past states apart, if `edit` changes them.
pub fn edit_associations(
    transaction: &mut Transaction,
    cluster: &str,
    edit: impl FnOnce(&mut Transaction, &[Dated<Association>]) -> Result<Vec<Dated<Association>>>,
) -> Result<()> {
    let files = present_files::<Association>(transaction, cluster);
    let stored = transaction.rows(&files)?;
    let rows = edit(transaction, &stored)?;
    if rows == stored { Ok(()) } else { transaction.replace(cluster, &files, &rows) }
}

/// Drops the rows that `is_kept` does not take, and says whether there were any.
pub fn retain<T>(rows: &mut Vec<T>, is_kept: impl Fn(&T) -> bool) -> bool {
    let before = rows.len();
    rows.retain(is_kept);
    rows.len() < before
}

impl FactMerge<'_, '_> {
    /// Dates what was `seen`, through the log's `edits`. With `afresh`, its stored states are dropped first.
    pub fn date<T: Tracked, E: Iterator<Item = Edit>>(
        &mut self,
        mut seen: Vec<Sighting<T>>,
        edits: impl Fn() -> E,
        afresh: bool,
    ) -> Result<()>
    where
        Dated<T>: Stored,
    {
        let files = present_files::<T>(self.transaction, self.cluster);
        let stored: Vec<Dated<T>> = self.transaction.rows(&files)?;
        let mut rows = stored.clone();
        // The first list is the latest one, however much newer the runs are.
        let is_old = !stored.is_empty()
            && (self.is_old || self.imported.listed_at > self.stated_as_of && self.stated_as_of.is_some());
        self.imported.listed_at = self.imported.listed_at.max(self.stated_as_of);
        self.follow_renames(&mut rows, &mut seen, is_old)?;
        let known_until = self.before.map(|state| state.as_of);
        let mut histories = if let Some(until) = known_until.filter(|_| is_old) {
            T::edit_past(self.transaction, self.cluster, |past| {
                rows.append(past);
                true
            })?;
            let mut older = Replay::new(BTreeMap::new(), None, seen, edits(), self.as_of);
            edits().for_each(|edit| older.play(&edit));
            history::prepend(History::group(rows, T::identity), until, older.finish(), self.as_of)
        } else {
            if afresh {
                let renewed: HashSet<T::Key> = seen.iter().map(|row| row.value.identity()).collect();
                let is_kept = |row: &Dated<T>| !renewed.contains(&row.value.identity());
                rows.retain(is_kept);
                T::edit_past(self.transaction, self.cluster, |past| retain(past, is_kept))?;
            }
            let mut replay = Replay::new(History::group(rows, T::identity), known_until, seen, edits(), self.as_of);
            for (played, edit) in (1..).zip(edits()) {
                replay.play(&edit);
                if played % past::ENOUGH_ROWS == 0 {
                    T::set_past_aside(self.transaction, self.cluster, replay.histories())?;
                }
            }
            replay.finish()
        };
        T::set_past_aside(self.transaction, self.cluster, histories.values_mut())?;
        let rows: Vec<Dated<T>> = histories.into_values().flat_map(History::into_rows).collect();
        if rows == stored { Ok(()) } else { self.transaction.replace(self.cluster, &files, &rows) }
    }

    /// Gives the newer name to the older side, and to the runs.
    fn follow_renames<T: Tracked>(
        &mut self,
        rows: &mut [Dated<T>],
        seen: &mut [Sighting<T>],
        is_old: bool,
    ) -> Result<()> {
        let (stored, sighted) = (rows.iter().map(|row| &row.value), seen.iter().map(|row| &row.value));
        let names = if is_old { renames(sighted, stored) } else { renames(stored, sighted) };
        if names.is_empty() {
            return Ok(());
        }
        if is_old {
            rename(seen.iter_mut().map(|row| &mut row.value), &names);
        } else {
            let rename_states = |states: &mut [Dated<T>]| rename(states.iter_mut().map(|row| &mut row.value), &names);
            rename_states(rows);
            T::edit_past(self.transaction, self.cluster, |past| rename_states(past))?;
        }
        runs::rewrite(self.transaction, self.cluster, |run| {
            let (id, name) = T::copy_in(run);
            id.and_then(|id| names.get(&id)).is_some_and(|new| std::mem::replace(name, new.clone()) != *new)
        })
    }
}

/// An association or a QOS. Slurm can rename either in place, and each run has a copy of its name.
pub trait Tracked: Editable + 'static {
    fn id_and_name(&self) -> (Option<i64>, &Text);
    fn name_mut(&mut self) -> &mut Text;
    /// Whether a row with the same id is this thing under another name, rather than a reuse of the id.
    fn could_become(&self, other: &Self) -> bool;
    fn copy_in(run: &mut Run) -> (Option<i64>, &mut Text);

    /// As `past::set_aside`. A QOS has so few states that they all stay together.
    fn set_past_aside<'h>(_: &mut Transaction, _: &str, _: impl Iterator<Item = &'h mut History<Self>>) -> Result<()> {
        Ok(())
    }

    /// As `past::edit`.
    fn edit_past(_: &mut Transaction, _: &str, _: impl FnMut(&mut Vec<Dated<Self>>) -> bool) -> Result<()> {
        Ok(())
    }
}

impl Tracked for Association {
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

    fn set_past_aside<'h>(
        transaction: &mut Transaction,
        cluster: &str,
        histories: impl Iterator<Item = &'h mut History<Self>>,
    ) -> Result<()> {
        past::set_aside(transaction, cluster, histories)
    }

    fn edit_past(
        transaction: &mut Transaction,
        cluster: &str,
        edit: impl FnMut(&mut Vec<Dated<Self>>) -> bool,
    ) -> Result<()> {
        past::edit(transaction, cluster, edit)
    }
}

impl Tracked for Qos {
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
fn renames<'a, T: Tracked>(old: impl Iterator<Item = &'a T>, new: impl Iterator<Item = &'a T>) -> BTreeMap<i64, Text> {
    let old: foldhash::HashMap<i64, &T> = old.filter_map(|row| Some((row.id_and_name().0?, row))).collect();
    let mut names = BTreeMap::new();
    for row in new {
        let (Some(id), name) = row.id_and_name() else { continue };
        if old.get(&id).is_some_and(|before| before.id_and_name().1 != name && before.could_become(row)) {
            names.insert(id, name.clone());
        }
    }
    names
}

/// Says whether any of `rows` has one of the ids.
fn rename<'a, T: Tracked>(rows: impl Iterator<Item = &'a mut T>, names: &BTreeMap<i64, Text>) -> bool {
    let mut is_renamed = false;
    for row in rows {
        if let Some(name) = row.id_and_name().0.and_then(|id| names.get(&id)) {
            *row.name_mut() = name.clone();
            is_renamed = true;
        }
    }
    is_renamed
}
