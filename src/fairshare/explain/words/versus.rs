//! Two users: who goes first, and where in the tree that is settled.

use std::cmp::Ordering;

use super::headline::{effect, in_force, in_use, place, unknown};
use super::phrases::{Words, part, sentences};
use crate::fairshare::explain::levels::TreeLevel;
use crate::fairshare::explain::versus::UserVersus;
use crate::fairshare::exported;
use crate::model::tree::Tree;
use crate::model::units::Seconds;
use crate::output::number::{counted, grouped};
use crate::output::prose::{grid, wrap};
use crate::output::table::{Style, Table};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::Basis;

/// Wrapped paragraphs and a table.
pub(super) fn blocks(words: &Words, versus: &UserVersus) -> Vec<String> {
    let answer = [verdict(words, versus), in_use(words), effect(words), overtaking(words, versus)];
    let mut blocks = vec![wrap(&sentences(answer))];
    if let Some(it) = &words.explainer.in_force {
        let theirs = exported::words::versus(it, [words.it.assoc, versus.other], &other(words, versus));
        blocks.insert(0, wrap(&sentences([in_force(words), theirs.unwrap_or_default()])));
    }
    if words.explainer.basis.weighs_shares() {
        blocks.extend([wrap(&parting(words, versus)), grid(table(words, versus)), wrap(&reason(words, versus))]);
        if words.explainer.formula == Formula::PBS {
            blocks.push(wrap(&pbs_order(words, versus)));
        }
    } else if !words.explainer.lacks_capacity {
        blocks.push(wrap("This formula rates each account by itself, wherever it is in the tree."));
    }
    blocks
}

/// What really happened in the queue, which is often what the question is about.
fn overtaking(words: &Words, versus: &UserVersus) -> String {
    let Some(found) = &versus.overtaking else { return String::new() };
    let (since, other) = (words.date(found.since), other(words, versus));
    let Some(latest) = found.latest else {
        return format!("Since {since}, no job of {other} has started while one of yours waited.");
    };
    let (jobs, have) = (counted(found.runs, "job"), if found.runs == 1 { "has" } else { "have" });
    let despite = match versus.order {
        Some(Ordering::Less) => "",
        _ => " A job can go first by fitting a gap, by using another partition, or while yours is at a limit.",
    };
    format!(
        "Since {since}, {jobs} of {other} {have} started while one of yours waited, most recently job {} on \
         {}.{despite}",
        latest.job_id,
        words.date(latest.time)
    )
}

/// Without a `job_sort_formula`, PBS does not use the factor at all.
fn pbs_order(words: &Words, versus: &UserVersus) -> String {
    let first = match versus.leader {
        Some(0) => "puts you first".into(),
        Some(_) => format!("puts {} first", other(words, versus)),
        None => "leaves it to the levels below, if there are any".into(),
    };
    format!(
        "PBS's own order uses the factor only in a job_sort_formula. Otherwise it looks at this level alone, \
         which {first}."
    )
}

/// The other user's name, with the account if it is the asker's name too.
fn other(words: &Words, versus: &UserVersus) -> String {
    let is_namesake = words.name(versus.other) == words.name(words.it.assoc);
    if is_namesake {
        crate::fairshare::explain::words::title(words.explainer, versus.other)
    } else {
        words.name(versus.other)
    }
}

fn member(words: &Words, versus: &UserVersus, level: &TreeLevel) -> String {
    if level.assoc == versus.other { other(words, versus) } else { words.name(level.assoc) }
}

fn verdict(words: &Words, versus: &UserVersus) -> String {
    if words.explainer.lacks_capacity {
        return unknown(words);
    }
    let other = other(words, versus);
    let (Some(order), Some([own, _]), Some(theirs)) = (versus.order, words.it.places, versus.place) else {
        let who = if words.it.fairshare.is_none() { "you" } else { &other };
        return format!(
            "The {} formula gives {who} no fairshare, so it puts neither first.",
            words.explainer.formula.name()
        );
    };
    let under =
        words.explainer.configured.as_ref().map(|_| format!(" under the {} formula", words.explainer.formula.name()));
    let under = under.unwrap_or_default();
    let first = match order {
        Ordering::Greater => format!("{other} does not go before you{under}: you are ahead."),
        Ordering::Equal => format!("{other} does not go before you{under}: you have the same fairshare."),
        Ordering::Less => format!("{other} is ahead of you in fairshare{under}."),
    };
    let (everyone, mine) = (grouped(words.explainer.users_of(Tree::ROOT).len() as f64, 0), own.fairshare);
    let (own_place, their_place) = (place(own), place(theirs));
    match order {
        Ordering::Equal => format!("{first} Both are {own_place} of {everyone} (fairshare {mine:.6})."),
        _ => format!(
            "{first} You are {own_place} of {everyone} (fairshare {mine:.6}); {other} is {their_place} ({:.6}).",
            theirs.fairshare
        ),
    }
}

fn parting(words: &Words, versus: &UserVersus) -> String {
    let mut place = words.within(versus.ancestor);
    if versus.fork[0].within != versus.ancestor {
        place += &format!(", whose members compete directly {}", words.within(versus.fork[0].within));
    }
    if versus.ancestor == Tree::ROOT {
        place += " (root)";
    }
    let decides = match versus.fork.map(|level| words.explainer.tree().association(level.assoc).is_user()) {
        _ if versus.fork.iter().any(|level| level.share.is_none()) => "",
        [true, true] => "Your own shares and usage decide this. ",
        [false, false] if words.explainer.basis == Basis::Rank => "Your accounts decide this, not your own usage. ",
        _ => "",
    };
    format!("{decides}The two of you are compared {place}:")
}

fn table<'a>(words: &'a Words, versus: &'a UserVersus) -> Table<'a> {
    Table::of(&versus.fork)
        .for_people("Who", |level| member(words, versus, level))
        .number("", "Share", Style::Amount, |level| level.share.map_or("parent".into(), part))
        .number("", "Usage", Style::Amount, |level| part(level.usage))
        .for_people("", |level| match level.multiple() {
            None => "uses the shares of the account",
            Some(f64::INFINITY) => "no shares",
            Some(0.0) => "no usage",
            Some(multiple) if multiple > 1.0 => "over the share",
            Some(_) => "within the share",
        })
        .build()
}

fn reason(words: &Words, versus: &UserVersus) -> String {
    let is_ranked = words.explainer.basis == Basis::Rank;
    let ahead = match versus.order {
        Some(Ordering::Greater) => 0,
        Some(Ordering::Less) => 1,
        _ if versus.fork.iter().all(|level| level.share.is_none()) => {
            return "You both draw on the same shares, so whose jobs they were makes no difference.".into();
        }
        _ if versus.leader.is_none() => return "Both have used the same part of their share.".into(),
        _ if words.it.fairshare == Some(0.0) => {
            return "Both factors are 0, so the difference counts for nothing.".into();
        }
        _ => return "The factors come out the same despite that difference.".into(),
    };
    let (first, second) = (&versus.fork[ahead], &versus.fork[1 - ahead]);
    let name = |level: &TreeLevel| if words.is_you(level.assoc) { "you".into() } else { member(words, versus, level) };
    let has = |level: &TreeLevel| format!("{} {}", name(level), if words.is_you(level.assoc) { "have" } else { "has" });
    let its = |level: &TreeLevel| match words.explainer.tree().association(level.assoc).is_user() {
        true if !words.is_you(level.assoc) => "their",
        _ => words.its(level.assoc),
    };
    let text = match versus.leader {
        None if is_ranked && first.is_tied => {
            "The two are exactly level, and Slurm's order of such accounts is arbitrary."
        }
        None if is_ranked => {
            "The two are level, and Fair Tree then takes users before accounts, and one account at a time."
        }
        _ if second.share == Some(0.0) && first.share != Some(0.0) => {
            &format!("{} no shares. Whoever has none comes last, whatever their usage.", has(second))
        }
        _ if first.share.is_none() && is_ranked => {
            let uses = words.does(first.assoc, ["use", "uses"]);
            &format!("{uses} the account's own shares, and that ranks first within the account.")
        }
        _ if first.share.is_none() || second.share.is_none() => {
            "A user on the account's own shares gets the account's factor, while the other's own usage counts too."
        }
        Some(leader) if leader == ahead => {
            let less = format!("{} used less of {} share than {}", has(first), its(first), name(second));
            let swap =
                |lead| format!(" The lead is {}, and the order changes if it closes.", words.hours(Seconds(lead)));
            let swap = versus.lead.filter(|_| is_ranked).map(swap).unwrap_or_default();
            &format!("{less}, and so {} first.{swap}", if words.is_you(first.assoc) { "go" } else { "goes" })
        }
        _ => {
            "That level alone would not give this order. Under this formula every level counts, and so does the size \
             of each share: together they outweigh it."
        }
    };
    sentences([text.to_owned()])
}
