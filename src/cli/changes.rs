//! The flags that say what `simulate` is to change. Several values of one setting each give a policy.

use clap::Args;

use super::conf_lines::ConfLines;
use super::night_args::NightArgs;
use super::what_if::{self, Variation, WhatIf, by_setting, combinations};
use super::{Context, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::queue::job_move::JobMove;
use crate::queue::limit_change::LimitChange;
use crate::queue::simulate::Policy;

#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub struct Changes {
    #[command(flatten)]
    what_if: WhatIf,
    #[command(flatten)]
    set: ConfLines,
    /// Another limit of an ACCOUNT, a USER@ACCOUNT or qos/NAME, as for sacctmgr: qos/normal:MaxTRESPerUser=cpu=160.
    /// -1 removes it. A QOS also takes Priority and UsageFactor; may be repeated
    #[arg(long, value_name = "WHO:LIMIT=VALUE")]
    set_limit: Vec<String>,
    /// Send the jobs of an ACCOUNT, a USER@ACCOUNT, qos/NAME or partition/NAME to other partitions: physics=owned,batch;
    /// may be repeated
    #[arg(long, value_name = "WHO=PARTITIONS")]
    move_jobs: Vec<String>,
    #[command(flatten)]
    night: NightArgs,
}

impl Changes {
    pub fn of_shares(shares: &str) -> Self {
        Self { what_if: WhatIf::of_shares(shares), ..Self::default() }
    }

    /// One for each combination of the values. There are none if nothing is changed.
    pub fn policies(&self, context: &Context, data: &ClusterData) -> Result<Vec<Policy>> {
        let mut data = data.clone();
        self.night.budgets.apply(context, &mut data)?;
        let settings = by_setting(self.each(context, &data)?);
        if settings.is_empty() { Ok(Vec::new()) } else { combinations(data, &settings) }
    }

    /// In the order in which they are applied: a partition is added before anything names it, and the night comes last.
    fn each<'a>(&'a self, context: &'a Context, data: &ClusterData) -> Result<Vec<Variation<'a>>> {
        let (cluster, own, mut changes) = (&data.cluster, &data.cluster.settings.last().value, Vec::new());
        let moves = self.move_jobs.iter().map(|text| JobMove::parse(text, cluster).map_err(|it| it.at("--move-jobs")));
        let moves = moves.collect::<Result<Vec<_>>>()?;
        for change in self.set.changes(data)? {
            let unused = change.new_partition(own).filter(|name| !moves.iter().any(|one| one.sends_to(name)));
            terminal::notes(
                unused.map(|name| format!("no job names the new partition {name}; --move-jobs sends some there")),
            );
            let (setting, label, words) = (change.setting(), change.to_string(), change.in_words(own));
            let apply = move |policy: &mut Policy| change.apply(&mut policy.data);
            changes.push(Variation::new("--set", &setting, label, apply).in_words(Some(words)));
        }
        for change in self.what_if.changes()? {
            let words = what_if::in_words(&change, data);
            changes.push(change.in_words(words));
        }
        for text in &self.set_limit {
            for change in LimitChange::parse(text).map_err(|error| error.at("--set-limit"))? {
                let (setting, label, words) = (change.setting(), change.to_string(), change.in_words(cluster));
                // A counter that decays and is never reset has no hours that it leaves unused.
                let is_budget = change.is_budget()
                    && data.budgets.sheet.is_none()
                    && (own.half_life == 0 || own.reset_period.is_some());
                let apply = move |policy: &mut Policy| {
                    policy.night.shows_budgets |= is_budget;
                    change.apply(&mut policy.data.cluster)
                };
                changes.push(Variation::new("--set-limit", &setting, label, apply).in_words(words));
            }
        }
        terminal::notes(
            (!self.set_limit.is_empty() && !own.enforces("limits"))
                .then_some("Slurm enforces no limit here, unless you add --set AccountingStorageEnforce=limits"),
        );
        for one in moves {
            let (setting, label, words) = (format!("jobs of {}", one.who), format!("jobs of {one}"), one.in_words());
            let apply =
                move |policy: &mut Policy| one.check(&policy.data.cluster).map(|()| policy.moves.push(one.clone()));
            changes.push(Variation::new("--move-jobs", &setting, label, apply).in_words(Some(words)));
        }
        changes.extend(self.night.variations(context, data)?);
        Ok(changes)
    }
}
