//! Charts as SVG. Legends are left to the page, where they can wrap.

use std::ops::Range;

use chrono_tz::Tz;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::model::error::{Context, Result};
use crate::model::time::{DAY, Time, Window};

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub const PALETTE: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0xd5, 0x5e, 0x00),
];
pub const GREY: RGBColor = RGBColor(0xa9, 0xb3, 0xbf);
pub const INK: RGBColor = RGBColor(0x1c, 0x24, 0x30);
const SOFT: RGBColor = RGBColor(0x56, 0x61, 0x70);
const GRID: RGBColor = RGBColor(0xe8, 0xec, 0xf1);
const WIDTH: u32 = 520;
const HEIGHT: u32 = 260;
const LONGEST_LABEL: usize = 20;

pub struct Chart {
    pub svg: String,
    pub legend: Vec<Key>,
}

pub struct Key {
    pub label: String,
    pub colour: String,
    /// A class of the style sheet.
    pub shape: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Line,
    Dashed,
    /// Over time, bars are one day wide and stack. Across names, they stand side by side.
    Bar,
    /// A stroke across the other axis.
    Mark,
    Dot,
}

/// `X` is a time, the index of a name, or a number.
pub struct Series<X> {
    /// Empty to stay out of the legend.
    pub label: String,
    pub colour: RGBColor,
    pub shape: Shape,
    pub points: Vec<(X, f64)>,
}

impl<X> Series<X> {
    pub fn new(
        label: impl Into<String>,
        colour: RGBColor,
        shape: Shape,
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

    fn range(self, values: impl Iterator<Item = f64>) -> Range<f64> {
        let top = values.fold(self.at_least, f64::max);
        0.0..if top > 0.0 { top * 1.03 } else { 1.0 }
    }
}

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Labeller<'a> = &'a dyn Fn(&f64) -> String;
type Drawn = std::result::Result<(), Box<dyn std::error::Error>>;

fn font() -> TextStyle<'static> {
    ("sans-serif", 15).into_font().color(&SOFT)
}

fn tick(value: &f64) -> String {
    match value.abs() {
        size if size >= 1e6 => format!("{}M", (value / 1e4).round() / 100.0),
        size if size >= 1e3 => format!("{}k", (value / 10.0).round() / 100.0),
        _ => ((value * 1e6).round() / 1e6).to_string(),
    }
}

struct Frame<'a> {
    height: u32,
    label_width: u32,
    x: (Range<f64>, &'a str, Labeller<'a>),
    /// Without a title, the axis is one of names, which the caller draws.
    y: (Range<f64>, &'a str),
}

impl Frame<'_> {
    fn draw<X>(
        self,
        series: &[Series<X>],
        content: impl FnOnce(&mut Plot, &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Drawn,
    ) -> Result<Chart> {
        let mut svg = String::new();
        let draw = |svg: &mut String| -> Drawn {
            let area = SVGBackend::with_string(svg, (WIDTH, self.height)).into_drawing_area();
            let mut builder = ChartBuilder::on(&area);
            builder.margin_top(8).margin_right(22).x_label_area_size(42).y_label_area_size(self.label_width);
            let mut plot = builder.build_cartesian_2d(self.x.0.clone(), self.y.0.clone())?;
            let mut mesh = plot.configure_mesh();
            mesh.max_light_lines(0).bold_line_style(GRID).axis_style(GREY).label_style(font()).axis_desc_style(font());
            mesh.x_labels(7)
                .x_label_formatter(self.x.2)
                .x_desc(self.x.1)
                .y_labels(6)
                .y_label_formatter(&tick)
                .y_desc(self.y.1);
            if self.y.1.is_empty() {
                mesh.disable_y_mesh().disable_y_axis();
            }
            mesh.draw()?;
            content(&mut plot, &area)?;
            Ok(area.present()?)
        };
        draw(&mut svg).context(|| "cannot draw a chart")?;
        let key = |series: &Series<X>| Key {
            label: series.label.clone(),
            colour: format!("#{:02x}{:02x}{:02x}", series.colour.0, series.colour.1, series.colour.2),
            shape: ["line", "dashed", "bar", "mark", "dot"][series.shape as usize],
        };
        Ok(Chart {
            svg,
            legend: series
                .iter()
                .filter(|series| !series.label.is_empty() && !series.points.is_empty())
                .map(key)
                .collect(),
        })
    }
}

/// Lines, stacked daily bars and marked instants over `window`.
pub fn over_time(window: Window, zone: Tz, y: Axis, series: &[Series<Time>]) -> Result<Chart> {
    // Local days, so that whole numbers fall on midnight.
    let days = |time: Time| time.local(zone).naive_local().and_utc().timestamp() as f64 / DAY as f64;
    let mut stacks = std::collections::BTreeMap::<Time, f64>::new();
    let bars = series.iter().filter(|series| series.shape == Shape::Bar).flat_map(|series| &series.points);
    bars.for_each(|(day, amount)| *stacks.entry(*day).or_default() += amount);
    let heights = series
        .iter()
        .flat_map(|series| &series.points)
        .map(|(_, y)| *y)
        .chain(std::mem::take(&mut stacks).into_values());
    let (x, y_range) = (days(window.from)..days(window.to).max(days(window.from) + 1.0), y.range(heights));
    let form = if x.end - x.start > 400.0 { "%b %Y" } else { "%-d %b" };
    let date = |day: &f64| match (day - day.round()).abs() < 1e-6 {
        true => Time(day.round() as i64 * DAY).local(Tz::UTC).format(form).to_string(),
        false => String::new(),
    };
    let (top, title) = (y_range.end, format!("Date ({zone})"));
    Frame { height: HEIGHT, label_width: 68, x: (x, &title, &date), y: (y_range, y.title) }.draw(series, |plot, _| {
        for series in series {
            let points = series.points.iter().map(|&(time, y)| (days(time), y));
            let stroke = series.colour.stroke_width(2);
            match series.shape {
                Shape::Line | Shape::Dot => {
                    plot.draw_series(LineSeries::new(points, stroke).point_size(if series.points.len() == 1 {
                        3
                    } else {
                        0
                    }))
                }
                Shape::Dashed => plot.draw_series(DashedLineSeries::new(points, 6, 5, stroke)),
                Shape::Mark => plot.draw_series(points.map(|(x, _)| PathElement::new([(x, 0.0), (x, top)], stroke))),
                Shape::Bar => plot.draw_series(series.points.iter().map(|&(day, amount)| {
                    let stack = stacks.entry(day).or_default();
                    *stack += amount;
                    Rectangle::new(
                        [(days(day) + 0.08, *stack - amount), (days(day) + 0.92, *stack)],
                        series.colour.filled(),
                    )
                })),
            }?;
        }
        Ok(())
    })
}

/// Horizontal bars and marks, one group for each name, the first on top.
pub fn by_name(names: &[String], x: Axis, series: &[Series<usize>]) -> Result<Chart> {
    let shortened = |name: &String| match name.chars().count() > LONGEST_LABEL {
        true => name.chars().take(LONGEST_LABEL - 1).chain(['…']).collect(),
        false => name.clone(),
    };
    let names: Vec<String> = names.iter().map(shortened).map(|name| name.replace(char::is_control, " ")).collect();
    let bars = series.iter().filter(|series| series.shape == Shape::Bar).count().max(1);
    let frame = Frame {
        height: 52 + names.len().max(1) as u32 * (14 + 9 * bars as u32),
        label_width: 16 + 7 * names.iter().map(|name| name.chars().count() as u32 + 1).max().unwrap_or(0),
        x: (x.range(series.iter().flat_map(|series| &series.points).map(|(_, x)| *x)), x.title, &tick),
        y: (-(names.len().max(1) as f64)..0.0, ""),
    };
    frame.draw(series, |plot, area| {
        let thickness = 0.72 / bars as f64;
        for (place, series) in series.iter().enumerate() {
            let points = series.points.iter().map(|&(row, x)| (x, -(row as f64)));
            // A bar of nothing still shows where it is.
            let (above, sliver) = (0.14 + thickness * place as f64, plot.x_range().end / 300.0);
            match series.shape {
                Shape::Bar => plot.draw_series(points.map(|(x, y)| {
                    Rectangle::new([(0.0, y - above), (x.max(sliver), y - above - thickness)], series.colour.filled())
                })),
                Shape::Dot => {
                    plot.draw_series(points.map(|(x, y)| Circle::new((x, y - 0.5), 4, series.colour.filled())))
                }
                _ => plot.draw_series(
                    points
                        .map(|(x, y)| PathElement::new([(x, y - 0.02), (x, y - 0.98)], series.colour.stroke_width(2))),
                ),
            }?;
        }
        for (row, name) in names.iter().enumerate() {
            let (left, middle) = plot.backend_coord(&(0.0, -0.5 - row as f64));
            area.draw_text(name, &font().color(&INK).pos(Pos::new(HPos::Right, VPos::Center)), (left - 8, middle))?;
        }
        Ok(())
    })
}

pub fn scatter(x: Axis, y: Axis, series: &[Series<f64>]) -> Result<Chart> {
    let points = || series.iter().flat_map(|series| &series.points);
    let (x_range, y_range) = (x.range(points().map(|point| point.0)), y.range(points().map(|point| point.1)));
    Frame { height: HEIGHT, label_width: 68, x: (x_range, x.title, &tick), y: (y_range, y.title) }.draw(
        series,
        |plot, _| {
            for series in series {
                plot.draw_series(
                    series.points.iter().map(|&point| Circle::new(point, 4, series.colour.mix(0.7).filled())),
                )?;
            }
            Ok(())
        },
    )
}
