//! Budgets: the hours that an account is granted, and when.

use chrono::{Datelike, Months, NaiveDate, TimeDelta};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::Text;
use super::budget_scope::BudgetScope;
use super::error::{Error, Result};
use super::stage::Restrictions;
use super::time::{Period, Time, Window};
use super::units::Hours;

/// One account's hours of one TRES. It covers the account's descendants.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub account: Text,
    pub tres: Text,
    #[serde(default, skip_serializing_if = "BudgetScope::is_plain")]
    pub scope: BudgetScope,
    /// The other clusters that draw on it.
    pub shared_with: Vec<String>,
    /// Whose calendar its periods follow.
    pub zone: Tz,
    /// In order of date.
    pub grants: Vec<Grant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub amount: GrantAmount,
    pub renewal: Renewal,
    /// `None` is always.
    pub from: Option<Time>,
    /// When what is left of it expires.
    pub until: Option<Time>,
    /// It was paid for, and not merely granted.
    pub is_bought: bool,
    pub carry: Carry,
    /// Its row in the sheet, if it is from one.
    pub line: Option<usize>,
}

/// The most that passes from a period to the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    pub unspent: Option<Cap>,
    pub overspent: Option<Cap>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Cap {
    Hours(Hours),
    /// A fraction of the period's own hours.
    Part(f64),
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum GrantAmount {
    Hours(Hours),
    /// A fraction of what the cluster can deliver in each period.
    OfCapacity(f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Renewal {
    Once,
    /// Not a grant, but what was left on its date, which stands for all use before then.
    Opening,
    Every(Cycle),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cycle {
    Calendar(Period),
    /// Counted from a date.
    Days(u16),
    Months(u16),
}

const CALENDAR: [(&str, &str, Period); 5] = [
    ("day", "daily", Period::Day),
    ("week", "weekly", Period::Week),
    ("month", "monthly", Period::Month),
    ("quarter", "quarterly", Period::Quarter),
    ("year", "yearly", Period::Year),
];

impl Renewal {
    /// Reads `once`, `opening`, `month`, `14d`, `2 weeks` or `12 months`.
    pub fn parse(text: &str) -> Result<Self> {
        let word = text.trim().to_lowercase();
        let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = word[..word.len() - unit.len()].parse::<u16>().ok().filter(|count| (1..=1200).contains(count));
        let calendar = CALENDAR.iter().find(|(noun, adverb, _)| word == *noun || word == *adverb);
        Ok(match (calendar, count, unit.trim()) {
            (Some(&(.., period)), ..) => Self::Every(Cycle::Calendar(period)),
            _ if word == "once" => Self::Once,
            _ if word == "opening" => Self::Opening,
            (_, Some(days), "d" | "day" | "days") => Self::Every(Cycle::Days(days)),
            (_, Some(weeks), "w" | "week" | "weeks") => Self::Every(Cycle::Days(7 * weeks)),
            (_, Some(months), "month" | "months") => Self::Every(Cycle::Months(months)),
            _ => {
                return Err(Error::new(format!("'{text}' is not a period"))
                    .hint("write once, day, week, month, quarter, year, or a length such as 14d"));
            }
        })
    }

    /// Reads a period that needs no date to count from.
    pub fn parse_undated(text: &str) -> Result<Self> {
        Self::parse(text).ok().filter(|renewal| !renewal.needs_date()).ok_or_else(|| {
            Error::new(format!("'{text}' is none of once, day, week, month, quarter and year"))
                .hint("a length such as 14d needs a date to count from, which a budget sheet gives")
        })
    }

    pub fn needs_date(self) -> bool {
        !matches!(self, Self::Once | Self::Every(Cycle::Calendar(_)))
    }

    pub fn cycle(self) -> Option<Cycle> {
        if let Self::Every(cycle) = self { Some(cycle) } else { None }
    }

    /// As `parse` reads it.
    pub fn name(self) -> String {
        match self {
            Self::Once => "once".into(),
            Self::Opening => "opening".into(),
            Self::Every(Cycle::Days(days)) => format!("{days}d"),
            Self::Every(Cycle::Months(months)) => format!("{months} months"),
            Self::Every(Cycle::Calendar(period)) => {
                CALENDAR.iter().find(|known| known.2 == period).map_or("week", |known| known.0).into()
            }
        }
    }
}

impl Cycle {
    /// The period in which `time` lies, given that one begins on the day of `anchor`.
    pub fn around(self, time: Time, anchor: Time, zone: Tz) -> Window {
        let (date, anchor) = (time.date(zone), anchor.date(zone));
        let between = |first: NaiveDate, next| Window::new(Time::midnight(first, zone), Time::midnight(next, zone));
        match self {
            Self::Calendar(period) => period.around(time, zone),
            Self::Days(length) => {
                let first = date - TimeDelta::days((date - anchor).num_days().rem_euclid(length.into()));
                between(first, first + TimeDelta::days(length.into()))
            }
            Self::Months(length) => {
                let start = |index: u32| anchor + Months::new(index * u32::from(length));
                let months = (date.year() - anchor.year()) * 12 + date.month() as i32 - anchor.month() as i32;
                let index = months.max(0) as u32 / u32::from(length);
                let index = index.saturating_sub(u32::from(start(index) > date));
                between(start(index), start(index + 1))
            }
        }
    }
}

impl GrantAmount {
    pub fn divided(self, parts: usize) -> Self {
        match self {
            Self::Hours(hours) => Self::Hours(hours / parts as f64),
            Self::OfCapacity(fraction) => Self::OfCapacity(fraction / parts as f64),
        }
    }
}

impl Carry {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    /// The caps for one of `parts` equal parts of the grant.
    pub fn divided(self, parts: usize) -> Self {
        let part = |cap| if let Cap::Hours(hours) = cap { Cap::Hours(hours / parts as f64) } else { cap };
        Self { unspent: self.unspent.map(part), overspent: self.overspent.map(part) }
    }
}

impl Cap {
    /// How many of `hours` pass on from a period that had `allowance` of its own.
    pub fn of(self, hours: Hours, allowance: Hours) -> Hours {
        match self {
            Self::Hours(most) => hours.min(most),
            Self::Part(fraction) => hours.min(allowance * fraction),
            Self::All => hours,
        }
    }
}

/// How much of an account's budget is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spending {
    pub budget_hours: Hours,
    pub used_hours: Hours,
    /// What stages are measured by.
    pub own_hours: Hours,
    /// The place of its stage among the cluster's.
    pub stage: Option<usize>,
    /// The strictest that any budget of the association, or of an account above, puts in force.
    pub restrictions: Restrictions,
}

impl Spending {
    /// The part of the budget that is used; infinite for a budget of 0. A refund can leave the use below 0.
    pub fn fraction(self) -> f64 {
        let used = self.used_hours.max(Hours::ZERO);
        if self.budget_hours > Hours::ZERO { used / self.budget_hours } else { f64::INFINITY }
    }
}

impl Grant {
    /// One that always holds, and of which nothing is carried over.
    pub fn new(amount: GrantAmount, renewal: Renewal) -> Self {
        Self { amount, renewal, from: None, until: None, is_bought: false, carry: Carry::default(), line: None }
    }

    pub fn start(&self) -> Time {
        self.from.unwrap_or(Time::DAWN)
    }

    pub fn end(&self) -> Time {
        self.until.unwrap_or(Time::NEVER)
    }
}
