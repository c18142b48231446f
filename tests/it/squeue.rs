//! What a job asked for beyond its resources: from sacct, from slurmdbd, and from squeue while it waits.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Database, Lab, Recording, Sandbox};

#[test]
fn a_pull_keeps_what_only_slurmctld_knows_of_a_waiting_job() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    let in_scripts = [
        ("-H --nice=100 -n 8 -c 2", "cpus-per-task=2 mincpus=2 nice=100 ntasks=8"),
        ("-H --exclusive -N2 --ntasks-per-node=3", "exclusive mincpus=3 nice=0 ntasks=6 ntasks-per-node=3"),
        ("-H -p batch,gpu --gres=gpu:a100:2 --exclusive=user", "exclusive=user gpus-per-node=a100:2 nice=0 ntasks=1"),
        ("-H --array=1-8 --hint=nomultithread --no-requeue", "nice=0 no-requeue ntasks=1 threads-per-core=1"),
        ("-d afterok:1,afterany:2 -w n1 -C x|y", "dependency=afterok:1,afterany:2 nice=0 nodelist=n1 ntasks=1"),
        ("-H -p gpu --gpus=2 --cpus-per-gpu=4", "cpus-per-gpu=4 gpus=2 nice=0 ntasks=1"),
    ];
    lab.run("scontrol update nodename=n1 AvailableFeatures=x,y ActiveFeatures=x,y").ok();
    for (options, _) in in_scripts {
        lab.sandbox.write("job", format!("#!/bin/sh\n#SBATCH {options}\ntrue\n"));
        lab.run("sbatch --uid u01 --gid u01 -A a -t 10 -o /dev/null --export=KEY=s3cr3t -m block job 'a|b s3cr3t'")
            .ok();
    }
    let now = lab.advance(2);
    lab.run("export SQUEUE_USERS=root; scontrol update job=5 nice=7").ok();
    lab.pull();
    let seen = |lab: &Lab| {
        lab.sandbox.duckdb(
            "select seen_options, seen_reason, seen_partitions, seen_priority, epoch(seen_waiting)::bigint as seen, state \
             from jobs order by job_id",
        )
    };
    let (rows, shown) = (seen(&lab), lab.run("squeue -h -S i -o '%r %P %Q'").ok().stdout);
    assert_eq!((rows.len(), shown.lines().count()), (6, 6));
    for ((row, line), (given, options)) in rows.iter().zip(shown.lines()).zip(in_scripts) {
        let changed = if given.starts_with("-d") { options.replace("nice=0", "nice=7") } else { options.into() };
        assert_eq!((&row["seen_options"], &row["seen"]), (&json!(changed), &json!(now)), "{given}");
        let text = |column: &str| row[column].as_str().unwrap();
        assert_eq!(format!("{} {} {}", text("seen_reason"), text("seen_partitions"), row["seen_priority"]), line);
    }
    let queue = lab.sandbox.rows("queue");
    for (line, id) in shown.lines().zip(1..) {
        let (own, theirs) = (queue.iter().find(|own| own["job_id"] == id).unwrap(), Vec::from_iter(line.split(' ')));
        assert_eq!([&own["reason"], &own["nice"]], [&json!(theirs[0]), &json!((id == 5).then_some(7))], "{own}");
        assert!((own["priority"].as_i64().unwrap_or(0) - theirs[2].parse::<i64>().unwrap()).abs() <= 2, "{own}");
        assert!(own["place"].is_null() && own["estimated_start"].is_null(), "{own}");
    }
    lab.sandbox.run("explain --job 5").ok().says(&["waits for job 1 (waiting) and job 2 (waiting)"]);

    // slurm.conf still has the partition as up.
    lab.run("scontrol update partitionname=batch state=down").ok();
    lab.run("sbatch --uid u01 --gid u01 -A a -p batch -t 10 -o /dev/null --wrap true").ok();
    let now = lab.advance(2);
    lab.pull();
    let stuck = lab.sandbox.run("explain --job 7").ok().says(&["PartitionDown"]);
    assert!(!stuck.stdout.contains("fits every limit") && !stuck.stdout.contains("Expect it"), "{}", stuck.stdout);

    lab.run("scancel 1").ok();
    let later = lab.advance(2);
    lab.pull();
    lab.run("SQUEUE_USERS=root sfair pull --db \"$DB\" --full").ok();
    let after = seen(&lab);
    assert_eq!(
        [&after[0]["state"], &after[0]["seen"], &after[1]["seen"]],
        [&json!("CANCELLED"), &json!(now), &json!(later)]
    );
    assert_eq!(after[0]["seen_options"], rows[0]["seen_options"]);

    let from_database = lab.sandbox.duckdb("select job_name, constraints, submit_options from jobs where job_id = 1");
    lab.run("scancel 5").ok();
    lab.pull();
    lab.run("eval \"$(sfair import sacct --best-command) -j 1,5\" > sacct.psv").ok();
    let text = Sandbox::new();
    text.write("sacct.psv", lab.sandbox.read("sacct.psv"));
    text.run("import sacct sacct.psv").ok();
    let from_text = text.duckdb("select job_name, constraints, submit_options from jobs order by job_id");
    assert_eq!((&from_text[0], &from_text[1]["constraints"]), (&from_database[0], &json!("x|y")));
    assert!(lab.sandbox.read("sacct.psv").contains("s3cr3t") && from_text[0]["submit_options"] == "distribution=block");
    assert!(!format!("{:?}{:?}", text.all_runs(), lab.sandbox.all_runs()).contains("s3cr3t"));
}

#[test]
fn a_command_line_full_of_delimiters_stays_out_of_the_store() {
    let sandbox = Sandbox::new();
    let row = |id: u32, constraints: &str, name: &str, line: &str| {
        format!("{id}|1772442000|1772445600|COMPLETED|{constraints}|0:0|4|{name}|{line}\n")
    };
    let rows = [
        row(1, "a|b", "plain", "sbatch -c 4 --wrap echo s3cr3t|srun -n 9 s3cr3t"),
        row(2, "[a*2&b]", "x|y|z", "/usr/bin/sbatch --nice=5 job.sh s3cr3t|"),
        row(3, "", "wrap", "sbatch -H --wrap first\ns3cr3t | second\n\ns3cr3t"),
        row(4, "ib", "own", "/opt/wrapper -n 2 s3cr3t|s3cr3t"),
    ];
    sandbox.write(
        "jobs",
        format!("JobID|Start|End|State|Constraints|ExitCode|NCPUS|JobName|SubmitLine\n{}", rows.concat()),
    );
    sandbox.run("import sacct jobs").ok();
    assert_eq!(
        sandbox.duckdb("select [constraints, job_name, submit_options] as kept from jobs order by job_id"),
        [
            ["a|b", "plain", "cpus-per-task=4"],
            ["[a*2&b]", "x|y|z", "nice=5"],
            ["", "wrap", "hold"],
            ["ib", "own", "ntasks=2"]
        ]
        .map(|kept| json!({ "kept": kept }))
    );
}

#[test]
fn licences_and_exclusive_come_from_the_database_and_a_failing_squeue_stops_no_pull() {
    let recording = Recording::named("churn-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    database.sql("update tundra_job_table set licenses = 'matlab:2', exclusive = 'USER' where id_job = 2");
    let squeue = sandbox.write("bin/squeue", "#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1\n");
    std::fs::set_permissions(squeue, PermissionsExt::from_mode(0o755)).unwrap();
    // Only a database that is still being written is of the present.
    database
        .sql("update tundra_job_table set time_end = unix_timestamp(), mod_time = unix_timestamp() where id_job = 2");
    let pull = format!("pull --db '{}' --timezone UTC", database.url());
    sandbox.run(&pull).ok().notes(&["were not read", "Unable to contact"]);
    assert_eq!(
        sandbox
            .duckdb("select licenses, exclusive from jobs where job_id in (1, 2) order by job_id, start desc")
            .last(),
        Some(&json!({"licenses": "matlab:2", "exclusive": "user"}))
    );
}
