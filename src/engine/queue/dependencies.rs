//! Which jobs a job awaits. The database has that only where `--dependency` was on the command line.

use foldhash::HashMap;

use super::jobs::{Job, THROTTLED};
use crate::model::time::MINUTE;

/// slurmctld finds that a dependency is met in its next pass.
pub const LONGEST_LAG: i64 = MINUTE + 5;

/// The ids that a `--dependency` names, and whether the job just waits for all of those to end.
pub fn named(dependency: &str) -> (Vec<i64>, bool) {
    let (mut ids, mut awaits_ends) = (Vec::new(), !dependency.contains('?'));
    for term in dependency.split([',', '?']) {
        let (kind, list) = term.split_once(':').unwrap_or(("afterany", term));
        let before = ids.len();
        ids.extend(list.split(':').filter_map(|id| id.split(['_', '+']).next()?.parse::<i64>().ok()));
        awaits_ends &=
            ["afterany", "afterok", "afternotok"].contains(&kind) && ids.len() > before && !list.contains('_');
    }
    (ids, awaits_ends)
}

/// When each user's runs ended.
pub struct Ends<'j>(HashMap<&'j str, Vec<&'j Job>>);

impl<'j> Ends<'j> {
    pub fn new(jobs: impl IntoIterator<Item = &'j Job>) -> Self {
        let mut ends = HashMap::<_, Vec<_>>::default();
        for job in jobs.into_iter().filter(|job| job.has_ended) {
            ends.entry(job.ask.user.as_str()).or_default().push(job);
        }
        ends.values_mut().for_each(|own| own.sort_unstable_by_key(|job| (job.end(), job.index)));
        Self(ends)
    }

    /// For a job that became eligible late: the earlier job of its user that had just ended then.
    pub fn just_before(&self, job: &Job) -> Option<&'j Job> {
        let has_other_cause = ["begin", "hold"].iter().any(|name| job.ask.option(name).is_some())
            || [THROTTLED, "BeginTime", "JobHeld"].iter().any(|word| job.reason.starts_with(word));
        let ready = job.ready.known().filter(|&ready| ready > job.submit + LONGEST_LAG && !has_other_cause)?;
        let own = self.0.get(job.ask.user.as_str())?;
        let recent = own[..own.partition_point(|other| other.end() <= ready)].iter().rev().copied();
        let mut recent = recent.take_while(|other| ready - other.end() <= LONGEST_LAG);
        recent.find(|other| other.index < job.index && other.queue_id() != job.queue_id())
    }
}

#[cfg(test)]
mod tests {
    use super::named;

    #[test]
    fn only_a_list_of_ends_is_one_that_a_replay_can_follow() {
        assert_eq!(named("afterok:7:8,afterany:9"), (vec![7, 8, 9], true));
        assert_eq!(named("12"), (vec![12], true));
        assert_eq!(named("afterok:7?afterany:8"), (vec![7, 8], false));
        assert_eq!(named("after:7+30"), (vec![7], false));
        assert_eq!(named("singleton"), (vec![], false));
    }
}
