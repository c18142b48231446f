//! `queue` and `audit --priorities`, against what sprio and squeue printed on full clusters.

mod drawn;
mod random;
mod sites;

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime};
use serde_json::Value;

use crate::support::{Recording, Sandbox, Snapshot, number, psv, row};

/// The places of sprio's terms, with our names for them.
const TERMS: [(usize, &str); 7] = [
    (5, "age_points"),
    (6, "association_points"),
    (7, "fairshare_points"),
    (8, "size_points"),
    (9, "partition_points"),
    (10, "qos_points"),
    (11, "nice"),
];

fn read(recording: &Recording, snapshot: &Snapshot, name: &str) -> String {
    std::fs::read_to_string(recording.file(snapshot, name)).unwrap()
}

fn with_sprio() -> Vec<Recording> {
    let mut all = Recording::all();
    all.retain(|recording| recording.cluster == "delta");
    all
}

fn unix(time: &Value) -> Option<i64> {
    Some(DateTime::parse_from_rfc3339(time.as_str()?).unwrap().timestamp())
}

fn local(text: &str) -> Option<i64> {
    text.parse::<NaiveDateTime>().ok().map(|time| time.and_utc().timestamp())
}

#[test]
fn each_term_and_total_is_sprios() {
    let mut compared = 0;
    for recording in with_sprio() {
        let sandbox = recording.imported();
        // The depth-oblivious formula reads figures of siblings that slurmctld has not brought up to date.
        let is_oblivious =
            std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap().contains("DEPTH_OBLIVIOUS");
        for snapshot in &recording.snapshots {
            let ours = sandbox.rows(&format!("queue --no-estimates --at {}", snapshot.time));
            for line in read(&recording, snapshot, "sprio-long.psv").lines().skip(1) {
                let theirs: Vec<&str> = line.split('|').map(str::trim).collect();
                let is_it =
                    |row: &&Value| row["job_id"] == theirs[0].parse::<i64>().unwrap() && row["partition"] == theirs[1];
                // A job that has started keeps only the partition that it got.
                let Some(own) = ours.iter().find(is_it) else {
                    assert!(theirs[2] == "u02" && is_oblivious, "{line} is not in {:?}", recording.folder);
                    continue;
                };
                let slack = |name: &str| {
                    if is_oblivious && ["fairshare_points", "priority"].contains(&name) { 20.0 } else { 0.0 }
                };
                for (place, name) in TERMS {
                    let off = number(&own[name]) - theirs[place].parse::<f64>().unwrap();
                    assert!(off.abs() <= 1.0 + slack(name), "{name}: {line} against {own} in {:?}", recording.folder);
                }
                let each_tres: Vec<f64> =
                    theirs[12].split(',').filter_map(|part| part.split_once('=')?.1.parse().ok()).collect();
                assert!(
                    (number(&own["tres_points"]) - each_tres.iter().sum::<f64>()).abs() <= 1.5,
                    "{line} against {own}"
                );
                assert!(
                    (number(&own["priority"]) - theirs[3].parse::<f64>().unwrap()).abs() <= 2.0 + slack("priority"),
                    "{line} against {own}"
                );
                compared += 1;
            }
        }
    }
    assert!(compared > 150, "{compared}");
}

#[test]
fn the_order_and_the_limits_that_hold_jobs_are_squeues() {
    let recording = Recording::named("busy-22.05");
    let (sandbox, snapshot) = (recording.imported(), &recording.snapshots[1]);
    let ours = sandbox.rows(&format!("queue --no-estimates --partition batch --at {}", snapshot.time));
    let mut theirs = psv(&read(&recording, snapshot, "squeue-start.psv"));
    theirs.retain(|job| job["PARTITION"] == "batch");
    theirs.sort_by_key(|job| job["REASON"] == "JobArrayTaskLimit");
    assert_eq!(ours.len(), theirs.len());
    let held = theirs.iter().filter(|job| job["REASON"].contains("Limit")).count();
    assert_eq!((held, theirs.len()), (8, 14));
    for (own, job) in ours.iter().zip(&theirs) {
        assert_eq!(own["job_label"], job["JOBID"].replace("%4", ""));
        let limit = |reason: &str| (!["", "Priority", "Resources"].contains(&reason)).then(|| reason.to_owned());
        assert_eq!(own["reason"].as_str().and_then(limit), limit(&job["REASON"]), "{own} against {job:?}");
        assert_eq!(own["place"].is_null(), job["REASON"] == "JobArrayTaskLimit");
    }
}

#[test]
fn estimates_have_under_half_of_squeues_error_and_their_ranges_mostly_hold_the_start() {
    let (mut ours, mut squeues, mut held) = (Vec::new(), Vec::new(), Vec::new());
    for name in ["busy-22.05", "busy-age-22.05", "busy-shares-22.05"] {
        let recording = Recording::named(name);
        let (sandbox, snapshot) = (recording.imported(), &recording.snapshots[0]);
        let mut starts = BTreeMap::<String, i64>::new();
        for job in psv(&read(&recording, recording.last(), "sacct.psv")) {
            if let Some(start) = local(&job["Start"]).filter(|&start| start > local(&snapshot.time).unwrap()) {
                let first = starts.entry(job["JobID"].split('_').next().unwrap().into()).or_insert(start);
                *first = start.min(*first);
            }
        }
        let rows = sandbox.rows(&format!("queue --at {}", snapshot.time));
        for job in psv(&read(&recording, snapshot, "squeue-start.psv")) {
            let id = job["JOBID"].split('_').next().unwrap();
            let (own, start) =
                (rows.iter().find(|row| row["job_id"] == id.parse::<i64>().unwrap()).unwrap(), starts[id]);
            held.push(
                (unix(&own["earliest_start"]).unwrap()..=unix(&own["latest_start"]).unwrap_or(i64::MAX))
                    .contains(&start),
            );
            if let Some(expected) = local(&job["START_TIME"]) {
                squeues.push((expected - start).abs());
                ours.push((unix(&own["estimated_start"]).unwrap() - start).abs());
            }
        }
    }
    ours.sort_unstable();
    squeues.sort_unstable();
    assert!(ours.len() > 40 && 2 * ours[ours.len() / 2] < squeues[ours.len() / 2], "{ours:?} against {squeues:?}");
    let part = held.iter().filter(|&&is_held| is_held).count() as f64 / held.len() as f64;
    assert!((0.7..0.95).contains(&part), "{part}");
}

#[test]
fn an_estimate_uses_nothing_that_happened_later() {
    let recording = Recording::named("busy-flags-22.05");
    let snapshot = &recording.snapshots[0];
    let estimates = |sandbox: Sandbox| {
        let rows = sandbox.rows(&format!("queue --partition gpu --at {}", snapshot.time));
        rows.iter().map(|row| (row["job_id"].clone(), unix(&row["estimated_start"]).unwrap())).collect::<Vec<_>>()
    };
    let then = estimates(recording.imported_at(snapshot));
    assert!(!then.is_empty());
    for (then, afterwards) in then.iter().zip(estimates(recording.imported())) {
        assert!(then.0 == afterwards.0 && (then.1 - afterwards.1).abs() < 1800, "{then:?} against {afterwards:?}");
    }
}

#[test]
fn points_that_only_the_stored_priority_shows_are_kept_and_not_called_nice() {
    let (recording, sandbox) = (Recording::named("busy-22.05"), Sandbox::new());
    // As if the scripts had the option, and not the command lines.
    sandbox.write("dump.sql", recording.sql(recording.last()).replace("--nice=500", ""));
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    let jobs = psv(&read(&recording, recording.last(), "sacct.psv"));
    let waited =
        |job: &&BTreeMap<String, String>| local(&job["Start"]) > local(&job["Submit"]).map(|submit| submit + 1);
    let job = jobs.iter().filter(|job| job["User"] == "u12" && job["NCPUS"] == "2").find(waited).unwrap();
    let ran = sandbox
        .run(&format!("queue --no-estimates --format json --at {}", job["Submit"]))
        .ok()
        .notes(&["unexplained points"]);
    for own in ran.rows() {
        let is_nice =
            jobs.iter().any(|job| own["job_label"] == job["JobID"] && job["User"] == "u12" && job["NCPUS"] == "2");
        assert_eq!(own["inferred"], is_nice, "{own}");
        assert_eq!(own["nice"], 0);
        assert!((number(&own["unexplained_points"]) + if is_nice { 500.0 } else { 0.0 }).abs() <= 30.0, "{own}");
    }
}

#[test]
fn other_settings_reorder_the_queue_and_infer_no_nice() {
    let sandbox = Recording::named("busy-22.05").imported();
    let queue =
        |set: &str| sandbox.rows(&format!("queue --no-estimates --partition batch --at 2026-09-05T18:00 {set}"));
    for set in ["--set PriorityWeightAge=100000000", "--set PriorityType=priority/basic"] {
        let rows = queue(set);
        let placed: Vec<f64> =
            rows.iter().filter(|row| !row["place"].is_null()).map(|row| -number(&row["waited_seconds"])).collect();
        assert!(
            placed.len() == 12 && placed.is_sorted() && rows.iter().all(|row| row["inferred"] == false),
            "{rows:?}"
        );
    }
    // 670 has waited for 26 hours of the 72 after which age counts in full.
    let rows = queue("--set priorityweightage=720");
    assert_eq!(number(&row(&rows, &[("job_label", "670")])["age_points"]).round(), 260.0);
    sandbox.run("queue --set PriorityWeightAeg=1").refused(&["--set", "PriorityWeightAeg", "PriorityWeightAge"]);
    sandbox.run("queue --set PriorityWeightAge=1,2").refused(&["one value", "simulate"]);
    sandbox.run("queue --at 2027-01-01").refused(&["not known after"]);
}

#[test]
fn without_slurm_conf_the_jobs_are_listed_and_nothing_is_guessed() {
    let (recording, sandbox) = (Recording::named("busy-22.05"), Sandbox::new());
    let dump = recording.file(&recording.snapshots[1], "slurm_acct_db.sql.gz");
    sandbox.run(&format!("import dump {} --timezone UTC", dump.display())).ok();
    let rows = sandbox
        .run("queue --format json")
        .ok()
        .notes(&["weights of delta are not known", "no start is estimated", "--slurm-conf"])
        .rows();
    assert_eq!(rows.len(), psv(&read(&recording, &recording.snapshots[1], "squeue-start.psv")).len());
    assert!(rows.iter().all(|row| ["place", "priority", "estimated_start"].iter().all(|name| row[name].is_null())));
    sandbox.run("audit --priorities").refused(&["nothing to compare", "--slurm-conf"]);
    sandbox.run("simulate").refused(&["NodeName", "--slurm-conf"]);
}

#[test]
fn the_audit_passes_real_priorities_and_names_a_wrong_term() {
    for name in ["busy-22.05", "busy-classic-22.05", "busy-tiers-22.05"] {
        let recording = Recording::named(name);
        let (sandbox, snapshot) = (recording.imported(), recording.dumped().next().unwrap());
        let listing = read(&recording, snapshot, "sprio-long.psv");
        let audit = format!("audit --sprio sprio.txt --at {} --format json", snapshot.time);
        sandbox.write("sprio.txt", &listing);
        let rows = sandbox.run(&audit).ok().rows();
        let count = |source: &str, verdict: &str| {
            rows.iter().filter(|row| row["source"] == source && row["verdict"] == verdict).count()
        };
        assert_eq!((count("sprio", "match"), count("database", "differs")), (listing.lines().count() - 1, 0), "{name}");
        assert!(count("database", "match") > 10 * count("database", "unknown"), "{name}");
        sandbox.write("sprio.txt", listing.replacen("|2000|", "|2100|", 1));
        sandbox.run(&audit).exits(1).says(&["qos 2100, 2000"]);
        let reversed = listing.lines().map(|line| Vec::from_iter(line.rsplit('|')).join("|") + "\n");
        sandbox.write("sprio.txt", reversed.collect::<String>());
        assert_eq!(sandbox.run(&audit).ok().rows(), rows);
        sandbox.write("sprio.txt", listing.replace('\n', "\r"));
        sandbox.run(&audit).refused(&["sprio.txt", "carriage return"]);
    }
}
