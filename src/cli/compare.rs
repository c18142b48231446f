use clap::Args;

use super::args::At;
use super::budget_args::BudgetArgs;
use super::plot::Plot;
use super::what_if::WhatIf;
use super::{Context, Outcome, terminal};
use crate::engine::timeline::Timeline;
use crate::fairshare::{plot, shares};
use crate::model::error::Result;

/// Put fairshare formulas side by side, at one instant
#[derive(Args)]
#[command(after_help = "\
This shows the factors at one instant. `backtest` follows them from day to day, and `simulate` shows who would wait longer.

Example:
  sfair compare --formulas slurm,budget,capacity --at 2026-03-03T12:00")]
pub struct CompareCommand {
    /// The formulas, as `sfair shares --help` lists them
    #[arg(long, value_delimiter = ',', default_value = "slurm,budget", value_name = "F,G")]
    formulas: Vec<String>,
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    what_if: WhatIf,
    #[command(flatten)]
    plot: Plot,
}

impl CompareCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let formulas = context.formulas(&self.formulas)?;
        let mut data = self.what_if.apply(context.data()?)?;
        self.budgets.apply(context, &mut data)?;
        let at = self.at.resolve(&data.cluster)?;
        let timeline = Timeline::new(&data, &[at], &formulas)?;
        terminal::notes(&timeline.notes);
        let snapshot = timeline.snapshot(at);
        let table = shares::comparison(&snapshot, &formulas, snapshot.tree.walk().collect())?;
        let caption = self.what_if.under(&format!("Fairshare on {}", shares::caption(&snapshot)));
        self.plot.write(context, || plot::comparison(&snapshot, &formulas, &caption))?;
        context.print(&caption, table)?;
        Ok(Outcome::Done)
    }
}
