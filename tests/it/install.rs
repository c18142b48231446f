//! Completions and man pages. `.ci/installs` checks the installs themselves, which takes a build of each.

use std::process::Command;

use crate::support::{Ran, Sandbox};

#[test]
fn bash_completes_commands_flags_and_values() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("sfair.bash", sandbox.run("completions bash").ok().stdout);
    let complete = |words: &[&str]| {
        let ask = r#"source "$0"; COMP_WORDS=(sfair "$@") COMP_CWORD=$#
            _sfair sfair "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        Ran::from(Command::new("bash").args(["-c", ask]).arg(&script).args(words).output().unwrap()).ok().stdout
    };
    assert_eq!(complete(&["que"]), "queue query\n");
    assert_eq!(complete(&["shares", "--formu"]), "--formula\n");
    assert_eq!(complete(&["usage", "--format", "j"]), "json\n");
    for shell in ["zsh", "fish"] {
        sandbox.run(&format!("completions {shell}")).ok().says(&["sfair", "shares"]);
    }
}

#[test]
fn every_command_has_a_man_page_with_examples() {
    let sandbox = Sandbox::new();
    sandbox.run("man --out man1").ok();
    assert_eq!(sandbox.run("man").ok().stdout, sandbox.read("man1/sfair.1"));
    let help = sandbox.run("--help").ok().stdout;
    let listed = help.split_once("Global options:").unwrap().0.lines();
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<&str> = commands.filter(|command| !["", "help"].contains(command)).collect();
    assert!(commands.len() >= 25, "{help}");
    for command in commands {
        let has_subcommands = sandbox.read(&format!("man1/sfair-{command}.1")).contains(".SH SUBCOMMANDS");
        assert!(
            has_subcommands || sandbox.read(&format!("man1/sfair-{command}.1")).contains(".SH EXAMPLES"),
            "{command}"
        );
    }
    let mut man = Command::new("man");
    man.arg("-l").arg(sandbox.path("man1/sfair-import-dump.1")).env("MANWIDTH", "200");
    Ran::from(man.output().unwrap()).ok().says(&["SYNOPSIS sfair import dump", "--timezone"]);
}
