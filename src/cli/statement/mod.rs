//! `sfair statement`

pub mod delivery;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use rust_decimal::Decimal;

use self::delivery::{Sender, write_pages};
use super::args::Span;
use super::budget_args::BudgetArgs;
use super::{Context, Outcome, terminal};
use crate::budgets::statement::document::{Money, Statements};
use crate::budgets::statement::months::Months;
use crate::budgets::statement::rate_sheet::RateSheet;
use crate::budgets::statement::tables::LedgerDetail;
use crate::budgets::{sheet, statement};
use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::time::{Period, Window};
use crate::output::number::counted;
use crate::output::prose;
use crate::output::table::{Cell, Format, Table};
use crate::report::pages::folder_of;
use crate::store::lock::Lock;
use crate::store::safe_write;
use crate::store::statements::{Action, StatementEvent};

/// Show where each account's hours went in a month, and their cost
#[derive(Args)]
#[command(after_help = "Examples:
  sfair statement --month 2026-03 --account p-climate
  sfair statement --month 2026-03 --rates rates.csv --by account --format csv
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
    /// List what each account pays, who used the hours, or the heaviest jobs, instead of the ledgers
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
        for statements in &all {
            let notes = statement::words::caveats(statements).into_iter().chain(statements.notes.iter().cloned());
            let notes = notes
                .chain(statement::words::unknown_note(statements))
                .chain(statement::words::unpriced_note(statements));
            terminal::notes(notes);
        }
        if let Some(path) = &self.xlsx {
            safe_write::replace(
                path,
                &sheet::xlsx(statement::tables::lines(&all), "statements")?,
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
        self.print(context, &clusters, &all, &closings)?;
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
            let (months, window) = (Months::open(data, context.now)?, self.window(data)?);
            let month = match months.closing_of(window) {
                Some(closing) => months.closed(closing)?,
                None => months.work_out(window, rate_sheet(context, data, self.rates.as_deref()), self.close)?,
            };
            drafts.push((months, window, month));
        }
        let mut issued = Vec::new();
        for (mut months, window, month) in drafts {
            if months.closing_of(window).is_some() {
                let is_asked_anew = self.close || self.rates.is_some() || self.budgets.budgets.is_some();
                let note = "the month is closed, and is shown as it was then, whatever the sheets say now";
                terminal::notes(is_asked_anew.then_some(note));
            } else if let Some(lock) = lock.filter(|_| self.close) {
                months.close(lock, &month, self.reason.as_deref().unwrap_or_default())?;
                terminal::say(&format!("Closed {} on {}.", months.name(window), month.statements.cluster));
            }
            terminal::notes(months.note(window));
            let mut statements = month.statements;
            let is_named = |name: &str| self.account.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
            // A faculty's bill is that of its projects.
            let depth = if self.by == Some(LedgerDetail::Account) { usize::MAX } else { 1 };
            let is_wanted = |lineage: &[Text]| lineage.iter().take(depth).any(|account| is_named(account));
            statements.accounts.retain(|own| self.account.is_empty() || is_wanted(&own.lineage));
            issued.push(Issued { statements, closing: months.closing_of(window).cloned() });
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
            let (months, window) = (Months::open(data, context.now)?, self.window(data)?);
            if months.closing_of(window).is_some() {
                months.check_reopenable(window)?;
                reopenable.push((months, window, &data.cluster.name));
            }
        }
        if reopenable.is_empty() {
            return Err(Error::new("that month is not closed").hint("`sfair statement --log` lists those that are"));
        }
        for (mut months, window, cluster) in reopenable {
            months.reopen(lock, window, self.reason.as_deref().unwrap_or_default())?;
            terminal::say(&format!("Reopened {} on {cluster}.", months.name(window)));
        }
        Ok(())
    }

    fn print(
        &self,
        context: &Context,
        clusters: &[ClusterData],
        all: &[Statements],
        closings: &[Option<StatementEvent>],
    ) -> Result<()> {
        let caption = |(statements, closing): (_, &Option<StatementEvent>)| {
            statement::words::caption(statements, closing.as_ref().map(|closing| closing.at))
        };
        let captions: Vec<String> = all.iter().zip(closings).map(caption).collect();
        if self.by == Some(LedgerDetail::Account) {
            let contacts = delivery::contacts(context, clusters)?.unwrap_or_default().0;
            context.print(&captions.join("\n"), statement::tables::payers(all, &contacts.columns))?;
            let mut totals = BTreeMap::<&str, Decimal>::new();
            for statements in all {
                statements
                    .total()
                    .into_iter()
                    .for_each(|total| *totals.entry(&statements.money.currency).or_default() += total);
            }
            let sums = totals.into_iter().map(|(currency, total)| {
                statement::words::sum_of_money(total, &Money { currency: currency.into(), ..all[0].money.clone() })
            });
            let sums: Vec<String> = sums.collect();
            return if sums.is_empty() { Ok(()) } else { context.comment(&format!("Total: {}", prose::listed(&sums))) };
        } else if let Some(by) = self.by {
            return context.print(&captions.join("\n"), statement::tables::all_consumers(by, all));
        } else if context.format != Format::Table {
            return context.print("", statement::tables::lines(all));
        }
        let mut parts = Vec::new();
        for (statements, caption) in all.iter().zip(captions) {
            parts.push(caption);
            if statements.accounts.is_empty() {
                parts.push("There is neither a budget nor any usage to show.".into());
            } else if self.out.is_none() && self.xlsx.is_none() && self.close {
                let summary = statement::words::summary(statements);
                parts.push(format!("The month has {summary}. Without --close, this command prints them."));
            } else if self.out.is_none() && self.xlsx.is_none() {
                parts.extend(statements.accounts.iter().map(|own| statement::words::text(statements, own)));
                let is_whole_bill = self.account.is_empty() && statements.total().is_some();
                parts.extend(is_whole_bill.then(|| format!("That makes {}.", statement::words::summary(statements))));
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

/// The sheet that `flag` names, or else the config file's.
pub fn rate_sheet(context: &Context, data: &ClusterData, flag: Option<&Path>) -> Result<RateSheet> {
    let config = &context.config.statements;
    let Some(path) = flag.or(config.rates.as_deref()) else { return RateSheet::empty(config) };
    let others = data.store.cluster_names().filter(|name| *name != data.cluster.name);
    let others = others.map(|name| context.without_budgets(&data.store, name)).collect::<Result<Vec<_>>>()?;
    RateSheet::read(path, config, &[data].into_iter().chain(&others).collect::<Vec<_>>())
}

fn log(clusters: &[ClusterData]) -> Result<Table<'_>> {
    let mut rows = Vec::new();
    for ClusterData { store, cluster, .. } in clusters {
        rows.extend(store.statement_log(&cluster.name)?.events.into_iter().map(|event| (cluster, event)));
    }
    let table = Table::of(rows)
        .text("month", "Month", |(_, event)| event.month.clone())
        .text("action", "Action", |(_, event)| if event.action == Action::Close { "close" } else { "reopen" })
        .text("time", "Time", |(cluster, event)| Cell::time(event.at, cluster.zone))
        .text("user", "By", |(_, event)| event.by.clone())
        .text("reason", "Reason", |(_, event)| event.reason.clone())
        .text("cluster", "Cluster", |(cluster, _)| cluster.name.clone())
        .shown_if(clusters.len() > 1);
    Ok(table.build())
}
