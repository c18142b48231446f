//! `--set`: lines of slurm.conf that replace the site's own for one question.

use clap::Args;

use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::queue::conf_change::{ConfChange, check_preemption, share_new_nodes};

#[derive(Args, Default)]
pub struct ConfLines {
    /// Another line of slurm.conf, such as PriorityWeightAge=5000 or "PartitionName=gpu PriorityTier=2"; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    lines: Vec<String>,
}

impl ConfLines {
    pub fn changes(&self, data: &ClusterData) -> Result<Vec<ConfChange>> {
        let parsed = self.lines.iter().map(|line| ConfChange::parse(line).map_err(|error| error.at("--set")));
        let mut changes = parsed.collect::<Result<Vec<_>>>()?.concat();
        share_new_nodes(&mut changes, &data.cluster.settings.last().value).map_err(|error| error.at("--set"))?;
        check_preemption(&changes, &data.cluster.settings.last().value).map_err(|error| error.at("--set"))?;
        Ok(changes)
    }

    pub fn applied(&self, data: &ClusterData) -> Result<ClusterData> {
        let (mut changed, changes) = (data.clone(), self.changes(data)?);
        for (place, change) in changes.iter().enumerate() {
            if changes[..place].iter().any(|earlier| earlier.setting() == change.setting()) {
                let error = Error::new(format!("--set: {} takes one value here", change.setting()));
                return Err(error.hint("`sfair simulate` compares several"));
            }
            change.apply(&mut changed).map_err(|error| error.at("--set"))?;
        }
        Ok(changed)
    }

    /// `heading`, and under it a line that names the changes, if there are any.
    pub fn under(&self, heading: &str) -> String {
        if self.lines.is_empty() { heading.into() } else { format!("{heading}\nWhat if: {}", self.lines.join("; ")) }
    }
}
