//! Columns that are decoded when they are first used, so that a scan pays only for those that its question reads.

use std::cell::OnceCell;
use std::rc::Rc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Int32Type};
use arrow_array::{
    Array, BooleanArray, Int32Array, Int64Array, PrimitiveArray, StringArray, TimestampMillisecondArray,
};

use super::file::Loaded;
use crate::model::error::{Error, Result};
use crate::model::time::Time;

/// One file's columns. Reading a cell cannot fail: a column that cannot be decoded is blank, and `verify` says so.
pub struct Columns {
    file: Loaded,
    fault: OnceCell<Error>,
}

impl Columns {
    pub fn of(file: &Loaded) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { file: file.coded()?, fault: OnceCell::new() }))
    }

    pub fn get<T>(self: &Rc<Self>, name: &'static str) -> StoredColumn<T> {
        StoredColumn { among: Rc::clone(self), name, values: OnceCell::new() }
    }

    /// Whether every column that was used could be read.
    pub fn verify(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    #[cold]
    fn decode<T: Values>(&self, name: &str) -> T {
        if !self.file.has_column(name) {
            // The file is of an earlier format version.
            return T::blank(self.file.row_count());
        }
        T::read(&self.file, name).unwrap_or_else(|fault| {
            self.fault.get_or_init(|| fault);
            T::blank(self.file.row_count())
        })
    }
}

pub struct StoredColumn<T> {
    among: Rc<Columns>,
    name: &'static str,
    values: OnceCell<T>,
}

pub type Numbers = StoredColumn<Int64Array>;
pub type Times = StoredColumn<TimestampMillisecondArray>;
pub type Flags = StoredColumn<BooleanArray>;
/// Text in which equal codes mean equal text.
pub type Coded = StoredColumn<Dictionary>;

impl<T: Values> StoredColumn<T> {
    #[inline]
    fn values(&self) -> &T {
        self.values.get_or_init(|| self.among.decode(self.name))
    }
}

impl Numbers {
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        let values = self.values();
        values.is_valid(row).then(|| values.value(row))
    }
}

impl Times {
    #[inline]
    pub fn get(&self, row: usize) -> Option<Time> {
        let values = self.values();
        values.is_valid(row).then(|| Time(values.value(row) / 1000))
    }
}

impl Flags {
    pub fn get(&self, row: usize) -> Option<bool> {
        let values = self.values();
        values.is_valid(row).then(|| values.value(row))
    }
}

impl Coded {
    #[inline]
    pub fn code(&self, row: usize) -> i32 {
        self.values().code(row)
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        self.values().get(row)
    }
}

#[derive(Debug)]
pub struct Dictionary {
    codes: Int32Array,
    texts: StringArray,
}

impl Dictionary {
    #[inline]
    pub fn code(&self, row: usize) -> i32 {
        self.codes.value(row)
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        self.texts.value(self.code(row) as usize)
    }
}

pub trait Values: Sized {
    fn of(array: &dyn Array) -> Option<Self>;
    fn blank(rows: usize) -> Self;

    /// A whole column of a file that is `coded`.
    fn read(file: &Loaded, name: &str) -> Result<Self> {
        Self::of(&file.column(name)?).ok_or_else(|| file.damaged(format!("the column {name} has another type")))
    }
}

impl Values for BooleanArray {
    fn of(array: &dyn Array) -> Option<Self> {
        array.as_boolean_opt().cloned()
    }

    fn blank(rows: usize) -> Self {
        Self::new_null(rows)
    }
}

impl<T: ArrowPrimitiveType> Values for PrimitiveArray<T> {
    fn of(array: &dyn Array) -> Option<Self> {
        array.as_primitive_opt().cloned()
    }

    fn blank(rows: usize) -> Self {
        Self::new_null(rows)
    }
}

impl Values for Dictionary {
    fn of(array: &dyn Array) -> Option<Self> {
        let array = array.as_dictionary_opt::<Int32Type>()?;
        Some(Self { codes: array.keys().clone(), texts: array.values().as_string_opt()?.clone() })
    }

    fn blank(rows: usize) -> Self {
        Self { codes: Int32Array::from_value(0, rows), texts: vec![""].into() }
    }
}
