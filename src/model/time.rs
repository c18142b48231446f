//! Instants, windows, calendar periods and Slurm's durations.

use std::ops::{Add, Sub};

use chrono::{DateTime, Datelike, Days, LocalResult, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 3600;
pub const DAY: i64 = 86_400;

/// An instant in Unix seconds. The difference of two is in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// Earlier than any job. Slurm itself writes 0 for "not set".
    pub const DAWN: Self = Self(0);
    /// Later than any job, yet safe to add to and to print.
    pub const NEVER: Self = Self(253_370_764_800);

    /// `None` in place of `NEVER`.
    pub fn known(self) -> Option<Self> {
        (self < Self::NEVER).then_some(self)
    }

    pub fn local(self, zone: Tz) -> DateTime<Tz> {
        DateTime::from_timestamp(self.0, 0).unwrap_or_default().with_timezone(&zone)
    }

    pub fn date(self, zone: Tz) -> NaiveDate {
        self.local(zone).date_naive()
    }

    /// `3 March 2026 12:00 CET`
    pub fn spoken(self, zone: Tz) -> String {
        self.local(zone).format("%-d %B %Y %H:%M %Z").to_string()
    }

    /// The first instant of a day, which in some zones is not 00:00.
    pub fn midnight(date: NaiveDate, zone: Tz) -> Self {
        let midnight = date.and_time(NaiveTime::MIN);
        (0..=96)
            .find_map(|step| zone.from_local_datetime(&(midnight + TimeDelta::minutes(15 * step))).earliest())
            .map_or(Self(midnight.and_utc().timestamp()), |time| Self(time.timestamp()))
    }

    /// Reads `2026-03-03` or `2026-03-03T12:00[:00]` in `zone`, or either with an offset of its own.
    pub fn parse(text: &str, zone: Tz) -> Result<Self> {
        Self::parse_any_year(text.trim(), zone)?.within_range(text)
    }

    /// As `parse`, and also sacct's relative forms: `now-7days`, `today`, `noon`, `08:30`.
    pub fn parse_relative(text: &str, zone: Tz, now: Self) -> Result<Self> {
        let (word, today) = (text.trim().to_ascii_lowercase(), now.date(zone));
        if let Some(offset) = word.strip_prefix("now") {
            let seconds = offset_seconds(offset).ok_or_else(|| {
                Error::new(format!("'{text}' is not a time"))
                    .hint("write now, or now-7days with seconds, minutes, hours, days or weeks")
            })?;
            return Self(now.0.saturating_add(seconds)).within_range(text);
        }
        let clock = match word.as_str() {
            "yesterday" => return Ok(Self::midnight(today - Days::new(1), zone)),
            "today" | "midnight" => return Ok(Self::midnight(today, zone)),
            "tomorrow" => return Ok(Self::midnight(today + Days::new(1), zone)),
            "elevenses" => "11:00",
            "noon" => "12:00",
            "fika" => "15:00",
            "teatime" => "16:00",
            other => other,
        };
        let forms = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
        match forms.iter().find_map(|form| NaiveTime::parse_from_str(clock, form).ok()) {
            Some(clock) => Self::parse(&format!("{today}T{clock}"), zone),
            None => Self::parse(text, zone),
        }
    }

    fn within_range(self, text: &str) -> Result<Self> {
        // East of Greenwich, 1970 begins before the Unix epoch.
        if (Self::DAWN - DAY..Self::NEVER).contains(&self) {
            return Ok(self.max(Self::DAWN));
        }
        Err(Error::new(format!("'{text}' is not between the years 1970 and 9998")))
    }

    fn parse_any_year(text: &str, zone: Tz) -> Result<Self> {
        const FORMS: [&str; 2] = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"];
        let iso = text.replacen(' ', "T", 1);
        if let Some(time) = FORMS.iter().find_map(|form| DateTime::parse_from_str(&iso, &format!("{form}%#z")).ok()) {
            return Ok(Self(time.timestamp()));
        }
        if let Ok(date) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
            return Ok(Self::midnight(date, zone));
        }
        let Some(naive) = FORMS.iter().find_map(|form| NaiveDateTime::parse_from_str(&iso, form).ok()) else {
            return Err(Error::new(format!("'{text}' is not a time"))
                .hint("write 2026-03-03, 2026-03-03T12:00 or 2026-03-03T12:00:00+01:00"));
        };
        match zone.from_local_datetime(&naive) {
            LocalResult::Single(time) => Ok(Self(time.timestamp())),
            LocalResult::Ambiguous(first, second) => Err(Error::new(format!("{text} happens twice in {zone}"))
                .hint(format!("write {} or {}", first.to_rfc3339(), second.to_rfc3339()))),
            LocalResult::None => Err(Error::new(format!("{text} does not exist in {zone}: the clocks skip it"))
                .hint("give a time outside that hour, or add an offset")),
        }
    }
}

/// What follows `now`: nothing, or a sign, a count and a unit. Without a unit, the count is of seconds.
fn offset_seconds(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let count = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[count.len()..] {
        "" | "second" | "seconds" => 1,
        "minute" | "minutes" => MINUTE,
        "hour" | "hours" => HOUR,
        "day" | "days" => DAY,
        "week" | "weeks" => 7 * DAY,
        _ => return None,
    };
    count.starts_with(['+', '-']).then(|| count.parse::<i64>().ok()?.checked_mul(unit))?
}

/// Reads `2026-03`, `this` or `last`.
pub fn parse_month(text: &str, zone: Tz, now: Time) -> Result<Window> {
    let this = Period::Month.around(now, zone);
    let within = match text.trim().to_ascii_lowercase().as_str() {
        "this" => Some(now),
        "last" => Some(this.from - 1),
        month => Time::parse(&format!("{month}-01"), zone).ok().filter(|_| month.matches('-').count() == 1),
    };
    let unknown = || Error::new(format!("'{text}' is not a month")).hint("write it as 2026-03, last or this");
    within.map(|time| Period::Month.around(time, zone)).ok_or_else(unknown)
}

impl Add<i64> for Time {
    type Output = Self;
    fn add(self, seconds: i64) -> Self {
        Self(self.0 + seconds)
    }
}

impl Sub<i64> for Time {
    type Output = Self;
    fn sub(self, seconds: i64) -> Self {
        Self(self.0 - seconds)
    }
}

impl Sub for Time {
    type Output = i64;
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

pub fn parse_zone(name: &str) -> Result<Tz> {
    let names = || chrono_tz::TZ_VARIANTS.iter();
    let found = names().find(|zone| zone.name().eq_ignore_ascii_case(name.trim()));
    found.copied().ok_or_else(|| Error::unknown("time zone", name, names().map(|zone| zone.name())))
}

/// The instants from `from` up to, and without, `to`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub from: Time,
    pub to: Time,
}

impl Window {
    pub const ALWAYS: Self = Self { from: Time::DAWN, to: Time::NEVER };

    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    pub fn seconds(self) -> i64 {
        (self.to - self.from).max(0)
    }

    /// The shortest window that holds both.
    pub fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// In order, with those that overlap made one.
    pub fn union(mut windows: Vec<Self>) -> Vec<Self> {
        windows.sort_by_key(|window| window.from);
        windows.dedup_by(|later, earlier| {
            let overlaps = later.from < earlier.to;
            if overlaps {
                earlier.to = earlier.to.max(later.to);
            }
            overlaps
        });
        windows
    }

    /// The part that lies within `other`; it has no seconds if they do not meet.
    pub fn clip(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }
}

/// A recurring stretch of the local calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    /// From Sunday, as Slurm's weekly reset.
    Week,
    /// From Monday.
    IsoWeek,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// The period in which `time` lies.
    pub fn around(self, time: Time, zone: Tz) -> Window {
        let date = time.date(zone);
        let days = |back: u32, length: u64| {
            let first = date - Days::new(back.into());
            (first, first + Days::new(length))
        };
        let months = |length: u32| {
            let first = date - Days::new(date.day0().into()) - Months::new(date.month0() % length);
            (first, first + Months::new(length))
        };
        let (first, next) = match self {
            Self::Day => days(0, 1),
            Self::Week => days(date.weekday().num_days_from_sunday(), 7),
            Self::IsoWeek => days(date.weekday().num_days_from_monday(), 7),
            Self::Month => months(1),
            Self::Quarter => months(3),
            Self::Year => months(12),
        };
        Window::new(Time::midnight(first, zone), Time::midnight(next, zone))
    }

    /// The whole periods that together cover `window`.
    pub fn covering(self, window: Window, zone: Tz) -> impl Iterator<Item = Window> {
        std::iter::successors(Some(self.around(window.from, zone)), move |last| {
            Some(self.around(last.to, zone)).filter(|next| next.to > last.to)
        })
        .take_while(move |period| period.from < window.to)
    }
}

/// Seconds in one of Slurm's durations: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
#[inline]
pub fn duration(text: &str) -> Option<i64> {
    let (mut days, mut parts, mut colons, mut digits) = (None, [0_i64; 3], 0, 0);
    for byte in text.bytes() {
        match byte {
            b'0'..=b'9' if digits < 10 => {
                parts[colons] = parts[colons] * 10 + i64::from(byte - b'0');
                digits += 1;
            }
            b'-' if digits > 0 && colons == 0 && days.is_none() => {
                (days, digits) = (Some(std::mem::take(&mut parts[0])), 0);
            }
            b':' if digits > 0 && colons < 2 => (colons, digits) = (colons + 1, 0),
            _ => return None,
        }
    }
    match parts {
        _ if digits == 0 => None,
        [minutes, seconds, _] if days.is_none() && colons < 2 => Some(minutes * MINUTE + seconds),
        [hours, minutes, seconds] => Some(days.unwrap_or(0) * DAY + hours * HOUR + minutes * MINUTE + seconds),
    }
}

pub fn parse_duration(text: &str) -> Result<i64> {
    duration(text.trim()).ok_or_else(|| {
        Error::new(format!("'{text}' is not a duration")).hint("write minutes, H:M:S or days-H[:M[:S]], such as 7-0")
    })
}

#[cfg(test)]
mod tests {
    use chrono_tz::{America::Sao_Paulo, Europe::Berlin};

    use super::*;

    #[test]
    fn durations_follow_slurms_forms() {
        let read = ["5", "5:30", "1:02:03", "7-0", "1-2:30", "1-00:00:01"].map(|text| parse_duration(text).unwrap());
        assert_eq!(read, [300, 330, 3723, 604_800, 95_400, 86_401]);
        assert!(["", "-1", "1:2:3:4", "1h"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn local_times_that_are_skipped_or_repeated_are_refused() {
        assert_eq!(Time::parse("2026-03-03T12:00", Berlin), Ok(Time(1_772_535_600)));
        assert_eq!(Time::parse("2026-03-03T11:00Z", Berlin), Ok(Time(1_772_535_600)));
        assert!(Time::parse("2026-03-29T02:30", Berlin).unwrap_err().cause.contains("does not exist"));
        assert!(Time::parse("2026-10-25T02:30", Berlin).unwrap_err().cause.contains("twice"));
    }

    #[test]
    fn relative_times_are_read_as_sacct_reads_them() {
        let time = |text| Time::parse(text, Berlin).unwrap();
        let now = time("2026-03-30T00:30");
        for (text, expected) in [
            ("now", "2026-03-30T00:30"),
            ("NOW-90", "2026-03-30T00:28:30"),
            ("now+1hour", "2026-03-30T01:30"),
            // Seven times 24 hours, across the night in which the clocks went forward.
            ("now-7days", "2026-03-22T23:30"),
            ("today", "2026-03-30"),
            ("yesterday", "2026-03-29"),
            ("noon", "2026-03-30T12:00"),
            ("3:15 PM", "2026-03-30T15:15"),
            ("2026-01-02", "2026-01-02"),
        ] {
            assert_eq!(Time::parse_relative(text, Berlin, now), Ok(time(expected)), "{text}");
        }
        for text in ["now7days", "now-", "now-1month", "now-1.5days", "now-9999999weeks", "now+9223372036854775807"] {
            assert!(Time::parse_relative(text, Berlin, now).is_err(), "{text}");
        }
        let last = parse_month("last", Berlin, time("2026-01-01T00:30"));
        assert_eq!(last, Ok(Window::new(time("2025-12-01"), time("2026-01-01"))));
    }

    #[test]
    fn periods_follow_the_local_clock() {
        let hours = |period: Period, day, zone| period.around(Time::parse(day, zone).unwrap(), zone).seconds() / HOUR;
        assert_eq!(hours(Period::Month, "2026-03-03", Berlin), 743);
        assert_eq!(hours(Period::Day, "2026-10-25", Berlin), 25);
        assert_eq!(hours(Period::Quarter, "2026-05-31", Berlin), 91 * 24);
        assert_eq!(hours(Period::Day, "2018-11-04", Sao_Paulo), 23, "a day without a midnight");
    }
}
