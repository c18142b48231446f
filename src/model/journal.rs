//! What sfair has written to Slurm, and what the administrators had there before.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Text;
use super::association::Association;
use super::history::{Dated, History};
use super::plan::{AccountRows, Change, Plan, PlanKind, Setting, Slot, Value};
use super::time::{MINUTE, Time};
use super::tree::Roster;

/// How far slurmdbd's clock, which dates a change, may be from ours.
const CLOCK_SLACK: i64 = 10 * MINUTE;

/// One apply or rollback. It is recorded before the first write, so it lists all that may have been written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub number: u32,
    pub at: Time,
    pub by: String,
    /// The store's generation at that time, which cannot have seen these changes.
    pub generation: u64,
    /// Every value was read back from Slurm.
    pub finished: bool,
    /// For a rollback, the entries that it undoes.
    pub undoes: Vec<u32>,
    pub plan_id: String,
    pub plan: Plan,
}

/// One cluster's entries, oldest first.
#[derive(Debug, Clone, Default)]
pub struct Journal {
    entries: Vec<JournalEntry>,
    writes: HashMap<Slot, Vec<Write>>,
    /// The store's generations that found the database restored, which can bring back any value that sfair wrote.
    restores: Vec<u64>,
}

#[derive(Debug, Clone, Copy)]
struct Write {
    /// Its place in `entries`.
    entry: usize,
    before: Value,
    after: Value,
    /// What an administrator had set before the run of writes that this belongs to.
    original: Value,
}

impl Journal {
    pub fn new(mut entries: Vec<JournalEntry>, restores: Vec<u64>) -> Self {
        entries.sort_by_key(|entry| entry.number);
        let mut writes = HashMap::<Slot, Vec<Write>>::default();
        for (entry, change) in entries.iter().enumerate().flat_map(|(i, e)| e.plan.changes.iter().map(move |c| (i, c)))
        {
            let Change { before, after, .. } = *change;
            let earlier = writes.entry(change.slot()).or_default();
            // The last write may not have happened, if its apply was cut short.
            let continued = earlier.last().filter(|last| before == last.after || before == last.before);
            let was_restored = earlier.last().is_some_and(|last| {
                restores
                    .iter()
                    .any(|&restore| entries[last.entry].generation < restore && restore <= entries[entry].generation)
            });
            let continued = continued.or_else(|| earlier.iter().rfind(|write| was_restored && write.after == before));
            let original = continued.map_or(before, |last| last.original);
            earlier.push(Write { entry, before, after, original });
        }
        Self { entries, writes, restores }
    }

    /// With `entry` added, in place of any of its number.
    pub fn with(&self, entry: JournalEntry) -> Self {
        let mut entries: Vec<_> = self.entries.iter().filter(|known| known.number != entry.number).cloned().collect();
        entries.push(entry);
        Self::new(entries, self.restores.clone())
    }

    pub fn entries(&self) -> &[JournalEntry] {
        &self.entries
    }

    /// The applies that have not been rolled back, newest first.
    pub fn standing(&self) -> impl Iterator<Item = &JournalEntry> {
        let mut undone = Vec::new();
        self.entries.iter().rev().filter(move |entry| {
            undone.extend(entry.undoes.iter().filter(|_| entry.finished));
            entry.undoes.is_empty() && !undone.contains(&entry.number)
        })
    }

    /// The apply whose values of this kind are in Slurm.
    pub fn in_force(&self, kind: PlanKind) -> Option<&JournalEntry> {
        let of_kind = || self.standing().filter(move |entry| entry.plan.kind == kind);
        // A plan without changes only renews the values of an earlier one.
        of_kind().next().filter(|_| of_kind().any(|entry| !entry.plan.changes.is_empty()))
    }

    /// The budget sheet as the applies that stand have accepted it, by account.
    pub fn accepted_rows(&self) -> BTreeMap<&Text, &AccountRows> {
        let mut accepted = BTreeMap::new();
        for rows in self.standing().flat_map(|entry| &entry.plan.accepts) {
            accepted.entry(&rows.account).or_insert(rows);
        }
        accepted
    }

    /// Every slot that was ever written to, in no order.
    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.writes.keys()
    }

    fn writes(&self, slot: &Slot) -> impl DoubleEndedIterator<Item = (&JournalEntry, &Write)> {
        self.writes.get(slot).into_iter().flatten().map(|write| (&self.entries[write.entry], write))
    }

    /// The last value known to be written to `slot`, and by which entry.
    pub fn last_written(&self, slot: &Slot) -> Option<(&JournalEntry, Value)> {
        self.writes(slot).rfind(|(entry, _)| entry.finished).map(|(entry, write)| (entry, write.after))
    }

    /// What an administrator had in `slot`, if `value`, which is there now, is one that sfair wrote.
    pub fn original(&self, slot: &Slot, value: Value) -> Option<Value> {
        let last = self.writes(slot).next_back()?.0.generation;
        let was_restored = self.restores.iter().any(|&restore| restore > last);
        for (entry, write) in self.writes(slot).rev() {
            if write.after == value {
                return Some(write.original);
            } else if entry.finished && !was_restored {
                break;
            }
        }
        None
    }

    /// The change from the last write to `slot` back to what an administrator had there.
    pub fn reversal(&self, slot: Slot) -> Option<Change> {
        let (_, &Write { after, original, .. }) = self.writes(&slot).next_back()?;
        Some(Change::new(slot, after, original))
    }

    /// `roster` as its administrators set it: wherever sfair wrote a value, it has the one that was replaced.
    pub fn without_exports(&self, roster: &Roster) -> Roster {
        let mut roster = roster.clone();
        for slot in self.slots() {
            let Some(history) = roster.find(&slot.0).map(|assoc| roster.history_mut(assoc)) else { continue };
            let originals = self.originals(slot, history);
            for (association, original) in history.values_mut().zip(originals) {
                if slot.1.read(association) != original {
                    slot.1.write(Arc::make_mut(association), original);
                }
            }
        }
        roster
    }

    /// The administrators' value for each row of `history`. A stretch of rows with one value is sfair's
    /// if it overlaps the time from a write of that value to the next write.
    fn originals(&self, slot: &Slot, history: &History<Arc<Association>>) -> Vec<Value> {
        let value = |row: &Dated<Arc<Association>>| slot.1.read(&row.value);
        let writes: Vec<_> = self.writes(slot).collect();
        let (rows, mut originals) = (history.rows(), Vec::new());
        for stretch in rows.chunk_by(|a, b| value(a) == value(b)) {
            let (held, from) = (value(&stretch[0]), stretch[0].valid_from);
            let until = rows.get(originals.len() + stretch.len()).map_or(Time::NEVER, |next| next.valid_from);
            let first = writes.partition_point(|(entry, _)| entry.at + CLOCK_SLACK < from).saturating_sub(1);
            let overlapping = writes[first..].iter().take_while(|(entry, _)| entry.at - CLOCK_SLACK <= until);
            let original =
                overlapping.filter(|(_, write)| write.after == held).last().map_or(held, |(_, write)| write.original);
            originals.extend(std::iter::repeat_n(original, stretch.len()));
        }
        originals
    }

    /// The dampening that a plan of shares gave the controller, which `sshare` and slurm.conf know nothing of.
    pub fn dampening(&self) -> Option<f64> {
        let (entry, value) = self.last_written(&dampening_slot())?;
        let is_back = !entry.undoes.is_empty() && self.original(&dampening_slot(), value) == Some(value);
        value.number().filter(|_| !is_back).map(|factor| factor as f64)
    }
}

pub fn dampening_slot() -> Slot {
    (Default::default(), Setting::Dampening)
}
