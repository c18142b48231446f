//! Whether the numbers can be trusted, what needs attention, and what has changed since the last report.

use super::datasets::Datasets;
use super::page::{Block, Grid, Item, Link, Section};
use super::{AUDIT, CHANGES, file_name};
use crate::audit::words::AuditRemedy;
use crate::audit::{self, Audit, findings, reconcile};
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::finding::{Finding, Severity};
use crate::output::number::counted;
use crate::output::table::Table;
use crate::report::news::Turn;
use crate::report::origin::Origin;
use crate::report::{CheckedReport, mail};

/// The front page has room for this many lines of findings, and of changes.
const MOST_LINES: usize = 6;

/// One sentence on the agreement with the scheduler.
pub fn trust(checked: &CheckedReport) -> String {
    let snapshot = &checked.report.snapshot;
    match (&checked.audit, checked.report.origin) {
        (Some(done), _) => audit::words::summary(done),
        (None, Origin::Slurm) => "Not checked against sshare.".into(),
        (None, Origin::Pbs) if crate::engine::pbs::is_estimate(snapshot.cluster, snapshot.at) => {
            "The factors are an estimate from the accounting logs, and can be far from what pbsfs shows.".into()
        }
        (None, Origin::Pbs) => "Today's usage is the scheduler's own, from pbsfs. Other days are an estimate.".into(),
        (None, Origin::Trace) => "Worked out from a trace, which has no factors to check against.".into(),
    }
}

/// A mismatch with `sshare` that is large enough to matter, or the reason why it could not be asked.
pub fn audit_finding(audited: &Result<Audit>, cluster: &Cluster) -> Option<Finding> {
    let command = Some("sfair audit".into());
    match audited {
        Ok(done) if !done.matters() => None,
        Ok(done) => Some(Finding {
            key: "sshare-mismatch".into(),
            severity: Severity::Critical,
            account: None,
            summary: audit::words::summary(done),
            evidence: String::new(),
            remedy: Vec::from_iter(audit::words::remedies(done, cluster).iter().map(AuditRemedy::on_one_line))
                .join(" "),
            command,
        }),
        Err(error) => Some(Finding {
            key: "sshare-unavailable".into(),
            severity: Severity::Warning,
            account: None,
            summary: "The figures could not be checked against sshare.".into(),
            evidence: error.cause.clone(),
            remedy: "See that sshare can reach this cluster from here.".into(),
            command,
        }),
    }
}

pub fn front(checked: &CheckedReport, datasets: &Datasets) -> Vec<Section> {
    let notes = checked.report.notes.iter().map(Block::note);
    let mut groups = findings::groups(&checked.findings);
    let since = |group: &[&Finding]| {
        group.iter().filter_map(|finding| checked.summary.findings.get(&finding.key)).map(|open| open.since).max()
    };
    groups.sort_by_key(|group| std::cmp::Reverse((since(group), group[0].severity)));
    let line = |group: &Vec<&Finding>| {
        let first = group[0];
        let likewise = (group.len() > 1).then(|| format!("Likewise {} more.", group.len() - 1));
        Item {
            href: Some(format!("{AUDIT}#{}", anchor(&first.key))),
            detail: likewise.unwrap_or_default(),
            ..item(first)
        }
    };
    let kinds = (groups.len() < checked.findings.len()).then(|| format!(", in {}", counted(groups.len(), "group")));
    let count = counted(checked.findings.len(), "finding") + &kinds.unwrap_or_default();
    let attention = match groups.len() {
        0 => Section::new(
            "What needs me today?",
            format!("No findings{}", findings::left_out(checked.accepted.len(), checked.report.snapshot.settings)),
        ),
        _ => Section::new("What needs me today?", count).with([
            Block::Items(groups.iter().take(MOST_LINES).map(line).collect()),
            Block::Links(vec![Link::new("Every finding, with its evidence and remedy", AUDIT)]),
        ]),
    };
    [Section::new("Can I trust it?", trust(checked)).with(notes), attention]
        .into_iter()
        .chain(news(checked, datasets))
        .collect()
}

/// Where on the audit page a group of findings stands, given the key of its first.
fn anchor(key: &str) -> String {
    format!("finding-{}", file_name(key))
}

fn item(finding: &Finding) -> Item {
    let severity = finding.severity.name();
    Item {
        tag: severity.into(),
        tone: severity,
        text: finding.summary.clone(),
        command: finding.command.clone(),
        ..Item::default()
    }
}

fn news(checked: &CheckedReport, datasets: &Datasets) -> Option<Section> {
    let (before, zone) = (checked.before.as_ref()?, checked.report.snapshot.cluster.zone);
    let turns = checked.summary.turns(Some(before)).into_iter().map(|(turn, _, open)| Item {
        tag: mail::tag(turn).to_lowercase(),
        tone: if turn == Turn::Cleared { "good" } else { open.severity.name() },
        text: open.summary.clone(),
        ..Item::default()
    });
    let moves = checked.summary.moves(before).into_iter().map(|(account, old, new)| Item {
        tag: "factor".into(),
        text: format!("{account} {} from {old:.2} to {new:.2}.", if new < old { "fell" } else { "rose" }),
        href: datasets.page_of(account),
        ..Item::default()
    });
    let edits = checked.report.changes.iter().filter(|change| change.time > before.at).count();
    let is_cut = checked.report.earlier_changes > 0 && edits == checked.report.changes.len();
    let text =
        format!("{}{} to shares, limits or QOS.", if is_cut { "At least " } else { "" }, counted(edits, "change"));
    let edits =
        (edits > 0).then(|| Item { tag: "settings".into(), text, href: Some(CHANGES.into()), ..Item::default() });
    let mut items: Vec<Item> = edits.into_iter().chain(turns).chain(moves).collect();
    let count = if items.is_empty() { "Nothing of note".into() } else { counted(items.len(), "thing") };
    let more =
        (items.len() > MOST_LINES).then(|| Block::Aside(format!("And {} more.", items.drain(MOST_LINES..).count())));
    let answer = format!("{count} since {}", before.at.spoken(zone));
    Some(Section::new("What changed since the last report?", answer).with([Block::Items(items)]).with(more))
}

/// The page with every finding, the audit and the reconciliation.
pub fn sections(checked: &CheckedReport, datasets: &mut Datasets) -> Vec<Section> {
    let sections = [
        all_findings(checked, datasets),
        accepted(checked),
        Some(agreement(checked, datasets)),
        reconciliation(checked, datasets),
    ];
    sections.into_iter().flatten().collect()
}

fn all_findings(checked: &CheckedReport, datasets: &mut Datasets) -> Option<Section> {
    if checked.findings.is_empty() {
        return None;
    }
    let mut blocks = Vec::new();
    for group in findings::groups(&checked.findings) {
        let first = group[0];
        let page = first.account.as_deref().and_then(|account| datasets.page_of(account));
        blocks.push(Block::Items(vec![Item {
            id: anchor(&first.key),
            href: page.filter(|_| first.kind() == "budget"),
            detail: format!("{} Remedy: {} Its key is {}.", first.evidence, first.remedy, first.key),
            ..item(first)
        }]));
        if group.len() > 1 {
            let others = Table::of(&group[1..])
                .text("account", "Account", |finding| finding.account.clone())
                .for_people("Likewise", |finding| &finding.summary)
                .for_people("Evidence", |finding| &finding.evidence)
                .for_people("Key", |finding| &finding.key);
            blocks.push(Block::Grid(Grid::of(others.build(), |account| datasets.page_of(account))));
        }
    }
    blocks.push(datasets.keep("findings", findings::table(&checked.findings, &checked.summary.cluster)));
    let section = Section::new("What needs attention?", counted(checked.findings.len(), "finding"));
    let hint = "To stop showing a finding, add its key to accepted_findings in the config file.";
    Some(section.with(blocks).with([Block::Aside(hint.into())]))
}

/// Only their keys, so that what was accepted long ago can still be found.
fn accepted(checked: &CheckedReport) -> Option<Section> {
    let keys = findings::some_of(checked.accepted.iter().map(|finding| finding.key.clone()));
    let answer = format!("The config file accepts {}", counted(checked.accepted.len(), "finding"));
    (!checked.accepted.is_empty()).then(|| Section::new("What is left out?", answer).with([Block::Aside(keys)]))
}

fn agreement(checked: &CheckedReport, datasets: &mut Datasets) -> Section {
    let (cluster, section) = (checked.report.snapshot.cluster, Section::new("Does it match sshare?", trust(checked)));
    match &checked.audit {
        Some(done) => section
            .with(audit::words::remedies(done, cluster).iter().map(|remedy| Block::Paragraph(remedy.on_one_line())))
            .with(datasets.show("audit", audit::words::table(done, cluster, false))),
        None if checked.report.origin == Origin::Slurm => section.with([Block::Aside(
            "sfair nightly checks wherever sshare is on PATH; sfair report takes a saved listing with --sshare.".into(),
        )]),
        None => Section { question: "Does it match the scheduler?", ..section },
    }
}

fn reconciliation(checked: &CheckedReport, datasets: &mut Datasets) -> Option<Section> {
    let (report, cluster) = (&checked.report, checked.report.snapshot.cluster);
    let reconciliation = report.reconciliation.as_ref()?;
    let summary = reconcile::words::summary(reconciliation, report.window);
    let comments = reconcile::words::commentary(reconciliation, cluster).into_iter();
    let window = reconcile::words::caption(reconciliation, &cluster.name, cluster.zone) + ".";
    Some(
        Section::new("Why do sacct and sreport differ?", summary)
            .with([Block::Aside(window)])
            .with(datasets.show("reconciliation", reconcile::words::table(reconciliation, &cluster.name)))
            .with(comments.map(Block::Aside)),
    )
}
