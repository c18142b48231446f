//! An owner hears each thing once, whatever happens to the night that tells it.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Ran, Recording, Sandbox, skipped};

const ACCOUNTS: [&str; 4] = ["p-climate", "p-fusion", "p-lingua", "p-optics"];
const NIGHT: &str = "nightly --no-pull --out out";
const SEND: &str = "statement --month 2026-02 --out pages --send";

/// Every account is past its budget and has an address, and February is closed. `then` runs after each call.
fn site(then: &str) -> Sandbox {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write(
        "budgets.csv",
        format!("account,hours,period\n{}", ACCOUNTS.map(|name| format!("{name},10,month\n")).concat()),
    );
    sandbox.write(
        "contacts.csv",
        format!("account,email\n{}", ACCOUNTS.map(|name| format!("{name},{name}@example.org\n")).concat()),
    );
    let hook = sandbox.write("hook", format!("#!/bin/sh\necho \"$1 $SFAIR_ACCOUNT\" >> told\n{then}\nexit 0\n"));
    std::fs::set_permissions(hook, PermissionsExt::from_mode(0o755)).unwrap();
    let config = "budgets = 'budgets.csv'\nhook_timeout_seconds = 1\n[nightly]\non_threshold = ['./hook', 'threshold']
        [statements]\ncontacts = 'contacts.csv'\non_statement = ['./hook', 'statement']";
    sandbox.write("sfair.toml", config);
    sandbox.run("statement --month 2026-02 --close").ok();
    sandbox
}

#[track_caller]
fn assert_each_was_told_once(sandbox: &Sandbox) {
    let told = sandbox.read("told");
    let mut told: Vec<&str> = told.lines().collect();
    told.sort_unstable();
    assert_eq!(told, ["statement", "threshold"].map(|kind| ACCOUNTS.map(|name| format!("{kind} {name}"))).concat());
}

#[test]
fn a_killed_night_repeats_no_call_and_loses_none() {
    let sandbox = site("[ $SFAIR_ACCOUNT = p-fusion ] && kill -KILL $PPID");
    for line in [NIGHT, SEND] {
        assert_eq!(sandbox.run(line).code, None);
        sandbox.run(line).ok();
        sandbox.run(line).ok();
    }
    assert_each_was_told_once(&sandbox);
}

#[test]
fn a_hook_that_hangs_is_stopped_and_is_not_called_for_the_same_again() {
    let sandbox = site("[ $SFAIR_ACCOUNT = p-fusion ] && /bin/sleep 600");
    for (line, code) in [(NIGHT, 0), (SEND, 2)] {
        let ran = sandbox.run(line).exits(code);
        assert!((ran.stdout + &ran.stderr).contains("hook_timeout_seconds"));
        sandbox.run(line).ok();
    }
    assert_each_was_told_once(&sandbox);
}

#[test]
fn a_full_disk_tells_no_one_until_it_can_remember_that() {
    if !Command::new("unshare").args(["-rm", "true"]).output().unwrap().status.success() {
        return skipped("a small file system needs a mount namespace");
    }
    let sandbox = site("");
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=2m small disk && cp -a store disk/; export SFAIR_STORE=disk/store
         cat /dev/zero > disk/filler 2> /dev/null
         for try in 1 2; do \"$0\" {NIGHT} && exit 1; \"$0\" {SEND} && exit 1; done
         rm disk/filler; for try in 1 2; do \"$0\" {NIGHT} && \"$0\" {SEND} || exit 1; done"
    );
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", &script, env!("CARGO_BIN_EXE_sfair")]).current_dir(sandbox.path(""));
    Ran::from(command.output().unwrap()).ok().notes(&["No space left"]);
    assert_each_was_told_once(&sandbox);
}
