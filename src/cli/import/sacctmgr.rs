use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use super::text::{SchedulerFlag, TextArgs, note_pbs_clusters};
use crate::cli::Context;
use crate::cli::ingest::{Ingest, Written};
use crate::model::error::Result;
use crate::output::number::counted;
use crate::source::kind::FileKind;
use crate::source::sacctmgr::{self, Known};
use crate::store::Store;
use crate::store::lock::Lock;
use crate::store::manifest::StoredTable;

/// Read the tree, its limits and the QOS from sacctmgr dump, show assoc or show qos
#[derive(Args)]
#[command(after_help = "Example:
  sacctmgr dump tundra file=tree.cfg
  sacctmgr -P show qos > qos.psv
  sfair import sacctmgr tree.cfg qos.psv")]
pub struct ImportSacctmgr {
    /// The files, in any order; - is stdin
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    text: TextArgs,
}

impl ImportSacctmgr {
    pub fn run(self, context: &Context, lock: &Lock) -> Result<Written> {
        let ingest = Ingest::new(context, &self.text.ingest, lock)?;
        let clusters = SchedulerFlag::Slurm.clusters(context, &ingest)?;
        let inputs = self.files.iter().map(|file| FileKind::Sacctmgr.open(file)).collect::<Result<_>>()?;
        let mut stored = BTreeMap::new();
        if let Some(store) = &ingest.base {
            for name in
                store.cluster_names().filter(|name| SchedulerFlag::of(&ingest, name) == Some(SchedulerFlag::Slurm))
            {
                stored.insert(name.to_owned(), known(store, name)?);
            }
        }
        let mut written = self.text.import(&ingest, &clusters, |outlet| sacctmgr::read(inputs, &stored, outlet))?;
        note_pbs_clusters(&ingest, &mut written);
        for merged in &mut written.clusters {
            merged.notes.push(summary(&written.store, &merged.cluster)?);
        }
        Ok(written)
    }
}

fn known(store: &Store, name: &str) -> Result<Known> {
    let cluster = store.cluster(name)?;
    let real =
        cluster.roster.histories().iter().filter(|_| !cluster.has_flat_tree).map(|history| &history.last().value);
    Ok(Known {
        associations: real.map(|row| (row.key(), row.as_ref().clone())).collect(),
        qos: cluster.qos.iter().map(|(name, history)| (name.clone(), history.last().value.clone())).collect(),
    })
}

fn summary(store: &Store, name: &str) -> Result<String> {
    let cluster = store.cluster(name)?;
    let (tree, qos) = (cluster.roster.tree_at(cluster.as_of), cluster.qos.len());
    if cluster.has_flat_tree || store.files(StoredTable::Associations, name).next().is_none() {
        return Ok(format!("{name} has {qos} QOS and no tree; if they are another cluster's, give --cluster"));
    }
    let (accounts, all) = (counted(tree.accounts().count(), "account"), counted(tree.walk().count(), "association"));
    Ok(format!("{name} has {all}, {accounts} and {qos} QOS"))
}
