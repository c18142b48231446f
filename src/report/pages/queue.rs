//! What orders the queue.

use super::datasets::Datasets;
use super::page::{Block, Section};
use crate::output::chart::{self, Axis, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::counted;
use crate::queue::waits::words::weights;
use crate::report::Report;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let Some(influences) = &report.influences else { return Vec::new() };
    let parts = influences.terms.iter().map(|one| 100.0 * one.of_spread).enumerate();
    let series = [Series::new("of the spread", PALETTE[0], SeriesShape::Bar, parts)];
    let [from, to] =
        [influences.window.from, influences.window.to].map(|time| time.spoken(report.snapshot.cluster.zone));
    let method = format!(
        "From {} of a job that started and one that then waited for the same nodes, between {from} and {to}. A term decides a \
         pair if the two would be in the other order without it.",
        counted(influences.pairs, "pair")
    );
    let answer = Section::new("What orders the queue?", weights::answer(influences));
    if influences.terms.is_empty() {
        return vec![answer];
    }
    let chart = chart::by_name(NameRows::all(&weights::names(influences)), Axis::of("Percent of the spread"), &series);
    let table = datasets.show("priority_terms", weights::table(influences));
    vec![
        answer.half().with([chart.into(), Block::Aside(method)]),
        Section::new("What does each weight decide?", "The terms of the priority, among jobs that competed")
            .half()
            .with(table),
    ]
}
