//! Columns in the making, to which rows are added whole.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, DictionaryArray, Int32Array, PrimitiveArray, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType};

pub trait Builder {
    fn new(rows: usize) -> Self;
    fn finish(self) -> ArrayRef;
}

/// Arrow's own builder sets each validity bit by itself, which takes several times as long.
pub struct Primitives<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    present: Vec<bool>,
}

impl<T: ArrowPrimitiveType> Primitives<T> {
    #[inline]
    pub fn push(&mut self, value: Option<T::Native>) {
        self.values.push(value.unwrap_or_default());
        self.present.push(value.is_some());
    }
}

impl<T: ArrowPrimitiveType> Builder for Primitives<T> {
    fn new(rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), present: Vec::with_capacity(rows) }
    }

    fn finish(self) -> ArrayRef {
        let nulls = self.present.contains(&false).then(|| NullBuffer::from(self.present));
        let data_type = match T::DATA_TYPE {
            DataType::Timestamp(unit, _) => DataType::Timestamp(unit, Some("UTC".into())),
            other => other,
        };
        Arc::new(PrimitiveArray::<T>::new(self.values.into(), nulls).with_data_type(data_type))
    }
}

impl Builder for Vec<Option<bool>> {
    fn new(rows: usize) -> Self {
        Self::with_capacity(rows)
    }

    fn finish(self) -> ArrayRef {
        Arc::new(BooleanArray::from(self))
    }
}

/// Neighbouring rows mostly have the same text. They share a dictionary entry, which the writer hashes once.
pub struct Texts {
    entries: StringBuilder,
    keys: Vec<i32>,
    /// The key and length of the last entry.
    last: (i32, Option<usize>),
}

impl Texts {
    #[inline(always)]
    pub fn push(&mut self, text: &str) {
        let (key, length) = self.last;
        // A third of a run's texts are empty, and need no call to compare their bytes.
        if length != Some(text.len()) || !(text.is_empty() || self.entries.values_slice().ends_with(text.as_bytes())) {
            self.entries.append_value(text);
            self.last = (key + 1, Some(text.len()));
        }
        self.keys.push(self.last.0);
    }
}

impl Builder for Texts {
    fn new(rows: usize) -> Self {
        Self {
            entries: StringBuilder::with_capacity(rows, 16 * rows),
            keys: Vec::with_capacity(rows),
            last: (-1, None),
        }
    }

    fn finish(mut self) -> ArrayRef {
        Arc::new(DictionaryArray::new(Int32Array::from(self.keys), Arc::new(self.entries.finish())))
    }
}
