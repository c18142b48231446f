//! What the names in a filter stand for, and which of them are misspelt.

use foldhash::{HashMap, HashSet};

use super::Key;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::store::scan::StoredRun;

/// For each of `names` that none of the clusters has, an error that gives the nearest ones.
pub fn unknown_names(clusters: &[&ClusterData], key: Key, names: &[String]) -> Result<Vec<Error>> {
    let lacks = |known: &HashSet<String>, name: &str| !known.iter().any(|known| known.eq_ignore_ascii_case(name));
    let mut known: HashSet<String> = clusters.iter().flat_map(|data| listed(data, key)).collect();
    // A list can be missing or newer than the runs, but reading those takes a scan.
    if names.iter().any(|name| lacks(&known, name)) {
        for data in clusters {
            known.extend(on_runs(data, key)?.into_iter().flatten());
        }
    }
    let unknown = |name: &String| Error::unknown(key.name(), name, known.iter().filter(|known| !known.is_empty()));
    Ok(names.iter().filter(|name| lacks(&known, name)).map(unknown).collect())
}

/// Each account's name, followed by its ancestors', in the tree at `at`.
pub fn lineages(data: &ClusterData, at: Time) -> HashMap<Text, Vec<Text>> {
    let tree = data.cluster.roster.tree_at(at);
    let account = |assoc| tree.association(assoc).account.clone();
    let accounts = tree.indexes().filter(|&assoc| !tree.association(assoc).is_user());
    accounts.map(|assoc| (account(assoc), tree.path_up(assoc).map(account).collect())).collect()
}

/// `accounts`, and all that are below them in the tree at `at`.
pub fn with_descendants(data: &ClusterData, accounts: &[String], at: Time) -> Vec<String> {
    let is_named = |account: &Text| accounts.iter().any(|name| name.eq_ignore_ascii_case(account));
    let below = lineages(data, at).into_iter().filter(|(_, lineage)| lineage[1..].iter().any(is_named));
    accounts.iter().cloned().chain(below.map(|(account, _)| account.into())).collect()
}

/// A PBS job's account need not be in the tree at all, so a filter may mean either that or a group of the tree.
pub fn names_a_pbs_group(data: &ClusterData, accounts: &[String]) -> bool {
    let cluster = &data.cluster;
    cluster.has_pbs_tree() && accounts.iter().any(|name| cluster.roster.find(&AssocKey::of_account(name)).is_some())
}

/// The names in the tree, the settings or the list of QOS.
fn listed(data: &ClusterData, key: Key) -> Vec<String> {
    let cluster = &data.cluster;
    let associations = cluster.roster.histories().iter().map(|history| &history.last().value);
    match key {
        Key::Account => associations.map(|row| row.account.to_string()).collect(),
        Key::User => associations.map(|row| row.user.to_string()).collect(),
        Key::Partition => cluster.settings.last().value.partitions.keys().map(ToString::to_string).collect(),
        _ => cluster.qos.keys().map(ToString::to_string).collect(),
    }
}

fn on_runs(data: &ClusterData, key: Key) -> Result<Vec<HashSet<String>>> {
    let gather = |names: &mut HashSet<String>, run: &StoredRun| {
        let name: &str = match key {
            Key::Account => run.account(),
            Key::User => run.user(),
            Key::Partition => run.partition(),
            _ => run.qos(),
        };
        if !names.contains(name) {
            names.insert(name.to_owned());
        }
    };
    data.fold_rows(Window::ALWAYS, HashSet::default, gather)
}
