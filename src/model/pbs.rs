//! The part of a PBS scheduler's `sched_config` that bears on fairshare.

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use super::Text;
use super::time::{DAY, Time};

/// The group that takes every entity which `resource_group` does not list.
pub const UNKNOWN: &str = "unknown";

/// The usage that every association begins with, and never decays below.
pub const LEAST_USAGE: f64 = 1.0;

/// What to tell the user about a PBS cluster whose settings are assumed.
pub fn assumption(cluster: &str) -> String {
    format!(
        "{cluster}: assuming PBS's defaults (cput for each user, halved every 24 hours); \
         give the real settings to `import pbs` with --sched-config"
    )
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PbsSettings {
    /// No `sched_config` was given.
    pub assumed: bool,
    /// `fair_share`: whether the scheduler orders jobs by it at all.
    pub is_on: bool,
    /// `fairshare_usage_res`, an expression over the resources that a job used.
    pub usage: String,
    pub entity: Entity,
    /// Seconds between the steps of decay.
    pub decay_time: i64,
    pub decay_factor: f64,
    /// When some step fell. The accounting log does not tell.
    pub decayed_at: Option<Time>,
    pub unknown_shares: u32,
}

impl Default for PbsSettings {
    fn default() -> Self {
        Self {
            assumed: true,
            is_on: false,
            usage: "cput".into(),
            entity: Entity::User,
            decay_time: DAY,
            decay_factor: 0.5,
            decayed_at: None,
            unknown_shares: 0,
        }
    }
}

impl PbsSettings {
    /// The half-life that decays as fast as the steps do, in seconds.
    pub fn half_life(&self) -> i64 {
        (self.decay_time as f64 * 0.5_f64.ln() / self.decay_factor.ln()).round().max(1.0) as i64
    }

    /// Whether usage is in CPU-seconds, used or held.
    pub fn counts_cpu_time(&self) -> bool {
        ["cput", "ncpus*walltime", "walltime*ncpus"].contains(&self.usage.replace(' ', "").as_str())
    }
}

/// `fairshare_entity`: what the leaves of the tree stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entity {
    User,
    Group,
    GroupAndUser,
    Account,
    Queue,
}

/// The names on a job from which its entity is made.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// The group, where the job names no account.
    pub account: Text,
    pub group: Text,
    pub user: Text,
    pub queue: Text,
}

impl Entity {
    /// The leaf that a job is charged to. `is_listed` tells an account that is named as the group from none at all.
    pub fn of(self, owner: &Owner, is_listed: impl Fn(&str) -> bool) -> Text {
        let name = match self {
            Self::User => owner.user.as_str(),
            Self::Group => &owner.group,
            Self::Account if owner.account != owner.group || is_listed(&owner.account) => &owner.account,
            Self::Queue => &owner.queue,
            Self::Account | Self::GroupAndUser => "",
        };
        if name.is_empty() { format_compact!("{}:{}", owner.group, owner.user) } else { name.into() }
    }

    /// Whether leaves are shown as users rather than as accounts.
    pub fn is_personal(self) -> bool {
        matches!(self, Self::User | Self::GroupAndUser)
    }
}
