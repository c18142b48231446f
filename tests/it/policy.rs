//! `audit --policy` on the recordings, as they are and under other settings.

use serde_json::Value;

use crate::support::{Recording, Sandbox, row};

/// The recording, imported with `edit` applied to its slurm.conf.
pub fn with_conf(name: &str, edit: impl Fn(String) -> String) -> Sandbox {
    let (recording, sandbox) = (Recording::named(name), Sandbox::new());
    sandbox.write("slurm.conf", edit(std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap()));
    let (last, zone) = (recording.last(), &recording.timezone);
    let dump = recording.file(last, "slurm_acct_db.sql.gz");
    sandbox
        .run(&format!("import dump {} --timezone {zone} --as-of {} --slurm-conf slurm.conf", dump.display(), last.time))
        .ok();
    sandbox
}

fn findings(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    let ran = sandbox.run(&format!("audit --policy {flags} --format json"));
    let rows = ran.rows();
    ran.exits(i32::from(!rows.is_empty()));
    assert!(rows.iter().all(|row| ["summary", "evidence", "remedy", "cluster"].iter().all(|column| row[column] != "")));
    rows
}

fn subjects(findings: &[Value], kind: &str) -> Vec<String> {
    let of_kind = findings.iter().filter(|row| row["finding"] == kind);
    of_kind.map(|row| row["key"].as_str().unwrap()[kind.len()..].trim_start_matches('/').to_owned()).collect()
}

#[test]
fn limits_that_decay_kill_or_are_not_enforced() {
    let found = findings(&with_conf("budgets-26.05", |conf| conf), "");
    // The QOS `bought` and `priority` have NoDecay.
    assert_eq!(subjects(&found, "decaying-limit"), ["", "qos:gpu-part"]);
    // 5,000 hours x ln 2 x 30 days / 3 days.
    let evidence = row(&found, &[("key", "decaying-limit")])["evidence"].as_str().unwrap();
    assert!(evidence.contains("34,657") && evidence.ends_with("Likewise team-a, team-b and team-c."), "{evidence}");
    assert_eq!(subjects(&found, "limits-kill-jobs"), [""]);
    assert!(subjects(&found, "unenforced-limits").is_empty());

    let found =
        findings(&with_conf("monthly-26.05", |conf| conf.replace("associations,limits,qos", "associations")), "");
    assert_eq!((subjects(&found, "unenforced-limits").len(), found.len()), (1, 1));
    assert_eq!(found[0]["summary"], "The limits of 6 accounts are set but not enforced.");

    let sound = with_conf("monthly-26.05", |conf| conf.replace("limits,qos", "safe,qos"));
    assert!(findings(&sound, "").is_empty());
    sound.run("audit --policy").ok().says(&["No policy findings"]);
}

#[test]
fn weights_that_are_missing() {
    let found = findings(&with_conf("fairtree-26.05", |conf| conf), "");
    assert_eq!((subjects(&found, "usage-without-shares"), found.len()), (vec!["guests".to_owned()], 1));
    let edits = [
        ("PriorityWeightFairshare=100000", "PriorityWeightAge=1000", "no-fairshare-weight"),
        ("PriorityWeightFairshare=100000", "PriorityWeightFairshare=5\nPriorityWeightQOS=1000", "no-fairshare-weight"),
        ("priority/multifactor", "priority/basic", "no-fairshare-weight"),
        (",GRES/gpu=12.5", "", "unbilled-gpus/partition:gpu"),
    ];
    for (old, new, key) in edits {
        let found = findings(&with_conf("fairtree-26.05", |conf| conf.replace(old, new)), "");
        assert_eq!((row(&found, &[("key", key)])["account"].as_str(), found.len()), (Some(""), 2));
    }
    assert_eq!(findings(&with_conf("fairtree-26.05", |conf| conf.replace("GRES/gpu=", "GRES/gpu:a100=")), "").len(), 1);
}

#[test]
fn shares_are_set_against_the_sheet_where_there_is_one() {
    let sandbox = Recording::named("monthly-26.05").imported();
    assert!(subjects(&findings(&sandbox, ""), "shares-out-of-line").is_empty());
    sandbox.write("budgets.csv", "account,hours\np-climate,30000\np-fusion,36000\np-proteins,30000\n");
    let found = findings(&sandbox, "--budgets budgets.csv");
    assert_eq!(subjects(&found, "shares-out-of-line"), ["p-climate"]);
    // 36 of 696 shares, and 30,000 of 96,000 hours.
    let evidence = row(&found, &[("finding", "shares-out-of-line")])["evidence"].to_string();
    assert!(evidence.contains("5.2% of the shares and 31.2%"), "{evidence}");

    sandbox.write("sfair.toml", "budgets = 'gone.csv'");
    assert_eq!(subjects(&findings(&sandbox, ""), "unreadable-budgets"), [""]);
}

#[test]
fn findings_follow_the_audit_summed_up_and_leave_its_exit_code_alone() {
    let recording = Recording::named("monthly-26.05");
    let (sandbox, listing) = (recording.imported(), recording.file(recording.last(), "sshare.psv"));
    let audit = format!("audit --sshare {}", listing.display());
    let said = sandbox.run(&audit).ok().says(&[
        "Matches sshare",
        "kills its running jobs",
        "p-optics and p-proteins",
        "Add safe",
    ]);
    assert_eq!(said.stdout.matches("Remedy").count(), 1);
    let csv = sandbox.run(&format!("{audit} --format csv")).ok().notes(&["kills its running jobs"]).stdout;
    let columns = "account,user,partition,slurm_raw_usage,raw_usage,slurm_fairshare,fairshare,verdict,cause,cluster";
    assert_eq!((csv.lines().next(), csv.lines().count()), (Some(columns), 21));
}

#[test]
fn a_pbs_site_is_not_sent_to_slurms_settings() {
    let sandbox = Sandbox::new();
    let job = "user=ann group=phys queue=workq ctime=1772438400 start=1772438400 exec_host=n1/0*4";
    sandbox.write("20260302", format!("03/02/2026 08:00:00;S;1.pbs;{job} Resource_List.walltime=01:00:00\n"));
    sandbox.write("sched_config", "fair_share: false ALL\n");
    sandbox.run("import pbs 20260302 --sched-config sched_config --as-of 2026-03-03").ok();
    // 4 CPUs for 16 hours, less a limit of 1.
    let said = sandbox.run("audit --policy").exits(1).says(&["fair_share is off", "60 CPU-hours"]).stdout;
    assert!(!said.contains("slurm") && !said.contains("sacctmgr"), "{said}");
    sandbox.run("shares --weights workq:CPU=2").ok().notes(&["leave its usage as it is"]);
}
