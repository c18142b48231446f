//! The table of `usage`.

use super::utilisation::{Utilisation, is_by_partition};
use super::{Key, Question, UsageGroup};
use crate::model::Text;
use crate::model::charge_unit::is_unit_name;
use crate::model::tres::{BILLING, CPU, GPU, MEM};
use crate::output::columns::TableBuilder;
use crate::output::table::{Cell, Style, Table};

pub struct UsageRow {
    pub cluster: String,
    pub group: UsageGroup,
    /// Empty without `--percent`.
    pub utilisation: Utilisation,
}

pub fn table(question: &Question, rows: Vec<UsageRow>, with_capacity: bool) -> Table<'static> {
    let all_tres = question.tres();
    let is_used =
        Vec::from_iter((0..all_tres.len()).map(|place| rows.iter().any(|row| row.group.seconds[place] > 0.0)));
    let is_mixed = rows.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    let mut table = with_keys(Table::of(rows), &question.by, |row| &row.group.names);
    table = table.number("runs", "Runs", Style::Amount, |row| row.group.runs);
    for (place, &tres) in all_tres.iter().enumerate() {
        let (name, unit) = match tres {
            CPU => (CPU, "CPU"),
            GPU => ("gpu", "GPU"),
            BILLING => (BILLING, "Billing"),
            MEM => (MEM, "MiB"),
            _ => (tres, tres),
        };
        let seconds = move |row: &UsageRow| Cell::sum(row.group.seconds[place]);
        let heading = if is_unit_name(tres) { unit.into() } else { format!("{unit}-hours") };
        table = table.number(&format!("{name}_seconds"), &heading, Style::SecondsAsHours, seconds);
    }
    type Parts = fn(&Utilisation) -> &[Option<f64>];
    let wholes: [(bool, &str, &str, Parts); 2] = [
        (with_capacity, "", "cluster", |utilisation| &utilisation.of_cluster),
        (with_capacity && is_by_partition(question), "partition_", "partition", |utilisation| {
            &utilisation.of_partition
        }),
    ];
    for (_, prefix, whole, parts) in wholes.into_iter().filter(|(is_asked, ..)| *is_asked) {
        for (place, &tres) in all_tres.iter().enumerate() {
            let (name, label) = match tres {
                CPU => (String::new(), "CPUs"),
                GPU => ("gpu_".into(), "GPUs"),
                _ => (format!("{tres}_"), tres),
            };
            let (name, heading) = (format!("{prefix}{name}capacity_percent"), format!("Of {whole}'s {label}"));
            table = table
                .number(&name, &heading, Style::Percent, move |row| Some(100.0 * parts(&row.utilisation)[place]?))
                .shown_if(tres == CPU || (is_used[place] && tres != BILLING));
        }
    }
    with_cluster(table, &question.by, is_mixed, |row| &row.cluster).build()
}

/// Adds a column for each of `keys`.
pub(super) fn with_keys<'a, Row: 'a>(
    mut table: TableBuilder<'a, Row>,
    keys: &[Key],
    names: fn(&Row) -> &[Text],
) -> TableBuilder<'a, Row> {
    for (place, key) in keys.iter().enumerate() {
        table = table.text(key.name(), key.heading(), move |row| names(row)[place].clone());
    }
    table
}

/// Adds the cluster, unless it is among `keys`. People see it only where the rows are of several.
pub(super) fn with_cluster<'a, Row: 'a>(
    table: TableBuilder<'a, Row>,
    keys: &[Key],
    is_mixed: bool,
    cluster: fn(&Row) -> &str,
) -> TableBuilder<'a, Row> {
    let table = table.text("cluster", "Cluster", move |row| Cell::from(cluster(row)));
    table.shown_if(is_mixed).only_if(!keys.contains(&Key::Cluster))
}
