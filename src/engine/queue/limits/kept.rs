//! Which counters a question needs. Keeping fewer makes it quicker.

use foldhash::HashSet;

use crate::model::Text;
use crate::model::limits::Limits;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Quantity, Scope};
use crate::policy::limits::rules::is_group;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CountersFor<'a> {
    /// Those that one user's limits are compared with.
    User(&'a str),
    /// Those that any limit is compared with.
    Limited,
    Everything,
}

/// A `CountersFor`, worked out for one tree.
#[derive(Default)]
pub struct Kept {
    pub is_everything: bool,
    /// By association.
    pub assocs: Vec<bool>,
    user: Option<Text>,
    accounts: HashSet<Text>,
    /// The QOS that can bind the user's jobs; `None` for all.
    qos: Option<HashSet<Text>>,
    /// The accounts whose queued jobs count against none of the user's limits.
    unrelated: HashSet<Text>,
}

impl Kept {
    pub fn new(controller: &Controller, wanted: CountersFor) -> Self {
        let (tree, is_everything) = (&controller.tree, wanted == CountersFor::Everything);
        let CountersFor::User(user) = wanted else {
            return Self { is_everything, assocs: vec![true; tree.size()], ..Self::default() };
        };
        let own = controller.associations_of(user).unwrap_or_default();
        let mut kept = Self {
            assocs: vec![false; tree.size()],
            user: Some(own.first().map_or(user.into(), |&assoc| tree.association(assoc).user.clone())),
            accounts: own.iter().map(|&assoc| tree.association(assoc).account.clone()).collect(),
            qos: binding_qos(controller, &own),
            ..Self::default()
        };
        own.iter().flat_map(|&assoc| tree.path_up(assoc)).for_each(|up| kept.assocs[up] = true);
        Self { unrelated: kept.unrelated_accounts(controller), ..kept }
    }

    fn unrelated_accounts(&self, controller: &Controller) -> HashSet<Text> {
        // Under `safe`, what running jobs may still use counts against the cumulative limits as well.
        let is_safe = controller.settings.enforces("safe");
        let is_shared = |limits: &Limits| {
            limits.0.keys().any(|&limit| is_group(limit) && (is_safe || !Quantity::of(limit).is_cumulative()))
        };
        let tree = &controller.tree;
        let all_qos = controller.cluster.qos.keys().filter(|name| self.has_qos(name));
        let mut all_limits = all_qos.filter_map(|name| controller.qos(name)).map(|qos| &qos.limits);
        if all_limits.any(is_shared) || is_shared(&tree.association(Tree::ROOT).limits) {
            return HashSet::default();
        }
        let counts = |assoc| tree.path_up(assoc).any(|up| self.assocs[up] && is_shared(&tree.association(up).limits));
        let names = tree.accounts().filter(|&assoc| !counts(assoc)).map(|assoc| &tree.association(assoc).account);
        names.filter(|name| !self.accounts.contains(*name)).cloned().collect()
    }

    pub fn has_user(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|own| own == user)
    }

    pub fn has_qos(&self, name: &str) -> bool {
        self.qos.as_ref().is_none_or(|names| names.contains(name))
    }

    /// Whether a pending or running job can matter.
    pub fn has_job(&self, user: &str, account: &str) -> bool {
        self.has_user(user) || !self.unrelated.contains(account)
    }

    pub fn has(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Association(assoc) => self.assocs[*assoc],
            Scope::Qos(name) => self.has_qos(name),
            Scope::QosAccount(_, account) => self.user.is_none() || self.accounts.contains(account),
            Scope::QosUser(_, user) => self.has_user(user),
            Scope::Cluster => false,
        }
    }
}

/// The QOS that can bind a job of any of `assocs`; `None` if every QOS can.
fn binding_qos(controller: &Controller, assocs: &[AssocIndex]) -> Option<HashSet<Text>> {
    let of_partitions = controller.settings.partitions.values().filter_map(|partition| partition.qos.clone());
    let granted = assocs.iter().flat_map(|&assoc| controller.granted_qos(assoc));
    assocs.iter().all(|&assoc| controller.is_held_to_granted_qos(assoc)).then(|| granted.chain(of_partitions).collect())
}
