//! The report's tables as a workbook for people: the pages' headings and units, with real numbers and dates.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use rust_xlsxwriter::{ExcelDateTime, Format, FormatAlign, Workbook, Worksheet, XlsxError};

use crate::model::units::Seconds;
use crate::output::table::{Cell, Column, Style};

/// What a worksheet's cell can hold.
const LONGEST_TEXT: usize = 32_000;
const WIDEST_COLUMN: usize = 70;

pub struct TitledTable<'a> {
    pub title: String,
    pub columns: &'a [Column],
    pub rows: &'a [Vec<Cell>],
}

/// The first sheet holds the lines of `about`.
pub fn for_people(about: &[String], sheets: &[TitledTable]) -> Result<Vec<u8>, XlsxError> {
    let mut workbook = Workbook::new();
    let first = workbook.add_worksheet().set_name("About")?.set_column_width(0, 110)?;
    for (row, line) in (0..).zip(about) {
        first.write_string_with_format(row, 0, line, &Format::new().set_text_wrap())?;
    }
    for sheet in sheets {
        add_sheet(workbook.add_worksheet().set_name(&sheet.title)?, sheet)?;
    }
    workbook.save_to_buffer()
}

/// A text that a cell can hold. A string cell is never evaluated, whatever it begins with.
fn text(cell: &Cell) -> String {
    cell.exact().chars().take(LONGEST_TEXT).collect()
}

fn add_sheet(out: &mut Worksheet, sheet: &TitledTable) -> Result<(), XlsxError> {
    let (heading_format, mut place) = (Format::new().set_bold().set_text_wrap().set_align(FormatAlign::Top), 0);
    for (index, column) in sheet.columns.iter().enumerate() {
        let cells = || sheet.rows.iter().map(|row| &row[index]);
        let Some(heading) = column.heading.as_ref().filter(|_| cells().any(|cell| !cell.exact().is_empty())) else {
            continue;
        };
        out.write_string_with_format(0, place, heading, &heading_format)?;
        let widest = cells().map(|cell| cell.shown(column.style).chars().count()).max().unwrap_or(0);
        out.set_column_width(place, widest.clamp(14, WIDEST_COLUMN) as f64 + 3.0)?;
        for (row, cell) in (1..).zip(cells()) {
            write_cell(out, (row, place), cell, column)?;
        }
        place += 1;
    }
    out.set_freeze_panes(1, 1)?.autofilter(0, 0, sheet.rows.len() as u32, place.max(1) - 1).map(drop)
}

fn write_cell(out: &mut Worksheet, (row, place): (u32, u16), cell: &Cell, column: &Column) -> Result<(), XlsxError> {
    let format = |code: &str| Format::new().set_num_format(code);
    if let Some(number) = cell.number().filter(|number| number.is_finite()) {
        let number = match column.style {
            Style::SecondsAsHours => Seconds(number).hours().0,
            Style::Percent | Style::PercentChange => number / 100.0,
            _ => number,
        };
        let code = match column.style {
            Style::Plain => "General",
            Style::Factor | Style::ShortFactor => "0.000",
            Style::Change => "+0.000;-0.000;0.000",
            Style::Percent => "0.0%",
            Style::PercentChange => "+0.0%;-0.0%;0.0%",
            Style::Money => "#,##0.00",
            _ if number.abs() < 9.95 && number.fract() != 0.0 => "0.0",
            _ => "#,##0",
        };
        return out.write_number_with_format(row, place, number, &format(code)).map(drop);
    }
    match (cell, local_time(cell, column).and_then(|(time, code)| Some((excel_time(time).ok()?, code)))) {
        (_, Some((time, code))) => out.write_datetime_with_format(row, place, time, &format(code)),
        (Cell::Nested(depth, _), _) => {
            out.write_string_with_format(row, place, text(cell), &Format::new().set_indent((*depth).min(15) as u8))
        }
        _ => out.write_string(row, place, text(cell)),
    }
    .map(drop)
}

/// With its format's code. A column that is only for people holds no names, so a date there is a date.
fn local_time(cell: &Cell, column: &Column) -> Option<(NaiveDateTime, &'static str)> {
    match cell {
        Cell::Time(time) => Some((time.naive_local(), "yyyy-mm-dd hh:mm")),
        Cell::Text(text) if column.name.is_empty() => {
            Some((text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN), "yyyy-mm-dd"))
        }
        _ => None,
    }
}

fn excel_time(time: NaiveDateTime) -> Result<ExcelDateTime, XlsxError> {
    let date = ExcelDateTime::from_ymd(time.year() as u16, time.month() as u8, time.day() as u8)?;
    date.and_hms(time.hour() as u16, time.minute() as u8, time.second())
}
