//! Flags that several commands share.

use chrono::NaiveDate;
use chrono_tz::Tz;
use clap::Args;

use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::{Period, Time, Window};

/// Reads the value of a flag as a time local to the cluster.
pub fn time_flag(flag: &str, value: Option<&str>, zone: Tz) -> Result<Option<Time>> {
    value.map(|text| Time::parse(text, zone).map_err(|error| error.at(flag))).transpose()
}

#[derive(Args, Default)]
pub struct At {
    /// The instant, local to the cluster: 2026-03-03T12:00 [default: the time the store is complete up to]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
}

impl At {
    pub fn resolve(&self, cluster: &Cluster) -> Result<Time> {
        Ok(time_flag("--at", self.at.as_deref(), cluster.zone)?.unwrap_or(cluster.as_of))
    }
}

#[derive(Args, Default)]
pub struct Span {
    /// The start of the window, local to the cluster: 2026-03-01 or 2026-03-01T12:00
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,
    /// The end of the window, which is not part of it
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,
    /// Short for both ends: 2026-03
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["from", "to"])]
    pub month: Option<String>,
}

impl Span {
    /// The window, with the ends of `default` for those not given.
    pub fn resolve(&self, zone: Tz, default: Window) -> Result<Window> {
        if let Some(month) = &self.month {
            let first = NaiveDate::parse_from_str(&format!("{month}-01"), "%Y-%m-%d")
                .ok()
                .and_then(|date| Time::parse(&date.to_string(), zone).ok());
            let first = first
                .ok_or_else(|| Error::new(format!("--month: '{month}' is not a month")).hint("write it as 2026-03"))?;
            return Ok(Period::Month.around(first, zone));
        }
        let (from, to) =
            (time_flag("--from", self.from.as_deref(), zone)?, time_flag("--to", self.to.as_deref(), zone)?);
        match (from, to) {
            (Some(from), Some(to)) if to <= from => Err(Error::new("--to is not after --from")
                .hint("--to is not part of the window: for one day, give the next")),
            (Some(from), None) => Ok(Window::new(from, default.to.max(from))),
            (_, Some(to)) => Ok(Window::new(from.unwrap_or(default.from).min(to), to)),
            (None, None) => Ok(default),
        }
    }
}
