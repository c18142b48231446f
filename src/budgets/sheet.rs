//! A draft of a budget sheet.

use rust_xlsxwriter::{Workbook, XlsxError};

use super::draft::DraftBudget;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::output::table::{Cell, Column, Format, Table};

pub fn table<'a>(drafts: &'a [DraftBudget], names_clusters: bool) -> Table<'a> {
    let names = ["account", "tres", "hours", "period", "from", "until", "cluster", "note"];
    let row = move |draft: &DraftBudget| {
        let date = |time: Time| match time.date(draft.zone) {
            date if Time::midnight(date, draft.zone) == time => date.to_string().into(),
            _ => Cell::time(time, draft.zone),
        };
        vec![
            (&draft.account).into(),
            (&draft.tres).into(),
            draft.hours.map(|hours| Cell::sum(hours.0)).into(),
            draft.renewal.name().into(),
            draft.from.map(date).into(),
            Cell::Null,
            names_clusters.then_some(draft.cluster.as_str()).into(),
            draft.hours.map(|_| "from GrpTRESMins").into(),
        ]
    };
    Table::new(names.map(Column::data).into(), drafts.iter().map(row))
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
