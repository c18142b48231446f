//! What a change does to one group's mean wait, and how sure that is.

/// A smaller difference in a mean wait would be shown as 0.0 hours.
const LEAST_SECONDS: f64 = 180.0;

/// The model does not know the seconds that Slurm takes to start a job.
const LEAST_ERROR: f64 = 30.0;
/// Without repeats, the noise is taken to be this part of the longer of the two means.
const USUAL_NOISE: f64 = 0.25;

/// In seconds. All means are over the jobs that start both with the change and without.
#[derive(Debug, Clone, Copy)]
pub struct Difference {
    pub actual: f64,
    pub without: f64,
    pub with: f64,
    /// It covers the noise between replays and the model's own error for the group. `None` without repeats.
    pub range: Option<(f64, f64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Longer,
    Shorter,
    Unclear,
    /// Some of the group's jobs would never start, whatever the others gain.
    ShutOut,
}

impl Effect {
    pub fn name(self) -> &'static str {
        ["longer", "shorter", "no clear change", "some never start"][self as usize]
    }
}

/// The mean and the variance of two or more values.
fn moments(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0))
}

impl Difference {
    /// From the means of the jobs as they were, and those without and with the change in each perturbed replay.
    ///
    /// The two sides vary on their own. In the model, noise cancels for a group that the change does not reach, but in
    /// real Slurm it does not.
    pub fn new([actual, without, with]: [f64; 3], perturbed: &[[f64; 2]]) -> Self {
        let all = [&[[without, with]], perturbed].concat();
        let [before, after] = [0, 1].map(|side| moments(all.iter().map(|pair| pair[side])));
        let (own, middle) = (with - without, after.0 - before.0);
        let (spread, error) = (2.0 * (before.1 + after.1).sqrt(), (without - actual).abs().max(LEAST_ERROR));
        let range = (own.min(middle - spread) - error, own.max(middle + spread) + error);
        Self { actual, without, with, range: (all.len() > 1).then_some(range) }
    }

    /// For a change that moves no one's wait in any replay. It has no effect, however wrong the model is.
    pub fn certain(self) -> Self {
        Self { range: self.range.map(|_| (0.0, 0.0)), ..self }
    }

    pub fn seconds(&self) -> f64 {
        self.with - self.without
    }

    pub fn effect(&self) -> Effect {
        let error = (self.without - self.actual).abs() + USUAL_NOISE * self.with.max(self.without);
        match self.range.unwrap_or((self.seconds() - error, self.seconds() + error)) {
            (low, _) if low >= LEAST_SECONDS => Effect::Longer,
            (_, high) if high <= -LEAST_SECONDS => Effect::Shorter,
            _ => Effect::Unclear,
        }
    }
}
