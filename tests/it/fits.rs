//! `fits`, and `explain --job` for a pending job, on the `budgets` recording.

mod sites;

use serde_json::{Value, json};

use crate::support::{Recording, Sandbox, psv, row};

const TOO_LONG: &str = "fits --user u09 --cpus 30 --time 90:00:00";

fn sierra() -> Sandbox {
    Recording::named("budgets-26.05").imported()
}

/// The recording, as if its slurm.conf had been edited.
fn configured(edits: &[(&str, &str)]) -> Sandbox {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    let conf = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap();
    sandbox.write("slurm.conf", edits.iter().fold(conf, |conf, (old, new)| conf.replace(old, new)));
    let (dump, last) = (recording.file(recording.last(), "slurm_acct_db.sql.gz"), &recording.last().time);
    let flags = format!("--timezone {} --slurm-conf slurm.conf --as-of {last}", recording.timezone);
    sandbox.run(&format!("import dump '{}' {flags}", dump.display())).ok();
    sandbox
}

/// The verdict, reason, request, limit and use of the deciding row.
#[track_caller]
fn deciding(sandbox: &Sandbox, line: &str) -> Value {
    let ran = sandbox.run(&format!("{line} --format json"));
    let row = ran.rows().remove(0);
    assert_eq!(ran.code, Some(i32::from(row["verdict"] == "never")), "{ran:?}");
    ["verdict", "reason", "requested", "limit", "used"].map(|name| row[name].clone()).into()
}

#[test]
fn a_request_beyond_running_minutes_never_starts_but_fits_under_another_qos() {
    let sandbox = sierra();
    assert_eq!(deciding(&sandbox, TOO_LONG), json!(["never", "AssocGrpCPURunMinutesLimit", 162_000, 110_000, 14_401]));
    assert_eq!(deciding(&sandbox, &format!("{TOO_LONG} --qos priority")), json!(["fits", "", 162_000, 1_198_080, 0]));
    let arithmetic = "30 CPUs x 90 hours is 162,000 CPU-minutes";
    sandbox.run(TOO_LONG).exits(1).says(&[arithmetic, "--qos=priority now", "--time=2-05:06:00 now", "20 CPUs later"]);
}

#[test]
fn remedies_are_the_largest_requests_that_fit() {
    let sandbox = sierra();
    let verdict = |cpus, minutes| deciding(&sandbox, &format!("fits -u u09 --cpus {cpus} -t {minutes}"))[0].clone();
    let (free, whole) = (110_000 - 14_401, 110_000);
    let edges = [(30, free / 30), (30, free / 30 + 1), (whole / 5400, 5400), (whole / 5400 + 1, 5400)];
    assert_eq!(edges.map(|(cpus, minutes)| verdict(cpus, minutes)), ["fits", "waits", "waits", "never"]);
    // Before job 171 started, the whole limit was free.
    assert_eq!(deciding(&sandbox, "fits -u u09 --cpus 20 -t 5400 --at 2026-11-08T05:00")[0], "fits");
}

#[test]
fn a_pending_job_is_explained_with_squeues_reason() {
    for recording in Recording::all().iter().filter(|recording| recording.cluster == "sierra") {
        let squeue = psv(&std::fs::read_to_string(recording.file(recording.last(), "squeue.psv")).unwrap());
        let job = squeue.iter().find(|job| job["USER"] == "u09" && job["STATE"] == "PENDING").unwrap();
        let (sandbox, line) = (recording.imported(), format!("explain --job {}", job["JOBID"]));
        sandbox.run(&line).exits(1).says(&["can never start as submitted", "162,000", "110,000", "qos=priority"]);
        let object = sandbox.run(&format!("{line} --format json")).json();
        assert_eq!([&object["verdict"], &object["reason"]], ["never", &job["REASON"]]);
        assert_eq!(object["remedies"][0], json!({"change": "--qos=priority", "verdict": "fits"}));
    }
}

#[test]
fn a_requeued_job_is_told_why_it_is_back_in_the_queue() {
    let sandbox = Recording::named("storm-22.05").imported();
    // Job 10's node was set down at 06:30, and job 1 was preempted at 03:10.
    for (name, line, state) in [
        ("node_failure", "explain --job 10", "NODE_FAIL"),
        ("preemption", "explain --job 1 --at 2026-07-13", "PREEMPTED"),
    ] {
        let text = sandbox.run(line).ok().stdout;
        insta::assert_snapshot!(name, text.split("\n\n").next().unwrap());
        assert_eq!(sandbox.run(&format!("{line} --format json")).json()["previous_state"], state);
    }
}

#[test]
fn a_pending_job_that_names_several_qos_is_judged_under_each() {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    // After job 175's partition and priority comes its qos_req. It is too large for normal alone.
    sandbox.write(
        "dump.sql",
        recording.sql(recording.last()).replace("'batch',95895,NULL", "'batch',95895,'normal,priority'"),
    );
    sandbox.run(&format!("import dump dump.sql {}", recording.flags(recording.last()))).ok();
    sandbox.run("explain --job 175").ok().says(&["fits every limit", "QOS priority"]);
}

#[test]
fn enforcement_decides_what_a_nearly_spent_budget_holds() {
    let line = |cpus| format!("fits -u u01 --cpus {cpus} --time 10:00:00");
    // sshare has 97,621 of team-a's 120,000 CPU-minutes used.
    sierra().run(&line(40)).ok().says(&["fits", "only 22,379 CPU-minutes are left", "kills"]);
    let safe = configured(&[("=associations,limits,qos", "=safe,qos")]);
    assert_eq!(deciding(&safe, &line(37))[0], "fits");
    assert_eq!(deciding(&safe, &line(38)), json!(["waits", "AssocGrpCPUMinutesLimit", 22_800, 120_000, 97_621]));
    // 97,621 halves every three days, and must fall to 60,000: that takes 2.1 days.
    safe.run(&line(100)).ok().says(&["low enough by 10 November at 14:3", "--qos=bought now"]);
    assert_eq!(deciding(&safe, "fits -u u01 --cpus 100 --time 1201")[0], "never");
    let lax = configured(&[("=associations,limits,qos", "=associations")]);
    lax.run(TOO_LONG).ok().says(&["This job fits"]).notes(&["AccountingStorageEnforce lacks `limits`"]);
}

#[test]
fn a_job_goes_only_where_it_is_admitted() {
    let sandbox = configured(&[("PartitionName=gpu ", "PartitionName=gpu DenyAccounts=students ")]);
    let reason = |line: &str| deciding(&sandbox, &format!("fits --cpus 2 -t 60 {line}"))[1].clone();
    assert_eq!(reason("-u u09 -p gpu"), "InvalidAccount");
    assert_eq!(reason("-u u01 -A lab-x"), "InvalidAccount");
    assert_eq!(reason("-u u01 -q gpu-part"), "InvalidQOS");
    assert_eq!(reason("-u u01 -p gpu"), "AccountNotAllowed");
    assert_eq!(reason("-u u05 -p gpu --gpus a100:4"), "");
    sandbox.run("fits -u u01 --cpus 2 -A lab-x").exits(1).says(&["--account=team-a now"]);
    sandbox.run("fits -u u05 --gpus 2 -t 60").exits(1).says(&["partition batch has 0", "--partition=gpu now"]);
}

/// Partitions of the recording's nodes, and of one that keeps some of its own for the system.
const MORE_PARTITIONS: &str = "
NodeName=s1 Sockets=2 CoresPerSocket=8 RealMemory=32000 CoreSpecCount=2 MemSpecLimit=2000
NodeName=g2 CPUs=48 RealMemory=100000 Gres=gpu:v100:2
PartitionName=spec Nodes=s1 DefMemPerCPU=100
PartitionName=gpus Nodes=g1,g2,n1 DefMemPerCPU=1000
PartitionName=few Nodes=n1,n2 DefMemPerCPU=100 MaxCPUsPerNode=40
PartitionName=cap Nodes=n1,n2 MaxMemPerNode=300000
PartitionName=low Nodes=n1,n2 MaxMemPerNode=100000
PartitionName=fat Nodes=n1,n2 MaxMemPerCPU=8000
PartitionName=gpu ";

#[test]
fn a_job_must_go_on_the_nodes_that_slurm_conf_gives() {
    let sandbox = configured(&[("\nPartitionName=gpu ", MORE_PARTITIONS)]);
    let script = |options: &str| {
        sandbox.write("job.sh", format!("#!/bin/sh\n#SBATCH -t 1 {options}\n"));
        "fits job.sh -u u05"
    };
    // Slurm 22.05 refused the first of each pair with these nodes, and took the second.
    for (refused, taken, requested, limit) in [
        ("-p spec -c 15", "-p spec -c 14", 15, 14),
        ("-p spec --mem=30001", "-p spec --mem=30000", 30_001, 30_000),
        ("-p few -c 41", "-p few -n 80", 41, 40),
        ("-p gpus -G 6 -N 1", "-p gpus -G 6", 6, 4),
        ("-p gpus -G 6 -n 81", "-p gpus -G 6 -n 80", 81, 80),
        ("-p gpus -G 6 --cpus-per-gpu=9", "-p gpus -G 5 --cpus-per-gpu=9", 6, 5),
        ("-p gpus --gres=gpu:v100:3", "-p gpus --gres=gpu:v100:2", 3, 2),
        ("-p gpus --gres=gpu:3 -N 2", "-p gpus --gres=gpu:2 -N 2", 2, 1),
    ] {
        assert_eq!(deciding(&sandbox, script(refused)), json!(["never", "BadConstraints", requested, limit, null]));
        assert_eq!(deciding(&sandbox, script(taken))[0], "fits", "{taken}");
    }
    // Without a default, it gave a job all of its node's memory, whatever the maximum.
    sandbox.run(script("-p cap")).ok().says(&["1 CPU, 256,000 MiB"]);
    sandbox.run(script("-p fat")).ok().says(&["32 CPUs, 256,000 MiB"]);
    assert_eq!(deciding(&sandbox, script("-p low"))[1], "MaxMemPerLimit");

    sandbox.run(script("-n 3 -c 40")).exits(1).says(&["sbatch would refuse it", "3 tasks", "--cpus-per-task=32 now"]);
    sandbox.run(script("--ntasks-per-node=100")).exits(1).says(&["100 CPUs per node", "64 CPUs now"]);
    sandbox.run("fits -u u05 --cpus 100 -N 1 -t 1").exits(1).says(&["64 CPUs now", "--nodes=2 now"]);
    sandbox.run("fits -u u05 --cpus 1 --mem 600G -t 1").exits(1).says(&["--mem=256000M now"]);
}

#[test]
fn learning_a_partitions_nodes_is_no_change_of_settings() {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    let import = |files: &[&str]| {
        let (dump, last) = (recording.file(recording.last(), "slurm_acct_db.sql.gz"), &recording.last().time);
        let confs = files.iter().map(|file| format!("--slurm-conf '{}'", recording.folder.join(file).display()));
        let flags = format!("--timezone {} --as-of {last} {}", recording.timezone, confs.collect::<Vec<_>>().join(" "));
        let ran = sandbox.run(&format!("import dump '{}' {flags}", dump.display())).ok();
        assert!(!ran.stderr.contains("have changed"), "{ran:?}");
        sandbox.run("fits -u u05 --cpus 100 -N 1 -t 1 --at 2026-11-01")
    };
    import(&["scontrol-config.txt", "scontrol-partitions.txt"]).ok().notes(&["64 on average"]);
    import(&["slurm.conf"]).exits(1);
    import(&["scontrol-partitions.txt"]).exits(1);
}

/// The Slurm that the lab has is older than the flag, so the figures follow from its manual.
#[test]
fn a_relative_qos_has_percentages_of_its_partition_or_else_of_the_cluster() {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), sierra());
    sandbox.write(
        "qos.psv",
        "Name|Flags|UsageFactor|MaxTRESPU|GrpTRESRunMins|MaxJobsPU\n\
         normal||1|||\nbought||1|||\nstudent||1|||\n\
         priority|Relative|1|cpu=33,node=150|cpu=90|7\ngpu-part|Relative|1|gres/gpu=70,billing=50||\n",
    );
    sandbox.run(&format!("import sacctmgr qos.psv {}", recording.flags(recording.last()))).ok();
    let rows = sandbox.rows("limits u05");
    let value = |source, limit, tres| {
        row(&rows, &[("qos", "priority"), ("source", source), ("limit", limit), ("tres", tres)])["value"].clone()
    };
    // The cluster has 160 CPUs and 3 nodes. Partition gpu has 4 GPUs and, under MAX_TRES, a billing of 32.
    let of_cluster = [("MaxTRESPerUser", "cpu"), ("MaxTRESPerUser", "node"), ("GrpTRESRunMins", "cpu")];
    assert_eq!(of_cluster.map(|(limit, tres)| value("QOS priority", limit, tres)), [52, 3, 144]);
    assert_eq!(value("QOS priority", "MaxJobsPerUser", ""), 7);
    assert_eq!(["gres/gpu", "billing"].map(|tres| value("partition QOS gpu-part", "MaxTRESPerUser", tres)), [2, 16]);
    assert_eq!(deciding(&sandbox, "fits -u u05 -q priority --cpus 53 -t 1")[1], "QOSMaxCpuPerUserLimit");
}

#[test]
fn a_script_is_read_as_sbatch_reads_it() {
    let sandbox = sierra();
    let headers = [
        "#SBATCH --ntasks=30\n#SBATCH --time=3-18",
        "#SBATCH -n30 -t 5400 # a comment\n#SBATCH -J 'two words' -HQo %j.out",
        "#SBATCH --nodes=1-2 --ntasks-per-node 15 -c 2\n\n  # more\n#SBATCH\t--time=\"89:59:01\" --requeue",
        "#SBATCH -n 1 -t 5\n##SBATCH --qos=priority\n#SBATCH --ntasks=30 --part=batch --time 90:00:00",
    ];
    for header in headers {
        sandbox.write("job.sh", format!("#!/bin/bash\n{header}\nsrun ./model\n#SBATCH --qos=priority\n"));
        let row = sandbox.run("fits job.sh -u u09 --format json").exits(1).notes(&["follows the first command"]).rows();
        assert_eq!(row[0]["requested"], 162_000, "{header}");
    }
    sandbox.run("fits job.sh -u u09 --cpus 17").ok().says(&["17 CPUs, 34,000 MiB and 1 node for 3-18:00:00"]);
    sandbox
        .write("gpu.sh", "#!/bin/sh\n#SBATCH -p gpu --gres=gpu:a100:2 --cpus-per-gpu=4 --mem-per-gpu=8G -t 1:00:00\n");
    sandbox.run("fits gpu.sh -u u05").ok().says(&["8 CPUs, 2 GPUs, 16,384 MiB and 1 node for 01:00:00"]);
    sandbox.write("whole.sh", "#!/bin/sh\n#SBATCH -N 2 --exclusive --mem=0 -t 10\n");
    sandbox.run("fits whole.sh -u u05").ok().says(&["128 CPUs, 512,000 MiB and 2 nodes"]);
}

#[test]
fn bad_requests_are_refused_with_their_place() {
    let sandbox = sierra();
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH --time=2h\n#SBATCH -n 4\n#SBATCH --mem = 4G\n#SBATCH –N 2\n");
    sandbox.run("fits job.sh -u u01").refused(&["job.sh:2: --time: '2h'", "job.sh:4: --mem", "job.sh:5: '–N'"]);
    sandbox.write("notes.txt", "account,hours\n");
    sandbox.run("fits notes.txt -u u01").refused(&["notes.txt: this is not a job script"]);
    sandbox.run("fits -u u01 --cpus 0").refused(&["--cpus: '0' is not a count"]);
    sandbox.run("fits -u u01 --cpus 1 --mem lots").refused(&["--mem: 'lots'"]);
    sandbox.run("fits -u u01 --cpus 1 --qos priorty").refused(&["unknown QOS 'priorty'", "priority"]);
    sandbox.run("fits -u u01 --cpus 1 -p bach").refused(&["unknown partition 'bach'", "batch"]);
    sandbox.run("fits -u u01 --cpus 4294967295 -N 4294967295 --mem 900T -t 4000000000-0").exits(1).says(&["never"]);
}
