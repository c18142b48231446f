//! How long each account's jobs waited, once nothing but the queue held them back.

use foldhash::HashMap;
use polars::prelude::{ChunkQuantile, QuantileMethod, UInt32Chunked};

use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::run_fields::RunFields;
use crate::model::time::Window;
use crate::store::scan::StoredRun;

/// Seconds, over the runs that started within the window.
#[derive(Debug, Clone, PartialEq)]
pub struct Waits {
    pub runs: usize,
    pub median: i64,
    pub ninetieth: i64,
}

impl Waits {
    /// `None` without any wait.
    pub fn of(seconds: Vec<u32>) -> Option<Self> {
        let waits = UInt32Chunked::from_vec("wait".into(), seconds);
        // The shortest wait that this part of the runs did not exceed.
        let within = |part| Some(waits.quantile(part, QuantileMethod::Equiprobable).ok()?? as i64);
        Some(Self { runs: waits.len(), median: within(0.5)?, ninetieth: within(0.9)? })
    }
}

pub fn waits(data: &ClusterData, window: Window) -> Result<HashMap<Text, Waits>> {
    let view = data.view()?;
    let gather = |waits: &mut HashMap<Text, Vec<u32>>, run: &StoredRun| {
        let has_started =
            run.start().is_some_and(|start| (window.from..window.to).contains(&start)) && view.has_run(run);
        if let Some(wait) = view.wait(run).filter(|wait| has_started && wait.from <= wait.to) {
            waits.entry(view.account(run).into()).or_default().extend(u32::try_from(wait.seconds()));
        }
    };
    let parts = data.fold_rows(window, HashMap::default, gather)?;
    let mut all = HashMap::<Text, Vec<u32>>::default();
    parts.into_iter().flatten().for_each(|(account, waits)| all.entry(account).or_default().extend(waits));
    Ok(all.into_iter().filter_map(|(account, seconds)| Some((account, Waits::of(seconds)?))).collect())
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
    fn the_reports_percentiles_are_those_of_the_queue() {
        let mut random = fastrand::Rng::with_seed(1);
        for runs in 0..300 {
            let mut seconds: Vec<u32> = (0..runs).map(|_| random.u32(..100_000)).collect();
            let waits = super::Waits::of(seconds.clone());
            let expected =
                [50, 90].map(|percent| crate::engine::queue::jobs::percentile(&mut seconds, percent).map(i64::from));
            assert_eq!([waits.as_ref().map(|it| it.median), waits.map(|it| it.ninetieth)], expected, "{runs} runs");
        }
    }

    #[test]
    fn correlation_depends_on_order_alone() {
        assert_eq!(super::rank_correlation(&[(0.1, 900.0), (0.5, 30.0), (0.9, 29.0)]), Some(-1.0));
        assert_eq!(super::rank_correlation(&[(1.0, 1.0), (2.0, 3.0), (3.0, 2.0)]), Some(0.5));
        assert_eq!(super::rank_correlation(&[(0.1, 0.0), (0.5, 0.0)]), None);
    }
}
