//! The Spark job, run by pyspark in local mode, against `shares`, `usage` and `sshare`; and `shares --usage`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::shares::{assert_equals_sshare, comparable};
use crate::support::{Ran, Recording, Sandbox, assert_near, number, project};

type Row = BTreeMap<String, String>;

/// Runs the job once for each line of arguments, in one JVM that is tuned to start quickly rather than to run quickly.
fn spark(sandbox: &Sandbox, lines: &[&str]) -> Ran {
    let script = "import sys, usage\nsys.exit(max(usage.main(line.split()) for line in sys.argv[1:]))";
    let options = "--master local[1] --driver-java-options '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' \
        --conf spark.ui.enabled=false --conf spark.ui.showConsoleProgress=false --conf spark.sql.shuffle.partitions=1 \
        --conf spark.sql.adaptive.enabled=false pyspark-shell";
    let mut python = sandbox.python();
    python.args(["-B", "-c", script]).args(lines).env("PYTHONPATH", project("queries/spark"));
    python.env("PYSPARK_SUBMIT_ARGS", options).env("SPARK_LOCAL_IP", "127.0.0.1").output().unwrap().into()
}

fn rows_of(sandbox: &Sandbox, file: &str, cluster: &str) -> Vec<Row> {
    let mut reader = csv::Reader::from_path(sandbox.path(file)).unwrap();
    reader.deserialize::<Row>().map(Result::unwrap).filter(|row| row["cluster"] == cluster).collect()
}

/// `flags` choose the store and the cluster; `at` and `window` are those that the job was given.
#[track_caller]
fn assert_agrees(sandbox: &Sandbox, file: &str, cluster: &str, flags: &str, at: &str, window: &str) {
    let (theirs, flags) = (rows_of(sandbox, file, cluster), format!("--cluster {cluster} {flags}"));
    let sum = |ours: &Value, keys: &[&str], column: &str| -> f64 {
        let same = theirs.iter().filter(|row| keys.iter().all(|&key| ours[key] == row[key]));
        same.map(|row| row[column].parse::<f64>().unwrap()).sum()
    };
    for formula in ["slurm", "classic", "capacity", "budget"] {
        let shares = sandbox.rows(&format!("shares {flags} {at} --formula {formula}"));
        let handed = sandbox.rows(&format!("shares {flags} --usage {file} --formula {formula}"));
        assert!(number(&shares[0]["raw_usage"]) > 0.0 && shares.len() == handed.len());
        for (ours, handed) in shares.iter().zip(&handed) {
            assert_near(&ours["raw_usage"], sum(ours, &["account", "user", "partition"], "raw_usage"), 1e-3);
            assert_near(&handed["raw_usage"], number(&ours["raw_usage"]), 1e-3);
            let [a, b] = [ours, handed].map(|row| row["fairshare"].as_f64().unwrap_or(-1.0));
            assert!((a - b).abs() < 1e-9, "{cluster}, {formula}: {ours} != {handed}");
        }
    }
    let usage = sandbox.rows(&format!("usage --by account,user {flags} {window}"));
    for column in ["runs", "cpu_seconds", "gpu_seconds", "billing_seconds"] {
        usage.iter().for_each(|ours| assert_near(&ours[column], sum(ours, &["account", "user"], column), 1e-6));
        let total: f64 = usage.iter().map(|ours| number(&ours[column])).sum();
        assert!((total - sum(&Value::Null, &[], column)).abs() < 1e-3, "{cluster}: {column}");
    }
}

/// `churn` again as `taiga`, with all that no recording has: new settings, an adopted reading, a user added again,
/// and jobs whose end was lost.
fn import_eventful(sandbox: &Sandbox) {
    let churn = Recording::named("churn-26.05");
    let conf = std::fs::read_to_string(churn.folder.join("slurm.conf")).unwrap().replace("tundra", "taiga");
    let later = "PriorityDecayHalfLife=2-0\nPriorityCalcPeriod=7\nPriorityFlags=MAX_TRES_GRES\n\
        PartitionName=gpu TRESBillingWeights=CPU=1,Mem=0.0001G\n";
    sandbox.write("first.conf", &conf);
    sandbox.write("later.conf", format!("ClusterName=taiga\n{later}"));
    sandbox.write("taiga.sql", churn.sql(churn.last()).replace("tundra", "taiga"));
    let run = |line: String| sandbox.run(&format!("{line} --store 'odd[1]'"));
    let import = format!("import dump taiga.sql --timezone UTC --as-of {}", churn.last().time);
    run(format!("{import} --slurm-conf first.conf")).ok();
    run(format!("{import} --slurm-conf later.conf --settings-from 2026-06-10T10:03")).ok();
    let first = &churn.snapshots[0];
    run(format!("audit --adopt --sshare '{}' --at 2026-06-02T12:00", churn.file(first, "sshare.psv").display())).ok();
    let (deleted, added) = (",1,NULL,0,0,12,'u06','b2'", ",0,NULL,0,0,12,'u06','b2'");
    sandbox.write("taiga.sql", sandbox.read("taiga.sql").replace(deleted, added));
    run("import dump taiga.sql --as-of 2026-06-15T13:00".into()).ok();
    let lost = "JobID|Cluster|Account|User|Partition|State|Submit|Start|End|Timelimit|Suspended|AllocTRES
        9001|taiga|a|u01|batch|RUNNING|2026-06-11T00:00:00|2026-06-11T00:00:00|Unknown|1-00:00:00|00:10:00|cpu=64
        9002|taiga|a|u02|batch|RUNNING|2026-06-11T00:00:00|2026-06-11T00:00:00|Unknown|UNLIMITED|00:00:00|cpu=2";
    sandbox.write("lost.psv", lost.replace("        ", "") + "\n");
    run("import sacct lost.psv --as-of 2026-06-15T13:00".into()).ok();
    run("shares".into()).ok().says(&["u06"]).notes(&["job 9001"]);
}

#[test]
fn the_job_agrees_with_shares_usage_and_sshare() {
    let sandbox = Sandbox::new();
    let recordings =
        ["budgets-26.05", "churn-22.05", "fairtree-26.05", "monthly-26.05", "storm-22.05"].map(Recording::named);
    sandbox.write("sfair.toml", recordings.iter().map(Recording::config).collect::<String>());
    recordings.iter().for_each(|recording| recording.import_into(&sandbox, recording.last()));
    import_eventful(&sandbox);
    // Job 214 is suspended at that instant.
    let (at, from) = ("2026-04-01T12:01:07", "2026-03-29");
    let part = format!("store --cluster alpine --at {at} --from {from} --out part.csv");
    spark(&sandbox, &["store odd[1] --config sfair.toml --out all.csv", &part]).ok();

    for recording in &recordings {
        let cluster = &recording.cluster;
        assert_agrees(&sandbox, "all.csv", cluster, "", "", "");
        let handed = sandbox.rows(&format!("shares --cluster {cluster} --usage all.csv"));
        let sshare = comparable(recording, recording.last(), &handed);
        assert_equals_sshare(&handed, &sshare, if cluster == "sierra" { 2e-3 } else { 1e-6 }, cluster);
    }
    assert_agrees(&sandbox, "all.csv", "taiga", "--store 'odd[1]'", "", "");
    assert_agrees(&sandbox, "part.csv", "alpine", "", &format!("--at {at}"), &format!("--from {from} --to {at}"));
}

#[test]
fn the_job_refuses_what_it_cannot_read_before_spark_starts() {
    let sandbox = Recording::named("churn-26.05").imported();
    sandbox.write("newer/current/manifest.json", r#"{"format_version": 4}"#);
    let lines =
        ["nowhere --out u.csv", "newer --out u.csv", "store store --out u.csv", "store --cluster x --out u.csv"];
    spark(&sandbox, &lines).refused(&["cannot read", "format version 4", "each cluster once", "the cluster x"]);
    let pbs = r#"{"clusters": {"old": {"settings": [{"value": {"pbs": {"entity": "euser"}}}]}}}"#;
    sandbox.write("pbs/current/manifest.json", pbs);
    spark(&sandbox, &["pbs --out u.csv"]).refused(&["old runs PBS"]);
    assert!(!sandbox.path("u.csv").exists());
}

#[test]
fn a_usage_file_stands_in_for_the_runs_unless_it_is_faulty() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let line = |row: &Value| {
        let [account, user] = ["account", "user"].map(|key| row[key].as_str().unwrap());
        let used = [("u01", 300), ("u03", 100)].iter().find(|(name, _)| *name == user).map_or(0, |found| found.1);
        format!("{account},{user},2026-03-03T12:00:00+01:00,{used},1\n")
    };
    let lines: Vec<String> = sandbox.rows("shares").iter().map(line).collect();
    let good = format!("account,user,at,own_raw_usage,format_version\n{}", lines.concat());
    let shares = |content: &str, flags: &str| {
        sandbox.write("usage.csv", content);
        sandbox.run(&format!("shares --usage usage.csv {flags}"))
    };
    let rows = shares(&good, "--format json").ok().rows();
    assert_near(&rows[0]["raw_usage"], 400.0, 0.0);
    assert_near(&crate::support::row(&rows, &[("account", "p-climate"), ("user", "")])["norm_usage"], 0.75, 1e-12);
    shares(&good, "").ok().says(&["3 March 2026 12:00 CET"]);

    shares(&good.replace(",300,", ",lots,").replace(",100,", ",-1,"), "").refused(&[
        "2 faults",
        "not a number",
        "negative",
    ]);
    shares(&good.replace("u01", "u99"), "").refused(&["usage.csv:", "no association p-climate/u99"]);
    shares(&format!("{good}{}", lines[3]), "").refused(&["an earlier row"]);
    shares(&good.replacen("T12", "T13", 1), "").refused(&["the instant differs"]);
    shares(&good.replace(&lines[3], ""), "").refused(&["no row for p-climate"]);
    shares(&good.replace(",1\n", ",2\n"), "").refused(&["format version 2", "upgrade"]);
    shares(&sandbox.run("shares --format csv").ok().stdout, "").refused(&["own_raw_usage"]);
    shares(&good, "--half-life 1-0").refused(&["cannot be used with"]);
}
