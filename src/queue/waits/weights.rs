//! What really orders a queue. A large weight decides nothing if all waiting jobs have the same factor, so this looks
//! at pairs: a job that started, and one that was then waiting for the same nodes.

use foldhash::{HashMap, HashSet};

use super::contest::{Contender, PriorityHistory, share_nodes, thinned};
use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::{Job, by_submission};
use crate::engine::queue::prepared;
use crate::engine::queue::priorities::PriorityCalculator;
use crate::model::error::Result;
use crate::model::plan::PlanKind;
use crate::model::settings::{Need, Settings};
use crate::model::time::{DAY, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::formula::levels::ratio;
use crate::policy::multifactor::{Points, Term, priority};

const DAYS: i64 = 14;
const MOST_INSTANTS: usize = 100;
const MOST_STARTS: usize = 1000;
const FEWEST_OF_A_KIND: usize = 10;
/// For each start.
const MOST_RIVALS: usize = 50;
/// With fewer competing jobs or associations than these, a queue says little about its weights.
const FEWEST_JOBS: usize = 30;
const FEWEST_ASSOCIATIONS: usize = 3;
/// A term that decides less than this part of the pairs decides nothing to speak of, if it also never sets
/// two jobs apart by more than this part of the usual gap.
const SLIGHT: f64 = 0.001;
const NARROW: f64 = 0.1;
/// A term drowns fairshare if it sets jobs this many times as far apart.
const DROWNING: f64 = 3.0;

/// What one term does to the order.
#[derive(Debug, Clone, Copy)]
pub struct Influence {
    pub term: Term,
    /// The sum of all TRES' weights for their term. Nice has none.
    pub weight: Option<f64>,
    /// The mean difference in its points between the two jobs of a pair.
    pub gap: f64,
    /// Its part of the sum of all terms' gaps.
    pub of_spread: f64,
    /// The part of the pairs that would be in the other order without it.
    pub decides: f64,
}

#[derive(Debug, Clone)]
pub struct Influences {
    pub window: Window,
    pub pairs: usize,
    /// How many jobs were in any pair. An array counts once.
    pub jobs: usize,
    /// The terms that have a weight or a gap, the largest gap first.
    pub terms: Vec<Influence>,
    pub idle: Vec<Influence>,
    /// Those that drown fairshare.
    pub drowning: Vec<Influence>,
}

/// A job's start, and some of the jobs that were eligible then and went on waiting.
struct Contest<'j> {
    at: Time,
    started: &'j Job,
    waiting: Vec<&'j Job>,
}

/// Each job or array, with the time in which any of it was eligible and waited, in order of that.
fn submissions(jobs: &[Job]) -> Vec<(&Job, Window)> {
    let mut submissions = Vec::new();
    for tasks in by_submission(jobs) {
        let until = tasks.iter().map(|task| task.waited_until).max().unwrap_or_default();
        submissions.extend(tasks[0].eligible.known().map(|eligible| (tasks[0], Window::new(eligible, until))));
    }
    submissions.sort_by_key(|(_, wait)| wait.from);
    submissions
}

/// A sample of the starts. A sample of instants would miss the jobs whose priority starts them at once.
fn contests<'j>(submissions: &[(&'j Job, Window)], is_telling: impl Fn(Time) -> bool) -> Vec<Contest<'j>> {
    let starts = submissions.iter().filter_map(|&(job, _)| Some((job.span()?.from, job)));
    let starts: Vec<(Time, &Job)> = starts.filter(|&(at, _)| is_telling(at)).collect();
    // A QOS or a partition that few jobs use is seen too.
    let mut by_kind = HashMap::<_, Vec<_>>::default();
    starts
        .iter()
        .for_each(|&(at, job)| by_kind.entry((&job.ask.qos, &job.ask.partitions)).or_default().push((at, job)));
    let share = |own: usize| (MOST_STARTS * own / starts.len()).max(FEWEST_OF_A_KIND);
    let mut chosen = Vec::new();
    for own in by_kind.into_values() {
        let most = share(own.len());
        chosen.extend(thinned(own, most));
    }
    chosen.sort_by_key(|&(at, job)| (at, job.index));
    let (mut arrivals, mut queue, mut contests) = (submissions.iter().peekable(), Vec::new(), Vec::new());
    for (at, started) in chosen {
        while let Some(&arrival) = arrivals.next_if(|(_, wait)| wait.from <= at) {
            queue.push(arrival);
        }
        queue.retain(|(_, wait)| wait.to > at);
        let others = queue.iter().map(|&(job, _)| job).filter(|job| job.id != started.id);
        let waiting = thinned(others.collect(), MOST_RIVALS);
        contests.extend((!waiting.is_empty()).then_some(Contest { at, started, waiting }));
    }
    contests
}

#[derive(Default)]
struct Sums {
    pairs: usize,
    gaps: Points,
    widest: Points,
    decided: Points,
}

impl Sums {
    /// `earlier` was submitted first, and so wins a tie.
    fn add(&mut self, earlier: &Points, later: &Points) {
        let sums = [earlier.sum(), later.sum()];
        let leads = |own: f64, other: f64| priority(sums[0] - own) >= priority(sums[1] - other);
        self.pairs += 1;
        for term in Term::ALL.into_iter().filter(|&term| earlier[term] != later[term]) {
            let gap = (earlier[term] - later[term]).abs();
            self.gaps[term] += gap;
            self.widest[term] = self.widest[term].max(gap);
            self.decided[term] += f64::from(leads(earlier[term], later[term]) != leads(0.0, 0.0));
        }
    }

    fn influence(&self, term: Term, settings: &Settings) -> Influence {
        Influence {
            term,
            weight: weight(settings, term),
            gap: self.gaps[term] / self.pairs as f64,
            of_spread: ratio(self.gaps[term], self.gaps.sum()),
            decides: self.decided[term] / self.pairs as f64,
        }
    }
}

impl Influences {
    /// Over the two weeks up to `until`, while the weights were those of that time. `None` if no two jobs competed, or
    /// if the weights are not known or not used.
    pub fn new(data: &ClusterData, until: Time) -> Result<Option<Self>> {
        let until = until.min(data.cluster.as_of);
        let (window, settings) =
            (Window::new((until - DAYS * DAY).max(data.extent().from), until), data.cluster.settings.at(until));
        let is_known = |settings: &Settings| {
            let is_read = [Need::Priority, Need::Fairshare].into_iter().all(|need| settings.require(need).is_ok());
            is_read && !settings.assumed && !settings.basic_priority && settings.pbs.is_none()
        };
        if !is_known(settings) || window.seconds() == 0 {
            return Ok(None);
        }
        let jobs = prepared::load(data, window)?;
        let submissions = submissions(&jobs);
        let is_telling = |at: Time| {
            let then = data.cluster.settings.at(at);
            (window.from..=window.to).contains(&at)
                && is_known(then)
                && then.priority_weights == settings.priority_weights
        };
        let contests = contests(&submissions, is_telling);
        if contests.is_empty() {
            return Ok(None);
        }
        let instants = contests.iter().map(|contest| contest.at).collect();
        let instants = thinned(instants, MOST_INSTANTS.min(PriorityCalculator::most_instants(data)));
        let history = PriorityHistory::new(data, instants, &mut [], &[])?;

        let (mut sums, mut shared, mut competing) = (Sums::default(), HashMap::default(), HashMap::default());
        for Contest { at, started, waiting } in contests {
            let (calculator, own) = (history.nearest(at), started.ask.partitions.as_str());
            let points = |job, partition| Contender::new(calculator, job, partition, at).points.unwrap_or_default();
            let own_points = points(started, own);
            for other in waiting.into_iter().filter(|other| other.ask.reservation == started.ask.reservation) {
                let is_rival = |&partition: &_| {
                    let shares = || share_nodes(settings, own, partition) == Some(true);
                    calculator.tier(started, own) == calculator.tier(other, partition)
                        && *shared.entry((own, partition)).or_insert_with(shares)
                };
                let Some(partition) = other.ask.partitions.split(',').find(is_rival) else { continue };
                match started.index < other.index {
                    true => sums.add(&own_points, &points(other, partition)),
                    false => sums.add(&points(other, partition), &own_points),
                }
                competing.extend([started, other].map(|job| (job.index, job.ask.assoc)));
            }
        }
        Ok((sums.pairs > 0).then(|| Self::of(data, window, &sums, &competing)))
    }

    fn of(data: &ClusterData, window: Window, sums: &Sums, competing: &HashMap<usize, Option<AssocIndex>>) -> Self {
        let settings = data.cluster.settings.at(window.to);
        let mut terms: Vec<Influence> = Term::ALL.into_iter().map(|term| sums.influence(term, settings)).collect();
        terms.retain(|one| one.weight > Some(0.0) || one.gap > 0.0);
        terms.sort_by(|a, b| b.gap.total_cmp(&a.gap));
        let (jobs, associations) = (competing.len(), competing.values().collect::<HashSet<_>>().len());
        let has_evidence = jobs >= FEWEST_JOBS && associations >= FEWEST_ASSOCIATIONS;
        let weighted = || terms.iter().copied().filter(|one| has_evidence && one.weight.is_some());

        let fairshare = sums.influence(Term::Fairshare, settings);
        // Exported priorities take fairshare's place on purpose.
        let is_meant = |term| term == Term::Association && data.cluster.journal.in_force(PlanKind::Priority).is_some();
        let drowns = |one: &Influence| {
            fairshare.weight > Some(0.0) && one.gap > DROWNING * fairshare.gap && one.decides > fairshare.decides
        };
        let drowning: Vec<Influence> = weighted().filter(drowns).filter(|one| !is_meant(one.term)).collect();
        // A term that seldom differs, but then by much, is doing its work.
        let usual_gap = sums.gaps.sum() / sums.pairs as f64;
        let is_idle = |one: &Influence| one.decides < SLIGHT && sums.widest[one.term] <= NARROW * usual_gap;
        let idle =
            weighted().filter(is_idle).filter(|one| one.term != Term::Fairshare || drowning.is_empty()).collect();
        Self { window, pairs: sums.pairs, jobs, terms, idle, drowning }
    }
}

fn weight(settings: &Settings, term: Term) -> Option<f64> {
    let of_tres = settings.priority_weights.iter().filter(|(name, _)| name.starts_with("tres/"));
    match term {
        Term::Nice | Term::Unexplained => None,
        Term::Tres => Some(of_tres.fold(0.0, |sum, (_, weight)| sum + weight.abs())),
        Term::Association => Some(settings.weight("assoc")),
        Term::Size => Some(settings.weight("jobsize")),
        _ => Some(settings.weight(term.name())),
    }
}
