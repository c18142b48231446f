//! What one job used, and what it should ask for next time.

use super::EfficiencySums;
use super::advice::Advice;
use super::run::MeasuredRun;
use crate::engine::charged::Charger;
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::model::error::Result;
use crate::model::run::Run;
use crate::model::time::Window;

/// A job, or all the tasks of an array.
pub struct JobEfficiency {
    /// As it was asked for.
    pub id: String,
    pub last: Run,
    /// Those that held resources for a second or more.
    pub runs: Vec<MeasuredRun>,
    pub sums: EfficiencySums,
    /// Some of it still runs or waits, and may need more than any run so far.
    pub is_open: bool,
    /// `None` without runs, and for the parts of a heterogeneous job, which each have a request of their own.
    pub advice: Option<Advice>,
}

impl JobEfficiency {
    pub fn new(data: &ClusterData, id: &str) -> Result<Self> {
        let mut all = job::find(data, id)?;
        let last = all[all.len() - 1].clone();
        // Once ids have wrapped around, someone else's job can have had this one.
        all.retain(|run| run.user == last.user);
        all.sort_by_key(|run| run.array_task_id);
        let (cluster, charger) = (&data.cluster, Charger::new(data.view()?, &data.overrides));
        let (mut runs, mut sums) = (Vec::new(), EfficiencySums::default());
        for run in &all {
            charger.each::<Run>([run], Window::ALWAYS, |charged| {
                let measured = MeasuredRun::new(run, charged, cluster);
                sums.add(charged, &measured.used, measured.seconds);
                runs.push(measured);
            });
        }
        let is_open = all.iter().any(|run| run.end.is_none());
        let is_mixed = runs.windows(2).any(|pair| pair[0].run.het_offset != pair[1].run.het_offset);
        let advice = if is_mixed { None } else { Advice::new(cluster, &runs, is_open) };
        Ok(Self { id: id.trim().to_owned(), last, runs, sums, is_open, advice })
    }

    /// The highest of a figure over the runs that have it.
    pub fn highest(&self, figure: impl Fn(&MeasuredRun) -> Option<f64>) -> Option<f64> {
        self.runs.iter().filter_map(figure).reduce(f64::max)
    }
}
