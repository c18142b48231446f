//! slurmdbd's database, from a server or a dump, through one decoder.

mod catalogue;
mod changes;
pub mod dump;
mod incremental;
pub(super) mod jobs;
mod packed_log;
mod query;
mod rollups;
pub mod server;
pub mod silence;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use self::catalogue::Catalogue;
use self::jobs::{JobDecoder, Suspensions};
use self::packed_log::PackedLog;
pub use self::query::Database;
use self::query::{Decode, TableQuery};
use self::steps::SumsByJob;
use crate::model::Text;
use crate::model::association::ROOT;
use crate::model::delivery::{Batcher, Facts, Position, Resume, Sink, SourceBatch};
use crate::model::edit::{ChangeLog, Edit, Target, Verb};
use crate::model::error::{Error, Result};
use crate::model::records::{Event, LogEntry, Reservation};
use crate::model::settings::Release;
use crate::model::time::{DAY, Time};

pub struct PullOptions<'a> {
    /// Every cluster, if none is named.
    pub cluster: Option<&'a str>,
    /// Where each cluster's last pull ended. The others are read whole.
    pub resume: &'a BTreeMap<String, Resume>,
    /// When the data was taken, if that may be before what the store has seen.
    pub taken_at: Option<Time>,
    pub now: Time,
    pub with_steps: bool,
    /// A folder for what is too large for memory.
    pub scratch: &'a Path,
}

/// A cluster as the database lists it.
pub struct Registered {
    pub name: Text,
    pub created: Time,
    release: Option<Release>,
}

/// In order of name.
pub fn clusters(database: &mut dyn Database) -> Result<Vec<Registered>> {
    let rows = TableQuery::named("clusters", "").collect(database, |row| {
        let (name, created) = (row["name"].text(), row["creation_time"].time().unwrap_or_default());
        let release = row["rpc_version"].int().and_then(Release::of_protocol);
        (Registered { name, created, release }, row["deleted"].is_deleted())
    })?;
    let mut clusters = Vec::new();
    for (cluster, deleted) in rows {
        // A deleted cluster keeps its tables only if it had jobs.
        if !deleted || database.has(&TableQuery::named("jobs", &cluster.name))? {
            clusters.push(cluster);
        }
    }
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    if clusters.is_empty() {
        return Err(
            Error::new("the database has no cluster").hint("is it the one that StorageLoc names in slurmdbd.conf?")
        );
    }
    Ok(clusters)
}

pub fn read(database: &mut dyn Database, request: &PullOptions, sink: &mut Sink) -> Result<()> {
    let mut clusters = clusters(database)?;
    if let Some(wanted) = request.cluster {
        let unknown = Error::unknown("cluster", wanted, clusters.iter().map(|cluster| &cluster.name));
        clusters = vec![clusters.into_iter().find(|cluster| cluster.name.eq_ignore_ascii_case(wanted)).ok_or(unknown)?];
    }
    let mut resumable = BTreeMap::new();
    for Registered { name, created, .. } in &clusters {
        let Some(resume @ Resume { position, .. }) = request.resume.get(name.as_str()) else { continue };
        // The steps that earlier pulls left out are only found by reading everything.
        let lacks_steps = position.lacks_steps && request.with_steps;
        if position.cluster_created == *created
            && !lacks_steps
            && incremental::has_latest_job(database, name, position)?
        {
            resumable.insert(name, resume);
        }
    }
    let resume = |cluster: &Registered| resumable.get(&cluster.name).copied();
    let catalogue = Arc::new(Catalogue::read(database)?);
    let known_changes: Vec<_> = clusters
        .iter()
        .map(|cluster| (&cluster.name, resume(cluster).map(|resume| resume.position.last_change)))
        .collect();
    let (logs, last_change) = read_changes(database, &known_changes)?;
    for (cluster, log) in clusters.iter().zip(logs) {
        let Registered { name, created, release } = cluster;
        if let Some(taken_at) = request.taken_at {
            sink(name, SourceBatch::TakenAt(taken_at))?;
        }
        let resume = resume(cluster);
        let mut position = resume
            .map_or(Position { cluster_created: *created, ..Position::default() }, |resume| resume.position.clone());
        position.last_change = position.last_change.max(last_change);
        let mut reader = ClusterReader { database, catalogue: &catalogue, name, resume, position, request };
        let mut facts = reader.small_tables(log.in_order())?;
        reader.jobs(&mut facts, sink)?;
        let mut position = reader.position;
        rollups::read(database, &catalogue, name, &mut position, sink)?;
        sink(name, SourceBatch::Facts(Box::new(Facts { position: Some(position), release: *release, ..facts })))?;
    }
    Ok(())
}

/// Each cluster's entries in the change log after the id that is given for it, and the last id that was read.
fn read_changes(database: &mut dyn Database, known: &[(&Text, Option<i64>)]) -> Result<(Vec<PackedLog>, i64)> {
    let (all, after) = (TableQuery::named("changes", ""), known.iter().map(|(_, id)| *id).min().flatten());
    let (mut logs, mut last_id) = (known.iter().map(|_| PackedLog::default()).collect::<Vec<_>>(), 0);
    after.map(|id| all.only("changes_after", &[&id])).unwrap_or(all).collect(database, |row| {
        let change = LogEntry {
            id: row["id"].int().unwrap_or_default(),
            time: row["timestamp"].time().unwrap_or_default(),
            action: row["action"].int().unwrap_or_default(),
            actor: row["actor"].text(),
            subject: row["name"].text(),
            info: row["info"].text(),
        };
        last_id = last_id.max(change.id);
        // An entry that names no cluster concerns all.
        let cluster = row["cluster"].text();
        for ((name, known_id), log) in known.iter().zip(&mut logs) {
            if (cluster.is_empty() || cluster == **name) && change.id > known_id.unwrap_or(0) {
                log.push(&change);
            }
        }
    })?;
    Ok((logs, last_id))
}

struct ClusterReader<'a> {
    database: &'a mut dyn Database,
    catalogue: &'a Arc<Catalogue>,
    name: &'a str,
    resume: Option<&'a Resume>,
    position: Position,
    request: &'a PullOptions<'a>,
}

impl ClusterReader<'_> {
    fn small_tables(&mut self, entries: PackedLog) -> Result<Facts> {
        let associations = self.catalogue.associations(self.database, self.name)?;
        // The root and the first QOS come into being with Slurm's defaults, and without an entry in the log.
        let root = associations.iter().find(|row| row.value.account == ROOT && !row.value.is_user());
        let normal = self.catalogue.qos.iter().find(|row| row.value.id == Some(1));
        let unlogged = [
            root.and_then(|row| Some((Target::Association(row.value.id?), row.created?))),
            normal.and_then(|row| Some((Target::QosId(1), row.created?))),
        ];
        let added = |(target, time)| Edit { time, actor: Text::default(), verb: Verb::Add, target, fields: Vec::new() };
        let catalogue = Arc::clone(self.catalogue);
        let decode = Box::new(move |change: &LogEntry, subject| changes::edits(change, subject, &catalogue));
        let log = ChangeLog {
            unlogged: unlogged.into_iter().flatten().map(added).collect(),
            entries: Box::new(entries),
            decode,
        };
        let events = self.events()?;
        let reservations = TableQuery::named("reservations", self.name).collect(self.database, |row| {
            let stored = row["tres"].text();
            let tres: Vec<String> =
                self.catalogue.tres_entries(&stored).map(|(name, count)| format!("{name}={count}")).collect();
            Reservation {
                id: row["id_resv"].int().unwrap_or_default(),
                name: row["resv_name"].text(),
                start: row["time_start"].time().unwrap_or_default(),
                end: row["time_end"].time(),
                forced_start: row["time_force"].time(),
                deleted: row["deleted"].is_deleted(),
                flags: row["flags"].unsigned().unwrap_or(0).cast_signed(),
                assoc_ids: row["assoclist"].text(),
                node_list: row["nodelist"].text(),
                tres: tres.join(",").into(),
            }
        })?;
        let qos = Some(self.catalogue.qos.clone());
        Ok(Facts { associations: Some(associations), qos, log: Some(log), events, reservations, ..Facts::default() })
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        let all = TableQuery::named("events", self.name);
        let since = (self.position.latest_event - DAY).0;
        let query = if self.resume.is_some() { all.only("open_or_ended_since", &[&since]) } else { all };
        let events = query.collect(self.database, |row| Event {
            node: row["node_name"].text(),
            start: row["time_start"].time().unwrap_or_default(),
            end: row["time_end"].time(),
            state: row["state"].int().unwrap_or_default(),
            reason: row["reason"].text(),
            cluster_nodes: row["cluster_nodes"].text(),
            tres: self.catalogue.tres(&row["tres"].text()),
        })?;
        let ends = events.iter().filter_map(|event| event.end).filter(|&end| end <= self.request.now);
        self.position.latest_event = ends.fold(self.position.latest_event, Time::max);
        Ok(events)
    }

    fn suspensions(&mut self) -> Result<Suspensions> {
        let mut rows = TableQuery::named("suspensions", self.name).collect(self.database, |row| {
            (
                row["job_db_inx"].unsigned().unwrap_or(0),
                row["time_start"].time().unwrap_or_default(),
                row["time_end"].time(),
            )
        })?;
        rows.sort_unstable();
        let of_job =
            |rows: &[(u64, Time, Option<Time>)]| (rows[0].0, rows.iter().map(|&(_, from, to)| (from, to)).collect());
        Ok(rows.chunk_by(|a, b| a.0 == b.0).map(of_job).collect())
    }

    fn jobs(&mut self, facts: &mut Facts, sink: &mut Sink) -> Result<()> {
        let reservations = facts.reservations.iter().map(|row| (row.id, row.name.clone())).collect();
        let associations = facts.associations.iter().flatten().map(|row| &row.value);
        let mut decoder = JobDecoder::new(self.catalogue, associations, reservations, self.suspensions()?);
        if self.resume.is_none() {
            sink(self.name, SourceBatch::WholeTable)?;
        }
        let mut batcher = Batcher::new(self.name, SourceBatch::Runs, sink);
        let jobs = TableQuery::named("jobs", self.name);
        let steps = TableQuery::named("steps", self.name);
        let steps = if self.request.with_steps && self.database.can_read(&steps)? { Some(steps) } else { None };
        if self.request.with_steps && steps.is_none() {
            facts.reminders.push(format!(
                "{0}: the table {0}_step_table is missing or may not be read, so what jobs really used is unknown; \
                 --no-steps leaves it out without this note",
                self.name
            ));
        }
        self.position.lacks_steps |= !self.request.with_steps;
        // The queries of an incremental pull overlap.
        let mut seen = HashSet::default();
        let mut fetch = |reader: &mut Self, queries: Vec<TableQuery>, steps: Vec<TableQuery>, seen: &mut HashSet<_>| {
            let mut sums = reader.step_sums(&steps)?;
            queries.iter().try_for_each(|query| {
                reader.database.read(query, &mut |values| {
                    let mut run = decoder.decode(values)?;
                    incremental::advance(&mut reader.position, &run, reader.request.now);
                    if let Some(key) = run.job_db_inx.filter(|_| run.end.is_some()) {
                        sums.get(key)?.unwrap_or_default().give_to(&mut run);
                        reader.position.awaiting_steps.extend(sums.unfinished.get(&key));
                    }
                    if reader.resume.is_none() || seen.insert((run.job_id, run.submit)) {
                        batcher.push(run)
                    } else {
                        Ok(())
                    }
                })
            })
        };
        let steps = steps.as_ref();
        if let Some(resume) = self.resume {
            let mut changed = self.jobs_whose_steps_ended(steps)?;
            fetch(self, vec![jobs.only("open", &[])], Vec::new(), &mut seen)?;
            let ended = vec![incremental::lately_ended(&jobs, &resume.position)];
            let own = self.steps_of(&ended, steps)?;
            fetch(self, ended, own, &mut seen)?;
            let new = |table, condition| incremental::newly_inserted(table, condition, &resume.position);
            let own = steps.map(|steps| new(steps, "steps_between")).unwrap_or_default();
            fetch(self, new(&jobs, "keys_between"), own, &mut seen)?;
            // A runaway fix or a cold start closes rows with an end long ago.
            let closed: Vec<i64> =
                resume.open_runs.iter().filter(|key| !seen.contains(key)).map(|(job_id, _)| *job_id).collect();
            let logged = facts.log.iter().flat_map(|log| log.entries.batches());
            changed.extend(logged.flat_map(|entries| changes::modified_jobs(&entries)));
            let late =
                [incremental::listed(&jobs, "job_ids", &closed), incremental::listed(&jobs, "keys", &changed)].concat();
            let own = self.steps_of(&late, steps)?;
            fetch(self, late, own, &mut seen)?;
        } else {
            fetch(self, vec![jobs], steps.into_iter().cloned().collect(), &mut seen)?;
        }
        incremental::trim_awaiting(&mut self.position.awaiting_steps);
        batcher.finish()
    }

    fn step_sums(&mut self, steps: &[TableQuery]) -> Result<SumsByJob> {
        SumsByJob::read(self.database, steps, self.catalogue, self.request.scratch)
    }

    /// The queries for the steps of `jobs`. A step has no time of change, so it is found by its job's key.
    fn steps_of(&mut self, jobs: &[TableQuery], steps: Option<&TableQuery>) -> Result<Vec<TableQuery>> {
        let Some(steps) = steps else { return Ok(Vec::new()) };
        let mut keys = BTreeSet::new();
        for query in jobs {
            let query = TableQuery { columns: vec!["job_db_inx"], ..query.clone() };
            query.collect(self.database, |row| keys.extend(row["job_db_inx"].unsigned()))?;
        }
        Ok(incremental::listed(steps, "keys", &Vec::from_iter(keys)))
    }

    /// A step can end long after its job. This takes the jobs that no longer wait for one off the position's list.
    fn jobs_whose_steps_ended(&mut self, steps: Option<&TableQuery>) -> Result<Vec<u64>> {
        let Some(steps) = steps else { return Ok(Vec::new()) };
        let sums = self.step_sums(&incremental::listed(steps, "keys", &self.position.awaiting_steps))?;
        Ok(self.position.awaiting_steps.extract_if(.., |key| !sums.unfinished.contains(key)).collect())
    }
}
