//! Merges the states of associations and QOS: a row for each change.

use std::collections::BTreeMap;

use foldhash::HashMap;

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
    /// The database is not as the last pull left it: it was restored, rebuilt or purged.
    pub has_lost_jobs: bool,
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
                let renewed: HashMap<T::Key, Option<i64>> =
                    seen.iter().map(|row| (row.value.identity(), row.value.id_and_name().0)).collect();
                // A state with another id is from the database before a rebuild, and runs still carry that id.
                let is_kept = |row: &Dated<T>| {
                    let own = row.value.id_and_name().0;
                    renewed.get(&row.value.identity()).is_none_or(|id| own.is_some() && own != *id)
                };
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
        let mut names = renames(rows, seen);
        if is_old {
            names = names.into_iter().map(|((id, stored), sighted)| ((id, sighted), stored)).collect();
        }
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
            id.and_then(|id| names.get(&(id, name.clone()))).map(|new| name.clone_from(new)).is_some()
        })
    }
}

/// An association or a QOS. Slurm can rename either in place, and each run has a copy of its name.
pub trait Tracked: Editable + 'static {
    fn id_and_name(&self) -> (Option<i64>, &Text);
    fn name_mut(&mut self) -> &mut Text;
    /// Whether `seen`, which has the id of the `stored` state, is the same thing rather than a reuse of the id.
    fn is_same(stored: &Dated<Self>, seen: &Sighting<Self>) -> bool;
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

    fn is_same(Dated { value: stored, .. }: &Dated<Self>, Sighting { value: seen, .. }: &Sighting<Self>) -> bool {
        (&stored.account, &stored.partition, stored.created) == (&seen.account, &seen.partition, seen.created)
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

    fn is_same(stored: &Dated<Self>, seen: &Sighting<Self>) -> bool {
        // One that is gone has a last state from after the restore that gave its id away.
        !stored.value.deleted && seen.created.is_none_or(|created| created <= stored.valid_from)
    }

    fn copy_in(run: &mut Run) -> (Option<i64>, &mut Text) {
        (run.qos_id, &mut run.qos)
    }
}

/// For an id and the name that it had, the name that it has now.
type Renames = BTreeMap<(i64, Text), Text>;

fn renames<T: Tracked>(stored: &[Dated<T>], seen: &[Sighting<T>]) -> Renames {
    let by_id: HashMap<i64, &Sighting<T>> =
        seen.iter().filter_map(|row| Some((row.value.id_and_name().0?, row))).collect();
    let mut names = BTreeMap::new();
    for state in stored {
        let (Some(id), name) = state.value.id_and_name() else { continue };
        let Some(row) = by_id.get(&id).filter(|row| T::is_same(state, row)) else { continue };
        if row.value.id_and_name().1 != name {
            names.insert((id, name.clone()), row.value.id_and_name().1.clone());
        }
    }
    names
}

/// Says whether any of `rows` was renamed.
fn rename<'a, T: Tracked>(rows: impl Iterator<Item = &'a mut T>, names: &Renames) -> bool {
    let mut is_renamed = false;
    for row in rows {
        let (id, name) = row.id_and_name();
        if let Some(new) = id.and_then(|id| names.get(&(id, name.clone()))) {
            *row.name_mut() = new.clone();
            is_renamed = true;
        }
    }
    is_renamed
}
