use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use clap::Args;

use super::args::Span;
use super::{Context, Outcome, terminal};
use crate::analysis::data::Data;
use crate::analysis::query::script::Script;
use crate::analysis::query::{self, Answer, Scope, TABLES};
use crate::analysis::usage::{self, Key};
use crate::model::error::{Error, Result};
use crate::render;
use crate::source::input::Input;

/// Run a saved query, or your own SQL, over the store
#[derive(Args)]
#[command(after_help = "Examples:
  sfair query --list
  sfair query top-users --month 2026-03 --param top=5
  sfair query monthly-charges --param rate=0.02 --format csv
  sfair query 'SELECT state, count(*) AS jobs FROM jobs GROUP BY state'
  sfair query gpu-hours --show > mine.sql; sfair query mine.sql")]
pub struct Query {
    /// A saved query's name, SQL, or a file of SQL (- is stdin); without one, the saved queries are listed
    #[arg(value_name = "NAME|SQL|FILE")]
    query: Option<String>,
    /// A value for the query's `params` table; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = name_and_value, requires = "query")]
    param: Vec<(String, String)>,
    #[command(flatten)]
    span: Span,
    /// Only the jobs of these accounts
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    account: Vec<String>,
    /// Only the jobs of these users
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    user: Vec<String>,
    /// Only the jobs in these partitions
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    partition: Vec<String>,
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

impl Query {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        match (&self.query, &self.tables) {
            (Some(query), _) if self.show => terminal::print_text(&script(query)?.0.sql),
            (Some(query), _) => self.answer(context, query),
            (None, Some(None)) => context.print("", render::query::tables()),
            (None, Some(Some(name))) => {
                let found = TABLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
                let (_, source, _) = found.ok_or_else(|| Error::unknown("table", name, TABLES.map(|table| table.0)))?;
                context.print("", render::query::columns(query::columns(&self.scope(context)?, *source)?))
            }
            (None, None) => {
                let scripts = Script::saved_names().map(Script::saved).collect::<Result<Vec<_>>>()?;
                context.print("", render::query::saved(&scripts))
            }
        }?;
        Ok(Outcome::Done)
    }

    fn answer(&self, context: &Context, query: &str) -> Result<()> {
        let (script, is_saved) = script(query)?;
        let scope = self.scope(context)?;
        let answer = without_panics(|| query::run(&scope, &script, &self.param))?;
        if answer.frame.height() == 0 {
            let checks = scope.clusters.iter().map(|(data, _)| usage::check_names(data, &scope.only));
            checks.reduce(Result::or).unwrap_or(Ok(()))?;
        }
        terminal::notes(&answer.notes);
        let caption = if is_saved { render::query::caption(&script, &self.param, &scope) } else { String::new() };
        context.print(&caption, render::query::rows(&answer.frame, scope.zone(), is_saved && scope.clusters.len() == 1))
    }

    fn scope(&self, context: &Context) -> Result<Scope> {
        let is_asked = [&self.span.from, &self.span.to, &self.span.month].iter().any(|flag| flag.is_some());
        let with_window = |data: Data| {
            let window = self.span.resolve(data.cluster.zone, data.extent())?;
            Ok((data, is_asked.then_some(window)))
        };
        let filters = [(Key::Account, &self.account), (Key::User, &self.user), (Key::Partition, &self.partition)];
        let filters = filters.into_iter().filter(|(_, names)| !names.is_empty());
        Ok(Scope {
            clusters: context.all_data(&context.store()?)?.into_iter().map(with_window).collect::<Result<_>>()?,
            only: filters.map(|(key, names)| (key, names.clone())).collect(),
        })
    }
}

/// What the argument stands for, and whether that is a saved query. A file comes before a saved query of its name.
fn script(query: &str) -> Result<(Script, bool)> {
    let path = Path::new(query);
    let is_one_word = !query.trim().contains([' ', '\t', '\n', '(']) && !query.trim().is_empty();
    if query == "-" || (path.exists() && !path.is_dir()) || (is_one_word && query.contains('/')) {
        let input = Input::open(path)?;
        Ok((Script::new(&input.name.clone(), &input.into_text()?)?, false))
    } else if is_one_word {
        Ok((Script::saved(query)?, true))
    } else {
        Ok((Script::new("the query", query)?, false))
    }
}

/// polars panics on some SQL that it does not support, which is no fault in the store or in sfair.
fn without_panics(run: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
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
