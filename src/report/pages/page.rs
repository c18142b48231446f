//! A page as a value, which the templates in `reports/` lay out. All text is escaped there.

use askama::Template;

use crate::budgets::balances::Status;
use crate::model::finding::Severity;
use crate::model::time::{DAY, HOUR, MINUTE};
use crate::output::chart::Chart;
use crate::output::table::{Cell, Column, Style, Table};

#[derive(Template, Default)]
#[template(path = "page.html")]
pub struct Page {
    /// Relative to the report's folder.
    pub path: String,
    pub title: String,
    /// The instant, the formula and the age of the data.
    pub stamp: String,
    pub menu: Vec<Link>,
    /// The folders of the clusters whose names the search box finds; none of them, for the page's own folder.
    pub search: Option<Vec<String>>,
    pub members: Vec<Member>,
    pub sections: Vec<Section>,
}

/// A user's own explanation, which is out of sight until a link leads to it.
pub struct Member {
    pub id: String,
    pub name: String,
    pub paragraphs: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Link {
    pub text: String,
    pub href: String,
}

impl Link {
    pub fn new(text: &str, href: impl Into<String>) -> Self {
        Self { text: text.into(), href: href.into() }
    }
}

/// A question that a reader comes with, its answer as the heading, and the evidence.
pub struct Section {
    pub question: &'static str,
    pub answer: String,
    pub is_half: bool,
    pub blocks: Vec<Block>,
}

impl Section {
    pub fn new(question: &'static str, answer: impl Into<String>) -> Self {
        Self { question, answer: answer.into(), is_half: false, blocks: Vec::new() }
    }

    /// Lets another section stand beside this one on a wide screen.
    pub fn half(self) -> Self {
        Self { is_half: true, ..self }
    }

    pub fn with(mut self, blocks: impl IntoIterator<Item = Block>) -> Self {
        self.blocks.extend(blocks);
        self
    }
}

pub enum Block {
    Paragraph(String),
    /// Small print.
    Aside(String),
    /// Headline numbers: each with its label, and a few words under it.
    Figures(Vec<(String, String, String)>),
    Items(Vec<Item>),
    Chart(Box<Chart>),
    Grid(Grid),
    Links(Vec<Link>),
}

impl From<Chart> for Block {
    fn from(chart: Chart) -> Self {
        Self::Chart(Box::new(chart))
    }
}

impl From<Table<'_>> for Block {
    fn from(table: Table) -> Self {
        Self::Grid(Grid::of(table, |_| None))
    }
}

impl Block {
    /// What a command would print after `note:`.
    pub fn note(note: impl AsRef<str>) -> Self {
        Self::Aside(format!("Note: {}.", note.as_ref()))
    }
}

/// One line of a list, behind a coloured tag.
#[derive(Debug, Clone, Default)]
pub struct Item {
    /// For a link to lead to; it may be empty.
    pub id: String,
    pub tag: String,
    /// `critical`, `warning`, `good` or anything else for grey.
    pub tone: &'static str,
    pub text: String,
    pub href: Option<String>,
    pub detail: String,
    pub command: Option<String>,
}

/// A table that sorts and filters.
pub struct Grid {
    /// Each with whether its column holds numbers.
    pub headings: Vec<(String, bool)>,
    pub rows: Vec<Vec<GridCell>>,
}

pub struct GridCell {
    pub text: String,
    /// What the column is sorted by.
    pub value: Option<f64>,
    pub depth: usize,
    pub href: Option<String>,
}

impl GridCell {
    /// Whether it may take several lines. A long name may not, so that it can stay in view beside its figures.
    pub fn is_prose(&self) -> bool {
        self.text.len() > 24 && self.text.contains(' ')
    }
}

impl Grid {
    /// Whether a phone shows each row as a card, in which every figure stands under its label. An administrator's
    /// long tables stay tables, to be sorted and compared.
    pub fn has_cards(&self, is_for_administrators: bool) -> bool {
        self.headings.len() > 3 && (!is_for_administrators || self.rows.len() <= 12)
    }

    pub fn of(table: Table, account_link: impl Fn(&str) -> Option<String>) -> Self {
        Self::new(&table.columns, &table.rows.collect::<Vec<_>>(), account_link)
    }

    /// `account_link` gives the page of each name in a column called `account`.
    pub fn new(columns: &[Column], rows: &[Vec<Cell>], account_link: impl Fn(&str) -> Option<String>) -> Self {
        // A column without any value would only take room.
        let has_values = |index: usize| rows.iter().any(|row| !row[index].exact().is_empty());
        let shown: Vec<(usize, &Column)> = columns
            .iter()
            .enumerate()
            .filter(|(index, column)| column.heading.is_some() && has_values(*index))
            .collect();
        let heading = |&(index, column): &(usize, &Column)| {
            (
                column.heading.clone().unwrap_or_default(),
                column.style != Style::Plain || rows.iter().any(|row| row[index].number().is_some()),
            )
        };
        let field = |cell: &Cell, column: &Column| GridCell {
            text: cell.shown(column.style),
            value: sort_value(cell, column).map(|number| number.clamp(-1e18, 1e18)),
            depth: if let Cell::Nested(depth, _) = cell { *depth } else { 0 },
            href: (column.name == "account").then(|| account_link(&cell.exact())).flatten(),
        };
        let row = |row: &Vec<Cell>| shown.iter().map(|&(index, column)| field(&row[index], column)).collect();
        Self { headings: shown.iter().map(heading).collect(), rows: rows.iter().map(row).collect() }
    }
}

fn sort_value(cell: &Cell, column: &Column) -> Option<f64> {
    match cell {
        Cell::Text(text) => gravity(cell, column).or_else(|| leading_number(text)),
        _ => cell.number(),
    }
}

/// The number with which a text such as `1,200.50 EUR`, `+3%` or `0.2 to 0.4` begins. A time is given in seconds.
fn leading_number(text: &str) -> Option<f64> {
    let mut words = text.split(' ');
    let digits = words.next()?.trim_end_matches('%').replace(',', "");
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || b"+-.".contains(&byte));
    let seconds = match words.next().map(|word| word.trim_end_matches('s')) {
        Some("minute") => MINUTE,
        Some("hour") => HOUR,
        Some("day") => DAY,
        _ => 1,
    };
    Some(digits.parse::<f64>().ok().filter(|_| is_plain)? * seconds as f64)
}

/// Sorts words that rate something by what they mean, the gravest first.
fn gravity(cell: &Cell, column: &Column) -> Option<f64> {
    let order: &[&str] = match column.name.as_str() {
        "severity" => &[Severity::Critical, Severity::Warning, Severity::Notice].map(Severity::name),
        "status" => &[Status::Exhausted, Status::Warning, Status::Unknown, Status::Ok].map(Status::name),
        _ => return None,
    };
    order.iter().position(|word| *word == cell.exact()).map(|place| place as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn texts_that_begin_with_a_number_sort_by_it() {
        let texts = ["1,200.50 EUR", "-3.5%", "+0.25", "0.2 to 0.4", "2 hours", "2026-03-01", "1e5", "inf", "parent"];
        let expected = [Some(1200.5), Some(-3.5), Some(0.25), Some(0.2), Some(7200.0), None, None, None, None];
        assert_eq!(texts.map(super::leading_number), expected);
    }
}
