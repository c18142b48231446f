//! The queue of clusters that are unlike `busy`: a university's, small made-up ones, and other people's.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{local, read, unix};
use crate::support::{Recording, Sandbox, number, psv, public, row};

#[test]
fn on_a_university_cluster_priorities_are_sprios_and_reasons_are_squeues() {
    let (mut right, mut all, mut reasons) = (0, 0, BTreeMap::<String, usize>::new());
    for recording in ["campus-22.05", "campus-size-22.05"].map(Recording::named) {
        for snapshot in &recording.snapshots[..2] {
            let ours = recording.imported_at(snapshot).rows("queue --no-estimates");
            assert!(ours.iter().all(|own| own["nice"] == 0), "no one set a nice value: {ours:?}");
            for line in read(&recording, snapshot, "sprio-long.psv").lines().skip(1) {
                let theirs: Vec<&str> = line.split('|').map(str::trim).collect();
                let own = row(&ours, &[("job_label", theirs[0]), ("partition", theirs[1])]);
                right += usize::from((number(&own["priority"]) - theirs[3].parse::<f64>().unwrap()).abs() <= 2.0);
                all += 1;
            }
            for job in psv(&read(&recording, snapshot, "squeue.psv")).iter().filter(|job| job["STATE"] == "PENDING") {
                // Which job is the first of a partition rests on the priorities.
                let kind = |reason: &str| reason.replace("Resources", "Priority");
                let own = ours.iter().find(|own| own["job_label"] == job["JOBID"]).unwrap();
                assert_eq!(kind(own["reason"].as_str().unwrap()), kind(&job["REASON"]), "{own}");
                *reasons.entry(job["REASON"].clone()).or_default() += 1;
            }
        }
    }
    println!("{right} of {all}; {reasons:?}");
    assert!(all > 70 && 10 * right >= 9 * all && reasons.len() == 4, "{right} of {all}; {reasons:?}");
}

#[test]
fn each_answer_on_a_university_cluster_names_what_squeue_does() {
    let recording = Recording::named("campus-22.05");
    let (sandbox, snapshot) = (recording.imported_at(&recording.snapshots[0]), &recording.snapshots[0]);
    for job in psv(&read(&recording, snapshot, "squeue.psv")).iter().filter(|job| job["STATE"] == "PENDING") {
        let id: i64 = job["JOBID"].parse().unwrap();
        let opening = match job["REASON"].as_str() {
            // Each job of a pipeline awaits the one before it.
            "Dependency" => format!("Job {id} waits for job {}", id - 1),
            "Priority" | "Resources" => "It fits every limit, and is".into(),
            _ => format!("Job {id} waits for the maintenance \"firmware\", from Wednesday 7 October 08:00 to 12:00"),
        };
        let ran = sandbox.run(&format!("explain --job {id} --no-estimates")).ok().says(&[&opening]);
        assert!(!ran.stdout.contains("Within its limit"), "{}", ran.stdout);
    }
    // sacct has it started as the maintenance ended.
    let wait = &sandbox.run("explain --job 334 --format json").ok().json()["wait"];
    assert_eq!([unix(&wait["earliest_start"]), unix(&wait["estimated_start"])], [local("2026-10-07T12:00:00"); 2]);
    recording
        .imported()
        .run("explain --job 322")
        .ok()
        .says(&["its dependency on job 321", "could not start because of the maintenance"]);
}

/// Each of `jobs` is `user|partition|submit|start|end|asked|held|nodes`, with times of 1 June and a limit of 10 hours.
fn site(conf: &str, jobs: &[&str]) -> Sandbox {
    let mut sacct = String::from(
        "JobID|Cluster|Account|User|Partition|QOS|Submit|Eligible|Start|End|Timelimit|State|ReqTRES|AllocTRES|NodeList\n",
    );
    for (index, job) in jobs.iter().enumerate() {
        let [user, partition, submit, start, end, asked, held, nodes] = job.split('|').collect::<Vec<_>>()[..] else {
            panic!("{job}")
        };
        let state = [(start, "PENDING"), (end, "RUNNING"), ("", "COMPLETED")]
            .into_iter()
            .find(|(time, _)| time.is_empty())
            .unwrap()
            .1;
        let [submit, start, end] = [submit, start, end]
            .map(|time| if time.is_empty() { "Unknown".into() } else { format!("2026-06-01T{time}:00") });
        sacct += &format!(
            "{}|c|a|{user}|{partition}|normal|{submit}|{submit}|{start}|{end}|10:00:00|{state}|{asked}|{held}|{nodes}\n",
            index + 1
        );
    }
    let sandbox = Sandbox::new();
    sandbox.write("sacct.psv", sacct);
    sandbox.write("slurm.conf", format!("ClusterName=c\nPriorityWeightAge=1000\nSelectType=select/cons_tres\n{conf}"));
    sandbox.run("import sacct sacct.psv --slurm-conf slurm.conf --timezone UTC --as-of 2026-06-01T12:00").ok();
    sandbox
}

fn replayed_starts(sandbox: &Sandbox) -> Vec<String> {
    sandbox.rows("simulate --by job").iter().map(|row| row["baseline_start"].as_str().unwrap()[11..16].into()).collect()
}

#[test]
fn jobs_share_a_node_where_slurm_does_not_count_memory() {
    let job = "u|p|01:00|01:00|02:00|cpu=1,mem=8000M,node=1|cpu=1,mem=8000M,node=1|n1";
    for (selection, second) in [("CR_Core", "01:00"), ("CR_Core_Memory", "02:00")] {
        let conf =
            format!("SelectTypeParameters={selection}\nNodeName=n1 CPUs=4 RealMemory=8000\nPartitionName=p Nodes=n1");
        assert_eq!(replayed_starts(&site(&conf, &[job, job])), ["01:00", second]);
    }
}

#[test]
fn a_run_holds_what_slurm_gave_it_for_as_long_as_it_did() {
    let conf =
        "NodeName=g[1-2] CPUs=8 Gres=gpu:4\nPartitionName=p Nodes=g1 DefCpuPerGPU=8\nPartitionName=wide Nodes=g[1-2]";
    let jobs = [
        "u|p|01:00|01:00|02:00|cpu=1,gres/gpu=1,node=1|cpu=8,gres/gpu=1,node=1|g1",
        "u|p|01:10|02:00|02:00|cpu=1,gres/gpu=1,node=1|cpu=8,gres/gpu=1,node=1|g1",
        "v|wide|01:20|02:00|03:00|cpu=2,gres/gpu=8,node=1|cpu=2,gres/gpu=8,node=2|g[1-2]",
    ];
    assert_eq!(replayed_starts(&site(conf, &jobs)), ["01:00", "02:00", "02:00"]);
}

#[test]
fn a_job_that_cannot_start_has_no_estimate_and_delays_no_other() {
    let conf = "NodeName=n1 CPUs=4\nPartitionName=p Nodes=n1\nPartitionName=shut Nodes=n1 State=DOWN";
    let jobs = [
        "u|p|04:00|04:00||cpu=4,node=1|cpu=4,node=1|n1",
        "v|shut|05:00|||cpu=4,node=1||",
        "w|p|06:00|||cpu=4,node=1||",
    ];
    let rows = site(conf, &jobs).rows("queue");
    let [shut, open] = ["2", "3"].map(|id| row(&rows, &[("job_label", id)]));
    assert!(
        shut["estimated_start"].is_null() && shut["no_estimate"].is_string() && shut["reason"] == "PartitionDown",
        "{shut}"
    );
    // No job has ended yet, so the running one is taken to go on to its limit.
    assert_eq!(unix(&open["estimated_start"]), local("2026-06-01T14:00:00"));
}

#[test]
fn on_another_sites_trace_the_ranges_hold_about_eight_starts_in_ten() {
    let Some(folder) = public("traces/kth-sp2") else { return };
    let (sandbox, folder) = (Sandbox::new(), folder.display());
    sandbox.run(&format!("import swf {folder}/kth.swf.gz --slurm-conf {folder}/slurm.conf")).ok();
    let mut parts = Vec::new();
    for month in ["1996-11", "1997-01", "1997-03", "1997-04", "1997-05", "1997-07"] {
        let rows = sandbox.rows(&format!("queue --at {month}-15T15:00"));
        let starts = sandbox.rows(&format!(
            "query \"select job_id, start from jobs where start > '{month}-15' and submit < '{month}-16'\""
        ));
        let holds = |own: &&Value| {
            let start = unix(&starts.iter().find(|job| job["job_id"] == own["job_id"]).unwrap()["start"]);
            (unix(&own["earliest_start"])..=unix(&own["latest_start"])).contains(&start)
        };
        parts.extend((!rows.is_empty()).then(|| rows.iter().filter(holds).count() as f64 / rows.len() as f64));
    }
    let mean = parts.iter().sum::<f64>() / parts.len() as f64;
    assert!(parts.len() >= 4 && (0.65..0.97).contains(&mean), "{parts:?}");
}

#[test]
fn the_tres_term_leaves_out_specialised_cores_and_an_unsized_partition_is_named() {
    let nodes = "NodeName=n1 CPUs=16 CoresPerSocket=16 CoreSpecCount=1\nPartitionName=p Nodes=n1";
    let conf = format!("PriorityWeightTRES=CPU=30000\n{nodes}\nPartitionName=cloud Nodes=c[1-4]");
    let sandbox = site(&conf, &["u|p|05:00|||cpu=5,node=1||", "v|cloud|05:00|||cpu=5,node=1||"]);
    let rows = sandbox.run("queue --format json").ok().notes(&["size of partition cloud is not known"]).rows();
    assert_eq!(number(&row(&rows, &[("job_label", "1")])["tres_points"]).round(), 30_000.0 * 5.0 / 15.0);
    assert_eq!(row(&rows, &[("job_label", "2")])["no_estimate"], "the nodes of its partition are not known");
}

#[test]
fn gpus_that_lie_on_several_nodes_need_not_be_even() {
    let jobs = [
        "u|p|01:00|01:00|09:00|cpu=1,gres/gpu=2,node=1|cpu=1,gres/gpu=2,node=1|g1",
        "v|p|01:10|01:10|02:00|cpu=1,gres/gpu=6,node=1|cpu=2,gres/gpu=6,node=2|g[1-2]",
        "w|p|01:20|02:00|03:00|cpu=1,gres/gpu=1,node=1|cpu=1,gres/gpu=1,node=1|g2",
    ];
    let sandbox = site("NodeName=g[1-2] CPUs=8 Gres=gpu:4\nPartitionName=p Nodes=g[1-2]", &jobs);
    assert_eq!(replayed_starts(&sandbox), ["01:00", "01:10", "02:00"]);
}

#[test]
fn settings_that_the_replay_lacks_are_listed() {
    let conf = "SchedulerParameters=sched_interval=-1\nPreemptMode=GANG\nLicenses=solver:2\nNodeName=n1 CPUs=4\n\
        PartitionName=p Nodes=n1 ExclusiveUser=YES OverSubscribe=FORCE:2";
    let listed = ["sched_interval=-1", "PreemptMode=GANG", "licences", "ExclusiveUser", "OverSubscribe"];
    site(conf, &["u|p|01:00|01:00|02:00|cpu=1,node=1|cpu=1,node=1|n1"]).run("simulate").ok().says(&listed);
}

#[test]
fn a_row_without_a_reason_gets_one_from_its_options() {
    let recording = Recording::named("campus-22.05");
    let (sandbox, snapshot) = (recording.imported_at(&recording.snapshots[0]), &recording.snapshots[0]);
    let sacct = "JobID|Cluster|Account|User|Partition|Submit|Eligible|Start|End|State|NCPUS|SubmitLine\n";
    let cases = [("-H", "JobHeldUser"), ("-d afterok:1", "Dependency"), ("--begin=tomorrow", "BeginTime")];
    let job = |(id, (option, _))| {
        format!(
            "{id}|campus|physics|u01|shared|2026-10-06T17:00:00|Unknown|Unknown|Unknown|PENDING|1|sbatch {option} j\n"
        )
    };
    sandbox.write("sacct.psv", sacct.to_owned() + &String::from_iter((9001..).zip(cases).map(job)));
    sandbox.run(&format!("import sacct sacct.psv {}", recording.flags(snapshot))).ok();
    let rows = sandbox.rows("queue --no-estimates");
    for (id, (_, reason)) in (9001..).zip(cases) {
        assert_eq!(row(&rows, &[("job_label", &id.to_string())])["reason"], reason);
    }
}
