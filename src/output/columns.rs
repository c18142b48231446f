//! Builds a table from columns, each declared once with the function that gives its cell.

use super::table::{Cell, Column, Style, Table};

type CellOf<'a, Row> = Box<dyn Fn(&Row) -> Cell + 'a>;

/// A table that is being declared. `Table::of` begins one, and `build` ends it.
#[must_use]
pub struct TableBuilder<'a, Row> {
    rows: Box<dyn Iterator<Item = Row> + 'a>,
    columns: Vec<(Column, CellOf<'a, Row>)>,
}

impl<'a> Table<'a> {
    pub fn of<Row>(rows: impl IntoIterator<Item = Row, IntoIter: 'a>) -> TableBuilder<'a, Row> {
        TableBuilder { rows: Box::new(rows.into_iter()), columns: Vec::new() }
    }
}

impl<'a, Row: 'a> TableBuilder<'a, Row> {
    fn column<C: Into<Cell>>(
        mut self,
        name: &str,
        heading: Option<&str>,
        style: Style,
        cell: impl Fn(&Row) -> C + 'a,
    ) -> Self {
        let column = Column { name: name.into(), heading: heading.map(String::from), style };
        self.columns.push((column, Box::new(move |row| cell(row).into())));
        self
    }

    /// `name` is the key in CSV and JSON, and people see `heading`.
    pub fn text<C: Into<Cell>>(self, name: &str, heading: &str, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.column(name, Some(heading), Style::Plain, cell)
    }

    /// An empty `name` keeps the column out of CSV and JSON.
    pub fn number<C: Into<Cell>>(self, name: &str, heading: &str, style: Style, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.column(name, Some(heading), style, cell)
    }

    /// For CSV and JSON only.
    pub fn data<C: Into<Cell>>(self, name: &str, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.column(name, None, Style::Plain, cell)
    }

    /// For people only: a shorter form of what a `data` column holds.
    pub fn for_people<C: Into<Cell>>(self, heading: &str, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.text("", heading, cell)
    }

    /// People see the column just declared only if `shown`. CSV and JSON have it anyway.
    pub fn shown_if(mut self, shown: bool) -> Self {
        if let Some((column, _)) = self.columns.last_mut().filter(|_| !shown) {
            column.heading = None;
        }
        self
    }

    /// No format has the column just declared, unless `present`.
    pub fn only_if(mut self, present: bool) -> Self {
        if !present {
            self.columns.pop();
        }
        self
    }

    pub fn build(self) -> Table<'a> {
        let (columns, cells): (Vec<_>, Vec<_>) = self.columns.into_iter().unzip();
        let rows = self.rows.map(move |row| cells.iter().map(|cell| cell(&row)).collect());
        Table { columns, rows: Box::new(rows) }
    }
}
