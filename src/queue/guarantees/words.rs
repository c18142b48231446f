//! The tables of `guarantees`.

use super::{Episode, Shortfall, Shortfalls};
use crate::model::cluster::Cluster;
use crate::output::columns::TableBuilder;
use crate::output::prose::duration;
use crate::output::table::{Cell, Style, Table};

pub fn caption(cluster: &Cluster, found: &Shortfalls) -> String {
    let [from, to] = [found.window.from, found.window.to].map(|time| time.spoken(cluster.zone));
    format!("Guarantees on {} from {from} to {to}\n{}", cluster.name, delay(found))
}

/// What is not counted as a miss.
pub fn delay(found: &Shortfalls) -> String {
    format!("A wait of up to {} is the scheduler's own, and is no miss.", duration(found.scheduler_delay.into()))
}

/// A guarantee with all of its misses, or with one of them.
struct Row<'a> {
    cluster: &'a Cluster,
    shortfall: &'a Shortfall,
    seconds: i64,
    node_seconds: i64,
    /// The one whose times are shown.
    episode: Option<&'a Episode>,
}

fn shortfalls<'a>(found: &'a [(&Cluster, Shortfalls)]) -> impl Iterator<Item = (&'a Cluster, &'a Shortfall)> {
    found.iter().flat_map(|(cluster, found)| found.rows.iter().map(move |row| (*cluster, row)))
}

fn first_columns<'a>(rows: impl Iterator<Item = Row<'a>> + 'a) -> TableBuilder<'a, Row<'a>> {
    Table::of(rows)
        .text("account", "Account", |row| row.shortfall.guarantee.account.clone())
        .number("nodes", "Nodes", Style::Amount, |row| row.shortfall.guarantee.nodes)
        .data("shortfall_seconds", |row| row.seconds)
        .for_people("Missed for", |row| if row.seconds == 0 { "never".into() } else { duration(row.seconds.into()) })
        .number("shortfall_node_seconds", "Node-hours", Style::SecondsAsHours, |row| row.node_seconds)
}

impl Row<'_> {
    fn began(&self) -> Option<Cell> {
        self.episode.map(|episode| Cell::time(episode.window.from, self.cluster.zone))
    }

    fn ended(&self) -> Option<Cell> {
        self.episode.map(|episode| Cell::time(episode.window.to, self.cluster.zone))
    }
}

/// One row for each guarantee.
pub fn totals<'a>(found: &'a [(&Cluster, Shortfalls)]) -> Table<'a> {
    let rows = shortfalls(found).map(|(cluster, shortfall)| Row {
        cluster,
        shortfall,
        seconds: shortfall.seconds(),
        node_seconds: shortfall.node_seconds(),
        episode: shortfall.longest(),
    });
    first_columns(rows)
        .number("episodes", "Times", Style::Amount, |row| row.shortfall.episodes.len())
        .text("longest_from", "Longest from", Row::began)
        .text("longest_to", "To", Row::ended)
        .text("cluster", "Cluster", |row| row.cluster.name.clone())
        .shown_if(found.len() > 1)
        .build()
}

/// One row for each time that a guarantee was missed.
pub fn episodes<'a>(found: &'a [(&Cluster, Shortfalls)]) -> Table<'a> {
    let rows = shortfalls(found).flat_map(|(cluster, shortfall)| {
        shortfall.episodes.iter().map(move |episode| Row {
            cluster,
            shortfall,
            seconds: episode.window.seconds(),
            node_seconds: episode.node_seconds,
            episode: Some(episode),
        })
    });
    first_columns(rows)
        .text("from", "From", Row::began)
        .text("to", "To", Row::ended)
        .text("cluster", "Cluster", |row| row.cluster.name.clone())
        .shown_if(found.len() > 1)
        .build()
}
