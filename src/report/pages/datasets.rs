//! The report's tables, kept so that a page, CSV, JSON and the workbook all show the same cells.

use std::collections::BTreeSet;

use rust_xlsxwriter::{Format as CellFormat, Workbook, XlsxError};

use super::page::{Block, Grid, Link};
use super::workbook::{self, TitledTable};
use super::{Save, account_path};
use crate::model::error::{ErrorContext, Result};
use crate::output::number::counted;
use crate::output::table::{Cell, Column, Format, Table};

/// It has the cells of the CSV files.
const WORKBOOK: &str = "data/report.xlsx";
const WORKBOOK_FOR_PEOPLE: &str = "data/readable.xlsx";
/// Every table that a report can have. Its sheet for people has its name, in words.
const NAMES: [&str; 19] = [
    "accounts",
    "audit",
    "budgets",
    "changes",
    "factors_by_day",
    "findings",
    "formulas",
    "guarantee_episodes",
    "guarantees",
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
        self.link(name)
    }

    /// The links to a table's files.
    pub fn link(&mut self, name: &'static str) -> Block {
        debug_assert!(NAMES.contains(&name));
        self.linked.insert(name);
        Block::Links(vec![
            Link::new("CSV", format!("data/{name}.csv")),
            Link::new("JSON", format!("data/{name}.json")),
            Link::new("Workbook", WORKBOOK_FOR_PEOPLE),
        ])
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

    /// Saves each table that a page links to, and the workbooks. `about` opens the one for people.
    pub fn save(&self, long: &[LongTable], about: &[String], save: Save) -> Result<()> {
        self.save_for_people(about, save)?;
        let mut workbook = Workbook::new();
        for set in &self.sets {
            save_table(set.name, &|| Table::new(set.columns.clone(), set.rows.iter().cloned()), &mut workbook, save)?;
        }
        for (name, table) in long.iter().filter(|(name, _)| self.linked.contains(name)) {
            save_table(name, table, &mut workbook, save)?;
        }
        let bytes = workbook.save_to_buffer().context(|| "cannot make the workbook")?;
        save(WORKBOOK, &|out| out.write_all(&bytes))
    }

    fn save_for_people(&self, about: &[String], save: Save) -> Result<()> {
        let (mut about, mut sheets) = (about.to_vec(), Vec::new());
        for Dataset { name, columns, rows } in &self.sets {
            let title = name[..1].to_uppercase() + &name[1..].replace('_', " ");
            if rows.len() > MOST_IN_WORKBOOK {
                about.push(format!("{title} has {}, and is only in {name}.csv.", counted(rows.len(), "row")));
            } else {
                sheets.push(TitledTable { title, columns, rows });
            }
        }
        sheets.sort_by_key(|sheet| !sheet.title.starts_with("Period"));
        let bytes = workbook::for_people(&about, &sheets).context(|| "cannot make the workbook")?;
        save(WORKBOOK_FOR_PEOPLE, &|out| out.write_all(&bytes))
    }

    /// The paths of the tables that this report does not have.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let absent = NAMES.into_iter().filter(|name| !self.linked.contains(name));
        absent.flat_map(|name| FORMATS.map(|(_, extension)| format!("data/{name}.{extension}")))
    }
}

fn save_table<'a>(name: &str, table: &dyn Fn() -> Table<'a>, workbook: &mut Workbook, save: Save) -> Result<()> {
    for (format, extension) in FORMATS {
        save(&format!("data/{name}.{extension}"), &|mut out| table().write(format, &mut out))?;
    }
    let table = if table().rows.nth(MOST_IN_WORKBOOK).is_some() {
        let note = format!("This table has more than {}. It is whole in {name}.csv.", counted(MOST_IN_WORKBOOK, "row"));
        Table::new(vec![Column::data("note")], [vec![note.into()]])
    } else {
        table()
    };
    add_worksheet(workbook, name, table.named_columns()).context(|| "cannot make the workbook")
}

fn add_worksheet(workbook: &mut Workbook, name: &str, table: Table) -> std::result::Result<(), XlsxError> {
    let (sheet, bold) = (workbook.add_worksheet().set_name(name)?, CellFormat::new().set_bold());
    sheet.set_freeze_panes(1, 0)?;
    for (index, column) in (0..).zip(&table.columns) {
        sheet.write_string_with_format(0, index, &column.name, &bold)?;
        sheet.set_column_width(index, column.name.len().max(12) as f64 + 2.0)?;
    }
    for (row, cells) in (1..).zip(table.rows) {
        for (column, cell) in (0..).zip(cells) {
            match cell.number().filter(|number| number.is_finite()) {
                Some(number) => sheet.write_number(row, column, number)?,
                None => sheet.write_string(row, column, workbook::text(&cell))?,
            };
        }
    }
    Ok(())
}
