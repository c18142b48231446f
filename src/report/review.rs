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
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::time::{DAY, Period, Time, Window};
use crate::usage::{self, efficiency, utilisation};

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
    pub used: efficiency::EfficiencySums,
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
    /// `None` unless the store holds all of `window_before`.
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
        let mut sums = Sums::scan(data, window, &stretches, &paths)?;

        let window_before = before(asked, to, zone);
        // Without slurmdbd's events, history starts with the first job, which is seldom submitted on the stroke.
        let slack = if history.is_purged { 0 } else { (window_before.seconds() / 100).min(DAY) };
        let is_known = history.start <= window_before.from + slack && window_before.seconds() > 0;
        let mut earlier = is_known.then(|| Sums::scan(data, window_before, &[window_before], &paths)).transpose()?;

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
            by_stretch: sums.stretches.into_iter().map(Sum::totals).collect(),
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
        if self.history.is_purged && window.from < self.history.start {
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
        let is_unsized = cluster.sizes.is_empty() || cluster.unsized_within(window).next().is_some();
        is_unsized.then(|| format!("utilisation is unknown, since {}", cluster.why_unsized(window.to)))
    }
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
    let mut paths = usage::lineages(data, at);
    for path in paths.values_mut().filter(|path| path.len() > 1) {
        *path = path.iter().rev().skip(1).take(depth.max(1)).cloned().collect();
    }
    paths
}

/// `Totals` in the making.
#[derive(Clone, Default)]
struct Sum {
    runs: u64,
    seconds: Held,
    users: HashSet<Text>,
    waits: Vec<u32>,
    used: efficiency::EfficiencySums,
}

/// What one run adds within some window.
struct Share<'a> {
    user: &'a str,
    seconds: Held,
    /// Only if the run started within the window.
    wait: Option<u32>,
    used: efficiency::EfficiencySums,
}

fn add_held(sum: &mut Held, more: Held) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Sum {
    fn add(&mut self, share: &Share) {
        self.runs += 1;
        add_held(&mut self.seconds, share.seconds);
        self.waits.extend(share.wait);
        self.used.merge(&share.used);
        if !self.users.contains(share.user) {
            self.users.insert(share.user.into());
        }
    }

    fn merge(&mut self, other: &Self) {
        self.runs += other.runs;
        add_held(&mut self.seconds, other.seconds);
        self.users.extend(other.users.iter().cloned());
        self.waits.extend(&other.waits);
        self.used.merge(&other.used);
    }

    fn totals(self) -> Totals {
        let users = self.users.iter().filter(|user| !user.is_empty()).count();
        Totals { runs: self.runs, seconds: self.seconds, users, waits: Waits::of(self.waits), used: self.used }
    }
}

/// By name: the sum over the window, and the seconds by stretch.
type Named = HashMap<Text, (Sum, BTreeMap<usize, Held>)>;

struct Sums {
    stretches: Vec<Sum>,
    sizes: Vec<Sum>,
    accounts: Named,
    partitions: Named,
}

impl Sums {
    fn scan(data: &ClusterData, window: Window, stretches: &[Window], paths: &Paths) -> Result<Self> {
        let (view, by_payer) = (data.view()?, data.cluster.has_pbs_tree());
        let begin = || Self {
            stretches: vec![Sum::default(); stretches.len()],
            sizes: vec![Sum::default(); SIZES.len() + 1],
            accounts: Named::default(),
            partitions: Named::default(),
        };
        let parts = data.fold(window, begin, |sums, run| {
            let account = match run.assoc.filter(|_| by_payer) {
                Some(payer) => &data.cluster.roster.latest(payer).account,
                None => run.fields.account(),
            };
            let group = paths.get(account).and_then(|path| path.last()).map_or(account, Text::as_str);
            let wait = view.wait(run.fields).and_then(|wait| u32::try_from(wait.to - wait.from).ok());
            sums.add(run, group, wait, window, stretches);
        })?;
        Ok(parts.into_iter().reduce(Self::merged).unwrap_or_else(begin))
    }

    fn add(&mut self, run: &ChargedRun, group: &str, wait: Option<u32>, window: Window, stretches: &[Window]) {
        if run.span.clip(window).seconds() == 0 {
            return;
        }
        let counts = usage::ALWAYS_SUMMED.map(|tres| run.priced.count(tres));
        let share = |within: Window| {
            let (seconds, has_started) = (run.active_seconds(within), run.span.from >= within.from);
            let mut used = efficiency::EfficiencySums::default();
            used.add(run, seconds);
            Share {
                used,
                user: run.fields.user(),
                seconds: counts.map(|count| count * seconds),
                wait: wait.filter(|_| has_started),
            }
        };
        let account = self.accounts.entry(group.into()).or_default();
        let partition = self.partitions.entry(run.fields.partition().into()).or_default();
        let whole = &share(window);
        account.0.add(whole);
        partition.0.add(whole);
        self.sizes[SIZES.partition_point(|&most| most < run.priced.cpus)].add(whole);
        let first = stretches.partition_point(|stretch| stretch.to <= run.span.from);
        for index in (first..stretches.len()).take_while(|&index| stretches[index].from < run.span.to) {
            let is_within = run.span.clip(window) == run.span.clip(stretches[index]);
            let part = if is_within { whole } else { &share(stretches[index]) };
            self.stretches[index].add(part);
            add_held(account.1.entry(index).or_default(), part.seconds);
            add_held(partition.1.entry(index).or_default(), part.seconds);
        }
    }

    fn merged(mut self, other: Self) -> Self {
        self.stretches.iter_mut().zip(&other.stretches).for_each(|(sum, more)| sum.merge(more));
        self.sizes.iter_mut().zip(&other.sizes).for_each(|(sum, more)| sum.merge(more));
        for (own, others) in [(&mut self.accounts, other.accounts), (&mut self.partitions, other.partitions)] {
            for (name, (sum, by_stretch)) in others {
                let own = own.entry(name).or_default();
                own.0.merge(&sum);
                by_stretch.into_iter().for_each(|(index, held)| add_held(own.1.entry(index).or_default(), held));
            }
        }
        self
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
    for (name, (sum, by_stretch)) in now {
        path(&name).into_iter().for_each(|above| sums.entry(above).or_default().0.merge(&sum));
        sums.entry(name).or_default().1 = by_stretch;
    }
    for (name, (sum, _)) in before.iter().flatten() {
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
