//! `me --short`, the line for a login message.

use crate::support::{Recording, Sandbox};

#[test]
fn the_line_comes_from_the_users_own_file() {
    // Only users whom the machine knows get a file.
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    sandbox.write("dump.sql", recording.sql(recording.last()).replace("'u09'", "'nobody'").replace("'u01'", "'bin'"));
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    sandbox.write("sfair.toml", "me_dir = 'me'\n");
    let line = |user: &str| sandbox.run(&format!("me --short --user {user}")).ok();
    // team-a has used 4,871 of its 2,000 hours, and sshare gives this user 0.069.
    let from_store = line("bin").says(&["team-a: 2,871 CPU-hours over budget, fairshare 0.07 (9th of 10)."]);
    assert_eq!((from_store.stdout.lines().count(), from_store.stderr.as_str()), (1, ""));
    sandbox.run("me --write").ok();
    std::fs::remove_dir_all(sandbox.path("store")).unwrap();
    let without_age = |text: &str| text.split(" As of").next().unwrap().to_owned();
    assert_eq!(without_age(&line("bin").stdout), without_age(&from_store.stdout));
    line("nobody").says(&["1 job can never start"]);
    sandbox.run("me --short --user sys").refused(&["no file for sys"]);
    sandbox.run("me --short --user bin --format json").refused(&["--short is a line of text"]);
}
