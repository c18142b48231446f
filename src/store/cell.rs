//! How each kind of field becomes an Arrow column, and comes back.

use std::convert::identity;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Float64Type, Int32Type, Int64Type, TimestampMillisecondType, UInt64Type};

use super::builder::{Builder, Primitives, Texts};
use crate::model::Text;
use crate::model::association::Shares;
use crate::model::limits::Limits;
use crate::model::records::Grain;
use crate::model::run::Source;
use crate::model::time::Time;
use crate::model::tres::Tres;

pub trait StoredValue: Sized + 'static {
    type Builder: Builder;

    fn add<'a>(cells: impl Iterator<Item = &'a Self> + Clone, builder: &mut Self::Builder);

    /// Fills `cells` from `column`; `None` if the column holds something else.
    fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()>;
}

/// Implements `StoredValue` for `$plain` and for `Option<$plain>`.
macro_rules! scalar {
    ($plain:ty, $builder:ty, $stored:expr, $values:expr) => {
        impl StoredValue for Option<$plain> {
            type Builder = $builder;

            fn add<'a>(cells: impl Iterator<Item = &'a Self> + Clone, builder: &mut Self::Builder) {
                builder.extend(cells.map(|cell| cell.map($stored)));
            }

            fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                cells.zip($values(column)?).for_each(|(cell, value)| *cell = value);
                Some(())
            }
        }

        impl StoredValue for $plain {
            type Builder = $builder;

            fn add<'a>(cells: impl Iterator<Item = &'a Self> + Clone, builder: &mut Self::Builder) {
                builder.extend(cells.map(|cell| Some(*cell).map($stored)));
            }

            fn fill<'a>(mut cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                $values(column)?.try_for_each(|value| Some(*cells.next()? = value?))
            }
        }
    };
}

scalar!(i64, Primitives<Int64Type>, identity, numbers::<Int64Type>);
scalar!(u64, Primitives<UInt64Type>, identity, numbers::<UInt64Type>);
scalar!(f64, Primitives<Float64Type>, identity, numbers::<Float64Type>);
scalar!(bool, Vec<Option<bool>>, identity, booleans);
// Milliseconds, since Parquet has no unit of seconds and Spark refuses nanoseconds.
scalar!(Time, Primitives<TimestampMillisecondType>, |time| time.0.saturating_mul(1000), times);

fn numbers<T: ArrowPrimitiveType>(column: &dyn Array) -> Option<impl Iterator<Item = Option<T::Native>>> {
    Some(column.as_primitive_opt::<T>()?.iter())
}

fn booleans(column: &dyn Array) -> Option<impl Iterator<Item = Option<bool>>> {
    Some(column.as_boolean_opt()?.iter())
}

fn times(column: &dyn Array) -> Option<impl Iterator<Item = Option<Time>>> {
    Some(numbers::<TimestampMillisecondType>(column)?.map(|millis| millis.map(|millis| Time(millis / 1000))))
}

/// A file's texts are strings, and a batch's are dictionaries. Arrow's `cast` would add megabytes to the program.
fn texts(column: &dyn Array) -> Option<impl Iterator<Item = &str>> {
    let dictionary = column.as_dictionary_opt::<Int32Type>();
    let values = dictionary.map_or(column, |dictionary| dictionary.values().as_ref()).as_string_opt::<i32>()?;
    let place = move |row| dictionary.map_or(row, |dictionary| dictionary.keys().value(row) as usize);
    Some((0..column.len()).map(move |row| if column.is_null(row) { "" } else { values.value(place(row)) }))
}

/// Implements `StoredValue` for a type that is stored as text.
macro_rules! text {
    ($type:ty, $write:expr, $read:expr) => {
        impl StoredValue for $type {
            type Builder = Texts;

            fn add<'a>(cells: impl Iterator<Item = &'a Self> + Clone, builder: &mut Self::Builder) {
                builder.extend(cells.map($write));
            }

            fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
                cells.zip(texts(column)?.map($read)).try_for_each(|(cell, value)| Some(*cell = value?))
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
impl StoredValue for Shares {
    type Builder = Primitives<Int64Type>;

    fn add<'a>(cells: impl Iterator<Item = &'a Self> + Clone, builder: &mut Self::Builder) {
        builder.extend(cells.map(|shares| shares.count().map(i64::from)));
    }

    fn fill<'a>(cells: impl Iterator<Item = &'a mut Self>, column: &dyn Array) -> Option<()> {
        let values = numbers::<Int64Type>(column)?.map(|count| count.map_or(Self::Parent, Self::from_slurm));
        cells.zip(values).for_each(|(cell, value)| *cell = value);
        Some(())
    }
}
