//! A stretch of time in review: who used the cluster, how busy it was and how long jobs waited, set against the
//! stretch before.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{Datelike, Days, Months};
use chrono_tz::Tz;
use foldhash::{HashMap, HashSet};

use super::waiting::Waits;
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::coverage;
use crate::model::error::Result;
use crate::model::time::{DAY, Period, Time, Window};
use crate::usage::efficiency::EfficiencySums;
use crate::usage::efficiency::used::Used;
use crate::usage::filters::lineages;
use crate::usage::groups::{Group, GroupSums, GroupTally};
use crate::usage::{self, Key, Question, utilisation};

/// The most CPUs in each class of job but the last.
pub const SIZES: [i64; 6] = [1, 4, 16, 64, 256, 1024];

/// CPU, GPU and billing seconds.
pub type Held = [f64; 3];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Totals {
    pub runs: u64,
    pub seconds: Held,
    /// How many users had a run.
    pub users: usize,
    pub waits: Option<Waits>,
    pub used: EfficiencySums,
}

/// An account or a partition.
pub struct ReviewRow {
    pub name: Text,
    /// An account's level in the tree, from 1. The root's own jobs, and accounts that the tree lacks, count as 1.
    pub level: usize,
    /// With the accounts below it.
    pub totals: Totals,
    /// The same for the stretch before, where that is known.
    pub before: Option<Held>,
    /// By index in `Review::stretches`, without the accounts below it that are parts themselves.
    pub own: BTreeMap<usize, Held>,
}

pub struct Review {
    pub window: Window,
    pub grain: Period,
    /// The window, cut into days, weeks, months or years.
    pub stretches: Vec<Window>,
    pub whole: Totals,
    pub by_stretch: Vec<Totals>,
    /// Parents before their children, and the heaviest first.
    pub accounts: Vec<ReviewRow>,
    /// The heaviest first.
    pub partitions: Vec<ReviewRow>,
    /// For each of `SIZES`, and for the larger jobs.
    pub sizes: Vec<Totals>,
    pub window_before: Window,
    /// `None` unless the store holds all of `window_before`, and `window` has no hole.
    pub before: Option<Totals>,
    pub history: StoredHistory,
}

impl Review {
    /// `asked` may reach beyond the stored jobs, and beyond `until`, where the review ends.
    pub fn new(data: &ClusterData, asked: Window, until: Time, grain: Option<Period>, depth: usize) -> Result<Self> {
        let (zone, history) = (data.cluster.zone, StoredHistory::of(data)?);
        let first_day = Period::Day.around(history.start.min(data.extent().from), zone).from;
        let to = asked.to.min(until).min(data.cluster.as_of);
        let window = Window::new(asked.from.max(first_day).min(to), to);
        let grain = grain.unwrap_or_else(|| fitting_grain(window));
        let stretches: Vec<Window> = grain.covering(window, zone).map(|stretch| stretch.clip(window)).collect();
        let paths = paths(data, to, depth);
        let mut sums = Sums::scan(data, window, Some(grain), to, depth)?;

        let window_before = before(asked, to, zone);
        // Without slurmdbd's events, history starts with the first job, which is seldom submitted on the stroke.
        let slack = if history.is_purged { 0 } else { (window_before.seconds() / 100).min(DAY) };
        let is_known = history.start <= window_before.from + slack
            && window_before.seconds() > 0
            && !has_hole(&data.cluster, window_before)
            && !has_hole(&data.cluster, window);
        let mut earlier = is_known.then(|| Sums::scan(data, window_before, None, to, depth)).transpose()?;

        let (whole, before) = (sums.whole(), earlier.as_ref().map(Sums::whole));
        let mut earlier_parts =
            |take: fn(&mut Sums) -> &mut Named| earlier.as_mut().map(|sums| std::mem::take(take(sums)));
        let accounts = parts(std::mem::take(&mut sums.accounts), earlier_parts(|sums| &mut sums.accounts), &paths);
        let partitions = parts(sums.partitions, earlier_parts(|sums| &mut sums.partitions), &Paths::default());
        Ok(Self {
            window,
            grain,
            stretches,
            whole,
            by_stretch: sums.stretches.into_iter().map(|sum| Totals { runs: sum.runs, ..sum.totals() }).collect(),
            accounts,
            partitions,
            sizes: sums.sizes.into_iter().map(Sum::totals).collect(),
            window_before,
            before,
            history,
        })
    }

    /// What was held in `window`, as a part of what the cluster or one partition could deliver. `tres` is an index
    /// in `Held`.
    pub fn utilisation(
        &self,
        cluster: &Cluster,
        partition: Option<&str>,
        tres: usize,
        held: Held,
        window: Window,
    ) -> Option<f64> {
        if (self.history.is_purged && window.from < self.history.start) || has_hole(cluster, window) {
            return None;
        }
        let name = usage::ALWAYS_SUMMED[tres];
        let capacity = match partition {
            Some(partition) => utilisation::partition_seconds(cluster, partition, name, window),
            None => cluster.known_capacity_seconds(name, window),
        };
        Some(held[tres] / capacity?)
    }

    /// Why the cluster's utilisation in `window` is unknown, if it is.
    pub fn why_unknown(&self, cluster: &Cluster, window: Window) -> Option<String> {
        if self.history.is_purged && window.from < self.history.start {
            let start = self.history.start.spoken(cluster.zone);
            return Some(format!(
                "slurmdbd had purged jobs from before {start}, so totals are too low and utilisation is unknown"
            ));
        }
        if let Some(&hole) = cluster.holes.iter().find(|hole| hole.clip(window).seconds() > 0) {
            return Some(format!(
                "{}, so totals are too low and utilisation is unknown",
                coverage::spoken(hole, cluster.zone)
            ));
        }
        let is_unsized = cluster.sizes.is_empty() || cluster.unsized_within(window).next().is_some();
        is_unsized.then(|| format!("utilisation is unknown, since {}", cluster.why_unsized(window.to)))
    }
}

/// Whether no pull or import covers a part of `window`.
pub fn has_hole(cluster: &Cluster, window: Window) -> bool {
    cluster.holes.iter().any(|hole| hole.clip(window).seconds() > 0)
}

/// The twelve calendar months that end with the one in which the second before `at` lies.
pub fn twelve_months(at: Time, zone: Tz) -> Window {
    let last = Period::Month.around(at - 1, zone);
    Window::new(Time::midnight(last.from.date(zone) - Months::new(11), zone), last.to)
}

fn fitting_grain(window: Window) -> Period {
    match window.seconds() / DAY {
        ..=62 => Period::Day,
        63..=183 => Period::IsoWeek,
        184..=2200 => Period::Month,
        _ => Period::Year,
    }
}

/// As many months, days or seconds as `asked` has, just before it. If only the part of `asked` up to `until` is
/// reviewed, it is set against the same part.
fn before(asked: Window, until: Time, zone: Tz) -> Window {
    let [first, next] = [asked.from, asked.to].map(|time| time.date(zone));
    let is_whole = |period: Period| [asked.from, asked.to].iter().all(|&end| period.around(end, zone).from == end);
    let months = 12 * (next.year() - first.year()) + next.month() as i32 - first.month() as i32;
    let earlier = |time: Time| {
        let date = match time.date(zone) {
            date if is_whole(Period::Month) => date - Months::new(months as u32),
            date if is_whole(Period::Day) => date - Days::new((next - first).num_days() as u64),
            _ => return time - asked.seconds(),
        };
        Time::midnight(date, zone) + (time - Period::Day.around(time, zone).from)
    };
    Window::new(earlier(asked.from), earlier(until).min(asked.from))
}

/// By account: the accounts from the top level down to itself, or down to its ancestor at the depth that is reviewed.
type Paths = HashMap<Text, Vec<Text>>;

fn paths(data: &ClusterData, at: Time, depth: usize) -> Paths {
    let mut paths = lineages(data, at);
    for path in paths.values_mut().filter(|path| path.len() > 1) {
        *path = path.iter().rev().skip(1).take(depth.max(1)).cloned().collect();
    }
    paths
}

/// `Totals` in the making, for one stretch of time or several.
#[derive(Clone, Default)]
struct Sum {
    /// All that touch each stretch, and those of them that no earlier stretch has.
    runs: u64,
    new_runs: u64,
    seconds: Held,
    users: HashSet<Text>,
    waits: Vec<u32>,
    used: EfficiencySums,
}

fn add_held(sum: &mut Held, more: Held) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl GroupSums for Sum {
    fn merge(&mut self, other: &Self) {
        self.runs += other.runs;
        self.new_runs += other.new_runs;
        add_held(&mut self.seconds, other.seconds);
        self.users.extend(other.users.iter().cloned());
        self.waits.extend(&other.waits);
        self.used.merge(&other.used);
    }
}

impl Sum {
    /// Adds the part of `run` in `stretch`, which lies within `window`.
    fn add(&mut self, view: &RunView, run: &ChargedRun, stretch: Window, window: Window) {
        let (seconds, is_new) = (run.active_seconds(stretch), run.span.from.max(window.from) >= stretch.from);
        self.runs += 1;
        self.new_runs += u64::from(is_new);
        add_held(&mut self.seconds, usage::ALWAYS_SUMMED.map(|tres| run.priced.count(tres) * seconds));
        if run.span.from >= stretch.from {
            self.waits.extend(view.wait(run.fields).and_then(|wait| u32::try_from(wait.to - wait.from).ok()));
        }
        let mut used = EfficiencySums::default();
        used.add(run, &Used::of(run, view.cluster), seconds);
        if !is_new {
            used.forget_runs();
        }
        self.used.merge(&used);
        if !self.users.contains(run.fields.user()) {
            self.users.insert(run.fields.user().into());
        }
    }

    /// For the whole window.
    fn totals(self) -> Totals {
        let users = self.users.iter().filter(|user| !user.is_empty()).count();
        Totals { runs: self.new_runs, seconds: self.seconds, users, waits: Waits::of(self.waits), used: self.used }
    }
}

/// For each of `SIZES`, and for the larger jobs.
type BySize = [Sum; SIZES.len() + 1];

impl GroupSums for BySize {
    fn merge(&mut self, other: &Self) {
        self.iter_mut().zip(other).for_each(|(sum, more)| sum.merge(more));
    }
}

/// By name: the sum over the window, and the seconds by stretch.
type Named = HashMap<Text, (Sum, BTreeMap<usize, Held>)>;

struct Sums {
    stretches: Vec<Sum>,
    sizes: BySize,
    accounts: Named,
    partitions: Named,
}

impl Sums {
    /// Each account counts as its ancestor at `depth`, in the tree at `at`.
    fn scan(data: &ClusterData, window: Window, grain: Option<Period>, at: Time, depth: usize) -> Result<Self> {
        let view = data.view()?;
        let by = |key| Question::new(window, &Vec::from_iter([key].into_iter().chain(grain.map(Key::of_period))));
        let (accounts, partitions) = (Question { depth: Some(depth.max(1)), ..by(Key::Account) }, by(Key::Partition));
        let accounts = GroupTally::new(data, &accounts, at, |sum: &mut Sum, run: &ChargedRun, stretch| {
            sum.add(&view, run, stretch, window);
        });
        let partitions = GroupTally::new(data, &partitions, at, |sizes: &mut BySize, run: &ChargedRun, stretch| {
            sizes[SIZES.partition_point(|&most| most < run.priced.cpus)].add(&view, run, stretch, window);
        });
        let ((of_accounts, of_partitions), _) = data.tally(&(&accounts, &partitions))?;

        let ends = grain.map(|grain| grain.covering(window, data.cluster.zone).map(|stretch| stretch.to));
        let ends: Vec<Time> = ends.map_or(vec![window.to], Iterator::collect);
        let (stretches, sizes) = (vec![Sum::default(); ends.len()], BySize::default());
        let mut sums = Self { stretches, sizes, accounts: Named::default(), partitions: Named::default() };
        let add = |named: &mut Named, name: &Text, stretch: Window, sum: &Sum| {
            let index = ends.partition_point(|&end| end <= stretch.from);
            let (whole, by_stretch) = named.entry(name.clone()).or_default();
            whole.merge(sum);
            add_held(by_stretch.entry(index).or_default(), sum.seconds);
            index
        };
        for Group { names, window, sums: sum, .. } in accounts.groups(of_accounts) {
            let index = add(&mut sums.accounts, &names[0], window, &sum);
            sums.stretches[index].merge(&sum);
        }
        for Group { names, window, sums: sizes, .. } in partitions.groups(of_partitions) {
            sums.sizes.merge(&sizes);
            sizes.iter().for_each(|sum| _ = add(&mut sums.partitions, &names[0], window, sum));
        }
        Ok(sums)
    }

    fn whole(&self) -> Totals {
        let mut whole = Sum::default();
        self.sizes.iter().for_each(|size| whole.merge(size));
        whole.totals()
    }
}

/// Adds each name's sums to those of the names above it, and puts them in order.
fn parts(now: Named, before: Option<Named>, paths: &Paths) -> Vec<ReviewRow> {
    let path = |name: &Text| paths.get(name).cloned().unwrap_or_else(|| vec![name.clone()]);
    let (mut sums, mut earlier) = (Named::default(), HashMap::<Text, Held>::default());
    // In order of name, so that sums of floats repeat.
    for (name, (sum, by_stretch)) in BTreeMap::from_iter(now) {
        path(&name).into_iter().for_each(|above| sums.entry(above).or_default().0.merge(&sum));
        sums.entry(name).or_default().1 = by_stretch;
    }
    for (name, (sum, _)) in BTreeMap::from_iter(before.iter().flatten()) {
        for above in path(name) {
            add_held(earlier.entry(above.clone()).or_default(), sum.seconds);
            sums.entry(above).or_default();
        }
    }
    let weights: HashMap<Text, u64> =
        sums.iter().map(|(name, (sum, _))| (name.clone(), sum.seconds[0] as u64)).collect();
    let part = |(name, (sum, own)): (Text, (Sum, _))| ReviewRow {
        level: path(&name).len(),
        totals: sum.totals(),
        before: before.as_ref().map(|_| earlier.get(&name).copied().unwrap_or_default()),
        own,
        name,
    };
    let mut parts: Vec<ReviewRow> = sums.into_iter().map(part).collect();
    let place = |name: Text| (Reverse(weights.get(&name).copied()), name);
    parts.sort_by_cached_key(|part| path(&part.name).into_iter().map(place).collect::<Vec<_>>());
    parts
}

#[cfg(test)]
mod tests {
    use chrono_tz::Europe::Berlin;

    use super::*;

    #[test]
    fn the_stretch_before_is_as_many_months_or_days_and_is_cut_short_alike() {
        let time = |text| Time::parse(text, Berlin).unwrap();
        for [from, to, until, expected_from, expected_to] in [
            ["2026-03-01", "2026-04-01", "2026-04-01", "2026-02-01", "2026-03-01"],
            ["2026-03-01", "2026-04-01", "2026-03-12T12:00", "2026-02-01", "2026-02-12T12:00"],
            ["2025-01-01", "2026-01-01", "2026-01-01", "2024-01-01", "2025-01-01"],
            ["2026-03-30", "2026-04-06", "2026-04-06", "2026-03-23", "2026-03-30"],
            ["2026-03-03T10:00", "2026-03-03T12:00", "2026-03-03T12:00", "2026-03-03T08:00", "2026-03-03T10:00"],
        ] {
            let found = before(Window::new(time(from), time(to)), time(until), Berlin);
            assert_eq!(found, Window::new(time(expected_from), time(expected_to)), "{from} to {until}");
        }
    }
}
