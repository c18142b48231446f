//! `limits` and the replay on random clusters, whose nodes are so many that only limits can hold a job.

use std::fmt::Write;

use chrono::DateTime;
use fastrand::Rng;

use super::unix;
use crate::support::Sandbox;

const START: i64 = 1_780_000_200;
const CONF: &str = "ClusterName=c\nPriorityType=priority/multifactor\nPriorityWeightAge=1000\nSelectType=select/cons_tres\n\
    AccountingStorageEnforce=limits\nNodeName=n[1-60] CPUs=8\nPartitionName=p Nodes=n[1-60] Default=YES\n";
const USERS: [(&str, &str); 4] = [("ann", "a"), ("bob", "a"), ("cy", "b"), ("di", "b")];

struct Job {
    user: usize,
    qos: &'static str,
    cpus: i64,
    minutes: i64,
    seconds: i64,
    submit: i64,
}

fn text(time: i64) -> String {
    DateTime::from_timestamp(time, 0).unwrap().format("%Y-%m-%dT%H:%M:%S").to_string()
}

/// The tree and the QOS, with limits under each of which any job fits alone.
fn limits(random: &mut Rng) -> [String; 2] {
    let mut limit = || match random.u8(..5) {
        0 => format!(":GrpJobs={}", random.u8(1..4)),
        1 => format!(":MaxJobs={}", random.u8(1..3)),
        2 => format!(":GrpTRES=cpu={}", random.u8(8..20)),
        3 => format!(":GrpTRESRunMins=cpu={}", random.u16(1000..1600)),
        _ => String::new(),
    };
    let mut tree = format!("Cluster - 'c'\nParent - 'root'\nAccount - 'top'{}\nParent - 'top'\n", limit());
    write!(tree, "Account - 'a'{}\nAccount - 'b'{}\n", limit(), limit()).unwrap();
    for (user, account) in USERS {
        write!(tree, "Parent - '{account}'\nUser - '{user}'{}\n", limit()).unwrap();
    }
    // The limit of `own` replaces the accounts' for its jobs, which still count against those.
    let qos = format!(
        "Name|UsageFactor|GrpTRES|MaxTRESPU\nnormal|1||cpu={}\nown|2|cpu={}|\n",
        random.u8(8..20),
        random.u8(8..20)
    );
    [tree, qos]
}

fn store(jobs: &[Job], starts: &[i64], [tree, qos]: &[String; 2]) -> Sandbox {
    let mut sacct =
        String::from("JobID|Cluster|Account|User|Partition|QOS|Submit|Eligible|Start|End|Timelimit|State|AllocTRES\n");
    for (index, (job, &start)) in jobs.iter().zip(starts).enumerate() {
        let ((user, account), [submit, start, end]) =
            (USERS[job.user], [job.submit, start, start + job.seconds].map(text));
        let (id, Job { qos, cpus, minutes, .. }) = (index + 1, job);
        let limit = format!("{:02}:{:02}:00", minutes / 60, minutes % 60);
        writeln!(
            sacct,
            "{id}|c|{account}|{user}|p|{qos}|{submit}|{submit}|{start}|{end}|{limit}|COMPLETED|cpu={cpus},node=1"
        )
        .unwrap();
    }
    let sandbox = Sandbox::new();
    for (name, content) in [("sacct.psv", sacct.as_str()), ("slurm.conf", CONF), ("tree.cfg", tree), ("qos.psv", qos)] {
        sandbox.write(name, content);
    }
    sandbox
        .run(&format!(
            "import sacct sacct.psv --slurm-conf slurm.conf --timezone UTC --as-of {}",
            text(START + 864_000)
        ))
        .ok();
    sandbox.run("import sacctmgr tree.cfg qos.psv").ok();
    sandbox
}

#[test]
fn the_replay_starts_a_job_when_the_verdict_on_its_limits_lets_it_and_not_before() {
    let (mut held, mut free) = (0, 0);
    for seed in 0..5 {
        let mut random = Rng::with_seed(seed);
        let (limits, mut jobs) = (limits(&mut random), Vec::new());
        for index in 0..40 {
            let (user, qos, minutes) =
                (random.usize(..4), ["normal", "normal", "own"][random.usize(..3)], random.i64(20..120));
            jobs.push(Job {
                user,
                qos,
                cpus: random.i64(1..=8),
                minutes,
                seconds: random.i64(600..minutes * 60),
                submit: START + 200 * index,
            });
        }
        let unlimited: Vec<i64> = jobs.iter().map(|job| job.submit).collect();
        let rows = store(&jobs, &unlimited, &limits).rows("simulate --by job");
        let starts: Vec<i64> = rows.iter().map(|row| unix(&row["baseline_start"]).unwrap()).collect();
        // What the replay did is now history. Each job starts a second later, so that it is seen to wait at its start.
        let later: Vec<i64> = starts.iter().map(|start| start + 1).collect();
        jobs.iter_mut().for_each(|job| job.seconds -= 1);
        let history = store(&jobs, &later, &limits);
        for &at in starts.iter().step_by(4) {
            for row in history.rows(&format!("queue --no-estimates --at {}", text(at))) {
                let start = starts[row["job_id"].as_u64().unwrap() as usize - 1];
                let is_held = !["Resources", "Priority"].contains(&row["reason"].as_str().unwrap());
                if start == at {
                    assert!(!is_held, "seed {seed}: {row} starts at {}", text(at));
                    free += 1;
                }
            }
            // Run minutes fall between the scheduler's passes, so a job can have room for some minutes before its start.
            for row in history.rows(&format!("queue --no-estimates --at {}", text(at + 1))) {
                let is_held = !["Resources", "Priority"].contains(&row["reason"].as_str().unwrap());
                assert!(
                    is_held || starts.iter().any(|start| (at + 1..=at + 301).contains(start)),
                    "seed {seed}: {row} waits at {}",
                    text(at)
                );
                held += usize::from(is_held);
            }
        }
    }
    assert!(held > 200 && free >= 50, "{held} were held, and {free} were free");
}
