use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::ingest::{self, Ingest, IngestArgs, Pulled, StepArgs, Written};
use super::{Context, Outcome};
use crate::config::DatabaseConfig;
use crate::model::delivery::SourceBatch;
use crate::model::error::{Error, Result};
use crate::model::time::{Time, parse_zone};
use crate::slurm;
use crate::source::input::Input;
use crate::source::slurmdb::server::{Address, Server};
use crate::source::slurmdb::silence::silent_since;
use crate::source::slurmdb::{self, PullOptions, Registered};
use crate::source::squeue::{self, WaitingJobs};
use crate::store::lock::Lock;

const DEFAULT_TIMEOUT: u64 = 60;

/// Copy new and changed records from slurmdbd into the store
#[derive(Args)]
#[command(after_help = "Examples:
  sfair pull --db mysql://sfair@dbhost/slurm_acct_db --password-file db.password --slurm-conf /etc/slurm/slurm.conf
  sfair pull --db 'mysql://root@localhost/slurm_acct_db?socket=/run/mysqld/mysqld.sock' --full")]
pub struct PullCommand {
    /// mysql://user@host:port/slurm_acct_db, or ...@localhost/slurm_acct_db?socket=PATH [default: every database in the config file]
    #[arg(long, value_name = "URL")]
    pub db: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Read every row again: after an archive load, manual SQL or a very late change
    #[arg(long)]
    pub full: bool,
    /// Require TLS, and verify the server's certificate
    #[arg(long)]
    pub tls: bool,
    /// Trust this certificate authority (PEM or DER) too; implies --tls
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Give up when the server is silent for this long [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..1_000_000))]
    pub timeout: Option<u64>,
    #[command(flatten)]
    pub steps: StepArgs,
    #[command(flatten)]
    pub ingest: IngestArgs,
}

impl PullCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let lock = context.lock()?;
        ingest::report(context, &self.pull(context, &lock)?)
    }

    /// Pulls each database, in a commit of its own.
    pub fn pull(&self, context: &Context, lock: &Lock) -> Result<Vec<Written>> {
        let databases = self.databases(context)?;
        let mut writes = Vec::new();
        for database in &databases {
            writes.extend(self.pull_one(context, lock, database, databases.len() > 1)?);
        }
        match &context.cluster {
            Some(wanted) if writes.is_empty() => {
                Err(Error::new(format!("no database in the config file has the cluster '{wanted}'")))
            }
            _ => Ok(writes),
        }
    }

    fn databases(&self, context: &Context) -> Result<Vec<DatabaseConfig>> {
        let configured = || context.config.databases.values().cloned();
        match &self.db {
            // A configured password goes only to the server that it was configured for.
            Some(url) => Ok(vec![
                configured()
                    .find(|database| database.url == *url)
                    .unwrap_or(DatabaseConfig { url: url.clone(), ..DatabaseConfig::default() }),
            ]),
            None if context.config.databases.is_empty() => Err(Error::new("no database is named")
                .hint("give --db mysql://user@host/slurm_acct_db, or a [database.NAME] in the config file")),
            None => Ok(configured().collect()),
        }
    }

    fn address(&self, database: &DatabaseConfig) -> Result<Address> {
        let read = |path: &PathBuf| -> Result<(String, String)> {
            Ok((
                Input::open(path)?.into_text()?.lines().next().unwrap_or_default().to_owned(),
                path.display().to_string(),
            ))
        };
        let from_variable = || {
            crate::slurm::PASSWORD_VARIABLES
                .into_iter()
                .find_map(|name| Some((std::env::var(name).ok()?, name.to_owned())))
        };
        Ok(Address {
            url: database.url.clone(),
            password: self
                .password_file
                .as_ref()
                .or(database.password_file.as_ref())
                .map(read)
                .transpose()?
                .or_else(from_variable),
            tls: self.tls || database.tls,
            tls_ca: self.tls_ca.clone().or_else(|| database.tls_ca.clone()),
            timeout: Duration::from_secs(self.timeout.or(database.timeout).unwrap_or(DEFAULT_TIMEOUT)),
        })
    }

    /// `None` if `--cluster` names a cluster that is to be found in one of the other databases.
    fn pull_one(
        &self,
        context: &Context,
        lock: &Lock,
        database: &DatabaseConfig,
        has_others: bool,
    ) -> Result<Option<Written>> {
        let mut ingest = Ingest::new(context, &self.ingest, lock)?;
        ingest.default_zone = database.timezone.as_deref().map(parse_zone).transpose()?;
        let mut server = Server::connect(&self.address(database)?)?;
        let clusters = slurmdb::clusters(&mut server)?;
        if has_others
            && context
                .cluster
                .as_ref()
                .is_some_and(|wanted| !clusters.iter().any(|cluster| cluster.name.eq_ignore_ascii_case(wanted)))
        {
            server.close();
            return Ok(None);
        }
        if self.ingest.as_of.is_none() {
            ingest.pulled =
                Some(silent_since(&mut server, &clusters, context.now)?.map_or(Pulled::Now, Pulled::SilentSince));
        }
        let (mut resume, mut taken_at) = (BTreeMap::new(), None);
        for Registered { name, .. } in &clusters {
            let Some((store, state)) = ingest.base.as_ref().zip(ingest.stored(&name.to_lowercase())) else { continue };
            // A server is the present, unless it is said to hold an earlier time than the store: a restored backup.
            taken_at = taken_at.or(ingest.stated_as_of(&name.to_lowercase())?.filter(|&stated| stated < state.as_of));
            if !self.full {
                resume.extend(store.resume(&name.to_lowercase())?.map(|found| (name.to_string(), found)));
            }
        }
        let request = PullOptions {
            cluster: context.cluster.as_deref(),
            resume: &resume,
            taken_at,
            now: context.now,
            with_steps: !self.steps.no_steps && database.steps != Some(false),
            scratch: lock.root(),
        };
        let is_wanted = |name: &&str| context.cluster.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name));
        let is_live = matches!(ingest.pulled, Some(Pulled::Now)) && slurm::is_installed("squeue");
        let names = clusters.iter().map(|cluster| cluster.name.as_str()).filter(|_| is_live).filter(is_wanted);
        let waiting: BTreeMap<String, Result<WaitingJobs>> =
            names.map(|name| (name.to_lowercase(), waiting_jobs(name, context.now))).collect();
        let mut written = ingest.run("Pulling", |sink| {
            let mut with_waiting = |cluster: &str, mut batch: SourceBatch| {
                if let (SourceBatch::Runs(runs), Some(Ok(jobs))) = (&mut batch, waiting.get(&cluster.to_lowercase())) {
                    runs.iter_mut().for_each(|run| jobs.add_to(run));
                }
                sink(cluster, batch)
            };
            slurmdb::read(&mut server, &request, &mut with_waiting).map(|()| server.close())
        })?;
        for merged in &mut written.clusters {
            if let Some(Err(error)) = waiting.get(&merged.cluster) {
                let cluster = &merged.cluster;
                merged
                    .reminders
                    .push(format!("{cluster}: waiting jobs' reasons and layouts were not read: {}", error.cause));
            }
        }
        Ok(Some(written))
    }
}

fn waiting_jobs(cluster: &str, now: Time) -> Result<WaitingJobs> {
    slurm::squeue(&squeue::arguments(cluster)).map(|listing| WaitingJobs::new(&listing, now))
}
