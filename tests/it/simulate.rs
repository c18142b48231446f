//! `simulate`, judged by what real Slurm did with the same submissions under each policy.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde_json::Value;

use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

/// By account: each started job's seconds from eligibility, as sacct lists them.
fn real_waits(name: &str) -> BTreeMap<String, Vec<f64>> {
    let (recording, mut waits) = (Recording::named(name), BTreeMap::<String, Vec<f64>>::new());
    for job in psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap()) {
        if let [Ok(eligible), Ok(start)] = ["Eligible", "Start"].map(|field| job[field].parse::<NaiveDateTime>()) {
            waits.entry(job["Account"].clone()).or_default().push((start - eligible).num_seconds() as f64);
        }
    }
    waits
}

/// Each account's error in mean wait, weighted by its jobs, as a part of all real waiting.
fn error(rows: &[Value], column: &str, real: &str) -> f64 {
    let (mut wrong, mut total) = (0.0, 0.0);
    for (account, waits) in real_waits(real) {
        let own: f64 = waits.iter().sum();
        wrong += (number(&row(rows, &[("account", &account)])[column]) * waits.len() as f64 - own).abs();
        total += own;
    }
    wrong / total
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn busy() -> Sandbox {
    Recording::named("busy-22.05").imported()
}

#[test]
fn with_no_change_the_waits_are_within_a_tenth_of_slurms() {
    let mut errors = Vec::new();
    for policy in ["", "-age", "-shares", "-classic", "-budget", "-tiers", "-flags"] {
        let name = format!("busy{policy}-22.05");
        let rows = Recording::named(&name).imported().rows("simulate");
        assert!(error(&rows, "actual_wait_seconds", &name) < 1e-9, "{name}");
        errors.push(error(&rows, "baseline_wait_seconds", &name));
        assert_near(&rows[0]["baseline_error"], errors[errors.len() - 1], 1e-9);
    }
    println!("{errors:.3?}");
    assert!(mean(&errors) < 0.07, "{errors:?}");
}

#[test]
fn one_recording_predicts_another_within_a_fifth() {
    let budgets = Recording::named("busy-budget-22.05").folder.join("budgets.csv");
    let changes = [
        ("busy", "--set-shares astro=150,bio=5".to_owned(), "busy-shares"),
        ("busy", "--set PriorityWeightFairshare=0".into(), "busy-age"),
        ("busy", "--formula classic --half-life 0-12".into(), "busy-classic"),
        ("busy", format!("--formula budget --budgets {}", budgets.display()), "busy-budget"),
        ("busy-age", "--set PriorityWeightFairshare=100000".into(), "busy"),
        ("busy-age", "--set PriorityWeightFairshare=100000 --set-shares astro=150,bio=5".into(), "busy-shares"),
        ("busy-shares", "--set-shares astro=10,bio=30".into(), "busy"),
        ("busy-shares", "--set PriorityWeightFairshare=0".into(), "busy-age"),
    ];
    let (mut errors, mut unchanged) = (Vec::new(), Vec::new());
    for (from, change, real) in changes {
        let rows =
            Recording::named(&format!("{from}-22.05")).imported().rows(&format!("simulate --repeats 0 {change}"));
        errors.push(error(&rows, "wait_seconds", &format!("{real}-22.05")));
        unchanged.push(error(&rows, "actual_wait_seconds", &format!("{real}-22.05")));
    }
    println!("{errors:.3?}, and assuming no change {unchanged:.3?}");
    assert!(mean(&errors) < 0.2 && errors[3] < unchanged[3] / 2.0, "{errors:?}, and assuming no change {unchanged:?}");
}

#[test]
fn a_window_starts_from_the_real_state() {
    let rows = Recording::named("busy-classic-22.05")
        .imported()
        .rows("simulate --from 2026-09-03T15:00 --to 2026-09-04 --by job");
    let time = |row: &Value, name: &str| {
        chrono::DateTime::parse_from_rfc3339(row[name].as_str().unwrap()).unwrap().timestamp()
    };
    let waited = rows.iter().filter(|row| time(row, "actual_start") - time(row, "submit") > 600).count();
    let right = rows.iter().filter(|row| (time(row, "actual_start") - time(row, "baseline_start")).abs() <= 60).count();
    assert!(waited >= 5 && right * 10 >= rows.len() * 9, "{waited} waited, and {right} of {} are right", rows.len());
    assert!(rows.iter().all(|row| row["submit"].as_str().unwrap().starts_with("2026-09-03")));
}

#[test]
fn a_job_starts_when_it_really_preempted_another() {
    let rows = Recording::named("storm-22.05")
        .imported()
        .run("simulate --to 2026-07-02 --by job --format json")
        .ok()
        .notes(&["heterogeneous"])
        .rows();
    assert_eq!(row(&rows, &[("job_label", "2")])["baseline_start"].as_str().unwrap()[..16], *"2026-07-01T03:10");
    // Without preemption, jobs of the owners' partition wait for those that they really displaced.
    let sandbox = Recording::named("busy-tiers-22.05").imported();
    let rows = sandbox.rows("simulate --by partition --repeats 0 --set PreemptType=preempt/none");
    let owner = row(&rows, &[("partition", "owner")]);
    assert!(number(&owner["wait_seconds"]) > number(&owner["baseline_wait_seconds"]), "{owner}");
}

#[test]
fn a_sweep_is_one_table_in_which_the_real_value_changes_nothing() {
    let line = "simulate --to 2026-09-04 --set PriorityWeightFairshare=0,100000 --by cluster --repeats 2";
    let (sandbox, change) = (busy(), |value| [("change", value)]);
    let rows = sandbox.rows(line);
    assert_eq!((rows.len(), &rows), (2, &sandbox.rows(line)));
    let (same, other) =
        (row(&rows, &change("PriorityWeightFairshare=100000")), row(&rows, &change("PriorityWeightFairshare=0")));
    assert!(
        ["difference_seconds", "difference_low_seconds", "difference_high_seconds"]
            .iter()
            .all(|name| same[name] == 0.0)
    );
    let ordered =
        ["difference_low_seconds", "difference_seconds", "difference_high_seconds"].map(|name| number(&other[name]));
    assert!(ordered.is_sorted() && ordered[0] < ordered[2], "{other}");
}

#[test]
fn the_percentiles_and_utilisation_are_those_of_sacct_and_usage() {
    let sandbox = busy();
    let (rows, mut waits) = (sandbox.rows("simulate"), real_waits("busy-22.05").remove("astro").unwrap());
    waits.sort_by(f64::total_cmp);
    let astro = row(&rows, &[("account", "astro")]);
    assert_eq!(
        [number(&astro["actual_median_wait_seconds"]), number(&astro["actual_p95_wait_seconds"])],
        [waits[96], waits[184]]
    );
    let held = number(&sandbox.rows("usage --by cluster")[0]["cpu_seconds"]);
    assert_near(&astro["actual_cluster_utilisation"], held / (384.0 * (7.0 * 24.0 - 1.1) * 3600.0), 0.001);
    let sizes = sandbox.rows("simulate --by size");
    assert_eq!(
        sizes.iter().map(|row| row["size"].as_str().unwrap()).collect::<Vec<_>>(),
        ["1", "2-4", "5-16", "17-64", "65-256"]
    );
}

#[test]
fn jobs_that_the_changed_cluster_cannot_run_are_listed() {
    let sandbox = busy();
    let line = "simulate --to 2026-09-02 --set 'PartitionName=batch Nodes=c[01-02]' --by job --format json";
    let rows = sandbox.run(line).ok().notes(&["can never run"]).rows();
    let recording = Recording::named("busy-22.05");
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    for own in &rows {
        let is_wide =
            jobs.iter().any(|job| own["job_label"] == job["JobID"] && job["NCPUS"].parse::<i64>().unwrap() > 64);
        assert_eq!(own["start"].is_null(), is_wide, "{own}");
    }
}

#[test]
fn bad_changes_are_refused() {
    let sandbox = busy();
    for (change, words) in [
        ("--set PriorityWieghtAge=5", &["PriorityWieghtAge", "PriorityWeightAge"][..]),
        ("--set MaxJobCount=5", &["MaxJobCount", "ignores"]),
        ("--set PriorityFlags=INCR_ONLY", &["INCR_ONLY", "ignores"]),
        ("--set SchedulerParameters=bf_windo=60", &["bf_windo", "bf_window"]),
        ("--set PriorityWeightAge=lots", &["PriorityWeightAge", "lots"]),
        ("--set PriorityWeightAge=-5", &["PriorityWeightAge", "-5"]),
        ("--set bf_window=soon", &["bf_window", "whole number"]),
        ("--set PriorityWeightAge", &["KEY=VALUE"]),
        ("--set 'PartitionName=bath PriorityTier=2'", &["bath", "batch"]),
        ("--set 'PartitionName=batch Nodes=c11'", &["c11"]),
        ("--set 'NodeName=c[11-12] CPUs=32'", &["no partition has the node c11"]),
        ("--set 'NodeName=c01 Colour=red'", &["Colour"]),
        ("--set-limit astro", &["WHO:LIMIT=VALUE"]),
        ("--set-limit astra:GrpJobs=2", &["astra", "astro"]),
        ("--set-limit astro:GrpJob=2", &["GrpJob", "GrpJobs"]),
        ("--set-limit astro:GrpJobs=few", &["few", "whole number"]),
        ("--set-limit astro:GrpTRES=cpus=8", &["cpus", "cpu"]),
        ("--set-limit astro:MaxTRESPerUser=cpu=8", &["limit of a QOS"]),
        ("--set-limit qos/norml:MaxJobsPerUser=2", &["norml", "normal"]),
        ("--set-limit qos/normal:MaxSubmitJobsPerUser=2", &["change nothing"]),
        ("--set-shares astra=5", &["astra", "astro"]),
        ("--formula budget", &["no factor", "--budgets"]),
        ("--by job,user", &["no other key"]),
        ("--month 2025-01", &["outside the stored jobs"]),
    ] {
        sandbox.run(&format!("simulate {change}")).refused(words);
    }
}

#[test]
fn the_answer_and_its_page_say_who_would_wait() {
    let sandbox = busy();
    insta::assert_snapshot!(
        sandbox.run("simulate --set PriorityWeightFairshare=0 --repeats 3 --out for/committee.html").ok().stdout
    );
    let page = sandbox.read("for/committee.html");
    assert!(
        page.matches("<svg").count() >= 2
            && page.contains("waits would be longer")
            && page.contains("PriorityWeightFairshare=0")
    );
}

#[test]
fn a_university_cluster_is_replayed_and_predicted_within_a_tenth() {
    let weights =
        |fairshare, size| format!("--set PriorityWeightFairshare={fairshare} --set PriorityWeightJobSize={size}");
    for (from, change, other) in [
        ("campus-22.05", weights(10_000, 500_000), "campus-size-22.05"),
        ("campus-size-22.05", weights(100_000, 10_000), "campus-22.05"),
    ] {
        let rows = Recording::named(from).imported().rows(&format!("simulate --repeats 4 {change}"));
        let errors = [("baseline_wait_seconds", from), ("wait_seconds", other), ("actual_wait_seconds", other)]
            .map(|(column, real)| error(&rows, column, real));
        println!("{from}: {errors:.3?}");
        assert!(errors[0] < 0.1 && errors[1] < 0.1 && errors[1] < errors[2] / 2.0, "{errors:?}");
        let holds = |(account, waits): &(String, Vec<f64>)| {
            let own = row(&rows, &[("account", account)]);
            let real = mean(waits) - number(&own["actual_wait_seconds"]);
            (number(&own["difference_low_seconds"])..=number(&own["difference_high_seconds"])).contains(&real)
        };
        assert!(real_waits(other).into_iter().filter(holds).count() >= 5, "{rows:?}");
    }
}

#[test]
fn a_changed_limit_holds_in_the_replay_and_a_removed_one_does_not() {
    let (recording, sandbox) = (Recording::named("busy-22.05"), busy());
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let seconds = |text: &str| text[..19].parse::<NaiveDateTime>().unwrap().and_utc().timestamp();
    // The most CPUs that u09 holds at once, if each run lasts as long as sacct says.
    let peak = |limit: &str| {
        let mut changes = Vec::new();
        for own in
            sandbox.rows(&format!("simulate --by job --set-limit {limit}")).iter().filter(|own| own["user"] == "u09")
        {
            let job = jobs.iter().find(|job| own["job_label"] == job["JobID"] && job["End"] != "Unknown");
            if let Some((job, start)) = job.zip(own["start"].as_str().map(seconds)) {
                let cpus: i64 = job["NCPUS"].parse().unwrap();
                changes.extend([(start, cpus), (start + seconds(&job["End"]) - seconds(&job["Start"]), -cpus)]);
            }
        }
        changes.sort_unstable();
        changes.iter().scan(0, |held, (_, change)| Some(*held + change).inspect(|sum| *held = *sum)).max().unwrap()
    };
    // Its jobs have 96 or 192 CPUs, and the real limit is 224.
    assert_eq!(["qos/normal:MaxTRESPerUser=cpu=224", "u09@geo:GrpTRES=cpu=100"].map(peak), [192, 96]);
    assert!(peak("qos/normal:MaxTRESPerUser=cpu=-1") > 224);
}

#[test]
fn a_policy_that_shuts_out_wide_jobs_is_not_said_to_shorten_waits() {
    let (sandbox, line) = (busy(), "simulate --repeats 2 --set-limit geo:MaxTRES=cpu=100");
    let rows = sandbox.rows(line);
    let geo = row(&rows, &[("account", "geo")]);
    assert_eq!(geo["verdict"], "some never start");
    // The wide jobs waited longest, and are in neither mean.
    assert!(number(&geo["baseline_wait_seconds"]) < 0.8 * number(&geo["actual_wait_seconds"]), "{geo}");
    sandbox.run(line).ok().says(&["With geo:MaxTRESPerJob=cpu=100 (today none)", "jobs of geo would never start"]);
}

#[test]
fn new_nodes_shorten_their_partitions_waits_and_nodes_that_are_down_lengthen_them() {
    let sandbox = Recording::named("campus-22.05").imported();
    let more = "--set 'NodeName=w[7-8] CPUs=32 RealMemory=128000' --set 'PartitionName=mpi Nodes=w[1-8]'";
    for (change, verdict) in [(more, "shorter"), ("--set 'NodeName=w6 State=DOWN'", "longer")] {
        let rows = sandbox.rows(&format!("simulate --by partition --repeats 2 {change}"));
        assert_eq!(row(&rows, &[("partition", "mpi")])["verdict"], verdict);
        assert_eq!(row(&rows, &[("partition", "gpu")])["verdict"], "no clear change");
    }
}

#[test]
fn the_diagnosis_passes_a_model_that_fits_and_finds_a_limit_that_the_store_lacks() {
    let rows = Recording::named("campus-22.05").imported().rows("simulate --diagnose");
    let part = |row: &Value, [some, all]: [&str; 2]| number(&row[some]) / number(&row[all]);
    assert!(part(&rows[0], ["starts_right", "starts"]) > 0.9, "{}", rows[0]);
    assert!(part(&rows[0], ["seconds_with_room", "waited_seconds"]) < 0.05, "{}", rows[0]);
    // sacct's text has no limits. u09 was really held to 224 CPUs, and so never had more than 192.
    let (recording, sandbox) = (Recording::named("busy-22.05"), Sandbox::new());
    let sacct = recording.file(recording.last(), "sacct.psv");
    sandbox.run(&format!("import sacct {} {}", sacct.display(), recording.flags(recording.last()))).ok();
    let rows = sandbox.rows("simulate --diagnose");
    assert_eq!(row(&rows, &[("name", "u09")])["likely_cause"], "a limit of about 192 CPUs", "{rows:#?}");
}
