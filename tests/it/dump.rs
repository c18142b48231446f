//! `import dump`, on what `mariadb-dump` really writes.

use crate::pull::tables;
use crate::shares::assert_equals_snapshot;
use crate::support::{Database, Ran, Recording, Sandbox, psv};

const AWKWARD: &str = "it's a \"job\"; \\ (x),\n-- not /* a comment */ \u{e4}";

#[test]
fn every_form_of_dump_gives_the_same_store() {
    let recording = Recording::named("churn-22.05");
    let (snapshot, flags) = (&recording.snapshots[0], recording.flags(&recording.snapshots[0]));
    let database = Database::of(&recording, snapshot);
    database.sql(&format!(
        "update tundra_job_table set job_name = '{}' where id_job = 2;\ndelimiter //\ncreate procedure p() begin select 1; insert into qos_table values (1); end//",
        AWKWARD.replace('\\', "\\\\").replace('\'', "''")
    ));
    let pulled = Sandbox::new();
    pulled.run(&format!("pull --db '{}' {flags}", database.url())).ok();
    assert_eq!(pulled.duckdb("select job_name from jobs where job_id = 2")[0]["job_name"], AWKWARD);
    let expected = tables(&pulled);
    for options in [
        "--routines --databases",
        "--skip-extended-insert --complete-insert --insert-ignore",
        "--compatible=ansi --replace --hex-blob",
        "--compact",
    ] {
        let sandbox = Sandbox::new();
        let dump =
            database.server.client("mariadb-dump").args(options.split(' ')).arg(&database.name).output().unwrap();
        let file = std::fs::File::open(sandbox.write("dump.sql", dump.stdout)).unwrap();
        Ran::from(sandbox.command(&format!("import dump - {flags}")).stdin(file).output().unwrap()).ok();
        assert_eq!(tables(&sandbox), expected, "{options}");
    }
}

#[test]
fn runs_have_the_fields_that_sacct_prints() {
    for recording in ["fairtree-26.05", "budgets-22.05"].map(Recording::named) {
        let ours = recording.imported().duckdb(&format!(
            "select *, strftime(timezone('{}', submit), '%Y-%m-%dT%H:%M:%S') as local_submit from jobs",
            recording.timezone
        ));
        let sacct = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
        assert!(sacct.len() > 100);
        for theirs in sacct {
            let run = ours
                .iter()
                .find(|run| {
                    run["job_id"].as_i64() == theirs["JobIDRaw"].parse().ok() && run["local_submit"] == theirs["Submit"]
                })
                .unwrap();
            for (column, heading) in [
                ("job_label", "JobID"),
                ("account", "Account"),
                ("user", "User"),
                ("partition", "Partition"),
                ("qos", "QOS"),
                ("job_name", "JobName"),
            ] {
                assert_eq!(run[column], theirs[heading]);
            }
            assert!(theirs["State"].starts_with(run["state"].as_str().unwrap()));
            assert!(
                run["cpus"].is_null() == theirs["AllocTRES"].is_empty()
                    && (run["cpus"].is_null() || run["cpus"].as_i64() == theirs["NCPUS"].parse().ok())
            );
        }
    }
}

#[test]
fn a_dump_that_is_cut_off_anywhere_is_refused() {
    let recording = Recording::named("churn-26.05");
    let sandbox = recording.imported_at(&recording.snapshots[0]);
    let (before, sql) = (sandbox.store_content(), recording.sql(&recording.snapshots[0]));
    let packed = std::fs::read(recording.file(recording.last(), "slurm_acct_db.sql.gz")).unwrap();
    let needed = sql.find("CREATE TABLE `user_table`").unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let between_statements =
        sql[..needed].match_indices(";\n").map(|(end, _)| end + 2).collect::<Vec<_>>().into_iter().rev().step_by(9);
    let cuts = (0..15).map(|_| random.usize(100..needed)).chain(between_statements).map(|end| &sql.as_bytes()[..end]);
    let announced = format!("-- MariaDB dump 10.19\n{sql}");
    for cut in cuts.chain([&packed[..packed.len() / 2], &packed[..packed.len() - 3], announced.as_bytes(), b""]) {
        sandbox.write("cut.sql", cut);
        sandbox.run("import dump cut.sql").refused(&["cut.sql", "hint:"]);
    }
    sandbox.write("cut.sql", &sql[..sql.find("INSERT INTO `tundra_job_table`").unwrap() + 900]);
    sandbox.run("import dump cut.sql").refused(&["cut off"]);
    assert_eq!(sandbox.store_content(), before);
}

#[test]
fn a_dump_from_before_20_11_is_called_too_old() {
    let (recording, sandbox) = (Recording::named("churn-22.05"), Sandbox::new());
    let sql = recording.sql(recording.last());
    // 19.05 has packs for heterogeneous jobs, and 14.11 has no TRES at all.
    let without_tres = sql.replace("`tres_table`", "`other_table`").replace("`tres_alloc`", "`cpus_alloc`");
    for old in [sql.replace("`het_job_id`", "`pack_job_id`"), without_tres] {
        sandbox.write("old.sql", old);
        let ran = sandbox.run("import dump old.sql").refused(&["too old", "20.11", "sfair import sacct"]);
        assert!(!ran.stderr.contains("cut off"), "{}", ran.stderr);
    }
}

#[test]
fn assumed_settings_are_stated_and_replaced_for_all_time() {
    let recording = Recording::named("budgets-26.05");
    let (sandbox, folder) = (Sandbox::new(), recording.folder.display());
    let import = format!("import dump '{}'", recording.file(recording.last(), "slurm_acct_db.sql.gz").display());
    sandbox.run(&import).ok().notes(&["assuming Slurm's defaults", "assuming this machine's time zone, UTC"]);
    sandbox.run("shares").ok().notes(&["assuming Slurm's defaults", "stored billing"]);
    let scontrol =
        format!("--slurm-conf '{folder}/scontrol-config.txt' --slurm-conf '{folder}/scontrol-partitions.txt'");
    sandbox.run(&format!("{import} --timezone {} {scontrol}", recording.timezone)).ok().says(&["2026-11-08 12:00"]);
    recording.snapshots.iter().for_each(|snapshot| assert_equals_snapshot(&sandbox, &recording, snapshot));
    assert_eq!(
        sandbox.run(&format!("{import} --slurm-conf '{folder}/slurm.conf'")).ok().stderr,
        "",
        "the two forms say the same"
    );
}

#[test]
fn a_later_change_of_settings_holds_from_its_date() {
    let recording = Recording::named("churn-22.05");
    let sandbox = recording.imported_at(&recording.snapshots[0]);
    sandbox.write(
        "new.conf",
        std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap().replace("=14-0", "=0"),
    );
    let import = format!(
        "import dump '{}' --slurm-conf new.conf",
        recording.file(recording.last(), "slurm_acct_db.sql.gz").display()
    );
    sandbox.run(&import).ok().notes(&["settings have changed", "15 June 2026"]);
    assert_equals_snapshot(&sandbox, &recording, recording.last());

    // b1's jobs in that time are charged in full, at their QOS's factor, and nothing decays.
    sandbox.run(&format!("{import} --settings-from 2026-06-07T12:00")).ok();
    assert_equals_snapshot(&sandbox, &recording, &recording.snapshots[1]);
    let usage = |at: &str| {
        crate::support::row(&sandbox.rows(&format!("shares --at {at}")), &[("account", "b1"), ("user", "")])["raw_usage"].clone()
    };
    let added = sandbox.duckdb(
        "select sum(cpus * if(qos = 'rush', 3, 1) * greatest(0, least(coalesce(epoch(\"end\"), 2e9), 1781524800) - greatest(epoch(start), 1780833600))) as n
         from jobs where account = 'b1' and start is not null",
    );
    crate::support::assert_near(
        &usage("2026-06-15T12:00"),
        usage("2026-06-07T12:00").as_f64().unwrap() + added[0]["n"].as_f64().unwrap(),
        1e-3,
    );
}
