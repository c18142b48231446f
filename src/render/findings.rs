//! A list of findings: as rows, or summed up for people.

use super::number::grouped;
use super::prose::{listed, wrap};
use super::table::{Cell, Column, Table};
use crate::model::finding::Finding;

/// More subjects than this are only counted.
const MOST_NAMED: usize = 6;

/// A row for each finding.
pub fn table<'a>(findings: &'a [Finding], cluster: &str) -> Table<'a> {
    let columns = vec![
        Column::text("severity", "Severity"),
        Column::text("finding", "Finding"),
        Column::text("account", "Account"),
        Column::text("summary", "Summary"),
        Column::data("evidence"),
        Column::data("remedy"),
        Column::data("command"),
        Column::data("key"),
    ];
    let row = |finding: &Finding| {
        let Finding { key, severity, account, summary, evidence, remedy, command } = finding;
        let texts =
            [severity.name(), finding.kind(), account.as_deref().unwrap_or_default(), summary, evidence, remedy];
        texts.into_iter().map(Cell::from).chain([command.as_deref().into(), key.as_str().into()]).collect()
    };
    Table::new(columns, findings.iter().map(row)).of_cluster(cluster)
}

/// The findings that share a kind, a severity and a remedy, the gravest group first.
pub fn groups(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let is_like = |other: &Finding| {
            (other.kind(), other.severity, &other.remedy) == (finding.kind(), finding.severity, &finding.remedy)
        };
        match groups.iter_mut().find(|group| is_like(group[0])) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group[0].severity));
    groups
}

/// A paragraph for each group: its first finding in full, and the others by name.
pub fn digest(findings: &[Finding]) -> String {
    let paragraph = |group: Vec<&Finding>| {
        let (first, others) = (group[0], &group[1..]);
        let mut names: Vec<String> = others.iter().take(MOST_NAMED).map(|other| subject(other)).collect();
        names.extend(
            (others.len() > MOST_NAMED).then(|| format!("{} more", grouped((others.len() - MOST_NAMED) as f64, 0))),
        );
        let likewise = if others.is_empty() { String::new() } else { format!(" Likewise {}.", listed(&names)) };
        let body =
            [format!("{}{likewise}", first.evidence), format!("Remedy: {}", first.remedy)].map(|text| wrap(&text));
        let command = first.command.iter().map(|command| format!("$ {command}"));
        let body = textwrap::indent(&body.into_iter().chain(command).collect::<Vec<_>>().join("\n"), "  ");
        format!("{}\n{body}", wrap(&format!("{}: {}", first.severity.name().to_uppercase(), first.summary)))
    };
    groups(findings).into_iter().map(paragraph).collect::<Vec<_>>().join("\n\n")
}

fn subject(finding: &Finding) -> String {
    finding
        .key
        .split_once('/')
        .map_or(finding.key.clone(), |(_, subject)| subject.replacen("qos:", "QOS ", 1).replacen(':', " ", 1))
}
