//! An axis of numbers, from 0.

use super::Axis;
use crate::output::number::grouped;
use crate::output::prose::short;

/// A phone has room for no more steps between labels.
const MOST_STEPS: f64 = 5.0;

pub struct Scale {
    top: f64,
}

impl Scale {
    pub fn new(axis: Axis, values: impl Iterator<Item = f64>) -> Self {
        let top = values.fold(axis.at_least, f64::max);
        Self { top: if top > 0.0 { top } else { 1.0 } }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn part(&self, value: f64) -> f64 {
        (value / self.top).clamp(0.0, 1.0)
    }

    /// Each round value's `part`, and its label.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let power = 10_f64.powf((self.top / 10.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0, 20.0, 50.0].map(|multiple| multiple * power);
        let step = steps.into_iter().find(|step| self.top / step <= MOST_STEPS + 1e-9).unwrap_or(self.top);
        let values = (0..).map(|count| f64::from(count) * step).take_while(|value| *value <= self.top * (1.0 + 1e-9));
        values.map(|value| (self.part(value), label(value))).collect()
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
            ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(1.0), "0 0.2 0.4 0.6 0.8 1");
        assert_eq!(labels(3840.0), "0 1k 2k 3k");
        assert_eq!(labels(1_700_000.0), "0 500k 1M 1.5M");
        assert_eq!(labels(0.0), labels(1.0));
    }
}
