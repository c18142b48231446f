//! Waits as prose, tables and findings.

pub mod job;
pub mod json;
mod outlook;
pub mod own_jobs;
pub mod versus;
pub mod weights;

use super::Obstacle;
use crate::model::run::Run;
use crate::model::time::{DAY, HOUR, MINUTE};
use crate::model::tres::{CPU, GPU, NODE, Tres};
use crate::output::number::{amount, counted};
use crate::output::prose::grid;
use crate::output::table::{Style, Table};
use crate::policy::multifactor::{Points, Term};
use crate::queue::limits::words::naming::quantity;

/// A table of two priorities has a row for this many terms, and one for the rest.
const MOST_TERMS: usize = 3;

/// `2 days 18 hours`, `3 hours 5 minutes`, `40 seconds`
fn length(seconds: i64) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let Some(place) = units.iter().position(|(unit, _)| seconds >= *unit) else {
        return counted(seconds.max(0) as usize, "second");
    };
    let (unit, name) = units[place];
    let rest =
        units.get(place + 1).map(|&(small, name)| (seconds % unit / small, name)).filter(|(count, _)| *count > 0);
    let rest = rest.map(|(count, name)| format!(" {}", counted(count as usize, name)));
    counted((seconds / unit) as usize, name) + &rest.unwrap_or_default()
}

/// `128 CPUs on 4 nodes for up to 1 day`
fn request(run: &Run) -> String {
    let tres = Tres::from_stored(if run.tres_req.is_empty() { &run.tres_alloc } else { &run.tres_req });
    let cpus = tres.get(CPU).or(run.cpus_req).map_or("an unknown number of CPUs".into(), |cpus| quantity(CPU, cpus));
    let parts = [
        (tres.count(GPU) > 0).then(|| format!(" and {}", quantity(GPU, tres.count(GPU)))),
        (tres.count(NODE) > 1).then(|| format!(" on {}", quantity(NODE, tres.count(NODE)))),
        run.time_limit_seconds.map(|seconds| format!(" for up to {}", length(seconds))),
    ];
    cpus + &String::from_iter(parts.into_iter().flatten())
}

fn term_name(term: Term) -> &'static str {
    match term {
        Term::Qos => "QOS",
        Term::Tres => "TRES",
        Term::Size => "job size",
        Term::Unexplained => "unexplained points",
        _ => term.name(),
    }
}

/// ` because of a hold`, or a sentence's end that says that the cause is not known.
fn because_of(obstacles: &[Obstacle]) -> String {
    let words = |obstacle: &Obstacle| match obstacle {
        Obstacle::Hold => "a hold",
        Obstacle::Dependency => "a dependency",
        Obstacle::BeginTime => "its begin time",
        Obstacle::Requeue => "the delay after a requeue",
        Obstacle::Throttle => "its array's limit on running tasks",
        Obstacle::Reservation => "its reservation",
    };
    match obstacles {
        [] => "; the records do not say whether a hold, a dependency or a begin time was the cause".into(),
        _ => format!(" because of {}", obstacles.iter().map(words).collect::<Vec<_>>().join(" or ")),
    }
}

/// Two priorities side by side, by the terms in which they differ most. `remark` gives a few words on a term.
fn side_by_side(headings: [&str; 2], both: [Points; 2], remark: impl Fn(Term) -> String) -> String {
    let gap = |term: Term| (both[0][term] - both[1][term]).abs();
    let mut terms: Vec<Term> = Term::ALL.into_iter().filter(|&term| gap(term) >= 0.5).collect();
    terms.sort_by(|&a, &b| gap(b).total_cmp(&gap(a)));
    terms.truncate(MOST_TERMS);
    let mut rows: Vec<_> =
        terms.iter().map(|&term| (term_name(term), both.map(|points| points[term]), remark(term))).collect();
    let rest = both.map(|points| points.sum() - terms.iter().map(|&term| points[term]).sum::<f64>());
    rows.extend(rest.iter().any(|points| points.abs() >= 0.5).then(|| ("all else", rest, String::new())));
    let table = Table::of(rows)
        .for_people("", |(name, ..)| *name)
        .number("", headings[0], Style::Amount, |(_, points, _)| points[0].round())
        .number("", headings[1], Style::Amount, |(_, points, _)| points[1].round())
        .for_people("", |(.., remark)| remark.clone());
    if terms.is_empty() { String::new() } else { grid(table.build()) }
}

fn whole(number: i64) -> String {
    amount(number as f64)
}

fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_length_has_its_two_largest_units() {
        let lengths = [0, 60, 3_659, 11_100, 86_400, 237_700].map(super::length);
        assert_eq!(lengths, ["0 seconds", "1 minute", "1 hour", "3 hours 5 minutes", "1 day", "2 days 18 hours"]);
    }
}
