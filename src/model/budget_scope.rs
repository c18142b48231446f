//! What tells an account's budgets of one TRES apart.

use serde::{Deserialize, Serialize};

use super::Text;
use super::association::Association;
use super::tree::{AssocIndex, Tree};

/// A budget's name, and which of its account's runs it counts. An empty user, partition or QOS stands for any.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetScope {
    pub name: Text,
    pub user: Text,
    pub partition: Text,
    pub qos: Text,
}

fn admits(wanted: &str, name: &str) -> bool {
    wanted.is_empty() || wanted.eq_ignore_ascii_case(name)
}

impl BudgetScope {
    /// It has no name, and counts every run.
    pub fn is_plain(&self) -> bool {
        self.name.is_empty() && !self.is_narrowed()
    }

    pub fn is_narrowed(&self) -> bool {
        !(self.user.is_empty() && self.partition.is_empty() && self.qos.is_empty())
    }

    /// The same for all budgets that count the same runs.
    pub fn unnamed(&self) -> Self {
        Self { name: Text::default(), ..self.clone() }
    }

    pub fn counts(&self, user: &str, partition: &str, qos: &str) -> bool {
        admits(&self.user, user) && admits(&self.partition, partition) && admits(&self.qos, qos)
    }

    /// Whether it counts every run that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.counts(&other.user, &other.partition, &other.qos)
    }

    /// Whether it counts every job of an association that is at or below its account.
    pub fn counts_all_of(&self, association: &Association) -> bool {
        self.counts(&association.user, &association.partition, "")
    }

    /// Whether it can count any job of a user's association that is below its account.
    pub fn counts_some_of(&self, association: &Association) -> bool {
        admits(&self.user, &association.user)
            && (association.partition.is_empty() || admits(&self.partition, &association.partition))
    }

    /// The highest associations at or below `account` of which it counts every job. What is set on them holds back no
    /// job that the budget does not count. A budget for a QOS has none.
    pub fn holders(&self, tree: &Tree, account: AssocIndex) -> Vec<AssocIndex> {
        let (mut holders, mut unseen) = (Vec::new(), vec![account]);
        while let Some(assoc) = unseen.pop() {
            if self.counts_all_of(tree.association(assoc)) {
                holders.push(assoc);
            } else {
                unseen.extend(tree[assoc].children.iter().rev());
            }
        }
        holders
    }

    /// The one association whose jobs are exactly those that it counts, so that a limit on that holds the budget.
    /// There is none for a QOS, for a partition that shares its associations, or for a user who has several.
    pub fn sole_holder(&self, tree: &Tree, account: AssocIndex) -> Option<AssocIndex> {
        if !self.is_narrowed() {
            return Some(account);
        }
        let (mut users, mut unseen) = (Vec::new(), vec![account]);
        while let Some(assoc) = unseen.pop() {
            unseen.extend(&tree[assoc].children);
            let association = tree.association(assoc);
            users.extend((association.is_user() && self.counts_some_of(association)).then_some(assoc));
        }
        let [holder] = self.holders(tree, account)[..] else { return None };
        // Slurm gives a job the association that names its partition, where the account has one for the user.
        let is_shadowed = |user: AssocIndex| {
            let [user, holder] = [user, holder].map(|assoc| tree.association(assoc));
            !self.partition.is_empty() && (&user.account, &user.user) == (&holder.account, &holder.user)
        };
        users.iter().all(|&user| user == holder || is_shadowed(user)).then_some(holder)
    }

    /// Those of its four parts that are given, for a key: `month`, `user=ann`.
    pub fn key_parts(&self) -> Vec<String> {
        let parts = [("", &self.name), ("user=", &self.user), ("partition=", &self.partition), ("qos=", &self.qos)];
        parts.iter().filter(|(_, part)| !part.is_empty()).map(|(label, part)| format!("{label}{part}")).collect()
    }
}
