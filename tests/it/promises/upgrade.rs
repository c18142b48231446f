//! A store of format version 1 answers as it is, and the first write upgrades it in one commit.

use std::process::Command;

use serde_json::Value;

use super::{copy_in, version_1};
use crate::support::{Database, Ran, Recording, Sandbox, skipped};

/// The columns of `jobs` that version 3 added.
pub const ADDED_IN_3: [&str; 11] = [
    "step_tasks",
    "parallel_steps",
    "task_mem_kib",
    "oom_steps",
    "licenses",
    "exclusive",
    "seen_waiting",
    "seen_reason",
    "seen_partitions",
    "seen_priority",
    "seen_options",
];
/// The columns of `jobs` that version 2 added.
pub const ADDED: [&str; 11] = [
    "qos_req",
    "constraints",
    "array_throttle",
    "submit_options",
    "steps",
    "step_nodes",
    "used_cpu_ms",
    "peak_mem_kib",
    "node_mem_kib",
    "peak_gpu_percent",
    "peak_gpu_mem_kib",
];

/// The version 1 store, with a journal and a reading beside it.
fn old_store() -> Sandbox {
    let sandbox = version_1();
    copy_in(&sandbox, "1-beside", "store");
    sandbox
}

/// A write that brings another cluster, and so has no reason of its own to touch the old files.
fn import_other_cluster(sandbox: &Sandbox) -> String {
    let jobs = "JobID|User|Account|Submit|Start|End|NCPUS\n1|u|a|1772000000|1772000000|1772000060|4\n";
    format!("import sacct {} --cluster other --timezone UTC", sandbox.write("other.psv", jobs).display())
}

/// The manifest's version. It fails unless every file of runs has the columns of that version.
#[track_caller]
fn version(sandbox: &Sandbox) -> i64 {
    let manifest: Value = serde_json::from_str(&sandbox.read("store/current/manifest.json")).unwrap();
    let version = manifest["format_version"].as_i64().unwrap();
    let widths = sandbox.duckdb(
        "select distinct count(*) - 1 as n from parquet_schema('store/current/jobs/**/*.parquet') group by file_name",
    );
    assert_eq!(widths, [serde_json::json!({"n": if version == 1 { 47 } else { 47 + ADDED.len() + ADDED_IN_3.len() }})]);
    version
}

fn answers(sandbox: &Sandbox) -> Vec<String> {
    let questions = [
        "shares",
        "shares --at 2026-02-22T12:00",
        "usage --by user",
        "explain u01",
        "explain --job 5",
        "limits u01",
        "reconcile",
        "query share-changes",
        "query 'select * from jobs order by job_id, submit'",
        "query 'select * from associations order by id, valid_from'",
        "query 'select * from changes order by id'",
        "query \"select count(*) from runs where qos_req = '' and array_throttle is null\"",
    ];
    questions.map(|question| sandbox.run(&format!("{question} --cluster elbe --format json")).ok().stdout).into()
}

#[test]
fn the_first_write_upgrades_every_file_in_one_commit_and_changes_no_answer() {
    let sandbox = old_store();
    let (content, before) = (sandbox.store_content(), answers(&sandbox));
    let beside =
        || ["journal/elbe/000001-priority.json", "readings.json"].map(|name| sandbox.read(&format!("store/{name}")));
    let journal = beside();
    sandbox.run("import sacct absent.psv").exits(2);
    sandbox.run("pull --db 'mysql://root@localhost/db?socket=absent.sock'").exits(2);
    assert!(sandbox.store_content() == content && version(&sandbox) == 1, "neither a question nor a failure writes");

    sandbox.run(&import_other_cluster(&sandbox)).ok();
    assert_eq!(version(&sandbox), 3);
    assert_eq!(sandbox.path("store/current").read_link().unwrap().to_str(), Some("generations/2"));
    assert_eq!((answers(&sandbox), beside()), (before, journal));
    sandbox.run("check").ok();
}

#[test]
fn a_read_only_store_answers_without_an_upgrade() {
    if !Command::new("unshare").args(["-rm", "true"]).output().unwrap().status.success() {
        return skipped("a read-only file system needs a mount namespace");
    }
    let sandbox = old_store();
    let script = "mount --bind store store && mount -o remount,bind,ro store && ! touch store/x && \"$0\" check >&2 &&
        \"$0\" report --out pages >&2 && \"$0\" query 'select qos_req from jobs' >&2 && \"$0\" shares --format json";
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_sfair")]).current_dir(sandbox.path(""));
    assert_eq!(Ran::from(command.output().unwrap()).ok().rows(), sandbox.rows("shares"));
}

#[test]
fn the_next_pull_fills_the_new_columns_and_keeps_the_runs_that_slurm_has_purged() {
    let recording = Recording::named("monthly-22.05");
    let february = &recording.snapshots[0];
    let database = Database::of(&recording, february);
    database.sql("delete from elbe_job_table where id_job <= 20");
    let mut expected = recording.imported_at(february).all_runs();
    for run in expected.iter_mut().filter(|run| run["job_id"].as_i64() <= Some(20)) {
        assert_ne!(std::mem::replace(&mut run["submit_options"], "".into()), "");
        for column in ["array_throttle", "steps", "step_nodes", "step_tasks", "parallel_steps", "oom_steps"] {
            run[column] = Value::Null;
        }
    }
    for is_upgraded_before in [false, true] {
        let sandbox = old_store();
        if is_upgraded_before {
            sandbox.run(&import_other_cluster(&sandbox)).ok();
        }
        let pull = format!("pull --db '{}' {}", database.url(), recording.flags(february));
        let purged = expected.iter().filter(|run| run["job_id"].as_i64() <= Some(20)).count();
        assert_eq!(sandbox.rows(&pull)[0]["rows_read"], expected.len() - purged);
        assert_eq!(sandbox.duckdb("from jobs where cluster = 'elbe' order by job_id, submit, start"), expected);
        assert_eq!(version(&sandbox), 3);
        sandbox.run("check").ok();
        // An old dump can fill the purged ones too.
        recording.import_into(&sandbox, february);
        assert!(sandbox.duckdb("from jobs where cluster = 'elbe' and submit_options = ''").is_empty());
    }
}

#[test]
fn a_damaged_store_can_be_repaired_and_is_upgraded_by_that() {
    let sandbox = old_store();
    sandbox.write("store/current/jobs/submit_month=2026-02/000001-00002.parquet", "damaged");
    sandbox.run(&import_other_cluster(&sandbox)).refused(&["000001-00002.parquet", "sfair check"]);
    sandbox.run("check --repair").ok();
    assert_eq!(version(&sandbox), 3);
}

#[track_caller]
fn assert_recovers(sandbox: &Sandbox, usage: &[Value]) {
    version(sandbox);
    assert_eq!(sandbox.rows("usage --by user --cluster elbe"), usage);
    sandbox.run("check").ok();
    sandbox.run(&import_other_cluster(sandbox)).ok();
    assert_eq!(sandbox.rows("usage --by user --cluster elbe"), usage);
    assert!(sandbox.read("store/current/manifest.json").contains("\"format_version\": 3"));
}

#[test]
fn a_kill_at_each_step_of_the_upgrade_leaves_a_whole_store_of_one_version() {
    let usage = old_store().rows("usage --by user");
    for calls in ["fsync", "/^link", "/^symlink", "/^rename"] {
        for nth in 1.. {
            let sandbox = old_store();
            let mut traced = Command::new("strace");
            traced.args(["-o", "/dev/null", "-e", &format!("inject={calls}:signal=KILL:when={nth}")]);
            traced.arg(env!("CARGO_BIN_EXE_sfair")).args(shlex::split(&import_other_cluster(&sandbox)).unwrap());
            let ran =
                Ran::from(traced.current_dir(sandbox.path("")).output().expect("strace, which tests/run installs"));
            if ran.stderr.contains("ptrace") {
                return skipped("this machine does not allow tracing");
            }
            if ran.code.is_some() {
                assert!(ran.code == Some(0) && nth > 1, "not killed at {calls}: {ran:?}");
                break;
            }
            assert_recovers(&sandbox, &usage);
        }
    }
}

#[test]
fn a_full_disk_leaves_version_1() {
    if !Command::new("unshare").args(["-rm", "true"]).output().unwrap().status.success() {
        return skipped("a small file system needs a mount namespace");
    }
    let usage = old_store().rows("usage --by user");
    for room_kib in [0, 20, 40] {
        let sandbox = old_store();
        let content = sandbox.store_content();
        let script = format!(
            "mkdir disk && mount -t tmpfs -o size=2m small disk && cp -a store disk/ && head -c {room_kib}K /dev/zero > disk/room
             cat /dev/zero > disk/filler 2> /dev/null; rm disk/room
             \"$0\" --store disk/store {}; code=$?; rm -r store; cp -a disk/store store; exit $code",
            import_other_cluster(&sandbox)
        );
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", &script, env!("CARGO_BIN_EXE_sfair")]).current_dir(sandbox.path(""));
        Ran::from(command.output().unwrap()).refused(&["No space left"]);
        assert!(sandbox.store_content() == content);
        assert_recovers(&sandbox, &usage);
    }
}
