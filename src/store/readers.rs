//! Who may read the files that sfair writes.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use crate::model::error::{Error, ErrorContext, Result};

const GROUP_WRITES: u32 = 0o020;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    /// As far as the umask lets them. A file that is closed already is never opened.
    Everyone,
    Owner,
    /// The owner, and the group with this id.
    Group(u32),
}

impl Readers {
    pub fn group(name: &str) -> Result<Self> {
        let gid = uzers::get_group_by_name(name).map(|group| group.gid()).or_else(|| name.parse().ok());
        gid.map(Self::Group)
            .ok_or_else(|| Error::new(format!("read_group in the config file: there is no group '{name}'")))
    }

    /// The mode of a new file, which is closed from its first byte.
    pub fn first_mode(self) -> u32 {
        if self == Self::Everyone { 0o666 } else { 0o600 }
    }

    /// Makes or empties a file.
    pub fn create(self, path: &Path) -> io::Result<File> {
        let file = File::options().write(true).create(true).truncate(true).mode(self.first_mode()).open(path)?;
        self.restrict(path).map(|()| file)
    }

    pub fn write(self, path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
        let written = self.create(path).and_then(|mut file| io::Write::write_all(&mut file, bytes.as_ref()));
        written.context(|| format!("cannot write {}", path.display()))
    }

    /// Makes a folder in one that exists. One that is there already stays as it is, since it may hold others' files.
    pub fn create_folder(self, path: &Path) -> io::Result<()> {
        match DirBuilder::new().mode(if self == Self::Everyone { 0o777 } else { 0o700 }).create(path) {
            Err(_) if path.is_dir() => Ok(()),
            made => made.and_then(|()| self.restrict(path)),
        }
    }

    /// Closes a file or a folder to everyone else. Links and devices are left alone.
    pub fn restrict(self, path: &Path) -> io::Result<()> {
        if self == Self::Everyone {
            return Ok(());
        }
        let found = fs::symlink_metadata(path)?;
        let mode = found.mode() & 0o7777;
        let of_group = match self {
            _ if !found.is_dir() && !found.is_file() => return Ok(()),
            Self::Group(gid) => {
                if found.gid() != gid {
                    let hint = |error: io::Error| {
                        io::Error::new(error.kind(), format!("cannot give it to read_group: {error}"))
                    };
                    chown(path, None, Some(gid)).map_err(hint)?;
                }
                // A site may let that group write too, so that several administrators can share a store.
                (if found.is_dir() { 0o050 } else { 0o040 }) | if found.gid() == gid { mode & GROUP_WRITES } else { 0 }
            }
            _ => 0,
        };
        let closed = (mode & !0o077) | of_group;
        if closed == mode { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(closed)) }
    }

    /// As `restrict`, with all that is below a folder.
    pub fn restrict_all(self, path: &Path) -> io::Result<()> {
        self.restrict(path)?;
        if self != Self::Everyone && path.is_dir() && !path.is_symlink() {
            for entry in fs::read_dir(path)? {
                self.restrict_all(&entry?.path())?;
            }
        }
        Ok(())
    }
}
