//! Edits to a cluster's settings, shares and jobs, which hold for all of its history.

use std::collections::BTreeSet;

use super::charged::Overrides;
use super::data::ClusterData;
use super::{job, subject};
use crate::model::Text;
use crate::model::association::Shares;
use crate::model::error::{Error, Result};
use crate::model::settings::Weights;
use crate::model::time::{Time, Window};
use crate::policy::formula::Formula;

/// Far above any real weight, and so far below the largest float that no sum of charges can overflow.
const MOST_WEIGHT: f64 = 1e100;

impl ClusterData {
    /// What the reader should know of the edits' reach at `at`.
    pub fn what_if_notes(&self, at: Time, formulas: &[Formula]) -> Vec<String> {
        let (cluster, Overrides { has_half_life, repriced, dropped_runs }) = (&self.cluster, &self.overrides);
        let changes_usage = *has_half_life || !repriced.is_empty() || !dropped_runs.is_empty();
        let reading = cluster.reading_at(at).filter(|_| changes_usage).map(|reading| {
            let taken = reading.at.spoken(cluster.zone);
            format!("usage up to {taken} is the scheduler's own figure, so the what-if applies only from then on")
        });
        let capacity = (formulas.iter().any(|formula| formula.needs().capacity) && !repriced.is_empty())
            .then(|| "the cluster's capacity keeps the billing that Slurm recorded under the real weights".into());
        let pbs = (cluster.settings.at(at).pbs.is_some() && !repriced.is_empty())
            .then(|| "PBS charges its fairshare_usage_res, so other weights leave its usage as it is".into());
        [reading, capacity, pbs].into_iter().flatten().collect()
    }

    /// Seconds; 0 turns decay off.
    pub fn set_half_life(&mut self, half_life: i64) {
        self.cluster.settings.values_mut().for_each(|settings| settings.half_life = half_life);
        self.overrides.has_half_life = true;
    }

    /// `name` is an account, or `USER@ACCOUNT`.
    pub fn set_shares(&mut self, name: &str, shares: Shares) -> Result<()> {
        for assoc in subject::ever_named(&self.cluster, name)? {
            self.cluster.roster.set_shares(assoc, shares);
        }
        Ok(())
    }

    pub fn set_weights(&mut self, partition: &str, weights: &Weights) -> Result<()> {
        if let Some((tres, _)) = weights.0.iter().find(|&(_, &weight)| weight > MOST_WEIGHT) {
            return Err(Error::new(format!("the weight of {tres} is so large that usage could overflow"))
                .hint(format!("a weight can be at most {MOST_WEIGHT:e}")));
        }
        let partition = self.partition_named(partition)?;
        for settings in self.cluster.settings.values_mut() {
            settings.partitions.entry(partition.clone()).or_default().billing_weights = weights.clone();
        }
        self.overrides.repriced.insert(partition);
        Ok(())
    }

    /// An array's id drops all of its tasks.
    pub fn drop_job(&mut self, id: &str) -> Result<()> {
        let runs = job::find(self, id)?;
        self.overrides.dropped_runs.extend(runs.iter().filter_map(|run| Some((run.job_id, run.start?))));
        Ok(())
    }

    /// Without a slurm.conf, only the jobs tell which partitions there are.
    fn partition_named(&self, name: &str) -> Result<Text> {
        let eras = self.cluster.settings.rows();
        let mut known: BTreeSet<Text> = eras.iter().flat_map(|era| era.value.partitions.keys().cloned()).collect();
        if !known.contains(name) {
            let seen = self.fold(Window::ALWAYS, BTreeSet::<Text>::new, |seen, run| {
                let partition = run.fields.partition();
                if !seen.contains(partition) {
                    seen.insert(partition.into());
                }
            })?;
            known.extend(seen.into_iter().flatten());
        }
        known.get(name).cloned().ok_or_else(|| Error::unknown("partition", name, &known))
    }
}
