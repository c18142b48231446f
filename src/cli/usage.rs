use clap::Args;

use super::args::Span;
use super::grouping::{Grouping, distinct};
use super::plot::Plot;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::tres;
use crate::usage::table::UsageRow;
use crate::usage::utilisation::{self, Utilisation};
use crate::usage::{self, ALWAYS_SUMMED, Question};

/// Add up hours by account, user, partition, QOS or date
#[derive(Args)]
#[command(
    after_help = "Examples:\n  sfair usage --month 2026-03 --by account --tree --percent\n  sfair usage --by user --top 10 --tres mem,gpu:a100\n  sfair usage --by year,account --depth 1"
)]
pub struct UsageCommand {
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    grouping: Grouping,
    /// Only the N groups with the most CPU time, largest first
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Add a column for each of these TRES: mem (in MiB), node, gpu:a100, license/NAME
    #[arg(long, value_delimiter = ',', value_name = "TRES")]
    tres: Vec<String>,
    /// Add each TRES as a percentage of the cluster's capacity, and of the partition's where a row is of one
    #[arg(long, visible_alias = "capacity")]
    percent: bool,
    #[command(flatten)]
    plot: Plot,
}

impl UsageCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut question = self.grouping.question()?;
        let tres = self.tres.iter().map(|name| tres::canonical_name(name));
        question.extra_tres = distinct(tres.filter(|name| !ALWAYS_SUMMED.contains(&name.as_str())));
        let clusters = context.all_data(&context.store()?)?;
        let (mut rows, mut captions): (Vec<UsageRow>, Vec<String>) = Default::default();
        let mut windows = Vec::new();
        for data in &clusters {
            let (name, zone) = (&data.cluster.name, data.cluster.zone);
            question.window = self.span.resolve(zone, data.extent())?;
            windows.push((&data.cluster, question.window));
            captions.push(format!(
                "Usage on {name} from {} to {}, in hours held",
                question.window.from.spoken(zone),
                question.window.to.spoken(zone)
            ));
            rows.extend(self.rows(data, &question)?);
        }
        self.grouping.check_names(&clusters, rows.is_empty())?;
        for (place, tres) in (ALWAYS_SUMMED.len()..).zip(&question.extra_tres) {
            if !rows.is_empty() && rows.iter().all(|row| row.group.seconds[place] == 0.0) {
                terminal::notes([format!("none of these runs held any '{tres}'")]);
            }
        }
        if let Some(top) = self.top {
            rows.sort_by(|a, b| b.group.seconds[0].total_cmp(&a.group.seconds[0]));
            rows.truncate(top);
        }
        self.plot.write(context, || Ok(usage::plot::picture(&question, &windows, &rows, &captions.join("\n"))))?;
        context.print(&captions.join("\n"), usage::table::table(&question, rows, self.percent))?;
        Ok(Outcome::Done)
    }

    /// One cluster's rows. It prints the notes on them.
    fn rows(&self, data: &ClusterData, question: &Question) -> Result<Vec<UsageRow>> {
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
        let row = |(group, utilisation)| UsageRow { cluster: cluster.name.clone(), group, utilisation };
        Ok(groups.into_iter().map(row).collect())
    }
}
