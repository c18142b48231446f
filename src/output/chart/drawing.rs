//! The shapes and labels of one chart, which `reports/chart.html` writes as SVG.

use askama::Template;

use super::scale::Scale;
use super::{Colour, GREY};
use crate::model::error::{ErrorContext, Result};

const GRID: Colour = "#e8ecf1";
/// The plot's width in a saved file. On a page it stretches.
const WIDTH: f64 = 600.0;
const UPRIGHT_HEIGHT: f64 = 200.0;
const LINE_OF_TEXT: f64 = 16.0;
/// The width of an average letter, in pixels.
const LETTER: f64 = 7.4;

/// A point of the plot, from its left and its top edge, as parts of its width and its height.
pub type Spot = (f64, f64);

/// Where a label goes. Each number is a part of the plot's width or height.
pub enum LabelPlace {
    Left(f64),
    Right(f64),
    /// On the first or a later line under the plot.
    Below(f64, u8),
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Drawing {
    height: f64,
    /// The room for labels, in pixels.
    left: f64,
    right: f64,
    below: f64,
    paths: Vec<Path>,
    dots: Vec<(f64, f64, Colour)>,
    labels: Vec<Label>,
}

struct Path {
    steps: String,
    colour: Colour,
    pen: Pen,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pen {
    Fill,
    Thin,
    Solid,
    Dashed,
}

struct Label {
    /// In percent of the width, and then a shift in pixels.
    x: f64,
    shift: f64,
    y: f64,
    anchor: &'static str,
    /// A narrow plot leaves it out.
    is_minor: bool,
    text: String,
}

/// A part of a whole, as a percentage with few digits.
pub fn percent(part: f64) -> f64 {
    tenths(100.0 * part)
}

fn tenths(number: f64) -> f64 {
    (10.0 * number).round() / 10.0
}

impl Drawing {
    pub fn new(height: f64) -> Self {
        Self { height, left: 4.0, right: 22.0, below: 0.0, paths: Vec::new(), dots: Vec::new(), labels: Vec::new() }
    }

    /// A plot with `scale` up its left side.
    pub fn upright(scale: &Scale) -> Self {
        let mut drawing = Self::new(UPRIGHT_HEIGHT);
        for (part, text) in scale.ticks() {
            let y = 1.0 - part;
            drawing.line([(0.0, y), (1.0, y)], if part == 0.0 { GREY } else { GRID }, Pen::Thin);
            drawing.label(LabelPlace::Left(y), &text);
        }
        drawing
    }

    /// Puts `scale` along the bottom.
    pub fn rule_across(&mut self, scale: &Scale) {
        for (index, (x, text)) in scale.ticks().into_iter().enumerate() {
            self.tick(x, &[text], index % 2 == 1);
        }
    }

    /// A line up the plot, with lines of text under it.
    pub fn tick(&mut self, x: f64, lines: &[String], is_minor: bool) {
        self.line([(x, 0.0), (x, 1.0)], if x == 0.0 { GREY } else { GRID }, Pen::Thin);
        for (line, text) in (0..).zip(lines) {
            self.label(LabelPlace::Below(x, line), text).is_minor = is_minor;
        }
    }

    pub fn line(&mut self, spots: impl IntoIterator<Item = Spot>, colour: Colour, pen: Pen) {
        let corner = |(x, y): Spot| format!("{} {}", tenths(x * WIDTH), tenths(y * self.height));
        let steps = format!("M{}", spots.into_iter().map(corner).collect::<Vec<_>>().join(" "));
        match self.paths.last_mut().filter(|last| (last.colour, last.pen) == (colour, pen)) {
            Some(last) => last.steps += &steps,
            None => self.paths.push(Path { steps, colour, pen }),
        }
    }

    pub fn bar(&mut self, (left, top): Spot, (right, bottom): Spot, colour: Colour) {
        self.line([(left, top), (right, top), (right, bottom), (left, bottom)], colour, Pen::Fill);
    }

    pub fn dot(&mut self, (x, y): Spot, colour: Colour) {
        self.dots.push((percent(x), tenths(y * self.height), colour));
    }

    pub fn text(&mut self, place: LabelPlace, text: &str) {
        self.label(place, text);
    }

    fn label(&mut self, place: LabelPlace, text: &str) -> &mut Label {
        let room = (12.0 + LETTER * textwrap::core::display_width(text) as f64).round();
        let beside = |y: f64| y * self.height + 4.0;
        let (x, shift, y, anchor) = match place {
            LabelPlace::Left(y) => {
                self.left = self.left.max(room);
                (0.0, -6.0, beside(y), "end")
            }
            LabelPlace::Right(y) => {
                self.right = self.right.max(room);
                (1.0, 8.0, beside(y), "start")
            }
            LabelPlace::Below(x, line) => {
                let down = LINE_OF_TEXT * f64::from(line + 1);
                self.below = self.below.max(down + 6.0);
                (x, 0.0, self.height + down, "middle")
            }
        };
        let text = text.replace(char::is_control, " ");
        self.labels.push_mut(Label { x: percent(x), shift, y: tenths(y), anchor, is_minor: false, text })
    }

    pub fn svg(&self) -> Result<String> {
        self.render().context(|| "cannot draw a chart")
    }
}
