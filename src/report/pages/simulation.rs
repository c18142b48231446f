//! A simulation on one page, for a committee.

use askama::Template;

use super::page::{Block, Page, Section};
use crate::model::error::{ErrorContext, Result};
use crate::model::time::HOUR;
use crate::output::chart::picture::{MOST_ROWS, Panel, Picture};
use crate::output::chart::{self, Axis, Chart, GREY, INK, NameRows, PALETTE, Series, SeriesShape};
use crate::queue::simulate::groups::{JobGroup, mean_waits};
use crate::queue::simulate::words::CAVEAT;
use crate::queue::simulate::{self, Played, Simulation};

/// The charts show the groups that the changes move most.
const MOST_BARS: usize = 12;

pub fn page(simulation: &Simulation) -> Result<String> {
    let mut sections = Vec::new();
    for changed in &simulation.changed {
        let chart = waits_chart(simulation, Some(changed), MOST_BARS).into();
        sections.push(
            Section::new("Who would wait longer?", simulate::words::verdict(simulation, changed)).half().with([chart]),
        );
    }
    if let Some((budgets, more)) = simulate::budget_words::excerpt(simulation) {
        let mut verdicts = simulation.changed.iter().filter_map(|it| simulate::budget_words::verdict(simulation, it));
        let answer = verdicts.next().filter(|_| simulation.changed.len() == 1);
        let answer = answer.unwrap_or_else(|| "Each at the end of its period, or of the window".into());
        let section = Section::new("What would become of the budgets?", answer);
        sections.push(section.with([Block::from(budgets)]).with(more.map(Block::Aside)));
    }
    let trust = Section::new("Can we trust it?", simulate::words::trust(simulation)).half();
    let place = if simulate::words::is_poor(simulation) { 0 } else { sections.len() };
    sections.insert(place, trust.with([waits_chart(simulation, None, MOST_BARS).into(), Block::Aside(CAVEAT.into())]));
    let overall = Section::new("What about the cluster as a whole?", "Waits and utilisation over all jobs")
        .with([Block::from(simulate::words::overall(simulation))]);
    let casualties = simulate::words::casualties(simulation).into_iter().map(Block::Paragraph);
    sections.push(overall.with(casualties).with([Block::Aside(simulate::words::starving(simulation))]));
    let figures = Section::new("What are the figures?", "Mean waits from eligibility, in hours")
        .with([Block::from(simulate::words::table(simulation))]);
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
pub fn picture(simulation: &Simulation) -> Picture {
    let mut panels = Vec::new();
    for changed in &simulation.changed {
        let chart = waits_chart(simulation, Some(changed), MOST_ROWS);
        panels.push(Panel { text: simulate::words::verdict(simulation, changed), chart });
    }
    panels.push(Panel { text: simulate::words::trust(simulation), chart: waits_chart(simulation, None, MOST_ROWS) });
    Picture { heading: simulate::words::caption(simulation), panels }
}

/// The replay with no change, beside the one with `changed` or else beside what happened.
fn waits_chart(simulation: &Simulation, changed: Option<&Played>, most: usize) -> Chart {
    let mut rows: Vec<(usize, &JobGroup, [f64; 2])> = Vec::new();
    for (place, group) in simulation.groups.iter().enumerate() {
        let pair = match changed {
            Some(played) => played.difference(place).map(|it| [it.without, it.with]),
            None => mean_waits([&simulation.baseline.outcome, &simulation.actual], &group.jobs),
        };
        rows.push((place, group, pair.map_or([f64::NAN; 2], |pair| pair.map(|mean| mean / HOUR as f64))));
    }
    let weight = |(_, group, [a, b]): &(usize, &JobGroup, [f64; 2])| {
        if changed.is_some() { (a - b).abs() } else { group.jobs.len() as f64 }
    };
    if rows.len() > most {
        rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    let bars = |label: &str, colour, side: usize| {
        Series::new(label, colour, SeriesShape::Bar, rows.iter().map(|(.., pair)| pair[side]).enumerate())
    };
    let mut series = vec![bars("Replayed with no change", GREY, 0)];
    if let Some(played) = changed {
        series.push(bars(&format!("With {}", played.label), PALETTE[0], 1));
        let ends = rows.iter().enumerate().filter_map(|(row, (place, _, [without, _]))| {
            let (low, high) = played.difference(*place)?.range?;
            Some([low, high].map(|end| (row, (without + end / HOUR as f64).max(0.0))))
        });
        series.push(Series::new("Its range", INK, SeriesShape::Mark, ends.flatten()));
    } else {
        series.push(bars("What happened", PALETTE[1], 1));
    }
    let names: Vec<String> = rows.iter().map(|(_, group, _)| group.names.join(" ")).collect();
    chart::by_name(NameRows::first(most, &names), Axis::of("Mean wait in hours"), &series)
}
