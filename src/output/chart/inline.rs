//! A chart laid out for a page, which `reports/chart.html` writes as SVG.

use askama::Template;

use super::{Chart, Colour, GREY, GRID, Shape, Spot, Tick, percent};

/// The plot's width in a saved file. On a page it stretches.
const WIDTH: f64 = 600.0;
const LINE_OF_TEXT: f64 = 16.0;
/// The width of an average letter, in pixels.
const LETTER: f64 = 7.4;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct InlineSvg {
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
enum Pen {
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
    is_minor: bool,
    text: String,
}

fn tenths(number: f64) -> f64 {
    (10.0 * number).round() / 10.0
}

/// The room that the widest of these labels takes.
fn room(ticks: &[Tick]) -> f64 {
    let letters = ticks.iter().map(|tick| textwrap::core::display_width(&tick.text)).max().unwrap_or(0);
    (12.0 + LETTER * letters as f64).round()
}

impl Chart {
    pub fn inline_svg(&self) -> InlineSvg {
        let mut svg = InlineSvg {
            height: self.height,
            left: room(&self.up),
            right: room(&self.remarks).max(22.0),
            below: 0.0,
            paths: Vec::new(),
            dots: Vec::new(),
            labels: Vec::new(),
        };
        let rule = |tick: &Tick| if tick.part == 0.0 { GREY } else { GRID };
        for tick in &self.up {
            if tick.is_ruled {
                svg.path(&[(0.0, tick.part), (1.0, tick.part)], rule(tick), Pen::Thin);
            }
            svg.label_beside(tick, 0.0, -6.0, "end");
        }
        for tick in &self.across {
            svg.path(&[(tick.part, 0.0), (tick.part, 1.0)], rule(tick), Pen::Thin);
            svg.label_below(tick.part, 1.0, &tick.text, tick.is_minor);
            svg.label_below(tick.part, 2.0, &tick.year, tick.is_minor);
        }
        svg.label_below(0.5, 2.0, &self.across_title, false);
        self.remarks.iter().for_each(|tick| svg.label_beside(tick, 100.0, 8.0, "start"));
        for shape in &self.shapes {
            match *shape {
                Shape::Line { ref spots, colour, is_dashed } => {
                    svg.path(spots, colour, if is_dashed { Pen::Dashed } else { Pen::Solid });
                }
                Shape::Bar { corners: [(left, top), (right, bottom)], colour } => {
                    svg.path(&[(left, top), (right, top), (right, bottom), (left, bottom)], colour, Pen::Fill);
                }
                Shape::Dot { spot: (x, y), colour } => svg.dots.push((percent(x), svg.down(y), colour)),
            }
        }
        svg
    }
}

impl InlineSvg {
    /// The pixels from the plot's top to a part of its height.
    fn down(&self, part: f64) -> f64 {
        tenths((1.0 - part) * self.height)
    }

    fn path(&mut self, spots: &[Spot], colour: Colour, pen: Pen) {
        let corner = |&(x, y): &Spot| format!("{} {}", tenths(x * WIDTH), self.down(y));
        let steps = format!("M{}", spots.iter().map(corner).collect::<Vec<_>>().join(" "));
        match self.paths.last_mut().filter(|last| (last.colour, last.pen) == (colour, pen)) {
            Some(last) => last.steps += &steps,
            None => self.paths.push(Path { steps, colour, pen }),
        }
    }

    fn label_beside(&mut self, tick: &Tick, x: f64, shift: f64, anchor: &'static str) {
        let y = tenths(self.down(tick.part) + 4.0);
        self.labels.push(Label { x, shift, y, anchor, is_minor: false, text: tick.text.clone() });
    }

    /// `line` counts from 1.
    fn label_below(&mut self, part: f64, line: f64, text: &str, is_minor: bool) {
        if !text.is_empty() {
            self.below = self.below.max(LINE_OF_TEXT * line + 6.0);
            let y = self.height + LINE_OF_TEXT * line;
            self.labels.push(Label { x: percent(part), shift: 0.0, y, anchor: "middle", is_minor, text: text.into() });
        }
    }
}
