//! Merges rollups. slurmdbd rewrites them from some hour onwards, so the store does the same.

use std::collections::BTreeMap;

use super::manifest::{FileEntry, StoredTable};
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::records::{Grain, Rollup};
use crate::model::time::{Time, Window};

#[derive(Default)]
pub struct Rollups {
    rows: Vec<Rollup>,
    /// The earliest start delivered for each grain.
    replaced_from: BTreeMap<Grain, Time>,
}

impl Rollups {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn push(&mut self, row: Rollup) {
        self.rows.push(row);
    }

    /// Stores the rows so far. An old input only adds what lies before all stored rows.
    pub fn flush(&mut self, transaction: &mut Transaction, cluster: &str, is_old: bool) -> Result<()> {
        for grain in Grain::ALL {
            if is_old {
                let first = earlier_files(transaction, cluster, grain)
                    .iter()
                    .filter_map(|entry| Some(entry.ranges.times?.from))
                    .min();
                self.rows.retain(|row| row.grain != grain || first.is_none_or(|first| row.start < first));
            } else if let Some(start) = self.rows.iter().filter(|row| row.grain == grain).map(|row| row.start).min() {
                self.replaced_from.entry(grain).and_modify(|from| *from = start.min(*from)).or_insert(start);
            }
        }
        transaction.add(cluster, &std::mem::take(&mut self.rows))
    }

    /// Removes the stored rows that the delivered ones replace. Those that Slurm has purged are earlier, and stay.
    pub fn finish(self, transaction: &mut Transaction, cluster: &str) -> Result<()> {
        for (grain, from) in self.replaced_from {
            for entry in earlier_files(transaction, cluster, grain) {
                if !entry.meets(Window::new(Time::DAWN, from - 1)) {
                    transaction.remove(&entry)?;
                } else if entry.meets(Window::new(from, Time::NEVER)) {
                    let mut rows: Vec<Rollup> = transaction.load(&entry)?.rows()?;
                    rows.retain(|row| row.start < from);
                    transaction.replace(cluster, &[entry], &rows)?;
                }
            }
        }
        transaction.compact::<Rollup>(cluster)
    }
}

fn earlier_files(transaction: &Transaction, cluster: &str, grain: Grain) -> Vec<FileEntry> {
    let mut files = transaction.files(StoredTable::Rollups, cluster);
    files.retain(|entry| entry.kind == grain.name() && !transaction.is_new(entry));
    files
}
