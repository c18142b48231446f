//! The store as outside readers, backups and `check` see it.

use std::process::Command;

use crate::support::{Database, Ran, Recording, Sandbox};

#[test]
fn polars_and_duckdb_read_every_run_once_through_a_plain_glob() {
    let (monthly, churn) = (Recording::named("monthly-26.05"), Recording::named("churn-26.05"));
    let sandbox = monthly.imported_at(&monthly.snapshots[0]);
    monthly.import_into(&sandbox, monthly.last());
    churn.import_into(&sandbox, churn.last());
    let rows_in = |recording: &Recording| {
        recording
            .sql(recording.last())
            .split("_job_table` VALUES\n")
            .nth(1)
            .unwrap()
            .split(";\n")
            .next()
            .unwrap()
            .lines()
            .count()
    };
    let expected = rows_in(&monthly) + rows_in(&churn);
    let counted = sandbox.duckdb("select count(*) as n, count(distinct (cluster, job_id, submit)) as keys, count(distinct submit_month) as months from jobs");
    assert_eq!(counted, [serde_json::json!({"n": expected, "keys": expected, "months": 3})]);
    let script = "import polars as pl
jobs = pl.read_parquet('store/current/jobs/**/*.parquet')
print(len(jobs), jobs['cluster'].n_unique(), jobs.schema['end'], jobs.schema['cpus'])";
    Ran::from(sandbox.python().args(["-c", script]).output().unwrap())
        .ok()
        .says(&[&format!("{expected} 2 Datetime(time_unit='ms', time_zone='UTC') Int64")]);
}

#[test]
fn a_store_without_runs_can_be_read() {
    let recording = Recording::named("monthly-22.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    database.sql("delete from elbe_job_table");
    sandbox.run(&format!("pull --db '{}'", database.url())).ok();
    assert!(sandbox.all_runs().is_empty() && sandbox.rows("usage --by day").is_empty());
    ["check", "shares", "report --out report"].iter().for_each(|line| drop(sandbox.run(line).ok()));
    recording.import_into(&sandbox, recording.last());
    assert_eq!(sandbox.all_runs(), recording.imported().all_runs());
}

#[test]
fn check_finds_a_flipped_byte_or_a_missing_file_and_its_remedy_works() {
    let recording = Recording::named("churn-22.05");
    let sandbox = recording.imported();
    let (files, expected) = (sandbox.store_content(), sandbox.rows("shares"));
    sandbox.run("check").ok().says(&["sound"]);
    let mut random = fastrand::Rng::with_seed(3);
    for (path, bytes) in &files {
        let mut flipped = bytes.clone();
        flipped[random.usize(bytes.len() / 2..bytes.len())] ^= 4;
        std::fs::write(path, flipped).unwrap();
        sandbox.run("check").exits(1).says(&[path.file_stem().unwrap().to_str().unwrap(), "To repair"]);
        let ran = sandbox.run("shares --format json");
        assert!(
            ran.code == Some(2) && ran.stderr.contains("sfair check") || ran.rows() == expected,
            "a wrong number from {path:?}"
        );
        std::fs::remove_file(path).unwrap();
        sandbox.run("check").exits(1);
        std::fs::write(path, bytes).unwrap();
    }
    let (jobs, bytes) = files.iter().find(|(path, _)| path.to_string_lossy().contains("/jobs/")).unwrap();
    std::fs::write(jobs.with_file_name("copy.parquet"), bytes).unwrap();
    std::fs::remove_file(jobs).unwrap();
    assert_eq!(sandbox.run("check --format json").exits(1).rows().len(), 2);
    sandbox.run("check --repair").ok().notes(&["dropped jobs/"]);
    recording.import_into(&sandbox, recording.last());
    assert_eq!(sandbox.all_runs(), recording.imported().all_runs());
}

#[test]
fn a_copy_that_followed_the_link_is_still_a_store() {
    let recording = Recording::named("monthly-22.05");
    let (original, copy) = (recording.imported_at(&recording.snapshots[0]), Sandbox::new());
    assert!(
        Command::new("cp").arg("-rL").arg(original.path("store")).arg(copy.path("store")).status().unwrap().success()
    );
    assert_eq!(copy.rows("shares"), original.rows("shares"));
    recording.import_into(&copy, recording.last());
    assert_eq!(copy.all_runs(), recording.imported().all_runs());
    copy.run("check").ok();
}

#[test]
fn a_locked_missing_or_newer_store_is_refused() {
    let recording = Recording::named("monthly-22.05");
    let sandbox = recording.imported();
    let import = format!("import dump '{}'", recording.file(recording.last(), "slurm_acct_db.sql.gz").display());
    let lock = std::fs::File::open(sandbox.path("store/lock")).unwrap();
    lock.lock().unwrap();
    sandbox.run(&import).refused(&["locked", "try again"]);
    sandbox.run("shares").ok();
    sandbox.run("check --cluster elba").ok().notes(&["unknown cluster 'elba'; the whole store was checked"]);
    lock.unlock().unwrap();
    sandbox.run("--store absent shares").refused(&["no store at absent", "sfair pull"]);
    let manifest = "store/current/manifest.json";
    sandbox.write(manifest, sandbox.read(manifest).replace("\"format_version\": 3", "\"format_version\": 99"));
    ["shares", "check", &import]
        .iter()
        .for_each(|line| drop(sandbox.run(line).refused(&["format version 99", "upgrade sfair"])));
}

#[test]
fn many_small_pulls_leave_few_files() {
    let recording = Recording::named("monthly-22.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    let pull = format!("pull --db '{}'", database.url());
    for night in 0..20 {
        database.add_jobs("elbe", 1000 + 10 * night, 10, 1_773_400_000 + 3600 * night as i64);
        sandbox.run(&pull).ok();
    }
    let files = sandbox.store_content().iter().filter(|(path, _)| path.to_string_lossy().contains("/jobs/")).count();
    assert!(files <= 10 && sandbox.path("store/generations").read_dir().unwrap().count() <= 13, "{files} files");
    let fresh = Sandbox::new();
    fresh.run(&pull).ok();
    assert_eq!(sandbox.all_runs(), fresh.all_runs());
}

#[test]
fn runs_that_are_scattered_over_the_months_are_stored_once_in_few_files() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(8));
    let submits: Vec<i64> = (0..6000).map(|_| 1_735_689_600 + random.i64(0..365 * 86_400)).collect();
    let row = |(submit, id): (&i64, i64)| format!("{id}|u01|a|{submit}|{submit}|{}|4\n", submit + id);
    let rows: String = submits.iter().zip(1..).map(row).collect();
    sandbox.write("jobs.psv", format!("JobID|User|Account|Submit|Start|End|NCPUS\n{rows}{rows}"));
    sandbox.run("import sacct jobs.psv --cluster c --timezone UTC").ok();
    let sums = r#"select count(*) runs, sum(epoch(submit))::bigint submits, bool_and(epoch("end" - start) = job_id) whole from jobs"#;
    assert_eq!(
        sandbox.duckdb(sums)[0],
        serde_json::json!({"runs": 6000, "submits": submits.iter().sum::<i64>(), "whole": true})
    );
    sandbox.run("check").ok().says(&["in 13 files"]);
}

#[test]
fn a_job_that_ran_hundreds_of_times_has_each_run_stored_once() {
    let sandbox = Sandbox::new();
    let submit = |run: i64| 1_770_000_000 + 100 * run;
    let waiting: String = (0..300).map(|run| format!("7|u01|a|{}|Unknown|Unknown|4\n", submit(run))).collect();
    let ended = |run| format!("{}|{}|4\n", submit(run) + 10, submit(run) + 70);
    let whole: String = (0..300).map(|run| format!("7|u01|a|{}|{}", submit(run), ended(run))).collect();
    let without_submit: String = (0..300).map(|run| format!("7|u01|a|{}", ended(run))).collect();
    let heading = "JobID|User|Account|Submit|Start|End|NCPUS\n";
    let inputs = [
        format!("{heading}{waiting}{whole}{waiting}"),
        format!("{heading}{whole}"),
        format!("{}{without_submit}{without_submit}", heading.replace("Submit|", "")),
    ];
    for input in inputs {
        sandbox.write("jobs.psv", input);
        sandbox.run("import sacct jobs.psv --cluster c --timezone UTC").ok();
        let sums = r#"select count(*) runs, sum(epoch("end" - submit))::bigint as total from jobs"#;
        assert_eq!(sandbox.duckdb(sums)[0], serde_json::json!({"runs": 300, "total": 300 * 70}));
    }
}
