//! Runs Slurm's commands without a shell. The only place that starts one.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use wait_timeout::ChildExt;

use crate::model::error::{Error, ErrorContext, Result};

/// Slurm's commands retry a dead daemon for a long time, and a nightly job must end.
const LONGEST_RUN: Duration = Duration::from_secs(300);
/// The variables that can hold the database's password, which no child needs.
pub const PASSWORD_VARIABLES: [&str; 2] = ["SFAIR_DB_PASSWORD", "MYSQL_PWD"];

#[derive(Debug, Clone)]
pub struct Reply {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// The configured folder of Slurm's commands, and the folders that are tried after `PATH`.
static FOLDERS: OnceLock<(Option<PathBuf>, Vec<PathBuf>)> = OnceLock::new();

/// cron and systemd have a short `PATH`. Slurm under a prefix of its own has its commands beside the folder of slurm.conf.
pub fn search_also<'a>(configured: Option<PathBuf>, slurm_confs: impl Iterator<Item = &'a PathBuf>) {
    let prefixes = slurm_confs.filter_map(|path| path.parent().filter(|folder| folder.ends_with("etc"))?.parent());
    let own = prefixes.filter(|prefix| prefix.parent().is_some()).map(|prefix| prefix.join("bin"));
    FOLDERS.get_or_init(|| (configured, own.chain(["/opt/slurm/bin".into()]).collect()));
}

pub fn find(program: &str) -> Option<PathBuf> {
    let (configured, usual) = FOLDERS.get().cloned().unwrap_or_default();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = configured.into_iter().chain(std::env::split_paths(&path)).chain(usual);
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub fn is_installed(program: &str) -> bool {
    find(program).is_some()
}

/// What `program` printed, whether or not it succeeded.
pub fn run<S: AsRef<OsStr>>(program: &str, arguments: &[S]) -> Result<Reply> {
    run_with_input(program, arguments, Stdio::null())
}

pub fn run_with_input<S: AsRef<OsStr>>(program: &str, arguments: &[S], input: Stdio) -> Result<Reply> {
    let Some(file) = find(program) else {
        return Err(Error::new(format!("{program} is not on PATH")).hint(
            "run this on a host that has Slurm's commands, or name their folder as slurm_bin in the config file",
        ));
    };
    let words: Vec<_> = arguments.iter().map(|word| word.as_ref().to_string_lossy()).collect();
    log::debug!("running {program} {}", words.join(" "));
    let mut command = Command::new(file);
    // A user's preferred time format would change what is printed.
    command.args(arguments).env_remove("SLURM_TIME_FORMAT");
    finish(command, input, program, LONGEST_RUN)?.ok_or_else(|| {
        Error::new(format!("{program} did not finish within {} seconds", LONGEST_RUN.as_secs()))
            .hint("check that Slurm's daemons are up")
    })
}

/// The stdout of a run that succeeded.
pub fn output<S: AsRef<OsStr>>(program: &str, arguments: &[S]) -> Result<String> {
    let reply = run(program, arguments)?;
    if reply.succeeded {
        return Ok(reply.stdout);
    }
    let said = if reply.stderr.trim().is_empty() { &reply.stdout } else { &reply.stderr };
    Err(Error::new(format!("{program} failed: {}", said.trim())))
}

/// What `squeue` prints with times in Unix seconds. A pull waits for it, so it gets less time than other commands.
pub fn squeue(arguments: &[String]) -> Result<String> {
    const LONGEST_WAIT: Duration = Duration::from_secs(30);
    let mut command = Command::new(find("squeue").ok_or_else(|| Error::new("squeue is not on PATH"))?);
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s");
    // A user's own defaults would leave jobs out, or list each several times.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
        command.env_remove(name);
    }
    match finish(command, Stdio::null(), "squeue", LONGEST_WAIT)? {
        Some(reply) if reply.succeeded => Ok(reply.stdout),
        Some(reply) => Err(Error::new(format!("squeue failed: {}", reply.stderr.lines().last().unwrap_or_default()))),
        None => Err(Error::new(format!("squeue did not finish within {} seconds", LONGEST_WAIT.as_secs()))),
    }
}

/// Runs `command` to its end. `None` if it had to be killed after `timeout`.
pub fn finish(mut command: Command, input: Stdio, name: &str, timeout: Duration) -> Result<Option<Reply>> {
    let run = || -> io::Result<Option<Reply>> {
        // Files rather than pipes, so that a child with much to say cannot block while we wait.
        let mut outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        for variable in PASSWORD_VARIABLES {
            command.env_remove(variable);
        }
        let mut child = command.stdin(input).stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?).spawn()?;
        let Some(status) = child.wait_timeout(timeout)? else {
            // This fails unless the child leads a group.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.kill()?;
            return child.wait().map(|_| None);
        };
        log::debug!("{name} ended with {status}");
        let [stdout, stderr] = outputs.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .map(|_| String::from_utf8_lossy(&bytes).into_owned())
        });
        Ok(Some(Reply { succeeded: status.success(), stdout: stdout?, stderr: stderr? }))
    };
    run().context(|| format!("cannot run {name}"))
}
