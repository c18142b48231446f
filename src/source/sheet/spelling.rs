//! Numbers and dates as different countries write them. What one cell leaves open, the others may settle.

use std::sync::LazyLock;

use chrono::NaiveDate;
use chrono_tz::Tz;
use regex::Regex;

use crate::model::error::{Error, Result};
use crate::model::time::Time;

const POINT: usize = 0;
const COMMA: usize = 1;
const DAY_FIRST: usize = 0;
const MONTH_FIRST: usize = 1;

/// Which of two readings a sheet's unambiguous cells follow, if they agree.
pub struct Habits {
    decimal_mark: Option<usize>,
    date_order: Option<usize>,
}

impl Habits {
    pub fn of<'a>(texts: impl Iterator<Item = &'a str> + Clone, separator: Option<u8>) -> Self {
        let mut marks = shown(texts.clone().map(|text| numbers(text.trim_end_matches('%').trim())));
        // Where the decimal mark is a comma, spreadsheets separate fields by something else.
        marks[POINT] |= separator == Some(b',') && !marks[COMMA];
        let orders = shown(texts.filter_map(|text| Some(numeric_dates(split_clock(text).0)?.1)));
        let agreed = |seen: [bool; 2]| (seen[0] != seen[1]).then_some(usize::from(seen[1]));
        Self { decimal_mark: agreed(marks), date_order: agreed(orders) }
    }

    pub fn number(&self, text: &str) -> Result<f64> {
        match (numbers(text), self.decimal_mark) {
            ([Some(point), Some(comma)], None) if point != comma => {
                Err(Error::new(format!("'{text}' is ambiguous: it can be {point} or {comma}"))
                    .hint("leave out the thousands separator, or add a fourth decimal"))
            }
            (readings, mark) => choose(readings, mark).ok_or_else(|| Error::new(format!("'{text}' is not a number"))),
        }
    }

    pub fn time(&self, text: &str, zone: Tz) -> Result<Time> {
        let (day, clock) = split_clock(text);
        let date = match (numeric_dates(day), self.date_order) {
            (Some(('.', [date, None] | [date @ Some(_), _])), None) => date,
            (Some((_, [Some(one), Some(other)])), None) if one != other => {
                let (one, other) = (one.format("%-d %B"), other.format("%-d %B"));
                return Err(Error::new(format!("'{text}' is ambiguous: it can be {one} or {other}"))
                    .hint("write the year first, as in 2026-03-31"));
            }
            (Some((_, readings)), order) => choose(readings, order),
            (None, _) => plain_date(day),
        };
        let date = date.ok_or_else(|| Error::new(format!("'{text}' is not a date")).hint("write it as 2026-03-31"))?;
        Time::parse(&clock.map_or_else(|| date.to_string(), |clock| format!("{date}T{clock}")), zone)
    }
}

/// For each of two readings, whether some cell allows it alone.
fn shown<T>(cells: impl Iterator<Item = [Option<T>; 2]>) -> [bool; 2] {
    cells.fold([false; 2], |[first, second], [one, other]| {
        [first || (one.is_some() && other.is_none()), second || (other.is_some() && one.is_none())]
    })
}

fn choose<T: Copy>(readings: [Option<T>; 2], habit: Option<usize>) -> Option<T> {
    habit.and_then(|habit| readings[habit]).or(readings[0]).or(readings[1])
}

/// The number with a decimal point, and with a decimal comma.
fn numbers(text: &str) -> [Option<f64>; 2] {
    static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [(r"\.", ","), (",", r"\.")].map(|(mark, group)| {
            let whole = format!(r"[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}'’\s][0-9]{{3}})+");
            Regex::new(&format!(r"^({whole})(?:{mark}([0-9]*))?([eE][-+]?[0-9]+)?$")).expect("a valid pattern")
        })
    });
    let negated = text.strip_prefix(['-', '−', '–']).or(text.strip_suffix('-'));
    let negated = negated.or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let (sign, digits) = negated.map_or(("", text.trim_start_matches('+')), |digits| ("-", digits));
    [POINT, COMMA].map(|mark| {
        let parts = FORMS[mark].captures(digits)?;
        let [whole, fraction, exponent] = [1, 2, 3].map(|part| parts.get(part).map_or("", |part| part.as_str()));
        let grouped = whole.contains(|c: char| !c.is_ascii_digit());
        let whole: String = whole.chars().filter(char::is_ascii_digit).collect();
        let number = format!("{sign}{whole}.{fraction}{exponent}").parse::<f64>().ok();
        number.filter(|number| number.is_finite() && (!grouped || exponent.is_empty()))
    })
}

fn split_clock(text: &str) -> (&str, Option<&str>) {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new("[T ][0-9]{1,2}:[0-9]{2}").expect("a valid pattern"));
    CLOCK.find(text).map_or((text, None), |clock| (text[..clock.start()].trim(), Some(&text[clock.start() + 1..])))
}

/// A date in digits with the year last: its separator, and what it is with the day first and with the month first.
fn numeric_dates(text: &str) -> Option<(char, [Option<NaiveDate>; 2])> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^([0-9]{1,2})([-./]) ?([0-9]{1,2})[-./] ?([0-9]{4}|[0-9]{2})$").expect("a valid pattern")
    });
    let (_, [first, separator, second, year]) = FORM.captures(text)?.extract();
    // In 26-03-01 the year could as well be first.
    let year = year.parse::<i32>().ok().filter(|&year| year >= 100 || separator != "-")?;
    let (year, parts) = (if year < 100 { 2000 + year } else { year }, [first.parse().ok()?, second.parse().ok()?]);
    let date = |order: usize| NaiveDate::from_ymd_opt(year, parts[1 - order], parts[order]);
    Some((separator.chars().next()?, [date(DAY_FIRST), date(MONTH_FIRST)]))
}

/// A date with the year first or the month in words. A month alone stands for its first day.
fn plain_date(text: &str) -> Option<NaiveDate> {
    let words: Vec<&str> = text.split([' ', ',', '-', '.', '/']).filter(|word| !word.is_empty()).collect();
    let has_year = words.iter().any(|word| word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_digit()));
    let (text, forms): (String, &[&str]) = match words.as_slice() {
        [digits] if digits.len() == 8 => (digits.to_string(), &["%Y%m%d"]),
        [_, _] if has_year => (format!("{} 1", words.join(" ")), &["%Y %m %d", "%B %Y %d"]),
        [_, _, _] if has_year => (words.join(" "), &["%Y %m %d", "%d %B %Y", "%B %d %Y", "%Y %B %d"]),
        _ => (words.join(" "), &["%d %B %y"]),
    };
    forms.iter().find_map(|form| NaiveDate::parse_from_str(&text, form).ok())
}

#[cfg(test)]
mod tests {
    use chrono_tz::UTC;

    use super::*;

    fn habits(texts: &[&str]) -> Habits {
        Habits::of(texts.iter().copied(), Some(b';'))
    }

    #[test]
    fn numbers_are_read_in_any_spelling_that_has_one_meaning() {
        let texts = ["1,234.5", "1.234,5", "1\u{a0}234,5", "1'234.5", "1234,5", "1.2345E3", "+1234.50"];
        assert!(texts.iter().all(|text| habits(&[]).number(text) == Ok(1234.5)));
        assert!(["-100", "−100", "(100)", "100-"].iter().all(|text| habits(&[]).number(text) == Ok(-100.0)));
        assert_eq!(habits(&[]).number("0,750"), Ok(0.75));
        assert!(
            ["NaN", "inf", "1e999", "1,23,4", "12 5", "-", "."].iter().all(|text| habits(&[]).number(text).is_err())
        );
    }

    #[test]
    fn other_cells_settle_an_ambiguous_one() {
        assert!(habits(&["3.600"]).number("3.600").unwrap_err().cause.contains("3.6 or 3600"));
        assert_eq!(habits(&["12,5"]).number("3.600"), Ok(3600.0));
        assert!(habits(&["12,5", "12.5"]).number("3.600").is_err());
        assert!(habits(&[]).time("01/04/2026", UTC).unwrap_err().cause.contains("1 April or 4 January"));
        assert_eq!(habits(&["24/10/2026"]).time("01/04/2026", UTC), Time::parse("2026-04-01", UTC));
        assert_eq!(habits(&["10/24/2026"]).time("4/1/26", UTC), Time::parse("2026-04-01", UTC));
    }

    #[test]
    fn dates_are_read_in_any_spelling_that_has_one_meaning() {
        let texts = ["2026/04/01", "01.04.2026", "1 April 2026", "Apr 1, 2026", "1-Apr-26", "2026-04", "20260401"];
        for text in texts.into_iter().chain(["April 2026", "2026-04-01 00:00:00", "2026-04-01T02:00+02:00"]) {
            assert_eq!(habits(&[]).time(text, UTC), Time::parse("2026-04-01", UTC), "{text}");
        }
        assert!(["46113", "2026-02-30", "26-04-01", "soon"].iter().all(|text| habits(&[]).time(text, UTC).is_err()));
    }
}
