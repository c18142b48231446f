use clap::Args;

use super::args::Span;
use super::grouping::Grouping;
use super::{Context, Outcome, terminal};
use crate::model::error::Result;
use crate::output::prose::wrap;
use crate::output::table::Format;
use crate::usage::efficiency::job::JobEfficiency;
use crate::usage::efficiency::words::{EfficiencyRow, job};
use crate::usage::efficiency::{EfficiencySums, efficiency};
use crate::usage::groups::GroupSums;
use crate::usage::{self, Key, Question};

/// Show what jobs left idle, and what a job should ask for
#[derive(Args)]
#[command(after_help = "Examples:
  sfair efficiency --month 2026-03 --by user --top 10
  sfair efficiency --job 1234")]
pub struct EfficiencyCommand {
    /// Explain one job, and say what it should ask for next time: 123, or 123_4 for an array's task
    #[arg(long, value_name = "ID", conflicts_with_all = ["from", "to", "month", "by", "account", "user", "partition", "qos", "top", "tree", "depth"])]
    job: Option<String>,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    grouping: Grouping,
    /// Only the N groups with the most idle CPU time, largest first
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

impl EfficiencyCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        match &self.job {
            Some(id) => explain_job(context, id),
            None => self.list(context),
        }?;
        Ok(Outcome::Done)
    }

    fn list(&self, context: &Context) -> Result<()> {
        let asked = self.grouping.question()?;
        let by = &asked.by;
        let clusters = context.all_data(&context.store()?)?;
        let (mut rows, mut captions, mut total) = (Vec::new(), Vec::new(), EfficiencySums::default());
        for data in &clusters {
            let (name, zone) = (&data.cluster.name, data.cluster.zone);
            let window = self.span.resolve(zone, data.extent())?;
            let question = Question { window, ..asked.clone() };
            let groups = efficiency(data, &question)?;
            // A run's time counts for an account and for its parent, and the run itself in each month that it touches.
            let counts_runs = groups.iter().any(|group| group.sums.implausible_runs() > 0);
            let counts_twice = (asked.tree && by.contains(&Key::Account))
                || (counts_runs && by.iter().any(|key| key.period().is_some()));
            let whole = counts_twice.then(|| efficiency(data, &Question { by: Vec::new(), ..question })).transpose()?;
            whole.as_ref().unwrap_or(&groups).iter().for_each(|group| total.merge(&group.sums));
            rows.extend(groups.into_iter().map(|group| EfficiencyRow {
                cluster: name.clone(),
                names: group.names,
                sums: group.sums,
            }));
            captions.push(format!(
                "Efficiency on {name} from {} to {}",
                window.from.spoken(zone),
                window.to.spoken(zone)
            ));
            terminal::notes(data.outside_note(window));
            terminal::notes(data.runaway_note(window.to)?);
        }
        self.grouping.check_names(&clusters, rows.is_empty())?;
        if let Some(top) = self.top {
            let idle = |row: &EfficiencyRow| row.sums.idle_cpu_seconds().unwrap_or(-1.0);
            rows.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
            rows.truncate(top);
        }
        context.print(&captions.join("\n"), usage::efficiency::words::table(by, rows))?;
        let summary = usage::efficiency::words::summary(&total);
        if summary.is_empty() { Ok(()) } else { context.comment(&wrap(&summary)) }
    }
}

fn explain_job(context: &Context, id: &str) -> Result<()> {
    let data = context.data()?;
    let job = JobEfficiency::new(&data, id)?;
    let text = job::text(&job, &data.cluster.name, data.cluster.zone);
    if context.format == Format::Table {
        return terminal::print_text(&text);
    }
    context.print("", job::table(&job, &text).of_cluster(&data.cluster.name))
}
