//! Which counters a question needs. Keeping fewer makes it quicker.

use foldhash::HashSet;

use crate::model::Text;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Scope;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage<'a> {
    /// Those that one user's limits are compared with.
    User(&'a str),
    /// Those that any limit is compared with.
    Limited,
    Everything,
}

/// A `Coverage`, worked out for one tree.
pub struct Kept {
    pub is_everything: bool,
    /// By node.
    pub nodes: Vec<bool>,
    user: Option<Text>,
    accounts: HashSet<Text>,
}

impl Kept {
    pub fn new(controller: &Controller, coverage: Coverage) -> Self {
        let (tree, is_everything) = (&controller.tree, coverage == Coverage::Everything);
        let Coverage::User(user) = coverage else {
            return Self { is_everything, nodes: vec![true; tree.size()], user: None, accounts: HashSet::default() };
        };
        let own = controller.associations_of(user).unwrap_or_default();
        let mut nodes = vec![false; tree.size()];
        own.iter().flat_map(|&node| tree.path_up(node)).for_each(|up| nodes[up] = true);
        let user = own.first().map_or(user.into(), |&node| tree.association(node).user.clone());
        let accounts = own.iter().map(|&node| tree.association(node).account.clone()).collect();
        Self { is_everything, nodes, user: Some(user), accounts }
    }

    pub fn has_user(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|own| own == user)
    }

    pub fn has(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Association(node) => self.nodes[*node],
            Scope::Qos(_) => true,
            Scope::QosAccount(_, account) => self.user.is_none() || self.accounts.contains(account),
            Scope::QosUser(_, user) => self.has_user(user),
        }
    }
}
