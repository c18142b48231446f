//! Values that change over time: a row per change.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Text;
use super::time::Time;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dated<T> {
    pub valid_from: Time,
    /// False where `valid_from` is only when the change was first seen.
    pub exact: bool,
    /// Who made the change, where Slurm's log says.
    #[serde(default)]
    pub actor: Text,
    pub value: T,
}

impl<T> Dated<T> {
    pub fn first_seen(valid_from: Time, value: T) -> Self {
        Self { valid_from, exact: false, actor: Text::default(), value }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Dated<U> {
        Dated { valid_from: self.valid_from, exact: self.exact, actor: self.actor, value: convert(self.value) }
    }
}

/// One thing's states in order of time; never empty. The earliest also stands for all time before it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct History<T>(Vec<Dated<T>>);

impl<T> History<T> {
    pub fn new(first: Dated<T>) -> Self {
        Self(vec![first])
    }

    pub fn constant(value: T) -> Self {
        Self::new(Dated::first_seen(Time::DAWN, value))
    }

    /// One history for each key among `rows`, in order of key.
    pub fn group<K: Ord>(rows: Vec<Dated<T>>, key: impl Fn(&T) -> K) -> std::collections::BTreeMap<K, Self> {
        let mut groups = std::collections::BTreeMap::<K, Self>::new();
        for row in rows {
            let rows = &mut groups.entry(key(&row.value)).or_insert(Self(Vec::with_capacity(1))).0;
            rows.insert(rows.partition_point(|other| other.valid_from <= row.valid_from), row);
        }
        groups
    }

    /// `rows` are in order of time, and there is at least one.
    pub(super) fn of_rows(rows: Vec<Dated<T>>) -> Self {
        Self(rows)
    }

    /// Takes out every state but the first, the milestones and the last two, and gives each with the time when it was
    /// replaced. The last but one stays because `record` compares with it when the last is replaced in the same second.
    pub fn thin(&mut self, is_milestone: impl Fn(&T, &T) -> bool) -> Vec<(Dated<T>, Time)> {
        let is_past = |rows: &[Dated<T>]| (!is_milestone(&rows[0].value, &rows[1].value)).then_some(rows[2].valid_from);
        let ends: Vec<Option<Time>> = self.0.windows(4).map(is_past).collect();
        let mut are_past = ends.iter().map(Option::is_some);
        let past = self.0.extract_if(1.., |_| are_past.next().unwrap_or(false));
        past.zip(ends.iter().flatten().copied()).collect()
    }

    pub fn index_at(&self, time: Time) -> usize {
        self.0.partition_point(|row| row.valid_from <= time).saturating_sub(1)
    }

    pub fn at(&self, time: Time) -> &T {
        &self.0[self.index_at(time)].value
    }

    pub fn last(&self) -> &Dated<T> {
        &self.0[self.0.len() - 1]
    }

    pub fn rows(&self) -> &[Dated<T>] {
        &self.0
    }

    pub fn into_rows(self) -> Vec<Dated<T>> {
        self.0
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|row| &mut row.value)
    }
}

impl<T: PartialEq> History<T> {
    /// Records a state from its date until the next recorded change, unless it held already.
    pub fn record(&mut self, row: Dated<T>) {
        let mut index = self.index_at(row.valid_from);
        match self.0[index].valid_from.cmp(&row.valid_from) {
            _ if self.0[index].value == row.value => return,
            Ordering::Less => {
                index += 1;
                self.0.insert(index, row);
            }
            Ordering::Equal => self.0[index] = row,
            Ordering::Greater => self.0.insert(0, row),
        }
        // Only the new row's neighbours can now repeat a state.
        for later in [index + 1, index] {
            if (1..self.0.len()).contains(&later) && self.0[later].value == self.0[later - 1].value {
                self.0.remove(later);
            }
        }
    }

    /// Drops the rows that change nothing, as `values_mut` can leave them.
    pub fn dedup(&mut self) {
        self.0.dedup_by(|later, earlier| later.value == earlier.value);
    }
}
