use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use clap::Args;

use super::args::{Filters, Span};
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::source::input::Input;
use crate::sql::query::script::SqlScript;
use crate::sql::query::{self, QueryResult, QueryScope, SqlTable};

/// Run a saved query, or your own SQL, over the store
#[derive(Args)]
#[command(after_help = "Examples:
  sfair query --list
  sfair query top-users --month 2026-03 --param top=5
  sfair query monthly-charges --param rate=0.02 --format csv
  sfair query 'SELECT state, count(*) AS jobs FROM jobs GROUP BY state'
  sfair query gpu-hours --show > mine.sql; sfair query mine.sql")]
pub struct QueryCommand {
    /// A saved query's name, SQL, or a file of SQL (- is stdin); without one, the saved queries are listed
    #[arg(value_name = "NAME|SQL|FILE")]
    query: Option<String>,
    /// A value for the query's `params` table; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = name_and_value, requires = "query")]
    param: Vec<(String, String)>,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    filters: Filters,
    /// Changes nothing: --account always includes the accounts below it
    #[arg(long)]
    tree: bool,
    /// List the saved queries
    #[arg(long, conflicts_with_all = ["query", "tables"])]
    list: bool,
    /// List the tables, or the columns of one
    #[arg(long, value_name = "TABLE", conflicts_with = "query")]
    tables: Option<Option<String>>,
    /// Print the query's SQL instead of running it
    #[arg(long, requires = "query")]
    show: bool,
}

fn name_and_value(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as rate=0.05")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl QueryCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        match (&self.query, &self.tables) {
            (Some(query), _) if self.show => terminal::print_text(&script(query)?.sql),
            (Some(query), _) => self.answer(context, query),
            (None, Some(None)) => context.print("", query::table::tables()),
            (None, Some(Some(name))) => {
                let source = SqlTable::named(name)?;
                context.print("", query::table::columns(query::columns(&self.scope(context)?, source)?))
            }
            (None, None) => {
                let scripts = SqlScript::saved_names().map(SqlScript::saved).collect::<Result<Vec<_>>>()?;
                context.print("", query::table::saved(&scripts))
            }
        }?;
        Ok(Outcome::Done)
    }

    fn answer(&self, context: &Context, query: &str) -> Result<()> {
        let (script, scope) = (script(query)?, self.scope(context)?);
        let answer = without_panics(|| query::run(&scope, &script, &self.param))?;
        self.filters.check_names(scope.clusters.iter().map(|(data, _)| data), answer.frame.height() == 0)?;
        terminal::notes(&answer.notes);
        let caption = if script.is_saved { query::table::caption(&script, &self.param, &scope) } else { String::new() };
        let hide_cluster = script.is_saved && scope.clusters.len() == 1;
        context.print(&caption, query::table::rows(&answer.frame, scope.zone(), hide_cluster))
    }

    fn scope(&self, context: &Context) -> Result<QueryScope> {
        let with_window = |data: ClusterData| {
            let window = self.span.resolve(data.cluster.zone, data.extent())?;
            Ok((data, self.span.is_given().then_some(window)))
        };
        let clusters = context.all_data(&context.store()?)?;
        if clusters.is_empty() {
            return Err(Error::new("the store has no jobs yet").hint("fill it with `sfair pull` or `sfair import`"));
        }
        Ok(QueryScope {
            clusters: clusters.into_iter().map(with_window).collect::<Result<_>>()?,
            only: self.filters.given(),
        })
    }
}

/// What the argument stands for. A file comes before a saved query of its name.
fn script(query: &str) -> Result<SqlScript> {
    let path = Path::new(query);
    let is_one_word = !query.trim().contains([' ', '\t', '\n', '(']) && !query.trim().is_empty();
    if query == "-" || (path.exists() && !path.is_dir()) || (is_one_word && query.contains('/')) {
        let input = Input::open(path)?;
        SqlScript::new(&input.name.clone(), &input.into_text()?)
    } else if is_one_word {
        SqlScript::saved(query)
    } else {
        SqlScript::new("the query", query)
    }
}

/// polars panics on some SQL that it does not support, which is no fault in the store or in sfair.
fn without_panics(run: impl FnOnce() -> Result<QueryResult>) -> Result<QueryResult> {
    let ours = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(run));
    panic::set_hook(ours);
    outcome.unwrap_or_else(|panic| {
        let why = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format!("polars cannot run this query: {}", why.unwrap_or("it is not supported")))
            .hint("write it another way, or read the store with DuckDB"))
    })
}
