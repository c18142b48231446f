//! `query`: each saved query against DuckDB's answer to the same question, and the user's own SQL.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Recording, Sandbox, assert_near, number, project, psv, row};

const RECORDINGS: [&str; 4] = ["budgets-26.05", "churn-26.05", "fairtree-26.05", "monthly-26.05"];

/// Four clusters in three time zones, with a resize, a suspension, a requeue, an outage and waiting jobs.
fn pooled() -> Sandbox {
    let sandbox = Sandbox::new();
    RECORDINGS.map(Recording::named).iter().for_each(|recording| recording.import_into(&sandbox, recording.last()));
    sandbox
}

/// The clusters as recorded (`c`), and their runs worked out afresh (`r`), in DuckDB's SQL.
fn prelude() -> String {
    let clusters = RECORDINGS.map(Recording::named).map(|recording| {
        let Recording { cluster, timezone, .. } = &recording;
        format!("('{cluster}', '{timezone}', epoch(timezone('{timezone}', timestamp '{}')))", recording.last().time)
    });
    format!(
        "with recursive c(cluster, zone, now) as (values {}),
        spans as (select *, epoch(submit) > epoch(start) as resumed, greatest(epoch(start), epoch(submit)) as t0,
            coalesce(epoch(\"end\"), now) as t1 from jobs join c using (cluster) where start is not null),
        r as (select *, t1 - t0 - suspended_seconds as s, cpus * s / 3600 as cpu_h, gpus * s / 3600 as gpu_h,
            if(resumed, null, (t0 - epoch(eligible)) / 60) as wait from spans where t1 > t0),
        a as (from 'store/current/associations/*.parquet')",
        clusters.join(", ")
    )
}

/// Each saved query with its flags, and what it should give, column by column and row by row.
const EXPECTED: [(&str, &str); 17] = [
    (
        "backfill",
        "select cluster, partition, count(*), 100 * count_if(backfilled) / count(*), sum(cpu_h),
            100 * sum(cpu_h * backfilled::int) / sum(cpu_h) from r group by 1, 2 order by 1, 2",
    ),
    ("busy-hours", "select cluster, hour(submit), count(*), avg(wait) from r where not resumed group by 1, 2 order by 1, 2"),
    (
        "failures",
        "select cluster, account, sum(cpu_h * (state = 'FAILED')::int), sum(cpu_h * (state = 'TIMEOUT')::int), 0, 0,
            sum(cpu_h) filter (state in ('FAILED', 'TIMEOUT')) as lost, 100 * lost / sum(cpu_h)
            from r group by 1, 2 having lost > 0 order by lost desc",
    ),
    (
        "find-jobs --param job=192",
        "select cluster, job_label, job_name, account, user, partition, state, epoch(submit), epoch(start),
            epoch(\"end\"), cpus, gpus from jobs where job_label similar to '192(_.*)?' order by job_id",
    ),
    (
        "gpu-hours",
        "select cluster, account, user, count(*), sum(gpu_h) as h, sum(cpu_h), max(gpus) from r
            where tres_alloc like '%gres/gpu=%' group by 1, 2, 3 order by h desc",
    ),
    (
        "idle-accounts --param days=0.5",
        ", below(cluster, top, account) as (select cluster, account, account from a where user = '' and parent <> ''
            union select cluster, top, a.account from below join a using (cluster) where a.parent = below.account)
        select cluster, top, any_value(parent), any_value(n), max(t1) as last, (any_value(c.now) - last) / 86400 as idle
            from below left join r using (cluster, account) join c using (cluster) join (select cluster, account as top,
            any_value(parent) as parent, (list(shares order by valid_from))[-1] as n from a where user = '' group by 1, 2)
            using (cluster, top) group by 1, 2 having last is null or idle >= 0.5 order by last nulls first, 1, 2",
    ),
    (
        "job-sizes",
        "select cluster, (select min(1 << p) from range(20) t(p) where 1 << p >= cpus), count(*),
            100 * count(*) / sum(count(*)) over (partition by cluster), sum(cpu_h),
            100 * sum(cpu_h) / sum(sum(cpu_h)) over (partition by cluster), median(wait) from r group by 1, 2 order by 1, 2",
    ),
    (
        // The one suspension lies within a month. The usage factors are the scenarios' own; that of rush rose to 3.
        "monthly-charges --param rate=0.03 --param gpu_rate=1.5",
        ", months as (select cluster, strftime(m, '%Y-%m') as month, epoch(timezone(zone, m)) as m0,
            epoch(timezone(zone, m + interval 1 month)) as m1
            from c, range(timestamp '2026-01-01', timestamp '2027-01-01', interval 1 month) t(m)),
        parts as (select *, least(t1, m1) - greatest(t0, m0) as wall, (wall - suspended_seconds) / 3600 as h,
            (case qos when 'free' then 0 when 'low' then 0.5 when 'high' then 2 when 'rush' then 2 else 1 end * wall
                + if(qos = 'rush', greatest(0, t1 - greatest(t0, epoch(timestamp '2026-06-06 09:01:30'))), 0)) / 3600 as charged
            from r join months using (cluster) where t0 < m1 and t1 > m0)
        select cluster, month, account, sum(cpus * h), sum(gpus * h), sum(billing * h),
            sum((0.03 * billing + 1.5 * gpus) * charged), sum(billing * charged), sum(gpus * charged) from parts group by 1, 2, 3 order by 1, 2, 3",
    ),
    // The recording's admin drained g1 on 11 June at 09:01:30, and resumed it on the 12th at 15:31:30.
    ("node-outages", "select 'tundra', 'g1', 'disk', 1, 30.5"),
    (
        "pending",
        "select cluster, account, reason, count(*) as n, max(now - epoch(submit)) / 3600 from jobs join c using (cluster)
            where state = 'PENDING' group by 1, 2, 3 order by n desc, 1, 2, 3",
    ),
    ("share-changes", "select 'tundra', epoch(timestamp '2026-06-04 09:01:30'), 'b1', '', '', '1', '3', 'root'"),
    (
        "short-jobs --param minutes=30",
        "select cluster, user, count(*), count_if(s < 1800) as n, 100 * n / count(*) from r where state <> 'RUNNING'
            group by 1, 2 having n > 0 order by n desc, 1, 2",
    ),
    (
        "time-limits",
        "select cluster, user, count(*), sum(time_limit_seconds) / 3600 as asked, sum(s) / 3600 as used,
            100 * used / asked as part, median(100 * s / time_limit_seconds) from r where state = 'COMPLETED'
            group by 1, 2 order by part, 1, 2",
    ),
    (
        "top-jobs --param top=70",
        "select cluster, split_part(job_label, '_', 1)::int as id, account, user, min(job_name), epoch(min(start)), count(*),
            sum(cpu_h) as h, sum(gpu_h) from r group by 1, 2, 3, 4 order by h desc, 1, 2 limit 70",
    ),
    (
        "top-users",
        "select cluster, user, count(*), sum(cpu_h) as h, sum(gpu_h), 100 * h / sum(h) over (partition by cluster)
            from r group by 1, 2 order by h desc limit 10",
    ),
    (
        "waiting-by-account --param hours=0.5",
        "select cluster, account, count(*), avg(wait) as mean, median(wait), quantile_cont(wait, 0.9),
            100 * count_if(wait > 30) / count(*) from r where not resumed group by 1, 2 order by round(mean, 9) desc, 1, 2",
    ),
    (
        "waiting-times",
        "select cluster, partition, qos, count(*), median(wait), quantile_cont(wait, 0.9), quantile_cont(wait, 0.99),
            max(wait) from r where not resumed group by 1, 2, 3 order by 1, 2, 3",
    ),
];

fn is_same(ours: &Value, theirs: &Value) -> bool {
    let instant = ours.as_str().and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
    match (instant.map(|time| time.timestamp() as f64).or(ours.as_f64()), theirs.as_f64()) {
        (Some(ours), Some(theirs)) => (ours - theirs).abs() < 1e-6,
        _ => ours == theirs,
    }
}

#[test]
fn each_saved_query_gives_duckdbs_answer() {
    let sandbox = pooled();
    let cells = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Vec<_>>();
    for (query, sql) in EXPECTED {
        let (ours, theirs) = (sandbox.rows(&format!("query {query}")), sandbox.duckdb(&format!("{} {sql}", prelude())));
        assert!(!theirs.is_empty() && ours.len() == theirs.len(), "{query}: {ours:?}\n{theirs:?}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let (a, b) = (cells(ours), cells(theirs));
            assert!(a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| is_same(a, b)), "{query}: {ours} != {b:?}");
        }
    }
}

#[test]
fn every_file_of_queries_is_listed_with_a_line_and_tested() {
    let listed = Sandbox::new().rows("query --list");
    assert!(listed.iter().all(|row| row["description"] != ""));
    let names: BTreeSet<&str> = listed.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, EXPECTED.iter().map(|(query, _)| query.split(' ').next().unwrap()).collect());
    let files = project("queries").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let files: Vec<String> = files.collect();
    assert_eq!(names, files.iter().filter_map(|file| file.strip_suffix(".sql")).collect());
}

#[test]
fn runs_are_clipped_and_filtered_as_usage_does_it() {
    // Each window cuts through a run: one that is suspended at that moment, and one that was resized.
    let cases = [
        ("fairtree-26.05", "--from 2026-03-29 --to 2026-04-01T12:00"),
        ("fairtree-26.05", "--month 2026-04 --account ROBOTICS,cfd --partition batch"),
        ("churn-26.05", "--from 2026-06-01T02:00 --to 2026-06-01T05:00"),
    ];
    for (recording, flags) in cases {
        let sandbox = Recording::named(recording).imported();
        let expected = sandbox.rows(&format!("usage --by user {flags}"));
        for (table, runs) in [("runs", "count(*)"), ("usage", "sum(runs)")] {
            let sums = format!("{runs} AS n, sum(cpu_seconds) AS cpu, sum(gpu_seconds) AS gpu");
            let ours = sandbox.rows(&format!("query 'SELECT user, {sums} FROM {table} GROUP BY user' {flags}"));
            assert!(!ours.is_empty() && ours.len() == expected.len());
            for theirs in &expected {
                let ours = row(&ours, &[("user", theirs["user"].as_str().unwrap())]);
                assert_near(&ours["cpu"], number(&theirs["cpu_seconds"]), 0.0);
                assert_near(&ours["gpu"], number(&theirs["gpu_seconds"]), 0.0);
                assert!(table == "usage" || ours["n"] == theirs["runs"]);
            }
        }
    }
}

#[test]
fn times_are_read_and_written_in_the_clusters_zone() {
    let recording = Recording::named("fairtree-26.05");
    let sandbox = recording.imported();
    let sacct = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let starts = sacct.iter().filter(|job| job["Start"].starts_with("2026-03-29")).map(|job| job["Start"].as_str());
    let mut starts: Vec<&str> = starts.collect();
    starts.sort();
    let sql = "SELECT start, strftime(start, '%FT%T') AS text FROM jobs
        WHERE start >= '2026-03-29' AND start < '2026-03-30 00:00' ORDER BY start";
    let rows = sandbox.rows(&format!("query \"{sql}\""));
    assert_eq!(rows.iter().map(|row| row["text"].as_str().unwrap()).collect::<Vec<_>>(), starts);
    assert_eq!(rows.last().unwrap()["start"], format!("{}+02:00", starts.last().unwrap()));
    sandbox.run("query 'SELECT CAST(start AS DATE) FROM jobs'").ok().notes(&["day in UTC"]);
}

#[test]
fn sql_sees_every_table_of_every_cluster_unless_one_is_chosen() {
    let sandbox = pooled();
    for table in ["jobs", "associations", "qos", "events", "reservations", "changes", "rollups"] {
        let expected = sandbox.duckdb(&format!("select count(*) as n from 'store/current/{table}/**/*.parquet'"));
        assert_eq!(sandbox.rows(&format!("query 'SELECT count(*) AS n FROM {table}'")), expected, "{table}");
        let columns = sandbox.rows(&format!("query --tables {table}"));
        assert_eq!(columns[0], json!({"column": "cluster", "type": "str"}));
    }
    assert_eq!(sandbox.rows("query 'select distinct cluster from JOBS' --cluster elbe"), [json!({"cluster": "elbe"})]);
    assert_eq!(sandbox.rows("query 'SELECT id FROM reservations' --cluster elbe"), [] as [Value; 0]);
    sandbox.run("query top-users").ok().says(&["cluster", "On elbe from"]).notes(&["times are in UTC"]);
}

#[test]
fn sql_that_trips_polars_gives_duckdbs_answer_all_the_same() {
    let sandbox = Recording::named("churn-26.05").imported();
    let queries = [
        "SELECT account, user, partition, cluster, backfilled FROM jobs ORDER BY job_id, submit, cluster",
        "SELECT count(*) AS n FROM (SELECT cpus FROM jobs UNION ALL SELECT gpus FROM jobs) AS t",
        "SELECT count(*) AS n FROM (SELECT * FROM jobs LIMIT 5) AS t",
        "WITH usage AS (SELECT qos, count(*) AS n FROM jobs GROUP BY qos) SELECT * FROM usage ORDER BY n;",
        "SELECT sum(CASE WHEN \"end\" IS NULL THEN CASE WHEN cpus > 1 THEN 1 END ELSE 0 END) AS n, 'it''s' AS s FROM jobs",
    ];
    for sql in queries {
        sandbox.write("mine.sql", format!("\u{feff}-- Mine\r\n{}", sql.replace("\"end\"", "end")));
        assert_eq!(sandbox.rows("query mine.sql"), sandbox.duckdb(sql.trim_end_matches(';')), "{sql}");
    }
}

#[test]
fn parameters_stay_values() {
    let sandbox = Recording::named("churn-26.05").imported();
    let name = "x' OR '1'='1 -- \"; $1 \\";
    let quoted = shlex::try_quote(name).unwrap();
    assert_eq!(sandbox.rows(&format!("query find-jobs --param job={quoted}")), [] as [Value; 0]);
    assert_eq!(
        sandbox.rows(&format!("query 'SELECT * FROM params' -p a={quoted} -p b=007")),
        [json!({"a": name, "b": "007"})]
    );
    sandbox.write(
        "wide.sql",
        "-- param cpus = 8: at least\nSELECT count(*) AS n FROM jobs CROSS JOIN params WHERE jobs.cpus >= params.cpus",
    );
    assert_eq!(
        sandbox.rows("query wide.sql -p cpus=16"),
        sandbox.duckdb("select count(*) as n from jobs where cpus >= 16")
    );
    sandbox.run("query top-users --param 'top=1 OR 1=1'").refused(&["top", "is not a number"]);
    sandbox.run("query top-users --param tpo=1").refused(&["no parameter 'tpo'", "it has top"]);
    sandbox.run("query find-jobs").refused(&["--param job=... is needed"]);
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let sandbox = Recording::named("churn-26.05").imported();
    let before = sandbox.store_content();
    sandbox.write("bad.sql", "-- Mine\n-- param rate = cheap: what\nSELECT 1");
    let mistakes: [(&str, &[&str]); 9] = [
        ("top-user", &["unknown saved query", "top-users"]),
        ("no/such.sql", &["cannot read no/such.sql"]),
        ("bad.sql", &["bad.sql, line 2"]),
        ("'SELECT nope FROM jobs'", &["nope", "--tables"]),
        ("'SELECT * FROM job'", &["'job' was not found"]),
        ("'SELECT *\nFROM jobs WHERE )'", &["Line: 2"]),
        ("'DELETE FROM jobs'", &["only a SELECT"]),
        ("''", &["only a SELECT"]),
        ("gpu-hours --user u99", &["unknown user 'u99'"]),
    ];
    mistakes.iter().for_each(|(query, words)| drop(sandbox.run(&format!("query {query}")).refused(words)));
    assert_eq!(sandbox.store_content(), before);
}

#[test]
fn only_the_manifests_files_are_read_and_only_if_they_are_whole() {
    let sandbox = Recording::named("churn-26.05").imported();
    let expected = sandbox.duckdb("select count(*) as n from jobs");
    let store = "odd [1] a=b*";
    std::fs::rename(sandbox.path("store"), sandbox.path(store)).unwrap();
    let month = sandbox.path(store).join("current/jobs/submit_month=2026-06");
    let file = month.read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::copy(&file, month.join("stray.parquet")).unwrap();
    let count = format!("query 'SELECT count(*) AS n FROM jobs' --store '{store}'");
    assert_eq!(sandbox.rows(&count), expected);
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    sandbox.run(&count).refused(&["checksum", "sfair check"]);
}

#[test]
fn sql_beyond_the_limits_is_refused_and_sql_within_them_runs() {
    let sandbox = Recording::named("churn-26.05").imported();
    let chain = |terms: usize, joint: &str, term: &dyn Fn(usize) -> String| {
        (0..terms).map(term).collect::<Vec<_>>().join(joint)
    };
    let ors = |terms| chain(terms, " OR ", &|id| format!("job_id = {id}"));
    let count = |condition: String| format!("SELECT count(*) AS n FROM jobs WHERE {condition}");
    let within = [
        count(ors(190)),
        count(format!("job_id IN ({})", chain(20_000, ", ", &|id| id.to_string()))),
        format!("SELECT max({}) AS n FROM jobs", chain(190, " + ", &|_| "cpus".into())),
    ];
    for sql in within {
        sandbox.write("long.sql", &sql);
        let expected = if sql.contains(" IN ") { count("true".into()) } else { sql };
        assert_eq!(sandbox.rows("query long.sql"), sandbox.duckdb(&expected));
    }
    let beyond = [
        (count(ors(600)), "200 terms in one expression"),
        (count(chain(4, " OR ", &|_| format!("({})", ors(150)))), "300 ANDs and ORs"),
        (format!("SELECT {}", chain(5000, "+", &|_| "CASE WHEN true THEN 1 END".into())), "200 terms"),
        (format!("SELECT CASE 1 {} END", chain(600, " ", &|id| format!("WHEN {id} THEN 1"))), "500 WHENs"),
        (format!("SELECT {}1", "(".repeat(100_000)), "200 terms"),
        (format!("SELECT {} FROM jobs", chain(6000, ",", &|_| "cpus".into())), "5000 names"),
        (chain(60, " UNION ", &|_| "SELECT 1, 2".into()), "50 SELECTs"),
        (format!("SELECT '{}'", "x".repeat(2 << 20)), "1 MiB"),
        (format!("SELECT {} FROM jobs", "x".repeat(100_000)), "--tables"),
    ];
    for (sql, cause) in beyond {
        sandbox.write("long.sql", sql);
        assert!(sandbox.run("query long.sql").refused(&["long.sql", cause]).stderr.len() < 2000);
    }
}

/// Job 7 of ann began on 2 March with 64 CPUs and a limit of one day, and has no end. The data runs to 14 March.
fn with_a_lost_end() -> Sandbox {
    let sandbox = Sandbox::new();
    let jobs = "JobID|Account|User|State|Submit|Start|End|NCPUS|Timelimit
7|phys|ann|RUNNING|2026-03-02T08:00:00|2026-03-02T08:00:00|Unknown|64|1-00:00:00
8|chem|bob|RUNNING|2026-03-13T22:00:00|2026-03-13T22:00:00|Unknown|1|1-00:00:00";
    sandbox.write("jobs", jobs);
    sandbox.run("import sacct jobs --cluster c --timezone UTC --as-of 2026-03-14").ok();
    sandbox
}

#[test]
fn a_run_whose_end_was_lost_counts_up_to_its_limit_everywhere() {
    let sandbox = with_a_lost_end();
    // One day, and the 30 seconds of KillWait.
    let (seconds, note) = (86_430.0, "job 7 is still open past the time limit");
    let sql = "query 'SELECT seconds, counted_end, is_runaway FROM runs ORDER BY job_id' --format json";
    let expected = [
        json!({"seconds": seconds, "counted_end": "2026-03-03T08:00:30+00:00", "is_runaway": true}),
        json!({"seconds": 7200.0, "counted_end": "2026-03-14T00:00:00+00:00", "is_runaway": false}),
    ];
    assert_eq!(sandbox.run(sql).ok().notes(&[note]).rows(), expected);
    for query in ["top-users", "top-jobs", "monthly-charges --account phys"] {
        assert_near(&sandbox.rows(&format!("query {query}"))[0]["cpu_hours"], 64.0 * seconds / 3600.0, 1e-9);
    }
    let idle = sandbox.rows("query idle-accounts --param days=10");
    assert_eq!((idle.len(), &idle[0]["last_run"]), (1, &expected[0]["counted_end"]));

    let job = sandbox.run("explain --job 7 --format json").ok().json();
    assert_near(&job["charged"], 64.0 * seconds, 1e-6);
    insta::assert_snapshot!("lost_end", job["text"].as_str().unwrap());
    sandbox.run("me --user ann").ok().says(&["0 running", "The end of job 7 was never recorded"]);
    let other = sandbox.run("me --user bob").ok().says(&["1 running"]);
    assert!(!(other.stdout + &other.stderr).contains("job 7"));

    sandbox.run("report --out report").ok();
    assert!(sandbox.read("report/index.html").contains(note));
    assert!(sandbox.read("report/accounts/phys.html").contains("The end of job 7 was never recorded"));
    let accounts: Vec<Value> = serde_json::from_str(&sandbox.read("report/data/accounts.json")).unwrap();
    assert_near(&row(&accounts, &[("account", "phys")])["cpu_seconds"], 64.0 * seconds, 0.0);
}

#[test]
fn a_store_without_jobs_gives_no_error_of_polars() {
    let (sandbox, recording) = (Sandbox::new(), Recording::named("churn-26.05"));
    sandbox.write("jobs.json", "{\"jobs\": []}");
    sandbox.run("import sacct jobs.json").ok();
    sandbox.run("query top-users").refused(&["no jobs yet"]);
    let sql = recording.sql(recording.last());
    let kept = sql.split(";\n").filter(|statement| !statement.contains("INSERT INTO `tundra_job_table`"));
    sandbox.write("tree.sql", kept.collect::<Vec<_>>().join(";\n"));
    sandbox.run(&format!("import dump tree.sql {}", recording.flags(recording.last()))).ok();
    for query in ["top-users", "monthly-charges", "pending", "waiting-times --account a --tree"] {
        assert_eq!(sandbox.rows(&format!("query {query}")), [] as [Value; 0]);
    }
}
