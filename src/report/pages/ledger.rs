//! An account's ledger: as a section of its page in the report, and as a statement of its own. Only the latter names the accounts below.

use askama::Template;

use super::page::{Block, Page, Section};
use crate::budgets::statement;
use crate::budgets::statement::document::{AccountStatement, Statements};
use crate::budgets::statement::tables::{self, LedgerDetail};
use crate::budgets::words::{day, scope_words};
use crate::model::error::{ErrorContext, Result};
use crate::model::time::Time;
use crate::output::number::counted;

/// The month so far. `None` for an account with neither a budget nor usage.
pub fn section(statements: &Statements, account: &str) -> Option<Section> {
    let own = statements.accounts.iter().find(|own| own.account == account)?;
    let answer = format!(
        "The ledger {}{}",
        statement::words::period(statements),
        statements.unfinished_at.map_or("", |_| ", so far")
    );
    Some(Section::new("Where did the hours go?", answer).with(blocks(statements, own)))
}

/// `closed` is when the month was closed.
pub fn statement_page(statements: &Statements, own: &AccountStatement, closed: Option<Time>) -> Result<String> {
    let mut sections = vec![
        Section::new("Where did the hours go?", statement::words::headline(statements, own))
            .with(blocks(statements, own))
            .with(statement::words::caveats(statements).into_iter().map(Block::note)),
    ];
    if let Some(projects) = tables::projects(statements, own) {
        let answer = format!("{} below {}", counted(own.projects.len(), "account"), own.account);
        sections.push(Section::new("Which accounts used them?", answer).with([Block::from(projects)]));
    }
    if !own.users.is_empty() {
        let [users, jobs] =
            [LedgerDetail::User, LedgerDetail::Job].map(|by| [Block::from(tables::consumers(by, by.of(own)))]);
        sections.push(Section::new("Who used them?", counted(own.users.len(), "user")).with(users));
        sections.push(Section::new("In which jobs?", "The heaviest, before any refund").with(jobs));
    }
    let state = match closed {
        Some(closed) => {
            format!("Closed on {}. Any later change is a correction in a later month.", day(closed, statements.zone))
        }
        None => "Not closed: the figures can still change.".into(),
    };
    let title = format!("Statement of {} {}", own.account, statement::words::period(statements));
    let stamp = format!("On {}. {state}", statements.cluster);
    let page = Page { title, stamp, sections, ..Page::default() };
    page.render().context(|| format!("cannot lay out the statement of {}", own.account))
}

fn blocks(statements: &Statements, own: &AccountStatement) -> Vec<Block> {
    let bridges = statement::words::bridges(own).into_iter().map(Block::Paragraph);
    let mut blocks = Vec::new();
    for ledger in &own.ledgers {
        blocks.extend(
            (!ledger.scope.is_plain()).then(|| Block::Paragraph(format!("Budget: {}", scope_words(&ledger.scope)))),
        );
        blocks.push(Block::from(tables::narrow(statements, &own.account, ledger)));
    }
    let total = own.owed().map(|owed| statement::words::sum_of_money(owed, &statements.money));
    blocks.extend(total.map(|total| Block::Paragraph(format!("Total: {total}"))).into_iter().chain(bridges));
    blocks
}
