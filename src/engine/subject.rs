//! Finds the associations that people name.

use std::collections::BTreeSet;

use crate::model::association::Association;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};

/// A user, an account, or a user in an account.
#[derive(Debug, Clone, Copy, Default)]
pub struct Name<'a> {
    pub user: Option<&'a str>,
    pub account: Option<&'a str>,
    pub partition: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// Reads `USER` or `USER@ACCOUNT`. Some sites' user names have an `@` of their own.
    pub fn of_user(cluster: &Cluster, text: &'a str) -> Self {
        let is_whole = || cluster.roster.all().any(|(_, known)| known.user.eq_ignore_ascii_case(text));
        match text.rsplit_once('@').filter(|_| !is_whole()) {
            Some((user, account)) => Self { user: Some(user), account: Some(account), partition: None },
            None => Self { user: Some(text), ..Self::default() },
        }
    }

    /// The associations of that name in `tree`, which is that of `at`; the one that jobs use by default first.
    pub fn find(self, cluster: &Cluster, tree: &Tree, at: Time) -> Result<Vec<AssocIndex>> {
        let ever = self.ever(cluster)?;
        let mut assocs: Vec<AssocIndex> = tree.walk().filter(|assoc| ever.contains(assoc)).collect();
        if assocs.is_empty() {
            let name = self.user.or(self.account).unwrap_or_default();
            let state = if tree.association(ever[0]).deleted { "had been deleted by" } else { "did not yet exist on" };
            return Err(Error::new(format!("the association of {name} {state} {}", at.spoken(cluster.zone)))
                .hint("choose another time with --at"));
        }
        let partitions = &cluster.settings.at(at).partitions;
        assocs.sort_by_key(|&assoc| {
            let Association { is_default, partition, .. } = tree.association(assoc);
            (!is_default, !partition.is_empty(), !partitions.get(partition).is_some_and(|known| known.is_default))
        });
        Ok(assocs)
    }

    /// Never empty.
    fn ever(self, cluster: &Cluster) -> Result<Vec<AssocIndex>> {
        let mut found: Vec<_> =
            cluster.roster.all().filter(|(_, known)| known.is_user() == self.user.is_some()).collect();
        if let Some(user) = self.user {
            narrow(&mut found, user, |known| &known.user).map_err(|users| unknown_user(cluster, user, users))?;
        }
        if let Some(account) = self.account {
            let exists = || account_named(cluster, account).is_some();
            narrow(&mut found, account, |known| &known.account)
                .map_err(|own| self.lacks("account", account, exists(), own))?;
        }
        if let Some(partition) = self.partition {
            // A job in any other partition is charged to the association that names none.
            let has = |wanted: &str| found.iter().any(|(_, known)| known.partition.eq_ignore_ascii_case(wanted));
            let exists = cluster.settings.last().value.partitions.contains_key(partition);
            let charged = if exists && !has(partition) && has("") { "" } else { partition };
            narrow(&mut found, charged, |known| &known.partition)
                .map_err(|own| self.lacks("partition", partition, exists, own))?;
        }
        Ok(found.into_iter().map(|(assoc, _)| assoc).collect())
    }

    /// The error for an account or a partition that is not among the user's `own`.
    fn lacks(self, kind: &str, name: &str, exists: bool, own: BTreeSet<&str>) -> Error {
        let unknown = Error::unknown(kind, name, &own);
        match self.user {
            Some(user) if exists => Error::new(format!("{user} has no association in the {kind} {name}"))
                .hint(format!("{user} is in {}", Vec::from_iter(own).join(", "))),
            Some(user) => Error { cause: format!("{} for the user {user}", unknown.cause), ..unknown },
            None => unknown,
        }
    }
}

fn unknown_user(cluster: &Cluster, user: &str, users: BTreeSet<&str>) -> Error {
    let error = Error::unknown("user", user, users);
    match account_named(cluster, user) {
        Some(account) => error.hint(format!("{account} is an account: ask with --account {account}")),
        None => error,
    }
}

fn account_named<'a>(cluster: &'a Cluster, name: &str) -> Option<&'a str> {
    cluster.roster.all().map(|(_, known)| known.account.as_str()).find(|account| account.eq_ignore_ascii_case(name))
}

/// The associations that an account's name or `USER@ACCOUNT` has stood for at any time.
pub fn ever_named(cluster: &Cluster, text: &str) -> Result<Vec<AssocIndex>> {
    match text.rsplit_once('@') {
        Some((user, account)) => Name { user: Some(user), account: Some(account), partition: None }.ever(cluster),
        None => Name { account: Some(text), ..Name::default() }.ever(cluster),
    }
}

/// Keeps those with the `wanted` name or, if there is none, fails with the names that there are.
/// Slurm ignores case unless told otherwise, so an exact match only goes first.
fn narrow<'a>(
    found: &mut Vec<(AssocIndex, &'a Association)>,
    wanted: &str,
    name: fn(&Association) -> &str,
) -> std::result::Result<(), BTreeSet<&'a str>> {
    let names = || found.iter().map(|&(_, known)| name(known));
    let exact =
        names().find(|known| *known == wanted).or_else(|| names().find(|known| known.eq_ignore_ascii_case(wanted)));
    let Some(exact) = exact else { return Err(names().filter(|name| !name.is_empty()).collect()) };
    found.retain(|(_, known)| name(known) == exact);
    Ok(())
}
