//! What `pull` and every `import` share: their flags, and the way from a source into the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use chrono_tz::Tz;
use clap::Args;

use super::args::time_flag;
use super::relay::relay;
use super::{Context, Outcome, terminal};
use crate::model::delivery::Sink;
use crate::model::error::{Error, Result};
use crate::model::settings::{Settings, assumption};
use crate::model::time::{Time, parse_zone};
use crate::output::prose;
use crate::output::table::{Cell, Style, Table};
use crate::source::slurm_conf::{self, Conf};
use crate::store::intake::{Intake, IntakeBatch};
use crate::store::lock::Lock;
use crate::store::merge::{Merge, Merged, Terms};
use crate::store::{SettingsFrom, SettingsUpdate, Store, manifest};

#[derive(Args, Default)]
pub struct IngestArgs {
    /// The cluster's time zone, such as Europe/Berlin [default: the stored one, else this machine's]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// slurm.conf, or saved output of `scontrol show config` or `scontrol show partition`; may be repeated
    #[arg(long, value_name = "FILE")]
    pub slurm_conf: Vec<PathBuf>,
    /// When the data was taken; open runs count up to it [default: now for a pull from a live database, else the latest time in the input]
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<String>,
    /// From when changed settings hold: a time, or `always` [default: the as-of time]
    #[arg(long, value_name = "TIME")]
    pub settings_from: Option<String>,
}

#[derive(Args, Default)]
pub struct StepArgs {
    /// Leave out job steps: quicker, but `sfair efficiency` then knows nothing of these jobs
    #[arg(long)]
    pub no_steps: bool,
}

/// One write to the store, with its flags checked before any data is read.
pub struct Ingest<'a> {
    context: &'a Context,
    args: &'a IngestArgs,
    lock: &'a Lock,
    /// The store before this write.
    pub base: Option<Store>,
    pub confs: Vec<Conf>,
    /// The zone of clusters that are given none of their own.
    pub default_zone: Option<Tz>,
    /// What dates a pull without `--as-of`. An import is dated by the latest time in its input.
    pub pulled: Option<Pulled>,
    /// Settings from another scheduler's files, and whether they hold for all time.
    pub settings: Option<Settings>,
    pub settings_are_first: bool,
}

/// How fresh a server's data is.
#[derive(Clone, Copy)]
pub enum Pulled {
    Now,
    /// slurmdbd has written nothing to it since this time, which is hours ago.
    SilentSince(Time),
}

/// The store after a write, and what the write did.
pub struct Written {
    pub store: Store,
    pub clusters: Vec<Merged>,
}

impl<'a> Ingest<'a> {
    pub fn new(context: &'a Context, args: &'a IngestArgs, lock: &'a Lock) -> Result<Self> {
        let mut confs = args.slurm_conf.iter().map(|path| slurm_conf::read(path)).collect::<Result<Vec<_>>>()?;
        // `scontrol show partition` names no cluster, so it goes with the file before it, or else the first that does.
        let mut named = confs.iter().find_map(|conf| conf.cluster.clone());
        for conf in &mut confs {
            named = conf.cluster.take().or(named);
            conf.cluster.clone_from(&named);
        }
        let base = Store::open_if_present(lock.root())?;
        let ingest = Self {
            context,
            args,
            lock,
            base,
            confs,
            default_zone: None,
            pulled: None,
            settings: None,
            settings_are_first: false,
        };
        ingest.terms(context.cluster.as_deref().unwrap_or_default()).or_else(|error| match args.timezone {
            // Without the flag, only the spelling of the times can be checked yet.
            None => ingest.terms_in("", Tz::UTC),
            Some(_) => Err(error),
        })?;
        Ok(ingest)
    }

    /// The zone of a cluster's local times: the flag's, the config file's, the stored one or this machine's.
    pub fn zone(&self, cluster: &str) -> Result<Tz> {
        self.stated_zone(cluster)?.map_or_else(machine_zone, Ok)
    }

    fn stated_zone(&self, cluster: &str) -> Result<Option<Tz>> {
        let configured = self.context.config.cluster(cluster).and_then(|own| own.timezone.as_deref());
        let named = self.args.timezone.as_deref().or(configured).map(parse_zone).transpose()?;
        Ok(named.or(self.default_zone).or(self.stored(cluster).map(|state| state.zone)))
    }

    pub fn stored(&self, cluster: &str) -> Option<&manifest::ClusterState> {
        self.base.as_ref()?.state(cluster).ok()
    }

    /// The time that `--as-of` gives.
    pub fn stated_as_of(&self, cluster: &str) -> Result<Option<Time>> {
        time_flag("--as-of", self.args.as_of.as_deref(), self.zone(cluster)?)
    }

    fn pulled_at(&self, cluster: &str) -> Option<Time> {
        let Pulled::SilentSince(since) = self.pulled? else { return Some(self.context.now) };
        // Reports and exports may rest on the stored time, so a silence never moves it back.
        let stored = self.stored(cluster).filter(|state| !state.imported.is_undated);
        Some(stored.map_or(since, |state| state.as_of.max(since)))
    }

    fn terms(&self, cluster: &str) -> Result<Terms> {
        self.terms_in(cluster, self.zone(cluster)?)
    }

    /// What holds for `cluster`, and the settings that its files leave to Slurm's defaults.
    fn terms_in(&self, cluster: &str, zone: Tz) -> Result<Terms> {
        let applies = |conf: &&Conf| conf.cluster.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(cluster));
        let mut confs: Vec<Conf> = self.confs.iter().filter(applies).cloned().collect();
        if let Some(own) = self.context.config.cluster(cluster).filter(|_| confs.is_empty()) {
            confs = own.slurm_conf.iter().map(|path| slurm_conf::read(path)).collect::<Result<_>>()?;
            if let Some(other) = confs.iter().find(|conf| !applies(conf)).and_then(|conf| conf.cluster.as_ref()) {
                return Err(Error::new(format!(
                    "the slurm_conf of [cluster.{cluster}] in the config file has ClusterName={other}"
                ))
                .hint("name that cluster's own slurm.conf"));
            }
        }
        let mut settings = SettingsUpdate { general: self.settings.clone(), ..SettingsUpdate::default() };
        for conf in confs {
            settings.general = conf.general.or(settings.general);
            if let Some(mut partitions) = conf.partitions {
                let earlier = settings.partitions.get_or_insert_with(BTreeMap::new);
                crate::model::settings::fill_nodes(&mut partitions, earlier);
                earlier.extend(partitions);
            }
        }
        let settings_from = match self.args.settings_from.as_deref() {
            Some(word) if word.eq_ignore_ascii_case("always") => Some(SettingsFrom::Always),
            _ if self.settings_are_first => Some(SettingsFrom::Always),
            time => time_flag("--settings-from", time, zone)?.map(SettingsFrom::Time),
        };
        let as_of = time_flag("--as-of", self.args.as_of.as_deref(), zone)?.or_else(|| self.pulled_at(cluster));
        let slurmdbd_private_data = self.slurmdbd_private_data(cluster);
        Ok(Terms { zone, as_of, settings, settings_from, slurmdbd_private_data })
    }

    /// From the slurmdbd.conf that the config file names, or else the one beside the cluster's slurm.conf.
    fn slurmdbd_private_data(&self, cluster: &str) -> Option<BTreeSet<String>> {
        let own = self.context.config.cluster(cluster);
        let is_its = |conf: &Conf| conf.cluster.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(cluster));
        let given = self.args.slurm_conf.iter().zip(&self.confs).filter(|(_, conf)| is_its(conf)).map(|(path, _)| path);
        let beside = given
            .chain(own.iter().flat_map(|own| &own.slurm_conf))
            .next()
            .map(|path| path.with_file_name("slurmdbd.conf"));
        slurm_conf::private_data(&own.and_then(|own| own.slurmdbd_conf.clone()).or(beside)?)
    }

    /// Runs `source` on a thread of its own, merges what it delivers, and commits. On any error the store is as it was.
    pub fn run(&self, doing: &'static str, source: impl FnOnce(&mut Sink) -> Result<()> + Send) -> Result<Written> {
        let mut merge = Merge::begin(self.lock, self.base.as_ref())?;
        let progress = terminal::progress(doing);
        let base = self.base.as_ref();
        relay(
            |send| {
                let mut intake = Intake::new(base, |cluster, batch| send((cluster.to_owned(), batch)));
                source(&mut |cluster, batch| intake.take(cluster, batch))?;
                intake.finish()
            },
            |(cluster, batch): (String, IntakeBatch)| {
                progress.inc(batch.rows() as u64);
                merge.take(&cluster, batch)
            },
        )?;
        let names = merge.cluster_names();
        self.check_confs(&names)?;
        let mut terms = BTreeMap::new();
        for name in names {
            terms.insert(name.clone(), self.terms(&name)?);
        }
        let (store, mut clusters) = merge.commit(self.context.now, &terms)?;
        for merged in &mut clusters {
            self.add_notes(&store, merged)?;
        }
        Ok(Written { store, clusters })
    }

    /// Refuses settings that would apply to no cluster, or to several by accident.
    fn check_confs(&self, read: &[String]) -> Result<()> {
        for conf in &self.confs {
            match &conf.cluster {
                Some(name)
                    if !read.contains(name)
                        && self
                            .confs
                            .iter()
                            .all(|conf| conf.cluster.as_ref().is_none_or(|name| !read.contains(name))) =>
                {
                    return Err(Error::new(format!(
                        "--slurm-conf has ClusterName={name}, but the data is of {}",
                        read.join(", ")
                    ))
                    .hint("give the slurm.conf of that cluster"));
                }
                None if read.len() > 1 => {
                    return Err(Error::new(format!(
                        "--slurm-conf names no cluster, and the data is of {}",
                        read.join(", ")
                    ))
                    .hint(
                        "add --cluster, or give that cluster's slurm.conf or `scontrol show config` output before it",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_notes(&self, store: &Store, merged: &mut Merged) -> Result<()> {
        let Merged { cluster, notes, reminders, .. } = merged;
        let (state, before) = (store.state(cluster)?, self.stored(cluster));
        if let Some(Pulled::SilentSince(since)) = self.pulled {
            notes.push(format!(
                "{cluster}: the database is stale: slurmdbd last wrote to it on {}, {} ago, so running jobs count only \
                 up to {}. Is slurmdbd down, or is this a replica that has stalled? If the data is complete up to a \
                 later time, give that with --as-of",
                since.spoken(state.zone),
                prose::duration((self.context.now - since).into()),
                if state.as_of == since { "then".into() } else { state.as_of.spoken(state.zone) },
            ));
        }
        if self.stated_zone(cluster)?.is_none() {
            reminders.push(format!(
                "{cluster}: assuming this machine's time zone, {}; --timezone says otherwise",
                state.zone
            ));
        }
        notes.extend(state.settings.last().value.faults(cluster));
        reminders.extend(state.settings.last().value.not_applied(cluster));
        let known = before.map(|before| &before.settings).filter(|settings| !settings.last().value.assumed);
        if state.settings.last().value.assumed {
            reminders.push(assumption(cluster));
        } else if known.is_some_and(|known| known.rows().len() < state.settings.rows().len())
            && self.args.settings_from.is_none()
        {
            let from = state.settings.last().valid_from.spoken(state.zone);
            notes.push(format!("{cluster}: the settings have changed, and are taken to hold from {from}; --settings-from says otherwise"));
        }
        Ok(())
    }
}

pub fn machine_zone() -> Result<Tz> {
    let from_variable = std::env::var("TZ").ok().and_then(|name| parse_zone(name.trim_start_matches(':')).ok());
    let zone = from_variable.or_else(|| parse_zone(&iana_time_zone::get_timezone().ok()?).ok());
    zone.ok_or_else(|| Error::new("this machine's time zone cannot be told").hint("give the cluster's with --timezone"))
}

/// Prints what the writes did.
pub fn report(context: &Context, writes: &[Written]) -> Result<Outcome> {
    let mut rows = Vec::new();
    for (store, merged) in
        writes.iter().flat_map(|written| written.clusters.iter().map(|merged| (&written.store, merged)))
    {
        terminal::notes(merged.reminders.iter().chain(&merged.notes));
        let state = store.state(&merged.cluster)?;
        rows.push((merged, Cell::time(state.as_of, state.zone)));
    }
    let table = Table::of(rows)
        .text("cluster", "Cluster", |(merged, _)| merged.cluster.clone())
        .number("rows_read", "Rows read", Style::Amount, |(merged, _)| merged.rows_read)
        .number("runs_added", "New runs", Style::Amount, |(merged, _)| merged.runs_added)
        .number("runs_stored", "Runs stored", Style::Amount, |(merged, _)| merged.runs_stored)
        .text("as_of", "Complete up to", |(_, as_of)| as_of.clone());
    context.print("", table.build())?;
    Ok(Outcome::Done)
}
