use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};

use super::args::{Span, create_folder};
use super::changes::Changes;
use super::night_args::limits_in_force;
use super::plot::Plot;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Window};
use crate::output::prose;
use crate::output::table::Format;
use crate::queue::simulate::diagnosis::{self, Diagnosis};
use crate::queue::simulate::groups::GroupBy;
use crate::queue::simulate::{Progress, Simulation, SimulationRequest, budget_words, words};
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
  sfair simulate --budgets budgets.csv --nightly priority,limits --out committee.html")]
pub struct SimulateCommand {
    #[command(flatten)]
    span: Span,
    /// What to group by. `size` is the CPUs asked for. `job`, `budget` and `stage` give a row for each of those
    #[arg(long, value_enum, value_delimiter = ',', default_value = "account", value_name = "KEY", ignore_case = true)]
    by: Vec<Rows>,
    /// Show instead where the model and the records part, and what the model may lack. It takes one set of changes
    #[arg(long, conflicts_with_all = ["by", "out", "plot", "repeats", "formula", "nightly", "budgets", "move_jobs"])]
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
    changes: Changes,
}

/// What the table has a row for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rows {
    Group(GroupBy),
    Job,
    Budget,
    Stage,
}

impl Rows {
    fn name(self) -> &'static str {
        match self {
            Self::Group(key) => key.name(),
            Self::Job => "job",
            Self::Budget => "budget",
            Self::Stage => "stage",
        }
    }
}

impl ValueEnum for Rows {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Rows>> = LazyLock::new(|| {
            let groups = Key::value_variants().iter().copied().map(GroupBy::Usage).chain([GroupBy::Size]);
            groups.map(Rows::Group).chain([Rows::Job, Rows::Budget, Rows::Stage]).collect()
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
        let (data, mut by, rows) = (context.data()?, Vec::new(), self.by[0]);
        for &key in &self.by {
            match (key, rows) {
                (Rows::Group(key), Rows::Group(_)) => by.extend(Some(key).filter(|key| !by.contains(key))),
                _ if key == rows => by = vec![GroupBy::Usage(Key::Account)],
                (Rows::Group(_), alone) | (alone, _) => {
                    return Err(Error::new(format!("--by {} goes with no other key", alone.name()))
                        .hint("its rows have the user, account and partition"));
                }
            }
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
        let is_of_budgets = matches!(rows, Rows::Budget | Rows::Stage);
        if is_of_budgets && !policies.iter().any(|policy| policy.night.shows_budgets) {
            return Err(
                Error::new(format!("--by {} needs budgets to play", rows.name())).hint("add --nightly or --budgets")
            );
        }
        let needs_no_range = rows == Rows::Job && self.out.is_none() && !self.plot.is_asked();
        let request = SimulationRequest {
            window,
            by,
            repeats: self.repeats.map(usize::from).or(needs_no_range.then_some(0)),
            keeps_starts: rows == Rows::Job,
            limits_in_force: limits_in_force(context, &data, window.to),
        };
        let simulation = Simulation::new(&data, request, &policies, &terminal::progress("Replaying"))?;
        terminal::notes(&simulation.notes);
        if let Some(out) = &self.out {
            let path = write_page(&simulation, out, context.readers()?)?;
            terminal::notes([format!("the page is {}", path.display())]);
        }
        self.plot.write(context, || Ok(simulation::picture(&simulation)))?;
        let verdicts =
            |changed| [Some(words::verdict(&simulation, changed)), budget_words::verdict(&simulation, changed)];
        let verdicts = simulation.changed.iter().flat_map(verdicts).flatten().map(|text| prose::wrap(&text));
        let lead = verdicts.chain([words::caption(&simulation)]).collect::<Vec<_>>().join("\n\n");
        let table = match rows {
            Rows::Group(_) => words::table(&simulation),
            Rows::Job => words::jobs_table(&simulation),
            Rows::Budget => budget_words::table(&simulation),
            Rows::Stage => budget_words::stages_table(&simulation),
        };
        context.print(&lead, table)?;
        context.comment(&words::commentary(&simulation, rows == Rows::Budget)).map(|()| Outcome::Done)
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
pub fn write_page(simulation: &Simulation, out: &Path, readers: Readers) -> Result<PathBuf> {
    let is_file = out.extension().is_some_and(|extension| extension == "html" || extension == "htm");
    let path = if is_file { out.to_owned() } else { out.join(pages::INDEX) };
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .map_or(Ok(()), |folder| create_folder(folder, readers))?;
    readers.write(&path, simulation::page(simulation)?)?;
    Ok(path)
}
