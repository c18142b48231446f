//! Following the advice never makes the next job fail.

use serde_json::{Value, json};

use super::{case, job, with_jobs};
use crate::support::{Lab, Sandbox, assert_near, number, psv};

fn advised(sandbox: &Sandbox, id: impl std::fmt::Display) -> Value {
    sandbox.rows(&format!("efficiency --job {id}")).remove(0)
}

fn says(found: &Value, words: &str) -> bool {
    found["text"].as_str().unwrap().replace('\n', " ").contains(words)
}

#[test]
fn a_job_whose_step_ran_out_of_memory_is_told_so_and_to_ask_for_more() {
    for (name, id, options) in
        [("step-oom-job-completed", 301, "--mem=32G"), ("step-oom-job-failed", 302, "--mem=24000M")]
    {
        let found = advised(&case(name), id);
        assert!(says(&found, "A step ran out of memory"), "{found}");
        assert_eq!((&found["suggested_options"], &found["unused_mem_seconds"]), (&json!(options), &json!(0.0)));
    }
}

#[test]
fn the_database_and_json_tell_of_a_step_that_ran_out_too() {
    let (pulled, database) = (Sandbox::new(), crate::steps::database());
    database.sql("update kiln_step_table join kiln_job_table using (job_db_inx) set kiln_step_table.state = 11 where id_job = 4 and id_step = 1");
    crate::steps::pull(&pulled, &database, "");
    let mut all: Value = serde_json::from_str(&crate::steps::recorded("sacct.json.gz")).unwrap();
    let job = all["jobs"].as_array_mut().unwrap().iter_mut().find(|job| job["job_id"] == 4).unwrap();
    job["steps"].as_array_mut().unwrap().last_mut().unwrap()["state"] = "OUT_OF_MEMORY".into();
    for sandbox in [pulled, crate::steps::imported("sacct", &all.to_string())] {
        assert_eq!(advised(&sandbox, 4)["suggested_options"], "--mem=800M");
    }
}

#[test]
fn fewer_cpus_come_with_the_memory_that_the_job_needs() {
    let found = advised(&case("fewer-cpus-lose-memory"), 305);
    // It peaked at 56 GiB, so it keeps its 64.
    assert_eq!(found["suggested_options"], "--ntasks=1 --cpus-per-task=1 --mem=64G");
    assert_eq!([&found["suggested_cpus"], &found["suggested_mem_mib"]], [1, 65_536]);
}

#[test]
fn a_job_that_ran_out_is_not_sent_beyond_its_partition() {
    let found = advised(&case("doubled-past-maxtime"), 307);
    assert!(found["suggested_options"].is_null() && says(&found, "the partition's MaxTime allows no more"), "{found}");

    let sandbox = Sandbox::new();
    sandbox.write("slurm.conf", "ClusterName=c\nSelectType=select/cons_tres\nNodeName=n1 CPUs=8 RealMemory=12000\nPartitionName=p Nodes=n1 Default=YES MaxTime=3-0");
    let jobs = [
        job(1, "a", 1, "OUT_OF_MEMORY", "cpu=8,mem=8G,node=1", "00:10:00|1G|"),
        job(2, "a", 48, "TIMEOUT", "cpu=8,mem=8G,node=1", "00:10:00|1G|"),
    ];
    sandbox.write("jobs", format!("{}\n{}", super::HEADER, jobs.concat()));
    sandbox.run("import sacct jobs --slurm-conf slurm.conf --timezone UTC").ok();
    assert_eq!(
        [1, 2].map(|id| advised(&sandbox, id)["suggested_options"].clone()),
        ["--mem=12000M", "--time=3-00:00:00"]
    );
}

#[test]
fn steps_without_an_end_are_timed_by_their_elapsed() {
    let found = advised(&case("steps-without-end"), 309);
    assert_near(&found["memory_efficiency"], 0.25, 1e-9);
    assert!((8192.0..=12_288.0).contains(&number(&found["suggested_mem_mib"])), "{found}");
}

#[test]
fn advice_is_enough_for_the_fullest_node_and_never_less_for_a_job_that_ran_out() {
    let on_nodes = |id: u32, tres: &str, step: &str| {
        format!(
            "{id}|a|ann|1777507200|1777510800|COMPLETED|01:10:00|{tres}|||||
{id}.batch|a||1777507200|1777510800|COMPLETED||cpu=2,mem=32G,node=1|1|1|00:00:01|1M|mem=1M
{id}.0|a||1777507200|1777510800|COMPLETED||{tres}|{step}\n"
        )
    };
    let sandbox = with_jobs(&[
        on_nodes(1, "cpu=8,mem=128G,node=4", "4|4|07:30:00|15G|mem=18G"),
        job(2, "a", 1, "OUT_OF_MEMORY", "cpu=8,mem=4G,node=1", "00:10:00|1G|"),
        job(3, "a", 48, "TIMEOUT", "cpu=8,mem=4G,node=1", "00:10:00|1G|"),
        job(4, "a", 1, "FAILED", "cpu=8,mem=4G,node=1", "00:10:00|1G|"),
        job(5, "a", 10, "COMPLETED", "cpu=8,mem=4G,node=1", "1-01:00:00|500M|"),
        // On nodes of 32 cores, its tasks of 2 GiB lie 32 and 4.
        on_nodes(6, "cpu=36,mem=144G,node=2", "2|36|1-11:00:00|2G|mem=72G"),
    ]);
    let expected = json!([
        "--nodes=4 --mem=19G",
        "--mem=8G",
        "--time=4-00:00:00",
        null,
        "--ntasks=1 --cpus-per-task=3 --mem=600M --time=15:00:00",
        "--nodes=2 --ntasks=36 --cpus-per-task=1 --mem-per-cpu=2500M",
    ]);
    assert_eq!(json!([1, 2, 3, 4, 5, 6].map(|id| advised(&sandbox, id)["suggested_options"].clone())), expected);
    assert!(number(&advised(&sandbox, 6)["suggested_mem_mib"]) >= 65_536.0);
}

/// A partition of like nodes. Memory is in MiB.
struct Partition {
    cores: i64,
    threads: i64,
    memory: i64,
    most_hours: i64,
    most_per_cpu: Option<i64>,
    is_whole: bool,
}

/// What a job really needed, which sfair sees only through its steps.
struct Truth {
    partition: usize,
    /// How many lay on each node.
    tasks: Vec<i64>,
    task_mib: i64,
    busy_threads: i64,
    seconds: i64,
    held_mib: i64,
    /// The options that it was submitted with.
    options: String,
    state: &'static str,
}

fn random_partition(random: &mut fastrand::Rng) -> Partition {
    let (cores, threads) = (random.i64(2..=8) * 4, random.i64(1..=2));
    let per_cpu = random.i64(2..=4) * 1000;
    Partition {
        cores,
        threads,
        memory: cores * threads * per_cpu,
        most_hours: random.i64(6..=48),
        most_per_cpu: (random.u8(..4) == 0).then_some(per_cpu),
        is_whole: random.u8(..5) == 0,
    }
}

/// A job that Slurm would have started, as sacct's rows. Slurm fills each node before the next.
fn random_job(random: &mut fastrand::Rng, id: usize, partitions: &[Partition]) -> (Truth, String) {
    let place = random.usize(..partitions.len());
    let partition = &partitions[place];
    let (node_cpus, each) = (partition.cores * partition.threads, partition.threads << random.u32(..3));
    let on_node = node_cpus / each;
    let all = if random.bool() { 1 } else { random.i64(1..=3 * on_node) };
    let tasks: Vec<i64> = (0..all).step_by(on_node as usize).map(|first| on_node.min(all - first)).collect();
    let (nodes, per_cpu) = (tasks.len() as i64, random.i64(5..=partition.memory / node_cpus / 100) * 100);
    let cpus = if partition.is_whole { nodes * node_cpus } else { all * each };
    let state = random.choice(["COMPLETED", "COMPLETED", "COMPLETED", "TIMEOUT", "OUT_OF_MEMORY"]).unwrap();
    let hours = random.i64(1..=partition.most_hours);
    let seconds = if state == "TIMEOUT" { hours * 3600 } else { random.i64(600..=hours * 3600) };
    let (task_mib, busy_threads) = (random.i64(50..each * per_cpu - 10), random.i64(1..=each / partition.threads));
    let (times, tres) =
        (format!("1777507200|{}", 1_777_507_200 + seconds), format!("cpu={cpus},mem={}M,node={nodes}", cpus * per_cpu));
    // A script carries on after its step is killed.
    let own_state = if state == "TIMEOUT" { state } else { "COMPLETED" };
    let asked = format!("cpu={},mem={}M,node=1", all * each, all * each * per_cpu);
    let rows = format!(
        "{id}|a|ann|p{place}|{times}|{own_state}|{}|{asked}|{tres}|||\n{id}.batch|a|||{times}|{own_state}|||cpu=1,node=1|1|00:01|10M\n\
         {id}.0|a|||{times}|{state}|||{tres}|{all}|{}:00|{task_mib}M\n",
        hours * 60,
        all * busy_threads * seconds / 60,
    );
    let options = format!("--ntasks={all} --cpus-per-task={each} --mem-per-cpu={per_cpu}M --time={hours}:00:00");
    (Truth { partition: place, tasks, task_mib, busy_threads, seconds, held_mib: each * per_cpu, options, state }, rows)
}

/// The job's own options, with the advised ones in place of their like.
fn followed(own: &str, advised: &str) -> Vec<(String, String)> {
    let kind = |name: &str| name.trim_end_matches("-per-cpu").to_owned();
    let mut options = Vec::<(String, String)>::new();
    for (name, value) in own.split(' ').chain(advised.split(' ')).map(|option| option.split_once('=').unwrap()) {
        options.retain(|(known, _)| kind(known) != kind(name));
        options.push((name.into(), value.into()));
    }
    options
}

#[test]
fn on_random_clusters_the_advised_request_fits_and_holds_what_the_job_used() {
    let (sandbox, random) = (Sandbox::new(), &mut fastrand::Rng::with_seed(24));
    let partitions: Vec<Partition> = (0..12).map(|_| random_partition(random)).collect();
    let mut conf = "ClusterName=c\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core_Memory\n".to_owned();
    for (place, Partition { cores, threads, memory, most_hours, most_per_cpu, is_whole }) in
        partitions.iter().enumerate()
    {
        let most = most_per_cpu.map(|mib| format!("MaxMemPerCPU={mib}")).unwrap_or_default();
        conf += &format!(
            "NodeName=p{place}n[1-3] Sockets=1 CoresPerSocket={cores} ThreadsPerCore={threads} RealMemory={memory}\n\
             PartitionName=p{place} Nodes=p{place}n[1-3] DefMemPerCPU=500 MaxTime={most_hours}:00:00 {most} OverSubscribe={}\n",
            if *is_whole { "EXCLUSIVE" } else { "NO" }
        );
    }
    let (truths, rows): (Vec<Truth>, String) = (1..=120).map(|id| random_job(random, id, &partitions)).unzip();
    sandbox.write("slurm.conf", conf);
    sandbox.write(
        "jobs",
        format!(
            "JobID|Account|User|Partition|Start|End|State|TimelimitRaw|ReqTRES|AllocTRES|NTasks|TotalCPU|MaxRSS\n{rows}"
        ),
    );
    sandbox.run("import sacct jobs --slurm-conf slurm.conf --timezone UTC").ok();

    let mut changed = [0; 4];
    for (id, truth) in (1..).zip(&truths) {
        let found = advised(&sandbox, id);
        let Some(advice) = found["suggested_options"].as_str() else { continue };
        let (options, what) = (followed(&truth.options, advice), format!("job {id}, {}: {advice}", truth.options));
        let lines: String = options.iter().map(|(name, value)| format!("#SBATCH {name}={value}\n")).collect();
        sandbox.write("job.sh", format!("#!/bin/sh\n{lines}true\n"));
        let fits = sandbox.run(&format!("fits job.sh --user ann --partition p{}", truth.partition));
        assert_eq!(fits.code, Some(0), "{what}: {fits:?}");

        let value = |name: &str| options.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str());
        let count = |text: &str| text.parse::<i64>().unwrap();
        let mib = |text: &str| count(&text[..text.len() - 1]) * if text.ends_with('G') { 1024 } else { 1 };
        let each = count(value("--cpus-per-task").unwrap());
        assert!(
            count(value("--ntasks").unwrap()) == truth.tasks.iter().sum::<i64>() && each >= truth.busy_threads,
            "{what}"
        );
        for (node, &tasks) in truth.tasks.iter().enumerate() {
            let given = value("--mem").map_or_else(|| tasks * each * mib(value("--mem-per-cpu").unwrap()), mib);
            assert!(given >= tasks * truth.task_mib + if node == 0 { 10 } else { 0 }, "{what}");
            assert!(truth.state != "OUT_OF_MEMORY" || given > tasks * truth.held_mib, "{what}");
        }
        let time = value("--time").unwrap();
        let (days, clock) = time.split_once('-').unwrap_or(("0", time));
        let seconds = count(days) * 86_400 + clock.split(':').fold(0, |sum, part| 60 * sum + count(part));
        assert!(seconds >= truth.seconds + i64::from(truth.state == "TIMEOUT"), "{what}");
        let kinds = [
            !found["suggested_cpus"].is_null(),
            advice.contains("--mem="),
            advice.contains("--mem-per-cpu"),
            advice.contains("--time"),
        ];
        changed.iter_mut().zip(kinds).for_each(|(count, is_changed)| *count += usize::from(is_changed));
    }
    assert!(changed.iter().all(|&count| count >= 10), "{changed:?}");
}

#[test]
fn real_slurm_gives_an_advised_job_fewer_resources_but_enough() {
    let Some(mut lab) = Lab::start("threads", "2026-05-04T08:10:00") else { return };
    lab.pull();
    // The memory of each task, the tasks that Slurm can put on one node, and a core for each busy thread.
    for (id, task_mib, on_node, expected_cpus) in [(1, 50, 16, 18), (3, 611, 1, 2), (6, 31, 1, 2), (7, 310, 2, 4)] {
        let before = advised(&lab.sandbox, id);
        let options = before["suggested_options"].as_str().unwrap_or_else(|| panic!("{before}"));
        let next = lab.submit("u01", "physics", 1000, 60, options);
        // The scheduler runs only when the clock moves.
        lab.advance(5);
        let shown =
            psv(&lab.run(&format!("echo 'CPUs|Nodes|Memory'; squeue -h -t R -j {next} -o '%C|%D|%m'")).ok().stdout);
        let [cpus, mib] = ["CPUs", "Memory"].map(|name| shown[0][name].trim_end_matches('M').parse::<i64>().unwrap());
        let mib = if options.contains("--mem-per-cpu") { mib * on_node } else { mib };
        assert!(mib >= task_mib * on_node && cpus == expected_cpus, "{options}: {shown:?}");
    }
}
