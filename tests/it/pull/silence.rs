//! The wall clock is not the age of the data.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{pull, pulled};
use crate::support::{Database, Lab, Recording, Sandbox, assert_near, row};

const STALE: &str = "the database is stale";

/// A recording that ends with running jobs, long before today.
fn stalled() -> (Recording, Database<'static>) {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    assert_ne!(database.sql("select count(*) from alpine_job_table where time_start > 0 and time_end = 0"), "0");
    (recording, database)
}

/// Pulls, and gives how many seconds the data is behind the clock, and whether the pull called it stale.
fn age(sandbox: &Sandbox, url: &str) -> (i64, bool) {
    let ran = pull(sandbox, url, "--format json").ok();
    let as_of = chrono::DateTime::parse_from_rfc3339(ran.rows()[0]["as_of"].as_str().unwrap()).unwrap();
    (chrono::Utc::now().timestamp() - as_of.timestamp(), ran.stderr.contains(STALE))
}

#[test]
fn a_stalled_database_is_dated_by_its_last_sign_of_life() {
    let (recording, database) = stalled();
    let (sandbox, flags) = (Sandbox::new(), recording.flags(recording.last()));
    let ran = pull(&sandbox, &database.reader_url(""), flags.split(" --as-of").next().unwrap()).ok();
    let note = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    let note = regex::Regex::new(r"[\d,.]+ days").unwrap().replace(&note[note.find(STALE).unwrap()..], "N days");
    insta::assert_snapshot!(note, @"the database is stale: slurmdbd last wrote to it on 7 April 2026 12:00 CEST, N days ago, so running jobs count only up to then. Is slurmdbd down, or is this a replica that has stalled? If the data is complete up to a later time, give that with --as-of");
    assert_eq!(sandbox.rows("usage --by user"), recording.imported().rows("usage --by user"));
    sandbox.run("plan priority --formula classic").ok().says(&["the plan is stale", "export.max_age_hours"]);
    assert!(!pull(&sandbox, &database.url(), &flags).ok().stderr.contains(STALE), "--as-of says how old the data is");
}

#[test]
fn any_recent_sign_of_life_will_do_and_a_silence_never_moves_the_time_back() {
    let signs = [
        "insert into alpine_last_ran_table values (@then, 0, 0)",
        "update alpine_job_table set time_end = @then where id_job = 7",
        "update alpine_job_table set mod_time = @then where time_end = 0",
        "update alpine_usage_hour_table set mod_time = @then limit 1",
        "update alpine_event_table set time_end = @then limit 1",
        "insert into txn_table (timestamp, action, name, actor) values (@then, 1428, 'a', 'root')",
    ];
    for sign in signs {
        let ((_, database), sandbox) = (stalled(), Sandbox::new());
        database.sql(&format!("set @then = unix_timestamp() - 5 * 3600; {sign}"));
        let (seconds, is_stale) = age(&sandbox, &database.url());
        assert!(is_stale && (5 * 3600..5 * 3600 + 600).contains(&seconds), "{sign}: {seconds}");
        database.sql(&format!("set @then = unix_timestamp() - 3600; {sign}"));
        let (seconds, is_stale) = age(&sandbox, &database.url());
        assert!(!is_stale && seconds < 600, "{sign}: {seconds}");
    }
    let (_, database) = stalled();
    database.sql("insert into alpine_last_ran_table values (unix_timestamp(), 0, 0)");
    let sandbox = pulled(&database.url(), "");
    database.sql("update alpine_last_ran_table set hourly_rollup = 4e9");
    let (seconds, is_stale) = age(&sandbox, &database.url());
    assert!(is_stale && seconds < 600, "{seconds}");
}

#[test]
fn another_client_is_no_sign_of_life_where_slurmdbd_used_to_roll_up_every_hour() {
    let (_, database) = stalled();
    let mut client = database.server.client("mariadb");
    let mut client =
        client.args(["--unbuffered", &database.name]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(client.stdin.as_ref().unwrap(), "select 1;").unwrap();
    BufReader::new(client.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(!age(&Sandbox::new(), &database.url()).1);
    database.sql("update alpine_usage_hour_table set mod_time = time_start + 3600");
    assert!(age(&Sandbox::new(), &database.url()).1);
    client.wait().unwrap();
}

#[test]
fn a_live_cluster_without_news_is_fresh_until_slurmdbd_stops() {
    let Some(mut lab) = Lab::start("bare", "2026-03-01T00:00:00") else { return };
    lab.run("sacctmgr -i add account a && sacctmgr -i add user u01 account=a && sleep 0.5").ok();
    lab.submit("u01", "a", 3 * 86_400, 4 * 1440, "-n 4");
    lab.advance(8 * 3600);
    assert!(!lab.pull().stderr.contains(STALE));
    let theirs: f64 = lab.run("sshare -nP -A a -u u01 -o RawUsage | tail -1").ok().stdout.trim().parse().unwrap();
    let ours = lab.sandbox.rows("shares");
    assert!(theirs > 90_000.0);
    // sshare is of the last calculation, a few seconds ago.
    assert_near(&row(&ours, &[("user", "u01")])["raw_usage"], theirs, 100.0);

    let connections = "mariadb -N -S $LAB_ROOT/mysql.sock -e 'show processlist' | grep -q slurm_acct_db";
    lab.run(&format!("sacctmgr -i shutdown; for _ in $(seq 100); do {connections} || break; sleep 0.2; done")).ok();
    lab.advance(8 * 3600);
    lab.run("sfair pull --db \"$DB\"").ok().notes(&[STALE]);
    assert_eq!(lab.sandbox.rows("shares"), ours);
}
