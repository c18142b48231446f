//! The formulas side by side, and through time. They are compared by their factors, and by the order that those give.

use super::datasets::Datasets;
use super::factor_text;
use super::page::{Block, Item, Section};
use crate::model::error::excerpt;
use crate::model::spread::Spread;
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
const MOST_TRENDS: usize = 6;
/// A smaller change of place does not show in two decimals.
const LEAST_MOVE: f64 = 0.005;
const PLACE: Axis = Axis { title: "Place among users, from 0 (last) to 1 (first)", at_least: 1.0 };

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let mut sections = differences(report, datasets);
    if sections.is_empty() {
        return sections;
    }
    let meaning = |formula: &Formula| Item {
        tag: label(report, formula),
        text: excerpt(&formula.description()).into(),
        ..Item::default()
    };
    let meanings = Block::Items(report.trend.formulas.iter().map(meaning).collect());
    sections.extend([
        Section::new("What does each measure?", "Each has a scale of its own").half().with([meanings]),
        Section::new("Side by side", "Each account's factor, and its users' mean place, under each formula")
            .with(datasets.show("formulas", table(report))),
    ]);
    let over_time = |axis, assoc, value: Measure| {
        chart::over_time(report.window, report.snapshot.cluster.zone, axis, &lines(report, assoc, value)).into()
    };
    for (assoc, _) in by_gap(report, factor_gap).into_iter().take(MOST_TRENDS) {
        let section = Section::new("Factors over time", factor_verdict(report, assoc));
        sections.push(section.half().with([over_time(Axis::FACTOR, assoc, factor)]));
    }
    for (assoc, _) in by_gap(report, place_gap).into_iter().take_while(|(_, gap)| *gap >= LEAST_MOVE).take(MOST_TRENDS)
    {
        let section = Section::new("Places over time", verdict(report, assoc));
        sections.push(section.half().with([over_time(Axis { title: "Place (1 is first)", ..PLACE }, assoc, place)]));
    }
    sections.push(Section::new("", "Every account's factors and places over time").with([datasets.link_long(BY_DAY)]));
    sections
}

/// A factor or a place, given a day, a formula and an account.
type Measure = fn(&Report, usize, usize, AssocIndex) -> Option<f64>;

/// The accounts that have users, the one with the largest `gap` first.
fn by_gap(report: &Report, gap: fn(&Report, AssocIndex) -> f64) -> Vec<(AssocIndex, f64)> {
    let with_users = report.accounts().filter(|&assoc| place_now(report, IN_FORCE, assoc).is_some());
    let mut gaps: Vec<(AssocIndex, f64)> = with_users.map(|assoc| (assoc, gap(report, assoc))).collect();
    gaps.sort_by(|a, b| b.1.total_cmp(&a.1));
    gaps
}

fn place_gap(report: &Report, assoc: AssocIndex) -> f64 {
    furthest(report, assoc).map_or(0.0, |(_, places)| distance(places))
}

fn factor_gap(report: &Report, assoc: AssocIndex) -> f64 {
    furthest_factor(report, assoc).map_or(0.0, |(_, factors)| distance(factors.map(Spread::middle)))
}

/// Where the factors differ most and, unless every formula gives the same order, where the places do.
pub fn differences(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let (factors, places) = (by_gap(report, factor_gap), by_gap(report, place_gap));
    let Some((&(by_factor, _), &(by_place, largest_move))) = factors.first().zip(places.first()) else {
        return Vec::new();
    };
    let mut remarks = Vec::new();
    if largest_move < LEAST_MOVE && furthest_factor(report, by_factor).is_some() {
        remarks.extend([
            match largest_move < 1e-9 {
                true => "Every formula puts the accounts in the same order.",
                false => "No formula moves an account's place by as much as 0.01.",
            },
            "The factors still decide how much fairshare counts against a job's age, its size and the rest of its priority.",
        ]);
    }
    if (0..report.trend.formulas.len()).any(|formula| is_ranged(report, formula)) {
        remarks.push(
            "Fair Tree gives accounts no factor, so its bar ends midway between their users' lowest and highest.",
        );
    }
    let mut sections = vec![
        Section::new("Where do the factors differ most?", factor_verdict(report, by_factor))
            .half()
            .with([bars(report, &factors, Axis::FACTOR, factor)])
            .with((!remarks.is_empty()).then(|| Block::Aside(remarks.join(" "))))
            .with([datasets.keep("formulas", table(report))]),
    ];
    if largest_move >= LEAST_MOVE {
        let meaning = "A bar is the mean place of the account's users. Users to whom a formula gives no factor keep \
                       their places, and the others trade theirs.";
        let section = Section::new("Where does the order differ most?", verdict(report, by_place)).half();
        sections.push(section.with([bars(report, &places, PLACE, place), Block::Aside(meaning.into())]));
    }
    sections
}

fn bars(report: &Report, accounts: &[(AssocIndex, f64)], axis: Axis, value: Measure) -> Block {
    let names: Vec<String> = accounts.iter().map(|&(assoc, _)| report.name(assoc).to_string()).collect();
    let mut series = Vec::new();
    for (index, formula) in report.trend.formulas.iter().enumerate() {
        let values = accounts.iter().map(|&(assoc, _)| value(report, report.trend.today(), index, assoc));
        let points = values.enumerate().filter_map(|(row, value)| Some((row, value?)));
        series.push(Series::new(label(report, formula), PALETTE[index % PALETTE.len()], SeriesShape::Bar, points));
    }
    chart::by_name(NameRows::first(MOST_BARS, &names), axis, &series).into()
}

fn factor(report: &Report, day: usize, formula: usize, assoc: AssocIndex) -> Option<f64> {
    report.trend.factor(day, formula, assoc).map(Spread::middle)
}

/// The formula whose factor for the account is furthest from the one in force, with both factors.
fn furthest_factor<'a>(report: &'a Report, assoc: AssocIndex) -> Option<(&'a Formula, [Spread; 2])> {
    let (trend, in_force) = (&report.trend, report.trend.now(IN_FORCE, assoc)?);
    let others = trend.formulas.iter().enumerate().skip(1).rev();
    let others = others.filter_map(|(index, formula)| Some((formula, [in_force, trend.now(index, assoc)?])));
    others.max_by(|a, b| distance(a.1.map(Spread::middle)).total_cmp(&distance(b.1.map(Spread::middle))))
}

fn factor_verdict(report: &Report, assoc: AssocIndex) -> String {
    let (name, ranker) = (report.name(assoc), ranker(report));
    match furthest_factor(report, assoc).map(|(formula, factors)| (formula, factors.map(factor_text))) {
        Some((_, [own, other])) if own == other => format!("Every formula that gives {name} a factor gives {own}"),
        Some((formula, [own, other])) => {
            format!("{ranker} gives {name} {own}, where {} would give {other}", formula.name())
        }
        None => format!("Only {ranker} gives {name} a factor"),
    }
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

fn lines(report: &Report, assoc: AssocIndex, value: Measure) -> Vec<Series<Time>> {
    let line = |(index, formula): (usize, &Formula)| {
        let days = report.trend.instants.iter().enumerate();
        let points = days.filter_map(|(day, &time)| Some((time, value(report, day, index, assoc)?)));
        Series::new(label(report, formula), PALETTE[index % PALETTE.len()], SeriesShape::Line, points)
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

/// For an account that some formula moves.
fn verdict(report: &Report, assoc: AssocIndex) -> String {
    let Some((formula, [own, other])) = furthest(report, assoc) else { return String::new() };
    let moves = if other > own { "rise" } else { "fall" };
    format!("Under {}, {} would {moves} from place {own:.2} to {other:.2}", formula.name(), report.name(assoc))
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
