//! Finds the associations that people name.

use crate::model::association::Association;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tree::{NodeId, Tree};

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
        let is_whole = || everyone(cluster).any(|(_, known)| known.user.eq_ignore_ascii_case(text));
        match text.rsplit_once('@').filter(|_| !is_whole()) {
            Some((user, account)) => Self { user: Some(user), account: Some(account), partition: None },
            None => Self { user: Some(text), ..Self::default() },
        }
    }

    /// The associations of that name in `tree`, which is that of `at`; the one that jobs use by default first.
    pub fn find(self, cluster: &Cluster, tree: &Tree, at: Time) -> Result<Vec<NodeId>> {
        let ever = self.ever(cluster)?;
        let mut nodes: Vec<NodeId> = tree.walk().filter(|node| ever.contains(node)).collect();
        if nodes.is_empty() {
            let name = self.user.or(self.account).unwrap_or_default();
            let state = if tree.association(ever[0]).deleted { "had been deleted by" } else { "did not yet exist on" };
            return Err(Error::new(format!("the association of {name} {state} {}", at.spoken(cluster.zone)))
                .hint("choose another time with --at"));
        }
        let partitions = &cluster.settings.at(at).partitions;
        nodes.sort_by_key(|&node| {
            let Association { is_default, partition, .. } = tree.association(node);
            (!is_default, !partition.is_empty(), !partitions.get(partition).is_some_and(|known| known.is_default))
        });
        Ok(nodes)
    }

    /// Never empty.
    fn ever(self, cluster: &Cluster) -> Result<Vec<NodeId>> {
        let mut found: Vec<_> = everyone(cluster).filter(|(_, known)| known.is_user() == self.user.is_some()).collect();
        let of_user = |error: Error| match self.user {
            Some(user) => Error { cause: format!("{} for the user {user}", error.cause), ..error },
            None => error,
        };
        narrow(&mut found, "user", self.user, |known| &known.user).map_err(|error| {
            let is_meant = |account: &str| self.user.is_some_and(|user| user.eq_ignore_ascii_case(account));
            match everyone(cluster).find(|(_, known)| is_meant(&known.account)) {
                Some((_, known)) => error.hint(format!("{0} is an account: ask with --account {0}", known.account)),
                None => error,
            }
        })?;
        narrow(&mut found, "account", self.account, |known| &known.account).map_err(of_user)?;
        // A job in any other partition is charged to the association that names none.
        let has = |wanted: &str| found.iter().any(|(_, known)| known.partition.eq_ignore_ascii_case(wanted));
        let is_known = |wanted: &str| cluster.settings.last().value.partitions.contains_key(wanted);
        let partition =
            self.partition.map(|wanted| if !has(wanted) && is_known(wanted) && has("") { "" } else { wanted });
        narrow(&mut found, "partition", partition, |known| &known.partition).map_err(of_user)?;
        Ok(found.into_iter().map(|(node, _)| node).collect())
    }
}

/// The associations that an account's name or `USER@ACCOUNT` has stood for at any time.
pub fn ever_named(cluster: &Cluster, text: &str) -> Result<Vec<NodeId>> {
    match text.rsplit_once('@') {
        Some((user, account)) => Name { user: Some(user), account: Some(account), partition: None }.ever(cluster),
        None => Name { account: Some(text), ..Name::default() }.ever(cluster),
    }
}

fn everyone(cluster: &Cluster) -> impl Iterator<Item = (NodeId, &Association)> {
    cluster.roster.histories().iter().map(|history| history.last().value.as_ref()).enumerate()
}

/// Keeps those with the `wanted` name. Slurm ignores case unless told otherwise, so an exact match only goes first.
fn narrow(
    found: &mut Vec<(NodeId, &Association)>,
    kind: &str,
    wanted: Option<&str>,
    name: fn(&Association) -> &str,
) -> Result<()> {
    let Some(wanted) = wanted else { return Ok(()) };
    let names = || found.iter().map(|(_, known)| name(known));
    let exact =
        names().find(|known| *known == wanted).or_else(|| names().find(|known| known.eq_ignore_ascii_case(wanted)));
    let exact = exact.ok_or_else(|| Error::unknown(kind, wanted, names().filter(|name| !name.is_empty())))?.to_owned();
    found.retain(|(_, known)| name(known) == exact);
    Ok(())
}
