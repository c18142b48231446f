//! The files in progress for runs that are known to be new.

use super::column_batch::ColumnBatch;
use super::file::{Encoder, MAX_ROWS};
use super::record::FileGroup;
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::run::Run;

/// Input in order of submission has only a month or two in progress, each with open and closed runs.
pub const MOST_IN_PROGRESS: usize = 4;
/// A file is taken to be complete once this many rows have gone to others.
const LONGEST_PAUSE: usize = MAX_ROWS / 2;

#[derive(Default)]
pub struct Newcomers {
    /// Each with the count of `taken` at its last use, the most recently used last.
    files: Vec<(Encoder, usize)>,
    taken: usize,
}

impl Newcomers {
    pub fn take(
        &mut self,
        transaction: &mut Transaction,
        cluster: &str,
        place: FileGroup,
        batch: &ColumnBatch,
    ) -> Result<()> {
        self.taken += batch.rows();
        let own = self.files.iter().position(|(file, _)| file.place == place).map(|index| self.files.remove(index).0);
        let mut file = match own {
            Some(file) if file.rows + batch.rows() <= MAX_ROWS => file,
            full => {
                full.into_iter().try_for_each(|file| transaction.add_file(cluster, file))?;
                Encoder::new::<Run>(place)?
            }
        };
        file.write(batch)?;
        self.files.push((file, self.taken));
        if self.files.len() > MOST_IN_PROGRESS || self.taken - self.files[0].1 > LONGEST_PAUSE {
            transaction.add_file(cluster, self.files.remove(0).0)?;
        }
        Ok(())
    }

    /// Ends the files in progress, so that later rows can be compared with theirs.
    pub fn flush(&mut self, transaction: &mut Transaction, cluster: &str) -> Result<()> {
        self.files.drain(..).try_for_each(|(file, _)| transaction.add_file(cluster, file))
    }
}
