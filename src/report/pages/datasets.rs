//! The report's tables, kept so that a page, CSV, JSON and the workbook all show the same cells.

use std::collections::BTreeSet;

use super::page::{Block, Grid, Link};
use super::workbook::{self, TitledTable};
use super::{Save, account_path};
use crate::model::error::{ErrorContext, Result};
use crate::output::number::counted;
use crate::output::table::{Cell, Column, Format, Table};

const WORKBOOK: &str = "data/readable.xlsx";
/// Earlier releases wrote it beside the other, and it would look current if it stayed.
const FORMER_WORKBOOK: &str = "data/report.xlsx";
/// Every table that a report can have. Its sheet in the workbook has its name, in words.
const NAMES: [&str; 21] = [
    "accounts",
    "audit",
    "budgets",
    "changes",
    "factors_by_day",
    "findings",
    "formulas",
    "guarantee_episodes",
    "guarantees",
    "money_by_account",
    "money_by_month",
    "period",
    "period_accounts",
    "period_over_time",
    "period_partitions",
    "period_sizes",
    "priority_terms",
    "reconciliation",
    "shares_and_usage",
    "usage_by_day",
    "waiting",
];
/// How the name of a table with money begins. Fewer people may read it than may read the workbook.
pub const MONEY: &str = "money";
const FORMATS: [(Format, &str); 2] = [(Format::Csv, "csv"), (Format::Json, "json")];
/// The workbook is built in memory, at about a kilobyte for each row.
const MOST_IN_WORKBOOK: usize = 100_000;
/// A browser is slow to lay out a longer table.
const MOST_ON_A_PAGE: usize = 10_000;

/// A table with a row for each account and day, by name. It is too long to keep, so it is made anew for each file.
pub type LongTable<'a> = (&'static str, &'a dyn Fn() -> Table<'a>);

struct Dataset {
    name: &'static str,
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

pub struct Datasets {
    cluster: String,
    /// The accounts that have a page.
    accounts: foldhash::HashSet<String>,
    sets: Vec<Dataset>,
    /// The tables that some page links to, long ones included.
    linked: BTreeSet<&'static str>,
}

impl Datasets {
    pub fn new(cluster: &str, accounts: impl Iterator<Item = String>) -> Self {
        Self { cluster: cluster.into(), accounts: accounts.collect(), sets: Vec::new(), linked: BTreeSet::new() }
    }

    pub fn page_of(&self, account: &str) -> Option<String> {
        self.accounts.contains(account).then(|| account_path(account))
    }

    /// Keeps the numbers behind a chart, and gives the links to them.
    pub fn keep(&mut self, name: &'static str, table: Table) -> Block {
        let table = if table.columns.iter().any(|column| column.name == "cluster") {
            table
        } else {
            table.of_cluster(&self.cluster)
        };
        if self.sets.iter().all(|set| set.name != name) {
            self.sets.push(Dataset { name, columns: table.columns, rows: table.rows.collect() });
        }
        let fits = self.sets.iter().any(|set| set.name == name && set.rows.len() <= MOST_IN_WORKBOOK);
        self.links(name, fits && !name.starts_with(MONEY))
    }

    /// The links to the files of a table that `save` will be given as a long one.
    pub fn link_long(&mut self, name: &'static str) -> Block {
        self.links(name, false)
    }

    fn links(&mut self, name: &'static str, is_in_workbook: bool) -> Block {
        debug_assert!(NAMES.contains(&name));
        self.linked.insert(name);
        let mut links =
            vec![Link::new("CSV", format!("data/{name}.csv")), Link::new("JSON", format!("data/{name}.json"))];
        links.extend(is_in_workbook.then(|| Link::new(&format!("Workbook, sheet “{}”", sheet_title(name)), WORKBOOK)));
        Block::Links(links)
    }

    /// Keeps a table, and gives it for a page, with the links after it.
    pub fn show(&mut self, name: &'static str, table: Table) -> Vec<Block> {
        let links = self.keep(name, table);
        let mut blocks = Vec::new();
        for Dataset { columns, rows, .. } in self.sets.iter().filter(|set| set.name == name) {
            let (shown, rest) = rows.split_at(rows.len().min(MOST_ON_A_PAGE));
            blocks.push(Block::Grid(Grid::new(columns, shown, |account| self.page_of(account))));
            let more = || Block::Aside(format!("The CSV and JSON files have {} more.", counted(rest.len(), "row")));
            blocks.extend((!rest.is_empty()).then(more));
        }
        blocks.push(links);
        blocks
    }

    /// Saves each table that a page links to, and the workbook, which `about` opens.
    pub fn save(&self, long: &[LongTable], about: &[String], save: Save) -> Result<()> {
        for set in &self.sets {
            let table = || Table { columns: set.columns.clone(), rows: Box::new(set.rows.iter().cloned()) };
            save_table(set.name, &table, save)?;
        }
        for (name, table) in long.iter().filter(|(name, _)| self.linked.contains(name)) {
            save_table(name, table, save)?;
        }
        let (mut about, mut sheets) = (about.to_vec(), Vec::new());
        for Dataset { name, columns, rows } in self.sets.iter().filter(|set| !set.name.starts_with(MONEY)) {
            let title = sheet_title(name);
            if rows.len() > MOST_IN_WORKBOOK {
                about.push(format!("{title} has {}, and is only in {name}.csv.", counted(rows.len(), "row")));
            } else {
                sheets.push(TitledTable { title, columns, rows });
            }
        }
        sheets.sort_by_key(|sheet| !sheet.title.starts_with("Period"));
        let bytes = workbook::for_people(&about, &sheets).context(|| "cannot make the workbook")?;
        save(WORKBOOK, &|out| out.write_all(&bytes))
    }

    /// The paths of the tables that this report does not have.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let absent = NAMES.into_iter().filter(|name| !self.linked.contains(name));
        let files = absent.flat_map(|name| FORMATS.map(|(_, extension)| format!("data/{name}.{extension}")));
        files.chain([FORMER_WORKBOOK.into()])
    }
}

fn sheet_title(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..].replace('_', " ")
}

fn save_table<'a>(name: &str, table: &dyn Fn() -> Table<'a>, save: Save) -> Result<()> {
    for (format, extension) in FORMATS {
        save(&format!("data/{name}.{extension}"), &|mut out| table().write(format, &mut out))?;
    }
    Ok(())
}
