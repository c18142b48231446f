//! Turns two guesses at a wait into an estimate, by how such guesses turned out at past instants of the same site.
//!
//! Waits are compared as ratios, and so are held here as logarithms. Misses come in clusters, so each instant has the
//! same weight however many jobs waited then. A job that still waits is evidence too: its wait is at least so long.

use crate::model::time::{MINUTE, Time};

/// It is added to a wait before ratios are taken, so that a few minutes more or less are no great miss.
const PADDING: f64 = 10.0 * MINUTE as f64;
/// The part of the past starts that a range leaves out at each end. It is under a tenth, since the next instant differs
/// from those that were tried.
const TAIL: f64 = 0.085;
/// Fewer instants than this teach nothing, and measure nothing.
const FEWEST_INSTANTS: usize = 4;
/// How much a range is widened at each end while nothing has been learned.
const UNTAUGHT_MARGIN: f64 = 0.4;
/// That margin counts as much as what this many instants teach.
const UNTAUGHT_INSTANTS: f64 = 3.0;
/// The replay is clearly the better guess if its error is under this part of the other's.
const CLEARLY_BETTER: f64 = 0.8;

/// What an estimate rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EstimateBasis {
    Replay,
    /// Halfway between the other two.
    Both,
    RecentWaits,
}

impl EstimateBasis {
    pub fn name(self) -> &'static str {
        ["replay", "both", "recent waits"][self as usize]
    }
}

/// Two guesses at the seconds that a job has yet to wait. Each is a low one, the likely one and a high one.
#[derive(Debug, Clone, Copy)]
pub struct Guesses {
    /// `None` where the replays did not get as far as the start, or where they start a job at once that has not started.
    pub replay: Option<[i64; 3]>,
    pub recent: [i64; 3],
    /// It cannot start sooner.
    pub least: i64,
}

impl Guesses {
    /// Only what lies beyond `least` is in doubt.
    fn scaled(&self, seconds: i64) -> f64 {
        ((seconds - self.least).max(0) as f64 + PADDING).ln()
    }

    fn on(&self, basis: EstimateBasis) -> [f64; 3] {
        let [replay, recent] =
            [self.replay.unwrap_or(self.recent), self.recent].map(|all| all.map(|one| self.scaled(one)));
        match basis {
            EstimateBasis::Replay => replay,
            EstimateBasis::Both => [0, 1, 2].map(|place| replay[place].midpoint(recent[place])),
            EstimateBasis::RecentWaits => recent,
        }
    }

    /// As `on`, with ends that take in both guesses if the range `spans_both`.
    fn range(&self, basis: EstimateBasis, spans_both: bool) -> [f64; 3] {
        let [own, replay, recent] = [basis, EstimateBasis::Replay, EstimateBasis::RecentWaits].map(|it| self.on(it));
        if spans_both { [replay[0].min(recent[0]), own[1], replay[2].max(recent[2])] } else { own }
    }
}

/// A job that waited at a past instant.
pub struct PastCase {
    pub guesses: Guesses,
    /// When it started or was cancelled.
    pub waited_until: Time,
    pub has_run: bool,
}

/// The jobs that waited at one past instant.
pub struct PastInstant {
    pub at: Time,
    pub cases: Vec<PastCase>,
}

/// A case as far as it was known at some time.
struct Evidence<'c> {
    guesses: &'c Guesses,
    seconds: i64,
    /// Otherwise the job waited at least `seconds`.
    is_exact: bool,
    weight: f64,
}

impl PastInstant {
    /// Of the cases that the replay has a guess for, or of the others. Their weights add up to 1.
    fn evidence(&self, has_replay: Option<bool>, known_until: Time) -> Vec<Evidence<'_>> {
        let cases: Vec<_> = self
            .cases
            .iter()
            .filter(|case| has_replay.is_none_or(|has| case.guesses.replay.is_some() == has))
            .collect();
        let weight = 1.0 / cases.len() as f64;
        let evidence = cases.into_iter().map(|case| Evidence {
            guesses: &case.guesses,
            seconds: case.waited_until.min(known_until) - self.at,
            is_exact: case.has_run && case.waited_until <= known_until,
            weight,
        });
        evidence.collect()
    }
}

/// The value that `part` of the evidence does not exceed, where an inexact value is a lower bound (Kaplan and Meier).
fn quantile(evidence: &[Evidence], part: f64, value: impl Fn(&Evidence) -> f64) -> f64 {
    let mut values: Vec<(f64, &Evidence)> = evidence.iter().map(|one| (value(one), one)).collect();
    values.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.is_exact.cmp(&a.1.is_exact)));
    let (mut weight_left, mut beyond): (f64, f64) = (evidence.iter().map(|one| one.weight).sum(), 1.0);
    for &(value, one) in &values {
        beyond *= if one.is_exact { 1.0 - one.weight / weight_left.max(one.weight) } else { 1.0 };
        weight_left -= one.weight;
        if beyond <= 1.0 - part {
            return value;
        }
    }
    values.last().map_or(0.0, |(largest, _)| *largest)
}

/// How to make an estimate for one kind of job.
#[derive(Clone, Copy)]
struct Recipe {
    basis: EstimateBasis,
    /// Where neither guess is clearly the better, a job on which they differ is more in doubt than others.
    spans_both: bool,
    /// What is added to the range's two ends.
    margins: [f64; 2],
}

impl Recipe {
    fn learn(past: &[PastInstant], has_replay: bool, known_until: Time) -> Self {
        let mut instants: Vec<_> = past.iter().map(|one| one.evidence(Some(has_replay), known_until)).collect();
        instants.retain(|evidence| !evidence.is_empty());
        let bases: &[EstimateBasis] = if has_replay {
            &[EstimateBasis::Replay, EstimateBasis::Both, EstimateBasis::RecentWaits]
        } else {
            &[EstimateBasis::RecentWaits]
        };
        if instants.len() < FEWEST_INSTANTS {
            return Self { basis: bases[0], spans_both: false, margins: [-UNTAUGHT_MARGIN, UNTAUGHT_MARGIN] };
        }
        let trust = instants.len() as f64 / (instants.len() as f64 + UNTAUGHT_INSTANTS);
        let evidence: Vec<Evidence> = instants.into_iter().flatten().collect();
        let error = |basis: EstimateBasis| -> f64 {
            let miss = |one: &Evidence| {
                let late = one.guesses.scaled(one.seconds) - one.guesses.on(basis)[1];
                one.weight * if one.is_exact { late.abs() } else { late.max(0.0) }
            };
            evidence.iter().map(miss).sum()
        };
        let basis = bases.iter().copied().min_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap_or(bases[0]);
        let spans_both = error(EstimateBasis::Replay) >= CLEARLY_BETTER * error(EstimateBasis::RecentWaits);
        let margin = |end: usize, part: f64| {
            quantile(&evidence, part, |one| one.guesses.scaled(one.seconds) - one.guesses.range(basis, spans_both)[end])
        };
        let untaught = (1.0 - trust) * UNTAUGHT_MARGIN;
        Self {
            basis,
            spans_both,
            margins: [trust * margin(0, TAIL) - untaught, trust * margin(2, 1.0 - TAIL) + untaught],
        }
    }
}

pub struct Calibration {
    /// For the jobs without a guess of the replay's, and for those with one.
    recipes: [Recipe; 2],
}

impl Calibration {
    /// From what had happened by `known_until`.
    pub fn learn(past: &[PastInstant], known_until: Time) -> Self {
        Self { recipes: [false, true].map(|has_replay| Recipe::learn(past, has_replay, known_until)) }
    }

    /// The seconds until the earliest, the likely and the latest start.
    pub fn estimate(&self, guesses: &Guesses) -> ([i64; 3], EstimateBasis) {
        let Recipe { basis, spans_both, margins } = self.recipes[usize::from(guesses.replay.is_some())];
        let [low, middle, high] = guesses.range(basis, spans_both);
        let range = [(low + margins[0]).min(middle), middle, (high + margins[1]).max(middle)];
        (range.map(|one| guesses.least + ((one.exp() - PADDING).round() as i64).max(0)), basis)
    }
}

/// The part of the starts that the ranges held, averaged over `past`, which is in order. Each instant's ranges are those
/// that would have been given then, from earlier instants alone. `None` if too few instants have an outcome by `now`.
pub fn part_held(past: &[PastInstant], now: Time) -> Option<f64> {
    let mut parts = Vec::new();
    for (place, instant) in past.iter().enumerate() {
        let (calibration, mut held, mut decided) = (Calibration::learn(&past[..place], instant.at), 0, 0);
        for one in instant.evidence(None, now) {
            let ([earliest, _, latest], _) = calibration.estimate(one.guesses);
            held += i32::from(one.is_exact && (earliest..=latest).contains(&one.seconds));
            decided += i32::from(one.is_exact || one.seconds > latest);
        }
        parts.extend((decided > 0).then(|| f64::from(held) / f64::from(decided)));
    }
    (parts.len() >= FEWEST_INSTANTS).then(|| parts.iter().sum::<f64>() / parts.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::{DAY, HOUR};

    fn guesses(replay: i64, recent: i64) -> Guesses {
        Guesses { replay: Some([replay * HOUR; 3]), recent: [recent * HOUR; 3], least: 0 }
    }

    /// From a job on each of twenty days, for which `case` gives the two guesses and the real wait, in hours.
    fn learned(case: impl Fn(i64) -> [i64; 3]) -> Calibration {
        let instant = |day: i64| {
            let (at, [replay, recent, real]) = (Time(day * 10 * DAY), case(day));
            let case = PastCase { guesses: guesses(replay, recent), waited_until: at + real * HOUR, has_run: true };
            PastInstant { at, cases: vec![case] }
        };
        Calibration::learn(&Vec::from_iter((0..20).map(instant)), Time::NEVER)
    }

    #[test]
    fn a_guess_that_has_been_right_is_believed() {
        let ([earliest, likely, latest], basis) = learned(|day| [1 + day, 5, 1 + day]).estimate(&guesses(2, 40));
        assert_eq!((likely, basis), (2 * HOUR, EstimateBasis::Replay));
        assert!(earliest > HOUR && latest < 3 * HOUR);
        let ([_, likely, _], basis) = learned(|day| [5, 1 + day, 1 + day]).estimate(&guesses(2, 40));
        assert_eq!((likely, basis), (40 * HOUR, EstimateBasis::RecentWaits));
    }

    #[test]
    fn where_each_guess_is_right_as_often_the_range_holds_both_and_is_narrow_if_they_agree() {
        let calibration = learned(|day| [2, 20, [2, 20][day as usize % 2]]);
        let ([earliest, _, latest], _) = calibration.estimate(&guesses(40, 1));
        assert!(earliest <= HOUR && latest >= 40 * HOUR);
        let ([earliest, _, latest], _) = calibration.estimate(&guesses(10, 10));
        assert!(earliest > 9 * HOUR && latest < 11 * HOUR);
    }
}
