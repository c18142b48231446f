//! Stages on a live Slurm: real jobs are ordered, held and released by what the nights export.

use crate::apply::{SHOW, headroom, lab, next_start, restart_enforcing, run_job, set_weights, sprio, state};
use crate::support::{Lab, Ran, assert_near};

const HOUR: i64 = 3600;
const WHOLE: &str = "-n 128 -N 2";

fn night(lab: &mut Lab) -> Ran {
    lab.pull();
    lab.run("sfair nightly --out out --db \"$DB\" && sleep 0.5").ok()
}

/// Whether the job runs once the scheduler has had its turns.
fn starts(lab: &mut Lab, job: &str) -> bool {
    (0..15)
        .any(|_| lab.advance(2) > 0 && lab.run("sleep 0.1").code == Some(0) && state(lab, job).starts_with("RUNNING"))
}

fn advance_to_april(lab: &mut Lab) {
    let now = lab.advance(0);
    lab.advance(1_775_001_600 + 4 * HOUR - now);
}

#[test]
fn a_project_borrows_then_goes_last_then_stops_and_the_next_month_lifts_that() {
    let Some(mut lab) =
        lab("add account lab fairshare=1000\nadd account other\nadd user u01 account=lab\nadd user u02 account=other")
    else {
        return;
    };
    restart_enforcing(&mut lab, "associations,limits,qos,safe");
    let sheet = "account,hours,period,from,carry_over,carry_overspend\nlab,100,month,2026-03-01,100%,100%\n";
    lab.sandbox.write("budgets.csv", sheet);
    lab.sandbox.write("tell", "#!/bin/sh\necho \"$SFAIR_THRESHOLD|$SFAIR_STAGE|$SFAIR_STAGE_EFFECT|$SFAIR_NEXT_STAGE|$SFAIR_HOURS_TO_NEXT_STAGE\" >> told\n");
    let config = "budgets = 'budgets.csv'
        stage = [{ name = 'borrowed all', at = 200, factor = 0 }, { name = 'stopped', at = 600, stop = true }]
        [nightly]\non_threshold = ['sh', 'tell']
        [export]\nnightly = ['priority', 'limits']\nformula = 'stages'";
    lab.sandbox.write("sfair.toml", config);
    let before = lab.run(SHOW).ok().stdout;
    run_job(&mut lab, "u02", "other", 20, 1);
    let first = night(&mut lab).says(&["PriorityWeightAssoc=200000"]);
    assert!(!first.stdout.contains("PriorityWeightFairshare"), "{}", first.stdout);
    set_weights(&mut lab, 100_000, 200_000);

    lab.submit("u01", "lab", 2 * HOUR, 130, WHOLE);
    next_start(&mut lab);
    lab.advance(3 * HOUR);
    night(&mut lab).says(&["the stage 'borrowed all'"]);
    assert_eq!(lab.sandbox.read("told"), "200|borrowed all|the priority factor is 0|stopped|344\n");
    assert_near(&headroom(&mut lab, "lab").into(), (600.0 - 256.0) * 60.0, 15.0);

    // Fairshare and the order of submission both favour lab.
    lab.submit("u02", "other", HOUR, 70, WHOLE);
    next_start(&mut lab);
    let [ours, theirs] =
        [("u01", "lab"), ("u02", "other")].map(|(user, account)| lab.submit(user, account, HOUR, 70, WHOLE));
    assert_eq!([&ours, &theirs].map(|job| sprio(&mut lab, job, "%b")), [0.0, 1.0]);
    assert!(sprio(&mut lab, &ours, "%f") > sprio(&mut lab, &theirs, "%f"));
    lab.advance(HOUR);
    assert_eq!([&ours, &theirs].map(|job| starts(&mut lab, job)), [false, true]);
    lab.advance(HOUR);
    assert!(starts(&mut lab, &ours));
    lab.advance(2 * HOUR);

    // 216 hours are left to the stop, and Slurm holds a job that needs 384 with no night in between.
    let held = lab.submit("u01", "lab", HOUR, 180, WHOLE);
    assert!(!starts(&mut lab, &held));
    assert_eq!(state(&mut lab, &held), "PENDING AssocGrpCPUMinutesLimit");
    lab.run(&format!("scontrol hold {held}")).ok();
    advance_to_april(&mut lab);
    night(&mut lab);
    assert_near(&headroom(&mut lab, "lab").into(), 500.0 * 60.0, 2.0);
    lab.run(&format!("scontrol release {held}")).ok();
    assert!(starts(&mut lab, &held));
    let next = lab.submit("u01", "lab", 60, 5, "-n 1");
    assert_eq!(sprio(&mut lab, &next, "%b"), 1.0);
    lab.run("sfair rollback --all --yes").ok();
    assert_eq!(lab.run(SHOW).ok().stdout, before);
}

#[test]
fn steps_beyond_an_award_cap_the_factor_and_the_jobs_until_a_top_up() {
    let Some(mut lab) = lab("add account lab\nadd user u01,u02 account=lab") else { return };
    set_weights(&mut lab, 0, 100_000);
    let sheet =
        "account,budget,user,hours,period,from\nlab,award,,1000,once,2026-03-01\nlab,own,u02,50,month,2026-03-01\n";
    let config = |at: u32, last: &str| {
        format!(
            "budgets = 'budgets.csv'
             stage = [{{ name = 'over', at = 100, budgets = ['award'], factor = 0.2 }},
                      {{ name = 'far over', at = {at}, budgets = ['award'], factor = 0.01, {last} }}]
             [export]\nnightly = ['priority', 'limits']\nformula = 'budget'"
        )
    };
    lab.sandbox.write("budgets.csv", sheet);
    lab.sandbox.write("sfair.toml", config(125, "max_jobs = 1"));
    let probe = |lab: &mut Lab, user, options| {
        let job = lab.submit(user, "lab", 40 * 60, 60, options);
        starts(lab, &job);
        (state(lab, &job), job)
    };
    run_job(&mut lab, "u02", "lab", 60, 1);
    run_job(&mut lab, "u01", "lab", 100, 10);
    night(&mut lab);
    let (of_the_spent_user, waiting) = probe(&mut lab, "u02", "-n 1");
    assert_eq!((of_the_spent_user.as_str(), sprio(&mut lab, &waiting, "%b")), ("PENDING AssocGrpJobsLimit", 0.2));
    // The night's page already knows of the limit that the same night set.
    assert!(lab.sandbox.read("out/latest/accounts/lab.html").contains("In part: Slurm is holding some of your jobs"));
    run_job(&mut lab, "u01", "lab", 100, 2);

    night(&mut lab);
    assert_eq!(probe(&mut lab, "u01", "-n 1").0, "RUNNING None");
    let (second, job) = probe(&mut lab, "u01", "-n 1");
    assert_eq!((second.as_str(), sprio(&mut lab, &job, "%b")), ("PENDING AssocGrpJobsLimit", 0.01));

    // An edit of the stages that would stop the project waits, night after night.
    lab.sandbox.write("sfair.toml", config(112, "stop = true"));
    for _ in 0..2 {
        night(&mut lab).says(&["HELD", "lab would be stopped at once"]);
    }
    lab.sandbox.write("sfair.toml", config(125, "max_jobs = 1"));
    lab.run(&format!("scancel {job}")).ok();

    // April renews the user's hours and not the award.
    advance_to_april(&mut lab);
    assert!(!starts(&mut lab, &waiting));
    night(&mut lab);
    assert!(starts(&mut lab, &waiting));
    let (_, job) = probe(&mut lab, "u01", "-n 1");
    assert!(state(&mut lab, &job).starts_with("PENDING"));
    lab.sandbox.write("budgets.csv", format!("{sheet}lab,award,,1000,once,2026-04-01\n"));
    night(&mut lab);
    assert!(starts(&mut lab, &job));
}
