use clap::Args;

use super::args::{At, Filters};
use super::conf_lines::ConfLines;
use super::{Context, Outcome, terminal};
use crate::engine::queue::jobs::Job;
use crate::model::error::Result;
use crate::output::table::Format;
use crate::queue;

use crate::queue::words::QueueRow;
use crate::usage::Key;

/// List the waiting jobs in order, with priorities and likely starts
#[derive(Args)]
#[command(after_help = "\
Examples:
  sfair queue --partition gpu
  sfair queue --at 2026-03-03T12:00 --no-estimates
  sfair queue --set PriorityWeightAge=50000")]
pub struct QueueCommand {
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    filters: Filters,
    /// Leave out the estimated starts, which take most of the time
    #[arg(long)]
    no_estimates: bool,
    #[command(flatten)]
    set: ConfLines,
}

impl QueueCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let real = context.data()?;
        let (at, zone) = (self.at.resolve(&real.cluster)?, real.cluster.zone);
        let data = self.set.applied(&real)?;
        let queue = queue::Queue::under(&real, &data, at)?;
        let is_wanted = |job: &Job| job.ask.waits_in().any(|partition| self.keeps(job, partition));
        let forecasts = if self.no_estimates { Ok(Default::default()) } else { queue.forecasts(is_wanted) };
        let (entries, mut rows) = (queue.entries(), Vec::new());
        for (reason, entry) in queue.reasons(&entries)?.into_iter().zip(entries) {
            if self.keeps(entry.job(), entry.partition) {
                let forecast = forecasts.as_ref().ok().and_then(|all| all.get(&entry.job().index).copied());
                rows.push(QueueRow { entry, reason, forecast });
            }
        }
        if rows.is_empty() {
            self.filters.check_names([&data].into_iter(), true)?;
        }
        terminal::notes(queue.usage_notes.iter().chain(&queue.notes));
        terminal::notes(queue::words::unexplained_note(&rows));
        terminal::notes(
            forecasts.err().map(|error| {
                format!("no start is estimated, since {}; {}", error.cause, error.hint.unwrap_or_default())
            }),
        );
        let heading = format!("{} at {}", data.cluster.name, at.spoken(zone));
        if rows.is_empty() && context.format == Format::Table {
            let such = if self.filters.given().is_empty() { "" } else { "such " };
            return terminal::print_text(&format!("No {such}job waits on {heading}.")).map(|()| Outcome::Done);
        }
        let caption = self.set.under(&format!("The queue of {heading}"));
        context.print(&caption, queue::words::table(&rows, at, zone).of_cluster(&data.cluster.name))?;
        let about = queue::words::about_estimates(&rows);
        if !about.is_empty() {
            context.comment(&about)?;
        }
        Ok(Outcome::Done)
    }

    fn keeps(&self, job: &Job, partition: &str) -> bool {
        self.filters.given().iter().all(|(key, names)| {
            let own = match key {
                Key::Account => &job.ask.account,
                Key::User => &job.ask.user,
                Key::Qos => &job.ask.qos,
                _ => partition,
            };
            names.iter().any(|name| name.eq_ignore_ascii_case(own))
        })
    }
}
