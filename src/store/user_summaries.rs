//! A folder of summaries, `CLUSTER/USER.me.json`, each of which only its user can read.
//! It lets a site offer `me` and keep the store closed. OnDemand's balances can be given out in the same way.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::version::refuse_newer;
use crate::model::Text;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::user_summary::UserSummary;

const FORMAT_VERSION: u32 = 1;
const SUFFIX: &str = ".me.json";
const OTHERS_WRITE: u32 = 0o002;

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Debug, Default)]
pub struct WrittenSummaries {
    pub files: usize,
    /// Users whom this machine does not know, so that no file can be given to them.
    pub strangers: Vec<Text>,
}

/// Replaces one cluster's summaries. Those of users who are gone are removed.
pub fn write(root: &Path, cluster: &str, summaries: impl Iterator<Item = UserSummary>) -> Result<WrittenSummaries> {
    let saved = |content: UserSummary| (content.user.clone(), Saved { format_version: FORMAT_VERSION, content });
    write_for_each_user(root, cluster, SUFFIX, summaries.map(saved))
}

/// Replaces all of one cluster's files that end in `suffix` with the JSON of `contents`, each for its user alone.
pub fn write_for_each_user(
    root: &Path,
    cluster: &str,
    suffix: &str,
    contents: impl Iterator<Item = (Text, impl Serialize)>,
) -> Result<WrittenSummaries> {
    let folder = root.join(cluster);
    [root, &folder].into_iter().try_for_each(prepare)?;
    let (mut written, mut names) = (WrittenSummaries::default(), BTreeSet::new());
    for (user, content) in contents {
        let Some(known) = uzers::get_user_by_name(user.as_str()).filter(|_| !user.contains('/')) else {
            written.strangers.push(user);
            continue;
        };
        let name = format!("{user}{suffix}");
        save(&folder, &name, &content, &user, known.uid())?;
        names.insert(name);
    }
    for entry in fs::read_dir(&folder).context(|| format!("cannot list {}", folder.display()))?.flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.ends_with(suffix) && !names.contains(name)) {
            fs::remove_file(entry.path()).context(|| format!("cannot remove {}", entry.path().display()))?;
        }
    }
    Ok(WrittenSummaries { files: names.len(), ..written })
}

/// A new folder is open to everyone whatever the umask, or no user would reach their file.
fn prepare(folder: &Path) -> Result<()> {
    let make = || {
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        folder.metadata()
    };
    if make().context(|| format!("cannot make {}", folder.display()))?.permissions().mode() & OTHERS_WRITE != 0 {
        return Err(Error::new(format!("everyone can write to {}, and so replace others' files", folder.display()))
            .hint("name a folder of its own, or run chmod o-w on it"));
    }
    Ok(())
}

/// The file is private from its first byte. It is not synced, since the next run writes it again.
fn save(folder: &Path, name: &str, content: &impl Serialize, user: &str, uid: u32) -> Result<()> {
    let path = folder.join(name);
    let writing = || format!("cannot write {}", path.display());
    let mut file = tempfile::NamedTempFile::new_in(folder).context(writing)?;
    let bytes = serde_json::to_vec(content).context(writing)?;
    file.write_all(&bytes).context(writing)?;
    fchown(file.as_file(), Some(uid), None).or_else(|_| share(file.as_file(), uid)).map_err(|error| {
        Error::new(format!("cannot let {user} alone read {}: {error}", path.display()))
            .hint("run this as root, or choose a folder on a file system with POSIX ACLs")
    })?;
    file.persist(&path).context(writing).map(drop)
}

/// Only root can give a file away, but its owner can add one reader with an ACL, as `setfacl -m u:UID:r` does.
fn share(file: &File, uid: u32) -> io::Result<()> {
    const ACL_VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    // The owner, the reader, the group, the mask and others: each a tag, permissions and an id.
    let entries: [(u16, u16, u32); 5] = [(1, 6, NO_ID), (2, 4, uid), (4, 0, NO_ID), (16, 4, NO_ID), (32, 0, NO_ID)];
    let mut acl = ACL_VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend([tag.to_le_bytes(), permissions.to_le_bytes()].concat().into_iter().chain(id.to_le_bytes()));
    }
    Ok(rustix::fs::fsetxattr(file, "system.posix_acl_access", &acl, rustix::fs::XattrFlags::empty())?)
}

/// A user's summaries, by cluster.
pub fn read(root: &Path, cluster: Option<&str>, user: &str) -> Result<Vec<UserSummary>> {
    let folders = fs::read_dir(root).context(|| format!("cannot read {}", root.display()))?.flatten();
    let meant = folders.filter(|entry| cluster.is_none_or(|name| entry.file_name().eq_ignore_ascii_case(name)));
    let paths: BTreeSet<_> = meant.map(|entry| entry.path().join(format!("{user}{SUFFIX}"))).collect();
    let summaries: Vec<UserSummary> =
        paths.iter().filter(|path| path.exists()).map(|path| load(path)).collect::<Result<_>>()?;
    if summaries.is_empty() {
        return Err(Error::new(format!("{} has no file for {user}", root.display()))
            .hint("users get one when the files are next written, if they have an association in Slurm"));
    }
    Ok(summaries)
}

fn load(path: &Path) -> Result<UserSummary> {
    let reading = || format!("cannot read {}", path.display());
    let bytes = fs::read(path).context(reading)?;
    refuse_newer(path, &bytes, FORMAT_VERSION)?;
    Ok(serde_json::from_slice::<Saved<UserSummary>>(&bytes).context(reading)?.content)
}
