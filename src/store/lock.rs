//! The writer's lock. The operating system holds it, so it ends with its process.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::model::error::{Error, ErrorContext, Result};

const LOCK: &str = "lock";

#[derive(Debug)]
pub struct Lock {
    root: PathBuf,
    made_root: bool,
    _file: File,
}

impl Lock {
    /// Takes the lock of the store at `root`, making the folder if need be.
    pub fn acquire(root: &Path) -> Result<Self> {
        let path = root.join(LOCK);
        let made_root = !root.exists();
        let file = fs::create_dir_all(root)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .context(|| format!("cannot write to the store {}", root.display()))
            .map_err(|error| error.hint("name a folder that you can write to with --store"))?;
        let inode = |metadata: std::io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
        match file.try_lock() {
            // A writer that failed on a new store removes the lock file, perhaps just after we opened it.
            Ok(()) if inode(file.metadata()) == inode(fs::metadata(&path)) => {
                Ok(Self { root: root.to_owned(), made_root, _file: file })
            }
            Ok(()) | Err(TryLockError::WouldBlock) => {
                Err(Error::new(format!("the store {} is locked by another process", root.display()))
                    .hint(format!("wait for it to finish and try again; `fuser {}` names it", path.display())))
            }
            Err(TryLockError::Error(error)) => Err(error).context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Drop for Lock {
    /// A first write that failed leaves no folder behind.
    fn drop(&mut self) {
        if self.made_root {
            let _ = fs::remove_dir(self.root.join(super::GENERATIONS));
            if fs::read_dir(&self.root).is_ok_and(|entries| entries.count() == 1) {
                let _ = fs::remove_file(self.root.join(LOCK)).and_then(|()| fs::remove_dir(&self.root));
            }
        }
    }
}
