//! The tables that Slurm's commands print with `-P` or `-p`: any delimiter, and nothing escaped.

use std::ops::Range;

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
    pub dialect: Dialect,
}

impl Header {
    /// Reads `line` as a header, if most of its names are known. Without a `delimiter`, it is what follows the first name.
    pub fn read(line: &str, delimiter: Option<&str>, is_known: impl Fn(&str) -> bool) -> Option<Self> {
        let is_name = |c: char| c.is_ascii_alphanumeric();
        let bare = line.replace('"', "");
        let found = bare.split(is_name).skip(1).find(|between| !between.is_empty()).unwrap_or("|");
        let padded = Some(found.trim_matches(' ')).filter(|inner| !inner.is_empty());
        let delimiter = delimiter.or(padded).unwrap_or(found);
        let mut names: Vec<String> = bare.split(delimiter).take(MOST_COLUMNS).map(|name| name.trim().into()).collect();
        let trailing = names.iter().rev().take_while(|name| name.is_empty()).count();
        names.truncate(names.len() - trailing);
        let known = names.iter().filter(|name| is_known(name)).count();
        let dialect =
            Dialect { may_quote: line.contains('"') || delimiter != "|", ..Dialect::new(delimiter, trailing) };
        (known >= 2 && known * 2 >= names.len()).then_some(Self { names, dialect })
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
        if !self.may_quote || !row.contains('"') {
            return None;
        }
        let (mut fields, mut rest) = (Vec::with_capacity(count), Some(row));
        while let Some(text) = rest.filter(|_| fields.len() < count) {
            let (field, length) = match text.strip_prefix('"') {
                Some(inside) => {
                    let length = closing_quote(inside)?;
                    (inside[..length].replace("\"\"", "\""), length + 2)
                }
                None => text.split(&self.delimiter).next().map(|field| (field.to_owned(), field.len()))?,
            };
            fields.push(field);
            rest = if length == text.len() { None } else { Some(text[length..].strip_prefix(&self.delimiter)?) };
        }
        (fields.len() == count && rest.is_none_or(|rest| self.is_blank(rest))).then_some(fields)
    }

    pub fn is_blank(&self, row: &str) -> bool {
        row.split(&self.delimiter).all(|field| field.trim_matches(|c: char| c.is_whitespace() || c == '"').is_empty())
    }
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(at);
        }
        from = at + 2;
    }
}
