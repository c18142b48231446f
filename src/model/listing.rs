//! What Slurm's own reports say, to be set against our figures.

use super::Text;
use super::association::Shares;
use super::time::{Time, Window};
use super::tres::Tres;

/// A name as Slurm printed it. A fixed-width column cuts a long one short, and ends it with `+`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Label {
    pub text: Text,
    pub is_cut: bool,
}

impl Label {
    /// What every name that fits begins with.
    pub fn stem(&self) -> &str {
        self.text.strip_suffix('+').filter(|_| self.is_cut).unwrap_or(&self.text)
    }

    pub fn fits(&self, name: &str) -> bool {
        name == self.text || (self.is_cut && name.len() > self.text.len() && name.starts_with(self.stem()))
    }
}

/// One cluster's part of what `sshare` printed.
#[derive(Debug, Clone)]
pub struct Sshare {
    /// The file or command, for messages.
    pub origin: String,
    /// When sfair ran the command. A saved listing carries no time.
    pub taken: Option<Time>,
    pub rows: Vec<ShareRow>,
}

/// A field that is `None` was blank, or had no column.
#[derive(Debug, Clone)]
pub struct ShareRow {
    pub line: usize,
    /// The indentation of the account's name.
    pub depth: usize,
    pub account: Label,
    pub user: Label,
    pub partition: Option<Label>,
    pub shares: Option<Shares>,
    pub raw_usage: f64,
    pub effective_usage: Option<f64>,
    pub fairshare: Option<f64>,
    /// `GrpTRESRaw`, in minutes.
    pub tres_minutes: Tres,
}

/// The accounts' CPU time in `sreport cluster AccountUtilizationByUser`, descendants included.
#[derive(Debug, Clone)]
pub struct Sreport {
    pub origin: String,
    pub window: Window,
    /// The seconds in the unit to which the figures were rounded.
    pub unit: i64,
    /// In CPU-seconds.
    pub accounts: Vec<(Label, i64)>,
}

/// One line of `sprio`.
#[derive(Debug, Clone, PartialEq)]
pub struct SprioRow {
    pub job_id: i64,
    pub partition: Option<super::Text>,
    pub priority: i64,
    /// The points for age, association, fairshare, size, partition, QOS and TRES, and then site less nice.
    pub terms: [Option<i64>; 8],
}
