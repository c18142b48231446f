//! A partition's nodes, from slurm.conf's node lines.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::amounts;
use super::slurm_conf::{Line, value, with_defaults};
use crate::model::hostlist;
use crate::model::settings::NodeKind;
use crate::model::tres::{CPU, MEM, NODE, Tres};

/// The nodes and node sets that one configuration defines.
#[derive(Default)]
pub struct Nodes {
    definitions: Vec<Definition>,
    by_name: HashMap<String, usize>,
    sets: HashMap<String, Vec<String>>,
}

/// What each node of one `NodeName` line has.
struct Definition {
    /// As `scontrol` counts it, with only the GRES that accounting tracks.
    size: Tres,
    /// What jobs can have of it; `None` if a GRES cannot be read.
    usable: Option<Tres>,
    features: String,
}

impl Nodes {
    pub fn new(lines: &[Line]) -> Self {
        let tracked = lines.iter().filter_map(|line| value(line, &["accountingstoragetres"])).next_back();
        let tracked = tracked.unwrap_or_default().to_lowercase();
        let mut nodes = Self::default();
        for (list, line) in with_defaults(lines, "nodename") {
            let names = hostlist::expand(list).unwrap_or_default();
            nodes.by_name.extend(names.into_iter().map(|name| (name, nodes.definitions.len())));
            nodes.definitions.push(Definition::new(&line, &tracked));
        }
        for line in lines.iter().filter(|line| line[0].key == "nodeset") {
            let mut members = value(line, &["nodes"]).and_then(|list| nodes.names(list)).unwrap_or_default();
            if let Some(wanted) = value(line, &["feature"]) {
                let has_it =
                    |place: usize| nodes.definitions[place].features.split(',').any(|feature| feature == wanted);
                members.extend(nodes.by_name.iter().filter(|(_, at)| has_it(**at)).map(|(name, _)| name.clone()));
            }
            nodes.sets.insert(line[0].value.clone(), members.into_iter().collect());
        }
        nodes
    }

    fn names(&self, list: &str) -> Option<BTreeSet<String>> {
        if list.eq_ignore_ascii_case("all") {
            return Some(self.by_name.keys().cloned().collect());
        }
        let members = |name: String| self.sets.get(&name).cloned().unwrap_or_else(|| vec![name]);
        Some(hostlist::expand(list)?.into_iter().flat_map(members).collect())
    }

    /// `None` if any node of `list` is not defined here.
    fn definitions_of(&self, list: &str) -> Option<Vec<&Definition>> {
        self.names(list)?.iter().map(|name| Some(&self.definitions[*self.by_name.get(name)?])).collect()
    }

    /// The sum over the nodes of `list`; empty if they are not all known.
    pub fn size(&self, list: &str) -> Tres {
        let mut size = Tres::default();
        for node in self.definitions_of(list).unwrap_or_default() {
            node.size.iter().for_each(|(tres, count)| size.add(tres, count));
        }
        size
    }

    /// The nodes of `list`, with at most `most_cpus` of each; empty if they are not all known.
    pub fn kinds(&self, list: &str, most_cpus: Option<i64>) -> Vec<NodeKind> {
        let mut counts = BTreeMap::<_, i64>::new();
        for node in self.definitions_of(list).unwrap_or_default() {
            let Some(mut tres) = node.usable.clone() else { return Vec::new() };
            tres.0.insert(CPU.into(), tres.count(CPU).min(most_cpus.unwrap_or(i64::MAX)));
            *counts.entry(tres.0).or_default() += 1;
        }
        counts.into_iter().map(|(tres, count)| NodeKind { count, tres: Tres(tres) }).collect()
    }
}

impl Definition {
    fn new(line: &Line, tracked: &str) -> Self {
        let number = |keys: &[&str]| value(line, keys).and_then(|text| text.parse::<u32>().ok()).map(i64::from);
        let boards = number(&["socketsperboard"]).map(|each| each.saturating_mul(number(&["boards"]).unwrap_or(1)));
        let layout = [boards.or(number(&["sockets"])), number(&["corespersocket"]), number(&["threadspercore"])];
        let [sockets, cores, threads] = layout.map(|count| count.unwrap_or(1));
        let cores = sockets.saturating_mul(cores);
        let cpus = number(&["cpus", "procs"]).unwrap_or(cores.saturating_mul(threads));
        let memory = number(&["realmemory"]).unwrap_or(1);

        let (mut usable, mut is_read) = (Tres::default(), true);
        for entry in value(line, &["gres"]).unwrap_or_default().split(',').filter(|entry| !entry.is_empty()) {
            match amounts::counted("gres", &entry.replace(":no_consume", "")) {
                Ok((name, count)) => usable.add_typed(&name, count),
                Err(_) => is_read = false,
            }
        }
        let mut size = usable.clone();
        size.0.retain(|name, _| tracked.split(',').any(|known| known == name));
        size.0.extend([(CPU.into(), cpus), (MEM.into(), memory), (NODE.into(), 1)]);

        // A node can be set to count its cores as its CPUs, whatever their threads.
        let cpus_per_core = if cpus == cores { 1 } else { threads };
        let listed = value(line, &["cpuspeclist"]).and_then(|list| hostlist::expand(&format!("[{list}]")));
        let kept_cores = number(&["corespeccount"]).unwrap_or(0).saturating_mul(cpus_per_core);
        usable.add(CPU, (cpus - listed.map_or(kept_cores, |cpus| cpus.len() as i64)).max(0));
        // 1 MiB is slurm.conf's default, where memory is not managed.
        if memory > 1 {
            usable.add(MEM, (memory - number(&["memspeclimit"]).unwrap_or(0)).max(0));
        }
        let features = value(line, &["feature", "features"]).unwrap_or_default().to_owned();
        Self { size, usable: is_read.then_some(usable), features }
    }
}
