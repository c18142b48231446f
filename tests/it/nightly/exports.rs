//! What a night exports, and what it holds back.

use super::{NIGHT, metric, script};
use crate::apply::{SHOW, headroom, lab, run_job, state};
use crate::support::{Database, Lab, Recording, Sandbox, assert_near};

const HOUR: i64 = 3600;
const LIVE_NIGHT: &str = "sfair nightly --out out --db \"$DB\"";

#[test]
fn a_night_audits_first_and_holds_back_what_rests_on_a_wrong_figure() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    lab.submit("u01", "a", 2000, 60, "-n 8");
    lab.advance(3000);
    lab.pull();
    lab.run(LIVE_NIGHT).ok();
    assert_eq!(metric(&lab.sandbox, r#"sfair_audit_mismatches{cluster="tundra"}"#), 0.0);
    let before = lab.run(SHOW).ok().stdout;
    lab.sandbox.write("sfair.toml", "[export]\nnightly = ['priority']\nformula = 'capacity'\n");
    lab.run(&format!("{LIVE_NIGHT} --plan-only")).ok().says(&["planned priority, and applied nothing"]);
    lab.run(&format!("{LIVE_NIGHT} --dry-run")).ok().says(&["Priority of a: unset ->"]);
    assert_eq!(lab.run(SHOW).ok().stdout, before);
    lab.run(&format!("{LIVE_NIGHT} --verbose"))
        .ok()
        .says(&["exported priority", "sfair rollback"])
        .notes(&["running sshare -a", "modify account where name=a"]);
    let exported = lab.run(SHOW).ok().stdout;
    assert_ne!(exported, before);
    assert_eq!(lab.run(LIVE_NIGHT).ok().stdout, "");

    lab.run("sacctmgr -i modify user u01 account=a set RawUsage=0; sleep 0.5").ok();
    lab.advance(300);
    lab.run(LIVE_NIGHT).says(&["NEW", "sshare", "sfair audit"]).refused(&[
        "cannot export priority: it rests on usage that tonight's audit found wrong",
        "Tonight's report was written",
    ]);
    assert_eq!(lab.run(SHOW).ok().stdout, exported);
    assert!(lab.sandbox.read("out/latest/audit.html").contains("usage_resets"));

    let blind = lab.run("env PATH=/nowhere \"$(command -v sfair)\" nightly --out out --no-pull --plan-only").ok();
    assert!(!blind.stdout.contains("CLEARED"), "{}", blind.stdout);

    // Neither a budget nor a value that was set by hand rests on the usage that was reset.
    lab.sandbox.write("factors.csv", "account,fairshare\na,0.25\n");
    lab.sandbox.write("budgets.csv", "account,hours,period,from\na,1,once,2026-06-01\n");
    let config = "budgets = 'budgets.csv'\n[export]\nnightly = ['priority', 'limits']\nvalues = 'factors.csv'\n";
    lab.sandbox.write("sfair.toml", config);
    lab.run(LIVE_NIGHT).ok().says(&["exported priority", "exported limits"]);
}

#[test]
fn a_lost_job_end_spends_no_more_than_its_time_limit() {
    let Some(mut lab) = lab("add account a\nadd user u01 account=a") else { return };
    lab.sandbox.write("budgets.csv", "account,hours,period\na,3600,month\n");
    lab.sandbox.write("sfair.toml", "budgets = 'budgets.csv'\n[export]\nnightly = ['limits']\nkill_jobs = true\n");
    let lost = run_job(&mut lab, "u01", "a", 64, 2);
    lab.advance(69 * HOUR);
    lab.pull();
    let reopen = format!("update brook_job_table set time_end = 0, state = 1 where id_job = {lost}");
    lab.run(&format!("mariadb -S $LAB_ROOT/mysql.sock slurm_acct_db -e '{reopen}' && rm -r store")).ok();
    let night = format!("{LIVE_NIGHT} --slurm-conf $SLURM_CONF --as-of $(date +%FT%T)");
    // Counted up to now, the row would have used 64 * 72 = 4,608 hours. Slurm lets a job overrun by under 2 minutes.
    lab.run(&night).ok().says(&["exported limits", "job 1 is still open past the time limit"]);
    assert_near(&headroom(&mut lab, "a").into(), (3600.0 - 64.0 * 24.0) * 60.0, 64.0 * 2.0);
}

#[test]
fn an_edit_that_stops_an_account_waits_for_an_administrator_and_then_kills_no_job() {
    let Some(mut lab) = lab("add account a,b GrpJobs=50\nadd user u01 account=a\nadd user u02 account=b") else {
        return;
    };
    let sheet = |hours: u32| format!("account,hours,period\na,{hours},month\nb,100,month\n");
    lab.sandbox.write("budgets.csv", sheet(3600));
    lab.sandbox.write("sfair.toml", "budgets = 'budgets.csv'\n[export]\nnightly = ['limits']\n");
    let running =
        [("u01", "a"), ("u02", "b")].map(|(user, account)| lab.submit(user, account, 20 * HOUR, 24 * 60, "-n 60"));
    lab.pull();
    lab.run(LIVE_NIGHT).ok();
    let before = lab.run(SHOW).ok().stdout;

    // b is spent by its own use, and a only by a lost digit.
    lab.advance(7 * HOUR);
    lab.sandbox.write("budgets.csv", sheet(360));
    for _ in 0..2 {
        let night = lab.run(LIVE_NIGHT).ok().says(&[
            "HELD",
            "gives a 360 CPU-hours",
            "rested on 3,600",
            "sfair apply store/brook-limits.proposed.plan",
        ]);
        assert!(!night.stdout.contains("a has used"), "the findings rest on the mistyped row: {night:?}");
    }
    assert_eq!(metric(&lab.sandbox, r#"sfair_export_held_accounts{cluster="brook"}"#), 1.0);
    let probe = |lab: &mut Lab, user, account| {
        let job = lab.submit(user, account, 600, 20, "-n 1");
        state(lab, &job)
    };
    assert_eq!(
        [probe(&mut lab, "u01", "a"), probe(&mut lab, "u02", "b")],
        ["RUNNING None", "PENDING AssocGrpJobsLimit"]
    );

    lab.run("sfair apply store/brook-limits.proposed.plan --yes").refused(&["would stop it at once", "--force"]);
    lab.run("sfair apply store/brook-limits.proposed.plan --yes --force && sleep 0.5").ok().says(&["Applied 1 change"]);
    assert!(!lab.run(LIVE_NIGHT).ok().stdout.contains("HELD"));
    assert_eq!(probe(&mut lab, "u01", "a"), "PENDING AssocGrpJobsLimit");
    lab.advance(6 * HOUR);
    assert!(running.iter().all(|job| state(&mut lab, job).starts_with("RUNNING")));

    // A top-up gives the administrator's own GrpJobs back.
    lab.sandbox.write("budgets.csv", sheet(360) + "a,9000,once\nb,9000,once\n");
    lab.run(LIVE_NIGHT).ok().says(&["Jobs may start again: a, b"]);
    assert_eq!(lab.run(SHOW).ok().stdout, before);
}

#[test]
fn a_night_that_only_plans_mails_the_difference() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let export = "nightly = ['priority']\nformula = 'budget'\nplan_only = true\nmax_age_hours = 1e6";
    sandbox.run(NIGHT).ok();
    sandbox.write("sfair.toml", format!("[export]\n{export}\nmax_moved_percent = 25\n"));
    let mail = sandbox.run(NIGHT).ok().stdout;
    insta::assert_snapshot!("plan_only", mail);
    assert!(sandbox.read("store/elbe-priority.proposed.plan").contains("p-climate"));
    assert!(!sandbox.path("store/journal").exists());
}

#[test]
fn a_stalled_database_is_mailed_every_night_and_stops_the_export() {
    let recording = Recording::named("monthly-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    sandbox.write("sfair.toml", "[export]\nnightly = ['priority']\nformula = 'budget'\n");
    let flags = format!("--timezone {} --slurm-conf '{}/slurm.conf'", recording.timezone, recording.folder.display());
    for _ in 0..2 {
        sandbox
            .run(&format!("nightly --out out --db '{}' {flags}", database.url()))
            .says(&["(data to 12 Mar", "the database is stale"])
            .refused(&["no new data since 12 March 2026", "the plan is stale", "export.max_age_hours is 36"]);
    }
    // The recording ends at 12:00 CET on 12 March 2026, and slurmdbd writes at least once an hour.
    let time = metric(&sandbox, r#"sfair_data_timestamp_seconds{cluster="elbe"}"#);
    assert_near(&time.into(), 1_773_313_200.0, HOUR as f64);
    let age = metric(&sandbox, r#"sfair_data_age_seconds{cluster="elbe"}"#);
    assert_eq!(time + age, metric(&sandbox, "sfair_last_run_timestamp_seconds"));
    assert_eq!(metric(&sandbox, "sfair_last_run_success"), 0.0);
}

/// Has the sandbox's `sshare` print a recorded listing.
fn replay_sshare(sandbox: &Sandbox, listing: &str) {
    sandbox.write("listing", listing);
    script(sandbox, "bin/sshare", "cat listing");
}

#[test]
fn nights_on_troubled_and_busy_clusters_raise_no_false_alarm() {
    for name in ["storm-22.05", "busy-22.05", "busy-age-22.05", "busy-shares-22.05", "busy-classic-22.05"] {
        let (recording, sandbox) = (Recording::named(name), Sandbox::new());
        sandbox.write("sfair.toml", recording.config());
        for snapshot in recording.dumped() {
            let database = Database::of(&recording, snapshot);
            replay_sshare(&sandbox, &std::fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
            sandbox.run(&format!("nightly --out out --db '{}' {}", database.url(), recording.flags(snapshot))).ok();
            let mismatches = metric(&sandbox, &format!("sfair_audit_mismatches{{cluster=\"{}\"}}", recording.cluster));
            assert_eq!(mismatches, 0.0, "{name} {}", snapshot.name);
        }
    }
}

#[test]
fn a_difference_too_small_to_matter_is_not_mailed() {
    // The config file does not name the outage, which leaves RawUsage up to 1.5% off.
    let (recording, sandbox) = (Recording::named("storm-22.05"), Sandbox::new());
    recording.import_into(&sandbox, recording.last());
    replay_sshare(&sandbox, &std::fs::read_to_string(recording.file(recording.last(), "sshare.psv")).unwrap());
    assert_eq!(sandbox.run(NIGHT).ok().stdout, "");
    assert!(metric(&sandbox, r#"sfair_audit_mismatches{cluster="monsoon"}"#) > 0.0);
}
