//! Which of a partition's nodes a job's options leave to it.

use std::collections::BTreeSet;

use super::Controller;
use super::access::Refusal;
use crate::model::hostlist;
use crate::model::request::{NodeNeeds, Request};
use crate::model::settings::{NodeKind, Partition};
use crate::model::tres::CPU;

/// Parentheses nest no deeper in a constraint that Slurm takes.
const DEEPEST: usize = 2;

fn names(kind: &NodeKind) -> Vec<String> {
    hostlist::expand(&kind.names).unwrap_or_default()
}

/// Whether the partition's nodes are known by name, and with their features and layout.
pub fn are_named(partition: &Partition) -> bool {
    partition.nodes.first().is_some_and(|kind| !kind.names.is_empty())
}

impl Controller<'_> {
    /// The nodes that the job may use, each with the CPUs that it may use there.
    pub(super) fn candidates(&self, request: &Request, partition: &Partition) -> Result<Vec<NodeKind>, Refusal> {
        let needs = &request.node_needs;
        if !are_named(partition) || *needs == NodeNeeds::default() {
            return Ok(partition.nodes.clone());
        }
        self.check_names(needs)?;
        let listed = needs.required.len() as i64;
        // The job gets only listed nodes if it can take no more, and all of them unless it takes fewer.
        let most = request.most_nodes.unwrap_or(i64::MAX).min(request.spread_tasks().unwrap_or(i64::MAX));
        let is_spread = request.tasks.is_some() || request.nodes > Some(listed);
        let (is_confined, takes_all) = (listed > 0 && (most <= listed || !is_spread), most >= listed);
        let (mut kinds, mut found) = (Vec::new(), 0);
        for kind in &partition.nodes {
            let own = names(kind);
            let among = |set: &BTreeSet<String>| own.iter().filter(|name| set.contains(*name)).count() as i64;
            let (required, is_suited) = (among(&needs.required), suits(kind, needs) && self.has_features(kind, needs));
            found += required;
            let count = if is_confined { required } else { kind.count - among(&needs.excluded) };
            if !is_suited && required > 0 && takes_all {
                return Err(Refusal::NoSuitedNode);
            }
            if is_suited && count > 0 {
                let mut kind = NodeKind { count, ..kind.clone() };
                let threads = needs.threads_per_core.unwrap_or(i64::MAX).min(kind.cpus_per_core);
                kind.tres.0.insert(CPU.into(), kind.tres.count(CPU) / kind.cpus_per_core.max(1) * threads);
                kinds.push(kind);
            }
        }
        match kinds {
            _ if found < listed => Err(Refusal::NodeNotInPartition),
            kinds if kinds.is_empty() => Err(Refusal::NoSuitedNode),
            kinds => Ok(kinds),
        }
    }

    /// sbatch refuses a node or a feature that the cluster does not have, even where the job could do without it.
    fn check_names(&self, needs: &NodeNeeds) -> Result<(), Refusal> {
        let partitions = || self.settings.partitions.values();
        if partitions()
            .any(|partition| !are_named(partition) && partition.size.count(CPU) != 0 || partition.size.is_empty())
        {
            return Ok(());
        }
        let kinds = || partitions().flat_map(|partition| &partition.nodes);
        let is_feature = |name: &str| kinds().any(|kind| kind.features.split(',').any(|own| own == name));
        let named =
            needs.constraint.split(['&', '|', ',', '(', ')', '[', ']']).filter_map(|term| term.split('*').next());
        if !self.has_changing_features() && !named.filter(|name| !name.is_empty()).all(is_feature) {
            return Err(Refusal::UnknownFeature);
        }
        if needs.excluded.is_empty() {
            return Ok(());
        }
        let spare = hostlist::expand(&self.settings.rules.spare_nodes).unwrap_or_default();
        let nodes: BTreeSet<String> = kinds().flat_map(names).chain(spare).collect();
        if needs.excluded.is_subset(&nodes) { Ok(()) } else { Err(Refusal::UnknownNode) }
    }

    fn has_changing_features(&self) -> bool {
        self.settings.rules.not_applied.contains("NodeFeaturesPlugins")
    }

    /// Whether sfair can tell which nodes meet the constraint. One with brackets or counts is about sets of nodes.
    pub fn can_match(&self, constraint: &str) -> bool {
        constraint.is_empty() || !(constraint.contains(['[', '*']) || self.has_changing_features())
    }

    fn has_features(&self, kind: &NodeKind, needs: &NodeNeeds) -> bool {
        !self.can_match(&needs.constraint) || meets(kind, &needs.constraint)
    }
}

/// Whether the nodes have the features that `constraint` asks for. Any do if it has brackets or counts.
pub fn meets(kind: &NodeKind, constraint: &str) -> bool {
    constraint.is_empty() || constraint.contains(['[', '*']) || matches(constraint, &kind.features)
}

fn suits(kind: &NodeKind, needs: &NodeNeeds) -> bool {
    let pairs = [
        (needs.tmp_disk, kind.tmp_disk),
        (needs.cpus, kind.tres.count(CPU)),
        (needs.sockets, kind.sockets),
        (needs.cores_per_socket, kind.cores_per_socket),
        (needs.threads_per_core, kind.threads_per_core),
    ];
    pairs.into_iter().all(|(needed, has)| needed <= Some(has))
}

/// Slurm takes `&` and `|` from left to right, with no precedence. A constraint that is malformed matches nothing.
fn matches(constraint: &str, features: &str) -> bool {
    // For each open parenthesis: the value so far, and whether the next term is an alternative to it.
    let mut levels = vec![(true, false)];
    let mut closed = None;
    for piece in format!("{constraint})").split_inclusive(['&', ',', '|', '(', ')']) {
        let (name, mark) = piece.split_at(piece.len() - 1);
        if mark == "(" && name.is_empty() && closed.is_none() && levels.len() <= DEEPEST {
            levels.push((true, false));
            continue;
        }
        let term = match (closed.take(), name) {
            (Some(value), "") if mark != "(" => value,
            (None, name) if mark != "(" && !name.is_empty() => features.split(',').any(|own| own == name),
            _ => return false,
        };
        let Some((so_far, is_alternative)) = levels.pop() else { return false };
        let value = if is_alternative { so_far || term } else { so_far && term };
        if mark == ")" { closed = Some(value) } else { levels.push((value, mark == "|")) }
    }
    levels.is_empty() && closed == Some(true)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_constraint_is_read_from_left_to_right() {
        for constraint in ["a", "a&b", "a,b", "c|a", "a|c&b", "a|(c&d)", "(c|a)&(b|d)"] {
            assert!(matches(constraint, "a,b"), "{constraint}");
        }
        for constraint in ["c", "a&c", "a|b&c", "a&", "(a", "a)", "a)|b", "a(b)"] {
            assert!(!matches(constraint, "a,b"), "{constraint}");
        }
    }
}
