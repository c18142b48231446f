//! Statements as tables and text.

use rust_decimal::Decimal;

use super::document::{AccountStatement, Consumer, Ledger, Money, PostingKind, StatementLine, Statements};
use crate::budgets::words::{day, unit};
use crate::engine::itemised::Counted;
use crate::model::Text;
use crate::model::time::{Period, Time};
use crate::model::units::Seconds;
use crate::output::number::{amount, counted, grouped};
use crate::output::prose::{grid, listed, wrap};
use crate::output::table::{Cell, Column, Style, Table};

/// In a terminal, an account's statement names this many users and jobs.
const MOST_IN_TEXT: usize = 5;
/// Of many kinds of usage without a rate, this many are named.
const MOST_UNPRICED: usize = 5;

/// What the rows beneath a ledger are of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LedgerDetail {
    User,
    /// The ten heaviest of each account; an array is one job
    Job,
}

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

/// The nearest float, which prints as the same digits.
fn number(decimal: Option<Decimal>) -> Option<f64> {
    decimal?.to_string().parse().ok()
}

fn figure(decimal: Decimal, money: &Money) -> String {
    grouped(number(Some(decimal)).unwrap_or(f64::NAN), money.decimals.into())
}

/// `1,234.50 EUR`
pub fn sum_of_money(decimal: Decimal, money: &Money) -> String {
    format!("{} {}", figure(decimal, money), money.currency).trim_end().into()
}

/// People see only the columns that tell them something.
fn columns<'a>(lines: impl Iterator<Item = &'a StatementLine> + Clone) -> Vec<Column> {
    let any = |has: fn(&StatementLine) -> bool| lines.clone().any(has);
    let differs = any(|line| line.counted.is_some_and(|counted| counted.held != counted.charged));
    let figure = |heading| Column::new("", heading, Style::Money);
    vec![
        Column::data("account"),
        Column::text("date", "Date"),
        Column::text("kind", "Kind"),
        Column::text("tres", "TRES"),
        Column::text("partition", "Partition"),
        Column::text("qos", "QOS"),
        Column::for_people("Job").shown_if(any(|line| !line.job_label.is_empty())),
        figure("Held").shown_if(differs),
        Column::new("hours", "Hours", Style::Money),
        Column::data("rate"),
        Column::data("amount"),
        figure("Rate").shown_if(any(|line| line.rate.is_some())),
        figure("Amount").shown_if(any(|line| line.amount.is_some())),
        Column::data("job_label"),
        Column::text("note", "Note").shown_if(any(|line| !line.note.is_empty())),
        Column::data("held_hours"),
        Column::data("suspended_hours"),
        Column::data("charged_hours"),
        Column::data("own_amount"),
        Column::data("currency"),
        Column::data("shared_with"),
        Column::data("cluster"),
    ]
}

fn rows<'a>(
    statements: &'a Statements,
    account: &'a Text,
    ledgers: &'a [Ledger],
) -> impl Iterator<Item = Vec<Cell>> + 'a {
    let row = move |ledger: &Ledger, line: &StatementLine| {
        let hours = |seconds: fn(Counted) -> f64| Cell::from(line.counted.map(|it| Seconds(seconds(it)).hours()));
        vec![
            account.into(),
            line.date.date(statements.zone).to_string().into(),
            line.kind.name().into(),
            (&line.tres).into(),
            (&line.partition).into(),
            (&line.qos).into(),
            (&line.job_label).into(),
            hours(|it| it.held),
            line.hours.into(),
            number(line.rate).into(),
            number(line.amount).into(),
            line.rate.map(|rate| rate.to_string()).into(),
            line.amount.map(|amount| figure(amount, &statements.money)).into(),
            (&line.job_label).into(),
            line.note.as_str().into(),
            hours(|it| it.held),
            hours(|it| it.suspended),
            hours(|it| it.charged),
            number(line.own_amount).into(),
            line.amount.map_or("", |_| &statements.money.currency).into(),
            ledger.shared_with.join(",").into(),
            statements.cluster.as_str().into(),
        ]
    };
    ledgers.iter().flat_map(move |ledger| ledger.lines.iter().map(move |line| row(ledger, line)))
}

/// Every line, for CSV, JSON and the workbook.
pub fn table(all: &[Statements]) -> Table<'_> {
    let rows = all.iter().flat_map(|statements| {
        statements.accounts.iter().flat_map(move |own| rows(statements, &own.account, &own.ledgers))
    });
    Table::new(columns([].into_iter()), rows)
}

/// Some of an account's ledgers.
pub fn table_of<'a>(statements: &'a Statements, account: &'a Text, ledgers: &'a [Ledger]) -> Table<'a> {
    Table::new(columns(ledgers.iter().flat_map(|ledger| &ledger.lines)), rows(statements, account, ledgers))
}

fn consumer_columns<'a>(by: LedgerDetail, consumers: impl Iterator<Item = &'a Consumer> + Clone) -> Vec<Column> {
    let any = |has: fn(&[f64; 4]) -> bool| consumers.clone().any(|consumer| has(&consumer.seconds));
    let hours = |name, heading| Column::new(name, heading, Style::Amount);
    let mut columns = vec![
        Column::text("user", "User"),
        hours("held_cpu_hours", "CPU-hours held"),
        hours("charged_cpu_hours", "CPU-hours charged"),
        hours("charged_gpu_hours", "GPU-hours charged").shown_if(any(|seconds| seconds[2] > 0.0)),
        hours("charged_billing_hours", "Billing-hours charged").shown_if(any(|seconds| seconds[3] != seconds[1])),
    ];
    if by == LedgerDetail::Job {
        columns.splice(..0, [Column::data("job_label"), Column::for_people("Job")]);
    }
    columns
}

fn consumer_row(consumer: &Consumer) -> Vec<Cell> {
    let labels = |(id, is_array)| [format!("{id}"), format!("{}{id}", if is_array { "array " } else { "" })];
    let names = consumer.job.into_iter().flat_map(labels).map(Cell::from).chain([(&consumer.user).into()]);
    names.chain(consumer.seconds.map(|seconds| Seconds(seconds).hours().into())).collect()
}

impl LedgerDetail {
    pub fn of(self, account: &AccountStatement) -> &[Consumer] {
        if self == Self::User { &account.users } else { &account.jobs }
    }
}

/// Some of one account's users or jobs.
pub fn consumers(by: LedgerDetail, consumers: &[Consumer]) -> Table<'_> {
    Table::new(consumer_columns(by, consumers.iter()), consumers.iter().map(consumer_row))
}

/// Those of every account.
pub fn all_consumers(by: LedgerDetail, all: &[Statements]) -> Table<'_> {
    let accounts = || all.iter().flat_map(|statements| statements.accounts.iter().map(move |own| (statements, own)));
    let mut columns = consumer_columns(by, accounts().flat_map(|(_, own)| by.of(own)).collect::<Vec<_>>().into_iter());
    columns.insert(0, Column::text("account", "Account"));
    columns.push(Column::text("cluster", "Cluster").shown_if(all.len() > 1));
    let rows = accounts().flat_map(move |(statements, own)| {
        let [first, last] = [own.account.as_str(), &statements.cluster].map(|name| vec![Cell::from(name)]);
        by.of(own).iter().map(move |consumer| [first.clone(), consumer_row(consumer), last.clone()].concat())
    });
    Table::new(columns, rows)
}

/// `lab-x owes 55.80 EUR, and has 928 CPU-hours left`
pub fn headline(statements: &Statements, account: &AccountStatement) -> String {
    let owed = account.owed().map(|owed| {
        let verb = if owed < Decimal::ZERO { "is owed" } else { "owes" };
        let rest = if account.has_unpriced() { " for the usage that has a rate" } else { "" };
        format!("{verb} {}{rest}", sum_of_money(owed.abs(), &statements.money))
    });
    let closing = |ledger: &Ledger| {
        Some(match ledger.closing()?.hours {
            Some(hours) if hours.0 < 0.0 => format!("{} {} overspent", amount(-hours), unit(&ledger.tres)),
            Some(hours) => format!("{} {} left", amount(hours), unit(&ledger.tres)),
            None => format!("an unknown balance of {}", unit(&ledger.tres)),
        })
    };
    let left: Vec<String> = account.ledgers.iter().filter_map(closing).collect();
    let left = if left.is_empty() { "has no budget".into() } else { format!("has {}", listed(&left)) };
    format!("{} {}", account.account, owed.into_iter().chain([left]).collect::<Vec<_>>().join(", and "))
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
    let mut bridges: Vec<String> = account.ledgers.iter().filter_map(bridge).collect();
    bridges.dedup();
    bridges
}

/// One account's statement, for a terminal.
pub fn text(statements: &Statements, account: &AccountStatement) -> String {
    let mut parts = vec![
        wrap(&format!("{}.", headline(statements, account))),
        grid(table_of(statements, &account.account, &account.ledgers)),
    ];
    parts.extend(bridges(account).iter().map(|bridge| wrap(bridge)));
    for (by, title) in [(LedgerDetail::User, "Who used it"), (LedgerDetail::Job, "The heaviest jobs")] {
        let (shown, rest) = by.of(account).split_at(by.of(account).len().min(MOST_IN_TEXT));
        if !shown.is_empty() {
            let more = format!("\n  and {}, which --by user lists", counted(rest.len(), "other"));
            let more = if by == LedgerDetail::User && !rest.is_empty() { more.as_str() } else { "" };
            parts.push(format!("{title}:\n{}{more}", grid(consumers(by, shown))));
        }
    }
    parts.join("\n\n")
}
