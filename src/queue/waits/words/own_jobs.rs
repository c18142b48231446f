//! One's own waiting jobs, for `me`.

use chrono_tz::Tz;

use super::whole;
use crate::model::time::Time;
use crate::output::number::counted;
use crate::output::prose::{grid, wrap};
use crate::output::table::{Cell, Table};
use crate::queue::estimate::Estimate;
use crate::queue::waits::own_jobs::OwnJob;
use crate::queue::words::track_record;

/// More would not fit on one screen.
const MOST_SHOWN: usize = 8;

fn estimate(job: &OwnJob) -> Option<Estimate> {
    job.forecast?.ok()
}

/// `jobs` is never empty.
pub fn text(jobs: &[OwnJob], zone: Tz) -> String {
    let (shown, rest) = jobs.split_at(jobs.len().min(MOST_SHOWN));
    let (first_estimate, when) =
        (shown.iter().find_map(estimate), |time: Time| time.local(zone).format("%-d %b %H:%M").to_string());
    let table = Table::of(shown)
        .for_people("Waiting", |job| &job.label)
        .for_people("Partition", |job| &job.partition)
        .shown_if(shown.iter().any(|job| job.partition != shown[0].partition))
        .for_people("Place", |job| {
            job.place.map(|(place, of)| format!("{} of {}", whole(place as i64), whole(of as i64)))
        })
        .shown_if(shown.iter().any(|job| job.place.is_some()))
        .for_people("Reason", |job| job.reason.as_ref())
        .for_people("Likely start", |job| estimate(job).map(|own| when(own.start)))
        .shown_if(first_estimate.is_some())
        .for_people("Between", |job| {
            estimate(job).map(|own| format!("{} and {}", when(own.earliest), when(own.latest)))
        })
        .shown_if(first_estimate.is_some());
    let mut lines = vec![grid(table.build())];
    lines.extend((!rest.is_empty()).then(|| format!("  --format json lists {}.", counted(rest.len(), "more job"))));
    lines.extend(first_estimate.map(|first| wrap(&track_record(first))));
    lines.join("\n")
}

/// Under the names that `queue` has.
pub fn table(jobs: &[OwnJob], zone: Tz) -> Table<'_> {
    Table::of(jobs)
        .data("job_id", |job| job.id)
        .data("job_label", |job| &job.label)
        .data("partition", |job| &job.partition)
        .data("place", |job| job.place.map(|(place, _)| place))
        .data("places", |job| job.place.map(|(_, of)| of))
        .data("waited_seconds", |job| job.waited_seconds)
        .data("priority", |job| job.priority)
        .data("reason", |job| job.reason.as_ref())
        .data("estimated_start", move |job| estimate(job).map(|own| Cell::time(own.start, zone)))
        .data("earliest_start", move |job| estimate(job).map(|own| Cell::time(own.earliest, zone)))
        .data("latest_start", move |job| estimate(job).map(|own| Cell::time(own.latest, zone)))
        .data("ranges_held", |job| estimate(job).and_then(|own| own.part_held))
        .data("no_estimate", |job| job.forecast.and_then(Result::err).map(|lack| lack.why()))
        .build()
}
