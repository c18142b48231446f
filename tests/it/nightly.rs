//! `init` and `nightly`, as an admin and cron run them.

mod exports;
mod monitoring;
mod told_once;
mod year;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Database, Ran, Recording, Sandbox};

fn assert_promtool_accepts(sandbox: &Sandbox, path: &str) {
    let metrics = std::fs::File::open(sandbox.path(path)).unwrap();
    Ran::from(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(metrics)
            .output()
            .expect("promtool, which tests/run installs"),
    )
    .ok();
}

fn metric(sandbox: &Sandbox, sample: &str) -> f64 {
    let text = sandbox.read("out/sfair.prom");
    text.lines()
        .find_map(|line| line.strip_prefix(sample)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or_else(|| panic!("no {sample} in {text}"))
}

#[test]
fn following_init_gives_a_first_report() {
    let recording = Recording::named("monthly-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    sandbox.write("etc/slurm.conf", std::fs::read(recording.folder.join("slurm.conf")).unwrap());
    let dbd = format!(
        "DbdHost=localhost\nStorageHost=127.0.0.1\nStoragePort={}\nStorageUser=slurm\nStoragePass=hunter2\nStorageLoc={}\n",
        database.server.port, database.name
    );
    sandbox.write("etc/slurmdbd.conf", dbd);
    let steps = sandbox
        .run("init --slurm-conf etc/slurm.conf --timezone Europe/Berlin")
        .ok()
        .says(&["GRANT SELECT ON acct", "15 4 * * *"])
        .stdout;
    let password = sandbox.read("db.password");
    assert!(
        [&steps, &sandbox.read("sfair.toml")]
            .iter()
            .all(|text| !text.contains("hunter2") && !text.contains(password.trim()))
    );
    assert_eq!(sandbox.path("db.password").metadata().unwrap().permissions().mode() & 0o077, 0);

    let paragraphs: Vec<&str> = steps.split("\n\n").collect();
    let mysql = format!("mysql() {{ mariadb --no-defaults -u root -S {}/socket; }}", database.server.folder.display());
    let script = format!("set -e; {mysql}\n{}\n{}", paragraphs[2], paragraphs[4]);
    Ran::from(Command::new("sh").args(["-c", &script]).current_dir("/").output().unwrap()).ok();
    assert!(sandbox.read("sfair-reports/latest/index.html").contains("p-climate"));
    sandbox.run("init --slurm-conf etc/slurm.conf").refused(&["exists already", "--force"]);
    sandbox.run("init --config other/sfair.toml --slurm-conf absent.conf").refused(&["absent.conf"]);
}

#[test]
fn nights_tell_each_thing_once_and_a_failure_every_time() {
    let recording = Recording::named("budgets-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    let sheet = |hours: u32| sandbox.write("budgets.csv", format!("account,hours,period\nteam-a,{hours},once\n"));
    sheet(5500);
    sandbox.write("password", "s3cr3t!\n");
    let hook = sandbox.write(
        "hook",
        "#!/bin/sh\ntest -f \"$SFAIR_PAGE\" && echo \"$SFAIR_ACCOUNT $SFAIR_THRESHOLD $SFAIR_USED_HOURS\" >> told\n",
    );
    std::fs::set_permissions(hook, PermissionsExt::from_mode(0o755)).unwrap();
    let url = database.reader_url("").replace(":s3cr3t!", "");
    sandbox.write("sfair.toml", format!("budgets = 'budgets.csv'\n[database.main]\nurl = '{url}'\npassword_file = 'password'\n[nightly]\non_threshold = './hook'\nkeep_days = 3\n"));
    let night = || sandbox.run(&format!("nightly --out out {}", recording.flags(recording.last())));
    let assert_silent = || {
        let ran = night().ok();
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("", ""));
    };
    sandbox.write("out/2020-01-01T021500Z/index.html", "old");
    sandbox.write("out/mine/index.html", "not sfair's");

    night().ok().says(&[
        "sierra:",
        "(data to 8 Nov 12:00)",
        "NEW team-a has used 4,871 of 5,500 CPU-hours",
        "reached 80%",
        "out/latest/index.html",
    ]);
    assert_silent();
    assert!(!sandbox.path("out/2020-01-01T021500Z").exists() && sandbox.path("out/mine").exists());
    assert_promtool_accepts(&sandbox, "out/sfair.prom");
    let remaining = metric(&sandbox, r#"sfair_budget_remaining_seconds{cluster="sierra",account="team-a",tres="cpu"}"#);
    assert_eq!((remaining / 3600.0).round(), 5500.0 - 4871.0);

    sheet(2000);
    night().ok().says(&["1 worse", "WORSE team-a has used 4,871 of 2,000", "older findings still open"]);
    assert!(sandbox.read("out/latest/index.html").contains("What changed since the last report?"));

    let (report, succeeded) = (
        std::fs::read_link(sandbox.path("out/latest")).unwrap(),
        metric(&sandbox, "sfair_last_success_timestamp_seconds"),
    );
    sandbox.write("password", "wrong");
    for _ in 0..2 {
        night().refused(&[
            "sierra: FAILED, no new data since 8 November 2026 12:00",
            "refused",
            "last good report is still in place",
        ]);
    }
    assert_eq!(std::fs::read_link(sandbox.path("out/latest")).unwrap(), report);
    assert_eq!(
        (metric(&sandbox, "sfair_last_run_success"), metric(&sandbox, "sfair_last_success_timestamp_seconds")),
        (0.0, succeeded)
    );
    assert!(metric(&sandbox, r#"sfair_findings{cluster="sierra",severity="critical"}"#) >= 1.0);
    assert_promtool_accepts(&sandbox, "out/sfair.prom");

    sandbox.write("password", "s3cr3t!");
    sheet(900_000);
    night().ok().says(&["CLEARED No longer so: team-a", "works again"]);
    assert_silent();
    assert_eq!(sandbox.read("told"), "team-a 80 4871\nteam-a 100 4871\n");
}

#[test]
fn an_owner_is_told_once_through_failed_nights_and_again_after_a_top_up() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let hook = sandbox.write("hook", "#!/bin/sh\necho \"$SFAIR_THRESHOLD\" >> told\n");
    std::fs::set_permissions(hook, PermissionsExt::from_mode(0o755)).unwrap();
    // team-a has used 4,871 hours.
    let night = |hours: u32, setting: &str| {
        sandbox.write("budgets.csv", format!("account,hours,period\nteam-a,{hours},once\n"));
        sandbox
            .write("sfair.toml", format!("budgets = 'budgets.csv'\n{setting}\n[nightly]\non_threshold = './hook'\n"));
        sandbox.run("nightly --no-pull --out out --cluster sierra")
    };
    for _ in 0..2 {
        night(5500, "me_dir = 'hook/not-a-folder'").refused(&["FAILED"]);
    }
    assert_eq!(sandbox.read("told"), "80\n");
    night(900_000, "").ok();
    night(5500, "").ok();
    assert_eq!(sandbox.read("told"), "80\n80\n");
}

#[test]
fn several_clusters_get_a_report_each_and_one_alone_cannot_replace_them() {
    let (sandbox, other) = (Recording::named("monthly-26.05").imported(), Recording::named("churn-26.05"));
    other.import_into(&sandbox, other.last());
    sandbox.run("nightly --no-pull --out out").ok().says(&["elbe:", "tundra:"]);
    assert_promtool_accepts(&sandbox, "out/sfair.prom");
    sandbox.run("nightly --no-pull --out out --cluster elbe").refused(&["several clusters", "--out"]);
    assert!(["elbe", "tundra"].iter().all(|name| sandbox.path(&format!("out/latest/{name}/index.html")).exists()));
}

#[test]
fn once_a_week_the_pull_is_a_full_one() {
    let recording = Recording::named("fairtree-22.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    database.add_jobs("alpine", 1000, 600, 1_775_000_000);
    let night = |day: u32| {
        sandbox.run(&format!("nightly --out out --db '{}' --as-of 2026-04-{day:02}T02:15", database.url())).ok();
        sandbox.duckdb("select job_name from jobs where job_id = 5")[0]["job_name"] == "by hand"
    };
    night(8);
    database.sql("update alpine_job_table set job_name = 'by hand' where id_job = 5");
    assert_eq!([night(14), night(15)], [false, true]);
}

/// A store of `budgets-26.05`, in which team-a has used 4,871 hours, with a hook that adds a line to `told`.
fn with_hook(settings: &str) -> Sandbox {
    let sandbox = Recording::named("budgets-26.05").imported();
    script(&sandbox, "hook", "echo \"$SFAIR_ACCOUNT $SFAIR_THRESHOLD\" >> told");
    sandbox.write("told", "");
    sandbox.write("budgets.csv", "account,hours,period\nteam-a,5500,once\n");
    sandbox.write("sfair.toml", format!("budgets = 'budgets.csv'\n[nightly]\non_threshold = './hook'\n{settings}\n"));
    sandbox
}

fn script(sandbox: &Sandbox, name: &str, lines: &str) {
    let path = sandbox.write(name, format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{lines}\n"));
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

const NIGHT: &str = "nightly --no-pull --out out";

#[test]
fn a_dry_run_and_a_silent_first_night_tell_no_owner() {
    let sandbox = with_hook("");
    sandbox.run(&format!("{NIGHT} --dry-run")).ok().says(&["WOULD team-a's cpu budget has reached 80%", "a dry run"]);
    assert!(!sandbox.path("out").exists() && !sandbox.path("store/nightly.json").exists());

    // The hook is added after the first night, as it usually is.
    let config = sandbox.read("sfair.toml") + "silent_first_night = true\n";
    sandbox.write("sfair.toml", config.replace("on_threshold", "# on_threshold"));
    sandbox.run(NIGHT).ok().says(&["NEW"]);
    sandbox.write("sfair.toml", config);
    sandbox.run(NIGHT).ok().says(&["a silent night", "team-a (80%)"]);
    assert_eq!(sandbox.run(NIGHT).ok().stdout, "");
    sandbox.write("budgets.csv", "account,hours,period\nteam-a,5500,once\nstudents,10,once\n");
    sandbox.run(&format!("{NIGHT} --silent-thresholds")).ok().says(&["students (100%)"]);
    assert_eq!(sandbox.read("told"), "");
    sandbox.write("budgets.csv", "account,hours,period\nteam-a,2000,once\nstudents,10,once\n");
    sandbox.run(NIGHT).ok();
    assert_eq!(sandbox.read("told"), "team-a 100\n");
}

#[test]
fn a_night_whose_folder_vanishes_has_failed() {
    let sandbox = with_hook("");
    script(&sandbox, "hook", "rm -r out");
    let failed = sandbox.run(NIGHT).refused(&["FAILED", "tonight's report was removed from out"]);
    assert!(!failed.stderr.contains("still in place"), "{}", failed.stderr);
    assert_eq!(metric(&sandbox, "sfair_last_run_success"), 0.0);
    sandbox.run(NIGHT).ok().says(&["works again"]);
    assert!(sandbox.path("out/latest/index.html").exists());
}

#[test]
fn a_store_that_cannot_be_written_shows_in_the_metrics() {
    let sandbox = with_hook("");
    sandbox.run(NIGHT).ok();
    let succeeded = metric(&sandbox, "sfair_last_success_timestamp_seconds");
    // Permissions would not stop root, but this stops anyone from opening the lock.
    std::fs::remove_file(sandbox.path("store/lock")).unwrap();
    std::fs::create_dir(sandbox.path("store/lock")).unwrap();
    sandbox.run(NIGHT).refused(&["cannot write to the store", "last good report is still in place"]);
    assert_eq!(metric(&sandbox, "sfair_last_run_success"), 0.0);
    assert_eq!(metric(&sandbox, "sfair_last_success_timestamp_seconds"), succeeded);
    assert_promtool_accepts(&sandbox, "out/sfair.prom");
    std::fs::remove_dir(sandbox.path("store/lock")).unwrap();
    sandbox.run(NIGHT).ok().says(&["works again"]);
}

#[test]
fn a_mistyped_budget_sheet_stops_only_what_rests_on_it() {
    let sandbox = with_hook("[export]\nnightly = ['limits', 'priority']\nformula = 'slurm'\nplan_only = true");
    sandbox.run(NIGHT).ok().says(&["NEW team-a has used 4,871 of 5,500"]);
    let good = sandbox.read("budgets.csv");
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.write("budgets.csv", format!("{good}lab-z,100,once\n"));
    for flag in ["", "--budgets budgets.csv"] {
        let failed = sandbox.run(&format!("{NIGHT} {flag}")).says(&["planned priority"]).refused(&[
            "The budget sheet cannot be used",
            "budgets.csv:3: unknown account 'lab-z'",
            "cannot export limits: it needs the budget sheet",
            "Tonight's report was written",
        ]);
        assert!(!failed.stdout.contains("CLEARED") && !failed.stdout.contains("planned limits"), "{}", failed.stdout);
    }
    assert!(sandbox.read("out/latest/index.html").contains("team-a"));
    assert_eq!(metric(&sandbox, "sfair_last_run_success"), 0.0);
    let metrics = sandbox.read("out/sfair.prom");
    assert!(metrics.contains("sfair_fairshare") && !metrics.contains("sfair_budget"), "{metrics}");

    sandbox.write("budgets.csv", good);
    let mended = sandbox.run(NIGHT).ok().says(&["works again"]).stdout;
    assert!(!mended.contains("NEW"), "{mended}");
    assert_eq!(sandbox.read("told"), "team-a 80\n");
}

#[test]
fn the_oldest_dated_reports_go_when_they_outgrow_their_space() {
    let sandbox = with_hook("keep_days = 100000\nkeep_megabytes = 10");
    for day in 1..=3 {
        sandbox.write(&format!("out/2020-01-0{day}T021500Z/accounts/large.html"), vec![0; 4_000_000]);
    }
    sandbox.run(NIGHT).ok();
    let kept = || [1, 2, 3].map(|day| sandbox.path(&format!("out/2020-01-0{day}T021500Z")).exists());
    assert_eq!(kept(), [false, true, true]);
    sandbox.write("sfair.toml", "[nightly]\nkeep_megabytes = 0\n");
    sandbox.run(NIGHT).ok();
    assert!(kept() == [false; 3] && sandbox.path("out/latest/index.html").exists());
}

#[test]
fn verbose_logs_sql_and_child_commands_and_no_password() {
    let recording = Recording::named("budgets-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), with_hook(""));
    let url = database.reader_url("");
    script(&sandbox, "hook", "true");
    let config = sandbox.read("sfair.toml").replace("'./hook'", "['./hook', '--password=s3cr3t!']");
    sandbox.write("sfair.toml", config);
    let night = format!("nightly --out out --db '{url}' {}", recording.flags(recording.last()));
    let mut command = sandbox.command(&format!("{night} --verbose"));
    let ran = Ran::from(command.env("MYSQL_PWD", "s3cr3t!").env("RUST_LOG", "trace").output().unwrap()).ok();
    let ran = ran.notes(&["sierra_job_table", "running ./hook", "./hook ended with exit status: 0"]);
    assert!(!ran.stderr.contains("s3cr3t") && !ran.stdout.contains("s3cr3t"), "{ran:?}");
    assert_eq!(sandbox.run(&night).ok().stderr, "");
}
