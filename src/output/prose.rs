//! Small parts of sentences.

use textwrap::{Options, WordSplitter};

use super::number;
use super::table::{Cell, Format, Style, Table};
use crate::model::charge_unit::is_unit_name;
use crate::model::time::{DAY, HOUR, MINUTE, Period};
use crate::model::tres;
use crate::model::units::Seconds;

/// Narrow enough to survive being quoted in a mail.
const WIDTH: usize = 74;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    Open,
    /// Names no account but the one that is explained, so that the text can go to its owner.
    Private,
}

/// Breaks a paragraph into lines, but never a name such as `p-climate`.
pub fn wrap(paragraph: &str) -> String {
    textwrap::fill(
        &Cell::from(paragraph).shown(Style::Plain),
        Options::new(WIDTH).break_words(false).word_splitter(WordSplitter::NoHyphenation),
    )
}

/// A small table within a text: indented, and without the rule under its headings.
pub fn grid(table: Table) -> String {
    let mut bytes = Vec::new();
    table.write(Format::Table, &mut bytes).expect("a write to memory");
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().enumerate().filter(|(index, _)| *index != 1);
    lines.map(|(_, line)| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

/// `a, b, c and 2 more`, for a sentence that must stay short.
pub fn first_few(mut names: Vec<String>) -> String {
    const NAMED: usize = 3;
    let more = names.drain(NAMED.min(names.len())..).count();
    names.extend((more > 0).then(|| format!("{more} more")));
    listed(&names)
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 10;
    let shown = items[..items.len().min(SHOWN)].join(separator);
    if items.len() > SHOWN { format!("{shown}{separator}and {} more", items.len() - SHOWN) } else { shown }
}

/// Joins the parts that are not empty. Each begins with a capital, unless it begins with a name.
pub fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    let sentence = |text: String| {
        let is_word = ["you ", "your ", "the ", "another "].iter().any(|word| text.starts_with(word));
        if is_word { text[..1].to_uppercase() + &text[1..] } else { text }
    };
    parts.into_iter().filter(|part| !part.is_empty()).map(sentence).collect::<Vec<_>>().join(" ")
}

/// `1-02:03:04`, as sbatch takes it.
pub fn clock(seconds: i64) -> String {
    let days = if seconds >= DAY { format!("{}-", seconds / DAY) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE)
}

/// `1st`, `12th`, `1,023rd`.
pub fn ordinal(place: usize) -> String {
    let suffix = match (place % 100, place % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{}{suffix}", number::grouped(place as f64, 0))
}

/// `7 days`, `45 hours`, `1.5 hours`, `1 minute`.
pub fn duration(Seconds(seconds): Seconds) -> String {
    let is_whole_days = seconds >= DAY as f64 && seconds % DAY as f64 == 0.0;
    let (unit, name) = match seconds as i64 {
        whole if is_whole_days || whole >= 10 * DAY => (DAY, "day"),
        HOUR.. => (HOUR, "hour"),
        MINUTE.. => (MINUTE, "minute"),
        _ => (1, "second"),
    };
    let count = number::amount(seconds / unit as f64);
    let count = count.trim_end_matches(".0");
    format!("{count} {name}{}", if count == "1" { "" } else { "s" })
}

/// `a half-life of 7 days`, or `no decay` for 0.
pub fn half_life(seconds: i64) -> String {
    if seconds == 0 { "no decay".into() } else { format!("a half-life of {}", duration(seconds.into())) }
}

/// A number to `decimals` at most: `12.5`, `2`.
pub fn short(value: f64, decimals: usize) -> String {
    let text = number::grouped(value, decimals);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// `CPU-hours`
pub fn hours_of(name: &str) -> String {
    match name {
        tres::CPU => "CPU-hours".into(),
        tres::GPU => "GPU-hours".into(),
        tres::MEM => "MiB-hours".into(),
        own if is_unit_name(own) => own.into(),
        other => match other.strip_prefix("gres/gpu:") {
            Some(kind) => format!("{kind} GPU-hours"),
            None => format!("{}-hours", other.trim_start_matches("gres/")),
        },
    }
}

pub fn period_name(period: Period) -> &'static str {
    match period {
        Period::Day => "day",
        Period::Week | Period::IsoWeek => "week",
        Period::Month => "month",
        Period::Quarter => "quarter",
        Period::Year => "year",
    }
}
