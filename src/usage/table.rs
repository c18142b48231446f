//! The table of `usage`.

use super::utilisation::{Utilisation, is_by_partition};
use super::{Key, Question, UsageGroup};
use crate::model::charge_unit::is_unit_name;
use crate::model::tres::{BILLING, CPU, GPU};
use crate::output::table::{Cell, Column, Style, Table};

pub struct UsageRow {
    pub cluster: String,
    pub group: UsageGroup,
    /// Empty without `--percent`.
    pub utilisation: Utilisation,
}

pub fn table(question: &Question, rows: Vec<UsageRow>, with_capacity: bool) -> Table<'static> {
    let heading =
        |key: &Key| if *key == Key::Qos { "QOS".into() } else { key.name()[..1].to_uppercase() + &key.name()[1..] };
    let mut columns: Vec<Column> = question.by.iter().map(|key| Column::text(key.name(), &heading(key))).collect();
    columns.extend([
        Column::new("runs", "Runs", Style::Amount),
        Column::new("cpu_seconds", "CPU-hours", Style::SecondsAsHours),
        Column::new("gpu_seconds", "GPU-hours", Style::SecondsAsHours),
        Column::new("billing_seconds", "Billing-hours", Style::SecondsAsHours),
    ]);
    columns.extend(question.extra_tres.iter().map(|tres| {
        let unit = if tres == "mem" { "MiB" } else { tres };
        Column::new(
            &format!("{tres}_seconds"),
            &if is_unit_name(tres) { unit.into() } else { format!("{unit}-hours") },
            Style::SecondsAsHours,
        )
    }));
    // `cluster` was released as the column after `capacity_percent`, so the other percentages follow it.
    let mut percents = if with_capacity { percent_columns(question, &rows) } else { Vec::new() }.into_iter();
    columns.extend(percents.next());
    let adds_cluster = !question.by.contains(&Key::Cluster);
    let is_mixed = rows.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    columns.extend(adds_cluster.then(|| Column::text("cluster", "Cluster").shown_if(is_mixed)));
    columns.extend(percents);
    let cells = move |UsageRow { cluster, group, utilisation }: UsageRow| {
        let mut cells: Vec<Cell> = group.names.iter().map(Cell::from).collect();
        cells.push(Cell::Int(group.runs as i64));
        cells.extend(group.seconds.iter().copied().map(Cell::sum));
        let parts = utilisation.of_cluster.into_iter().chain(utilisation.of_partition);
        let mut percents = parts.map(|part| Cell::from(part.map(|part| 100.0 * part)));
        cells.extend(percents.next());
        cells.extend(adds_cluster.then(|| cluster.into()));
        cells.extend(percents);
        cells
    };
    Table::new(columns, rows.into_iter().map(cells))
}

/// One for each TRES against the cluster and then, where each row is of one partition, against that partition.
fn percent_columns(question: &Question, rows: &[UsageRow]) -> Vec<Column> {
    let wholes = [("", "cluster"), ("partition_", "partition")];
    let mut columns = Vec::new();
    for (prefix, whole) in wholes.into_iter().take(1 + usize::from(is_by_partition(question))) {
        for (place, tres) in question.tres().into_iter().enumerate() {
            let (name, label) = match tres {
                CPU => (String::new(), "CPUs"),
                GPU => ("gpu_".into(), "GPUs"),
                _ => (format!("{tres}_"), tres),
            };
            let is_used = rows.iter().any(|row| row.group.seconds[place] > 0.0);
            let column = Column::new(
                &format!("{prefix}{name}capacity_percent"),
                &format!("Of {whole}'s {label}"),
                Style::Percent,
            );
            columns.push(column.shown_if(tres == CPU || (is_used && tres != BILLING)));
        }
    }
    columns
}
