//! `efficiency`, against seff's formula on real steps, and on cases small enough to check by hand.

mod advice;
mod waste;

use serde_json::{Value, json};

use crate::steps::{database, imported, pull, recorded};
use crate::support::{Recording, Sandbox, assert_near, number, project, row};

const HEADER: &str =
    "JobID|Account|User|Start|End|State|Timelimit|AllocTRES|NNodes|NTasks|TotalCPU|MaxRSS|TRESUsageInTot";

/// A job of `ann` that starts at midnight on 30 April, with a batch step that used `usage`: `TotalCPU|MaxRSS|TRESUsageInTot`.
fn job(id: u32, account: &str, hours: u32, state: &str, tres: &str, usage: &str) -> String {
    let times = format!("1777507200|{}", 1_777_507_200 + 3600 * hours);
    format!(
        "{id}|{account}|ann|{times}|{state}|2-00:00:00|{tres}|||||\n{id}.batch|{account}||{times}|{state}||{tres}|1|1|{usage}\n"
    )
}

fn with_jobs(jobs: &[String]) -> Sandbox {
    imported("sacct", &format!("{HEADER}\n{}", jobs.concat()))
}

/// One of the jobs in `tests/data/advice`, with its slurm.conf if it has one.
fn case(name: &str) -> Sandbox {
    let (sandbox, path) = (Sandbox::new(), project("tests/data/advice").join(name));
    let mut command = sandbox.command("import sacct --timezone UTC");
    command.arg(path.with_extension("psv"));
    if path.with_extension("conf").exists() {
        command.arg("--slurm-conf").arg(path.with_extension("conf"));
    }
    crate::support::Ran::from(command.output().unwrap()).ok();
    sandbox
}

#[test]
fn each_real_job_has_the_efficiencies_of_seffs_formula() {
    let (sandbox, database) = (Sandbox::new(), database());
    pull(&sandbox, &database, "");
    let count = |column: &str, id: u32| format!("(0 + regexp_substr({column}, '(?<=^{id}=|,{id}=)[0-9]+'))");
    let seff = database.sql(&format!(
        "select if(id_array_job, concat(id_array_job, '_', id_array_task), id_job), sum(user_sec + sys_sec + (user_usec + sys_usec) / 1e6),
                {} * (jobs.time_end - jobs.time_start), max({}) / 1048576 / {}
         from kiln_job_table jobs join kiln_step_table using (job_db_inx) where jobs.time_end > 0 and id_job <> 9 group by job_db_inx",
        count("jobs.tres_alloc", 1),
        count("tres_usage_in_tot", 2),
        count("jobs.tres_alloc", 2),
    ));
    assert_eq!(seff.lines().count(), 10);
    let (mut all_used, mut all_held) = (0.0, 0.0);
    for line in seff.lines() {
        let (id, figures) = line.split_once('\t').unwrap();
        let [used, held, memory] = figures.split('\t').map(|figure| figure.parse().unwrap()).collect::<Vec<f64>>()[..]
        else {
            panic!("{line}")
        };
        let found = &sandbox.rows(&format!("efficiency --job {id}"))[0];
        assert_near(&found["cpu_seconds"], held, 0.0);
        assert_near(&found["used_cpu_seconds"], used, 0.001);
        assert_near(&found["cpu_efficiency"], used / held, 0.0001);
        assert_near(&found["memory_efficiency"], memory, 0.00001);
        (all_used, all_held) = (all_used + used, all_held + held);
    }
    let all = &sandbox.rows("efficiency --by cluster")[0];
    assert_eq!([&all["runs"], &all["measured_runs"]], [13, 10]);
    assert_near(&all["cpu_efficiency"], all_used / all_held, 1e-7);
    // It burned 18 seconds in 20, and held 150 MiB beside Python's own in 200.
    let busy = &sandbox.rows("efficiency --job 1")[0];
    assert_near(&busy["cpu_efficiency"], 0.9, 0.01);
    assert_near(&busy["memory_efficiency"], 0.8, 0.02);
}

#[test]
fn each_kind_of_real_job_is_explained() {
    let sandbox = imported("dump", &recorded("slurm_acct_db.sql.gz"));
    let text = |id: &str| sandbox.run(&format!("efficiency --job {id}")).ok().stdout;
    insta::assert_snapshot!("jobs", ["1", "2", "3", "5", "6", "7", "9", "10", "11"].map(text).join("\n\n"));
    sandbox.run("efficiency --job 99").refused(&["no job 99"]);
    sandbox.run("efficiency --job 1 --by user").refused(&["cannot be used with"]);
    sandbox.run("efficiency --user u99").refused(&["u99"]);
}

#[test]
fn a_cluster_that_gathers_nothing_is_unknown_and_has_the_groups_of_usage() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    for flags in ["--by user,week", "--by account --tree --from 2026-03-25", "--by partition --qos high"] {
        let (usage, rows) = (sandbox.rows(&format!("usage {flags}")), sandbox.rows(&format!("efficiency {flags}")));
        let same =
            |row: &Value| ["account", "user", "week", "partition", "runs", "cpu_seconds"].map(|key| row[key].clone());
        assert_eq!(rows.iter().map(same).collect::<Vec<_>>(), usage.iter().map(same).collect::<Vec<_>>());
        for row in rows {
            let figures =
                ["measured_runs", "used_cpu_seconds", "cpu_efficiency", "memory_efficiency"].map(|key| &row[key]);
            assert_eq!(json!(figures), json!([0, null, null, null]));
        }
    }
    sandbox.run("efficiency").ok().says(&["unknown", "No run was measured", "JobAcctGatherType"]);
    assert_eq!(sandbox.run("explain u01 --format json").ok().json()["idle_part"], Value::Null);
}

#[test]
fn groups_weigh_runs_by_size_and_leave_out_what_is_unknown_or_impossible() {
    let sandbox = with_jobs(&[
        job(1, "a", 48, "COMPLETED", "cpu=10,mem=10G,node=1", "5-00:00:00|1G|"),
        job(2, "a", 20, "COMPLETED", "cpu=1,mem=12G,node=1", "22:00:00|9G|"),
        job(3, "a", 10, "COMPLETED", "cpu=50,mem=1G,node=1", "00:00:00||"),
        job(4, "b", 1, "COMPLETED", "cpu=1,mem=1G,node=1", "1-22:00:00|512M|"),
        job(5, "b", 10, "TIMEOUT", "cpu=2,mem=1G,node=1", "00:00:01|512M|"),
    ]);
    let rows = sandbox.rows("efficiency");
    let (a, b) = (row(&rows, &[("account", "a")]), row(&rows, &[("account", "b")]));
    let hours = |row: &Value, column: &str| (number(&row[column]) / 3600.0 * 1000.0).round() / 1000.0;
    let columns =
        ["cpu_seconds", "measured_cpu_seconds", "used_cpu_seconds", "idle_cpu_seconds", "doubtful_cpu_seconds"];
    // Job 1 kept 2.5 CPUs busy, and so needed 3 of its 10. Job 5 needed 1 of its 2.
    assert_eq!(columns.map(|column| hours(a, column)), [1000.0, 500.0, 142.0, 336.0, 0.0]);
    assert_eq!(columns.map(|column| hours(b, column)), [21.0, 20.0, 0.0, 10.0, 10.0]);
    assert_near(&a["cpu_efficiency"], 142.0 / 500.0, 1e-12);
    assert_near(&a["memory_efficiency"], (48.0 + 180.0) / (480.0 + 240.0), 1e-12);
    assert_eq!(hours(a, "unused_mem_seconds"), 1024.0 * (9.0 * 48.0 + 3.0 * 20.0));
    assert_eq!([&a["runs"], &a["measured_runs"], &b["implausible_runs"]], [3, 2, 1]);
    assert_eq!(hours(row(&sandbox.rows("efficiency --by month"), &[("month", "2026-05")]), "used_cpu_seconds"), 60.0);
    assert_eq!(json!(sandbox.rows("efficiency --top 1")), json!([a]));
    sandbox
        .run("efficiency --by day")
        .ok()
        .says(&["held 50.9% of the CPU-hours", "For 1 run, Slurm has a figure over 3 times"]);
    sandbox.run("efficiency --job 4").ok().says(&["Slurm recorded 46 hours of CPU time"]);
}

#[test]
fn gpu_figures_are_peaks_for_each_gpu_and_energy_is_the_jobs_own() {
    let (sandbox, database) = (Sandbox::new(), database());
    database.sql(
        "insert into tres_table values (0, 0, 1007, 'gres', 'gpumem'), (0, 0, 1005, 'gres', 'gpuutil');
         set @job = (select job_db_inx from kiln_job_table where id_job = 2), @gpu = (select id from tres_table where name = 'gpu');
         update kiln_job_table set tres_alloc = concat('1=16,2=32768,3=7200000,4=1,', @gpu, '=4') where job_db_inx = @job;
         update kiln_step_table set consumed_energy = 7200000 where job_db_inx = @job;
         update kiln_step_table set user_sec = 0, user_usec = 0, sys_sec = 0, sys_usec = 0,
             tres_usage_in_tot = '1=90000000,2=1024,3=18446744073709551614,1005=396,1007=2147483648' where job_db_inx = @job and id_step = -5",
    );
    pull(&sandbox, &database, "");
    let tres = "cpu=16,energy=7200000,gres/gpu=4,mem=32G,node=1";
    let text = with_jobs(&[job(
        2,
        "a",
        4,
        "COMPLETED",
        tres,
        "00:00:00||cpu=1-01:00:00,gres/gpumem=2G,gres/gpuutil=396,mem=1K",
    )]);
    for sandbox in [sandbox, text] {
        let found = &sandbox.rows("efficiency --job 2")[0];
        assert_near(&found["gpu_peak_utilisation"], 0.99, 1e-12);
        assert_near(&found["energy_joules"], 7_200_000.0, 1e-6);
        assert_near(&found["peak_gpu_mem_mib"], 2048.0, 0.0);
        // Early releases of 25.05 have CPU time only among the TRES.
        assert_near(&found["used_cpu_seconds"], 90_000.0, 0.01);
        sandbox.run("efficiency").ok().says(&["GPU peak", "99.0%", "busiest sample", "kWh"]);
    }
}

#[test]
fn explain_says_when_most_of_the_usage_was_surely_idle() {
    let tres = "cpu=10,mem=10G,node=1";
    let sandbox = with_jobs(&[
        job(1, "idle", 10, "COMPLETED", tres, "10:00:00|1G|"),
        job(2, "idle", 10, "COMPLETED", tres, "2-02:00:00|1G|"),
        job(3, "busy", 10, "COMPLETED", tres, "3-18:00:00|1G|"),
        job(4, "unmeasured", 10, "COMPLETED", tres, "10:00:00|1G|"),
        job(5, "unmeasured", 10, "COMPLETED", tres, "00:00:00||"),
        job(6, "killed", 10, "CANCELLED", tres, "00:00:01|1G|"),
        job(7, "gpus", 10, "COMPLETED", "billing=90,cpu=10,gres/gpu=1,mem=10G,node=1", "10:00:00|1G|"),
    ]);
    let explained = |account: &str| sandbox.run(&format!("explain ann@{account} --format json")).ok().json();
    for (account, part) in [("idle", 0.7), ("busy", 0.1), ("unmeasured", 0.45)] {
        assert_near(&explained(account)["idle_part"], part, 1e-9);
    }
    sandbox.run("explain ann@idle").ok().says(&["was allocated and left idle", "`sfair efficiency --job 1`"]);
    for account in ["busy", "unmeasured", "killed", "gpus"] {
        assert!(!explained(account)["paragraphs"].to_string().contains("left idle"), "{account}");
    }
}

#[test]
fn pbs_jobs_are_measured_by_their_own_records() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "log",
        "03/02/2026 09:00:00;E;1.pbs;user=ann group=phys queue=workq start=1772438400 end=1772442000 Resource_List.ncpus=4 \
         Resource_List.mem=8gb resources_used.cput=03:00:00 resources_used.vmem=7gb resources_used.mem=2097152kb\n",
    );
    sandbox.run("import pbs log --timezone UTC").ok();
    let found = &sandbox.rows("efficiency --by user")[0];
    assert_eq!([&found["cpu_efficiency"], &found["memory_efficiency"]], [0.75, 0.25]);
}
