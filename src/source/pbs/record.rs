//! One line of a PBS accounting log: `MM/DD/YYYY HH:MM:SS;type;id;key=value key=value`.

use chrono::NaiveDateTime;

use crate::model::amounts::{NO_VALUE, whole};
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::source::lines::{not_a, quoted};

/// These come before the job's name, which is not quoted and could imitate them. The rest come after it.
const BEFORE_NAME: [&str; 5] = ["user", "group", "account", "project", "jobname"];

pub struct PbsRecord<'a> {
    /// The server's wall clock.
    pub stamp: NaiveDateTime,
    pub kind: &'a str,
    pub id: &'a str,
    pub pairs: Vec<(&'a str, &'a str)>,
}

impl<'a> PbsRecord<'a> {
    pub fn read(line: &'a str) -> Result<Self> {
        let mut parts = line.splitn(4, ';');
        let (Some(stamp), Some(kind), Some(id), text) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
            return Err(Error::new(format!("{} is not a record of the form time;type;id;text", quoted(line))));
        };
        let stamp = NaiveDateTime::parse_from_str(stamp.trim(), "%m/%d/%Y %H:%M:%S")
            .map_err(|_| not_a("of the form MM/DD/YYYY HH:MM:SS", "the time", stamp))?;
        if kind.len() != 1 || !kind.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(not_a("a single letter, as in an accounting log", "the record type", kind));
        }
        Ok(Self { stamp, kind, id: id.trim(), pairs: pairs(text.unwrap_or_default().trim()) })
    }

    /// Empty if the record lacks it.
    pub fn get(&self, key: &str) -> &'a str {
        let mut found = self.pairs.iter().filter(|(name, _)| *name == key);
        if BEFORE_NAME.contains(&key) { found.next() } else { found.next_back() }.map_or("", |(_, value)| value)
    }

    /// The pairs whose keys begin with `prefix`, without it.
    pub fn within(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.pairs.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, *value)))
    }

    /// PBS writes 0 for a time that has not come.
    pub fn time(&self, key: &str) -> Result<Option<Time>> {
        match self.get(key) {
            "" | "0" => Ok(None),
            text => match whole(text).filter(|&seconds| seconds < NO_VALUE) {
                Some(seconds) => Ok(Some(Time(seconds))),
                None => Err(not_a("a time in Unix seconds", key, text)),
            },
        }
    }
}

/// The length of the key, if `text` begins with `key=`.
fn key_length(text: &str) -> Option<usize> {
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(byte)).count();
    (length > 0 && text[length..].starts_with('=')).then_some(length)
}

/// Nothing is escaped, so a value ends only where the next key begins.
fn pairs(mut text: &str) -> Vec<(&str, &str)> {
    let is_boundary = |rest: &str| rest.is_empty() || rest.strip_prefix(' ').and_then(key_length).is_some();
    let mut pairs = Vec::with_capacity(32);
    // Once a quote finds no partner, none after it can, and looking again would take quadratic time.
    let mut quotes = vec!['"', '\''];
    while !text.is_empty() {
        let key = key_length(text).map(|length| &text[..length]);
        let rest = &text[key.map_or(0, |key| key.len() + 1)..];
        let quote = rest.chars().next().filter(|first| quotes.contains(first) && key != Some("jobname"));
        let closed = quote.and_then(|quote| {
            let end = rest.match_indices(quote).skip(1).map(|(at, _)| at).find(|at| is_boundary(&rest[at + 1..]));
            quotes.retain(|&other| end.is_some() || other != quote);
            end
        });
        let (value, end) = closed.map(|end| (&rest[1..end], end + 1)).unwrap_or_else(|| {
            let mut blanks = memchr::memchr_iter(b' ', rest.as_bytes());
            let end = blanks.find(|&at| is_boundary(&rest[at..])).unwrap_or(rest.len());
            (rest[..end].trim_end(), end)
        });
        pairs.extend(key.map(|key| (key, value)));
        text = rest[end..].trim_start_matches(' ');
    }
    pairs
}
