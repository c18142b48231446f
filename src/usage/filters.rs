//! Why a filter finds less than was meant: a misspelt name, or an account whose jobs are in those below it.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::Key;
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::run_fields::RunFields;
use crate::model::time::Window;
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

/// Those of `accounts` that are the parent of another account in any of the clusters.
pub fn parents_among<'a>(clusters: impl Iterator<Item = &'a ClusterData>, accounts: &[String]) -> BTreeSet<&'a str> {
    let wanted: HashSet<String> = accounts.iter().map(|name| name.to_lowercase()).collect();
    let rows = clusters.filter(|_| !wanted.is_empty()).flat_map(|data| data.cluster.roster.all());
    let parents = rows.filter(|(_, row)| !row.is_user()).map(|(_, row)| row.parent.as_str());
    parents.filter(|parent| !parent.is_empty() && wanted.contains(&parent.to_lowercase())).collect()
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
