//! `sfair statement`

pub mod books;
pub mod delivery;

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;

use self::books::Books;
use self::delivery::{Sender, write_pages};
use super::args::Span;
use super::budget_args::BudgetArgs;
use super::report::folder_of;
use super::{Context, Outcome, terminal};
use crate::budgets::statement::document::Statements;
use crate::budgets::statement::words::LedgerDetail;
use crate::budgets::{sheet, statement};
use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::model::error::{Error, Result};
use crate::model::time::{Period, Window};
use crate::output::number::counted;
use crate::output::prose;
use crate::output::table::{Cell, Column, Format, Table};
use crate::store::lock::Lock;
use crate::store::safe_write;
use crate::store::statements::{Action, StatementEvent};

/// Show each account's ledger for a month: where its hours went, and what they cost
#[derive(Args)]
#[command(after_help = "Examples:
  sfair statement --month 2026-03 --account p-climate
  sfair statement --month 2026-03 --rates rates.csv --format csv
  sfair statement --month 2026-03 --close --xlsx march.xlsx --out march
  sfair statement --month 2026-03 --out march --send --dry-run")]
pub struct StatementCommand {
    #[command(flatten)]
    span: Span,
    /// Only these accounts' statements; each covers the accounts below it
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    account: Vec<String>,
    #[command(flatten)]
    budgets: BudgetArgs,
    /// A rate sheet, CSV or xlsx [default: `rates` under [statements] in the config file]
    #[arg(long, value_name = "SHEET")]
    rates: Option<PathBuf>,
    /// List who used the hours, or the heaviest jobs, instead of the ledgers
    #[arg(long, value_enum)]
    by: Option<LedgerDetail>,
    /// Freeze the finished month for all accounts, so that it prints the same from now on
    #[arg(long, requires = "month", conflicts_with = "account")]
    close: bool,
    /// Undo the closing of the last closed month
    #[arg(long, requires = "month", conflicts_with_all = ["close", "account", "by", "out", "xlsx"])]
    reopen: bool,
    /// Why the month is closed or reopened, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// List who closed and reopened which month, and when
    #[arg(long, conflicts_with_all = ["month", "from", "to", "account", "by", "out", "xlsx"])]
    log: bool,
    /// Write a printable page and a CSV file for each account into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write all lines into one workbook
    #[arg(long, value_name = "FILE")]
    xlsx: Option<PathBuf>,
    /// Run on_statement for each account that has not yet been sent the closed month
    #[arg(long, requires = "out")]
    send: bool,
    /// With --send: only say who would be sent what
    #[arg(long, requires = "send", conflicts_with = "close")]
    dry_run: bool,
}

/// One cluster's statements, and the closing that they are from.
struct Issued {
    statements: Statements,
    closing: Option<StatementEvent>,
}

impl StatementCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        if self.reason.is_some() && !self.close && !self.reopen {
            return Err(Error::new("--reason goes with --close or --reopen"));
        }
        context.store()?;
        let writes = self.close || self.reopen || (self.send && !self.dry_run);
        let lock = writes.then(|| context.lock()).transpose()?;
        let mut clusters = context.all_data(&context.store()?)?;
        if self.log {
            return context.print("", log(&clusters)?).map(|()| Outcome::Done);
        }
        let stored = clusters.len();
        if let Some(lock) = lock.as_ref().filter(|_| self.reopen) {
            return self.reopen(context, lock, &clusters).map(|()| Outcome::Done);
        }
        self.check_accounts(&clusters)?;
        self.drop_absent(&mut clusters)?;
        // A closed month needs no sheet, and an open one reports the sheet's faults together with the rates'.
        for data in &mut clusters {
            if let Err(fault) = self.budgets.apply(context, data) {
                data.budgets.sheet = Some(Err(fault));
            }
        }
        let sender = self.send.then(|| Sender::new(context, &clusters)).transpose()?;
        let issued = self.issue(context, lock.as_ref(), &clusters)?;
        let (all, closings): (Vec<_>, Vec<_>) = issued.into_iter().map(|it| (it.statements, it.closing)).unzip();
        let mut told = BTreeSet::new();
        for statements in &all {
            let notes = statement::words::caveats(statements).into_iter().chain(statements.notes.iter().cloned());
            let notes = notes
                .chain(statement::words::unknown_note(statements))
                .chain(statement::words::unpriced_note(statements));
            terminal::notes(notes.filter(|note| told.insert(note.clone())));
        }
        if let Some(path) = &self.xlsx {
            safe_write::replace(
                path,
                &sheet::xlsx(statement::words::table(&all), "statements")?,
                context.private_readers()?,
            )?;
        }
        let mut failures = Vec::new();
        for ((statements, closing), data) in all.iter().zip(&closings).zip(&clusters) {
            let Some(out) = &self.out else { break };
            let folder = folder_of(out, &statements.cluster, stored);
            write_pages(context, statements, closing.as_ref(), &folder)?;
            if let Some(sender) = &sender {
                let log = data.store.statement_log(&statements.cluster)?;
                let sending = sender.send(lock.as_ref(), &log, statements, closing.as_ref(), &folder)?;
                sending.report.iter().for_each(|line| terminal::say(line));
                failures.extend(sending.failures);
            }
        }
        self.print(context, &all, &closings)?;
        if failures.is_empty() { Ok(Outcome::Done) } else { Err(Error::new(failures.join("\n"))) }
    }

    fn window(&self, data: &ClusterData) -> Result<Window> {
        let cluster = &data.cluster;
        if !self.span.is_given() {
            return Ok(Period::Month.around(cluster.as_of - 1, cluster.zone));
        }
        self.span.resolve(cluster.zone, Window::new(data.extent().from, cluster.as_of))
    }

    /// Leaves out the clusters that were not yet or no longer there in the window, unless that is all of them.
    fn drop_absent(&self, clusters: &mut Vec<ClusterData>) -> Result<()> {
        let mut absent = Vec::new();
        for data in clusters.iter() {
            let (window, cluster) = (self.window(data)?, &data.cluster);
            if window.from > cluster.as_of || window.to <= StoredHistory::of(data)?.start {
                absent.push(cluster.name.clone());
            }
        }
        if !absent.is_empty() && absent.len() < clusters.len() {
            terminal::notes([format!("the store has nothing on {} for that time", prose::listed(&absent))]);
            clusters.retain(|data| !absent.contains(&data.cluster.name));
        }
        Ok(())
    }

    /// No cluster's month is closed unless all of them can be.
    fn issue(&self, context: &Context, lock: Option<&Lock>, clusters: &[ClusterData]) -> Result<Vec<Issued>> {
        let mut drafts = Vec::new();
        for data in clusters {
            let (books, window) = (Books::open(context, data)?, self.window(data)?);
            let month = match books.closing_of(window) {
                Some(closing) => books.log.month(closing)?,
                None => books.work_out(window, self.rates.as_deref(), self.close)?,
            };
            drafts.push((books, window, month));
        }
        let mut issued = Vec::new();
        for (mut books, window, month) in drafts {
            if books.closing_of(window).is_some() {
                let is_asked_anew = self.close || self.rates.is_some() || self.budgets.budgets.is_some();
                let note = "the month is closed, and is shown as it was then, whatever the sheets say now";
                terminal::notes(is_asked_anew.then_some(note));
            } else if let Some(lock) = lock.filter(|_| self.close) {
                books.close(lock, &month, self.reason.as_deref().unwrap_or_default())?;
                terminal::say(&format!("Closed {} on {}.", books.name(window), month.statements.cluster));
            }
            terminal::notes(books.note(window));
            let mut statements = month.statements;
            let is_named = |name: &str| self.account.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
            statements.accounts.retain(|own| self.account.is_empty() || is_named(&own.account));
            issued.push(Issued { statements, closing: books.closing_of(window).cloned() });
        }
        Ok(issued)
    }

    fn check_accounts(&self, clusters: &[ClusterData]) -> Result<()> {
        let known = || clusters.iter().flat_map(|data| data.cluster.roster.all()).map(|(_, row)| &row.account);
        match self.account.iter().find(|name| !known().any(|known| known.eq_ignore_ascii_case(name))) {
            Some(name) => Err(Error::unknown("account", name, known())),
            None => Ok(()),
        }
    }

    fn reopen(&self, context: &Context, lock: &Lock, clusters: &[ClusterData]) -> Result<()> {
        let mut reopenable = Vec::new();
        for data in clusters {
            let (books, window) = (Books::open(context, data)?, self.window(data)?);
            if books.closing_of(window).is_some() {
                books.check_reopenable(window)?;
                reopenable.push((books, window, &data.cluster.name));
            }
        }
        if reopenable.is_empty() {
            return Err(Error::new("that month is not closed").hint("`sfair statement --log` lists those that are"));
        }
        for (mut books, window, cluster) in reopenable {
            books.reopen(lock, window, self.reason.as_deref().unwrap_or_default())?;
            terminal::say(&format!("Reopened {} on {cluster}.", books.name(window)));
        }
        Ok(())
    }

    fn print(&self, context: &Context, all: &[Statements], closings: &[Option<StatementEvent>]) -> Result<()> {
        let caption = |(statements, closing): (_, &Option<StatementEvent>)| {
            statement::words::caption(statements, closing.as_ref().map(|closing| closing.at))
        };
        let captions: Vec<String> = all.iter().zip(closings).map(caption).collect();
        if let Some(by) = self.by {
            return context.print(&captions.join("\n"), statement::words::all_consumers(by, all));
        } else if context.format != Format::Table {
            return context.print("", statement::words::table(all));
        }
        let mut parts = Vec::new();
        for (statements, caption) in all.iter().zip(captions) {
            parts.push(caption);
            if statements.accounts.is_empty() {
                parts.push("There is neither a budget nor any usage to show.".into());
            } else if self.out.is_none() && self.xlsx.is_none() {
                parts.extend(statements.accounts.iter().map(|own| statement::words::text(statements, own)));
            } else {
                let places: Vec<String> =
                    self.out.iter().chain(&self.xlsx).map(|path| path.display().to_string()).collect();
                let count = counted(statements.accounts.len(), "statement");
                parts.push(format!("Wrote {count} to {}.", prose::listed(&places)));
            }
        }
        terminal::print_text(&parts.join("\n\n"))
    }
}

fn log(clusters: &[ClusterData]) -> Result<Table<'static>> {
    let mut rows = Vec::new();
    for ClusterData { store, cluster, .. } in clusters {
        for StatementEvent { action, month, at, by, reason, .. } in store.statement_log(&cluster.name)?.events {
            let action = if action == Action::Close { "close" } else { "reopen" };
            let (at, cluster) = (Cell::time(at, cluster.zone), cluster.name.as_str());
            rows.push(vec![month.into(), action.into(), at, by.into(), reason.into(), cluster.into()]);
        }
    }
    let names = [("month", "Month"), ("action", "Action"), ("time", "Time"), ("user", "By"), ("reason", "Reason")];
    let cluster = Column::text("cluster", "Cluster").shown_if(clusters.len() > 1);
    Ok(Table::new(
        names.into_iter().map(|(name, heading)| Column::text(name, heading)).chain([cluster]).collect(),
        rows,
    ))
}
