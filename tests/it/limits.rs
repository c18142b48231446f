//! `limits`, and the counters behind it, against the recordings.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

use crate::support::{Recording, Sandbox, Snapshot, assert_near, number, psv, row};

/// By account, user, partition, QOS, limit and TRES.
type Counters = BTreeMap<[String; 6], f64>;

fn counters(sandbox: &Sandbox, recording: &Recording, snapshot: &Snapshot) -> Counters {
    let rows = sandbox.rows(&format!("limits --counters --cluster {} --at {}", recording.cluster, snapshot.time));
    let key = |row: &Value| {
        ["account", "user", "partition", "qos", "limit", "tres"].map(|name| row[name].as_str().unwrap().to_owned())
    };
    rows.iter().map(|row| (key(row), number(&row["used"]))).collect()
}

fn from_sshare(text: &str) -> Counters {
    let mut counters = Counters::new();
    for line in psv(text) {
        for (heading, limit) in [("GrpTRESRaw", "GrpTRESMins"), ("TRESRunMins", "GrpTRESRunMins")] {
            for (tres, count) in line[heading].split(',').filter_map(|entry| entry.split_once('=')) {
                let key = [line["Account"].as_str(), &line["User"], &line["Partition"], "", limit, tres];
                counters.insert(key.map(String::from), count.parse().unwrap());
            }
        }
    }
    counters
}

/// Reads `QOS=bought(3) GrpJobs=N(0) GrpTRESMins=cpu=400000(232767),mem=N(393370075)`.
fn from_assoc_mgr(text: &str) -> Counters {
    let entry = Regex::new(r"^(?:(.+)=)?\w+\(([\d.]+)\)$").unwrap();
    let mut counters = Counters::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("QOS=")) {
        let qos = line.split('(').next().unwrap();
        let fields = line.split(' ').filter_map(|field| field.split_once('='));
        for (limit, values) in fields.filter(|(name, _)| name.starts_with("Grp") && *name != "GrpJobsAccrue") {
            for found in values.split(',').map(|value| entry.captures(value).unwrap()) {
                let key = ["", "", "", qos, limit, found.get(1).map_or("", |tres| tres.as_str())];
                counters.insert(key.map(String::from), found[2].parse().unwrap());
            }
        }
    }
    counters
}

/// slurmdbd renames a user in all of its history.
fn latest_name(recording: &Recording, user: &str) -> String {
    let command = format!("sacctmgr -i modify user {user} set newname=");
    recording.admin_actions.iter().find_map(|action| action["command"].strip_prefix(&command)).unwrap_or(user).into()
}

#[test]
fn counters_equal_slurms_in_every_recording() {
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for recording in Recording::all() {
        let sandbox = recording.imported();
        for snapshot in &recording.snapshots {
            let read = |name| std::fs::read_to_string(recording.file(snapshot, name)).unwrap();
            let ours = counters(&sandbox, &recording, snapshot);
            for (key, theirs) in
                from_sshare(&read("sshare.psv")).into_iter().chain(from_assoc_mgr(&read("qos-usage.txt")))
            {
                // slurmctld's own figure keeps a residue after a resize, or a usage factor that is a fraction or changes.
                // Under monsoon's fraction, that stays below the worth of ten CPU-minutes, of 2,000 MiB each.
                let tolerance = match (key[4].as_str(), recording.cluster.as_str()) {
                    ("GrpTRESRunMins", "alpine" | "tundra") => continue,
                    ("GrpTRESRunMins", "monsoon") => 10.0 * if key[5] == "mem" { 2000.0 } else { 1.0 },
                    _ => 1.0,
                };
                let mut renamed = key.clone();
                renamed[1] = latest_name(&recording, &key[1]);
                let ours = ours.get(&key).or(ours.get(&renamed)).copied().unwrap_or(0.0);
                compared += usize::from(theirs > 0.0);
                if (ours - theirs).abs() > tolerance {
                    wrong.push(format!("{:?} {}: {key:?} is {ours}, not {theirs}", recording.folder, snapshot.name));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(compared > 2000, "only {compared} counters were compared");
}

#[test]
fn a_users_limits_come_with_their_use_and_source() {
    let recording = Recording::named("budgets-26.05");
    let sandbox = recording.imported();
    let sshare = from_sshare(&std::fs::read_to_string(recording.file(recording.last(), "sshare.psv")).unwrap());
    let rows = sandbox.rows("limits U01");
    for (account, value) in [("team-a", 120_000), ("students", 300_000)] {
        let found =
            row(&rows, &[("qos", "student"), ("limit", "GrpTRESMins"), ("source", &format!("account {account}"))]);
        assert_eq!(
            (&found["value"], &found["account"], &found["cluster"]),
            (&value.into(), &"team-a".into(), &"sierra".into())
        );
        assert_eq!(number(&found["used"]), sshare[&[account, "", "", "", "GrpTRESMins", "cpu"].map(String::from)]);
    }
    let of_partition = row(&rows, &[("qos", "normal"), ("partition", "gpu"), ("limit", "GrpTRESMins")]);
    assert_eq!((&of_partition["source"], &of_partition["used"]), (&"partition QOS gpu-part".into(), &3836.into()));
    let bought = row(&rows, &[("qos", "bought"), ("limit", "GrpTRESMins"), ("tres", "cpu")]);
    assert_eq!(bought["replaces"], "120,000 on account team-a and 300,000 on account students");
}

#[test]
fn a_qos_limit_replaces_the_associations() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let rows = sandbox.rows("limits u09");
    assert!(rows.iter().all(|row| row["partition"] == "batch" && row["account"] == "exploratory"));
    let [normal, priority] = ["normal", "priority"].map(|qos| row(&rows, &[("qos", qos), ("limit", "GrpTRESRunMins")]));
    assert_eq!([&normal["value"], &normal["used"], &priority["value"]], [110_000, 14_401, 1_198_080]);
    sandbox.run("limits u09").ok().says(&[
        "normal (default)",
        "110,000 14,401 CPU-minutes",
        "QOS priority replaces 110,000",
    ]);
    sandbox.run("limits --account exploratory").ok().says(&["user u09 in exploratory, partition batch"]);
}

#[test]
fn a_users_shared_limit_counts_the_jobs_of_sibling_accounts() {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    // students gets a GrpTRESRunMins beside its GrpTRESMins.
    sandbox.write("dump.sql", recording.sql(recording.last()).replace("'1=300000',''", "'1=300000','1=999999'"));
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    let mut largest = 0.0;
    for snapshot in &recording.snapshots {
        let sshare = from_sshare(&std::fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
        let theirs = sshare[&["students", "", "", "", "GrpTRESRunMins", "cpu"].map(String::from)];
        let rows = sandbox.rows(&format!("limits u04 --at {}", snapshot.time));
        let limit = row(&rows, &[("qos", "normal"), ("limit", "GrpTRESRunMins"), ("source", "account students")]);
        assert_near(&limit["used"], theirs, 1.0);
        let own = [limit["account"].as_str().unwrap(), "", "", "", "GrpTRESRunMins", "cpu"].map(String::from);
        largest = f64::max(largest, theirs - sshare[&own]);
    }
    assert!(largest > 0.0, "no sibling ever had a running job");
}

#[test]
fn unknown_names_get_the_nearest() {
    let sandbox = Recording::named("budgets-26.05").imported();
    sandbox.run("limits u9").refused(&["unknown user 'u9'", "u09"]);
    sandbox.run("limits --account team").refused(&["unknown account 'team'", "team-a"]);
    sandbox.run("limits u01 --account lab-x").refused(&["u01 has no association in lab-x"]);
}
