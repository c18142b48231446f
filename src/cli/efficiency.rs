use clap::Args;

use super::args::{Filters, Span};
use super::{Context, Outcome, terminal};
use crate::analysis::efficiency::job::JobEfficiency;
use crate::analysis::efficiency::{Sums, efficiency};
use crate::analysis::usage::{Key, Question};
use crate::model::error::{Error, Result};
use crate::render::efficiency::{self as render, Row};
use crate::render::prose::wrap;
use crate::render::table::Format;

/// Compare the CPU time and memory that jobs used with what they were allocated
#[derive(Args)]
#[command(after_help = "Examples:
  sfair efficiency --month 2026-03 --by user --top 10
  sfair efficiency --job 1234")]
pub struct Efficiency {
    /// Explain one job, and say what it should ask for next time: 123, or 123_4 for an array's task
    #[arg(long, value_name = "ID", conflicts_with_all = ["from", "to", "month", "by", "account", "user", "partition", "qos", "top", "tree", "depth"])]
    job: Option<String>,
    #[command(flatten)]
    span: Span,
    /// What to group by
    #[arg(long, value_enum, value_delimiter = ',', default_value = "account", value_name = "KEY", ignore_case = true)]
    by: Vec<Key>,
    #[command(flatten)]
    filters: Filters,
    /// Only the N groups with the most idle CPU time, largest first
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Add each account's descendants to it, and to --account
    #[arg(long)]
    tree: bool,
    /// Count the accounts below this level of the tree as their ancestor at that level; the root's children are 1
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
}

impl Efficiency {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        match &self.job {
            Some(id) => explain_job(context, id),
            None => self.list(context),
        }?;
        Ok(Outcome::Done)
    }

    fn list(&self, context: &Context) -> Result<()> {
        if self.depth.is_some() && !self.by.contains(&Key::Account) {
            return Err(Error::new("--depth groups accounts, but --by does not name them").hint("add account to --by"));
        }
        let by: Vec<Key> =
            (0..self.by.len()).filter(|&at| !self.by[..at].contains(&self.by[at])).map(|at| self.by[at]).collect();
        let (only, tree, depth) = (self.filters.given(), self.tree, self.depth);
        let clusters = context.all_data(&context.store()?)?;
        let (mut rows, mut captions, mut total) = (Vec::new(), Vec::new(), Sums::default());
        for data in &clusters {
            let (name, zone) = (&data.cluster.name, data.cluster.zone);
            let window = self.span.resolve(zone, data.extent())?;
            let question = Question { window, by: by.clone(), only: only.clone(), tree, depth, extra_tres: Vec::new() };
            let groups = efficiency(data, &question)?;
            // A run's time counts for an account and for its parent, and the run itself in each month that it touches.
            let counts_runs = groups.iter().any(|group| group.sums.implausible_runs() > 0);
            let counts_twice =
                (tree && by.contains(&Key::Account)) || (counts_runs && by.iter().any(|key| key.period().is_some()));
            let whole = counts_twice.then(|| efficiency(data, &Question { by: Vec::new(), ..question })).transpose()?;
            whole.as_ref().unwrap_or(&groups).iter().for_each(|group| total.merge(&group.sums));
            rows.extend(groups.into_iter().map(|group| Row { cluster: name.clone(), group }));
            captions.push(format!(
                "Efficiency on {name} from {} to {}",
                window.from.spoken(zone),
                window.to.spoken(zone)
            ));
            terminal::notes(data.outside_note(window));
            terminal::notes(data.runaway_note(window.to)?);
        }
        // Where each filter has one name, any row shows that all are right.
        if rows.is_empty() || only.iter().any(|(_, names)| names.len() > 1) {
            self.filters.check_names(clusters.iter(), rows.is_empty())?;
        }
        if !tree && depth.is_none() {
            self.filters.note_parents(clusters.iter());
        }
        if let Some(top) = self.top {
            let idle = |row: &Row| row.group.sums.idle_cpu_seconds().unwrap_or(-1.0);
            rows.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
            rows.truncate(top);
        }
        context.print(&captions.join("\n"), render::table(&by, rows))?;
        let summary = render::summary(&total);
        if summary.is_empty() { Ok(()) } else { context.comment(&wrap(&summary)) }
    }
}

fn explain_job(context: &Context, id: &str) -> Result<()> {
    let data = context.data()?;
    let job = JobEfficiency::new(&data, id)?;
    let text = render::job::text(&job, &data.cluster.name, data.cluster.zone);
    if context.format == Format::Table {
        return terminal::print_text(&text);
    }
    context.print("", render::job::table(&job, &text).of_cluster(&data.cluster.name))
}
