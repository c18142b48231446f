//! The writer's lock. The operating system holds it, so it ends with its process. Its holder also keeps the store
//! closed, unless Slurm shows the same to everyone.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::readers::Readers;
use super::{CURRENT, GENERATIONS, JOURNAL, NIGHTS, READINGS, STATEMENTS, Store};
use crate::model::error::{Error, ErrorContext, Result};

const LOCK: &str = "lock";
/// The folder of the commands that `sacctmgr` is running.
pub const BATCHES: &str = "batches";
const OWN_FILES: [&str; 8] = [LOCK, CURRENT, GENERATIONS, JOURNAL, STATEMENTS, BATCHES, NIGHTS, READINGS];

#[derive(Debug)]
pub struct Lock {
    root: PathBuf,
    made_root: bool,
    private_readers: Readers,
    /// What the folder had before a first write closed it, when nothing was known of the cluster yet.
    first_permissions: Option<Permissions>,
    _file: File,
}

impl Lock {
    /// Takes the lock of the store at `root`, making the folder if need be.
    pub fn acquire(root: &Path, private_readers: Readers) -> Result<Self> {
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
                let is_new = !root.join(CURRENT).is_symlink() && !root.join(CURRENT).exists();
                let first_permissions = fs::metadata(root).ok().filter(|_| is_new).map(|found| found.permissions());
                let lock = Self { root: root.to_owned(), made_root, private_readers, first_permissions, _file: file };
                lock.close_store().context(|| format!("cannot close the store {} to other users", root.display()))?;
                Ok(lock)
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

    /// Those who may read what is closed.
    pub fn private_readers(&self) -> Readers {
        self.private_readers
    }

    /// A store that does not open is closed, like one of which nothing is known.
    fn is_public(&self) -> bool {
        Store::open(&self.root).is_ok_and(|store| store.is_public())
    }

    /// Touches only sfair's own files, and their folder only if it holds no others.
    fn close_store(&self) -> io::Result<()> {
        let (is_public, mut has_others) = (self.is_public(), false);
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours = OWN_FILES.contains(&name.as_str()) || name.ends_with(".plan");
            has_others |= !is_ours;
            if is_ours && (!is_public || name == STATEMENTS) {
                self.private_readers.restrict_all(&entry.path())?;
            }
        }
        match (is_public, has_others) {
            (true, _) => Ok(()),
            (false, false) => self.private_readers.restrict(&self.root),
            (false, true) => self.private_readers.create_folder(&self.root.join(GENERATIONS)),
        }
    }
}

impl Drop for Lock {
    /// A first write that failed leaves no folder behind.
    fn drop(&mut self) {
        // What was written meanwhile lies in a closed folder, and the next writer tries again.
        let _ = self.close_store();
        if let Some(permissions) = self.first_permissions.clone().filter(|_| self.is_public()) {
            let _ = [GENERATIONS, ""].map(|folder| fs::set_permissions(self.root.join(folder), permissions.clone()));
        }
        if self.made_root {
            let _ = fs::remove_dir(self.root.join(GENERATIONS));
            if fs::read_dir(&self.root).is_ok_and(|entries| entries.count() == 1) {
                let _ = fs::remove_file(self.root.join(LOCK)).and_then(|()| fs::remove_dir(&self.root));
            }
        }
    }
}
