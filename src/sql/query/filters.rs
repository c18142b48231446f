//! The filters of a query, as polars expressions.

use polars::prelude::*;

use super::QueryScope;
use crate::usage::lineages;

/// Whether the column has one of the names, in any case. A chain of ORs would cost polars memory for each name.
pub fn is_among(column: &str, names: &[String]) -> Expr {
    let names: Vec<String> = names.iter().map(|name| name.to_lowercase()).collect();
    col(column).str().to_lowercase().is_in(lit(Series::new(column.into(), names)).implode(false), false)
}

/// Whether a row is of one of the scope's `subtrees`, in its own cluster's tree at the window's end.
pub fn is_in_subtrees(scope: &QueryScope) -> Expr {
    let is_top = |name: &str| scope.subtrees.iter().any(|top| top.eq_ignore_ascii_case(name));
    let mut filter = is_among("account", &scope.subtrees);
    for (data, asked) in &scope.clusters {
        let lineages = lineages(data, asked.unwrap_or_else(|| data.extent()).to);
        let below = lineages.iter().filter(|(_, lineage)| lineage.iter().any(|account| is_top(account)));
        let accounts: Vec<String> = below.map(|(account, _)| account.to_string()).collect();
        filter = filter.or(col("cluster").eq(lit(data.cluster.name.as_str())).and(is_among("account", &accounts)));
    }
    filter
}
