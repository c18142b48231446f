//! A partition's nodes, from slurm.conf's node lines.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::syntax::{ConfPairs, value, with_defaults};
use super::values::{count, is_unset};
use crate::model::amounts;
use crate::model::settings::{NodeKind, Partition};
use crate::model::tres::{CPU, MEM, NODE, Tres};
use crate::model::{Text, hostlist};

/// The nodes and node sets that one configuration defines.
#[derive(Default)]
pub struct Nodes {
    /// For each `NodeName` line, or else why it cannot be read.
    definitions: Vec<Result<Definition, String>>,
    by_name: HashMap<String, usize>,
    sets: HashMap<String, Vec<String>>,
    /// The sets that nodes can join while Slurm runs, `ALL` among them. Empty unless `MaxNodeCount` leaves room.
    open_sets: BTreeSet<String>,
    /// `SelectTypeParameters`, in lower case.
    selection: String,
}

/// What each node of one `NodeName` line has.
struct Definition {
    /// As `scontrol` counts it, with only the GRES that accounting tracks.
    size: Tres,
    kind: NodeKind,
    not_applied: Vec<String>,
}

impl Nodes {
    pub fn new(lines: &[ConfPairs]) -> Self {
        let general = |key| {
            let others = lines.iter().rev().filter(|line| line[0].key != "partitionname");
            others.filter_map(|line| value(line, &[key])).next().unwrap_or_default().to_lowercase()
        };
        let tracked = general("accountingstoragetres");
        let mut nodes = Self { selection: general("selecttypeparameters"), ..Self::default() };
        let mut featured = HashMap::<String, Vec<usize>>::default();
        for (list, line) in with_defaults(lines, "nodename") {
            let (names, index) = (hostlist::expand(list).unwrap_or_default(), nodes.definitions.len());
            nodes.by_name.extend(names.into_iter().map(|name| (name, index)));
            features(&line).split(',').for_each(|feature| featured.entry(feature.into()).or_default().push(index));
            nodes.definitions.push(Definition::new(&line, &tracked));
        }
        let is_dynamic = general("maxnodecount").parse().is_ok_and(|most: usize| most > nodes.by_name.len());
        nodes.open_sets.extend(is_dynamic.then(|| "ALL".into()));
        for line in lines.iter().filter(|line| line[0].key == "nodeset") {
            let mut members = value(line, &["nodes"]).and_then(|list| nodes.names(list)).unwrap_or_default();
            if let Some(feature) = value(line, &["feature"]) {
                let has_it = |index| featured.get(feature).is_some_and(|lines| lines.binary_search(index).is_ok());
                members.extend(nodes.by_name.iter().filter(|(_, index)| has_it(*index)).map(|(name, _)| name.clone()));
                nodes.open_sets.extend(is_dynamic.then(|| line[0].value.clone()));
            }
            nodes.sets.insert(line[0].value.clone(), members.into_iter().collect());
        }
        nodes
    }

    pub fn has_any(&self) -> bool {
        !self.by_name.is_empty()
    }

    /// The nodes that none of `partitions` has, as a host list.
    pub fn outside(&self, partitions: &BTreeMap<Text, Partition>) -> String {
        let mut spare: BTreeSet<&str> = self.by_name.keys().map(String::as_str).collect();
        for kind in partitions.values().flat_map(|partition| &partition.nodes) {
            for name in hostlist::expand(&kind.names).unwrap_or_default() {
                spare.remove(name.as_str());
            }
        }
        hostlist::compress(spare)
    }

    fn names(&self, list: &str) -> Option<BTreeSet<String>> {
        if list.eq_ignore_ascii_case("all") {
            return Some(self.by_name.keys().cloned().collect());
        }
        let members = |name: String| self.sets.get(&name).cloned().unwrap_or_else(|| vec![name]);
        Some(hostlist::expand(list)?.into_iter().flat_map(members).collect())
    }

    /// Gives `partition` the nodes in `list`, under the keys of its `line`; or else says why they are not known.
    pub fn fill(&self, partition: &mut Partition, list: &str, line: &ConfPairs) -> Result<(), String> {
        if list.split(',').any(|name| self.open_sets.iter().any(|set| set.eq_ignore_ascii_case(name))) {
            return Err("MaxNodeCount lets nodes join it that slurm.conf does not define".into());
        }
        if list.eq_ignore_ascii_case("all") && !self.has_any() {
            return Err("the file has no NodeName line".into());
        }
        let names = self.names(list).ok_or_else(|| format!("'{list}' is not a list of nodes"))?;
        let mut by_line = BTreeMap::<usize, Vec<&str>>::new();
        for name in &names {
            let index = self.by_name.get(name).ok_or_else(|| format!("no NodeName line defines {name}"))?;
            by_line.entry(*index).or_default().push(name);
        }
        let most_cpus = value(line, &["maxcpuspernode"]).and_then(|text| count(text).ok()?).unwrap_or(i64::MAX);
        let own = value(line, &["selecttypeparameters"]).filter(|own| !is_unset(own)).map(str::to_lowercase);
        let selection = own.as_ref().unwrap_or(&self.selection);
        let by_socket = selection.contains("cr_socket");
        let shares_memory = selection.split(',').any(|word| ["cr_core", "cr_cpu", "cr_socket"].contains(&word.trim()));

        let mut size = Tres([(CPU.into(), 0), (NODE.into(), 0)].into());
        let mut kinds: Vec<(NodeKind, Vec<&str>)> = Vec::new();
        for (index, names) in by_line {
            let definition = self.definitions[index].as_ref()?;
            definition.size.iter().for_each(|(tres, each)| size.add(tres, each.saturating_mul(names.len() as i64)));
            partition.rules.not_applied.extend(definition.not_applied.iter().cloned());
            let mut kind = NodeKind { shares_memory, ..definition.kind.clone() };
            kind.tres.0.insert(CPU.into(), kind.tres.count(CPU).min(most_cpus));
            kind.cpus_per_unit = kind.cpus_per_core.saturating_mul(if by_socket { kind.cores_per_socket } else { 1 });
            match kinds.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, known)) => known.extend(names),
                None => kinds.push((kind, names)),
            }
        }
        let named = |(kind, names): (_, Vec<&str>)| NodeKind {
            count: names.len() as i64,
            names: hostlist::compress(names),
            ..kind
        };
        (partition.size, partition.nodes) = (size, kinds.into_iter().map(named).collect());
        Ok(())
    }
}

fn features(line: &ConfPairs) -> &str {
    value(line, &["feature", "features"]).unwrap_or_default()
}

impl Definition {
    fn new(line: &ConfPairs, tracked: &str) -> Result<Self, String> {
        let unreadable = |key: &str| match line.iter().rfind(|pair| pair.key == key) {
            Some(pair) => format!("'{}' at {} cannot be read", pair.value, pair.place),
            None => String::new(),
        };
        let number = |key: &str| {
            let read = |text| {
                amounts::count(text).filter(|&count| count <= amounts::NO_VALUE + 1).ok_or_else(|| unreadable(key))
            };
            value(line, &[key]).map(read).transpose()
        };
        let (cores_per_socket, threads) =
            (number("corespersocket")?.unwrap_or(1), number("threadspercore")?.unwrap_or(1));
        let (boards, given) = (number("boards")?.unwrap_or(1), number("cpus")?.or(number("procs")?));
        let sockets = number("socketsperboard")?.map(|each| each.saturating_mul(boards)).or(number("sockets")?);
        let implied = given.and_then(|cpus| cpus.checked_div(cores_per_socket.saturating_mul(threads)));
        let sockets = sockets.or(implied).unwrap_or(boards).max(1);
        let cores = sockets.saturating_mul(cores_per_socket);
        let (cpus, memory) = (given.unwrap_or(cores.saturating_mul(threads)), number("realmemory")?.unwrap_or(1));

        let mut usable = Tres::default();
        for entry in value(line, &["gres"]).unwrap_or_default().split(',').filter(|entry| !is_unset(entry)) {
            let (name, count) =
                amounts::counted("gres", &entry.replace(":no_consume", "")).map_err(|_| unreadable("gres"))?;
            usable.add_typed(&name, count);
        }
        let mut size = usable.clone();
        size.0.retain(|name, _| tracked.split(',').any(|known| known == name));

        let cpus_per_core = if cpus == cores { 1 } else { threads };
        let listed = value(line, &["cpuspeclist"]).and_then(|list| hostlist::expand(&format!("[{list}]")));
        let kept_cores = number("corespeccount")?.unwrap_or(0).saturating_mul(cpus_per_core);
        usable.add(CPU, (cpus - listed.map_or(kept_cores, |cpus| cpus.len() as i64)).max(0));
        size.0.extend([(CPU.into(), cpus), (MEM.into(), memory), (NODE.into(), 1)]);
        // 1 MiB is slurm.conf's default, where memory is not managed.
        if memory > 1 {
            usable.add(MEM, (memory - number("memspeclimit")?.unwrap_or(0)).max(0));
        }
        let kind = NodeKind {
            specialised_cpus: cpus - usable.count(CPU),
            tres: usable,
            features: features(line).into(),
            tmp_disk: number("tmpdisk")?.unwrap_or(0),
            weight: number("weight")?.unwrap_or(1),
            sockets,
            cores_per_socket,
            threads_per_core: threads,
            cpus_per_core,
            ..NodeKind::default()
        };
        let mut not_applied = Vec::new();
        if value(line, &["state"]).is_some_and(|state| state.eq_ignore_ascii_case("future")) {
            not_applied.push("State=FUTURE".into());
        }
        if number("restrictedcorespergpu")? > Some(0) {
            not_applied.push("RestrictedCoresPerGPU".into());
        }
        Ok(Self { size, kind, not_applied })
    }
}
