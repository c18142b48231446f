//! Charts with a row for each name.

use super::drawing::{Drawing, LabelPlace, Pen, percent};
use super::scale::Scale;
use super::{Axis, Chart, ChartRow, Series, SeriesShape, with_points};
use crate::model::error::Result;

const LONGEST_LABEL: usize = 22;
/// The part of a row's height that its bars take.
const FILLED: f64 = 0.72;
/// A bar of nothing still shows where it is.
const SLIVER: f64 = 0.004;

/// Horizontal bars and marks, one group for each name, the first on top.
pub fn by_name(names: &[String], x: Axis, series: &[Series<usize>]) -> Result<Chart> {
    by_name_with_remarks(names, &[], x, f64::INFINITY, series)
}

/// As `by_name`, with a few words after each row. The axis ends at `longest`, so that one long bar does not flatten
/// the rest. A longer bar is drawn broken, and its remark should give its value.
pub fn by_name_with_remarks(
    names: &[String],
    remarks: &[String],
    x: Axis,
    longest: f64,
    series: &[Series<usize>],
) -> Result<Chart> {
    let series = with_points(series);
    let scale = Scale::new(x, series.iter().flat_map(|series| &series.points).map(|(_, value)| value.min(longest)));
    let bars = series.iter().filter(|series| series.shape == SeriesShape::Bar).count().max(1) as f64;
    let rows = names.len().max(1) as f64;
    let down = |row: usize, part: f64| (row as f64 + part) / rows;
    let mut drawing = Drawing::new(rows * (14.0 + 9.0 * bars));
    drawing.rule_across(&scale);
    let mut top = (1.0 - FILLED) / 2.0;
    for series in &series {
        let bottom = top + FILLED / bars;
        for &(row, value) in &series.points {
            let x = scale.part(value);
            match series.shape {
                SeriesShape::Bar => {
                    let (top, bottom) = (down(row, top), down(row, bottom));
                    drawing.bar((0.0, top), (x.max(SLIVER), bottom), series.colour);
                    for gap in [0.88, 0.92].into_iter().filter(|_| value > longest) {
                        drawing.line([(gap + 0.02, top), (gap, bottom)], "#fff", Pen::Solid);
                    }
                }
                // At the axis's end it would claim a value that it does not have.
                _ if value > longest => {}
                SeriesShape::Dot => drawing.dot((x, down(row, 0.5)), series.colour),
                _ => drawing.line([(x, down(row, 0.02)), (x, down(row, 0.98))], series.colour, Pen::Solid),
            }
        }
        if series.shape == SeriesShape::Bar {
            top = bottom;
        }
    }
    let mut readings = Vec::new();
    for (row, name) in names.iter().enumerate() {
        drawing.text(LabelPlace::Left(down(row, 0.5)), &shortened(name));
        let value = |series: &&Series<usize>| {
            let own = series.points.iter().filter(|point| point.0 == row);
            own.map(|point| scale.shown(point.1)).collect::<Vec<_>>().join(" to ")
        };
        let mut values: Vec<String> = series.iter().map(value).collect();
        if let Some(remark) = remarks.get(row) {
            drawing.text(LabelPlace::Right(down(row, 0.5)), remark);
            values.push(remark.clone());
        }
        readings.push(ChartRow { x: None, y: Some(percent(down(row, 0.5))), label: name.clone(), values });
    }
    let mut chart = Chart { readings, ..Chart::new(&drawing, x.title, "Name", &series)? };
    chart.headings.extend((!remarks.is_empty()).then(|| "remark".into()));
    Ok(chart)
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
