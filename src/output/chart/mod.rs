//! A chart as one value. `picture` has plotters draw it as a file, and `inline` lays it out for a page, where it
//! stretches to the screen's width while its text keeps its size.

mod inline;
mod names;
pub mod picture;
mod scale;
mod time;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use self::names::{NameRows, by_name};
use self::scale::Scale;
pub use self::time::{by_period, over_time};
use crate::model::time::Time;

/// Red, green and blue, as `0xRRGGBB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Colour(u32);

impl std::fmt::Display for Colour {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "#{:06x}", self.0)
    }
}

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub const PALETTE: [Colour; 6] =
    [Colour(0x0072b2), Colour(0xe69f00), Colour(0x009e73), Colour(0xcc79a7), Colour(0x56b4e9), Colour(0xd55e00)];
pub const GREY: Colour = Colour(0xa9b3bf);
pub const INK: Colour = Colour(0x1c2430);
const GRID: Colour = Colour(0xe8ecf1);
const WHITE: Colour = Colour(0xffffff);
/// In pixels, of a chart whose values go upwards.
const UPRIGHT_HEIGHT: f64 = 200.0;

/// A colour for each of a few things, given their ranks among all. The first ranks always have the same colours, so
/// that charts side by side agree.
pub fn colours(ranks: &[usize]) -> Vec<Colour> {
    let mut free = (0..PALETTE.len()).filter(|rank| !ranks.contains(rank)).map(|rank| PALETTE[rank]);
    ranks.iter().map(|&rank| PALETTE.get(rank).copied().or_else(|| free.next_back()).unwrap_or(GREY)).collect()
}

#[derive(Default)]
pub struct Chart {
    /// What the values are.
    pub title: String,
    /// In pixels, on a page.
    height: f64,
    /// The value at the end of the axis of values.
    pub top: f64,
    across: Vec<Tick>,
    /// What the bottom axis measures, where `title` does not say it.
    across_title: String,
    up: Vec<Tick>,
    /// A few words to the right of each row.
    remarks: Vec<Tick>,
    shapes: Vec<Shape>,
    pub legend: Vec<LegendEntry>,
    /// The first is that of the readings' labels.
    pub headings: Vec<Heading>,
    /// All of the chart's numbers, whether or not they are drawn.
    pub readings: Vec<ChartRow>,
    /// Says how many of the rows or series are drawn, unless all are.
    pub omission: Option<String>,
}

/// A point of the plot, from its left and its bottom edge, as parts of its width and its height.
type Spot = (f64, f64);

/// A label on an axis.
#[derive(Clone)]
struct Tick {
    /// How far along the axis it is, from 0 to 1.
    part: f64,
    text: String,
    /// A date's year, which goes on a second line.
    year: String,
    /// A line crosses the plot here.
    is_ruled: bool,
    /// A narrow plot leaves it out.
    is_minor: bool,
}

impl Tick {
    fn new(part: f64, text: &str) -> Self {
        Self { part, text: one_line(text), year: String::new(), is_ruled: true, is_minor: false }
    }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

enum Shape {
    Line { spots: Vec<Spot>, colour: Colour, is_dashed: bool },
    Bar { corners: [Spot; 2], colour: Colour },
    Dot { spot: Spot, colour: Colour },
}

impl Shape {
    fn line(spots: impl IntoIterator<Item = Spot>, colour: Colour) -> Self {
        Self::Line { spots: spots.into_iter().collect(), colour, is_dashed: false }
    }
}

pub struct LegendEntry {
    pub label: String,
    pub colour: Colour,
    pub shape: SeriesShape,
}

pub struct Heading {
    pub text: String,
    /// Its series is drawn only when a reader picks it.
    pub is_on_request: bool,
}

impl From<&str> for Heading {
    fn from(text: &str) -> Self {
        Self { text: text.into(), is_on_request: false }
    }
}

/// One row of a chart's numbers.
pub struct ChartRow {
    /// Where it is in the chart, in percent from the left and from the top. With neither, it is not drawn.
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
    /// There is no colour left for it, so a page draws it only when a reader picks it.
    OnRequest,
}

impl SeriesShape {
    /// A class of the style sheet.
    pub fn class(self) -> &'static str {
        match self {
            Self::Line | Self::Step | Self::OnRequest => "line",
            Self::Dashed => "dashed",
            Self::Bar => "bar",
            Self::Mark => "mark",
            Self::Dot => "dot",
        }
    }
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

    pub fn total(&self) -> f64 {
        self.points.iter().map(|(_, value)| value).sum()
    }
}

/// Gives the largest of `all` a colour each, by their order, and leaves the others to be drawn on request. The bars
/// among those, and any without a label, are added up as "other".
pub fn largest_in_colour(mut all: Vec<Series<Time>>) -> Vec<Series<Time>> {
    let mut ranks: Vec<usize> = (0..all.len()).filter(|&rank| !all[rank].label.is_empty()).collect();
    ranks.retain(|&rank| !all[rank].points.is_empty());
    ranks.sort_by_cached_key(|&rank| Reverse(all[rank].total().to_bits()));
    ranks.truncate(PALETTE.len());
    ranks.sort();
    for (&rank, colour) in ranks.iter().zip(colours(&ranks)) {
        all[rank].colour = colour;
    }
    let (mut drawn, mut on_request, mut other) = (Vec::new(), Vec::new(), BTreeMap::<Time, f64>::new());
    for (rank, series) in all.into_iter().enumerate() {
        if ranks.contains(&rank) {
            drawn.push(series);
            continue;
        }
        if series.shape == SeriesShape::Bar {
            series.points.iter().for_each(|&(time, value)| *other.entry(time).or_default() += value);
        }
        if !series.label.is_empty() && !series.points.is_empty() {
            on_request.push(Series { shape: SeriesShape::OnRequest, ..series });
        }
    }
    drawn.push(Series::new("other", GREY, SeriesShape::Bar, other));
    drawn.extend(on_request);
    drawn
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
    /// It has a heading for each of `series`, after `first_heading`, and nothing drawn yet.
    fn new<X>(title: &str, first_heading: &str, series: &[&Series<X>]) -> Self {
        let headings = vec![first_heading.into()];
        let mut chart = Self { title: title.into(), height: UPRIGHT_HEIGHT, headings, ..Self::default() };
        for &Series { ref label, colour, shape, .. } in series.iter().copied() {
            let is_on_request = shape == SeriesShape::OnRequest;
            chart.headings.push(Heading { text: if label.is_empty() { title } else { label }.into(), is_on_request });
            if !label.is_empty() && !is_on_request {
                chart.legend.push(LegendEntry { label: one_line(label), colour, shape });
            }
        }
        chart
    }
}

fn with_points<X>(series: &[Series<X>]) -> Vec<&Series<X>> {
    series.iter().filter(|series| !series.points.is_empty()).collect()
}

/// A part of a whole, as a percentage with one decimal.
fn percent(part: f64) -> f64 {
    (1000.0 * part).round() / 10.0
}

/// `names` are those of the points, in their order.
pub fn scatter(names: &[String], x: Axis, y: Axis, series: &Series<f64>) -> Chart {
    let across = Scale::new(x, series.points.iter().map(|point| point.0));
    let up = Scale::new(y, series.points.iter().map(|point| point.1));
    let mut chart = Chart {
        across: across.ticks_across(),
        across_title: x.title.into(),
        up: up.ticks(),
        headings: ["Name", x.title, y.title].map(Heading::from).into(),
        ..Chart::new(y.title, "", &[series])
    };
    for (name, &(x, y)) in names.iter().zip(&series.points) {
        let spot = (across.part(x), up.part(y));
        chart.shapes.push(Shape::Dot { spot, colour: series.colour });
        chart.readings.push(ChartRow {
            x: Some(percent(spot.0)),
            y: Some(percent(1.0 - spot.1)),
            label: name.clone(),
            values: vec![across.shown(x), up.shown(y)],
        });
    }
    chart.readings.sort_by(|a, b| a.x.partial_cmp(&b.x).unwrap_or(std::cmp::Ordering::Equal));
    chart
}
