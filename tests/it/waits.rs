//! `explain --job` on waits, `--vs-job`, waiting jobs in `me`, and the findings on weights. The expected values come
//! from what sacct, squeue and sprio printed.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde_json::{Value, json};

use crate::policy::with_conf;
use crate::support::{Recording, Sandbox, assert_near, number, project, psv, row};

type Row = BTreeMap<String, String>;

const BUSY: &str = "busy-22.05";
/// The time of its snapshot `2-middle`.
const MIDDLE: &str = "2026-09-05T18:00:00";

fn listing(recording: &str, file: &str) -> Vec<Row> {
    psv(&std::fs::read_to_string(Recording::named(recording).folder.join(file)).unwrap())
}

fn of_job<'a>(rows: &'a [Row], id: &str) -> &'a Row {
    rows.iter().find(|row| row.get("JOBID").or(row.get("JobID")).unwrap() == id).unwrap()
}

/// A time that has not come is the latest of all.
fn seconds(time: &str) -> i64 {
    time.parse::<NaiveDateTime>().map_or(i64::MAX, |time| time.and_utc().timestamp())
}

fn count(row: &Row, column: &str) -> i64 {
    row[column].parse().unwrap()
}

fn wait(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.run(&format!("explain --job {flags} --format json")).ok().json()["wait"].take()
}

/// `first` and `decided_by`, which are the same whichever job is named first.
fn versus(sandbox: &Sandbox, [one, other]: [&str; 2], flags: &str) -> Value {
    let [forth, back] = [[one, other], [other, one]].map(|[one, other]| {
        let object = sandbox.run(&format!("explain --job {one} --vs-job {other} {flags} --format json")).ok().json();
        json!([object["first"], object["decided_by"]])
    });
    assert_eq!(forth, back);
    forth
}

/// How many jobs of the same partition were submitted after `job`, and started between its eligible time and `until`.
fn passed(sacct: &[Row], job: &Row, until: &str) -> usize {
    let is_later =
        |other: &Row| (&other["Submit"], count(other, "JobIDRaw")) > (&job["Submit"], count(job, "JobIDRaw"));
    let has_passed = |other: &Row| (seconds(&job["Eligible"])..seconds(until)).contains(&seconds(&other["Start"]));
    sacct.iter().filter(|other| other["Partition"] == job["Partition"] && is_later(other) && has_passed(other)).count()
}

#[test]
fn a_waiting_job_has_sprios_place_and_terms_and_saccts_passers() {
    let sandbox = Recording::named(BUSY).imported();
    let (terms, sacct) = (listing(BUSY, "2-middle/sprio-long.psv"), listing(BUSY, "3-final/sacct.psv"));
    // The second column called PARTITION has hidden the first.
    let partition = |row: &Row| if row["JOBID"] == "827" { "gpu" } else { "batch" };
    for id in ["670", "737", "790", "827", "828", "833", "850"] {
        let (ours, own, job) =
            (wait(&sandbox, &format!("{id} --at {MIDDLE} --no-estimates")), of_job(&terms, id), of_job(&sacct, id));
        let beside = || terms.iter().filter(|other| partition(other) == partition(own));
        let ahead = beside().filter(|other| count(other, "PRIORITY") > count(own, "PRIORITY")).count();
        assert_eq!([&ours["place"], &ours["places"]], [ahead + 1, beside().count()], "{id}");
        assert_near(&ours["priority"], count(own, "PRIORITY") as f64, 2.0);
        assert_near(&ours["fairshare_points"], count(own, "FAIRSHARE") as f64, 1.0);
        assert_near(&ours["age_points"], count(own, "AGE") as f64, 1.0);
        assert_eq!(ours["waited_seconds"], seconds(MIDDLE) - seconds(&job["Submit"]));
        assert_eq!(ours["passed"], passed(&sacct, job, MIDDLE), "{id}");
        // Those ahead of it that have the same fairshare are its owner's older jobs.
        let by_fairshare = beside().filter(|other| count(other, "FAIRSHARE") > count(own, "FAIRSHARE")).count();
        let term = if 2 * by_fairshare > ahead { "fairshare" } else { "age" };
        assert_eq!(ours["behind_by"], json!((ahead > 0).then_some(term)), "{id}");
    }
    let line = format!("explain --job 790 --at {MIDDLE} --no-estimates");
    insta::assert_snapshot!("waiting", sandbox.run(&line).ok().stdout);
    sandbox
        .run(&format!("explain --job 835_6 --at {MIDDLE} --no-estimates"))
        .ok()
        .says(&["no place", "JobArrayTaskLimit"]);
}

#[test]
fn a_past_wait_is_split_as_sacct_shows_it() {
    let (sandbox, sacct) = (Recording::named(BUSY).imported(), listing(BUSY, "3-final/sacct.psv"));
    for id in ["670", "737", "790", "828", "833"] {
        let (ours, job) = (wait(&sandbox, id), of_job(&sacct, id));
        let (eligible, start) = (seconds(&job["Eligible"]), seconds(&job["Start"]));
        assert_eq!(ours["waited_seconds"], start - seconds(&job["Submit"]));
        assert_eq!(ours["passed"], passed(&sacct, job, &job["Start"]), "{id}");
        assert_eq!([&ours["passed_by"]["unknown"], &ours["estimated_start"]], [&Value::Null; 2]);
        // QOS normal lets a user hold 224 CPUs. This looks once in ten seconds.
        let runs = sacct.iter().filter(|run| run["User"] == job["User"] && run["QOS"] == "normal");
        let runs: Vec<_> =
            runs.map(|run| (seconds(&run["Start"])..seconds(&run["End"]), count(run, "NCPUS"))).collect();
        let held = |at: i64| runs.iter().filter(|(span, _)| span.contains(&at)).map(|(_, cpus)| cpus).sum::<i64>();
        let full = (eligible..start).step_by(10).filter(|&at| held(at) + count(job, "NCPUS") > 224).count();
        assert_near(&ours["limit_seconds"], 10.0 * full as f64, 60.0);
    }
    assert_eq!(
        wait(&sandbox, "670")["limits"],
        json!([of_job(&listing(BUSY, "2-middle/squeue.psv"), "670")["REASON"]])
    );
    insta::assert_snapshot!("waited", sandbox.run("explain --job 790").ok().stdout);
}

#[test]
fn holds_dependencies_and_lost_runs_are_told() {
    let (sandbox, sacct) = (Recording::named("storm-22.05").imported(), listing("storm-22.05", "5-final/sacct.psv"));
    // Job 6 depended on job 5, and an admin released job 23.
    for (id, obstacle, words) in [("6", "dependency", "its dependency on job 5"), ("23", "hold", "a hold")] {
        let (ours, job) = (wait(&sandbox, id), of_job(&sacct, id));
        assert_eq!(ours["ineligible_seconds"], seconds(&job["Eligible"]) - seconds(&job["Submit"]));
        assert_eq!(ours["ineligible_for"], json!([obstacle]));
        sandbox.run(&format!("explain --job {id}")).ok().says(&[&format!("not eligible because of {words}")]);
    }
    assert_eq!(wait(&sandbox, "23 --at 2026-07-03T09:10")["place"], Value::Null);
    assert_eq!(versus(&sandbox, ["5", "6"], ""), json!(["5", "not competing"]));
    let preempted = sandbox.run("explain --job 1").ok().says(&["preempted and requeued on 1 July 2026 03:10"]);
    assert!(!preempted.stdout.contains("nice"), "{}", preempted.stdout);
    assert!(!sandbox.run("explain --job 1 --at 2026-07-01T02:00").ok().stdout.contains("preempted"));
    sandbox.run("explain --job 1 --vs-job 2").ok().says(&["Job 1 was preempted"]);
    sandbox.run("explain --job 10").ok().says(&["a node of its allocation failed", "no place"]);

    let (sandbox, file) = (Sandbox::new(), project("tests/data/cases/rare-end-states.psv"));
    sandbox.run(&format!("import sacct {} --timezone UTC", file.display())).ok();
    sandbox.run("explain --job 157").ok().says(&["Job 157 was lost when its node failed, on 8 March 2026 02:10"]);
    sandbox.run("explain --job 158").ok().says(&["Job 158 was preempted on 8 March 2026 03:10"]);
}

#[test]
fn two_jobs_are_compared_as_things_stood() {
    let (sandbox, now) = (Recording::named(BUSY).imported(), format!("--at {MIDDLE}"));
    // sprio has 850, 670, 833, 790 and 828 in this order, and apart mostly in fairshare. squeue has 670 held by a limit
    // until 669 ends, on 6 September. By then sacct has 833 and 828 started, and 827 in the other partition.
    assert_eq!(versus(&sandbox, ["790", "850"], &now), json!(["850", "fairshare"]));
    assert_eq!(versus(&sandbox, ["790", "670"], &now), json!(["790", "limit"]));
    assert_eq!(versus(&sandbox, ["790", "833"], ""), json!(["833", "fairshare"]));
    assert_eq!(versus(&sandbox, ["790", "828"], ""), json!(["828", "backfill"]));
    assert_eq!(versus(&sandbox, ["670", "833"], ""), json!(["833", "limit"]));
    assert_eq!(versus(&sandbox, ["670", "671"], ""), json!(["670", "age"]));
    assert_eq!(versus(&sandbox, ["790", "827"], ""), json!(["827", "not competing"]));
    assert_eq!(versus(&sandbox, ["790", "789"], ""), json!(["789", "not competing"]));
    assert_eq!(versus(&sandbox, ["790", "835"], ""), json!(["835_1", "fairshare"]));
    insta::assert_snapshot!("backfilled", sandbox.run("explain --job 790 --vs-job 828").ok().stdout);
    sandbox.run("explain --job 790 --vs-job 790").refused(&["the same job"]);
    sandbox.run("explain --job 790 --vs-job 99999").refused(&["--vs-job", "no job 99999"]);
    sandbox.run("explain --job 790 --vs-job 1 --at 2026-09-02").refused(&["790 was not submitted until 5 September"]);
    sandbox.run("explain --job 790 --vs-job 1 --half-life 1-0").refused(&["--half-life"]);
    sandbox.run("explain u01 --vs-job 1").refused(&["--vs-job"]);
}

#[test]
fn tiers_and_the_order_of_submission_decide_where_they_are_set() {
    let tiers = with_conf(BUSY, |conf| conf.replace("gpu Nodes=g[1-2]", "gpu Nodes=c01,g[1-2] PriorityTier=5"));
    assert_eq!(versus(&tiers, ["850", "827"], &format!("--at {MIDDLE}")), json!(["827", "tier"]));
    tiers.run(&format!("explain --job 850 --at {MIDDLE} --no-estimates")).ok().says(&["higher tier", "with 1 job"]);
    let basic = with_conf(BUSY, |conf| conf.replace("priority/multifactor", "priority/basic"));
    assert_eq!(versus(&basic, ["790", "850"], &format!("--at {MIDDLE}")), json!(["790", "age"]));
    // Five of those that sprio lists are older.
    let ours = wait(&basic, &format!("790 --at {MIDDLE} --no-estimates"));
    assert_eq!(json!([ours["place"], ours["priority"]]), json!([6, null]));
}

#[test]
fn points_are_unexplained_only_where_one_job_stands_out() {
    let (recording, sandbox) = (Recording::named(BUSY), Sandbox::new());
    let stored =
        recording.imported().rows("query 'select priority from jobs where job_id = 790'")[0]["priority"].clone();
    let lowered = format!("'batch',{},", stored.as_i64().unwrap() - 5000);
    sandbox.write("dump.sql", recording.sql(recording.last()).replace(&format!("'batch',{stored},"), &lowered));
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    // The inference takes the nearest of the priorities that the weights can have given, so it can fall a little short.
    assert_near(&wait(&sandbox, "790")["unexplained_points"], -4950.0, 50.0);
    let reweighted = with_conf(BUSY, |conf| conf.replace("WeightQOS=20000", "WeightQOS=90000"));
    assert_eq!(wait(&reweighted, "790")["unexplained_points"], 0.0);
}

#[test]
fn without_slurm_conf_it_gives_what_can_be_known() {
    let (recording, sandbox) = (Recording::named(BUSY), Sandbox::new());
    let (dump, sacct) = (recording.file(recording.last(), "slurm_acct_db.sql.gz"), listing(BUSY, "3-final/sacct.psv"));
    sandbox.run(&format!("import dump {} --timezone UTC --as-of {}", dump.display(), recording.last().time)).ok();
    let flags = format!("790 --at {MIDDLE}");
    let ran = sandbox.run(&format!("explain --job {flags}")).ok().says(&["5 hours 22 minutes", "is not known"]);
    ran.notes(&["priority weights of delta are not known", "nodes of delta are not known"]);
    let ours = wait(&sandbox, &flags);
    assert_eq!([&ours["place"], &ours["priority"], &ours["estimated_start"]], [&Value::Null; 3]);
    assert_eq!(ours["passed"], passed(&sacct, of_job(&sacct, "790"), MIDDLE));
    assert_eq!(versus(&sandbox, ["790", "833"], ""), json!(["833", null]));
    assert_eq!(versus(&sandbox, ["790", "827"], ""), json!(["827", null]));
    sandbox.run(&format!("me -u u01 --at {MIDDLE}")).ok().says(&["790", "828"]).notes(&["weights are not known"]);
}

#[test]
fn in_private_no_one_else_is_named() {
    let sandbox = Recording::named(BUSY).imported();
    let others = regex::Regex::new(r"\b(u0[2-8]|u1\d|bio|chem|job 669|840 of|670 of)\b").unwrap();
    let now = format!("--at {MIDDLE} --no-estimates");
    for flags in [format!("790 {now}"), format!("671 {now}"), "790 --vs-job 850".into(), "828".into()] {
        let line = format!("explain --job {flags}");
        assert!(others.is_match(&sandbox.run(&line).ok().stdout), "{line}");
        for format in ["table", "json"] {
            let text = sandbox.run(&format!("{line} --private --format {format}")).ok().stdout;
            assert!(!others.is_match(&text), "{text}");
        }
    }
}

#[test]
fn the_next_job_is_told_when_its_room_comes_free_and_when_it_starts() {
    let sandbox = Recording::named(BUSY).imported();
    let ours = wait(&sandbox, &format!("827 --at {MIDDLE}"));
    let time = |name: &str| seconds(ours[name].as_str().unwrap().trim_end_matches("+00:00"));
    let sacct = listing(BUSY, "3-final/sacct.psv");
    let planned = seconds(&of_job(&listing(BUSY, "2-middle/squeue-start.psv"), "827")["START_TIME"]);
    let start = seconds(&of_job(&sacct, "827")["Start"]);
    // Of the two jobs that hold the GPUs, 823 reaches its limit of 8 hours first.
    assert_eq!(time("room_at_limits"), seconds(&of_job(&sacct, "823")["Start"]) + 8 * 3600);
    assert!((time("earliest_start")..=time("latest_start")).contains(&start), "{ours:#}");
    assert!((time("estimated_start") - start).abs() < planned - start, "{ours:#}");
    // It waits for GPUs that running jobs hold, whatever its time limit.
    assert_eq!(row(ours["changes"].as_array().unwrap(), &[("change", "--time=12:00:00")])["helps"], false);
}

#[test]
fn waiting_jobs_are_found_by_their_owner_and_by_their_task() {
    let (recording, squeue) = (Recording::named(BUSY), listing(BUSY, "2-middle/squeue.psv"));
    let sandbox = recording.imported_at(&recording.snapshots[1]);
    let own: Vec<&Row> = squeue.iter().filter(|job| job["USER"] == "u09" && job["STATE"] == "PENDING").collect();
    let rows = sandbox.rows("me -u u09 --no-estimates");
    let ours = rows[0]["waiting_jobs"].as_array().unwrap();
    assert_eq!(ours.len(), own.len());
    // sprio has three jobs ahead of them, and squeue lists them in order.
    for ((ours, theirs), place) in ours.iter().zip(own).zip(4..) {
        assert_eq!(
            json!([ours["job_label"], ours["reason"], ours["place"]]),
            json!([theirs["JOBID"], theirs["REASON"], place])
        );
    }
    // squeue has 840_[4-8%4] first, and the store has one row for those tasks.
    assert_eq!(wait(&sandbox, "840_6 --no-estimates")["place"], 1);
    sandbox.run("explain --job 840_9").refused(&["no job 840_9"]);
    let screen = sandbox.run("me -u u03").ok().says(&["Likely start", "827 1 of 1 Resources 5 Sep"]).stdout;
    assert!(!screen.contains("790"), "{screen}");
}

#[test]
fn a_weight_that_decides_nothing_or_drowns_fairshare_is_a_finding() {
    let findings = |sandbox: &Sandbox| -> Vec<String> {
        sandbox
            .run("audit --policy --format json")
            .rows()
            .iter()
            .map(|row| row["summary"].as_str().unwrap().into())
            .collect()
    };
    // The two partitions have no node in common. QOS high is seldom used, but its jobs go first.
    let sandbox = Recording::named(BUSY).imported();
    assert_eq!(findings(&sandbox), ["The partition weight decides nothing in the queue."]);
    sandbox.run("report --out report").ok();
    assert!(sandbox.read("report/usage.html").contains("of the spread of priorities comes from fairshare"));
    assert!(sandbox.read("report/index.html").contains("The partition weight decides nothing"));
    let terms: Vec<Value> = serde_json::from_str(&sandbox.read("report/data/priority_terms.json")).unwrap();
    assert_near(&terms.iter().map(|term| number(&term["spread_percent"])).sum::<f64>().into(), 100.0, 1e-6);
    // One listing of sprio gives nearly the same part as the whole week.
    let sprio = listing(BUSY, "2-middle/sprio-long.psv");
    let gaps = |column: &str| -> i64 {
        sprio
            .iter()
            .flat_map(|one| sprio.iter().map(move |other| (count(one, column) - count(other, column)).abs()))
            .sum()
    };
    let of_sprio =
        gaps("FAIRSHARE") as f64 / ["FAIRSHARE", "AGE", "JOBSIZE", "QOS"].map(gaps).iter().sum::<i64>() as f64;
    assert_near(&row(&terms, &[("term", "fairshare")])["spread_percent"], 100.0 * of_sprio, 10.0);

    let aged = with_conf(BUSY, |conf| conf.replace("WeightAge=10000", "WeightAge=10000000"));
    assert!(findings(&aged)[0].starts_with("The age weight drowns fairshare"), "{:?}", findings(&aged));
    // Few jobs competed here, which is no evidence against its large QOS weight.
    assert!(!findings(&Recording::named("storm-22.05").imported()).concat().contains("weight"));
}
