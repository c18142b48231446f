//! Merges the small tables: associations, QOS, events, reservations and the change log.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::manifest::StoredTable;
use super::record::Stored;
use super::states::{FactMerge, edit_associations, retain};
use super::{flat_tree, past};
use crate::model::Text;
use crate::model::association::Association;
use crate::model::delivery::Facts;
use crate::model::edit::Subject;
use crate::model::error::Result;
use crate::model::history::Dated;
use crate::model::records::{Event, LogEntry, Reservation};
use crate::model::time::{Time, Window};

impl FactMerge<'_, '_> {
    pub fn merge(&mut self, facts: Facts) -> Result<()> {
        let known = self.before.and_then(|state| state.position.as_ref());
        let continued =
            known.zip(facts.position.as_ref()).filter(|(known, new)| known.cluster_created == new.cluster_created);
        let replayed = continued.filter(|_| !self.is_old && !self.has_lost_jobs).map(|(known, _)| known.last_change);
        // A restored or rebuilt database gives out the ids of its log again, so there the times say what is new.
        let played_until =
            self.before.filter(|_| known.is_some() && replayed.is_none() && !self.is_old).map(|state| state.as_of);
        let edits = |subject| {
            let edits = facts.log.iter().flat_map(move |log| log.edits(subject, replayed));
            edits.filter(move |edit| Some(edit.time) > played_until)
        };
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
                let is_kept = |row: &Dated<Association>| !is_flat && !forgotten.contains(&row.value.key());
                past::edit(self.transaction, self.cluster, |rows| retain(rows, is_kept))?;
                edit_associations(self.transaction, self.cluster, |_, stored| {
                    Ok(stored.iter().filter(|row| is_kept(row)).cloned().collect())
                })?;
            }
            self.date(seen, || edits(Subject::Associations), afresh)?;
        }
        if let Some(seen) = facts.qos {
            self.date(seen, || edits(Subject::Qos), afresh)?;
        }
        self.upsert(facts.events, |event| (event.start, event.node.clone()), |_| false)?;
        for changes in facts.log.iter().flat_map(|log| log.entries.batches()) {
            self.upsert(changes, |change| (change.time, change.id), |_| false)?;
        }
        // A reservation that has not begun can be moved, which changes its key.
        let (stored_until, from_database) =
            (self.before.map_or(Time::NEVER, |state| state.as_of), facts.position.is_some());
        self.upsert(facts.reservations, |row| (row.start, row.id), |row| from_database && row.start > stored_until)?;
        self.transaction.compact::<Event>(self.cluster)?;
        self.transaction.compact::<LogEntry>(self.cluster)?;
        self.transaction.compact::<Reservation>(self.cluster)
    }

    /// Makes up a flat tree for `members` if the cluster has no real one, or adds them to the one that was made up.
    pub fn add_to_flat_tree(&mut self, members: HashSet<(Text, Text)>) -> Result<()> {
        let has_none = self.transaction.files(StoredTable::Associations, self.cluster).is_empty();
        if members.is_empty() || !(has_none || self.imported.has_flat_tree) {
            return Ok(());
        }
        self.imported.has_flat_tree = true;
        edit_associations(self.transaction, self.cluster, |_, stored| Ok(flat_tree::grown(stored, members)))
    }

    /// Adds or replaces rows by key, and reads only the files whose times include a key's. Stored rows that the
    /// input lacks were purged, and stay unless they are `stale`.
    fn upsert<T: Stored + PartialEq, K: Ord>(
        &mut self,
        mut rows: Vec<T>,
        key: impl Fn(&T) -> (Time, K),
        stale: impl Fn(&T) -> bool,
    ) -> Result<()> {
        rows.sort_unstable_by_key(&key);
        rows.dedup_by_key(|row| key(row));
        let has_row_in = |times: Window| {
            rows.get(rows.partition_point(|row| key(row).0 < times.from)).is_some_and(|row| key(row).0 <= times.to)
        };
        let mut is_wanted = vec![true; rows.len()];
        for entry in self.transaction.files(T::TABLE, self.cluster) {
            if !entry.ranges.times.is_none_or(has_row_in) {
                continue;
            }
            let mut stored: Vec<T> = self.transaction.load(&entry)?.rows()?;
            stored.retain(|old| match rows.binary_search_by_key(&key(old), &key) {
                Ok(index) => {
                    is_wanted[index] = !self.is_old && rows[index] != *old;
                    !is_wanted[index]
                }
                Err(_) => self.is_old || !stale(old),
            });
            if stored.len() < entry.rows {
                self.transaction.replace(self.cluster, &[entry], &stored)?;
            }
        }
        let wanted = rows.iter().zip(is_wanted).filter_map(|(row, is_wanted)| is_wanted.then_some(row));
        self.transaction.add(self.cluster, wanted)
    }
}
