//! The tables that Slurm's commands print: with a delimiter (`-P`, `-p`), or in fixed columns under a rule of dashes.

use std::ops::Range;
use std::rc::Rc;

use super::lines::{not_a, refuse_bare_returns};
use crate::model::error::{Error, Result};
use crate::model::listing::Label;

/// More than Slurm has fields.
const MOST_COLUMNS: usize = 500;

#[derive(Debug, Clone, PartialEq)]
pub struct Dialect {
    pub delimiter: String,
    /// How many delimiters follow the last field: one under `-p`.
    pub trailing: usize,
    /// Slurm never quotes, but a spreadsheet does.
    pub may_quote: bool,
}

pub struct Header {
    pub names: Vec<String>,
    keys: Vec<String>,
    pub dialect: Dialect,
    /// Of fixed columns, between which lies one blank. Empty for a table with a delimiter.
    widths: Vec<usize>,
}

/// The fields of one line, with their padding. A field is asked for by its column's name, in any case, without blanks.
pub struct ListingRow {
    pub header: Rc<Header>,
    pub line: usize,
    pub fields: Vec<String>,
}

/// `Def QOS` as `defqos`.
pub fn key(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

impl Header {
    fn new(line: &str, delimiter: &str, widths: Vec<usize>) -> Self {
        let bare = line.replace('"', "");
        let mut names: Vec<String> = match widths.as_slice() {
            [] => bare.split(delimiter).take(MOST_COLUMNS).map(|name| name.trim().into()).collect(),
            widths => cut_fixed(line, widths).iter().map(|name| name.trim().into()).collect(),
        };
        let trailing = names.iter().rev().take_while(|name| name.is_empty()).count();
        names.truncate(names.len() - trailing);
        let mut dialect = Dialect::new(delimiter, trailing);
        dialect.may_quote |= line.contains('"');
        Self { keys: names.iter().map(|name| key(name)).collect(), names, dialect, widths }
    }

    /// Reads `line` as a header, if most of its names are known. Without a `delimiter`, it is what follows the first name.
    pub fn read(line: &str, delimiter: Option<&str>, is_known: impl Fn(&str) -> bool) -> Option<Self> {
        let is_name = |c: char| c.is_ascii_alphanumeric();
        let bare = line.replace('"', "");
        let found = bare.split(is_name).skip(1).find(|between| !between.is_empty()).unwrap_or("|");
        let padded = Some(found.trim_matches(' ')).filter(|inner| !inner.is_empty());
        let header = Self::new(line, delimiter.or(padded).unwrap_or(found), Vec::new());
        let known = header.names.iter().filter(|name| is_known(name)).count();
        (known >= 2 && known * 2 >= header.names.len()).then_some(header)
    }

    /// Reads `line`, which stands above `next`, as a header if `name` is among its columns.
    pub fn find(line: &str, next: &str, name: &str) -> Option<Rc<Self>> {
        line.as_bytes().windows(name.len()).find(|part| part.eq_ignore_ascii_case(name.as_bytes()))?;
        // Slurm's own delimiter, then those that a spreadsheet puts in its place.
        let mut header = match ["|", "\t", ";", ","].into_iter().find(|delimiter| line.contains(delimiter)) {
            Some(delimiter) => Self::new(line, delimiter, Vec::new()),
            None if is_rule(next) => Self::new(line, " ", next.split_whitespace().map(str::len).collect()),
            None => return None,
        };
        // These tables hold names and numbers, so a quote around a field is never part of it.
        header.dialect.may_quote = true;
        header.has(name).then(|| Rc::new(header))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.keys.iter().position(|key| key.eq_ignore_ascii_case(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    pub fn require(&self, names: &[&str]) -> Result<()> {
        let missing: Vec<&str> = names.iter().copied().filter(|name| !self.has(name)).collect();
        match missing.as_slice() {
            [] => Ok(()),
            [one] => Err(Error::new(format!("the column {one} is missing"))),
            several => Err(Error::new(format!("the columns {} are missing", several.join(", ")))),
        }
    }

    /// `None` for a blank line, a rule, or the header again.
    pub fn row(self: &Rc<Self>, line: usize, text: &str) -> Result<Option<ListingRow>> {
        let (dialect, wanted) = (&self.dialect, self.names.len());
        let cut = || dialect.body(text).unwrap_or(text).split(&dialect.delimiter).map(String::from).collect();
        let fields: Vec<String> = match self.widths.get(..wanted) {
            Some(widths) => cut_fixed(text, widths),
            None => dialect.unquote(text, wanted).unwrap_or_else(cut),
        };
        if is_rule(text) || dialect.is_blank(text) || fields.iter().map(|field| field.trim()).eq(&self.names) {
            return Ok(None);
        }
        if fields.len() != wanted {
            return Err(Error::new(format!("the row has {} fields where {wanted} are expected", fields.len())));
        }
        Ok(Some(ListingRow { header: self.clone(), line, fields }))
    }
}

impl ListingRow {
    fn padded(&self, name: &str) -> &str {
        self.header.position(name).map_or("", |index| &self.fields[index])
    }

    /// Empty if there is no such column.
    pub fn text(&self, name: &str) -> &str {
        self.padded(name).trim()
    }

    /// The blanks before a field, which show its depth in a tree.
    pub fn indentation(&self, name: &str) -> usize {
        self.padded(name).len() - self.padded(name).trim_start().len()
    }

    pub fn label(&self, name: &str) -> Label {
        let text = self.text(name);
        Label { text: text.into(), is_cut: !self.header.widths.is_empty() && text.ends_with('+') }
    }

    /// `None` for a blank.
    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        let text = self.text(name);
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => Err(not_a("a number", name, text)),
        }
    }
}

impl Dialect {
    pub fn new(delimiter: &str, trailing: usize) -> Self {
        Self { delimiter: delimiter.to_owned(), trailing, may_quote: delimiter != "|" }
    }

    /// The row without its trailing delimiters, if it has them.
    pub fn body<'a>(&self, row: &'a str) -> Option<&'a str> {
        (0..self.trailing).try_fold(row, |row, _| {
            row.strip_suffix(&self.delimiter).or_else(|| row.trim_end().strip_suffix(&self.delimiter))
        })
    }

    /// Cuts at every delimiter.
    pub fn split(&self, row: &str, pieces: &mut Vec<Range<usize>>) {
        pieces.clear();
        let mut from = 0;
        let cut = |at: usize| pieces.push(std::mem::replace(&mut from, at + self.delimiter.len())..at);
        match self.delimiter.as_bytes() {
            &[byte] => memchr::memchr_iter(byte, row.as_bytes()).for_each(cut),
            bytes => memchr::memmem::find_iter(row.as_bytes(), bytes).for_each(cut),
        }
        pieces.push(from..row.len());
    }

    /// The fields of a row that is quoted as CSV is, with `count` of them.
    pub fn unquote(&self, row: &str, count: usize) -> Option<Vec<String>> {
        let &[delimiter] = self.delimiter.as_bytes() else { return None };
        // An odd number of quotes is a row that goes on in the next line, or a name with a quote in it.
        if !self.may_quote || !row.contains('"') || row.matches('"').count() % 2 == 1 {
            return None;
        }
        // No text has this byte, so a line break within a job's name does not end the row.
        let never = csv::Terminator::Any(0xff);
        let mut builder = csv::ReaderBuilder::new();
        let mut reader = builder.delimiter(delimiter).terminator(never).has_headers(false).from_reader(row.as_bytes());
        let record = reader.records().next()?.ok()?;
        let fits = record.len() >= count && record.iter().skip(count).all(|field| field.trim().is_empty());
        fits.then(|| record.iter().take(count).map(String::from).collect())
    }

    pub fn is_blank(&self, row: &str) -> bool {
        row.split(&self.delimiter).all(|field| field.trim_matches(|c: char| c.is_whitespace() || c == '"').is_empty())
    }
}

fn cut_fixed(line: &str, widths: &[usize]) -> Vec<String> {
    let (mut fields, mut rest) = (Vec::new(), line.as_bytes());
    for &width in widths {
        // A number too long for its column is printed whole, and pushes the later columns along.
        let end = (width..rest.len()).find(|&end| rest[end] == b' ').unwrap_or(rest.len());
        fields.push(String::from_utf8_lossy(&rest[..end]).into_owned());
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    fields
}

fn is_rule(line: &str) -> bool {
    line.starts_with("--") && line.bytes().all(|byte| b"- ".contains(&byte))
}

/// Each line with its number and the line after it.
pub fn lines<'t>(origin: &str, text: &'t str) -> Result<impl Iterator<Item = (usize, &'t str, &'t str)> + use<'t>> {
    refuse_bare_returns(origin, text)?;
    let lines = text.lines();
    let next = lines.clone().skip(1).chain([""]);
    Ok(lines.zip(next).enumerate().map(|(index, (line, next))| (index + 1, line, next)))
}

/// Whether a row of `named` belongs to `cluster`. A row that names none does.
pub fn is_of_cluster(named: &Label, cluster: &str) -> bool {
    let lowered = Label { text: named.text.to_lowercase(), is_cut: named.is_cut };
    named.text.is_empty() || lowered.fits(&cluster.to_lowercase())
}

/// The error for a file whose rows are all of `other`.
pub fn of_another_cluster(origin: &str, other: &Label, cluster: &str) -> Error {
    Error::new(format!("{origin} is from another cluster: {}, not {cluster}", other.text))
        .hint("give the listing of this cluster, or choose the other with --cluster")
}
