//! What years leave in a database: a long change log, a deep queue and many rollups.

use serde_json::{Value, json};

use super::{pull, pulled, tables};
use crate::support::{Database, Recording, Sandbox, Server, row};

const FIRST_CHANGE: i64 = 1_774_000_000;

/// Changes `first` to `last` of a script that sets a user's shares and job limit every half minute.
fn add_changes(database: &Database, first: i64, last: i64) {
    database.sql(&format!(
        "create temporary table users select id_assoc, row_number() over (order by id_assoc) - 1 as place
             from alpine_assoc_table where user like 'u0%';
         insert into txn_table (timestamp, action, name, actor, cluster, info)
             select {FIRST_CHANGE} + 30 * seq, 1429, concat('(id_assoc=', id_assoc, ')'), 'script', 'alpine',
                 concat('shares=', seq, ', max_jobs=', seq)
             from seq_{first}_to_{last} join users on place = crc32(seq) % 7 order by seq;
         update alpine_assoc_table join (select name, max((timestamp - {FIRST_CHANGE}) div 30) as seq from txn_table
             where actor = 'script' group by name) latest on name = concat('(id_assoc=', id_assoc, ')')
             set shares = seq, max_jobs = seq"
    ));
}

/// Each changed user has the shares that the log last gave before `time`.
#[track_caller]
fn assert_shares_follow_the_log(sandbox: &Sandbox, database: &Database, time: i64) {
    let expected = database.sql(&format!(
        "select acct, user, max((timestamp - {FIRST_CHANGE}) div 30) from txn_table
         join alpine_assoc_table on name = concat('(id_assoc=', id_assoc, ')')
         where actor = 'script' and timestamp <= {time} and `partition` = '' group by id_assoc"
    ));
    let at = chrono::DateTime::from_timestamp(time, 0).unwrap().to_rfc3339();
    let shares = sandbox.rows(&format!("shares --at {at}"));
    assert!(expected.lines().count() > 3);
    for line in expected.lines() {
        let [account, user, count] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let found = row(&shares, &[("account", account), ("user", user), ("partition", "")]);
        assert_eq!(found["raw_shares"].to_string(), count, "{user} at {at}");
    }
}

fn files(sandbox: &Sandbox, table: &str) -> Vec<Value> {
    sandbox.duckdb(&format!("from glob('store/current/{table}/**/*.parquet') order by 1"))
}

#[test]
fn a_long_change_log_is_whole_and_a_night_only_adds_to_it() {
    let recording = Recording::named("fairtree-22.05");
    let (database, flags) = (Database::of(&recording, recording.last()), recording.flags(recording.last()));
    add_changes(&database, 2, 36_000);
    let sandbox = pulled(&database.url(), &flags);
    let before = [files(&sandbox, "associations"), files(&sandbox, "changes")].concat();
    for night in 0..2 {
        add_changes(&database, 36_001 + 100 * night, 36_100 + 100 * night);
        pull(&sandbox, &database.url(), &flags).ok();
    }
    let after = [files(&sandbox, "associations"), files(&sandbox, "changes")].concat();
    let rewritten = before.iter().filter(|file| !after.contains(file)).count();
    assert!(rewritten <= 2 && before.len() - rewritten >= 2, "{before:#?} became {after:#?}");
    assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &flags)));
    let states = "select count(*) as n from 'store/current/associations/*.parquet' where actor = 'script'";
    assert_eq!(sandbox.duckdb(states)[0]["n"], 36_199);

    database.sql("update alpine_assoc_table set user = 'renamed' where user = 'u01'");
    pull(&sandbox, &database.url(), &flags).ok();
    sandbox.run("check").ok();
    // Around the ends of files, between two changes, and in the very second of one.
    for change in [100, 16_370, 16_384, 25_000, 32_765, 36_001, 36_150, 36_199, 40_000] {
        assert_shares_follow_the_log(&sandbox, &database, FIRST_CHANGE + 30 * change - change % 2);
    }
    // Each entry changes the shares and the job limit, and the report has the latest 25,000 of those changes.
    sandbox.run("report --out report").ok();
    assert!(sandbox.read("report/changes.html").contains("only the latest 25,000 changes"));
    let listed = "select count(*) as n, min(try_cast(after as int)) as first from read_csv('report/**/changes.csv') where actor = 'script'";
    let listed = &sandbox.duckdb(listed)[0];
    let (count, first) = (listed["n"].as_i64().unwrap(), listed["first"].as_i64().unwrap());
    assert!(count > 24_900 && first == 36_200 - (count - 1) / 2, "{listed}");

    let what_if = sandbox.rows("shares --at 2026-03-25T12:00 --set-shares u02@physics=5");
    assert_eq!(row(&what_if, &[("account", "physics"), ("user", "u02")])["raw_shares"], 5);
}

#[test]
fn the_report_lists_changes_from_the_files_of_past_states() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    add_changes(&database, 50_001, 50_200);
    let sandbox = pulled(&database.url(), &recording.flags(recording.last()));
    sandbox.run("report --out report").ok();
    let listed = sandbox.duckdb(
        "select field, count(*) as n from read_csv('report/**/changes.csv') where actor = 'script' group by all",
    );
    // The log has no old values, but the recorded entries that added the users do.
    assert_eq!([&row(&listed, &[("field", "Shares")])["n"], &row(&listed, &[("field", "MaxJobs")])["n"]], [200, 200]);
}

#[test]
fn among_many_qos_an_accounts_page_has_the_limits_of_those_that_it_used() {
    let recording = Recording::named("fairtree-22.05");
    let database = Database::of(&recording, recording.last());
    database.sql(
        "insert into qos_table (creation_time, id, name, max_jobs_per_user)
             select 1, 100 + seq, concat('extra', seq), 7000 + seq from seq_1_to_30;
         update alpine_assoc_table set qos = concat(',1,', (select group_concat(100 + seq) from seq_1_to_30), ',')
             where id_assoc = 1;
         update alpine_job_table set id_qos = 117 where account = 'physics'",
    );
    let sandbox = pulled(&database.url(), &recording.flags(recording.last()));
    sandbox.run("report --out report").ok();
    let page = sandbox.read("report/accounts/physics.html");
    assert!(page.contains("7,017") && page.contains("extra17, normal.") && !page.contains("extra16"), "{page}");
    sandbox.run("limits --account physics").ok().says(&["7,016", "7,017"]);
}

#[test]
fn a_night_rewrites_waiting_jobs_only_if_one_has_changed() {
    let recording = Recording::named("fairtree-22.05");
    let (database, flags) = (Database::of(&recording, recording.last()), recording.flags(recording.last()));
    database.add_jobs("alpine", 10_000, 3000, 1_775_000_000);
    database.sql("update alpine_job_table set state = 0, time_start = 0, time_end = 0 where id_job >= 10000");
    let sandbox = pulled(&database.url(), &flags);
    let before = files(&sandbox, "jobs");
    pull(&sandbox, &database.url(), &flags).ok();
    assert_eq!(files(&sandbox, "jobs"), before);
    database.sql(
        "update alpine_job_table set priority = 7 where id_job = 10001;
         update alpine_job_table set state = 1, time_start = 1775500000 where id_job = 11000;
         update alpine_job_table set state = 4, time_end = time_submit where id_job = 12000",
    );
    assert!(!pull(&sandbox, &database.url(), &flags).ok().stderr.contains("VANISHED"));
    assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &flags)));
}

#[test]
fn a_night_reads_rollups_by_an_index_in_every_release() {
    let server = Server::start();
    for recording in ["fairtree-22.05", "fairtree-26.05"].map(Recording::named) {
        let (database, flags) = (server.database(), recording.flags(recording.last()));
        database.sql(&recording.sql(recording.last()));
        // As in production, each hour was rolled up when it ended.
        let each_table = |sql: &str| {
            ["assoc_usage", "usage"].map(|table| sql.replace("TABLE", &format!("alpine_{table}_hour_table"))).concat()
        };
        // Until a busy server purges the old times from the index, they mislead its optimiser. So the tables are rebuilt.
        database.sql(&each_table("update TABLE set mod_time = time_start + 3600; alter table TABLE force;"));
        let sandbox = pulled(&database.url(), &flags);
        database.sql(&each_table(
            "update TABLE set mod_time = 1775556500, alloc_secs = alloc_secs + 1 where time_start = 1775548800; analyze table TABLE;",
        ));
        database.sql("set global userstat = 1");
        pull(&sandbox, &database.url(), &flags).ok();
        let share_read: f64 = database
            .sql(
                "select rows_read from information_schema.table_statistics
                 where table_schema = database() and table_name = 'alpine_assoc_usage_hour_table' into @read;
                 set global userstat = 0; select @read / count(*) from alpine_assoc_usage_hour_table",
            )
            .parse()
            .unwrap();
        assert!(0.0 < share_read && share_read < 0.05, "{share_read} of the table was read");
        assert_eq!(tables(&sandbox), tables(&pulled(&database.url(), &flags)));
    }
}

#[test]
fn a_past_limit_that_sfair_exported_is_not_taken_for_the_budget() {
    let recording = Recording::named("monthly-22.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    // From 2 March on, each night exports a lower limit than the 216,000 minutes that the admin has set.
    for night in 1..=8 {
        let (at, before, after) = (1_772_400_000 + 86_400 * night, 217_000 - 1000 * night, 216_000 - 1000 * night);
        database.sql(&format!(
            "insert into txn_table (timestamp, action, name, actor, cluster, info)
                 select {at}, 1429, concat('(id_assoc=', id_assoc, ')'), 'root', 'elbe', 'grp_tres_mins=''1={after}'''
                 from elbe_assoc_table where acct = 'p-climate' and user = '';
             update elbe_assoc_table set grp_tres_mins = '1={after}' where acct = 'p-climate' and user = ''"
        ));
        let change = json!({"account": "p-climate", "setting": "GrpTRESMins cpu", "before": before, "after": after});
        let plan = json!({"cluster": "elbe", "kind": "limits", "source": "budgets", "usage_at": null, "period_end": null,
            "ages_from": "2026-03-03T00:00:00+01:00", "associations": 20, "changes": [change]});
        let entry = json!({"number": night, "at": at, "by": "root", "generation": 0, "finished": true, "undoes": [],
            "plan_id": "", "plan": plan});
        let file = json!({"format_version": 1, "entry": entry});
        sandbox.write(&format!("store/journal/elbe/{night:06}-limits.json"), file.to_string());
    }
    pull(&sandbox, &database.url(), &recording.flags(recording.last())).ok();
    let budget =
        |at| row(&sandbox.rows(&format!("budgets --at {at}")), &[("account", "p-climate")])["budget_hours"].clone();
    let days = ["2026-03-02T12:00", "2026-03-05T12:00", "2026-03-12T12:00"];
    assert_eq!(days.map(budget), [3600.0; 3]);
    std::fs::remove_dir_all(sandbox.path("store/journal")).unwrap();
    assert_eq!(days.map(budget), [3600.0, 213_000.0 / 60.0, 208_000.0 / 60.0]);
}
