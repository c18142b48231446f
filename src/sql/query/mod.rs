//! SQL over the store, through polars.

mod dialect;
mod filters;
pub mod limits;
mod runs;
pub mod script;
pub mod table;
mod tables;

use chrono_tz::Tz;
use polars::prelude::{Column, DataFrame, Engine, IntoLazy, PolarsError, PolarsResult};
use polars::sql::{SQLContext, extract_table_identifiers};

use self::script::{ParamValue, SqlScript};
pub use self::tables::{SqlTable, TABLES};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::{Time, Window};
use crate::store::manifest::StoredTable;
use crate::usage::Key;

/// The one-row table through which values reach a query, so that none is ever read as SQL.
const PARAMS: &str = "params";
/// polars can quote the whole query in an error.
const MOST_LINES: usize = 5;
const NAMES: &str = "`sfair query --tables` lists the tables, and `sfair query --tables NAME` the columns of one";
const TYPES: &str =
    "write a time as plain text, as in start >= '2026-03-03 12:00'; a parameter is text unless its default is a number";

/// What a query sees.
pub struct QueryScope {
    /// Each cluster, and the window asked for in its own time zone.
    pub clusters: Vec<(ClusterData, Option<Window>)>,
    /// Only jobs whose key has one of the names. An account stands for those below it too.
    pub only: Vec<(Key, Vec<String>)>,
}

impl QueryScope {
    /// The zone of every time that the query reads or writes. A column has only one, so clusters that differ get UTC.
    pub fn zone(&self) -> Tz {
        let zones = self.clusters.iter().map(|(data, _)| data.cluster.zone);
        zones.reduce(|a, b| if a == b { a } else { Tz::UTC }).unwrap_or(Tz::UTC)
    }

    fn is_narrowed(&self) -> bool {
        !self.only.is_empty() || self.clusters.iter().any(|(_, window)| window.is_some())
    }
}

pub struct QueryResult {
    pub frame: DataFrame,
    /// What the reader should know about the rows.
    pub notes: Vec<String>,
}

/// Runs `script` with the values given as `(name, text)`.
pub fn run(scope: &QueryScope, script: &SqlScript, given: &[(String, String)]) -> Result<QueryResult> {
    limits::with_deep_stack(|| answer(scope, script, given))
}

fn answer(scope: &QueryScope, script: &SqlScript, given: &[(String, String)]) -> Result<QueryResult> {
    let statement = dialect::prepare(&script.sql).map_err(|error| error.at(&script.name))?;
    let hidden = statement.own_tables.iter().find(|name| SqlTable::named(name).is_ok());
    let explained = |error: PolarsError| {
        let hint = match (&error, hidden) {
            (PolarsError::SQLInterface(_), Some(name)) => {
                format!("the WITH clause {name} hides the table of that name")
            }
            (PolarsError::SQLInterface(_) | PolarsError::SQLSyntax(_) | PolarsError::ColumnNotFound(_), _) => {
                NAMES.into()
            }
            _ => format!("{TYPES}; {NAMES}"),
        };
        explain(error).hint(hint).at(&script.name)
    };
    let mut names = extract_table_identifiers(&statement.sql, false, true).map_err(explained)?;
    // polars prefers a table to a WITH clause of the same name, and would answer another question without a word.
    names.retain(|name| !statement.own_tables.contains(name));
    let values = script.bind(given, names.iter().any(|name| name.eq_ignore_ascii_case(PARAMS)))?;

    let mut context = SQLContext::new();
    let mut sources = Vec::new();
    // Only the tables that the query names are checked and built.
    for name in &names {
        if name.eq_ignore_ascii_case(PARAMS) {
            context.register(name, params(&values).map_err(explained)?.lazy());
        } else if let Ok(source) = SqlTable::named(name) {
            context.register(name, source.frame(scope)?);
            sources.push(source);
        }
    }
    // A comparison with a parameter would be folded into the cross join, where polars cannot mix types of number.
    let plan = context.execute(&statement.sql).map_err(explained)?.with_predicate_pushdown(values.is_empty());
    // polars would count each side by itself, and add them in a type of number that this build of it lacks.
    let plan = plan.with_projection_pushdown(!statement.may_count_a_union);
    let frame = plan.collect_with_engine(Engine::Streaming).map_err(explained)?.unwrap_single();
    Ok(QueryResult { frame, notes: notes(scope, &sources, &statement)? })
}

fn has_jobs(source: SqlTable) -> bool {
    matches!(source, SqlTable::Stored(StoredTable::Jobs) | SqlTable::Runs | SqlTable::Usage)
}

/// The name and type of each of a table's columns.
pub fn columns(scope: &QueryScope, source: SqlTable) -> Result<Vec<(String, String)>> {
    let schema = source.frame(scope)?.collect_schema().map_err(explain)?;
    Ok(schema.iter().map(|(name, kind)| (name.to_string(), kind.to_string())).collect())
}

fn params(values: &[(String, ParamValue)]) -> PolarsResult<DataFrame> {
    let column = |(name, value): &(String, ParamValue)| match value {
        ParamValue::Number(number) => Column::new(name.into(), [*number]),
        ParamValue::Text(text) => Column::new(name.into(), [text.as_str()]),
    };
    DataFrame::new(1, values.iter().map(column).collect())
}

fn notes(scope: &QueryScope, sources: &[SqlTable], statement: &dialect::PreparedSql) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (data, asked) in scope.clusters.iter().filter(|_| sources.iter().copied().any(has_jobs)) {
        let Some(note) = data.runaway_note(asked.map_or(Time::NEVER, |window| window.to))? else { continue };
        let is_raw = sources.contains(&SqlTable::Stored(StoredTable::Jobs));
        notes
            .push(note + if is_raw { ". The table `jobs` has such a row as it is stored, without an end" } else { "" });
    }
    if scope.is_narrowed() && !sources.iter().any(|source| source.is_narrowed()) {
        notes.push("the window and the filters narrow jobs, runs and usage, and this query reads none of them".into());
    }
    if scope.clusters.iter().any(|(data, _)| data.cluster.zone != scope.zone()) {
        notes.push("the clusters are in different time zones, so times are in UTC; --cluster gives local ones".into());
    }
    if statement.casts_to_date && scope.zone() != Tz::UTC {
        notes.push("a time cast to DATE gives the day in UTC; strftime(start, '%F') gives the local one".into());
    }
    Ok(notes)
}

/// The start of polars' message: the rest is a plan that the user never wrote.
fn explain(error: PolarsError) -> Error {
    let text = error.to_string();
    Error::new(text.lines().take_while(|line| !line.is_empty()).take(MOST_LINES).collect::<Vec<_>>().join("\n"))
}
