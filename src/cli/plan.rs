use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::args::{At, time_flag};
use super::audit::live_listing;
use super::budget_args::BudgetArgs;
use super::{Context, Outcome, terminal};
use crate::config::check_range;
use crate::engine::data::ClusterData;
use crate::export::draft::{Base, DraftPlan};
use crate::export::limits::StopMethod;
use crate::export::live;
use crate::export::review::SheetReview;
use crate::export::wanted::{ExportRequest, STAGES, ValueSource};
use crate::export::{self, commands, factors, guards, limits, plan_file};
use crate::model::error::{Error, Result};
use crate::model::plan::PlanKind;
use crate::output::prose::some_of;
use crate::output::table::Format;

/// Plan the sacctmgr changes that enforce factors or budgets
#[derive(Args)]
#[command(after_help = "Examples:
  sfair plan priority --formula budget --out march.plan
  sfair plan shares --values shares.csv --out shares.plan
  sfair plan limits --budgets budgets.csv --out limits.plan")]
pub struct PlanCommand {
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// Give each account its factor as an association priority: exact, and it stays
    #[command(after_help = "Examples:
  sfair plan priority --formula budget --out march.plan
  sfair plan priority --formula budget --budgets budgets.csv --boost 2 --default 0.5 --out march.plan
  sfair plan priority --values factors.csv --commands")]
    Priority(Factors),
    /// Write given shares, or solve for those with which Slurm's own formula gives the factors
    #[command(after_help = "Examples:
  sfair plan shares --values shares.csv --out shares.plan
  sfair plan shares --formula budget --out shares.plan")]
    Shares(Factors),
    /// Stop each account at its true, undecayed budget, and let its running jobs finish
    #[command(after_help = "Examples:\n  sfair plan limits --budgets budgets.csv --out limits.plan")]
    Limits(Common),
}

#[derive(Args)]
struct Factors {
    /// The formula whose factors are wanted, or `stages` for the stages alone [default: export.formula in the config file, else slurm]
    #[arg(long, value_name = "NAME", conflicts_with = "values")]
    formula: Option<String>,
    /// A sheet with the columns account, optionally user and partition, and fairshare or shares
    #[arg(long, value_name = "SHEET")]
    values: Option<PathBuf>,
    /// The factor for accounts that the formula or the sheet gives none
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    default: Option<f64>,
    /// Added to the factor of accounts with bought hours left; above 1 they always go first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    boost: Option<f64>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    /// The file to save the plan in, for `sfair apply`
    #[arg(long, value_name = "PLAN")]
    out: Option<PathBuf>,
    /// Print the commands for a shell, and the preview's advice on stderr
    #[arg(long)]
    commands: bool,
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    budgets: BudgetArgs,
}

impl PlanCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (kind, common, request) = match &self.what {
            What::Priority(factors) => (PlanKind::Priority, &factors.common, Some(factors.request(context)?)),
            What::Shares(factors) => (PlanKind::Shares, &factors.common, Some(factors.request(context)?)),
            What::Limits(common) => (PlanKind::Limits, common, None),
        };
        let mut data = context.data()?;
        common.budgets.apply(context, &mut data)?;
        let base = Base::new(&data, time_flag("--at", common.at.at.as_deref(), data.cluster.zone)?, context.now)?;
        let config = &context.config.export;
        let is_safe = kind == PlanKind::Limits && live::is_safe(&data.cluster.name, base.settings());
        let mut draft = match request {
            Some(request) => factors::plan(&base, kind, &request)?,
            None => limits::plan(&base, &live_listing(&data.cluster.name), StopMethod::new(is_safe, config.kill_jobs))?,
        };
        if let Some(first) = draft.unknown.first() {
            let accounts: Vec<String> = draft.unknown.iter().map(|it| it.account.to_string()).collect();
            return Err(Error::new(format!(
                "the balance of {} is unknown, so nothing is planned from it",
                some_of(&accounts, ", ")
            ))
            .hint(&first.why));
        }
        let review = (!draft.plan.accepts.is_empty()).then(|| review(context, &data)).transpose()?.flatten();
        draft.suspect(
            &review
                .map(|review| review.suspects(base.at, config.max_edited_percent()))
                .transpose()?
                .unwrap_or_default(),
        );
        let objections = guards::objections(&draft.plan, config, is_safe, context.now);
        draft.warnings.extend(objections.iter().map(|why| format!("`apply --yes` will need --force: {why}.")));
        if let Some(path) = &common.out {
            plan_file::write(path, &draft.plan, context.readers()?)?;
        }
        common.print(context, &draft)?;
        Ok(Outcome::Done)
    }
}

impl Factors {
    fn request<'a>(&self, context: &'a Context) -> Result<ExportRequest<'a>> {
        let config = &context.config.export;
        let source = match (&self.formula, &self.values) {
            (Some(name), _) => named_source(context, name)?,
            (_, Some(path)) => ValueSource::Sheet(path.clone()),
            _ => configured_source(context)?,
        };
        // Values that someone has set by hand are meant as they stand.
        let (default, boost) = if self.values.is_some() { (None, 0.0) } else { (config.default, config.boost) };
        let (default, boost) = (self.default.or(default), self.boost.unwrap_or(boost));
        check_range("--default", default.unwrap_or(0.0), 1.0)
            .and(check_range("--boost", boost, 1000.0))
            .map_err(Error::new)?;
        Ok(ExportRequest { default, boost, is_unattended: false, ..unattended_request(context, source) })
    }
}

pub(super) fn review<'a>(context: &Context, data: &'a ClusterData) -> Result<Option<SheetReview<'a>>> {
    SheetReview::new(data, |name| context.without_budgets(&data.store, name))
}

/// What the config file asks for.
pub(super) fn unattended_request(context: &Context, source: ValueSource) -> ExportRequest<'_> {
    let config = &context.config.export;
    let expression =
        if let ValueSource::Formula(formula) = &source { context.config.formulas.get(formula.name()) } else { None };
    ExportRequest {
        source,
        expression,
        default: config.default,
        boost: config.boost,
        funds: &config.funds,
        is_unattended: true,
    }
}

pub(super) fn configured_source(context: &Context) -> Result<ValueSource> {
    let config = &context.config.export;
    let formula = || {
        named_source(context, config.formula.as_deref().unwrap_or("slurm")).map_err(|error| error.at("export.formula"))
    };
    config.values.clone().map_or_else(formula, |path| Ok(ValueSource::Sheet(path)))
}

pub(super) fn named_source(context: &Context, name: &str) -> Result<ValueSource> {
    let is_stages = name == STAGES && !context.config.formulas.contains_key(name);
    if is_stages { Ok(ValueSource::Stages) } else { context.formula(name).map(ValueSource::Formula) }
}

impl Common {
    fn print(&self, context: &Context, draft: &DraftPlan) -> Result<()> {
        terminal::notes(&draft.doubts);
        let file = self.out.as_ref().map(|path| path.display().to_string());
        let (heading, advice) = (export::words::heading(draft), export::words::advice(draft, file.as_deref()));
        if self.commands {
            let commands = commands::commands(&draft.plan.cluster, &draft.plan.changes);
            terminal::print_text(&commands.iter().map(|command| command.shell_line() + "\n").collect::<String>())?;
        } else if context.format == Format::Table {
            terminal::print(|out| std::io::Write::write_all(out, heading.as_bytes()))?;
            context.print("", export::words::table(draft))?;
            return terminal::print_text(&advice);
        } else {
            context.print("", export::words::table(draft))?;
        }
        terminal::say(&(heading.trim_end().to_owned() + &advice));
        Ok(())
    }
}
