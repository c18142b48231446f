//! Reads the accounts' CPU time from `sreport cluster AccountUtilizationByUser`.

use std::sync::LazyLock;

use chrono_tz::Tz;
use regex::Regex;

use super::table::{self, Header, ListingRow};
use crate::model::error::{Error, Result};
use crate::model::listing::{Label, Sreport};
use crate::model::time::{HOUR, MINUTE, Time, Window};
use crate::model::tres::CPU;

const HOW_TO_SAVE: &str =
    "save it with `sreport -P -t seconds cluster AccountUtilizationByUser start=... end=...`, title included";

static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Cluster/Account/User Utilization (\S+) - (\S+) \((\d{1,10}) secs\)").expect("a valid pattern")
});

/// The account rows of `cluster`. The title's times are read in `zone`.
pub fn parse(origin: &str, text: &str, cluster: &str, zone: Tz) -> Result<Sreport> {
    let (mut window, mut unit, mut header, mut other) = (None, None, None, None);
    let mut accounts = Vec::new();
    for (number, line, next) in table::lines(origin, text)? {
        let here = |error: Error| {
            let hint = error.hint.clone().unwrap_or_else(|| HOW_TO_SAVE.into());
            error.at(format!("{origin}:{number}")).hint(hint)
        };
        if let Some(title) = TITLE.captures(line) {
            if window.replace(period(&title[1], &title[2], &title[3], zone).map_err(here)?).is_some() {
                return Err(here(Error::new("a second report begins here").hint("give one report at a time")));
            }
        } else if let Some((_, words)) = line.split_once("Usage reported in ") {
            unit = Some(seconds_in(words).map_err(here)?);
        } else if let Some(found) = Header::find(line, next, "Account") {
            found.require(&["Login", "Used"]).map_err(here)?;
            header = Some(found);
        } else if let Some(header) = &header
            && let Some(fields) = header.row(number, line).map_err(here)?
        {
            if !table::is_of_cluster(&fields.label("Cluster"), cluster) {
                other = Some(fields.label("Cluster"));
            } else if ["", CPU].contains(&fields.text("TRESName")) {
                accounts.extend(account(&fields).map_err(here)?);
            } else {
                other = other.or(Some(Label::default()));
            }
        }
    }
    let lacks = |what| Error::new(format!("{origin} lacks {what}")).hint(HOW_TO_SAVE);
    let window = window.ok_or_else(|| lacks("the title of an AccountUtilizationByUser report"))?;
    let unit = unit.ok_or_else(|| lacks("the line 'Usage reported in ...'"))?;
    header.ok_or_else(|| lacks("sreport's headings (Account, Login, Used)"))?;
    match other.filter(|_| accounts.is_empty()) {
        Some(other) if other.text.is_empty() => Err(lacks("rows for the TRES cpu")),
        Some(other) => Err(table::of_another_cluster(origin, &other, cluster)),
        None => {
            let accounts = accounts.into_iter().map(|(name, used)| (name, (used * unit as f64) as i64)).collect();
            Ok(Sreport { origin: origin.to_owned(), window, unit, accounts })
        }
    }
}

/// The title gives the first second, the last and their count, so either end is enough in a repeated hour.
fn period(first: &str, last: &str, seconds: &str, zone: Tz) -> Result<Window> {
    let seconds: i64 = seconds.parse().map_err(Error::new)?;
    match (Time::parse(first, zone), Time::parse(last, zone).map(|last| last + 1)) {
        (Ok(from), Ok(to)) if to - from != seconds => {
            Err(Error::new(format!("{first} to {last} is not {seconds} seconds in {zone}"))
                .hint(format!("run sreport with TZ={zone}")))
        }
        (Ok(from), _) => Ok(Window::new(from, from + seconds)),
        (_, Ok(to)) => Ok(Window::new(to - seconds, to)),
        (Err(error), _) => Err(error.hint("run sreport without SLURM_TIME_FORMAT")),
    }
}

fn seconds_in(words: &str) -> Result<i64> {
    let units = [("Seconds", 1), ("Minutes", MINUTE), ("Hours", HOUR)];
    let found = units.into_iter().find(|(name, _)| words.contains(name));
    found.map(|(_, seconds)| seconds).ok_or_else(|| Error::new("the usage is not in seconds, minutes or hours"))
}

/// `None` for a user's row.
fn account(fields: &ListingRow) -> Result<Option<(Label, f64)>> {
    // `-t secper` and its kin put a percentage after the number.
    let used = fields.text("Used");
    let number = used.split('(').next().and_then(|number| number.trim().parse::<u64>().ok());
    let number =
        number.ok_or_else(|| Error::new(format!("Used is '{}', which is not a whole number", used.escape_debug())))?;
    Ok(fields.text("Login").is_empty().then(|| (fields.label("Account"), number as f64)))
}
