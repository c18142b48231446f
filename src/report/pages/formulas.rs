//! The formulas side by side, and through time. They are compared by the places that they give, not by their factors.

use super::datasets::Datasets;
use super::page::{Block, Item, Section};
use crate::model::error::excerpt;
use crate::model::time::Time;
use crate::model::tree::AssocIndex;
use crate::output::chart::{self, Axis, NameRows, PALETTE, Series, SeriesShape};
use crate::output::columns::TableBuilder;
use crate::output::table::{Cell, Style, Table};
use crate::policy::formula::Formula;
use crate::report::Report;
use crate::report::origin::Origin;
use crate::report::trend::IN_FORCE;

pub const BY_DAY: &str = "factors_by_day";
const MOST_BARS: usize = 8;
const MOST_TRENDS: usize = 8;
/// A smaller change of place does not show in two decimals.
const LEAST_MOVE: f64 = 0.005;
const PLACE: Axis = Axis { title: "Place among users, from 0 (last) to 1 (first)", at_least: 1.0 };

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let Some(differences) = differences(report, datasets) else { return Vec::new() };
    let disputed = disputed(report);
    let meaning = |formula: &Formula| Item {
        tag: label(report, formula),
        text: excerpt(&formula.description()).into(),
        ..Item::default()
    };
    let meanings = Block::Items(report.trend.formulas.iter().map(meaning).collect());
    let mut sections = vec![
        differences,
        Section::new("What does each measure?", "Each has a scale of its own, so compare places, not factors")
            .half()
            .with([meanings]),
        Section::new("Side by side", "Each account's factor, and its users' mean place, under each formula")
            .with(datasets.show("formulas", table(report))),
    ];
    let links = datasets.link_long(BY_DAY);
    for &assoc in disputed.iter().take(MOST_TRENDS) {
        let chart = chart::over_time(
            report.window,
            report.snapshot.cluster.zone,
            Axis { title: "Place (1 is first)", ..PLACE },
            &place_lines(report, assoc),
        );
        sections.push(Section::new("Over time", verdict(report, assoc)).half().with([chart.into()]));
    }
    sections.push(Section::new("", "Every account's factors and places over time").with([links]));
    sections
}

/// The accounts that have users, first those whose place differs most between the formulas.
fn disputed(report: &Report) -> Vec<AssocIndex> {
    let mut disputed: Vec<(AssocIndex, f64)> = report
        .accounts()
        .filter(|&assoc| place_now(report, IN_FORCE, assoc).is_some())
        .map(|assoc| (assoc, furthest(report, assoc).map_or(0.0, |(_, places)| distance(places))))
        .collect();
    disputed.sort_by(|a, b| b.1.total_cmp(&a.1));
    disputed.into_iter().map(|(assoc, _)| assoc).collect()
}

pub fn differences(report: &Report, datasets: &mut Datasets) -> Option<Section> {
    let shown: Vec<AssocIndex> = disputed(report).into_iter().take(MOST_BARS).collect();
    let &first = shown.first()?;
    let names: Vec<String> = shown.iter().map(|&assoc| report.name(assoc).to_string()).collect();
    let bars = |(index, formula): (usize, &Formula)| {
        let places = shown.iter().enumerate().filter_map(|(row, &assoc)| Some((row, place_now(report, index, assoc)?)));
        Series::new(label(report, formula), PALETTE[index % PALETTE.len()], SeriesShape::Bar, places)
    };
    let chart = chart::by_name(
        NameRows::all(&names),
        PLACE,
        &report.trend.formulas.iter().enumerate().map(bars).collect::<Vec<_>>(),
    );
    let meaning = "A bar is the mean place of the account's users. Users to whom a formula gives no factor keep their \
                   places, and the others trade theirs.";
    let is_same = furthest(report, first).is_some_and(|(_, places)| distance(places) < LEAST_MOVE);
    let answer = if is_same {
        "Nowhere: every formula puts the accounts in the same order".into()
    } else {
        verdict(report, first)
    };
    let section = Section::new("Where do the formulas differ most?", answer).half();
    Some(section.with([chart.into(), Block::Aside(meaning.into()), datasets.keep("formulas", table(report))]))
}

fn table<'a>(report: &'a Report) -> Table<'a> {
    let mut table = factors(report).data("cluster", |_| &report.snapshot.cluster.name);
    for (index, formula) in report.trend.formulas.iter().enumerate() {
        let (name, heading) = (format!("{}_place", formula.name()), format!("{}, place", label(report, formula)));
        table = table.number(&name, &heading, Style::ShortFactor, move |&assoc| place_now(report, index, assoc));
    }
    table.build()
}

fn place(report: &Report, day: usize, formula: usize, assoc: AssocIndex) -> Option<f64> {
    report.trend.places(day, formula, assoc).map(|[_, own]| own)
}

fn place_now(report: &Report, formula: usize, assoc: AssocIndex) -> Option<f64> {
    place(report, report.trend.today(), formula, assoc)
}

fn place_lines(report: &Report, assoc: AssocIndex) -> Vec<Series<Time>> {
    let line = |(index, formula): (usize, &Formula)| {
        let days = report.trend.instants.iter().enumerate();
        let places = days.filter_map(|(day, &time)| Some((time, place(report, day, index, assoc)?)));
        Series::new(label(report, formula), PALETTE[index % PALETTE.len()], SeriesShape::Line, places)
    };
    report.trend.formulas.iter().enumerate().map(line).collect()
}

fn distance([in_force, other]: [f64; 2]) -> f64 {
    (in_force - other).abs()
}

/// The formula that would move the account most, with its place under the formula in force and under that one.
fn furthest<'a>(report: &'a Report, assoc: AssocIndex) -> Option<(&'a Formula, [f64; 2])> {
    let trend = &report.trend;
    let others = trend.formulas.iter().enumerate().skip(1).rev();
    let others = others.filter_map(|(index, formula)| Some((formula, trend.places(trend.today(), index, assoc)?)));
    others.max_by(|a, b| distance(a.1).total_cmp(&distance(b.1)))
}

fn verdict(report: &Report, assoc: AssocIndex) -> String {
    let (name, ranker) = (report.name(assoc), ranker(report));
    match furthest(report, assoc) {
        Some((formula, places)) if distance(places) >= LEAST_MOVE => {
            let [own, other] = places;
            let moves = if other > own { "rise" } else { "fall" };
            format!("Under {}, {name} would {moves} from place {own:.2} to {other:.2}", formula.name())
        }
        Some(_) => format!("Every formula gives {name} the place that {ranker} gives it"),
        None => format!("Only {ranker} gives {name} a place"),
    }
}

/// What pages call a formula. Data files keep its name, in which `slurm` stands for the one in force anywhere.
pub fn label(report: &Report, formula: &Formula) -> String {
    match report.origin {
        Origin::Slurm => formula.name().into(),
        Origin::Pbs | Origin::Trace => formula.resolved(report.snapshot.settings).name().into(),
    }
}

/// What the factors in force are said to come from.
pub fn ranker(report: &Report) -> String {
    match report.origin {
        Origin::Slurm | Origin::Pbs => report.snapshot.settings.scheduler().into(),
        Origin::Trace => label(report, &Formula::Slurm),
    }
}

/// Begins a table of all accounts, indented as in the tree.
pub fn accounts<'a>(report: &'a Report) -> TableBuilder<'a, AssocIndex> {
    Table::of(report.accounts()).text("account", "Account", |&assoc| {
        Cell::Nested(report.snapshot.tree[assoc].depth - 1, report.name(assoc).clone())
    })
}

/// The same with a column for each formula, and two for one that gives accounts only their users' range.
pub fn factors<'a>(report: &'a Report) -> TableBuilder<'a, AssocIndex> {
    let mut table = accounts(report);
    for (index, formula) in report.trend.formulas.iter().enumerate() {
        let (name, label) = (formula.name(), label(report, formula));
        let lowest = move |&assoc: &AssocIndex| report.trend.now(index, assoc).map(|factor| factor.lowest);
        let highest = move |&assoc: &AssocIndex| report.trend.now(index, assoc).map(|factor| factor.highest);
        table = match is_ranged(report, index) {
            true => table
                .number(&format!("{name}_lowest"), &format!("{label}, lowest user"), Style::ShortFactor, lowest)
                .number(&format!("{name}_highest"), &format!("{label}, highest user"), Style::ShortFactor, highest),
            false => table.number(name, &label, Style::ShortFactor, lowest),
        };
    }
    table
}

fn is_ranged(report: &Report, formula: usize) -> bool {
    report.trend.formulas[formula].resolved(report.snapshot.settings) == Formula::FAIR_TREE
}

pub fn by_day<'a>(report: &'a Report) -> Table<'a> {
    let (trend, cluster) = (&report.trend, report.snapshot.cluster);
    let times: Vec<Cell> = trend.instants.iter().map(|&time| Cell::time(time, cluster.zone)).collect();
    let rows_of = move |assoc: AssocIndex| {
        let mut rows = Vec::new();
        for formula in 0..trend.formulas.len() {
            for day in 0..trend.instants.len() {
                rows.extend(trend.factor(day, formula, assoc).map(|factor| (assoc, formula, day, factor)));
            }
        }
        rows
    };
    Table::of(report.accounts().flat_map(rows_of))
        .data("time", move |&(_, _, day, _)| times[day].clone())
        .data("account", |&(assoc, ..)| report.name(assoc))
        .data("formula", |&(_, formula, ..)| trend.formulas[formula].name())
        .data("lowest", |(.., factor)| factor.lowest)
        .data("highest", |(.., factor)| factor.highest)
        .data("cluster", |_| &cluster.name)
        .data("place", |&(assoc, formula, day, _)| place(report, day, formula, assoc))
        .build()
}
