use std::path::{Path, PathBuf};

use clap::Args;

use super::args::At;
use super::budget_args::BudgetArgs;
use super::plot::Plot;
use super::{Context, Outcome, terminal};
use crate::budgets::balances::{self, Balances, Detail};
use crate::budgets::ondemand::{self, BalanceFile};
use crate::budgets::{self, draft, sheet};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::tres::canonical_name;
use crate::output::number::counted;
use crate::output::prose;
use crate::output::table::Format;
use crate::store::readers::Readers;
use crate::store::{safe_write, user_summaries};
use crate::usage::Key;
use crate::usage::filters::unknown_names;

/// Of many unknown balances, this many are explained.
const MOST_REASONS: usize = 3;
/// How the name of a user's own file for OnDemand ends.
const OWN_BALANCES: &str = ".balance.json";

/// Show each budget's true, undecayed balance, and when it runs out
#[derive(Args)]
#[command(after_help = "Examples:
  sfair budgets
  sfair budgets --budget-period month --at 2026-03-03T12:00
  sfair budgets --write-sheet budgets.csv
  sfair budgets --budgets budgets.csv --history")]
pub struct BudgetsCommand {
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    budgets: BudgetArgs,
    /// Only the budgets of these accounts, and of those above and below them
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    account: Vec<String>,
    /// Only the budgets that these users draw on
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    user: Vec<String>,
    /// Add a row for each past period, and flag those that went over
    #[arg(long, visible_alias = "periods")]
    history: bool,
    /// Draft a sheet, CSV or xlsx, from each account's GrpTRESMins
    #[arg(long, value_name = "FILE", conflicts_with_all = ["budgets", "history", "account", "user", "plot"])]
    write_sheet: Option<PathBuf>,
    /// Write Open OnDemand's balance file: each user's available hours in each account. Given a folder,
    /// it writes a private file for each user
    #[arg(long, value_name = "FILE", conflicts_with_all = ["write_sheet", "history", "account", "user", "plot"])]
    ondemand: Option<PathBuf>,
    #[command(flatten)]
    plot: Plot,
}

impl BudgetsCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut clusters = context.all_data(&context.store()?)?;
        self.budgets.apply_to_all(context, &mut clusters)?;
        match (&self.write_sheet, &self.ondemand) {
            (Some(path), _) => self.write_sheet(context, path, clusters)?,
            (_, Some(path)) => {
                for data in &clusters {
                    let balances = balances::statement(data, self.at.resolve(&data.cluster)?, Detail::Balances)?;
                    let unknown =
                        balances.balances.iter().filter_map(|row| budgets::words::why_unknown(&balances, row));
                    terminal::notes(unknown.take(MOST_REASONS));
                    terminal::print_text(&write_ondemand(context, data, &balances, path, clusters.len())?)?;
                }
            }
            _ => self.print(context, &clusters)?,
        }
        Ok(Outcome::Done)
    }

    fn print(&self, context: &Context, clusters: &[ClusterData]) -> Result<()> {
        let detail = match (self.history, self.plot.is_asked()) {
            (true, _) => Detail::PastPeriods,
            (false, true) => Detail::BurnDown,
            (false, false) => Detail::Balances,
        };
        let statement = |data: &ClusterData| balances::statement(data, self.at.resolve(&data.cluster)?, detail);
        let mut statements: Vec<Balances> = clusters.iter().map(statement).collect::<Result<_>>()?;
        if !self.account.is_empty() || !self.user.is_empty() {
            self.narrow(clusters, &mut statements)?;
        }
        for statement in &statements {
            let reasons = statement.balances.iter().filter_map(|row| budgets::words::why_unknown(statement, row));
            terminal::notes(statement.notes.iter().cloned().chain(reasons.take(MOST_REASONS)));
        }
        let caption = budgets::words::caption(&statements);
        self.plot.write(context, || Ok(budgets::charts::picture(&statements, &caption)))?;
        context.print(&caption, budgets::words::table(&statements))?;
        for statement in statements.iter().filter(|_| context.format == Format::Table) {
            let place = if statements.len() > 1 { format!("{}: ", statement.cluster) } else { String::new() };
            for line in budgets::words::footer(statement, self.history) {
                terminal::print_text(&format!("\n{}", prose::wrap(&format!("{place}{line}"))))?;
            }
        }
        Ok(())
    }

    fn narrow(&self, clusters: &[ClusterData], statements: &mut [Balances]) -> Result<()> {
        let all: Vec<&ClusterData> = clusters.iter().collect();
        for (key, names) in [(Key::Account, &self.account), (Key::User, &self.user)] {
            unknown_names(&all, key, names)?.into_iter().next().map_or(Ok(()), Err)?;
        }
        for (data, statement) in clusters.iter().zip(&mut *statements) {
            statement.narrow(&data.cluster.roster.tree_at(statement.at), &self.account, &self.user);
        }
        let is_empty = statements.iter().all(|statement| statement.balances.is_empty());
        terminal::notes(is_empty.then_some("no budget covers what --account and --user name"));
        Ok(())
    }

    fn write_sheet(&self, context: &Context, path: &Path, mut clusters: Vec<ClusterData>) -> Result<()> {
        if path.exists() {
            let error = Error::new(format!("{} exists, and may hold someone's work", path.display()));
            return Err(error.hint("remove it, or choose another name"));
        }
        let mut drafts = Vec::new();
        for data in &mut clusters {
            // The config file may already name the sheet that is about to be written.
            data.budgets.sheet = None;
            drafts.extend(draft::drafts(data, self.at.resolve(&data.cluster)?)?);
        }
        let has_limits = drafts.iter().any(|draft| draft.hours.is_some());
        drafts.retain(|draft| draft.hours.is_some() == has_limits);
        let names_clusters = clusters.iter().any(|data| data.store.cluster_names().count() > 1);
        let table = sheet::table(&drafts, names_clusters);
        if path == Path::new("-") {
            return terminal::print(|out| table.write(Format::Csv, out));
        }
        let is_workbook = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xlsx"));
        safe_write::replace(
            path,
            &if is_workbook { sheet::xlsx(table, "budgets") } else { sheet::csv(table) }?,
            context.readers()?,
        )?;
        let (rows, path) = (counted(drafts.len(), "row"), path.display());
        let next = if has_limits { "Edit it" } else { "No account has a GrpTRESMins: fill in the hours" };
        terminal::print_text(&format!("Wrote {rows} to {path}. {next}, then run: sfair budgets --budgets {path}"))
    }
}

/// Says what it wrote. With several `clusters`, each has a file of its own: `balances-elbe.json`.
pub fn write_ondemand(
    context: &Context,
    data: &ClusterData,
    balances: &Balances,
    path: &Path,
    clusters: usize,
) -> Result<String> {
    let tres = context.config.nightly.ondemand_tres.as_deref();
    let tres = tres.map_or_else(|| ondemand::usual_tres(balances), canonical_name);
    let (tree, as_of) = (data.cluster.roster.tree_at(balances.at), balances.at.min(data.cluster.as_of));
    let file = BalanceFile::new(balances, &tree, &tres, as_of.0)?;
    if path.is_dir() || path.to_string_lossy().ends_with('/') {
        let written = user_summaries::write_for_each_user(path, &balances.cluster, OWN_BALANCES, file.by_user())?;
        let pattern = path.join(balances.cluster.as_str()).join(format!("$USER{OWN_BALANCES}"));
        let mut text = format!("Wrote {} as {}.", counted(written.files, "private file"), pattern.display());
        if let Some(first) = written.strangers.first() {
            let count = counted(written.strangers.len(), "user");
            text += &format!(" There is none for {count} whom this machine does not know, such as {first}.");
        }
        return Ok(prose::wrap(&text));
    }
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{}.json", balances.cluster));
    let path = if clusters > 1 { path.with_file_name(name) } else { path.to_owned() };
    let readers = context.readers()?;
    safe_write::replace(&path, &serde_json::to_vec_pretty(&file).map_err(Error::new)?, readers)?;
    let who = match readers {
        Readers::Everyone => "Whoever can read it sees everyone's balances.",
        Readers::Group(_) | Readers::Owner => {
            "It is closed to users, and OnDemand reads it as each of them. Name a folder to give each a private file."
        }
    };
    let (count, unit) = (counted(file.balances.len(), "balance"), budgets::words::unit(&tres));
    Ok(prose::wrap(&format!("Wrote {count}, in {unit}, to {}. {who}", path.display())))
}
