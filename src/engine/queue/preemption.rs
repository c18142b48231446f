//! Whose jobs may preempt whose.

use crate::model::cluster::Cluster;
use crate::model::settings::{PreemptMode, PreemptType, Settings};
use crate::policy::scheduler::input::Class;

/// One for each partition or for each QOS, with its name. There are none without preemption.
pub fn classes<'a>(cluster: &'a Cluster, settings: &'a Settings) -> Vec<(&'a str, Class)> {
    let (Some(kind), usual) = (settings.rules.preempt_type, settings.rules.preempt_mode) else { return Vec::new() };
    let class =
        |rank, mode: Option<PreemptMode>| Class { rank, mode: mode.unwrap_or(usual), victims: Vec::new(), level: 0 };
    let mut classes = Vec::new();
    if kind == PreemptType::Tier {
        for (name, partition) in &settings.partitions {
            classes.push((name.as_str(), class(partition.rules.tier.unwrap_or(1), partition.rules.preempt_mode)));
        }
    } else {
        // The change log is not read for these two attributes, so only the latest state has them for sure.
        for (name, qos) in cluster.qos.iter().map(|(name, history)| (name, &history.last().value)) {
            let mode = PreemptMode::parse(&qos.preempt_mode).ok().filter(|_| !qos.preempt_mode.is_empty());
            classes.push((name.as_str(), class(qos.priority.unwrap_or(0), mode)));
        }
    }
    for own in 0..classes.len() {
        let may_preempt = |&other: &usize| match kind {
            _ if classes[other].1.mode == PreemptMode::Off => false,
            PreemptType::Tier => classes[other].1.rank < classes[own].1.rank,
            PreemptType::Qos => {
                cluster.qos[classes[own].0].last().value.preempt.split(',').any(|name| name == classes[other].0)
            }
        };
        classes[own].1.victims = (0..classes.len()).filter(may_preempt).collect();
    }
    if kind == PreemptType::Qos {
        set_levels(&mut classes);
    }
    classes
}

/// Slurm puts a job ahead of any that it may preempt. That is no order of all jobs, so a QOS that neither preempts
/// nor is preempted is ranked with `normal`, or else with the highest.
fn set_levels(classes: &mut [(&str, Class)]) {
    // The rounds are counted, since a faulty list can form a circle.
    for _ in 0..classes.len() {
        for own in 0..classes.len() {
            let below = classes[own].1.victims.iter().filter(|&&victim| victim != own);
            classes[own].1.level = below.map(|&victim| classes[victim].1.level + 1).max().unwrap_or(0);
        }
    }
    let is_involved =
        |own: usize| classes[own].1.level > 0 || classes.iter().any(|(_, class)| class.victims.contains(&own));
    let (involved, others): (Vec<usize>, Vec<usize>) = (0..classes.len()).partition(|&own| is_involved(own));
    let usual =
        involved.into_iter().map(|own| (classes[own].0 == "normal", classes[own].1.level)).max().unwrap_or_default();
    others.into_iter().for_each(|own| classes[own].1.level = usual.1);
}
