//! Puts back what plans replaced, from the journal.

use std::collections::BTreeSet;

use super::apply::refuse_changed;
use super::live::Live;
use super::writer::Writer;
use crate::model::error::{Error, Result};
use crate::model::journal::{Journal, JournalEntry};
use crate::model::plan::{Change, Plan, PlanKind, Setting, Slot};

/// A rollback that has been compared with Slurm.
pub struct PreparedRollback<'a> {
    writer: Writer<'a>,
    /// The changes that are still to be made.
    pub due: Vec<Change>,
    /// What stays as it is: the association is gone, or someone has set the value since.
    pub left: Vec<Change>,
    /// The applies to undo, newest first.
    undone: Vec<JournalEntry>,
    changes: Vec<Change>,
    live: Live,
}

impl<'a> PreparedRollback<'a> {
    /// Of one plan, or else of all. `None` if there is nothing to roll back.
    pub fn check(writer: Writer<'a>, plan: Option<&Plan>, keep_changed: bool) -> Result<Option<Self>> {
        let (journal, id) = (&writer.journal, plan.map(Plan::id));
        let is_meant = |entry: &&JournalEntry| id.as_ref().is_none_or(|id| *id == entry.plan_id);
        if plan.is_some() && !journal.entries().iter().any(|entry| is_meant(&entry)) {
            return Err(Error::new(format!("this plan was never applied to {} from this store", writer.cluster)).hint(
                "`sfair rollback --all` needs no plan; if you ran its commands yourself, `sfair apply` records that",
            ));
        }
        let undone: Vec<JournalEntry> = journal.standing().filter(is_meant).cloned().collect();
        let Some(first) = undone.last() else { return Ok(None) };
        let reversed = |change: &Change| Change::new(change.slot(), change.after, change.before);
        let wanted = if plan.is_some() {
            first.plan.changes.iter().map(reversed).collect()
        } else {
            to_originals(journal, &undone)
        };
        let live = Live::read(&writer.cluster, &wanted)?;
        let is_ours = |change: &Change| {
            live.value(change).is_some_and(|now| {
                let is_earlier_write = plan.is_none() && journal.original(&change.slot(), now) == Some(change.after);
                now == change.before || now == change.after || is_earlier_write || change.setting == Setting::Dampening
            })
        };
        let (changes, left): (Vec<Change>, Vec<Change>) = wanted.into_iter().partition(is_ours);
        let changed = left.iter().filter(|change| !keep_changed && live.value(change).is_some());
        refuse_changed(changed, &live, "sfair wrote them").map_err(|error| {
            error.hint("roll back later plans first, or use --all; --keep-changed leaves these as they are")
        })?;
        let from_now = |change: &Change| Some(Change::new(change.slot(), live.value(change)?, change.after));
        let due = changes.iter().filter(|change| !live.has(change)).filter_map(from_now).collect();
        Ok(Some(Self { writer, due, left, undone, changes, live }))
    }

    /// Whether it takes away the last of the exported priorities.
    pub fn ends_priorities(&self) -> bool {
        let count = |entries: Vec<&JournalEntry>| {
            entries
                .iter()
                .filter(|entry| entry.plan.kind == PlanKind::Priority && !entry.plan.changes.is_empty())
                .count()
        };
        let undone = count(self.undone.iter().collect());
        undone > 0 && undone == count(self.writer.journal.standing().collect())
    }

    /// Says how many changes were made.
    pub fn run(mut self) -> Result<usize> {
        let mut made = 0;
        for kind in PlanKind::ALL {
            let entries = || self.undone.iter().filter(|entry| entry.plan.kind == kind);
            let Some(latest) = entries().next() else { continue };
            let changes = self.changes.iter().filter(|change| change.setting.kind() == kind).cloned().collect();
            let plan = Plan { source: "a rollback".into(), changes, accepts: Vec::new(), ..latest.plan.clone() };
            let entry = self.writer.entry(latest.plan_id.clone(), plan, entries().map(|entry| entry.number).collect());
            made += self.writer.write(entry, &self.live, "run `sfair rollback` again to finish")?;
        }
        Ok(made)
    }
}

/// From the last value written to each slot, straight to what an administrator last had there.
fn to_originals(journal: &Journal, undone: &[JournalEntry]) -> Vec<Change> {
    let slots: BTreeSet<Slot> = undone.iter().flat_map(|entry| &entry.plan.changes).map(Change::slot).collect();
    slots.into_iter().filter_map(|slot| journal.reversal(slot)).collect()
}
