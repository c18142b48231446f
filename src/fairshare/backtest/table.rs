//! A backtest: summed up for people, and row by row as CSV or JSON.

use std::io::{self, Write};

use super::{Backtest, GroupLevel, NEAR_ZERO, Shift};
use crate::model::association::Association;
use crate::model::tree::AssocIndex;
use crate::output::number::{counted, grouped, percent};
use crate::output::prose::{duration, listed};
use crate::output::table::{Cell, Column, Format, Style, Table};

const COLUMNS: [&str; 10] =
    ["time", "account", "user", "partition", "formula", "fairshare", "cluster", "place", "tied", "half_life_seconds"];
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
        "Backtest on {}: {}, from {}",
        backtest.cluster.name,
        counted(backtest.days.len(), "day"),
        ends.join(" to ")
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
pub fn steadiness(backtests: &[Backtest]) -> Table<'static> {
    let columns = vec![
        Column::text("formula", "Formula"),
        Column::new("mean", "Mean factor", Style::Amount),
        Column::new("near_zero", &format!("Below {NEAR_ZERO}"), Style::Amount),
        Column::new("mean_jump", "Mean daily jump", Style::Amount),
        Column::new("tied", "Tied", Style::Amount),
        Column::new("mean_move", "Daily move in place", Style::Amount),
        Column::text("largest_jump", "Largest jump"),
    ];
    let mut rows = Vec::new();
    for backtest in backtests {
        for formula in 0..backtest.formulas.len() {
            let mut cells = vec![label(backtests, backtest, formula).into()];
            cells.extend(steadiness_texts(backtest, formula).map(Cell::from));
            rows.push(cells);
        }
    }
    Table::new(columns, rows)
}

fn steadiness_texts(backtest: &Backtest, formula: usize) -> [String; 6] {
    let Some(found) = backtest.steadiness(formula) else {
        return ["", "", "", "", "", "no user has a factor"].map(String::from);
    };
    let largest = found.largest_jump.map_or("none".into(), |jump| {
        let Association { user, account, .. } = association(backtest, jump.assoc);
        format!("{:+.3}, {user} ({account}) on {}", jump.change, jump.at.date(backtest.cluster.zone))
    });
    [
        format!("{:.3}", found.mean),
        percent(found.near_zero),
        format!("{:.4}", found.mean_jump),
        percent(found.tied),
        format!("{:.4}", found.mean_move),
        largest,
    ]
}

/// Who rises and who falls, under a sentence that counts them. `headings` name the two cases.
pub fn shifts(
    backtest: &Backtest,
    what: &str,
    headings: [&str; 2],
    level: GroupLevel,
    shifts: &[Shift],
) -> (String, Option<Table<'static>>) {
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

    let row = |shift: &Shift| {
        let name = match association(backtest, shift.group) {
            Association { user, account, .. } if user.is_empty() => account.to_string(),
            Association { user, account, partition, .. } if partition.is_empty() => format!("{user} ({account})"),
            Association { user, account, partition, .. } => format!("{user} ({account}, partition {partition})"),
        };
        let numbers = [format!("{:.3}", shift.before), format!("{:.3}", shift.after), format!("{:+.3}", shift.rise())];
        [name].into_iter().chain(numbers).map(Cell::from).collect()
    };
    let mut columns = vec![Column::text(noun, heading)];
    columns.extend([headings[0], headings[1], "Change"].map(|heading| Column::new(heading, heading, Style::Amount)));
    let named = rises.iter().take(NAMED).chain(&falls[falls.len().saturating_sub(NAMED)..]);
    (sentence, Some(Table::new(columns, named.map(row).collect::<Vec<_>>())))
}

/// One row for each half-life, day, association and formula. There can be millions, and all their cells but the
/// factor and the place repeat, so those are encoded once rather than through a `Table`.
pub fn write_rows(backtests: &[Backtest], format: Format, out: &mut impl Write) -> io::Result<()> {
    let is_json = format == Format::Json;
    let encode = |first: usize, cells: &[Cell]| format.fields(&COLUMNS[first..], cells);
    let field = |column: usize, cell: Cell| io::Result::Ok([b",", &encode(column, &[cell])?[..]].concat());
    let [fairshare_key, place_key, tied_key] =
        [5, 7, 8].map(|column| if is_json { format!(",\"{}\":", COLUMNS[column]) } else { ",".into() });
    let (open, none, close) = if is_json { (",\n{", "null", "}") } else { ("", "", "\n") };
    if is_json { out.write_all(b"[") } else { writeln!(out, "{}", COLUMNS.join(",")) }?;
    // No comma comes before the first object.
    let (mut rows, mut skipped) = (Vec::new(), usize::from(is_json));
    for backtest in backtests {
        let cluster = backtest.cluster;
        let name = |(_, row): (_, &Association)| encode(1, &[&row.account, &row.user, &row.partition].map(Cell::from));
        let names = cluster.roster.all().map(name).collect::<io::Result<Vec<_>>>()?;
        let formulas = backtest.formulas.iter().map(|formula| field(4, formula.name().into()));
        let formulas = formulas.collect::<io::Result<Vec<_>>>()?;
        let cluster_name = field(6, cluster.name.as_str().into())?;
        for day in &backtest.days {
            let start = [open.as_bytes(), &encode(0, &[Cell::time(day.at, cluster.zone)])?, b","].concat();
            let end = [&field(9, cluster.settings.at(day.at).half_life.into())?, close.as_bytes()].concat();
            let places: Vec<_> = (0..formulas.len()).map(|formula| backtest.places(day, formula)).collect();
            for &assoc in &day.assocs {
                for (formula, label) in formulas.iter().enumerate() {
                    let place = places[formula][assoc];
                    [&start, &names[assoc], label].iter().for_each(|piece| rows.extend_from_slice(piece));
                    push_number(&mut rows, &fairshare_key, day.factor(formula, assoc), none)?;
                    rows.extend_from_slice(&cluster_name);
                    push_number(&mut rows, &place_key, place.map(|place| place.place), none)?;
                    push_number(&mut rows, &tied_key, place.map(|place| place.tied), none)?;
                    rows.extend_from_slice(&end);
                }
            }
            out.write_all(&rows[std::mem::take(&mut skipped)..])?;
            rows.clear();
        }
    }
    out.write_all(if is_json { b"\n]\n" } else { b"" })
}

fn push_number(row: &mut Vec<u8>, key: &str, number: Option<impl serde::Serialize>, none: &str) -> io::Result<()> {
    row.extend_from_slice(key.as_bytes());
    match number {
        Some(number) => Ok(serde_json::to_writer(row, &number)?),
        None => row.write_all(none.as_bytes()),
    }
}
