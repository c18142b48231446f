//! The plain rival of the replay: a job will wait as the jobs of the last week did, once they had waited as long.

use crate::engine::queue::jobs::Job;
use crate::model::time::{DAY, Time, Window};

const DAYS: i64 = 7;

/// Those that ended in the last week, in order.
pub struct RecentWaits(Vec<i64>);

impl RecentWaits {
    pub fn new(jobs: &[Job], at: Time) -> Self {
        let ended = jobs.iter().filter(|job| job.has_started(at)).filter_map(Job::wait);
        let mut waits = Vec::from_iter(ended.filter(|wait| wait.to > at - DAYS * DAY).map(Window::seconds));
        waits.sort_unstable();
        Self(waits)
    }

    /// How much longer a sixth, two fifths and five sixths of the longer waits lasted. Waits have a long tail, so most
    /// lie nearer to the second than to their median. A job that has `waited` longer than any is taken to be halfway.
    pub fn rest(&self, waited: i64) -> [i64; 3] {
        match &self.0[self.0.partition_point(|&wait| wait <= waited)..] {
            [] => [waited / 5, waited, 5 * waited],
            longer => [(1, 6), (2, 5), (5, 6)].map(|(part, of)| longer[longer.len() * part / of] - waited),
        }
    }
}
