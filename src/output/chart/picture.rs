//! Charts under a heading, drawn by plotters as PNG or SVG.

use std::ops::Range;

use image::ImageEncoder;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Chart, Colour, GREY, GRID, INK, LegendEntry, SeriesShape, Shape, Tick, one_line};
use crate::model::error::{Error, ErrorContext, Result};

/// A chart of names has at most this many rows in a picture.
pub const MOST_ROWS: usize = 30;
/// A picture has this many pixels for each one of a page, so that it stays sharp on a slide.
const ZOOM: i32 = 2;
const WIDTH: i32 = 800 * ZOOM;
const MARGIN: i32 = 16 * ZOOM;
const LINE_OF_TEXT: i32 = 20 * ZOOM;
const FONT: &str = "sans-serif";
const TEXT_SIZE: i32 = 15 * ZOOM;
const HEADING_SIZE: i32 = 20 * ZOOM;
/// The room for the sample before a label of the legend.
const SAMPLE: i32 = 22 * ZOOM;
const SOFT_INK: Colour = Colour(0x566170);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PictureFormat {
    Png,
    Svg,
}

pub struct Picture {
    pub heading: String,
    /// One above the other.
    pub panels: Vec<Panel>,
}

pub struct Panel {
    /// What the chart shows, beyond its own title. It may be empty.
    pub text: String,
    pub chart: Chart,
}

type Area<Backend> = DrawingArea<Backend, Shift>;
type Drawn<Backend> = std::result::Result<(), DrawingAreaErrorKind<<Backend as DrawingBackend>::ErrorType>>;

impl Picture {
    pub fn encode(&self, format: PictureFormat) -> Result<Vec<u8>> {
        let failure = || "cannot draw the picture";
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| Error::new(failure()))?;
        let heading = lines(&self.heading, HEADING_SIZE);
        let layouts: Vec<PanelLayout> = self.panels.iter().map(PanelLayout::new).collect();
        let height = heading_height(&heading) + layouts.iter().map(PanelLayout::height).sum::<i32>();
        let size = (WIDTH as u32, height as u32);
        if format == PictureFormat::Svg {
            let mut svg = String::new();
            draw(SVGBackend::with_string(&mut svg, size).into_drawing_area(), &heading, &layouts).context(failure)?;
            return Ok(svg.into_bytes());
        }
        let (mut pixels, mut png) = (vec![0; 3 * (WIDTH * height) as usize], Vec::new());
        draw(BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area(), &heading, &layouts).context(failure)?;
        let encoder = image::codecs::png::PngEncoder::new(&mut png);
        encoder.write_image(&pixels, size.0, size.1, image::ColorType::Rgb8).context(failure)?;
        Ok(png)
    }
}

fn heading_height(heading: &[String]) -> i32 {
    MARGIN + heading.len() as i32 * HEADING_SIZE * 5 / 4
}

fn draw<Backend: DrawingBackend>(whole: Area<Backend>, heading: &[String], panels: &[PanelLayout]) -> Drawn<Backend> {
    whole.fill(&WHITE)?;
    for (index, line) in (0..).zip(heading) {
        whole.draw_text(line, &style(HEADING_SIZE, INK), (MARGIN, MARGIN + (2 * index + 1) * HEADING_SIZE * 5 / 8))?;
    }
    let mut top = heading_height(heading);
    for panel in panels {
        panel.draw(&whole.clone().shrink((0, top), (WIDTH, panel.height())))?;
        top += panel.height();
    }
    whole.present()
}

struct PanelLayout<'a> {
    chart: &'a Chart,
    /// The lines above the chart.
    text: Vec<String>,
    /// Each entry with its distance from the left, and its line.
    legend: Vec<(&'a LegendEntry, i32, i32)>,
}

impl<'a> PanelLayout<'a> {
    fn new(Panel { text, chart }: &'a Panel) -> Self {
        let title = format!("{}. {}", chart.title, chart.omission.as_deref().unwrap_or_default());
        let text = [text.as_str(), title.trim_end_matches(['.', ' '])].map(|text| lines(text, TEXT_SIZE)).concat();
        let (mut legend, mut left, mut line) = (Vec::new(), MARGIN, 0);
        for entry in &chart.legend {
            let width = SAMPLE + text_width(&entry.label) + MARGIN;
            if left > MARGIN && left + width > WIDTH {
                (left, line) = (MARGIN, line + 1);
            }
            legend.push((entry, left, line));
            left += width;
        }
        Self { chart, text, legend }
    }

    fn above(&self) -> i32 {
        (self.text.len() as i32 + 1) * LINE_OF_TEXT
    }

    fn below(&self) -> i32 {
        self.legend.last().map_or(0, |(.., line)| line + 1) * LINE_OF_TEXT + MARGIN
    }

    fn height(&self) -> i32 {
        self.above() + self.chart.height as i32 * ZOOM + LINE_OF_TEXT * 3 / 2 + self.below()
    }

    fn draw<Backend: DrawingBackend>(&self, area: &Area<Backend>) -> Drawn<Backend> {
        for (index, line) in (0..).zip(&self.text) {
            area.draw_text(line, &style(TEXT_SIZE, SOFT_INK), (MARGIN, index * LINE_OF_TEXT + LINE_OF_TEXT * 3 / 4))?;
        }
        draw_chart(&area.margin(self.above(), self.below(), MARGIN, MARGIN), self.chart)?;
        for &(entry, left, line) in &self.legend {
            let middle = self.height() - self.below() + line * LINE_OF_TEXT + LINE_OF_TEXT / 2;
            draw_sample(area, entry, (left, middle))?;
            area.draw_text(&entry.label, &style(TEXT_SIZE, INK), (left + SAMPLE, middle))?;
        }
        Ok(())
    }
}

fn draw_chart<Backend: DrawingBackend>(area: &Area<Backend>, chart: &Chart) -> Drawn<Backend> {
    let room = |ticks: &[Tick]| ticks.iter().map(|tick| text_width(&tick.text)).max().unwrap_or(0) + MARGIN;
    let mut plot = ChartBuilder::on(area)
        .y_label_area_size(room(&chart.up))
        .x_label_area_size(LINE_OF_TEXT * 3 / 2)
        .margin_right(room(&chart.remarks).max(3 * MARGIN))
        .build_cartesian_2d(TickedAxis(&chart.across), TickedAxis(&chart.up))?;
    let mut mesh = plot.configure_mesh();
    if !chart.up.iter().any(|tick| tick.is_ruled) {
        mesh.disable_y_mesh();
    }
    mesh.set_all_tick_mark_size(4 * ZOOM);
    mesh.bold_line_style(rgb(GRID).stroke_width(ZOOM as u32)).light_line_style(TRANSPARENT);
    mesh.axis_style(rgb(GREY).stroke_width(ZOOM as u32)).label_style(style(TEXT_SIZE, INK)).draw()?;
    let inside = plot.plotting_area();
    for shape in &chart.shapes {
        match *shape {
            Shape::Line { ref spots, colour, is_dashed: false } => {
                inside.draw(&PathElement::new(spots.clone(), pen(colour)))
            }
            Shape::Line { ref spots, colour, is_dashed: true } => {
                inside.draw(&DashedPathElement::new(spots.clone(), 6 * ZOOM, 5 * ZOOM, pen(colour)))
            }
            Shape::Bar { corners, colour } => inside.draw(&Rectangle::new(corners, rgb(colour).filled())),
            Shape::Dot { spot, colour } => inside.draw(&Circle::new(spot, 4 * ZOOM, rgb(colour).filled())),
        }?;
    }
    let (left, top) = area.get_base_pixel();
    for remark in &chart.remarks {
        let (x, y) = plot.backend_coord(&(1.0, remark.part));
        area.draw_text(&remark.text, &style(TEXT_SIZE, INK), (x - left + MARGIN / 2, y - top))?;
    }
    Ok(())
}

/// What a series looks like, for the legend.
fn draw_sample<Backend: DrawingBackend>(
    area: &Area<Backend>,
    entry: &LegendEntry,
    (x, y): (i32, i32),
) -> Drawn<Backend> {
    let (at, fill) = (|right: i32, down: i32| (x + right * ZOOM, y + down * ZOOM), rgb(entry.colour).filled());
    match entry.shape {
        SeriesShape::Bar => area.draw(&Rectangle::new([at(4, -6), at(16, 6)], fill)),
        SeriesShape::Mark => area.draw(&Rectangle::new([at(12, -7), at(14, 7)], fill)),
        SeriesShape::Dot => area.draw(&Circle::new(at(12, 0), 4 * ZOOM, fill)),
        SeriesShape::Dashed => {
            area.draw(&DashedPathElement::new([at(0, 0), at(17, 0)], 6 * ZOOM, 4 * ZOOM, pen(entry.colour)))
        }
        _ => area.draw(&PathElement::new([at(0, 0), at(17, 0)], pen(entry.colour))),
    }
}

/// An axis from 0 to 1 that has the chart's own ticks, so that a picture and a page have the same.
#[derive(Clone, Copy)]
struct TickedAxis<'a>(&'a [Tick]);

impl Ranged for TickedAxis<'_> {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, part: &f64, (from, to): (i32, i32)) -> i32 {
        from + (part * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.0.iter().map(|tick| tick.part).collect()
    }

    fn range(&self) -> Range<f64> {
        0.0..1.0
    }
}

impl ValueFormatter<f64> for TickedAxis<'_> {
    fn format_ext(&self, part: &f64) -> String {
        let tick = self.0.iter().find(|tick| tick.part == *part);
        tick.map(|tick| format!("{} {}", tick.text, tick.year).trim_end().into()).unwrap_or_default()
    }
}

fn rgb(Colour(code): Colour) -> RGBColor {
    let [_, red, green, blue] = code.to_be_bytes();
    RGBColor(red, green, blue)
}

fn pen(colour: Colour) -> ShapeStyle {
    rgb(colour).stroke_width(2 * ZOOM as u32)
}

/// Text that begins at a point, and is level with it.
fn style(size: i32, colour: Colour) -> TextStyle<'static> {
    (FONT, size).into_font().color(&rgb(colour)).pos(Pos::new(HPos::Left, VPos::Center))
}

fn text_width(text: &str) -> i32 {
    (FONT, TEXT_SIZE).into_font().box_size(text).map_or(0, |(width, _)| width as i32)
}

/// A letter is about half as wide as its font's size.
fn lines(text: &str, size: i32) -> Vec<String> {
    let letters = (21 * (WIDTH - 2 * MARGIN) / (10 * size)) as usize;
    let paragraphs = text.lines().map(one_line);
    paragraphs
        .flat_map(|text| textwrap::wrap(&text, letters).into_iter().map(String::from).collect::<Vec<_>>())
        .collect()
}
