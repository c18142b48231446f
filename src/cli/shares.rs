use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;

use super::args::At;
use super::budget_args::BudgetArgs;
use super::what_if::WhatIf;
use super::{Context, Outcome, terminal};
use crate::engine::subject::Name;
use crate::engine::timeline::Timeline;
use crate::fairshare::shares;
use crate::model::error::{Error, Result};
use crate::model::tree::AssocIndex;
use crate::policy::formula::Formula;
use crate::policy::formula::snapshot::Snapshot;
use crate::source::usage_file;

/// Recompute what sshare shows, at any instant, under any formula
#[derive(Args)]
#[command(
    after_help = "Examples:\n  sfair shares\n  sfair shares --user ada\n  sfair shares --at 2026-03-03T12:00 --formula budget --format json\n  sfair shares --half-life 14-0 --set-shares physics=20"
)]
pub struct SharesCommand {
    #[command(flatten)]
    at: At,
    /// Only these accounts, with the users and accounts below them
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    account: Vec<String>,
    /// Only these users, with the accounts above them
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    user: Vec<String>,
    #[arg(long, default_value = "slurm", value_name = "NAME", help = formula_names())]
    formula: String,
    /// Take raw usage and its instant from the Spark job's CSV file, instead of summing the runs
    #[arg(long, value_name = "FILE", conflicts_with_all = ["at", "half_life", "weights", "without_job"])]
    usage: Option<PathBuf>,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    what_if: WhatIf,
}

fn formula_names() -> String {
    let names: String = Formula::all().map(|formula| format!("{}, ", formula.name())).collect();
    names + "or one from the config file"
}

impl SharesCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let formula = context.formula(&self.formula)?;
        let mut data = self.what_if.apply(context.data()?)?;
        self.budgets.apply(context, &mut data)?;
        let given = self.usage.as_deref().map(|path| usage_file::read(path, &data.cluster)).transpose()?;
        let at = given.as_ref().map_or_else(|| self.at.resolve(&data.cluster), |given| Ok(given.at))?;
        let timeline = match given {
            Some(given) => Timeline::given(&data, at, &formula, &given.own)?,
            None => Timeline::new(&data, &[at], std::slice::from_ref(&formula))?,
        };
        terminal::notes(&timeline.notes);
        let snapshot = timeline.snapshot(at);
        let used = formula.resolved(snapshot.settings);
        let caption = format!("{}, under the {} formula", shares::caption(&snapshot), used.name());
        let table = shares::shares(&snapshot, &used, self.chosen(&snapshot)?)?;
        context.print(&self.what_if.under(&caption), table)?;
        Ok(Outcome::Done)
    }

    /// The associations that `--account` and `--user` leave, in the tree's order.
    fn chosen(&self, snapshot: &Snapshot) -> Result<Vec<AssocIndex>> {
        let (tree, mut accounts) = (&snapshot.tree, Vec::new());
        let find = |name: Name| name.find(snapshot.cluster, tree, snapshot.at);
        for account in &self.account {
            accounts.extend(find(Name { account: Some(account), ..Name::default() })?);
        }
        let is_within =
            |assoc: &AssocIndex| accounts.is_empty() || tree.path_up(*assoc).any(|up| accounts.contains(&up));
        let mut on_paths = BTreeSet::new();
        for user in &self.user {
            let own: Vec<AssocIndex> =
                find(Name::of_user(snapshot.cluster, user))?.into_iter().filter(is_within).collect();
            if own.is_empty() {
                return Err(Error::new(format!("{user} has no association in or below {}", self.account.join(", ")))
                    .hint("leave out --account to see the user's accounts"));
            }
            on_paths.extend(own.into_iter().flat_map(|assoc| tree.path_up(assoc)));
        }
        Ok(tree.walk().filter(is_within).filter(|assoc| self.user.is_empty() || on_paths.contains(assoc)).collect())
    }
}
