//! The front page: what needs attention, then the cluster at a glance.

use super::datasets::Datasets;
use super::page::Section;
use super::{attention, budgets, formulas, period, since, usage};
use crate::output::number::counted;
use crate::output::table::{Cell, Style};
use crate::report::{CheckedReport, Report};

pub fn sections(checked: &CheckedReport, datasets: &mut Datasets) -> Vec<Section> {
    let report = &checked.report;
    let mut sections = attention::front(checked, datasets);
    // Whoever asks for a period comes for that first.
    sections.splice(1..1, report.has_period.then(|| period::in_brief(report)));
    sections.extend(budgets::who_runs_out(report, datasets));
    sections.extend(usage::against_shares(report, datasets));
    sections.extend(usage::utilisation(report, datasets));
    if report.trend.formulas.len() > 1 {
        sections.extend(formulas::differences(report, datasets));
    }
    sections.extend((!report.has_period && report.review.whole.runs > 0).then(|| period::in_brief(report)));
    sections.extend(usage::guarantees(report, datasets));
    sections.extend(accounts(report, datasets));
    sections
}

fn accounts(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let count = Some(report.accounts().count()).filter(|&count| count > 0)?;
    let change = format!("{}'s change in a week", formulas::ranker(report));
    let table = formulas::factors(report)
        .number("change_in_a_week", &change, Style::Change, |&assoc| report.trend.change_in_a_week(assoc))
        .number("cpu_seconds", &format!("CPU-hours {}", since(report)), Style::SecondsAsHours, |&assoc| {
            Cell::sum(report.cpu_seconds(assoc))
        })
        .number("budget_left_percent", "Own budget left", Style::Percent, |&assoc| {
            let whole = report.balances_of(assoc).filter(|balance| !balance.scope.is_narrowed());
            let used = whole.filter_map(|balance| balance.used_fraction());
            used.reduce(f64::max).map(|most| 100.0 * (1.0 - most)).filter(|left| left.is_finite())
        })
        .for_people("Note on the budget", |&assoc| report.balances_of(assoc).find_map(budgets::cap));
    let table = datasets.show("accounts", table.build());
    Some(
        Section::new(
            "Where is my account?",
            format!("{}, each with a page to send to its leader", counted(count, "account")),
        )
        .with(table),
    )
}
