//! Explanations as prose that can be pasted into a ticket: the answer first, then why, then what would change it.

mod cause;
mod headline;
pub mod job;
pub mod json;
mod outlook;
mod phrases;
mod versus;

use self::phrases::{Words, span};
use super::versus::UserVersus;
use super::{Explainer, Explanation};
use crate::fairshare::shares;
use crate::model::tree::AssocIndex;
use crate::output::number::percent;
use crate::output::prose::{Voice, grid, listed, wrap};
use crate::output::table::{Style, Table};
use crate::policy::formula::definition::{Basis, FairshareResult};

/// One sentence: the factor, and where that stands.
pub fn summary(explanation: &Explanation) -> String {
    let words = Words::new(explanation, Voice::Open);
    phrases::sentences([headline::in_force(&words), headline::factor(&words)])
}

/// The whole explanation, unwrapped and without a heading.
pub fn paragraphs(explanation: &Explanation, voice: Voice) -> Vec<String> {
    let words = Words::new(explanation, voice);
    opening(&words).into_iter().chain(closing(&words)).filter(|paragraph| !paragraph.is_empty()).collect()
}

/// The factor and what decides it, without the jobs or the outlook.
pub fn in_brief(explanation: &Explanation, voice: Voice) -> Vec<String> {
    let words = Words::new(explanation, voice);
    let paragraphs = [headline::in_force(&words), headline::factor(&words), cause::paragraph(&words)];
    paragraphs.map(|paragraph| phrases::sentences([paragraph])).into_iter().filter(|text| !text.is_empty()).collect()
}

/// The paragraphs above the table of levels. Any of them can be empty.
fn opening(words: &Words) -> [String; 3] {
    [headline::in_force(words), headline::paragraph(words), cause::paragraph(words)]
}

/// Those below it.
fn closing(words: &Words) -> [String; 2] {
    [cause::jobs(words), outlook::paragraph(words)]
}

/// What `voice` calls the association of each of the explanation's `levels`.
pub fn level_names(explanation: &Explanation, voice: Voice) -> Vec<String> {
    let words = Words::new(explanation, voice);
    explanation.levels.iter().map(|level| words.name(level.assoc)).collect()
}

/// `u11 (cfd, partition gpu)`, or an account's name.
pub fn title(explainer: &Explainer, assoc: AssocIndex) -> String {
    shares::title(explainer.tree().association(assoc))
}

/// `SUBJECT on elbe, as of 3 March 2026 12:00 CET`
pub fn heading(explainer: &Explainer, subject: &str) -> String {
    let cluster = explainer.snapshot.cluster;
    let (at, mark) = (explainer.snapshot.at, crate::engine::pbs::estimate_mark(cluster, explainer.snapshot.at));
    format!("{subject} on {}, as of {}{mark}", cluster.name, at.spoken(cluster.zone))
}

/// The text for one association, or for each of a user's several under a table of them all.
pub fn ticket(explanations: &[Explanation], voice: Voice) -> String {
    if let [only] = explanations {
        return body(only, voice);
    }
    let table = Table::of(explanations)
        .for_people("Association", |one| title(one.explainer, one.assoc))
        .number("", "FairShare", Style::Factor, |one| one.fairshare)
        .for_people("", |one| one.association().is_default.then_some("default account"));
    let intro = format!(
        "You have {} associations, each with a fairshare of its own. A job gets that of the account and partition \
         that it is submitted to.",
        explanations.len()
    );
    let section = |one: &Explanation| format!("== {} ==\n\n{}", title(one.explainer, one.assoc), body(one, voice));
    let overview = [wrap(&intro), grid(table.build())];
    joined(overview.into_iter().chain(explanations.iter().map(section)))
}

/// The text for two users: who goes first, and why. `unused` are their other associations.
pub fn comparison(explanation: &Explanation, versus: &UserVersus, unused: &[AssocIndex]) -> String {
    let words = Words::new(explanation, Voice::Open);
    let rest =
        [cause::paragraph(&words), cause::jobs(&words), outlook::paragraph(&words), also(words.explainer, unused)];
    joined(versus::blocks(&words, versus).into_iter().chain(rest.iter().map(|paragraph| wrap(paragraph))))
}

/// Sets a what-if against the standings that the cluster really has.
pub fn as_it_is(explanation: &Explanation, actual: &[FairshareResult]) -> String {
    let (explainer, assoc) = (explanation.explainer, explanation.assoc);
    let factor = explainer.spread(actual, assoc).map_or("none".into(), |factors| span(factors, 6));
    format!(
        "As things are, {} has a fairshare of {factor}. What follows replays the jobs that ran.",
        title(explainer, assoc)
    )
}

fn also(explainer: &Explainer, unused: &[AssocIndex]) -> String {
    let one = |&assoc: &AssocIndex| {
        let factor = explainer.results[assoc].fairshare.map_or("none".into(), |factor| format!("{factor:.6}"));
        format!("{} has {factor}", title(explainer, assoc))
    };
    let all: Vec<String> = unused.iter().map(one).collect();
    if all.is_empty() {
        String::new()
    } else {
        format!("Other associations have their own fairshare: {}.", listed(&all))
    }
}

fn body(explanation: &Explanation, voice: Voice) -> String {
    let (words, wrapped) = (Words::new(explanation, voice), |paragraph: String| wrap(&paragraph));
    let contested = explanation.levels.iter().filter(|level| level.share.is_some()).count();
    let table = (contested > 1 && words.explainer.basis.weighs_shares()).then(|| grid(levels(&words)));
    joined(opening(&words).map(wrapped).into_iter().chain(table).chain(closing(&words).map(wrapped)))
}

fn levels<'a>(words: &'a Words) -> Table<'a> {
    Table::of(&words.it.levels)
        .for_people("Level", |level| words.name(level.assoc))
        .for_people("Within", |level| words.name(level.within))
        .number("", "Share", Style::Amount, |level| level.share.map_or("parent".into(), percent))
        .number("", "Usage", Style::Amount, |level| percent(level.usage))
        .number("", "Places lost", Style::Amount, |level| level.ahead)
        .shown_if(words.explainer.basis == Basis::Rank)
        .build()
}

fn joined(blocks: impl IntoIterator<Item = String>) -> String {
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}
