//! Where the model and the records part.
//!
//! In a replay, one wrong start changes all later ones. Here the model is put back on what really happened at each of
//! many instants, and asked only what it would start in the next minutes. A fault then shows once, at its place.

pub mod missing;
pub mod words;

use std::collections::BTreeMap;

use foldhash::HashSet;
use rayon::prelude::*;

use self::missing::{MissingFact, Records};
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::queue::fairshare::{ReplayStart, counts_at};
use crate::engine::queue::jobs::{Irregularity, Job};
use crate::engine::queue::limits;
use crate::engine::queue::model::Model;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::engine::queue::submissions::Submissions;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{MINUTE, Time, Window};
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
/// Fewer starts than this can be missed by chance.
const FEWEST_MISSED: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breakdown {
    Cluster,
    User,
    Partition,
    Day,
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
    /// `None` for the cluster, and where the model and the records hardly part.
    pub missing: Option<MissingFact>,
}

pub struct Diagnosis<'a> {
    pub data: &'a ClusterData,
    pub window: Window,
    /// The cluster comes first. Within a breakdown, those with a likely cause do, and then the most time with room.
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
                && job.span().is_some_and(|span| window.from < span.from && span.from < window.to)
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
        // Jobs that never start can have most of the waiting, and would hide the others.
        let all_waiting = cases.iter().filter(|case| case.is_waiting && case.job.span().is_some()).count();
        for case in cases {
            for by in [Breakdown::Cluster, Breakdown::User, Breakdown::Partition, Breakdown::Day] {
                members.entry((by, name(by, case.job, case.at))).or_default().push(case);
            }
        }
        members.retain(|(_, name), _| !name.is_empty());
        let records = Records { cluster: &data.cluster, jobs: &jobs, window };
        let mut groups = Vec::new();
        for ((by, own), cases) in members {
            let (waiting, starts): (Vec<Case>, Vec<Case>) = cases.into_iter().partition(|case| case.is_waiting);
            let with_room: Vec<Case> = waiting.iter().copied().filter(|case| case.model_starts_it).collect();
            let is_telling = by != Breakdown::Cluster
                && with_room.len() >= 3
                && 20 * with_room.len() >= waiting.len()
                && 50 * with_room.len() >= all_waiting;
            let starts_right = starts.iter().filter(|case| case.model_starts_it).count();
            let missed = starts.len() - starts_right;
            let misses_many = by != Breakdown::Cluster && missed >= FEWEST_MISSED && 3 * missed > starts.len();
            let missing = is_telling.then(|| records.missing_fact(by, &with_room));
            let missing = missing.or(misses_many.then_some(MissingFact::Order));
            groups.push(GroupFit {
                by,
                name: own,
                starts: starts.len(),
                starts_right,
                waited_seconds: step * waiting.len() as i64,
                seconds_with_room: step * with_room.len() as i64,
                missing,
            });
        }
        groups.sort_by_key(|group| (group.by, group.missing.is_none(), -group.seconds_with_room));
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
