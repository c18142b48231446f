//! `plan` on recordings, and what `apply` refuses before it needs a cluster.

use serde_json::Value;

use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

const MARCH: &str = "--at 2026-03-03T12:00";

fn account<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    row(rows, &[("account", name), ("user", "")])
}

fn sshare(recording: &Recording, snapshot: usize) -> Vec<std::collections::BTreeMap<String, String>> {
    psv(&std::fs::read_to_string(recording.file(&recording.snapshots[snapshot], "sshare.psv")).unwrap())
}

#[test]
fn the_preview_shows_each_change_and_what_slurm_conf_needs() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run(&format!("plan priority --formula budget {MARCH} --out march.plan")).ok().says(&[
        "Plan for elbe: 7 changes",
        "p-climate 1,800 3,600 0.000000 0.750000 unset -> 750000",
        "PriorityWeightAssoc=100000 (now 0)",
        "PriorityWeightFairshare=0 (now 100000)",
        "jobs will start in the same order",
        "even past the reset on 1 April",
        "sfair apply march.plan",
    ]);
    assert!(
        sandbox
            .read("march.plan")
            .contains(r#"{ account = "p-climate", setting = "Priority", before = "unset", after = 750000 }"#)
    );
    sandbox.run(&format!("plan priority --formula budget {MARCH} --commands")).ok().says(&[
        "sacctmgr -i modify account where name=p-climate cluster=elbe set priority=750000",
        r#"sacctmgr -i modify user where name=root account=root 'partition=""' cluster=elbe set priority=1000000"#,
    ]);
}

#[test]
fn under_fair_tree_each_user_gets_the_factor_that_sshare_shows() {
    let recording = Recording::named("fairtree-26.05");
    let rows = recording.imported().rows("plan priority --formula slurm");
    let mut users = sshare(&recording, 2);
    // Idle accounts tie, and Slurm orders those as it likes.
    users.retain(|user| !["", "root"].contains(&user["User"].as_str()) && !user["Account"].starts_with("idle"));
    assert!(users.len() > 10 && rows.iter().all(|row| row["user"] != ""));
    for user in users {
        let names = [("account", &*user["Account"]), ("user", &user["User"]), ("partition", &user["Partition"])];
        assert_near(&row(&rows, &names)["after"], user["FairShare"].parse::<f64>().unwrap() * 1e6, 1.0);
    }
}

#[test]
fn solved_shares_give_the_wanted_factors_by_the_classic_formula() {
    let recording = Recording::named("monthly-26.05");
    let rows = recording.imported().rows(&format!("plan shares --formula budget {MARCH}"));
    let dampening = number(&row(&rows, &[("setting", "FairShareDampeningFactor")])["after"]);
    let total: f64 = rows.iter().filter(|row| row["setting"] == "Fairshare").map(|row| number(&row["after"])).sum();
    let recorded = sshare(&recording, 1);
    for slurm in recorded.iter().filter(|slurm| slurm["User"].is_empty() && slurm["Account"] != "root") {
        let planned = account(&rows, &slurm["Account"]);
        let usage: f64 = slurm["NormUsage"].parse().unwrap();
        let factor = (-usage / (number(&planned["after"]) / total) / dampening).exp2();
        assert_near(&planned["wanted"], factor, 1e-4);
    }
    assert_near(&account(&rows, "p-climate")["fairshare"], 0.75, 1e-5);
}

#[test]
fn shares_are_solved_in_a_deep_tree_and_the_error_left_is_stated() {
    let sandbox = Recording::named("churn-26.05").imported();
    sandbox.write("wanted.csv", "account,fairshare\na,0.3\nb1,0.6\nb2,0.45\n");
    let rows = sandbox.rows("plan shares --values wanted.csv");
    let usage = sandbox.rows("shares");
    let shares = |name| number(&account(&rows, name)["after"]);
    let used = |name| number(&account(&usage, name)["norm_usage"]);
    let total = shares("a") + shares("b") + number(&row(&rows, &[("user", "root")])["after"]);
    let dampening = rows.iter().find(|row| row["account"] == "").map_or(1.0, |row| number(&row["after"]));
    for (name, wanted) in [("b1", 0.6), ("b2", 0.45)] {
        let part = shares(name) / (shares("b1") + shares("b2"));
        let effective = used(name) + (used("b") - used(name)) * part;
        assert_near(&(-effective / (part * shares("b") / total) / dampening).exp2().into(), wanted, 1e-3);
    }
    let monthly = Recording::named("monthly-26.05").imported();
    monthly.write("idle.csv", "account,fairshare\np-idle,0.4\n");
    monthly
        .run(&format!("plan shares --values idle.csv {MARCH}"))
        .ok()
        .says(&["WARNING: The largest error left is 0.600000 (p-idle)"]);
}

#[test]
fn under_fair_tree_shares_are_solved_for_the_order() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    sandbox.write("order.csv", "account,fairshare\ncfd,0.9\nrobotics,0.8\npassthrough,0.7\nphysics,0.3\nbiology,0.2\n");
    let plan = sandbox.rows("plan shares --values order.csv");
    let usage = sandbox.rows("shares");
    let level = |name: &str| {
        let planned = plan.iter().find(|row| row["account"] == name && row["user"] == "");
        let shares = planned.map_or(&account(&usage, name)["raw_shares"], |row| &row["after"]);
        number(shares) / number(&account(&usage, name)["raw_usage"])
    };
    assert!(
        level("engineering") > level("science")
            && level("cfd") > level("robotics")
            && level("physics") > level("biology")
    );
    sandbox.run("plan shares --values order.csv").ok().says(&["only the order is solved for", "0 of"]);
}

#[test]
fn a_limit_is_slurms_counter_plus_what_remains() {
    let recording = Recording::named("budgets-26.05");
    let sandbox = recording.imported();
    sandbox.run("plan limits").refused(&["needs a budget sheet"]);
    let sheet = "account,hours,period,from\nteam-a,2000,once,2026-10-24\nlab-y,90000,once,2026-10-24\nexploratory,10,once,2026-10-24\n";
    sandbox.write("budgets.csv", sheet);
    sandbox.write("sfair.toml", "[export]\nkill_jobs = true\n");
    let rows = sandbox.rows("plan limits --budgets budgets.csv");
    let used = "select sum(cpus * (epoch(coalesce(\"end\", timestamptz '2026-11-08 20:00:00Z')) - epoch(start))) / 60 as minutes
                from jobs where account = 'lab-y' and start is not null";
    let recorded = sshare(&recording, 1);
    let counters =
        &recorded.iter().find(|row| row["Account"] == "lab-y" && row["User"].is_empty()).unwrap()["GrpTRESRaw"];
    let counter: f64 = counters.split(',').find_map(|entry| entry.strip_prefix("cpu=")).unwrap().parse().unwrap();
    let remaining = 90_000.0 * 60.0 - number(&sandbox.duckdb(used)[0]["minutes"]);
    assert_near(&account(&rows, "lab-y")["after"], counter + remaining, 2.0);
    assert_eq!((&account(&rows, "team-a")["before"], &account(&rows, "team-a")["after"]), (&120_000.into(), &0.into()));
    sandbox
        .run("plan limits --budgets budgets.csv")
        .ok()
        .says(&["exploratory would kill job 171 (u09) at once", "QOS bought escape"]);
    sandbox.write("sfair.toml", "[export]\nmax_age_hours = 1e6\n");
    insta::assert_snapshot!("limits_offline", sandbox.run("plan limits --budgets budgets.csv").ok().stdout);
}

#[test]
fn a_sheet_that_was_cut_off_trips_a_guard_that_no_one_turned_on() {
    let sandbox = Sandbox::new();
    let mut tree = String::from("Cluster - 'elbe'\nParent - 'root'\nUser - 'root'\n");
    tree.extend((0..500).map(|project| format!("Account - 'p{project:03}'\n")));
    for project in 0..500 {
        tree += &format!("Parent - 'p{project:03}'\n");
        tree.extend((0..10).map(|user| format!("User - 'u{project}-{user}'\n")));
    }
    sandbox.write("tree.cfg", tree);
    sandbox.write("slurm.conf", "ClusterName=elbe\nPriorityType=priority/multifactor\nPriorityFlags=NO_FAIR_TREE\n");
    sandbox.run("import sacctmgr tree.cfg --timezone UTC --slurm-conf slurm.conf").ok();
    let rows: String = (0..100).map(|project| format!("p{project:03},0.95\n")).collect();
    sandbox.write("factors.csv", format!("account,fairshare\n{rows}"));
    let plan = "plan priority --values factors.csv --default 0.5 --out p.plan";

    // No one has any usage, so Slurm gives all of them 1.
    sandbox.write("sfair.toml", "[export]\nmax_changed_percent = 10\nmax_defaulted_percent = 80\n");
    let preview = sandbox.run(plan).ok().stdout;
    assert!(!preview.contains("--force"), "{preview}");
    insta::assert_snapshot!("summary", preview.split("\n\nAccount").next().unwrap());

    sandbox.write("sfair.toml", "");
    sandbox.run(plan).ok().says(&["defaults 400 of 500 accounts (80%), and export.max_defaulted_percent is 50"]);
    sandbox.write("sfair.toml", "[export]\nmax_moved_percent = 25\n");
    sandbox.run(plan).ok().says(&["for 4000 of 5000 users (80%), and export.max_moved_percent is 25"]);
    sandbox.write("sfair.toml", "[export]\nmax_moved_percent = 80\nmax_defaulted_percent = 80\n");
    assert!(!sandbox.run(plan).ok().stdout.contains("--force"));
    sandbox.write("sfair.toml", "[export]\nmax_moved_percent = 101\n");
    sandbox.run(plan).refused(&["sfair.toml:2", "not between 0 and 100"]);
}

#[test]
fn a_percentage_and_a_fund_become_limits() {
    let sandbox = Recording::named("churn-26.05").imported();
    sandbox.write(
        "budgets.csv",
        "account,hours,period,from\na,10%,14d,2026-06-01\nb,900000,once,2026-06-01\nb/*,equal,once,2026-06-01\n",
    );
    sandbox.write("sfair.toml", "[export]\nkill_jobs = true\n");
    let rows = sandbox.rows("plan limits --budgets budgets.csv");
    assert_near(&account(&rows, "a")["budget_hours"], 0.1 * 160.0 * 14.0 * 24.0, 1e-6);
    assert_near(&account(&rows, "b1")["budget_hours"], 450_000.0, 0.0);
    for row in &rows {
        let hours = number(&row["slurm_counter_hours"]) + number(&row["budget_hours"]) - number(&row["used_hours"]);
        assert_near(&row["after"], hours * 60.0, 1.0);
    }
}

#[test]
fn bad_values_are_refused_with_their_lines() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let rows = "p-climate,,1.2\np-klimate,,0.5\n\"p-idle,p-optics\",,0.5\np-[1-3],,0.5\np-fusion,u01,0.5\np-lingua,,\np-optics,,-0.1\n";
    sandbox.write("bad.csv", format!("account,user,fairshare\n{rows}p-proteins,,0.1\nP-Proteins,,0.2\n"));
    sandbox.run("plan priority --values bad.csv --out bad.plan").refused(&[
        "bad.csv:2: the fairshare 1.2 is not between 0 and 1",
        "bad.csv:3: unknown account 'p-klimate'",
        "bad.csv:4: the account name \"p-idle,p-optics\" has ','",
        "bad.csv:5: the account name \"p-[1-3]\" has '['",
        "bad.csv:6: u01 has no association in the account p-fusion",
        "bad.csv:7: the row has no value",
        "bad.csv:8: the fairshare -0.1",
        "bad.csv:10: line 9 also sets",
    ]);
    assert!(!sandbox.path("bad.plan").exists());
    sandbox.run("plan priority --formula budget --out bad.csv").refused(&["bad.csv exists, and is not a plan"]);
    sandbox.write("shares.csv", "account,shares\np-idle,10.9\np-optics,2147483648\n");
    sandbox.run("plan shares --values shares.csv").refused(&["shares.csv:2", "shares.csv:3", "whole number"]);
    sandbox.write("shares.csv", "account,shares\np-idle,10\n");
    sandbox.run("plan priority --values shares.csv").refused(&["needs a fairshare"]);
    sandbox.run("plan priority --formula budget --default 2").refused(&["--default 2 is not between 0 and 1"]);
    sandbox.write("one.csv", "account,hours\np-climate,3600\n");
    sandbox.run("plan priority --formula budget --budgets one.csv").refused(&["no factor to p-fusion", "--default"]);
    assert_eq!(
        account(&sandbox.rows("plan priority --formula budget --budgets one.csv --default 0.5"), "p-fusion")["after"],
        500_000
    );
}

#[test]
fn a_damaged_plan_another_cluster_and_a_missing_sacctmgr_are_refused() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run(&format!("plan priority --formula budget {MARCH} --out good.plan")).ok();
    let good = sandbox.read("good.plan");
    for (text, cause) in [
        (good[..good.len() - 90].to_owned(), "damaged"),
        (String::new(), "damaged"),
        (good.replace("750000", "750001"), "checksum"),
        (good.replace("\"p-idle\"", "\"p-idle,p-optics\""), "split or expand"),
        (good.replace("account = \"p-idle\", ", ""), "names no account"),
        (good.replace("format_version = 3", "format_version = 4"), "upgrade sfair"),
        (good.replace("killed_jobs = 0", "killed_jobs = 1"), "checksum"),
    ] {
        sandbox.write("bad.plan", text);
        sandbox.run("apply bad.plan --yes").refused(&["bad.plan", cause]);
    }
    sandbox.write("windows.plan", good.replace('\n', "\r\n"));
    sandbox.run("apply windows.plan --yes").refused(&["sacctmgr is not on PATH"]);
    sandbox.run("apply good.plan --yes --cluster alpine").refused(&["for the cluster elbe, not for alpine"]);
    sandbox.run("rollback good.plan --yes").refused(&["never applied"]);
    let other: Sandbox = Recording::named("churn-26.05").imported();
    other.write("good.plan", good);
    other.run("apply good.plan --yes").refused(&["for the cluster elbe", "tundra"]);
    assert!(!sandbox.path("store/journal").exists());
}

#[test]
fn the_factor_in_force_outlasts_a_second_apply_before_the_next_pull() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = Recording::named("monthly-26.05").imported();
    // A site that has run the plan's commands itself, so that `apply` only records them.
    let sacctmgr = "#!/bin/sh\necho 'p-climate|||root|36|750000|'\necho 'root|root|||1|1000000|'\n";
    std::fs::set_permissions(sandbox.write("bin/sacctmgr", sacctmgr), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.write("factors.csv", "account,fairshare\np-climate,0.75\n");
    for changes in ["2 changes", "0 changes"] {
        sandbox.run("plan priority --values factors.csv --out p.plan").ok().says(&[changes]);
        sandbox.run("apply p.plan --yes").ok();
        sandbox.run("explain u01").ok().says(&["An association priority of 0.750000"]);
    }
    sandbox.write("bin/sacctmgr", format!("{sacctmgr}echo 'p-fusion|||root|24|500000|'\n"));
    sandbox.write("factors.csv", "account,fairshare\np-climate,0.75\np-fusion,0.5\n");
    sandbox.run("plan priority --values factors.csv --out p.plan").ok().says(&["1 change"]);
    sandbox.run("apply p.plan --yes").ok();
    sandbox.run("explain u01").ok().says(&["An association priority of 0.750000"]);

    // No other command reads an entry that a later pull has outdated, yet `rollback --all` needs it.
    sandbox.run("check").ok();
    let first = "store/journal/elbe/000001-priority.json";
    let whole = sandbox.read(first);
    for damaged in
        [whole[..14].into(), whole[..60].into(), whole.replace("750000", "750001"), whole.replace("crc32", "crc33")]
    {
        sandbox.write(first, damaged);
        sandbox.run("check").exits(1).says(&["000001-priority.json is damaged", "restore it from a backup"]);
    }
    std::fs::remove_file(sandbox.path(first)).unwrap();
    sandbox.run("check").exits(1).says(&["entry 1 of the journal is missing", "000001.lost"]);
    sandbox.write("store/journal/elbe/000001.lost", "");
    sandbox.run("check").ok();
}

#[test]
fn no_plan_is_made_from_a_setting_that_could_not_be_read() {
    let (recording, sandbox) = (Recording::named("monthly-26.05"), Sandbox::new());
    let conf = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap();
    let dump = recording.file(recording.last(), "slurm_acct_db.sql.gz");
    sandbox.write("budgets.csv", "account,hours\np-climate,3600\n");
    for (line, plan) in [("PriorityWeightAssoc=lots", "priority"), ("PriorityDecayHalfLife=a-week", "limits")] {
        sandbox.write("slurm.conf", format!("{conf}\n{line}\n"));
        sandbox.run(&format!("import dump '{}' --slurm-conf slurm.conf --store {plan}", dump.display())).ok();
        sandbox.run(&format!("plan {plan} --budgets budgets.csv --store {plan}")).refused(&["could not be read"]);
    }
}
