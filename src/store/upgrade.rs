//! Brings a generation of an earlier format version up to the present one, as part of the commit that replaces it.
//!
//! Version 2 added columns to `jobs`. Until the upgrade, readers take those columns to be blank.

use super::manifest::Entry;
use super::record::Stored;
use super::transaction::Transaction;
use crate::model::error::Result;
use crate::model::run::Run;

/// Rewrites the files that `transaction` would otherwise carry over, so that a glob never meets two schemas.
pub fn rewrite_old_files(transaction: &mut Transaction) -> Result<()> {
    rewrite::<Run>(transaction)
}

fn rewrite<T: Stored>(transaction: &mut Transaction) -> Result<()> {
    let is_old = |entry: &&Entry| entry.table == T::TABLE && !transaction.is_new(entry);
    let old: Vec<Entry> = transaction.manifest.files.iter().filter(is_old).cloned().collect();
    for entry in old {
        let rows: Vec<T> = transaction.load(&entry)?.rows()?;
        transaction.replace(&entry.cluster, std::slice::from_ref(&entry), &rows)?;
    }
    Ok(())
}
