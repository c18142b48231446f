use std::path::PathBuf;

use clap::Args;

use super::args::Span;
use super::{Context, Outcome, terminal};
use crate::audit::reconcile::{self, rollups};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::listing::Sreport;
use crate::model::time::Window;
use crate::output::prose;
use crate::source::input::Input;
use crate::source::sreport;

/// Account for every CPU-second between sacct and sreport
#[derive(Args)]
#[command(after_help = "\
The window defaults to the saved report's, or else to the hours that slurmdbd has rolled up.
Exits 1 if anything is left unexplained.

Examples:
  sfair reconcile --month 2026-03
  sreport -P -t seconds cluster AccountUtilizationByUser | sfair reconcile --sreport -")]
pub struct ReconcileCommand {
    #[command(flatten)]
    span: Span,
    /// Check against this output of `sreport cluster AccountUtilizationByUser` [default: the stored rollups]
    #[arg(long, value_name = "FILE")]
    sreport: Option<PathBuf>,
}

impl ReconcileCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let data = context.data()?;
        let (name, zone) = (&data.cluster.name, data.cluster.zone);
        let read = |input: Input| sreport::parse(&input.name.clone(), &input.into_text()?, name, zone);
        let report = self.sreport.as_deref().map(|path| read(Input::open(path)?)).transpose()?;
        let reconciliation = reconcile::reconcile(&data, self.window(&data, report.as_ref())?, report.as_ref())?;
        let caption = reconcile::words::caption(&reconciliation, name, zone);
        context.print(&caption, reconcile::words::table(&reconciliation, name))?;
        let mut comments = vec![reconcile::words::summary(&reconciliation, reconciliation.window)];
        comments.extend(reconcile::words::commentary(&reconciliation, &data.cluster));
        context.comment(&comments.iter().map(|comment| prose::wrap(comment)).collect::<Vec<_>>().join("\n"))?;
        Ok(Outcome::finding_if(reconciliation.unexplained_rows() > 0))
    }

    fn window(&self, data: &ClusterData, report: Option<&Sreport>) -> Result<Window> {
        let zone = data.cluster.zone;
        let asked =
            self.span.resolve(zone, report.map_or_else(|| rollups::default_window(data), |report| report.window))?;
        let window = rollups::whole_hours(asked, zone);
        if let Some(report) = report.filter(|report| report.window != window) {
            let (from, to) = (report.window.from.spoken(zone), report.window.to.spoken(zone));
            return Err(Error::new(format!(
                "{} covers {from} to {to}, which is not the window asked for",
                report.origin
            ))
            .hint("leave out --from, --to and --month"));
        }
        terminal::notes(data.outside_note(window));
        if window != asked {
            terminal::notes(["sreport knows only whole hours, so the window was widened to them"]);
        }
        if report.is_some() && window.to > data.cluster.as_of {
            terminal::notes([format!(
                "the store's data ends on {}, before the window does",
                data.cluster.as_of.spoken(zone)
            )]);
        }
        Ok(window)
    }
}
