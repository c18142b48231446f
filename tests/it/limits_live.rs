//! Verdicts and reasons against a live controller.

use crate::support::{Lab, project};

/// A line is one case, in an account and a QOS of its own: the limits of the account, those of the QOS, a job that
/// started ten minutes before (`done` if it has ended), the job in question, and what must become of it.
const CASES: &str = "
GrpTRESRunMins=cpu=1000 |                          |      | -n 20           | never AssocGrpCPURunMinutesLimit
GrpTRESRunMins=cpu=279  |                          | -n 2 | -n 3            | waits AssocGrpCPURunMinutesLimit
GrpTRESRunMins=cpu=290  |                          | -n 2 | -n 3            | fits
GrpTRESRunMins=cpu=100  | GrpTRESRunMins=cpu=1000  |      | -n 2            | fits
GrpTRES=cpu=4           |                          | -n 2 | -n 3            | waits AssocGrpCpuLimit
GrpTRES=mem=5000        |                          |      | -n 3            | never AssocGrpMemLimit
GrpTRES=cpu=2           | LimitFactor=2            |      | -n 3            | fits
GrpTRES=gres/gpu=1      |                          |      | -p gpu -G 2     | never AssocGrpGRES
GrpTRES=billing=7       |                          |      | --mem=16G       | never AssocGrpBilling
GrpJobs=1               |                          | -n 1 | -n 1            | waits AssocGrpJobsLimit
GrpTRESMins=cpu=5       |                          | done | -n 1            | waits AssocGrpCPUMinutesLimit
GrpTRESMins=cpu=30      |                          | done | -n 1            | fits
GrpWall=3               |                          | done | -n 1            | waits AssocGrpWallLimit
MaxJobs=1               |                          | -n 1 | -n 1            | waits AssocMaxJobsLimit
MaxJobs=1               | MaxJobsPerUser=2         | -n 1 | -n 1            | fits
MaxWall=30              |                          |      | -n 1            | never AssocMaxWallDurationPerJobLimit
MaxTRES=cpu=2           |                          |      | -c 3            | never AssocMaxCpuPerJobLimit
MaxTRES=cpu=1,node=1    |                          |      | -N 2            | never AssocMaxNodePerJobLimit
MaxTRESMins=cpu=100     |                          |      | -n 2            | never AssocMaxCpuMinutesPerJobLimit
MaxSubmitJobs=1         |                          | -n 1 | -n 1            | waits AssocMaxSubmitJobLimit
                        | GrpTRESMins=cpu=5 Flags=NoDecay | done | -n 1     | never QOSGrpCPUMinutesLimit
                        | GrpJobs=1                | -n 1 | -n 1            | waits QOSGrpJobsLimit
                        | MaxJobsPerUser=1         | -n 1 | -n 1            | waits QOSMaxJobsPerUserLimit
                        | MaxJobsPerAccount=1      | -n 1 | -n 1            | waits MaxJobsPerAccount
                        | MaxSubmitJobsPerUser=3   |      | --array=1-4     | never QOSMaxSubmitJobPerUserLimit
                        | MaxTRESPerUser=cpu=4     | -n 2 | -n 3            | waits QOSMaxCpuPerUserLimit
                        | MaxTRESPerAccount=cpu=4  |      | -n 5            | never MaxCpuPerAccount
                        | MaxTRESPerNode=cpu=4     |      | -N 2 -n 10      | never QOSMaxCpuPerNode
                        | MaxTRES=mem=3000         |      | -n 2            | never QOSMaxMemoryPerJob
                        | MinTRES=cpu=4            |      | -n 2            | never QOSMinCpuNotSatisfied
                        | MaxWall=30 Flags=DenyOnLimit |  | -n 1            | never QOSMaxWallDurationPerJobLimit
                        | MaxWall=90 UsageFactor=2 Flags=UsageFactorSafe | | -n 1 | never QOSMaxWallDurationPerJobLimit
                        | MaxTRES=cpu=8            |      | -p capped -n 3  | never QOSMaxCpuPerJobLimit
                        | MaxTRES=cpu=8 Flags=OverPartQOS | | -p capped -n 3 | fits
MaxTRES=cpu=3           |                          |      | -p lean --mem=4000 | never AssocMaxCpuPerJobLimit
                        |                          |      | -p short        | never PartitionTimeLimit
                        | Flags=PartitionTimeLimit |      | -p short        | fits
                        |                          |      | -p single -N 2  | never PartitionNodeLimit
                        |                          |      | -n 200          | never PartitionConfig
                        |                          |      | -p closed       | never QOSNotAllowed
                        |                          |      | -p short,batch  | fits
                        | UsageThreshold=100001 Flags=EnforceUsageThreshold | | -n 1 | waits QOSUsageThreshold
                        | UsageThreshold=5 Flags=EnforceUsageThreshold | | -n 1 | fits
                        | UsageThreshold=100001    |      | -n 1            | fits
";

const PARTITIONS: [&str; 5] = [
    "capped Nodes=n1,n2 DefMemPerCPU=2000 QOS=capped",
    "lean Nodes=n1,n2 MaxMemPerCPU=1000",
    "short Nodes=n1,n2 DefMemPerCPU=2000 MaxTime=30",
    "single Nodes=n1,n2 DefMemPerCPU=2000 MaxNodes=1",
    "closed Nodes=n1,n2 DefMemPerCPU=2000 AllowQos=capped",
];

struct Case {
    /// Of its account and its QOS.
    name: String,
    fields: Vec<&'static str>,
}

/// Each command spends most of its time waiting, so several run at once.
fn sacctmgr(lab: &mut Lab, lines: impl Iterator<Item = String>) {
    lab.sandbox.write("commands", lines.map(|line| line + "\n").collect::<String>());
    // slurmdbd passes changes on to slurmctld in the background.
    lab.run("xargs -L 1 -P 6 sacctmgr -i < commands && sleep 1").ok();
}

fn prepare(lab: &mut Lab, cases: &[Case]) {
    let having = |field: usize| cases.iter().filter(move |case| !case.fields[field].is_empty());
    let names = cases.iter().map(|case| case.name.as_str()).collect::<Vec<_>>().join(",");
    let qos = having(1).map(|case| case.name.as_str()).collect::<Vec<_>>().join(",");
    for line in ["qos capped MaxTRES=cpu=2", &format!("qos {qos}"), &format!("account {names} qos=normal")] {
        lab.run(&format!("sacctmgr -i add {line}")).ok();
    }
    sacctmgr(lab, having(1).map(|Case { name, .. }| format!("modify account {name} set qos={name} defaultqos={name}")));
    sacctmgr(lab, [format!("add user u10 account={names}")].into_iter());
    for partition in PARTITIONS {
        lab.run(&format!("scontrol create PartitionName={partition}")).ok();
    }
    for case in having(2) {
        let (seconds, options) = if case.fields[2] == "done" { (300, "-n 2") } else { (3000, case.fields[2]) };
        assert_ne!(lab.submit("u10", &case.name, seconds, 60, options), "");
    }
    let now = lab.advance(0);
    lab.advance(600 - now % 600);
    let set =
        |kind, field| having(field).map(move |case| format!("modify {kind} {} set {}", case.name, case.fields[field]));
    sacctmgr(lab, set("account", 0).chain(set("qos", 1)));
    lab.pull();
    lab.run("scontrol show partition > partitions").ok();
    lab.run("sfair pull --db \"$DB\" --slurm-conf partitions --settings-from always").ok();
}

/// Submits the job. Gives its id, or the word that sbatch refused it with.
fn submit(lab: &mut Lab, case: &Case) -> Result<String, String> {
    if case.fields[4] == "fits" {
        // The lab must know of every job that starts.
        return Ok(lab.submit("u10", &case.name, 3000, 60, case.fields[3]));
    }
    let ran = lab
        .run(&format!("setpriv --reuid=u10 --regid=u10 --clear-groups sbatch --parsable -D /tmp < {}.sh", case.name));
    match ran.stderr.lines().next() {
        Some(said) if ran.stdout.is_empty() => Err(said.trim_start_matches("sbatch: error: ").to_owned()),
        _ => Ok(ran.stdout.trim().to_owned()),
    }
}

/// `never AssocGrpCpuLimit`
fn verdict(answer: &serde_json::Value) -> String {
    format!("{} {}", answer["verdict"], answer["reason"]).replace('"', "").trim().to_owned()
}

#[test]
fn verdicts_and_reasons_are_those_of_a_live_controller() {
    let Some(mut lab) = Lab::start("budgets", "2026-10-24T00:00:00") else { return };
    let case = |(index, line): (usize, &'static str)| Case {
        name: format!("c{index}"),
        fields: line.split('|').map(str::trim).collect(),
    };
    let cases: Vec<Case> = CASES.lines().skip(1).enumerate().map(case).collect();
    prepare(&mut lab, &cases);
    let (mut said, mut submitted) = (Vec::new(), Vec::new());
    for case @ Case { name, fields } in &cases {
        lab.sandbox.write(&format!("{name}.sh"), format!("#!/bin/sh\n#SBATCH -A {name} -t 60 {}\n", fields[3]));
        let rows = lab.run(&format!("sfair fits {name}.sh --user u10 --format json")).rows();
        said.push((case, "fits", verdict(&rows[0])));
        submitted.push((case, submit(&mut lab, case)));
    }
    lab.advance(65);
    for (case, id) in submitted {
        let shown = id.clone().map(|id| lab.run(&format!("squeue -h -j {id} -o '%T %r'")).ok().stdout);
        let word = shown.map_or_else(|refusal| refusal, |shown| shown.trim().replace("PENDING ", ""));
        // squeue has a sentence in place of this one word.
        let word = if word.starts_with("Job's QOS not permitted") { "QOSNotAllowed".into() } else { word };
        let expected_verdict = case.fields[4].split(' ').next().unwrap();
        said.push((
            case,
            "Slurm",
            if word.starts_with("RUNNING") { "fits".into() } else { format!("{expected_verdict} {word}") },
        ));
        // The job is newer than the store, so this asks scontrol.
        if let Some(id) = id.ok().filter(|_| expected_verdict != "fits") {
            said.push((case, "explain", verdict(&lab.run(&format!("sfair explain --job {id} --format json")).json())));
        }
    }
    let wrong = said.iter().filter(|(case, _, answer)| answer != case.fields[4]);
    let wrong: Vec<String> =
        wrong.map(|(case, who, answer)| format!("{:?}: {who} says {answer}", case.fields)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    // A job that the store has not seen fills the limit: only Slurm's own word can tell.
    let id = lab.submit("u10", "c14", 3000, 60, "-n 1");
    lab.run(&format!("sfair explain --job {id}")).ok().says(&["waits", "QOSMaxJobsPerUserLimit", "newer"]);
    lab.run("sfair explain --job 99999").refused(&["no job 99999", "Invalid job id"]);
}

/// A line is the options of one job. `mixed` has two nodes of 64 CPUs and 250 GiB, and one of 32, 500 GiB and 4 GPUs.
const LAYOUTS: &str = "-c 100
-N 1 -n 100
-N 1-2 -n 100
-N 1 -n 100 --overcommit
-N 3 -n 2 -c 64
-n 5 -c 32
-n 4 -c 33
-N 2 -n 128
-N 2 -n 129
-N 3 -c 33
--ntasks-per-node=65
--mem=300G
--mem=300G -n 33
--mem=300G -N 2
-n 9 --mem-per-cpu=100G
-n 10 --mem-per-cpu=100G
-c 6 --mem-per-cpu=100G
--gres=gpu:1 -c 32
--gres=gpu:1 -n 40
-G 2 -N 2
-G 2 --mem-per-gpu=300G
--exclusive -N 3";

#[test]
fn a_job_can_never_start_just_if_a_live_controller_finds_no_nodes_for_it() {
    let Some(mut lab) = Lab::start("budgets", "2026-10-24T00:00:00") else { return };
    let mixed = "PartitionName=mixed Nodes=n1,n2,g1 DefMemPerCPU=2000";
    lab.run(&format!("scontrol create {mixed} && (cat \"$SLURM_CONF\"; echo {mixed}) > slurm.conf")).ok();
    lab.pull();
    lab.run("sfair pull --db \"$DB\" --slurm-conf slurm.conf --settings-from always").ok();
    let mut refused = 0;
    for options in LAYOUTS.lines() {
        lab.sandbox.write("job.sh", format!("#!/bin/sh\n#SBATCH -A lab-x -p mixed -t 1 {options}\ntrue\n"));
        let (slurm, ours) = (lab.run("sbatch --uid=u05 --test-only job.sh"), lab.run("sfair fits job.sh -u u05"));
        assert_eq!(ours.code, slurm.code, "{options}: {ours:?} {slurm:?}");
        refused += usize::from(slurm.stderr.contains("Requested node configuration is not available"));
    }
    assert_eq!(refused, 13);
}

/// `SFAIR_DIFFERENTIAL="7 10 50"` gives another seed, and more configurations and scripts for each.
#[test]
fn seeded_scripts_and_configurations_fare_as_on_a_live_controller() {
    let Some(mut lab) = Lab::start("mixed", "2026-03-01T00:00:00") else { return };
    let size = std::env::var("SFAIR_DIFFERENTIAL").unwrap_or("2 6 25".into());
    let ran = lab.run(&format!("python3 '{}' {size}", project("tests/it/limits_live/differential.py").display())).ok();
    assert_eq!(ran.stdout.lines().count(), 1, "{}", ran.stdout);
    let outcomes = ran.json();
    assert!(["starts", "queued", "refused"].iter().all(|outcome| outcomes[outcome].as_i64() >= Some(5)), "{outcomes}");
    assert!(outcomes["unsure"].as_i64() < outcomes["starts"].as_i64().map(|starts| starts / 3), "{outcomes}");
}
