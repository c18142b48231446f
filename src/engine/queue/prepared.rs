//! The jobs of some time as the scheduler saw them, with what their rows alone do not tell.

use foldhash::HashMap;

use super::ask::Ask;
use super::jobs::{self, Job};
use super::limits::shared::SharedLimits;
use super::{layouts, licenses};
use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::settings::Need;
use crate::model::time::{Time, Window};
use crate::policy::limits::Controller;
use crate::policy::limits::accrual::{Accrual, AccrualLimit};
use crate::policy::limits::counters::Counters;

/// A job that has to wait for a place under a limit on accrual gets it in the scheduler's next pass. In the lab, that
/// comes about this many seconds after the place is free.
const NEXT_PASS: i64 = 25;

/// As `jobs::load`, with each job's layout and the time from which it gains age, as far as those were known by the
/// window's end.
pub fn load(data: &ClusterData, window: Window) -> Result<Vec<Job>> {
    let cluster = &data.cluster;
    if cluster.settings.last().value.pbs.is_some() {
        let cause = format!("{} runs PBS, and sfair knows only Slurm's priorities and scheduler", cluster.name);
        return Err(Error::new(cause).hint("`sfair explain USER` tells a user's fairshare under PBS"));
    }
    let settings = cluster.settings.at(window.to);
    settings.require(Need::Priority)?;
    let mut jobs = jobs::load(data, window, |_| true)?;
    licenses::learn(settings, &mut jobs, window.to);
    layouts::learn(settings, &mut jobs, window.to);
    follow_accrual(cluster, &mut jobs, window.to);
    Ok(jobs)
}

/// Puts off `aged_from` for the jobs that a limit on accrual kept from gaining age. The database has no such time.
fn follow_accrual(cluster: &Cluster, jobs: &mut [Job], until: Time) {
    let controller = Controller::new(cluster, until);
    let (mut limits, mut counters) = (SharedLimits::new(&controller, until), Counters::default());
    let mut of_ask = HashMap::<&Ask, Vec<AccrualLimit>>::default();
    // Within a second, jobs leave before others join.
    let mut events: Vec<(Time, bool, usize)> = Vec::new();
    for job in jobs.iter() {
        let Some(ready) = job.ready.known().filter(|&ready| ready < job.waited_until) else { continue };
        let partition = job.ask.waits_in().next().unwrap_or_default();
        if !of_ask.entry(&job.ask).or_insert_with(|| limits.accrual(&mut counters, &job.ask, partition)).is_empty() {
            events.extend([(ready, true, job.index), (job.waited_until, false, job.index)]);
        }
    }
    events.sort_unstable();
    let (mut accrual, mut found) = (Accrual::default(), Vec::new());
    for (at, joins, index) in events {
        let tasks = jobs[index].tasks().max(1) as usize;
        if joins {
            accrual.join(index, &of_ask[&*jobs[index].ask], tasks, at);
        } else {
            found.extend(accrual.since(index).map(|since| (index, since)));
            (0..tasks).filter(|_| at < Time::NEVER).for_each(|_| accrual.leave(index, at));
        }
    }
    for (index, since) in found {
        let is_late = since > jobs[index].submit + 1 && since < Time::NEVER;
        jobs[index].aged_from = if is_late { since + NEXT_PASS } else { since };
    }
}
