//! The times that pulls and imports have covered, and the holes between them.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::time::{HOUR, Time, Window};

/// One missing day, even the one on which the clocks go forward. Adjacent files can leave a quiet night between them.
const SHORTEST_HOLE: i64 = 23 * HOUR;

/// In order, and apart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Coverage(Vec<Window>);

impl Coverage {
    pub fn add(&mut self, window: Window) {
        self.0.push(Window::new(window.from.min(window.to), window.to));
        self.0.sort_by_key(|window| window.from);
        self.0.dedup_by(|later, earlier| {
            let is_near = later.from - earlier.to < SHORTEST_HOLE;
            if is_near {
                earlier.to = earlier.to.max(later.to);
            }
            is_near
        });
    }

    /// Forgets what lies after `end`, when an as-of time is corrected.
    pub fn end_at(&mut self, end: Time) {
        self.0.retain(|window| window.from <= end);
        self.0.iter_mut().for_each(|window| window.to = window.to.min(end));
    }

    pub fn contains(&self, time: Time) -> bool {
        self.0.iter().any(|window| (window.from..=window.to).contains(&time))
    }

    /// What is not covered between the first delivery and `as_of`, in order.
    pub fn holes(&self, as_of: Time) -> Vec<Window> {
        let starts = self.0.iter().skip(1).map(|window| window.from).chain([as_of]);
        let gaps = self.0.iter().zip(starts).map(|(window, next)| Window::new(window.to, next));
        gaps.filter(|gap| gap.seconds() >= SHORTEST_HOLE).collect()
    }
}

/// What is left of `holes` once an administrator has said that no job is missing from the `known` times.
pub fn without(holes: &[Window], known: &[Window]) -> Vec<Window> {
    let mut left = Vec::new();
    for hole in holes {
        let mut coverage = Coverage::default();
        coverage.add(Window::new(hole.from, hole.from));
        known
            .iter()
            .map(|known| known.clip(*hole))
            .filter(|part| part.seconds() > 0)
            .for_each(|part| coverage.add(part));
        left.extend(coverage.holes(hole.to));
    }
    left
}

/// Whether the job ids rise by one across a gap, so that no job can be missing from it. `before` is the highest id from
/// before the gap. `later` has those submitted within it, and the first after it.
pub fn has_no_missing_id(before: i64, mut later: Vec<i64>) -> bool {
    later.retain(|&id| id > before);
    later.sort_unstable();
    later.dedup();
    later.last().is_some_and(|&last| last - before == later.len() as i64)
}

/// `no pull or import covers 31 January 2026 00:00 UTC to 5 March 2026 10:00 UTC`
pub fn spoken(hole: Window, zone: Tz) -> String {
    format!("no pull or import covers {} to {}", hole.from.spoken(zone), hole.to.spoken(zone))
}

/// How to fill a hole.
pub fn remedy(hole: Window, cluster: &str, zone: Tz) -> String {
    let [from, to] = [hole.from, hole.to].map(|time| time.local(zone).to_rfc3339());
    format!(
        "import the jobs of that time. If there were none, or they are lost for good, add \
         no_jobs = [{{ from = \"{from}\", to = \"{to}\" }}] under [cluster.{cluster}] in the config file"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::DAY;

    fn days(from: i64, to: i64) -> Window {
        Window::new(Time(from * DAY), Time(to * DAY))
    }

    #[test]
    fn a_hole_lies_between_deliveries_or_after_the_last_until_one_fills_it() {
        let mut coverage = Coverage::default();
        [days(60, 90), days(1, 31)].into_iter().for_each(|window| coverage.add(window));
        assert_eq!(coverage.holes(Time(95 * DAY)), [days(31, 60), days(90, 95)]);
        assert_eq!(without(&[days(31, 60)], &[days(20, 40), days(50, 60)]), [days(40, 50)]);
        coverage.add(Window::new(Time(31 * DAY + HOUR), Time(60 * DAY - HOUR)));
        assert_eq!(coverage.holes(Time(90 * DAY)), []);
    }

    #[test]
    fn only_unbroken_ids_show_that_a_gap_was_idle() {
        assert!(has_no_missing_id(7, vec![9, 8, 8, 3]));
        assert!(!has_no_missing_id(7, vec![8, 10]) && !has_no_missing_id(7, vec![]) && !has_no_missing_id(7, vec![1]));
    }
}
