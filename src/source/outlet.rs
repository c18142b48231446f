//! Where the readers of text files put their runs: in batches, for each cluster that the rows name.

use std::collections::BTreeSet;

use super::lines::BadRow;
use crate::model::delivery::{Facts, SOURCE_BATCH_ROWS, Sink, SourceBatch};
use crate::model::error::{Error, Result};
use crate::model::run::Run;

/// Which cluster an input is about.
#[derive(Debug, Clone)]
pub struct ClusterChoice {
    /// For rows that name none.
    pub default: String,
    /// Rows of any other cluster are left out.
    pub only_default: bool,
}

pub struct Outlet<'a, 's> {
    pub clusters: &'a ClusterChoice,
    pub bad_row: &'a mut BadRow<'s>,
    sink: &'a mut Sink<'s>,
    batches: Vec<(String, Vec<Run>)>,
    left_out: BTreeSet<String>,
    is_of_jobs: bool,
    pub notes: Vec<String>,
}

impl<'a, 's> Outlet<'a, 's> {
    /// Each has a buffer of its own, so a column that is not what it claims to be must not go unbounded.
    const MOST_CLUSTERS: usize = 200;

    pub fn new(clusters: &'a ClusterChoice, bad_row: &'a mut BadRow<'s>, sink: &'a mut Sink<'s>) -> Self {
        Self {
            clusters,
            bad_row,
            sink,
            batches: Vec::new(),
            left_out: BTreeSet::new(),
            is_of_jobs: false,
            notes: Vec::new(),
        }
    }

    /// The batch of the cluster that a row names, if it is wanted.
    fn batch(&mut self, named: &str) -> Result<Option<usize>> {
        let cluster = if named.is_empty() { &self.clusters.default } else { named };
        if let Some(index) = self.batches.iter().position(|(name, _)| name.eq_ignore_ascii_case(cluster)) {
            return Ok(Some(index));
        }
        if self.batches.len() + self.left_out.len() > Self::MOST_CLUSTERS {
            return Err(Error::new(format!("the input names more than {} clusters", Self::MOST_CLUSTERS))
                .hint("is the Cluster column the right one?"));
        }
        if self.clusters.only_default && !cluster.eq_ignore_ascii_case(&self.clusters.default) {
            self.left_out.insert(cluster.to_owned());
            return Ok(None);
        }
        self.batches.push((cluster.to_owned(), Vec::new()));
        Ok(Some(self.batches.len() - 1))
    }

    pub fn run(&mut self, cluster: &str, run: Run) -> Result<()> {
        let Some(index) = self.batch(cluster)? else { return Ok(()) };
        let (cluster, runs) = &mut self.batches[index];
        runs.push(run);
        if runs.len() < SOURCE_BATCH_ROWS {
            return Ok(());
        }
        (self.sink)(cluster, SourceBatch::Runs(std::mem::replace(runs, Vec::with_capacity(SOURCE_BATCH_ROWS))))
    }

    /// Marks the end of a file of jobs, which covers only its own time.
    pub fn end_file(&mut self) -> Result<()> {
        self.is_of_jobs = true;
        for (cluster, runs) in &mut self.batches {
            (self.sink)(cluster, SourceBatch::Runs(std::mem::take(runs)))?;
            (self.sink)(cluster, SourceBatch::EndOfFile)?;
        }
        Ok(())
    }

    pub fn facts(&mut self, cluster: &str, facts: Facts) -> Result<()> {
        let Some(index) = self.batch(cluster)? else { return Ok(()) };
        (self.sink)(&self.batches[index].0, SourceBatch::Facts(Box::new(facts)))
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.left_out.is_empty()
    }

    /// Sends what is left, and gives the notes.
    pub fn finish(mut self) -> Result<Vec<String>> {
        if !self.left_out.is_empty() {
            let others = Vec::from_iter(self.left_out).join(", ");
            if self.batches.is_empty() {
                return Err(Error::new(format!("the input is of {others}, not of {}", self.clusters.default))
                    .hint("leave out --cluster"));
            }
            self.notes.push(format!("the rows of {others} are left out, as --cluster asks"));
        }
        for (cluster, runs) in self.batches {
            (self.sink)(&cluster, SourceBatch::Runs(runs))?;
            if self.is_of_jobs {
                (self.sink)(&cluster, SourceBatch::EndOfFile)?;
            }
        }
        Ok(self.notes)
    }
}
