use serde_json::Value;

use crate::shares::assert_equals_snapshot;
use crate::support::{Recording, Sandbox, Snapshot, number, row};

const ALL: [&str; 3] = ["sacctmgr-qos.psv", "sacctmgr-assoc.psv", "sacctmgr-dump.cfg"];

fn import(sandbox: &Sandbox, recording: &Recording, snapshot: &Snapshot, kind: &str, files: &[&str], flags: &str) {
    let files: Vec<String> =
        files.iter().map(|file| format!("'{}'", recording.file(snapshot, file).display())).collect();
    sandbox.run(&format!("import {kind} {} {flags}", files.join(" "))).ok();
}

fn table(sandbox: &Sandbox, name: &str, columns: &str) -> Vec<Value> {
    sandbox.duckdb(&format!("select {columns} from 'store/current/{name}/*.parquet' order by all"))
}

#[test]
fn text_alone_equals_sshare_in_either_order() {
    for (index, recording) in Recording::all().iter().enumerate() {
        // The text has no history, so it is tried where no admin has changed anything yet.
        let snapshot = if ["tundra", "monsoon"].contains(&recording.cluster.as_str()) {
            &recording.snapshots[0]
        } else {
            recording.last()
        };
        let (sandbox, flags) = (Sandbox::new(), recording.flags(snapshot));
        let mut steps = [("sacct", &["sacct.psv"][..], flags.as_str()), ("sacctmgr", &ALL[..], "")];
        steps.rotate_left(index % 2);
        steps.iter().for_each(|(kind, files, flags)| import(&sandbox, recording, snapshot, kind, files, flags));
        assert_equals_snapshot(&sandbox, recording, snapshot);
    }
}

#[test]
fn a_tree_without_a_date_does_not_date_the_jobs() {
    let (recording, sandbox) = (Recording::named("monthly-22.05"), Sandbox::new());
    import(&sandbox, &recording, recording.last(), "sacctmgr", &ALL, "");
    sandbox.write(
        "jobs",
        "JobID|Account|User|Start|End|NCPUS\n1|p-climate|u01|2026-03-02T09:00:00|2026-03-02T10:00:00|2\n",
    );
    assert_eq!(sandbox.rows("import sacct jobs")[0]["as_of"], "2026-03-02T10:00:00+00:00");
}

#[test]
fn text_over_the_database_changes_nothing() {
    for recording in ["budgets-22.05", "budgets-26.05", "fairtree-23.11", "churn-26.05"].map(Recording::named) {
        let sandbox = recording.imported();
        let tables = || (table(&sandbox, "associations", "*"), table(&sandbox, "qos", "*"), sandbox.all_runs().len());
        let before = tables();
        ALL.iter().for_each(|file| import(&sandbox, &recording, recording.last(), "sacctmgr", &[file], ""));
        import(&sandbox, &recording, recording.last(), "sacct", &["sacct.psv"], "");
        sandbox.write("few", "Name|Priority\nnormal|0\n");
        sandbox.run("import sacctmgr few").ok();
        assert_eq!(tables(), before, "{}", recording.folder.display());
    }
}

#[test]
fn text_gives_the_limits_that_the_database_has() {
    for recording in ["budgets-22.05", "budgets-26.05"].map(Recording::named) {
        let (sandbox, database) = (Sandbox::new(), recording.imported());
        import(&sandbox, &recording, recording.last(), "sacctmgr", &ALL, "");
        let columns = "distinct account, \"user\", partition, parent, shares, is_default, default_qos, limits";
        assert_eq!(table(&sandbox, "associations", columns), table(&database, "associations", columns));
        let columns = "distinct name, flags, priority, usage_factor, limits";
        assert_eq!(table(&sandbox, "qos", columns), table(&database, "qos", columns));
    }
}

#[test]
fn an_older_dump_of_the_database_replaces_a_flat_tree() {
    let (recording, sandbox) = (Recording::named("fairtree-22.05"), Sandbox::new());
    import(&sandbox, &recording, recording.last(), "sacct", &["sacct.psv"], &recording.flags(recording.last()));
    recording.import_into(&sandbox, recording.dumped().next().unwrap());
    recording.snapshots.iter().for_each(|snapshot| assert_equals_snapshot(&sandbox, &recording, snapshot));
}

#[test]
fn lists_give_parents_by_name_or_indentation_and_say_when_they_do_not() {
    let lists = [
        "Account|User|Share|Par Name\nroot||1|\na||3|root\nb||1|a\nb|ann|1|\nc||1|root\n",
        "Account|User|Share|\nroot||1|\n a||3|\n  b||1|\n   b|ann|1|\n c||1|\n",
    ];
    for list in lists {
        let sandbox = Sandbox::new();
        sandbox.write("list", list);
        sandbox.run("import sacctmgr list").ok();
        let parents: Vec<Value> = sandbox.rows("shares").iter().map(|row| row["parent"].clone()).collect();
        assert_eq!(parents, ["", "root", "a", "b", "root"]);
    }
    let sandbox = Sandbox::new();
    sandbox.write("list", "Account|User|Share\nroot||1\na||3\nb||1\n");
    sandbox.run("import sacctmgr list").ok().notes(&["does not give the parents of 2 accounts", "sacctmgr dump"]);
}

#[test]
fn changes_are_dated_in_either_order_and_a_filtered_list_removes_nothing() {
    let dump = |shares, more| {
        format!(
            "Cluster - 'c'\nParent - 'root'\nAccount - 'a':Description='it's: #1':Fairshare={shares}:\
                 GrpTRES=gres/gpu:a100=2,cpu=4:MaxWall=1:00:00\nParent - 'a'\nUser - ann\n{more}"
        )
    };
    let mut imports = ["import sacctmgr old --as-of 2026-03-01", "import sacctmgr new --as-of 2026-04-01"];
    for _ in 0..2 {
        let sandbox = Sandbox::new();
        sandbox.write("old", dump(3, "User - 'bob'"));
        sandbox.write("new", dump(5, ""));
        sandbox.write("one", "Account|User|Partition|Share\na|ann||1\n");
        imports.iter().chain(&["import sacctmgr one"]).for_each(|import| drop(sandbox.run(import).ok()));
        let at = |time: &str| {
            let rows = sandbox.rows(&format!("shares --at {time}"));
            (number(&row(&rows, &[("account", "a"), ("user", "")])["raw_shares"]), rows.len())
        };
        assert_eq!([at("2026-03-15"), at("2026-04-01")], [(3.0, 4), (5.0, 3)]);
        let limits = table(&sandbox, "associations", "distinct limits");
        assert!(format!("{limits:?}").contains(r#"\"gres/gpu:a100\":2},\"MaxWallDurationPerJob\":60"#), "{limits:?}");
        imports.reverse();
    }
}
