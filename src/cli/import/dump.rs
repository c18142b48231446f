use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use crate::cli::Context;
use crate::cli::ingest::{Ingest, IngestArgs, StepArgs, Written};
use crate::model::error::Result;
use crate::source::input::Input;
use crate::source::kind::FileKind;
use crate::source::slurmdb::dump::Dump;
use crate::source::slurmdb::{self, PullOptions};
use crate::store::lock::Lock;

/// Read mysqldump or mariadb-dump output of slurmdbd's database, plain or gzip
#[derive(Args)]
#[command(after_help = "Example:
  mysqldump --single-transaction slurm_acct_db | gzip > slurm_acct_db.sql.gz
  sfair import dump slurm_acct_db.sql.gz --slurm-conf slurm.conf --timezone Europe/Berlin")]
pub struct ImportDump {
    /// The dump; - is stdin
    file: PathBuf,
    #[command(flatten)]
    steps: StepArgs,
    #[command(flatten)]
    ingest: IngestArgs,
}

impl ImportDump {
    pub fn run(self, context: &Context, lock: &Lock) -> Result<Written> {
        import(
            context,
            &Ingest::new(context, &self.ingest, lock)?,
            lock,
            FileKind::Dump.open(&self.file)?,
            !self.steps.no_steps,
        )
    }
}

pub fn import(context: &Context, ingest: &Ingest, lock: &Lock, input: Input, with_steps: bool) -> Result<Written> {
    let cluster = context.cluster.as_deref();
    ingest.run("Importing", |sink| {
        let mut dump = Dump::read(input, lock.root(), with_steps)?;
        let request = PullOptions {
            cluster,
            resume: &BTreeMap::new(),
            taken_at: dump.latest,
            now: dump.latest.unwrap_or_default(),
            with_steps,
            scratch: lock.root(),
        };
        slurmdb::read(&mut dump, &request, sink)
    })
}
