//! The table of `usage`.

use super::table::{Cell, Column, Style, Table};
use crate::analysis::usage::{Group, Key, Question};

/// `groups` come with their cluster's name.
pub fn table(question: &Question, groups: Vec<(String, Group)>, with_capacity: bool) -> Table<'static> {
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
        Column::new(&format!("{tres}_seconds"), &format!("{unit}-hours"), Style::SecondsAsHours)
    }));
    columns.extend(with_capacity.then(|| Column::new("capacity_percent", "Of capacity", Style::Percent)));
    let adds_cluster = !question.by.contains(&Key::Cluster);
    let is_mixed = groups.windows(2).any(|pair| pair[0].0 != pair[1].0);
    columns.extend(adds_cluster.then(|| Column::text("cluster", "Cluster").shown_if(is_mixed)));
    let row = move |(cluster, group): (String, Group)| {
        let mut cells: Vec<Cell> = group.names.iter().map(Cell::from).collect();
        cells.push(Cell::Int(group.runs as i64));
        cells.extend(group.seconds.iter().copied().map(Cell::sum));
        cells.extend(
            with_capacity.then(|| (group.capacity > 0.0).then(|| 100.0 * group.seconds[0] / group.capacity).into()),
        );
        cells.extend(adds_cluster.then(|| cluster.into()));
        cells
    };
    Table::new(columns, groups.into_iter().map(row))
}
