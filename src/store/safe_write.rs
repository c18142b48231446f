//! Writes that survive a crash.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::readers::Readers;
use crate::model::error::{ErrorContext, Result};

/// Writes a file that nothing refers to yet.
pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::create(path)?;
        file.write_all(bytes)?;
        file.sync_all()
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file so that a reader, or a crash, finds the old content or the new.
pub fn replace(path: &Path, bytes: &[u8], readers: Readers) -> Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(readers.first_mode())).tempfile_in(folder)?;
        readers.restrict(file.path())?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failed| failed.error)
    };
    write().context(|| format!("cannot write {}", path.display()))?;
    sync_folder(folder)
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).context(|| format!("cannot sync {}", folder.display()))
}
