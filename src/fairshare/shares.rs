//! The tables of `shares` and `compare`.

use crate::model::error::Result;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::table::{Cell, Column, Style, Table};
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;

/// `account`, `user` and `partition`; people see the last only if some association has one.
pub fn name_columns(tree: &Tree) -> Vec<Column> {
    let has_partitions = tree.walk().any(|assoc| !tree.association(assoc).partition.is_empty());
    vec![
        Column::text("account", "Account"),
        Column::text("user", "User"),
        Column::text("partition", "Partition").shown_if(has_partitions),
    ]
}

pub fn name_cells(tree: &Tree, assoc: AssocIndex) -> Vec<Cell> {
    let association = tree.association(assoc);
    vec![
        Cell::Nested(tree[assoc].depth, association.account.clone()),
        (&association.user).into(),
        (&association.partition).into(),
    ]
}

pub fn shares<'a>(snapshot: &'a Snapshot, formula: &Formula, assocs: Vec<AssocIndex>) -> Result<Table<'a>> {
    let (tree, results) = (&snapshot.tree, formula.results(snapshot)?);
    let mut columns = vec![Column::data("id")];
    columns.extend(name_columns(tree));
    columns.extend([
        Column::data("parent"),
        Column::new("raw_shares", "RawShares", Style::Amount),
        Column::new("norm_shares", "NormShares", Style::Factor)
            .shown_if(results.iter().any(|row| row.norm_shares.is_some())),
        Column::new("raw_usage", "RawUsage (h)", Style::SecondsAsHours),
        Column::new("norm_usage", "NormUsage", Style::Factor)
            .shown_if(results.iter().any(|row| row.norm_usage.is_some())),
        Column::new("effective_usage", "EffectvUsage", Style::Factor)
            .shown_if(results.iter().any(|row| row.effective_usage.is_some())),
        Column::new("level_fs", "LevelFS", Style::Factor).shown_if(results.iter().any(|row| row.level_fs.is_some())),
        Column::new("fairshare", "FairShare", Style::Factor),
    ]);
    let row = move |assoc: AssocIndex| {
        let (association, result) = (tree.association(assoc), results[assoc]);
        let mut cells = vec![association.id.into()];
        cells.extend(name_cells(tree, assoc));
        cells.extend([(&association.parent).into(), association.shares.count().map_or("parent".into(), Cell::from)]);
        let usage = Some(snapshot.raw_usage[assoc]);
        let numbers =
            [result.norm_shares, usage, result.norm_usage, result.effective_usage, result.level_fs, result.fairshare];
        cells.extend(numbers.map(Cell::from));
        cells
    };
    Ok(Table::new(columns, assocs.into_iter().map(row)).of_cluster(&snapshot.cluster.name))
}

/// Each formula's factor for `assocs`.
pub fn comparison<'a>(snapshot: &'a Snapshot, formulas: &[Formula], assocs: Vec<AssocIndex>) -> Result<Table<'a>> {
    let tree = &snapshot.tree;
    let results = formulas.iter().map(|formula| formula.results(snapshot)).collect::<Result<Vec<_>>>()?;
    let mut columns = name_columns(tree);
    columns[1] = columns[1].clone().shown_if(assocs.iter().any(|&assoc| tree.association(assoc).is_user()));
    columns.extend(formulas.iter().map(|formula| Column::new(formula.name(), formula.name(), Style::Factor)));
    let row = move |assoc: AssocIndex| {
        let mut cells = name_cells(tree, assoc);
        cells.extend(results.iter().map(|results| Cell::from(results[assoc].fairshare)));
        cells
    };
    Ok(Table::new(columns, assocs.into_iter().map(row)).of_cluster(&snapshot.cluster.name))
}

/// `elbe as of 3 March 2026 12:00 CET`
pub fn caption(snapshot: &Snapshot) -> String {
    format!("{} as of {}", snapshot.cluster.name, snapshot.at.spoken(snapshot.cluster.zone))
}
