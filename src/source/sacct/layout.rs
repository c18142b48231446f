//! The columns and the delimiter of a file of sacct's text.

use std::ops::Range;

use super::align::{Aligner, Misalignment};
use super::fields::Field::{self, *};
use super::fields::{FieldShape, KEPT, SacctColumn};
use super::row::{Decoded, Places, SacctDecoder, SacctRow};
use crate::model::error::{Error, Result};
use crate::source::table::{Dialect, Header};

pub struct Layout {
    pub columns: Vec<SacctColumn>,
    pub dialect: Dialect,
    places: Places,
    aligner: Aligner,
    pieces: Vec<Range<usize>>,
}

/// The columns that `--fields` names.
pub fn columns(names: &[String]) -> Result<Vec<SacctColumn>> {
    let known = || KEPT.map(|(field, _)| format!("{field:?}"));
    names
        .iter()
        .map(|name| SacctColumn::named(name).ok_or_else(|| Error::unknown("sacct field", name, known())))
        .collect()
}

impl Layout {
    pub fn new(columns: Vec<SacctColumn>, dialect: Dialect) -> Result<Self> {
        let places = KEPT.map(|(field, _)| columns.iter().position(|column| column.field == Some(field)));
        let aligner = Aligner::new(&columns, &dialect.delimiter);
        let layout = Self { columns, dialect, places, aligner, pieces: Vec::new() };
        let has_elapsed = layout.has(&[Elapsed, ElapsedRaw]);
        let has_cpu_time = has_elapsed && layout.has(&[CPUTime, CPUTimeRAW]);
        let needs = [
            ("JobID", layout.has(&[JobID, JobIDRaw])),
            ("Start", layout.has(&[Start]) || has_elapsed && layout.has(&[End])),
            ("End", layout.has(&[End]) || has_elapsed && layout.has(&[Start])),
            ("AllocTRES or NCPUS", layout.has(&[AllocTRES, NCPUS, AllocCPUS]) || has_cpu_time),
        ];
        let missing: Vec<&str> = needs.iter().filter(|(_, is_met)| !is_met).map(|(name, _)| *name).collect();
        if missing.is_empty() {
            return Ok(layout);
        }
        Err(Error::new(format!("usage cannot be counted without these fields: {}", missing.join(", ")))
            .hint(super::advice()))
    }

    pub fn of_header(line: &str, delimiter: Option<&str>) -> Option<Result<Self>> {
        let is_known = |name: &str| SacctColumn::named(name).is_some();
        if line.contains("  ") && line.split_whitespace().take(3).filter(|name| is_known(name)).count() == 3 {
            return Some(Err(Error::new("this is sacct's table for people, which cuts values short")
                .hint(format!("add -P; {}", super::advice()))));
        }
        let Header { names, dialect, .. } = Header::read(line, delimiter, is_known)?;
        let columns = names.iter().map(|name| SacctColumn::named(name).unwrap_or_else(|| SacctColumn::unknown(name)));
        Some(Self::new(columns.collect(), dialect))
    }

    /// For a file without a header: the delimiter under which one of its first lines can be read.
    pub fn of_rows(columns: &[SacctColumn], head: &str, delimiter: Option<&str>) -> Result<Self> {
        let lines: Vec<&str> = head.lines().filter(|line| !line.trim().is_empty()).take(20).collect();
        let zones = |_: &str| Ok(chrono_tz::UTC);
        for line in &lines {
            let mut marks: Vec<&str> = line.split(|c: char| c.is_ascii_alphanumeric()).collect();
            marks.retain(|mark| (1..=16).contains(&mark.len()));
            marks.sort_by_key(|mark| (std::cmp::Reverse(mark.len()), *mark != "|", *mark));
            marks.dedup();
            for mark in delimiter.map_or(marks, |given| vec![given]) {
                let is_closed = |line: &&str| line.ends_with(mark) || line.matches(mark).count() + 1 < columns.len();
                let has_more = line.ends_with(mark) && line.matches(mark).count() >= columns.len();
                let trailing = usize::from(has_more && lines[..lines.len() - 1].iter().all(is_closed));
                let mut layout = Self::new(columns.to_vec(), Dialect::new(mark, trailing))?;
                if layout.read(line, &mut SacctDecoder::new(&zones, false)).is_ok() {
                    return Ok(layout);
                }
            }
        }
        Self::new(columns.to_vec(), Dialect::new(delimiter.unwrap_or("|"), 0))
    }

    pub fn has(&self, any_of: &[Field]) -> bool {
        any_of.iter().any(|&field| self.places[field as usize].is_some())
    }

    /// Reads a whole row.
    pub fn read(&mut self, row: &str, decoder: &mut SacctDecoder) -> Result<Decoded> {
        let unquoted = self.dialect.unquote(row, self.columns.len()).map(|fields| {
            self.pieces.clear();
            fields.iter().fold(String::new(), |text, field| {
                self.pieces.push(text.len()..text.len() + field.len());
                text + field
            })
        });
        if unquoted.is_none() {
            self.cut(row)?;
        }
        let text = unquoted.as_deref().unwrap_or(row);
        let row = SacctRow { places: &self.places, text, fields: &self.pieces };
        let decoded = decoder.decode(&row)?;
        if decoded.run.is_some() {
            self.aligner.learn(&self.columns, text, &self.pieces);
        }
        Ok(decoded)
    }

    fn cut(&mut self, row: &str) -> Result<()> {
        let body = self.dialect.body(row);
        self.dialect.split(body.unwrap_or(row), &mut self.pieces);
        let (found, wanted) = (self.pieces.len(), self.columns.len());
        let miscounted = || Error::new(format!("the row has {found} fields where {wanted} are expected"));
        if found < wanted {
            return Err(miscounted());
        }
        if body.is_none() {
            return Err(Error::new(format!("the row does not end in '{}' as the others do", self.dialect.delimiter)));
        }
        if found > wanted {
            self.aligner.align(&self.columns, row, &mut self.pieces).map_err(|misfit| match misfit {
                Misalignment::NoWay => miscounted(),
                Misalignment::SeveralWays => Error::new("a value holds the delimiter, and it cannot be told which")
                    .hint("put JobName and other free text last in sacct's --format, or choose a rarer --delimiter"),
            })?;
        }
        let is_broken = |(column, piece): (&SacctColumn, &Range<usize>)| {
            !column.shape.is_typed_by_users() && row[piece.clone()].contains('\n')
        };
        if row.contains('\n') && self.columns.iter().zip(&self.pieces).any(is_broken) {
            return Err(miscounted());
        }
        Ok(())
    }

    /// Whether a line that cannot be read is a damaged row, rather than a part of some free text.
    pub fn resembles_row(&self, line: &str, is_ended: bool) -> bool {
        let pieces = || line.split(&self.dialect.delimiter);
        let first = pieces().next().unwrap_or_default().trim();
        let shape = self.columns[0].shape;
        let is_telling = [FieldShape::Id, FieldShape::Time].contains(&shape) && !first.is_empty();
        let starts_as_one = is_telling && shape.oddness(first).is_some() && (pieces().count() > 1 || !is_ended);
        starts_as_one || pieces().count() * 2 > self.columns.len() || line.starts_with("sacct: ")
    }
}
