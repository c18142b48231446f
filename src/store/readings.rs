//! The adopted readings of `sshare` and `pbsfs`. They lie beside the generations, since no pull can bring them back.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::READINGS;
use super::checksummed_json;
use super::lock::Lock;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{ErrorContext, Result};
use crate::model::reading::Reading;
use crate::model::time::{DAY, Period, Time};
use crate::model::tree::{Roster, Tree};

const FORMAT_VERSION: u32 = 1;
/// `pbsfs` is read every night, and every command loads this file. Of older listings, each month's first stays.
const ALL_OF_PBS_KEPT: i64 = 31 * DAY;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format_version: u32,
    /// Each cluster's, in order of time.
    clusters: BTreeMap<String, Vec<Saved>>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    at: Time,
    tres: Vec<Text>,
    /// Those with any usage of their own.
    associations: Vec<Counts>,
    /// PBS keeps usage by an entity's name, wherever that moves in the tree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_by_name: bool,
}

/// Slurm's id follows an association through a rename; not every source has it.
#[derive(Serialize, Deserialize)]
struct Counts {
    id: Option<i64>,
    account: Text,
    user: Text,
    partition: Text,
    raw_usage: f64,
    /// In the order of the reading's `tres`.
    tres_seconds: Vec<f64>,
}

/// A cluster's readings, in order of time.
pub(super) fn load(root: &Path, cluster: &str, roster: &Roster) -> Result<Vec<Reading>> {
    let saved = read(root)?.clusters.remove(cluster).unwrap_or_default();
    Ok(saved.into_iter().map(|saved| saved.resolve(roster)).collect())
}

/// Adds a reading, in place of any other of the same instant.
pub fn adopt(lock: &Lock, cluster: &Cluster, reading: &Reading) -> Result<()> {
    let mut file = read(lock.root())?;
    let readings = file.clusters.entry(cluster.name.clone()).or_default();
    readings.retain(|other| other.at != reading.at);
    let is_pbs = cluster.settings.last().value.pbs.is_some();
    readings.push(Saved::new(reading, &cluster.roster, is_pbs));
    readings.sort_by_key(|saved| saved.at);
    if is_pbs {
        let month = |saved: &Saved| Period::Month.around(saved.at, cluster.zone);
        readings.dedup_by(|later, first| later.at < reading.at - ALL_OF_PBS_KEPT && month(later) == month(first));
    }
    write(lock, file)
}

/// Drops a cluster's latest reading, and gives its time.
pub fn forget_latest(lock: &Lock, cluster: &str) -> Result<Option<Time>> {
    let mut file = read(lock.root())?;
    let Some(latest) = file.clusters.get_mut(cluster).and_then(Vec::pop) else { return Ok(None) };
    write(lock, file).map(|()| Some(latest.at))
}

pub(super) fn verify(root: &Path) -> Result<()> {
    read(root).map(drop)
}

fn read(root: &Path) -> Result<File> {
    let path = root.join(READINGS);
    if !path.try_exists().context(|| format!("cannot read {}", path.display()))? {
        return Ok(File::default());
    }
    let remedy = "restore it from a backup, or delete it and adopt a reading again with `sfair audit --adopt`";
    checksummed_json::read(&path, FORMAT_VERSION, remedy)
}

fn write(lock: &Lock, file: File) -> Result<()> {
    checksummed_json::write(&lock.root().join(READINGS), &File { format_version: FORMAT_VERSION, ..file })
}

impl Saved {
    fn new(reading: &Reading, roster: &Roster, is_by_name: bool) -> Self {
        let counts = roster.histories().iter().enumerate().map(|(assoc, history)| {
            let association = history.at(reading.at);
            Counts {
                id: association.id,
                account: association.account.clone(),
                user: association.user.clone(),
                partition: association.partition.clone(),
                raw_usage: reading.raw_usage[assoc],
                tres_seconds: reading.tres.values().map(|own| own[assoc]).collect(),
            }
        });
        let is_used = |counts: &Counts| counts.raw_usage != 0.0 || counts.tres_seconds.iter().any(|&own| own != 0.0);
        Self {
            at: reading.at,
            tres: reading.tres.keys().cloned().collect(),
            associations: counts.filter(is_used).collect(),
            is_by_name,
        }
    }

    fn resolve(self, roster: &Roster) -> Reading {
        let zeros = vec![0.0; roster.histories().len()];
        let mut tres = vec![zeros.clone(); self.tres.len()];
        let mut raw_usage = zeros;
        let live = roster.all().filter(|(_, row)| self.is_by_name && !row.deleted);
        let entities: HashMap<&Text, _> = live.map(|(assoc, row)| (row.name(), assoc)).collect();
        for counts in self.associations {
            let entity = entities.get(if counts.user.is_empty() { &counts.account } else { &counts.user }).copied();
            let by_name = || entity.or_else(|| roster.payer(&counts.account, &counts.user, &counts.partition));
            let assoc = counts.id.and_then(|id| roster.find_id(id)).or_else(by_name).unwrap_or(Tree::ROOT);
            raw_usage[assoc] += counts.raw_usage;
            tres.iter_mut().zip(counts.tres_seconds).for_each(|(own, seconds)| own[assoc] += seconds);
        }
        Reading { at: self.at, raw_usage, tres: self.tres.into_iter().zip(tres).collect() }
    }
}
