//! Charts over time.

use std::collections::BTreeMap;

use chrono::Datelike;
use chrono_tz::Tz;

use super::scale::Scale;
use super::{Axis, Chart, ChartRow, Series, SeriesShape, Shape, Tick, percent, with_points};
use crate::model::time::{DAY, Period, Time, Window};
use crate::output::number::grouped;

/// A phone has room for this many dates.
const MOST_TICKS: usize = 6;

/// Lines through instants, marked instants and stacked daily bars.
pub fn over_time(window: Window, zone: Tz, y: Axis, series: &[Series<Time>]) -> Chart {
    let has_days = series.iter().any(|series| matches!(series.shape, SeriesShape::Bar | SeriesShape::Step));
    draw(&TimeAxis::new(window, zone, has_days.then_some(Period::Day)), y, series)
}

/// Each point stands for the whole day, week or month in which it lies.
pub fn by_period(period: Period, window: Window, zone: Tz, y: Axis, series: &[Series<Time>]) -> Chart {
    draw(&TimeAxis::new(window, zone, Some(period)), y, series)
}

struct TimeAxis {
    /// What the data covers.
    window: Window,
    /// What the axis covers: whole periods, where there are any.
    whole: Window,
    zone: Tz,
    period: Option<Period>,
}

impl TimeAxis {
    fn new(window: Window, zone: Tz, period: Option<Period>) -> Self {
        let whole = match period {
            Some(period) => {
                period.around(window.from, zone).joined(period.around(window.from.max(window.to - 1), zone))
            }
            None => Window::new(window.from, window.to.max(window.from + DAY)),
        };
        Self { window, whole, zone, period }
    }

    fn x(&self, time: Time) -> f64 {
        ((time - self.whole.from) as f64 / self.whole.seconds() as f64).clamp(0.0, 1.0)
    }

    /// The time that a point stands for.
    fn stretch(&self, time: Time) -> Window {
        self.period.map_or(Window::new(time, time), |period| period.around(time, self.zone))
    }

    fn middle(&self, stretch: Window) -> f64 {
        self.x(stretch.from + stretch.seconds() / 2)
    }

    fn name(&self, stretch: Window) -> String {
        let form = match self.period {
            None => "%-d %b %Y %H:%M",
            Some(Period::Day) => "%-d %b %Y",
            Some(Period::Week | Period::IsoWeek) => "Week of %-d %b %Y",
            Some(Period::Month | Period::Quarter) => "%b %Y",
            Some(Period::Year) => "%Y",
        };
        let is_part = self.period.is_some() && stretch.clip(self.window) != stretch;
        format!("{}{}", stretch.from.local(self.zone).format(form), if is_part { " (part)" } else { "" })
    }

    /// Round dates, each with its year under it.
    fn ticks(&self) -> Vec<Tick> {
        let (period, forms) = match (self.whole.seconds() / DAY, self.period) {
            (1500.., _) | (_, Some(Period::Year)) => (Period::Year, ["%Y", ""]),
            (100.., _) | (_, Some(Period::Month)) => (Period::Month, ["%b", "%Y"]),
            _ => (Period::Day, ["%-d %b", "%Y"]),
        };
        let mut stretches: Vec<Window> = period.covering(self.whole, self.zone).collect();
        stretches.retain(|stretch| stretch.from >= self.whole.from);
        // A day's label is wider than a month's.
        let most = if period == Period::Day { MOST_TICKS - 1 } else { MOST_TICKS };
        let least = stretches.len().div_ceil(most).max(1);
        let round = if period == Period::Month { [1, 2, 3, 6, 12] } else { [1, 2, 3, 7, 14] };
        let step = round.into_iter().find(|&step| step >= least && period != Period::Year).unwrap_or(least);
        let is_off_beat = |stretch: &Window| !(stretch.from.date(self.zone).month0() as usize).is_multiple_of(step);
        let skipped = stretches.iter().take_while(|stretch| period == Period::Month && is_off_beat(stretch)).count();
        let tick = |stretch: &Window| {
            let x = if self.period == Some(period) { self.middle(*stretch) } else { self.x(stretch.from) };
            let [text, year] = forms.map(|form| stretch.from.local(self.zone).format(form).to_string());
            Tick { year, ..Tick::new(x, &text) }
        };
        stretches.iter().skip(skipped).step_by(step).map(tick).collect()
    }
}

fn draw(axis: &TimeAxis, y: Axis, series: &[Series<Time>]) -> Chart {
    let series = with_points(series);
    let mut stacks = BTreeMap::<Time, f64>::new();
    for (time, amount) in
        series.iter().filter(|series| series.shape == SeriesShape::Bar).flat_map(|series| &series.points)
    {
        *stacks.entry(axis.stretch(*time).from).or_default() += amount;
    }
    let heights = series.iter().flat_map(|series| &series.points).map(|(_, height)| *height);
    let scale = Scale::new(y, heights.chain(stacks.values().copied()));
    let mut chart = Chart {
        top: scale.top,
        across: axis.ticks(),
        up: scale.ticks(),
        ..Chart::new(y.title, &format!("Date ({})", axis.zone), &series)
    };
    let on_request = series.iter().filter(|series| series.shape == SeriesShape::OnRequest).count();
    chart.omission =
        (on_request > 0).then(|| format!("Not drawn on their own: {} more.", grouped(on_request as f64, 0)));
    let mut stacked = BTreeMap::new();
    let mut rows = BTreeMap::<Time, Vec<String>>::new();
    for (column, own) in series.iter().enumerate() {
        add_series(&mut chart.shapes, axis, &scale, own, &mut stacked);
        for &(time, value) in &own.points {
            let row = rows.entry(axis.stretch(time).from).or_insert_with(|| vec![String::new(); series.len()]);
            row[column] = if own.shape == SeriesShape::Mark { "yes".into() } else { scale.shown(value) };
        }
    }
    let has_total = series.iter().filter(|series| series.shape == SeriesShape::Bar).count() > 1;
    chart.headings.extend(has_total.then(|| "all together".into()));
    for (time, mut values) in rows {
        values.extend(has_total.then(|| scale.shown(stacks.get(&time).copied().unwrap_or(0.0))));
        let stretch = axis.stretch(time);
        chart.readings.push(ChartRow {
            x: Some(percent(axis.middle(stretch))),
            y: None,
            label: axis.name(stretch),
            values,
        });
    }
    chart
}

/// `stacked` has the height of the bars so far, by the start of their stretch.
fn add_series(
    shapes: &mut Vec<Shape>,
    axis: &TimeAxis,
    scale: &Scale,
    series: &Series<Time>,
    stacked: &mut BTreeMap<Time, f64>,
) {
    let (up, colour) = (|value: f64| scale.part(value), series.colour);
    let points: Vec<(Window, f64)> = series.points.iter().map(|&(time, value)| (axis.stretch(time), value)).collect();
    // A period without a value breaks the line.
    let unbroken = points.chunk_by(|a, b| axis.period.is_none() || a.0.to == b.0.from);
    match series.shape {
        SeriesShape::Bar => {
            for &(stretch, amount) in points.iter().filter(|(_, amount)| *amount > 0.0) {
                let (left, right, below) =
                    (axis.x(stretch.from), axis.x(stretch.to), stacked.entry(stretch.from).or_default());
                let gap = 0.08 * (right - left);
                shapes.push(Shape::Bar {
                    corners: [(left + gap, up(*below + amount)), (right - gap, up(*below))],
                    colour,
                });
                *below += amount;
            }
        }
        SeriesShape::OnRequest => {}
        SeriesShape::Mark => {
            for x in points.iter().map(|(stretch, _)| axis.middle(*stretch)) {
                shapes.push(Shape::line([(x, 0.0), (x, 1.0)], colour));
            }
        }
        SeriesShape::Step => {
            let ends =
                |&(stretch, level): &(Window, f64)| [stretch.from, stretch.to].map(|end| (axis.x(end), up(level)));
            shapes.extend(unbroken.map(|piece| Shape::line(piece.iter().flat_map(ends), colour)));
        }
        SeriesShape::Line | SeriesShape::Dashed | SeriesShape::Dot => {
            let spot = |&(stretch, value): &(Window, f64)| (axis.middle(stretch), up(value));
            let is_dashed = series.shape == SeriesShape::Dashed;
            for piece in unbroken {
                if piece.len() == 1 || series.shape == SeriesShape::Dot {
                    shapes.extend(piece.iter().map(|point| Shape::Dot { spot: spot(point), colour }));
                } else {
                    shapes.push(Shape::Line { spots: piece.iter().map(spot).collect(), colour, is_dashed });
                }
            }
        }
    }
}
