//! Utilisation over the part of a window for which both the cluster's size and all of its jobs are known.

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::coverage;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::usage::{self, ALWAYS_SUMMED, Key, Question, utilisation};

pub struct KnownPart {
    /// In order, and apart.
    pub windows: Vec<Window>,
    /// The CPU and GPU seconds that were held in them, by partition.
    held: HashMap<Text, [f64; 2]>,
}

/// The times within `window` for which the size is unknown, or jobs are missing.
pub fn unknown_times(cluster: &Cluster, history: StoredHistory, window: Window) -> Vec<Window> {
    let purged = history.is_purged.then(|| Window::new(Time::DAWN, history.start));
    let missing = purged.into_iter().chain(cluster.holes.iter().copied()).map(|missing| missing.clip(window));
    Window::union(cluster.unsized_within(window).chain(missing).filter(|time| time.seconds() > 0).collect())
}

impl KnownPart {
    /// `None` if all of `window` is known, or none of it.
    pub fn new(data: &ClusterData, history: StoredHistory, window: Window) -> Result<Option<Self>> {
        let unknown = unknown_times(&data.cluster, history, window);
        let mut windows = coverage::without(&[window], &unknown);
        windows.retain(|&known| data.cluster.known_capacity_seconds(ALWAYS_SUMMED[0], known).is_some());
        if unknown.is_empty() || windows.is_empty() {
            return Ok(None);
        }
        let mut held = HashMap::<Text, [f64; 2]>::default();
        for &window in &windows {
            let question = Question {
                window,
                by: vec![Key::Partition],
                only: Vec::new(),
                tree: false,
                depth: None,
                extra_tres: Vec::new(),
            };
            for group in usage::usage(data, &question)? {
                let sums = held.entry(group.names[0].clone()).or_default();
                *sums = [sums[0] + group.seconds[0], sums[1] + group.seconds[1]];
            }
        }
        Ok(Some(Self { windows, held }))
    }

    /// As a part of what the cluster or one partition could deliver. `tres` is 0 for CPUs and 1 for GPUs.
    pub fn utilisation(&self, cluster: &Cluster, partition: Option<&str>, tres: usize) -> Option<f64> {
        let capacity = |&window: &Window| match partition {
            Some(partition) => utilisation::partition_seconds(cluster, partition, ALWAYS_SUMMED[tres], window),
            None => Some(cluster.capacity_seconds(ALWAYS_SUMMED[tres], window)),
        };
        let capacity = self.windows.iter().map(capacity).sum::<Option<f64>>().filter(|&seconds| seconds > 0.0)?;
        let own = self.held.iter().filter(|(name, _)| partition.is_none_or(|partition| *name == partition));
        Some(own.fold(0.0, |sum, (_, held)| sum + held[tres]) / capacity)
    }
}
