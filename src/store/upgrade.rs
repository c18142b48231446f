//! Brings a generation of an earlier format version up to the present one, as part of the commit that replaces it.
//!
//! Version 2 added columns to `jobs` and `qos`, ranges to the files of events and changes, and files of past states. Until the
//! upgrade, readers take those columns to be blank, and read the other tables whole. Version 3 added what each
//! delivery covered to the manifest.

use super::manifest::FileEntry;
use super::record::Stored;
use super::states::edit_associations;
use super::transaction::Transaction;
use super::{Store, past};
use crate::model::association::Association;
use crate::model::error::Result;
use crate::model::history::{Dated, History};
use crate::model::qos::Qos;
use crate::model::records::{Event, LogEntry};
use crate::model::run::Run;

/// Commits `transaction`. It first rewrites the old files that would be carried over, so that no glob meets two schemas.
pub fn commit(mut transaction: Transaction) -> Result<Store> {
    if transaction.upgrades {
        rewrite::<Run>(&mut transaction)?;
        rewrite::<Event>(&mut transaction)?;
        rewrite::<LogEntry>(&mut transaction)?;
        rewrite::<Dated<Qos>>(&mut transaction)?;
        for cluster in transaction.manifest.clusters.keys().cloned().collect::<Vec<_>>() {
            edit_associations(&mut transaction, &cluster, |transaction, stored| {
                let mut histories = History::group(stored.to_vec(), Association::key);
                past::set_aside(transaction, &cluster, histories.values_mut())?;
                Ok(histories.into_values().flat_map(History::into_rows).collect())
            })?;
        }
    }
    transaction.commit_as_it_is()
}

fn rewrite<T: Stored>(transaction: &mut Transaction) -> Result<()> {
    let is_old = |entry: &&FileEntry| entry.table == T::TABLE && !transaction.is_new(entry);
    let old: Vec<FileEntry> = transaction.manifest.files.iter().filter(is_old).cloned().collect();
    for entry in old {
        let rows: Vec<T> = transaction.load(&entry)?.rows()?;
        transaction.replace(&entry.cluster, std::slice::from_ref(&entry), &rows)?;
    }
    Ok(())
}
