//! Charts as SVG, each with a table of its numbers from which the page reads values off.
//!
//! A chart stretches to the width of the screen while its text keeps its size, which a charting library's picture of
//! fixed proportions cannot do. Titles and legends are left to the page, where they can wrap.

mod drawing;
mod names;
mod scale;
mod time;

use self::drawing::{Drawing, LabelPlace};
pub use self::names::{by_name, by_name_with_remarks};
use self::scale::Scale;
pub use self::time::{by_period, over_time};
use crate::model::error::Result;

pub type Colour = &'static str;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub const PALETTE: [Colour; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
pub const GREY: Colour = "#a9b3bf";
pub const INK: Colour = "#1c2430";

/// A colour for each of a few things, given their ranks among all. The first ranks always have the same colours, so
/// that charts side by side agree.
pub fn colours(ranks: &[usize]) -> Vec<Colour> {
    let mut free = (0..PALETTE.len()).filter(|rank| !ranks.contains(rank)).map(|rank| PALETTE[rank]);
    ranks.iter().map(|&rank| PALETTE.get(rank).copied().or_else(|| free.next_back()).unwrap_or(GREY)).collect()
}

pub struct Chart {
    /// What the values are.
    pub title: String,
    pub svg: String,
    pub legend: Vec<LegendEntry>,
    /// The first is that of the readings' labels.
    pub headings: Vec<String>,
    pub readings: Vec<ChartRow>,
}

pub struct LegendEntry {
    pub label: String,
    pub colour: Colour,
    /// A class of the style sheet.
    pub shape: &'static str,
}

/// One row of a chart's numbers.
pub struct ChartRow {
    /// Where it is in the chart, in percent from the left and from the top. One of the two is enough.
    pub x: Option<f64>,
    pub y: Option<f64>,
    pub label: String,
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SeriesShape {
    Line,
    Dashed,
    /// Over time, bars are a day or a period wide, and stack. Across names, they stand side by side.
    Bar,
    /// A stroke across the other axis.
    Mark,
    Dot,
    /// A level that holds for a day or a period.
    Step,
}

/// `X` is a time, the index of a name, or a number.
pub struct Series<X> {
    /// Empty to stay out of the legend.
    pub label: String,
    pub colour: Colour,
    pub shape: SeriesShape,
    pub points: Vec<(X, f64)>,
}

impl<X> Series<X> {
    pub fn new(
        label: impl Into<String>,
        colour: Colour,
        shape: SeriesShape,
        points: impl IntoIterator<Item = (X, f64)>,
    ) -> Self {
        Self { label: label.into(), colour, shape, points: points.into_iter().filter(|(_, y)| y.is_finite()).collect() }
    }
}

/// A numeric axis, which starts at 0.
#[derive(Debug, Clone, Copy)]
pub struct Axis<'a> {
    pub title: &'a str,
    /// It reaches this, or further if the data does.
    pub at_least: f64,
}

impl<'a> Axis<'a> {
    pub const FACTOR: Self = Self { title: "Fairshare factor", at_least: 1.0 };

    pub fn of(title: &'a str) -> Self {
        Self { title, at_least: 0.0 }
    }

    pub fn percent(title: &'a str) -> Self {
        Self { title, at_least: 100.0 }
    }
}

impl Chart {
    /// It has a heading for each of `series`, after `first_heading`, and no readings yet.
    fn new<X>(drawing: &Drawing, title: &str, first_heading: &str, series: &[&Series<X>]) -> Result<Self> {
        let mut chart = Self {
            title: title.into(),
            svg: drawing.svg()?,
            legend: Vec::new(),
            headings: vec![first_heading.into()],
            readings: Vec::new(),
        };
        for Series { label, colour, shape, .. } in series {
            chart.headings.push(if label.is_empty() { title.into() } else { label.clone() });
            if !label.is_empty() {
                let shape = ["line", "dashed", "bar", "mark", "dot", "line"][*shape as usize];
                chart.legend.push(LegendEntry { label: label.clone(), colour, shape });
            }
        }
        Ok(chart)
    }
}

fn with_points<X>(series: &[Series<X>]) -> Vec<&Series<X>> {
    series.iter().filter(|series| !series.points.is_empty()).collect()
}

/// `names` are those of the points, in the order of each series.
pub fn scatter(names: &[String], x: Axis, y: Axis, series: &[Series<f64>]) -> Result<Chart> {
    let points = || series.iter().flat_map(|series| &series.points);
    let across = Scale::new(x, points().map(|point| point.0));
    let up = Scale::new(y, points().map(|point| point.1));
    let mut drawing = Drawing::upright(&up);
    drawing.rule_across(&across);
    drawing.text(LabelPlace::Below(0.5, 1), x.title);
    let mut readings = Vec::new();
    for series in series {
        for (index, &(x, y)) in series.points.iter().enumerate() {
            let spot = (across.part(x), 1.0 - up.part(y));
            drawing.dot(spot, series.colour);
            readings.push(ChartRow {
                x: Some(drawing::percent(spot.0)),
                y: Some(drawing::percent(spot.1)),
                label: names.get(index).unwrap_or(&series.label).clone(),
                values: vec![across.shown(x), up.shown(y)],
            });
        }
    }
    readings.sort_by(|a, b| a.x.partial_cmp(&b.x).unwrap_or(std::cmp::Ordering::Equal));
    let headings = ["Name", x.title, y.title].map(String::from).into();
    Ok(Chart { headings, readings, ..Chart::new(&drawing, y.title, "", &with_points(series))? })
}
