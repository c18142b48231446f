//! The flags that say which runs `usage` and `efficiency` count, and how they group them.

use clap::Args;

use super::args::Filters;
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::Window;
use crate::usage::{Key, Question};

#[derive(Args)]
pub struct Grouping {
    /// What to group by
    #[arg(long, value_enum, value_delimiter = ',', default_value = "account", value_name = "KEY", ignore_case = true)]
    by: Vec<Key>,
    #[command(flatten)]
    filters: Filters,
    /// Add each account's descendants to its row
    #[arg(long)]
    tree: bool,
    /// Count each account below this level of the tree as its ancestor there; 1 is the top level
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
}

impl Grouping {
    /// The question for all time. The caller sets the window, which depends on each cluster's time zone.
    pub fn question(&self) -> Result<Question> {
        if self.depth.is_some() && !self.by.contains(&Key::Account) {
            return Err(Error::new("--depth groups accounts, but --by does not name them").hint("add account to --by"));
        }
        Ok(Question {
            window: Window::ALWAYS,
            by: distinct(self.by.iter().copied()),
            only: self.filters.given(),
            tree: self.tree,
            depth: self.depth,
            extra_tres: Vec::new(),
        })
    }

    /// Tells the user of a name that no cluster has.
    pub fn check_names(&self, clusters: &[ClusterData], is_answer_empty: bool) -> Result<()> {
        // Where each filter has one name, any row shows that all are right.
        if is_answer_empty || self.filters.given().iter().any(|(_, names)| names.len() > 1) {
            self.filters.check_names(clusters.iter(), is_answer_empty)?;
        }
        Ok(())
    }
}

pub fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
