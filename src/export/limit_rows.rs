//! The values in a plan of limits. Where several budgets meet on one association, the strictest holds.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::LiveCounters;
use super::draft::{Base, DraftRow};
use super::kills::Headroom;
use crate::budgets::balances::Balance;
use crate::model::budget::Spending;
use crate::model::charge_unit::is_unit_name;
use crate::model::plan::{PlanKind, Setting, Value};
use crate::model::stage::Restrictions;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{CPU, NODE};
use crate::model::units::{Hours, Minutes};

type Place = (AssocIndex, Setting);

pub struct LimitRows<'a> {
    base: &'a Base<'a>,
    /// With the hours that a `GrpTRESMins` leaves.
    rows: BTreeMap<Place, (DraftRow, Option<Hours>)>,
    /// All that today's budgets could have set.
    budgeted: BTreeSet<Place>,
}

/// Slurm's limits are whole minutes.
fn is_spent(left: Hours) -> bool {
    left < Minutes(1).hours()
}

/// The counter plus what truly remains. A spent budget needs 0: the counter would decay below any other limit.
fn limit(counter: Hours, left: Hours) -> Minutes {
    if is_spent(left) { Minutes(0) } else { (counter + left).whole_minutes() }
}

/// Every job has CPUs, nodes and a charge. A budget of any other TRES holds only the jobs that ask for it.
pub fn hold_of(tres: &str) -> Setting {
    if [CPU, NODE].contains(&tres) || is_unit_name(tres) { Setting::Jobs } else { Setting::Tres(tres.into()) }
}

/// The limits that enforce a budget on one of its holders, each with the most that it may be. `left` is `None` if no
/// stage ever stops it. With a `counter`, Slurm stops it at a `GrpTRESMins`. Without one it is held once it is spent.
pub fn enforcing(
    tres: &str,
    restrictions: Restrictions,
    left: Option<Hours>,
    counter: Option<Hours>,
) -> impl Iterator<Item = (Setting, Option<i64>)> + use<> {
    let left = if restrictions.stop { Some(Hours::ZERO) } else { left };
    let stop = match counter.zip(left) {
        Some((counter, left)) => (Setting::Minutes(tres.into()), Some(limit(counter, left).0)),
        None => (hold_of(tres), left.is_some_and(is_spent).then_some(0)),
    };
    restrictions.max_jobs.map(|most| (Setting::Jobs, Some(most))).into_iter().chain([stop])
}

impl<'a> LimitRows<'a> {
    pub fn new(base: &'a Base<'a>) -> Self {
        Self { base, rows: BTreeMap::new(), budgeted: BTreeSet::new() }
    }

    /// Adds what `enforcing` gives. If the budget `is_counted`, a `GrpTRESMins` on the holder would count the same jobs.
    pub fn add(
        &mut self,
        balance: &Balance,
        holder: AssocIndex,
        left: Option<Hours>,
        counter: Option<Hours>,
        is_counted: bool,
    ) {
        let minutes = Setting::Minutes(balance.tres.clone());
        self.budgeted.extend([minutes.clone(), hold_of(&balance.tres), Setting::Jobs].map(|setting| (holder, setting)));
        let Some(restrictions) = balance.stage.as_ref().map(|stage| stage.restrictions) else { return };
        for (setting, most) in enforcing(&balance.tres, restrictions, left, counter) {
            if setting == minutes {
                let mut row = self.row(balance, holder, setting, most.into());
                (row.counter_hours, row.change.counter) = (counter, counter.map(|counter| counter.whole_minutes().0));
                return self.tighten(holder, row, if restrictions.stop { Some(Hours::ZERO) } else { left });
            }
            self.cap(balance, holder, setting, most);
        }
        // The budget replaces a GrpTRESMins, which could kill jobs, and would stop an account that was topped up.
        let row = self.row(balance, holder, minutes, Value::Unset);
        if is_counted && (row.is_change() || self.base.original(holder, &row.change.setting).is_some()) {
            self.tighten(holder, row, None);
        }
    }

    /// An administrator's own limit stays, unless `most` is lower.
    fn cap(&mut self, balance: &Balance, holder: AssocIndex, setting: Setting, most: Option<i64>) {
        let own = self.base.original(holder, &setting).unwrap_or_else(|| self.base.current(holder, &setting));
        let after = own.number().into_iter().chain(most).min();
        self.tighten(holder, self.row(balance, holder, setting, after.into()), None);
    }

    fn row(&self, balance: &Balance, holder: AssocIndex, setting: Setting, after: Value) -> DraftRow {
        let hours = balance.budget_hours.zip(balance.used_hours);
        let spending =
            hours.map(|(budget_hours, used_hours)| Spending { budget_hours, used_hours, ..Spending::default() });
        DraftRow { spending, ..self.base.row(holder, setting, after) }
    }

    fn tighten(&mut self, holder: AssocIndex, row: DraftRow, left: Option<Hours>) {
        let (place, most) =
            ((holder, row.change.setting.clone()), |row: &DraftRow| row.change.after.number().unwrap_or(i64::MAX));
        if self.rows.get(&place).is_none_or(|(other, _)| most(&row) < most(other)) {
            self.rows.insert(place, (row, left));
        }
    }

    /// Takes back what sfair wrote for a stage that is over, by the other method, or for a budget that has left the sheet.
    /// Gives the accounts of those budgets.
    pub fn restore_the_rest(&mut self, counters: &LiveCounters) -> Vec<String> {
        let mut dropped = BTreeSet::new();
        for place @ (assoc, setting) in &self.base.written(PlanKind::Limits) {
            let Some(original) = self.base.original(*assoc, setting).filter(|_| !self.rows.contains_key(place)) else {
                continue;
            };
            let row = self.base.row(*assoc, setting.clone(), original);
            let counter =
                if let Setting::Minutes(tres) = setting { counters.get(&row.change.key(), tres) } else { None };
            let left = original.number().zip(counter).map(|(limit, counter)| Minutes(limit).hours() - counter.hours());
            if row.is_change() {
                dropped.extend((!self.budgeted.contains(place)).then(|| row.change.account.to_string()));
                self.rows.insert(place.clone(), (row, left));
            }
        }
        Vec::from_iter(dropped)
    }

    /// The rows in the order of the tree, and what each changed `GrpTRESMins` leaves.
    pub fn finish(self, tree: &Tree) -> (Vec<DraftRow>, Vec<Headroom>) {
        let order: BTreeMap<AssocIndex, usize> = tree.walk().zip(0..).collect();
        let mut all = Vec::from_iter(self.rows);
        all.sort_by_key(|((assoc, _), _)| order.get(assoc).copied().unwrap_or(usize::MAX));
        let mut headrooms = Vec::new();
        for ((assoc, setting), (row, left)) in &all {
            if let (Setting::Minutes(tres), &Some(hours), true) = (setting, left, row.is_change()) {
                headrooms.push(Headroom { assoc: *assoc, tres: tres.clone(), hours });
            }
        }
        (all.into_iter().map(|(_, (row, _))| row).collect(), headrooms)
    }
}
