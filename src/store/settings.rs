//! Dates a cluster's settings.

use std::collections::BTreeMap;

use crate::model::Text;
use crate::model::history::{Dated, History};
use crate::model::settings::{Partition, Release, Settings, fill_nodes};
use crate::model::time::Time;

/// From when newly given settings hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SettingsFrom {
    Always,
    Time(Time),
}

/// What the given files say. `scontrol` prints the two halves separately, so either can be missing.
#[derive(Debug, Clone, Default)]
pub struct SettingsUpdate {
    pub general: Option<Settings>,
    pub partitions: Option<BTreeMap<Text, Partition>>,
    /// The release of slurmctld, as slurmdbd knows it.
    pub release: Option<Release>,
}

impl SettingsUpdate {
    fn over(&self, base: &Settings) -> Settings {
        let mut partitions = self.partitions.as_ref().unwrap_or(&base.partitions).clone();
        fill_nodes(&mut partitions, &base.partitions);
        let general = self.general.as_ref().unwrap_or(base);
        Settings { partitions, ..general.clone() }.in_release(self.release.or(general.release).or(base.release))
    }

    /// The first settings given hold for all time; a later difference dates from `from`, or else `as_of`.
    pub(super) fn apply(&self, history: &mut History<Settings>, from: Option<SettingsFrom>, as_of: Time) {
        let has_files = self.general.is_some() || self.partitions.is_some();
        if !has_files && self.release.is_none() {
            return;
        }
        let from = from.filter(|_| has_files);
        for known in history.values_mut() {
            let first = Self {
                general: self.general.clone().filter(|_| known.assumed),
                partitions: self.partitions.clone().filter(|_| known.partitions.is_empty()),
                release: None,
            };
            *known = if from == Some(SettingsFrom::Always) { self } else { &first }.over(known);
            self.partitions.iter().for_each(|given| fill_nodes(&mut known.partitions, given));
        }
        let (valid_from, exact) = match from {
            Some(SettingsFrom::Time(time)) => (time, true),
            _ => (as_of, false),
        };
        if exact {
            // This corrects the date of a difference that was first seen later.
            let mut rows = history.rows().iter().filter(|row| row.valid_from < valid_from || row.exact).cloned();
            let mut kept = History::new(rows.next().unwrap_or_else(|| history.rows()[0].clone()));
            rows.for_each(|row| kept.record(row));
            *history = kept;
        }
        let value = self.over(history.at(valid_from));
        history.values_mut().for_each(|known| known.learn(&value));
        history.record(Dated { exact, ..Dated::first_seen(valid_from, value) });
        history.dedup();
    }
}
