//! sacct's times, which are local and carry no offset.

use chrono::{DateTime, LocalResult, NaiveDate, TimeZone};
use chrono_tz::Tz;
use foldhash::HashMap;

use super::values::is_nothing;
use crate::model::amounts::{NO_VALUE, whole};
use crate::model::time::{DAY, HOUR, MINUTE, Time};

/// A time as it is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stamp {
    Unset,
    /// Under `SLURM_TIME_FORMAT=%s`, or with an offset.
    Exact(Time),
    /// Seconds since 1970 on the wall clock.
    Local(i64),
}

impl Stamp {
    pub fn read(text: &str) -> Option<Self> {
        let exact = |seconds| if (1..NO_VALUE).contains(&seconds) { Self::Exact(Time(seconds)) } else { Self::Unset };
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] => wall_clock(text),
            [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _, ..] => {
                let fraction = text.get(19..)?.strip_prefix('.').and_then(whole);
                fraction.map_or_else(|| Time::parse(text, Tz::UTC).ok().map(Self::Exact), |_| wall_clock(text))
            }
            // Anything shorter is more likely a spreadsheet's day number than a time in 1970.
            [b'0'] | [_, _, _, _, _, _, _, _, _] | [_, _, _, _, _, _, _, _, _, _] => whole(text).map(exact),
            _ => is_nothing(text).then_some(Self::Unset),
        }
    }
}

fn wall_clock(text: &str) -> Option<Stamp> {
    let part = |from: usize, to: usize| whole(text.get(from..to)?);
    let date = NaiveDate::from_ymd_opt(part(0, 4)? as i32, part(5, 7)? as u32, part(8, 10)? as u32)?;
    let (hour, minute, second) = (part(11, 13)?, part(14, 16)?, part(17, 19)?);
    let seconds = i64::from(date.to_epoch_days()) * DAY + hour * HOUR + minute * MINUTE + second;
    let is_time = hour < 24 && minute < 60 && second < 60 && (-DAY..Time::NEVER.0).contains(&seconds);
    // Some releases print an unset time as the first day of 1970.
    is_time.then_some(if seconds < DAY { Stamp::Unset } else { Stamp::Local(seconds) })
}

/// The earlier and the later instant that a time can mean. They differ only in the hour that autumn repeats.
pub type Readings = [Time; 2];

pub struct LocalTimes {
    pub zone: Tz,
    /// The offset of each day, unless it changes on that day.
    offsets: HashMap<i64, Option<i64>>,
}

impl LocalTimes {
    pub fn new(zone: Tz) -> Self {
        Self { zone, offsets: HashMap::default() }
    }

    /// `None` for a time that the clocks skip.
    pub fn readings(&mut self, local: i64) -> Option<Readings> {
        let (zone, day) = (self.zone, local / DAY);
        let offset = self.offsets.entry(day).or_insert_with(|| {
            let [first, last] = [day * DAY, (day + 1) * DAY - 1];
            let offset = first - look_up(zone, first)?[0].0;
            (look_up(zone, last)? == [Time(last - offset); 2]).then_some(offset)
        });
        offset.map_or_else(|| look_up(zone, local), |offset| Some([Time(local - offset); 2]))
    }
}

fn look_up(zone: Tz, local: i64) -> Option<Readings> {
    match zone.from_local_datetime(&DateTime::from_timestamp(local, 0)?.naive_utc()) {
        LocalResult::Single(time) => Some([Time(time.timestamp()); 2]),
        LocalResult::Ambiguous(first, second) => Some([first, second].map(|time| Time(time.timestamp()))),
        LocalResult::None => None,
    }
}

/// The start and end that best fit how long a run took and when it was submitted, the earliest among equals; and
/// whether another choice would fit as well. `None` if it would end before it starts.
pub fn settle(submit: Option<Time>, start: Readings, end: Readings, took: Option<i64>) -> Option<(Readings, bool)> {
    if start[0] == start[1] && end[0] == end[1] {
        return (start[0] <= end[0]).then_some(([start[0], end[0]], false));
    }
    let pairs = || start.into_iter().flat_map(|start| end.map(|end| [start, end])).filter(|[start, end]| start <= end);
    let misfit = |[start, end]: &Readings| {
        let off = took.map(|took| *end - *start - took);
        // A run can have been suspended for longer than it shows, but cannot have run for longer than it lasted.
        (off.is_some_and(|off| off < 0), off.map(i64::abs), submit.is_some_and(|submit| *start < submit))
    };
    let best = pairs().min_by_key(misfit)?;
    Some((best, pairs().any(|other| other != best && misfit(&other) == misfit(&best))))
}
