//! Sites' own files, in `tests/data/cases/sites`. Its README has the right answers, and where they are known from.

use super::deciding;
use crate::support::{Recording, Sandbox, project, row};

const IMPORT: &str = "import sacctmgr tree.cfg qos.psv --slurm-conf slurm.conf --timezone UTC --as-of 2026-03-02";
const FITS: &str = "fits job.sh --user ann";

fn case(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in project("tests/data/cases/sites").join(name).read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), sandbox.path("").join(entry.file_name())).unwrap();
    }
    sandbox
}

fn imported(name: &str) -> Sandbox {
    let sandbox = case(name);
    sandbox.run(IMPORT).ok();
    sandbox
}

/// The case `defaults-per-gpu`, with more lines in its slurm.conf.
fn extended(lines: &str) -> Sandbox {
    let sandbox = case("defaults-per-gpu");
    sandbox.write("slurm.conf", sandbox.read("slurm.conf") + lines);
    sandbox
}

#[test]
fn a_gpu_brings_its_default_cpus_and_memory() {
    imported("defaults-per-gpu").run(FITS).exits(1).says(&["AssocMaxCpuPerJobLimit", "32 CPUs, 4 GPUs, 128,000 MiB"]);
}

#[test]
fn procs_counts_only_without_cpus() {
    imported("cpus-and-procs").run(FITS).ok().says(&["This job fits", "96 CPUs"]);
}

#[test]
fn a_partition_without_nodes_starts_nothing_and_is_no_remedy() {
    let sandbox = imported("empty-partition");
    assert_eq!(deciding(&sandbox, FITS)[0], "never");
    let remedies = sandbox.run("fits -u ann --cpus 17 -t 5 --format json").exits(1).rows()[0]["remedies"].clone();
    assert_eq!(remedies, "16 CPUs");
}

#[test]
fn a_negative_priority_weight_is_read() {
    let sandbox = case("negative-weight");
    assert!(!sandbox.run(IMPORT).ok().stderr.contains("refused"));
    sandbox.run("shares").ok();
}

#[test]
fn a_script_that_sbatch_refuses_is_refused_with_the_reason() {
    for name in ["memory-given-twice", "dos-line-ends", "misspelt-option"] {
        insta::assert_snapshot!(name, imported(name).run(FITS).refused(&["sbatch refuses"]).stderr);
    }
}

#[test]
fn an_option_of_a_sites_plugin_can_be_named() {
    let sandbox = imported("defaults-per-gpu");
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH --container-image ubuntu -t 5\n");
    sandbox.run(FITS).refused(&["--site-option container-image"]);
    sandbox.run(&format!("{FITS} --site-option container-image")).ok().says(&["for 00:05:00"]);
}

#[test]
fn a_load_file_adds_and_removes_qos() {
    let sandbox = case("qos-plus-equals");
    sandbox.write("tree.cfg", sandbox.read("tree.cfg") + "User - bob:QOS-=debug:QOS+='Short'\n");
    sandbox.run("import sacctmgr tree.cfg").ok();
    assert_eq!(row(&sandbox.rows("shares"), &[("account", "lab"), ("user", "")])["raw_shares"], 100);
    sandbox.run("fits -u ann --cpus 1 -q other").exits(1).says(&["only: debug, long, normal."]);
    sandbox.run("fits -u bob --cpus 1 -q other").exits(1).says(&["only: long, normal, short."]);
}

#[test]
fn a_torque_job_held_its_total_of_slots() {
    let sandbox = case("torque-slot-count");
    sandbox.run("import pbs 20260302").ok();
    assert_eq!(sandbox.rows("usage")[0]["cpu_seconds"].as_f64(), Some(115_200.0));
}

#[test]
fn a_store_without_jobs_says_so() {
    let sandbox = case("no-jobs");
    sandbox.run("import sacct jobs.json").ok();
    for line in ["query top-users", "shares"] {
        sandbox.run(line).notes(&["store has no jobs yet"]);
    }
}

#[test]
fn a_nested_include_starts_from_slurm_confs_folder() {
    let sandbox = extended("Include conf.d/a.conf\n");
    sandbox.write("conf.d/a.conf", "Include conf.d/b.conf\n");
    sandbox.write("conf.d/b.conf", "PartitionName=brief Nodes=c1 MaxTime=5\n");
    sandbox.run(IMPORT).ok();
    assert_eq!(deciding(&sandbox, "fits -u ann -p brief --cpus 1 -t 6")[1], "PartitionTimeLimit");
}

#[test]
fn what_is_not_known_or_not_applied_is_said() {
    let sandbox = extended("JobSubmitPlugins=lua\nPartitionName=far Nodes=c1,z9 AllowGroups=staff\n");
    insta::assert_snapshot!("not_applied_at_import", sandbox.run(IMPORT).ok().stderr);
    let ran = sandbox.run("fits -u ann -p far --cpus 1 -t 6").ok();
    insta::assert_snapshot!("not_applied_in_fits", ran.stderr + &ran.stdout);
}

#[test]
fn a_nodes_key_that_is_not_applied_is_said_only_in_its_partitions() {
    let sandbox = extended("NodeName=f1 CPUs=8 State=FUTURE RestrictedCoresPerGPU=2\nPartitionName=soon Nodes=f1\n");
    sandbox.run(IMPORT).ok().notes(&["sets RestrictedCoresPerGPU, State=FUTURE, which"]);
    sandbox.run("fits -u ann -p soon --cpus 1 -t 6").ok().notes(&["State=FUTURE"]).says(&["may still refuse"]);
    assert!(!sandbox.run("fits -u ann --cpus 1 -t 6").ok().stderr.contains("FUTURE"));
}

#[test]
fn a_limit_that_only_the_larger_nodes_would_break_is_a_doubt() {
    let nodes = "NodeName=s1 CPUs=16 RealMemory=64000\nNodeName=l1 CPUs=32 RealMemory=64000\n";
    let sandbox = extended(&format!("{nodes}PartitionName=both Nodes=s1,l1\nPartitionName=small Nodes=s1\n"));
    sandbox.run(IMPORT).ok();
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH --exclusive -t 5\n");
    sandbox.run(&format!("{FITS} -p both")).ok().notes(&["Slurm may pick larger nodes"]);
    sandbox.run(&format!("{FITS} -p small")).ok().says(&["This job fits: "]);
}

#[test]
fn tasks_for_each_gpu_replace_its_default_cpus_and_a_node_in_no_partition_can_be_excluded() {
    let sandbox = extended("NodeName=s[1-2] CPUs=4\n");
    sandbox.run(IMPORT).ok();
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH -p gpu -G 4 --ntasks-per-gpu=2 -x s2\n");
    sandbox.run(FITS).ok().says(&["8 CPUs, 4 GPUs"]);
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH -x s3\n");
    sandbox.run(FITS).exits(1).says(&["a node that the cluster does not have"]);
}

#[test]
fn thousands_of_faults_are_not_all_told() {
    let lines = (0..2000).map(|number| format!("PartitionName=p{number} Nodes=z{number} MaxTime=x\n"));
    let ran = extended(&lines.collect::<String>()).run(IMPORT).ok().notes(&["and 1980 more like these"]);
    assert!(ran.stderr.lines().count() < 50, "{}", ran.stderr);
}

#[test]
fn a_script_beyond_the_sites_largest_size_is_refused() {
    let sandbox = extended("SchedulerParameters=defer,max_script_size=100\n");
    sandbox.run(IMPORT).ok();
    sandbox.write("job.sh", format!("{:100}", "#!/bin/sh\ntrue"));
    sandbox.run(FITS).ok();
    sandbox.write("job.sh", format!("{:101}", "#!/bin/sh\ntrue"));
    sandbox.run(FITS).refused(&["sbatch refuses", "101 bytes", "max_script_size is 100"]);
}

#[test]
fn a_key_that_cannot_be_read_stops_only_the_answers_that_need_it_until_it_is_corrected() {
    let sandbox = extended("PartitionName=odd Nodes=c1 MaxTime=a-week\n");
    sandbox.run(IMPORT).ok().notes(&["slurm.conf:11: 'a-week' is not a duration"]);
    sandbox.run("shares").ok();
    sandbox.run("fits -u ann --cpus 1").ok();
    sandbox.run("fits -u ann --cpus 1 -p odd").refused(&["slurm.conf:11: 'a-week'"]);

    let sandbox = extended("PriorityDecayHalfLife=a-week\n");
    sandbox.run(IMPORT).ok();
    sandbox.run("fits -u ann --cpus 1").ok();
    sandbox.run("shares").refused(&["slurm.conf:11: 'a-week'"]);
    sandbox.write("slurm.conf", sandbox.read("slurm.conf").replace("a-week", "7-0"));
    sandbox.run(&IMPORT.replace("03-02", "03-09")).ok();
    sandbox.run("shares --at 2026-03-05").ok();
}

#[test]
fn without_a_priority_type_the_databases_release_decides() {
    for (name, is_basic) in [("budgets-22.05", true), ("budgets-26.05", false)] {
        let (recording, sandbox) = (Recording::named(name), Sandbox::new());
        let conf = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap();
        sandbox.write("slurm.conf", conf.replace("PriorityType=priority/multifactor", ""));
        let dump = recording.file(recording.last(), "slurm_acct_db.sql.gz");
        sandbox.run(&format!("import dump '{}' --slurm-conf slurm.conf", dump.display())).ok();
        let text = sandbox.run("explain u01").stdout.replace('\n', " ");
        assert_eq!(text.contains("first come, first served"), is_basic, "{text}");
        let of_list = sandbox.run("fits -u u01 --cpus 1 -t 1 -q normal,student");
        assert_eq!(of_list.stderr.contains("refuses a list of QOS"), is_basic, "{of_list:?}");
    }
}
