//! Turns a listing into the counters that later calculations start from.

use std::collections::BTreeSet;

use super::pairing::{self, Pairing};
use super::renames;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::listing::{ShareRow, Sshare};
use crate::model::reading::Reading;
use crate::model::time::{MINUTE, Time};
use crate::model::tree::{AssocIndex, Tree};

/// The reading that `listing`, taken at `at`, gives. It must hold exactly the associations of that time.
pub fn reading(data: &ClusterData, listing: &Sshare, at: Time) -> Result<Reading> {
    let (cluster, tree) = (&data.cluster, data.cluster.roster.tree_at(at));
    let listing = &renames::applied(data, listing, &tree, at)?;
    let pairing = pairing::pair(listing, &cluster.name, &tree, &vec![0.0; tree.size()])?;
    refuse_doubtful(listing, &pairing, &tree)?;
    // What an account has beyond its children is the usage of those that were deleted.
    let own = |total: &dyn Fn(&ShareRow) -> f64| -> Vec<f64> {
        let listed = |assoc: AssocIndex| pairing.rows[assoc].map_or(0.0, total);
        tree.indexes()
            .map(|assoc| listed(assoc) - tree[assoc].children.iter().map(|&child| listed(child)).sum::<f64>())
            .collect()
    };
    let is_everywhere = |name: &&Text| listing.rows.iter().all(|row| row.tres_minutes.get(name).is_some());
    let names: BTreeSet<&Text> = listing.rows[0].tres_minutes.0.keys().filter(is_everywhere).collect();
    let seconds = |name: &Text| own(&|row| row.tres_minutes.count(name) as f64 * MINUTE as f64);
    Ok(Reading {
        at,
        raw_usage: own(&|row| row.raw_usage),
        tres: names.into_iter().map(|name| (name.clone(), seconds(name))).collect(),
    })
}

fn refuse_doubtful(listing: &Sshare, pairing: &Pairing, tree: &Tree) -> Result<()> {
    let place = |row: &ShareRow| format!("{}:{}", listing.origin, row.line);
    if let Some(row) = pairing.strangers.first() {
        return Err(Error::new("the store does not have this association at that time, so nothing was adopted")
            .at(place(row))
            .hint("pull first, and give the listing's time with --at"));
    }
    if let Some(assoc) = tree.walk().find(|&assoc| pairing.rows[assoc].is_none()) {
        let name = crate::audit::name_of(&tree.association(assoc).key());
        return Err(Error::new(format!("{} does not list {name}, so nothing was adopted", listing.origin))
            .hint("save the whole tree as an operator, with `sshare -a -l -m -P`, and give its time with --at"));
    }
    pairing.guessed.map_or(Ok(()), |row| {
        Err(Error::new("this user has several associations in the account, and the listing does not tell them apart")
            .at(place(row))
            .hint("save it with their partitions: `sshare -a -l -m -P`"))
    })
}
