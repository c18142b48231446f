//! A partition's size, from slurm.conf's node lines or from the `TRES` that `scontrol` prints.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::slurm_conf::Line;
use crate::model::hostlist;
use crate::model::request::{Per, Request, scaled};
use crate::model::tres::{CPU, MEM, NODE, Tres};

/// The nodes and node sets that one configuration defines.
#[derive(Default)]
pub struct Nodes {
    /// What the nodes of each `NodeName` line have, and their features.
    kinds: Vec<(Tres, String)>,
    by_name: HashMap<String, usize>,
    sets: HashMap<String, Vec<String>>,
}

fn value<'a>(line: &'a Line, keys: &[&str]) -> Option<&'a str> {
    line.iter().rfind(|pair| keys.contains(&pair.key.as_str())).map(|pair| pair.value.as_str())
}

impl Nodes {
    pub fn new(lines: &[Line]) -> Self {
        let tracked = lines.iter().filter_map(|line| value(line, &["accountingstoragetres"])).next_back();
        let tracked = tracked.unwrap_or_default().to_lowercase();
        let (mut nodes, mut defaults) = (Self::default(), Line::new());
        for line in lines.iter().filter(|line| line[0].key == "nodename") {
            let whole = [defaults.as_slice(), line].concat();
            if line[0].value.eq_ignore_ascii_case("default") {
                defaults = whole;
                continue;
            }
            let names = hostlist::expand(&line[0].value).unwrap_or_default();
            nodes.by_name.extend(names.into_iter().map(|name| (name, nodes.kinds.len())));
            let features = value(&whole, &["feature", "features"]).unwrap_or_default();
            nodes.kinds.push((resources(&whole, &tracked), features.to_owned()));
        }
        for line in lines.iter().filter(|line| line[0].key == "nodeset") {
            let mut members = value(line, &["nodes"]).and_then(|list| nodes.names(list)).unwrap_or_default();
            if let Some(wanted) = value(line, &["feature"]) {
                let has_it = |kind: usize| nodes.kinds[kind].1.split(',').any(|feature| feature == wanted);
                members.extend(nodes.by_name.iter().filter(|(_, kind)| has_it(**kind)).map(|(name, _)| name.clone()));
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

    /// The sum over the nodes of `list`. It is empty if any of them is not defined here.
    pub fn size(&self, list: &str) -> Tres {
        let sum = || {
            let mut size = Tres::default();
            for name in self.names(list)? {
                self.kinds[*self.by_name.get(&name)?].0.iter().for_each(|(tres, count)| size.add(tres, count));
            }
            Some(size)
        };
        sum().unwrap_or_default()
    }
}

/// One node's resources. Like `scontrol`, it counts only the GRES that accounting tracks.
fn resources(line: &Line, tracked: &str) -> Tres {
    let number = |keys: &[&str]| value(line, keys).and_then(|text| text.parse::<i64>().ok());
    let boards = number(&["socketsperboard"]).map(|each| each.saturating_mul(number(&["boards"]).unwrap_or(1)));
    let layout = [boards.or(number(&["sockets"])), number(&["corespersocket"]), number(&["threadspercore"])];
    let cpus = number(&["cpus", "procs"]).unwrap_or_else(|| layout.into_iter().flatten().fold(1, i64::saturating_mul));
    let mut tres = Tres::default();
    for (name, count) in [(CPU, cpus), (MEM, number(&["realmemory"]).unwrap_or(1)), (NODE, 1)] {
        tres.add(name, count);
    }
    for entry in value(line, &["gres"]).unwrap_or_default().split(',').filter(|entry| !entry.is_empty()) {
        let mut gres = Request::default();
        if gres.add_counted("gres", &entry.replace(":no_consume", ""), Per::Node).is_ok() {
            gres.amounts.iter().for_each(|(name, amount)| tres.add_typed(name, amount.count));
        }
    }
    tres.0.retain(|name, _| !name.starts_with("gres/") || tracked.split(',').any(|known| known == name));
    tres
}

/// Reads `cpu=128,mem=500G,node=2`, as `scontrol` prints a partition's or a job's TRES.
pub fn shown_tres(text: &str) -> Tres {
    let entry = |entry: &str| {
        let (name, count) = entry.rsplit_once('=')?;
        let count = scaled(count, if name == MEM { 2 } else { 0 })?;
        Some((name.to_lowercase().into(), count))
    };
    Tres(text.split(',').filter_map(entry).collect())
}
