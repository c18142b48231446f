//! Shell completions and man pages, made from the command line's own definition.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::args::create_folder;
use super::{Cli, Outcome, terminal};
use crate::model::error::{ErrorContext, Result};
use crate::store::readers::Readers;

/// Print a script that completes commands and flags in a shell
#[derive(Args)]
#[command(after_help = "Examples:
  sfair completions bash > /etc/bash_completion.d/sfair
  sfair completions zsh > /usr/local/share/zsh/site-functions/_sfair")]
pub struct CompletionsCommand {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

impl CompletionsCommand {
    pub fn run(self) -> Result<Outcome> {
        // clap_complete panics on a closed pipe, so it never gets stdout.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sfair", &mut script);
        terminal::print(|out| out.write_all(&script))?;
        Ok(Outcome::Done)
    }
}

/// Print the man page, or write one for each command
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair man | man -l -\n  sfair man --out /usr/local/share/man/man1")]
pub struct ManCommand {
    /// The folder for sfair.1, sfair-shares.1 and the rest
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl ManCommand {
    pub fn run(self) -> Result<Outcome> {
        let mut sfair = Cli::command().disable_help_subcommand(true);
        sfair.build();
        let Some(folder) = self.out else {
            return terminal::print(|out| page(&sfair, out)).map(|()| Outcome::Done);
        };
        create_folder(&folder, Readers::Everyone)?;
        let mut commands = vec![&sfair];
        while let Some(command) = commands.pop() {
            let path = folder.join(clap_mangen::Man::new(command.clone()).get_filename());
            let written = std::fs::File::create(&path).and_then(|mut file| page(command, &mut file));
            written.context(|| format!("cannot write {}", path.display()))?;
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()));
        }
        Ok(Outcome::Done)
    }
}

fn page(command: &clap::Command, out: &mut impl Write) -> std::io::Result<()> {
    let mut roff = Vec::new();
    clap_mangen::Man::new(command.clone()).source(concat!("sfair ", env!("CARGO_PKG_VERSION"))).render(&mut roff)?;
    // clap_mangen files the examples under EXTRA, and lets man run their lines together.
    let roff = String::from_utf8_lossy(&roff).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    let roff =
        ["\nExamples:\n", "\nExample:\n"].iter().fold(roff, |roff, title| roff.replace(title, "\n.SH EXAMPLES\n.nf\n"));
    out.write_all(roff.replace(".SH NOTES\n.nf\n.SH", ".SH").as_bytes())
}
