//! The flags that say what `simulate` is to change. Several values of one setting each give a policy.

use clap::Args;

use super::conf_lines::ConfLines;
use super::{Context, terminal, what_if};
use crate::engine::data::ClusterData;
use crate::engine::queue::nightly::ExportedFormula;
use crate::model::error::{Error, Result};
use crate::model::time::parse_duration;
use crate::output::prose;
use crate::policy::formula::Formula;
use crate::queue::simulate::Policy;

const MOST_POLICIES: usize = 24;

#[derive(Args, Default)]
#[command(next_help_heading = "Changes (several values of one setting make a sweep)")]
pub struct Changes {
    /// Other shares: ACCOUNT=N, USER@ACCOUNT=N or ACCOUNT=parent, or ACCOUNT=N,N,N; may be repeated
    #[arg(long, value_name = "ACCOUNT=N", value_delimiter = ',')]
    set_shares: Vec<String>,
    /// Another PriorityDecayHalfLife, such as 14-0 for 14 days; 0 for no decay
    #[arg(long, value_name = "DAYS-HOURS", value_delimiter = ',')]
    half_life: Vec<String>,
    /// Other TRESBillingWeights for a partition, such as gpu:CPU=1,GRES/gpu=8; may be repeated
    #[arg(long, value_name = "PARTITION:WEIGHTS")]
    weights: Vec<String>,
    /// Leave out a job, or a whole array; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    without_job: Vec<String>,
    /// Another formula. One that Slurm lacks is played as the nightly export of priorities would put it in force
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    formula: Vec<String>,
    /// The factor for those to whom the formula gives none [default: `default` under [export] in the config file]
    #[arg(long, value_name = "FACTOR", requires = "formula")]
    default: Option<f64>,
    #[command(flatten)]
    set: ConfLines,
}

type Edit<'a> = Box<dyn Fn(&mut Policy) -> Result<()> + 'a>;

/// One value of one setting.
struct Change<'a> {
    setting: String,
    label: String,
    flag: &'static str,
    apply: Edit<'a>,
}

impl Changes {
    pub fn of_shares(shares: &str) -> Self {
        Self { set_shares: vec![shares.into()], ..Self::default() }
    }

    /// One for each combination of the values. There are none if nothing is changed.
    pub fn policies(&self, context: &Context, data: &ClusterData) -> Result<Vec<Policy>> {
        let mut settings = Vec::<Vec<Change>>::new();
        for change in self.each(context)? {
            match settings.iter_mut().find(|values| values[0].setting == change.setting) {
                Some(values) if values.iter().any(|known| known.label == change.label) => {}
                Some(values) => values.push(change),
                None => settings.push(vec![change]),
            }
        }
        if settings.iter().fold(1_usize, |count, values| count.saturating_mul(values.len())) > MOST_POLICIES {
            return Err(Error::new(format!("a sweep can have at most {MOST_POLICIES} combinations of values")));
        }
        let mut policies = vec![Policy { label: String::new(), data: data.clone(), export: None }];
        for values in &settings {
            let mut combined = Vec::new();
            for (earlier, change) in
                policies.iter().flat_map(|policy| values.iter().map(move |change| (policy, change)))
            {
                let mut policy = earlier.clone();
                (change.apply)(&mut policy).map_err(|error| error.at(change.flag))?;
                policy.label = if policy.label.is_empty() {
                    change.label.clone()
                } else {
                    format!("{}, {}", policy.label, change.label)
                };
                combined.push(policy);
            }
            policies = combined;
        }
        Ok(if settings.is_empty() { Vec::new() } else { policies })
    }

    fn each(&self, context: &Context) -> Result<Vec<Change<'_>>> {
        let (mut changes, mut name) = (Vec::new(), "");
        let mut add = |flag, setting: String, label: String, apply| {
            changes.push(Change { flag, setting: setting.to_lowercase(), label, apply })
        };
        for text in &self.set_shares {
            name = text.rsplit_once('=').map_or(name, |(name, _)| name);
            let text = if text.contains('=') || name.is_empty() { text.clone() } else { format!("{name}={text}") };
            let apply: Edit = Box::new({
                let text = text.clone();
                move |policy| what_if::set_shares(&mut policy.data, &text)
            });
            add("--set-shares", format!("shares of {name}"), text, apply);
        }
        for text in &self.half_life {
            let seconds = parse_duration(text).map_err(|error| error.at("--half-life"))?;
            let apply = move |policy: &mut Policy| {
                policy.data.set_half_life(seconds);
                Ok(())
            };
            add("--half-life", "PriorityDecayHalfLife".into(), prose::half_life(seconds), Box::new(apply));
        }
        for text in &self.weights {
            let setting = format!("weights of {}", text.split(':').next().unwrap_or_default());
            add(
                "--weights",
                setting,
                format!("weights {text}"),
                Box::new(|policy| what_if::set_weights(&mut policy.data, text)),
            );
        }
        for id in &self.without_job {
            add(
                "--without-job",
                format!("job {id}"),
                format!("no job {id}"),
                Box::new(|policy| policy.data.drop_job(id)),
            );
        }
        for change in self.set.changes()? {
            add("--set", change.setting(), change.to_string(), Box::new(move |policy| change.apply(&mut policy.data)));
        }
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
            add("--formula", "formula".into(), label, Box::new(apply));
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
