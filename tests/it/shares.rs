//! `shares` against what real Slurm's `sshare` printed.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Lab, Recording, Sandbox, Snapshot, number, psv, row};

/// Asserts that `ours` has the rows of an `sshare -P` listing, with the same numbers. Gives the number of factors
/// that it compared.
#[track_caller]
pub fn assert_equals_sshare(ours: &[Value], sshare: &str, tolerance: f64, what: &str) -> usize {
    let theirs = psv(sshare);
    assert_eq!(ours.len(), theirs.len(), "{what}: the number of associations");
    let is_fair_tree = theirs[0]["NormShares"] == "0.000000";
    let mut factors = 0;
    for expected in &theirs {
        let found = row(
            ours,
            &[("account", &expected["Account"]), ("user", &expected["User"]), ("partition", &expected["Partition"])],
        );
        let shares = found["raw_shares"].to_string();
        assert!(["", shares.trim_matches('"')].contains(&expected["RawShares"].as_str()), "{what}: shares in {found}");
        let columns = [
            ("RawUsage", "raw_usage", 1.0),
            ("NormShares", "norm_shares", 1e-6),
            ("NormUsage", "norm_usage", 1e-6),
            ("EffectvUsage", "effective_usage", tolerance),
            ("FairShare", "fairshare", tolerance),
            ("LevelFS", "level_fs", 1e-6),
        ];
        for (heading, column, tolerance) in
            columns.into_iter().filter(|(heading, ..)| is_fair_tree || *heading != "LevelFS")
        {
            if expected[heading].is_empty() {
                assert!(may_be_blank(heading, expected), "{what}: sshare has no {heading} in {expected:?}");
                continue;
            }
            let printed: f64 = expected[heading].parse().unwrap();
            factors += usize::from(heading == "FairShare");
            let ours = number(&found[column]);
            assert!(
                ours == printed || (ours - printed).abs() <= tolerance,
                "{what}: sshare has {heading} {printed} for {found}"
            );
        }
    }
    assert!(factors > 0, "{what}: no factor was compared");
    factors
}

fn may_be_blank(heading: &str, row: &BTreeMap<String, String>) -> bool {
    let (is_account, is_root) = (row["User"].is_empty(), row["User"].is_empty() && row["Account"] == "root");
    let is_without_factor =
        !is_account && ["NormUsage", "EffectvUsage", "FairShare"].iter().all(|name| row[*name].is_empty());
    match heading {
        "FairShare" => is_account || is_without_factor,
        "NormUsage" | "EffectvUsage" => is_root || is_without_factor,
        "LevelFS" => is_root || row["RawShares"] == "parent",
        _ => false,
    }
}

/// A listing with only the shares and the raw usage of one user left.
fn without_factor(sshare: &str, account: &str, user: &str) -> String {
    let headings: Vec<&str> = sshare.lines().next().unwrap().split('|').collect();
    let mut kept = String::new();
    for line in sshare.lines() {
        let mut fields: Vec<&str> = line.split('|').collect();
        for (heading, field) in
            headings.iter().zip(&mut fields).filter(|_| line.contains(&format!(" {account}|{user}|")))
        {
            if ["NormUsage", "EffectvUsage", "FairShare"].contains(heading) {
                *field = "";
            }
        }
        kept += &(fields.join("|") + "\n");
    }
    kept
}

/// What a snapshot's `sshare` printed, as far as `ours` can be held to it.
pub fn comparable(recording: &Recording, snapshot: &Snapshot, ours: &[Value]) -> String {
    let read = |name| std::fs::read_to_string(recording.file(snapshot, name)).unwrap();
    let mut sshare = recording.with_names_of(&read("sshare.psv"), ours);
    // Under classic, slurmctld fixes the factor of a user with a waiting job before it has charged the whole period.
    // The tests of `audit` hold those factors to the range that this allows.
    for job in psv(&read("squeue.psv")).iter().filter(|job| job["STATE"] == "PENDING" && recording.is_classic()) {
        sshare = without_factor(&sshare, &job["ACCOUNT"], &job["USER"]);
    }
    // Under depth-oblivious, sshare works a user out from the figures that later siblings had when they were last asked
    // for. On a young, full cluster those are far out of date.
    if recording.folder.ends_with("busy-flags-22.05") {
        for pair in psv(&sshare).windows(2).filter(|pair| pair.iter().all(|row| !row["User"].is_empty())) {
            sshare = without_factor(&sshare, pair[0]["Account"].trim(), &pair[0]["User"]);
        }
    }
    sshare
}

#[track_caller]
pub fn assert_equals_snapshot(sandbox: &Sandbox, recording: &Recording, snapshot: &Snapshot) {
    compare_snapshot(sandbox, recording, snapshot);
}

/// Gives the number of factors that were compared.
#[track_caller]
fn compare_snapshot(sandbox: &Sandbox, recording: &Recording, snapshot: &Snapshot) -> usize {
    let is_oblivious =
        std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap().contains("DEPTH_OBLIVIOUS");
    let what = format!("{} {}", recording.folder.display(), snapshot.name);
    let ours = sandbox.rows(&format!("shares --cluster {} --at {}", recording.cluster, snapshot.time));
    let sshare = comparable(recording, snapshot, &ours);
    assert_equals_sshare(&ours, &sshare, if is_oblivious { 2e-3 } else { 1e-6 }, &what)
}

#[test]
fn every_snapshot_of_every_recording_equals_sshare() {
    let (mut factors, mut users) = (0, 0);
    for recording in Recording::all() {
        for dumped in recording.dumped() {
            let sandbox = recording.imported_at(dumped);
            for snapshot in recording.snapshots.iter().filter(|snapshot| snapshot.time <= dumped.time) {
                factors += compare_snapshot(&sandbox, &recording, snapshot);
                let printed = psv(&std::fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
                users += printed.iter().filter(|row| !row["User"].is_empty()).count();
            }
        }
    }
    assert!(users > 500 && factors >= users * 9 / 10, "{factors} factors were compared, for {users} users");
}

#[test]
fn dumps_may_arrive_in_either_order() {
    for recording in ["churn-22.05", "churn-26.05", "fairtree-23.11"].map(Recording::named) {
        let (first, last) = (recording.dumped().next().unwrap(), recording.last());
        let expected = recording.imported().all_runs();
        for order in [[first, last], [last, first]] {
            let sandbox = recording.imported_at(order[0]);
            recording.import_into(&sandbox, order[1]);
            recording.snapshots.iter().for_each(|snapshot| assert_equals_snapshot(&sandbox, &recording, snapshot));
            assert_eq!(sandbox.all_runs(), expected);
            sandbox.run("check").ok();
        }
    }
}

#[test]
fn rows_come_depth_first_with_users_before_accounts() {
    let recording = Recording::named("fairtree-22.05");
    let names =
        |row: &Value| ["account", "user", "partition"].map(|column| row[column].as_str().unwrap().to_owned()).join("/");
    let ours: Vec<String> = recording.imported().rows("shares").iter().map(names).take(11).collect();
    let expected = "root// root/root/ engineering// cfd// cfd/u01/ cfd/u11/batch cfd/u11/gpu cfd/u12/ passthrough// passthrough/u08/ robotics//";
    assert_eq!(ours.join(" "), expected);
}

#[test]
fn a_live_cluster_agrees_through_moves_renames_and_re_added_users() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    let steps = [
        "modify qos normal set UsageFactor=1.5",
        "add account c parent=a fairshare=5; sacctmgr -i add user u07,u08 account=c",
        "modify account c set parent=b",
        "delete user u07",
        "add user u07 account=c fairshare=4",
        "modify user u08 set newname=u09",
        "modify account c set fairshare=parent GrpTRESMins=cpu=99999",
    ];
    let mut printed = Vec::new();
    for (index, step) in steps.into_iter().enumerate() {
        lab.advance(77);
        lab.run(&format!("sacctmgr -i {step}; sleep 0.5")).ok();
        if [1, 4].contains(&index) {
            lab.submit("u07", "c", 1000, 30, "-n 3");
            lab.submit("u08", "c", 500, 30, "-n 2");
        }
        let now = lab.advance(1500);
        let now = lab.advance(300 - now % 300);
        if [1, 2, 6].contains(&index) {
            lab.pull();
        }
        printed.push((
            now,
            lab.run(
                "sshare -a -P -o Account,User,Partition,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare",
            )
            .ok()
            .stdout,
        ));
    }
    for (now, sshare) in printed {
        let at = chrono::DateTime::from_timestamp(now, 0).unwrap().to_rfc3339();
        assert_equals_sshare(&lab.sandbox.rows(&format!("shares --at {at}")), &sshare.replace("u08", "u09"), 1e-6, &at);
    }
    assert_eq!(row(&lab.sandbox.rows("usage --by user"), &[("user", "u09")])["runs"], 2);
}

#[test]
fn an_account_or_a_user_narrows_the_rows_and_changes_no_figure() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let all = sandbox.rows("shares");
    let names = |flags: &str| -> Vec<String> {
        let rows = sandbox.rows(&format!("shares {flags}"));
        assert!(rows.iter().all(|row| all.contains(row)));
        rows.iter().map(|row| format!("{}/{}", row["account"], row["user"]).replace('"', "")).collect()
    };
    assert_eq!(names("--user u09"), ["root/", "engineering/", "passthrough/", "robotics/", "robotics/u09"]);
    assert_eq!(names("--user U09 --account robotics"), ["robotics/", "robotics/u09"]);
    let science = names("--account science");
    assert!(science.contains(&"genomics/".into()) && !science.contains(&"robotics/".into()));
    sandbox.run("shares --account robotic").refused(&["unknown account", "robotics"]);
    sandbox.run("shares --account science --user u09").refused(&["u09 has no association in or below science"]);
}
