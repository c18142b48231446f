//! The few lines that cron mails after a night with news.

use super::news::{Summary, Turn};
use crate::model::cluster::Cluster;
use crate::model::finding::{Finding, Severity};
use crate::output::number::{counted, grouped};

/// More findings of one kind than this are only counted; the report has them all.
const MOST_OF_A_KIND: usize = 3;
const WIDTH: usize = 78;

/// Something that happened tonight, other than a change in the findings.
pub struct MailEvent {
    pub tag: &'static str,
    pub text: String,
}

impl MailEvent {
    pub fn note(text: String) -> Self {
        Self { tag: "NOTE", text }
    }
}

pub struct Night<'a> {
    pub cluster: &'a Cluster,
    pub findings: &'a [Finding],
    pub summary: &'a Summary,
    /// What has been mailed before.
    pub told: Option<&'a Summary>,
    pub events: &'a [MailEvent],
    /// A sentence on the agreement with the scheduler.
    pub trust: &'a str,
    /// Where the report is.
    pub address: &'a str,
}

/// `None` on a night with nothing new.
pub fn mail(night: &Night) -> Option<String> {
    let turns = night.summary.turns(night.told);
    if turns.is_empty() && night.events.is_empty() {
        return None;
    }
    let count = |wanted: Turn| turns.iter().filter(|(turn, ..)| *turn == wanted).count();
    let mut lines = vec![headline(night, [Turn::New, Turn::Worse, Turn::Cleared].map(count))];
    let kind = |key: &str| key.split('/').next().unwrap_or_default().to_owned();
    for alike in turns.chunk_by(|a, b| (a.0, kind(a.1)) == (b.0, kind(b.1))) {
        let tag = tag(alike[0].0);
        for (place, &(turn, key, open)) in alike.iter().take(MOST_OF_A_KIND).enumerate() {
            let finding = night.findings.iter().find(|finding| finding.key == key);
            let evidence = finding
                .filter(|finding| place == 0 || finding.severity == Severity::Critical)
                .map_or("", |finding| &finding.evidence);
            let text = if turn == Turn::Cleared {
                format!("No longer so: {}", open.summary)
            } else {
                format!("{} {evidence}", open.summary)
            };
            lines.push(tagged(tag, &text));
        }
        if alike.len() > MOST_OF_A_KIND {
            lines.push(tagged(
                tag,
                &format!("And {} more of this kind.", grouped((alike.len() - MOST_OF_A_KIND) as f64, 0)),
            ));
        }
        // A command is never wrapped, so that it can be copied.
        let first = night.findings.iter().find(|finding| finding.key == alike[0].1);
        lines.extend(first.and_then(|finding| finding.command.as_ref()).map(|command| format!("{:8}{command}", "")));
    }
    lines.extend(night.events.iter().map(|event| tagged(event.tag, &event.text)));
    let older = night.summary.findings.len() - count(Turn::New) - count(Turn::Worse);
    let still_open =
        if older == 0 { String::new() } else { format!(" {} still open.", counted(older, "older finding")) };
    lines.push(textwrap::fill(&format!("{}{still_open}", night.trust), WIDTH));
    lines.push(night.address.into());
    Some(lines.join("\n"))
}

fn headline(night: &Night, [new, worse, cleared]: [usize; 3]) -> String {
    let parts = [
        (new, counted(new, "new finding")),
        (worse, format!("{worse} worse")),
        (cleared, format!("{cleared} cleared")),
    ];
    let parts: Vec<String> = parts.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).collect();
    let news = if parts.is_empty() { "no new finding".into() } else { parts.join(", ") };
    format!(
        "{}: {news} (data to {})",
        night.cluster.name,
        night.cluster.as_of.local(night.cluster.zone).format("%-d %b %H:%M")
    )
}

pub fn tag(turn: Turn) -> &'static str {
    match turn {
        Turn::New => "NEW",
        Turn::Worse => "WORSE",
        Turn::Cleared => "CLEARED",
    }
}

pub fn tagged(tag: &str, text: &str) -> String {
    let first = format!("{tag:8}");
    let options = textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent("        ").break_words(false);
    textwrap::fill(text.trim(), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}
