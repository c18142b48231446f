//! Changes to shares and limits, and who made them.

use super::datasets::Datasets;
use super::page::{Block, Section};
use super::since;
use crate::output::number::counted;
use crate::output::table::{Cell, Table};
use crate::report::Report;
use crate::report::origin::Origin;

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    if report.changes.is_empty() {
        return Vec::new();
    }
    let table = Table::of(&report.changes)
        .text("time", "When", |change| Cell::time(change.time, report.snapshot.cluster.zone))
        .text("dated", "Dated by", |change| if change.exact { "Slurm's log" } else { "first sight" })
        .text("actor", "By", |change| &change.actor)
        .text("account", "Account", |change| &change.association.account)
        .text("user", "User", |change| &change.association.user)
        .text("partition", "Partition", |change| &change.association.partition)
        .text("qos", "QOS", |change| &change.qos)
        .text("field", "What", |change| &change.field)
        .text("before", "Before", |change| &change.before)
        .text("after", "After", |change| &change.after);
    let table = datasets.show("changes", table.build());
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
