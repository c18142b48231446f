//! What ran a cluster's jobs, which decides what its numbers can be checked against.

use crate::model::error::Result;
use crate::model::run::Source;
use crate::model::run_fields::RunFields;
use crate::model::time::Window;
use crate::store::Store;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Slurm,
    Pbs,
    /// A trace names no scheduler: Slurm's settings only stand in.
    Trace,
}

impl Origin {
    pub fn of(store: &Store, cluster: &str) -> Result<Self> {
        let state = store.state(cluster)?;
        if state.settings.last().value.pbs.is_some() {
            return Ok(Self::Pbs);
        }
        let Some(times) = store.times(cluster).filter(|_| state.imported.has_flat_tree) else { return Ok(Self::Slurm) };
        // Only the runs say where they came from, and the earliest can speak for all.
        let first = Window::new(times.from, times.from);
        let found = store.fold_runs(cluster, first, || false, |is_trace, run| *is_trace |= run.is_from(Source::Swf))?;
        Ok(if found.contains(&true) { Self::Trace } else { Self::Slurm })
    }
}
