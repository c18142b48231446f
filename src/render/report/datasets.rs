//! The report's tables, kept so that a page, CSV, JSON and the workbook all show the same cells.

use rust_xlsxwriter::{Format as CellFormat, Workbook, XlsxError};

use super::page::{Block, Grid, Link};
use super::{File, account_path};
use crate::model::error::{Context, Result};
use crate::render::table::{Cell, Column, Format, Table};

const WORKBOOK: &str = "data/report.xlsx";
/// Every table that a report can have.
const NAMES: [&str; 13] = [
    "accounts",
    "audit",
    "budgets",
    "changes",
    "factors_by_day",
    "findings",
    "formulas",
    "guarantee_episodes",
    "guarantees",
    "reconciliation",
    "shares_and_usage",
    "usage_by_day",
    "waiting",
];
const FORMATS: [(Format, &str); 2] = [(Format::Csv, "csv"), (Format::Json, "json")];
/// What a worksheet can hold.
const MOST_ROWS: usize = 1_048_575;
const LONGEST_TEXT: usize = 32_000;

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
}

impl Datasets {
    pub fn new(cluster: &str, accounts: impl Iterator<Item = String>) -> Self {
        Self { cluster: cluster.into(), accounts: accounts.collect(), sets: Vec::new() }
    }

    pub fn page_of(&self, account: &str) -> Option<String> {
        self.accounts.contains(account).then(|| account_path(account))
    }

    /// Keeps the numbers behind a chart, and gives the links to them.
    pub fn keep(&mut self, name: &'static str, table: Table) -> Block {
        debug_assert!(NAMES.contains(&name));
        let table = if table.columns.iter().any(|column| column.name == "cluster") {
            table
        } else {
            table.of_cluster(&self.cluster)
        };
        if self.sets.iter().all(|set| set.name != name) {
            self.sets.push(Dataset { name, columns: table.columns, rows: table.rows.collect() });
        }
        Block::Links(vec![
            Link::new("CSV", format!("data/{name}.csv")),
            Link::new("JSON", format!("data/{name}.json")),
            Link::new("Workbook", WORKBOOK),
        ])
    }

    /// Keeps a table, and gives it for a page, with the links after it.
    pub fn show(&mut self, name: &'static str, table: Table) -> Vec<Block> {
        let links = self.keep(name, table);
        let set = self.sets.iter().filter(|set| set.name == name);
        set.map(|set| Block::Grid(Grid::new(&set.columns, &set.rows, |account| self.page_of(account))))
            .chain([links])
            .collect()
    }

    pub fn files(&self) -> Result<Vec<File>> {
        let mut files =
            vec![File { path: WORKBOOK.into(), bytes: self.workbook().context(|| "cannot make the workbook")? }];
        for set in &self.sets {
            for (format, extension) in FORMATS {
                let mut bytes = Vec::new();
                Table::new(set.columns.clone(), set.rows.iter().cloned())
                    .write(format, &mut bytes)
                    .context(|| format!("cannot write {}", set.name))?;
                files.push(File { path: format!("data/{}.{extension}", set.name), bytes });
            }
        }
        Ok(files)
    }

    /// The paths of the tables that this report does not have.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let absent = NAMES.into_iter().filter(|name| self.sets.iter().all(|set| set.name != *name));
        absent.flat_map(|name| FORMATS.map(|(_, extension)| format!("data/{name}.{extension}")))
    }

    fn workbook(&self) -> std::result::Result<Vec<u8>, XlsxError> {
        let mut workbook = Workbook::new();
        let bold = CellFormat::new().set_bold();
        for set in &self.sets {
            for (part, rows) in set.rows.chunks(MOST_ROWS).enumerate() {
                let sheet = workbook.add_worksheet().set_name(if part == 0 {
                    set.name.into()
                } else {
                    format!("{} {}", set.name, part + 1)
                })?;
                sheet.set_freeze_panes(1, 0)?;
                for (index, column) in (0..).zip(&set.columns) {
                    sheet
                        .write_string_with_format(0, index, &column.name, &bold)?
                        .set_column_width(index, column.name.len().max(12) as f64 + 2.0)?;
                }
                for (row, cells) in (1..).zip(rows) {
                    for (column, cell) in (0..).zip(cells) {
                        // A string cell is never evaluated, whatever it begins with.
                        match cell.number().filter(|number| number.is_finite()) {
                            Some(number) => sheet.write_number(row, column, number)?,
                            None => sheet.write_string(
                                row,
                                column,
                                cell.exact().chars().take(LONGEST_TEXT).collect::<String>(),
                            )?,
                        };
                    }
                }
            }
        }
        workbook.save_to_buffer()
    }
}
