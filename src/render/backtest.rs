//! A backtest: summed up for people, and row by row as CSV or JSON.

use std::io::{self, Write};

use super::number::{counted, percent};
use super::table::{Cell, Column, Format, Style, Table};
use crate::analysis::backtest::{Backtest, NEAR_ZERO, Shift};
use crate::model::association::Association;
use crate::model::tree::AssocIndex;

const COLUMNS: [&str; 7] = ["time", "account", "user", "partition", "formula", "fairshare", "cluster"];
/// How many of those who gain, and of those who lose, are named.
const NAMED: usize = 5;

pub const REPLAY: &str = "This replays the jobs that ran; it does not reschedule them. Under other\n\
    priorities, jobs would have started at other times.";

fn association<'a>(backtest: &Backtest<'a>, assoc: AssocIndex) -> &'a Association {
    &backtest.cluster.roster.latest(assoc)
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

/// How much each formula's factors jump.
pub fn steadiness(backtest: &Backtest) -> Table<'static> {
    let columns = vec![
        Column::text("formula", "Formula"),
        Column::new("mean", "Mean factor", Style::Amount),
        Column::new("near_zero", &format!("Below {NEAR_ZERO}"), Style::Amount),
        Column::new("mean_jump", "Mean daily jump", Style::Amount),
        Column::text("largest_jump", "Largest jump"),
    ];
    let row = |index: usize| {
        let name = backtest.formulas[index].name().into();
        let Some(found) = backtest.steadiness(index) else {
            return vec![name, Cell::Null, Cell::Null, Cell::Null, "no user has a factor".into()];
        };
        let largest = found.largest_jump.map_or("none".into(), |jump| {
            let Association { user, account, .. } = association(backtest, jump.assoc);
            format!("{:+.3}, {user} ({account}) on {}", jump.change, jump.at.date(backtest.cluster.zone))
        });
        let texts =
            [format!("{:.3}", found.mean), percent(found.near_zero), format!("{:.4}", found.mean_jump), largest];
        [name].into_iter().chain(texts.map(Cell::from)).collect()
    };
    Table::new(columns, (0..backtest.formulas.len()).map(row).collect::<Vec<_>>())
}

/// Who gains and who loses, under a sentence that counts them. `headings` name the two cases.
pub fn shifts(
    backtest: &Backtest,
    what: &str,
    headings: [&str; 2],
    shifts: &[Shift],
) -> (String, Option<Table<'static>>) {
    if shifts.is_empty() {
        return (format!("{what}: no account gains or loses."), None);
    }
    let (gains, losses) = shifts.split_at(shifts.partition_point(|shift| shift.gain() > 0.0));
    let named = gains.iter().take(NAMED).chain(&losses[losses.len().saturating_sub(NAMED)..]);
    let row = |shift: &Shift| {
        let numbers = [format!("{:.3}", shift.before), format!("{:.3}", shift.after), format!("{:+.3}", shift.gain())];
        [(&association(backtest, shift.account).account).into()].into_iter().chain(numbers.map(Cell::from)).collect()
    };
    let mut columns = vec![Column::text("account", "Account")];
    columns.extend([headings[0], headings[1], "Change"].map(|heading| Column::new(heading, heading, Style::Amount)));
    let who = |count: usize, verb: &str| match count {
        0 => format!("no account {verb}s"),
        1 => format!("1 account {verb}s"),
        _ => format!("{} {verb}", counted(count, "account")),
    };
    let most = if gains.len().max(losses.len()) > NAMED { " These move most." } else { "" };
    let (gain, lose) = (who(gains.len(), "gain"), who(losses.len(), "lose"));
    let sentence = format!("{what}: {gain} and {lose}, by their users' mean factor.{most}");
    (sentence, Some(Table::new(columns, named.map(row).collect::<Vec<_>>())))
}

/// One row for each day, association and formula. There can be millions, and all their cells but the factor
/// repeat, so those are encoded once rather than through a `Table`.
pub fn write_rows(backtest: &Backtest, format: Format, out: &mut impl Write) -> io::Result<()> {
    let is_json = format == Format::Json;
    let encode = |first: usize, cells: &[Cell]| format.fields(&COLUMNS[first..], cells);
    let name = |assoc| {
        let Association { account, user, partition, .. } = association(backtest, assoc);
        encode(1, &[account.into(), user.into(), partition.into()])
    };
    let names = backtest.cluster.roster.indexes().map(name).collect::<io::Result<Vec<_>>>()?;
    let (open, key, none, close) = if is_json { (",\n{", ",\"fairshare\":", "null", "}") } else { ("", ",", "", "\n") };
    let formula = |name: &str| Ok([b",", &encode(4, &[name.into()])?[..], key.as_bytes()].concat());
    let formulas = backtest.formulas.iter().map(|known| formula(known.name())).collect::<io::Result<Vec<_>>>()?;
    let end = [b",", &encode(6, &[backtest.cluster.name.as_str().into()])?[..], close.as_bytes()].concat();
    if is_json { out.write_all(b"[") } else { writeln!(out, "{}", COLUMNS.join(",")) }?;
    let mut rows = Vec::new();
    for (index, day) in backtest.days.iter().enumerate() {
        let start = [open.as_bytes(), &encode(0, &[Cell::time(day.at, backtest.cluster.zone)])?, b","].concat();
        for &assoc in &day.assocs {
            for (formula, label) in formulas.iter().enumerate() {
                [&start, &names[assoc], label].iter().for_each(|piece| rows.extend_from_slice(piece));
                match day.factor(formula, assoc) {
                    Some(factor) => serde_json::to_writer(&mut rows, &factor)?,
                    None => rows.extend_from_slice(none.as_bytes()),
                }
                rows.extend_from_slice(&end);
            }
        }
        // No comma comes before the first object.
        out.write_all(&rows[usize::from(is_json && index == 0)..])?;
        rows.clear();
    }
    out.write_all(if is_json { b"\n]\n" } else { b"" })
}
