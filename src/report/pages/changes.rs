//! Changes to shares and limits, and who made them.

use super::datasets::Datasets;
use super::page::{Block, Section};
use super::since;
use crate::output::number::counted;
use crate::output::table::{Cell, Column, Table};
use crate::report::Report;
use crate::report::origin::Origin;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    if report.changes.is_empty() {
        return Vec::new();
    }
    let names = [
        ("time", "When"),
        ("dated", "Dated by"),
        ("actor", "By"),
        ("account", "Account"),
        ("user", "User"),
        ("partition", "Partition"),
        ("qos", "QOS"),
        ("field", "What"),
        ("before", "Before"),
        ("after", "After"),
    ];
    let rows = report.changes.iter().map(|change| {
        let key = &change.association;
        let dated = if change.exact { "Slurm's log" } else { "first sight" };
        let texts = [
            dated,
            &change.actor,
            &key.account,
            &key.user,
            &key.partition,
            &change.qos,
            &change.field,
            &change.before,
            &change.after,
        ];
        [Cell::time(change.time, report.snapshot.cluster.zone)].into_iter().chain(texts.map(Cell::from)).collect()
    });
    let table =
        datasets.show("changes", Table::new(names.map(|(name, heading)| Column::text(name, heading)).into(), rows));
    let all = counted(report.changes.len() + report.earlier_changes, "change");
    let answer = format!("{all} to shares, limits and QOS {}", since(report));
    let cut = (report.earlier_changes > 0).then(|| {
        Block::Paragraph(format!(
            "The table, its files and the marks in the accounts' charts have only the latest {}. \
             `sfair query share-changes` lists every change of shares, and the table `associations` has every state.",
            counted(report.changes.len(), "change")
        ))
    });
    let limit = match report.origin {
        Origin::Slurm => {
            "Slurm logs neither moves nor usage resets; a move is dated by when it was first seen, and has no author."
        }
        Origin::Pbs | Origin::Trace => "A change is dated by the import that first showed it, and has no author.",
    };
    vec![Section::new("Who changed what?", answer).with(cut).with(table).with([Block::Aside(limit.into())])]
}
