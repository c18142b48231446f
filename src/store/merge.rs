//! The one way in: every source's batches pass through here into one transaction.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use foldhash::HashSet;

use super::file::MAX_ROWS;
use super::intake::{IntakeBatch, IntakeTotals};
use super::lock::Lock;
use super::manifest::{ClusterState, Imported, StoredTable};
use super::newcomers::{MOST_IN_PROGRESS, Newcomers};
use super::rollups::Rollups;
use super::runs::MergeBatch;
use super::states::FactMerge;
use super::transaction::Transaction;
use super::{SettingsFrom, SettingsUpdate, Store, upgrade};
use super::{column_batch, continuity};
use crate::model::coverage::{self, Coverage};
use crate::model::delivery::Facts;
use crate::model::error::{Error, Result};
use crate::model::history::History;
use crate::model::run::{Run, Source, VANISHED};
use crate::model::run_fields::RunFields;
use crate::model::settings::Settings;
use crate::model::time::{DAY, Time};

/// An as-of time that lies further beyond the last record is a slip of the hand.
const LONGEST_SILENCE: i64 = 2 * 366 * DAY;

/// What the command line and the config file say about one cluster's data.
#[derive(Debug, Clone)]
pub struct Terms {
    pub zone: Tz,
    /// When the data was taken; without it, the latest time in the input.
    pub as_of: Option<Time>,
    pub settings: SettingsUpdate,
    pub settings_from: Option<SettingsFrom>,
    /// `PrivateData` in slurmdbd.conf, if that file could be read.
    pub slurmdbd_private_data: Option<BTreeSet<String>>,
}

/// What one import did for one cluster.
#[derive(Debug, Clone)]
pub struct Merged {
    pub cluster: String,
    pub rows_read: usize,
    pub runs_added: usize,
    pub runs_stored: usize,
    /// What this import noticed.
    pub notes: Vec<String>,
    /// What every import would say again, such as the settings that are assumed.
    pub reminders: Vec<String>,
}

pub struct Merge<'a> {
    transaction: Transaction<'a>,
    base: Option<&'a Store>,
    clusters: BTreeMap<String, Incoming>,
}

#[derive(Default)]
struct Incoming {
    newcomers: Newcomers,
    compared: MergeBatch,
    rollups: Rollups,
    facts: Vec<Facts>,
    notes: Vec<String>,
    totals: IntakeTotals,
    /// The store has seen later data than this input holds.
    is_old: bool,
    /// The job id and submit time of the stored open runs from slurmdbd that this input has not shown yet.
    unseen: HashSet<(i64, Option<Time>)>,
}

impl Incoming {
    fn new(base: Option<&Store>, cluster: &str) -> Result<Self> {
        let open = base.map(|store| store.open_keys(cluster, |run| run.is_from(Source::Slurmdbd))).transpose()?;
        let unseen = open.into_iter().flatten().collect();
        Ok(Self { unseen, ..Self::default() })
    }

    /// Takes runs that the store may hold in some form.
    fn compare(&mut self, runs: Vec<Run>) {
        for run in runs {
            self.unseen.remove(&(run.job_id, run.submit));
            self.compared.push(run);
        }
    }

    fn flush(&mut self, transaction: &mut Transaction, cluster: &str) -> Result<()> {
        self.newcomers.flush(transaction, cluster)?;
        self.compared.flush(transaction, cluster, self.is_old)?;
        self.rollups.flush(transaction, cluster, self.is_old)
    }
}

impl<'a> Merge<'a> {
    /// `base` is the store as it was opened under `lock`, if there is one.
    pub fn begin(lock: &'a Lock, base: Option<&'a Store>) -> Result<Self> {
        Ok(Self { transaction: Transaction::begin(lock, base)?, base, clusters: BTreeMap::new() })
    }

    pub fn cluster_names(&self) -> Vec<String> {
        self.clusters.keys().cloned().collect()
    }

    pub fn take(&mut self, cluster: &str, batch: IntakeBatch) -> Result<()> {
        if !self.clusters.contains_key(cluster) {
            self.clusters.insert(cluster.to_owned(), Incoming::new(self.base, cluster)?);
        }
        let held: usize = self.clusters.values().map(|incoming| incoming.compared.len() + incoming.rollups.len()).sum();
        if held + batch.rows() > MAX_ROWS {
            self.flush()?;
        }
        let Some(incoming) = self.clusters.get_mut(cluster) else { return Ok(()) };
        match batch {
            IntakeBatch::TakenAt(time) => {
                incoming.is_old =
                    self.transaction.manifest.clusters.get(cluster).is_some_and(|state| time < state.latest_seen);
            }
            // Runs of many months at once would make many tiny files, so the `MergeBatch` gathers them first.
            IntakeBatch::New(batches) if batches.len() > MOST_IN_PROGRESS => {
                for (_, batch) in batches {
                    incoming.compare(column_batch::rows_of(&batch.columns)?);
                }
            }
            IntakeBatch::New(batches) => {
                for (place, batch) in batches {
                    incoming.newcomers.take(&mut self.transaction, cluster, place, &batch)?;
                }
            }
            IntakeBatch::Runs(runs) => incoming.compare(runs),
            IntakeBatch::Rollups(rows) => rows.into_iter().for_each(|row| incoming.rollups.push(row)),
            IntakeBatch::Facts(facts) => {
                if facts.position.is_some() {
                    // slurmdbd's facts end a cluster's rows. Its buffers are freed, or those of all clusters would add up.
                    incoming.flush(&mut self.transaction, cluster)?;
                    incoming.compared = MergeBatch::default();
                }
                incoming.facts.push(*facts);
            }
            IntakeBatch::Totals(totals) => incoming.totals = *totals,
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.clusters.iter_mut().try_for_each(|(cluster, incoming)| incoming.flush(&mut self.transaction, cluster))
    }

    /// Commits everything taken. `terms` has an entry for each cluster, and `now` dates an input without times.
    pub fn commit(mut self, now: Time, terms: &BTreeMap<String, Terms>) -> Result<(Store, Vec<Merged>)> {
        let mut merged = Vec::new();
        for (cluster, incoming) in std::mem::take(&mut self.clusters) {
            merged.push(self.finish(&cluster, incoming, &terms[&cluster], now)?);
        }
        Ok((upgrade::commit(self.transaction)?, merged))
    }

    fn finish(&mut self, cluster: &str, mut incoming: Incoming, terms: &Terms, now: Time) -> Result<Merged> {
        let before = self.transaction.manifest.clusters.get(cluster).cloned();
        let known_until = before.as_ref().map(|state| state.as_of);
        let IntakeTotals { rows_read, latest, is_whole_table, members, extent } = std::mem::take(&mut incoming.totals);
        let taken = terms.as_of.or(latest).or(known_until).unwrap_or(now);
        refuse_far_as_of(taken, latest.unwrap_or(now).max(known_until.unwrap_or_default()), terms.zone)?;
        let is_database = incoming.facts.iter().any(|facts| facts.position.is_some());
        let has_lost_jobs = is_database && !incoming.is_old && extent.lacks_latest_job();
        let position = incoming.facts.iter().find_map(|facts| facts.position.clone()).filter(|_| !incoming.is_old);
        let release = incoming.facts.iter().find_map(|facts| facts.release).filter(|_| !incoming.is_old);
        if let Some((base, last_seen)) =
            self.base.zip(known_until).filter(|_| position.is_some() && !incoming.unseen.is_empty())
        {
            close_vanished(&mut incoming, base.open_runs(cluster)?, last_seen);
        }
        incoming.flush(&mut self.transaction, cluster)?;
        if let Some(base) = self.base.filter(|_| is_database) {
            extent.refuse_other_database(base, &self.transaction, cluster)?;
        }
        incoming.rollups.finish(&mut self.transaction, cluster)?;
        self.transaction.compact::<Run>(cluster)?;
        let mut imported = before.as_ref().map(|state| state.imported.clone()).unwrap_or_default();
        let mut merge = FactMerge {
            transaction: &mut self.transaction,
            cluster,
            before: before.as_ref(),
            as_of: taken,
            stated_as_of: terms.as_of,
            is_old: incoming.is_old,
            has_lost_jobs,
            imported: &mut imported,
        };
        let reminders = incoming.facts.iter().flat_map(|facts| facts.reminders.clone()).collect();
        incoming.facts.into_iter().try_for_each(|facts| merge.merge(facts))?;
        merge.add_to_flat_tree(members)?;
        let was_undated = before.as_ref().is_none_or(|state| state.imported.is_undated);
        imported.is_undated = was_undated && terms.as_of.or(latest).is_none();

        let mut state = before.unwrap_or_else(|| ClusterState {
            zone: terms.zone,
            as_of: taken,
            latest_seen: Time::DAWN,
            settings: History::constant(Settings::default()),
            position: None,
            last_full_read: None,
            imported: Imported::default(),
            covered: Coverage::default(),
            restores: Vec::new(),
            last_restore: None,
            slurmdbd_private_data: None,
        });
        let known_holes = state.covered.holes(state.as_of);
        state.imported = imported;
        // A stated time may correct an earlier statement, unless the store holds later data than this input.
        let is_newest = !incoming.is_old && latest.is_some_and(|latest| latest >= state.latest_seen);
        state.as_of = if was_undated || (is_newest && terms.as_of.is_some()) { taken } else { state.as_of.max(taken) };
        state.latest_seen = state.latest_seen.max(latest.unwrap_or_default());
        state.zone = terms.zone;
        state.slurmdbd_private_data = terms.slurmdbd_private_data.clone().or(state.slurmdbd_private_data);
        for window in extent.windows(taken, known_until.filter(|_| !was_undated), is_database, has_lost_jobs) {
            state.covered.add(window);
        }
        state.covered.end_at(state.as_of);
        continuity::cover_idle_times(&self.transaction, cluster, &mut state)?;
        if has_lost_jobs {
            state.restores.push(self.transaction.manifest.generation);
            state.last_restore = Some(taken);
            incoming.notes.push(format!(
                "{cluster}: the database lacks jobs that the last pull saw, so it was restored, rebuilt or purged. The \
                 store keeps those jobs, with their accounts and users. Any that the database lost before a pull saw them are missing"
            ));
        }
        for hole in state.covered.holes(state.as_of).into_iter().filter(|hole| !known_holes.contains(hole)).take(3) {
            let (cause, remedy) = (coverage::spoken(hole, state.zone), coverage::remedy(hole, cluster, state.zone));
            incoming.notes.push(format!("{cluster}: {cause}, so balances across that time are unknown; {remedy}"));
        }
        SettingsUpdate { release, ..terms.settings.clone() }.apply(&mut state.settings, terms.settings_from, taken);
        if position.is_some() {
            state.position = position;
            state.last_full_read = if is_whole_table { Some(taken) } else { state.last_full_read };
        }
        self.transaction.manifest.clusters.insert(cluster.to_owned(), state);

        let count = |manifest: &super::Manifest| {
            manifest.files_of(StoredTable::Jobs, cluster).map(|entry| entry.rows).sum::<usize>()
        };
        let runs_stored = count(&self.transaction.manifest);
        let runs_added = runs_stored.saturating_sub(self.base.map_or(0, |store| count(&store.manifest)));
        Ok(Merged { cluster: cluster.to_owned(), rows_read, runs_added, runs_stored, notes: incoming.notes, reminders })
    }
}

fn refuse_far_as_of(as_of: Time, last_record: Time, zone: Tz) -> Result<()> {
    if as_of - last_record <= LONGEST_SILENCE {
        return Ok(());
    }
    let (as_of, last) = (as_of.spoken(zone), last_record.spoken(zone));
    Err(Error::new(format!("--as-of: {as_of} is years after the last record, of {last}. Nothing was stored"))
        .hint("give the time when the data was taken, or leave the flag out"))
}

/// Ends the runs that were open and are gone from the database, which would otherwise be charged for ever.
fn close_vanished(incoming: &mut Incoming, open: Vec<Run>, last_seen: Time) {
    let mut vanished: Vec<Run> =
        open.into_iter().filter(|run| incoming.unseen.contains(&(run.job_id, run.submit))).collect();
    vanished.sort_by_key(|run| (run.job_id, run.submit));
    if let Some(first) = vanished.first() {
        incoming.notes.push(format!(
            "{} open runs (such as job {}) left the database before sfair saw them end; they count up to \
             the time they were last seen, with the state {VANISHED}. Pull more often than Slurm purges",
            vanished.len(),
            first.job_label
        ));
    }
    for run in vanished {
        incoming.compared.push(Run { end: Some(last_seen).max(run.start), state: VANISHED.into(), ..run });
    }
}
