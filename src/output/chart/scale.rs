//! An axis of numbers, from 0.

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use super::{Axis, Tick};
use crate::output::number::grouped;
use crate::output::prose::short;

/// A phone has room for no more labels.
const MOST_TICKS: usize = 6;

pub struct Scale {
    pub top: f64,
}

impl Scale {
    pub fn new(axis: Axis, values: impl Iterator<Item = f64>) -> Self {
        let top = values.fold(axis.at_least, f64::max);
        Self { top: if top > 1e-6 { top } else { 1.0 } }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn part(&self, value: f64) -> f64 {
        (value / self.top).clamp(0.0, 1.0)
    }

    /// At the round values that plotters chooses.
    pub fn ticks(&self) -> Vec<Tick> {
        // Without the slack, rounding could drop the tick at the very end.
        let values = RangedCoordf64::from(0.0..self.top * (1.0 + 1e-9)).key_points(MOST_TICKS);
        values.into_iter().map(|value| Tick::new(self.part(value), &label(value))).collect()
    }

    /// For the bottom of a plot, where a narrow one has room for only every other label.
    pub fn ticks_across(&self) -> Vec<Tick> {
        self.ticks().into_iter().enumerate().map(|(index, tick)| Tick { is_minor: index % 2 == 1, ..tick }).collect()
    }

    /// With as many decimals as the axis calls for.
    pub fn shown(&self, value: f64) -> String {
        match self.top {
            ..=2.0 => grouped(value, 3),
            _ => short(value, usize::from(value.abs() < 1000.0)),
        }
    }
}

fn label(value: f64) -> String {
    let (unit, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= *unit).unwrap_or((1.0, ""));
    short(value / unit, 6) + suffix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_few() {
        let labels = |top: f64| {
            let ticks = Scale::new(Axis::of(""), [top].into_iter()).ticks();
            ticks.into_iter().map(|tick| tick.text).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(1.0), "0 0.2 0.4 0.6 0.8 1");
        assert_eq!(labels(3840.0), "0 1k 2k 3k");
        assert_eq!(labels(1_700_000.0), "0 500k 1M 1.5M");
        assert_eq!(labels(0.0), labels(1.0));
    }
}
