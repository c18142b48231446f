//! How each kind of field becomes an Arrow column, and comes back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, PrimitiveArray, StringBuilder,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type, TimestampMillisecondType, UInt64Type};

use crate::model::Text;
use crate::model::association::Shares;
use crate::model::limits::Limits;
use crate::model::records::Grain;
use crate::model::run::Source;
use crate::model::time::Time;
use crate::model::tres::Tres;

pub trait Cell: Sized + 'static {
    fn column<'a>(cells: impl ExactSizeIterator<Item = &'a Self>) -> ArrayRef;
    /// Fills `cells` from `column`; `None` if the column holds something else.
    fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()>;
}

/// Implements `Cell` for `$plain` and for `Option<$plain>`.
macro_rules! scalar {
    ($plain:ty, $column:expr, $values:expr) => {
        impl Cell for Option<$plain> {
            fn column<'a>(cells: impl ExactSizeIterator<Item = &'a Self>) -> ArrayRef {
                Arc::new($column(cells.copied()))
            }

            fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                cells.zip($values(column)?).for_each(|(cell, value)| *cell = value);
                Some(())
            }
        }

        impl Cell for $plain {
            fn column<'a>(cells: impl ExactSizeIterator<Item = &'a Self>) -> ArrayRef {
                Arc::new($column(cells.copied().map(Some)))
            }

            fn fill<'a>(mut cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                $values(column)?.try_for_each(|value| Some(*cells.next()? = value?))
            }
        }
    };
}

scalar!(i64, primitives::<Int64Type>, numbers::<Int64Type>);
scalar!(u64, primitives::<UInt64Type>, numbers::<UInt64Type>);
scalar!(f64, primitives::<Float64Type>, numbers::<Float64Type>);
scalar!(bool, BooleanArray::from_iter, booleans);
scalar!(Time, timestamps, times);

/// Arrow's own `from_iter` sets each validity bit by itself, which takes several times as long.
fn primitives<T: ArrowPrimitiveType>(cells: impl Iterator<Item = Option<T::Native>>) -> PrimitiveArray<T> {
    let (values, present): (Vec<_>, Vec<_>) = cells.map(|cell| (cell.unwrap_or_default(), cell.is_some())).unzip();
    PrimitiveArray::new(values.into(), present.contains(&false).then(|| NullBuffer::from(present)))
}

fn numbers<T: ArrowPrimitiveType>(column: &dyn Array) -> Option<impl Iterator<Item = Option<T::Native>>> {
    Some(column.as_primitive_opt::<T>()?.iter())
}

fn booleans(column: &dyn Array) -> Option<impl Iterator<Item = Option<bool>>> {
    Some(column.as_boolean_opt()?.iter())
}

/// Milliseconds, since Parquet has no unit of seconds and Spark refuses nanoseconds.
fn timestamps(times: impl Iterator<Item = Option<Time>>) -> PrimitiveArray<TimestampMillisecondType> {
    primitives(times.map(|time| time.map(|time| time.0.saturating_mul(1000)))).with_timezone("UTC")
}

fn times(column: &dyn Array) -> Option<impl Iterator<Item = Option<Time>>> {
    Some(numbers::<TimestampMillisecondType>(column)?.map(|millis| millis.map(|millis| Time(millis / 1000))))
}

/// Neighbouring rows mostly have the same text. They share a dictionary entry, which the writer hashes once.
fn texts<T: AsRef<str>>(cells: impl ExactSizeIterator<Item = T>) -> ArrayRef {
    let mut entries = StringBuilder::with_capacity(cells.len(), 16 * cells.len());
    let (mut last, mut key) = (None::<T>, -1);
    let keys = Int32Array::from_iter_values(cells.map(|cell| {
        let text = cell.as_ref();
        if !last.as_ref().is_some_and(|last| is_same(last.as_ref(), text)) {
            entries.append_value(text);
            (last, key) = (Some(cell), key + 1);
        }
        key
    }));
    Arc::new(DictionaryArray::new(keys, Arc::new(entries.finish())))
}

/// Half of a run's texts are empty or shared, and need no call to compare their bytes.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    (a.is_empty() && b.is_empty()) || std::ptr::eq(a, b) || a == b
}

/// Implements `Cell` for a type that is stored as text.
macro_rules! text {
    ($type:ty, $write:expr, $read:expr) => {
        impl Cell for $type {
            fn column<'a>(cells: impl ExactSizeIterator<Item = &'a Self>) -> ArrayRef {
                texts(cells.map($write))
            }

            fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                let values = column.as_string_opt::<i32>()?.iter().map(Option::unwrap_or_default).map($read);
                cells.zip(values).try_for_each(|(cell, value)| Some(*cell = value?))
            }
        }
    };
}

text!(Text, Text::as_str, |text| Some(text.into()));
text!(Tres, Tres::to_string, |text| Some(Tres::from_stored(text)));
text!(Source, |source| source.name(), |text| Source::ALL.into_iter().find(|source| source.name() == text));
text!(Grain, |grain| grain.name(), |text| Grain::ALL.into_iter().find(|grain| grain.name() == text));
// JSON, so that a limit that Slurm adds needs no new column.
text!(Limits, |limits| serde_json::to_string(limits).unwrap_or_default(), |text| serde_json::from_str(text).ok());

/// Null stands for `parent`.
impl Cell for Shares {
    fn column<'a>(cells: impl ExactSizeIterator<Item = &'a Self>) -> ArrayRef {
        Arc::new(primitives::<Int64Type>(cells.map(|shares| shares.count().map(i64::from))))
    }

    fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
        let values = numbers::<Int64Type>(column)?.map(|count| count.map_or(Self::Parent, Self::from_slurm));
        cells.zip(values).for_each(|(cell, value)| *cell = value);
        Some(())
    }
}
