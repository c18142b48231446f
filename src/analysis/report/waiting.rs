//! How long each account's jobs waited, once nothing but the queue held them back.

use foldhash::HashMap;

use crate::analysis::data::Data;
use crate::analysis::pbs::Entities;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::run::{Resizes, Run, resumed_at};
use crate::model::time::Window;

/// Seconds, over the runs that started within the window.
#[derive(Debug, Clone, PartialEq)]
pub struct Waits {
    pub runs: usize,
    pub median: i64,
    pub ninetieth: i64,
}

pub fn waits(data: &Data, window: Window) -> Result<HashMap<Text, Waits>> {
    let cluster = &data.cluster;
    let (resizes, entities) = (data.store.resizes(&cluster.name)?, Entities::of(cluster));
    let mut columns = vec!["account", "submit", "eligible", "start", "end"];
    if !resizes.is_empty() {
        columns.push("job_id");
    }
    if entities.is_some() {
        columns.extend(["group", "user", "partition"]);
    }
    let gather = |waits: &mut HashMap<Text, Vec<i64>>, run: &Run| {
        let Some(wait) = wait(run, window, &resizes) else { return };
        // In a tree from `resource_group`, a job's own account says nothing of its place.
        let payer = entities.as_ref().and_then(|entities| entities.payer(&run.owner()));
        let account: &str = payer.map_or(&run.account, |node| &cluster.roster.histories()[node].last().value.account);
        waits.entry(account.into()).or_default().push(wait);
    };
    let parts = data.store.fold_runs(&cluster.name, window, &columns, HashMap::default, gather)?;
    let mut all = HashMap::<Text, Vec<i64>>::default();
    parts.into_iter().flatten().for_each(|(account, waits)| all.entry(account).or_default().extend(waits));
    let summary = |(account, mut waits): (Text, Vec<i64>)| {
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
        (account, Waits { runs: waits.len(), median: percentile(50), ninetieth: percentile(90) })
    };
    Ok(all.into_iter().map(summary).collect())
}

/// `None` unless the run started within `window`, and from the queue rather than from a resize.
fn wait(run: &Run, window: Window, resizes: &Resizes) -> Option<i64> {
    let start = run.start.filter(|start| (window.from..window.to).contains(start) && run.end != run.start)?;
    let ready = run.eligible.or(run.submit).filter(|&ready| ready <= start)?;
    resumed_at(resizes, Some(run.job_id), run.submit, start).is_none().then(|| start - ready)
}

/// Spearman's rank correlation, from -1 to 1; `None` where one side does not vary.
pub fn rank_correlation(pairs: &[(f64, f64)]) -> Option<f64> {
    let ranks = |value: fn(&(f64, f64)) -> f64| -> Vec<f64> {
        let mut sorted: Vec<f64> = pairs.iter().map(value).collect();
        sorted.sort_by(f64::total_cmp);
        // Centred on 0, with equal values sharing their mean rank.
        let rank = |x: f64| {
            (sorted.partition_point(|&y| y < x) + sorted.partition_point(|&y| y <= x)) as f64 - pairs.len() as f64
        };
        pairs.iter().map(value).map(rank).collect()
    };
    let (x, y) = (ranks(|pair| pair.0), ranks(|pair| pair.1));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    Some(dot(&x, &y) / (dot(&x, &x) * dot(&y, &y)).sqrt()).filter(|correlation| correlation.is_finite())
}

#[cfg(test)]
mod tests {
    #[test]
    fn correlation_depends_on_order_alone() {
        assert_eq!(super::rank_correlation(&[(0.1, 900.0), (0.5, 30.0), (0.9, 29.0)]), Some(-1.0));
        assert_eq!(super::rank_correlation(&[(1.0, 1.0), (2.0, 3.0), (3.0, 2.0)]), Some(0.5));
        assert_eq!(super::rank_correlation(&[(0.1, 0.0), (0.5, 0.0)]), None);
    }
}
