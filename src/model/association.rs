//! An association: an account, or a user in an account, with its shares and limits.

pub mod history;

use super::Text;
use super::limits::Limits;
use super::time::Time;

pub const ROOT: &str = "root";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shares {
    Count(u32),
    Parent,
}

impl Shares {
    /// How Slurm stores and dumps `parent`.
    pub const PARENT_CODE: i64 = 2_147_483_647;

    pub fn from_slurm(stored: i64) -> Self {
        if stored == Self::PARENT_CODE {
            Self::Parent
        } else {
            u32::try_from(stored).map_or(Self::default(), Self::Count)
        }
    }

    pub fn count(self) -> Option<u32> {
        match self {
            Self::Count(count) => Some(count),
            Self::Parent => None,
        }
    }
}

impl Default for Shares {
    fn default() -> Self {
        Self::Count(1)
    }
}

/// What identifies an association within a cluster. Not every source has Slurm's id.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssocKey {
    pub account: Text,
    /// Empty for an account's own row.
    pub user: Text,
    pub partition: Text,
}

impl AssocKey {
    pub fn new(account: &str, user: &str, partition: &str) -> Self {
        Self { account: account.into(), user: user.into(), partition: partition.into() }
    }

    pub fn of_account(account: &str) -> Self {
        Self::new(account, "", "")
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Association {
    pub id: Option<i64>,
    pub account: Text,
    pub user: Text,
    pub partition: Text,
    /// The account above: for a user, its own account. Empty for the root.
    pub parent: Text,
    pub shares: Shares,
    /// Before this the association is not in the tree. Unknown for most text sources.
    pub created: Option<Time>,
    pub deleted: bool,
    /// Whether this is the user's default account.
    pub is_default: bool,
    pub priority: Option<i64>,
    pub default_qos: Text,
    /// QOS names joined by commas; empty to inherit.
    pub qos: Text,
    /// Changes to the inherited list, such as `+high,-low`.
    pub delta_qos: Text,
    pub limits: Limits,
}

impl Association {
    /// An association with Slurm's defaults, directly under the root if it is an account.
    pub fn plain(key: AssocKey) -> Self {
        let parent = match (key.user.is_empty(), key.account == ROOT) {
            (false, _) => key.account.clone(),
            (true, false) => ROOT.into(),
            (true, true) => Text::default(),
        };
        Self { account: key.account, user: key.user, partition: key.partition, parent, ..Self::default() }
    }

    pub fn key(&self) -> AssocKey {
        AssocKey::new(&self.account, &self.user, &self.partition)
    }

    /// The user's name, or else the account's.
    pub fn name(&self) -> &Text {
        if self.is_user() { &self.user } else { &self.account }
    }

    pub fn is_user(&self) -> bool {
        !self.user.is_empty()
    }
}
