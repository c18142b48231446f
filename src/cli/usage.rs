use clap::Args;

use super::args::{Filters, Span};
use super::{Context, Outcome, terminal};
use crate::analysis::usage::{self, Group, Key, Question};
use crate::model::error::Result;
use crate::model::time::Window;
use crate::model::tres::{self, BILLING, CPU, GPU};
use crate::render;

/// The TRES with which `Group::seconds` begins.
const ALWAYS_SUMMED: [&str; 3] = [CPU, GPU, BILLING];

/// Add up CPU, GPU and billing time by account, user, partition, QOS or date
#[derive(Args)]
#[command(
    after_help = "Examples:\n  sfair usage --month 2026-03 --by account --tree --percent\n  sfair usage --by user --top 10 --tres mem,gpu:a100"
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
    /// Add a column for each of these TRES: mem (in MiB), node, gpu:a100, license/NAME
    #[arg(long, value_delimiter = ',', value_name = "TRES")]
    tres: Vec<String>,
    /// Add the percentage of the cluster's CPU capacity in each group's time
    #[arg(long, visible_alias = "capacity")]
    percent: bool,
}

impl Usage {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut question = self.question();
        let clusters = context.all_data(&context.store()?)?;
        let (mut groups, mut captions): (Vec<(String, Group)>, Vec<String>) = Default::default();
        for data in &clusters {
            let (name, zone) = (&data.cluster.name, data.cluster.zone);
            question.window = self.span.resolve(zone, data.extent())?;
            captions.push(format!(
                "Usage on {name} from {} to {}",
                question.window.from.spoken(zone),
                question.window.to.spoken(zone)
            ));
            groups.extend(usage::usage(data, &question)?.into_iter().map(|group| (name.clone(), group)));
            terminal::notes(data.outside_note(question.window));
            terminal::notes(data.runaway_note(question.window.to)?);
            if self.percent && data.cluster.sizes.is_empty() {
                terminal::notes([format!(
                    "the size of {name} is not known; it comes with `sfair pull` or `sfair import dump`"
                )]);
            }
        }
        // Where each filter has one name, any row shows that all are right.
        if groups.is_empty() || question.only.iter().any(|(_, names)| names.len() > 1) {
            self.filters.check_names(clusters.iter(), groups.is_empty())?;
        }
        for (place, tres) in (ALWAYS_SUMMED.len()..).zip(&question.extra_tres) {
            if !groups.is_empty() && groups.iter().all(|(_, group)| group.seconds[place] == 0.0) {
                terminal::notes([format!("none of these runs held any '{tres}'")]);
            }
        }
        if let Some(top) = self.top {
            groups.sort_by(|a, b| b.1.seconds[0].total_cmp(&a.1.seconds[0]));
            groups.truncate(top);
        }
        context.print(&captions.join("\n"), render::usage::table(&question, groups, self.percent))?;
        Ok(Outcome::Done)
    }

    fn question(&self) -> Question {
        let tres = self.tres.iter().map(|name| tres::canonical_name(name));
        Question {
            window: Window::ALWAYS,
            by: distinct(self.by.iter().copied()),
            only: self.filters.given(),
            tree: self.tree,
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
