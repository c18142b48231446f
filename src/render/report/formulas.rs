//! The formulas side by side, and through time.

use super::chart::{self, Axis, PALETTE, Series, Shape};
use super::datasets::Datasets;
use super::factor_text;
use super::page::{Block, Item, Section};
use crate::analysis::report::Report;
use crate::analysis::report::origin::Origin;
use crate::analysis::report::trend::IN_FORCE;
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::Time;
use crate::model::tree::AssocIndex;
use crate::policy::formula::Formula;
use crate::render::table::{Cell, Column, Style, Table};

const MOST_BARS: usize = 8;
const MOST_TRENDS: usize = 8;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Result<Vec<Section>> {
    let Some(differences) = differences(report, datasets)? else { return Ok(Vec::new()) };
    let disputed = disputed(report);
    let meaning =
        |formula: &Formula| Item { tag: label(report, formula), text: formula.description(), ..Item::default() };
    let meanings = Block::Items(report.trend.formulas.iter().map(meaning).collect());
    let mut sections = vec![
        differences,
        Section::new("What does each measure?", "1 is first in the queue, 0 is last").half().with([meanings]),
        Section::new("Side by side", "Each account's factor under each formula")
            .with(datasets.show("formulas", table(report))),
    ];
    let links = datasets.keep("factors_by_day", by_day(report));
    for &assoc in disputed.iter().take(MOST_TRENDS) {
        let chart =
            chart::over_time(report.window, report.snapshot.cluster.zone, Axis::FACTOR, &trend_lines(report, assoc))?;
        sections.push(Section::new("Day by day", verdict(report, assoc)).half().with([Block::Chart(chart)]));
    }
    let rest = if disputed.len() > MOST_TRENDS {
        "The other accounts' charts are on their own pages"
    } else {
        "The numbers behind these charts"
    };
    sections.push(Section::new("", rest).with([links]));
    Ok(sections)
}

/// The accounts that have a factor, first those on which the formulas differ most.
fn disputed(report: &Report) -> Vec<AssocIndex> {
    let mut disputed: Vec<AssocIndex> =
        report.accounts().filter(|&assoc| report.trend.now(IN_FORCE, assoc).is_some()).collect();
    disputed.sort_by(|&a, &b| spread(report, b).total_cmp(&spread(report, a)));
    disputed
}

pub fn differences(report: &Report, datasets: &mut Datasets) -> Result<Option<Section>> {
    let shown: Vec<AssocIndex> = disputed(report).into_iter().take(MOST_BARS).collect();
    let Some(&first) = shown.first() else { return Ok(None) };
    let names: Vec<String> = shown.iter().map(|&assoc| report.name(assoc).to_string()).collect();
    let bars = |(index, formula): (usize, &Formula)| {
        let factors =
            shown.iter().enumerate().filter_map(|(row, &assoc)| Some((row, report.trend.now(index, assoc)?.middle())));
        Series::new(label(report, formula), PALETTE[index % PALETTE.len()], Shape::Bar, factors)
    };
    let chart =
        chart::by_name(&names, Axis::FACTOR, &report.trend.formulas.iter().enumerate().map(bars).collect::<Vec<_>>())?;
    let range_note = is_ranged(report, IN_FORCE)
        .then(|| Block::Aside("Fair Tree ranks users, not accounts: a bar shows the middle of their range.".into()));
    let section = Section::new("Where do the formulas differ most?", verdict(report, first)).half();
    Ok(Some(section.with([Block::Chart(chart)]).with(range_note).with([datasets.keep("formulas", table(report))])))
}

fn table<'a>(report: &'a Report) -> Table<'a> {
    let columns = [Column::text("account", "Account")].into_iter().chain(factor_columns(report)).collect();
    let row = |assoc| [account_cell(report, assoc)].into_iter().chain(factor_cells(report, assoc)).collect();
    Table::new(columns, report.accounts().map(row))
}

/// A line for each formula, or two where it gives a range.
pub fn trend_lines(report: &Report, assoc: AssocIndex) -> Vec<Series<Time>> {
    let mut lines = Vec::new();
    for (index, formula) in report.trend.formulas.iter().enumerate() {
        let (days, colour) = (report.trend.series(index, assoc), PALETTE[index % PALETTE.len()]);
        let name = label(report, formula);
        let line = |label: String, shape, end: fn(Spread) -> f64| {
            Series::new(label, colour, shape, days.clone().map(|(day, factor)| (day, end(factor))))
        };
        if days.clone().any(|(_, factor)| factor.lowest != factor.highest) {
            lines.push(line(format!("{name}, highest user"), Shape::Line, |factor| factor.highest));
            lines.push(line(format!("{name}, lowest user"), Shape::Dashed, |factor| factor.lowest));
        } else {
            lines.push(line(name, Shape::Line, Spread::middle));
        }
    }
    lines
}

fn others<'a>(report: &'a Report, assoc: AssocIndex) -> impl Iterator<Item = (&'a Formula, Spread)> {
    report
        .trend
        .formulas
        .iter()
        .enumerate()
        .skip(1)
        .filter_map(move |(index, formula)| Some((formula, report.trend.now(index, assoc)?)))
}

fn distance(report: &Report, assoc: AssocIndex, other: Spread) -> f64 {
    report.trend.now(IN_FORCE, assoc).map_or(0.0, |own| (own.middle() - other.middle()).abs())
}

fn spread(report: &Report, assoc: AssocIndex) -> f64 {
    others(report, assoc).map(|(_, factor)| distance(report, assoc, factor)).fold(0.0, f64::max)
}

fn verdict(report: &Report, assoc: AssocIndex) -> String {
    let own = report.trend.now(IN_FORCE, assoc).map(factor_text).unwrap_or_default();
    let furthest =
        others(report, assoc).max_by(|a, b| distance(report, assoc, a.1).total_cmp(&distance(report, assoc, b.1)));
    let other = furthest.map(|(formula, factor)| format!(", where {} gives {}", formula.name(), factor_text(factor)));
    format!("{} has {own} from {}{}", report.name(assoc), ranker(report), other.unwrap_or_default())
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

pub fn account_cell(report: &Report, assoc: AssocIndex) -> Cell {
    Cell::Nested(report.snapshot.tree[assoc].depth - 1, report.name(assoc).clone())
}

/// A column for each formula, and two for one that gives accounts only their users' range.
pub fn factor_columns(report: &Report) -> Vec<Column> {
    let columns = |(index, formula): (usize, &Formula)| {
        let (name, label) = (formula.name(), label(report, formula));
        let column = |name: &str, heading: &str| Column::new(name, heading, Style::ShortFactor);
        match is_ranged(report, index) {
            true => vec![
                column(&format!("{name}_lowest"), &format!("{label}, lowest user")),
                column(&format!("{name}_highest"), &format!("{label}, highest user")),
            ],
            false => vec![column(name, &label)],
        }
    };
    report.trend.formulas.iter().enumerate().flat_map(columns).collect()
}

pub fn factor_cells(report: &Report, assoc: AssocIndex) -> Vec<Cell> {
    let cells = |index| {
        let factor = report.trend.now(index, assoc);
        [factor.map(|factor| factor.lowest), factor.map(|factor| factor.highest)]
            .into_iter()
            .take(1 + usize::from(is_ranged(report, index)))
    };
    (0..report.trend.formulas.len()).flat_map(cells).map(Cell::from).collect()
}

fn is_ranged(report: &Report, formula: usize) -> bool {
    report.trend.formulas[formula].resolved(report.snapshot.settings) == Formula::FAIR_TREE
}

fn by_day<'a>(report: &'a Report) -> Table<'a> {
    let rows = report.accounts().flat_map(move |assoc| {
        report.trend.formulas.iter().enumerate().flat_map(move |(index, formula)| {
            let row = move |(time, factor): (Time, Spread)| {
                vec![
                    Cell::time(time, report.snapshot.cluster.zone),
                    report.name(assoc).into(),
                    formula.name().into(),
                    factor.lowest.into(),
                    factor.highest.into(),
                ]
            };
            report.trend.series(index, assoc).map(row)
        })
    });
    Table::new(["time", "account", "formula", "lowest", "highest"].map(Column::data).into(), rows)
}
