//! What the imports of text files share: their flags, their cluster, and what becomes of a bad row.

use clap::Args;

use crate::cli::ingest::{Ingest, IngestArgs, Written};
use crate::cli::relay::read_ahead;
use crate::cli::{Context, terminal};
use crate::model::delivery::{Facts, Sink};
use crate::model::error::{Error, Result};
use crate::source::outlet::{ClusterChoice, Outlet};

pub const DEFAULT_CLUSTER: &str = "cluster";

#[derive(Args)]
pub struct TextArgs {
    /// List the rows that cannot be read and import the rest, instead of stopping at the first
    #[arg(long)]
    skip_bad_rows: bool,
    #[command(flatten)]
    pub ingest: IngestArgs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SchedulerFlag {
    Slurm,
    Pbs,
}

impl SchedulerFlag {
    pub fn of(ingest: &Ingest, cluster: &str) -> Option<Self> {
        ingest
            .stored(cluster)
            .map(|state| if state.settings.last().value.pbs.is_some() { Self::Pbs } else { Self::Slurm })
    }

    /// The cluster of rows that name none: that of `--cluster` or of slurm.conf, or the only one in the store.
    pub fn clusters(self, context: &Context, ingest: &Ingest) -> Result<ClusterChoice> {
        let stored: Vec<&str> = ingest.base.iter().flat_map(|store| store.cluster_names()).collect();
        let only = stored.first().filter(|name| stored.len() == 1 && Self::of(ingest, name) == Some(self));
        let configured = ingest.confs.iter().find_map(|conf| conf.cluster.as_deref());
        let default = context.cluster.as_deref().or(configured).or(only.copied()).unwrap_or(DEFAULT_CLUSTER);
        let default = default.to_lowercase();
        let is_certain = self == Self::Pbs || context.cluster.is_some();
        if is_certain && Self::of(ingest, &default).is_some_and(|stored| stored != self) {
            return Err(Error::new(format!("the store's cluster '{default}' has another scheduler"))
                .hint("give this one a name of its own with --cluster"));
        }
        Ok(ClusterChoice { default, only_default: context.cluster.is_some() })
    }
}

impl TextArgs {
    /// Stores what `read` delivers, and prints its notes.
    pub fn import(
        &self,
        ingest: &Ingest,
        clusters: &ClusterChoice,
        read: impl FnOnce(&mut Outlet) -> Result<()> + Send,
    ) -> Result<Written> {
        let mut notes = Vec::new();
        let parse = |sink: &mut Sink| {
            let mut skipped = 0;
            let mut bad_row = |error: Error| {
                if !self.skip_bad_rows {
                    let own = error.hint.as_ref().map_or("correct the row".into(), String::clone);
                    return Err(error.hint(format!("{own}; --skip-bad-rows lists such rows and imports the rest")));
                }
                skipped += 1;
                terminal::say(&format!("skipped: {}", error.cause));
                Ok(())
            };
            let mut sink = |cluster: &str, piece| sink(cluster, piece);
            let mut outlet = Outlet::new(clusters, &mut bad_row, &mut sink);
            read(&mut outlet)?;
            let is_empty = outlet.is_empty();
            if is_empty && (ingest.stored(&clusters.default).is_some() || !ingest.confs.is_empty()) {
                // A quiet night still moves --as-of on, and may bring new settings.
                outlet.facts("", Facts::default())?;
            }
            notes = outlet.finish()?;
            match (skipped, is_empty) {
                (0, true) => notes = vec!["the input holds no rows".into()],
                (0, false) => {}
                (_, true) => return Err(Error::new("no row could be read").hint("is it the right file?")),
                (_, false) => notes.push(format!("rows skipped: {skipped}")),
            }
            Ok(())
        };
        let written = ingest.run("Importing", |sink| read_ahead(parse, sink))?;
        terminal::notes(&notes);
        Ok(written)
    }
}

/// Says so where Slurm's rows, naming no cluster or the wrong one, have gone to one that runs PBS.
pub fn note_pbs_clusters(ingest: &Ingest, written: &mut Written) {
    for merged in &mut written.clusters {
        if SchedulerFlag::of(ingest, &merged.cluster) == Some(SchedulerFlag::Pbs) {
            merged.notes.push(format!(
                "the store's cluster '{}' runs PBS, and Slurm's rows are now mixed with its own; \
                 to keep them apart, build the store again and name each cluster with --cluster",
                merged.cluster
            ));
        }
    }
}

/// Says of each cluster with a made-up tree that it has one, and how to give the real one.
pub fn note_flat_trees(written: &mut Written, remedy: &str) -> Result<()> {
    for merged in &mut written.clusters {
        if written.store.state(&merged.cluster)?.imported.has_flat_tree {
            let cluster = &merged.cluster;
            merged.notes.push(format!("{cluster}: no tree is known, so a flat one with equal shares is used{remedy}"));
        }
    }
    Ok(())
}
