//! Wall time by any keys, clipped to a window.

pub mod efficiency;
pub mod filters;
pub mod plot;
pub mod table;
pub mod utilisation;

use chrono::Datelike;
use foldhash::HashMap;

use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::Result;
use crate::model::time::{Period, Time, Window};
use crate::model::tres::{BILLING, CPU, GPU};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    Cluster,
    Account,
    User,
    Partition,
    Qos,
    Day,
    /// ISO weeks, from Monday
    Week,
    Month,
    Year,
}

impl Key {
    pub fn name(self) -> &'static str {
        ["cluster", "account", "user", "partition", "qos", "day", "week", "month", "year"][self as usize]
    }

    pub fn period(self) -> Option<Period> {
        match self {
            Self::Day => Some(Period::Day),
            Self::Week => Some(Period::IsoWeek),
            Self::Month => Some(Period::Month),
            Self::Year => Some(Period::Year),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Question {
    pub window: Window,
    pub by: Vec<Key>,
    /// Only runs whose key has one of the names.
    pub only: Vec<(Key, Vec<String>)>,
    /// Accounts include their descendants.
    pub tree: bool,
    /// An account further down than this counts as its ancestor at this depth. The root's children have depth 1.
    pub depth: Option<usize>,
    /// TRES beside CPUs, GPUs and billing.
    pub extra_tres: Vec<Text>,
}

impl Question {
    /// The TRES that `UsageGroup::seconds` counts, in its order.
    pub fn tres(&self) -> Vec<&str> {
        ALWAYS_SUMMED.into_iter().chain(self.extra_tres.iter().map(Text::as_str)).collect()
    }
}

pub const ALWAYS_SUMMED: [&str; 3] = [CPU, GPU, BILLING];

#[derive(Debug, Clone, PartialEq)]
pub struct UsageGroup {
    /// In the order of the question's keys.
    pub names: Vec<Text>,
    pub runs: u64,
    /// CPU, GPU and billing seconds, then those of the extra TRES.
    pub seconds: Vec<f64>,
    /// The question's window, or the part of it in the group's day, week, month or year.
    pub window: Window,
}

impl UsageGroup {
    fn new(window: Window, width: usize) -> Self {
        Self { names: Vec::new(), runs: 0, seconds: vec![0.0; width], window }
    }

    fn absorb(&mut self, other: &Self) {
        self.runs += other.runs;
        self.seconds.iter_mut().zip(&other.seconds).for_each(|(sum, seconds)| *sum += seconds);
    }
}

/// The key of a group during the scan: its account, user, partition and QOS, and the index of its stretch of time.
type Slot = ([Text; 4], usize);
const NAMED: [Key; 4] = [Key::Account, Key::User, Key::Partition, Key::Qos];

/// The groups with any run, in order of their names.
pub fn usage(data: &ClusterData, question: &Question) -> Result<Vec<UsageGroup>> {
    usage_in_tree_at(data, question, question.window.to)
}

/// As `usage`, with each account where it stood in the tree at `at`.
pub fn usage_in_tree_at(data: &ClusterData, question: &Question, at: Time) -> Result<Vec<UsageGroup>> {
    let tres = question.tres();
    sums_in_tree_at(data, question, at, tres.len(), |sums, run, stretch| {
        let seconds = run.active_seconds(stretch);
        sums.iter_mut().zip(&tres).for_each(|(sum, tres)| *sum += run.tres_seconds(tres, stretch, seconds));
    })
}

/// Groups runs as `usage` does, with `width` sums of the caller's own in each group's `seconds`. `add` gets those sums,
/// a run, and the seconds for which the run was active in the group's time.
pub fn sums(
    data: &ClusterData,
    question: &Question,
    width: usize,
    add: impl Fn(&mut [f64], &ChargedRun, f64) + Sync,
) -> Result<Vec<UsageGroup>> {
    sums_in_tree_at(data, question, question.window.to, width, |sums, run, stretch| {
        add(sums, run, run.active_seconds(stretch))
    })
}

/// As `sums`, but `add` gets the group's time itself.
pub fn sums_in_tree_at(
    data: &ClusterData,
    question: &Question,
    at: Time,
    width: usize,
    add: impl Fn(&mut [f64], &ChargedRun, Window) + Sync,
) -> Result<Vec<UsageGroup>> {
    let stretches = stretches(data, question);
    let follows_tree = question.tree || question.depth.is_some();
    let lineages = if follows_tree { lineages(data, at) } else { HashMap::default() };
    let lineage = |account: &str| lineages.get(account).cloned().unwrap_or_else(|| vec![account.into()]);
    let is_wanted = |key: Key, name: &str| {
        let passes = |names: &[String], name: &str| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        question.only.iter().filter(|(filter, _)| *filter == key).all(|(_, names)| match lineages.get(name) {
            Some(lineage) if key == Key::Account => lineage.iter().any(|account| passes(names, account)),
            _ => passes(names, name),
        })
    };
    let by_payer = data.cluster.has_pbs_tree() && (follows_tree || names_a_group(data, question));
    let grouped = NAMED.map(|key| question.by.contains(&key));
    // A column is decoded only if it is read.
    let is_read = NAMED.map(|key| question.by.contains(&key) || question.only.iter().any(|(only, _)| *only == key));
    let parts = data.fold_with_units(
        question.window,
        &question.tres(),
        HashMap::<Slot, UsageGroup>::default,
        |groups, run| {
            let mut names = [
                if is_read[0] { run.fields.account() } else { "" },
                if is_read[1] { run.fields.user() } else { "" },
                if is_read[2] { run.fields.partition() } else { "" },
                if is_read[3] { run.fields.qos() } else { "" },
            ];
            if let Some(assoc) = run.assoc.filter(|_| by_payer) {
                names[0] = &data.cluster.roster.latest(assoc).account;
            }
            if !question.only.is_empty() && !NAMED.into_iter().zip(names).all(|(key, name)| is_wanted(key, name)) {
                return;
            }
            let first = stretches.partition_point(|stretch| stretch.to <= run.span.from);
            for (index, stretch) in
                stretches.iter().enumerate().skip(first).take_while(|(_, stretch)| stretch.from < run.span.to)
            {
                let slot =
                    (std::array::from_fn(|key| if grouped[key] { names[key].into() } else { Text::default() }), index);
                let group = groups.entry(slot).or_insert_with(|| UsageGroup::new(*stretch, width));
                group.runs += 1;
                add(&mut group.seconds, run, *stretch);
            }
        },
    )?;

    let labels: Vec<Vec<Text>> = stretches
        .iter()
        .map(|stretch| question.by.iter().map(|&key| label(data, key, stretch.from)).collect())
        .collect();
    let mut accounts_above = HashMap::<Text, Vec<Text>>::default();
    let mut groups = HashMap::<Vec<Text>, UsageGroup>::default();
    for ((mut names, index), part) in parts.into_iter().flatten() {
        let accounts = accounts_above.entry(names[0].clone()).or_insert_with(|| match grouped[0] {
            true => counted_under(question, lineage(&names[0]), |account| is_wanted(Key::Account, account)),
            false => vec![Text::default()],
        });
        for account in accounts.iter() {
            names[0].clone_from(account);
            let mut row = labels[index].clone();
            for (name, key) in row.iter_mut().zip(&question.by) {
                if let Some(place) = NAMED.iter().position(|named| named == key) {
                    name.clone_from(&names[place]);
                }
            }
            groups.entry(row).or_insert_with(|| UsageGroup::new(stretches[index], width)).absorb(&part);
        }
    }
    let mut groups: Vec<UsageGroup> = groups.into_iter().map(|(names, group)| UsageGroup { names, ..group }).collect();
    groups.sort_unstable_by(|a, b| a.names.cmp(&b.names));
    Ok(groups)
}

/// The accounts in whose rows a run counts, given its own account and that account's ancestors.
fn counted_under(question: &Question, mut lineage: Vec<Text>, is_wanted: impl Fn(&str) -> bool) -> Vec<Text> {
    let too_deep = question.depth.map_or(0, |depth| (lineage.len() - 1).saturating_sub(depth));
    lineage.retain(|account| is_wanted(account));
    // An account that was asked for by name keeps its row, however deep it is.
    lineage.drain(..too_deep.min(lineage.len().saturating_sub(1)));
    if !question.tree {
        lineage.truncate(1);
    }
    lineage
}

/// A PBS job's account need not be in the tree at all, so a filter may mean either.
fn names_a_group(data: &ClusterData, question: &Question) -> bool {
    let mut accounts = question.only.iter().filter(|(key, _)| *key == Key::Account).flat_map(|(_, names)| names);
    accounts.any(|name| data.cluster.roster.find(&AssocKey::of_account(name)).is_some())
}

/// The window, cut wherever one of the calendar keys changes.
fn stretches(data: &ClusterData, question: &Question) -> Vec<Window> {
    let Some(stored) = data.store.times(&data.cluster.name) else { return Vec::new() };
    let covered = question.window.clip(stored);
    let periods = question.by.iter().filter_map(|key| key.period());
    let cuts = periods
        .flat_map(|period| period.covering(covered, data.cluster.zone))
        .flat_map(|period| [period.from, period.to]);
    let mut edges: Vec<Time> = cuts.map(|cut| cut.clamp(question.window.from, question.window.to)).collect();
    if question.by.iter().all(|key| key.period().is_none()) {
        edges = vec![question.window.from, question.window.to];
    }
    edges.sort();
    edges.dedup();
    edges.windows(2).map(|pair| Window::new(pair[0], pair[1])).collect()
}

/// A day and a week are named by their first date.
pub fn label(data: &ClusterData, key: Key, time: Time) -> Text {
    let zone = data.cluster.zone;
    match key.period().map(|period| period.around(time, zone).from.date(zone)) {
        Some(first) if key == Key::Month => format!("{}-{:02}", first.year(), first.month()).into(),
        Some(first) if key == Key::Year => first.year().to_string().into(),
        Some(first) => first.to_string().into(),
        None => data.cluster.name.as_str().into(),
    }
}

/// Each account's name, followed by its ancestors', in the tree at `at`.
pub fn lineages(data: &ClusterData, at: Time) -> HashMap<Text, Vec<Text>> {
    let tree = data.cluster.roster.tree_at(at);
    let account = |assoc| tree.association(assoc).account.clone();
    let accounts = tree.indexes().filter(|&assoc| !tree.association(assoc).is_user());
    accounts.map(|assoc| (account(assoc), tree.path_up(assoc).map(account).collect())).collect()
}
