//! Errors as values: a cause, and what to do next.

use std::borrow::Cow;
use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

/// The most characters of a user's own text that a message quotes.
const LONGEST_EXCERPT: usize = 200;
/// A line of a message is longer than this many bytes only where it quotes its input.
const LONGEST_LINE: usize = 2000;

/// The start of a text of any length, to quote it.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    text.char_indices().nth(LONGEST_EXCERPT).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]).into())
}

/// Takes the middle out of each line that is too long. It cuts between words, since half of a URL would keep its
/// password from being found and hidden.
fn bounded(text: &str) -> String {
    let is_in_word = |c: char| !c.is_whitespace();
    let shortened = |line: &str| {
        let head = &line[..line.floor_char_boundary(LONGEST_LINE / 4)];
        let tail = &line[line.floor_char_boundary(line.len() - LONGEST_LINE / 8)..];
        format!("{}...{}", head.trim_end_matches(is_in_word), tail.trim_start_matches(is_in_word))
    };
    let lines = text.split('\n').map(|line| if line.len() > LONGEST_LINE { shortened(line) } else { line.into() });
    lines.collect::<Vec<_>>().join("\n")
}

/// Why a command could not be done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub cause: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: bounded(&cause.to_string()), hint: None }
    }

    /// Adds the next step: a command to run or a setting to change.
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(bounded(&hint.to_string())), ..self }
    }

    /// Names the file, line or table in which the fault lies.
    pub fn at(self, place: impl Display) -> Self {
        Self { cause: format!("{}: {}", bounded(&place.to_string()), self.cause), ..self }
    }

    /// A file that a later sfair wrote.
    pub fn too_new(version: impl Display, ours: impl Display) -> Self {
        Self::new(format!("it has format version {version}, and this sfair reads up to {ours}")).hint("upgrade sfair")
    }

    /// A name that is not among `known`, with the nearest ones as the hint.
    pub fn unknown<S: AsRef<str>>(kind: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let name = excerpt(name);
        let wanted = name.to_lowercase();
        // Jaro-Winkler alone misses a single slip in a short name, such as u9 for u09.
        let likeness =
            |known: &str| strsim::jaro_winkler(&wanted, known) + f64::from(strsim::osa_distance(&wanted, known) <= 1);
        let mut ranked: Vec<(f64, String)> = known
            .into_iter()
            .map(|known| (likeness(&known.as_ref().to_lowercase()), known.as_ref().to_owned()))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        ranked.dedup();
        let nearest: Vec<String> = ranked.into_iter().take(5).map(|(_, name)| name).collect();
        let error = Self::new(format!("unknown {kind} '{name}'"));
        if nearest.is_empty() { error } else { error.hint(format!("the nearest names are {}", nearest.join(", "))) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, saying what was being done.
pub trait ErrorContext<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> ErrorContext<T> for std::result::Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Error::new(error).at(doing()))
    }
}
