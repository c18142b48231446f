//! What the site's own setup changes about findings.

use super::Context;
use crate::audit::policy_checks::words::quoted;
use crate::engine::data::ClusterData;
use crate::model::finding::Finding;

/// The findings that are open, and those that the config file accepts. In a store of several clusters, their commands
/// name the cluster, without which they would not run.
pub fn open_and_accepted(
    context: &Context,
    data: &ClusterData,
    mut findings: Vec<Finding>,
) -> (Vec<Finding>, Vec<Finding>) {
    let name = &data.cluster.name;
    if data.store.cluster_names().count() > 1 {
        let commands = findings.iter_mut().filter_map(|finding| finding.command.as_mut());
        commands
            .filter(|command| command.starts_with("sfair "))
            .for_each(|command| *command += &format!(" --cluster {}", quoted(name)));
    }
    let own = context.config.cluster(name).into_iter().flat_map(|cluster| &cluster.accepted_findings);
    let accepted: Vec<&String> = context.config.accepted_findings.iter().chain(own).collect();
    findings.into_iter().partition(|finding| !accepted.iter().any(|key| finding.is_under(key)))
}
