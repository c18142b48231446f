//! Runs Slurm's commands from `PATH`, without a shell. The only place that starts one.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::time::Duration;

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

pub fn is_installed(program: &str) -> bool {
    std::env::var_os("PATH")
        .is_some_and(|path| std::env::split_paths(&path).any(|folder| folder.join(program).is_file()))
}

/// What `program` printed, whether or not it succeeded.
pub fn run<S: AsRef<OsStr>>(program: &str, arguments: &[S]) -> Result<Reply> {
    run_with_input(program, arguments, Stdio::null())
}

pub fn run_with_input<S: AsRef<OsStr>>(program: &str, arguments: &[S], input: Stdio) -> Result<Reply> {
    if !is_installed(program) {
        return Err(
            Error::new(format!("{program} is not on PATH")).hint("run this on a host that has Slurm's commands")
        );
    }
    let words: Vec<_> = arguments.iter().map(|word| word.as_ref().to_string_lossy()).collect();
    log::debug!("running {program} {}", words.join(" "));
    let mut command = Command::new(program);
    // A user's preferred time format would change what is printed.
    command.args(arguments).env_remove("SLURM_TIME_FORMAT");
    finish_with_input(command, input, program)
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

/// Runs `command` to its end, or kills it when that takes too long.
pub fn finish(command: Command, name: &str) -> Result<Reply> {
    finish_with_input(command, Stdio::null(), name)
}

fn finish_with_input(mut command: Command, input: Stdio, name: &str) -> Result<Reply> {
    let run = || -> io::Result<Option<Reply>> {
        // Files rather than pipes, so that a child with much to say cannot block while we wait.
        let mut outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        for variable in PASSWORD_VARIABLES {
            command.env_remove(variable);
        }
        let mut child = command.stdin(input).stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?).spawn()?;
        let Some(status) = child.wait_timeout(LONGEST_RUN)? else {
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
    run().context(|| format!("cannot run {name}"))?.ok_or_else(|| {
        Error::new(format!("{name} did not finish within {} seconds", LONGEST_RUN.as_secs()))
            .hint("check that Slurm's daemons are up")
    })
}
