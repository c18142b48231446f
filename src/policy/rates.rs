//! Which rate holds, and what it comes to.

use rust_decimal::prelude::FromPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};

use crate::model::Text;
use crate::model::rates::{Rate, Rates};
use crate::model::time::{HOUR, Time};
use crate::model::tres::{MEM, untyped};
use crate::model::units::Seconds;

const MIB_IN_GIB: i64 = 1024;

/// The use that a rate is looked for.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub tres: &'a str,
    pub partition: &'a str,
    pub qos: &'a str,
    /// The account, then each one above it.
    pub lineage: &'a [Text],
    pub time: Time,
}

/// The lines of two rates that differ, of which neither is more specific.
pub type Tie = [usize; 2];

/// The row that names most wins. Among rows that name the same things, the nearest account's does, and then the latest.
pub fn choose<'a>(rates: &'a Rates, used: Use) -> Result<Option<&'a Rate>, Tie> {
    let matches = |wanted: &str, name: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(name);
    let holds = |rate: &&Rate| {
        (rate.tres == used.tres || rate.tres == untyped(used.tres))
            && matches(&rate.partition, used.partition)
            && matches(&rate.qos, used.qos)
            && rate.from.is_none_or(|from| from <= used.time)
    };
    let mut found = Vec::new();
    for (distance, account) in used.lineage.iter().map(Text::as_str).chain([""]).enumerate() {
        for rate in rates.0.get(account).into_iter().flatten().filter(holds) {
            let names =
                [rate.tres.contains(':'), !rate.partition.is_empty(), !rate.qos.is_empty(), !account.is_empty()];
            found.push((names, distance, rate));
        }
    }
    let count = |names: [bool; 4]| names.into_iter().filter(|&is_named| is_named).count();
    found.sort_by_key(|&(names, distance, rate)| (count(names), names, std::cmp::Reverse(distance), rate.from));
    found.reverse();
    found.dedup_by_key(|(names, ..)| *names);
    let Some(&(names, _, best)) = found.first() else { return Ok(None) };
    match found.iter().find(|(other, _, rate)| count(*other) == count(names) && rate.price != best.price) {
        Some((.., rival)) => Err([best.line.min(rival.line), best.line.max(rival.line)]),
        None => Ok(Some(best)),
    }
}

/// Not rounded. `None` if it is too large to be money.
pub fn cost(price: Decimal, tres: &str, Seconds(seconds): Seconds) -> Option<Decimal> {
    // A sum of floats is a little off, which would decide on which side of half a cent an amount falls.
    let seconds = Decimal::from_i128((seconds * 1000.0).round() as i128)?;
    let per_unit = 1000 * HOUR * if tres == MEM { MIB_IN_GIB } else { 1 };
    Some(seconds.checked_mul(price)? / Decimal::from(per_unit))
}

/// As a bookkeeper rounds: half goes up, and a refund is as large as the charge.
pub fn rounded(amount: Decimal, decimals: u8) -> Decimal {
    let rounded = amount.round_dp_with_strategy(decimals.into(), RoundingStrategy::MidpointAwayFromZero);
    if rounded.is_zero() { Decimal::ZERO } else { rounded }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is `account tres partition qos from`, and its price is its line.
    fn chosen(rows: &[&str], tres: &str, time: i64) -> Result<Option<usize>, Tie> {
        let mut rates = Rates::default();
        for (line, row) in (1..).zip(rows) {
            let cells: Vec<Text> = row.split(' ').map(|cell| cell.replace('-', "").into()).collect();
            let [tres, partition, qos] = [1, 2, 3].map(|column| cells[column].clone());
            let rate = Rate { line, tres, partition, qos, from: cells[4].parse().ok().map(Time), price: line.into() };
            rates.0.entry(cells[0].clone()).or_default().push(rate);
        }
        let lineage = ["team".into(), "faculty".into()];
        let used = Use { tres, partition: "batch", qos: "high", lineage: &lineage, time: Time(time) };
        choose(&rates, used).map(|rate| rate.map(|rate| rate.line))
    }

    #[test]
    fn the_most_specific_row_in_force_wins() {
        let rows = ["- cpu - - -", "- cpu batch - 10", "- cpu batch - 20", "- cpu other high -"];
        assert_eq!([5, 10, 25].map(|time| chosen(&rows, "cpu", time)), [1, 2, 3].map(|line| Ok(Some(line))));
        assert_eq!(chosen(&["team cpu - - 1", "faculty cpu - - 2"], "cpu", 5), Ok(Some(1)));
        let gpus = ["- gpu - - -", "- gpu:a100 - - -"];
        assert_eq!(["gpu:a100", "gpu:t4", "cpu"].map(|tres| chosen(&gpus, tres, 0)), [Some(2), Some(1), None].map(Ok));
    }

    #[test]
    fn rows_that_name_as_much_tie_unless_another_settles_it() {
        assert_eq!(chosen(&["- cpu batch - -", "- cpu - high -"], "cpu", 0), Err([1, 2]));
        assert_eq!(chosen(&["- cpu batch - -", "- cpu - high -", "- cpu batch high -"], "cpu", 0), Ok(Some(3)));
    }

    #[test]
    fn half_a_cent_goes_up_where_a_float_would_fall_short() {
        let amount = |price: &str, tres, seconds| {
            rounded(cost(price.parse().unwrap(), tres, Seconds(seconds)).unwrap(), 2).to_string()
        };
        assert_eq!(amount("1.005", "cpu", 3_599.999_999_999_9), "1.01");
        assert_eq!(amount("1.005", "cpu", -3600.0), "-1.01");
        assert_eq!(amount("0.25", MEM, 3.0 * 1024.0 * 3600.0), "0.75");
    }
}
