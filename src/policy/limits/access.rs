//! Which associations and QOS a user has, and which Slurm picks when a job names none.

use std::collections::BTreeSet;

use super::{Controller, Route};
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::request::Request;
use crate::model::tree::AssocIndex;

const NORMAL: &str = "normal";

/// Why a job may not go where it asks to, whatever its size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    NoAssociation,
    QosNotGranted,
    QosNotInPartition,
    AccountNotInPartition,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoAssociation => "InvalidAccount",
            Self::QosNotGranted => "InvalidQOS",
            Self::QosNotInPartition => "QOSNotAllowed",
            Self::AccountNotInPartition => "AccountNotAllowed",
        }
    }
}

/// `given` as it is spelt among `known`.
fn spelt<'a>(kind: &str, given: &str, known: impl Iterator<Item = &'a Text> + Clone) -> Result<Text> {
    let exact = known.clone().find(|name| *name == given);
    let found = exact.or_else(|| known.clone().find(|name| name.eq_ignore_ascii_case(given)));
    found.cloned().ok_or_else(|| Error::unknown(kind, given, known))
}

impl Controller<'_> {
    /// The user's associations, those of the default account first.
    pub fn associations_of(&self, user: &str) -> Result<Vec<AssocIndex>> {
        let live = self.tree.indexes().filter(|&assoc| self.tree[assoc].live).map(|assoc| self.tree.association(assoc));
        let user = spelt("user", user, live.filter(|row| row.is_user()).map(|row| &row.user))?;
        let mut assocs: Vec<AssocIndex> =
            self.tree.walk().filter(|&assoc| self.tree.association(assoc).user == user).collect();
        assocs.sort_by_key(|&assoc| !self.tree.association(assoc).is_default);
        Ok(assocs)
    }

    pub fn account(&self, name: &str) -> Result<AssocIndex> {
        let name_of = |assoc| &self.tree.association(assoc).account;
        let found = self.tree.accounts().find(|&assoc| name_of(assoc).eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::unknown("account", name, self.tree.accounts().map(name_of)))
    }

    /// The association that a job is charged to: the partition's own, or else the plain one.
    pub fn association(&self, user: &str, account: &str, partition: &str) -> Option<AssocIndex> {
        let find = |partition| self.cluster.roster.find(&AssocKey::new(account, user, partition));
        [partition, &partition.to_lowercase(), ""].into_iter().filter_map(find).find(|&assoc| self.tree[assoc].live)
    }

    /// The nearest list at or above `assoc`, with the additions and removals below that.
    pub fn granted_qos(&self, assoc: AssocIndex) -> Vec<Text> {
        let path: Vec<AssocIndex> = self.tree.path_up(assoc).collect();
        let mut granted = BTreeSet::from([NORMAL]);
        for association in path.into_iter().rev().map(|assoc| self.tree.association(assoc)) {
            if !association.qos.is_empty() {
                granted = association.qos.split(',').collect();
                continue;
            }
            for change in association.delta_qos.split(',') {
                match change.strip_prefix('-') {
                    Some(name) => granted.remove(name),
                    None => granted.insert(change.trim_start_matches('+')),
                };
            }
        }
        let is_deleted = |name: &str| self.cluster.qos.contains_key(name) && self.qos(name).is_none();
        // Slurm lets no job name a relative QOS that is a partition's.
        let is_barred = |name: &str| {
            self.qos(name).is_some_and(|qos| qos.has_flag("Relative")) && self.partition_under(name).is_some()
        };
        let is_open = |name: &&str| !name.is_empty() && !is_deleted(name) && !is_barred(name);
        granted.into_iter().filter(is_open).map(Text::from).collect()
    }

    /// Whether the jobs of `assoc` can have only the QOS that it is granted.
    pub fn is_held_to_granted_qos(&self, assoc: AssocIndex) -> bool {
        // Slurm always gives the root a list, so without any the lists were never imported.
        self.settings.enforces("qos") && self.tree.path_up(assoc).any(|up| !self.tree.association(up).qos.is_empty())
    }

    pub fn default_qos(&self, assoc: AssocIndex) -> Text {
        let mut inherited = self.tree.path_up(assoc).map(|up| &self.tree.association(up).default_qos);
        inherited.find(|name| !name.is_empty()).cloned().unwrap_or_else(|| match self.granted_qos(assoc).as_slice() {
            [only] => only.clone(),
            _ => NORMAL.into(),
        })
    }

    pub fn refusal(&self, route: &Route) -> Option<Refusal> {
        if self.is_held_to_granted_qos(route.assoc) && !self.granted_qos(route.assoc).contains(&route.qos) {
            return Some(Refusal::QosNotGranted);
        }
        let partition = self.partition(&route.partition)?;
        let accounts = self.tree.path_up(route.assoc).map(|up| self.tree.association(up).account.as_str());
        if !partition.job_qos.admits([route.qos.as_str()].into_iter()) {
            return Some(Refusal::QosNotInPartition);
        }
        (!partition.accounts.admits(accounts)).then_some(Refusal::AccountNotInPartition)
    }

    /// Checks the names in a request, and fills in its account and partition.
    pub fn complete(&self, mut request: Request) -> Result<Request> {
        let own = self.associations_of(&request.user)?;
        let first = self.tree.association(own[0]);
        request.user = first.user.clone();
        request.account = if !request.account.is_empty() {
            self.tree.association(self.account(&request.account)?).account.clone()
        } else if first.is_default || own.iter().all(|&assoc| self.tree.association(assoc).account == first.account) {
            first.account.clone()
        } else {
            let error = Error::new(format!("{} has several accounts, and the store knows no default", request.user));
            return Err(error.hint(format!("choose one with --account; `sfair limits {}` lists them", request.user)));
        };
        if !request.qos.is_empty() && !self.cluster.qos.is_empty() {
            request.qos = spelt("QOS", &request.qos, self.cluster.qos.keys())?;
        }
        request.partition = self.partitions_meant(&request, &own)?;
        Ok(request)
    }

    fn partitions_meant(&self, request: &Request, own: &[AssocIndex]) -> Result<Text> {
        let known = &self.settings.partitions;
        if !request.partition.is_empty() {
            let spell =
                |name: &str| if known.is_empty() { Ok(name.into()) } else { spelt("partition", name, known.keys()) };
            return Ok(request.partition.split(',').map(spell).collect::<Result<Vec<Text>>>()?.join(",").into());
        }
        if let Some((name, _)) = known.iter().find(|(_, partition)| partition.is_default) {
            return Ok(name.clone());
        }
        let rows = own.iter().map(|&assoc| self.tree.association(assoc)).filter(|row| row.account == request.account);
        match rows.map(|row| &row.partition).collect::<Vec<_>>().as_slice() {
            [only] if !only.is_empty() => Ok((*only).clone()),
            listed if known.is_empty() && (listed.is_empty() || listed.iter().any(|name| name.is_empty())) => {
                Ok(Text::default())
            }
            _ => Err(Error::new("no default partition is known").hint("name one with --partition")),
        }
    }
}
