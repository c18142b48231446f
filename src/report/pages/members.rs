//! Who is in an account, and the list of all names that the search box reads.

use std::io::{self, Write};

use super::page::{Block, Grid, Member, Section};
use super::{ROOTS_USERS, account_path, factor_text, file_name, since};
use crate::fairshare::explain;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::output::number::counted;
use crate::output::prose::Voice;
use crate::output::table::{Cell, Style, Table};
use crate::report::Report;
use crate::report::trend::IN_FORCE;

fn users<'a>(report: &'a Report, account: AssocIndex) -> impl Iterator<Item = AssocIndex> + 'a {
    report.children(account).into_iter().filter(|&child| report.snapshot.tree.association(child).is_user())
}

/// Where on its account's page a user's association is explained.
fn anchor(report: &Report, user: AssocIndex) -> String {
    let association = report.snapshot.tree.association(user);
    let partition = if association.partition.is_empty() { "" } else { "." };
    format!("user-{}{partition}{}", file_name(&association.user), file_name(&association.partition))
}

/// Each user's own explanation. The page shows it when a link leads to it.
pub fn explained(report: &Report, account: AssocIndex) -> Vec<Member> {
    let member = |user| Member {
        id: anchor(report, user),
        name: explain::words::title(&report.explainer, user),
        paragraphs: explain::words::in_brief(&report.explainer.explain_present(user), Voice::Private),
    };
    users(report, account).map(member).collect()
}

/// The account's own users.
pub fn members(report: &Report, account: AssocIndex) -> Option<Section> {
    let users: Vec<AssocIndex> = users(report, account).collect();
    let tree = &report.snapshot.tree;
    let table = Table::of(&users)
        .for_people("User", |&&user| &tree.association(user).user)
        .for_people("Partition", |&&user| &tree.association(user).partition)
        .number("", "Fairshare", Style::ShortFactor, |&&user| report.explainer.results[user].fairshare)
        .number("", "Shares", Style::Amount, |&&user| shares(report, user))
        .number("", "Billing-hours counted", Style::SecondsAsHours, |&&user| report.snapshot.raw_usage[user]);
    let mut grid = Grid::of(table.build(), |_| None);
    for (row, &user) in grid.rows.iter_mut().zip(&users) {
        row[0].href = Some(format!("#{}", anchor(report, user)));
    }
    let mut names: Vec<_> = users.iter().map(|&user| &report.snapshot.tree.association(user).user).collect();
    names.dedup();
    let answer = format!("{}; a name leads to its own explanation", counted(names.len(), "user"));
    (!users.is_empty()).then(|| Section::new("Who is in it?", answer).with([Block::Grid(grid)]))
}

/// The accounts directly below it, each with a link to its page.
pub fn projects(report: &Report, account: AssocIndex) -> Option<Section> {
    let mut below = report.children(account);
    below.retain(|&child| !report.snapshot.tree.association(child).is_user());
    let table = Table::of(&below)
        .text("account", "Account", |&&child| report.name(child))
        .for_people("Fairshare", |&&child| report.trend.now(IN_FORCE, child).map(factor_text))
        .number("", "CPU-hours available", Style::Amount, |&&child| {
            let own = report.balances_of(child).filter(|row| row.tres == CPU && !row.scope.is_narrowed());
            own.filter_map(|row| row.available_hours).reduce(Hours::min).map(|hours| hours.max(Hours::ZERO))
        })
        .number("", "Shares", Style::Amount, |&&child| shares(report, child))
        .number("", "Billing-hours counted", Style::SecondsAsHours, |&&child| report.snapshot.raw_usage[child])
        .number("", &format!("CPU-hours {}", since(report)), Style::SecondsAsHours, |&&child| {
            report.cpu_seconds(child)
        });
    let grid = Grid::of(table.build(), |name| Some(format!("{}.html", file_name(name))));
    (!below.is_empty())
        .then(|| Section::new("What is below it?", counted(below.len(), "account")).with([Block::Grid(grid)]))
}

pub fn shares(report: &Report, assoc: AssocIndex) -> Cell {
    report.snapshot.tree.association(assoc).shares.count().map_or("parent".into(), Cell::from)
}

/// A script that hands each name to the search box, with a few words on it and the path of its page.
pub fn write_names(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut entries = Vec::new();
    let with_factor = |what: String, factor: Option<String>| match factor {
        Some(factor) => format!("{what}, fairshare {factor}"),
        None => what,
    };
    for account in [Tree::ROOT].into_iter().chain(report.accounts()) {
        let name = report.name(account);
        let page = if account == Tree::ROOT { ROOTS_USERS.into() } else { account_path(name) };
        if account != Tree::ROOT {
            let factor = report.trend.now(IN_FORCE, account).map(factor_text);
            entries.push((name, with_factor("account".into(), factor), page.clone()));
        }
        for user in users(report, account) {
            let association = report.snapshot.tree.association(user);
            let partition = if association.partition.is_empty() { "" } else { ", partition " };
            let factor = report.explainer.results[user].fairshare.map(|factor| format!("{factor:.3}"));
            let about = with_factor(format!("user in {name}{partition}{}", association.partition), factor);
            entries.push((&association.user, about, format!("{page}#{}", anchor(report, user))));
        }
    }
    writeln!(
        out,
        "addNames({}, {});",
        serde_json::to_string(&report.snapshot.cluster.name)?,
        serde_json::to_string(&entries)?
    )
}
