//! A plan: values to write to Slurm, each with the value that it replaces.

use std::fmt::{self, Display};

use chrono::{DateTime, FixedOffset};
use serde::{Deserialize, Serialize};

use super::Text;
use super::association::{AssocKey, Association, Shares};
use super::budget::Budget;
use super::error::{Error, Result};
use super::limits::{Limit, LimitValue};
use super::refund::Refund;
use super::time::Time;

/// The priority that stands for a factor of 1.
pub const FULL_PRIORITY: i64 = 1_000_000;
/// A factor that changes by more than this has moved much.
pub const NOTABLE_MOVE: f64 = 0.1;
/// The next number means `parent`.
pub const MOST_SHARES: i64 = Shares::PARENT_CODE - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlanKind {
    Priority,
    Shares,
    Limits,
}

impl PlanKind {
    pub const ALL: [Self; 3] = [Self::Priority, Self::Shares, Self::Limits];

    pub fn name(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::Shares => "shares",
            Self::Limits => "limits",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Setting {
    Priority,
    Shares,
    /// `GrpTRESMins` for one TRES.
    Minutes(Text),
    /// `GrpJobs`. At 0, it holds an account's new jobs and kills none.
    Jobs,
    /// `GrpTRES` for one TRES. At 0, it holds only the new jobs that need that TRES.
    Tres(Text),
    /// The running controller's `FairShareDampeningFactor`, which belongs to no association.
    Dampening,
}

impl Setting {
    pub fn kind(&self) -> PlanKind {
        match self {
            Self::Priority => PlanKind::Priority,
            Self::Shares | Self::Dampening => PlanKind::Shares,
            Self::Minutes(_) | Self::Jobs | Self::Tres(_) => PlanKind::Limits,
        }
    }

    /// The association's own value, not one that it inherits.
    pub fn read(&self, association: &Association) -> Value {
        match self {
            Self::Priority => association.priority.into(),
            Self::Shares => association.shares.count().map_or(Value::Parent, |count| Value::Number(count.into())),
            Self::Minutes(tres) => association.limits.per_tres(Limit::GrpTRESMins).and_then(|all| all.get(tres)).into(),
            Self::Tres(tres) => association.limits.per_tres(Limit::GrpTRES).and_then(|all| all.get(tres)).into(),
            Self::Jobs => association.limits.count(Limit::GrpJobs).into(),
            Self::Dampening => Value::Unset,
        }
    }

    pub fn write(&self, association: &mut Association, value: Value) {
        match self {
            Self::Priority => association.priority = value.number(),
            Self::Shares => association.shares = value.number().map_or(Shares::Parent, Shares::from_slurm),
            Self::Jobs => association.limits.set(Limit::GrpJobs, value.number().map(LimitValue::Count)),
            Self::Minutes(tres) | Self::Tres(tres) => {
                let limit = if matches!(self, Self::Tres(_)) { Limit::GrpTRES } else { Limit::GrpTRESMins };
                let mut all = association.limits.per_tres(limit).cloned().unwrap_or_default();
                all.0.remove(tres);
                all.0.extend(value.number().map(|minutes| (tres.clone(), minutes)));
                association.limits.set(limit, Some(LimitValue::PerTres(all)));
            }
            Self::Dampening => {}
        }
    }

    /// Whether Slurm would store `value` as it is. It wraps or ignores the others without a word.
    fn takes(&self, value: Value) -> bool {
        match (self, value) {
            (Self::Priority | Self::Minutes(_) | Self::Jobs | Self::Tres(_), Value::Unset)
            | (Self::Shares, Value::Parent) => true,
            (Self::Priority | Self::Jobs, Value::Number(number)) => (0..i64::from(u32::MAX) - 1).contains(&number),
            (Self::Shares, Value::Number(shares)) => (0..=MOST_SHARES).contains(&shares),
            (Self::Minutes(_) | Self::Tres(_), Value::Number(number)) => number >= 0,
            (Self::Dampening, Value::Number(factor)) => (1..=u16::MAX.into()).contains(&factor),
            _ => false,
        }
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Priority => f.write_str("Priority"),
            Self::Shares => f.write_str("Fairshare"),
            Self::Minutes(tres) => write!(f, "GrpTRESMins {tres}"),
            Self::Jobs => f.write_str("GrpJobs"),
            Self::Tres(tres) => write!(f, "GrpTRES {tres}"),
            Self::Dampening => f.write_str("FairShareDampeningFactor"),
        }
    }
}

impl From<Setting> for String {
    fn from(setting: Setting) -> Self {
        setting.to_string()
    }
}

impl TryFrom<String> for Setting {
    type Error = String;

    fn try_from(name: String) -> std::result::Result<Self, String> {
        let minutes = name.strip_prefix("GrpTRESMins ").map(|tres| Self::Minutes(tres.into()));
        let count = || name.strip_prefix("GrpTRES ").map(|tres| Self::Tres(tres.into()));
        let plain = || {
            [Self::Priority, Self::Shares, Self::Jobs, Self::Dampening].into_iter().find(|it| it.to_string() == name)
        };
        minutes.or_else(count).or_else(plain).ok_or_else(|| format!("unknown setting '{name}'"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Unset,
    Parent,
    #[serde(untagged)]
    Number(i64),
}

impl Value {
    pub fn number(self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Unset | Self::Parent => None,
        }
    }
}

impl From<Option<i64>> for Value {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Unset, Self::Number)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => f.write_str("unset"),
            Self::Parent => f.write_str("parent"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// One setting of one association.
pub type Slot = (AssocKey, Setting);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub account: Text,
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub user: Text,
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub partition: Text,
    pub setting: Setting,
    pub before: Value,
    pub after: Value,
    /// For a limit: the `GrpTRESRaw`, in minutes, to which the balance was added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<i64>,
}

impl Change {
    pub fn new((key, setting): Slot, before: Value, after: Value) -> Self {
        Self { account: key.account, user: key.user, partition: key.partition, setting, before, after, counter: None }
    }

    pub fn key(&self) -> AssocKey {
        AssocKey::new(&self.account, &self.user, &self.partition)
    }

    pub fn slot(&self) -> Slot {
        (self.key(), self.setting.clone())
    }

    /// `Priority of user u01 in p-climate`
    pub fn subject(&self) -> String {
        match self.setting {
            Setting::Dampening => self.setting.to_string(),
            _ => format!("{} of {}", self.setting, spoken(&self.key())),
        }
    }

    /// Refuses whatever `sacctmgr` would take to mean something else.
    pub fn check(&self) -> Result<()> {
        // A condition that is left out matches everything.
        if self.account.is_empty() && self.setting != Setting::Dampening {
            return Err(Error::new(format!("a change of {} names no account", self.setting)));
        }
        check_name("account", &self.account)?;
        check_name("user", &self.user)?;
        check_name("partition", &self.partition)?;
        if let Setting::Minutes(tres) | Setting::Tres(tres) = &self.setting {
            check_name("TRES", &tres.replace(['/', ':'], "-"))?;
        }
        match [self.before, self.after].into_iter().find(|&value| !self.setting.takes(value)) {
            Some(value) => Err(Error::new(format!("Slurm cannot store {value} as the {}", self.subject()))),
            None => Ok(()),
        }
    }
}

/// `p-climate`, `user u01 in p-climate` or `user u11 in cfd (partition gpu)`
pub fn spoken(key: &AssocKey) -> String {
    match (key.user.as_str(), key.partition.as_str()) {
        ("", _) => key.account.to_string(),
        (user, "") => format!("user {user} in {}", key.account),
        (user, partition) => format!("user {user} in {} (partition {partition})", key.account),
    }
}

/// `sacctmgr` splits names at commas, expands brackets and rewrites quotes.
pub fn check_name(kind: &str, name: &str) -> Result<()> {
    match name.chars().find(|&c| !c.is_ascii_alphanumeric() && !"_-.@".contains(c)) {
        None => Ok(()),
        Some(c) => Err(Error::new(format!("the {kind} name {name:?} has {c:?}, which sacctmgr may split or expand"))
            .hint("sfair writes only to names of letters, digits and _ - . @")),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub cluster: String,
    pub kind: PlanKind,
    /// What the values come from, in words: `the budget formula`.
    pub source: String,
    /// The instant of the usage behind the values; none where they were set by hand.
    pub usage_at: Option<DateTime<FixedOffset>>,
    /// The end of the period that this usage belongs to.
    pub period_end: Option<DateTime<FixedOffset>>,
    /// The data's time; for a plan of an instant or of values that someone chose, the time when it was made.
    pub ages_from: DateTime<FixedOffset>,
    /// How many associations the cluster had.
    pub associations: usize,
    /// For limits: when their counters were read from Slurm. None if any was recomputed instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters_read_at: Option<DateTime<FixedOffset>>,
    /// A plan of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effects: Option<Effects>,
    /// A checksum of all that the factors rest on but usage and budgets, which tells an edit from a night's drift.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub recipe: String,
    /// What looks like a mistake in its inputs, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<String>,
    /// The accounts whose rows of the budget sheet differ from those of the plans before. To apply it is to accept them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepts: Vec<AccountRows>,
    pub changes: Vec<Change>,
}

/// What a budget sheet says of one account. It is empty once the account has left the sheet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AccountRows {
    pub account: Text,
    pub budgets: Vec<Budget>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refunds: Vec<Refund>,
}

/// Why a plan's values differ from those in force.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveCause {
    /// No plan from the same formula or sheet is in force.
    #[default]
    First,
    /// The recipe is the same, so it is usage, the calendar and the budgets.
    Usage,
    Edit,
}

impl MoveCause {
    fn is_first(&self) -> bool {
        *self == Self::First
    }
}

/// What a plan does to people, as the guards count it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Effects {
    /// A user counts once for each association.
    pub users: usize,
    /// Those whose factor in force moves by more than `NOTABLE_MOVE`.
    pub moved_users: usize,
    pub accounts: usize,
    /// Those that get the default factor, or that get their earlier limit back for want of a budget.
    pub defaulted_accounts: usize,
    pub killed_jobs: usize,
    #[serde(default, skip_serializing_if = "MoveCause::is_first")]
    pub cause: MoveCause,
}

impl Plan {
    /// Without what only the checks before an apply read. The journal keeps plans in this form.
    pub fn without_evidence(mut self) -> Self {
        self.changes.iter_mut().for_each(|change| change.counter = None);
        Self { counters_read_at: None, effects: None, suspects: Vec::new(), ..self }
    }

    /// A checksum of the content, whatever the file's layout. The journal knows a plan by it.
    pub fn id(&self) -> String {
        format!("{:08x}", crc32fast::hash(&serde_json::to_vec(self).unwrap_or_default()))
    }

    pub fn usage_time(&self) -> Option<Time> {
        self.usage_at.map(|time| Time(time.timestamp()))
    }

    pub fn period_end_time(&self) -> Option<Time> {
        self.period_end.map(|time| Time(time.timestamp()))
    }

    pub fn check(&self) -> Result<()> {
        check_name("cluster", &self.cluster)?;
        self.changes.iter().try_for_each(Change::check)
    }
}
