//! Applies exactly the plan that was reviewed, or nothing.

use super::live::Live;
use super::writer::Writer;
use crate::model::error::{Error, Result};
use crate::model::plan::{Change, Plan, Setting};
use crate::output::prose::some_of;

/// A plan that has been compared with Slurm.
pub struct PreparedApply<'a> {
    pub writer: Writer<'a>,
    /// The changes that are still to be made.
    pub due: Vec<Change>,
    /// An earlier apply of this plan has begun, and has not been rolled back.
    pub is_begun: bool,
    id: String,
    plan: Plan,
    live: Live,
}

impl<'a> PreparedApply<'a> {
    pub fn check(writer: Writer<'a>, plan: &Plan) -> Result<Self> {
        let (id, mut plan) = (plan.id(), plan.clone());
        let live = Live::read(&plan.cluster, &plan.changes)?;
        // Any reconfigure drops the dampening, so its old value is whatever is there.
        for change in plan.changes.iter_mut().filter(|change| change.setting == Setting::Dampening) {
            change.before = live.value(change).filter(|&now| now != change.after).unwrap_or(change.before);
        }
        let due: Vec<Change> = plan.changes.iter().filter(|change| !live.has(change)).cloned().collect();
        let is_begun = writer.journal.standing().any(|entry| entry.plan_id == id);
        // With nothing due, the site has run the commands itself, and all that is left is to record them.
        let may_be_made = |change: &Change| is_begun || due.is_empty() || change.setting == Setting::Dampening;
        let is_expected =
            |change: &&Change| live.value(change) == Some(change.before) || (live.has(change) && may_be_made(change));
        let changed = plan.changes.iter().filter(|change| !is_expected(change));
        refuse_changed(changed, &live, "the plan was made")
            .map_err(|error| error.hint("run `sfair pull`, and make the plan again"))?;
        Ok(Self { writer, due, is_begun, id, plan, live })
    }

    /// Says how many changes were made.
    pub fn run(mut self) -> Result<usize> {
        let begun = self.writer.journal.standing().find(|entry| entry.plan_id == self.id).cloned();
        let entry = match begun {
            Some(entry) if !entry.finished => entry,
            Some(_) if self.due.is_empty() => return Ok(0),
            _ => self.writer.entry(self.id, self.plan, Vec::new()),
        };
        self.writer.write(entry, &self.live, "run `sfair apply` again to finish, or `sfair rollback` to undo")
    }
}

/// Names the changes, if there are any, whose `before` is not what Slurm has.
pub(super) fn refuse_changed<'a>(changed: impl Iterator<Item = &'a Change>, live: &Live, since: &str) -> Result<()> {
    let describe = |change: &Change| match live.value(change) {
        Some(now) => format!("{} is {now}, not {}", change.subject(), change.before),
        None => format!("{}: the association no longer exists", change.subject()),
    };
    let lines: Vec<String> = changed.map(describe).collect();
    if lines.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "values have changed since {since}, so nothing was written:\n  {}",
        some_of(&lines, "\n  ")
    )))
}
