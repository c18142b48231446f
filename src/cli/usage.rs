use clap::Args;

use super::args::{Filters, Span};
use super::{Context, Outcome, terminal};
use crate::analysis::usage::utilisation::{self, Utilisation};
use crate::analysis::usage::{self, ALWAYS_SUMMED, Key, Question};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::Window;
use crate::model::tres;
use crate::render;
use crate::render::usage::Row;

/// Add up CPU, GPU and billing time by account, user, partition, QOS or date
#[derive(Args)]
#[command(
    after_help = "Examples:\n  sfair usage --month 2026-03 --by account --tree --percent\n  sfair usage --by user --top 10 --tres mem,gpu:a100\n  sfair usage --by year,account --depth 1"
)]
pub struct Usage {
    #[command(flatten)]
    span: Span,
    /// What to group by
    #[arg(long, value_enum, value_delimiter = ',', default_value = "account", value_name = "KEY", ignore_case = true)]
    by: Vec<Key>,
    #[command(flatten)]
    filters: Filters,
    /// Only the N groups with the most CPU time, largest first
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Add each account's descendants to it, and to --account
    #[arg(long)]
    tree: bool,
    /// Count each account below this level of the tree as its ancestor there; 1 is the top level
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// Add a column for each of these TRES: mem (in MiB), node, gpu:a100, license/NAME
    #[arg(long, value_delimiter = ',', value_name = "TRES")]
    tres: Vec<String>,
    /// Add each TRES as a percentage of the cluster's capacity, and of the partition's where a row is of one
    #[arg(long, visible_alias = "capacity")]
    percent: bool,
}

impl Usage {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        if self.depth.is_some() && !self.by.contains(&Key::Account) {
            return Err(Error::new("--depth groups accounts, but --by does not name them").hint("add account to --by"));
        }
        let mut question = self.question();
        let clusters = context.all_data(&context.store()?)?;
        let (mut rows, mut captions): (Vec<Row>, Vec<String>) = Default::default();
        for data in &clusters {
            let (name, zone) = (&data.cluster.name, data.cluster.zone);
            question.window = self.span.resolve(zone, data.extent())?;
            captions.push(format!(
                "Usage on {name} from {} to {}, in hours held",
                question.window.from.spoken(zone),
                question.window.to.spoken(zone)
            ));
            rows.extend(self.rows(data, &question)?);
        }
        // Where each filter has one name, any row shows that all are right.
        if rows.is_empty() || question.only.iter().any(|(_, names)| names.len() > 1) {
            self.filters.check_names(clusters.iter(), rows.is_empty())?;
        }
        if !self.tree && self.depth.is_none() {
            self.filters.note_parents(clusters.iter());
        }
        for (place, tres) in (ALWAYS_SUMMED.len()..).zip(&question.extra_tres) {
            if !rows.is_empty() && rows.iter().all(|row| row.group.seconds[place] == 0.0) {
                terminal::notes([format!("none of these runs held any '{tres}'")]);
            }
        }
        if let Some(top) = self.top {
            rows.sort_by(|a, b| b.group.seconds[0].total_cmp(&a.group.seconds[0]));
            rows.truncate(top);
        }
        context.print(&captions.join("\n"), render::usage::table(&question, rows, self.percent))?;
        Ok(Outcome::Done)
    }

    /// One cluster's rows. It prints the notes on them.
    fn rows(&self, data: &ClusterData, question: &Question) -> Result<Vec<Row>> {
        let (cluster, mut groups) = (&data.cluster, Vec::new());
        for group in usage::usage(data, question)? {
            let utilisation = self.percent.then(|| Utilisation::new(cluster, question, &group));
            groups.push((group, utilisation.unwrap_or_default()));
        }
        terminal::notes(data.outside_note(question.window));
        terminal::notes(data.runaway_note(question.window.to)?);
        if self.percent {
            terminal::notes(utilisation::notes(cluster, question, &groups));
        }
        let row = |(group, utilisation)| Row { cluster: cluster.name.clone(), group, utilisation };
        Ok(groups.into_iter().map(row).collect())
    }

    fn question(&self) -> Question {
        let tres = self.tres.iter().map(|name| tres::canonical_name(name));
        Question {
            window: Window::ALWAYS,
            by: distinct(self.by.iter().copied()),
            only: self.filters.given(),
            tree: self.tree,
            depth: self.depth,
            extra_tres: distinct(tres.filter(|name| !ALWAYS_SUMMED.contains(&name.as_str()))),
        }
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
