//! Each account's page and CSV file, and the site's command that sends them.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::budgets::statement::document::{AccountStatement, Statements};
use crate::budgets::{sheet, statement};
use crate::cli::args::create_folder;
use crate::cli::hook::{Hook, HookOutcome};
use crate::cli::{Context, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, ErrorContext, Result};
use crate::output::number::counted;
use crate::output::prose::some_of;
use crate::report::pages::{file_name, statement_page};
use crate::source::contacts::Contacts;
use crate::store::lock::Lock;
use crate::store::statements::{Log, StatementEvent};

fn path(folder: &Path, own: &AccountStatement, extension: &str) -> PathBuf {
    folder.join(format!("{}.{extension}", file_name(&own.account)))
}

pub fn write_pages(
    context: &Context,
    statements: &Statements,
    closing: Option<&StatementEvent>,
    folder: &Path,
) -> Result<()> {
    let readers = context.private_readers()?;
    create_folder(folder, readers)?;
    let write = |own: &AccountStatement| {
        let page = statement_page(statements, own, closing.map(|closing| closing.at))?;
        let csv = sheet::csv(statement::tables::lines_of(statements, &own.account, &own.ledgers))?;
        for (path, bytes) in [(path(folder, own, "html"), page.into_bytes()), (path(folder, own, "csv"), csv)] {
            readers.write(&path, bytes)?;
        }
        Ok(())
    };
    statements.accounts.par_iter().try_for_each(write)
}

/// The config file's contacts, if it names any, and what the reader should know of their sheet.
pub fn contacts(context: &Context, clusters: &[ClusterData]) -> Result<Option<(Contacts, Vec<String>)>> {
    let (Some(path), Some(first)) = (&context.config.statements.contacts, clusters.first()) else { return Ok(None) };
    // The sheet may name accounts of clusters that the command is not about.
    let others = first.store.cluster_names().filter(|name| clusters.iter().all(|data| data.cluster.name != *name));
    let others = others.map(|name| first.store.cluster(name)).collect::<Result<Vec<_>>>()?;
    Contacts::read(path, &clusters.iter().map(|data| &data.cluster).chain(&others).collect::<Vec<_>>()).map(Some)
}

pub struct Sender<'a> {
    hook: Hook<'a>,
    contacts: Contacts,
}

#[derive(Default)]
pub struct Sending {
    /// What was done, or would be.
    pub report: Vec<String>,
    /// How many statements went out, or would.
    pub count: usize,
    pub failures: Vec<String>,
}

impl<'a> Sender<'a> {
    pub fn new(context: &'a Context, clusters: &[ClusterData]) -> Result<Self> {
        let words = &context.config.statements.on_statement;
        let Some((contacts, notes)) = contacts(context, clusters)?.filter(|_| !words.is_empty()) else {
            return Err(Error::new(
                "sending statements needs `on_statement` and `contacts` under [statements] in the config file",
            )
            .hint("docs/statements.md has an example"));
        };
        terminal::notes(notes);
        Ok(Self { hook: Hook::new(context, words), contacts })
    }

    /// Each account gets a closing once. Without the lock, it is a dry run.
    pub fn send(
        &self,
        lock: Option<&Lock>,
        log: &Log,
        statements: &Statements,
        closing: Option<&StatementEvent>,
        folder: &Path,
    ) -> Result<Sending> {
        if lock.is_some() && closing.is_none() {
            return Err(Error::new("only a closed month is sent, since any other can still change")
                .hint("add --close, or --dry-run to see who would get it"));
        }
        let folder = std::path::absolute(folder).context(|| "cannot find the working folder")?;
        let mut sent = closing.map(|closing| log.sent(closing)).transpose()?.unwrap_or_default();
        let (mut sending, mut unknown, mut earlier) = (Sending::default(), Vec::new(), 0);
        for own in &statements.accounts {
            let (account, addresses) = (&own.account, self.contacts.of(&own.account));
            if sent.contains(account) {
                earlier += 1;
            } else if addresses.is_empty() {
                unknown.push(account.to_string());
            } else if let Some((lock, closing)) = lock.zip(closing) {
                // It is recorded first, so that neither a kill nor a full disk can have it sent twice.
                sent.insert(account.clone());
                log.set_sent(lock, closing, &sent)?;
                match self.run(statements, own, closing, &addresses, &folder) {
                    HookOutcome::Done => sending.count += 1,
                    HookOutcome::Failed(cause) => {
                        sent.remove(account);
                        log.set_sent(lock, closing, &sent)?;
                        sending.failures.push(format!("{account}'s statement was not sent: {cause}"));
                    }
                    HookOutcome::Hung(cause) => {
                        sending.failures.push(format!(
                            "{account}'s statement may not have been sent, and is not sent again: {cause}. \
                             The statements after it wait for the next try"
                        ));
                        break;
                    }
                }
            } else {
                sending.report.push(format!("Would send {} to {addresses}", path(&folder, own, "html").display()));
                sending.count += 1;
            }
        }
        let lines = [
            lock.map(|_| format!("Sent {}.", counted(sending.count, "statement"))),
            (earlier > 0).then(|| format!("{} had been sent before.", counted(earlier, "statement"))),
            (!unknown.is_empty()).then(|| format!("The contacts have no address for {}.", some_of(&unknown, ", "))),
        ];
        sending.report.extend(lines.into_iter().flatten());
        Ok(sending)
    }

    fn run(
        &self,
        statements: &Statements,
        own: &AccountStatement,
        closing: &StatementEvent,
        to: &str,
        folder: &Path,
    ) -> HookOutcome {
        let money = &statements.money;
        let amount = own.owed().map(|owed| format!("{owed:.*}", usize::from(money.decimals))).unwrap_or_default();
        self.hook.call(&[
            ("SFAIR_PAGE", path(folder, own, "html").as_ref()),
            ("SFAIR_CSV", path(folder, own, "csv").as_ref()),
            ("SFAIR_CLUSTER", statements.cluster.as_ref()),
            ("SFAIR_ACCOUNT", own.account.as_ref()),
            ("SFAIR_MONTH", closing.month.as_ref()),
            ("SFAIR_CONTACTS", to.as_ref()),
            ("SFAIR_AMOUNT", amount.as_ref()),
            ("SFAIR_CURRENCY", money.currency.as_ref()),
        ])
    }
}
