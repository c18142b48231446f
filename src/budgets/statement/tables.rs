//! Statements as tables.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::document::{AccountStatement, AccountUse, Consumer, Ledger, Money, StatementLine, Statements};
use crate::budgets::words::{scope_words, unit};
use crate::engine::itemised::Counted;
use crate::model::Text;
use crate::model::units::Seconds;
use crate::output::columns::TableBuilder;
use crate::output::number::grouped;
use crate::output::table::{Style, Table};
use crate::source::contacts::ContactColumn;

/// What the rows are of, in place of the ledgers' lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LedgerDetail {
    /// Each payer, with what it owes for its own jobs
    Account,
    User,
    /// The ten heaviest of each account; an array is one job
    Job,
}

impl LedgerDetail {
    pub fn of(self, account: &AccountStatement) -> &[Consumer] {
        if self == Self::Job { &account.jobs } else { &account.users }
    }
}

/// The nearest float, which prints as the same digits.
pub fn number(decimal: Option<Decimal>) -> Option<f64> {
    decimal?.to_string().parse().ok()
}

pub(super) fn figure(decimal: Decimal, money: &Money) -> String {
    grouped(number(Some(decimal)).unwrap_or(f64::NAN), money.decimals.into())
}

/// `Amount (EUR)`
fn amount_heading(money: &Money) -> String {
    if money.currency.is_empty() { "Amount".into() } else { format!("Amount ({})", money.currency) }
}

/// A line with its ledger. A total has only an amount.
#[derive(Clone, Copy)]
struct LineRow<'a> {
    statements: &'a Statements,
    account: &'a Text,
    entry: Option<(&'a Ledger, &'a StatementLine)>,
    printed_hours: Option<f64>,
    amount: Option<Decimal>,
}

impl<'a> LineRow<'a> {
    fn all(statements: &'a Statements, account: &'a Text, ledgers: &'a [Ledger]) -> impl Iterator<Item = Self> {
        ledgers.iter().flat_map(move |ledger| {
            ledger.lines.iter().zip(ledger.printed_hours()).map(move |(line, printed_hours)| Self {
                statements,
                account,
                entry: Some((ledger, line)),
                printed_hours,
                amount: line.amount,
            })
        })
    }

    fn ledger(&self) -> Option<&'a Ledger> {
        self.entry.map(|(ledger, _)| ledger)
    }

    fn line(&self) -> Option<&'a StatementLine> {
        self.entry.map(|(_, line)| line)
    }

    fn hours(&self, seconds: fn(Counted) -> f64) -> Option<f64> {
        Some(Seconds(seconds(self.line()?.counted?)).hours().0)
    }

    fn figure(&self) -> Option<String> {
        self.amount.map(|amount| figure(amount, &self.statements.money))
    }
}

/// People see only the columns that tell them something about `ledgers`.
fn line_table<'a>(rows: impl Iterator<Item = LineRow<'a>> + 'a, ledgers: &[Ledger], money: &Money) -> Table<'a> {
    let any = |has: fn(&StatementLine) -> bool| ledgers.iter().flat_map(|ledger| &ledger.lines).any(has);
    Table::of(rows)
        .data("account", |row| row.account)
        .text("date", "Date", |row| row.line().map(|line| line.date.date(row.statements.zone).to_string()))
        .text("kind", "Kind", |row| row.line().map_or("total", |line| line.kind.name()))
        .for_people("Budget", |row| row.ledger().map(|ledger| scope_words(&ledger.scope)))
        .shown_if(ledgers.iter().any(|ledger| !ledger.scope.is_plain()))
        .text("tres", "TRES", |row| row.line().map(|line| &line.tres))
        .text("partition", "Partition", |row| row.line().map(|line| &line.partition))
        .text("qos", "QOS", |row| row.line().map(|line| &line.qos))
        .for_people("Job", |row| row.line().map(|line| &line.job_label))
        .shown_if(any(|line| !line.job_label.is_empty()))
        .number("", "Held", Style::Money, |row| row.hours(|it| it.held))
        .shown_if(any(|line| line.counted.is_some_and(|counted| counted.held != counted.charged)))
        .number("", "Hours", Style::Money, |row| row.printed_hours)
        .data("hours", |row| row.line().and_then(|line| line.hours))
        .data("rate", |row| number(row.line().and_then(|line| line.rate)))
        .data("amount", |row| number(row.amount))
        .number("", "Rate", Style::Money, |row| row.line().and_then(|line| line.rate).map(|rate| rate.to_string()))
        .shown_if(any(|line| line.rate.is_some()))
        .number("", &amount_heading(money), Style::Money, LineRow::figure)
        .shown_if(any(|line| line.amount.is_some()))
        .data("job_label", |row| row.line().map(|line| &line.job_label))
        .text("note", "Note", |row| row.line().map(|line| &line.note))
        .shown_if(any(|line| !line.note.is_empty()))
        .data("held_hours", |row| row.hours(|it| it.held))
        .data("suspended_hours", |row| row.hours(|it| it.suspended))
        .data("charged_hours", |row| row.hours(|it| it.charged))
        .data("own_amount", |row| number(row.line().and_then(|line| line.own_amount)))
        .data("currency", |row| row.amount.map_or("", |_| &row.statements.money.currency))
        .data("shared_with", |row| row.ledger().map(|ledger| ledger.shared_with.join(",")))
        .data("cluster", |row| &row.statements.cluster)
        .data("budget", |row| row.ledger().map(|ledger| &ledger.scope.name))
        .data("user", |row| row.ledger().map(|ledger| &ledger.scope.user))
        .data("budget_partition", |row| row.ledger().map(|ledger| &ledger.scope.partition))
        .data("budget_qos", |row| row.ledger().map(|ledger| &ledger.scope.qos))
        .build()
}

/// Every line, for CSV, JSON and the workbook.
pub fn lines(all: &[Statements]) -> Table<'_> {
    let rows = all.iter().flat_map(|statements| {
        statements.accounts.iter().flat_map(move |own| LineRow::all(statements, &own.account, &own.ledgers))
    });
    line_table(rows, &[], &Money::default())
}

/// Some of an account's ledgers.
pub fn lines_of<'a>(statements: &'a Statements, account: &'a Text, ledgers: &'a [Ledger]) -> Table<'a> {
    line_table(LineRow::all(statements, account, ledgers), ledgers, &statements.money)
}

/// All of an account's ledgers and the sum of their amounts, for people.
pub fn with_total<'a>(statements: &'a Statements, own: &'a AccountStatement) -> Table<'a> {
    let account = &own.account;
    let total =
        own.owed().map(|_| LineRow { statements, account, entry: None, printed_hours: None, amount: own.owed() });
    line_table(LineRow::all(statements, account, &own.ledgers).chain(total), &own.ledgers, &statements.money)
}

/// One ledger in the few columns that fit on a phone.
pub fn narrow<'a>(statements: &'a Statements, account: &'a Text, ledger: &'a Ledger) -> Table<'a> {
    let entry = |row: &LineRow| {
        let line = row.line()?;
        let named = |label: &str, name: &str| (!name.is_empty()).then(|| format!("{label}{name}"));
        let details = [
            named("type ", line.tres.split_once(':').map_or("", |(_, kind)| kind)),
            named("job ", &line.job_label),
            named("partition ", &line.partition),
            named("QOS ", &line.qos),
            line.rate.map(|rate| format!("at {rate} {}", row.statements.money.currency).trim_end().into()),
            named("", &line.note),
        ];
        let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
        Some(format!("{}: {details}", line.kind.name()).trim_end_matches([':', ' ']).to_owned())
    };
    let day = |row: &LineRow| row.line().map(|line| line.date.local(row.statements.zone).format("%-d %b").to_string());
    Table::of(LineRow::all(statements, account, std::slice::from_ref(ledger)))
        .for_people("Entry", move |row| Some(format!("{}, {}", day(row)?, entry(row)?)))
        .number("", &unit(&ledger.tres), Style::Money, |row| row.printed_hours)
        .number("", &amount_heading(&statements.money), Style::Money, LineRow::figure)
        .shown_if(ledger.lines.iter().any(|line| line.amount.is_some()))
        .build()
}

/// The four kinds of hours that are kept for users, jobs and payers. `all` are those of every row.
fn with_hours<'a, Row: 'a>(
    table: TableBuilder<'a, Row>,
    all: &[[f64; 4]],
    seconds: fn(&Row) -> [f64; 4],
) -> TableBuilder<'a, Row> {
    let hours = |place: usize| move |row: &Row| Seconds(seconds(row)[place]).hours();
    table
        .number("held_cpu_hours", "CPU-hours held", Style::Amount, hours(0))
        .number("charged_cpu_hours", "CPU-hours charged", Style::Amount, hours(1))
        .number("charged_gpu_hours", "GPU-hours charged", Style::Amount, hours(2))
        .shown_if(all.iter().any(|seconds| seconds[2] > 0.0))
        .number("charged_billing_hours", "Billing-hours charged", Style::Amount, hours(3))
        .shown_if(all.iter().any(|seconds| seconds[3] != seconds[1]))
}

/// A user or a job, with its account and its cluster.
type ConsumerRow<'a> = (&'a str, &'a str, &'a Consumer);

fn consumer_table(by: LedgerDetail, rows: Vec<ConsumerRow<'_>>, clusters: usize) -> Table<'_> {
    let seconds: Vec<_> = rows.iter().map(|row| row.2.seconds).collect();
    let label = |(id, is_array)| format!("{}{id}", if is_array { "array " } else { "" });
    let table = Table::of(rows)
        .text("account", "Account", |row| row.0)
        .only_if(clusters > 0)
        .data("job_label", |row| row.2.job.map(|(id, _)| id.to_string()))
        .only_if(by == LedgerDetail::Job)
        .for_people("Job", move |row| row.2.job.map(label))
        .only_if(by == LedgerDetail::Job)
        .text("user", "User", |row| &row.2.user);
    with_hours(table, &seconds, |row| row.2.seconds)
        .text("cluster", "Cluster", |row| row.1)
        .shown_if(clusters > 1)
        .only_if(clusters > 0)
        .build()
}

/// Some of one account's users or jobs.
pub fn consumers(by: LedgerDetail, consumers: &[Consumer]) -> Table<'_> {
    consumer_table(by, consumers.iter().map(|consumer| ("", "", consumer)).collect(), 0)
}

/// Those of every account.
pub fn all_consumers(by: LedgerDetail, all: &[Statements]) -> Table<'_> {
    let mut rows = Vec::new();
    for Statements { accounts, cluster, .. } in all {
        for own in accounts {
            rows.extend(by.of(own).iter().map(|consumer| (own.account.as_str(), cluster.as_str(), consumer)));
        }
    }
    consumer_table(by, rows, all.len().max(1))
}

/// One row for each account that has usage of its own, so that the amounts add up to the whole bill.
pub fn payers<'a>(all: &'a [Statements], contacts: &'a [ContactColumn]) -> Table<'a> {
    let mut rows = Vec::<(&Statements, &AccountUse)>::new();
    for statements in all {
        rows.extend(statements.accounts.iter().filter(|it| it.own.is_any()).map(|it| (statements, &it.own)));
    }
    let seconds: Vec<_> = rows.iter().map(|(_, own)| own.seconds).collect();
    let others: BTreeSet<&Text> = rows.iter().flat_map(|(_, own)| own.other_seconds.keys()).collect();
    let is_priced = rows.iter().any(|(_, own)| own.amount.is_some());
    let table = Table::of(rows)
        .text("account", "Account", |(_, own)| own.account.clone())
        .data("amount", |(_, own)| number(own.amount))
        .number("", "Amount", Style::Money, |(all, own)| own.amount.map(|amount| figure(amount, &all.money)))
        .shown_if(is_priced)
        .text("currency", "Currency", |(all, _)| all.money.currency.clone())
        .shown_if(is_priced && all.iter().any(|statements| !statements.money.currency.is_empty()));
    let mut table = with_hours(table, &seconds, |(_, own)| own.seconds);
    for tres in others {
        let (name, heading) = (format!("charged_{tres}_hours"), format!("{} charged", unit(tres)));
        table = table.number(&name, &heading, Style::Amount, move |(_, own)| {
            Seconds(own.other_seconds.get(tres).copied().unwrap_or(0.0)).hours()
        });
    }
    let mut names = BTreeSet::from(["amount", "currency", "cluster"].map(String::from));
    for ContactColumn { heading, values } in contacts {
        let mut name = heading.clone();
        while name.ends_with("_hours") || !names.insert(name.to_lowercase()) {
            name += " (contacts)";
        }
        table =
            table.text(&name, heading, |(_, own)| values.get(&own.account).map_or(String::new(), |it| it.join("; ")));
    }
    table.text("cluster", "Cluster", |(all, _)| all.cluster.clone()).shown_if(all.len() > 1).build()
}

/// How an account's statement divides among the accounts directly below it, for people. `None` if it has none.
pub fn projects<'a>(statements: &'a Statements, own: &AccountStatement) -> Option<Table<'a>> {
    let mut rows = own.projects.clone();
    if rows.is_empty() || own.users.is_empty() {
        return None;
    }
    rows.extend(own.own.is_any().then(|| AccountUse { account: "its own jobs".into(), ..own.own.clone() }));
    let mut rows: Vec<_> = rows.into_iter().map(|it| (it.account, Some(it.seconds), it.amount)).collect();
    if let Some(owed) = own.owed() {
        // Each statement rounds its own lines.
        let rounding = owed - rows.iter().filter_map(|row| row.2).sum::<Decimal>();
        rows.extend((!rounding.is_zero()).then(|| ("rounding".into(), None, Some(rounding))));
        rows.push(("total".into(), None, Some(owed)));
    }
    let has_gpus = rows.iter().any(|row| row.1.is_some_and(|seconds| seconds[2] > 0.0));
    let table = Table::of(rows)
        .for_people("Account", |row| row.0.clone())
        .number("", "CPU-hours charged", Style::Amount, |row| row.1.map(|seconds| Seconds(seconds[1]).hours()))
        .number("", "GPU-hours charged", Style::Amount, |row| row.1.map(|seconds| Seconds(seconds[2]).hours()))
        .shown_if(has_gpus)
        .number("", &amount_heading(&statements.money), Style::Money, |row| {
            row.2.map(|it| figure(it, &statements.money))
        })
        .shown_if(own.owed().is_some());
    Some(table.build())
}
