//! Sheets as people save them, CSV or xlsx: the header is wherever the wanted column names are.

mod grid;
mod headings;
mod spelling;

use std::collections::BTreeMap;
use std::path::Path;

use chrono_tz::Tz;

use self::grid::{SheetCell, SheetGrid, SheetLine};
pub use self::headings::OtherColumns;
use self::headings::{Headings, NOTE, is_heading};
use self::spelling::Habits;
use crate::model::error::{Error, Result, excerpt};
use crate::model::time::Time;

/// A sheet with more faults than this has something wrong throughout, and a longer list would not help.
const MOST_FAULTS: usize = 50;
const MOST_NOTES: usize = 20;

pub struct Sheet {
    /// For messages.
    pub name: String,
    /// What the reader should know: columns that were left unread.
    pub notes: Vec<String>,
    columns: BTreeMap<String, usize>,
    /// The site's own columns, where those are kept.
    kept: Vec<(String, usize)>,
    /// In a CSV file, the header's number of fields.
    width: Option<usize>,
    lines: Vec<SheetLine>,
    habits: Habits,
}

/// One row below the header. A column that the sheet lacks reads as empty.
#[derive(Clone, Copy)]
pub struct SheetRow<'a> {
    /// Counted from 1, as an editor or a spreadsheet shows it.
    pub line: usize,
    sheet: &'a Sheet,
    cells: &'a SheetLine,
}

/// What is wrong with a sheet, so that it can be mended in one go.
pub struct Faults {
    name: String,
    found: Vec<(usize, Error)>,
}

impl Sheet {
    /// Reads the table whose header has all of `required`. Names are given in lower case; `-` is stdin.
    pub fn read(path: &Path, required: &[&str], optional: &[&str], other_columns: OtherColumns) -> Result<Self> {
        let (name, grids) = grid::read(path)?;
        let header = |grid: &SheetGrid| grid.lines.iter().position(|line| line.names_all(required));
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for grid in grids {
            match header(&grid) {
                Some(index) => found.push((index, grid)),
                None => others.push(grid),
            }
        }
        let tabs: Vec<&str> = found.iter().filter_map(|(_, grid)| grid.tab.as_deref()).collect();
        if tabs.len() > 1 {
            let error = Error::new(format!("the worksheets {} each hold such a table", tabs.join(" and ")));
            return Err(error.at(name).hint("keep one, and hide or remove the others"));
        }
        let (index, grid) = found.into_iter().next().ok_or_else(|| no_header(&others, required).at(&name))?;
        Self::below(name, grid, index, &[required, optional].concat(), other_columns)
    }

    fn below(name: String, mut grid: SheetGrid, header: usize, wanted: &[&str], others: OtherColumns) -> Result<Self> {
        let mut lines = grid.lines.split_off(header);
        let header = lines.remove(0);
        let place = format!("{name}:{}", header.number);
        if let Some(line) = grid.open_quote {
            return Err(Error::new("a quotation mark opens here and is never closed").at(format!("{name}:{line}")));
        }
        lines.retain(|line| !line.is_comment() && line.cells != header.cells);
        let Headings { wanted: mut columns, kept, notes } =
            Headings::of(&header, &lines, wanted, others).map_err(|error| error.at(&place))?;
        let texts = lines.iter().flat_map(|line| columns.values().filter_map(|index| line.cells.get(index)));
        let habits = Habits::of(texts.filter(|cell| cell.number.is_none()).map(|cell| &*cell.text), grid.separator);
        // A note can hold anything, and so has no say in how numbers and dates are read.
        let note = header.cells.iter().find(|(_, cell)| is_heading(&cell.text, NOTE));
        columns.extend(note.map(|(&index, _)| (NOTE.to_owned(), index)));
        Ok(Self {
            habits,
            notes: first_notes(notes.iter().map(|note| format!("{place}: {note}")).collect()),
            width: grid.separator.and(header.cells.keys().last().map(|last| last + 1)),
            name,
            columns,
            kept,
            lines,
        })
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    pub fn rows(&self) -> impl Iterator<Item = SheetRow<'_>> {
        self.lines.iter().map(|cells| SheetRow { line: cells.number, sheet: self, cells })
    }

    /// Starts the list of faults, with the rows whose fields have slipped. Add to it, then call `finish`.
    pub fn faults(&self) -> Faults {
        let overflows = |line: &&SheetLine| self.width.is_some_and(|width| line.cells.range(width..).next().is_some());
        let fault = Error::new("the row has more fields than the header")
            .hint("put quotes around a number or note that holds the separator");
        let found = self.lines.iter().filter(overflows).map(|line| (line.number, fault.clone())).collect();
        Faults { name: self.name.clone(), found }
    }
}

impl<'a> SheetRow<'a> {
    fn cell(&self, column: &str) -> Option<&'a SheetCell> {
        self.cells.cells.get(self.sheet.columns.get(column)?)
    }

    /// Trimmed, and empty for an empty cell.
    pub fn text(&self, column: &str) -> &'a str {
        self.cell(column).map_or("", |cell| &cell.text)
    }

    /// The heading and the text of each of the site's own columns.
    pub fn kept(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let text = |index| self.cells.cells.get(index).map_or("", |cell| cell.text.as_str());
        self.sheet.kept.iter().map(move |(heading, index)| (heading.as_str(), text(index)))
    }

    pub fn note(&self) -> &'a str {
        self.text(NOTE)
    }

    /// A keyword, in lower case and without a full stop.
    pub fn word(&self, column: &str) -> String {
        self.text(column).trim_end_matches('.').to_lowercase()
    }

    /// A finite number; `None` for an empty cell.
    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let read = |cell: &SheetCell| cell.number.map_or_else(|| self.sheet.habits.number(&cell.text), Ok);
        self.cell(column).map(read).transpose().map_err(|error| error.at(column))
    }

    /// `10%` as 0.1, typed or formatted so; `None` for any cell that is not a percentage.
    pub fn fraction(&self, column: &str) -> Result<Option<f64>> {
        let percent = self.text(column).strip_suffix('%').map(|number| self.sheet.habits.number(number.trim()));
        Ok(percent.transpose().map_err(|error| error.at(column))?.map(|percent| percent / 100.0))
    }

    /// A date, with or without a time of day; `None` for an empty cell.
    pub fn time(&self, column: &str, zone: Tz) -> Result<Option<Time>> {
        let read = |cell: &SheetCell| self.sheet.habits.time(&cell.text, zone);
        self.cell(column).map(read).transpose().map_err(|error| error.at(column))
    }
}

impl Faults {
    pub fn add(&mut self, line: usize, error: Error) {
        self.found.push((line, error));
    }

    /// The value, or else nothing, with the fault noted.
    pub fn check<T>(&mut self, line: usize, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(line, error)).ok()
    }

    /// Whether to stop reading rows. Finding the nearest names for thousands of unknown ones would take minutes.
    pub fn is_full(&self) -> bool {
        self.found.len() > MOST_FAULTS
    }

    /// One error that lists the faults by line, if there are any.
    pub fn finish(mut self) -> Result<()> {
        let is_full = self.is_full();
        self.found.sort_by_key(|(line, _)| *line);
        self.found.dedup();
        let name = &self.name;
        let entry = |(line, error): &(usize, Error)| {
            let hint = error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
            format!("\n  {name}:{line}: {}{hint}", excerpt(&error.cause))
        };
        let list: String = self.found.iter().take(MOST_FAULTS).map(entry).collect();
        match self.found.len() {
            0 => Ok(()),
            _ if is_full => Err(Error::new(format!("{name} has more than {MOST_FAULTS} faults, among them:{list}"))),
            1 => Err(Error::new(format!("{name} has 1 fault:{list}"))),
            count => Err(Error::new(format!("{name} has {count} faults:{list}"))),
        }
    }
}

/// Cuts a list of notes that is too long to read.
pub fn first_notes(mut notes: Vec<String>) -> Vec<String> {
    if notes.len() > MOST_NOTES {
        let more = notes.drain(MOST_NOTES..).count();
        notes.push(format!("{more} more notes of that kind are left out"));
    }
    notes
}

impl SheetLine {
    fn names(&self, column: &str) -> bool {
        self.cells.values().any(|cell| is_heading(&cell.text, column))
    }

    fn names_all(&self, columns: &[&str]) -> bool {
        columns.iter().all(|column| self.names(column))
    }

    fn is_comment(&self) -> bool {
        self.cells.get(&0).is_some_and(|cell| cell.text.starts_with('#') && !cell.is_error())
    }
}

fn no_header(grids: &[SheetGrid], required: &[&str]) -> Error {
    let lines = || grids.iter().flat_map(|grid| &grid.lines);
    let missing = |line: &SheetLine| required.iter().copied().filter(|column| !line.names(column)).collect::<Vec<_>>();
    let cause = match lines().min_by_key(|line| missing(line).len()).map(|line| (line.number, missing(line))) {
        None => "the sheet is empty".to_owned(),
        Some((line, missing)) if missing.len() < required.len() => {
            format!("the header on line {line} has no column named {}", missing.join(" or "))
        }
        Some(_) => "no row looks like a header".to_owned(),
    };
    Error::new(cause).hint(format!("one row must name the columns, among them {}", required.join(" and ")))
}
