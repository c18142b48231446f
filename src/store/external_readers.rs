//! What a Parquet reader other than our own needs: checked files, and the columns of a table that has none.

use std::path::PathBuf;

use super::manifest::StoredTable;
use super::{Store, file};
use crate::model::association::Association;
use crate::model::error::Result;
use crate::model::history::Dated;
use crate::model::qos::Qos;
use crate::model::records::{Event, LogEntry, Reservation, Rollup};
use crate::model::run::Run;
use crate::model::time::Window;

impl Store {
    /// The manifest's files that can touch `window`. Other readers know no checksums, so each is verified here.
    pub fn checked_paths(&self, table: StoredTable, cluster: &str, window: Window) -> Result<Vec<PathBuf>> {
        let wanted = self.files(table, cluster).filter(|entry| entry.meets(window));
        wanted.map(|entry| self.load(entry).map(|_| self.folder.join(&entry.path))).collect()
    }
}

impl StoredTable {
    /// A Parquet file with the table's columns and no rows.
    pub fn empty_file(self) -> Result<Vec<u8>> {
        match self {
            Self::Jobs => file::empty::<Run>(),
            Self::Associations => file::empty::<Dated<Association>>(),
            Self::Qos => file::empty::<Dated<Qos>>(),
            Self::Events => file::empty::<Event>(),
            Self::Reservations => file::empty::<Reservation>(),
            Self::Changes => file::empty::<LogEntry>(),
            Self::Rollups => file::empty::<Rollup>(),
        }
    }
}
