//! The fact that the model most likely lacks, where it saw room for jobs that went on waiting.

use std::collections::BTreeMap;

use super::{Breakdown, Case};
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::{Job, THROTTLED};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::time::{DAY, MINUTE, Period, Time, Window};
use crate::model::tres::{CPU, Tres};

/// A cause is named if it fits this part of a group's cases.
const MOST_CASES: f64 = 0.6;
/// An account stands out if it has this part of them.
const NEARLY_ALL: f64 = 0.9;
/// Slurm's reasons that the model has, or that say nothing.
const KNOWN_REASONS: [&str; 7] = ["", "None", "Priority", "Resources", "Dependency", "BeginTime", THROTTLED];

/// What a limit can count of the running jobs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunningAmount {
    Jobs,
    Cpus,
    /// Up to their time limits.
    CpuMinutes,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MissingFact {
    /// Slurm's last reason for most of the jobs.
    Reason(Text),
    /// The jobs would have taken this user or account beyond the most that it ever had.
    Limit {
        of: RunningAmount,
        most: i64,
        holder: Text,
    },
    /// The jobs of this account never started, and have waited for longer than any of it that did.
    Spent(Text),
    /// The partition never had more CPUs in use.
    FewerCpus(i64),
    /// The cluster never had more CPUs in use on that day.
    NodesOut,
    /// No job started in the partition any more.
    Closed,
    EligibleTimes,
    /// The store has no QOS, and so was filled from listings of jobs alone.
    AllButJobs,
    /// The model saw no more room than there was, but it misses many of the real starts.
    Order,
    Unknown,
}

/// What is true of the whole cluster.
pub struct Records<'j> {
    pub cluster: &'j Cluster,
    pub jobs: &'j [Job],
    pub window: Window,
}

impl Records<'_> {
    /// `cases` are those in which the model saw room for a job of one group.
    pub(super) fn missing_fact(&self, by: Breakdown, cases: &[Case]) -> MissingFact {
        let fits_most = |count: usize| count as f64 >= MOST_CASES * cases.len() as f64;
        let mut reasons = BTreeMap::<&str, usize>::new();
        for case in cases.iter().filter(|case| !KNOWN_REASONS.contains(&case.job.reason.as_str())) {
            *reasons.entry(&case.job.reason).or_default() += 1;
        }
        if let Some((reason, _)) = reasons.into_iter().find(|(_, count)| fits_most(*count)) {
            return MissingFact::Reason(reason.into());
        }
        // What only one account meets is no fault of a partition or a day.
        let account = &commonest(cases, |ask| &ask.account).account;
        let own = Vec::from_iter(cases.iter().copied().filter(|case| case.job.ask.account == *account));
        let stands_out = own.len() as f64 >= NEARLY_ALL * cases.len() as f64
            && self.jobs.iter().any(|job| job.ask.account != *account);
        let candidates = match by {
            Breakdown::Partition if !stands_out => self.of_partition(cases),
            Breakdown::Day if !stands_out => self.of_day(cases),
            _ => self.of_account(&own),
        };
        // Of those that fit as many cases, the likeliest comes first.
        let best = candidates.into_iter().rev().max_by_key(|(_, count)| *count);
        match best.filter(|(_, count)| fits_most(*count)) {
            Some((fact, _)) => fact,
            None if self.jobs.iter().all(|job| job.eligible == job.submit) => MissingFact::EligibleTimes,
            None if self.cluster.qos.is_empty() => MissingFact::AllButJobs,
            None => MissingFact::Unknown,
        }
    }

    fn jobs_where(&self, is_wanted: impl Fn(&Ask) -> bool) -> Vec<&Job> {
        self.jobs.iter().filter(|job| is_wanted(&job.ask)).collect()
    }

    /// For `cases` of one account. Each fact comes with the number of them that it fits.
    fn of_account(&self, cases: &[Case]) -> Vec<(MissingFact, usize)> {
        let Ask { user, account, .. } = commonest(cases, |ask| &ask.user);
        let (of_user, of_account) =
            (self.jobs_where(|ask| ask.user == *user), self.jobs_where(|ask| ask.account == *account));
        let started = of_account.iter().filter(|job| job.span().is_some());
        let longest = started.filter_map(|job| job.wait()).map(Window::seconds).max().unwrap_or(DAY);
        let is_stuck = |case: &&Case| case.job.waited_until == Time::NEVER && self.window.to - case.at > longest;
        let mut found = vec![(MissingFact::Spent(account.as_str().into()), cases.iter().filter(is_stuck).count())];
        let users_cases = Vec::from_iter(cases.iter().copied().filter(|case| case.job.ask.user == *user));
        for (holder, runs, cases) in [(user, &of_user, &users_cases[..]), (account, &of_account, cases)] {
            for of in [RunningAmount::Jobs, RunningAmount::Cpus, RunningAmount::CpuMinutes] {
                let (most, count) = beyond_peak(runs, self.window, of, cases);
                if most > 0 && !holder.is_empty() {
                    found.push((MissingFact::Limit { of, most, holder: holder.as_str().into() }, count));
                }
            }
        }
        found
    }

    fn of_partition(&self, cases: &[Case]) -> Vec<(MissingFact, usize)> {
        let runs = self.jobs_where(|ask| ask.partitions == cases[0].job.ask.partitions);
        let last_start = runs.iter().filter_map(|job| job.span()).map(|span| span.from).max();
        let (most, count) = beyond_peak(&runs, self.window, RunningAmount::Cpus, cases);
        let later = cases.iter().filter(|case| Some(case.at) > last_start).count();
        vec![(MissingFact::Closed, later), (MissingFact::FewerCpus(most), count)]
    }

    fn of_day(&self, cases: &[Case]) -> Vec<(MissingFact, usize)> {
        let day = Period::Day.around(cases[0].at, self.cluster.zone);
        vec![(MissingFact::NodesOut, beyond_peak(&self.jobs_where(|_| true), day, RunningAmount::Cpus, cases).1)]
    }
}

/// The request of a case that has the `name` that most have. There is at least one case.
fn commonest<'j>(cases: &[Case<'j>], name: impl Fn(&Ask) -> &str) -> &'j Ask {
    let mut asks = Vec::from_iter(cases.iter().map(|case| &*case.job.ask));
    asks.sort_by(|a, b| name(a).cmp(name(b)));
    asks.chunk_by(|a, b| name(a) == name(b)).max_by_key(|alike| alike.len()).map_or(asks[0], |alike| alike[0])
}

/// The most that `runs` ever held together, and in how many `cases` the job would have taken them beyond that.
fn beyond_peak(runs: &[&Job], within: Window, of: RunningAmount, cases: &[Case]) -> (i64, usize) {
    let count = |job: &Job| match of {
        RunningAmount::Jobs => 1,
        _ => Tres::from_stored(if job.held.is_empty() { &job.ask.tres } else { &job.held }).count(CPU),
    };
    // From each time on: the sum of the running jobs' counts, and that of each count times its job's deadline.
    let mut steps: Vec<(Time, i64, f64)> = Vec::new();
    for job in runs {
        let Some(span) = job.span().map(|span| span.clip(within)).filter(|span| span.seconds() > 0) else { continue };
        let (count, deadline) = (count(job), (job.deadline() - within.from) as f64);
        steps.extend([(span.from, count), (span.to, -count)].map(|(at, count)| (at, count, count as f64 * deadline)));
    }
    steps.sort_unstable_by_key(|&(at, count, _)| (at, count));
    for place in 1..steps.len() {
        (steps[place].1, steps[place].2) = (steps[place].1 + steps[place - 1].1, steps[place].2 + steps[place - 1].2);
    }
    let amount = |count: i64, cpu_seconds: f64| {
        if of == RunningAmount::CpuMinutes { (cpu_seconds / MINUTE as f64).round() as i64 } else { count }
    };
    let held = |at: Time| {
        let last = steps[..steps.partition_point(|(from, ..)| *from <= at)].last();
        last.map_or(0, |&(_, count, deadlines)| amount(count, deadlines - count as f64 * (at - within.from) as f64))
    };
    let peak = steps.iter().map(|&(at, ..)| held(at)).max().unwrap_or(0);
    let asked = |job: &Job| amount(count(job), count(job) as f64 * job.ask.planned_seconds() as f64);
    (peak, cases.iter().filter(|case| held(case.at) + asked(case.job) > peak).count())
}
