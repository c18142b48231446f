//! Where users already look: the line for a login message, and OnDemand.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Recording, Sandbox};

/// Only users whom the machine knows get a file.
fn with_known_users() -> Sandbox {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    sandbox.write("dump.sql", recording.sql(recording.last()).replace("'u09'", "'nobody'").replace("'u01'", "'bin'"));
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    sandbox
}

#[test]
fn the_line_comes_from_the_users_own_file() {
    let sandbox = with_known_users();
    sandbox.write("sfair.toml", "me_dir = 'me'\n");
    let line = |user: &str| sandbox.run(&format!("me --short --user {user}")).ok();
    // team-a has used 4,871 of its 2,000 hours, and sshare gives this user 0.069.
    let from_store = line("bin").says(&["team-a: 2,871 CPU-hours over budget, fairshare 0.07 (9th of 10)."]);
    assert_eq!((from_store.stdout.lines().count(), from_store.stderr.as_str()), (1, ""));
    // team-c has hours of its own, but the fund above it is 284 over.
    line("u04").says(&["team-c: no CPU-hours left in a budget that it draws on"]);
    sandbox.run("me --write").ok();
    std::fs::remove_dir_all(sandbox.path("store")).unwrap();
    let without_age = |text: &str| text.split(" As of").next().unwrap().to_owned();
    assert_eq!(without_age(&line("bin").stdout), without_age(&from_store.stdout));
    line("nobody").says(&["1 job can never start"]);
    sandbox.run("me --short --user sys").refused(&["no file for sys"]);
    sandbox.run("me --short --user bin --format json").refused(&["--short is a line of text"]);
}

#[test]
fn a_closed_site_gives_ondemand_a_private_file_for_each_user() {
    let sandbox = with_known_users();
    sandbox.run("budgets --ondemand all.json").ok().says(&["closed to users", "Name a folder"]);
    sandbox.write("ood/sierra/gone.balance.json", "{}");
    sandbox.write("sfair.toml", "[nightly]\nondemand = 'ood/'");
    sandbox.run("nightly --no-pull --out www").ok();
    let file: Value = serde_json::from_str(&sandbox.read("ood/sierra/bin.balance.json")).unwrap();
    // team-a has used 4,871 of its 2,000 hours, to the nearest hour.
    let [balance] = &file["balances"].as_array().unwrap()[..] else { panic!("{file}") };
    assert_eq!([&file["version"], &balance["user"], &balance["project"]], [&json!(1), &json!("bin"), &json!("team-a")]);
    assert!((-2872..=-2871).contains(&balance["value"].as_i64().unwrap()), "{file}");
    assert_eq!(sandbox.path("ood/sierra/bin.balance.json").metadata().unwrap().permissions().mode() & 0o007, 0);
    assert!(!sandbox.path("ood/sierra/gone.balance.json").exists());
    sandbox.run("budgets --ondemand new/").ok().says(&["new/sierra/$USER.balance.json", "does not know, such as u02"]);
}
