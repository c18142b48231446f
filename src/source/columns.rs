//! The tables that `sshare` and `sreport` print: delimited (`-P`, `-p`), or in fixed columns under a rule of dashes.

use crate::model::error::{Error, Result};
use crate::model::listing::Label;

/// Slurm's own, then those that a spreadsheet puts in its place.
const DELIMITERS: [char; 4] = ['|', '\t', ';', ','];

enum Layout {
    Delimited(char),
    /// The widths of the columns, between which lies one space.
    Fixed(Vec<usize>),
}

/// A table's headings, which tell how to cut up its lines.
pub struct Columns {
    layout: Layout,
    headings: Vec<String>,
}

/// One line's fields, with their padding.
pub struct Fields<'a> {
    columns: &'a Columns,
    fields: Vec<String>,
}

impl Columns {
    /// `Some` if `line`, above `next`, is a line of headings with `heading` among them.
    pub fn find(line: &str, next: &str, heading: &str) -> Option<Self> {
        if !line.as_bytes().windows(heading.len()).any(|part| part.eq_ignore_ascii_case(heading.as_bytes())) {
            return None;
        }
        let layout = match DELIMITERS.into_iter().find(|&delimiter| line.contains(delimiter)) {
            Some(delimiter) => Layout::Delimited(delimiter),
            None if is_rule(next) => Layout::Fixed(next.split_whitespace().map(str::len).collect()),
            None => return None,
        };
        let headings = layout.split(line).iter().map(|heading| heading.trim().to_owned()).collect();
        Some(Self { layout, headings }).filter(|columns| columns.has(heading))
    }

    pub fn has(&self, heading: &str) -> bool {
        self.position(heading).is_some()
    }

    pub fn require(&self, headings: &[&str]) -> Result<()> {
        let missing: Vec<&str> = headings.iter().copied().filter(|heading| !self.has(heading)).collect();
        match missing.as_slice() {
            [] => Ok(()),
            [one] => Err(Error::new(format!("the column {one} is missing"))),
            several => Err(Error::new(format!("the columns {} are missing", several.join(", ")))),
        }
    }

    /// `None` for a line without content.
    pub fn fields(&self, line: &str) -> Result<Option<Fields<'_>>> {
        let fields = self.layout.split(line);
        if is_rule(line) || fields.iter().all(|field| field.trim().is_empty()) {
            return Ok(None);
        }
        let filled =
            |fields: &[String]| fields.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1);
        if fields.len() < filled(&self.headings) || filled(&fields) > self.headings.len() {
            let (found, wanted) = (fields.len(), self.headings.len());
            return Err(Error::new(format!("the line has {found} fields, under {wanted} headings")));
        }
        Ok(Some(Fields { columns: self, fields }))
    }

    fn position(&self, heading: &str) -> Option<usize> {
        self.headings.iter().position(|known| known.eq_ignore_ascii_case(heading))
    }
}

impl Layout {
    fn split(&self, line: &str) -> Vec<String> {
        match self {
            Self::Delimited(delimiter) if line.contains('"') => {
                let mut reader = csv::ReaderBuilder::new();
                let mut reader = reader.has_headers(false).delimiter(*delimiter as u8).from_reader(line.as_bytes());
                reader.records().flatten().next().iter().flatten().map(str::to_owned).collect()
            }
            Self::Delimited(delimiter) => line.split(*delimiter).map(str::to_owned).collect(),
            Self::Fixed(widths) => {
                let mut rest = line.as_bytes();
                let cut = |&width: &usize| {
                    // A number too long for its column is printed whole, and pushes the later columns along.
                    let end = (width..rest.len()).find(|&end| rest[end] == b' ').unwrap_or(rest.len());
                    let field = String::from_utf8_lossy(&rest[..end]).into_owned();
                    rest = rest.get(end + 1..).unwrap_or_default();
                    field
                };
                widths.iter().map(cut).collect()
            }
        }
    }
}

impl Fields<'_> {
    fn padded(&self, heading: &str) -> &str {
        self.columns.position(heading).and_then(|index| self.fields.get(index)).map_or("", String::as_str)
    }

    /// Empty if there is no such column.
    pub fn text(&self, heading: &str) -> &str {
        self.padded(heading).trim()
    }

    pub fn indentation(&self, heading: &str) -> usize {
        self.padded(heading).bytes().take_while(|&byte| byte == b' ').count()
    }

    pub fn label(&self, heading: &str) -> Label {
        let text = self.text(heading);
        Label { text: text.into(), is_cut: matches!(self.columns.layout, Layout::Fixed(_)) && text.ends_with('+') }
    }

    /// `None` for a blank.
    pub fn number(&self, heading: &str) -> Result<Option<f64>> {
        let text = self.text(heading);
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => Err(Error::new(format!("{heading} is '{}', which is not a number", text.escape_debug()))),
        }
    }
}

fn is_rule(line: &str) -> bool {
    line.starts_with("--") && line.bytes().all(|byte| b"- ".contains(&byte))
}

/// Each line with its number and the line after it.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    let next = text.lines().skip(1).chain([""]);
    text.lines().zip(next).enumerate().map(|(index, (line, next))| (index + 1, line, next))
}

/// Whether a row of `named` belongs to `cluster`. A row that names none does.
pub fn is_of_cluster(named: &Label, cluster: &str) -> bool {
    let lowered = Label { text: named.text.to_lowercase(), is_cut: named.is_cut };
    named.text.is_empty() || lowered.fits(&cluster.to_lowercase())
}

/// The error for a file whose rows are all of `other`.
pub fn of_another_cluster(origin: &str, other: &Label, cluster: &str) -> Error {
    Error::new(format!("{origin} is from another cluster: {}, not {cluster}", other.text))
        .hint("give the listing of this cluster, or choose the other with --cluster")
}
