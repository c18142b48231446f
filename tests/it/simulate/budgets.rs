//! Budgets, stages and `GrpTRESMins` in a replay.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{busy, seconds};
use crate::support::{Sandbox, assert_near, gunzip, number, project, psv, row};

const HOUR: i64 = 3600;

/// Two nodes of 10 CPUs, on which each of `jobs` ran as it was submitted: its user, day of March, CPUs and hours.
/// They are submitted at noon, with a time limit of 20 hours. ann and bob are in lab, and cat is in other.
fn site(enforce: &str, jobs: &[(&str, u32, u32, u32)]) -> Sandbox {
    let (sandbox, mut sacct) = (
        Sandbox::new(),
        String::from("JobID|Account|User|Partition|QOS|Submit|Eligible|Start|End|Timelimit|State|ReqTRES|AllocTRES\n"),
    );
    let first = ("cat", "2026-03-01T00:00:00".to_owned(), "2026-03-01T00:01:00".to_owned(), 1);
    let others = jobs.iter().map(|&(user, day, cpus, hours)| {
        (user, format!("2026-03-{day:02}T12:00:00"), format!("2026-03-{day:02}T{}:00:00", 12 + hours), cpus)
    });
    for (place, (user, start, end, cpus)) in [first].into_iter().chain(others).enumerate() {
        let (id, account, tres) =
            (place + 1, if user == "cat" { "other" } else { "lab" }, format!("cpu={cpus},node=1"));
        sacct += &format!(
            "{id}|{account}|{user}|all|normal|{start}|{start}|{start}|{end}|20:00:00|COMPLETED|{tres}|{tres}\n"
        );
    }
    sandbox.write("sacct.psv", sacct);
    sandbox.write(
        "slurm.conf",
        format!(
            "ClusterName=c\nPriorityType=priority/multifactor\nPriorityDecayHalfLife=0\nPriorityUsageResetPeriod=MONTHLY\n\
             SelectType=select/cons_tres\nAccountingStorageEnforce={enforce}\nNodeName=n[1-2] CPUs=10\nPartitionName=all Nodes=ALL\n"
        ),
    );
    sandbox.run("import sacct sacct.psv --cluster c --timezone UTC --slurm-conf slurm.conf --as-of 2026-03-10").ok();
    sandbox
}

/// `MM-DDThh:mm` for each job but the first, or nothing if it never starts.
fn starts(sandbox: &Sandbox, change: &str) -> Vec<String> {
    let rows = sandbox.rows(&format!("simulate --by job {change}"));
    rows[1..].iter().map(|row| row["start"].as_str().map_or("", |start| &start[5..16]).to_owned()).collect()
}

const DAILY: [(&str, u32, u32, u32); 4] =
    [("ann", 1, 10, 10), ("ann", 2, 10, 10), ("ann", 3, 10, 10), ("cat", 3, 10, 5)];

#[test]
fn a_spent_account_is_held_from_the_next_night_until_its_budget_is_renewed() {
    let sandbox = site("limits", &DAILY);
    sandbox.write("budgets.csv", "account,hours\nlab,150\nother,500\n");
    assert_eq!(starts(&sandbox, "--budgets budgets.csv"), ["03-01T12:00", "03-02T12:00", "04-01T04:15", "03-03T12:00"]);
    let rows = sandbox.rows("simulate --budgets budgets.csv --by budget --repeats 0");
    let [lab, other] = ["lab", "other"].map(|name| row(&rows, &[("account", name)]));
    assert_eq!(["actual_used_hours", "used_hours", "unused_hours"].map(|name| number(&lab[name])), [300.0, 200.0, 0.0]);
    assert_eq!([&lab["stage"], &lab["stage_since"]], ["spent", "2026-03-03T04:15:00+00:00"]);
    assert_near(&other["unused_hours"], 450.0, 0.02);
    sandbox
        .run("simulate --budgets budgets.csv")
        .ok()
        .says(&["would run out for lab (3 Mar)", "450 of 650 CPU-hours would be unused"]);
    sandbox.write("budgets.csv", "account,hours,period\nlab,150,once\n");
    assert_eq!(starts(&sandbox, "--budgets budgets.csv")[2], "");
}

#[test]
fn under_safe_a_job_starts_only_if_its_time_limit_fits_in_the_budget() {
    let sandbox = site("limits,safe", &DAILY);
    sandbox.write("budgets.csv", "account,hours\nlab,350\n");
    // Each job may use 200 hours, and uses 100.
    assert_eq!(starts(&sandbox, "--budgets budgets.csv")[..3], ["03-01T12:00", "03-02T12:00", "04-01T00:00"]);
    assert_eq!(
        starts(&sandbox, "--set-limit lab:GrpTRESMins=cpu=21000")[..3],
        ["03-01T12:00", "03-02T12:00", "04-01T00:00"]
    );
}

#[test]
fn without_safe_slurms_own_limit_kills_what_runs_when_it_is_reached() {
    let (sandbox, change) = (site("limits", &DAILY), "--set-limit lab:GrpTRESMins=cpu=9000");
    assert_eq!(starts(&sandbox, change)[..3], ["03-01T12:00", "03-02T12:00", "04-01T00:00"]);
    let rows = sandbox.rows(&format!("simulate --by budget --repeats 0 {change}"));
    assert_near(&rows[0]["used_hours"], 150.0, 1.0);
    sandbox.run(&format!("simulate {change}")).ok().says(&["jobs of lab (2 Mar)", "kill 1 running job"]);
    // Another account's reset is no reason to drop the limit.
    sandbox.write("sfair.toml", "[cluster.c]\nusage_resets = [{ at = '2026-03-05', account = 'other' }]");
    assert_eq!(starts(&sandbox, change)[2], "04-01T00:00");
}

#[test]
fn a_job_that_slurms_own_limit_holds_starts_once_the_counter_has_decayed() {
    let sandbox = site("limits,safe", &DAILY[..2]);
    let change = "--set PriorityUsageResetPeriod=NONE --half-life 10-0 --set-limit lab:GrpTRESMins=cpu=15000";
    // The second job needs 200 of the 250 hours, so the first one's 100 must halve. Their middle was at 17:00.
    assert_eq!(starts(&sandbox, change)[1][..7], *"03-11T1");
}

#[test]
fn a_users_budget_in_a_sites_own_unit_caps_only_that_users_jobs() {
    let jobs =
        [("bob", 1, 2, 10), ("ann", 1, 2, 10), ("ann", 2, 2, 3), ("ann", 2, 2, 3), ("bob", 2, 2, 3), ("bob", 2, 2, 3)];
    let sandbox = site("limits", &jobs);
    sandbox.write("budgets.csv", "account,user,tres,hours\nlab,ann,su,100\nlab,bob,su,100\n");
    let unit = "[charges]\nsu = \"cpus * hours * CASE WHEN user = 'ann' THEN 5 ELSE 1 END\"";
    sandbox.write(
        "sfair.toml",
        format!("budgets = 'budgets.csv'\nstage = [{{ name = 'low', at = 80, max_jobs = 1 }}]\n{unit}"),
    );
    assert_eq!(starts(&sandbox, "--nightly")[2..], ["03-02T12:00", "03-02T15:00", "03-02T12:00", "03-02T12:00"]);
}

#[test]
fn a_qos_usage_factor_changes_how_soon_slurms_own_limit_is_reached() {
    let sandbox = site("limits,qos,safe", &DAILY[..3]);
    sandbox.write("qos.psv", "Name|Priority|UsageFactor\nnormal|0|1.000000\n");
    sandbox.run("import sacctmgr qos.psv --cluster c").ok();
    // Of 350 hours, each job may use 200 and uses 100. At half price all three fit, and at double only the first.
    let limit = "--set-limit lab:GrpTRESMins=cpu=21000 --set-limit qos/normal:UsageFactor";
    assert_eq!(starts(&sandbox, &format!("{limit}=0.5")), ["03-01T12:00", "03-02T12:00", "03-03T12:00"]);
    assert_eq!(starts(&sandbox, &format!("{limit}=2"))[..2], ["03-01T12:00", "04-01T00:00"]);
}

#[test]
fn the_night_lifts_an_account_with_bought_hours_as_the_plan_does() {
    // One job fills the cluster, and ann's was submitted before cat's.
    let sandbox = site("limits", &[("ann", 2, 10, 5), ("cat", 2, 10, 3)]);
    sandbox.write("budgets.csv", "account,hours,period,from\nlab,500,month,\nother,500,once,2026-03-01\n");
    let config =
        "budgets = 'budgets.csv'\nstage = [{ name = 'over', at = 100, factor = 0 }]\n[export]\nformula = 'stages'";
    let change = "--nightly priority --set 'NodeName=n2 State=DOWN'";
    sandbox.write("sfair.toml", config);
    assert_eq!(starts(&sandbox, change), ["03-02T12:00", "03-02T17:00"]);
    sandbox.write("sfair.toml", format!("{config}\nboost = 3"));
    assert_eq!(starts(&sandbox, change), ["03-02T15:00", "03-02T12:00"]);
    sandbox.write("tree.cfg", "Cluster - 'c'\nParent - 'root'\nUser - 'root'\nAccount - 'lab'\nAccount - 'other'\nParent - 'lab'\nUser - 'ann'\nParent - 'other'\nUser - 'cat'\n");
    sandbox.run("import sacctmgr tree.cfg").ok();
    sandbox
        .run("plan priority --commands")
        .ok()
        .says(&["name=other cluster=c set priority=1000000", "name=root cluster=c set priority=250000"]);
    sandbox.write("sfair.toml", format!("{config}\nboost = 3\nfunds = ['other']"));
    assert_eq!(starts(&sandbox, change), ["03-02T12:00", "03-02T17:00"]);
}

#[test]
fn an_error_against_waits_of_next_to_nothing_is_given_as_a_time() {
    let sandbox = site("limits", &[("ann", 2, 10, 4), ("ann", 2, 10, 4), ("cat", 2, 10, 4)]);
    // The replay has room for two of the three, so one of the four jobs waits four hours.
    sandbox.run("simulate").ok().says(&["Do not rely on these figures", "are 1 hour off what happened"]);
}

/// The files of the lab's `busy-stages`.
fn staged(name: &str) -> std::path::PathBuf {
    project("tests/data/busy-stages-22.05").join(name)
}

#[test]
fn the_plain_week_predicts_what_real_slurm_did_with_the_night_in_force() {
    let sandbox = busy();
    for name in ["sfair.toml", "budgets.csv"] {
        sandbox.write(name, std::fs::read_to_string(staged(name)).unwrap());
    }
    let line = "simulate --nightly --set AccountingStorageEnforce=limits,qos,safe --repeats 0";
    let (jobs, end) = (psv(&gunzip(&staged("sacct.psv.gz"))), seconds("2026-09-08T00:00:00").unwrap());
    let used = |account: &str, until: i64| {
        let hours = |job: &BTreeMap<String, String>| {
            let ran = seconds(&job["End"]).unwrap_or(end).min(until) - seconds(&job["Start"])?;
            Some(ran.max(0) as f64 * job["NCPUS"].parse::<f64>().unwrap() / HOUR as f64)
        };
        jobs.iter().filter(|job| job["Account"] == account).filter_map(hours).sum::<f64>()
    };
    let budgets = sandbox.rows(&format!("{line} --by budget"));
    let off = |column: &str| {
        let real = |row: &Value| used(row["account"].as_str().unwrap(), end);
        budgets.iter().map(|row| (number(&row[column]) - real(row)).abs()).sum::<f64>()
            / budgets.iter().map(real).sum::<f64>()
    };
    let [ours, unchanged] = ["used_hours", "actual_used_hours"].map(off);
    println!("hours used: {ours:.3} off, and {unchanged:.3} assuming no change");
    assert!(ours < 0.1 && ours < unchanged / 2.0);

    // Each account's first night in each stage. astro's top-up comes after those.
    let nights = || (0..7).map(|day| seconds("2026-09-01T04:15:00").unwrap() + day * 24 * HOUR);
    let stages = sandbox.rows(&format!("{line} --by stage"));
    for (account, hours) in [("astro", 4500.0), ("bio", 6000.0), ("chem", 4000.0), ("geo", 8000.0), ("teach", 500.0)] {
        for (stage, part) in [("over", 1.0..1.3), ("far over", 1.3..2.0)] {
            let real = nights().find(|&night| part.contains(&(used(account, night) / hours)));
            let own = stages.iter().find(|row| row["account"] == account && row["stage"] == stage);
            assert_eq!(own.and_then(|row| seconds(row["stage_since"].as_str()?)), real, "{account} {stage}");
        }
    }

    // Jobs still wait when the recording ends, so each wait counts up to then.
    let (rows, mut waits) = (sandbox.rows(&format!("{line} --by job")), BTreeMap::<&str, [f64; 3]>::new());
    let waited = |start: Option<i64>, submit: Option<i64>| (start.unwrap_or(end).min(end) - submit.unwrap()) as f64;
    for job in &jobs {
        waits.entry(&job["Account"]).or_default()[0] += waited(seconds(&job["Start"]), seconds(&job["Submit"]));
    }
    for own in &rows {
        let [submit, ours, before] = ["submit", "start", "actual_start"].map(|it| own[it].as_str().and_then(seconds));
        let sums = waits.entry(own["account"].as_str().unwrap()).or_default();
        (sums[1], sums[2]) = (sums[1] + waited(ours, submit), sums[2] + waited(before, submit));
    }
    let [ours, unchanged] = [1, 2].map(|guess| {
        waits.values().map(|sums| (sums[guess] - sums[0]).abs()).sum::<f64>()
            / waits.values().map(|sums| sums[0]).sum::<f64>()
    });
    println!("waits: {ours:.3} off, and {unchanged:.3} assuming no change");
    assert!(ours < 0.15 && ours < unchanged / 2.0, "{waits:?}");
}
