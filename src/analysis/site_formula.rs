//! A site's own formula: an SQL expression over a frame with one row for each account.

use std::collections::BTreeMap;

use polars::prelude::{Column, DataFrame, DataType, Expr, IntoLazy, PolarsError, PolarsResult, col};
use polars::sql::sql_expr;

use super::shares::Snapshot;
use crate::model::error::{Error, Result};
use crate::model::time::HOUR;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::Formula::{Classic, FairTree, Slurm};
use crate::policy::formula::{Formula, Site, Standing, inherited, user_sums};

const TEXTS: [&str; 2] = ["account", "parent"];
const NUMBERS: [&str; 14] = [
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
];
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
        (_, Some((name, _))) => Err(blame(name, Error::new("sfair uses that name itself").hint("give it another"))),
        (None, None) => {
            let built_in = Formula::BUILT_IN.map(|formula| formula.name().to_owned());
            Err(Error::unknown("formula", name, built_in.iter().chain(defined.keys())))
        }
    }
}

/// Checks all that can be checked without a cluster: the syntax, the columns, and that the result is a number.
fn parse(name: &str, expression: &str) -> Result<Formula> {
    let check = || {
        let expr = compile(expression)?;
        let mut columns: Vec<String> = (&expr)
            .into_iter()
            .filter_map(|part| if let Expr::Column(column) = part { Some(column.to_string()) } else { None })
            .collect();
        columns.sort();
        columns.dedup();
        let known = || TEXTS.iter().chain(&NUMBERS);
        if let Some(column) = columns.iter().find(|column| !known().any(|known| known == column)) {
            return Err(Error::unknown("column", column, known()));
        }
        let texts = TEXTS.map(|name| Column::new(name.into(), ["root"]));
        let numbers = NUMBERS.map(|name| Column::new(name.into(), [1.0]));
        let sample = evaluate(expr, 1, texts.into_iter().chain(numbers).collect())?;
        if columns.is_empty() && !sample[0].is_some_and(f64::is_finite) {
            return Err(Error::new("it yields no number"));
        }
        Ok(Formula::Site(Site {
            name: name.into(),
            expression: expression.into(),
            needs_budgets: columns.iter().any(|column| column == "used_hours" || column == "budget_hours"),
            needs_capacity: columns.iter().any(|column| column == "capacity_hours"),
            columns,
        }))
    };
    check().map_err(|error| blame(name, error))
}

/// Gives each account the expression's value, clamped to 0..1, and each user that of its account.
pub fn standings(snapshot: &Snapshot, site: &Site) -> Result<Vec<Standing>> {
    let tree = &snapshot.tree;
    let accounts: Vec<NodeId> = tree.accounts().collect();
    let columns = columns(snapshot, site, &accounts)?;
    let values = compile(&site.expression).and_then(|expr| evaluate(expr, accounts.len(), columns));
    let mut standings = vec![Standing::default(); tree.size()];
    for (account, value) in accounts.into_iter().zip(values.map_err(|error| blame(&site.name, error))?) {
        let fairshare = match value {
            // The root competes with no one, so a formula need not provide for it.
            Some(value) if value.is_nan() && account == Tree::ROOT => None,
            Some(value) if value.is_nan() => return Err(not_a_number(snapshot, site, account)),
            // Adding 0 turns -0 into 0.
            value => value.map(|value| value.clamp(0.0, 1.0) + 0.0),
        };
        let users = tree[account].children.iter().copied().filter(|&child| tree.association(child).is_user());
        users.chain([account]).for_each(|node| standings[node].fairshare = fairshare);
    }
    Ok(standings)
}

/// Refuses a formula that gives no account a factor.
pub fn check_yields(snapshot: &Snapshot, site: &Site) -> Result<()> {
    if standings(snapshot, site)?.iter().any(|standing| standing.fairshare.is_some()) {
        return Ok(());
    }
    let error = Error::new(format!("it yields no number for any account of {}", snapshot.cluster.name));
    let hint = if site.needs_budgets && snapshot.spending.iter().all(Option::is_none) {
        "no account has a budget, so used_hours and budget_hours are NULL"
    } else {
        "COALESCE(..., 0.5) gives a factor where the value is NULL"
    };
    Err(blame(&site.name, error.hint(hint)))
}

/// The numbers that the formula reads for one account.
pub fn inputs<'a>(snapshot: &Snapshot, site: &'a Site, account: NodeId) -> Result<Vec<(&'a str, Option<f64>)>> {
    let names = site.columns.iter().map(String::as_str).filter(|name| NUMBERS.contains(name));
    let mut source = Source::new(snapshot);
    names.map(|name| Ok((name, source.numbers(name, &[account])?[0]))).collect()
}

fn not_a_number(snapshot: &Snapshot, site: &Site, account: NodeId) -> Error {
    let show =
        |(name, value): (&str, Option<f64>)| format!(", {name} {}", value.map_or("NULL".into(), |n| n.to_string()));
    let inputs: String = inputs(snapshot, site, account).unwrap_or_default().into_iter().map(show).collect();
    let (name, at) = (&snapshot.tree.association(account).account, snapshot.at.spoken(snapshot.cluster.zone));
    let error = Error::new(format!("it yields no number (NaN) on {at} for the account {name}{inputs}"));
    blame(&site.name, error.hint("provide for that case, as in CASE WHEN budget_hours = 0 THEN 0 ELSE ... END"))
}

fn blame(name: &str, error: Error) -> Error {
    let error = if error.hint.is_some() { error } else { error.hint("docs/what-if.md shows how to write one") };
    error.at(format!("the formula '{name}' in the config file"))
}

/// polars goes on to print its query plan.
fn first_line(error: &PolarsError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

fn compile(expression: &str) -> Result<Expr> {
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

fn evaluate(expr: Expr, rows: usize, columns: Vec<Column>) -> Result<Vec<Option<f64>>> {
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
fn columns(snapshot: &Snapshot, site: &Site, accounts: &[NodeId]) -> Result<Vec<Column>> {
    let associations = || accounts.iter().map(|&node| snapshot.tree.association(node));
    let mut columns = vec![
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
    known: Vec<(Formula, Vec<Standing>)>,
}

impl<'a> Source<'a> {
    fn new(snapshot: &'a Snapshot<'a>) -> Self {
        Self { snapshot, known: Vec::new() }
    }

    fn numbers(&mut self, name: &str, accounts: &[NodeId]) -> Result<Vec<Option<f64>>> {
        let (snapshot, tree) = (self.snapshot, &self.snapshot.tree);
        let each = |value: &dyn Fn(NodeId) -> Option<f64>| Ok(accounts.iter().map(|&node| value(node)).collect());
        let spending = |node| inherited(tree, &snapshot.spending, node);
        let mut working = |formula, part: fn(&Standing) -> Option<f64>| {
            let standings = self.standings(formula)?;
            each(&|node| part(&standings[node]))
        };
        match name {
            "depth" => each(&|node| Some(tree[node].depth as f64)),
            "users" => {
                let users = user_sums(tree, |_| 1.0);
                each(&|node| Some(users[node]))
            }
            "raw_shares" => each(&|node| tree.association(node).shares.count().map(f64::from)),
            "raw_usage" => each(&|node| Some(snapshot.raw_usage[node])),
            "usage_hours" => each(&|node| Some(snapshot.raw_usage[node] / HOUR as f64)),
            "capacity_hours" => Ok(vec![Some(snapshot.capacity(true) / HOUR as f64); accounts.len()]),
            "used_hours" => each(&|node| spending(node).map(|spending| spending.used_hours)),
            "budget_hours" => each(&|node| spending(node).map(|spending| spending.budget_hours)),
            "norm_shares" => working(Slurm, |standing| standing.norm_shares),
            "norm_usage" => working(Slurm, |standing| standing.norm_usage),
            "effective_usage" => working(Slurm, |standing| standing.effective_usage),
            "level_fs" => working(FairTree, |standing| standing.level_fs),
            "cluster_shares" => working(Classic, |standing| standing.norm_shares),
            "classic" => working(Classic, |standing| standing.fairshare),
            _ => Err(Error::unknown("column", name, NUMBERS)),
        }
    }

    fn standings(&mut self, formula: Formula) -> Result<&[Standing]> {
        let index = self.known.iter().position(|(known, _)| *known == formula).unwrap_or(self.known.len());
        if index == self.known.len() {
            let standings = self.snapshot.standings(&formula)?;
            self.known.push((formula, standings));
        }
        Ok(&self.known[index].1)
    }
}
