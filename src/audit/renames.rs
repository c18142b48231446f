//! Gives a listing's users the names that they have today, since the store knows only those.

use super::pairing;
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::listing::{Label, Sshare};
use crate::model::records::LogEntry;
use crate::model::time::Time;
use crate::model::tree::Tree;

/// The change log's action for `sacctmgr modify user`.
const MODIFY_USERS: i64 = 1431;

/// `listing`, which was taken at `at`, with every later rename applied. `tree` is that of `at`.
pub fn applied(data: &ClusterData, listing: &Sshare, tree: &Tree, at: Time) -> Result<Sshare> {
    let mut listing = listing.clone();
    // The log can be long, so it is read only if some name is not known.
    let paired = pairing::pair(&listing, &data.cluster.name, tree, &vec![0.0; tree.size()]);
    if paired.is_ok_and(|pairing| pairing.strangers.is_empty()) {
        return Ok(listing);
    }
    let mut changes: Vec<LogEntry> = data.store.rows(&data.cluster.name)?;
    changes.retain(|change| change.action == MODIFY_USERS && change.time > at);
    changes.sort_by_key(|change| change.id);
    for (old, new) in changes.iter().filter_map(rename) {
        for row in listing.rows.iter_mut().filter(|row| row.user.fits(old)) {
            row.user = Label { text: new.into(), is_cut: false };
        }
    }
    Ok(listing)
}

/// The old and the new name, from `(name='u20')` and `name='u21'`.
fn rename(change: &LogEntry) -> Option<(&str, &str)> {
    let new = change.info.split(',').find_map(|item| item.trim().strip_prefix("name='")?.strip_suffix('\''))?;
    Some((change.subject.split('\'').nth(1)?, new))
}
