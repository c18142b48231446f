//! One's own waiting jobs, for `me`.

use chrono_tz::Tz;

use super::whole;
use crate::model::time::Time;
use crate::output::number::counted;
use crate::output::prose::grid;
use crate::output::table::{Cell, Column, Table};
use crate::queue::waits::own_jobs::OwnJob;

/// More would not fit on one screen.
const MOST_SHOWN: usize = 8;

/// `jobs` is never empty.
pub fn text(jobs: &[OwnJob], zone: Tz) -> String {
    let (shown, rest) = jobs.split_at(jobs.len().min(MOST_SHOWN));
    let has_estimates = shown.iter().any(|job| job.estimate.earliest.is_some());
    let columns = vec![
        Column::text("job_label", "Waiting"),
        Column::text("partition", "Partition").shown_if(shown.iter().any(|job| job.partition != shown[0].partition)),
        Column::text("place", "Place").shown_if(shown.iter().any(|job| job.place.is_some())),
        Column::text("reason", "Reason"),
        Column::text("estimated_start", "Likely start").shown_if(has_estimates),
        Column::text("range", "Between").shown_if(has_estimates),
    ];
    let when = |time: Time| time.local(zone).format("%-d %b %H:%M").to_string();
    let row = |job: &OwnJob| {
        let latest = job.estimate.latest.map_or("later".into(), when);
        vec![
            (&job.label).into(),
            (&job.partition).into(),
            job.place.map(|(place, of)| format!("{} of {}", whole(place as i64), whole(of as i64))).into(),
            job.reason.clone().into(),
            job.estimate.start.map(when).into(),
            job.estimate.earliest.map(|earliest| format!("{} and {latest}", when(earliest))).into(),
        ]
    };
    let more = (!rest.is_empty()).then(|| format!("\n  --format json lists {}.", counted(rest.len(), "more job")));
    grid(Table::new(columns, shown.iter().map(row))) + &more.unwrap_or_default()
}

/// Under the names that `queue` has.
pub fn table(jobs: &[OwnJob], zone: Tz) -> Table<'_> {
    let names = "job_id job_label partition place places waited_seconds priority reason estimated_start earliest_start latest_start";
    let row = move |job: &OwnJob| {
        let mut cells = vec![job.id.into(), (&job.label).into(), (&job.partition).into()];
        let (place, of) = job.place.unzip();
        cells.extend([place, of].map(|count| Cell::from(count.map(|count| count as i64))));
        cells.extend([job.waited_seconds.into(), job.priority.into(), job.reason.clone().into()]);
        let times = [job.estimate.start, job.estimate.earliest, job.estimate.latest];
        cells.extend(times.map(|time| Cell::from(time.map(|time| Cell::time(time, zone)))));
        cells
    };
    Table::new(names.split(' ').map(Column::data).collect(), jobs.iter().map(row))
}
