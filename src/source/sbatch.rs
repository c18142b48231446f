//! Reads the `#SBATCH` lines of a job script, as sbatch does.

use std::path::Path;

use super::amounts::{counted, parse_count, parse_memory, parse_time_limit, set_gpus};
use super::input::Input;
use crate::model::error::{Error, Result};
use crate::model::request::{Per, Request};
use crate::model::tres::{CPU, MEM};

const DIRECTIVE: &str = "#SBATCH";

/// The options that bear on limits, each with its short form.
const READ: [(&str, &str); 23] = [
    ("account", "A"),
    ("array", "a"),
    ("cluster", ""),
    ("clusters", "M"),
    ("cpus-per-gpu", ""),
    ("cpus-per-task", "c"),
    ("exclusive", ""),
    ("gpus", "G"),
    ("gpus-per-node", ""),
    ("gpus-per-task", ""),
    ("gres", ""),
    ("licenses", "L"),
    ("mem", ""),
    ("mem-per-cpu", ""),
    ("mem-per-gpu", ""),
    ("nodes", "N"),
    ("ntasks", "n"),
    ("ntasks-per-node", ""),
    ("overcommit", "O"),
    ("partition", "p"),
    ("qos", "q"),
    ("tasks-per-node", ""),
    ("time", "t"),
];

/// Options that can change what a job is given, in ways that depend on more than the store knows.
const UNCOUNTED: [&str; 16] = [
    "-w",
    "--nodelist",
    "--nodefile",
    "-x",
    "--exclude",
    "-C",
    "--constraint",
    "--gpus-per-socket",
    "--ntasks-per-gpu",
    "--ntasks-per-socket",
    "--ntasks-per-core",
    "--threads-per-core",
    "--mincpus",
    "--tres-per-task",
    "--time-min",
    "--reservation",
];

#[derive(Debug, Default, PartialEq)]
pub struct Script {
    pub request: Request,
    pub cluster: Option<String>,
    /// What the script seems to ask for, and the request lacks.
    pub notes: Vec<String>,
    /// Its tasks share CPUs, so it is given those of one task on each node.
    overcommits: bool,
}

pub fn read(path: &Path) -> Result<Script> {
    let input = Input::open(path)?;
    let name = input.name.clone();
    parse(&name, &input.into_text()?)
}

/// All bad lines are reported at once.
pub fn parse(name: &str, text: &str) -> Result<Script> {
    let (mut script, mut errors) = (Script::default(), Vec::new());
    let (mut directives, mut in_header) = (0, true);
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let place = || format!("{name}:{}", index + 1);
        let seems_meant = line.trim_start().get(..DIRECTIVE.len()).is_some_and(|at| at.eq_ignore_ascii_case(DIRECTIVE));
        match line.strip_prefix(DIRECTIVE) {
            Some(options) if in_header => {
                directives += 1;
                errors.extend(script.take_line(options).err().map(|error| error.at(place())));
            }
            _ if seems_meant => {
                let why = if in_header { "it must begin with #SBATCH" } else { "it follows the first command" };
                script.notes.push(format!("{}: sbatch ignores this line, since {why}", place()));
            }
            _ => in_header &= line.trim().is_empty() || line.trim_start().starts_with('#'),
        }
    }
    if directives == 0 && !text.starts_with("#!") {
        let error = Error::new("this is not a job script: it has no #! line, and no #SBATCH line before its commands");
        return Err(error.at(name).hint("give a script, or --cpus and --time"));
    }
    if script.overcommits {
        (script.request.tasks, script.request.tasks_per_node) = (None, None);
    }
    let join = |first: Error, next: Error| Error { cause: format!("{}\n{}", first.cause, next.cause), ..first };
    errors.into_iter().reduce(join).map_or(Ok(script), Err)
}

impl Script {
    fn take_line(&mut self, line: &str) -> Result<()> {
        // Unlike a shell, sbatch needs no blank before a comment.
        let is_quoted = line.contains(['"', '\'', '\\']);
        let line = if is_quoted { line } else { line.split('#').next().unwrap_or_default() };
        let line = line.replace(char::is_whitespace, " ");
        let words = shlex::split(&line).ok_or_else(|| Error::new("a quote is not closed"))?;
        if words.first().is_some_and(|word| ["hetjob", "packjob"].contains(&word.to_lowercase().as_str())) {
            return Err(Error::new("this is a heterogeneous job").hint("check each component as a script of its own"));
        }
        let mut words = words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            let (flag, attached) = split_option(word)?;
            let value = attached.or_else(|| words.next_if(|next| !next.starts_with('-') || *next == "-1"));
            match long_name(flag) {
                Some(option) => self.take(option, value).map_err(|error| error.at(flag))?,
                None if UNCOUNTED.contains(&flag) => self.notes.push(format!("{flag} is not taken into account")),
                None => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, option: &str, value: Option<&str>) -> Result<()> {
        let request = &mut self.request;
        if option == "exclusive" {
            // With a value, it only keeps other users off the nodes.
            request.whole_nodes = value.is_none();
            return Ok(());
        }
        if option == "overcommit" {
            self.overcommits = true;
            return Ok(());
        }
        let value = value.filter(|value| !value.is_empty()).ok_or_else(|| Error::new("it has no value"))?;
        match option {
            "account" => request.account = value.into(),
            "partition" => request.partition = value.into(),
            "qos" => request.qos = value.into(),
            "clusters" | "cluster" => self.cluster = Some(value.to_owned()),
            "time" => request.minutes = Some(parse_time_limit(value)?),
            "nodes" => {
                // A range such as 2-8, perhaps with a step after a colon, or a list such as 2,4,8.
                let mut counts = value.split(':').next().unwrap_or(value).split(['-', ',']).map(parse_count);
                request.nodes = counts.next().transpose()?;
                request.most_nodes = counts.next_back().map_or(request.nodes, Result::ok);
            }
            "ntasks" => request.tasks = Some(parse_count(value)?),
            "ntasks-per-node" | "tasks-per-node" => request.tasks_per_node = Some(parse_count(value)?),
            "cpus-per-task" => request.set(CPU, parse_count(value)?, Per::Task),
            "cpus-per-gpu" => request.set(CPU, parse_count(value)?, Per::Gpu),
            "mem" => request.set(MEM, parse_memory(value)?, Per::Node),
            "mem-per-cpu" => request.set(MEM, parse_memory(value)?, Per::Cpu),
            "mem-per-gpu" => request.set(MEM, parse_memory(value)?, Per::Gpu),
            "gpus" => set_gpus(request, value, Per::Job)?,
            "gpus-per-node" => set_gpus(request, value, Per::Node)?,
            "gpus-per-task" => set_gpus(request, value, Per::Task)?,
            "gres" => replace_counted(request, "gres", value, Per::Node)?,
            "licenses" => replace_counted(request, "license", value, Per::Job)?,
            "array" => request.array_tasks = Some(array_tasks(value)?),
            _ => {}
        }
        Ok(())
    }
}

fn replace_counted(request: &mut Request, kind: &str, list: &str, per: Per) -> Result<()> {
    request.amounts.retain(|name, amount| !(name.starts_with(kind) && amount.per == per));
    let entries = list.split(',').filter(|entry| !entry.eq_ignore_ascii_case("none"));
    entries
        .map(|entry| entry.trim_start_matches("gres/"))
        .try_for_each(|entry| counted(kind, entry).map(|(name, count)| request.set(&name, count, per)))
}

/// `--time=5` as `--time` and `5`; `-t5` as `-t` and `5`.
fn split_option(word: &str) -> Result<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return Ok(word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value))));
    }
    let short = word.split_at_checked(2).filter(|_| word.starts_with('-'));
    let (flag, value) = short.ok_or_else(|| {
        Error::new(format!("'{word}' is not an option"))
            .hint("write --name=value with plain hyphens and no blanks, and quote a value that has blanks")
    })?;
    Ok((flag, Some(value).filter(|value| !value.is_empty())))
}

/// sbatch also takes any beginning of a name that only one option has.
fn long_name(flag: &str) -> Option<&'static str> {
    let Some(given) = flag.strip_prefix("--") else {
        return READ.iter().find(|(_, short)| *short == &flag[1..]).map(|(long, _)| *long);
    };
    let begun: Vec<&str> = READ.iter().map(|(long, _)| *long).filter(|long| long.starts_with(given)).collect();
    begun.iter().find(|long| **long == given || (begun.len() == 1 && given.len() > 2)).copied()
}

/// The number of tasks in `0-15:4,20%2`.
fn array_tasks(text: &str) -> Result<i64> {
    let range = |range: &str| {
        let number = |text: &str| text.parse::<u32>().ok().map(i64::from);
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let length = Some(number(last)? - number(first)?).filter(|&length| length >= 0)?;
        Some(length.checked_div(number(step)?)? + 1)
    };
    let ranges = text.split('%').next().unwrap_or(text).trim_matches(['[', ']']);
    let tasks: Option<i64> = ranges.split(',').map(range).sum();
    tasks
        .ok_or_else(|| Error::new(format!("'{text}' is not a list of tasks")).hint("write it as 1-10, 1,3,5 or 0-15:4"))
}
