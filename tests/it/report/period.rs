//! The report on a period, against DuckDB and `sreport`; and the workbook for people.

use calamine::{Data, Reader};
use serde_json::Value;

use super::data;
use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

/// What DuckDB makes of the runs from `from` to `to` in Berlin, by `key`. It knows nothing of suspensions.
fn expected(sandbox: &Sandbox, from: &str, to: &str, key: &str) -> Vec<Value> {
    sandbox.duckdb(&format!(
        "with ends as (select epoch(timezone('Europe/Berlin', timestamp '{from}')) as a, epoch(timezone('Europe/Berlin', timestamp '{to}')) as b),
              parts as (select *, least(coalesce(epoch(\"end\"), b), b) - greatest(epoch(start), a) as s,
                        case when epoch(start) >= a then epoch(start) - epoch(coalesce(eligible, submit)) end as wait
                        from jobs, ends where start is not null)
         select {key} as name, count(*) as runs, count(distinct \"user\") as users, sum(cpus * s) as cpu_seconds,
                sum(coalesce(gpus, 0) * s) as gpu_seconds, quantile_disc(wait, 0.5) as median_wait_seconds,
                quantile_disc(wait, 0.9) as p90_wait_seconds
         from parts where s > 0 group by all"
    ))
}

#[track_caller]
fn assert_same(ours: &Value, expected: &Value) {
    for column in ["runs", "users", "cpu_seconds", "gpu_seconds", "median_wait_seconds", "p90_wait_seconds"] {
        assert_eq!(ours[column].as_f64(), expected[column].as_f64(), "{column} of {ours}");
    }
}

#[test]
fn a_period_and_the_one_before_are_what_duckdb_makes_of_them() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    sandbox.run("report --out report --from 2026-03-26 --to 2026-03-31").ok();
    let [now, before] = [("2026-03-26", "2026-03-31"), ("2026-03-21", "2026-03-26")];
    let summary = data(&sandbox, "period");
    assert_same(&summary[0], &expected(&sandbox, now.0, now.1, "1")[0]);
    assert_same(&summary[1], &expected(&sandbox, before.0, before.1, "1")[0]);
    // 160 CPUs for five days, less the hour that the clocks skip.
    assert_near(
        &summary[0]["cpu_utilisation_percent"],
        100.0 * number(&summary[0]["cpu_seconds"]) / (160.0 * 119.0 * 3600.0),
        1e-9,
    );
    assert!(summary[0]["cpu_efficiency_percent"].is_null(), "no run was measured");
    let days = data(&sandbox, "period_over_time");
    assert_eq!(days.len(), 5);
    assert_same(&days[3], &expected(&sandbox, "2026-03-29", "2026-03-30", "1")[0]);

    let (partitions, earlier) =
        (data(&sandbox, "period_partitions"), expected(&sandbox, before.0, before.1, "partition"));
    for one in expected(&sandbox, now.0, now.1, "partition") {
        let name = one["name"].as_str().unwrap();
        let (ours, earlier) = (row(&partitions, &[("partition", name)]), row(&earlier, &[("name", name)]));
        assert_same(ours, &one);
        assert_near(
            &ours["cpu_change_percent"],
            100.0 * (number(&one["cpu_seconds"]) / number(&earlier["cpu_seconds"]) - 1.0),
            1e-9,
        );
    }
    let gpu = row(&partitions, &[("partition", "gpu")]);
    assert_near(&gpu["gpu_utilisation_percent"], 100.0 * number(&gpu["gpu_seconds"]) / (4.0 * 119.0 * 3600.0), 1e-9);
    let middling = expected(&sandbox, now.0, now.1, "(cpus between 5 and 16)::text");
    assert_same(row(&data(&sandbox, "period_sizes"), &[("size", "5 to 16 CPUs")]), row(&middling, &[("name", "true")]));
    let science = expected(&sandbox, now.0, now.1, "(account in ('science', 'physics', 'biology', 'genomics'))::text");
    assert_same(row(&data(&sandbox, "period_accounts"), &[("account", "science")]), row(&science, &[("name", "true")]));
}

#[test]
fn accounts_down_to_a_depth_equal_sreport_and_the_workbook_has_them_in_hours() {
    let recording = Recording::named("fairtree-26.05");
    let sandbox = recording.imported();
    sandbox.run("report --out report --from 2026-03-20 --to 2026-04-07 --depth 2 --by week").ok();
    let sreport = psv(&std::fs::read_to_string(recording.file(recording.last(), "sreport-accounts.psv")).unwrap());
    let used = |account: &str| -> f64 {
        let mut lines = sreport.iter().filter(|line| line["Login"].is_empty() && line["TRES Name"] == "cpu");
        lines.find(|line| line["Account"] == account).unwrap()["Used"].parse().unwrap()
    };
    let accounts = data(&sandbox, "period_accounts");
    assert_eq!(accounts.len(), 7);
    for ours in &accounts {
        assert_eq!(ours["cpu_seconds"], used(ours["account"].as_str().unwrap()));
        assert!(ours["cpu_change_percent"].is_null(), "the store has nothing on the period before");
    }
    assert_eq!(data(&sandbox, "period_over_time").len(), 4);

    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(sandbox.path("report/data/readable.xlsx")).unwrap();
    let sheet = workbook.worksheet_range("Period accounts").unwrap();
    assert_eq!(sheet[(0, 2)], Data::String("CPU-hours".into()));
    assert_eq!(sheet[(1, 2)], Data::Float(used(&sheet[(1, 0)].to_string()) / 3600.0));
    let Data::DateTime(from) = workbook.worksheet_range("Period").unwrap()[(1, 0)] else { panic!("a date as text") };
    assert_eq!(from.as_datetime().unwrap().to_string(), "2026-03-20 00:00:00");
}

#[test]
fn a_month_closes_before_its_reset_and_a_period_without_jobs_is_refused() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run("report --out report --month 2026-02").ok();
    assert!(sandbox.read("report/index.html").contains("As of 28 February 2026 23:59"));
    assert!(data(&sandbox, "budgets").iter().any(|row| number(&row["slurm_counter_hours"]) > 1000.0));
    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(sandbox.path("report/data/readable.xlsx")).unwrap();
    for (name, sheet) in workbook.worksheets() {
        assert!(sheet.rows().next().unwrap().iter().all(|cell| !cell.to_string().is_empty()), "{name}");
    }
    sandbox.run("report --out report --month 2025-01").refused(&["outside the stored jobs of elbe"]);
    sandbox.run("report --out report --month 2026-04").refused(&["outside the stored jobs of elbe"]);
    sandbox.run("report --out report --month 2026-02 --at 2026-02-25").refused(&["leave out --at"]);
}

#[test]
fn the_nightly_report_has_twelve_months_against_the_twelve_before() {
    let sandbox = Sandbox::new();
    // One job on the 1st of each month from January 2024 to March 2026, of one more CPU each time.
    let job = |n: i32| {
        let day = format!("{}-{:02}-01", 2024 + n / 12, 1 + n % 12);
        format!("{}|phys|ann|COMPLETED|{day}T00:00:00|{day}T01:00:00|{day}T02:00:00|{}\n", n + 1, n + 1)
    };
    sandbox.write(
        "jobs",
        format!("JobID|Account|User|State|Submit|Start|End|NCPUS\n{}", (0..27).map(job).collect::<String>()),
    );
    sandbox.run("import sacct jobs").ok();
    sandbox.run("nightly --no-pull --out out").ok();
    let page = sandbox.read("out/latest/period.html");
    // 16 + ... + 27, against 4 + ... + 15.
    assert!(page.contains("258 CPU-hours from 1 April 2025") && page.contains("126.3% more"), "{page}");
    assert_eq!(sandbox.read("out/latest/data/period_over_time.csv").lines().count(), 13);
}

#[test]
fn a_periods_efficiency_is_that_of_the_command() {
    let sandbox = crate::steps::imported("dump", &crate::steps::recorded("slurm_acct_db.sql.gz"));
    sandbox.run("report --out report").ok();
    let (ours, expected) = (data(&sandbox, "period_partitions"), sandbox.rows("efficiency --by partition"));
    assert!(!expected.is_empty());
    for one in &expected {
        let ours = row(&ours, &[("partition", one["partition"].as_str().unwrap())]);
        for kind in ["cpu_efficiency", "memory_efficiency"] {
            assert_near(&ours[format!("{kind}_percent")], 100.0 * number(&one[kind]), 1e-9);
        }
    }
}
