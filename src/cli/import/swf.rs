use std::path::PathBuf;

use clap::Args;

use super::text::{SchedulerFlag, TextArgs, note_flat_trees};
use crate::cli::Context;
use crate::cli::ingest::{Ingest, Written};
use crate::model::error::{Error, Result};
use crate::source::kind::FileKind;
use crate::source::swf::{self, SwfHeader};
use crate::store::lock::Lock;

/// Read a trace from the Parallel Workloads Archive, to try formulas on real load
#[derive(Args)]
#[command(after_help = "Example:
  sfair import swf HPC2N-2002-2.2-cln.swf.gz --store hpc2n
  sfair backtest --store hpc2n --from 2003-01-01 --to 2004-01-01 --formulas fair-tree,classic")]
pub struct ImportSwf {
    /// The trace in the Standard Workload Format, plain or gzip; - is stdin
    file: PathBuf,
    #[command(flatten)]
    text: TextArgs,
}

impl ImportSwf {
    pub fn run(self, context: &Context, lock: &Lock) -> Result<Written> {
        let mut ingest = Ingest::new(context, &self.text.ingest, lock)?;
        let mut input = FileKind::Swf.open(&self.file)?;
        ingest.default_zone = SwfHeader::read(&input.head()?).zone();
        let mut clusters = SchedulerFlag::Slurm.clusters(context, &ingest)?;
        if context.cluster.is_none() && ingest.confs.is_empty() {
            // A trace is never of the site's own cluster by accident.
            clusters.default = super::text::DEFAULT_CLUSTER.into();
        }
        if SchedulerFlag::of(&ingest, &clusters.default) == Some(SchedulerFlag::Pbs) {
            return Err(Error::new(format!("the store's cluster '{}' runs PBS", clusters.default))
                .hint("give the trace a name of its own with --cluster"));
        }
        let mut written = self.text.import(&ingest, &clusters, |outlet| swf::read(input, outlet))?;
        note_flat_trees(&mut written, ", with the trace's groups as accounts")?;
        Ok(written)
    }
}
