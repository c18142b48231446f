//! Steps come in from every source, and stay. `tests/lab/steps.py` made the recording.

use serde_json::{Value, json};

use crate::support::{Database, Sandbox, Server, assert_near, gunzip, number, project, row};

pub const FLAGS: &str = "--timezone UTC --cluster kiln --as-of 2026-05-04T12:10";
const SUMS: &str =
    "steps, step_nodes, used_cpu_ms, peak_mem_kib, node_mem_kib, step_tasks, parallel_steps, task_mem_kib, oom_steps";

pub fn recorded(name: &str) -> String {
    let path = project("tests/data/steps-22.05").join(name);
    if name.ends_with(".gz") { gunzip(&path) } else { std::fs::read_to_string(path).unwrap() }
}

pub fn imported(kind: &str, content: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("input", content);
    sandbox.run(&format!("import {kind} input {FLAGS}")).ok();
    sandbox
}

pub fn database() -> Database<'static> {
    let database = Server::shared().database();
    database.sql(&recorded("slurm_acct_db.sql.gz"));
    database
}

pub fn pull(sandbox: &Sandbox, database: &Database, flags: &str) -> Value {
    sandbox.rows(&format!("pull --db '{}' {FLAGS} {flags}", database.url()))[0]["rows_read"].clone()
}

fn sums(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.duckdb(&format!("select job_label, state, {SUMS} from jobs where start is not null and start <> \"end\" order by job_label, submit"))
}

fn job<'a>(sums: &'a [Value], label: &str) -> &'a Value {
    row(sums, &[("job_label", label)])
}

#[test]
fn every_source_gives_what_the_jobs_burned() {
    let (pulled, database) = (Sandbox::new(), database());
    pull(&pulled, &database, "");
    let expected = sums(&pulled);
    // What `burn.py` was told: CPU seconds in all, then MiB in the largest step and on one node at a time, where
    // three of four tasks may have lain.
    let burned = [
        ("1", 18.0, 150.0, 150.0),
        ("2", 5.0, 400.0, 400.0),
        ("3", 12.0, 320.0, 240.0),
        ("4", 6.0, 200.0, 200.0),
        ("5", 6.0, 160.0, 280.0),
        ("6", 4.0, 60.0, 60.0),
        ("10_2", 4.0, 30.0, 30.0),
    ];
    for (label, seconds, largest, on_a_node) in burned {
        let run = job(&expected, label);
        assert_near(&run["used_cpu_ms"], 1000.0 * seconds + 75.0, 75.0);
        // Each Python and each srun takes about 10 MiB itself.
        assert_near(&run["peak_mem_kib"], 1024.0 * (largest + 25.0), 1024.0 * 25.0);
        assert_near(&run["node_mem_kib"], 1024.0 * (on_a_node + 25.0), 1024.0 * 25.0);
    }
    assert_eq!(["3", "4", "6"].map(|label| job(&expected, label)["step_nodes"].clone()), [2, 1, 0]);
    let layout = |label| ["step_tasks", "parallel_steps"].map(|column| job(&expected, label)[column].clone());
    assert_eq!(["3", "4", "5", "6"].map(layout), [[4, 1], [1, 1], [1, 2], [0, 0]]);
    assert_eq!(row(&expected, &[("state", "RESIZING")])["used_cpu_ms"], Value::Null, "its batch step was lost");
    assert_eq!(sums(&imported("dump", &recorded("slurm_acct_db.sql.gz"))), expected);
    assert_eq!(sums(&imported("sacct", &recorded("sacct.json.gz"))), expected);
    for file in ["sacct.psv", "sacct-rounded.psv"] {
        let found = sums(&imported("sacct", &recorded(file)));
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            for column in SUMS.split(", ") {
                match expected[column].as_f64() {
                    // The text cuts each time to milliseconds, and each size to KiB.
                    Some(sum) => {
                        assert_near(&found[column], sum, if sum < 5.0 && column != "used_cpu_ms" { 0.0 } else { 8.0 })
                    }
                    None => assert_eq!(found[column], Value::Null, "{column} of {found} in {file}"),
                }
            }
        }
    }
}

#[test]
fn the_sums_outlive_a_purge_and_an_import_without_steps() {
    let (sandbox, database) = (Sandbox::new(), database());
    pull(&sandbox, &database, "");
    let before = sums(&sandbox);
    for purged in ["id_step = 0", "true"] {
        database.sql(&format!("delete from kiln_step_table where {purged}"));
        for flags in ["", "--full"] {
            pull(&sandbox, &database, flags);
            assert_eq!(sums(&sandbox), before, "{purged} {flags}");
        }
    }
    sandbox.write("sacct.psv", recorded("sacct.psv"));
    sandbox.run(&format!("import sacct sacct.psv --no-steps {FLAGS}")).ok();
    assert_eq!(sums(&sandbox), before);

    // The other way round, old text fills what the database no longer has.
    let late = Sandbox::new();
    pull(&late, &database, "");
    assert_eq!(job(&sums(&late), "1")["used_cpu_ms"], Value::Null);
    late.write("sacct.json", recorded("sacct.json.gz"));
    late.run(&format!("import sacct sacct.json {FLAGS}")).ok();
    assert_eq!(sums(&late), before);
}

#[test]
fn a_night_finds_new_steps_and_those_that_ended_long_after_their_job() {
    let (sandbox, database) = (Sandbox::new(), database());
    let copy_steps = |first: u32| {
        database.sql(&format!(
            "create temporary table copies select steps.*, jobs.job_db_inx copy, id_job from kiln_step_table steps, kiln_job_table jobs
                 where steps.job_db_inx = (select job_db_inx from kiln_job_table where id_job = 1) and id_job >= {first};
             update copies set job_db_inx = copy, user_sec = if(id_step = -5, id_job, 0), user_usec = 0, sys_sec = 0, sys_usec = 0;
             alter table copies drop copy, drop id_job; insert into kiln_step_table select * from copies"
        ));
    };
    database.add_jobs("kiln", 1000, 1500, 1_777_900_000);
    copy_steps(1000);
    let of_job = |id: u32| format!("job_db_inx = (select job_db_inx from kiln_job_table where id_job = {id})");
    database.sql(&format!("update kiln_step_table set time_end = 0 where id_step = 0 and {}", of_job(3)));
    let night = || {
        sandbox.rows(&format!("pull --db '{}' --timezone UTC --as-of 2026-05-07", database.url()))[0]["rows_read"]
            .clone()
    };
    night();
    assert_eq!(job(&sums(&sandbox), "3")["used_cpu_ms"], Value::Null);
    night();

    database.sql(&format!(
        "update kiln_step_table set time_end = time_start + 20 where id_step = 0 and {};
         update kiln_step_table set time_end = 1777897000, user_sec = 100 where time_end = 0 and {};
         update kiln_job_table set time_end = 1777897000, state = 3 where id_job = 11",
        of_job(3),
        of_job(11)
    ));
    database.add_jobs("kiln", 3000, 10, 1_778_000_000);
    copy_steps(3000);
    assert!(number(&night()) < 600.0, "it is not a full pull");
    let found = sums(&sandbox);
    assert_near(&job(&found, "3")["used_cpu_ms"], 12_075.0, 75.0);
    assert_near(&job(&found, "11")["used_cpu_ms"], 201_025.0, 25.0);
    let copies = "select count(*) n from jobs where job_id >= 1000 and used_cpu_ms = 1000 * job_id";
    assert_eq!(sandbox.duckdb(copies), [json!({"n": 1510})]);
}

#[test]
fn steps_can_be_left_out_and_a_later_pull_catches_up() {
    let database = database();
    database.add_jobs("kiln", 1000, 700, 1_777_900_000);
    let measured = |sandbox: &Sandbox| sandbox.duckdb("select count(used_cpu_ms) n from jobs")[0]["n"].clone();
    let sandbox = Sandbox::new();
    sandbox.write("sfair.toml", format!("[database.main]\nurl = '{}'\nsteps = false\n", database.url()));
    let flags = "--timezone UTC --as-of 2026-05-07";
    for pull in ["pull".to_owned(), format!("pull --db '{}' --no-steps", database.url())] {
        assert!(!sandbox.run(&format!("{pull} {flags} --verbose")).ok().stderr.contains("step_table"));
        sandbox.write("sfair.toml", "");
    }
    assert_eq!(measured(&sandbox), 0);
    sandbox.run(&format!("pull --db '{}' {flags}", database.url())).ok();
    assert_eq!(measured(&sandbox), 10);
    for (kind, file) in [("dump", "slurm_acct_db.sql.gz"), ("sacct", "sacct.psv"), ("sacct", "sacct.json.gz")] {
        assert_eq!(measured(&imported(&format!("{kind} --no-steps"), &recorded(file))), 0, "{file}");
    }
}

#[test]
fn a_user_who_may_not_read_the_steps_still_gets_the_jobs() {
    let database = database();
    let (url, name) = (database.reader_url(""), &database.name);
    let user = format!("{name}@'127.0.0.1', {name}@localhost");
    let tables = database.sql("show tables");
    let grants = tables
        .lines()
        .filter(|table| *table != "kiln_step_table")
        .map(|table| format!("grant select on {table} to {user};"));
    database.sql(&format!("revoke select on {name}.* from {user}; {}", grants.collect::<String>()));
    let sandbox = Sandbox::new();
    sandbox.run(&format!("pull --db '{url}' {FLAGS}")).ok().notes(&["kiln_step_table is missing or may not be read"]);
    assert_eq!(job(&sums(&sandbox), "1")["steps"], Value::Null);
}

#[test]
fn steps_out_of_order_in_a_dump_give_the_same_sums() {
    let dump = recorded("slurm_acct_db.sql.gz");
    let (before, rest) = dump.split_once("INSERT INTO `kiln_step_table` VALUES\n").unwrap();
    let (rows, after) = rest.split_once(";\n").unwrap();
    let mut rows: Vec<&str> = rows.split(",\n").collect();
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    let shuffled = format!("{before}INSERT INTO `kiln_step_table` VALUES\n{};\n{after}", rows.join(",\n"));
    assert_eq!(sums(&imported("dump", &shuffled)), sums(&imported("dump", &dump)));
}

#[test]
fn text_that_is_out_of_order_or_damaged_gives_no_wrong_sums() {
    let text = recorded("sacct.psv");
    let expected = sums(&imported("sacct", &text));
    let import = |text: &str, note: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("input", text);
        sandbox.run(&format!("import sacct input {FLAGS} --skip-bad-rows")).ok().notes(&[note]);
        sums(&sandbox)
    };
    let (header, rows) = text.split_once('\n').unwrap();
    let twice: String = rows.lines().map(|line| format!("{line}\n{line}\n")).collect();
    assert_eq!(import(&format!("{header}\n{twice}"), ""), expected);
    assert_eq!(import(&text.replace("|python3\n", "|py|thon\n3\n"), "a line is not a row"), expected);

    // Without its steps, a job still has their CPU time in its own row.
    let reversed: Vec<&str> = rows.lines().rev().collect();
    let found = import(&format!("{header}\n{}\n", reversed.join("\n")), "a step does not follow its job's row");
    assert_eq!((&job(&found, "3")["used_cpu_ms"], &job(&found, "3")["peak_mem_kib"]), (&json!(12_091), &Value::Null));
    let step = rows.lines().find(|line| line.contains("|3.0|")).unwrap();
    let found = import(&text.replace(step, &step[..step.len() - 60]), "rows skipped: 1");
    assert_eq!((&job(&found, "3")["used_cpu_ms"], &job(&found, "3")["peak_mem_kib"]), (&json!(12_091), &Value::Null));
    let found = import(&text.replace("4|00:12.073|", "4|twelve|"), "a measurement cannot be read (TotalCPU of 3.0)");
    assert_eq!(job(&found, "3")["used_cpu_ms"], Value::Null);
}
