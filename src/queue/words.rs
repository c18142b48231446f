//! The queue as a table, and our priorities beside Slurm's.

use std::collections::BTreeMap;

use chrono_tz::Tz;

use super::estimate::calibration::EstimateBasis;
use super::estimate::{Estimate, StartForecast};
use super::priority_audit::{Compared, RECENT_DAYS};
use crate::engine::queue::order::QueueEntry;
use crate::model::Text;
use crate::model::time::Time;
use crate::output::number::{self, counted};
use crate::output::prose;
use crate::output::table::{Cell, Style, Table};
use crate::policy::multifactor::Term;

pub struct QueueRow<'j> {
    pub entry: QueueEntry<'j>,
    pub reason: Option<Text>,
    /// `None` where no estimates were made.
    pub forecast: Option<StartForecast>,
}

impl QueueRow<'_> {
    pub fn estimate(&self) -> Option<Estimate> {
        self.forecast?.ok()
    }
}

const TERM_HEADINGS: [&str; Term::ALL.len()] =
    ["Age", "Assoc", "Fairshare", "Size", "Part", "QOS", "TRES", "Nice", "Unexplained"];

/// People see only the terms and partitions that tell jobs apart.
pub fn table<'a>(rows: &'a [QueueRow<'a>], at: Time, zone: Tz) -> Table<'a> {
    let varies = |value: &dyn Fn(&QueueRow) -> Option<Cell>| {
        let mut values = rows.iter().filter_map(value);
        values.next().is_some_and(|first| values.any(|other| other != first))
    };
    let mut table = Table::of(rows)
        .data("job_id", |row| row.entry.job().queue_id())
        .text("job_label", "Job", |row| row.entry.label())
        .text("user", "User", |row| row.entry.job().ask.user.as_str())
        .text("account", "Account", |row| row.entry.job().ask.account.as_str())
        .text("partition", "Partition", |row| row.entry.partition)
        .shown_if(varies(&|row| Some(row.entry.partition.into())))
        .data("qos", |row| row.entry.job().ask.qos.as_str())
        .text("place", "Place", |row| row.entry.place)
        .number("waited_seconds", "Hours waited", Style::SecondsAsHours, move |row| at - row.entry.job().submit)
        .number("priority", "Priority", Style::Amount, |row| row.entry.points.map(|points| points.priority()))
        .shown_if(rows.iter().any(|row| row.entry.points.is_some()));
    for (term, heading) in Term::ALL.into_iter().zip(TERM_HEADINGS) {
        let shown = move |row: &&QueueRow| {
            row.entry
                .points
                .map(|points| if term == Term::Nice { row.entry.job().ask.nice() } else { points[term].round() as i64 })
        };
        table = match term {
            Term::Nice => table.data("nice", shown),
            _ => table.data(&format!("{}_points", term.name()), move |row| row.entry.points.map(|points| points[term])),
        };
        table = table
            .number("", heading, Style::Amount, shown)
            .shown_if(varies(&|row| Some(row.entry.points?[term].into())));
    }
    let has_estimates = rows.iter().any(|row| row.estimate().is_some());
    table
        .text("reason", "Reason", |row| row.reason.as_ref())
        .text("estimated_start", "Likely start", move |row| row.estimate().map(|own| Cell::time(own.start, zone)))
        .shown_if(has_estimates)
        .data("earliest_start", move |row| row.estimate().map(|own| Cell::time(own.earliest, zone)))
        .data("latest_start", move |row| row.estimate().map(|own| Cell::time(own.latest, zone)))
        .for_people("In hours", move |row| row.estimate().map(|own| range(own, at)))
        .shown_if(has_estimates)
        .data("inferred", |row| row.entry.job().unexplained != 0)
        .data("estimated_from", |row| row.estimate().map(|own| own.basis.name()))
        .data("ranges_held", |row| row.estimate().and_then(|own| own.part_held))
        .data("no_estimate", |row| row.forecast.and_then(Result::err).map(|lack| lack.why()))
        .build()
}

/// The estimate's range, in hours from `at`.
fn range(estimate: Estimate, at: Time) -> String {
    let hours = |time: Time| Cell::Int(time - at).shown(Style::SecondsAsHours);
    format!("{} to {}", hours(estimate.earliest), hours(estimate.latest))
}

/// How often ranges like this one have held the start.
pub fn track_record(estimate: Estimate) -> String {
    match estimate.part_held {
        Some(part) => {
            format!("In the last weeks on this cluster, such a range held {:.0}% of the starts.", 100.0 * part)
        }
        None => "Too few jobs have waited on this cluster to tell how often such a range holds.".into(),
    }
}

/// How far to trust the estimates, and why some jobs have none. It is empty without estimates.
pub fn about_estimates(rows: &[QueueRow]) -> String {
    let mut sentences = Vec::from_iter(rows.iter().find_map(QueueRow::estimate).map(track_record));
    let from_waits =
        rows.iter().filter_map(QueueRow::estimate).filter(|own| own.basis == EstimateBasis::RecentWaits).count();
    if from_waits > 0 {
        sentences.push(format!(
            "For {}, the estimate is from recent waits, since a replay of the scheduler tells less.",
            counted(from_waits, "job")
        ));
    }
    let mut lacking = BTreeMap::<&str, Vec<Text>>::new();
    for row in rows {
        if let Some(Err(lack)) = row.forecast {
            lacking.entry(lack.why()).or_default().push(row.entry.label());
        }
    }
    for (why, labels) in lacking {
        let others = if labels.len() > 1 {
            format!(" and {} like it", counted(labels.len() - 1, "other"))
        } else {
            String::new()
        };
        sentences.push(format!("No start is estimated for job {}{others}, since {why}.", labels[0]));
    }
    prose::wrap(&sentences.join(" "))
}

pub fn unexplained_note(rows: &[QueueRow]) -> Option<String> {
    let mut odd = rows.iter().filter(|row| row.entry.job().unexplained != 0);
    let first = odd.next()?.entry.label();
    Some(format!(
        "for {}, such as {first}, Slurm's own figure for the priority is not what the weights give, and the difference \
         is kept as unexplained points. Options in a script, site points or an admin's priority can cause that",
        counted(1 + odd.count(), "job")
    ))
}

/// People see only the rows that differ.
pub fn audit_table(compared: &[Compared], is_for_people: bool) -> Table<'_> {
    let terms = |one: &&Compared| {
        let terms = one.terms.iter().map(|(term, slurm, ours)| format!("{} {slurm}, {ours}", term.name()));
        terms.collect::<Vec<_>>().join("; ")
    };
    Table::of(compared.iter().filter(move |one| one.differs() || !is_for_people))
        .text("job_id", "Job", |one| one.job_id)
        .text("partition", "Partition", |one| one.partition.as_ref())
        .text("source", "From", |one| if one.is_stored { "database" } else { "sprio" })
        .number("slurm_priority", "Slurm", Style::Amount, |one| one.slurm)
        .number("priority", "Ours", Style::Amount, |one| one.ours)
        .data("verdict", |one| match (one.differs(), one.agrees()) {
            (true, _) => "differs",
            (false, true) => "match",
            (false, false) => "unknown",
        })
        .text("differing_terms", "Terms that differ (Slurm, ours)", terms)
        .build()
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
