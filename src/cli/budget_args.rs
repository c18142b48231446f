//! The flags that say where budgets come from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::Context;
use crate::budgets::unknown_tres::unknown_tres;
use crate::engine::data::{BudgetSheet, BudgetSource, ClusterData};
use crate::engine::refunds;
use crate::model::budget::{Cycle, Renewal};
use crate::model::charge_unit::ChargeUnit;
use crate::model::error::{Error, Result};
use crate::model::refund::JobRun;
use crate::model::time::Period;
use crate::model::units::Hours;
use crate::source::budgets;
use crate::source::sheet::Sheet;
use crate::usage::Key;
use crate::usage::filters::unknown_names;

#[derive(Args, Default, Clone)]
pub struct BudgetArgs {
    /// A budget sheet, CSV or xlsx [default: `budgets` in the config file, else each account's GrpTRESMins]
    #[arg(long, value_name = "SHEET")]
    pub budgets: Option<PathBuf>,
    /// How often a GrpTRESMins, or a row without a period, is granted: once, day, week, month, quarter or year
    /// [default: PriorityUsageResetPeriod; month in a sheet]
    #[arg(long, value_name = "PERIOD")]
    pub budget_period: Option<String>,
}

impl BudgetArgs {
    /// Puts the budgets that the flags name into `data`, in place of the config file's.
    pub fn apply(&self, context: &Context, data: &mut ClusterData) -> Result<()> {
        self.apply_to_all(context, std::slice::from_mut(data))
    }

    /// As `apply`, reading the sheet once.
    pub fn apply_to_all(&self, context: &Context, clusters: &mut [ClusterData]) -> Result<()> {
        let renewal = self.budget_period.as_deref().map(Renewal::parse_undated).transpose();
        let renewal = renewal.map_err(|error| error.at("--budget-period"))?;
        let sheet = self.budgets.as_deref().map(budgets::open).transpose()?;
        for data in clusters.iter_mut().filter(|_| sheet.is_some() || renewal.is_some()) {
            let renewal = renewal.or(data.budgets.renewal);
            data.budgets = match &sheet {
                Some(sheet) => source(context, Some(Ok(resolve(context, data, sheet, renewal)?)), renewal),
                None => with_configured_sheet(context, data, renewal),
            };
        }
        Ok(())
    }
}

/// The budgets that the config file names.
pub fn configured(context: &Context, data: &ClusterData) -> Result<BudgetSource> {
    let renewal = context.config.budget_period.as_deref().map(Renewal::parse_undated).transpose();
    let renewal = renewal.map_err(|error| error.at("budget_period in the config file"))?;
    Ok(with_configured_sheet(context, data, renewal))
}

fn with_configured_sheet(context: &Context, data: &ClusterData, renewal: Option<Renewal>) -> BudgetSource {
    let read = |path: &Path| resolve(context, data, &budgets::open(path)?, renewal);
    source(context, context.config.budgets.as_deref().map(read), renewal)
}

fn source(context: &Context, sheet: Option<Result<Arc<BudgetSheet>>>, renewal: Option<Renewal>) -> BudgetSource {
    BudgetSource { sheet, renewal, refunds_node_failures: context.config.statements.refund_node_failures }
}

fn resolve(context: &Context, data: &ClusterData, sheet: &Sheet, renewal: Option<Renewal>) -> Result<Arc<BudgetSheet>> {
    let renewal = renewal.unwrap_or(Renewal::Every(Cycle::Calendar(Period::Month)));
    let read = |peers: &[ClusterData]| {
        let all: Vec<&ClusterData> = [data].into_iter().chain(peers).collect();
        let clusters: Vec<_> = all.iter().map(|data| &data.cluster).collect();
        budgets::read(sheet, &clusters, renewal, &StoredJobs(&all))
    };
    let others = || data.store.cluster_names().filter(|name| *name != data.cluster.name);
    let load = || others().map(|name| context.without_budgets(&data.store, name)).collect::<Result<Vec<ClusterData>>>();
    // The store's other clusters are loaded only for a sheet that makes no sense without them, or that names jobs.
    let mut peers = if budgets::has_refunds(sheet) { load()? } else { Vec::new() };
    let budgets::BudgetRows { budgets, refunds, row_notes, mut notes } = match read(&peers) {
        Err(_) if peers.len() < others().count() => {
            peers = load()?;
            read(&peers)?
        }
        content => content?,
    };
    // As a fault of the sheet, a unit that cannot be worked out stops only what needs the budgets.
    let is_counted = |unit: &&ChargeUnit| budgets.iter().any(|budget| budget.tres == unit.name);
    data.cluster.units.iter().filter(is_counted).try_for_each(ChargeUnit::check)?;
    peers.retain(|peer| budgets.iter().any(|budget| budget.shared_with.contains(&peer.cluster.name)));
    // Where the cluster's size is known, reading the sheet has checked each TRES against it.
    let unchecked = budgets.iter().filter(|_| data.cluster.sizes.is_empty()).map(|budget| &budget.tres);
    for Error { cause, hint } in unknown_tres(unchecked, &[data].into_iter().chain(&peers).collect::<Vec<_>>())? {
        let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        notes.push(format!("{} has a budget for the {cause}{hint}", sheet.name));
    }
    Ok(Arc::new(BudgetSheet { name: sheet.name.clone(), budgets, refunds, row_notes, peers, notes }))
}

struct StoredJobs<'a>(&'a [&'a ClusterData]);

impl budgets::Jobs for StoredJobs<'_> {
    fn runs(&self, cluster: usize, ids: &BTreeSet<i64>) -> Result<Vec<JobRun>> {
        refunds::runs_of(self.0[cluster], ids)
    }

    fn charged(&self, cluster: usize, runs: &[JobRun], tres: &str) -> Result<Hours> {
        refunds::charged(self.0[cluster], runs, tres)
    }

    fn unknown(&self, column: &str, name: &str) -> Result<Option<Error>> {
        let key = [Key::User, Key::Partition].into_iter().find(|key| key.name() == column).unwrap_or(Key::Qos);
        Ok(unknown_names(self.0, key, &[name.into()])?.pop())
    }
}
