//! A site's own formula: an SQL expression over a frame with one row for each account.

use std::collections::{BTreeMap, BTreeSet};

use polars::prelude::{Column, DataFrame, DataType, Expr, IntoLazy, PolarsError, PolarsResult, col};
use polars::sql::sql_expr;

use super::query::limits::{self, with_deep_stack};
use crate::model::error::{Error, Result, excerpt};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Seconds;
use crate::policy::formula::definition::{FairshareResult, Needs};
use crate::policy::formula::levels::{inherited, user_sums};
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::formula::{Formula, SiteFormula};

const TEXTS: [&str; 3] = ["account", "parent", "stage"];
const NUMBERS: [&str; 16] = [
    "depth",
    "users",
    "raw_shares",
    "norm_shares",
    "raw_usage",
    "norm_usage",
    "effective_usage",
    "level_fs",
    "cluster_shares",
    "classic",
    "usage_hours",
    "capacity_hours",
    "used_hours",
    "budget_hours",
    "own_hours",
    "remaining_hours",
];
/// The columns that come from the budgets.
const OF_BUDGETS: [&str; 5] = ["used_hours", "budget_hours", "own_hours", "remaining_hours", "stage"];
/// `compare` has columns of these names beside the formulas'.
const RESERVED: [&str; 4] = ["account", "user", "partition", "cluster"];
const RESULT: &str = "fairshare";

/// The built-in formula of that name, or the one that the config file has `defined`.
pub fn named(name: &str, defined: &BTreeMap<String, String>) -> Result<Formula> {
    let own = defined.get_key_value(name.trim());
    let own = own.or_else(|| defined.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())));
    match (Formula::built_in(name), own) {
        (Some(formula), None) => Ok(formula),
        (None, Some((name, expression))) if !RESERVED.contains(&name.as_str()) => parse(name, expression),
        (_, Some((name, _))) => {
            Err(SiteFormula::blame(name, Error::new("sfair uses that name itself").hint("give it another")))
        }
        (None, None) => {
            let built_in = Formula::all().map(|formula| formula.name().to_owned());
            Err(Error::unknown("formula", name, built_in.chain(defined.keys().cloned())))
        }
    }
}

/// Checks all that can be checked without a cluster: the syntax, the columns, and that the result is a number.
fn parse(name: &str, expression: &str) -> Result<Formula> {
    let check = || {
        limits::check(&limits::tokens(expression).map_err(|error| error.at("it does not parse"))?)?;
        let expr = compile(expression)?;
        let columns = columns_of(&expr, &[&TEXTS[..], &NUMBERS].concat())?;
        let texts = TEXTS.map(|name| Column::new(name.into(), ["root"]));
        let numbers = NUMBERS.map(|name| Column::new(name.into(), [1.0]));
        let sample = evaluate(expr, 1, texts.into_iter().chain(numbers).collect())?;
        if columns.is_empty() && !sample[0].is_some_and(f64::is_finite) {
            return Err(Error::new("it yields no number"));
        }
        Ok(Formula::Site(SiteFormula {
            name: name.into(),
            expression: expression.into(),
            needs: Needs {
                budgets: columns.iter().any(|column| OF_BUDGETS.contains(&column.as_str())),
                capacity: columns.iter().any(|column| column == "capacity_hours"),
            },
            results,
            columns,
        }))
    };
    with_deep_stack(check).map_err(|error| SiteFormula::blame(name, error))
}

/// Gives each account the expression's value, clamped to 0..1, and each user that of its account.
fn results(snapshot: &Snapshot, site: &SiteFormula) -> Result<Vec<FairshareResult>> {
    let tree = &snapshot.tree;
    let mut results = vec![FairshareResult::default(); tree.size()];
    // CASE or LEAST would turn a NULL for the capacity into a number that looks right.
    if site.needs.capacity && snapshot.capacity(true).is_none() {
        return Ok(results);
    }
    let accounts: Vec<AssocIndex> = tree.accounts().collect();
    let columns = columns(snapshot, site, &accounts)?;
    let values = with_deep_stack(|| evaluate(compile(&site.expression)?, accounts.len(), columns));
    for (account, value) in accounts.into_iter().zip(values.map_err(|error| SiteFormula::blame(&site.name, error))?) {
        let fairshare = match value {
            // The root competes with no one, so a formula need not provide for it.
            Some(value) if value.is_nan() && account == Tree::ROOT => None,
            Some(value) if value.is_nan() => return Err(not_a_number(snapshot, site, account)),
            // Adding 0 turns -0 into 0.
            value => value.map(|value| value.clamp(0.0, 1.0) + 0.0),
        };
        let users = tree[account].children.iter().copied().filter(|&child| tree.association(child).is_user());
        users.chain([account]).for_each(|assoc| results[assoc].fairshare = fairshare);
    }
    Ok(results)
}

/// The numbers that the formula reads for one account.
pub fn inputs<'a>(
    snapshot: &Snapshot,
    site: &'a SiteFormula,
    account: AssocIndex,
) -> Result<Vec<(&'a str, Option<f64>)>> {
    let names = site.columns.iter().map(String::as_str).filter(|name| NUMBERS.contains(name));
    let mut source = Source::new(snapshot);
    names.map(|name| Ok((name, source.numbers(name, &[account])?[0]))).collect()
}

fn not_a_number(snapshot: &Snapshot, site: &SiteFormula, account: AssocIndex) -> Error {
    let show =
        |(name, value): (&str, Option<f64>)| format!(", {name} {}", value.map_or("NULL".into(), |n| n.to_string()));
    let inputs: String = inputs(snapshot, site, account).unwrap_or_default().into_iter().map(show).collect();
    let (name, at) = (&snapshot.tree.association(account).account, snapshot.at.spoken(snapshot.cluster.zone));
    let error = Error::new(format!("it yields no number (NaN) on {at} for the account {name}{inputs}"));
    SiteFormula::blame(
        &site.name,
        error.hint("provide for that case, as in CASE WHEN budget_hours = 0 THEN 0 ELSE ... END"),
    )
}

/// polars quotes the whole formula, and goes on to print its query plan.
fn first_line(error: &PolarsError) -> String {
    excerpt(error.to_string().lines().next().unwrap_or_default()).into()
}

/// The columns that `expr` reads, which must all be `known`.
pub(super) fn columns_of(expr: &Expr, known: &[&str]) -> Result<Vec<String>> {
    let mut columns = BTreeSet::new();
    for part in expr {
        match part {
            Expr::Column(name) if known.contains(&name.as_str()) => drop(columns.insert(name.to_string())),
            Expr::Column(name) => return Err(Error::unknown("column", name, known)),
            _ => {}
        }
    }
    Ok(columns.into_iter().collect())
}

pub(super) fn compile(expression: &str) -> Result<Expr> {
    match sql_expr(expression) {
        // SQL reads `2 used_hours` as 2 under another name.
        Ok(Expr::Alias(_, word)) => {
            Err(Error::new(format!("it does not parse: an operator is missing before '{word}'")))
        }
        // Names in SQL have no case.
        Ok(expr) => {
            Ok(expr.map_expr(|part| if let Expr::Column(name) = &part { col(name.to_lowercase()) } else { part }))
        }
        Err(error) => Err(Error::new(format!("it does not parse: {}", first_line(&error)))),
    }
}

pub(super) fn evaluate(expr: Expr, rows: usize, columns: Vec<Column>) -> Result<Vec<Option<f64>>> {
    let failed = |error: PolarsError| Error::new(format!("it cannot be worked out: {}", first_line(&error)));
    let run = || -> PolarsResult<Column> {
        let frame = DataFrame::new(rows, columns)?.lazy().with_column(expr.alias(RESULT)).collect()?;
        frame.column(RESULT).cloned()
    };
    let result = run().map_err(failed)?;
    if !result.dtype().is_primitive_numeric() {
        return Err(Error::new(format!("it yields no number, but a value of type {}", result.dtype())));
    }
    Ok(result.cast(&DataType::Float64).map_err(failed)?.f64().map_err(failed)?.iter().collect())
}

/// Only the columns that the formula names, since a backtest builds them for every day.
fn columns(snapshot: &Snapshot, site: &SiteFormula, accounts: &[AssocIndex]) -> Result<Vec<Column>> {
    let associations = || accounts.iter().map(|&assoc| snapshot.tree.association(assoc));
    let stage = |&assoc: &AssocIndex| {
        let place = inherited(&snapshot.tree, &snapshot.spending, assoc).and_then(|spending| spending.stage);
        place.map_or("", |place| snapshot.cluster.stages[place].name.as_str())
    };
    let mut columns = vec![
        Column::new("stage".into(), accounts.iter().map(stage).collect::<Vec<_>>()),
        Column::new("account".into(), associations().map(|row| row.account.as_str()).collect::<Vec<_>>()),
        Column::new("parent".into(), associations().map(|row| row.parent.as_str()).collect::<Vec<_>>()),
    ];
    let mut source = Source::new(snapshot);
    for name in site.columns.iter().filter(|name| NUMBERS.contains(&name.as_str())) {
        columns.push(Column::new(name.into(), source.numbers(name, accounts)?));
    }
    Ok(columns)
}

/// Where the numeric columns come from.
struct Source<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The built-in formulas that have been worked out so far.
    known: Vec<(Formula, Vec<FairshareResult>)>,
}

impl<'a> Source<'a> {
    fn new(snapshot: &'a Snapshot<'a>) -> Self {
        Self { snapshot, known: Vec::new() }
    }

    fn numbers(&mut self, name: &str, accounts: &[AssocIndex]) -> Result<Vec<Option<f64>>> {
        let (snapshot, tree) = (self.snapshot, &self.snapshot.tree);
        let each = |value: &dyn Fn(AssocIndex) -> Option<f64>| Ok(accounts.iter().map(|&assoc| value(assoc)).collect());
        let spending = |assoc| inherited(tree, &snapshot.spending, assoc);
        let mut working = |formula, part: fn(&FairshareResult) -> Option<f64>| {
            let results = self.results(formula)?;
            each(&|assoc| part(&results[assoc]))
        };
        match name {
            "depth" => each(&|assoc| Some(tree[assoc].depth as f64)),
            "users" => {
                let users = user_sums(tree, |_| 1.0);
                each(&|assoc| Some(users[assoc]))
            }
            "raw_shares" => each(&|assoc| tree.association(assoc).shares.count().map(f64::from)),
            "raw_usage" => each(&|assoc| Some(snapshot.raw_usage[assoc])),
            "usage_hours" => each(&|assoc| Some(Seconds(snapshot.raw_usage[assoc]).hours().0)),
            "capacity_hours" => {
                Ok(vec![snapshot.capacity(true).map(|seconds| Seconds(seconds).hours().0); accounts.len()])
            }
            "used_hours" => each(&|assoc| spending(assoc).map(|spending| spending.used_hours.0)),
            "budget_hours" => each(&|assoc| spending(assoc).map(|spending| spending.budget_hours.0)),
            "own_hours" => each(&|assoc| spending(assoc).map(|spending| spending.own_hours.0)),
            "remaining_hours" => each(&|assoc| spending(assoc).map(|it| (it.budget_hours - it.used_hours).0)),
            "norm_shares" => working(Formula::Slurm, |result| result.norm_shares),
            "norm_usage" => working(Formula::Slurm, |result| result.norm_usage),
            "effective_usage" => working(Formula::Slurm, |result| result.effective_usage),
            "level_fs" => working(Formula::FAIR_TREE, |result| result.level_fs),
            "cluster_shares" => working(Formula::CLASSIC, |result| result.norm_shares),
            "classic" => working(Formula::CLASSIC, |result| result.fairshare),
            _ => Err(Error::unknown("column", name, NUMBERS)),
        }
    }

    fn results(&mut self, formula: Formula) -> Result<&[FairshareResult]> {
        let index = self.known.iter().position(|(known, _)| *known == formula).unwrap_or(self.known.len());
        if index == self.known.len() {
            let results = formula.results(self.snapshot)?;
            self.known.push((formula, results));
        }
        Ok(&self.known[index].1)
    }
}
