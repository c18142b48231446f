//! The tables of `guarantees`.

use super::{Episode, Shortfall, Shortfalls};
use crate::model::cluster::Cluster;
use crate::output::prose::duration;
use crate::output::table::{Cell, Column, Style, Table};

pub fn caption(cluster: &Cluster, found: &Shortfalls) -> String {
    let [from, to] = [found.window.from, found.window.to].map(|time| time.spoken(cluster.zone));
    format!("Guarantees on {} from {from} to {to}", cluster.name)
}

/// The columns that both tables begin and end with, around `middle`.
fn columns(middle: impl IntoIterator<Item = Column>, clusters: usize) -> Vec<Column> {
    let first = [
        Column::text("account", "Account"),
        Column::new("nodes", "Nodes", Style::Amount),
        Column::data("shortfall_seconds"),
        Column::for_people("Missed for"),
        Column::new("shortfall_node_seconds", "Node-hours", Style::SecondsAsHours),
    ];
    first.into_iter().chain(middle).chain([Column::text("cluster", "Cluster").shown_if(clusters > 1)]).collect()
}

fn first_cells(row: &Shortfall, seconds: i64, node_seconds: i64) -> Vec<Cell> {
    let time = if seconds == 0 { "never".into() } else { duration(seconds.into()) };
    vec![(&row.guarantee.account).into(), row.guarantee.nodes.into(), seconds.into(), time.into(), node_seconds.into()]
}

fn rows<'a>(found: &'a [(&Cluster, Shortfalls)]) -> impl Iterator<Item = (&'a Cluster, &'a Shortfall)> {
    found.iter().flat_map(|(cluster, found)| found.rows.iter().map(move |row| (*cluster, row)))
}

fn last_cells(cluster: &Cluster, episode: Option<&Episode>) -> [Cell; 3] {
    let [from, to] = [episode.map(|episode| episode.window.from), episode.map(|episode| episode.window.to)]
        .map(|time| time.map(|time| Cell::time(time, cluster.zone)).into());
    [from, to, cluster.name.as_str().into()]
}

/// One row for each guarantee.
pub fn totals<'a>(found: &'a [(&Cluster, Shortfalls)]) -> Table<'a> {
    let middle = [
        Column::new("episodes", "Times", Style::Amount),
        Column::text("longest_from", "Longest from"),
        Column::text("longest_to", "To"),
    ];
    let cells = |(cluster, row): (&Cluster, &Shortfall)| {
        let mut cells = first_cells(row, row.seconds(), row.node_seconds());
        cells.push((row.episodes.len() as i64).into());
        cells.extend(last_cells(cluster, row.longest()));
        cells
    };
    Table::new(columns(middle, found.len()), rows(found).map(cells))
}

/// One row for each time that a guarantee was missed.
pub fn episodes<'a>(found: &'a [(&Cluster, Shortfalls)]) -> Table<'a> {
    let cells = |(cluster, row): (&'a Cluster, &'a Shortfall)| {
        row.episodes.iter().map(move |episode| {
            let mut cells = first_cells(row, episode.window.seconds(), episode.node_seconds);
            cells.extend(last_cells(cluster, Some(episode)));
            cells
        })
    };
    Table::new(
        columns([Column::text("from", "From"), Column::text("to", "To")], found.len()),
        rows(found).flat_map(cells),
    )
}
