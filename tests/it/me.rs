//! `me`, from the store and from the users' private files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::policy::with_conf;
use crate::support::{Ran, Recording, Sandbox, assert_near, psv, row, skipped};

/// Without the data's age, which depends on the clock.
fn screen(sandbox: &Sandbox, flags: &str) -> String {
    let text = sandbox.run(&format!("me {flags} --no-estimates")).ok().stdout;
    let (heading, body) = text.split_once('\n').unwrap();
    format!("{}\n{body}", heading.split(" (").next().unwrap())
}

#[test]
fn one_screen_has_the_factor_the_budgets_and_the_limits() {
    let recording = Recording::named("monthly-26.05");
    let (sandbox, snapshot) = (recording.imported(), &recording.snapshots[1]);
    let sshare = psv(&fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
    let rows = sandbox.rows(&format!("me --user u03 --at {}", snapshot.time));
    let factor = sshare.iter().find(|row| row["User"] == "u03").unwrap()["FairShare"].parse().unwrap();
    assert_near(&rows[0]["fairshare"], factor, 1e-6);
    let limit = row(rows[0]["limits"].as_array().unwrap(), &[("limit", "GrpTRESMins")]);
    assert_eq!((&limit["value"], &rows[0]["budgets"][0]["budget_hours"]), (&2_160_000.into(), &36_000.0.into()));
    let screen = screen(&sandbox, &format!("--user u01 --at {}", snapshot.time));
    assert!(screen.lines().count() <= 24 && !screen.contains("u02"), "{screen}");
    insta::assert_snapshot!("one_screen", screen);
}

#[test]
fn it_points_out_a_job_that_can_never_start() {
    let sandbox = Recording::named("budgets-26.05").imported();
    insta::assert_snapshot!("stuck_job", screen(&sandbox, "-u u09"));
    assert!(!sandbox.run("me -u u07").ok().stdout.contains("175"));
}

/// `budgets`, with `PrivateData`, and with two of its users renamed to users that every machine has.
fn private_site() -> Sandbox {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    sandbox.write("dump.sql", recording.sql(recording.last()).replace("'u09'", "'nobody'").replace("'u01'", "'bin'"));
    sandbox
        .write("slurm.conf", fs::read_to_string(recording.folder.join("slurm.conf")).unwrap() + "PrivateData=jobs\n");
    sandbox.write("sfair.toml", "me_dir = 'me'\n");
    let flags = format!("--timezone {} --slurm-conf slurm.conf --as-of {}", recording.timezone, recording.last().time);
    sandbox.run(&format!("import dump dump.sql {flags}")).ok();
    sandbox
}

fn set_mode(sandbox: &Sandbox, name: &str, mode: u32) {
    fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn each_user_can_read_only_their_own_file() {
    if uzers::get_current_uid() != 0 {
        return skipped("acting as other users needs root");
    }
    let sandbox = private_site();
    let (binary, copy) = (env!("CARGO_BIN_EXE_sfair"), sandbox.path("sfair"));
    fs::hard_link(binary, &copy).or_else(|_| fs::copy(binary, &copy).map(drop)).unwrap();
    let uid = |name: &str| uzers::get_user_by_name(name).unwrap().uid();
    let run_as = |user: &str, line: &str| {
        let mut command = Command::new(&copy);
        command.args(line.split(' ')).current_dir(sandbox.path("")).env_clear().env("SFAIR_STORE", "store");
        Ran::from(command.uid(uid(user)).gid(uid(user)).output().unwrap())
    };
    set_mode(&sandbox, "", 0o755);
    assert!(Command::new("chown").args(["-R", "daemon"]).arg(sandbox.path("store")).status().unwrap().success());
    let from_store = sandbox.run("me --user nobody").ok().stdout;
    // The first writer cannot give files away, and grants each with an ACL.
    fs::create_dir(sandbox.path("me")).unwrap();
    chown(sandbox.path("me"), Some(uid("daemon")), None).unwrap();
    for writer in ["daemon", "root"] {
        run_as(writer, "me --write").ok().says(&["Wrote 3 files"]).notes(&["7 users whom this machine does not know"]);
        let body = |text: &str| text.split_once('\n').unwrap().1.to_owned();
        assert_eq!(body(&run_as("nobody", "me").ok().stdout), body(&from_store));
        assert_eq!(run_as("bin", "me --format json").ok().rows()[0]["account"], "team-a");
        run_as("bin", "me --user nobody").refused(&["nobody.me.json", "Permission denied"]);
    }
    run_as("nobody", "shares").refused(&["Permission denied"]);
    run_as("sys", "me").refused(&["no file for sys"]);

    let gone = sandbox.write("me/sierra/gone.me.json", "{\"format_version\": 2}");
    run_as("sys", "me --user gone").refused(&["version 2", "upgrade sfair"]);
    sandbox.run("me --write").ok();
    assert!(!gone.exists());
    set_mode(&sandbox, "me", 0o777);
    sandbox.run("me --write").refused(&["everyone can write to me"]);
}

#[test]
fn a_half_life_that_cannot_be_read_gives_no_factor() {
    let sandbox = with_conf("fairtree-26.05", |conf| conf.to_owned() + "PriorityDecayHalfLife=a-week\n");
    for command in ["me --user u09", "shares", "explain u09", "backtest", "report --out report"] {
        sandbox.run(command).refused(&["'a-week' is not a duration"]);
    }
    sandbox.run("usage").ok();
}
