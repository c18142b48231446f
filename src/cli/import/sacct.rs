use std::path::PathBuf;

use clap::Args;

use super::text::{SchedulerFlag, TextArgs, note_flat_trees, note_pbs_clusters};
use crate::cli::Context;
use crate::cli::ingest::{Ingest, StepArgs, Written};
use crate::model::error::Result;
use crate::source::kind::FileKind;
use crate::source::sacct::{self, Options};
use crate::store::lock::Lock;
use crate::store::manifest::StoredTable;

/// Read jobs from the output of sacct -P, -p or --json, plain or gzip
#[derive(Args)]
#[command(after_help = format!("Examples:
  sfair import sacct jobs.psv --slurm-conf slurm.conf --timezone Europe/Berlin
  sacct --allusers --duplicates --starttime now-7days --json | sfair import sacct -
  sfair import sacct old.log --fields JobID,Account,User,Start,End,NCPUS

This gives the best input; --best-command prints it on one line:
  {}", sacct::best_command(true)))]
pub struct ImportSacct {
    /// The files; - is stdin
    #[arg(required_unless_present = "best_command")]
    files: Vec<PathBuf>,
    /// The columns of a file without a header, as they were given to sacct --format
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    fields: Vec<String>,
    /// What separates the fields [default: told from the first lines]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: Option<String>,
    /// Print the sacct command that gives the best input, and import nothing
    #[arg(long)]
    pub best_command: bool,
    #[command(flatten)]
    pub steps: StepArgs,
    #[command(flatten)]
    text: TextArgs,
}

impl ImportSacct {
    pub fn run(self, context: &Context, lock: &Lock) -> Result<Written> {
        let columns = sacct::columns(&self.fields).map_err(|error| error.at("--fields"))?;
        let ingest = Ingest::new(context, &self.text.ingest, lock)?;
        let clusters = SchedulerFlag::Slurm.clusters(context, &ingest)?;
        let mut written = self.text.import(&ingest, &clusters, |outlet| {
            let zones = |named: &str| {
                ingest.zone(&if named.is_empty() { clusters.default.clone() } else { named.to_lowercase() })
            };
            let options = Options {
                columns: &columns,
                delimiter: self.delimiter.as_deref(),
                zones: &zones,
                with_steps: !self.steps.no_steps,
            };
            for file in &self.files {
                sacct::read(FileKind::Sacct.open(file)?, &options, outlet)?;
                outlet.end_file()?;
            }
            Ok(())
        })?;
        note_pbs_clusters(&ingest, &mut written);
        note_flat_trees(&mut written, "; `sfair import sacctmgr` reads the real one")?;
        for merged in &mut written.clusters {
            merged.reminders.push(format!(
                "{}: within a window of time, sacct leaves out jobs that are held or wait for another, so they are not \
                 counted against limits on submitted jobs; `pull` or `import dump` has them",
                merged.cluster
            ));
            if written.store.files(StoredTable::Qos, &merged.cluster).next().is_none() {
                merged.notes.push(format!(
                    "{}: no QOS is known, so every usage factor is taken to be 1; import `sacctmgr -P show qos`",
                    merged.cluster
                ));
            }
        }
        Ok(written)
    }
}
