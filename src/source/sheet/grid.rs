//! The cells of a CSV file or a workbook, as text.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::Path;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use crate::model::error::{Error, ErrorContext, Result};
use crate::source::input::Input;

/// The most that a sheet may hold once it is unpacked. A row for each of 50,000 accounts fits.
const MOST_BYTES: u64 = 16 << 20;
const SEPARATORS: [u8; 4] = *b",;\t|";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const OLD_EXCEL_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";

/// One worksheet, or one way of splitting a CSV file.
pub struct SheetGrid {
    pub tab: Option<String>,
    pub separator: Option<u8>,
    /// The rows that hold anything.
    pub lines: Vec<SheetLine>,
    /// The line of a quoted field that swallows the rest of the file.
    pub open_quote: Option<usize>,
}

pub struct SheetLine {
    pub number: usize,
    /// The cells that hold anything, by column.
    pub cells: BTreeMap<usize, SheetCell>,
}

#[derive(Clone, PartialEq)]
pub struct SheetCell {
    pub text: String,
    /// Where a workbook stores it as one.
    pub number: Option<f64>,
}

impl SheetCell {
    fn typed(text: &str) -> Option<Self> {
        let text = text.trim();
        // The apostrophe keeps a spreadsheet from running the text as a formula.
        let text = text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(text);
        (!text.is_empty()).then(|| Self { text: text.into(), number: None })
    }

    /// What a formula that failed leaves, such as `#REF!`.
    pub fn is_error(&self) -> bool {
        self.text == "#N/A" || (self.text.ends_with(['!', '?']) && !self.text.contains(char::is_lowercase))
    }
}

/// The file's name, and each grid in which the table could lie.
pub fn read(path: &Path) -> Result<(String, Vec<SheetGrid>)> {
    let Input { name, reader } = Input::open(path)?;
    let mut bytes = Vec::new();
    reader.take(MOST_BYTES + 1).read_to_end(&mut bytes).context(|| format!("cannot read {name}"))?;
    let grids = if bytes.len() as u64 > MOST_BYTES {
        Err(too_large())
    } else if bytes.starts_with(ZIP_MAGIC) {
        workbook(&bytes)
    } else if bytes.starts_with(OLD_EXCEL_MAGIC) {
        Err(Error::new("it is an old or password-protected Excel workbook").hint("save it as xlsx or CSV"))
    } else {
        let text = String::from_utf8_lossy(&bytes);
        let used = |separator: &u8| *separator == b',' || bytes.contains(separator);
        SEPARATORS.into_iter().filter(used).map(|separator| split(&text, separator)).collect()
    };
    let grids = grids.map_err(|error| error.at(&name))?;
    Ok((name, grids))
}

fn too_large() -> Error {
    Error::new(format!("it unpacks to more than {} MiB, the limit for a sheet", MOST_BYTES >> 20))
        .hint("save the table alone in a new file")
}

fn split(text: &str, separator: u8) -> Result<SheetGrid> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut grid = SheetGrid { tab: None, separator: Some(separator), lines: Vec::new(), open_quote: None };
    let (mut record, mut start, mut next_line) = (csv::StringRecord::new(), 0, 1);
    let bytes = text.as_bytes();
    let ends_line = |&at: &usize| matches!(bytes[at], b'\n' | b'\r') && !bytes[at..].starts_with(b"\r\n");
    while reader.read_record(&mut record).map_err(Error::new)? {
        let end = reader.position().byte() as usize;
        // The reader's own line numbers leave out the empty lines before a record.
        let raw = &text[start..end];
        let first = end - raw.trim_start_matches(['\r', '\n']).len();
        let number = next_line + (start..first).filter(ends_line).count();
        if raw.trim().contains(['\r', '\n']) && raw.matches('"').count() % 2 == 1 {
            grid.open_quote.get_or_insert(number);
        }
        (start, next_line) = (end, next_line + (start..end).filter(ends_line).count());
        let cells: BTreeMap<_, _> =
            record.iter().enumerate().filter_map(|(column, text)| Some((column, SheetCell::typed(text)?))).collect();
        grid.lines.extend((!cells.is_empty()).then_some(SheetLine { number, cells }));
    }
    Ok(grid)
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(format!("it is not a readable xlsx workbook ({error})")).hint("save it again as xlsx or CSV")
}

fn workbook(bytes: &[u8]) -> Result<Vec<SheetGrid>> {
    refuse_large_archive(bytes)?;
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let tabs = book.sheets_metadata().iter();
    let shown = tabs.filter(|tab| tab.visible == SheetVisible::Visible && tab.typ == SheetType::WorkSheet);
    let names: Vec<String> = shown.map(|tab| tab.name.clone()).collect();
    let mut room = MOST_BYTES;
    names.into_iter().map(|name| worksheet(&mut book, name, &mut room)).collect()
}

/// Unpacks to nowhere, since the sizes that an archive declares can be false.
fn refuse_large_archive(bytes: &[u8]) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let mut room = MOST_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(unreadable)?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(())
}

/// `room` shrinks by each cell's text, since many cells can share one stored string.
fn worksheet(book: &mut Xlsx<Cursor<&[u8]>>, name: String, room: &mut u64) -> Result<SheetGrid> {
    let mut rows = BTreeMap::<usize, BTreeMap<usize, SheetCell>>::new();
    let mut hold = |value: &SheetCell| {
        *room = room.checked_sub(value.text.len() as u64).ok_or_else(too_large)?;
        Ok(value.clone())
    };
    let merges = book.merge_cells_by_sheet_name(&name).map_err(unreadable)?;
    let mut reader = book.worksheet_cells_reader(&name).map_err(unreadable)?;
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        let (row, column) = cell.get_position();
        if let Some(value) = value(cell.get_value(), format.is_some_and(|format| format.format_code.contains('%'))) {
            rows.entry(row as usize).or_default().insert(column as usize, hold(&value)?);
        }
    }
    // A cell that is merged down the page speaks for each of its rows.
    for merge in merges.iter().filter(|merge| merge.start.0 < merge.end.0) {
        let (top, column) = (merge.start.0 as usize, merge.start.1 as usize);
        let Some(value) = rows.get(&top).and_then(|cells| cells.get(&column)).cloned() else { continue };
        for (_, cells) in rows.range_mut(top..=merge.end.0 as usize) {
            cells.insert(column, hold(&value)?);
        }
    }
    let lines = rows.into_iter().map(|(row, cells)| SheetLine { number: row + 1, cells }).collect();
    Ok(SheetGrid { tab: Some(name), separator: None, lines, open_quote: None })
}

fn value(data: &DataRef, is_percent: bool) -> Option<SheetCell> {
    let number = |number: f64| match is_percent {
        // An exponent leaves no doubt about the decimal mark.
        true => SheetCell::typed(&format!("{number}e2%")),
        false => Some(SheetCell { text: number.to_string(), number: number.is_finite().then_some(number) }),
    };
    match data {
        DataRef::Empty => None,
        DataRef::Int(whole) => number(*whole as f64),
        DataRef::Float(float) => number(*float),
        DataRef::SharedString(text) => SheetCell::typed(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => SheetCell::typed(text),
        DataRef::Bool(truth) => SheetCell::typed(&truth.to_string()),
        DataRef::Error(error) => SheetCell::typed(&error.to_string()),
        DataRef::DateTime(time) => match time.as_datetime().filter(|_| time.is_datetime()) {
            Some(time) => SheetCell::typed(time.format("%Y-%m-%dT%H:%M:%S").to_string().trim_end_matches("T00:00:00")),
            None => SheetCell::typed("a cell formatted as a duration"),
        },
    }
}
