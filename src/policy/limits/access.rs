//! Which associations and QOS a user has, and which Slurm picks when a job names none.

use std::collections::BTreeSet;

use super::{Controller, Route};
use crate::model::Text;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::request::Request;
use crate::model::settings::{PartitionState, Release};
use crate::model::tree::AssocIndex;

const NORMAL: &str = "normal";

/// From this release a job may name several QOS.
const QOS_LISTS: Release = Release(2411);
/// From this release a partition that names an account means those below it too.
const ACCOUNTS_WITH_CHILDREN: Release = Release(2302);

/// Why a job may not go where it asks to, other than a limit on an amount.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    NoAssociation,
    QosNotGranted,
    QosNotInPartition,
    AccountNotInPartition,
    PartitionDown,
    /// It is drained or inactive.
    PartitionClosed,
    NeedsReservation,
    RootOnly,
    /// The partition has `DefaultTime=0`.
    NeedsTime,
    /// `--time-min` is above the time limit that the job is given.
    TimeMinTooLong,
    ArrayTooLarge,
    TooFewLicenses,
    UnknownNode,
    UnknownFeature,
    NodeNotInPartition,
    NoSuitedNode,
    /// The association's fairshare is below the `UsageThreshold` of the QOS.
    BelowThreshold,
}

impl Refusal {
    /// squeue's word or, for a job that never gets into the queue, one like it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoAssociation => "InvalidAccount",
            Self::QosNotGranted => "InvalidQOS",
            Self::QosNotInPartition => "QOSNotAllowed",
            Self::AccountNotInPartition => "AccountNotAllowed",
            Self::PartitionDown => "PartitionDown",
            Self::PartitionClosed => "PartitionInactive",
            Self::NeedsReservation | Self::RootOnly | Self::NodeNotInPartition => "PartitionConfig",
            Self::NeedsTime | Self::TimeMinTooLong => "PartitionTimeLimit",
            Self::BelowThreshold => "QOSUsageThreshold",
            Self::ArrayTooLarge => "InvalidArray",
            Self::TooFewLicenses => "Licenses",
            Self::UnknownNode | Self::UnknownFeature | Self::NoSuitedNode => "BadConstraints",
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
        let has_list =
            |up| !(self.tree.association(up).qos.is_empty() && self.tree.association(up).delta_qos.is_empty());
        // Slurm always gives the root a list, so without any the lists were never imported.
        self.settings.enforces("qos") && self.tree.path_up(assoc).any(has_list)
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
        self.partition_refusal(route).or_else(|| self.below_threshold(route).map(|_| Refusal::BelowThreshold))
    }

    pub fn partition_refusal(&self, route: &Route) -> Option<Refusal> {
        let partition = self.partition(&route.partition)?;
        let levels = if self.settings.is_before(ACCOUNTS_WITH_CHILDREN) { 1 } else { usize::MAX };
        let accounts = self.tree.path_up(route.assoc).take(levels).map(|up| self.tree.association(up).account.as_str());
        if !partition.job_qos.admits([route.qos.as_str()].into_iter()) {
            return Some(Refusal::QosNotInPartition);
        }
        (!partition.accounts.admits(accounts)).then_some(Refusal::AccountNotInPartition)
    }

    /// What slurm.conf has against `request` in `partition`, whoever asks.
    pub(super) fn objection(&self, request: &Request, partition: &str) -> Option<Refusal> {
        let (cluster, partition) = (&self.settings.rules, self.partition(partition));
        let own = partition.map(|partition| partition.rules.clone()).unwrap_or_default();
        let is_new = !request.is_submitted;
        let has_no_default_time = partition.is_some_and(|partition| partition.default_time == Some(0));
        let objections = [
            (
                Refusal::ArrayTooLarge,
                is_new && request.array_tasks.zip(cluster.max_array_tasks).is_some_and(|(tasks, most)| tasks > most),
            ),
            (
                Refusal::ArrayTooLarge,
                request.last_array_task.zip(cluster.max_array_size).is_some_and(|(last, size)| last >= size),
            ),
            (Refusal::TooFewLicenses, is_new && self.lacking_license(request).is_some()),
            (Refusal::NeedsReservation, is_new && own.needs_reservation && request.reservation.is_empty()),
            (Refusal::RootOnly, is_new && own.is_root_only && request.user != "root"),
            (Refusal::NeedsTime, is_new && has_no_default_time && request.minutes.is_none()),
            (Refusal::PartitionClosed, own.state == PartitionState::Inactive || (is_new && !own.state.takes_jobs())),
            (Refusal::PartitionDown, own.state == PartitionState::Down),
        ];
        objections.into_iter().find(|(_, holds)| *holds).map(|(refusal, _)| refusal)
    }

    /// A licence of which the job asks for more than slurm.conf has, and how many that has. One with `@` is a server's.
    pub fn lacking_license<'r>(&self, request: &'r Request) -> Option<(&'r str, i64)> {
        let rules = Some(&self.settings.rules).filter(|rules| rules.is_known)?;
        request.amounts.iter().find_map(|(tres, asked)| {
            let name = tres.strip_prefix("license/").filter(|name| !name.contains('@'))?;
            let has = rules.licenses.get(tres).copied().unwrap_or(0);
            (asked.count > has).then_some((name, has))
        })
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
        if let Some(release) = self.settings.release.filter(|&release| release < QOS_LISTS && request.qos.contains(','))
        {
            let cause =
                format!("sbatch refuses a list of QOS before Slurm {QOS_LISTS}, and the cluster runs {release}");
            return Err(Error::new(cause).hint("name one QOS"));
        }
        if !request.qos.is_empty() && !self.cluster.qos.is_empty() {
            let names = request.qos.split(',').map(|name| spelt("QOS", name, self.cluster.qos.keys()));
            request.qos = names.collect::<Result<Vec<Text>>>()?.join(",").into();
        }
        request.partition = self.partitions_meant(&request, &own)?;
        let closed =
            self.partition(&request.partition).map(|partition| &partition.rules).filter(|own| !own.state.takes_jobs());
        request.partition = closed.and_then(|own| own.alternate.clone()).unwrap_or(request.partition);
        Ok(request)
    }

    fn partitions_meant(&self, request: &Request, own: &[AssocIndex]) -> Result<Text> {
        let known = &self.settings.partitions;
        if !request.partition.is_empty() {
            // Unlike the names of accounting, a partition's must have its capitals.
            return match request.partition.split(',').find(|name| !known.is_empty() && !known.contains_key(*name)) {
                Some(name) => Err(Error::unknown("partition", name, known.keys())),
                None => Ok(request.partition.clone()),
            };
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
