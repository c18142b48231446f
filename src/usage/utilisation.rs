//! Usage as a part of what the cluster, or one partition, could deliver.

use super::{Key, Question, UsageGroup};
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::model::time::{DAY, Time, Window};
use crate::model::tres::{BILLING, CPU};
use crate::policy::billing;

/// Fractions, in the order of `UsageGroup::seconds`. Each is `None` where the size is unknown, or is 0.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Utilisation {
    pub of_cluster: Vec<Option<f64>>,
    /// Empty unless each group is of one partition.
    pub of_partition: Vec<Option<f64>>,
}

/// Whether each of the question's groups has the runs of only one partition.
pub fn is_by_partition(question: &Question) -> bool {
    question.by.contains(&Key::Partition) || only_partition(question).is_some()
}

fn only_partition(question: &Question) -> Option<&str> {
    let (_, names) = question.only.iter().find(|(key, names)| *key == Key::Partition && names.len() == 1)?;
    Some(&names[0])
}

fn partition_of<'a>(question: &'a Question, group: &'a UsageGroup) -> Option<&'a str> {
    let place = question.by.iter().position(|key| *key == Key::Partition);
    place.map(|place| group.names[place].as_str()).or_else(|| only_partition(question))
}

impl Utilisation {
    pub fn new(cluster: &Cluster, question: &Question, group: &UsageGroup) -> Self {
        let window = group.window.clip(Window::new(Time::DAWN, cluster.as_of));
        let mut utilisation = Self::default();
        for (tres, used) in question.tres().into_iter().zip(&group.seconds) {
            let part = |capacity: Option<f64>| capacity.map(|capacity| used / capacity);
            utilisation.of_cluster.push(part(cluster.known_capacity_seconds(tres, window)));
            if let Some(partition) = partition_of(question, group) {
                utilisation.of_partition.push(part(partition_seconds(cluster, partition, tres, window)));
            }
        }
        utilisation
    }
}

/// Why some of the figures for `groups` are unknown.
pub fn notes(cluster: &Cluster, question: &Question, groups: &[(UsageGroup, Utilisation)]) -> Vec<String> {
    if cluster.sizes.is_empty() {
        return vec![format!(
            "{}; it comes with `sfair pull` or `sfair import dump`",
            cluster.why_unsized(Time::NEVER)
        )];
    }
    let (mut unsized_until, mut partitions) = (None, Vec::new());
    for (group, utilisation) in groups {
        if utilisation.of_cluster[0].is_none() {
            unsized_until = unsized_until.max(Some(group.window.to));
        } else if utilisation.of_partition.first() == Some(&None) {
            partitions.extend(partition_of(question, group));
        }
    }
    partitions.sort_unstable();
    partitions.dedup();
    let of_cluster = unsized_until
        .map(|until| format!("utilisation is left out where it is unknown: {}", cluster.why_unsized(until)));
    let of_partitions = (!partitions.is_empty()).then(|| {
        format!(
            "the utilisation of partition {} is unknown, since no slurm.conf in the store gives its nodes for all of \
             that time",
            partitions.join(", ")
        )
    });
    of_cluster.into_iter().chain(of_partitions).collect()
}

/// The TRES-seconds that a partition's nodes could deliver within `window`, down nodes included.
pub fn partition_seconds(cluster: &Cluster, partition: &str, tres: &str, window: Window) -> Option<f64> {
    cluster.known_capacity_seconds(CPU, window)?;
    let eras = cluster.settings.rows();
    let mut seconds = 0.0;
    for (held, cpus) in cluster.capacity(CPU) {
        for (era, row) in eras.iter().enumerate() {
            let from = if era == 0 { Time::DAWN } else { row.valid_from };
            let until = eras.get(era + 1).map_or(Time::NEVER, |next| next.valid_from);
            let stretch = held.clip(window).clip(Window::new(from, until));
            if stretch.seconds() > 0 {
                // New nodes run jobs before the next pull sees them in slurm.conf, so the next settings can be the ones.
                let era = (era..eras.len()).take(2).find(|&era| cpus_when_seen(cluster, era) == Some(cpus))?;
                seconds += stretch.seconds() as f64 * partition_size(&eras[era].value, partition, tres)?;
            }
        }
    }
    (seconds > 0.0).then_some(seconds)
}

/// The cluster's CPUs at a time when one era's settings were current. slurm.conf has no history, so it says nothing
/// of a time when the cluster had another size.
fn cpus_when_seen(cluster: &Cluster, era: usize) -> Option<f64> {
    let eras = cluster.settings.rows();
    let seen = match eras.get(1) {
        _ if era > 0 => eras[era].valid_from,
        // The first settings have no date. They were still current at the nightly pull before the one that saw others.
        Some(second) => second.valid_from - 2 * DAY,
        None => cluster.as_of,
    };
    let first = cluster.sizes.first()?.start;
    cluster.capacity(CPU).take_while(|(held, _)| held.from <= seen.max(first)).last().map(|(_, cpus)| cpus)
}

fn partition_size(settings: &Settings, name: &str, tres: &str) -> Option<f64> {
    let mut partitions = settings.partitions.iter();
    let partition = settings.partitions.get(name);
    let partition = partition.or_else(|| Some(partitions.find(|(known, _)| known.eq_ignore_ascii_case(name))?.1));
    let partition = partition.filter(|partition| !partition.size.is_empty())?;
    Some(match tres {
        BILLING => billing::weighted(&partition.size, &partition.billing_weights, settings),
        _ => partition.size.count(tres) as f64,
    })
}
