//! The SQL in `queries/slurmdb`, and the rows that it returns.

use std::fmt::Display;

use mysql_async::Value;

use crate::model::Text;
use crate::model::error::Result;
use crate::model::records::Grain;
use crate::model::time::Time;

const TABLES: &str = include_str!("../../../queries/slurmdb/tables.sql");
const CHANGED: &str = include_str!("../../../queries/slurmdb/changed.sql");

/// Columns that only some releases from 20.11 to 26.05 have, or that no calculation needs.
const OPTIONAL: [&str; 11] = [
    "limit_factor",
    "time_force",
    "plan_secs",
    "resv_secs",
    "qos_req",
    "submit_line",
    "licenses",
    "exclusive",
    "constraints",
    "array_max_tasks",
    "rpc_version",
];

/// Slurm's NO_VAL; with INFINITE just above it, these are never a real 32-bit value.
pub const NO_VAL: u64 = 0xffff_fffe;

/// One value of a row, as the driver holds it, which spares a copy of every row. `None` reads as NULL.
pub type DbValue = Option<Value>;

/// slurmdbd's tables, on a server or in a dump.
pub trait Database {
    /// Whether the table is there at all.
    fn has(&mut self, query: &TableQuery) -> Result<bool>;
    /// Whether the table is there, has the query's columns, and is ours to read.
    fn can_read(&mut self, query: &TableQuery) -> Result<bool>;
    /// Calls `each` with the values of every row, in the order of the query's columns.
    fn read(&mut self, query: &TableQuery, each: &mut dyn FnMut(&[DbValue]) -> Result<()>) -> Result<()>;
}

#[derive(Debug, Clone)]
pub struct TableQuery {
    pub name: &'static str,
    pub table: String,
    pub columns: Vec<&'static str>,
    /// Only a server is ever asked for less than a whole table.
    pub condition: Option<String>,
}

/// The name and the SQL of each statement in a file.
pub fn sections(file: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    file.split("-- name: ").skip(1).filter_map(|section| section.split(';').next()?.split_once('\n'))
}

impl TableQuery {
    pub fn all() -> impl Iterator<Item = Self> {
        sections(TABLES).map(|(name, sql)| {
            let mut columns: Vec<&str> = sql.split('`').skip(1).step_by(2).collect();
            let table = columns.pop().unwrap_or_default().to_owned();
            Self { name, table, columns, condition: None }
        })
    }

    pub fn named(name: &str, cluster: &str) -> Self {
        let query = Self::all().find(|query| query.name == name).expect("a query in tables.sql");
        Self { table: query.table.replacen("{cluster}", cluster, 1), ..query }
    }

    pub fn by(self, grain: Grain) -> Self {
        let table = self.table.rsplit_once("{grain}").map(|(before, after)| format!("{before}{}{after}", grain.name()));
        Self { table: table.unwrap_or(self.table), ..self }
    }

    /// Narrows the query by a condition of `changed.sql`.
    pub fn only(&self, condition: &str, numbers: &[&dyn Display]) -> Self {
        let (_, sql) = sections(CHANGED).find(|(name, _)| *name == condition).expect("a condition in changed.sql");
        let condition = numbers.iter().fold(sql.to_owned(), |sql, number| sql.replacen('?', &number.to_string(), 1));
        Self { condition: Some(condition), ..self.clone() }
    }

    /// Where each of the query's columns is among a table's, or the first that it lacks and must have.
    pub fn locate(&self, present: &[String]) -> std::result::Result<Vec<Option<usize>>, &'static str> {
        let locate = |column: &&'static str| match present.iter().position(|name| name.eq_ignore_ascii_case(column)) {
            None if !OPTIONAL.contains(column) => Err(*column),
            found => Ok(found),
        };
        self.columns.iter().map(locate).collect()
    }

    /// Decodes every row of a small table.
    pub fn collect<T>(&self, database: &mut dyn Database, mut decode: impl FnMut(DbRow) -> T) -> Result<Vec<T>> {
        let places = self.columns.iter().enumerate().map(|(place, name)| (*name, place)).collect();
        let mut rows = Vec::new();
        database.read(self, &mut |values| {
            rows.push(decode(DbRow { places: &places, values }));
            Ok(())
        })?;
        Ok(rows)
    }
}

/// A row whose values are found by column name; one that the query lacks is NULL.
#[derive(Clone, Copy)]
pub struct DbRow<'a> {
    places: &'a foldhash::HashMap<&'static str, usize>,
    values: &'a [DbValue],
}

impl std::ops::Index<&str> for DbRow<'_> {
    type Output = DbValue;
    fn index(&self, column: &str) -> &DbValue {
        self.places.get(column).and_then(|&place| self.values.get(place)).unwrap_or(&None)
    }
}

/// Reads values, turning Slurm's ways of saying "none" into `None`.
pub trait Decode {
    fn unsigned(&self) -> Option<u64>;
    fn signed(&self) -> Option<i64>;
    fn float(&self) -> Option<f64>;
    fn bytes(&self) -> &[u8];

    fn int(&self) -> Option<i64> {
        self.unsigned()?.try_into().ok()
    }

    /// A 32-bit value that is not NO_VAL or INFINITE.
    fn finite(&self) -> Option<i64> {
        self.int().filter(|&number| number < NO_VAL as i64)
    }

    /// An id for which 0 means none.
    fn id(&self) -> Option<i64> {
        self.finite().filter(|&id| id != 0)
    }

    fn time(&self) -> Option<Time> {
        self.id().map(Time)
    }

    /// Odd, since associations pass through 2 and 3 while they are renumbered.
    fn is_deleted(&self) -> bool {
        self.unsigned().is_some_and(|deleted| deleted % 2 == 1)
    }

    #[inline]
    fn text(&self) -> Text {
        if self.bytes().is_empty() {
            return Text::default();
        }
        std::str::from_utf8(self.bytes()).map_or_else(|_| Text::from_utf8_lossy(self.bytes()), Text::new)
    }
}

impl Decode for DbValue {
    fn unsigned(&self) -> Option<u64> {
        match self.as_ref()? {
            Value::Int(number) => (*number).try_into().ok(),
            Value::UInt(number) => Some(*number),
            _ => None,
        }
    }

    fn signed(&self) -> Option<i64> {
        match self.as_ref()? {
            Value::Int(number) => Some(*number),
            // A dump's negative numbers are read as floats.
            Value::Double(number) => Some(*number as i64),
            _ => self.int(),
        }
    }

    fn float(&self) -> Option<f64> {
        match self.as_ref()? {
            Value::Double(number) => Some(*number),
            Value::Float(number) => Some((*number).into()),
            _ => self.unsigned().map(|number| number as f64),
        }
    }

    fn bytes(&self) -> &[u8] {
        if let Some(Value::Bytes(bytes)) = self { bytes } else { &[] }
    }
}
