//! `sfair import`: one file for each kind of input.

pub mod dump;
mod pbs;
mod sacct;
mod sacctmgr;
mod swf;
mod text;

use clap::{Args, Subcommand};

use super::{Context, Outcome, ingest, terminal};
use crate::model::error::Result;
use crate::source::sacct::best_command;

/// Read files into the store, with no database server
#[derive(Args)]
#[command(after_help = "Examples:
  sfair import dump slurm_acct_db.sql.gz --slurm-conf slurm.conf
  sfair import sacct jobs.psv --slurm-conf slurm.conf && sfair import sacctmgr tree.cfg qos.psv
  sfair import pbs /var/spool/pbs/server_priv/accounting
  sfair import swf trace.swf.gz")]
pub struct ImportCommand {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(Subcommand)]
enum Kind {
    Dump(dump::ImportDump),
    Sacct(sacct::ImportSacct),
    Sacctmgr(sacctmgr::ImportSacctmgr),
    Pbs(pbs::ImportPbs),
    Swf(swf::ImportSwf),
}

impl ImportCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        if let Kind::Sacct(command) = &self.kind
            && command.best_command
        {
            return terminal::print_text(&best_command(!command.steps.no_steps)).map(|()| Outcome::Done);
        }
        let lock = context.lock()?;
        let written = match self.kind {
            Kind::Dump(command) => command.run(context, &lock)?,
            Kind::Sacct(command) => command.run(context, &lock)?,
            Kind::Sacctmgr(command) => command.run(context, &lock)?,
            Kind::Pbs(command) => command.run(context, &lock)?,
            Kind::Swf(command) => command.run(context, &lock)?,
        };
        ingest::report(context, &[written])
    }
}
