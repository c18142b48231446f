//! A store that outlives its database: restores, rebuilds, another database of the same name, and holes in history.

use crate::promises::copy_in;
use crate::support::{Database, Recording, Sandbox, assert_near, number, row};

/// 7 April 2026 13:06 in Berlin, just after the last dump of `fairtree`.
const AFTER_THE_DUMP: i64 = 1_775_560_000;

/// An account with one user, and one job of ten hours on `cpus` CPUs.
fn add_group(database: &Database, (account, user): (&str, &str), at: i64, job: u32, cpus: u32) {
    database.sql(&format!(
        "insert into acct_table (creation_time, name, description, organization) values ({at}, '{account}', '', '');
         insert into user_table (creation_time, name) values ({at}, '{user}');
         select rgt into @r from alpine_assoc_table where acct = 'root' and user = '';
         update alpine_assoc_table set rgt = rgt + 4 where rgt = @r;
         insert into alpine_assoc_table (creation_time, mod_time, acct, user, parent_acct, shares, lft, rgt)
           values ({at}, {at}, '{account}', '', 'root', 1, @r, @r + 3), ({at}, {at}, '{account}', '{user}', '', 1, @r + 1, @r + 2);
         create temporary table j select * from alpine_job_table where state = 3 and id_qos = 1 and id_array_job = 0 limit 1;
         update j set job_db_inx = 0, id_job = {job}, account = '{account}', id_user = {job}, time_submit = {at}, time_eligible = {at},
           time_start = {at}, time_end = {at} + 36000, mod_time = {at} + 36000, tres_alloc = '1={cpus},4=1,5={cpus}',
           id_assoc = (select id_assoc from alpine_assoc_table where user = '{user}');
         insert into alpine_job_table select * from j"
    ));
}

#[test]
fn after_a_restore_a_new_group_does_not_pay_for_the_one_whose_id_it_got() {
    let (recording, sandbox) = (Recording::named("fairtree-22.05"), Sandbox::new());
    sandbox.write("rates.csv", "tres,rate\ncpu,1\n");
    let mut ids = Vec::new();
    for (group, delay, job, cpus, day) in
        [(("oldlab", "u30"), 0, 9001, 100, 8), (("newlab", "u31"), 100_000, 9002, 1, 10)]
    {
        let database = Database::of(&recording, recording.last());
        add_group(&database, group, AFTER_THE_DUMP + delay, job, cpus);
        ids.push(database.sql("select max(id_assoc) from alpine_assoc_table"));
        let pulled = sandbox
            .run(&format!("pull --db '{}' --timezone Europe/Berlin --as-of 2026-04-{day:02}T12:00", database.url()))
            .ok();
        assert_eq!(pulled.stderr.contains("restored"), delay > 0, "{}", pulled.stderr);
    }
    assert_eq!(ids[0], ids[1]);
    let (usage, statement) =
        (sandbox.rows("usage --month 2026-04"), sandbox.rows("statement --month 2026-04 --rates rates.csv"));
    for (account, hours) in [("oldlab", 1000.0), ("newlab", 10.0)] {
        assert_near(&row(&usage, &[("account", account)])["cpu_seconds"], hours * 3600.0, 1e-9);
        assert_near(&row(&statement, &[("account", account), ("kind", "usage")])["charged_hours"], hours, 1e-9);
    }
    let own = sandbox.run("statement --month 2026-04 --account newlab").ok().stdout;
    assert!(own.contains("u31") && !own.contains("u30") && !own.contains("9001"), "{own}");
    assert_near(
        &row(&sandbox.rows("shares --half-life 0"), &[("account", "newlab"), ("user", "u31")])["raw_usage"],
        36_000.0,
        1.0,
    );
    sandbox.run("check").ok();
}

#[test]
fn a_rebuilt_database_with_other_ids_leaves_the_past_as_it_was() {
    let recording = Recording::named("fairtree-22.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    sandbox.run(&format!("pull --db '{}' {}", database.url(), recording.flags(recording.last()))).ok();
    let answers = || {
        ["statement --month 2026-03", "usage --month 2026-03 --by user", "shares --at 2026-04-01"]
            .map(|line| sandbox.rows(line))
    };
    let before = answers();
    let tables =
        ["job_table", "step_table", "assoc_usage_hour_table", "assoc_usage_day_table", "assoc_usage_month_table"];
    database.sql(&tables.map(|table| format!("truncate alpine_{table};")).concat());
    database.sql(
        "truncate txn_table; select max(id_assoc) into @m from alpine_assoc_table;
         update alpine_assoc_table set id_assoc = id_assoc + 1000, creation_time = 1775559600, mod_time = 1775559600;
         update alpine_assoc_table set id_assoc = if(id_assoc < 1003, id_assoc - 1000, @m + 3 - (id_assoc - 1000))",
    );
    for hour in [14, 15] {
        sandbox.run(&format!("pull --db '{}' --as-of 2026-04-07T{hour}:00", database.url())).ok();
        assert_eq!(answers(), before);
    }
    sandbox.run("check").ok();
}

#[test]
fn another_database_of_the_same_name_and_a_far_as_of_are_refused() {
    let (ours, other) = (Recording::named("fairtree-26.05"), Recording::named("fairtree-22.05"));
    let sandbox = ours.imported();
    let before = sandbox.store_content();
    let import = |recording: &Recording, as_of: &str| {
        sandbox.run(&format!(
            "import dump '{}' --as-of {as_of}",
            recording.file(recording.last(), "slurm_acct_db.sql.gz").display()
        ))
    };
    import(&other, "2026-04-07T12:00").refused(&["different database", "alpine", "Nothing was stored", "--store"]);
    let database = Database::of(&other, other.last());
    sandbox.run(&format!("pull --db '{}' --as-of 2026-04-08", database.url())).refused(&["different database"]);
    import(&ours, "2062-04-07T12:00").refused(&["--as-of", "2062", "years after"]);
    assert!(sandbox.store_content() == before);
    import(&ours, "2026-04-07T12:00").ok();
}

/// The store holds two recordings of `fairtree`, which format 2 merged.
#[test]
fn check_finds_a_store_that_was_mixed_already() {
    let sandbox = Sandbox::new();
    copy_in(&sandbox, "2-mixed", "");
    sandbox.run("check").exits(1).says(&["alpine", "two different databases"]);
}

/// A cluster that runs a job of 100 CPU-hours on each of the first 28 days of a month, with a budget of 20,000.
fn site_with(months: &[u32]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tree.cfg",
        "Cluster - 'c'\nParent - 'root'\nAccount - 'lab':Fairshare=1\nParent - 'lab'\nUser - 'u01':Fairshare=1\n",
    );
    sandbox.write("budgets.csv", "account,hours,period,from\nlab,20000,once,2026-01-01\n");
    sandbox.write("sfair.toml", "budgets = 'budgets.csv'\n");
    sandbox.run("import sacctmgr tree.cfg --cluster c --timezone UTC --as-of 2026-01-01").ok();
    months.iter().for_each(|&month| import_month(&sandbox, month));
    sandbox
}

fn import_month(sandbox: &Sandbox, month: u32) {
    let job = |day: u32| {
        let date = format!("2026-{month:02}-{day:02}");
        format!("{}|lab|u01|{date}T00:00:00|{date}T00:00:00|{date}T10:00:00|COMPLETED|cpu=10\n", month * 28 + day)
    };
    sandbox.write(
        "jobs.psv",
        format!("JobID|Account|User|Submit|Start|End|State|AllocTRES\n{}", (1..=28).map(job).collect::<String>()),
    );
    sandbox.run(&format!("import sacct jobs.psv --as-of 2026-{:02}-01", month + 1)).ok();
}

#[test]
fn a_month_between_two_imports_is_unknown_until_its_jobs_arrive() {
    let sandbox = site_with(&[1, 3]);
    let balance = || sandbox.rows("budgets").remove(0);
    assert!(balance()["remaining_hours"].is_null() && balance()["status"] == "unknown", "{}", balance());
    sandbox.run("statement --month 2026-01 --close").ok();
    sandbox.run("statement --month 2026-02 --close").refused(&["February", "no_jobs"]);
    for plan in ["plan limits", "plan priority --formula budget --default 0.5"] {
        sandbox.run(plan).refused(&["lab", "unknown"]);
    }
    import_month(&sandbox, 2);
    assert_near(&balance()["remaining_hours"], 20_000.0 - 3.0 * 2800.0, 1e-9);
    sandbox.run("statement --month 2026-02 --close").ok();
    sandbox.run("plan limits").ok();
}

#[test]
fn a_month_without_jobs_counts_once_the_admin_says_so() {
    let sandbox = site_with(&[1, 3]);
    let said = sandbox.run("budgets").ok();
    let all = said.stdout.replace('\n', " ") + &said.stderr;
    let setting = regex::Regex::new(r"no_jobs = \[[^\]]*\]+").unwrap().find(&all).expect(&all).as_str();
    sandbox.write("sfair.toml", format!("budgets = 'budgets.csv'\n[cluster.c]\n{setting}\n"));
    assert_near(&sandbox.rows("budgets")[0]["remaining_hours"], 20_000.0 - 2.0 * 2800.0, 1e-9);
}

#[test]
fn what_was_purged_between_two_pulls_is_a_hole() {
    let (recording, sandbox) = (Recording::named("monthly-22.05"), Sandbox::new());
    let first = &recording.snapshots[0];
    recording.import_into(&sandbox, first);
    sandbox.write("budgets.csv", "account,hours,period,from\np-climate,9000,once,2026-02-20\n");
    let database = Database::of(&recording, recording.last());
    database.sql("delete from elbe_job_table where time_end between 1 and unix_timestamp('2026-03-08')");
    sandbox
        .run(&format!("pull --db '{}' {}", database.url(), recording.flags(recording.last())))
        .ok()
        .notes(&["unknown"]);
    assert!(sandbox.rows("budgets --budgets budgets.csv")[0]["remaining_hours"].is_null());
    // The archive of what was purged, here a whole dump, fills it.
    recording.import_into(&sandbox, recording.last());
    let whole = recording.imported();
    whole.write("budgets.csv", sandbox.read("budgets.csv"));
    let left = |sandbox: &Sandbox| number(&sandbox.rows("budgets --budgets budgets.csv")[0]["remaining_hours"]);
    assert_eq!(left(&sandbox), left(&whole));
}
