//! Charts with a row for each name.

use super::scale::Scale;
use super::{Axis, Chart, ChartRow, Series, SeriesShape, Shape, Tick, WHITE, percent, with_points};
use crate::output::number::grouped;

const LONGEST_LABEL: usize = 22;
/// The part of a row's height that its bars take.
const FILLED: f64 = 0.72;
/// A bar of nothing still shows where it is.
const SLIVER: f64 = 0.004;

/// The rows of a chart, the first on top.
#[derive(Clone, Copy)]
pub struct NameRows<'a> {
    pub names: &'a [String],
    /// Only this many are drawn. The chart's numbers have them all.
    pub most: usize,
    /// A few words after each row, if there are any.
    pub remarks: &'a [String],
    /// The axis ends here, so that one long bar does not flatten the rest. A longer bar is drawn broken, and its
    /// remark should give its value.
    pub longest: f64,
}

impl<'a> NameRows<'a> {
    pub fn all(names: &'a [String]) -> Self {
        Self::first(names.len(), names)
    }

    pub fn first(most: usize, names: &'a [String]) -> Self {
        Self { names, most, remarks: &[], longest: f64::INFINITY }
    }
}

/// Horizontal bars and marks, one group for each name.
pub fn by_name(rows: NameRows, x: Axis, series: &[Series<usize>]) -> Chart {
    let (series, drawn) = (with_points(series), rows.names.len().min(rows.most));
    let values = series.iter().flat_map(|series| &series.points).filter(|(row, _)| *row < drawn);
    let scale = Scale::new(x, values.map(|(_, value)| value.min(rows.longest)));
    let bars = series.iter().filter(|series| series.shape == SeriesShape::Bar).count().max(1) as f64;
    let mut chart = Chart {
        height: drawn.max(1) as f64 * (14.0 + 9.0 * bars),
        across: scale.ticks_across(),
        ..Chart::new(x.title, "Name", &series)
    };
    // How high a place is that lies some part of the way down a row.
    let level = |row: usize, part: f64| 1.0 - (row as f64 + part) / drawn as f64;
    let mut top = (1.0 - FILLED) / 2.0;
    for series in &series {
        let (colour, bottom) = (series.colour, top + FILLED / bars);
        for &(row, value) in series.points.iter().filter(|(row, _)| *row < drawn) {
            let x = scale.part(value);
            match series.shape {
                SeriesShape::Bar => {
                    let (top, bottom) = (level(row, top), level(row, bottom));
                    chart.shapes.push(Shape::Bar { corners: [(0.0, top), (x.max(SLIVER), bottom)], colour });
                    if value > rows.longest {
                        chart
                            .shapes
                            .extend([0.88, 0.92].map(|gap| Shape::line([(gap + 0.02, top), (gap, bottom)], WHITE)));
                    }
                }
                // At the axis's end it would claim a value that it does not have.
                _ if value > rows.longest => {}
                SeriesShape::Dot => chart.shapes.push(Shape::Dot { spot: (x, level(row, 0.5)), colour }),
                _ => chart.shapes.push(Shape::line([(x, level(row, 0.02)), (x, level(row, 0.98))], colour)),
            }
        }
        if series.shape == SeriesShape::Bar {
            top = bottom;
        }
    }
    chart.readings = readings(rows, &series, &scale);
    chart.headings.extend((!rows.remarks.is_empty()).then(|| "remark".into()));
    for row in 0..drawn {
        let beside = |text: &str| Tick { is_ruled: false, ..Tick::new(level(row, 0.5), text) };
        chart.up.push(beside(&shortened(&rows.names[row])));
        chart.remarks.extend(rows.remarks.get(row).map(|remark| beside(remark)));
        chart.readings[row].y = Some(percent(1.0 - level(row, 0.5)));
    }
    if drawn < rows.names.len() {
        chart.omission = Some(format!("The first {drawn} of {} are drawn.", grouped(rows.names.len() as f64, 0)));
    }
    chart
}

fn readings(rows: NameRows, series: &[&Series<usize>], scale: &Scale) -> Vec<ChartRow> {
    let empty =
        |name: &String| ChartRow { x: None, y: None, label: name.clone(), values: vec![String::new(); series.len()] };
    let mut readings: Vec<ChartRow> = rows.names.iter().map(empty).collect();
    for (column, series) in series.iter().enumerate() {
        for &(row, value) in &series.points {
            // Two marks in one row are the ends of a range.
            let text = &mut readings[row].values[column];
            *text += if text.is_empty() { "" } else { " to " };
            *text += &scale.shown(value);
        }
    }
    readings.iter_mut().zip(rows.remarks).for_each(|(reading, remark)| reading.values.push(remark.clone()));
    readings
}

/// Long names often differ only at their ends, so the middle goes.
fn shortened(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= LONGEST_LABEL {
        return name.into();
    }
    let kept = LONGEST_LABEL / 2 - 1;
    letters[..kept].iter().chain(&['…']).chain(&letters[letters.len() - kept..]).collect()
}
