//! The tables of `shares` and `compare`.

use crate::model::association::Association;
use crate::model::error::Result;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::columns::TableBuilder;
use crate::output::table::{Cell, Style, Table};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::snapshot::Snapshot;

pub fn shares<'a>(snapshot: &'a Snapshot, formula: &Formula, assocs: Vec<AssocIndex>) -> Result<Table<'a>> {
    let (tree, results) = (&snapshot.tree, formula.results(snapshot)?);
    let has = |figure: fn(&FairshareResult) -> Option<f64>| results.iter().any(|row| figure(row).is_some());
    let rows: Vec<(AssocIndex, FairshareResult)> = assocs.into_iter().map(|assoc| (assoc, results[assoc])).collect();
    let table = Table::of(rows).data("id", |(assoc, _)| tree.association(*assoc).id);
    let table = with_names(table, tree, true, |(assoc, _)| *assoc)
        .data("parent", |(assoc, _)| &tree.association(*assoc).parent)
        .number("raw_shares", "RawShares", Style::Amount, |(assoc, _)| {
            tree.association(*assoc).shares.count().map_or("parent".into(), Cell::from)
        })
        .number("norm_shares", "NormShares", Style::Factor, |(_, result)| result.norm_shares)
        .shown_if(has(|result| result.norm_shares))
        .number("raw_usage", "RawUsage (h)", Style::SecondsAsHours, |(assoc, _)| snapshot.raw_usage[*assoc])
        .number("norm_usage", "NormUsage", Style::Factor, |(_, result)| result.norm_usage)
        .shown_if(has(|result| result.norm_usage))
        .number("effective_usage", "EffectvUsage", Style::Factor, |(_, result)| result.effective_usage)
        .shown_if(has(|result| result.effective_usage))
        .number("level_fs", "LevelFS", Style::Factor, |(_, result)| result.level_fs)
        .shown_if(has(|result| result.level_fs))
        .number("fairshare", "FairShare", Style::Factor, |(_, result)| result.fairshare);
    Ok(table.build().of_cluster(&snapshot.cluster.name))
}

/// Each formula's factor for `assocs`.
pub fn comparison<'a>(snapshot: &'a Snapshot, formulas: &[Formula], assocs: Vec<AssocIndex>) -> Result<Table<'a>> {
    let tree = &snapshot.tree;
    let has_users = assocs.iter().any(|&assoc| tree.association(assoc).is_user());
    let mut table = with_names(Table::of(assocs), tree, has_users, |assoc| *assoc);
    for formula in formulas {
        let results = formula.results(snapshot)?;
        table = table.number(formula.name(), formula.name(), Style::Factor, move |&assoc| results[assoc].fairshare);
    }
    Ok(table.build().of_cluster(&snapshot.cluster.name))
}

/// Adds `account`, `user` and `partition`. People see the last only if some association has one.
pub fn with_names<'a, Row: 'a>(
    table: TableBuilder<'a, Row>,
    tree: &'a Tree,
    shows_users: bool,
    assoc: fn(&Row) -> AssocIndex,
) -> TableBuilder<'a, Row> {
    let association = move |row: &Row| tree.association(assoc(row));
    table
        .text("account", "Account", move |row| Cell::Nested(tree[assoc(row)].depth, association(row).account.clone()))
        .text("user", "User", move |row| &association(row).user)
        .shown_if(shows_users)
        .text("partition", "Partition", move |row| &association(row).partition)
        .shown_if(tree.walk().any(|assoc| !tree.association(assoc).partition.is_empty()))
}

/// `elbe as of 3 March 2026 12:00 CET`
pub fn caption(snapshot: &Snapshot) -> String {
    let Snapshot { cluster, at, .. } = *snapshot;
    format!("{} as of {}{}", cluster.name, at.spoken(cluster.zone), crate::engine::pbs::estimate_mark(cluster, at))
}

/// `u11 (cfd, partition gpu)`, or an account's name.
pub fn title(association: &Association) -> String {
    match (association.user.as_str(), association.partition.as_str()) {
        ("", _) => association.account.to_string(),
        (user, "") => format!("{user} ({})", association.account),
        (user, partition) => format!("{user} ({}, partition {partition})", association.account),
    }
}
