//! `reconcile` against what real Slurm's `sacct` and `sreport` printed.

use serde_json::Value;

use crate::support::{Database, Lab, Ran, Recording, Sandbox, psv, row};

const CAUSES: [&str; 7] =
    ["clipping", "suspension", "not_rolled_up", "requeue", "resize", "skipped", "idle_reservation"];

fn seconds(row: &Value, name: &str) -> i64 {
    row[format!("{name}_cpu_seconds")].as_i64().unwrap()
}

fn reconcile(sandbox: &Sandbox, report: &str) -> Ran {
    sandbox.write("report", report);
    sandbox.run("reconcile --sreport report --format json")
}

fn last_report(recording: &Recording) -> String {
    std::fs::read_to_string(recording.file(recording.last(), "sreport-accounts.psv")).unwrap()
}

/// Asserts that `rows` have the figures of a `-P -t seconds` report, and that their causes add up.
#[track_caller]
fn assert_equals_sreport(rows: &[Value], report: &str) {
    let is_account = |row: &std::collections::BTreeMap<String, String>| {
        row["Login"].is_empty() && row.get("TRES Name").is_none_or(|tres| tres == "cpu")
    };
    let theirs: Vec<_> = psv(report).into_iter().filter(is_account).collect();
    for ours in rows {
        let used =
            theirs.iter().find(|row| ours["account"] == row["Account"]).map_or(0, |row| row["Used"].parse().unwrap());
        assert_eq!((seconds(ours, "sreport"), seconds(ours, "unexplained")), (used, 0), "{ours}");
        assert_eq!(
            CAUSES.map(|cause| seconds(ours, cause)).iter().sum::<i64>(),
            used - seconds(ours, "sacct"),
            "{ours}"
        );
    }
}

/// Elapsed x CPUs of the runs in `sacct -P` output that overlap the window.
fn sacct_sum(sacct: &str, from: &str, to: &str) -> i64 {
    let elapsed = |text: &str| -> i64 {
        text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]).map(|(part, unit)| part.parse::<i64>().unwrap() * unit).sum()
    };
    let runs = psv(sacct).into_iter().filter(|run| *run["Start"] < *to && *run["End"] > *from);
    runs.map(|run| elapsed(&run["Elapsed"]) * run["NCPUS"].parse::<i64>().unwrap()).sum()
}

#[test]
fn every_recording_is_accounted_for_with_or_without_a_report() {
    for recording in Recording::all() {
        for snapshot in recording.dumped() {
            let sandbox = recording.imported_at(snapshot);
            let [report, sacct] = ["sreport-accounts.psv", "sacct.psv"]
                .map(|name| std::fs::read_to_string(recording.file(snapshot, name)).unwrap());
            let rows = reconcile(&sandbox, &report).ok().rows();
            assert_equals_sreport(&rows, &report);
            let (from, to) = (report.split_whitespace().nth(3).unwrap(), format!("{}T00:00:00", &snapshot.time[..10]));
            assert_eq!(seconds(&rows[0], "sacct"), sacct_sum(&sacct, from, &to), "{}", recording.folder.display());
            assert_eq!(sandbox.rows(&format!("reconcile --from {from} --to {to}")), rows);
            assert!(sandbox.rows("reconcile").iter().all(|row| seconds(row, "unexplained") == 0));
        }
    }
}

#[test]
fn each_cause_has_the_size_that_its_jobs_give_it() {
    let sandbox = Recording::named("churn-26.05").imported();
    let rows = sandbox.rows("reconcile");
    // Job 1 went on with 4 CPUs at 03:10:08, but claims to have since 00:10:03. The rollup believes it from 03:00 on.
    assert_eq!(seconds(row(&rows, &[("account", "b1")]), "resize"), -4 * (2 * 3600 + 49 * 60 + 57));
    // 32 CPUs were reserved for 10 hours, and a job ran in them for 2 and a second.
    assert_eq!(seconds(row(&rows, &[("account", "a")]), "idle_reservation"), 32 * (8 * 3600 - 1));
    sandbox.run("reconcile").ok().says(&["Idle reservations", "Resizes", "Nothing is unexplained"]);
    sandbox
        .run("reconcile --from 2026-06-02T10:20 --to 2026-06-03T01:10")
        .ok()
        .says(&["10:00", "02:00"])
        .notes(&["whole hours"]);
}

#[test]
fn missing_rollups_and_skipped_runs_are_causes_but_purged_jobs_are_not() {
    let recording = Recording::named("churn-26.05");
    let pulled = |sql: &str| {
        let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
        database.sql(sql);
        sandbox.run(&format!("pull --db {} {}", database.url(), recording.flags(recording.last()))).ok();
        sandbox
    };
    let (whole, tenth) = (recording.imported(), 1_781_049_600);
    let late = pulled(
        &["assoc_usage", "usage"]
            .map(|table| format!("delete from tundra_{table}_day_table where time_start >= {tenth};"))
            .concat(),
    );
    let lost = seconds(&whole.rows("reconcile --from 2026-06-10 --to 2026-06-15")[0], "sreport");
    assert_eq!(seconds(&late.rows("reconcile --from 2026-06-01 --to 2026-06-15")[0], "not_rolled_up"), -lost);
    let partly = late.run("reconcile --from 2026-06-01 --to 2026-06-15").ok().says(&["Only 216 of the 336 hours"]);
    assert!(!partly.stdout.contains("Nothing is unexplained"));
    late.run("reconcile --from 2026-06-11 --to 2026-06-15").ok().says(&["Nothing could be compared"]);
    // Most sites purge the hours' rollups long before a yearly report.
    let purged = pulled(
        &["assoc_usage", "usage"]
            .map(|table| format!("delete from tundra_{table}_hour_table where time_start < {tenth};"))
            .concat(),
    );
    purged.run("report --from 2026-06-02 --to 2026-06-11 --out report").ok();
    let page = purged.read("report/audit.html");
    assert!(page.contains("Only 24 of the 216 hours") && page.contains("from 10 June 2026 00:00 UTC to 11 June"));

    // Job 2, of association 12, held 12 CPUs for 20 hours.
    let unrolled = "delete from tundra_assoc_usage_hour_table where id = 12;";
    for (change, cause) in
        [("time_eligible = 0, state = 1024", "requeue"), ("time_eligible = 0", "skipped"), ("id_assoc = 0", "skipped")]
    {
        let rows =
            pulled(&format!("update tundra_job_table set {change} where id_job = 2; {unrolled}")).rows("reconcile");
        assert_eq!(seconds(row(&rows, &[("account", "b2")]), cause), -864_000);
    }
    let purged = pulled("delete from tundra_job_table where id_job = 2")
        .run("reconcile --format json")
        .exits(1)
        .notes(&["purged"]);
    assert_eq!(seconds(row(&purged.rows(), &[("account", "b2")]), "unexplained"), 864_000);
}

#[test]
fn a_changed_report_is_a_finding_and_a_bad_one_is_refused() {
    let recording = Recording::named("churn-26.05");
    let (sandbox, report) = (recording.imported(), last_report(&recording));
    let rows = reconcile(&sandbox, &report.replace("|cpu|7574950", "|cpu|7574951")).exits(1).rows();
    assert_eq!(rows.iter().map(|row| seconds(row, "unexplained")).collect::<Vec<_>>(), [0, 1, 0, 0, 0]);
    let without = |words: &str| report.split_inclusive('\n').filter(|line| !line.contains(words)).collect::<String>();
    reconcile(&sandbox, &without("|root|")).ok().notes(&["for the 4 accounts that it lists"]);
    let cases: [(String, &[&str]); 9] = [
        (last_report(&Recording::named("monthly-26.05")), &["another cluster: elbe"]),
        (without("Utilization"), &["title"]),
        (without("|cpu|"), &["TRES cpu"]),
        (report.replace("Used", "Other"), &["report:5", "Used is missing"]),
        (report.replace("|7574950", "|7.57e6"), &["report:10", "7.57e6"]),
        (report.replace("TRES Seconds", "Percentage of Total"), &["report:3", "seconds"]),
        (report.replace("1209600 secs", "1206000 secs"), &["TZ=UTC"]),
        (report.replace("|b2|", "|b3|"), &["'b3'"]),
        (report.repeat(2), &["report:"]),
    ];
    for (text, words) in cases {
        reconcile(&sandbox, &text).refused(words);
    }
    sandbox.write("report", report);
    sandbox.run("reconcile --sreport report --month 2026-06").refused(&["not the window asked for"]);
}

#[test]
fn a_live_rollup_is_accounted_for_through_suspension_requeue_and_reservations() {
    let Some(mut lab) = Lab::start("monthly", "2026-02-20T00:00:00") else { return };
    lab.advance(600);
    let reserve = "scontrol create start=now duration=70";
    lab.run(&format!("{reserve} reservation=one nodes=g1 users=u01,u03,u11")).ok();
    lab.run(&format!("{reserve} reservation=two nodes=n2 accounts=p-optics")).ok();
    let suspended = lab.submit("u03", "p-fusion", 9000, 200, "-n 5");
    let requeued = lab.submit("u05", "p-proteins", 900, 200, "-n 3 --requeue");
    lab.submit("u01", "p-climate", 500, 20, "-p gpu -n 2 --reservation=one");
    lab.submit("u03", "p-fusion", 300, 20, "-p gpu -n 1 --reservation=one");
    let steps = [
        (400, format!("suspend {suspended}")),
        (100, format!("requeue {requeued}")),
        (207, "update node=g1 state=drain reason=disk".into()),
        (311, "update node=g1 state=resume".into()),
        (100, "update reservation=two accounts=p-optics,p-lingua".into()),
        (2100, format!("resume {suspended}")),
    ];
    for (seconds, step) in steps {
        lab.advance(seconds);
        lab.run(&format!("scontrol {step} && sleep 0.3")).ok();
    }
    lab.advance(3500);
    lab.pull();
    lab.run("sacctmgr -i rollup 2026-02-20T00:00 2026-02-20T02:00").ok();
    lab.pull();
    for (start, end) in [("00:00", "01:00"), ("01:00", "02:00")] {
        let sreport = format!("sreport cluster AccountUtilizationByUser start=2026-02-20T{start} end=2026-02-20T{end}");
        let report = lab.run(&format!("{sreport} -P -t seconds")).ok().stdout;
        let rows = reconcile(&lab.sandbox, &report).ok().rows();
        assert_equals_sreport(&rows, &report);
        assert!(seconds(row(&rows, &[("account", "p-lingua")]), "idle_reservation") > 0);
        assert!(seconds(&rows[0], "suspension") > 0);
        for flags in ["", "tree -t hourper -T mem,cpu"] {
            assert_eq!(
                lab.run(&format!("{sreport} {flags} | sfair reconcile --sreport - --format json")).ok().rows(),
                rows
            );
        }
    }
    let rows = lab.sandbox.rows("reconcile --to 2026-02-20T03:00");
    let since_two = lab.run("date +%s").ok().stdout.trim().parse::<i64>().unwrap() % 3600;
    assert_eq!(seconds(row(&rows, &[("account", "p-fusion")]), "not_rolled_up"), -5 * since_two);
}
