//! Columns in the making, to which rows are added a few at a time.

use std::any::Any;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::types::ArrowPrimitiveType;
use arrow_array::{ArrayRef, BooleanArray, DictionaryArray, Int32Array, PrimitiveArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

/// The columns of one kind of record. Each is made when it is first asked for.
pub struct Builders {
    columns: Vec<(&'static str, Box<dyn Builder>)>,
    capacity: usize,
}

impl Builders {
    pub fn with_capacity(rows: usize) -> Self {
        Self { columns: Vec::new(), capacity: rows }
    }

    /// Gives the columns in turn. They must be asked for in the same order every time.
    pub fn turns(&mut self) -> Turns<'_> {
        Turns { builders: self, next: 0 }
    }

    pub fn finish(self) -> impl Iterator<Item = (&'static str, ArrayRef)> {
        self.columns.into_iter().map(|(name, builder)| (name, builder.finish()))
    }
}

pub struct Turns<'a> {
    builders: &'a mut Builders,
    next: usize,
}

impl Turns<'_> {
    pub fn column<B: Builder>(&mut self, name: &'static str) -> &mut B {
        let Builders { columns, capacity } = self.builders;
        if self.next == columns.len() {
            columns.push((name, Box::new(B::with_capacity(*capacity))));
        }
        let builder: &mut dyn Any = columns[self.next].1.as_mut();
        self.next += 1;
        builder.downcast_mut().expect("columns in the same order")
    }
}

pub trait Builder: Any {
    fn with_capacity(rows: usize) -> Self
    where
        Self: Sized;
    fn finish(self: Box<Self>) -> ArrayRef;
}

/// Arrow's own builder sets each validity bit by itself, which takes several times as long.
pub struct Primitives<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    present: Vec<bool>,
}

impl<T: ArrowPrimitiveType> Primitives<T> {
    pub fn extend(&mut self, values: impl Iterator<Item = Option<T::Native>> + Clone) {
        self.values.extend(values.clone().map(Option::unwrap_or_default));
        self.present.extend(values.map(|value| value.is_some()));
    }
}

impl<T: ArrowPrimitiveType> Builder for Primitives<T> {
    fn with_capacity(rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), present: Vec::with_capacity(rows) }
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        let Self { values, present } = *self;
        let nulls = match (present.contains(&true), present.contains(&false)) {
            (_, false) => None,
            (false, true) => Some(NullBuffer::new_null(present.len())),
            (true, true) => Some(BooleanBuffer::collect_bool(present.len(), |row| present[row]).into()),
        };
        let data_type = match T::DATA_TYPE {
            DataType::Timestamp(unit, _) => DataType::Timestamp(unit, Some("UTC".into())),
            other => other,
        };
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type))
    }
}

impl Builder for Vec<Option<bool>> {
    fn with_capacity(rows: usize) -> Self {
        Self::with_capacity(rows)
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        Arc::new(BooleanArray::from(*self))
    }
}

/// Neighbouring rows mostly have the same text. They share a dictionary entry, which the writer hashes once.
pub struct Texts {
    entries: StringBuilder,
    keys: Vec<i32>,
}

impl Texts {
    pub fn extend<T: AsRef<str>>(&mut self, texts: impl Iterator<Item = T>) {
        let mut key = self.keys.last().copied().unwrap_or(-1);
        let mut last: Option<T> = None;
        self.keys.extend(texts.map(|text| {
            if !last.as_ref().is_some_and(|last| is_same(last.as_ref(), text.as_ref())) {
                self.entries.append_value(&text);
                (key, last) = (key + 1, Some(text));
            }
            key
        }));
    }
}

/// As `==`, without its call to `memcmp`: these texts are short, or else shared.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && (std::ptr::eq(a, b) || a.bytes().zip(b.bytes()).all(|(a, b)| a == b))
}

impl Builder for Texts {
    fn with_capacity(rows: usize) -> Self {
        Self { entries: StringBuilder::with_capacity(rows / 4, 4 * rows), keys: Vec::with_capacity(rows) }
    }

    fn finish(mut self: Box<Self>) -> ArrayRef {
        let entries = Arc::new(self.entries.finish());
        Arc::new(DictionaryArray::new(Int32Array::from(self.keys), entries))
    }
}
