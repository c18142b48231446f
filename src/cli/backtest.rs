use std::io::Write;

use clap::Args;

use super::args::Span;
use super::budget_args::BudgetArgs;
use super::what_if::WhatIf;
use super::{Context, Outcome, terminal};
use crate::analysis::backtest;
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Period, Time, Window};
use crate::render;
use crate::render::table::Format;

const DEFAULT_DAYS: i64 = 30;

/// Replay past days under several formulas: how the factors jump, and who gains or loses
///
/// It replays the jobs that ran, and does not reschedule them. The table sums each formula up; CSV and JSON have
/// every association's factor for each day, at the time of day of --from. The default window is the last 30 days.
#[derive(Args)]
#[command(after_help = "Examples:
  sfair backtest --month 2026-03 --formulas slurm,budget,capacity
  sfair backtest --from 2026-01-01 --to 2026-07-01 --formulas slurm --half-life 14-0
  sfair backtest --from 2026-03-01 --to 2026-04-01 --format csv > factors.csv")]
pub struct Backtest {
    #[command(flatten)]
    span: Span,
    /// The formulas, as `sfair shares --help` lists them; gains and losses are against the first
    #[arg(long, value_delimiter = ',', default_value = "slurm,budget", value_name = "F,G")]
    formulas: Vec<String>,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    what_if: WhatIf,
}

impl Backtest {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let formulas = context.formulas(&self.formulas)?;
        let mut actual = context.data()?;
        self.budgets.apply(context, &mut actual)?;
        let days = self.days(&actual, context.format)?;
        let data = self.what_if.apply(actual.clone())?;
        let result = backtest::Backtest::new(&data, &days, &formulas)?;
        terminal::notes(&result.notes);
        if context.format == Format::Table {
            let as_is = self.what_if.is_asked().then(|| backtest::Backtest::new(&actual, &days, &formulas[..1]));
            self.sum_up(context, &result, as_is.transpose()?.as_ref())?;
        } else {
            terminal::print(|out| render::backtest::write_rows(&result, context.format, out))?;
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

    /// Gains and losses are against the first formula, without the what-ifs; with nothing else, against the first day.
    fn sum_up(&self, context: &Context, result: &backtest::Backtest, as_is: Option<&backtest::Backtest>) -> Result<()> {
        let caption = self.what_if.under(&render::backtest::caption(result));
        terminal::print(|out| writeln!(out, "{caption}\n{}\n", render::backtest::REPLAY))?;
        context.print("", render::backtest::steadiness(result))?;
        let show = |what: &str, headings: [&str; 2], before: &[Option<f64>], after: &[Option<f64>]| {
            let (sentence, table) = render::backtest::shifts(result, what, headings, &backtest::shifts(before, after));
            terminal::print_text(&format!("\n{}", render::prose::wrap(&sentence)))?;
            table.map_or(Ok(()), |table| context.print("", table))
        };
        let (first, base) = (result.formulas[0].name(), as_is.unwrap_or(result));
        if as_is.is_none() && result.formulas.len() == 1 {
            let [before, after] =
                [0, result.days.len() - 1].map(|day| result.account_means(0, &result.days[day..=day]));
            return show("From the first day to the last", ["First day", "Last day"], &before, &after);
        }
        let before = base.account_means(0, &base.days);
        for (index, formula) in result.formulas.iter().enumerate().skip(usize::from(as_is.is_none())) {
            let (old, new) = match as_is {
                Some(_) => (format!("{first} as it is"), format!("{} as asked", formula.name())),
                None => (first.to_owned(), formula.name().to_owned()),
            };
            let after = result.account_means(index, &result.days);
            if after.iter().any(Option::is_some) {
                show(&format!("With {new}, against {old}"), [&old, &new], &before, &after)?;
            }
        }
        Ok(())
    }
}
