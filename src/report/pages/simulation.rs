//! A simulation on one page, for a committee.

use askama::Template;

use super::page::{Block, Page, Section};
use crate::model::error::{ErrorContext, Result};
use crate::model::time::HOUR;
use crate::output::chart::picture::{MOST_ROWS, Panel, Picture};
use crate::output::chart::{self, Axis, Chart, GREY, INK, NameRows, PALETTE, Series, SeriesShape};
use crate::queue::simulate::groups::{GroupBy, JobGroup};
use crate::queue::simulate::words::CAVEAT;
use crate::queue::simulate::{self, Played, Simulation};

/// The charts show the groups that the changes move most.
const MOST_BARS: usize = 12;

pub fn page(simulation: &Simulation, by: &[GroupBy]) -> Result<String> {
    let mut sections = Vec::new();
    for changed in &simulation.changed {
        let chart = waits_chart(simulation, by, Some(changed), MOST_BARS).into();
        sections.push(
            Section::new("Who would wait longer?", simulate::words::verdict(simulation, by, changed))
                .half()
                .with([chart]),
        );
    }
    let trust = Section::new("Can we trust it?", simulate::words::trust(simulation, by)).half();
    sections.push(trust.with([waits_chart(simulation, by, None, MOST_BARS).into(), Block::Aside(CAVEAT.into())]));
    let overall = Section::new("What about the cluster as a whole?", "Waits and utilisation over all jobs")
        .with([Block::from(simulate::words::overall(simulation))]);
    let casualties = simulate::words::casualties(simulation).into_iter().map(Block::Paragraph);
    sections.push(overall.with(casualties).with([Block::Aside(simulate::words::starving(simulation))]));
    let figures = Section::new("What are the figures?", "Mean waits from eligibility, in hours")
        .with([Block::from(simulate::words::table(simulation, by))]);
    sections.push(
        figures
            .with(simulate::words::range_method(simulation).map(Block::Aside))
            .with(simulation.notes.iter().map(Block::note)),
    );
    if !simulation.gaps.is_empty() {
        let gaps =
            Section::new("What does the replay leave out?", "Each thing, with the part of the jobs that it touches");
        sections.push(gaps.with([Block::from(simulate::words::gaps(simulation))]));
    }
    let (title, stamp) =
        (format!("Who would wait on {}", simulation.data.cluster.name), simulate::words::caption(simulation) + ".");
    Page { title, stamp, sections, ..Page::default() }.render().context(|| "cannot lay out the page")
}

/// The page's charts, with their verdicts.
pub fn picture(simulation: &Simulation, by: &[GroupBy]) -> Picture {
    let mut panels = Vec::new();
    for changed in &simulation.changed {
        let chart = waits_chart(simulation, by, Some(changed), MOST_ROWS);
        panels.push(Panel { text: simulate::words::verdict(simulation, by, changed), chart });
    }
    panels.push(Panel {
        text: simulate::words::trust(simulation, by),
        chart: waits_chart(simulation, by, None, MOST_ROWS),
    });
    Picture { heading: simulate::words::caption(simulation), panels }
}

/// The replay with no change, beside the one with `changed` or else beside what happened.
fn waits_chart(simulation: &Simulation, by: &[GroupBy], changed: Option<&Played>, most: usize) -> Chart {
    let (baseline, other) =
        (&simulation.baseline.outcomes[0], changed.map_or(&simulation.actual, |played| &played.outcomes[0]));
    let hours = |outcome, group: &JobGroup| {
        simulation.waits(outcome, &group.jobs).mean.map_or(f64::NAN, |mean| mean / HOUR as f64)
    };
    let mut rows: Vec<(JobGroup, [f64; 2])> = Vec::new();
    for group in simulation.groups(by) {
        let pair = [hours(baseline, &group), hours(other, &group)];
        rows.push((group, pair));
    }
    let weight = |(group, [a, b]): &(JobGroup, [f64; 2])| {
        if changed.is_some() { (a - b).abs() } else { group.jobs.len() as f64 }
    };
    if rows.len() > most {
        rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    let bars = |label: &str, colour, side: usize| {
        Series::new(label, colour, SeriesShape::Bar, rows.iter().map(|(_, pair)| pair[side]).enumerate())
    };
    let mut series = vec![bars("Replayed with no change", GREY, 0)];
    if let Some(played) = changed {
        series.push(bars(&format!("With {}", played.label), PALETTE[0], 1));
        let ends = rows.iter().enumerate().filter_map(|(row, (group, [without, _]))| {
            let (low, high) = simulation.difference(played, &group.jobs)?.range?;
            Some([low, high].map(|end| (row, (without + end / HOUR as f64).max(0.0))))
        });
        series.push(Series::new("Its range", INK, SeriesShape::Mark, ends.flatten()));
    } else {
        series.push(bars("What happened", PALETTE[1], 1));
    }
    let names: Vec<String> = rows.iter().map(|(group, _)| group.names.join(" ")).collect();
    chart::by_name(NameRows::first(most, &names), Axis::of("Mean wait in hours"), &series)
}
