//! What a PBS job asked for, held and used.

use std::collections::BTreeSet;

use super::record::PbsRecord;
use crate::model::amounts::whole;
use crate::model::error::Result;
use crate::model::tres::{CPU, GPU, MEM, NODE, Tres};
use crate::source::lines::not_a;

/// `[[hours:]minutes:]seconds[.fraction]`
pub fn seconds(text: &str) -> Option<i64> {
    let text = text.split_once('.').filter(|(_, fraction)| whole(fraction).is_some()).map_or(text, |(clock, _)| clock);
    let add = |sum: i64, part| sum.checked_mul(60)?.checked_add(whole(part)?);
    (text.matches(':').count() < 3).then(|| text.split(':').try_fold(0, add))?
}

/// `753360kb`, in KiB. A bare number is in bytes, and a word has eight.
fn kibibytes(text: &str) -> Option<i64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].to_ascii_lowercase();
    let (prefix, width) = unit.strip_suffix('w').map_or((unit.trim_end_matches('b'), 1.0), |prefix| (prefix, 8.0));
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?;
    let size = number.parse::<f64>().ok()? * width * 1024_f64.powi(power as i32 - 1);
    (0.0..1e17).contains(&size).then_some(size.ceil() as i64)
}

/// `None` where a count is not known.
#[derive(Default, Clone, Copy)]
struct Size {
    cpus: Option<i64>,
    gpus: Option<i64>,
    kibibytes: Option<i64>,
    nodes: Option<i64>,
}

impl Size {
    /// Counts one `name=value` so many times. `None` if it is of a kind that is counted, and cannot be read.
    fn add(&mut self, name: &str, value: &str, times: i64) -> Option<()> {
        let (total, amount) = match name {
            "ncpus" | "ppn" | "procs" => (&mut self.cpus, whole(value)?),
            "ngpus" | "gpus" => (&mut self.gpus, whole(value)?),
            "mem" => (&mut self.kibibytes, kibibytes(value)?),
            _ => return Some(()),
        };
        add_to(total, amount.checked_mul(times)?)
    }

    fn or(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.or(other.cpus),
            gpus: self.gpus.or(other.gpus),
            kibibytes: self.kibibytes.or(other.kibibytes),
            nodes: self.nodes.or(other.nodes),
        }
    }

    fn tres(self) -> Tres {
        let Self { cpus, gpus, kibibytes, nodes } = self;
        let mebibytes = kibibytes.map(|kibibytes| kibibytes / 1024 + i64::from(kibibytes % 1024 > 0));
        let counts = [(CPU, cpus), (GPU, gpus.filter(|&gpus| gpus > 0)), (MEM, mebibytes), (NODE, nodes)];
        Tres(counts.into_iter().filter_map(|(name, count)| Some((name.into(), count?))).collect())
    }
}

/// `None` if the sum overflows.
fn add_to(total: &mut Option<i64>, amount: i64) -> Option<()> {
    *total = Some(total.unwrap_or(0).checked_add(amount)?);
    Some(())
}

/// `(n1:ncpus=4:mem=1gb)+(n2[0]:ncpus=2+n2[1]:ncpus=2)`
fn of_vnodes(text: &str) -> Option<Size> {
    let mut size = Size::default();
    let mut pairs = text.split(['+', ':']).filter_map(|pair| pair.trim_end_matches(')').split_once('='));
    pairs.try_for_each(|(name, value)| size.add(name, value, 1)).map(|()| size)
}

/// How many slots `n1/0*4+n2/0-3,8+n3/1` has.
fn slots(text: &str) -> Option<i64> {
    let in_range = |range: &str| match range.split_once('-') {
        Some((first, last)) => Some(whole(last)? - whole(first)? + 1).filter(|&count| count > 0),
        None => whole(range).map(|_| 1),
    };
    let on_host = |entry: &str| match (entry.rsplit_once('*'), entry.rsplit_once('/')) {
        (Some((_, count)), _) => whole(count),
        (None, Some((_, ranges))) => ranges.split(',').try_fold(0_i64, |sum, range| sum.checked_add(in_range(range)?)),
        (None, None) => Some(1),
    };
    text.split('+').try_fold(0_i64, |sum, entry| sum.checked_add(on_host(entry)?))
}

/// `2:ncpus=4+1:ncpus=8`, or Torque's `2:ppn=4:gpus=1+n7:ppn=8`. A chunk that names no CPUs has one.
fn of_chunks(text: &str) -> Option<Size> {
    let mut size = Size::default();
    for chunk in text.split('#').next()?.split('+').filter(|chunk| !chunk.is_empty()) {
        let times = chunk.split(':').next().and_then(whole).unwrap_or(1);
        let mut pairs = chunk.split(':').filter_map(|pair| pair.split_once('='));
        pairs.try_for_each(|(name, value)| size.add(name, value, times))?;
        if !chunk.contains("ncpus=") && !chunk.contains("ppn=") {
            add_to(&mut size.cpus, times)?;
        }
        add_to(&mut size.nodes, times)?;
    }
    Some(size)
}

fn read<T: Default>(record: &PbsRecord, key: &str, kind: &str, read: impl Fn(&str) -> Option<T>) -> Result<T> {
    match record.get(key) {
        "" => Ok(T::default()),
        text => read(text).ok_or_else(|| not_a(kind, key, text)),
    }
}

fn request(record: &PbsRecord) -> Result<Size> {
    let mut totals = Size::default();
    for (name, value) in record.within("Resource_List.") {
        totals.add(name, value, 1).ok_or_else(|| not_a("an amount", &format!("Resource_List.{name}"), value))?;
    }
    totals.nodes = whole(record.get("Resource_List.nodect"));
    let chunks = |key| read(record, key, "a list of chunks", of_chunks);
    // Torque leaves ncpus at its default when nodes are asked for.
    let is_torque = record.get("Resource_List.select").is_empty();
    Ok(if is_torque { chunks("Resource_List.nodes")?.or(totals) } else { totals.or(chunks("Resource_List.select")?) })
}

/// What the job asked for, and what it held: by `exec_vnode`, else `exec_host`, else its request.
pub fn requested_and_held(record: &PbsRecord) -> Result<(Tres, Tres)> {
    let some = |count: i64| (count > 0).then_some(count);
    let count = |key| read(record, key, "a list of hosts and slots", slots).map(some);
    let nodes = some(nodes(record).len() as i64);
    // Some releases of Torque write a host's count of slots where others write the index of one, and give the total.
    let cpus = whole(record.get("total_execution_slots")).and_then(some).or(count("exec_host")?);
    let on_hosts = Size { cpus, gpus: count("exec_gpus")?, kibibytes: None, nodes };
    let request = request(record)?;
    let held = read(record, "exec_vnode", "a list of vnodes", of_vnodes)?.or(on_hosts).or(request);
    Ok((request.tres(), held.tres()))
}

/// The nodes that the job held. One MoM can serve many, so `exec_host` names them only where there is no `exec_vnode`.
pub fn nodes<'a>(record: &PbsRecord<'a>) -> BTreeSet<&'a str> {
    let hosts = record.get("exec_host").split('+').filter_map(|entry| entry.split(['/', '*']).next());
    let hosts = hosts.filter(|host| !host.is_empty());
    // Both lists have an entry for each chunk, and a chunk lies on one node, so its first vnode stands for it.
    let chunks = record.get("exec_vnode").split(")+(").filter(|chunk| !chunk.is_empty());
    let vnodes: Vec<&str> =
        chunks.filter_map(|chunk| chunk.trim_start_matches('(').split([':', '+', ')']).next()).collect();
    if vnodes.is_empty() {
        return hosts.collect();
    }
    vnodes.into_iter().zip(hosts.chain(std::iter::repeat(""))).map(|(vnode, host)| node_of(vnode, host)).collect()
}

/// A vnode can be a part of a node, such as a socket. It is then named after it: `n7[0]` or `n7-gpu1`.
fn node_of<'a>(vnode: &'a str, host: &'a str) -> &'a str {
    let short = host.split('.').next().filter(|short| !short.is_empty());
    let part = short.and_then(|short| vnode.strip_prefix(short));
    if part.is_some_and(|part| !part.starts_with(|c: char| c.is_ascii_alphanumeric())) {
        return host;
    }
    let indexed = vnode.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    indexed.filter(|(node, index)| !node.is_empty() && whole(index).is_some()).map_or(vnode, |(node, _)| node)
}

/// Under PBS's own names and in its scheduler's units: seconds and KiB. Values that are text are left out.
pub fn used(record: &PbsRecord) -> Result<Tres> {
    let mut used = Tres::default();
    for (name, text) in record.within("resources_used.") {
        let amount = seconds(text).or_else(|| kibibytes(text));
        if amount.is_none() && ["cput", "walltime"].contains(&name) {
            return Err(not_a("a duration", &format!("resources_used.{name}"), text));
        }
        used.0.extend(amount.map(|amount| (name.into(), amount)));
    }
    Ok(used)
}
