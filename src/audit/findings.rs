//! A list of findings: as rows, or summed up for people.

use foldhash::HashMap;

use crate::model::finding::Finding;
use crate::model::settings::Settings;
use crate::output::number::grouped;
use crate::output::prose::{listed, wrap};
use crate::output::table::Table;

/// More subjects than this are only counted.
const MOST_NAMED: usize = 6;

/// A row for each finding.
pub fn table<'a>(findings: &'a [Finding], cluster: &str) -> Table<'a> {
    Table::of(findings)
        .text("severity", "Severity", |finding| finding.severity.name())
        .text("finding", "Finding", |finding| finding.kind().to_owned())
        .text("account", "Account", |finding| finding.account.clone().unwrap_or_default())
        .text("summary", "Summary", |finding| finding.summary.clone())
        .data("evidence", |finding| finding.evidence.clone())
        .data("remedy", |finding| finding.remedy.clone())
        .data("command", |finding| finding.command.clone())
        .data("key", |finding| finding.key.clone())
        .build()
        .of_cluster(cluster)
}

/// The end of a sentence which says that there are no findings: what it does not cover.
pub fn left_out(accepted: usize, settings: &Settings) -> String {
    let mut text = String::new();
    if accepted > 0 {
        text += &format!(", beside {} that the config file accepts", grouped(accepted as f64, 0));
    }
    if settings.assumed {
        text += ", but limits and weights were not checked, for want of the cluster's settings";
    }
    text
}

/// The findings that share a kind, a severity and a remedy, the gravest group first.
pub fn groups(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut places = HashMap::default();
    for finding in findings {
        let place = *places.entry((finding.kind(), finding.severity, &finding.remedy)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(finding);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group[0].severity));
    groups
}

/// A paragraph for each group: its first finding in full, and the others by name.
pub fn digest(findings: &[Finding]) -> String {
    let paragraph = |group: Vec<&Finding>| {
        let (first, others) = (group[0], &group[1..]);
        let names = some_of(others.iter().map(|other| subject(other)));
        let likewise = if others.is_empty() { String::new() } else { format!(" Likewise {names}.") };
        let body =
            [format!("{}{likewise}", first.evidence), format!("Remedy: {}", first.remedy)].map(|text| wrap(&text));
        let command = first.command.iter().map(|command| format!("$ {command}"));
        let body = textwrap::indent(&body.into_iter().chain(command).collect::<Vec<_>>().join("\n"), "  ");
        format!("{}\n{body}", wrap(&format!("{}: {}", first.severity.name().to_uppercase(), first.summary)))
    };
    groups(findings).into_iter().map(paragraph).collect::<Vec<_>>().join("\n\n")
}

/// `a, b and c`, or the first few and `494 more`.
pub fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
    let more = more.map(|more| format!("{} more", grouped(more as f64, 0)));
    listed(&names.take(MOST_NAMED).chain(more).collect::<Vec<_>>())
}

fn subject(finding: &Finding) -> String {
    finding
        .key
        .split_once('/')
        .map_or(finding.key.clone(), |(_, subject)| subject.replacen("qos:", "QOS ", 1).replacen(':', " ", 1))
}
