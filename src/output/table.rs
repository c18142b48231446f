//! One grid of typed cells, written as a table for people, as CSV or as JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use chrono::{DateTime, FixedOffset, SecondsFormat};
use chrono_tz::Tz;
use rayon::prelude::*;
use textwrap::core::display_width;

use super::number;
use crate::model::Text;
use crate::model::time::Time;
use crate::model::units::{Hours, Seconds};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    Text(Text),
    /// Text that a table for people indents by its depth in the tree.
    Nested(usize, Text),
    Int(i64),
    Float(f64),
    Bool(bool),
    Time(DateTime<FixedOffset>),
}

impl Cell {
    pub fn time(time: Time, zone: Tz) -> Self {
        Self::Time(time.local(zone).fixed_offset())
    }

    /// A sum of seconds: whole, unless an estimate has given it a fraction.
    pub fn sum(seconds: f64) -> Self {
        if seconds.fract() == 0.0 && seconds.abs() < 9e15 { Self::Int(seconds as i64) } else { Self::Float(seconds) }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// Unrounded, as CSV has it.
    pub fn exact(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Text(text) | Self::Nested(_, text) => text.as_str().into(),
            Self::Int(number) => number.to_string().into(),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Float(number) if number.is_nan() => "".into(),
            Self::Float(number) => serde_json::Number::from_f64(*number)
                .map_or_else(|| number.to_string(), |number| number.to_string())
                .into(),
            Self::Time(time) => time.to_rfc3339_opts(SecondsFormat::Secs, false).into(),
        }
    }

    fn for_csv(&self) -> Cow<'_, str> {
        let text = self.exact();
        // A spreadsheet would run such text as a formula.
        let is_risky = self.number().is_none() && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
        if is_risky { format!("'{text}").into() } else { text }
    }

    /// As a person should read it.
    pub fn shown(&self, style: Style) -> String {
        match (self, self.number(), style) {
            (Self::Time(time), ..) => time.format("%Y-%m-%d %H:%M").to_string(),
            (_, Some(number), Style::Factor) => format!("{number:.6}"),
            (_, Some(number), Style::ShortFactor) => format!("{number:.3}"),
            (_, Some(number), Style::Change) => {
                format!("{}{}", if number >= 5e-4 { "+" } else { "" }, number::grouped(number, 3))
            }
            (_, Some(number), Style::Amount) => number::amount(number),
            (_, Some(number), Style::Money) => number::grouped(number, 2),
            (_, Some(seconds), Style::SecondsAsHours) => number::amount(Seconds(seconds).hours()),
            (_, Some(percent), Style::Percent) => number::percent(percent / 100.0),
            (_, Some(percent), Style::PercentChange) => {
                format!("{}{}", if percent >= 0.05 { "+" } else { "" }, number::percent(percent / 100.0))
            }
            // A job's name could otherwise move the cursor or break the line.
            (Self::Text(text) | Self::Nested(_, text), ..) if text.contains(char::is_control) => {
                text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
            }
            _ => self.exact().into_owned(),
        }
    }
}

macro_rules! cell_from {
    ($($type:ty => $variant:ident),*) => {
        $(impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

cell_from!(&str => Text, String => Text, &String => Text, Text => Text);
cell_from!(i64 => Int, u32 => Int, f64 => Float, bool => Bool);

impl From<usize> for Cell {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        i64::try_from(count).map_or(Self::Float(count as f64), Self::Int)
    }
}

impl From<Hours> for Cell {
    fn from(hours: Hours) -> Self {
        hours.0.into()
    }
}

impl From<&Text> for Cell {
    fn from(text: &Text) -> Self {
        Self::Text(text.clone())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// How a column's numbers are shown to people. CSV and JSON never round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    /// Six decimals, as in `sshare`.
    Factor,
    /// Three decimals, for pages.
    ShortFactor,
    /// Three decimals, with a sign.
    Change,
    /// Rounded, with thousands separators.
    Amount,
    /// Two decimals, with thousands separators.
    Money,
    SecondsAsHours,
    /// The number is a percentage already.
    Percent,
    /// The same, with a sign.
    PercentChange,
}

#[derive(Debug, Clone)]
pub struct Column {
    /// The key in CSV and JSON.
    pub name: String,
    /// `None` leaves the column out of tables for people.
    pub heading: Option<String>,
    pub style: Style,
}

/// `Table::of` declares one. Its rows are a stream, since a backtest has millions.
pub struct Table<'a> {
    pub columns: Vec<Column>,
    pub rows: Box<dyn Iterator<Item = Vec<Cell>> + 'a>,
}

impl<'a> Table<'a> {
    /// Adds a column for CSV and JSON that has the same cell in every row.
    pub fn with_constant(mut self, name: &str, cell: impl Into<Cell>) -> Self {
        let cell = cell.into();
        self.columns.push(Column { name: name.into(), heading: None, style: Style::Plain });
        let rows = self.rows.map(move |mut row| {
            row.push(cell.clone());
            row
        });
        Self { columns: self.columns, rows: Box::new(rows) }
    }

    /// Adds the `cluster` column that every CSV and JSON row carries.
    pub fn of_cluster(self, cluster: &str) -> Self {
        self.with_constant("cluster", cluster)
    }

    /// Appends the rows of a table that has the same columns.
    pub fn chain(self, next: Self) -> Self {
        Self { columns: self.columns, rows: Box::new(self.rows.chain(next.rows)) }
    }

    pub fn write(self, format: Format, out: &mut impl Write) -> io::Result<()> {
        self.write_part(format, true, true, out)
    }

    /// Writes CSV or JSON of millions of rows as one table, and encodes several of its parts at once. The first part
    /// must have a row.
    pub fn write_in_parts<Part: Sync>(
        parts: &'a [Part],
        table: impl Fn(&'a Part) -> Self + Sync,
        format: Format,
        out: &mut impl Write,
    ) -> io::Result<()> {
        const AT_ONCE: usize = 8;
        let encode = |index: usize| {
            let mut bytes = Vec::new();
            table(&parts[index]).write_part(format, index == 0, index + 1 == parts.len(), &mut bytes).map(|()| bytes)
        };
        for first in (0..parts.len()).step_by(AT_ONCE) {
            let encoded: Vec<_> = (first..parts.len().min(first + AT_ONCE)).into_par_iter().map(encode).collect();
            encoded.into_iter().try_for_each(|bytes| out.write_all(&bytes?))?;
        }
        Ok(())
    }

    fn write_part(self, format: Format, is_first: bool, is_last: bool, out: &mut impl Write) -> io::Result<()> {
        match format {
            Format::Table => self.write_for_people(out),
            Format::Csv => self.named_columns().write_csv(is_first, out),
            Format::Json => self.named_columns().write_json(is_first, is_last, out),
        }
    }

    /// The rows as JSON has them, to be part of a larger object.
    pub fn into_objects(self) -> Vec<serde_json::Value> {
        let Self { columns, rows } = self.named_columns();
        let field =
            |(column, cell): (&Column, Cell)| (column.name.clone(), serde_json::to_value(cell).unwrap_or_default());
        rows.map(|row| serde_json::Value::Object(columns.iter().zip(row).map(field).collect())).collect()
    }

    /// Without the columns that are for people alone.
    pub fn named_columns(mut self) -> Self {
        let is_named: Vec<bool> = self.columns.iter().map(|column| !column.name.is_empty()).collect();
        if !is_named.contains(&false) {
            return self;
        }
        self.columns.retain(|column| !column.name.is_empty());
        let named =
            move |row: Vec<Cell>| row.into_iter().zip(&is_named).filter(|pair| *pair.1).map(|pair| pair.0).collect();
        Self { columns: self.columns, rows: Box::new(self.rows.map(named)) }
    }

    fn write_for_people(self, out: &mut impl Write) -> io::Result<()> {
        let shown: Vec<usize> =
            (0..self.columns.len()).filter(|&index| self.columns[index].heading.is_some()).collect();
        let mut numeric: Vec<bool> = shown.iter().map(|&index| self.columns[index].style != Style::Plain).collect();
        let mut lines = vec![shown.iter().filter_map(|&index| self.columns[index].heading.clone()).collect::<Vec<_>>()];
        for row in self.rows {
            let texts = shown.iter().zip(&mut numeric).map(|(&index, numeric)| {
                *numeric |= row[index].number().is_some();
                let text = row[index].shown(self.columns[index].style);
                if let Cell::Nested(depth, _) = row[index] { " ".repeat(depth) + &text } else { text }
            });
            lines.push(texts.collect());
        }
        let width_of = |text: &str| if text.is_ascii() { text.len() } else { display_width(text) };
        let widths: Vec<usize> =
            (0..shown.len()).map(|index| lines.iter().map(|line| width_of(&line[index])).max().unwrap_or(0)).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        let (spaces, mut padded) = (" ".repeat(widths.iter().copied().max().unwrap_or(0)), String::new());
        for line in lines {
            padded.clear();
            for ((text, width), &numeric) in line.iter().zip(&widths).zip(&numeric) {
                let padding = &spaces[..width - width_of(text)];
                padded.extend(if numeric { [padding, text, "  "] } else { [text, padding, "  "] });
            }
            writeln!(out, "{}", padded.trim_end())?;
        }
        Ok(())
    }

    fn write_csv(self, with_header: bool, out: &mut impl Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        let raw = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        if with_header {
            writer.write_record(self.columns.iter().map(|column| &column.name)).map_err(raw)?;
        }
        for row in self.rows {
            row.iter().try_for_each(|cell| writer.write_field(cell.for_csv().as_bytes())).map_err(raw)?;
            writer.write_record(None::<&[u8]>).map_err(raw)?;
        }
        writer.flush()
    }

    fn write_json(self, is_first: bool, is_last: bool, out: &mut impl Write) -> io::Result<()> {
        let keys: Vec<String> =
            self.columns.iter().map(|column| format!("{}:", serde_json::Value::from(column.name.as_str()))).collect();
        out.write_all(if is_first { b"[" } else { b"" })?;
        for (index, row) in self.rows.enumerate() {
            out.write_all(if is_first && index == 0 { b"\n" } else { b",\n" })?;
            for (index, (key, cell)) in keys.iter().zip(&row).enumerate() {
                out.write_all(if index == 0 { b"{" } else { b"," })?;
                out.write_all(key.as_bytes())?;
                serde_json::to_writer(&mut *out, cell)?;
            }
            out.write_all(b"}")?;
        }
        out.write_all(if is_last { b"\n]\n" } else { b"" })
    }
}

impl serde::Serialize for Cell {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(truth) => serializer.serialize_bool(*truth),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Float(number) if !number.is_infinite() => serializer.serialize_f64(*number),
            _ => serializer.serialize_str(&self.exact()),
        }
    }
}
