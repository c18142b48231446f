//! The tables of `shares` and `compare`.

use super::table::{Cell, Column, Style, Table};
use crate::analysis::shares::Snapshot;
use crate::model::error::Result;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::Formula;

/// `account`, `user` and `partition`; people see the last only if some association has one.
pub fn name_columns(tree: &Tree) -> Vec<Column> {
    let has_partitions = tree.walk().any(|node| !tree.association(node).partition.is_empty());
    vec![
        Column::text("account", "Account"),
        Column::text("user", "User"),
        Column::text("partition", "Partition").shown_if(has_partitions),
    ]
}

pub fn name_cells(tree: &Tree, node: NodeId) -> Vec<Cell> {
    let association = tree.association(node);
    vec![
        Cell::Nested(tree[node].depth, association.account.clone()),
        (&association.user).into(),
        (&association.partition).into(),
    ]
}

pub fn shares<'a>(snapshot: &'a Snapshot, formula: &Formula) -> Result<Table<'a>> {
    let (tree, standings) = (&snapshot.tree, snapshot.standings(formula)?);
    let mut columns = vec![Column::data("id")];
    columns.extend(name_columns(tree));
    columns.extend([
        Column::data("parent"),
        Column::new("raw_shares", "RawShares", Style::Amount),
        Column::new("norm_shares", "NormShares", Style::Factor)
            .shown_if(standings.iter().any(|row| row.norm_shares.is_some())),
        Column::new("raw_usage", "RawUsage (h)", Style::SecondsAsHours),
        Column::new("norm_usage", "NormUsage", Style::Factor)
            .shown_if(standings.iter().any(|row| row.norm_usage.is_some())),
        Column::new("effective_usage", "EffectvUsage", Style::Factor)
            .shown_if(standings.iter().any(|row| row.effective_usage.is_some())),
        Column::new("level_fs", "LevelFS", Style::Factor).shown_if(standings.iter().any(|row| row.level_fs.is_some())),
        Column::new("fairshare", "FairShare", Style::Factor),
    ]);
    let row = move |node: NodeId| {
        let (association, standing) = (tree.association(node), standings[node]);
        let mut cells = vec![association.id.into()];
        cells.extend(name_cells(tree, node));
        cells.extend([(&association.parent).into(), association.shares.count().map_or("parent".into(), Cell::from)]);
        let usage = Some(snapshot.raw_usage[node]);
        let numbers = [
            standing.norm_shares,
            usage,
            standing.norm_usage,
            standing.effective_usage,
            standing.level_fs,
            standing.fairshare,
        ];
        cells.extend(numbers.map(Cell::from));
        cells
    };
    Ok(Table::new(columns, tree.walk().map(row)).of_cluster(&snapshot.cluster.name))
}

/// Each formula's factor for `nodes`.
pub fn comparison<'a>(snapshot: &'a Snapshot, formulas: &[Formula], nodes: Vec<NodeId>) -> Result<Table<'a>> {
    let tree = &snapshot.tree;
    let standings = formulas.iter().map(|formula| snapshot.standings(formula)).collect::<Result<Vec<_>>>()?;
    let mut columns = name_columns(tree);
    columns[1] = columns[1].clone().shown_if(nodes.iter().any(|&node| tree.association(node).is_user()));
    columns.extend(formulas.iter().map(|formula| Column::new(formula.name(), formula.name(), Style::Factor)));
    let row = move |node: NodeId| {
        let mut cells = name_cells(tree, node);
        cells.extend(standings.iter().map(|standings| Cell::from(standings[node].fairshare)));
        cells
    };
    Ok(Table::new(columns, nodes.into_iter().map(row)).of_cluster(&snapshot.cluster.name))
}

/// `elbe as of 3 March 2026 12:00 CET`
pub fn caption(snapshot: &Snapshot) -> String {
    format!("{} as of {}", snapshot.cluster.name, snapshot.at.spoken(snapshot.cluster.zone))
}
