//! When a waiting job will start, and what would help.

use chrono_tz::Tz;

use super::{length, sentences};
use crate::model::time::{HOUR, MINUTE, Time};
use crate::output::prose::short;
use crate::policy::limits::remedy::{Dimension, RequestChange};
use crate::queue::estimate::AT_ONCE;
use crate::queue::estimate::calibration::EstimateBasis;
use crate::queue::limits::words::fits::option;
use crate::queue::waits::outlook::{LEAST_GAIN, Outlook, Trial};
use crate::queue::words::track_record;

/// `Sunday 6 September 04:10`
pub fn moment(time: Time, zone: Tz) -> String {
    time.local(zone).format("%A %-d %B %H:%M").to_string()
}

pub fn expected(outlook: &Outlook, now: Time, zone: Tz) -> String {
    let estimate = match outlook.forecast {
        Ok(estimate) => estimate,
        Err(lack) => return format!("No start is estimated, since {}.", lack.why()),
    };
    let it = if outlook.is_of_earlier_task { "the next task of its array" } else { "it" };
    let when = |time: Time| if time - now < AT_ONCE { "now".into() } else { moment(time, zone) };
    let [earliest, start, latest] = [estimate.earliest, estimate.start, estimate.latest].map(when);
    let likely = if start == "now" { "at once".into() } else { format!("around {start}") };
    let range =
        if earliest == latest { String::new() } else { format!("It may be any time between {earliest} and {latest}.") };
    let basis = match estimate.basis {
        _ if estimate.is_overdue => {
            "Nothing that sfair knows of holds it, so the estimate goes by how long other jobs have waited lately."
        }
        EstimateBasis::RecentWaits => "The estimate goes by how long other jobs have waited lately.",
        EstimateBasis::Replay | EstimateBasis::Both => "",
    };
    sentences([format!("Expect {it} to start {likely}."), range, track_record(estimate), basis.into()])
}

pub fn advice(outlook: &Outlook, now: Time) -> String {
    let Ok(own) = outlook.forecast else { return String::new() };
    let (mut helpful, mut useless) = (Vec::new(), Vec::new());
    for Trial { change, estimate, helps, price } in &outlook.trials {
        match helps.zip(*estimate) {
            Some((true, changed)) => {
                let gain = own.start - changed.start;
                let unit = if gain < 2 * HOUR { 10 * MINUTE } else { HOUR };
                let gain = length((gain + unit / 2) / unit * unit);
                let price = (*price > 1.0 && price.is_finite())
                    .then(|| format!(", and be charged {} times as much", short(*price, 2)));
                helpful.push(format!(
                    "With {} it would start about {gain} sooner{}.",
                    option(change),
                    price.unwrap_or_default()
                ));
            }
            Some((false, _)) if matches!(change, RequestChange::Size(Dimension::Cpus, _)) => {
                useless.push("half the CPUs".into())
            }
            Some((false, _)) => useless.push(option(change)),
            None => {}
        }
    }
    if own.start - now >= LEAST_GAIN && !useless.is_empty() {
        helpful.push(format!("It would gain little or nothing from {}.", useless.join(", or ")));
    }
    sentences(helpful)
}
