//! The one group-by over runs. `usage`, `efficiency`, SQL's `usage` table and the report each bring their own sums.

use std::marker::PhantomData;

use foldhash::HashMap;

use super::filters::{lineages, names_a_pbs_group};
use super::{Key, Question, label};
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::engine::tally::Tally;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{Time, Window};

/// What is added up for each group.
pub trait GroupSums: Default + Send {
    fn merge(&mut self, other: &Self);
}

impl GroupSums for Vec<f64> {
    fn merge(&mut self, other: &Self) {
        self.resize(self.len().max(other.len()), 0.0);
        self.iter_mut().zip(other).for_each(|(sum, more)| *sum += more);
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Group<S> {
    /// In the order of the question's keys.
    pub names: Vec<Text>,
    /// The question's window, or the part of it in the group's day, week, month or year.
    pub window: Window,
    pub runs: u64,
    pub sums: S,
}

/// The groups with any run, in order of their names, with each account where it stood in the tree at `at`. `add` gets
/// a group's sums, a run, and the group's window.
pub fn group_by<S: GroupSums>(
    data: &ClusterData,
    question: &Question,
    at: Time,
    add: impl Fn(&mut S, &ChargedRun, Window) + Sync,
) -> Result<Vec<Group<S>>> {
    let grouping = GroupTally::new(data, question, at, add);
    Ok(grouping.groups(data.tally(&grouping)?.0))
}

/// As `group_by`, for a caller who has several share one scan.
pub struct GroupTally<'a, S, F> {
    data: &'a ClusterData,
    question: &'a Question,
    stretches: Vec<Window>,
    /// Empty unless the question needs the tree.
    lineages: HashMap<Text, Vec<Text>>,
    /// A PBS job's account is the group that pays for it.
    by_payer: bool,
    /// For each of `NAMED`.
    is_grouped: [bool; 4],
    is_read: [bool; 4],
    add: F,
    sums: PhantomData<fn() -> S>,
}

/// The key of a group during the scan: its account, user, partition and QOS, and the index of its stretch of time.
type Slot = ([Text; 4], usize);
const NAMED: [Key; 4] = [Key::Account, Key::User, Key::Partition, Key::Qos];

impl<'a, S: GroupSums, F: Fn(&mut S, &ChargedRun, Window) + Sync> GroupTally<'a, S, F> {
    pub fn new(data: &'a ClusterData, question: &'a Question, at: Time, add: F) -> Self {
        let follows_tree = question.tree || question.depth.is_some();
        let accounts = question.only.iter().find(|(key, _)| *key == Key::Account).map(|(_, names)| names);
        let is_grouped = NAMED.map(|key| question.by.contains(&key));
        Self {
            data,
            question,
            stretches: stretches(data, question),
            lineages: if follows_tree || accounts.is_some() { lineages(data, at) } else { HashMap::default() },
            by_payer: (follows_tree && data.cluster.has_pbs_tree())
                || accounts.is_some_and(|names| names_a_pbs_group(data, names)),
            is_grouped,
            is_read: NAMED.map(|key| question.by.contains(&key) || question.only.iter().any(|(only, _)| *only == key)),
            add,
            sums: PhantomData,
        }
    }

    /// An account is wanted if it or any account above it was named.
    fn is_wanted(&self, key: Key, name: &str) -> bool {
        let Some((_, names)) = self.question.only.iter().find(|(filter, _)| *filter == key) else { return true };
        let is_named = |name: &str| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        match self.lineages.get(name).filter(|_| key == Key::Account) {
            Some(lineage) => lineage.iter().any(|account| is_named(account)),
            None => is_named(name),
        }
    }

    /// The accounts in whose rows a run of `account` counts.
    fn counted_under(&self, account: &Text) -> Vec<Text> {
        let mut lineage = self.lineages.get(account).cloned().unwrap_or_else(|| vec![account.clone()]);
        let too_deep = self.question.depth.map_or(0, |depth| (lineage.len() - 1).saturating_sub(depth));
        lineage.retain(|account| self.is_wanted(Key::Account, account));
        // An account that was asked for by name keeps its row, however deep it is.
        lineage.drain(..too_deep.min(lineage.len().saturating_sub(1)));
        if !self.question.tree {
            lineage.truncate(1);
        }
        lineage
    }

    pub fn groups(&self, slots: HashMap<Slot, (u64, S)>) -> Vec<Group<S>> {
        let by = &self.question.by;
        let labels = |stretch: &Window| by.iter().map(|&key| label(self.data, key, stretch.from)).collect();
        let labels: Vec<Vec<Text>> = self.stretches.iter().map(labels).collect();
        // A hash map's order differs from one process to the next, and a sum of floats with it.
        let mut slots = Vec::from_iter(slots);
        slots.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut groups = HashMap::<Vec<Text>, (Window, u64, S)>::default();
        for same_account in slots.chunk_by(|a, b| a.0.0[0] == b.0.0[0]) {
            let own = &same_account[0].0.0[0];
            for account in if self.is_grouped[0] { self.counted_under(own) } else { vec![Text::default()] } {
                for (([_, user, partition, qos], stretch), (runs, sums)) in same_account {
                    let mut names = labels[*stretch].clone();
                    for (key, name) in NAMED.iter().zip([&account, user, partition, qos]) {
                        if let Some(place) = by.iter().position(|grouped| grouped == key) {
                            names[place].clone_from(name);
                        }
                    }
                    let group = groups.entry(names).or_insert_with(|| (self.stretches[*stretch], 0, S::default()));
                    group.1 += runs;
                    group.2.merge(sums);
                }
            }
        }
        let group = |(names, (window, runs, sums))| Group { names, window, runs, sums };
        let mut groups: Vec<Group<S>> = groups.into_iter().map(group).collect();
        groups.sort_unstable_by(|a, b| a.names.cmp(&b.names));
        groups
    }
}

impl<S: GroupSums, F: Fn(&mut S, &ChargedRun, Window) + Sync> Tally for GroupTally<'_, S, F> {
    type Sum = HashMap<Slot, (u64, S)>;

    fn window(&self) -> Option<Window> {
        Some(self.question.window)
    }

    fn tres(&self) -> Vec<&str> {
        self.question.tres()
    }

    fn begin(&self) -> Self::Sum {
        HashMap::default()
    }

    fn add(&self, slots: &mut Self::Sum, run: &ChargedRun) {
        // A column is decoded only if it is read.
        let mut names = [
            if self.is_read[0] { run.fields.account() } else { "" },
            if self.is_read[1] { run.fields.user() } else { "" },
            if self.is_read[2] { run.fields.partition() } else { "" },
            if self.is_read[3] { run.fields.qos() } else { "" },
        ];
        if let Some(assoc) = run.assoc.filter(|_| self.by_payer) {
            names[0] = &self.data.cluster.roster.latest(assoc).account;
        }
        if !self.question.only.is_empty() && !NAMED.into_iter().zip(names).all(|(key, name)| self.is_wanted(key, name))
        {
            return;
        }
        let first = self.stretches.partition_point(|stretch| stretch.to <= run.span.from);
        for index in (first..self.stretches.len()).take_while(|&index| self.stretches[index].from < run.span.to) {
            let names =
                std::array::from_fn(|key| if self.is_grouped[key] { names[key].into() } else { Text::default() });
            let (runs, sums) = slots.entry((names, index)).or_default();
            *runs += 1;
            (self.add)(sums, run, self.stretches[index]);
        }
    }

    fn merge(&self, slots: &mut Self::Sum, others: Self::Sum) {
        for (slot, (runs, sums)) in others {
            let own = slots.entry(slot).or_default();
            own.0 += runs;
            own.1.merge(&sums);
        }
    }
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
