//! The flags that ask what fairshare would be had something been different.

use clap::Args;

use super::terminal;
use crate::engine::data::ClusterData;
use crate::model::association::Shares;
use crate::model::error::{Error, Result};
use crate::model::plan::MOST_SHARES;
use crate::model::settings::Weights;
use crate::model::time::parse_duration;
use crate::model::{Text, tres};
use crate::output::prose;

/// Each is a whole backtest, and all are held in memory.
const MOST_HALF_LIVES: usize = 12;
/// The TRES whose names a site does not choose.
const PLAIN_TRES: [&str; 7] = [tres::CPU, tres::MEM, tres::NODE, tres::BILLING, "energy", "vmem", "pages"];

#[derive(Args, Default)]
#[command(next_help_heading = "What if (the jobs that ran are replayed, not rescheduled)")]
pub struct WhatIf {
    /// Another PriorityDecayHalfLife, such as 14-0 for 14 days; 0 for no decay. `backtest` takes a list
    #[arg(long, value_name = "DAYS-HOURS", value_delimiter = ',')]
    half_life: Vec<String>,
    /// Other shares: ACCOUNT=N, USER@ACCOUNT=N or ACCOUNT=parent; may be repeated
    #[arg(long, value_name = "ACCOUNT=N", value_delimiter = ',')]
    set_shares: Vec<String>,
    /// Other TRESBillingWeights for a partition, such as gpu:CPU=1,GRES/gpu=8; may be repeated
    #[arg(long, value_name = "PARTITION:WEIGHTS")]
    weights: Vec<String>,
    /// Leave out a job, or a whole array; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    without_job: Vec<String>,
}

impl WhatIf {
    pub fn is_asked(&self) -> bool {
        !self.described().is_empty()
    }

    /// `heading`, and under it a line that names the changes, if there are any.
    pub fn under(&self, heading: &str) -> String {
        if self.is_asked() { format!("{heading}\nWhat if: {}", self.described().join("; ")) } else { heading.into() }
    }

    fn described(&self) -> Vec<String> {
        // In words, since a bare 14 is minutes to Slurm.
        let half_lives: Vec<_> = self.half_lives().unwrap_or_default().into_iter().map(prose::half_life).collect();
        let half_life = (!self.half_life.is_empty()).then(|| half_lives.join(", or ")).into_iter();
        let shares = self.set_shares.iter().map(|text| format!("shares {text}"));
        let weights = self.weights.iter().map(|text| format!("weights {text}"));
        half_life.chain(shares).chain(weights).chain(self.without_job.iter().map(|id| format!("no job {id}"))).collect()
    }

    /// In seconds, each once.
    fn half_lives(&self) -> Result<Vec<i64>> {
        let mut half_lives = Vec::new();
        for text in &self.half_life {
            let seconds = parse_duration(text).map_err(|error| error.at("--half-life"))?;
            half_lives.extend(Some(seconds).filter(|seconds| !half_lives.contains(seconds)));
        }
        if half_lives.len() > MOST_HALF_LIVES {
            return Err(Error::new(format!("--half-life takes at most {MOST_HALF_LIVES} values")));
        }
        Ok(half_lives)
    }

    pub fn apply(&self, data: ClusterData) -> Result<ClusterData> {
        if self.half_lives()?.len() > 1 {
            return Err(Error::new("--half-life takes one value here").hint("`sfair backtest` compares several"));
        }
        Ok(self.apply_each(data)?.remove(0))
    }

    /// The changed cluster, once for each half-life that was asked for. The list is never empty.
    pub fn apply_each(&self, mut data: ClusterData) -> Result<Vec<ClusterData>> {
        let half_lives = self.half_lives()?;
        for text in &self.set_shares {
            set_shares(&mut data, text).map_err(|error| error.at("--set-shares"))?;
        }
        for text in &self.weights {
            set_weights(&mut data, text).map_err(|error| error.at("--weights"))?;
        }
        for id in &self.without_job {
            data.drop_job(id).map_err(|error| error.at("--without-job"))?;
        }
        let mut variants = vec![data; half_lives.len().max(1)];
        variants.iter_mut().zip(half_lives).for_each(|(data, seconds)| data.set_half_life(seconds));
        Ok(variants)
    }
}

pub fn set_shares(data: &mut ClusterData, text: &str) -> Result<()> {
    let shares = |count: &str| match count.parse::<u32>() {
        Ok(count) => Some(Shares::from_slurm(count.into())),
        Err(_) => count.eq_ignore_ascii_case("parent").then_some(Shares::Parent),
    };
    let (name, shares) =
        text.rsplit_once('=').and_then(|(name, count)| Some((name, shares(count.trim())?))).ok_or_else(|| {
            Error::new(format!("'{text}' does not give shares"))
                .hint("write ACCOUNT=N or USER@ACCOUNT=N, where N is a whole number from 0 up, or `parent`")
        })?;
    let is_too_many = shares.count().is_some_and(|count| i64::from(count) > MOST_SHARES);
    terminal::notes(is_too_many.then(|| format!("--set-shares: Slurm itself takes at most {MOST_SHARES} shares")));
    data.set_shares(name.trim(), shares)
}

pub fn set_weights(data: &mut ClusterData, text: &str) -> Result<()> {
    // A typed GRES has a colon of its own.
    let (partition, weights) = text
        .split_once(':')
        .filter(|(name, _)| !name.contains(['=', '/']))
        .ok_or_else(|| Error::new(format!("'{text}' names no partition")).hint("write PARTITION:CPU=1,GRES/gpu=8"))?;
    let weights = Weights::parse(weights.trim_matches('"'))?;
    if let Some(name) = weights.0.keys().find(|name| !name.contains('/') && !PLAIN_TRES.contains(&name.as_str())) {
        return Err(Error::unknown("TRES", name, PLAIN_TRES.into_iter().chain([tres::GPU])));
    }
    let sizes = &data.cluster.sizes;
    let is_absent = |name: &&Text| !sizes.is_empty() && sizes.iter().all(|size| size.tres.count(name) == 0);
    let absent = weights.0.keys().filter(|name| name.contains('/')).filter(is_absent);
    terminal::notes(absent.map(|name| format!("--weights: {} has never registered any {name}", data.cluster.name)));
    data.set_weights(partition.trim(), &weights)
}
