//! From sbatch's options to a request, with the rules on which of them go together.

use std::collections::BTreeSet;

use super::{JobScript, options};
use crate::model::amounts::{array_tasks, counted, parse_count, parse_memory, parse_time_limit, whole};
use crate::model::error::{Error, Result};
use crate::model::hostlist;
use crate::model::request::{Per, TresAmount, is_gpu};
use crate::model::settings::Release;
use crate::model::tres::{CPU, GPU, MEM};

/// Options whose effect, or whose acceptance, depends on more than the store knows.
const UNCHECKED: &str = "batch bb bbf cluster-constraint contiguous core-spec cpu-freq deadline dependency export-file \
    external extra gid gpu-bind gpu-freq mcs-label network nodefile prefer resources segment switches thread-spec \
    tres-bind uid wckey";

/// Pairs of options that sbatch refuses together, and the release from which it does if that is after 20.11.
const EXCLUSIVE: [(&str, &str, Option<Release>); 11] = [
    ("mem", "mem-per-cpu", None),
    ("mem", "mem-per-gpu", None),
    ("mem-per-cpu", "mem-per-gpu", None),
    ("cpus-per-gpu", "cpus-per-task", None),
    ("ntasks-per-gpu", "gpus-per-task", None),
    ("ntasks-per-gpu", "gpus-per-socket", None),
    ("ntasks-per-gpu", "ntasks-per-node", None),
    ("quiet", "verbose", None),
    ("bb", "bbf", None),
    ("core-spec", "thread-spec", None),
    ("exclusive", "oversubscribe", Some(Release(2302))),
];

/// TRES by name, with their counts.
type Counts = Vec<(String, i64)>;

/// The options so far. Where one is given twice, the later counts.
#[derive(Default)]
pub struct Asked {
    pub script: JobScript,
    given: BTreeSet<&'static str>,
    gres: Counts,
    licenses: Counts,
    gpus: Counts,
    gpus_per_node: Counts,
    gpus_per_socket: Counts,
    gpus_per_task: Counts,
    tasks_per_gpu: Option<i64>,
}

impl Asked {
    pub fn take(&mut self, option: &'static str, value: Option<&str>) -> Result<()> {
        let option = match option {
            "tasks-per-node" => "ntasks-per-node",
            "ntasks-per-tres" => "ntasks-per-gpu",
            "cluster" => "clusters",
            option => option,
        };
        self.given.insert(option);
        value.map(|value| options::check_form(option, value)).transpose()?;
        let (request, value) = (&mut self.script.request, value.unwrap_or_default());
        let count = || parse_count(value).map(Some);
        match option {
            "help" | "usage" | "version" | "test-only" => return Err(Error::new("with this, no job is submitted")),
            "wrap" => return Err(Error::new("it cannot go with a script")),
            "nice" if value.starts_with('-') => return Err(Error::new("only an operator may give a negative value")),
            "account" => request.account = value.into(),
            "partition" => request.partition = value.into(),
            "qos" => request.qos = value.into(),
            "reservation" => request.reservation = value.into(),
            "clusters" => self.script.cluster = Some(value.to_owned()),
            "time" => request.minutes = Some(parse_time_limit(value)?),
            "time-min" => request.least_minutes = Some(parse_time_limit(value)?).filter(|_| value != "0"),
            "delay-boot" => drop(parse_time_limit(value)?),
            // With a value, it only keeps other users off the nodes.
            "exclusive" => request.whole_nodes = value.is_empty() || value.eq_ignore_ascii_case("exclusive"),
            "nodes" => self.set_nodes(value)?,
            "ntasks" => request.tasks = count()?,
            "ntasks-per-node" => request.tasks_per_node = count()?,
            "ntasks-per-gpu" => self.tasks_per_gpu = count()?,
            "cpus-per-task" => request.set(CPU, parse_count(value)?, Per::Task),
            "cpus-per-gpu" => request.set(CPU, parse_count(value)?, Per::Gpu),
            "mem" => request.set(MEM, memory(value)?, Per::Node),
            "mem-per-cpu" => request.set(MEM, memory(value)?, Per::Cpu),
            "mem-per-gpu" => request.set(MEM, memory(value)?, Per::Gpu),
            "gpus" => self.gpus = counts("gres", "gpu:", value)?,
            "gpus-per-node" => self.gpus_per_node = counts("gres", "gpu:", value)?,
            "gpus-per-socket" => self.gpus_per_socket = counts("gres", "gpu:", value)?,
            "gpus-per-task" => self.gpus_per_task = counts("gres", "gpu:", value)?,
            "gres" => self.gres = counts("gres", "", value)?,
            "licenses" if value.contains('|') => {
                self.script.unchecked.push("a choice of licences is not checked".into())
            }
            "licenses" => self.licenses = counts("license", "", &value.replace(';', ","))?,
            "tres-per-task" => self.set_per_task(value)?,
            "array" => {
                let fault = || {
                    Error::new(format!("'{value}' is not a list of tasks")).hint("write it as 1-10, 1,3,5 or 0-15:4")
                };
                let (tasks, last) = array_tasks(value).ok_or_else(fault)?;
                (request.array_tasks, request.last_array_task) = (Some(tasks), Some(last));
            }
            _ => return self.take_for_nodes(option, value),
        }
        Ok(())
    }

    fn take_for_nodes(&mut self, option: &str, value: &str) -> Result<()> {
        let needs = &mut self.script.request.node_needs;
        let count = || parse_count(value).map(Some);
        let names = || hostlist::expand(value).ok_or_else(|| Error::new(format!("'{value}' is not a list of nodes")));
        match option {
            "nodelist" | "exclude" if value.contains('/') => {
                self.script.unchecked.push(format!("the file of --{option} is not read"));
            }
            "nodelist" => needs.required = names()?.into_iter().collect(),
            "exclude" => needs.excluded = names()?.into_iter().collect(),
            "constraint" => needs.constraint = value.into(),
            "tmp" => needs.tmp_disk = Some(memory(value)?),
            "mincpus" => needs.cpus = count()?,
            "sockets-per-node" => needs.sockets = count()?,
            "cores-per-socket" => needs.cores_per_socket = count()?,
            "threads-per-core" => needs.threads_per_core = count()?,
            "ntasks-per-core" => needs.tasks_per_core = count()?,
            "ntasks-per-socket" => needs.tasks_per_socket = count()?,
            "hint" if ["nomultithread", "compute_bound", "memory_bound"].contains(&value) => {
                needs.threads_per_core.get_or_insert(1);
            }
            "extra-node-info" => {
                let fields = [&mut needs.sockets, &mut needs.cores_per_socket, &mut needs.threads_per_core];
                for (field, range) in fields.into_iter().zip(value.split(':')).filter(|(_, range)| *range != "*") {
                    *field = range.split('-').next().map(parse_count).transpose()?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A count, a range such as `2-8`, a range with a step after a colon, or a list such as `2,4,8`.
    fn set_nodes(&mut self, value: &str) -> Result<()> {
        let counts = value.split(':').next().unwrap_or(value).split(['-', ',']).map(parse_count);
        let (counts, request) = (counts.collect::<Result<Vec<i64>>>()?, &mut self.script.request);
        if !value.contains(',') && (counts.len() > 2 || !counts.is_sorted()) {
            return Err(Error::new(format!("'{value}' is not a range from the least to the most")));
        }
        (request.nodes, request.most_nodes) = (counts.iter().min().copied(), counts.iter().max().copied());
        if value.contains([',', ':']) {
            let cause = "--nodes takes no list or step before Slurm 23.02";
            self.script.refused_in.push((cause.into(), Release(0)..Release(2302)));
        }
        Ok(())
    }

    /// `cpu=4,gres/gpu:a100=1`
    fn set_per_task(&mut self, list: &str) -> Result<()> {
        for entry in list.replace('=', ":").split(',') {
            match entry.split_once(['/', ':']) {
                Some(("cpu", count)) => self.take("cpus-per-task", Some(count))?,
                Some(("gres", gres)) if gres.starts_with("gpu") => self.gpus_per_task = counts("gres", "", gres)?,
                Some(("gres" | "license", _)) => {
                    self.script.unchecked.push(format!("{entry} for each task is not counted"))
                }
                _ => return Err(Error::new(format!("'{entry}' is not a TRES")).hint("write it as cpu=4,gres/gpu=1")),
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<JobScript> {
        if self.gres.iter().any(|(name, _)| is_gpu(name)) && !self.gpus_per_node.is_empty() {
            self.refuse("--gres=gpu and --gpus-per-node exclude each other", Some(Release(2605)))?;
        }
        for (one, other, since) in EXCLUSIVE {
            if self.given.contains(one) && self.given.contains(other) {
                self.refuse(&format!("--{one} and --{other} exclude each other"), since)?;
            }
        }
        let unchecked = UNCHECKED.split_whitespace().filter(|option| self.given.contains(option));
        self.script.unchecked.extend(unchecked.map(|option| format!("--{option} is not taken into account")));
        self.settle_nodes()?;
        self.settle_gpus()?;
        let request = &mut self.script.request;
        self.licenses.iter().for_each(|(name, count)| request.set(name, *count, Per::Job));
        if request.least_minutes.zip(request.minutes).is_some_and(|(least, most)| least > most) {
            return Err(Error::new("--time-min is above --time"));
        }
        // Tasks that share CPUs are given those of one task on each node.
        if self.given.contains("overcommit") {
            request.tasks = None;
            let doubt = |_| "--ntasks-per-node is not checked under --overcommit".into();
            self.script.unchecked.extend(request.tasks_per_node.take().map(doubt));
        }
        Ok(self.script)
    }

    fn refuse(&mut self, cause: &str, since: Option<Release>) -> Result<()> {
        let since = since.ok_or_else(|| Error::new(cause))?;
        self.script.refused_in.push((format!("from Slurm {since}, {cause}"), since..Release(u16::MAX)));
        Ok(())
    }

    /// The counts of nodes and tasks that sbatch derives from the other options.
    fn settle_nodes(&mut self) -> Result<()> {
        let request = &mut self.script.request;
        let needs = &request.node_needs;
        if let Some(both) = needs.required.intersection(&needs.excluded).next() {
            return Err(Error::new(format!("{both} is in both --nodelist and --exclude")));
        }
        let listed = needs.required.len() as i64;
        if request.most_nodes.is_some_and(|most| most < listed) {
            let cause = "before Slurm 23.02, --nodelist may not have more nodes than --nodes";
            self.script.refused_in.push((cause.into(), Release(0)..Release(2302)));
        } else if listed > 0 {
            request.nodes = request.nodes.max(Some(listed));
        }
        let is_fixed = request.nodes.is_some() && request.most_nodes.is_none_or(|most| Some(most) == request.nodes);
        let by_layout =
            [needs.sockets, needs.cores_per_socket, needs.threads_per_core.filter(|_| !self.given.contains("hint"))];
        let by_layout = by_layout.into_iter().flatten().reduce(i64::saturating_mul);
        if let Some(each) = request.tasks_per_node.or(by_layout).filter(|_| is_fixed && request.tasks.is_none()) {
            request.tasks = Some(each.saturating_mul(request.nodes.unwrap_or(1)));
        }
        Ok(())
    }

    /// GPUs can be asked for the job, a node, a socket and a task at once. Each pair then fixes another count.
    fn settle_gpus(&mut self) -> Result<()> {
        let request = &mut self.script.request;
        let (of_gres, others): (Counts, Counts) = self.gres.drain(..).partition(|(name, _)| is_gpu(name));
        others.iter().for_each(|(name, count)| request.set(name, *count, Per::Node));
        let mut per_node = if of_gres.is_empty() { self.gpus_per_node.clone() } else { of_gres };
        if let Some(each) = total(&self.gpus_per_socket) {
            let sockets =
                request.node_needs.sockets.ok_or_else(|| Error::new("--gpus-per-socket needs --sockets-per-node"))?;
            agree(&mut Some(sockets), total(&per_node), Some(each), "the GPUs of a node and of a socket", "sockets")?;
            per_node =
                self.gpus_per_socket.iter().map(|(name, each)| (name.clone(), each.saturating_mul(sockets))).collect();
        }
        let (job, node, task) = (total(&self.gpus), total(&per_node), total(&self.gpus_per_task));
        if let Some(nodes) = quotient(job, node, "--gpus and the GPUs of a node")? {
            if !(request.nodes.unwrap_or(1)..=request.most_nodes.unwrap_or(i64::MAX)).contains(&nodes) {
                return Err(Error::new(format!("--gpus and the GPUs of a node come to {nodes} nodes, unlike --nodes")));
            }
            (request.nodes, request.most_nodes) = (Some(nodes), Some(nodes));
        }
        if job.is_some() && job < request.nodes.min(request.tasks.or(request.nodes)) {
            return Err(Error::new("--gpus gives fewer GPUs than there are nodes"));
        }
        agree(&mut request.tasks, job, task, "--gpus and --gpus-per-task", "tasks")?;
        if task.is_some() && request.tasks.or(request.tasks_per_node).is_none() {
            return Err(Error::new("--gpus-per-task needs --ntasks or --gpus"));
        }
        agree(&mut request.tasks_per_node, node, task, "the GPUs of a node and of a task", "tasks on a node")?;
        if let Some(each) = self.tasks_per_gpu {
            // The tasks then decide the CPUs, and `DefCpuPerGPU` does not.
            request.amounts.entry(CPU.into()).or_insert(TresAmount { count: 1, per: Per::Task });
            let of_nodes = node.map(|node| node.saturating_mul(request.nodes.unwrap_or(1)));
            match (quotient(request.tasks, Some(each), "--ntasks and --ntasks-per-gpu")?, job.or(of_nodes)) {
                (None, None) => return Err(Error::new("--ntasks-per-gpu needs --ntasks or GPUs")),
                (None, Some(gpus)) => request.tasks = Some(gpus.saturating_mul(each)),
                (Some(gpus), None) => self.gpus = vec![(GPU.into(), gpus)],
                (Some(needed), Some(gpus)) if needed > gpus => {
                    return Err(Error::new(format!("--ntasks and --ntasks-per-gpu need {needed} GPUs, not {gpus}")));
                }
                _ => {}
            }
        }
        let ways = [(&per_node, Per::Node), (&self.gpus_per_task, Per::Task), (&self.gpus, Per::Job)];
        if let Some((gpus, per)) = ways.into_iter().find(|(gpus, _)| total(gpus).is_some()) {
            gpus.iter().for_each(|(name, count)| request.set(name, *count, per));
        }
        Ok(())
    }
}

/// `None` for no GPUs.
fn total(gpus: &Counts) -> Option<i64> {
    Some(gpus.iter().fold(0, |sum: i64, (_, count)| sum.saturating_add(*count))).filter(|&sum| sum > 0)
}

fn quotient(all: Option<i64>, each: Option<i64>, both: &str) -> Result<Option<i64>> {
    match all.zip(each) {
        Some((all, each)) if all % each != 0 => {
            Err(Error::new(format!("{both} disagree: {all} is no multiple of {each}")))
        }
        pair => Ok(pair.map(|(all, each)| all / each)),
    }
}

/// Sets `count` to `all` divided by `each`, if both are given. It is a fault if it had another value.
fn agree(count: &mut Option<i64>, all: Option<i64>, each: Option<i64>, both: &str, noun: &str) -> Result<()> {
    let Some(implied) = quotient(all, each, both)? else { return Ok(()) };
    match count.replace(implied).filter(|&given| given != implied) {
        Some(given) => Err(Error::new(format!("{both} come to {implied} {noun}, where the script asks for {given}"))),
        None => Ok(()),
    }
}

/// sbatch takes no fraction, and no unit above T.
fn memory(text: &str) -> Result<i64> {
    let mib = parse_memory(text)?;
    let number = text.trim_end_matches(['B', 'b']).trim_end_matches(['K', 'M', 'G', 'T', 'k', 'm', 'g', 't']);
    let fault =
        || Error::new(format!("'{text}' is not a whole number with K, M, G or T")).hint(format!("write {mib}M"));
    whole(number).map(|_| mib).ok_or_else(fault)
}

/// The entries of `list`, each read with `prefix` before it as a TRES of `kind`.
fn counts(kind: &str, prefix: &str, list: &str) -> Result<Counts> {
    let entries = list.split(',').filter(|entry| !entry.eq_ignore_ascii_case("none") && !list.is_empty());
    entries.map(|entry| counted(kind, &format!("{prefix}{}", entry.trim_start_matches("gres/")))).collect()
}
