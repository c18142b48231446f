//! The front page: what needs attention, then the cluster at a glance.

use super::datasets::Datasets;
use super::page::Section;
use super::{attention, budgets, formulas, period, usage};
use crate::model::error::Result;
use crate::output::number::counted;
use crate::output::prose::Voice;
use crate::output::table::{Cell, Column, Style, Table};
use crate::report::{Dossier, Report};

pub fn sections(dossier: &Dossier, datasets: &mut Datasets) -> Result<Vec<Section>> {
    let report = &dossier.report;
    let mut sections = attention::front(dossier, datasets);
    // Whoever asks for a period comes for that first.
    sections.splice(1..1, report.has_period.then(|| period::in_brief(report)));
    sections.extend(budgets::who_runs_out(report, datasets)?);
    sections.extend(usage::against_shares(report, datasets)?);
    sections.extend(usage::utilisation(report, datasets)?);
    if report.trend.formulas.len() > 1 {
        sections.extend(formulas::differences(report, datasets)?);
    }
    sections.extend((!report.has_period && report.review.whole.runs > 0).then(|| period::in_brief(report)));
    sections.extend(usage::guarantees(report, datasets));
    sections.extend(accounts(report, datasets));
    Ok(sections)
}

fn accounts(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let count = Some(report.accounts().count()).filter(|&count| count > 0)?;
    let mut columns = vec![Column::text("account", "Account")];
    columns.extend(formulas::factor_columns(report));
    columns.extend([
        Column::new("change_in_a_week", &format!("{}'s change in a week", formulas::ranker(report)), Style::Change),
        Column::new(
            "cpu_seconds",
            &format!("CPU-hours {}", crate::report::pages::since(report)),
            Style::SecondsAsHours,
        ),
        Column::new("budget_left_percent", "Own budget left", Style::Percent),
        Column::for_people("Note on the budget"),
    ]);
    let row = |assoc| {
        let mut cells = vec![formulas::account_cell(report, assoc)];
        cells.extend(formulas::factor_cells(report, assoc));
        cells.extend([report.trend.change_in_a_week(assoc).into(), Cell::sum(report.cpu_seconds(assoc))]);
        let used = report.balances(assoc).filter_map(|balance| balance.used_fraction());
        cells.push(used.reduce(f64::max).map(|most| 100.0 * (1.0 - most)).filter(|left| left.is_finite()).into());
        cells.push(report.balances(assoc).find_map(|balance| budgets::cap(balance, Voice::Open)).into());
        cells
    };
    let table = datasets.show("accounts", Table::new(columns, report.accounts().map(row)));
    Some(
        Section::new(
            "Where is my account?",
            format!("{}, each with a page to send to its leader", counted(count, "account")),
        )
        .with(table),
    )
}
