//! Only what a job's owner could have left free counts as waste.

use serde_json::{Value, json};

use super::{HEADER, case, job, with_jobs};
use crate::support::{Sandbox, assert_near, gunzip, number, project, row};

fn of_job(sandbox: &Sandbox, id: u32) -> Value {
    sandbox.rows(&format!("efficiency --job {id}")).remove(0)
}

fn idle_part(sandbox: &Sandbox, who: &str) -> Value {
    sandbox.run(&format!("explain {who} --format json")).ok().json()["idle_part"].clone()
}

/// The lab's recording on cores of two threads. `tests/lab/steps.py` says what each job asked for and did.
fn on_two_threads(kind: &str, has_conf: bool) -> Sandbox {
    let (sandbox, folder) = (Sandbox::new(), project("tests/data/threads-22.05"));
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    sandbox
        .write("input", if kind == "dump" { gunzip(&folder.join("slurm_acct_db.sql.gz")) } else { read("sacct.psv") });
    sandbox.write("slurm.conf", read("slurm.conf"));
    let conf = if has_conf { "--slurm-conf slurm.conf" } else { "" };
    sandbox.run(&format!("import {kind} input {conf} --timezone UTC --cluster loom --as-of 2026-05-04T08:10")).ok();
    sandbox
}

#[test]
fn whole_cores_and_whole_nodes_are_not_the_users_waste() {
    let idle_cpus =
        |sandbox: &Sandbox| [2, 3, 4, 5, 6, 7, 8].map(|id| number(&of_job(sandbox, id)["idle_cpu_seconds"]) / 5.0);
    for kind in ["dump", "sacct"] {
        let sandbox = on_two_threads(kind, true);
        // Job 3 needed one of its four cores, 6 chose to take a whole node, and 7 needed two of its four cores.
        assert_eq!(idle_cpus(&sandbox), [0.0, 6.0, 0.0, 0.0, 14.0, 4.0, 0.0], "{kind}");
        assert_eq!(of_job(&sandbox, 5)["unused_mem_seconds"], 0.0);
        assert_eq!(idle_part(&sandbox, "u02"), 0.0);
        assert_near(&idle_part(&sandbox, "u04"), 14.0 / 16.0, 1e-3);
    }
    // Without slurm.conf, a job that was given more than it asked for is not blamed for that.
    let [serial, _, one_a_core, whole, exclusive, _, task_a_core] = idle_cpus(&on_two_threads("sacct", false));
    assert_eq!([serial, one_a_core, whole, exclusive, task_a_core], [0.0; 5]);

    let sandbox = on_two_threads("dump", true);
    let text = |id: u32| sandbox.run(&format!("efficiency --job {id}")).ok().stdout;
    insta::assert_snapshot!("two_threads", [1, 2, 3, 5, 6, 7].map(text).join("\n\n"));
    sandbox.run("efficiency --user u02").ok().says(&["do not count as idle"]);
}

#[test]
fn a_busy_job_on_a_whole_node_is_not_said_to_have_waited() {
    let sandbox = case("whole-node-told-it-waits");
    let found = of_job(&sandbox, 306);
    assert!(!found["text"].as_str().unwrap().contains("waiting"), "{found}");
    assert_eq!([&found["idle_cpu_seconds"], &idle_part(&sandbox, "ann")], [0.0, 0.0]);
}

#[test]
fn the_gpus_and_the_memory_of_steps_side_by_side_add_up() {
    let sandbox = case("gpu-steps-side-by-side");
    let found = of_job(&sandbox, 303);
    assert_near(&found["gpu_peak_utilisation"], 0.98, 1e-9);
    assert_near(&found["peak_gpu_mem_mib"], 4.0 * 30.0 * 1024.0, 0.0);
    assert_near(&found["unused_mem_seconds"], (8.0 * 1024.0 - 10.0) * 36_000.0, 1e-3);
    assert_eq!(idle_part(&sandbox, "ann"), 0.0);
}

#[test]
fn a_gpu_figure_that_means_nothing_is_left_out_alone() {
    for (name, id) in [("gpu-mig-reads-zero", 304), ("gpu-figure-impossible", 308)] {
        let sandbox = case(name);
        let found = of_job(&sandbox, id);
        let figures = ["gpu_peak_utilisation", "cpu_efficiency", "memory_efficiency"].map(|name| &found[name]);
        assert_eq!(json!(figures), json!([null, 0.125, 0.125]), "{name}");
        assert_eq!(idle_part(&sandbox, "ann"), 0.0);
    }
    let on_gpu = |id, gpu: &str, used: &str| {
        job(
            id,
            "a",
            10,
            "COMPLETED",
            &format!("cpu=8,{gpu}gres/gpu=1,mem=64G,node=1"),
            &format!("10:00:00|8G|{used},mem=8G"),
        )
    };
    let sandbox = with_jobs(&[
        on_gpu(1, "gres/gpu:a100=1,", "gres/gpumem=1G,gres/gpuutil=0"),
        on_gpu(2, "", "gres/gpumem=1G,gres/gpuutil=0"),
        on_gpu(3, "", "cpu=213503982334-14:25:51,gres/gpumem=18446744073709551614,gres/gpuutil=50"),
    ]);
    let figures = |id| {
        ["gpu_peak_utilisation", "peak_gpu_mem_mib", "cpu_efficiency"].map(|name| of_job(&sandbox, id)[name].clone())
    };
    assert_eq!(json!([1, 2, 3].map(figures)), json!([[0.0, 1024.0, 0.125], [null, 1024.0, 0.125], [0.5, null, 0.125]]));
}

#[test]
fn a_figure_says_how_much_of_the_hours_it_rests_on() {
    let sandbox = case("memory-of-one-short-job");
    let rows = sandbox.rows("efficiency");
    let found = row(&rows, &[("account", "lab")]);
    assert!(found["memory_efficiency"].is_null(), "{found}");
    assert_near(&found["memory_measured_part"], 20.0 / 36_020.0, 1e-12);
    sandbox.run("efficiency").ok().says(&["Memory was measured for under 0.1% of the CPU-hours"]);
}

#[test]
fn cpus_that_paid_for_needed_memory_are_not_idle_usage() {
    // It keeps 1 of its 16 CPUs busy, and needs 56 of its 64 GiB.
    let jobs = job(1, "a", 10, "COMPLETED", "billing=16,cpu=16,mem=64G,node=1", "10:00:00|56G|");
    let jobs = format!("{HEADER}|Partition\n{}", jobs.replace('\n', "|p\n"));
    let by_memory = "TRESBillingWeights=CPU=1,Mem=0.25G\nPriorityFlags=MAX_TRES";
    for (setting, expected) in [("", 15.0 / 16.0), (by_memory, 0.125), ("MaxMemPerCPU=4096", 0.125)] {
        let sandbox = Sandbox::new();
        let nodes = "SelectType=select/cons_tres\nNodeName=n1 CPUs=32 RealMemory=131072";
        sandbox.write("slurm.conf", format!("ClusterName=c\n{nodes}\nPartitionName=p Nodes=n1 {setting}\n"));
        sandbox.write("jobs", &jobs);
        sandbox.run("import sacct jobs --slurm-conf slurm.conf --timezone UTC").ok();
        assert_near(&idle_part(&sandbox, "ann"), expected, 1e-6);
    }
}
