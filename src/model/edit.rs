//! Entries of slurmdbd's change log, decoded so that they can be replayed.

use super::Text;
use super::association::{AssocKey, Association, Shares};
use super::limits::{Limit, LimitValue, Limits};
use super::qos::Qos;
use super::records::LogEntry;
use super::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Modify,
    Remove,
}

/// What an edit applies to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Association(i64),
    /// Every association of a user.
    User(Text),
    /// An account and its users.
    Account(Text),
    QosId(i64),
    QosName(Text),
}

/// A new value. The log never has the old one.
#[derive(Debug, Clone, PartialEq)]
pub enum NewValue {
    Shares(Shares),
    Parent(Text),
    Priority(Option<i64>),
    UsageFactor(f64),
    Limit(Limit, Option<LimitValue>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Edit {
    pub time: Time,
    pub actor: Text,
    pub verb: Verb,
    pub target: Target,
    pub fields: Vec<NewValue>,
}

impl NewValue {
    /// Whether both set the same attribute.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Limit(mine, _), Self::Limit(theirs, _)) => mine == theirs,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Associations,
    Qos,
}

/// Gives the edits that an entry makes to a subject.
pub type LogDecoder = dyn Fn(&LogEntry, Subject) -> Vec<Edit> + Send;

/// Entries of the change log, which can be too many to hold as structs.
pub trait LogEntries: Send {
    /// All of them in order of id, some thousands at a time.
    fn batches(&self) -> Box<dyn Iterator<Item = Vec<LogEntry>> + '_>;
}

/// One cluster's part of the change log. One entry can edit thousands of associations, so entries are decoded as needed.
pub struct ChangeLog {
    /// What Slurm creates before the first entry.
    pub unlogged: Vec<Edit>,
    pub entries: Box<dyn LogEntries>,
    pub decode: Box<LogDecoder>,
}

impl ChangeLog {
    /// The edits in order, from the entry after the one with the id `after`.
    pub fn edits(&self, subject: Subject, after: Option<i64>) -> impl Iterator<Item = Edit> {
        let unlogged = self.unlogged.iter().filter(move |_| after.is_none()).cloned();
        let entries = self.entries.batches().flatten().filter(move |entry| Some(entry.id) > after);
        unlogged.chain(entries.flat_map(move |entry| (self.decode)(&entry, subject)))
    }
}

/// Something whose history the change log tells.
pub trait Editable: Clone + PartialEq {
    type Key: Ord + std::hash::Hash + Clone;
    fn identity(&self) -> Self::Key;
    fn targets(&self) -> Vec<Target>;
    fn apply(&mut self, field: &NewValue);
    /// Returns the fields that the log can set to Slurm's defaults.
    fn clear(&mut self);
    fn is_deleted(&self) -> bool;
    fn set_deleted(&mut self, deleted: bool);
}

impl Editable for Association {
    type Key = AssocKey;

    fn identity(&self) -> AssocKey {
        self.key()
    }

    fn targets(&self) -> Vec<Target> {
        let names = [Target::User(self.user.clone()), Target::Account(self.account.clone())];
        self.id.map(Target::Association).into_iter().chain(names).collect()
    }

    fn apply(&mut self, field: &NewValue) {
        match field {
            NewValue::Shares(shares) => self.shares = *shares,
            NewValue::Parent(parent) if !self.is_user() => self.parent = parent.clone(),
            NewValue::Priority(priority) => self.priority = *priority,
            NewValue::Limit(limit, value) => self.limits.set(*limit, value.clone()),
            NewValue::Parent(_) | NewValue::UsageFactor(_) => {}
        }
    }

    fn clear(&mut self) {
        (self.shares, self.priority, self.limits) = (Shares::default(), None, Limits::default());
    }

    fn is_deleted(&self) -> bool {
        self.deleted
    }

    fn set_deleted(&mut self, deleted: bool) {
        self.deleted = deleted;
    }
}

impl Editable for Qos {
    type Key = Text;

    fn identity(&self) -> Text {
        self.name.clone()
    }

    fn targets(&self) -> Vec<Target> {
        self.id.map(Target::QosId).into_iter().chain([Target::QosName(self.name.clone())]).collect()
    }

    fn apply(&mut self, field: &NewValue) {
        match field {
            NewValue::Priority(priority) => self.priority = *priority,
            NewValue::UsageFactor(factor) => self.usage_factor = *factor,
            NewValue::Limit(limit, value) => self.limits.set(*limit, value.clone()),
            NewValue::Shares(_) | NewValue::Parent(_) => {}
        }
    }

    fn clear(&mut self) {
        (self.usage_factor, self.priority, self.limits) = (1.0, Some(0), Limits::default());
    }

    fn is_deleted(&self) -> bool {
        self.deleted
    }

    fn set_deleted(&mut self, deleted: bool) {
        self.deleted = deleted;
    }
}
