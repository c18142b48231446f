//! The filters of a query, as polars expressions.

use foldhash::HashSet;
use polars::prelude::*;

use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::run_fields::RunFields;
use crate::model::time::Window;
use crate::usage::Key;
use crate::usage::filters::{names_a_pbs_group, with_descendants};

/// Between the names that decide who pays for a PBS job.
const SEPARATOR: &str = "\0";

/// Whether `value` is one of the names, in any case. A chain of ORs would cost polars memory for each name.
pub fn is_among(value: Expr, names: &[String]) -> Expr {
    let names: Vec<String> = names.iter().map(|name| name.to_lowercase()).collect();
    value.str().to_lowercase().is_in(lit(Series::new("names".into(), names)).implode(false), false)
}

/// Whether a job's `key` is among `names`. An account stands for those below it too, in the tree at the window's end.
pub fn of_jobs(data: &ClusterData, window: Window, key: Key, names: &[String]) -> Result<Expr> {
    if key != Key::Account {
        return Ok(is_among(col(key.name()), names));
    }
    let accounts = with_descendants(data, names, window.to);
    if !names_a_pbs_group(data, names) {
        return Ok(is_among(col("account"), &accounts));
    }
    // PBS places a job in its tree by its user, group or queue, and the job's row does not say where.
    let view = data.view()?;
    let owners = data.fold_rows(window, HashSet::default, |owners, run| {
        if accounts.iter().any(|account| account.eq_ignore_ascii_case(view.account(run))) {
            owners.insert([run.account(), run.group(), run.user(), run.partition()].join(SEPARATOR));
        }
    })?;
    let owner =
        ["group", "user", "partition"].into_iter().fold(col("account"), |all, name| all + lit(SEPARATOR) + col(name));
    Ok(is_among(owner, &Vec::from_iter(owners.into_iter().flatten())))
}
