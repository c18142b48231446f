//! A backtest: summed up for people, and row by row as CSV or JSON.

use std::io::{self, Write};

use super::{Backtest, Contrast, Day, GroupLevel, NEAR_ZERO};
use crate::fairshare::shares::title;
use crate::model::association::Association;
use crate::model::tree::AssocIndex;
use crate::output::number::{counted, grouped, percent};
use crate::output::prose::{duration, listed};
use crate::output::table::{Cell, Format, Style, Table};

/// How many of those who rise, and of those who fall, are named.
const NAMED: usize = 5;

pub const REPLAY: &str = "This replays the jobs that ran; it does not reschedule them. Under other\n\
    priorities, jobs would have started at other times.";

fn association<'a>(backtest: &Backtest<'a>, assoc: AssocIndex) -> &'a Association {
    backtest.cluster.roster.latest(assoc)
}

/// `Backtest on elbe: 12 days, from 1 March 2026 00:00 CET to 12 March 2026 00:00 CET`
pub fn caption(backtest: &Backtest) -> String {
    let times = [backtest.days.first(), backtest.days.last()].into_iter().flatten();
    let ends: Vec<String> = times.map(|day| day.at.spoken(backtest.cluster.zone)).collect();
    format!(
        "Backtest on {}: {}, from {}{}",
        backtest.cluster.name,
        counted(backtest.days.len(), "day"),
        ends.join(" to "),
        backtest
            .days
            .iter()
            .map(|day| crate::engine::pbs::estimate_mark(backtest.cluster, day.at))
            .max()
            .unwrap_or_default()
    )
}

/// A formula's name, with its half-life where several are compared.
pub fn label(backtests: &[Backtest], backtest: &Backtest, formula: usize) -> String {
    let name = backtest.formulas[formula].name();
    match backtest.cluster.settings.last().value.half_life {
        _ if backtests.len() == 1 => name.into(),
        0 => format!("{name} (no decay)"),
        seconds => format!("{name} ({})", duration(seconds.into())),
    }
}

/// How much each formula's factors jump, and how well they tell users apart.
pub fn steadiness<'a>(backtests: &'a [Backtest]) -> Table<'a> {
    let mut rows = Vec::new();
    for backtest in backtests {
        for formula in 0..backtest.formulas.len() {
            rows.push((backtest, formula, backtest.steadiness(formula)));
        }
    }
    let fixed = |number: f64, decimals: usize| format!("{number:.decimals$}");
    Table::of(rows)
        .text("formula", "Formula", |(backtest, formula, _)| label(backtests, backtest, *formula))
        .number("mean", "Mean factor", Style::Amount, move |(.., found)| found.as_ref().map(|it| fixed(it.mean, 3)))
        .number("near_zero", &format!("Below {NEAR_ZERO}"), Style::Amount, |(.., found)| {
            found.as_ref().map(|it| percent(it.near_zero))
        })
        .number("mean_jump", "Mean daily jump", Style::Amount, move |(.., found)| {
            found.as_ref().map(|it| fixed(it.mean_jump, 4))
        })
        .number("tied", "Tied", Style::Amount, |(.., found)| found.as_ref().map(|it| percent(it.tied)))
        .number("mean_move", "Daily move in place", Style::Amount, move |(.., found)| {
            found.as_ref().map(|it| fixed(it.mean_move, 4))
        })
        .text("largest_jump", "Largest jump", |(backtest, _, found)| match found.as_ref().map(|it| it.largest_jump) {
            None => "no user has a factor".into(),
            Some(None) => "none".into(),
            Some(Some(jump)) => {
                let Association { user, account, .. } = association(backtest, jump.assoc);
                format!("{:+.3}, {user} ({account}) on {}", jump.change, jump.at.date(backtest.cluster.zone))
            }
        })
        .build()
}

/// Who rises and who falls, under a sentence that counts them.
pub fn shifts<'a>(backtest: &'a Backtest, contrast: &'a Contrast, level: GroupLevel) -> (String, Option<Table<'a>>) {
    let Contrast { what, headings, shifts } = contrast;
    let (noun, heading) = if level == GroupLevel::User { ("user", "User") } else { ("account", "Account") };
    let rises = &shifts[..shifts.partition_point(|shift| shift.rise() > 0.0)];
    let falls = &shifts[shifts.partition_point(|shift| shift.rise() >= 0.0)..];
    let stays = shifts.len() - rises.len() - falls.len();
    if shifts.is_empty() {
        return (format!("{what}: no user has a factor in both, so no places can be compared."), None);
    } else if stays == shifts.len() {
        return (format!("{what}: no {noun} rises or falls in the order of users."), None);
    }
    let count = |count: usize, noun: &str, verb: &str| {
        let who = if noun.is_empty() { grouped(count as f64, 0) } else { counted(count, noun) };
        format!("{who} {verb}{}", if count == 1 { "s" } else { "" })
    };
    let mut counts = vec![count(rises.len(), noun, "rise"), count(falls.len(), "", "fall")];
    counts.extend((stays > 0).then(|| count(stays, "", "stay")));
    let whose = if level == GroupLevel::User { "their mean place" } else { "the mean place of their users" };
    let most = if rises.len().max(falls.len()) > NAMED { " These move most." } else { "" };
    let sentence = format!("{what}: {}, by {whose} from 0 (last) to 1 (first).{most}", listed(&counts));

    let table = Table::of(rises.iter().take(NAMED).chain(&falls[falls.len().saturating_sub(NAMED)..]))
        .text(noun, heading, |shift| title(association(backtest, shift.group)))
        .number("before", &headings[0], Style::ShortFactor, |shift| shift.before)
        .number("after", &headings[1], Style::ShortFactor, |shift| shift.after)
        .number("change", "Change", Style::Amount, |shift| format!("{:+.3}", shift.rise()));
    (sentence, Some(table.build()))
}

/// One row for each half-life, day, association and formula.
pub fn write_rows(backtests: &[Backtest], format: Format, out: &mut impl Write) -> io::Result<()> {
    let days: Vec<(&Backtest, &Day)> =
        backtests.iter().flat_map(|backtest| backtest.days.iter().map(move |day| (backtest, day))).collect();
    Table::write_in_parts(&days, |&(backtest, day)| rows_of_day(backtest, day), format, out)
}

fn rows_of_day<'a>(backtest: &'a Backtest, day: &'a Day) -> Table<'a> {
    let (cluster, formulas) = (backtest.cluster, 0..backtest.formulas.len());
    let places: Vec<_> = formulas.clone().map(|formula| backtest.places(day, formula)).collect();
    let mut rows = Vec::new();
    for &assoc in &day.assocs {
        rows.extend(formulas.clone().map(|formula| (assoc, formula, places[formula][assoc])));
    }
    let time = Cell::from(&*Cell::time(day.at, cluster.zone).exact());
    let half_life = cluster.settings.at(day.at).half_life;
    Table::of(rows)
        .data("time", move |_| time.clone())
        .data("account", |&(assoc, ..)| &association(backtest, assoc).account)
        .data("user", |&(assoc, ..)| &association(backtest, assoc).user)
        .data("partition", |&(assoc, ..)| &association(backtest, assoc).partition)
        .data("formula", |&(_, formula, _)| backtest.formulas[formula].name())
        .data("fairshare", |&(assoc, formula, _)| day.factor(formula, assoc))
        .data("cluster", |_| &cluster.name)
        .data("place", |(.., place)| place.map(|place| place.place))
        .data("tied", |(.., place)| place.map(|place| place.tied))
        .data("half_life_seconds", move |_| half_life)
        .build()
}
