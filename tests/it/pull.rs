//! `pull` against real servers.

use std::net::TcpListener;

mod old_database;
mod silence;

use crate::shares::assert_equals_snapshot;
use crate::support::{Database, Lab, Ran, Recording, Sandbox, Server, gunzip, project, row};

fn pull(sandbox: &Sandbox, url: &str, flags: &str) -> Ran {
    sandbox.run(&format!("pull --db '{url}' {flags}"))
}

/// Every table as an outside reader sees it. Deleting an association wipes `is_default`, which only an earlier pull knows.
pub fn tables(sandbox: &Sandbox) -> Vec<serde_json::Value> {
    tables_without(sandbox, &[])
}

pub fn tables_without(sandbox: &Sandbox, columns: &[&str]) -> Vec<serde_json::Value> {
    let left_out = [&["is_default"], columns].concat().join("', '");
    let names = ["jobs", "associations", "qos", "events", "changes", "rollups"];
    let digest = |name| {
        format!(
            "select '{name}' as name, count(*) as n, sum(hash(t))::text as digest from (select columns(lambda c: c not in ('{left_out}')) from read_parquet('store/current/{name}/**/*.parquet')) t"
        )
    };
    sandbox.duckdb(&format!("from ({}) order by name", names.map(digest).join(" union all ")))
}

fn pulled(url: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    pull(&sandbox, url, flags).ok();
    sandbox
}

#[test]
fn a_pull_with_only_select_rights_gives_the_store_that_the_dump_gives() {
    for recording in [
        "churn-22.05",
        "fairtree-23.11",
        "budgets-26.05",
        "storm-22.05",
        "busy-22.05",
        "busy-age-22.05",
        "busy-shares-22.05",
    ]
    .map(Recording::named)
    {
        let database = Database::of(&recording, recording.last());
        let sandbox = pulled(&database.reader_url(""), &recording.flags(recording.last()));
        assert_eq!(tables(&sandbox), tables(&recording.imported()));
        assert_eq!(
            sandbox.all_runs().len().to_string(),
            database.sql(&format!("select count(*) from {}_job_table", recording.cluster))
        );
        assert!(sandbox.store_content().iter().all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("s3cr3t")));
    }
}

#[test]
fn a_second_pull_equals_a_full_one() {
    for recording in ["churn-22.05", "fairtree-26.05", "monthly-26.05"].map(Recording::named) {
        let (first, last) = (recording.dumped().next().unwrap(), recording.last());
        let database = Database::of(&recording, first);
        let sandbox = pulled(&database.url(), &recording.flags(first));
        sandbox.write("sfair.toml", recording.config());
        database.sql(&recording.sql(last));
        pull(&sandbox, &database.url(), &recording.flags(last)).ok();
        assert_eq!(tables(&sandbox), tables(&recording.imported()));
        recording.snapshots.iter().for_each(|snapshot| assert_equals_snapshot(&sandbox, &recording, snapshot));
    }
}

#[test]
fn a_nightly_pull_does_not_scan_the_job_table() {
    let (recording, server) = (Recording::named("fairtree-22.05"), Server::start());
    let database = server.database();
    database.sql(&recording.sql(recording.last()));
    database.add_jobs("alpine", 10_000, 20_000, 1_760_000_000);
    let sandbox = pulled(&database.url(), "");
    database.add_jobs("alpine", 40_000, 100, 1_775_600_000);
    database.sql("analyze table alpine_job_table; set global userstat = 1");
    let summary = sandbox.rows(&format!("pull --db '{}'", database.url()));
    let read: u64 = database
        .sql("select rows_read from information_schema.table_statistics where table_name = 'alpine_job_table'")
        .parse()
        .unwrap();
    assert!(summary[0]["runs_added"] == 100 && read < 1000, "{read} rows were read for {summary:?}");
}

#[test]
fn quiet_changes_are_found_and_purged_rows_stay() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    // Enough newer rows that the recorded ones are not read again for their keys alone.
    database.add_jobs("alpine", 1000, 600, 1_775_500_000);
    let sandbox = pulled(&database.url(), "");
    // A runaway fix, a rename and `sacctmgr modify job`, as slurmdbd makes them: none sets a job's mod_time.
    database.sql(
        "update alpine_job_table set state = 3, time_end = greatest(time_start, time_eligible, time_submit) where time_end = 0;
         update alpine_assoc_table set user = 'renamed' where user = 'u01';
         update alpine_job_table set wckey = 'late' where id_job = 7;
         insert into txn_table (timestamp, action, name, actor, cluster)
             select 1775556001, 1476, concat('job_db_inx=', job_db_inx), 'root', 'alpine' from alpine_job_table where id_job = 7",
    );
    pull(&sandbox, &database.url(), "").ok();
    let expected = pulled(&database.url(), "").all_runs();
    assert_eq!(sandbox.all_runs(), expected);
    assert!(
        expected.iter().any(|run| run["wckey"] == "late")
            && expected.iter().all(|run| run["user"] != "u01" && !run["end"].is_null())
    );

    let before = tables(&sandbox);
    database.sql("delete from alpine_job_table where id_job < 200; delete from alpine_suspend_table; delete from txn_table;
                  delete from alpine_assoc_usage_hour_table where time_start < 1775000000; delete from alpine_usage_hour_table where time_start < 1775000000");
    for flags in ["", "--full"] {
        pull(&sandbox, &database.url(), flags).ok();
        assert_eq!(tables(&sandbox), before);
    }
    database.sql("update alpine_job_table set job_name = 'by hand' where id_job = 210");
    pull(&sandbox, &database.url(), "--full").ok();
    assert_eq!(sandbox.duckdb("select job_name from jobs where job_id = 210")[0]["job_name"], "by hand");
    sandbox.run("check").ok();
}

#[test]
fn a_full_pull_keeps_unchanged_files_and_finds_a_change_in_any_column() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    database.add_jobs("alpine", 10_000, 70_000, 1_760_000_000);
    database.sql(
        "update alpine_job_table set id_array_job = id_job, id_array_task = 1, het_job_id = id_job, het_job_offset = 1
         where id_job >= 10000;
         update alpine_assoc_table set creation_time = 1700000000",
    );
    let flags = recording.flags(recording.last());
    let sandbox = pulled(&database.url(), &flags);
    let files = || sandbox.duckdb("from glob('store/current/jobs/**/*.parquet') order by 1");
    let before = files();
    pull(&sandbox, &database.url(), &format!("{flags} --full")).ok();
    assert_eq!(files(), before);

    let numbers = "id_assoc id_qos id_resv id_user id_group array_task_pending het_job_id het_job_offset state
        state_reason_prev exit_code priority timelimit cpus_req time_eligible time_start time_end time_suspended
        array_max_tasks";
    let texts = "account `partition` job_name nodelist wckey tres_alloc tres_req constraints";
    let numbers = numbers.split_whitespace().map(|column| format!("{column} = {column} + 1"));
    let texts = texts.split_whitespace().map(|column| format!("{column} = '1=77'"));
    let others = [
        "job_db_inx = 900000",
        "flags = flags ^ 8",
        "id_array_job = 0",
        "id_array_task = 4294967294",
        "submit_line = 'sbatch -H'",
    ]
    .map(String::from);
    for (change, id) in numbers.chain(texts).chain(others).zip((10_000..).step_by(2100)) {
        database.sql(&format!("update alpine_job_table set {change} where id_job = {id}"));
    }
    pull(&sandbox, &database.url(), &format!("{flags} --full")).ok();
    assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &flags)));
    sandbox.run("check").ok();
}

#[test]
fn a_run_that_is_purged_before_it_is_seen_to_end_is_not_charged_for_ever() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    let sandbox = pulled(&database.url(), &recording.flags(recording.last()));
    let before = sandbox.rows("usage --by cluster");
    database.sql("delete from alpine_job_table where time_end = 0");
    pull(&sandbox, &database.url(), "").ok().notes(&["left the database", "VANISHED"]);
    assert_eq!(sandbox.rows("usage --by cluster"), before);
}

#[test]
fn one_database_serves_several_clusters_each_with_its_own_settings() {
    let (churn, monthly) = (Recording::named("churn-26.05"), Recording::named("monthly-26.05"));
    let (database, other) = (Database::of(&churn, churn.last()), Database::of(&monthly, monthly.last()));
    for table in other.sql("show tables like 'elbe%'").lines() {
        database.sql(&format!("rename table {}.{table} to `{}`", other.name, table.replace("elbe", "2024-b_x")));
    }
    database.sql(&format!(
        "update {0}.cluster_table set name = '2024-b_x'; insert into cluster_table select * from {0}.cluster_table",
        other.name
    ));
    let sandbox = Sandbox::new();
    sandbox.write(
        "b.conf",
        std::fs::read_to_string(monthly.folder.join("slurm.conf")).unwrap().replace("=elbe", "=2024-B_x"),
    );
    sandbox.write("password", "s3cr3t!\n");
    let config = format!(
        "[database.main]\nurl = '{}'\npassword_file = 'password'\ntimezone = 'UTC'\n{}slurm_conf = '{}/slurm.conf'\n\
         [cluster.2024-b_x]\nslurm_conf = 'b.conf'\ntimezone = 'Europe/Berlin'",
        database.reader_url("").replace(":s3cr3t!", ""),
        churn.config(),
        churn.folder.display()
    );
    sandbox.write("sfair.toml", config);
    assert_eq!(sandbox.rows("pull --cluster tundra").len(), 1);
    assert_eq!(sandbox.rows("pull").len(), 2);
    assert_equals_snapshot(&sandbox, &churn, churn.last());
    assert_equals_snapshot(&sandbox, &Recording { cluster: "2024-b_x".into(), ..monthly.clone() }, monthly.last());
    sandbox.run("shares").refused(&["2024-b_x, tundra", "--cluster"]);
    row(&sandbox.rows("usage --by cluster"), &[("cluster", "2024-b_x")]);

    let dump = Ran::from(database.server.client("mariadb-dump").arg(&database.name).output().unwrap()).ok();
    let dumped = Sandbox::new();
    dumped.write("dump.sql", dump.stdout);
    dumped.run("import dump dump.sql").ok();
    assert_eq!(dumped.all_runs(), sandbox.all_runs());
}

#[test]
fn the_schema_of_20_11_is_read_and_followed_through_an_upgrade() {
    const FROM_SUBMIT_LINE: [&str; 2] = ["submit_options", "array_throttle"];
    let recording = Recording::named("churn-22.05");
    let database = Database::of(&recording, recording.last());
    let rename = |from: &str, to: &str| {
        ["hour", "day", "month"]
            .map(|grain| format!("alter table tundra_usage_{grain}_table rename column {from} to {to};"))
            .concat()
    };
    database.sql(&format!(
        "{} alter table qos_table drop limit_factor;
         alter table tundra_job_table drop container, drop submit_line, drop script_hash_inx, drop env_hash_inx, add track_steps tinyint not null default 0",
        rename("plan_secs", "resv_secs")
    ));
    let flags = recording.flags(recording.last());
    let sandbox = pulled(&database.url(), &flags);
    assert_eq!(tables_without(&sandbox, &FROM_SUBMIT_LINE), tables_without(&recording.imported(), &FROM_SUBMIT_LINE));
    database.sql(&format!(
        "{} alter table qos_table add limit_factor double; alter table tundra_job_table drop track_steps, add sluid bigint unsigned not null default 0;
         alter table tundra_assoc_table drop lft, drop rgt, add lineage text; alter table tundra_resv_table add time_force bigint unsigned not null default 0",
        rename("resv_secs", "plan_secs")
    ));
    // From 24.11 keys are SLUIDs, which can exceed the signed range.
    database.add_jobs("tundra", 9000, 3, 1_780_300_000);
    database.sql("update tundra_job_table set job_db_inx = job_db_inx + (2395 << 52) where id_job >= 9000");
    assert_eq!(sandbox.rows(&format!("pull --db '{}' {flags}", database.url()))[0]["runs_added"], 3);
    assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &flags)));
}

#[test]
fn a_database_that_slurmdbd_has_upgraded_is_followed() {
    let recording = Recording::named("churn-22.05");
    let (first, last) = (recording.dumped().next().unwrap(), recording.last());
    let upgraded = gunzip(&project("tests/data/upgraded/churn-22.05-to-26.05.sql.gz"));
    for before in [first, last] {
        let database = Database::of(&recording, before);
        let sandbox = pulled(&database.url(), &recording.flags(before));
        sandbox.write("sfair.toml", recording.config());
        database.sql(&upgraded);
        pull(&sandbox, &database.url(), &recording.flags(last)).ok();
        assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &recording.flags(last))));
        recording.snapshots.iter().for_each(|snapshot| assert_equals_snapshot(&sandbox, &recording, snapshot));
    }
}

#[test]
fn what_a_job_asked_for_is_stored_but_its_command_line_is_not() {
    let recording = Recording::named("busy-22.05");
    let database = Database::of(&recording, recording.last());
    database.sql(
        "alter table delta_job_table add qos_req text;
         update delta_job_table set qos_req = 'high,normal', constraints = 'ib&amd',
             submit_line = 'sbatch --export=KEY=s3cr3t -H -d afterok:1 job.sh -w s3cr3t' where id_job = 2",
    );
    let sandbox = pulled(&database.url(), &recording.flags(recording.last()));
    assert_eq!(
        sandbox.duckdb("select qos_req, constraints, submit_options from jobs where job_id = 2"),
        [
            serde_json::json!({"qos_req": "high,normal", "constraints": "ib&amd", "submit_options": "dependency=afterok:1 hold"})
        ]
    );
    let conditions = [
        ("submit_options like '%nice=500%'", "submit_line like '%--nice=500%'"),
        ("submit_options like '%cpus-per-task=32%'", "submit_line like '% -c 32%'"),
        ("array_throttle = 4", "submit_line like '%--array=%\\%4'"),
    ];
    for (ours, theirs) in conditions {
        let expected = database.sql(&format!("select count(*) from delta_job_table where {theirs}"));
        assert_eq!(sandbox.duckdb(&format!("select count(*) n from jobs where {ours}"))[0]["n"].to_string(), expected);
        assert_ne!(expected, "0", "{theirs}");
    }
    assert!(!format!("{:?}", sandbox.all_runs()).contains("s3cr3t"));
}

fn assert_tls_works(database: &Database) {
    let (url, sandbox) = (database.reader_url("require ssl"), Sandbox::new());
    pull(&sandbox, &url, "").refused(&["refused", "--tls"]);
    pull(&sandbox, &url, "--tls").refused(&["certificate", "--tls-ca"]);
    pull(&sandbox, &url, &format!("--tls-ca {}/ca.pem", database.server.folder.display())).ok();
}

#[test]
fn tls_is_used_on_request_and_the_certificate_is_verified() {
    let recording = Recording::named("monthly-22.05");
    assert_tls_works(&Database::of(&recording, recording.last()));
}

#[test]
fn an_ed25519_login_and_a_time_limit_on_statements_do_not_stop_a_pull() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    database.add_jobs("alpine", 10_000, 20_000, 1_760_000_000);
    let url = database.reader_url("");

    let login = "identified via ed25519 using password('s3cr3t!')";
    database.sql(&format!(
        "install soname 'auth_ed25519';
         alter user {0}@localhost {login}, {0}@'127.0.0.1' {login} with max_statement_time 0.01",
        database.name
    ));
    assert_eq!(
        pulled(&url, "--timezone UTC").all_runs().len().to_string(),
        database.sql("select count(*) from alpine_job_table")
    );
    pull(&Sandbox::new(), &url.replace("s3cr3t", "wrong"), "").refused(&["refused", "password"]);
}

#[test]
fn mysql_is_pulled_with_its_default_authentication_and_with_tls() {
    let Some(server) = Server::mysql() else { return };
    let recording = Recording::named("churn-26.05");
    let (first, last) = (recording.dumped().next().unwrap(), recording.last());
    // MySQL wants a text column's default in brackets.
    let text_default = regex::Regex::new(r"((?:text|blob) (?:NOT NULL )?DEFAULT )('[^']*')").unwrap();
    let load =
        |database: &Database, snapshot| database.sql(&text_default.replace_all(&recording.sql(snapshot), "$1($2)"));
    let database = server.database();
    load(&database, first);
    let url = database.reader_url("");
    assert_eq!(
        database.sql(&format!("select distinct plugin from mysql.user where user = '{}'", database.name)),
        "caching_sha2_password"
    );
    let sandbox = pulled(&url, &recording.flags(first));
    load(&database, last);
    pull(&sandbox, &url, &recording.flags(last)).ok();
    let expected = tables(&recording.imported());
    assert_eq!(tables(&sandbox), expected);
    pull(&sandbox, &url.replace("s3cr3t", "wrong"), "").refused(&["refused", "password"]);

    let mut dump = server.client(project("target/mysql/bin/mysqldump").to_str().unwrap());
    let dumped = Sandbox::new();
    dumped
        .write("dump.sql", dump.args(["--single-transaction", "--databases", &database.name]).output().unwrap().stdout);
    dumped.run(&format!("import dump dump.sql {}", recording.flags(last))).ok();
    assert_eq!(tables(&dumped), expected);

    let secured = server.database();
    load(&secured, first);
    assert_tls_works(&secured);
}

#[test]
fn bad_input_is_refused_with_its_cause_and_the_store_is_as_it_was() {
    let recording = Recording::named("monthly-26.05");
    let database = Database::of(&recording, recording.last());
    let (url, name, empty) = (database.reader_url(""), &database.name, database.server.database());
    database.sql(&format!("create user part_{name}@localhost; grant select on cluster_table to part_{name}@localhost"));
    let (stalled, dead) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let cases: [(String, &str, &[&str]); 12] = [
        (url.replace("s3cr3t", "s3cr3tt"), "", &["refused the user", "password"]),
        (url.replace("s3cr3t", "s3c/r3t"), "", &["--password-file"]),
        (url.replace("mysql:", "postgres:"), "", &["not valid", "mysql://user@host"]),
        (database.url().replace("root@", &format!("part_{name}@")), "", &["_table", "GRANT SELECT"]),
        (format!("mysql://u:s3cr3t@{dead}/db"), "", &["connection", "is running"]),
        (
            format!("mysql://u:s3cr3t@{}/db", stalled.local_addr().unwrap()),
            "--timeout 1",
            &["did not answer", "--timeout"],
        ),
        (empty.url(), "", &["not a slurmdbd database", "cluster_table", "StorageLoc"]),
        (database.url().replace(name.as_str(), "absent"), "", &["no database absent"]),
        (url.clone(), "--timezone Europe/Berln", &["unknown time zone", "Europe/Berlin"]),
        (url.clone(), "--slurm-conf absent.conf", &["absent.conf", "No such file"]),
        (url.clone(), "--cluster elba", &["unknown cluster", "elbe"]),
        (url.clone(), "--slurm-conf other.conf", &["ClusterName=other", "elbe"]),
    ];
    let sandbox = recording.imported_at(&recording.snapshots[0]);
    sandbox.write("other.conf", "ClusterName=other\n");
    let before = sandbox.store_content();
    for (url, flags, words) in &cases {
        let ran = pull(&sandbox, url, flags).refused(words).notes(&["hint:"]);
        assert!(!ran.stderr.contains("s3c") && sandbox.store_content() == before, "{}", ran.stderr);
    }
    assert!(!sandbox.run(&format!("pull {url}")).refused(&["unexpected argument"]).stderr.contains("s3cr3t"));
    sandbox.run(&format!("--store fresh pull --db '{}'", empty.url())).exits(2);
    assert!(!sandbox.path("fresh").exists());
}

#[test]
fn repeated_pulls_from_a_live_cluster_equal_a_full_one() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    let requeued = lab.submit("u01", "a", 5000, 200, "-n 4 --requeue");
    let suspended = lab.submit("u02", "a", 4000, 200, "-n 2");
    lab.submit("u04", "b1", 700, 20, "--array=1-3 -n 60");
    let steps = [
        format!("scontrol suspend {suspended}; scontrol requeue {requeued}; sleep 1"),
        format!("scontrol resume {suspended}; sacctmgr -i modify account b set fairshare=7"),
        // A row that slurmctld has never heard of is a runaway job.
        "mariadb -S $LAB_ROOT/mysql.sock slurm_acct_db -e \"create temporary table lost select * from tundra_job_table where id_job = 2;
             update lost set id_job = 999, job_db_inx = 900, time_end = 0, state = 1; insert into tundra_job_table select * from lost\""
            .to_owned(),
        "sacctmgr -i show runawayjobs".to_owned(),
    ];
    lab.pull();
    for step in steps {
        lab.run(&step).ok();
        lab.advance(1300);
        lab.pull();
    }
    let full = Sandbox::new();
    lab.run(&format!("sfair pull --db \"$DB\" --store {}", full.path("store").display())).ok();
    // Only a pull at the time can have seen a job in squeue.
    let recorded = "select columns(lambda c: c not like 'seen_%') from jobs order by job_id, submit, start";
    let expected = full.duckdb(recorded);
    assert_eq!(lab.sandbox.duckdb(recorded), expected);
    assert!(
        expected.iter().any(|run| run["state"] == "REQUEUED")
            && expected.iter().any(|run| run["job_id"] == 999 && run["end"] == run["start"])
    );

    // A purge counts back from the last full hour.
    lab.advance(2100);
    lab.pull();
    let expected = lab.sandbox.all_runs();
    let count = "mariadb -N -S $LAB_ROOT/mysql.sock slurm_acct_db -e 'select count(*) from tundra_job_table'";
    lab.run("sacctmgr -i archive dump PurgeJobAfter=1hour PurgeSuspendAfter=1hour").ok();
    let left: usize = lab.run(count).ok().stdout.trim().parse().unwrap();
    assert!(0 < left && left < expected.len(), "the purge left {left} of {} rows", expected.len());
    for flags in ["", "--full"] {
        lab.run(&format!("sfair pull --db \"$DB\" {flags} && sfair check")).ok();
        assert_eq!(lab.sandbox.all_runs(), expected);
    }
}
