//! A cluster as a value: everything that a calculation needs beside the runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono_tz::Tz;

use super::Text;
use super::charge_unit::ChargeUnit;
use super::history::History;
use super::journal::{Journal, JournalEntry};
use super::qos::Qos;
use super::reading::Reading;
use super::records::Event;
use super::settings::Settings;
use super::stage::Stages;
use super::time::{MINUTE, Time, Window};
use super::tree::{AssocIndex, Roster, Tree};
use super::tres::Tres;

/// slurmdbd can record a size a little after the first job, or after the end of the size before it.
const LATE_SIZE: i64 = 5 * MINUTE;

#[derive(Debug, Clone)]
pub struct Cluster {
    pub name: String,
    pub zone: Tz,
    /// The time up to which the data is complete. Open runs count up to it, or up to their time limit.
    pub as_of: Time,
    /// When the earliest stored job was submitted.
    pub first_job: Time,
    /// The times after the first job that no pull or import has covered, in order.
    pub holes: Vec<Window>,
    pub roster: Roster,
    /// No real tree was given, so `roster` is one that an import made up.
    pub has_flat_tree: bool,
    pub qos: BTreeMap<Text, History<Qos>>,
    pub settings: History<Settings>,
    /// The events that give the cluster's size, in order of time.
    pub sizes: Vec<Event>,
    /// Each `RawUsage=0` that the site has recorded.
    pub usage_resets: Vec<UsageReset>,
    /// When slurmctld was not running, as far as the site has recorded. In order, and apart.
    pub outages: Vec<Window>,
    /// The site's stages, through which budgets pass.
    pub stages: Stages,
    /// The site's own units of charge.
    pub units: Vec<ChargeUnit>,
    /// The adopted `sshare` readings, in order of time.
    pub readings: Vec<Reading>,
    /// What sfair has written to Slurm, without the priorities that were since replaced.
    pub journal: Arc<Journal>,
    /// `roster` without those values; none if there are none.
    pub unexported: Option<Arc<Roster>>,
    /// `apply` or `rollback` has changed Slurm since the data was taken.
    pub is_behind_export: bool,
}

/// `RawUsage=0` on one association, which for an account clears all below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UsageReset {
    pub at: Time,
    pub assoc: AssocIndex,
}

impl Cluster {
    pub fn export_note(&self) -> Option<String> {
        let note =
            || format!("{}: what sfair last wrote to Slurm is not in the store yet; pull to see its effect", self.name);
        self.is_behind_export.then(note)
    }

    /// The `tree` of `at` and, from the data's end on, what each apply and rollback has written since.
    pub fn with_unseen_writes(&self, mut tree: Tree, at: Time) -> Tree {
        let is_unseen = |entry: &&JournalEntry| {
            entry.finished
                && at >= self.as_of
                && (entry.at > self.as_of || (entry.at == self.as_of && self.is_behind_export))
        };
        for change in self.journal.entries().iter().filter(is_unseen).flat_map(|entry| &entry.plan.changes) {
            if let Some(assoc) = self.roster.find(&change.key()) {
                change.setting.write(tree.association_mut(assoc), change.after);
            }
        }
        tree
    }

    /// Whether the tree is from a PBS `resource_group`.
    pub fn has_pbs_tree(&self) -> bool {
        self.settings.last().value.pbs.is_some() && !self.has_flat_tree
    }

    /// The first hole that reaches into `window`.
    pub fn hole_in(&self, window: Window) -> Option<Window> {
        self.holes.iter().copied().find(|hole| hole.clip(window).seconds() > 0)
    }

    /// The outage that began before `time` and ends after it.
    pub fn outage_at(&self, time: Time) -> Option<Window> {
        self.outages.iter().copied().find(|outage| outage.from < time && time < outage.to)
    }

    /// The reading that usage at `time` starts from.
    pub fn reading_at(&self, time: Time) -> Option<&Reading> {
        self.readings.iter().rfind(|reading| reading.at <= time)
    }

    /// The associations as their administrators set them: budgets and plans start from these.
    pub fn own_roster(&self) -> &Roster {
        self.unexported.as_deref().unwrap_or(&self.roster)
    }

    /// When the first size that was not merely stated begins.
    pub fn first_event(&self) -> Option<Time> {
        self.sizes.iter().find(|event| event.state != Event::STATED).map(|event| event.start)
    }

    /// Fills the times that no event gives a size for. Each of `stated` holds from its time until the next one's.
    pub fn state_sizes(&mut self, mut stated: Vec<(Time, Tres)>) {
        stated.sort_by_key(|(from, _)| *from);
        let mut added = Vec::new();
        for (index, (from, tres)) in stated.iter().enumerate() {
            let until = stated.get(index + 1).map_or(Time::NEVER, |(next, _)| *next);
            for gap in self.unsized_within(Window::new(*from, until)) {
                let end = Some(gap.to).filter(|&end| end < Time::NEVER);
                added.push(Event {
                    start: gap.from,
                    end,
                    state: Event::STATED,
                    tres: tres.clone(),
                    ..Event::default()
                });
            }
        }
        self.sizes.extend(added);
        self.sizes.sort_by_key(|event| event.start);
    }

    /// The stretches of time over which the cluster had a known count of `tres`, down nodes included.
    /// The latest size stands for the future.
    pub fn capacity(&self, tres: &str) -> impl Iterator<Item = (Window, f64)> {
        self.sizes.iter().enumerate().map(move |(index, event)| {
            let until = self.sizes.get(index + 1).map_or(Time::NEVER, |next| next.start.min(event.window().to));
            // Clusters without billing weights, and old releases, may register no billing count.
            let count = match event.tres.count(tres) {
                0 if tres == super::tres::BILLING => event.tres.count(super::tres::CPU),
                count => count,
            };
            (Window::new(event.start, until), count as f64)
        })
    }

    /// The parts of `window` in which the cluster existed, and no event gives its size: from the first job to the
    /// first event, and between events. A cluster without a job before its first event began with that event.
    pub fn unsized_within(&self, window: Window) -> impl Iterator<Item = Window> {
        let first = Window::new(self.first_job, self.sizes.first().map_or(Time::NEVER, |event| event.start));
        let gaps = self.sizes.windows(2).map(|pair| Window::new(pair[0].window().to, pair[1].start));
        let stretches = [first].into_iter().chain(gaps).filter(|stretch| stretch.seconds() > LATE_SIZE);
        stretches.map(move |stretch| stretch.clip(window)).filter(|stretch| stretch.seconds() > 0)
    }

    /// Says when the size was last unknown, up to `until`. It is the reason in a note on an unknown figure.
    pub fn why_unsized(&self, until: Time) -> String {
        let unknown = format!("the size of {} is not known", self.name);
        let Some(first) = self.sizes.first() else { return unknown };
        match self.unsized_within(Window::new(first.start, Time::NEVER)).take_while(|gap| gap.from < until).last() {
            Some(gap) => format!("{unknown} from {} to {}", gap.from.spoken(self.zone), gap.to.spoken(self.zone)),
            None => format!("{unknown} before {}", first.start.spoken(self.zone)),
        }
    }

    /// As `capacity_seconds`, but `None` unless the size is known for all of `window` and is above 0.
    pub fn known_capacity_seconds(&self, tres: &str, window: Window) -> Option<f64> {
        let is_known = self.unsized_within(window).next().is_none();
        Some(self.capacity_seconds(tres, window)).filter(|&seconds| is_known && seconds > 0.0)
    }

    /// The TRES-seconds that the cluster could deliver in the parts of `window` for which its size is known.
    pub fn capacity_seconds(&self, tres: &str, window: Window) -> f64 {
        self.capacity(tres).map(|(held, count)| held.clip(window).seconds() as f64 * count).sum()
    }
}
