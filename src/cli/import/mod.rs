//! `sfair import`: one file for each kind of input.

pub mod dump;

use clap::{Args, Subcommand};

use super::ingest;
use super::{Context, Outcome};
use crate::model::error::Result;
use crate::store::lock::Lock;

/// Read files into the store, with no database server
#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(Subcommand)]
enum Kind {
    Dump(dump::ImportDump),
}

impl Import {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let lock = Lock::acquire(&context.store_path)?;
        let written = match self.kind {
            Kind::Dump(command) => command.run(context, &lock)?,
        };
        ingest::report(context, &[written])
    }
}
