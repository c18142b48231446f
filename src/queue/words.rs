//! The queue as a table, and our priorities beside Slurm's.

use chrono_tz::Tz;

use super::estimate::Estimate;
use super::priority_audit::{Compared, RECENT_DAYS};
use crate::engine::queue::order::QueueEntry;
use crate::model::time::Time;
use crate::output::number::{self, counted};
use crate::output::prose;
use crate::output::table::{Cell, Column, Style, Table};
use crate::policy::multifactor::Term;

pub struct QueueRow<'j> {
    pub entry: QueueEntry<'j>,
    pub reason: Option<String>,
    pub estimate: Estimate,
}

/// People see only the terms and partitions that tell jobs apart.
pub fn table<'a>(rows: Vec<QueueRow<'a>>, at: Time, zone: Tz) -> Table<'a> {
    let varies = |value: &dyn Fn(&QueueRow) -> Option<Cell>| {
        let mut values = rows.iter().filter_map(value);
        values.next().is_some_and(|first| values.any(|other| other != first))
    };
    let has_estimates = rows.iter().any(|row| row.estimate.earliest.is_some());
    let mut columns = vec![
        Column::data("job_id"),
        Column::text("job_label", "Job"),
        Column::text("user", "User"),
        Column::text("account", "Account"),
        Column::text("partition", "Partition").shown_if(varies(&|row| Some(row.entry.partition.into()))),
        Column::data("qos"),
        Column::text("place", "Place"),
        Column::new("waited_seconds", "Hours waited", Style::SecondsAsHours),
        Column::new("priority", "Priority", Style::Amount).shown_if(rows.iter().any(|row| row.entry.points.is_some())),
    ];
    for (term, heading) in
        Term::ALL.into_iter().zip(["Age", "Assoc", "Fairshare", "Size", "Part", "QOS", "TRES", "Nice"])
    {
        let name = if term == Term::Nice { "nice".into() } else { format!("{}_points", term.name()) };
        let is_telling = varies(&|row| Some(row.entry.points?[term].into()));
        columns.extend([Column::data(&name), Column::new("", heading, Style::Amount).shown_if(is_telling)]);
    }
    columns.extend([
        Column::text("reason", "Reason"),
        Column::text("estimated_start", "Likely start").shown_if(has_estimates),
        Column::data("earliest_start"),
        Column::data("latest_start"),
        Column::for_people("In hours").shown_if(has_estimates),
        Column::data("inferred"),
    ]);
    let cells = move |QueueRow { entry, reason, estimate }: QueueRow| {
        let job = entry.job();
        let mut cells = vec![
            job.queue_id().into(),
            entry.label().into(),
            (&job.ask.user).into(),
            (&job.ask.account).into(),
            entry.partition.into(),
            (&job.ask.qos).into(),
            entry.place.map(|place| place as i64).into(),
            (at - job.submit).into(),
            entry.points.map(|points| points.priority()).into(),
        ];
        for term in Term::ALL {
            let points = entry.points.map(|points| points[term]);
            let rounded = points.map(|points| if term == Term::Nice { job.nice } else { points.round() as i64 });
            cells.extend([if term == Term::Nice { rounded.into() } else { points.into() }, rounded.into()]);
        }
        cells.push(reason.into());
        cells.extend(
            [estimate.start, estimate.earliest, estimate.latest]
                .map(|time| time.map(|time| Cell::time(time, zone)).into()),
        );
        cells.extend([range(estimate, at).into(), Cell::Bool(job.is_nice_inferred)]);
        cells
    };
    Table::new(columns, rows.into_iter().map(cells))
}

/// The estimate's range, in hours from `at`.
pub fn range(estimate: Estimate, at: Time) -> Option<String> {
    let hours = |time: Time| Cell::Int(time - at).shown(Style::SecondsAsHours);
    let earliest = hours(estimate.earliest?);
    Some(
        estimate
            .latest
            .map_or_else(|| format!("{earliest} or more"), |latest| format!("{earliest} to {}", hours(latest))),
    )
}

pub fn inferred_note(rows: &[QueueRow]) -> Option<String> {
    let mut inferred = rows.iter().filter(|row| row.entry.job().is_nice_inferred);
    let first = inferred.next()?.entry.label();
    Some(format!(
        "nice is inferred for {}, such as {first}: the priority stored at submission was not what the weights give. \
         Site points, or a priority that an admin set, look the same",
        counted(1 + inferred.count(), "job")
    ))
}

/// People see only the rows that differ.
pub fn audit_table(compared: &[Compared], is_for_people: bool) -> Table<'_> {
    let columns = vec![
        Column::text("job_id", "Job"),
        Column::text("partition", "Partition"),
        Column::text("source", "From"),
        Column::new("slurm_priority", "Slurm", Style::Amount),
        Column::new("priority", "Ours", Style::Amount),
        Column::data("verdict"),
        Column::text("differing_terms", "Terms that differ (Slurm, ours)"),
    ];
    let cells = |one: &Compared| {
        let terms: Vec<String> =
            one.terms.iter().map(|(term, slurm, ours)| format!("{} {slurm}, {ours}", term.name())).collect();
        let verdict = if one.differs() {
            "differs"
        } else if one.agrees() {
            "match"
        } else {
            "unknown"
        };
        let source = if one.is_stored { "database" } else { "sprio" };
        vec![
            one.job_id.into(),
            one.partition.as_ref().into(),
            source.into(),
            one.slurm.into(),
            one.ours.into(),
            verdict.into(),
            terms.join("; ").into(),
        ]
    };
    Table::new(columns, compared.iter().filter(move |one| one.differs() || !is_for_people).map(cells))
}

/// A paragraph for each source that had any priorities.
pub fn audit_summary(compared: &[Compared]) -> String {
    let mut paragraphs = Vec::new();
    for is_stored in [false, true] {
        let own = || compared.iter().filter(|one| one.is_stored == is_stored);
        let (known, differing) =
            (own().filter(|one| one.ours.is_some()).count(), own().filter(|one| one.differs()).count());
        let [agreeing, of] =
            [own().filter(|one| one.agrees()).count(), known].map(|count| number::amount(count as f64));
        let mut text = match is_stored {
            true => format!(
                "Of {of} priorities that Slurm stored at submission in the last {RECENT_DAYS} days, {agreeing} are ours."
            ),
            false => format!("Of {of} priorities that sprio lists, {agreeing} are ours in every term."),
        };
        if own().count() > known {
            text += &format!(
                " It lists {} that the store does not have as waiting.",
                counted(own().count() - known, "other job")
            );
        }
        if own().any(|one| one.ours.is_some() && !one.agrees() && !one.differs()) {
            text += " Under the classic formulas, Slurm can price a new job from half-updated usage, so a difference within the weight of fairshare is no fault.";
        }
        if is_stored && differing > 0 {
            text += " The database has no nice value, site points or past weights, so any of those can be the cause.";
        }
        paragraphs.extend((own().count() > 0).then(|| prose::wrap(&text)));
    }
    if paragraphs.is_empty() { "No job waits, and none was submitted lately.".into() } else { paragraphs.join("\n") }
}
