//! The plain rival of the replay: a job will wait as the jobs of the last week did, once they had waited as long.

use crate::engine::queue::jobs::Job;
use crate::model::time::{DAY, Time};

const DAYS: i64 = 7;

/// In order: those that ended in the last week, and all that are known.
pub struct RecentWaits([Vec<i64>; 2]);

impl RecentWaits {
    pub fn new(jobs: &[Job], at: Time) -> Self {
        let (mut last_week, mut all) = (Vec::new(), Vec::new());
        for wait in
            jobs.iter().filter(|job| job.has_started(at)).filter_map(Job::wait).filter(|wait| wait.seconds() > 0)
        {
            all.push(wait.seconds());
            last_week.extend((wait.to > at - DAYS * DAY).then_some(wait.seconds()));
        }
        last_week.sort_unstable();
        all.sort_unstable();
        Self([last_week, all])
    }

    /// How much longer a sixth, a half and five sixths of the longer waits lasted. A job that has `waited` longer than
    /// any is taken to be halfway.
    pub fn rest(&self, waited: i64) -> [i64; 3] {
        let longer = self.0.iter().map(|waits| &waits[waits.partition_point(|&wait| wait <= waited)..]);
        match longer.into_iter().find(|longer| !longer.is_empty()) {
            Some(longer) => [1, 3, 5].map(|sixths| longer[longer.len() * sixths / 6] - waited),
            None => [waited / 5, waited, 5 * waited],
        }
    }
}
