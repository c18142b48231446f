//! The flags that have `simulate` play the nightly job, and what the config file adds to them.

use clap::Args;

use super::budget_args::BudgetArgs;
use super::plan::{configured_source, named_source};
use super::what_if::Variation;
use super::{Context, terminal};
use crate::engine::data::ClusterData;
use crate::export::wanted::{STAGES_SOURCE, ValueSource, find_funds};
use crate::export::{limits, priority};
use crate::model::error::{Error, Result};
use crate::model::plan::PlanKind;
use crate::model::time::Time;
use crate::output::prose::listed;
use crate::policy::formula::Formula;
use crate::queue::simulate::Policy;
use crate::queue::simulate::night::{ExportedFactors, ExportedLimits};
use crate::source::slurm_conf;

/// Slurm's own formulas need only so many of `OWN_FLAGS`.
const SLURMS_OWN: [Formula; 3] = [Formula::FAIR_TREE, Formula::CLASSIC, Formula::DEPTH_OBLIVIOUS];
const OWN_FLAGS: [&str; 2] = ["NO_FAIR_TREE", "DEPTH_OBLIVIOUS"];

#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub struct NightArgs {
    /// Another formula, or `stages`. One that Slurm lacks is played as the nightly export of priorities would put it in force
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    formula: Vec<String>,
    /// The factor for those to whom the formula gives none [default: `default` under [export] in the config file]
    #[arg(long, value_name = "FACTOR")]
    default: Option<f64>,
    /// Enforce the budgets and stages as these nightly exports would. --budgets implies it
    /// [default: `nightly` under [export] in the config file, else all that the stages need]
    #[arg(long, value_name = "PLANS", num_args = 0..=1, value_delimiter = ',', value_parser = ["priority", "limits"])]
    nightly: Option<Vec<String>>,
    #[command(flatten)]
    pub budgets: BudgetArgs,
}

/// The limits that the site's nights really export, if they did before `until`.
pub fn limits_in_force(context: &Context, data: &ClusterData, until: Time) -> Option<ExportedLimits> {
    let (config, applies) = (&context.config.export, data.cluster.journal.standing());
    let since = applies.filter(|entry| entry.plan.kind == PlanKind::Limits).map(|entry| entry.at).min()?;
    let is_nightly = config.nightly.contains(&PlanKind::Limits) && matches!(data.budgets.sheet, Some(Ok(_)));
    (is_nightly && since < until).then_some(ExportedLimits { may_kill: config.kill_jobs, since })
}

impl NightArgs {
    /// One for each formula, or else one for the night that is asked for.
    pub fn variations<'a>(&self, context: &'a Context, data: &ClusterData) -> Result<Vec<Variation<'a>>> {
        let (config, stages) = (&context.config.export, &data.cluster.stages);
        let default = self.default.or(config.default);
        if default.is_some_and(|factor| !(0.0..=1.0).contains(&factor)) {
            return Err(Error::new("--default must be a factor from 0 to 1"));
        }
        let named = self.nightly.as_deref().filter(|plans| !plans.is_empty());
        // What the flag says goes before the config file, and that before what the stages need.
        let exports = |kinds: &[PlanKind], is_needed: bool| match named {
            Some(plans) => kinds.iter().any(|kind| plans.iter().any(|plan| plan == kind.name())),
            None if config.nightly.is_empty() => is_needed,
            None => kinds.iter().any(|kind| config.nightly.contains(kind)),
        };
        let has_factors = stages.iter().any(|stage| stage.factor.is_some());
        let holds_jobs = stages.iter().any(|stage| stage.max_jobs.is_some() || stage.stop == Some(true));
        let has_limits = exports(&[PlanKind::Limits], self.nightly.is_some() || self.formula.is_empty() || holds_jobs);
        let mut sources = Vec::new();
        for name in &self.formula {
            sources.push(Some(named_source(context, name)?));
        }
        if sources.is_empty() && (self.nightly.is_some() || self.budgets.budgets.is_some()) {
            let is_configured = config.formula.is_some() || config.values.is_some();
            sources.push(match exports(&[PlanKind::Priority, PlanKind::Shares], is_configured || has_factors) {
                true if is_configured || !has_factors => Some(configured_source(context)?),
                true => Some(ValueSource::Stages),
                false => None,
            });
        } else if sources.is_empty() && self.default.is_some() {
            return Err(Error::new("--default needs --formula or --nightly"));
        }
        let factors = |formula| -> Result<_> {
            let (cluster, at, mut funds) = (&data.cluster, data.cluster.as_of, Vec::new());
            if config.boost > 0.0 {
                if data.budgets.sheet.is_none() {
                    return Err(
                        Error::new("the config file's boost needs a budget sheet").hint("name one with --budgets")
                    );
                }
                funds = find_funds(&config.funds, cluster, &cluster.roster.tree_at(at), at)?;
            }
            Ok(Some(ExportedFactors { formula, default, boost: config.boost, funds }))
        };
        let mut variations = Vec::new();
        for source in sources {
            let (mut night, own) = (ProposedNight::default(), &data.cluster.settings.last().value);
            let today = Formula::configured(own);
            match source {
                Some(ValueSource::Formula(formula))
                    if !self.formula.is_empty() && (SLURMS_OWN.contains(&formula) || formula == Formula::Slurm) =>
                {
                    night.slurms_own = Some(formula);
                }
                Some(ValueSource::Formula(formula)) => night.factors = factors(Some(formula))?,
                Some(ValueSource::Stages) if !has_factors => {
                    return Err(Error::new(
                        "no [[stage]] in the config file has a factor, so there is nothing to export",
                    ));
                }
                Some(ValueSource::Stages) => night.factors = factors(None)?,
                Some(ValueSource::Sheet(_)) => {
                    terminal::notes(["the replay leaves out the values that are set by hand"])
                }
                None => {}
            }
            if has_limits && (night.slurms_own.is_none() || self.nightly.is_some()) {
                let sheet = data.budgets.sheet.as_ref().ok_or_else(|| {
                    Error::new("the nightly export of limits needs a budget sheet").hint("name one with --budgets")
                })?;
                night.sheet = Some(sheet.clone()?.name.clone());
                night.may_kill = config.kill_jobs;
            }
            let (label, words) = night.words(&today, data);
            let apply = move |policy: &mut Policy| night.put_in_force(policy);
            variations.extend(
                (!label.is_empty()).then(|| Variation::new("--formula", "formula", label, apply).in_words(words)),
            );
        }
        Ok(variations)
    }
}

#[derive(Default)]
struct ProposedNight {
    /// A formula that needs no export.
    slurms_own: Option<Formula>,
    factors: Option<ExportedFactors>,
    /// The one whose budgets become limits.
    sheet: Option<String>,
    may_kill: bool,
}

impl ProposedNight {
    /// For a label, and in full.
    fn words(&self, today: &Formula, data: &ClusterData) -> (String, Vec<String>) {
        let (mut labels, mut words, today) = (Vec::new(), Vec::new(), today.name());
        let exported = self.factors.as_ref().map(|factors| factors.formula.as_ref());
        if let Some(formula) = self.slurms_own.as_ref().or(exported.flatten()) {
            labels.push(format!("the {} formula", formula.name()));
            let how = if exported.is_some() { " exported each night" } else { "" };
            words.push(format!("{}{how} (today {today})", labels[0]));
        } else if exported.is_some() {
            labels.push("stage priorities".into());
            words.push("priorities that the stages lower each night".into());
        }
        if let Some(sheet) = &self.sheet {
            let today = data.cluster.journal.in_force(PlanKind::Limits).map_or(" (today none)", |_| "");
            labels.push("budget limits".into());
            words.push(format!("nightly limits from {}{today}", sheet.rsplit('/').next().unwrap_or(sheet)));
        }
        (listed(&labels), words)
    }

    /// With the lines of slurm.conf that the plans would ask for.
    fn put_in_force(&self, policy: &mut Policy) -> Result<()> {
        let (night, cluster) = (&mut policy.night, &mut policy.data.cluster);
        let formula = self.factors.as_ref().map(|factors| factors.formula.as_ref());
        let own = SLURMS_OWN.iter().position(|own| Some(own) == self.slurms_own.as_ref());
        let mut assumed = Vec::new();
        for settings in cluster.settings.values_mut() {
            if let Some(count) = own {
                settings.basic_priority = false;
                settings.flags.retain(|flag| !OWN_FLAGS.contains(&flag.as_str()));
                settings.flags.extend(OWN_FLAGS[..count].iter().map(|flag| (*flag).to_owned()));
            }
            let source = formula.map(|formula| formula.map_or(STAGES_SOURCE, Formula::name));
            let mut lines = source.map(|source| priority::conf_lines(settings, source)).unwrap_or_default();
            lines.extend(self.sheet.iter().flat_map(|_| limits::conf_lines(settings)));
            lines.iter().try_for_each(|line| slurm_conf::set(settings, line.key, &line.value))?;
            assumed = lines.iter().map(|line| format!("{}={}", line.key, line.value)).collect();
        }
        let has_factors = cluster.stages.iter().any(|stage| stage.factor.is_some());
        night.shows_budgets |= self.sheet.is_some()
            || self.factors.as_ref().is_some_and(|factors| factors.boost > 0.0)
            || formula.is_some_and(|formula| has_factors || formula.is_some_and(|it| it.needs().budgets));
        night.factors.clone_from(&self.factors);
        night.limits = self.sheet.as_ref().map(|_| ExportedLimits { may_kill: self.may_kill, since: Time::DAWN });
        night.conf_lines = assumed;
        Ok(())
    }
}
