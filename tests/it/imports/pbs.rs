use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{report_pages, stored, totals};
use crate::support::{Sandbox, assert_near, row};

/// 2 March 2026, 00:00 UTC.
const MONDAY: i64 = 1_772_409_600;
const TREE: &str = "# name id parent shares\nA 10 root 60\nB 20 root 40\na1 11 A 75\na2\t12\tA\t25\nb1 21 B 10\n";

/// A record whose stamp is `seconds` after Monday's midnight, on a server six hours behind UTC.
fn record(seconds: i64, kind: &str, id: &str, text: &str) -> String {
    let stamp = chrono::DateTime::from_timestamp(MONDAY + seconds - 6 * 3600, 0).unwrap().format("%m/%d/%Y %H:%M:%S");
    format!("{stamp};{kind};{id}.srv;{text}\n")
}

fn started(user: &str, start: i64) -> String {
    format!(
        "user={user} group=staff jobname=x queue=workq ctime={MONDAY} qtime={MONDAY} etime={MONDAY} start={} \
         exec_host=n1/0*4 exec_vnode=(n1:ncpus=4:mem=2097152kb) Resource_List.walltime=100:00:00",
        MONDAY + start
    )
}

fn ended(kind: &str, id: &str, user: &str, [start, end]: [i64; 2], cput: i64) -> String {
    let used = format!("resources_used.cput=00:00:{cput} resources_used.walltime=00:00:{}", end - start);
    record(end, kind, id, &format!("{} end={} Exit_status=0 {used}", started(user, start), MONDAY + end))
}

fn leaf<'a>(rows: &'a [Value], user: &str) -> &'a Value {
    row(rows, &[("user", user)])
}

/// With the 1 that each leaf begins with, the usages are 12,000, 4,000 and 4,000.
fn worked_example() -> Sandbox {
    let sandbox = Sandbox::new();
    let jobs = [("1", "a1", 11_999), ("2", "a2", 3999), ("3", "b1", 3999)];
    sandbox.write("logs/20260302", jobs.map(|(id, user, cput)| ended("E", id, user, [600, 4200], cput)).concat());
    sandbox.write("resource_group", TREE);
    sandbox.run("import pbs logs --resource-group resource_group --as-of 2026-03-03T12:00").ok();
    sandbox
}

#[test]
fn the_formula_gives_the_worked_example() {
    let sandbox = worked_example();
    let rows = sandbox.rows("shares");
    assert_eq!(rows, sandbox.rows("shares --formula pbs"));
    let expected = [
        ("A", "", [0.60, 0.800020, 0.396841]),
        ("A", "a1", [0.45, 0.750000, 0.314980]),
        ("A", "a2", [0.15, 0.349990, 0.198434]),
        ("B", "", [0.40, 0.200080, 0.707009]),
        ("B", "b1", [0.40, 0.200080, 0.707009]),
    ];
    for (account, user, values) in expected {
        let found = row(&rows, &[("account", account), ("user", user)]);
        for (column, value) in ["norm_shares", "effective_usage", "fairshare"].into_iter().zip(values) {
            assert_near(&found[column], value, 1e-6);
        }
    }
}

#[test]
fn usage_decays_in_steps_down_to_one() {
    let sandbox = worked_example();
    let usage = |flags: &str| leaf(&sandbox.rows(&format!("shares {flags}")), "a1")["raw_usage"].clone();
    let times = ["2026-03-02T00:40", "2026-03-03", "2026-03-03T00:00:01", "2026-03-04T01:00", "2026-04-01"];
    assert_eq!(times.map(|time| usage(&format!("--at {time}"))), [6000.5, 12_000.0, 6000.0, 3000.0, 0.0]);
    assert_eq!(usage("--half-life 0"), 12_000.0);
    sandbox.run("import pbs --last-decay 2026-03-09T13:00").ok();
    assert_eq!(["2026-03-02T12:00", "2026-03-02T14:00"].map(|time| usage(&format!("--at {time}"))), [12_000.0, 6000.0]);
}

#[test]
fn sched_config_chooses_the_usage_and_the_entity() {
    let sandbox = worked_example();
    let config = "fair_share: true\tALL\nfairshare_usage_res: \"ncpus * walltime\"\nfairshare_entity: egroup:euser\n\
                  #unknown_shares: 10\nunknown_shares: 100\nfairshare_decay_time: 06:00:00\nfairshare_decay_factor: 0.9\n";
    sandbox.write("sched_config", config);
    sandbox.write("resource_group", "A 1 root 100\nstaff:a1 2 A 1\nlost 3 nowhere 1\n");
    let import = "import pbs --sched-config sched_config --resource-group resource_group";
    sandbox.run(import).ok().notes(&["resource_group:3", "dropped", "staff:a2 and 1 more"]);
    let rows = sandbox.rows("shares --at 2026-03-02T13:00");
    assert_near(&leaf(&rows, "staff:a1")["raw_usage"], 14_401.0 * 0.81, 1e-6);
    assert_eq!(
        [&leaf(&rows, "staff:b1")["account"], &leaf(&rows, "staff:b1")["norm_shares"]],
        [&Value::from("unknown"), &0.25.into()]
    );
    assert_eq!(rows.len(), 6);
    sandbox.write("sched_config", "fairshare_usage_res: __import__('os')\n");
    sandbox.run(import).refused(&["sched_config", "cannot work out"]);
}

#[test]
fn jobs_are_followed_across_daily_imports() {
    let sandbox = Sandbox::new();
    let queued =
        format!("user=a1 group=staff queue=workq ctime={MONDAY} qtime={MONDAY} Resource_List.select=2:ncpus=8:mem=1gb");
    let monday = [
        record(0, "Q", "1", &queued),
        record(100, "S", "2", &started("a2", 100)),
        record(100, "S", "3", &started("a2", 100)),
        record(1000, "z", "2", ""),
    ];
    let tuesday = [
        record(90_000, "D", "1", "requestor=a1@login"),
        record(90_000, "r", "2", ""),
        record(90_000, "R", "3", ""),
        ended("E", "2", "a2", [100, 90_100], 50),
    ];
    sandbox.write("20260302", monday.concat());
    sandbox.write("20260303", tuesday.concat());
    sandbox.run("import pbs 20260302").ok().notes(&["started and not ended", "flat", "PBS's defaults"]);
    let columns = &format!("state, epoch(\"end\")::bigint - {MONDAY}, tres_req, mem_mib, time_limit_seconds");
    for import in ["import pbs 20260303", "import pbs 20260303 20260302", "import pbs 20260302"] {
        sandbox.run(import).ok();
        let expected = [
            "CANCELLED 90000 cpu=16,mem=2048,node=2 - -",
            "COMPLETED 90100  2048 360000",
            "REQUEUED 90000  2048 360000",
        ];
        assert_eq!(stored(&sandbox, columns), expected);
        assert_eq!(totals(&sandbox, ""), [2.0, 4.0 * (1000.0 + 89_900.0), 0.0]);
    }
}

#[test]
fn a_restart_from_a_checkpoint_is_not_charged_its_counters_twice() {
    let sandbox = Sandbox::new();
    let log = [ended("R", "1", "a1", [0, 100], 300), record(200, "T", "1", ""), ended("E", "1", "a1", [200, 400], 900)];
    sandbox.write("log", log.concat());
    sandbox.run("import pbs log").ok();
    assert_eq!(leaf(&sandbox.rows("shares"), "a1")["raw_usage"], 901.0);
}

#[test]
fn the_other_commands_serve_a_pbs_cluster() {
    let sandbox = worked_example();
    sandbox.write("budgets.csv", "account,hours,period,from\nA,10,once,2026-03-02\n");
    assert_near(&sandbox.rows("budgets --budgets budgets.csv")[0]["used_hours"], 8.0, 1e-9);
    assert_eq!(totals(&sandbox, "--account A"), [2.0, 28_800.0, 0.0]);
    // Both of A's jobs waited for ten minutes, for the one node that each then held.
    let kept = &sandbox.rows("guarantees --guarantee A=2 --month 2026-03")[0];
    assert_near(&kept["shortfall_seconds"], 600.0, 0.0);
    assert_near(&kept["shortfall_node_seconds"], 1200.0, 0.0);
    let explained = sandbox.run("explain a2").ok().says(&["0.198434", "job 2"]);
    assert!(!format!("{explained:?}").contains("Slurm"), "{explained:?}");
    sandbox.run("explain a1 --vs b1").ok().says(&["b1 is ahead of you", "PBS's own order"]);
    sandbox.run("explain --job 3").ok().says(&["b1", "charged 1.1 CPU-hours", "PBS charges cput"]);
    sandbox.run("explain --job 1").ok().says(&["waited 10 minutes"]).notes(&["runs PBS"]);
    sandbox.run("explain --job 1 --vs-job 3").refused(&["runs PBS", "only Slurm's"]);
    sandbox.run("report --out report").ok();
    assert!(sandbox.read("report/index.html").contains("0.39"));
}

#[test]
fn a_report_speaks_of_pbs_and_a_night_does_not_ask_sshare() {
    let sandbox = worked_example();
    sandbox.write("resource_group", TREE.replace("60", "70"));
    sandbox.run("import pbs --resource-group resource_group --as-of 2026-03-04").ok();
    sandbox.write("budgets.csv", "account,hours,period,from\nA,1000,once,2026-03-02\n");
    sandbox.run("report --out report --formulas classic --budgets budgets.csv").ok();
    let pages = report_pages(&sandbox);
    assert!(["pbsfs", ">pbs</button>", "Who changed what?"].iter().all(|words| pages.contains(words)));
    let of_slurm = regex::Regex::new("(?i).{0,80}(sshare|slurm).{0,80}").unwrap();
    assert_eq!(of_slurm.find(&pages).map(|found| found.as_str()), None);
    assert!(sandbox.read("report/data/accounts.csv").starts_with("account,slurm,classic,"));
    // Every job is of the Unix group staff, and waited for ten minutes.
    let waits: Vec<Value> = serde_json::from_str(&sandbox.read("report/data/waiting.json")).unwrap();
    let of_a = row(&waits, &[("account", "A")]);
    assert_eq!([&of_a["runs"], &of_a["median_wait_seconds"]], [2, 600]);

    let sshare = sandbox.write("bin/sshare", "#!/bin/sh\nexit 1\n");
    std::fs::set_permissions(sshare, PermissionsExt::from_mode(0o755)).unwrap();
    assert!(!sandbox.run("nightly --no-pull --out out").ok().stdout.contains("sshare"));
}

#[test]
fn slurms_rows_do_not_join_a_pbs_cluster_in_silence() {
    let sandbox = worked_example();
    sandbox.write("jobs", "JobID|Start|End|NCPUS\n9|2026-03-02T09:00:00|2026-03-02T10:00:00|2\n");
    sandbox.run("import sacct jobs").ok().notes(&["'cluster' runs PBS", "--cluster"]);
}
