//! What each term of the priority does to the order of the queue, and findings on the weights.

use super::{term_name, whole};
use crate::model::finding::{Finding, Severity};
use crate::output::number::{amount, counted, percent};
use crate::output::table::{Style, Table};
use crate::policy::multifactor::Term;
use crate::queue::waits::weights::{Influence, Influences};

/// The key of the term's weight in slurm.conf.
fn key(term: Term) -> String {
    let name = match term {
        Term::Age => "Age",
        Term::Association => "Assoc",
        Term::Fairshare => "Fairshare",
        Term::Size => "JobSize",
        Term::Partition => "Partition",
        Term::Qos => "QOS",
        Term::Tres => "TRES",
        Term::Nice | Term::Unexplained => return term.name().into(),
    };
    format!("PriorityWeight{name}")
}

pub fn names(influences: &Influences) -> Vec<String> {
    influences.terms.iter().map(|one| term_name(one.term).into()).collect()
}

pub fn answer(influences: &Influences) -> String {
    match influences.terms.first().filter(|one| one.gap > 0.0) {
        Some(one) => {
            format!("{} of the spread of priorities comes from {}", percent(one.of_spread), term_name(one.term))
        }
        None => "Waiting jobs had equal priorities, so they went in order of submission".into(),
    }
}

pub fn table(influences: &Influences) -> Table<'_> {
    Table::of(&influences.terms)
        .text("term", "Term", |one| one.term.name())
        .number("weight", "Weight", Style::Amount, |one| one.weight)
        .number("mean_gap", "Mean gap in points", Style::Amount, |one| one.gap)
        .number("spread_percent", "Of the spread", Style::Percent, |one| 100.0 * one.of_spread)
        .number("decided_percent", "Pairs that it decides", Style::Percent, |one| 100.0 * one.decides)
        .build()
}

pub fn findings(influences: &Influences) -> Vec<Finding> {
    let among = format!("Among {} that competed lately", counted(influences.jobs, "job"));
    let setting = |one: &Influence| {
        let is = if one.term == Term::Tres { "adds up to" } else { "is" };
        format!("{} {is} {}.", key(one.term), amount(one.weight.unwrap_or_default()))
    };
    let trial = |one: &Influence, factor: f64| {
        let weight = one.weight.filter(|_| one.term != Term::Tres && one.gap > 0.0)? * factor;
        Some(format!("sfair simulate --set {}={:.0}", key(one.term), weight.min(u32::MAX.into())))
    };
    let idle = |one: &Influence| Finding {
        key: format!("idle-weight/{}", one.term.name()),
        severity: Severity::Notice,
        account: None,
        summary: format!("The {} weight decides nothing in the queue.", term_name(one.term)),
        evidence: match one.gap > 0.0 {
            true => format!(
                "{} {among}, it set two jobs {} points apart on average, and decided the order of {} of {} pairs.",
                setting(one),
                amount(one.gap),
                whole((one.decides * influences.pairs as f64).round() as i64),
                whole(influences.pairs as i64)
            ),
            false => format!("{} {among}, any two that waited for the same nodes had the same factor.", setting(one)),
        },
        remedy: "If it is meant to matter, raise the weight or spread its factors. Otherwise set it to 0.".into(),
        command: trial(one, 10.0),
    };
    let fairshare = influences.terms.iter().find(|one| one.term == Term::Fairshare).map_or(0.0, |one| one.gap);
    let drowning = |one: &Influence| Finding {
        key: format!("drowned-fairshare/{}", one.term.name()),
        severity: Severity::Warning,
        account: None,
        summary: format!(
            "The {} weight drowns fairshare, so shares do little to order the queue.",
            term_name(one.term)
        ),
        evidence: format!(
            "{} {among}, it set two jobs {} points apart on average, and fairshare only {}.",
            setting(one),
            amount(one.gap),
            amount(fairshare)
        ),
        remedy: "Unless that is meant, lower that weight or raise PriorityWeightFairshare.".into(),
        command: trial(one, fairshare / one.gap),
    };
    influences.drowning.iter().map(drowning).chain(influences.idle.iter().map(idle)).collect()
}
