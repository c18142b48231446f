use std::io::Write;

use clap::Args;

use super::args::Span;
use super::budget_args::BudgetArgs;
use super::plot::Plot;
use super::what_if::WhatIf;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::fairshare::backtest::{self, Backtest, GroupLevel};
use crate::fairshare::plot;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Period, Time, Window};
use crate::output::prose;
use crate::output::table::Format;

const DEFAULT_DAYS: i64 = 30;

/// Follow the factors day by day, under other formulas or settings
///
/// It replays the jobs that ran, and does not reschedule them. The table sums each formula up; CSV and JSON have
/// every association's factor and place for each day, at the time of day of --from. The default window is the last 30 days.
#[derive(Args)]
#[command(after_help = "\
The jobs start when they really did. `simulate` schedules them anew, to show who would wait longer, and `compare` shows the \
factors at one instant.

Examples:
  sfair backtest --month 2026-03 --formulas slurm,budget,capacity
  sfair backtest --from 2026-01-01 --to 2026-07-01 --formulas slurm --half-life 3-0,14-0,28-0 --level 1
  sfair backtest --from 2026-03-01 --to 2026-04-01 --format csv > factors.csv")]
pub struct BacktestCommand {
    #[command(flatten)]
    span: Span,
    /// The formulas, as `sfair shares --help` lists them; places are compared with those under the first
    #[arg(long, value_delimiter = ',', default_value = "slurm,budget", value_name = "F,G")]
    formulas: Vec<String>,
    /// Whose places the summary compares: user, account (each one's own users), or a depth in the tree, such as 1
    /// for the accounts below the root
    #[arg(long, default_value = "account", value_parser = level)]
    level: GroupLevel,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    what_if: WhatIf,
    #[command(flatten)]
    plot: Plot,
}

fn level(text: &str) -> std::result::Result<GroupLevel, &'static str> {
    match text.to_lowercase().as_str() {
        "user" => Ok(GroupLevel::User),
        "account" => Ok(GroupLevel::Account),
        depth => {
            let depth = depth.parse().ok().filter(|&depth| depth > 0);
            depth.map(GroupLevel::Depth).ok_or("write user, account, or a depth from 1 up")
        }
    }
}

impl BacktestCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let formulas = context.formulas(&self.formulas)?;
        let mut actual = context.data()?;
        self.budgets.apply(context, &mut actual)?;
        let days = self.days(&actual, context.format)?;
        let variants = self.what_if.apply_each(actual.clone())?;
        let results = variants.iter().map(|data| Backtest::new(data, &days, &formulas));
        let results = results.collect::<Result<Vec<_>>>()?;
        terminal::notes(results.iter().flat_map(|result| &result.notes));
        let mut contrasts = Vec::new();
        if context.format == Format::Table || self.plot.is_asked() {
            let as_is = self.what_if.is_asked().then(|| Backtest::new(&actual, &days, &formulas[..1])).transpose()?;
            contrasts = backtest::contrasts(&results, as_is.as_ref(), self.level);
        }
        let caption = self.what_if.under(&backtest::table::caption(&results[0]));
        self.plot.write(context, || Ok(plot::backtest(&results, self.level, &contrasts, &caption)))?;
        if context.format != Format::Table {
            terminal::print(|out| backtest::table::write_rows(&results, context.format, out))?;
            return Ok(Outcome::Done);
        }
        terminal::print(|out| writeln!(out, "{caption}\n{}\n", backtest::table::REPLAY))?;
        context.print("", backtest::table::steadiness(&results))?;
        for contrast in &contrasts {
            let (sentence, table) = backtest::table::shifts(&results[0], contrast, self.level);
            terminal::print_text(&format!("\n{}", prose::wrap(&sentence)))?;
            table.map_or(Ok(()), |table| context.print("", table))?;
        }
        Ok(Outcome::Done)
    }

    fn days(&self, data: &ClusterData, format: Format) -> Result<Vec<Time>> {
        let (zone, extent) = (data.cluster.zone, data.extent());
        let until = self.span.resolve(zone, Window::new(Time::DAWN, data.cluster.as_of + 1))?.to;
        let first = Period::Day.around((until - (DEFAULT_DAYS - 1) * DAY - 1).max(extent.from), zone).from;
        let mut days = backtest::days(self.span.resolve(zone, Window::new(first, until))?, zone)?;
        let has_data = |day: &Time| *day + DAY > extent.from && *day <= extent.to;
        if !days.iter().any(has_data) {
            let (from, to) = (extent.from.spoken(zone), extent.to.spoken(zone));
            return Err(Error::new("the store has no data for any day of the window")
                .hint(format!("{} has data from {from} to {to}", data.cluster.name)));
        }
        if format == Format::Table && !days.iter().all(has_data) {
            terminal::notes(["days for which the store has no data are left out, since they would flatten the means"]);
            days.retain(has_data);
        }
        Ok(days)
    }
}
