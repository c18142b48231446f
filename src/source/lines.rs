//! Streams a text file line by line, and says where a fault lies.

use std::fmt::{self, Display};
use std::io::{BufRead, Read};

use super::input::{Input, unreadable};
use crate::model::error::{Error, Result};

/// The longest line, or row of several lines. The host list of a PBS job on 100,000 cores takes a tenth of it.
pub const LONGEST_LINE: usize = 16 << 20;

/// Is told of each row that cannot be read. Reading goes on only if it answers `Ok`.
pub type BadRow<'a> = dyn FnMut(Error) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// Without its ending. Bytes that are not UTF-8 have become U+FFFD.
    pub text: &'a str,
    pub file: &'a str,
    pub number: usize,
    /// False for a last line that may have been cut short.
    pub is_ended: bool,
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}

pub fn each_line(mut input: Input, mut each: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let read = input.reader.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut bytes);
        let place = || format!("{}:{number}", input.name);
        if read.map_err(|error| unreadable(&error).at(place()))? == 0 {
            break;
        }
        if bytes.len() > LONGEST_LINE {
            return Err(too_long("line").at(place()));
        }
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(&bytes);
        let (text, is_ended) = (text.trim_end_matches(['\n', '\r']), text.ends_with('\n'));
        if number == 1 {
            refuse_bare_returns(&input.name, text)?;
        }
        each(Line { text, file: &input.name, number, is_ended })?;
    }
    Ok(())
}

/// Many rows would otherwise be read as one. Only the first line tells, since a job's name can hold any character.
pub fn refuse_bare_returns(origin: &str, text: &str) -> Result<()> {
    if text.lines().next().is_some_and(|first| first.trim_end().contains('\r')) {
        let error = Error::new("its lines end in a carriage return alone").at(origin);
        return Err(error.hint("save it with Unix or Windows line ends, or pass it through: tr '\\r' '\\n'"));
    }
    Ok(())
}

pub fn too_long(what: &str) -> Error {
    Error::new(format!("this {what} is longer than the limit of {} MiB", LONGEST_LINE >> 20))
        .hint("is it the right file?")
}

/// A value as a message quotes it: short, and on one line.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text.chars().take(SHOWN).map(|c| if c.is_control() { '?' } else { c }).collect();
    format!("'{shown}{}'", if text.chars().nth(SHOWN).is_some() { "..." } else { "" })
}

/// `Start is 'noon', which is not a time`
pub fn not_a(kind: &str, name: &str, text: &str) -> Error {
    Error::new(format!("{name} is {}, which is not {kind}", quoted(text)))
}

/// Counts the rows that have something in common, for one note about them all.
#[derive(Default)]
pub struct RowCount {
    count: usize,
    first: String,
}

impl RowCount {
    pub fn add(&mut self, example: impl Display) {
        if self.count == 0 {
            self.first = example.to_string();
        }
        self.count += 1;
    }

    /// `what (job 7 and 2 more): consequence`
    pub fn note(&self, what: &str, consequence: &str) -> Option<String> {
        match self.count {
            0 => None,
            1 => Some(format!("{what} ({}): {consequence}", self.first)),
            count => Some(format!("{what} ({} and {} more): {consequence}", self.first, count - 1)),
        }
    }
}
