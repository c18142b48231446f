//! Statements as text.

use rust_decimal::Decimal;

use super::document::{AccountStatement, Ledger, Money, PostingKind, StatementLine, Statements};
use super::tables::{self, LedgerDetail};
use crate::budgets::words::{day, scope_words, unit};
use crate::engine::itemised::Counted;
use crate::model::time::{Period, Time};
use crate::model::units::Seconds;
use crate::output::number::{amount, counted};
use crate::output::prose::{grid, listed, wrap};

/// In a terminal, an account's statement names this many users and jobs.
const MOST_IN_TEXT: usize = 5;
/// Of many kinds of usage without a rate, this many are named.
const MOST_UNPRICED: usize = 5;

/// `for March 2026`, or `from ... to ...`.
pub fn period(statements: &Statements) -> String {
    let Statements { window, zone, .. } = *statements;
    if Period::Month.around(window.from, zone) == window {
        return window.from.local(zone).format("for %B %Y").to_string();
    }
    format!("from {} to {}", window.from.spoken(zone), window.to.spoken(zone))
}

/// What any reader must know of the window. It names no account.
pub fn caveats(statements: &Statements) -> Vec<String> {
    let spoken = |time: Time| time.spoken(statements.zone);
    let unfinished =
        |end| format!("this statement is unfinished: it counts up to {}, where the data ends", spoken(end));
    let incomplete = |start| format!("stored history starts on {}, so no earlier use is counted", spoken(start));
    statements.unfinished_at.map(unfinished).into_iter().chain(statements.incomplete_before.map(incomplete)).collect()
}

/// `closed` is when the month was closed.
pub fn caption(statements: &Statements, closed: Option<Time>) -> String {
    let state = match (closed, statements.unfinished_at) {
        (Some(closed), _) => format!(", closed on {}", day(closed, statements.zone)),
        (_, Some(_)) => ", unfinished".into(),
        _ => String::new(),
    };
    format!("Statements on {} {}{state}", statements.cluster, period(statements))
}

/// Says which usage has no rate, if any.
pub fn unpriced_note(statements: &Statements) -> Option<String> {
    let lines = statements.lines().filter(|line| line.is_unpriced);
    let kinds: std::collections::BTreeSet<_> = lines.map(|line| (&line.tres, &line.partition, &line.qos)).collect();
    let name = |(tres, partition, qos): &(_, _, _)| format!("{tres} in partition {partition} and QOS {qos}");
    let mut names: Vec<String> = kinds.iter().take(MOST_UNPRICED).map(name).collect();
    names.extend((kinds.len() > MOST_UNPRICED).then(|| format!("{} more", kinds.len() - MOST_UNPRICED)));
    (!names.is_empty()).then(|| {
        format!(
            "some usage has no rate, and is listed without an amount: {}. A rate of 0 makes it free",
            names.join("; ")
        )
    })
}

/// Says how an unknown balance is made known, if there is one.
pub fn unknown_note(statements: &Statements) -> Option<String> {
    let is_unknown = |line: &StatementLine| {
        line.hours.is_none() && [PostingKind::Opening, PostingKind::Closing].contains(&line.kind)
    };
    statements.lines().any(is_unknown).then(|| {
        "a balance is unknown where its period began before stored history, or is a percentage of an unknown size. \
         Import older jobs, or give the sheet a row with the period `opening`"
            .into()
    })
}

/// `1,234.50 EUR`
pub fn sum_of_money(decimal: Decimal, money: &Money) -> String {
    format!("{} {}", tables::figure(decimal, money), money.currency).trim_end().into()
}

/// `42 statements, for 1,234.50 EUR in all`
pub fn summary(statements: &Statements) -> String {
    let total = statements.total().map(|total| format!(", for {} in all", sum_of_money(total, &statements.money)));
    format!("{}{}", counted(statements.accounts.len(), "statement"), total.unwrap_or_default())
}

/// `lab-x owes 55.80 EUR, and has 928 CPU-hours left`
pub fn headline(statements: &Statements, account: &AccountStatement) -> String {
    let owed = account.owed().map(|owed| {
        let verb = if owed < Decimal::ZERO { "is owed" } else { "owes" };
        let rest = if account.has_unpriced() { " for the usage that has a rate" } else { "" };
        format!("{verb} {}{rest}", sum_of_money(owed.abs(), &statements.money))
    });
    let (mut left, mut over) = (Vec::new(), Vec::new());
    for ledger in &account.ledgers {
        let Some(closing) = ledger.closing() else { continue };
        let unit = unit(&ledger.tres);
        let scope = if ledger.scope.is_plain() { String::new() } else { format!(" ({})", scope_words(&ledger.scope)) };
        match closing.hours {
            Some(hours) if hours.0 < 0.0 => over.push(format!("{} {unit} over its budget{scope}", amount(-hours))),
            Some(hours) => left.push(format!("{} {unit} left{scope}", amount(hours))),
            None => left.push(format!("an unknown balance of {unit}{scope}")),
        }
    }
    if left.is_empty() && over.is_empty() {
        left.push("no budget".into());
    }
    let balances = [("has", left), ("is", over)].into_iter().filter(|(_, parts)| !parts.is_empty());
    let clauses = owed.into_iter().chain(balances.map(|(verb, parts)| format!("{verb} {}", listed(&parts))));
    format!("{} {}", account.account, Vec::from_iter(clauses).join(", and "))
}

/// For each TRES of which more or less was charged than was held: why.
pub fn bridges(account: &AccountStatement) -> Vec<String> {
    let bridge = |ledger: &Ledger| {
        let (Counted { held, suspended, charged }, hours) =
            (ledger.counted(), |seconds| amount(Seconds(seconds).hours()));
        let factors = charged - held - suspended;
        let steps = [
            (suspended >= 1.0).then(|| format!("suspended time adds {}", hours(suspended))),
            (factors >= 1.0).then(|| format!("usage factors add {}", hours(factors))),
            (factors <= -1.0).then(|| format!("usage factors take off {}", hours(-factors))),
        ];
        let steps: Vec<String> = steps.into_iter().flatten().collect();
        (!steps.is_empty()).then(|| {
            let (held, unit, charged) = (hours(held), unit(&ledger.tres), hours(charged));
            format!("Its jobs held {held} {unit} and were charged {charged}: {}.", listed(&steps))
        })
    };
    let mut bridges: Vec<String> =
        account.ledgers.iter().filter(|it| !it.scope.is_narrowed()).filter_map(bridge).collect();
    bridges.dedup();
    bridges
}

/// One account's statement, for a terminal.
pub fn text(statements: &Statements, account: &AccountStatement) -> String {
    let mut parts =
        vec![wrap(&format!("{}.", headline(statements, account))), grid(tables::with_total(statements, account))];
    parts.extend(bridges(account).iter().map(|bridge| wrap(bridge)));
    parts.extend(tables::projects(statements, account).map(|table| format!("By account:\n{}", grid(table))));
    for (by, title) in [(LedgerDetail::User, "Who used it"), (LedgerDetail::Job, "The heaviest jobs")] {
        let (shown, rest) = by.of(account).split_at(by.of(account).len().min(MOST_IN_TEXT));
        if !shown.is_empty() {
            let more = format!("\n  and {}, which --by user lists", counted(rest.len(), "other"));
            let more = if by == LedgerDetail::User && !rest.is_empty() { more.as_str() } else { "" };
            parts.push(format!("{title}:\n{}{more}", grid(tables::consumers(by, shown))));
        }
    }
    parts.join("\n\n")
}
