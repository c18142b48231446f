//! Which heading is which column, and which of the others may be left unread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::grid::{SheetCell, SheetLine};
use crate::model::error::{Error, Result, excerpt};

/// The one column that is for people alone.
pub const NOTE: &str = "note";

/// Words that say whose runs count, when, in what unit or how much.
const TELLING: &str = "partition|queue|qos|qualityofservice|user|login|member|reservation|constraint|feature|wckey|\
    subaccount|start|starting|begin|beginning|since|from|effective|end|ending|until|till|to|through|stop|expire|expiry|\
    expiration|deadline|date|duration|period|frequency|interval|renew|renewal|recur|recurring|recurrence|reset|daily|\
    weekly|monthly|quarterly|yearly|annual|day|week|month|quarter|year|unit|tres|gres|resource|cpu|core|gpu|node|mem|\
    memory|billing|su|hour|hr|minute|min|second|carry|carryover|rollover|overspend|overdraft|borrow|grace|discount|\
    surcharge|multiplier|factor|weight|price|minimum|maximum|max|limit|cap|active|enabled|disabled";
/// Words that change nothing beside those, as in `project start` or `name of queue`.
const NEUTRAL: &str = "slurm|project|account|allocation|award|budget|grant|job|name|id|type|model|kind|list|time|valid|\
    validity|allowed|extra|additional|bonus|total|service|over|only|of|on|at|per|for|in|the|first|last|rate|charge";
/// These matter only where the rows differ in them.
const THE_SAME_THROUGHOUT: [&str; 5] = ["cluster", "machine", "system", "currency", "site"];

/// What a sheet does with a column that is not one of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherColumns {
    /// It is left unread, unless that would change what the rows mean.
    Checked,
    /// It is the site's own, and is passed on.
    Kept,
}

#[derive(Default)]
pub struct Headings {
    /// The place of each wanted column.
    pub wanted: BTreeMap<String, usize>,
    /// The others that are kept, as they are spelt.
    pub kept: Vec<(String, usize)>,
    pub notes: Vec<String>,
}

/// A heading's letters and digits, without a remark in brackets.
fn letters(heading: &str) -> String {
    let letters = heading.chars().take_while(|c| !"([".contains(*c)).filter(|c| c.is_alphanumeric());
    letters.collect::<String>().to_lowercase()
}

/// A plural's s makes no difference.
pub fn is_heading(text: &str, column: &str) -> bool {
    let stem = |text: &str| {
        let letters = letters(text);
        letters.strip_suffix('s').unwrap_or(&letters).to_owned()
    };
    text.len() < 80 && stem(text) == stem(column)
}

impl Headings {
    /// `rows` are those below `header`.
    pub fn of(header: &SheetLine, rows: &[SheetLine], wanted: &[&str], others: OtherColumns) -> Result<Self> {
        let has = |column: &str| header.cells.values().any(|cell| is_heading(&cell.text, column));
        let (mut headings, mut refused) = (Self::default(), Vec::new());
        for (&index, SheetCell { text, .. }) in &header.cells {
            if let Some(column) = wanted.iter().find(|column| is_heading(text, column)) {
                if headings.wanted.insert(column.to_string(), index).is_some() {
                    return Err(Error::new(format!("two columns are named {column}")).hint("rename or remove one"));
                }
                check_brackets(text, column, has)?;
                continue;
            } else if others == OtherColumns::Kept {
                headings.kept.push((text.clone(), index));
                continue;
            }
            let values: BTreeSet<String> =
                rows.iter().filter_map(|row| Some(row.cells.get(&index)?.text.to_lowercase())).collect();
            if values.is_empty() || is_heading(text, NOTE) {
                continue;
            }
            let is_mixed = values.len() > 1 && THE_SAME_THROUGHOUT.iter().any(|word| is_heading(text, word));
            if let Some(column) = wanted.iter().find(|column| nearly_spells(text, column)) {
                return Err(Error::new(format!("unknown column '{text}'")).hint(format!("is it meant to be {column}?")));
            } else if is_mixed || is_telling(text) {
                refused.push(format!("'{}'", excerpt(text)));
            } else {
                headings.notes.push(format!("the column '{}' is not read", excerpt(text)));
            }
        }
        if refused.is_empty() {
            return Ok(headings);
        }
        Err(Error::new(format!(
            "sfair reads no column {}, and without it the rows would mean something else",
            refused.join(" or ")
        ))
        .hint(format!(
            "the columns are {}. If it is only for people, begin its heading with the word note",
            wanted.join(", ")
        )))
    }
}

fn nearly_spells(heading: &str, column: &str) -> bool {
    let (heading, column) = (letters(heading), letters(column));
    let most_slips = if column.len() >= 7 { 2 } else { 1 };
    // Many sheets have a column `used`, which is no slip for `user`.
    heading != "used" && heading.len() < 80 && strsim::damerau_levenshtein(&heading, &column) <= most_slips
}

/// Whether a heading is made of the words above alone, so `end date` is and `cost centre` or `user contact` is not.
fn is_telling(heading: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let any = format!("(?:(?:{TELLING}|{NEUTRAL})s?|[0-9])*");
        Regex::new(&format!("^{any}(?:{TELLING})s?{any}$")).expect("a valid pattern")
    });
    PATTERN.is_match(&letters(heading))
}

/// `Rate (EUR)` is a rate, but `Hours (GPU)` and `Rate (per day)` are not what the column would be read as.
fn check_brackets(heading: &str, column: &str, has: impl Fn(&str) -> bool) -> Result<()> {
    let Some((_, remark)) = heading.split_once(['(', '[']).filter(|_| ["hours", "rate"].contains(&column)) else {
        return Ok(());
    };
    let remark = remark.to_lowercase();
    for word in remark.split(|c: char| !c.is_alphanumeric()) {
        let remedy = match word.trim_end_matches('s') {
            "gpu" | "node" | "mem" | "memory" | "billing" | "su" if !has("tres") => "say that in a column named tres",
            "day" | "daily" | "week" | "weekly" | "month" | "monthly" | "quarter" | "quarterly" | "year" | "yearly"
            | "annual" | "once"
                if !has("period") =>
            {
                if column == "hours" {
                    "say that in a column named period"
                } else {
                    "give the price of one hour"
                }
            }
            "k" | "thousand" | "1000" | "000" | "million" | "minute" | "min" | "second" | "cent" | "pence" => {
                "give plain hours, and the price of one hour in whole units of the currency"
            }
            _ => continue,
        };
        return Err(Error::new(format!("the column '{heading}' would be read without its '{word}'")).hint(remedy));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_that_would_change_the_meaning_are_told_from_those_for_people() {
        let telling = "Queue|QoS|username|Start date|project_end|Valid to|Expires on|Units|GPU hours|core-hours|\
                       Hours 2027|GPU type|roll over|Service units";
        for heading in telling.split('|') {
            assert!(is_telling(heading), "{heading}");
        }
        let harmless = "PI|cost centre|Cost Center|Project title|project|Name|user contact|Hours used|vendor|person|\
                        Department|approved by|Order no.|note: start|Total|ID|Status|E-mail|Comment|Grant ID";
        for heading in harmless.split('|') {
            assert!(!is_telling(heading), "{heading}");
        }
    }
}
