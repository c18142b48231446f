//! `usage`, against `sreport` and DuckDB; and the output formats.

use std::process::Stdio;

use serde_json::Value;

use crate::support::{Database, Ran, Recording, Sandbox, assert_near, number, psv, row};

#[test]
fn accounts_with_their_descendants_equal_sreport() {
    for (name, window) in [
        ("fairtree-26.05", "--from 2026-03-20 --to 2026-04-07"),
        ("budgets-22.05", "--from 2026-10-24 --to 2026-11-08"),
    ] {
        let recording = Recording::named(name);
        let ours = recording.imported().rows(&format!("usage {window} --by account --tree"));
        let sreport = psv(&std::fs::read_to_string(recording.file(recording.last(), "sreport-accounts.psv")).unwrap());
        let totals: Vec<_> = sreport
            .iter()
            .filter(|line| line["Login"].is_empty() && ["cpu", "gres/gpu"].contains(&line["TRES Name"].as_str()))
            .collect();
        assert!(totals.len() > 10);
        for line in totals {
            let column = if line["TRES Name"] == "cpu" { "cpu_seconds" } else { "gpu_seconds" };
            assert_eq!(row(&ours, &[("account", &line["Account"])])[column].to_string(), line["Used"], "{line:?}");
        }
    }
}

#[test]
fn days_follow_the_local_clock_through_the_repeated_hour() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let ours =
        sandbox.rows("usage --from 2026-10-30 --to 2026-11-03 --by day,partition --tres mem,node,gpu:a100 --percent");
    let expected = sandbox.duckdb(
        "with days as (select d::date::text as day, epoch(timezone('America/Los_Angeles', d)) as a, epoch(timezone('America/Los_Angeles', d + interval 1 day)) as b
                       from range(timestamp '2026-10-30', timestamp '2026-11-03', interval 1 day) t(d)),
              parts as (select *, least(epoch(\"end\"), b) - greatest(epoch(start), a) as s from jobs, days where start is not null and \"end\" is not null)
         select day, partition, count(*) as runs, sum(cpus * s) as cpu_seconds, sum(billing * s) as billing_seconds, sum(mem_mib * s) as mem_seconds,
                sum(nodes * s) as node_seconds, sum(gpus * s) as \"gres/gpu:a100_seconds\", 100 * sum(cpus * s) / 160 / max(b - a) as capacity_percent
         from parts where s > 0 group by all order by all",
    );
    assert_eq!(ours.len(), expected.len());
    for (ours, expected) in ours.iter().zip(&expected) {
        for (column, value) in expected.as_object().unwrap() {
            if value.is_string() {
                assert_eq!(&ours[column], value)
            } else {
                assert_near(&ours[column], number(value), 1e-9)
            }
        }
    }
}

#[test]
fn a_resized_job_is_counted_once_whatever_its_rows_say() {
    // 8 CPUs from 00:10:03 to 03:10:08, then 4 until 09:10:03.
    let rows = Recording::named("churn-26.05").imported().rows("usage --to 2026-06-01T01:00 --user u03 --by user");
    assert_eq!((&rows[0]["runs"], &rows[0]["cpu_seconds"]), (&1.into(), &(8 * (3600 - 603)).into()));
}

#[test]
fn filters_and_top_choose_among_the_groups() {
    let sandbox = Recording::named("fairtree-22.05").imported();
    let mut all = sandbox.rows("usage --month 2026-03 --by user --partition gpu");
    all.sort_by(|a, b| number(&b["cpu_seconds"]).total_cmp(&number(&a["cpu_seconds"])));
    assert_eq!(sandbox.rows("usage --month 2026-03 --by user --partition gpu --top 3"), all[..3]);
    let science = sandbox.rows("usage --by cluster --account science --tree");
    assert_eq!(science, sandbox.rows("usage --by cluster --account physics,biology,genomics"));
    assert_eq!(science, sandbox.rows("usage --by cluster --account science"));
    assert!(sandbox.rows("usage --by week --month 2020-01").is_empty());
    sandbox.run("usage --month 2020-01").ok().notes(&["outside the stored jobs"]);
    sandbox.run("usage --from 1970-01-01").ok();
    sandbox.run("usage --account phisics").refused(&["unknown account", "physics"]);
    sandbox.run("usage --from 2026-04-01 --to 2026-03-01").refused(&["--to is not after --from"]);
    sandbox.run("usage --from 2026-03-29T02:30").refused(&["--from", "does not exist in Europe/Berlin"]);
}

#[test]
fn a_misspelt_filter_is_noted_with_the_nearest_name() {
    let sandbox = Recording::named("fairtree-22.05").imported();
    let mistakes = [
        ("--partition gpuu", "unknown partition 'gpuu'; the nearest names are gpu"),
        ("--qos nromal", "unknown qos 'nromal'; the nearest names are normal"),
        ("--account cfd,phisics", "unknown account 'phisics'; the nearest names are physics"),
    ];
    for command in ["usage", "query 'SELECT count(*) AS n FROM jobs'"] {
        for (filter, note) in mistakes {
            sandbox.run(&format!("{command} {filter}")).ok().notes(&[note]);
        }
    }
    // Without a slurm.conf or a list of QOS, only the runs have these names.
    let sandbox = Sandbox::new();
    sandbox.write(
        "jobs",
        "JobID|Partition|QOS|Start|End|NCPUS\n1|a|x|1772442000|1772445600|1\n2|b|y|1772442000|1772445600|1",
    );
    sandbox.run("import sacct jobs").ok();
    let ran = sandbox.run("usage --partition A --qos y --format json").ok();
    assert_eq!((ran.rows().len(), ran.stderr.as_str()), (0, ""));
}

#[test]
fn formats_carry_the_same_cells_and_a_closed_pipe_is_no_error() {
    let sandbox = Recording::named("fairtree-22.05").imported();
    let (json, csv) = (sandbox.rows("shares"), sandbox.run("--format csv shares").ok().stdout);
    let header = "id,account,user,partition,parent,raw_shares,norm_shares,raw_usage,norm_usage,effective_usage,level_fs,fairshare,cluster";
    assert_eq!(csv.lines().next(), Some(header));
    for (line, row) in csv.lines().skip(1).zip(&json) {
        let cells: Vec<String> =
            header.split(',').map(|column| row[column].to_string().replace("null", "").replace('"', "")).collect();
        assert_eq!(line, cells.join(","));
    }
    assert_eq!(row(&json, &[("account", "idle-a"), ("user", "")])["level_fs"], "inf");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::from(sandbox.command("shares").stdout(writer).stderr(Stdio::piped()).output().unwrap()).ok();
    assert_eq!(ran.stderr, "");
}

#[test]
fn each_partition_and_tres_is_set_against_its_own_size() {
    let recording = Recording::named("fairtree-26.05");
    let (sandbox, window) = (recording.imported(), "--from 2026-03-21 --to 2026-03-28");
    let rows = sandbox.rows(&format!("usage {window} --by partition --tres node --percent"));
    let scontrol = std::fs::read_to_string(recording.folder.join("scontrol-partitions.txt")).unwrap();
    // A count in the `TRES=` that scontrol shows for a partition.
    let size = |partition: &str, tres: &str| -> Option<f64> {
        let own = scontrol.split(&format!("PartitionName={partition}")).nth(1)?.split(" TRES=").nth(1)?;
        let mut counts = own.split_whitespace().next()?.split(',');
        counts.find_map(|count| count.strip_prefix(tres)?.strip_prefix('=')?.parse().ok())
    };
    let gpu = row(&rows, &[("partition", "gpu")]);
    for (tres, used, column) in [
        ("cpu", "cpu_seconds", "partition_capacity_percent"),
        ("gres/gpu", "gpu_seconds", "partition_gpu_capacity_percent"),
        ("gres/gpu", "gpu_seconds", "gpu_capacity_percent"),
        ("node", "node_seconds", "partition_node_capacity_percent"),
        ("billing", "billing_seconds", "partition_billing_capacity_percent"),
    ] {
        let expected = 100.0 * number(&gpu[used]) / size("gpu", tres).unwrap() / (7.0 * 86_400.0);
        assert_near(&gpu[column], expected, 1e-2 * expected);
    }
    assert!(row(&rows, &[("partition", "batch")])["partition_gpu_capacity_percent"].is_null());
    let filtered = sandbox.rows(&format!("usage {window} --by cluster --partition gpu --percent"));
    assert_eq!(filtered[0]["partition_capacity_percent"], gpu["partition_capacity_percent"]);
}

#[test]
fn todays_slurm_conf_does_not_size_a_partition_from_before_the_cluster_grew() {
    let (recording, sandbox) = (Recording::named("monthly-26.05"), Sandbox::new());
    let database = Database::of(&recording, recording.last());
    // Until 1 March the cluster had 80 CPUs.
    database.sql(
        "insert into elbe_event_table (time_start, time_end, node_name, cluster_nodes, reason, state, tres)
           select time_start - 1, 1772319600, '', '', '', 0, '1=80' from elbe_event_table where node_name = '' and state = 0;
         update elbe_event_table set time_start = 1772319600 where node_name = '' and state = 0 and time_end = 0",
    );
    sandbox.run(&format!("pull --db '{}' {}", database.url(), recording.flags(recording.last()))).ok();
    let ran = sandbox.run("usage --by month --partition batch --percent --format json").ok();
    let months = ran.notes(&["utilisation of partition batch is unknown"]).rows();
    assert!(months[0]["partition_capacity_percent"].is_null() && months[0]["capacity_percent"].is_number());
    assert!(months[1]["partition_capacity_percent"].is_number());
}

#[test]
fn an_account_stands_for_those_below_it_too() {
    let sandbox = Recording::named("fairtree-22.05").imported();
    let tables = ["jobs", "runs", "usage"];
    let queries =
        tables.map(|table| format!("query 'SELECT account, count(*) AS n FROM {table} GROUP BY 1 ORDER BY 1'"));
    for command in queries.iter().map(String::as_str).chain(["usage", "efficiency"]) {
        let is_below = |row: &Value| ["physics", "biology", "genomics"].contains(&row["account"].as_str().unwrap());
        let expected: Vec<Value> = sandbox.rows(command).into_iter().filter(is_below).collect();
        assert!(expected.len() > 1);
        assert_eq!(sandbox.rows(&format!("{command} --account Science")), expected, "{command}");
    }
    let sum = |flags: &str| sandbox.rows(&format!("usage --by cluster --account science {flags}"));
    assert_eq!(sum(""), sum("--tree"));
}

#[test]
fn a_depth_folds_accounts_into_their_ancestors_as_sreport_sums_them() {
    let recording = Recording::named("fairtree-26.05");
    let sandbox = recording.imported();
    let sreport = psv(&std::fs::read_to_string(recording.file(recording.last(), "sreport-accounts.psv")).unwrap());
    let used = |account: &str| -> f64 {
        let mut lines = sreport.iter().filter(|line| line["Login"].is_empty() && line["TRES Name"] == "cpu");
        lines.find(|line| line["Account"] == account).unwrap()["Used"].parse().unwrap()
    };
    let rows = |flags: &str| sandbox.rows(&format!("usage --from 2026-03-20 --to 2026-04-07 {flags}"));
    for depth in 0..4 {
        let sum: f64 = rows(&format!("--depth {depth}")).iter().map(|row| number(&row["cpu_seconds"])).sum();
        assert_eq!(sum, used("root"), "each run is in one row at depth {depth}");
    }
    let top = rows("--depth 1 --by year,account");
    assert_eq!(row(&top, &[("year", "2026"), ("account", "science")])["cpu_seconds"], used("science"));
    for (flags, expected) in [
        ("--depth 2 --tree --account science", &["biology", "physics", "science"][..]),
        ("--depth 1 --account biology", &["biology"]),
    ] {
        let found = rows(flags);
        assert_eq!(found.len(), expected.len(), "{flags}");
        for account in expected {
            assert_eq!(row(&found, &[("account", account)])["cpu_seconds"], used(account), "{flags}");
        }
    }
    sandbox.run("usage --depth 1 --by user").refused(&["add account to --by"]);
    assert_eq!(sandbox.rows("usage --from now-2000weeks --to tomorrow --by qos"), sandbox.rows("usage --by qos"));
    sandbox.run("usage --month lats").refused(&["--month: 'lats' is not a month", "last"]);
}

#[test]
fn on_pbs_a_query_finds_a_groups_jobs_as_usage_does() {
    let sandbox = Sandbox::new();
    let job = |id: u32, user: &str| {
        format!(
            "03/02/2026 09:00:00;E;{id}.pbs;user={user} group=g queue=q start=1772438400 end=1772442000 Resource_List.ncpus={id}\n"
        )
    };
    sandbox.write("log", job(1, "ann") + &job(2, "bob") + &job(4, "cy"));
    sandbox
        .write("resource_group", "faculty 1 root 10\nlab 2 faculty 10\nann 3 lab 10\nbob 4 faculty 10\ncy 5 root 10\n");
    sandbox.run("import pbs log --resource-group resource_group --timezone UTC").ok();
    for table in ["runs", "usage"] {
        let rows = sandbox.rows(&format!("query 'SELECT sum(cpu_seconds) AS s FROM {table}' --account faculty"));
        assert_eq!(rows[0]["s"], 3.0 * 3600.0, "{table}");
    }
}
