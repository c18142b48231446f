use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};

use super::args::{Span, create_folder};
use super::budget_args::BudgetArgs;
use super::changes::Changes;
use super::plot::Plot;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Window};
use crate::output::prose;
use crate::output::table::Format;
use crate::queue::simulate::diagnosis::{self, Diagnosis};
use crate::queue::simulate::groups::GroupBy;
use crate::queue::simulate::{self, Progress, Simulation};
use crate::report::pages::{self, simulation};
use crate::store::readers::Readers;
use crate::usage::Key;

const DEFAULT_DAYS: i64 = 31;

/// Replay the jobs under another policy, to see who would wait longer
#[derive(Args)]
#[command(after_help = "\
The window is by default the last 31 days. Several values of one setting make a sweep. To see only how factors would change, which is \
quicker and exact, use `compare` for one instant or `backtest` for many days.

Examples:
  sfair simulate --month 2026-09 --set-shares astro=150
  sfair simulate --set PriorityWeightAge=1000,10000,100000 --by size
  sfair simulate --set-limit qos/normal:MaxTRESPerUser=cpu=160
  sfair simulate --diagnose
  sfair simulate --formula budget --budgets budgets.csv --out committee.html")]
pub struct SimulateCommand {
    #[command(flatten)]
    span: Span,
    /// What to group by. `size` is the CPUs asked for, and `job` gives each run's start
    #[arg(long, value_enum, value_delimiter = ',', default_value = "account", value_name = "KEY", ignore_case = true)]
    by: Vec<GroupBy>,
    /// Show instead where the model and the records part, and what the model may lack. It takes one set of changes
    #[arg(long, conflicts_with_all = ["by", "out", "plot", "repeats", "formula"])]
    diagnose: bool,
    /// Also write a page with charts: a file that ends in .html, or else a folder to hold index.html
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    #[command(flatten)]
    plot: Plot,
    /// How many perturbed replays give the range of a difference [default: from 3 to 12, by the number of jobs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8))]
    repeats: Option<u8>,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    changes: Changes,
}

impl ValueEnum for GroupBy {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<GroupBy>> = LazyLock::new(|| {
            Key::value_variants().iter().copied().map(GroupBy::Usage).chain([GroupBy::Size, GroupBy::Job]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl Progress for ProgressBar {
    fn expect(&self, replays: usize) {
        self.set_length(replays as u64);
        self.set_style(
            ProgressStyle::with_template("{spinner} {msg}: {pos} of {len}, {elapsed}").expect("a valid template"),
        );
    }

    fn advance(&self) {
        self.inc(1);
    }
}

impl SimulateCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (mut data, mut by) = (context.data()?, Vec::new());
        self.budgets.apply(context, &mut data)?;
        for key in &self.by {
            by.extend(Some(*key).filter(|key| !by.contains(key)));
        }
        let is_by_job = by.contains(&GroupBy::Job);
        if is_by_job && by.len() > 1 {
            return Err(
                Error::new("--by job goes with no other key").hint("its rows have the user, account and partition")
            );
        }
        let (window, policies) = (self.window(&data)?, self.changes.policies(context, &data)?);
        if self.diagnose {
            return match policies.as_slice() {
                [] => diagnose(context, &data, window),
                [only] => diagnose(context, &only.data, window),
                _ => {
                    Err(Error::new("--diagnose takes one value of each setting")
                        .hint("leave it out to compare several"))
                }
            };
        }
        let repeats =
            self.repeats.map(usize::from).or((is_by_job && self.out.is_none() && !self.plot.is_asked()).then_some(0));
        let simulation = Simulation::new(&data, window, &policies, repeats, &terminal::progress("Replaying"))?;
        terminal::notes(&simulation.notes);
        let grouped = if is_by_job { vec![GroupBy::Usage(Key::Account)] } else { by };
        if let Some(out) = &self.out {
            let path = write_page(&simulation, &grouped, out, context.readers()?)?;
            terminal::notes([format!("the page is {}", path.display())]);
        }
        self.plot.write(context, || Ok(simulation::picture(&simulation, &grouped)))?;
        let verdicts = simulation
            .changed
            .iter()
            .map(|changed| prose::wrap(&simulate::words::verdict(&simulation, &grouped, changed)));
        let lead = verdicts.chain([simulate::words::caption(&simulation)]).collect::<Vec<_>>().join("\n\n");
        let table = if is_by_job {
            simulate::words::jobs_table(&simulation)
        } else {
            simulate::words::table(&simulation, &grouped)
        };
        context.print(&lead, table)?;
        context.comment(&simulate::words::commentary(&simulation, &grouped)).map(|()| Outcome::Done)
    }

    /// The part of the given window that the store has.
    fn window(&self, data: &ClusterData) -> Result<Window> {
        let stored = Window::new(data.extent().from, data.cluster.as_of);
        let mut window = self.span.resolve(data.cluster.zone, stored)?;
        if self.span.from.is_none() && self.span.month.is_none() {
            window.from = window.to.min(stored.to) - DEFAULT_DAYS * DAY;
        }
        data.outside_note(window).map_or(Ok(window.clip(stored)), |why| Err(Error::new(why)))
    }
}

fn diagnose(context: &Context, data: &ClusterData, window: Window) -> Result<Outcome> {
    let found = Diagnosis::new(data, window)?;
    context
        .print(&diagnosis::words::verdict(&found), diagnosis::words::table(&found, context.format == Format::Table))?;
    context.comment(&diagnosis::words::remedies(&found)).map(|()| Outcome::Done)
}

/// Gives the page's path.
pub fn write_page(simulation: &Simulation, by: &[GroupBy], out: &Path, readers: Readers) -> Result<PathBuf> {
    let is_file = out.extension().is_some_and(|extension| extension == "html" || extension == "htm");
    let path = if is_file { out.to_owned() } else { out.join(pages::INDEX) };
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .map_or(Ok(()), |folder| create_folder(folder, readers))?;
    readers.write(&path, simulation::page(simulation, by)?)?;
    Ok(path)
}
