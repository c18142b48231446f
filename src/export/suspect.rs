//! The rule that tells a mistake in a budget sheet from an edit that is meant.

use crate::model::Text;
use crate::model::budget::{Budget, Spending};
use crate::model::time::Time;
use crate::model::units::Hours;

/// A slipped digit is a factor of ten, less the hours that the budget has from other rows.
const JUMP: f64 = 5.0;
/// This much more or less of a budget used is a move of 0.1 under the budget formula.
const NOTABLE_PART: f64 = 0.2;

/// An account whose values wait for an administrator.
#[derive(Debug, Clone, PartialEq)]
pub struct Suspect {
    pub account: Text,
    /// In whole sentences.
    pub why: String,
}

/// A budget under one version of the sheet. Both versions are worked out for the same instant and the same jobs, so
/// neither usage nor the calendar makes a difference between them.
#[derive(Clone, Copy)]
pub struct BudgetVersion<'a> {
    pub budget: &'a Budget,
    /// `None` before the budget begins, and where its balance is unknown.
    pub spending: Option<Spending>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SheetEdit {
    Harmless,
    /// Harmless alone, but suspect if the same happens to many accounts at once.
    Notable,
    LostBudget,
    LostRows,
    Stops,
    Jump,
}

pub fn judge(before: Option<BudgetVersion>, after: Option<BudgetVersion>, now: Time) -> SheetEdit {
    let Some(after) = after else { return if before.is_some() { SheetEdit::LostBudget } else { SheetEdit::Harmless } };
    let is_spent = |spending: Spending| spending.used_hours >= spending.budget_hours;
    let old = before.and_then(|before| before.spending);
    if after.spending.is_some_and(is_spent) && !old.is_some_and(is_spent) {
        return SheetEdit::Stops;
    }
    let Some(before) = before else { return SheetEdit::Harmless };
    let gone: Vec<_> = before.budget.grants.iter().filter(|grant| !after.budget.grants.contains(grant)).collect();
    let has_fewer = after.budget.grants.len() < before.budget.grants.len();
    let Some((old, new)) = old.zip(after.spending) else {
        return if has_fewer || (old.is_some() && !gone.is_empty()) {
            SheetEdit::LostRows
        } else {
            SheetEdit::Harmless
        };
    };
    let left = |spending: Spending| spending.budget_hours - spending.used_hours;
    let differs = (left(old) - left(new)).0.abs() >= 1.0;
    let (low, high) = (old.budget_hours.min(new.budget_hours), old.budget_hours.max(new.budget_hours));
    match () {
        // A row that is added, such as a top-up, is how a budget is meant to change.
        () if gone.is_empty() => SheetEdit::Harmless,
        () if has_fewer && (differs || gone.iter().any(|grant| grant.start() > now)) => SheetEdit::LostRows,
        () if low > Hours::ZERO && high >= low * JUMP => SheetEdit::Jump,
        () if (old.fraction().min(2.0) - new.fraction().min(2.0)).abs() > NOTABLE_PART => SheetEdit::Notable,
        () => SheetEdit::Harmless,
    }
}

#[cfg(test)]
mod tests {
    use super::SheetEdit::*;
    use super::*;
    use crate::model::budget::{Grant, GrantAmount, Renewal};

    /// Each version is its rows' hours, of which `used` are gone.
    fn edit(before: &[f64], after: &[f64], used: f64) -> SheetEdit {
        let budget = |rows: &[f64]| {
            let grants =
                rows.iter().map(|&hours| Grant::new(GrantAmount::Hours(Hours(hours)), Renewal::Once)).collect();
            let budget =
                serde_json::json!({ "account": "a", "tres": "cpu", "shared_with": [], "zone": "UTC", "grants": [] });
            let spending =
                Spending { budget_hours: Hours(rows.iter().sum()), used_hours: Hours(used), ..Spending::default() };
            (!rows.is_empty()).then(|| (Budget { grants, ..serde_json::from_value(budget).unwrap() }, Some(spending)))
        };
        let versions = [budget(before), budget(after)];
        let [before, after] = versions
            .each_ref()
            .map(|it| it.as_ref().map(|(budget, spending)| BudgetVersion { budget, spending: *spending }));
        judge(before, after, Time(0))
    }

    #[test]
    fn a_slipped_digit_and_a_lost_row_are_suspect() {
        assert_eq!(edit(&[3600.0], &[360.0], 1928.0), Stops);
        assert_eq!([edit(&[3600.0], &[360.0], 10.0), edit(&[3600.0], &[36_000.0], 10.0)], [Jump, Jump]);
        assert_eq!([edit(&[3600.0], &[], 10.0), edit(&[3600.0, 500.0], &[3600.0], 10.0)], [LostBudget, LostRows]);
        assert_eq!(edit(&[], &[5.0], 10.0), Stops);
    }

    #[test]
    fn a_top_up_a_new_budget_and_a_small_change_are_not() {
        assert_eq!([edit(&[100.0], &[100.0, 9000.0], 150.0), edit(&[], &[100.0], 10.0)], [Harmless, Harmless]);
        assert_eq!([edit(&[3600.0], &[4000.0], 1000.0), edit(&[3600.0], &[7200.0], 3600.0)], [Harmless, Notable]);
    }
}
