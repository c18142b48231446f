//! A draft of a budget sheet.

use rust_xlsxwriter::{Workbook, XlsxError};

use super::draft::DraftBudget;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::output::table::{Cell, Format, Table};

pub fn table<'a>(drafts: &'a [DraftBudget], names_clusters: bool) -> Table<'a> {
    let date = |draft: &DraftBudget, time: Time| match time.date(draft.zone) {
        date if Time::midnight(date, draft.zone) == time => date.to_string().into(),
        _ => Cell::time(time, draft.zone),
    };
    Table::of(drafts)
        .data("account", |draft| draft.account.clone())
        .data("tres", |draft| draft.tres.clone())
        .data("hours", |draft| draft.hours.map(|hours| Cell::sum(hours.0)))
        .data("period", |draft| draft.renewal.name())
        .data("from", move |draft| draft.from.map(|time| date(draft, time)))
        .data("until", |_| Cell::Null)
        .data("cluster", move |draft| names_clusters.then(|| draft.cluster.clone()))
        .data("note", |draft| draft.hours.map(|_| "from GrpTRESMins"))
        .build()
}

pub fn csv(table: Table) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    table.write(Format::Csv, &mut bytes).map_err(Error::new)?;
    Ok(bytes)
}

/// Names are written as text, so that none becomes a formula.
pub fn xlsx(table: Table, name: &str) -> Result<Vec<u8>> {
    let table = table.named_columns();
    let write = || -> std::result::Result<Vec<u8>, XlsxError> {
        let mut book = Workbook::new();
        let sheet = book.add_worksheet().set_name(name)?;
        sheet.write_row(0, 0, table.columns.iter().map(|column| &column.name))?.set_freeze_panes(1, 0)?;
        for (row, cells) in (1..).zip(table.rows) {
            for (column, cell) in (0..).zip(cells) {
                match cell.number() {
                    Some(number) => sheet.write_number(row, column, number)?,
                    None => sheet.write_string(row, column, cell.exact())?,
                };
            }
        }
        sheet.autofit();
        book.save_to_buffer()
    };
    write().map_err(|error| Error::new(error).at("cannot make the workbook"))
}
