//! The command line: one file for each command. Owns the clock, the terminal and the exit codes.

mod apply;
mod args;
mod audit;
mod backtest;
mod budget_args;
mod budgets;
mod capacity;
mod changes;
mod check;
mod compare;
mod conf_lines;
mod context;
mod demo;
mod efficiency;
mod explain;
mod findings;
mod fits;
mod grouping;
mod guarantees;
mod hook;
mod import;
mod ingest;
mod init;
mod limits;
mod manual;
mod me;
mod night_args;
mod nightly;
mod plan;
mod plot;
mod priority_audit;
mod pull;
mod query;
mod queue;
mod reconcile;
mod relay;
mod report;
mod shares;
mod simulate;
mod statement;
mod terminal;
mod usage;
mod what_if;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::{Context, Globals};
use crate::model::error::{Error, Result};

/// Slurm usage and fairshare: recomputed exactly, explained, and exported back through sacctmgr.
#[derive(Parser)]
#[command(
    name = "sfair",
    version,
    max_term_width = 100,
    after_help = "\
Exit codes: 0 done; 1 done, and the answer is a finding; 2 not done.
For flags and examples: sfair help COMMAND"
)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

/// The headings in the help, each with the command before which it stands.
const HEADINGS: [(&str, &str); 7] = [
    ("demo", "Get started, and keep the data current"),
    ("explain", "Answer a user"),
    ("usage", "Account for use"),
    ("audit", "Check that all is well"),
    ("compare", "Try another policy"),
    ("plan", "Make Slurm enforce it"),
    ("completions", "Set up your shell"),
];

/// clap can list commands only under one heading.
fn with_grouped_help(sfair: clap::Command) -> clap::Command {
    let (bold, title) = (sfair.get_styles().get_literal(), sfair.get_styles().get_header());
    let mut list = String::new();
    for command in sfair.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        if let Some((_, heading)) = HEADINGS.iter().find(|(first, _)| *first == name) {
            list += &format!("\n{title}{heading}:{title:#}\n");
        }
        list += &format!("  {bold}{name:11}{bold:#} {about}\n");
    }
    let options = format!("{title}Global options:{title:#}\n{{options}}");
    sfair.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{options}{{after-help}}"))
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::DemoCommand),
    Init(init::InitCommand),
    Pull(pull::PullCommand),
    Import(import::ImportCommand),
    Nightly(nightly::NightlyCommand),
    Explain(explain::ExplainCommand),
    Queue(queue::QueueCommand),
    Fits(fits::FitsCommand),
    Limits(limits::LimitsCommand),
    Efficiency(efficiency::EfficiencyCommand),
    Me(me::MeCommand),
    Usage(usage::UsageCommand),
    Shares(shares::SharesCommand),
    Budgets(budgets::BudgetsCommand),
    Statement(statement::StatementCommand),
    Report(report::ReportCommand),
    Query(query::QueryCommand),
    Audit(audit::AuditCommand),
    Reconcile(reconcile::ReconcileCommand),
    Guarantees(guarantees::GuaranteesCommand),
    Check(check::CheckCommand),
    Compare(compare::CompareCommand),
    Backtest(backtest::BacktestCommand),
    Simulate(simulate::SimulateCommand),
    Capacity(capacity::CapacityCommand),
    Plan(plan::PlanCommand),
    Apply(apply::ApplyCommand),
    Rollback(apply::RollbackCommand),
    Completions(manual::CompletionsCommand),
    Man(manual::ManCommand),
}

impl Command {
    fn start(self, globals: Globals) -> Result<Outcome> {
        // `me` runs at every login, and starts the threads only once it needs the store.
        if !matches!(self, Self::Me(_)) {
            start_threads()?;
        }
        // One writes the config file, and the other has a cluster of its own.
        let context = match self {
            Self::Init(_) | Self::Demo(_) => Context::with_config(globals, Default::default()),
            _ => Context::new(globals)?,
        };
        self.run(&context)
    }

    fn run(self, context: &Context) -> Result<Outcome> {
        match self {
            Self::Demo(command) => command.run(context),
            Self::Init(command) => command.run(context),
            Self::Pull(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Shares(command) => command.run(context),
            Self::Compare(command) => command.run(context),
            Self::Backtest(command) => command.run(context),
            Self::Explain(command) => command.run(context),
            Self::Queue(command) => command.run(context),
            Self::Simulate(command) => command.run(context),
            Self::Usage(command) => command.run(context),
            Self::Efficiency(command) => command.run(context),
            Self::Budgets(command) => command.run(context),
            Self::Statement(command) => command.run(context),
            Self::Capacity(command) => command.run(context),
            Self::Guarantees(command) => command.run(context),
            Self::Report(command) => command.run(context),
            Self::Audit(command) => command.run(context),
            Self::Reconcile(command) => command.run(context),
            Self::Me(command) => command.run(context),
            Self::Limits(command) => command.run(context),
            Self::Fits(command) => command.run(context),
            Self::Nightly(command) => command.run(context),
            Self::Plan(command) => command.run(context),
            Self::Apply(command) => command.run(context),
            Self::Rollback(command) => command.run(context),
            Self::Query(command) => command.run(context),
            Self::Check(command) => command.run(context),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}

/// How a command that was done ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done,
    /// The answer is something to act on: a mismatch, a job that cannot start, a damaged store.
    Finding,
}

impl Outcome {
    fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Done }
    }
}

const NOT_DONE: u8 = 2;
/// A login node is shared, and each thread needs memory of its own.
const MOST_THREADS: usize = 8;

fn start_threads() -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let started = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    started.map_err(|error| Error::new(format!("cannot start {threads} threads: {error}")))
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let cli =
        match with_grouped_help(Cli::command()).try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => cli,
            Err(help) if !help.use_stderr() => return help.print().map_or(ExitCode::SUCCESS, |()| ExitCode::SUCCESS),
            Err(error) => {
                terminal::say(error.render().to_string().trim_end());
                return NOT_DONE.into();
            }
        };
    if cli.globals.verbose {
        terminal::start_log();
    }
    std::panic::set_hook(Box::new(|panic| {
        terminal::say(&format!("error: a fault in sfair itself; please report it: {panic}"))
    }));
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cli.command.start(cli.globals))) {
        Ok(Ok(Outcome::Done)) => ExitCode::SUCCESS,
        Ok(Ok(Outcome::Finding)) => ExitCode::FAILURE,
        Ok(Err(error)) => {
            terminal::say(&format!("error: {error}"));
            NOT_DONE.into()
        }
        Err(_) => NOT_DONE.into(),
    }
}
