//! Where the model and the records part.
//!
//! In a replay, one wrong start changes all later ones. Here the model is put back on what really happened at each of
//! many instants, and asked only what it would start in the next minutes. A fault then shows once, at its place.

pub mod words;

use std::collections::BTreeMap;

use foldhash::HashSet;
use rayon::prelude::*;

use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::{Irregularity, Job, THROTTLED};
use crate::engine::queue::limits;
use crate::engine::queue::model::Model;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::queue::submissions::Submissions;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{MINUTE, Period, Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::policy::scheduler::input::Site;
use crate::policy::scheduler::{Bounds, Happening, replay};
use crate::queue::waits::contest::thinned;

/// The model has this long for a start.
const SLACK: i64 = 3 * MINUTE;
/// A job had room if the model starts it, and it really waited at least this much longer.
const LATE: i64 = 10 * MINUTE;
/// Of each kind: real starts, and evenly spread instants.
const MOST_CHECKS: usize = 400;
/// A large cluster gets fewer checks, so that they meet no more jobs than this in all.
const MOST_JOBS_MET: usize = 400_000;
const MOST_WORK_A_CHECK: u64 = 2_000_000;
/// A cause is named if it fits this part of a group's cases.
const MOST_CASES: f64 = 0.6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breakdown {
    Cluster,
    User,
    Partition,
    Day,
}

/// The fact that the model most likely lacks.
#[derive(Debug, Clone, PartialEq)]
pub enum MissingFact {
    /// Slurm's last reason for most of the jobs.
    Reason(Text),
    /// The group's running jobs were at the most that it ever had.
    MostJobs(i64),
    /// The same of its CPUs: the job would have taken it beyond that.
    MostCpus(i64),
    EligibleTimes,
    Unknown,
}

/// How the model fares with one user, partition or day, or with all jobs.
pub struct GroupFit {
    pub by: Breakdown,
    pub name: Text,
    /// The real starts that were checked, and those that the model makes too.
    pub starts: usize,
    pub starts_right: usize,
    /// For how long eligible jobs waited, and for how much of that the model saw room. An array counts once.
    pub waited_seconds: i64,
    pub seconds_with_room: i64,
    /// `None` for the cluster, and where the model hardly saw room.
    pub missing: Option<MissingFact>,
}

pub struct Diagnosis<'a> {
    pub data: &'a ClusterData,
    pub window: Window,
    /// The cluster comes first. Within a breakdown, the most time with room does.
    pub groups: Vec<GroupFit>,
}

/// What one check found for one job.
#[derive(Clone, Copy)]
struct Case<'j> {
    job: &'j Job,
    at: Time,
    /// Otherwise the job really started then.
    is_waiting: bool,
    model_starts_it: bool,
}

impl<'a> Diagnosis<'a> {
    pub fn new(data: &'a ClusterData, window: Window) -> Result<Self> {
        let (jobs, loaded) = super::load(data, window)?;
        let window = Window::new(window.from, window.to.min(data.cluster.as_of - SLACK - LATE).max(window.from + 1));
        let present: i64 = jobs.iter().map(|job| Window::new(job.submit, job.end()).clip(window).seconds()).sum();
        let count = (MOST_JOBS_MET / 2 / (present / window.seconds()).max(1) as usize)
            .min(PriorityCalculator::most_instants(data));
        let count = count.clamp(20, MOST_CHECKS);
        let step = (window.seconds() / count as i64).max(1);
        let mut checks: Vec<(Time, Option<&Job>)> =
            (0..count as i64).map(|place| (window.from + step * place + step / 2, None)).collect();
        let is_start = |job: &&Job| {
            job.irregularity != Some(Irregularity::Resized)
                && job.span.is_some_and(|span| window.from < span.from && span.from < window.to)
        };
        checks.extend(
            thinned(jobs.iter().filter(is_start).collect(), count)
                .into_iter()
                .map(|job| (job.waited_until - 1, Some(job))),
        );
        checks.sort_by_key(|(at, _)| *at);

        let cases = check(data, &jobs, loaded, &checks)?;
        let name = |by, job: &Job, at: Time| -> Text {
            match by {
                Breakdown::Cluster => data.cluster.name.as_str().into(),
                Breakdown::User => job.ask.user.as_str().into(),
                Breakdown::Partition => job.ask.partitions.as_str().into(),
                Breakdown::Day => at.date(data.cluster.zone).to_string().into(),
            }
        };
        let mut members = BTreeMap::from([((Breakdown::Cluster, Text::from(&data.cluster.name)), Vec::new())]);
        let all_waiting = cases.iter().filter(|case| case.is_waiting).count();
        for case in cases {
            for by in [Breakdown::Cluster, Breakdown::User, Breakdown::Partition, Breakdown::Day] {
                members.entry((by, name(by, case.job, case.at))).or_default().push(case);
            }
        }
        let has_eligible_times = jobs.iter().any(|job| job.eligible != job.submit);
        let mut groups = Vec::new();
        for ((by, own), cases) in members {
            let (waiting, starts): (Vec<Case>, Vec<Case>) = cases.into_iter().partition(|case| case.is_waiting);
            let with_room: Vec<Case> = waiting.iter().copied().filter(|case| case.model_starts_it).collect();
            let is_telling = by != Breakdown::Cluster
                && with_room.len() >= 3
                && 20 * with_room.len() >= waiting.len()
                && 50 * with_room.len() >= all_waiting;
            let missing = is_telling.then(|| {
                let (runs, within): (Vec<&Job>, _) = match by {
                    Breakdown::Day => (jobs.iter().collect(), Period::Day.around(with_room[0].at, data.cluster.zone)),
                    _ => (jobs.iter().filter(|job| name(by, job, job.submit) == own).collect(), window),
                };
                missing_fact(by, &with_room, &runs, within, has_eligible_times)
            });
            groups.push(GroupFit {
                by,
                name: own,
                starts: starts.len(),
                starts_right: starts.iter().filter(|case| case.model_starts_it).count(),
                waited_seconds: step * waiting.len() as i64,
                seconds_with_room: step * with_room.len() as i64,
                missing,
            });
        }
        groups.sort_by_key(|group| (group.by, -group.seconds_with_room));
        Ok(Self { data, window, groups })
    }
}

/// Each check is of one job's real start, a second after its time, or else of all that really went on waiting.
fn check<'j>(
    data: &ClusterData,
    jobs: &'j [Job],
    loaded: Window,
    checks: &[(Time, Option<&'j Job>)],
) -> Result<Vec<Case<'j>>> {
    let (controller, calculator) =
        (limits::before_replay(data, loaded.from)?, PriorityCalculator::each(data, &[loaded.from])?.remove(0));
    let (mut model, as_of) = (Model::new(data, &controller, &calculator, jobs, loaded)?, data.cluster.as_of);
    let mut states: Vec<Submissions> = Vec::new();
    for &(at, _) in checks {
        let submitted = &jobs[..jobs.partition_point(|job| job.submit <= at + SLACK)];
        let is_present = |job: &Job| job.waited_until > at || job.is_running(at, as_of);
        states.push(model.submissions(submitted, is_present, Window::new(at, as_of)));
    }
    let charger = Charger::new(data.view()?, &data.overrides);
    let instants: Vec<Time> = checks.iter().map(|(at, _)| *at).collect();
    let (counts, spent) = (counts_at(data, &instants)?, model.spent_by(jobs, &instants));
    let play = |(place, (submitted, counts)): (usize, (Submissions<'j>, _))| {
        let (at, started) = checks[place];
        let origin = ReplayStart::new(&data.cluster, &charger, at, counts, &model.runs);
        let then = spent.as_ref().map(|all| Site { counters: all[place].clone(), ..model.site.clone() });
        let site = then.as_ref().unwrap_or(&model.site);
        let bounds = Bounds {
            window: Window::new(at, at + SLACK),
            watched: submitted.places().len(),
            most_work: MOST_WORK_A_CHECK,
            allowance: u64::MAX,
        };
        let (mut cases, mut starts) = (Vec::new(), HashSet::default());
        replay(site, submitted.iter().map(|one| one.submission), origin.begin(), &bounds, |happening| {
            if let Happening::Started(start) = happening {
                starts.insert((start.submission, start.task));
            }
        });
        for own in submitted.places() {
            let is_checked = |&(place, job): &(usize, &&Job)| match started {
                Some(started) => job.index == started.index,
                None => place == 0 && job.is_eligible(at) && job.waited_until > at + SLACK + LATE,
            };
            if let Some((place, &job)) = submitted.tasks(own).iter().enumerate().find(is_checked) {
                cases.push(Case {
                    job,
                    at,
                    is_waiting: started.is_none(),
                    model_starts_it: starts.contains(&(own, place)),
                });
            }
        }
        cases
    };
    Ok(states.into_par_iter().zip(counts).enumerate().flat_map_iter(play).collect())
}

/// `runs` are the group's own, and `cases` those in which the model saw room for a job of the group.
fn missing_fact(by: Breakdown, cases: &[Case], runs: &[&Job], within: Window, has_eligible_times: bool) -> MissingFact {
    let fits_most = |count: usize| count as f64 >= MOST_CASES * cases.len() as f64;
    let mut reasons = BTreeMap::<&str, usize>::new();
    for case in cases.iter().filter(|case| {
        !["", "None", "Priority", "Resources", "Dependency", "BeginTime", THROTTLED].contains(&case.job.reason.as_str())
    }) {
        *reasons.entry(&case.job.reason).or_default() += 1;
    }
    if let Some((reason, _)) = reasons.into_iter().find(|(_, count)| fits_most(*count)) {
        return MissingFact::Reason(reason.into());
    }
    let cpus = |job: &Job| Tres::from_stored(if job.held.is_empty() { &job.ask.tres } else { &job.held }).count(CPU);
    let at_its_peak = |amount: &dyn Fn(&Job) -> i64| {
        let in_use = in_use(runs, within, amount);
        let peak = in_use.iter().map(|(_, sum)| *sum).max().unwrap_or(0);
        let at =
            |time: Time| in_use[..in_use.partition_point(|(from, _)| *from <= time)].last().map_or(0, |(_, sum)| *sum);
        fits_most(cases.iter().filter(|case| at(case.at) + amount(case.job) > peak).count()).then_some(peak)
    };
    let of_jobs = || at_its_peak(&|_| 1).filter(|&peak| by == Breakdown::User && peak > 0).map(MissingFact::MostJobs);
    let of_cpus = || at_its_peak(&cpus).filter(|&peak| by == Breakdown::Day || peak > 0).map(MissingFact::MostCpus);
    of_jobs().or_else(of_cpus).unwrap_or(if has_eligible_times {
        MissingFact::Unknown
    } else {
        MissingFact::EligibleTimes
    })
}

/// The sum of `amount` over the running jobs, from each time within `window` at which it changes.
fn in_use(runs: &[&Job], window: Window, amount: &dyn Fn(&Job) -> i64) -> Vec<(Time, i64)> {
    let mut changes = Vec::new();
    for job in runs {
        if let Some(span) = job.span.map(|span| span.clip(window)).filter(|span| span.seconds() > 0) {
            changes.extend([(span.from, amount(job)), (span.to, -amount(job))]);
        }
    }
    changes.sort_unstable();
    let mut sum = 0;
    for (_, change) in &mut changes {
        sum += *change;
        *change = sum;
    }
    changes
}
