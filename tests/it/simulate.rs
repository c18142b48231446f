//! `simulate`, judged by what real Slurm did with the same submissions under each policy.

mod budgets;
mod campus;

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde_json::Value;

use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

/// By account: each started job's seconds from eligibility, as sacct lists them.
fn real_waits(name: &str) -> BTreeMap<String, Vec<f64>> {
    let (recording, mut waits) = (Recording::named(name), BTreeMap::<String, Vec<f64>>::new());
    for job in psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap()) {
        waits.entry(job["Account"].clone()).or_default().extend(wait(&job));
    }
    waits
}

/// Of a time in UTC, as sacct or sfair prints it.
fn seconds(text: &str) -> Option<i64> {
    Some(text.get(..19)?.parse::<NaiveDateTime>().ok()?.and_utc().timestamp())
}

fn wait(job: &BTreeMap<String, String>) -> Option<f64> {
    Some((seconds(&job["Start"])? - seconds(&job["Eligible"])?) as f64)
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
    assert!(
        mean(&errors) < 0.2 && mean(&errors) < mean(&unchanged) / 2.0,
        "{errors:?}, and assuming no change {unchanged:?}"
    );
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
        ("--set 'NodeName=c11 RealMemory=5000'", &["c11", "no CPUs"]),
        ("--set 'PartitionName=gpu AllowAccounts=astra'", &["astra", "astro"]),
        ("--move-jobs astro=bath", &["bath", "batch"]),
        ("--move-jobs qos/hihg=batch", &["qos/hihg", "no job"]),
        ("--nightly limits", &["budget sheet", "--budgets"]),
        ("--formula stages", &["no [[stage]]"]),
        ("--by stage", &["--nightly"]),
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
fn a_changed_limit_holds_in_the_replay_and_a_removed_one_does_not() {
    let (recording, sandbox) = (Recording::named("busy-22.05"), busy());
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let seconds = |text: &str| seconds(text).unwrap();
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
    // The wide jobs waited longest, and are in none of the three means.
    let recording = Recording::named("busy-22.05");
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let narrow = jobs.iter().filter(|job| job["Account"] == "geo" && job["NCPUS"].parse::<i64>().unwrap() <= 100);
    assert_near(&geo["actual_wait_seconds"], mean(&narrow.filter_map(wait).collect::<Vec<_>>()), 1e-9);
    assert!(number(&geo["baseline_wait_seconds"]) < 0.8 * mean(&real_waits("busy-22.05")["geo"]), "{geo}");
    let words = ["With at most 100 CPUs a job for each user in geo (today no limit)", "jobs of geo would never start"];
    sandbox.run(line).ok().says(&words);
}

#[test]
fn each_change_is_named_in_words_with_its_present_value() {
    let sandbox = busy();
    for (change, words) in [
        ("--set PriorityWeightAge=50", "the weight of a job's age set to 50 (today 10,000)"),
        ("--set bf_window=60", "how far backfill looks ahead set to 1 hour (today 3 days)"),
        ("--set-shares astro=20", "the shares of astro set to 20 (today 10)"),
        (
            "--set-limit qos/normal:MaxTRESPerUser=cpu=200",
            "at most 200 CPUs at once for each user in the QOS normal (today 224 CPUs)",
        ),
        ("--set-limit teach:GrpTRES=cpu=-1", "no GrpTRES for teach (today 16 CPUs)"),
        ("--set-limit qos/high:Priority=5", "a priority of 5 for the QOS high (today 100)"),
        (
            "--set 'PartitionName=gpu MaxTime=2-0'",
            "the longest time limit in the partition gpu set to 2 days (today 1 day)",
        ),
        (
            "--set 'NodeName=g1 Gres=gpu:a100:8'",
            "32 CPUs, 256,000 MiB and 8 GPUs in g1 (today 32 CPUs, 256,000 MiB and 4 GPUs)",
        ),
        ("--formula classic", "the classic formula (today fair-tree)"),
    ] {
        sandbox.run(&format!("simulate --to 2026-09-01T09:00 --repeats 0 {change}")).ok().says(&[words]);
    }
}

#[test]
fn a_dependent_job_follows_the_job_that_it_awaited_and_waits_only_from_then() {
    let (recording, line) = (Recording::named("campus-22.05"), "simulate --set-limit climate:GrpJobs=1");
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let rows = recording.imported().rows(&format!("{line} --by job"));
    let start = |job: &BTreeMap<String, String>| {
        let own = rows.iter().find(|row| row["job_label"] == job["JobID"])?;
        seconds(own["start"].as_str()?)
    };
    // u05 submits chains, in which a job becomes eligible when the one before it ends.
    let own: Vec<_> = jobs.iter().filter(|job| job["User"] == "u05" && start(job).is_some()).collect();
    let is_link = |pair: &&[&BTreeMap<String, String>]| {
        let lag = seconds(&pair[1]["Eligible"]).unwrap() - seconds(&pair[0]["End"]).unwrap();
        pair[1]["Eligible"] != pair[1]["Submit"] && (0..65).contains(&lag)
    };
    let links: Vec<_> = own.windows(2).filter(is_link).collect();
    for pair in &links {
        let ran = seconds(&pair[0]["End"]).unwrap() - seconds(&pair[0]["Start"]).unwrap();
        assert!(start(pair[1]) >= start(pair[0]).map(|start| start + ran), "{pair:?}");
    }
    assert!(links.iter().filter(|pair| start(pair[0]) > seconds(&pair[0]["End"])).count() >= 3, "{links:?}");
}

#[test]
fn a_partition_can_be_closed_or_added_and_jobs_sent_to_another() {
    let sandbox = busy();
    let by =
        |key: &str, change: &str| sandbox.rows(&format!("simulate --to 2026-09-03 --by {key} --repeats 0 {change}"));
    for change in ["State=DOWN", "Nodes=", "AllowAccounts=teach", "DenyQos=normal,high", "MaxTime=1", "MinNodes=9"] {
        let rows = by("partition", &format!("--set 'PartitionName=gpu {change}'"));
        let [gpu, batch] = ["gpu", "batch"].map(|name| row(&rows, &[("partition", name)]));
        assert_eq!([&gpu["unstarted_runs"], &batch["unstarted_runs"]], [&gpu["runs"], &Value::from(0)], "{change}");
    }
    // geo's jobs never need more nodes than these at once.
    let own = "--set 'NodeName=x[1-40] CPUs=32 RealMemory=128000' --set 'PartitionName=own Nodes=x[1-40]'";
    let lifted = "--set-limit qos/normal:MaxTRESPerUser=cpu=-1 --set-limit qos/high:MaxJobsPerUser=-1";
    let rows = by("account", &format!("{own} {lifted} --move-jobs geo=own"));
    let geo = row(&rows, &[("account", "geo")]);
    assert!(number(&geo["wait_seconds"]) == 0.0 && number(&geo["baseline_wait_seconds"]) > 60.0, "{geo}");
    sandbox.run(&format!("simulate --to 2026-09-02 {own}")).ok().notes(&["no job names the new partition own"]);
}

#[test]
fn new_nodes_shorten_their_partitions_waits_and_nodes_that_are_down_lengthen_them() {
    let sandbox = Recording::named("campus-22.05").imported();
    let more = "--set 'NodeName=w[7-8] CPUs=32 RealMemory=128000' --set 'PartitionName=mpi Nodes=w[1-8]'";
    for (change, verdict) in [(more, "shorter"), ("--set 'NodeName=w6 State=DOWN'", "longer")] {
        let rows = sandbox.rows(&format!("simulate --by partition --repeats 1 {change}"));
        assert_eq!(row(&rows, &[("partition", "mpi")])["verdict"], verdict);
        assert_eq!(row(&rows, &[("partition", "gpu")])["verdict"], "no clear change");
    }
}

#[test]
fn the_diagnosis_passes_a_model_that_fits() {
    let rows = Recording::named("campus-22.05").imported().rows("simulate --diagnose");
    let part = |row: &Value, [some, all]: [&str; 2]| number(&row[some]) / number(&row[all]);
    assert!(part(&rows[0], ["starts_right", "starts"]) > 0.9, "{}", rows[0]);
    assert!(part(&rows[0], ["seconds_with_room", "waited_seconds"]) < 0.05, "{}", rows[0]);
    assert!(rows.iter().all(|row| row["likely_cause"].is_null()), "{rows:#?}");
}

#[test]
fn from_sacct_alone_the_diagnosis_names_what_the_lab_really_had() {
    // On these clusters, language used up its GrpTRESMins, genomes was held to 64 CPUs, and each user to three jobs.
    let expected = [
        ("03", "u08", "a limit that keeps jobs of language out for good"),
        ("03", "general", "a limit that keeps jobs of language out for good"),
        ("05", "u06", "a limit of about 64 CPUs for genomes"),
        ("12", "u02", "a limit of 3 running jobs"),
    ];
    for (site, name, cause) in expected {
        let (recording, sandbox) = (Recording::named(&format!("../sites/random-{site}")), Sandbox::new());
        let sacct = recording.file(recording.last(), "sacct.psv");
        sandbox.run(&format!("import sacct {} {}", sacct.display(), recording.flags(recording.last()))).ok();
        let rows = sandbox.rows("simulate --diagnose");
        assert_eq!(row(&rows, &[("name", name)])["likely_cause"], cause, "{rows:#?}");
    }
}

#[test]
fn the_diagnosis_tells_a_limit_on_jobs_from_one_on_run_minutes_and_from_another_order() {
    // ann submits forty jobs at once to 100 CPUs. `run` gives each one's CPUs, and the hours of its start and its limit.
    let cause = |run: &dyn Fn(i64) -> [i64; 3]| {
        let (sandbox, first) = (Sandbox::new(), seconds("2026-03-01T00:00:00").unwrap());
        let line = |id: i64| {
            let ([cpus, start, end], submit) = (run(id), first + id);
            let hours = end - start;
            let [start, end] = [start, end].map(|hours| first + 60 + 3600 * hours);
            format!(
                "{}|lab|ann|all|{submit}|{}|{start}|{end}|{hours}:00:00|COMPLETED|cpu={cpus},node=1\n",
                id + 1,
                submit + 1
            )
        };
        let header = "JobID|Account|User|Partition|Submit|Eligible|Start|End|Timelimit|State|AllocTRES\n";
        sandbox.write("sacct.psv", header.to_owned() + &(0..40).map(line).collect::<String>());
        sandbox.write(
            "slurm.conf",
            "ClusterName=c\nSelectType=select/cons_tres\nNodeName=n1 CPUs=100\nPartitionName=all Nodes=ALL\n",
        );
        sandbox.run("import sacct sacct.psv --timezone UTC --slurm-conf slurm.conf").ok();
        row(&sandbox.rows("simulate --diagnose"), &[("name", "ann")])["likely_cause"].clone()
    };
    assert_eq!(cause(&|id| [1 + id % 7, id / 3, id / 3 + 1]), "a limit of 3 running jobs");
    // Two jobs of ten CPUs run at once, the second from when the first has five hours left. More jobs and more CPUs
    // ran before, but only for an hour.
    assert_eq!(
        cause(&|id| match id {
            0 => [50, 0, 1],
            1..=10 => [1, 0, 1],
            _ => [10, 5 * id - 54, 5 * id - 44],
        }),
        "a limit of about 9,000 CPU-minutes left to run"
    );
    assert_eq!(cause(&|id| [100, 39 - id, 40 - id]), "another order of the jobs");
}
