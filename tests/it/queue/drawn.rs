//! The clusters that `tests/lab/sites.py` draws at random, and `campus`, against what real Slurm did and said on each.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{local, read};
use crate::support::{Recording, Sandbox, Snapshot, number, project, psv, row};

/// Those in the project, and any in the folder that `SFAIR_SITES` names.
fn drawn() -> Vec<Recording> {
    let folders = [project("tests/data/sites")].into_iter().chain(std::env::var_os("SFAIR_SITES").map(Into::into));
    let folders: BTreeSet<_> = folders.flat_map(|all| all.read_dir().unwrap()).map(|one| one.unwrap().path()).collect();
    folders.iter().map(|folder| Recording::at(folder)).collect()
}

/// How many of sprio's priorities are within 2 of ours, and how many it lists.
fn agreement(recording: &Recording, snapshot: &Snapshot, ours: &[Value]) -> [usize; 2] {
    let listing = read(recording, snapshot, "sprio-long.psv");
    let agrees = |line: &&str| {
        let theirs: Vec<&str> = line.split('|').map(str::trim).collect();
        let own = row(ours, &[("job_label", theirs[0]), ("partition", theirs[1])]);
        assert!(own["nice"] == 0 || own["nice"] == theirs[11].parse::<i64>().unwrap(), "{line} against {own}");
        (number(&own["priority"]) - theirs[3].parse::<f64>().unwrap()).abs() <= 2.0
    };
    [listing.lines().skip(1).filter(agrees).count(), listing.lines().count() - 1]
}

/// Each account's error in mean wait, weighted by its jobs, as a part of all the waiting that sacct lists.
fn replay_error(recording: &Recording, sandbox: &Sandbox) -> f64 {
    let mut waits = BTreeMap::<String, Vec<f64>>::new();
    for job in psv(&read(recording, recording.last(), "sacct.psv")) {
        if let Some((eligible, start)) = local(&job["Eligible"]).zip(local(&job["Start"])) {
            waits.entry(job["Account"].clone()).or_default().push((start - eligible) as f64);
        }
    }
    let (rows, mut wrong) = (sandbox.rows("simulate"), 0.0);
    for (account, own) in &waits {
        let replayed = number(&row(&rows, &[("account", account)])["baseline_wait_seconds"]);
        wrong += (replayed * own.len() as f64 - own.iter().sum::<f64>()).abs();
    }
    wrong / waits.values().flatten().sum::<f64>()
}

/// What `explain --job` must say of a job for which squeue gives this reason.
fn words_for(reason: &str) -> String {
    match reason {
        "Priority" => "It fits every limit, and is".into(),
        "Dependency" => "on which it depends".into(),
        "Licenses" => "waits for a licence".into(),
        "JobHeld" => "no place in the queue".into(),
        _ if reason.starts_with("ReqNodeNotAvail") => "the maintenance \"firmware\"".into(),
        limit => format!("({limit})."),
    }
}

/// Which job is the first of a partition rests on the priorities, and the records do not say who held a job.
fn kind(reason: &str) -> &str {
    match reason {
        "Resources" => "Priority",
        "job requeued in held state" | "JobHeldUser" => "JobHeld",
        _ if reason.starts_with("ReqNodeNotAvail") => "ReqNodeNotAvail",
        _ => reason,
    }
}

#[test]
fn priorities_are_sprios_and_reasons_and_answers_are_squeues() {
    let (mut priorities, mut reasons, mut told) = ([0, 0], [0, 0], BTreeSet::new());
    for recording in drawn() {
        let mut told_here = BTreeSet::new();
        for snapshot in &recording.snapshots[..2] {
            let sandbox = recording.imported_at(snapshot);
            let ours = sandbox.rows("queue --no-estimates");
            let [right, all] = agreement(&recording, snapshot, &ours);
            priorities = [priorities[0] + right, priorities[1] + all];
            let listed = psv(&read(&recording, snapshot, "squeue.psv"));
            for job in listed.iter().filter(|job| job["STATE"] == "PENDING" && job["REASON"] != "None") {
                let (id, reason) = (&job["JOBID"], kind(&job["REASON"]));
                let mut own = ours.iter().filter(|own| own["job_label"] == *id);
                let agrees = own.any(|own| own["reason"].as_str().map(kind) == Some(reason));
                reasons = [reasons[0] + usize::from(agrees), reasons[1] + 1];
                if agrees && told_here.insert(reason.to_owned()) {
                    let ran =
                        sandbox.run(&format!("explain --job {id} --no-estimates")).ok().says(&[&words_for(reason)]);
                    let is_limit = reason.ends_with("Limit");
                    assert!(is_limit || !ran.stdout.contains("waits for room"), "{reason}: {}", ran.stdout);
                }
            }
        }
        told.extend(told_here);
    }
    println!("priorities {priorities:?}, reasons {reasons:?}: {told:?}");
    assert!(priorities[1] > 300 && 100 * priorities[0] >= 95 * priorities[1], "{priorities:?}");
    assert!(told.len() >= 8 && 100 * reasons[0] >= 95 * reasons[1], "{reasons:?} of {told:?}");
}

#[test]
fn the_replay_is_at_most_a_tenth_off_on_average() {
    let errors: Vec<f64> = drawn().iter().map(|recording| replay_error(recording, &recording.imported())).collect();
    let mean = errors.iter().sum::<f64>() / errors.len() as f64;
    println!("{mean:.3} of {errors:.3?}");
    assert!(errors.len() >= 12 && mean <= 0.1, "{errors:?}");
}

#[test]
fn a_job_that_was_requeued_and_held_or_whose_partition_is_down_has_no_estimate() {
    let recording = Recording::at(&project("tests/data/sites/random-09"));
    let rows = recording.imported_at(&recording.snapshots[1]).rows("queue");
    let mut blank = BTreeSet::new();
    for job in psv(&read(&recording, &recording.snapshots[1], "squeue.psv")) {
        for own in rows.iter().filter(|own| own["job_label"] == job["JOBID"]) {
            assert_eq!(own["estimated_start"].is_null(), own["no_estimate"].is_string(), "{own}");
            blank.extend(own["estimated_start"].is_null().then(|| kind(&job["REASON"]).to_owned()));
            let is_stuck = ["JobHeld", "PartitionDown"].contains(&kind(&job["REASON"]));
            assert!(!is_stuck || own["estimated_start"].is_null(), "{own}");
        }
    }
    assert!(blank.contains("JobHeld") && blank.contains("PartitionDown") && !blank.contains("Priority"), "{blank:?}");
}

/// Accounts without users change no factor under Fair Tree, so what Slurm said still holds.
#[test]
fn a_large_idle_tree_costs_little_accuracy() {
    let recording = Recording::named("campus-22.05");
    let imported = |snapshot: &Snapshot| {
        let (sandbox, insert) = (Sandbox::new(), "INSERT INTO `campus_assoc_table` VALUES\n");
        let unlimited = "NULL,NULL,NULL,NULL,'','','','',NULL,NULL,NULL,NULL,'','','',NULL,NULL,NULL,'',''";
        let idle = |id| format!("(1791158400,1791158400,0,0,{id},'','idle{id}','','root',0,0,1,{unlimited}),\n");
        let rows: String = (1000..6500).map(idle).collect();
        sandbox.write("dump.sql", recording.sql(snapshot).replace(insert, &format!("{insert}{rows}")));
        sandbox.run(&format!("import dump dump.sql {}", recording.flags(snapshot))).ok();
        sandbox
    };
    let (snapshot, whole) = (&recording.snapshots[1], imported(recording.last()));
    assert!(whole.rows("shares").len() > 5500);
    let [right, all] = agreement(&recording, snapshot, &imported(snapshot).rows("queue --no-estimates"));
    let error = replay_error(&recording, &whole);
    println!("{right} of {all}; {error:.3}");
    assert!(10 * right >= 9 * all && error <= 0.1, "{right} of {all}; {error}");
}
