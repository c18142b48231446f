//! A site's program that tells an account's owner something.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Context;
use crate::output::number::counted;
use crate::slurm;

/// Handing a mail to the local mailer takes a moment, and the store stays locked meanwhile.
const DEFAULT_TIMEOUT_SECONDS: u16 = 30;

pub struct Hook<'a> {
    /// The program and its arguments.
    words: &'a [String],
    timeout: Duration,
}

pub enum HookOutcome {
    Done,
    /// It says that it failed, so it can be tried again.
    Failed(String),
    /// It was killed, perhaps after it had done its work. The next call would most likely hang too.
    Hung(String),
}

impl<'a> Hook<'a> {
    pub fn new(context: &Context, words: &'a [String]) -> Self {
        let seconds = context.config.hook_timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, u16::from);
        Self { words, timeout: Duration::from_secs(seconds.into()) }
    }

    /// Names and numbers go in the environment, where no shell reads them.
    pub fn call(&self, environment: &[(&str, &OsStr)]) -> HookOutcome {
        let program = &self.words[0];
        // The site's own arguments are not logged, since they may hold a password.
        log::debug!("running {program}");
        let mut command = Command::new(program);
        // In a group of its own, so that what it has started is killed with it.
        command.args(&self.words[1..]).envs(environment.iter().copied()).process_group(0);
        match slurm::finish(command, Stdio::null(), program, self.timeout) {
            Ok(Some(reply)) if reply.succeeded => HookOutcome::Done,
            Ok(Some(reply)) => HookOutcome::Failed(format!("{program} failed: {}", reply.stderr.trim())),
            Ok(None) => HookOutcome::Hung(format!(
                "{program} was stopped after {} (hook_timeout_seconds)",
                counted(self.timeout.as_secs() as usize, "second")
            )),
            Err(error) => HookOutcome::Failed(error.cause),
        }
    }
}
