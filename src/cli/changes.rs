//! The flags that say what `simulate` is to change. Several values of one setting each give a policy.

use clap::Args;

use super::conf_lines::ConfLines;
use super::what_if::{Variation, WhatIf, by_setting, combinations, present_value};
use super::{Context, terminal};
use crate::engine::data::ClusterData;
use crate::engine::queue::nightly::ExportedFormula;
use crate::model::error::{Error, Result};
use crate::policy::formula::Formula;
use crate::queue::limit_change::LimitChange;
use crate::queue::simulate::Policy;

#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub struct Changes {
    #[command(flatten)]
    what_if: WhatIf,
    /// Another formula. One that Slurm lacks is played as the nightly export of priorities would put it in force
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    formula: Vec<String>,
    /// The factor for those to whom the formula gives none [default: `default` under [export] in the config file]
    #[arg(long, value_name = "FACTOR", requires = "formula")]
    default: Option<f64>,
    #[command(flatten)]
    set: ConfLines,
    /// Another limit of an ACCOUNT, a USER@ACCOUNT or qos/NAME, as for sacctmgr: qos/normal:MaxTRESPerUser=cpu=160.
    /// -1 removes it. A QOS also takes Priority and UsageFactor; may be repeated
    #[arg(long, value_name = "WHO:LIMIT=VALUE")]
    set_limit: Vec<String>,
}

impl Changes {
    pub fn of_shares(shares: &str) -> Self {
        Self { what_if: WhatIf::of_shares(shares), ..Self::default() }
    }

    /// One for each combination of the values. There are none if nothing is changed.
    pub fn policies(&self, context: &Context, data: &ClusterData) -> Result<Vec<Policy>> {
        let settings = by_setting(self.each(context, data)?);
        if settings.is_empty() { Ok(Vec::new()) } else { combinations(data.clone(), &settings) }
    }

    fn each(&self, context: &Context, data: &ClusterData) -> Result<Vec<Variation<'_>>> {
        let mut changes = Vec::new();
        for change in self.what_if.changes()? {
            let present = present_value(&change, data);
            changes.push(change.in_place_of(present));
        }
        for change in self.set.changes(data)? {
            let (setting, label, present) = (change.setting(), change.to_string(), change.present_value(&data.cluster));
            changes.push(
                Variation::new("--set", &setting, label, move |policy| change.apply(&mut policy.data))
                    .in_place_of(present),
            );
        }
        for text in &self.set_limit {
            for change in LimitChange::parse(text).map_err(|error| error.at("--set-limit"))? {
                let (setting, label, present) =
                    (change.setting(), change.to_string(), change.present_value(&data.cluster));
                let apply = move |policy: &mut Policy| change.apply(&mut policy.data.cluster);
                changes.push(Variation::new("--set-limit", &setting, label, apply).in_place_of(present));
            }
        }
        let is_unenforced = !self.set_limit.is_empty() && !data.cluster.settings.last().value.enforces("limits");
        terminal::notes(
            is_unenforced
                .then_some("Slurm enforces no limit here, unless you add --set AccountingStorageEnforce=limits"),
        );
        let default = self.default.or(context.config.export.default);
        if default.is_some_and(|factor| !(0.0..=1.0).contains(&factor)) {
            return Err(Error::new("--default must be a factor from 0 to 1"));
        }
        let is_boosted = !self.formula.is_empty() && context.config.export.boost > 0.0;
        terminal::notes(is_boosted.then_some("the replay leaves out the config file's boost for bought hours"));
        for formula in context.formulas(&self.formula)? {
            let label = format!("the {} formula", formula.name());
            let apply = move |policy: &mut Policy| {
                put_in_force(policy, ExportedFormula { formula: formula.clone(), default });
                Ok(())
            };
            changes.push(Variation::new("--formula", "formula", label, apply));
        }
        Ok(changes)
    }
}

/// Slurm's own formulas need only `PriorityFlags`.
fn put_in_force(policy: &mut Policy, export: ExportedFormula) {
    const FLAGS: [&str; 2] = ["NO_FAIR_TREE", "DEPTH_OBLIVIOUS"];
    let own =
        [Formula::FAIR_TREE, Formula::CLASSIC, Formula::DEPTH_OBLIVIOUS].iter().position(|own| *own == export.formula);
    for settings in policy.data.cluster.settings.values_mut().filter(|_| export.formula != Formula::Slurm) {
        settings.basic_priority = false;
        if let Some(count) = own {
            settings.flags.retain(|flag| !FLAGS.contains(&flag.as_str()));
            settings.flags.extend(FLAGS[..count].iter().map(|flag| (*flag).to_owned()));
        }
    }
    policy.export = Some(export).filter(|export| own.is_none() && export.formula != Formula::Slurm);
}
